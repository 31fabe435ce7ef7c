"""Tests of equal variance."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from linmod.errors import LinmodError
from linmod.inference.anova_table import chi_squared_p
from linmod.models.linear import fit_linear
from linmod.models.observations import InMemory
from linmod.statsmodels.base.data import ModelData
from linmod.statsmodels.stats.stattools import read_residuals
from linmod.statsmodels.unsupported import missing_from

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
    fit = fit_linear(InMemory(data.design))
    statistic = np.float64(fit.nobs * fit.r_squared if robust else fit.ess / 2)
    return (
        statistic,
        chi_squared_p(statistic, fit.rank - 1),
        np.float64(fit.f_statistic),
        np.float64(fit.f_p_value),
    )


def het_white(resid: Any, exog: Any) -> tuple[float, float, float, float]:
    """White's test: `het_breuschpagan` on all products of two columns of `exog`, which has a constant."""
    columns = np.atleast_2d(np.asarray(exog, dtype=float).T)
    products = [a * b for a, b in itertools.combinations_with_replacement(columns, 2)]
    return het_breuschpagan(resid, np.array(products).T)
