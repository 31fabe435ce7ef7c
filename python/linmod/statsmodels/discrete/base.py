"""What the models of binary outcomes and of counts share, and their results."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

import numpy as np

from linmod import families
from linmod.errors import check_option
from linmod.statsmodels.base import elastic_net
from linmod.statsmodels.base.data import ModelData
from linmod.statsmodels.base.derivatives import PredictorModel
from linmod.statsmodels.base.likelihood import LikelihoodResults
from linmod.statsmodels.base.members import Vector, labelled_or_array
from linmod.statsmodels.base.model import check_method
from linmod.statsmodels.base.prediction import PredictionResults
from linmod.statsmodels.discrete.summaries import AgainstNull
from linmod.statsmodels.genmod.families.family import Family
from linmod.statsmodels.stats.outliers_influence import MLEInfluence
from linmod.statsmodels.unsupported import NotSupportedError, choose, refuse

if TYPE_CHECKING:
    from scipy.stats.distributions import rv_frozen

    from linmod._native import Floats

_Results = TypeVar("_Results", bound="DiscreteResults")


class DiscreteModel(PredictorModel, Generic[_Results]):
    """A model of binary outcomes or of counts. No constant is added to `exog`."""

    family: Family
    _results: ClassVar[type[Any]]
    _more = 0
    """How many parameters follow the coefficients."""

    def __init__(self, *arguments: Any, **kwargs: Any) -> None:
        raise NotSupportedError(f"{type(self).__name__} by itself", "use a model such as Logit or Poisson")

    def _read(
        self,
        endog: Any,
        exog: Any,
        missing: str,
        check_rank: bool,
        given: dict[str, Any],
        kwargs: dict[str, Any],
    ) -> None:
        self.__dict__["_hasconst"] = kwargs.pop("hasconst", None)
        # It only permits skipping the search for the rank, which is found in any case.
        check_option("check_rank", check_rank, (True, False))
        refuse(type(self).__name__, kwargs)
        self.__dict__["data"] = ModelData(endog, exog, missing, False, given)

    def fit(
        self,
        start_params: Any = None,
        method: str = "newton",
        maxiter: int | None = None,
        full_output: Any = True,
        disp: Any = True,
        callback: None = None,
        cov_type: str = "nonrobust",
        cov_kwds: Mapping[str, Any] | None = None,
        use_t: bool | None = None,
        **kwargs: Any,
    ) -> _Results:
        """Fit the model, to full precision whichever `method` is named; `disp` prints whether it converged.

        `cov_type` is "nonrobust" or a robust one, as for `OLS`.
        """
        check_method(method)
        if callback is not None:
            kwargs["callback"] = callback
        if start_params is not None and self._more:
            start_params = self._read_params(start_params)[: -self._more]
        fit = self._maximise(self._fitted_family, start_params, maxiter, disp, kwargs)
        results = self._results(self, fit, cov_type, cov_kwds, use_t)
        results._observed = not fit.family.is_canonical
        return results

    def fit_regularized(
        self,
        start_params: Any = None,
        method: str = "l1",
        maxiter: Any = None,
        full_output: Any = True,
        disp: Any = True,
        callback: None = None,
        alpha: Any = 0,
        trim_mode: str = "auto",
        auto_trim_tol: float = 0.01,
        size_trim_tol: float = 1e-4,
        qc_tol: float = 0.03,
        **kwargs: Any,
    ) -> _Results:
        """Maximise the log-likelihood less `alpha * |b|`, for one `alpha` or one for each coefficient.

        Coefficients of 0 have no errors. The others' take no account of the penalty.
        """
        check_option("method", method, ("l1", "l1_cvxopt_cp"))
        check_option("trim_mode", trim_mode, ("auto", "size", "off"))
        if self._more:
            raise NotSupportedError("fit_regularized with an estimated alpha", "use GLM with a given alpha")
        data, family = self.data, self._fitted_family
        each = elastic_net.read_alpha(alpha, data.width, kwargs | {"callback": callback})
        found = elastic_net.minimise(data, data.design, family, each / self._count, 1.0)
        if trim_mode == "size":
            sizes = np.abs(found.coef) * (1 if data.basis is None else np.abs(data.basis).max(axis=0))
            penalised = each > 0 if data.basis is None else (each @ np.abs(data.basis)) > 0
            found.coef[penalised & (sizes < size_trim_tol)] = 0
            found = found._replace(deviance=np.nan)
        kept = (found.coef != 0) | (trim_mode == "off")
        fit = elastic_net.at_minimum(data.design, family, found, kept)
        self._report([], found.converged, found.steps, disp, kwargs)
        results = self._results(self, fit, "nonrobust", None, None)
        trimmed = ~kept if data.basis is None else data.basis @ ~kept != 0
        results._observed, results._own_errors, results._separated = not family.is_canonical, True, trimmed
        results._degrees = {"df_model": fit.rank - 1.0, "df_resid": float(fit.nobs - fit.rank)}
        results.__dict__.update(trimmed=trimmed.copy(), nnz_params=int(kept.sum()))
        return results

    @property
    def _fitted_family(self) -> families.Family:
        return self.family._engine

    # At any parameters.

    def _read_params(self, params: Any) -> Floats:
        return self.data.read_params(params, self._more)

    def _at(self, params: Any) -> tuple[Family, Floats]:
        """The family and the coefficients."""
        return self.family, self._read_params(params)

    def _predicted(self, params: Floats, eta: Floats, which: str, y_values: Any = None) -> Floats:
        family = self._at(params)[0]
        choose(
            "which", which, ("mean", "linear", "var", *(["lin", "prob"] * (not family._engine.is_binomial)))
        )
        if which.startswith("lin"):
            return eta.copy()
        values = family._engine.evaluate("variance" if which == "var" else "mean", eta)
        if which != "prob":
            return values
        counts = np.arange(self.data.values("endog").max() + 1) if y_values is None else np.ravel(y_values)
        return family.get_distribution(values[:, None]).pmf(counts)

    def loglikeobs(self, params: Any) -> Floats:
        """Each row's log-likelihood."""
        family, coef = self._at(params)
        return saturated(family, self.data.values("endog")) - self._unit(family._engine, "deviance", coef) / 2

    def loglike(self, params: Any) -> np.float64:
        """The log-likelihood."""
        return self.loglikeobs(params).sum()

    def score_factor(self, params: Any) -> Floats:
        """The derivative of each row's log-likelihood by its linear predictor."""
        family, coef = self._at(params)
        return self._unit(family._engine, "score", coef)

    def score_obs(self, params: Any) -> Floats:
        """The gradient of each row's log-likelihood."""
        return self._times_rows(self.score_factor(params))

    def score(self, params: Any) -> Floats:
        """The gradient of the log-likelihood."""
        return self.score_obs(params).sum(axis=0)

    def hessian_factor(self, params: Any) -> Floats:
        """The second derivative of each row's log-likelihood by its linear predictor."""
        family, coef = self._at(params)
        return -self._unit(family._engine, "observed", coef)

    def hessian(self, params: Any) -> Floats:
        """The second derivatives of the log-likelihood."""
        return self._products(self.hessian_factor(params))


