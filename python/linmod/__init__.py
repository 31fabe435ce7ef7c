"""R's linear modelling for Python: lm, glm, ANOVA, post-hoc tests and diagnostics."""

import importlib
from typing import TYPE_CHECKING, Any

from linmod import datasets, families
from linmod._native import VERSION as __version__
from linmod.design import model_matrix
from linmod.errors import ConvergenceWarning, LinmodError, LinmodWarning, RankWarning, SeparationWarning
from linmod.fitting import glm, glm_fit, lm, lm_fit
from linmod.models.generalised import GlmFit
from linmod.models.grouped import GroupedFit
from linmod.models.linear import LinearFit
from linmod.saving import load
from linmod.settings import get_simd, get_threads, set_threads

if TYPE_CHECKING:
    from linmod.inference.anova import anova
    from linmod.inference.box_cox import box_cox
    from linmod.inference.cells import levene_test
    from linmod.inference.collinearity import condition_number, vif
    from linmod.inference.comparison import aic, bic
    from linmod.inference.correlation import cor_test
    from linmod.inference.ez import ez_anova
    from linmod.inference.fit_plots import plot_pairs
    from linmod.inference.hypotheses import linear_hypothesis
    from linmod.inference.marginal_means import emmeans, emtrends
    from linmod.inference.normality import shapiro_test
    from linmod.inference.residual_tests import breusch_pagan, durbin_watson
    from linmod.inference.selection import add1, drop1, step
    from linmod.inference.tukey import tukey_hsd

# These are imported when first used, which a program that only fits and predicts never pays for.
_INFERENCE = {
    "anova": "anova",
    "box_cox": "box_cox",
    "levene_test": "cells",
    "condition_number": "collinearity",
    "vif": "collinearity",
    "aic": "comparison",
    "bic": "comparison",
    "cor_test": "correlation",
    "ez_anova": "ez",
    "plot_pairs": "fit_plots",
    "linear_hypothesis": "hypotheses",
    "emmeans": "marginal_means",
    "emtrends": "marginal_means",
    "shapiro_test": "normality",
    "breusch_pagan": "residual_tests",
    "durbin_watson": "residual_tests",
    "add1": "selection",
    "drop1": "selection",
    "step": "selection",
    "tukey_hsd": "tukey",
}

__all__ = [
    "ConvergenceWarning",
    "GlmFit",
    "GroupedFit",
    "LinearFit",
    "LinmodError",
    "LinmodWarning",
    "RankWarning",
    "SeparationWarning",
    "__version__",
    "add1",
    "aic",
    "anova",
    "bic",
    "box_cox",
    "breusch_pagan",
    "condition_number",
    "cor_test",
    "datasets",
    "drop1",
    "durbin_watson",
    "emmeans",
    "emtrends",
    "ez_anova",
    "families",
    "get_simd",
    "get_threads",
    "glm",
    "glm_fit",
    "levene_test",
    "linear_hypothesis",
    "lm",
    "lm_fit",
    "load",
    "model_matrix",
    "plot_pairs",
    "set_threads",
    "shapiro_test",
    "step",
    "tukey_hsd",
    "vif",
]


def __getattr__(name: str) -> Any:
    if name not in _INFERENCE:
        raise AttributeError(f"module 'linmod' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"linmod.inference.{_INFERENCE[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
