"""Logit, probit and Poisson regression, and under this module's name the other discrete models."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from linmod.errors import LinmodError, described
from linmod.statsmodels.base.members import Vector, labelled_or_array
from linmod.statsmodels.discrete.base import CountModel, CountResults, DiscreteModel, DiscreteResults
from linmod.statsmodels.discrete.multinomial import MNLogit as MNLogit
from linmod.statsmodels.discrete.multinomial import MultinomialResults as MultinomialResults
from linmod.statsmodels.discrete.negative_binomial import NegativeBinomial as NegativeBinomial
from linmod.statsmodels.discrete.negative_binomial import NegativeBinomialP as NegativeBinomialP
from linmod.statsmodels.discrete.negative_binomial import NegativeBinomialResults as NegativeBinomialResults
from linmod.statsmodels.genmod import families
from linmod.statsmodels.unsupported import missing_from, refuse

if TYPE_CHECKING:
    from scipy.stats.distributions import rv_frozen

    from linmod._native import Floats

__getattr__ = missing_from(__name__)


class BinaryResults(DiscreteResults):
    """A fitted logit or probit model."""

    def predict(
        self, exog: Any = None, transform: bool = True, which: str = "mean", offset: Any = None, **kwargs: Any
    ) -> Vector:
        """The "mean", "linear" predictor or "var" of the fit's rows, or of new ones.

        A model with an offset needs one for new rows too, unless it was a column's name.
        """
        refuse("predict", kwargs)
        return self._predict(exog, transform, None, offset, which)

    @labelled_or_array
    def resid_response(self) -> Vector:
        """The response less the fitted chance."""
        return self._by_row(self._rows.response_residuals)

    @labelled_or_array
    def resid_pearson(self) -> Vector:
        """The response residuals over their standard deviation."""
        return self._by_row(self._rows.pearson_residuals)

    @labelled_or_array
    def resid_dev(self) -> Vector:
        """The signed root of each row's deviance."""
        return self._by_row(self._rows.deviance_residuals)

    @labelled_or_array
    def resid_generalized(self) -> Vector:
        """The derivative of each row's log-likelihood by its linear predictor."""
        return self._by_row(self._rows.scores)

    def pred_table(self, threshold: float = 0.5) -> Floats:
        """How many rows have each outcome (down) and each predicted outcome (across)."""
        if not 0 <= threshold <= 1:
            raise LinmodError(f"threshold={described(threshold)} is not valid; give a number from 0 to 1")
        cells = 2 * (self._rows.y >= 0.5) + (self._rows.fitted > threshold)
        return np.bincount(cells, minlength=4).reshape(2, 2).astype(float)


class PoissonResults(CountResults):
    """A fitted Poisson model."""

    def predict_prob(
        self,
        n: Any = None,
        exog: Any = None,
        exposure: Any = None,
        offset: Any = None,
        transform: bool = True,
    ) -> Floats:
        """Each row's chance of each count in `n`; by default, of those up to the largest in the data."""
        return np.asarray(self.predict(exog, transform, exposure, offset, "prob", n))


class BinaryModel(DiscreteModel[BinaryResults]):
    """A model of a response from 0 to 1."""

    _results = BinaryResults

    def __init__(
        self,
        endog: Any,
        exog: Any,
        offset: Any = None,
        check_rank: bool = True,
        *,
        missing: str = "none",
        **kwargs: Any,
    ) -> None:
        self._read(endog, exog, missing, check_rank, {"offset": offset}, kwargs)

    def predict(self, params: Any, exog: Any = None, which: str = "mean", offset: Any = None) -> Floats:
        """The "mean", "linear" predictor or "var" of the model's rows, or of rows of a model matrix."""
        return self._predicted(params, self._eta(self._read_params(params), exog, offset), which)

    def get_distribution(self, params: Any, exog: Any = None, offset: Any = None) -> rv_frozen:
        """The distribution of each row's response, as a frozen one of `scipy.stats`."""
        return self.family.get_distribution(self.predict(params, exog, offset=offset))

    def cdf(self, X: Any) -> Floats:
        """The chance of a 1 at each linear predictor."""
        return self.family.link.inverse(X)

    def pdf(self, X: Any) -> Floats:
        """The derivative of `cdf`."""
        return self.family.link.inverse_deriv(X)


class Logit(BinaryModel):
    """Logistic regression."""

    family = families.Binomial(families.links.Logit())


class Probit(BinaryModel):
    """Probit regression."""

    family = families.Binomial(families.links.Probit())


class Poisson(CountModel[PoissonResults]):
    """Poisson regression with the log link."""

    family, _results = families.Poisson(), PoissonResults

    def __init__(
        self,
        endog: Any,
        exog: Any,
        offset: Any = None,
        exposure: Any = None,
        missing: str = "none",
        check_rank: bool = True,
        **kwargs: Any,
    ) -> None:
        self._read(endog, exog, missing, check_rank, {"offset": offset, "exposure": exposure}, kwargs)


LogitResults = ProbitResults = BinaryResultsWrapper = BinaryResults
