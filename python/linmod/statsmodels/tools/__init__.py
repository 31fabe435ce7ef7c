"""Helpers, as `sm.tools`."""

from linmod.statsmodels.tools import eval_measures, sm_exceptions, tools
from linmod.statsmodels.tools.tools import add_constant
from linmod.statsmodels.unsupported import missing_from

__all__ = ["add_constant", "eval_measures", "sm_exceptions", "tools"]
__getattr__ = missing_from(__name__)
