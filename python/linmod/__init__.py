"""R's linear modelling for Python: lm, glm, ANOVA, post-hoc tests and diagnostics."""

from linmod import datasets, families
from linmod._native import VERSION as __version__
from linmod.design import model_matrix
from linmod.errors import ConvergenceWarning, LinmodError, LinmodWarning, RankWarning, SeparationWarning
from linmod.fitting import glm, glm_fit, lm, lm_fit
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
from linmod.models.generalised import GlmFit
from linmod.models.grouped import GroupedFit
from linmod.models.linear import LinearFit
from linmod.saving import load
from linmod.settings import get_simd, get_threads, set_threads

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
