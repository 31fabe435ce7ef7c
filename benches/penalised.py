"""Time lasso paths beside adelie, glum, scikit-learn and glmnet.

python benches/penalised.py [NAME ...] [--write] [--rscript PATH] [--peers NAME ...]

adelie is installed with `pip install --no-deps adelie`, as it asks for an old NumPy that it does not need.
Every peer is given linmod's lambdas and as many folds, and keeps its own default tolerance.
"Violation" is the worst breach of the optimality conditions along the path, over the largest lambda:
linmod's, and then the fastest peer's.
"""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import publish
from scipy import sparse, special
from timing import median_seconds, show

import linmod

# Left to itself, adelie binds this thread to one core, and so all that any library starts from it later.
os.environ["OMP_PROC_BIND"] = "FALSE"
HERE = Path(__file__).resolve().parent
MEANS = {"gaussian": lambda eta: eta, "binomial": special.expit, "poisson": np.exp}


def numbers(rows: int, columns: int, binary: bool = False) -> pd.DataFrame:
    """Independent columns, of which up to 20 matter."""
    rng = np.random.default_rng(1)
    X, used = rng.standard_normal((columns, rows)).T, min(20, columns // 2)
    eta = X[:, :used] @ rng.standard_normal(used)
    y = (eta / 2 + rng.logistic(size=rows) > 0) * 1.0 if binary else eta + rng.standard_normal(rows)
    return pd.DataFrame(X).add_prefix("x").assign(y=y).copy()


def claims(rows: int = 1_000_000) -> pd.DataFrame:
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(rng.standard_normal((rows, 5))).add_prefix("x")
    eta = frame.to_numpy() @ rng.normal(0, 0.1, 5) - 1
    for name, levels in (("make", 500), ("zone", 20_000)):
        codes = rng.integers(levels, size=rows)
        eta += (rng.normal(0, 0.4, levels) * (rng.random(levels) < 0.3))[codes]
        frame[name] = pd.Categorical.from_codes(codes, [f"{level:05}" for level in range(levels)])
    return frame.assign(y=rng.poisson(np.exp(eta)) * 1.0)


class Workload(NamedTuple):
    name: str
    shape: str
    target: float
    make: Callable[[], pd.DataFrame]
    peers: str
    family: str = "gaussian"
    folds: int | None = None
    lambdas: Any = None
    l1_ratio: float = 1


ALL = "adelie glum sklearn glmnet"
WORKLOADS = [
    Workload("lasso-small", "100 x 10", 2, partial(numbers, 100, 10), ALL),
    Workload("lasso-cv", "200k x 100, 10 folds", 50, partial(numbers, 200_000, 100), ALL, folds=10),
    Workload("lasso-wide", "1,000 x 10,000", 2, partial(numbers, 1000, 10_000), "adelie sklearn glmnet"),
    Workload(
        "lasso-logit-cv",
        "50k x 100, binomial, 10 folds",
        6,
        partial(numbers, 50_000, 100, binary=True),
        "adelie glum glmnet",
        "binomial",
        10,
    ),
    Workload(
        "lasso-factors",
        "1M counts, 500 and 20,000 levels, one lambda",
        2,
        claims,
        "glum",
        "poisson",
        lambdas=1e-3,
    ),
    Workload(
        "ridge-factors",
        "1M counts, 500 and 20,000 levels, one lambda",
        2,
        claims,
        "glum",
        "poisson",
        lambdas=0.1,
        l1_ratio=0,
    ),
]


class Problem(NamedTuple):
    frame: pd.DataFrame
    family: str
    lambdas: np.ndarray
    folds: np.ndarray | None
    l1_ratio: float = 1

    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        return np.asfortranarray(self.frame.drop(columns="y")), self.frame["y"].to_numpy(copy=True)

    def splits(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return [
            (np.flatnonzero(self.folds != k), np.flatnonzero(self.folds == k)) for k in np.unique(self.folds)
        ]

    def violation(self, coef: np.ndarray) -> float:
        """Of coefficients without the intercept, which is solved for."""
        y, X = self.frame["y"].to_numpy(), self.frame.drop(columns="y")
        if len(factors := X.select_dtypes("category").columns):
            levels = [
                sparse.csr_array((np.ones(len(y)), (np.arange(len(y)), X[g].cat.codes))) for g in factors
            ]
            X = sparse.hstack([sparse.csr_array(X.drop(columns=factors).to_numpy()), *levels], format="csr")
        else:
            X = X.to_numpy()
        sd, worst = np.sqrt((X * X).mean(axis=0) - X.mean(axis=0) ** 2), 0.0
        for lam, b in list(zip(self.lambdas, coef, strict=False))[::-9]:
            eta = X @ b
            level = linmod.glm_fit(np.ones((len(y), 1)), y, self.family, offset=eta).coef[0]
            gradient = (MEANS[self.family](eta + level) - y) @ X / (len(y) * sd)
            gradient, l1 = gradient + lam * (1 - self.l1_ratio) * b * sd, lam * self.l1_ratio
            excess = np.where(b == 0, np.abs(gradient) - l1, np.abs(gradient + l1 * np.sign(b)))
            worst = max(worst, excess.max())
        return worst / self.lambdas[0]


# Each contender goes from the frame to a row of slopes for each lambda, and to any held-out deviances.


def ours(workload: Workload, frame: pd.DataFrame) -> pd.DataFrame:
    path = linmod.elastic_net(
        "y ~ .", frame, workload.family, workload.l1_ratio, workload.lambdas, workload.folds
    )
    return (path.cv, path.path)[1] if workload.folds else path.path


def adelie(problem: Problem) -> np.ndarray:
    import adelie

    X, y = problem.arrays()
    X, family = (X - X.mean(axis=0)) / (sd := X.std(axis=0)), getattr(adelie.glm, problem.family)
    options = {"early_exit": False, "progress_bar": False, "n_threads": 1, "lmda_path": problem.lambdas}
    for fitted, held_out in problem.splits() if problem.folds is not None else ():
        weights = np.bincount(fitted, minlength=len(y)) / len(fitted)
        state = adelie.grpnet(X, family(y, weights=weights), **options)
        state.betas @ X[held_out].T
    return adelie.grpnet(X, family(y), **options).betas.toarray() / sd


def glum(problem: Problem) -> np.ndarray:
    import glum

    X, y = problem.frame.drop(columns="y"), problem.frame["y"]
    family = problem.family.replace("gaussian", "normal")
    # Its own scale_predictors makes several more p x p matrices.
    shares = {name: np.bincount(X[name].cat.codes) / len(X) for name in X.select_dtypes("category")}
    sd = [np.sqrt(shares[j] * (1 - shares[j])) if j in shares else [X[j].std(ddof=0)] for j in X]
    options = {"family": family, "l1_ratio": problem.l1_ratio, "P1": np.concatenate(sd)}
    if not problem.l1_ratio:  # which needs no p x p matrix
        options |= {"P2": options["P1"] ** 2, "solver": "lbfgs", "max_iter": 1000}
    if len(problem.lambdas) == 1:
        return glum.GeneralizedLinearRegressor(alpha=problem.lambdas[0], **options).fit(X, y).coef_[None]
    if problem.folds is not None:
        glum.GeneralizedLinearRegressorCV(alphas=problem.lambdas, cv=problem.splits(), **options).fit(X, y)
    return (
        glum.GeneralizedLinearRegressor(alpha=list(problem.lambdas), alpha_search=True, **options)
        .fit(X, y)
        .coef_path_
    )


def sklearn(problem: Problem) -> np.ndarray:
    from sklearn.linear_model import LassoCV, lasso_path

    X, y = problem.arrays()
    X = (X - X.mean(axis=0)) / (sd := X.std(axis=0))
    if problem.folds is not None:
        LassoCV(alphas=problem.lambdas, cv=problem.splits()).fit(X, y)
    return lasso_path(X, y - y.mean(), alphas=problem.lambdas)[1].T / sd


def glmnet(problem: Problem) -> tuple[float, np.ndarray]:
    X, y = problem.arrays()
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/data"
        np.vstack([X.T, y, 0 * y if problem.folds is None else problem.folds]).tofile(path)
        problem.lambdas.tofile(f"{path}.lambdas")
        command = [OPTIONS.rscript, HERE / "penalised.R", path, str(len(y)), problem.family]
        seconds = float(subprocess.run(command, capture_output=True, text=True, check=True).stdout)
        return seconds, np.fromfile(f"{path}.coef").reshape(-1, X.shape[1] + 1)[:, 1:]


def compare(workload: Workload) -> list[str]:
    frame = workload.make()
    seconds, path = median_seconds(partial(ours, workload, frame))
    folds = workload.folds and np.random.default_rng(1).permutation(len(frame)) % workload.folds
    problem, peers = (
        Problem(frame, workload.family, path.index.to_numpy(copy=True), folds, workload.l1_ratio),
        {},
    )
    for name in workload.peers.split():
        if name not in (OPTIONS.peers or [name]) or (name == "glmnet" and not OPTIONS.rscript):
            continue
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            call = partial(globals()[name], problem)
            peers[name] = call() if name == "glmnet" else median_seconds(call)
    fastest, *others = sorted(peers, key=lambda name: peers[name][0])
    return [
        workload.name,
        workload.shape,
        show(seconds),
        f"{fastest} {show(peers[fastest][0])}",
        f"**{peers[fastest][0] / seconds:.1f}x**",
        f"{workload.target:g}x",
        ", ".join(f"{name} {show(peers[name][0])}" for name in others),
        f"{problem.violation(path.to_numpy()[:, 1:]):.0e}; {problem.violation(peers[fastest][1]):.0e}",
    ]


def main() -> None:
    rows = []
    for workload in WORKLOADS:
        if workload.name in OPTIONS.names or not (OPTIONS.names or workload.name == "lasso-factors"):
            rows.append(compare(workload))
            print(" | ".join(rows[-1]), flush=True)
    if OPTIONS.write:
        header = [
            "Workload",
            "Shape",
            "linmod",
            "Fastest peer",
            "Ratio",
            "Target",
            "Other peers",
            "Violation",
        ]
        publish.write_section("penalised", publish.markdown(header, rows))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", help="by default all but lasso-factors, where glum needs over 14 GB")
parser.add_argument("--write", action="store_true", help="put the table in the docs")
parser.add_argument("--rscript", default=shutil.which("Rscript"), help="without R, glmnet is left out")
parser.add_argument("--peers", nargs="+", help="the peers to time; all that suit each workload by default")
OPTIONS = parser.parse_args(None if __name__ == "__main__" else [])

if __name__ == "__main__":
    main()
