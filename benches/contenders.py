"""linmod and its peers. Each takes a problem, prepares its own kind of frame, and returns the call to time.

A fit's call gives the numeric predictors' coefficients and then their standard errors, for comparison.
"""

from __future__ import annotations

import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from data import Problem

import linmod

Call = Callable[[], Any]
HERE = Path(__file__).resolve().parent
sys.setrecursionlimit(10_000)  # patsy recurses once for each term


def slopes(problem: Problem, coef: Any, se: Any, first: int = 1) -> Callable[[], np.ndarray]:
    """The answer, to be put in order outside the timing."""
    chosen = slice(first, first + len(problem.numerics))
    return lambda: np.concatenate([np.asarray(coef)[chosen], np.asarray(se)[chosen]])


def fit(problem: Problem, data: Any = None, formula: str | None = None, **options: Any) -> Any:
    data, formula = problem.frame if data is None else data, formula or problem.formula
    if problem.family == "gaussian":
        return linmod.lm(formula, data, **options)
    family = linmod.families.Tweedie(1.5) if problem.family == "tweedie" else problem.family
    return linmod.glm(formula, data, family, link=problem.link, **options)


def ours(problem: Problem, data: Any = None, formula: str | None = None, **options: Any) -> Call:
    formula = formula or problem.formula

    def call() -> Any:
        model = fit(problem, data, formula, **options)
        return slopes(problem, model.coef, model.se)

    return call


def statsmodels_fit(problem: Problem, package: str = "statsmodels", arrays: bool = False) -> Call:
    """Returns the call that makes the results object, through statsmodels or linmod's drop-in for it."""
    sm, smf = (__import__(f"{package}.{module}", fromlist=["_"]) for module in ("api", "formula.api"))
    inputs = (problem.frame["y"].to_numpy(), problem.matrix()) if arrays else (problem.formula, problem.frame)
    if problem.family == "gaussian":
        return lambda: (sm.OLS if arrays else smf.ols)(*inputs).fit()
    if problem.family == "negative_binomial":
        return lambda: smf.negativebinomial(*inputs).fit(disp=0, method="newton")
    links = {None: None, "log": sm.families.links.Log(), "probit": sm.families.links.Probit()}
    family = getattr(sm.families, problem.family.title())(links[problem.link])
    return lambda: (sm.GLM if arrays else smf.glm)(*inputs, family=family).fit()


def statsmodels(problem: Problem, package: str = "statsmodels", arrays: bool = False) -> Call:
    make = statsmodels_fit(problem, package, arrays)

    def call() -> Any:
        results = make()
        return slopes(problem, results.params, results.bse)

    return call


def reference(problem: Problem) -> Call:
    """The pure-Python baseline that the tests compare with."""
    sys.path.append(str(HERE.parent / "tests"))
    import reference as baseline

    link = problem.link or {"binomial": "logit", "poisson": "log"}.get(problem.family)

    def call() -> Any:
        X, y = problem.matrix(), problem.frame["y"].to_numpy()
        found = baseline.least_squares(X, y) if link is None else baseline.irls(X, y, problem.family, link)
        return slopes(problem, *found[:2])

    return call


def to_polars(problem: Problem) -> Any:
    import polars as pl

    return pl.from_pandas(problem.frame).rechunk()


def polars_ds(problem: Problem) -> Call:
    import polars_ds as pds

    frame = to_polars(problem)

    def call() -> Any:
        report = frame.select(pds.lin_reg_report(*problem.numerics, target="y", add_bias=True).alias("r"))
        report = report.unnest("r")
        return slopes(problem, report["beta"], report["std_err"], first=0)

    return call


def rustystats_fit(problem: Problem) -> Call:
    import rustystats as rs

    frame = to_polars(problem)
    terms = {
        name: {"type": "categorical" if name in problem.factors else "linear"} for name in frame.columns[1:]
    }
    options = {"family": "negbinomial", "theta": "estimate"} if problem.family == "negative_binomial" else {}
    options = {"family": problem.family, "link": problem.link, **options}
    return lambda: rs.glm_dict(response="y", terms=terms, data=frame, **options).fit()


def rustystats(problem: Problem) -> Call:
    make = rustystats_fit(problem)

    def call() -> Any:
        result = make()
        return slopes(problem, result.params, result.bse())

    return call


def glum(problem: Problem) -> Call:
    from glum import GeneralizedLinearRegressor

    X, y = problem.frame[problem.numerics + problem.factors], problem.frame["y"]
    family = {"gaussian": "normal", "inverse_gaussian": "inverse.gaussian", "tweedie": "tweedie (1.5)"}
    options = {"family": family.get(problem.family, problem.family), "link": problem.link or "auto"}

    dispersion = 1.0 if problem.family in ("binomial", "poisson") else None

    def call() -> Any:
        model = GeneralizedLinearRegressor(alpha=0, drop_first=True, **options).fit(X, y)
        se = model.std_errors(X, y, robust=False, expected_information=True, dispersion=dispersion)
        # glum inflates every covariance by n / (n - p).
        return slopes(problem, [0, *model.coef_], se * np.sqrt(1 - len(se) / len(y)))

    return call


def pyfixest(problem: Problem) -> Call:
    """The factors are absorbed, as its docs advise, so their levels get no standard errors."""
    import pyfixest as pf

    formula = f"y ~ {' + '.join(problem.numerics)} | {' + '.join(problem.factors)}"

    def call() -> Any:
        estimator = pf.feols if problem.family == "gaussian" else pf.fepois
        model = estimator(formula, problem.frame, vcov="iid", lean=True, copy_data=False, store_data=False)
        return slopes(problem, model.coef(), model.se(), first=0)

    return call


def time_in_r(problem: Problem, task: str, rscript: str) -> tuple[float, np.ndarray]:
    """The time and answer of one of the tasks in peers.R."""
    with tempfile.TemporaryDirectory() as folder:
        columns = [
            c.cat.codes if isinstance(c.dtype, pd.CategoricalDtype) else c for _, c in problem.frame.items()
        ]
        np.concatenate(columns, dtype=float).tofile(path := Path(folder) / "data")
        arguments = [
            task,
            path,
            len(problem.frame),
            ",".join(problem.frame),
            problem.family,
            problem.link or "default",
        ]
        command = [rscript, HERE / "peers.R", *arguments]
        printed = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True).stdout
    seconds, *answer = map(float, printed.split())
    return seconds, np.array(answer)
