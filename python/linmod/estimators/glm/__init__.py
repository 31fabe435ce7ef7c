"""The generalised linear model, by maximum likelihood."""

from linmod.estimators.glm.estimator import MAX_ITER, GlmEstimator
from linmod.estimators.glm.fit import GlmFit, glm, glm_fit

__all__ = ["MAX_ITER", "GlmEstimator", "GlmFit", "glm", "glm_fit"]
