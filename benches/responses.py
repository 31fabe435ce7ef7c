"""Time multinom, ordinal, zero_inflated and hurdle beside statsmodels and R, from a frame to standard errors.

python benches/responses.py [NAME ...] [--write] [--rscript PATH]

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
TERMS = " + ".join(PREDICTORS)
R_NAMES = {"multinom": "nnet", "ordinal": "clm", "zero_inflated": "pscl", "hurdle": "pscl"}


class Workload(NamedTuple):
    name: str
    model: str
    rows: int
    target: float

    def make(self) -> pd.DataFrame:
        """Five classes, or Poisson counts with zeros that depend on all the predictors."""
        rng = np.random.default_rng(1)
        x = rng.standard_normal((self.rows, len(PREDICTORS)))
        eta = x @ rng.normal(0, 0.3, (len(PREDICTORS), 5))
        if self.model == "multinom":
            y = (eta + rng.gumbel(size=eta.shape)).argmax(axis=1)
        elif self.model == "ordinal":
            y = np.searchsorted([-1.5, -0.5, 0.5, 1.5], eta[:, 0] + rng.logistic(size=self.rows))
        else:
            y = rng.poisson(np.exp(1 + eta[:, 0] / 2)) * (rng.logistic(size=self.rows) > eta[:, 1] - 1)
        return pd.DataFrame({"y": y, **dict(zip(PREDICTORS, x.T.copy(), strict=True))})


WORKLOADS = [
    Workload("multinom", "multinom", 200_000, 10),
    Workload("ordinal", "ordinal", 200_000, 40),
    Workload("zeroinfl", "zero_inflated", 200_000, 50),
    *(Workload(f"{model}-small", model, 200, 2) for model in R_NAMES),
]


# Each contender goes from the frame to estimates and standard errors, and returns its log-likelihood.


def ours(workload: Workload, frame: pd.DataFrame) -> float:
    options = {"zero": f"~ {TERMS}"} if R_NAMES[workload.model] == "pscl" else {}
    fit = getattr(linmod, workload.model)(f"y ~ {TERMS}", frame, **options)
    return (fit.coef, fit.se, fit.loglik)[2]


def statsmodels(workload: Workload, frame: pd.DataFrame) -> float:
    import statsmodels.api as sm
    from statsmodels.discrete.truncated_model import HurdleCountModel
    from statsmodels.miscmodels.ordinal_model import OrderedModel

    y, x = frame["y"].to_numpy(), sm.add_constant(frame[PREDICTORS].to_numpy())
    if workload.model == "multinom":
        fit = sm.MNLogit(y, x).fit(disp=0)
    elif workload.model == "ordinal":  # its default method does not converge
        fit = OrderedModel(y, x[:, 1:], distr="logit").fit(method="bfgs", disp=0)
    elif workload.model == "zero_inflated":
        fit = sm.ZeroInflatedPoisson(y, x, exog_infl=x).fit(maxiter=200, disp=0)
    else:  # its hurdle has another link
        fit = HurdleCountModel(y, x).fit(maxiter=200, disp=0)
    return (fit.bse, fit.llf)[1]


def in_r(workload: Workload, frame: pd.DataFrame) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(path := f"{folder}/d.csv", index=False)
        command = [OPTIONS.rscript, HERE / "responses.R", path, workload.model, TERMS]
        printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    seconds, loglik = map(float, printed.split())
    return seconds, loglik


def compare(workload: Workload) -> list[str]:
    frame = workload.make()
    seconds, loglik = median_seconds(partial(ours, workload, frame))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        peers = {"statsmodels": median_seconds(partial(statsmodels, workload, frame))}
    if OPTIONS.rscript:
        peers[R_NAMES[workload.model]] = in_r(workload, frame)
    fastest, *others = sorted(peers, key=lambda name: peers[name][0])
    return [
        workload.name,
        f"{workload.rows:,} x {len(PREDICTORS)}",
        show(seconds),
        f"{fastest} {show(peers[fastest][0])}",
        f"**{peers[fastest][0] / seconds:.1f}x**",
        f"{workload.target:g}x",
        ", ".join(f"{name} {show(peers[name][0])}" for name in others),
        f"{loglik - list(peers.values())[-1][1]:+.0e}",
    ]


def main() -> None:
    rows = []
    for workload in WORKLOADS:
        if not OPTIONS.names or workload.name in OPTIONS.names:
            rows.append(compare(workload))
            print(" | ".join(rows[-1]), flush=True)
    if OPTIONS.write:
        headers = ["Workload", "Shape", "linmod", "Fastest peer", "Ratio", "Target", "Other peer", "Gain"]
        publish.write_section("responses", publish.markdown(headers, rows))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", help="workloads to run; all by default")
parser.add_argument("--write", action="store_true", help="put the table in the docs")
parser.add_argument("--rscript", default=shutil.which("Rscript"), help="without it, R is left out")
OPTIONS = parser.parse_args(None if __name__ == "__main__" else [])

if __name__ == "__main__":
    main()
