"""Models from formulas: `import linmod.statsmodels.formula.api as smf`."""

from typing import TYPE_CHECKING

from linmod.statsmodels.discrete.discrete_model import Logit, MNLogit, NegativeBinomial, Poisson, Probit
from linmod.statsmodels.genmod.generalized_linear_model import GLM
from linmod.statsmodels.regression.linear_model import GLS, OLS, WLS
from linmod.statsmodels.regression.mixed_linear_model import MixedLM
from linmod.statsmodels.regression.quantile_regression import QuantReg
from linmod.statsmodels.robust.robust_linear_model import RLM
from linmod.statsmodels.unsupported import missing_from

__all__ = [
    "glm",
    "gls",
    "logit",
    "mixedlm",
    "mnlogit",
    "negativebinomial",
    "ols",
    "poisson",
    "probit",
    "quantreg",
    "rlm",
    "wls",
]
if not TYPE_CHECKING:  # so that a type checker reports a misspelt name
    __getattr__ = missing_from(__name__)

ols = OLS.from_formula
wls = WLS.from_formula
glm = GLM.from_formula
logit = Logit.from_formula
probit = Probit.from_formula
poisson = Poisson.from_formula
gls = GLS.from_formula
negativebinomial = NegativeBinomial.from_formula
mixedlm = MixedLM.from_formula
quantreg = QuantReg.from_formula
rlm = RLM.from_formula
mnlogit = MNLogit.from_formula
