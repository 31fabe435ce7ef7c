"""A Gamma GLM's likelihood at its best shape. R's, which `loglik` reports, uses the mean deviance."""

from __future__ import annotations

import math

import numpy as np

from linmod.design.observations import Observations, take


def least_criterion(observations: Observations, deviance: float) -> float:
    """Minus twice the greatest log-likelihood of means with this deviance. Weights multiply the shape."""
    from scipy.optimize import minimize_scalar
    from scipy.special import gammaln

    frame, rows = observations.frame("a Gamma model's likelihood"), observations.active
    y = take(frame.y, rows)
    weights = np.ones(1) if frame.weights is None else take(frame.weights, rows)

    def criterion(log_ratio: float) -> float:
        shape = math.exp(log_ratio) * len(y) / deviance
        own = shape * weights
        return shape * deviance - 2 * len(y) * float(np.mean(own * (np.log(own) - 1) - gammaln(own)))

    # The best shape is between one and two times the rows' count over the deviance.
    found = minimize_scalar(criterion, bounds=(-0.1, 0.8), method="bounded", options={"xatol": 1e-9})
    return float(found.fun) + 2 * float(np.log(y).sum())
