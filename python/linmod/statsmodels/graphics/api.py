"""Plots, as `sm.graphics`."""

from linmod.statsmodels.graphics.gofplots import qqplot
from linmod.statsmodels.graphics.regressionplots import (
    abline_plot,
    influence_plot,
    plot_ccpr,
    plot_ccpr_grid,
    plot_fit,
    plot_leverage_resid2,
    plot_partregress,
    plot_partregress_grid,
    plot_regress_exog,
)
from linmod.statsmodels.unsupported import missing_from

__all__ = [
    "abline_plot",
    "influence_plot",
    "plot_ccpr",
    "plot_ccpr_grid",
    "plot_fit",
    "plot_leverage_resid2",
    "plot_partregress",
    "plot_partregress_grid",
    "plot_regress_exog",
    "qqplot",
]
__getattr__ = missing_from(__name__)
