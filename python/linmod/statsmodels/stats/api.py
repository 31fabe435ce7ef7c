"""Tests and diagnostics, as `sm.stats`."""

from typing import TYPE_CHECKING

from linmod.statsmodels.stats import anova, diagnostic, multicomp, outliers_influence, stattools
from linmod.statsmodels.stats.anova import AnovaRM, anova_lm
from linmod.statsmodels.stats.diagnostic import (
    acorr_breusch_godfrey,
    het_breuschpagan,
    het_goldfeldquandt,
    het_white,
    linear_reset,
)
from linmod.statsmodels.stats.stattools import durbin_watson, jarque_bera, omni_normtest
from linmod.statsmodels.unsupported import missing_from

__all__ = [
    "AnovaRM",
    "acorr_breusch_godfrey",
    "anova",
    "anova_lm",
    "diagnostic",
    "durbin_watson",
    "het_breuschpagan",
    "het_goldfeldquandt",
    "het_white",
    "jarque_bera",
    "linear_reset",
    "multicomp",
    "omni_normtest",
    "outliers_influence",
    "stattools",
]
if not TYPE_CHECKING:  # so that a type checker reports a misspelt name
    __getattr__ = missing_from(__name__)
