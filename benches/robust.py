"""Time rlm and rq beside statsmodels, MASS and quantreg, from a frame to estimates and standard errors.

python benches/robust.py [NAME ...] [--write] [--rscript PATH]

The peers keep their default tolerances, which are looser than ours.
"""

from __future__ import annotations

import argparse
import shutil
import subprocess
import tempfile
import warnings
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import publish
from timing import median_seconds, show

import linmod

HERE = Path(__file__).resolve().parent
PREDICTORS = [f"x{j}" for j in range(10)]
FORMULA = f"y ~ {' + '.join(PREDICTORS)}"


class Workload(NamedTuple):
    name: str
    model: str
    rows: int
    target: float


WORKLOADS = [
    Workload("rlm", "huber", 200_000, 5),
    Workload("rlm-small", "huber", 200, 2),
    Workload("rq", "rq", 200_000, 8),
    Workload("rq-small", "rq", 200, 2),
]


def heavy_tailed(rows: int) -> pd.DataFrame:
    """Normal predictors, and t errors on 3 degrees of freedom."""
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({name: rng.standard_normal(rows) for name in PREDICTORS})
    return frame.assign(y=frame.to_numpy() @ np.linspace(-1, 1, 10) + rng.standard_t(3, rows))


# Each contender returns its coefficients.


def ours(model: str, frame: pd.DataFrame) -> np.ndarray:
    fit = linmod.rq(FORMULA, frame) if model == "rq" else linmod.rlm(FORMULA, frame)
    return (fit.se, fit.coef.to_numpy())[1]


def statsmodels(model: str, frame: pd.DataFrame) -> np.ndarray:
    """On arrays, which is its fastest way."""
    import statsmodels.api as sm

    x = np.column_stack([np.ones(len(frame)), frame[PREDICTORS].to_numpy()])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        fit = (sm.QuantReg if model == "rq" else sm.RLM)(frame["y"].to_numpy(), x).fit()
    return (fit.bse, fit.params)[1]


def in_r(rscript: str, model: str, frame: pd.DataFrame) -> dict[str, tuple[float, np.ndarray]]:
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(path := f"{folder}/d.csv", index=False)
        printed = subprocess.check_output([rscript, HERE / "robust.R", path, model], text=True)
    lines = map(str.split, printed.splitlines())
    return {name: (float(seconds), np.array(coef, dtype=float)) for name, seconds, *coef in lines}


def compare(workload: Workload, rscript: str | None) -> list[str]:
    frame = heavy_tailed(workload.rows)
    seconds, coef = median_seconds(partial(ours, workload.model, frame))
    peers = {"statsmodels": median_seconds(partial(statsmodels, workload.model, frame))}
    if rscript:
        peers |= in_r(rscript, workload.model, frame)
    fastest, *others = sorted(peers, key=lambda name: peers[name][0])
    return [
        workload.name,
        f"{workload.rows:,} x 10",
        show(seconds),
        f"{fastest} {show(peers[fastest][0])}",
        f"**{peers[fastest][0] / seconds:.1f}x**",
        f"{workload.target:g}x",
        ", ".join(f"{name} {show(peers[name][0])}" for name in others),
        f"{np.abs(coef - peers[fastest][1]).max():.0e}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="workloads to run; all by default")
    parser.add_argument("--write", action="store_true", help="put the table in the docs")
    parser.add_argument(
        "--rscript", default=shutil.which("Rscript"), help="without R, its peers are left out"
    )
    options, rows = parser.parse_args(), []
    for workload in WORKLOADS:
        if not options.names or workload.name in options.names:
            rows.append(compare(workload, options.rscript))
            print(" | ".join(rows[-1]), flush=True)
    if options.write:
        headers = [
            "Workload",
            "Shape",
            "linmod",
            "Fastest peer",
            "Ratio",
            "Target",
            "Other peers",
            "Largest gap",
        ]
        publish.write_section("robust", publish.markdown(headers, rows))


if __name__ == "__main__":
    main()
