"""R's linear modelling for Python: lm, glm, ANOVA, post-hoc tests and diagnostics."""

from linmod import datasets, families
from linmod._native import VERSION as __version__
from linmod.design import model_matrix
from linmod.errors import ConvergenceWarning, LinmodError, LinmodWarning, RankWarning, SeparationWarning
from linmod.fitting import glm, glm_fit, lm, lm_fit
from linmod.inference.correlation import cor_test
from linmod.inference.normality import shapiro_test
from linmod.models.generalised import GlmFit
from linmod.models.linear import LinearFit
from linmod.settings import get_simd, get_threads, set_threads

__all__ = [
    "ConvergenceWarning",
    "GlmFit",
    "LinearFit",
    "LinmodError",
    "LinmodWarning",
    "RankWarning",
    "SeparationWarning",
    "__version__",
    "cor_test",
    "datasets",
    "families",
    "get_simd",
    "get_threads",
    "glm",
    "glm_fit",
    "lm",
    "lm_fit",
    "model_matrix",
    "set_threads",
    "shapiro_test",
]
