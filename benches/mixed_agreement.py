"""Compare lmer and glmer with tightly converged lme4, lmerTest and glmmTMB on random small designs.

python benches/mixed_agreement.py FOLDER [--designs 2040] [--rscript Rscript]

R's answers take a few minutes, and stay in FOLDER for the next run. Each design's outcome is written there
too, as outcomes.csv. The exit status is 1 if any criterion is worse than R's.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import linmod

TESTS = Path(__file__).resolve().parent.parent / "tests"
sys.path.insert(0, str(TESTS))
import mixed_designs  # noqa: E402
import mixed_likelihood  # noqa: E402

SAME = 1e-6
"""Criteria that are closer than this belong to one optimum."""
DIFFERENCES = ["coef", "se", "sd", "df"]


def compare(design: mixed_designs.Design, answer: dict) -> dict:
    """How our fit differs from R's: estimates in standard errors, and the rest relative to their size."""
    found = {
        "case": design.case,
        "reference": design.reference if design.family != "gaussian" else "lmerTest",
    }
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", linmod.LinmodWarning)
            fit = mixed_designs.fit(design)
    except linmod.LinmodError:
        return found | {"outcome": "both refuse" if "error" in answer else "only we refuse"}
    found |= {"converged": fit.converged, "singular": fit.singular}
    if design.nagq == 1:  # a lower criterion counts only if it is the true one at our estimates
        defined = mixed_likelihood.criterion(design, mixed_likelihood.estimates(fit))
        found["definition"] = abs(defined + 2 * fit.loglik)
    if answer.get("criterion") is None:
        return found | {"outcome": "only R fails"}
    excess = -2 * fit.loglik - answer["criterion"]
    if excess > SAME and design.nagq == 1:  # and so does R's: glmmTMB's loses digits at a correlation of 1
        excess = -2 * fit.loglik - mixed_likelihood.criterion(design, answer)
    found |= {
        "excess": excess,
        "outcome": "better" if excess < -SAME else "same" if excess <= SAME else "worse",
    }
    if found["outcome"] == "same" and fit.se.notna().all():  # separation leaves no estimates to compare
        se, ours = fit.se.to_numpy(), mixed_likelihood.spreads(fit)
        sd = np.array(
            [(ours[name], value) for name, value in answer["spreads"].items() if name.count(" ") == 1]
        )
        found["coef"] = np.max(np.abs(fit.coef.to_numpy() - answer["coef"]) / se)
        found["se"] = np.max(np.abs(np.array(answer["se"], float) / se - 1))
        found["sd"] = np.max(np.abs(sd[:, 0] - sd[:, 1])) / max(sd.max(), fit.sigma)
        if answer.get("df"):
            found["df"] = np.max(np.abs(np.array(answer["df"], float) / fit.tidy().df.to_numpy() - 1))
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--designs", type=int, default=2040)
    parser.add_argument("--rscript", default="Rscript")
    options = parser.parse_args()
    designs, answers = (
        [mixed_designs.draw(case) for case in range(options.designs)],
        options.folder / "answers.jsonl",
    )
    if not answers.exists() or len(answers.read_text().splitlines()) < len(designs):
        options.folder.mkdir(parents=True, exist_ok=True)
        mixed_designs.write(designs, options.folder)
        subprocess.run([options.rscript, TESTS / "r" / "mixed_designs.R", options.folder], check=True)
    table = pd.DataFrame(map(compare, designs, map(json.loads, answers.read_text().splitlines())))
    table.to_csv(options.folder / "outcomes.csv", index=False)

    print(pd.crosstab(table.reference, table.outcome, margins=True), end="\n\n")
    print("Singular:", table.singular.sum())
    print("Not converged:", table.case[table.converged.eq(False)].tolist())
    print("Worse:", table.case[table.outcome == "worse"].tolist())
    print(f"Largest distance of a criterion from its definition: {table.definition.max():.1e}\n")
    same = table[table.outcome == "same"].groupby(["reference", "singular"])[DIFFERENCES]
    print("Differences at the same optimum:")
    print(same.agg(["median", "max"]).to_string(float_format="{:.0e}".format))
    return int((table.outcome == "worse").any())


if __name__ == "__main__":
    sys.exit(main())
