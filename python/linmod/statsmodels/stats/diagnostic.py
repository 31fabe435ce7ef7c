"""Tests of equal variance."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from linmod.data.masks import unmasked
from linmod.design.observations import InMemory
from linmod.errors import LinmodError, check_option, described
from linmod.estimators.linear import LinearEstimator
from linmod.inference.anova.table import chi_squared_p
from linmod.model import statistics
from linmod.statsmodels.base.data import ModelData
from linmod.statsmodels.stats.stattools import read_residuals
from linmod.statsmodels.unsupported import differs, missing_from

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


def het_white(resid: Any, exog: Any) -> tuple[float, float, float, float]:
    """White's test: `het_breuschpagan` on all products of two columns of `exog`, which has a constant."""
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
) -> tuple[float, float, str]:
    """F, which is the later rows' residual variance over the earlier rows'; its p-value; `alternative`.

    The rows are sorted by column `idx` if that is given. `drop` rows after the first `split` are left out.
    """
    check_option("alternative", alternative, ("increasing", "decreasing", "two-sided"))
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
