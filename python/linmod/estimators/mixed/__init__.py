"""Mixed models: linear by REML or maximum likelihood, and generalised by Laplace's approximation."""

from linmod.estimators.mixed.fit import GlmerFit, LmerFit, MixedFit
from linmod.estimators.mixed.functions import glmer, lmer

__all__ = ["GlmerFit", "LmerFit", "MixedFit", "glmer", "lmer"]
