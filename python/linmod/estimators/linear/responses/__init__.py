"""Several responses on one design, as in `lm("cbind(a, b) ~ x")`. It loads on first use."""

from linmod.estimators.linear.responses.estimator import ResponsesEstimator
from linmod.estimators.linear.responses.fit import MultiResponseFit
from linmod.estimators.linear.responses.grouped import GroupedMultiResponseFit

__all__ = ["GroupedMultiResponseFit", "MultiResponseFit", "ResponsesEstimator"]
