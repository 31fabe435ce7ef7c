"""Models from arrays, families and tests: `import linmod.statsmodels.api as sm`."""

from typing import TYPE_CHECKING

from linmod.statsmodels import genmod, iolib, regression, tools
from linmod.statsmodels.discrete.discrete_model import Logit, Poisson, Probit
from linmod.statsmodels.formula import api as formula
from linmod.statsmodels.genmod import families
from linmod.statsmodels.genmod.generalized_linear_model import GLM
from linmod.statsmodels.regression.linear_model import OLS, WLS
from linmod.statsmodels.stats import api as stats
from linmod.statsmodels.tools import add_constant
from linmod.statsmodels.unsupported import missing_from

__all__ = [
    "GLM",
    "OLS",
    "WLS",
    "Logit",
    "Poisson",
    "Probit",
    "add_constant",
    "families",
    "formula",
    "genmod",
    "iolib",
    "regression",
    "stats",
    "tools",
]
if not TYPE_CHECKING:  # so that a type checker reports a misspelt name
    __getattr__ = missing_from(__name__)
