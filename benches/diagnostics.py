"""Time the diagnostics by predictor, model_table and plot_coef beside R's stats, car and fixest.

python benches/diagnostics.py [NAME ...] [--write] [--rscript PATH]

A plot is timed as far as its PNG file.
"""

from __future__ import annotations

import argparse
import io
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
import publish
from matplotlib import pyplot
from timing import median_seconds, show

import linmod

HERE = Path(__file__).resolve().parent
RIGHT = "x1 + x2 + x3 + x4 + x5 + g"


def make(rows: int) -> pd.DataFrame:
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(rng.standard_normal((rows, 5)), columns=[f"x{j}" for j in range(1, 6)])
    y = 0.3 * frame.sum(axis=1) + rng.standard_normal(rows)
    return frame.assign(y=y, won=(y > 0) * 1.0, g=pd.Categorical(rng.choice(list("abcd"), rows)))


def drawn(figure: Any) -> None:
    figure.savefig(io.BytesIO(), format="png")
    pyplot.close(figure)


def calls(frame: pd.DataFrame) -> dict[str, Callable[[], Any]]:
    fit, logit = linmod.lm(f"y ~ {RIGHT}", frame), linmod.glm(f"won ~ {RIGHT}", frame, "binomial")
    return {
        "terms": lambda: fit.predict(type="terms"),
        "terms_se": lambda: fit.predict(type="terms", se=True),
        "glm_terms": lambda: logit.predict(type="terms"),
        "partial_residuals": lambda: fit.residuals("partial"),
        "deletion": lambda: fit.influence(dfbeta=True),
        "outlier_test": lambda: linmod.outlier_test(fit),
        "model_table": lambda: str(linmod.model_table(fit, logit, stars=True)),
        "latex": lambda: linmod.model_table(fit, logit, stars=True).to_latex(),
        "plot_coef": lambda: drawn(linmod.plot_coef(fit, logit, method="wald")),
        "plot_terms": lambda: drawn(fit.plot_terms()),
        "plot_added": lambda: drawn(fit.plot_added()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="calls to time; all by default")
    parser.add_argument("--write", action="store_true", help="put the table in the docs")
    parser.add_argument("--rscript", default=shutil.which("Rscript") or "Rscript")
    options = parser.parse_args()
    matplotlib.use("Agg")
    table: dict[str, list[str]] = {}
    for rows in (200, 100_000):
        ours = calls(frame := make(rows))
        names = options.names or list(ours)
        with tempfile.TemporaryDirectory() as folder:
            frame.to_csv(path := f"{folder}/d.csv", index=False)
            printed = subprocess.check_output([options.rscript, HERE / "diagnostics.R", path, RIGHT, *names])
        for name, theirs in zip(names, map(float, printed.split()), strict=True):
            seconds, _ = median_seconds(ours[name], 0.5)
            cells = [show(seconds), f"{show(theirs)} ({theirs / seconds:.1f}x)"]
            table.setdefault(name, [name]).extend(cells)
            print(" | ".join([name, f"{rows:,} rows", *cells]), flush=True)
    if options.write:
        headers = ["Call", "200 rows", "R", "100,000 rows", "R"]
        publish.write_section("diagnostics", publish.markdown(headers, list(table.values())))


if __name__ == "__main__":
    main()
