"""The linear model, by least squares."""

from linmod.estimators.linear.estimator import LinearEstimator
from linmod.estimators.linear.fit import LinearFit, lm, lm_fit

__all__ = ["LinearEstimator", "LinearFit", "lm", "lm_fit"]
