"""R's linear modelling for Python: lm, glm, ANOVA, post-hoc tests and diagnostics."""

from linmod.errors import ConvergenceWarning, LinmodError, LinmodWarning, RankWarning, SeparationWarning

__all__ = ["ConvergenceWarning", "LinmodError", "LinmodWarning", "RankWarning", "SeparationWarning"]
