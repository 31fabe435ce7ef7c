"""Logit, probit and Poisson regression."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

import numpy as np

from linmod import families
from linmod.errors import LinmodError, check_option, described
from linmod.inference.anova.table import chi_squared_p
from linmod.statsmodels.base.data import ModelData
from linmod.statsmodels.base.likelihood import LikelihoodResults
from linmod.statsmodels.base.members import Vector, labelled_or_array
from linmod.statsmodels.base.model import LikelihoodModel, check_method
from linmod.statsmodels.base.prediction import PredictionResults
from linmod.statsmodels.genmod.families import family
from linmod.statsmodels.iolib.summary import Facts, date_and_time
from linmod.statsmodels.iolib.summary2 import now
from linmod.statsmodels.stats.outliers_influence import MLEInfluence
from linmod.statsmodels.unsupported import missing_from, refuse

if TYPE_CHECKING:
    from linmod._native import Floats

__getattr__ = missing_from(__name__)


_Results = TypeVar("_Results", bound="DiscreteResults")


class DiscreteModel(LikelihoodModel, Generic[_Results]):
    """A model of binary outcomes or of counts. No constant is added to `exog`."""

    _family: ClassVar[families.Family]

    def _read(
        self, endog: Any, exog: Any, missing: str, given: dict[str, Any], kwargs: dict[str, Any]
    ) -> None:
        self.__dict__["_hasconst"] = kwargs.pop("hasconst", None)
        # It only permits skipping the search for the rank, which is found in any case.
        check_option("check_rank", kwargs.pop("check_rank", True), (True, False))
        refuse(type(self).__name__, kwargs)
        self.__dict__["data"] = ModelData(endog, exog, missing, False, given)

    def fit(
        self,
        start_params: Any = None,
        method: str = "newton",
        maxiter: int | None = None,
        *,
        disp: Any = True,
        cov_type: str = "nonrobust",
        cov_kwds: Mapping[str, Any] | None = None,
        use_t: bool | None = None,
        **kwargs: Any,
    ) -> _Results:
        """Fit the model, to full precision whichever `method` is named; `disp` prints whether it converged.

        `cov_type` is "nonrobust", "HC0" to "HC3", "cluster" or "HAC".
        """
        check_method(method)
        fit = self._maximise(self._family, start_params, maxiter, disp, kwargs)
        kind: Any = BinaryResults if self._family.is_binomial else PoissonResults
        results = kind(self, fit, cov_type, cov_kwds, use_t)
        results._observed = not self._family.is_canonical
        return results


class BinaryModel(DiscreteModel["BinaryResults"]):
    """A model of a response from 0 to 1."""

    def __init__(
        self, endog: Any, exog: Any, offset: Any = None, *, missing: str = "none", **kwargs: Any
    ) -> None:
        self._read(endog, exog, missing, {"offset": offset}, kwargs)


class Logit(BinaryModel):
    """Logistic regression."""

    _family = families.Binomial("logit")


class Probit(BinaryModel):
    """Probit regression."""

    _family = families.Binomial("probit")


class Poisson(DiscreteModel["PoissonResults"]):
    """Poisson regression with the log link."""

    _family = families.Poisson()

    def __init__(
        self,
        endog: Any,
        exog: Any,
        offset: Any = None,
        exposure: Any = None,
        missing: str = "none",
        **kwargs: Any,
    ) -> None:
        self._read(endog, exog, missing, {"offset": offset, "exposure": exposure}, kwargs)


class DiscreteResults(LikelihoodResults):
    """A fitted discrete model. Its covariance is from the observed information."""

    scale, method = 1.0, "MLE"

    @property
    def mle_retvals(self) -> dict[str, Any]:
        """How the iteration ended."""
        return {
            "fopt": -self.llf / self.nobs,
            "iterations": self._fit.iterations,
            "warnflag": int(not self.converged),
            "converged": self.converged,
        }

    def _saturated(self, y: Floats) -> Floats:
        raise NotImplementedError

    @cached_property
    def llf(self) -> np.float64:
        """The log-likelihood."""
        return self._saturated(self._rows.y).sum() - self._fit.outcome.deviance / 2

    @property
    def llr(self) -> np.float64:
        """The likelihood ratio against the model with only a constant and the offset."""
        return self._null_deviance - self._fit.outcome.deviance

    @property
    def llnull(self) -> np.float64:
        """The log-likelihood with only a constant and the offset."""
        return self.llf - self.llr / 2

    @property
    def llr_pvalue(self) -> np.float64:
        """The p-value of `llr`."""
        return chi_squared_p(max(self.llr, np.float64(0)), self.df_model)

    @property
    def prsquared(self) -> np.float64:
        """McFadden's pseudo R squared."""
        return -self.llr / 2 / (self.llnull or np.nan)

    @labelled_or_array
    def fittedvalues(self) -> Vector:
        """The linear predictor without the offset, as in statsmodels; `predict()` gives the means."""
        rows = self._rows
        return self._by_row(rows.predictor if rows.offset is None else rows.predictor - rows.offset)

    def get_prediction(
        self,
        exog: Any = None,
        transform: bool = True,
        which: str = "mean",
        row_labels: Any = None,
        *,
        exposure: Any = None,
        offset: Any = None,
        **kwargs: Any,
    ) -> PredictionResults:
        """Predicted means, or with `which="linear"` linear predictors, with standard errors and intervals."""
        refuse("get_prediction", kwargs, average=False, agg_weights=None, y_values=None)
        return self._prediction(self._new_rows(exog, transform, offset, exposure, which), which, row_labels)

    def get_influence(self) -> MLEInfluence:
        """One-step measures of influence."""
        return MLEInfluence(self)

    def _facts(self, yname: str) -> tuple[str, Facts, Facts]:
        model = type(self.model).__name__
        left = [
            ("Dep. Variable:", yname),
            ("Model:", model),
            ("Method:", self.method),
            *date_and_time(),
            ("converged:", str(self.converged)),
            ("Covariance Type:", self.cov_type),
        ]
        right = [
            ("No. Observations:", f"{self.nobs:6d}"),
            ("Df Residuals:", f"{self.df_resid:6.0f}"),
            ("Df Model:", f"{self.df_model:6.0f}"),
            ("Pseudo R-squ.:", f"{self.prsquared:#6.4g}"),
            ("Log-Likelihood:", f"{self.llf:#8.5g}"),
            ("LL-Null:", f"{self.llnull:#8.5g}"),
            ("LLR p-value:", f"{self.llr_pvalue:#6.4g}"),
        ]
        return f"{model} Regression Results", left, right

    def _facts2(self, yname: str) -> tuple[str, Facts]:
        model = type(self.model).__name__
        facts = [
            ("Model:", model),
            ("Dependent Variable:", yname),
            now(),
            ("No. Observations:", str(self.nobs)),
            ("Df Model:", f"{self.df_model:.0f}"),
            ("Df Residuals:", f"{self.df_resid:.0f}"),
            ("Converged:", f"{self.converged:.4f}"),
            ("No. Iterations:", f"{self._fit.iterations:.4f}"),
            ("Method:", self.method),
            ("Pseudo R-squared:", f"{self.prsquared:.3f}"),
            ("AIC:", f"{self.aic:.4f}"),
            ("BIC:", f"{self.bic:.4f}"),
            ("Log-Likelihood:", f"{self.llf:#.5g}"),
            ("LL-Null:", f"{self.llnull:#.5g}"),
            ("LLR p-value:", f"{self.llr_pvalue:#.5g}"),
            ("Scale:", f"{self.scale:#.5g}"),
        ]
        return f"Results: {model}", facts


class BinaryResults(DiscreteResults):
    """A fitted logit or probit model."""

    def _saturated(self, y: Floats) -> Floats:
        from scipy.special import xlogy

        return xlogy(y, y) + xlogy(1 - y, 1 - y)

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


class PoissonResults(DiscreteResults):
    """A fitted Poisson model."""

    def _saturated(self, y: Floats) -> Floats:
        return family.Poisson()._saturated(y, np.ones(1), None)

    @labelled_or_array
    def resid(self) -> Vector:
        """The count less its fitted mean."""
        return self._by_row(self._rows.response_residuals)

    @property
    def resid_response(self) -> Floats:
        """`resid` as an array."""
        return self._rows.response_residuals.copy()

    @property
    def resid_pearson(self) -> Floats:
        """The response residuals over their standard deviation."""
        return self._rows.pearson_residuals.copy()


LogitResults = ProbitResults = BinaryResultsWrapper = BinaryResults
