"""Print linmod's accuracy: NIST's digits and, with R on the path, its agreement with R's glm.

python benches/accuracy.py [--nist FOLDER] [--problems 3000]
"""

from __future__ import annotations

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd

TESTS = Path(__file__).resolve().parent.parent / "tests"
sys.path.insert(0, str(TESTS))

import glm_cases  # noqa: E402
import nist  # noqa: E402
import separation_oracle  # noqa: E402


def from_r(script: str, *arguments: int) -> Any:
    """What one of the tests' R scripts records now."""
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "recorded.json"
        subprocess.run(["Rscript", TESTS / "r" / script, output, *map(str, arguments)], check=True)
        return json.loads(output.read_text(encoding="utf-8"))


def show(title: str, table: pd.DataFrame | pd.Series, digits: str = "{:.1f}") -> None:
    """Print a table under its title."""
    print(f"{title}\n{table.to_string(float_format=digits.format)}\n", flush=True)


def agreement() -> None:
    """Every family and link pair against R run to full convergence."""
    recorded = from_r("glm.R")
    data, new = pd.DataFrame(recorded["data"]), pd.DataFrame(recorded["new"])
    found = pd.DataFrame([glm_cases.disagreement(case, data, new) for case in recorded["cases"]])
    show(f"Largest relative difference from R in {len(found)} GLMs", found.max(), "{:.1e}")


def convergence(count: int) -> None:
    """Who converges on small, hard problems."""
    rows = []
    for problem in from_r("convergence.R", count):
        ours, higher = glm_cases.attempt(problem)
        theirs = problem["converged"]
        rows.append((f"{problem['family']}, {problem['link']}", 1, theirs, ours, theirs and not ours, higher))
    columns = ["model", "problems", "R", "linmod", "only R", "R lower"]
    counts = pd.DataFrame(rows, columns=columns).groupby("model", sort=False).sum()
    counts.loc["all"] = counts.sum()
    show("Fits that converge on small, hard problems", counts)


def separation(count: int) -> None:
    """The coefficients flagged as infinite against a linear programme's."""
    verdicts = []
    for seed in range(count):
        problem = separation_oracle.random_problem(seed)
        fit = glm_cases.quietly(**problem)
        infinite = separation_oracle.infinite_terms(fit, problem["data"])
        verdicts.append(("separated" if infinite else "finite", fit.separated == infinite))
    table = pd.DataFrame(verdicts, columns=["truth", "right"]).groupby("truth")["right"]
    show("Separation, and which coefficients it makes infinite", table.agg(problems="size", right="sum"))


def main() -> None:
    """Print each table that the machine has the means for."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--nist", type=Path, help="a folder of NIST's problems as CSV, with expected.json")
    parser.add_argument("--problems", type=int, default=3000, help="how many random problems of each kind")
    options = parser.parse_args()
    if options.nist:
        show("Correct digits on NIST's least squares problems", nist.scores(options.nist))
    separation(options.problems)
    if shutil.which("Rscript"):
        agreement()
        convergence(options.problems)
    else:
        print("Rscript is not on the path, so the comparisons with R are left out.")


if __name__ == "__main__":
    main()
