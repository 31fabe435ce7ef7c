"""Tests of equal variance, of linearity and of serial correlation."""

from __future__ import annotations

import itertools
import warnings
from typing import Any

import numpy as np

from linmod.data.masks import unmasked
from linmod.design.observations import InMemory
from linmod.errors import LinmodError, RankWarning, check_option, described
from linmod.estimators.linear import LinearEstimator
from linmod.inference.anova.table import chi_squared_p
from linmod.model import statistics
from linmod.statsmodels.base.data import ModelData
from linmod.statsmodels.regression.linear_model import OLS, WLS
from linmod.statsmodels.regression.linear_results import CorrelatedResults, RegressionResults
from linmod.statsmodels.stats.contrast import ContrastResults
from linmod.statsmodels.stats.stattools import read_residuals
from linmod.statsmodels.unsupported import NotSupportedError, choose, differs, missing_from, refuse

__getattr__ = missing_from(__name__)


def het_breuschpagan(resid: Any, exog_het: Any, robust: bool = True) -> tuple[float, float, float, float]:
    """Test whether the variance depends on the columns of `exog_het`, one of which must be a constant.

    The result is the Lagrange multiplier statistic and its p-value, then F and its p-value. `robust` is
    Koenker's form, which does not need normal errors.
    """
    residuals = read_residuals(resid)
    squares = (residuals / (np.abs(residuals).max() or 1.0)) ** 2
    data = ModelData(squares / (squares.mean() or 1.0), exog_het, "none", False, {})
    if data.const_idx is None or data.width < 2:
        raise LinmodError("a test of equal variance needs a constant column and another; use add_constant")
    fit = LinearEstimator().fit(InMemory(data.design))
    statistic = np.float64(fit.nobs * fit.statistics["r_squared"] if robust else fit.explained / 2)
    return (
        statistic,
        chi_squared_p(statistic, fit.rank - 1),
        np.float64(fit.statistics["statistic"]),
        np.float64(fit.statistics["p_value"]),
    )


def het_white(resid: Any, exog: Any, interaction_terms: bool = True) -> tuple[float, float, float, float]:
    """White's test: `het_breuschpagan` on all products of two columns of `exog`, which has a constant."""
    refuse("het_white", {"interaction_terms": interaction_terms}, interaction_terms=True)
    columns = np.atleast_2d(np.asarray(unmasked(exog), dtype=float).T)
    products = [a * b for a, b in itertools.combinations_with_replacement(columns, 2)]
    return het_breuschpagan(resid, np.array(products).T)


def _position(value: Any, name: str, n: int) -> int:
    """A number of rows, given as that or as a share of `n`."""
    if isinstance(value, float) and 0 < value < 1:
        return int(n * value)
    if isinstance(value, int | np.integer) and value >= 0:
        return int(value)
    raise LinmodError(
        f"{name}={described(value)} is not valid; give a number of rows, or a share between 0 and 1"
    )


def het_goldfeldquandt(
    y: Any,
    x: Any,
    idx: int | None = None,
    split: float | None = None,
    drop: float | None = None,
    alternative: str = "increasing",
    store: bool = False,
    **kwargs: Any,
) -> tuple[float, float, str]:
    """F, which is the later rows' residual variance over the earlier rows'; its p-value; `alternative`.

    The rows are sorted by column `idx` if that is given. `drop` rows after the first `split` are left out.
    """
    refuse("het_goldfeldquandt", kwargs | {"store": store}, store=False, result_object=False)
    choose("alternative", alternative, ("increasing", "decreasing", "two-sided"))
    data = ModelData(y, x, "none", False, {})
    n = data.design.n
    if idx is not None:
        check_option("idx", int(idx) if isinstance(idx, np.integer) else idx, range(data.width))
    order = np.arange(n) if idx is None else np.argsort(data.exog[:, idx])
    first = n // 2 if split is None else _position(split, "split", n)
    parts = order[:first], order[first + (0 if drop is None else _position(drop, "drop", n)) :]
    if min(map(len, parts)) <= data.width:
        raise LinmodError(
            f"each part needs more than {data.width} rows, but they have {len(parts[0])} and {len(parts[1])}"
        )
    early, late = (
        LinearEstimator().fit(
            InMemory(ModelData(data.endog[rows], data.exog[rows], "none", False, {}).design)
        )
        for rows in parts
    )
    if early.df_residual != late.df_residual and alternative != "two-sided":
        differs("the later rows give F its numerator's degrees of freedom", "the earlier rows do")
    f = np.float64(late.scale / (early.scale or np.nan)) ** 2
    upper = statistics.f_test(f, late.df_residual, early.df_residual)
    lower = statistics.f_test(1 / (f or np.nan), early.df_residual, late.df_residual)
    tails = {"increasing": upper, "decreasing": lower, "two-sided": 2 * min(upper, lower)}
    return f, tails[alternative], alternative


