"""R's linear modelling for Python: lm, glm, mixed models, ANOVA, post-hoc tests and diagnostics."""

import importlib
from typing import TYPE_CHECKING, Any

from linmod import families
from linmod._native import VERSION as __version__
from linmod.design import model_matrix
from linmod.errors import ConvergenceWarning, LinmodError, LinmodWarning, RankWarning, SeparationWarning
from linmod.estimators.glm import GlmFit, glm, glm_fit
from linmod.estimators.linear import LinearFit, lm, lm_fit
from linmod.grouped.fit import GroupedFit
from linmod.model.fit import Fit
from linmod.saving import load
from linmod.settings import get_simd, get_threads, set_threads

if TYPE_CHECKING:
    from linmod import datasets
    from linmod.diagnostics.box_cox import box_cox
    from linmod.diagnostics.breusch_pagan import breusch_pagan
    from linmod.diagnostics.collinearity import condition_number, vif
    from linmod.diagnostics.durbin_watson import durbin_watson
    from linmod.diagnostics.normality import shapiro_test
    from linmod.diagnostics.outlier_test import outlier_test
    from linmod.diagnostics.pairs_plot import plot_pairs
    from linmod.estimators.categorical import MultinomFit, OrdinalFit, multinom, ordinal
    from linmod.estimators.counts import HurdleFit, ZeroInflatedFit, hurdle, zero_inflated
    from linmod.estimators.linear.responses import MultiResponseFit
    from linmod.estimators.mixed import GlmerFit, LmerFit, MixedFit, glmer, lmer
    from linmod.estimators.penalised import (
        GroupedPath,
        PenalisedFit,
        PenalisedPath,
        elastic_net,
        lasso,
        ridge,
    )
    from linmod.estimators.robust import GroupedRqFits, RlmFit, RqFit, RqFits, rlm, rq
    from linmod.inference.anova.designs.aov import aov
    from linmod.inference.anova.designs.ez import ez_anova
    from linmod.inference.anova.designs.levene import levene_test
    from linmod.inference.anova.designs.oneway import games_howell, oneway_test
    from linmod.inference.anova.random_terms import ranova
    from linmod.inference.anova.terms import anova
    from linmod.inference.correlation import cor_test
    from linmod.inference.effect_sizes.coefficients import standardized_coef
    from linmod.inference.effect_sizes.differences import cohens_d
    from linmod.inference.effect_sizes.variance_shares import effect_sizes
    from linmod.inference.effects.delta import delta_method
    from linmod.inference.effects.marginal import marginal_effects
    from linmod.inference.hypotheses import linear_hypothesis
    from linmod.inference.information_criteria import aic, bic
    from linmod.inference.means.functions import emmeans, emtrends
    from linmod.inference.means.tukey import tukey_hsd
    from linmod.inference.selection import add1, drop1, step
    from linmod.inference.side_by_side.forest import plot_coef
    from linmod.inference.side_by_side.table import model_table

# These are imported when first used, which a program that only fits and predicts never pays for.
_ON_FIRST_USE = {
    **dict.fromkeys(["lmer", "glmer", "LmerFit", "GlmerFit", "MixedFit"], "estimators.mixed"),
    **dict.fromkeys(["rlm", "rq", "RlmFit", "RqFit", "RqFits", "GroupedRqFits"], "estimators.robust"),
    **dict.fromkeys(["elastic_net", "lasso", "ridge"], "estimators.penalised"),
    **dict.fromkeys(["GroupedPath", "PenalisedFit", "PenalisedPath"], "estimators.penalised"),
    **dict.fromkeys(["multinom", "ordinal", "MultinomFit", "OrdinalFit"], "estimators.categorical"),
    **dict.fromkeys(["zero_inflated", "hurdle", "ZeroInflatedFit", "HurdleFit"], "estimators.counts"),
    "anova": "inference.anova.terms",
    "aov": "inference.anova.designs.aov",
    "oneway_test": "inference.anova.designs.oneway",
    "games_howell": "inference.anova.designs.oneway",
    "effect_sizes": "inference.effect_sizes.variance_shares",
    "cohens_d": "inference.effect_sizes.differences",
    "standardized_coef": "inference.effect_sizes.coefficients",
    "MultiResponseFit": "estimators.linear.responses",
    "box_cox": "diagnostics.box_cox",
    "levene_test": "inference.anova.designs.levene",
    "condition_number": "diagnostics.collinearity",
    "vif": "diagnostics.collinearity",
    "aic": "inference.information_criteria",
    "bic": "inference.information_criteria",
    "cor_test": "inference.correlation",
    "ez_anova": "inference.anova.designs.ez",
    "outlier_test": "diagnostics.outlier_test",
    "model_table": "inference.side_by_side.table",
    "plot_coef": "inference.side_by_side.forest",
    "plot_pairs": "diagnostics.pairs_plot",
    "linear_hypothesis": "inference.hypotheses",
    "delta_method": "inference.effects.delta",
    "marginal_effects": "inference.effects.marginal",
    "emmeans": "inference.means.functions",
    "emtrends": "inference.means.functions",
    "shapiro_test": "diagnostics.normality",
    "breusch_pagan": "diagnostics.breusch_pagan",
    "durbin_watson": "diagnostics.durbin_watson",
    "add1": "inference.selection",
    "ranova": "inference.anova.random_terms",
    "drop1": "inference.selection",
    "step": "inference.selection",
    "tukey_hsd": "inference.means.tukey",
}

__all__ = [
    "ConvergenceWarning",
    "Fit",
    "GlmFit",
    "GlmerFit",
    "GroupedFit",
    "GroupedPath",
    "GroupedRqFits",
    "HurdleFit",
    "LinearFit",
    "LinmodError",
    "LinmodWarning",
    "LmerFit",
    "MixedFit",
    "MultiResponseFit",
    "MultinomFit",
    "OrdinalFit",
    "PenalisedFit",
    "PenalisedPath",
    "RankWarning",
    "RlmFit",
    "RqFit",
    "RqFits",
    "SeparationWarning",
    "ZeroInflatedFit",
    "__version__",
    "add1",
    "aic",
    "anova",
    "aov",
    "bic",
    "box_cox",
    "breusch_pagan",
    "cohens_d",
    "condition_number",
    "cor_test",
    "datasets",
    "delta_method",
    "drop1",
    "durbin_watson",
    "effect_sizes",
    "elastic_net",
    "emmeans",
    "emtrends",
    "ez_anova",
    "families",
    "games_howell",
    "get_simd",
    "get_threads",
    "glm",
    "glm_fit",
    "glmer",
    "hurdle",
    "lasso",
    "levene_test",
    "linear_hypothesis",
    "lm",
    "lm_fit",
    "lmer",
    "load",
    "marginal_effects",
    "model_matrix",
    "model_table",
    "multinom",
    "oneway_test",
    "ordinal",
    "outlier_test",
    "plot_coef",
    "plot_pairs",
    "ranova",
    "ridge",
    "rlm",
    "rq",
    "set_threads",
    "shapiro_test",
    "standardized_coef",
    "step",
    "tukey_hsd",
    "vif",
    "zero_inflated",
]


if not TYPE_CHECKING:  # or type checkers would accept any name

    def __getattr__(name: str) -> Any:
        if name == "datasets":
            return importlib.import_module("linmod.datasets")
        if name not in _ON_FIRST_USE:
            raise AttributeError(f"module 'linmod' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"linmod.{_ON_FIRST_USE[name]}"), name)
        return globals()[name]


def __dir__() -> list[str]:
    return __all__
