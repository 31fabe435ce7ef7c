"""Smoothing, as `sm.nonparametric`."""

from linmod.statsmodels.nonparametric import smoothers_lowess
from linmod.statsmodels.nonparametric.smoothers_lowess import lowess
from linmod.statsmodels.unsupported import missing_from

__all__ = ["lowess", "smoothers_lowess"]
__getattr__ = missing_from(__name__)
