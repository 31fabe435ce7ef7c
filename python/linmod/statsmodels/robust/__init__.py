"""M-estimates, as `sm.robust`."""

from linmod.statsmodels.robust import norms, robust_linear_model
from linmod.statsmodels.unsupported import missing_from

__all__ = ["norms", "robust_linear_model"]
__getattr__ = missing_from(__name__)
