"""A GLM's likelihood as a mixed model's must be compared with it.

R's, which `loglik` reports, takes a Gamma's shape from the mean deviance, and rounds fractional counts.
"""

from __future__ import annotations

import math

import numpy as np

from linmod.design.observations import Observations, take
from linmod.families import Family


def unrounded(observations: Observations, family: Family, deviance: float, loglik: float) -> float:
    """Minus twice the log-likelihood of a GLM of this family that has this deviance and R's `loglik`."""
    if family.name == "gamma":
        return _at_best_shape(observations, deviance)
    counts = family.name in ("binomial", "poisson", "negative_binomial") and not family.estimates_theta
    return deviance + saturated(observations, family) if counts and observations.in_memory else -2 * loglik


def saturated(observations: Observations, family: Family) -> float:
    """That of counts whose means are the responses, with factorials continued between whole numbers."""
    from scipy.special import gammaln, xlogy

    def peak(count: np.ndarray | float) -> np.ndarray:
        return xlogy(count, count) - count - gammaln(count + 1)

    frame, rows = observations.frame("a likelihood"), observations.active
    y, weights = take(frame.y, rows), 1.0 if frame.weights is None else take(frame.weights, rows)
    if family.is_binomial:
        trials = weights if frame.trials is None else take(frame.trials, rows)
        each = (peak(trials * y) + peak(trials * (1 - y)) - peak(trials)) / trials
    elif (theta := family.arguments.get("theta")) is None:
        each = peak(y)
    else:
        each = peak(y) + peak(theta) - peak(y + theta) - np.log1p(y / theta)
    return -2 * float(np.sum(weights * each))


def _at_best_shape(observations: Observations, deviance: float) -> float:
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