def _check_least_squares(res: Any, test: str) -> None:
    if not isinstance(res, RegressionResults) or isinstance(res, CorrelatedResults):
        raise NotSupportedError(f"{test} of a {type(res).__name__}", "it takes fits of OLS and WLS")
    if (res._data.values("weights") != 1).any():
        differs(f"{test} uses the fit's weights", "it leaves them out")


def _beyond(
    model: WLS, added: int, use_f: bool, *inference: Any
) -> tuple[RegressionResults, ContrastResults]:
    """An auxiliary fit, and the test of what its last columns add to the others."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RankWarning)  # only the columns that add something are tested
        fit = model.fit("pinv", *inference)
    kept = np.flatnonzero(~fit._fit.parameters.aliased[-added:]) - added
    if not len(kept):
        raise LinmodError("the model's own columns already span those that the test adds")
    basis = np.eye(model.data.width) if model.data.basis is None else model.data.basis
    return fit, fit.wald_test(fit._fit.parameters.r[:-1, :-1][kept] @ np.linalg.inv(basis), use_f=use_f)


def linear_reset(
    res: RegressionResults,
    power: Any = 3,
    test_type: str = "fitted",
    use_f: bool = False,
    cov_type: str = "nonrobust",
    cov_kwds: Any = None,
) -> ContrastResults:
    """Ramsey's test of whether powers of the "fitted" values, or of the columns ("exog"), improve a fit.

    `power` is the highest, or a list of them.
    """
    _check_least_squares(res, "linear_reset")
    choose("test_type", test_type, ("fitted", "exog"))
    powers = np.arange(2, power + 1) if isinstance(power, int | np.integer) else np.asarray(power)
    if (
        powers.ndim != 1
        or powers.dtype.kind not in "iu"
        or not 0 < len(set(powers[powers > 1])) == len(powers)
    ):
        raise LinmodError("power must be a whole number from 2 up, or a list of different ones")
    x = res._data.values("exog")
    bases = x if test_type == "exog" else res._rows.fitted[:, None]
    bases = bases[:, ((bases > bases.min(axis=0)) & (bases < bases.max(axis=0))).any(axis=0)]
    if not bases.size:
        raise LinmodError("the test needs a predictor that has more than two values")
    if res.k_constant and powers.max() == len(powers) + 1:  # then a shift leaves the same span
        bases = bases - bases.mean(axis=0)
    bases = bases / np.abs(bases).max(axis=0)
    wider = WLS(
        res._data.values("endog"), np.hstack([x, *(bases**k for k in powers)]), res._data.values("weights")
    )
    return _beyond(wider, bases.shape[1] * len(powers), use_f, cov_type, cov_kwds)[1]


def acorr_breusch_godfrey(
    res: RegressionResults, nlags: int | None = None, store: bool = False, **kwargs: Any
) -> tuple[float, float, float, float]:
    """Test whether the residuals depend on their last `nlags`: by default 10, or at most a fifth of them.

    The result is the Lagrange multiplier statistic and its p-value, then F and its p-value.
    """
    refuse("acorr_breusch_godfrey", kwargs | {"store": store}, store=False, result_object=False)
    _check_least_squares(res, "acorr_breusch_godfrey")
    rows = res._rows
    errors, n = rows.active(rows.pearson_residuals), int(res.nobs)
    nlags = min(10, n // 5) if nlags is None else nlags
    if not (isinstance(nlags, int | np.integer) and 0 < nlags < res.df_resid):
        raise LinmodError(
            f"nlags={described(nlags)} is not valid; give a whole number from 1 to below df_resid"
        )
    lagged = (np.concatenate([np.zeros(lag), errors[:-lag]]) for lag in range(1, nlags + 1))
    columns = np.column_stack([np.ones(n), rows.active(res.model.wexog), *lagged])
    fit, test = _beyond(OLS(errors, columns), nlags, True)
    return n * fit.rsquared, chi_squared_p(n * fit.rsquared, nlags), test.statistic, test.pvalue