class CountModel(DiscreteModel[_Results]):
    """A model of counts, with the log link."""

    def predict(
        self,
        params: Any,
        exog: Any = None,
        exposure: Any = None,
        offset: Any = None,
        which: str = "mean",
        y_values: Any = None,
    ) -> Floats:
        """Each row's "mean", "linear" predictor or "var", or with "prob" its chances of `y_values`."""
        return self._predicted(
            params, self._eta(self._at(params)[1], exog, offset, exposure), which, y_values
        )

    def get_distribution(
        self, params: Any, exog: Any = None, exposure: Any = None, offset: Any = None
    ) -> rv_frozen:
        """The distribution of each row's count, as a frozen one of `scipy.stats`."""
        return self._at(params)[0].get_distribution(self.predict(params, exog, exposure, offset))


def saturated(family: Family, y: Floats) -> Floats:
    """Each row's log-likelihood at a mean of `y`. A share has Bernoulli's, with no binomial coefficient."""
    from scipy.special import xlogy

    if family._engine.is_binomial:
        return xlogy(y, y) + xlogy(1 - y, 1 - y)
    return family._saturated(y, np.ones(1), None)


class DiscreteResults(AgainstNull, LikelihoodResults):
    """A fitted discrete model. Its covariance is from the observed information."""

    model: DiscreteModel[Any]

    @property
    def _steps(self) -> int:
        return self._fit.iterations

    @cached_property
    def llf(self) -> np.float64:
        """The log-likelihood."""
        return (
            saturated(self.model._at(self._estimates)[0], self._rows.y).sum() - self._fit.outcome.deviance / 2
        )

    @property
    def llr(self) -> np.float64:
        """The likelihood ratio against the model with only a constant and the offset."""
        return self._null_deviance - self._fit.outcome.deviance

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
        average: bool = False,
        agg_weights: None = None,
        y_values: None = None,
        *,
        exposure: Any = None,
        offset: Any = None,
    ) -> PredictionResults:
        """Predicted means, or with `which="linear"` linear predictors, with standard errors and intervals."""
        given = {"average": average, "agg_weights": agg_weights, "y_values": y_values}
        refuse("get_prediction", given, average=False, agg_weights=None, y_values=None)
        return self._prediction(self._new_rows(exog, transform, offset, exposure, which), which, row_labels)

    def get_distribution(self, exog: Any = None, transform: bool = True, **kwargs: Any) -> rv_frozen:
        """The distribution of each row's response, as a frozen one of `scipy.stats`."""
        mean = self._predict(
            exog, transform, kwargs.pop("exposure", None), kwargs.pop("offset", None), "mean"
        )
        refuse("get_distribution", kwargs)
        return self.model._at(self._params)[0].get_distribution(np.asarray(mean))

    def get_influence(self) -> MLEInfluence:
        """One-step measures of influence."""
        return MLEInfluence(self)


class CountResults(DiscreteResults):
    """A fitted model of counts."""

    def predict(
        self,
        exog: Any = None,
        transform: bool = True,
        exposure: Any = None,
        offset: Any = None,
        which: str = "mean",
        y_values: Any = None,
        **kwargs: Any,
    ) -> Vector:
        """Each row's "mean", "linear" predictor or "var", or with "prob" its chances of `y_values`.

        A model with an offset or an exposure needs one for new rows too, unless it was a column's name.
        """
        refuse("predict", kwargs)
        return self._predict(exog, transform, exposure, offset, which, y_values)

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
