"""Prediction intervals, as older tutorials compute them."""

from __future__ import annotations

from typing import Any

import numpy as np

from linmod.errors import LinmodError
from linmod.statsmodels.base.members import Vector
from linmod.statsmodels.base.prediction import interval
from linmod.statsmodels.regression.linear_results import RegressionResults


def wls_prediction_std(
    res: RegressionResults, exog: Any = None, weights: Any = None, alpha: float = 0.05
) -> tuple[np.ndarray, Vector, Vector]:
    """The standard error of a new observation at each row of the model matrix, and its interval's ends."""
    if not isinstance(res, RegressionResults):
        raise LinmodError(f"wls_prediction_std needs a least-squares fit, not a {type(res).__name__}")
    found = res.get_prediction(exog, transform=False, weights=weights)
    ends = interval(found.predicted, found.se_obs, alpha, res.df_resid).T
    lower, upper = map(res._by_row, ends) if exog is None else ends
    return found.se_obs, lower, upper
