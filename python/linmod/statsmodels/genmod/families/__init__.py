"""Families and links, as `sm.families`."""

from typing import TYPE_CHECKING

from linmod.statsmodels.genmod.families import family, links
from linmod.statsmodels.genmod.families.family import (
    Binomial,
    Family,
    Gamma,
    Gaussian,
    InverseGaussian,
    NegativeBinomial,
    Poisson,
    Tweedie,
)
from linmod.statsmodels.unsupported import missing_from

__all__ = [
    "Binomial",
    "Family",
    "Gamma",
    "Gaussian",
    "InverseGaussian",
    "NegativeBinomial",
    "Poisson",
    "Tweedie",
    "family",
    "links",
]
if not TYPE_CHECKING:  # so that a type checker reports a misspelt name
    __getattr__ = missing_from(__name__)
