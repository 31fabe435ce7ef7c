"""Time a logit with its average marginal effects beside statsmodels, and each call on effects beside R's.

python benches/effects.py [margins] [calls] [--write] [--rscript PATH]
"""

from __future__ import annotations

import argparse
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import publish
from timing import median_seconds, show

from linmod import delta_method, emmeans, glm, lm, marginal_effects

HERE = Path(__file__).resolve().parent
LOGIT, SCALED = "y ~ ns(x0, 3) + x1 * g + x2 + g * h", "scale(x3) ~ x1 + g * h"
GRID = np.linspace(-2, 2, 100)
# Each call is given the two fits.
CALLS: dict[str, tuple[Callable[[Any, Any], Any], str]] = {
    "`marginal_effects`": (lambda fit, _: marginal_effects(fit), "avg_slopes(logit)"),
    "The same, `by` a factor": (
        lambda fit, _: marginal_effects(fit, "x1", "g"),
        "avg_slopes(logit, variables = 'x1', by = 'g')",
    ),
    "The same, `at` two values": (
        lambda fit, _: marginal_effects(fit, "x2", at={"x1": [0, 1]}),
        "avg_slopes(logit, variables = 'x2', by = 'x1', newdata = rbind(transform(d, x1 = 0), "
        "transform(d, x1 = 1)))",
    ),
    "Risk ratios": (
        lambda fit, _: marginal_effects(fit, "g", scale="ratio"),
        "avg_comparisons(logit, variables = 'g', comparison = 'lnratioavg', transform = exp)",
    ),
    "`delta_method`": (lambda fit, _: delta_method(fit, "-x1 / x2"), "deltaMethod(logit, '-x1 / x2')"),
    "Interaction contrasts": (
        lambda fit, _: emmeans(fit, "g:h").contrast(interaction="pairwise"),
        "summary(contrast(emmeans(logit, ~ g * h), interaction = 'pairwise'), infer = TRUE)",
    ),
    "One-sided contrasts": (
        lambda fit, _: emmeans(fit, "g").contrast("trt.vs.ctrl", alternative="less"),
        "summary(contrast(emmeans(logit, 'g'), 'trt.vs.ctrl'), infer = TRUE, side = '<')",
    ),
    "Means of `scale(y)`": (
        lambda _, fit: emmeans(fit, "g", type="response"),
        "summary(emmeans(scaled, 'g', type = 'response'))",
    ),
    "Means at 100 values": (
        lambda fit, _: emmeans(fit, "x0 | g", at={"x0": GRID}, type="response"),
        "summary(emmeans(logit, ~ x0 | g, at = list(x0 = seq(-2, 2, length = 100)), type = 'response'))",
    ),
}


def make(rows: int) -> pd.DataFrame:
    rng = np.random.default_rng(1)
    x = rng.standard_normal((10, rows))
    columns = {f"x{j}": column for j, column in enumerate(x)}
    factors = {
        name: pd.Categorical(rng.choice(list(levels), rows)) for name, levels in [("g", "abcd"), ("h", "uv")]
    }
    y = 1.0 * (np.linspace(-0.5, 0.5, 10) @ x + rng.logistic(size=rows) > 0)
    return pd.DataFrame({"y": y, **columns, **factors})


def margins() -> list[list[str]]:
    import statsmodels.formula.api as smf

    frame, formula = make(200_000), "y ~ " + " + ".join(f"x{j}" for j in range(10))
    ours, table = median_seconds(lambda: marginal_effects(glm(formula, frame, "binomial")).table)
    theirs, found = median_seconds(lambda: smf.logit(formula, frame).fit(disp=0).get_margeff())
    np.testing.assert_allclose(table[["estimate", "std_error"]].T, [found.margeff, found.margeff_se], 1e-6)
    shape = "200k x 10 logit, and its average marginal effects"
    return [["margins", shape, show(ours), show(theirs), f"**{theirs / ours:.1f}x**", "25x"]]


def calls(rscript: str) -> list[list[str]]:
    table = [[name] for name in CALLS]
    for rows in (200, 100_000):
        frame = make(rows)
        with tempfile.TemporaryDirectory() as folder:
            frame.to_csv(path := f"{folder}/d.csv", index=False)
            command = [
                rscript,
                HERE / "effects.R",
                path,
                LOGIT,
                SCALED,
                *(code for _, code in CALLS.values()),
            ]
            printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        fits = glm(LOGIT, frame, "binomial"), lm(SCALED, frame)
        for row, (call, _), theirs in zip(table, CALLS.values(), map(float, printed.split()), strict=True):
            ours, _ = median_seconds(partial(call, *fits), 0.2)
            row += [show(ours), show(theirs), f"**{theirs / ours:.1f}x**"]
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="'margins' or 'calls'; both by default")
    parser.add_argument("--write", action="store_true", help="put the tables in the docs")
    parser.add_argument(
        "--rscript", default=shutil.which("Rscript"), help="without R, the calls are left out"
    )
    options = parser.parse_args()
    names, tables = options.names or ["margins", "calls"], {}
    if "margins" in names:
        headers = ["Workload", "Shape", "linmod", "statsmodels", "Ratio", "Target"]
        tables["margins"] = publish.markdown(headers, margins())
    if "calls" in names and options.rscript:
        headers = ["Call", "200 rows", "R", "Ratio", "100,000 rows", "R", "Ratio"]
        tables["effects"] = publish.markdown(headers, calls(options.rscript))
    for name, table in tables.items():
        print(table)
        if options.write:
            publish.write_section(name, table)


if __name__ == "__main__":
    main()
