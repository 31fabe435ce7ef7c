"""Models from arrays, families and tests: `import linmod.statsmodels.api as sm`."""

from typing import TYPE_CHECKING

from linmod.statsmodels import genmod, iolib, regression, robust, tools
from linmod.statsmodels.discrete.count_model import ZeroInflatedPoisson
from linmod.statsmodels.discrete.discrete_model import (
    Logit,
    MNLogit,
    NegativeBinomial,
    NegativeBinomialP,
    Poisson,
    Probit,
)
from linmod.statsmodels.formula import api as formula
from linmod.statsmodels.genmod import families
from linmod.statsmodels.genmod.generalized_linear_model import GLM
from linmod.statsmodels.graphics import api as graphics
from linmod.statsmodels.graphics.gofplots import ProbPlot, qqline, qqplot
from linmod.statsmodels.iolib.smpickle import load_pickle
from linmod.statsmodels.multivariate.manova import MANOVA
from linmod.statsmodels.nonparametric import api as nonparametric
from linmod.statsmodels.regression.linear_model import GLS, OLS, WLS
from linmod.statsmodels.regression.mixed_linear_model import MixedLM
from linmod.statsmodels.regression.quantile_regression import QuantReg
from linmod.statsmodels.robust.robust_linear_model import RLM
from linmod.statsmodels.stats import api as stats
from linmod.statsmodels.tools import add_constant
from linmod.statsmodels.unsupported import missing_from

load = load_pickle

__all__ = [
    "GLM",
    "GLS",
    "MANOVA",
    "OLS",
    "RLM",
    "WLS",
    "Logit",
    "MNLogit",
    "MixedLM",
    "NegativeBinomial",
    "NegativeBinomialP",
    "Poisson",
    "ProbPlot",
    "Probit",
    "QuantReg",
    "ZeroInflatedPoisson",
    "add_constant",
    "families",
    "formula",
    "genmod",
    "graphics",
    "iolib",
    "load",
    "load_pickle",
    "nonparametric",
    "qqline",
    "qqplot",
    "regression",
    "robust",
    "stats",
    "tools",
]
if not TYPE_CHECKING:  # so that a type checker reports a misspelt name
    __getattr__ = missing_from(__name__)
