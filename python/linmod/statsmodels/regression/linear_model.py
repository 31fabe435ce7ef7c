"""Ordinary and weighted least squares."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linmod.design.observations import InMemory
from linmod.errors import check_option
from linmod.estimators.linear import LinearEstimator
from linmod.estimators.linear.model import LinearModel
from linmod.inference.anova.nesting import check_nested
from linmod.inference.anova.table import chi_squared_p
from linmod.model import statistics
from linmod.statsmodels.base.covariance import FIXED_SCALE, robust
from linmod.statsmodels.base.data import ModelData, read_extra
from linmod.statsmodels.base.members import Matrix, Vector, labelled_or_array
from linmod.statsmodels.base.model import Model
from linmod.statsmodels.base.prediction import PredictionResults
from linmod.statsmodels.base.results import Results
from linmod.statsmodels.iolib.summary import Summary
from linmod.statsmodels.regression import summaries
from linmod.statsmodels.stats.outliers_influence import OLSInfluence, outlier_test
from linmod.statsmodels.unsupported import NotSupportedError, missing_from, refuse

if TYPE_CHECKING:
    from linmod._native import Floats

__getattr__ = missing_from(__name__)

_PREDICTED = ("mean", "mean_se", "mean_ci_lower", "mean_ci_upper", "obs_ci_lower", "obs_ci_upper")


class WLS(Model):
    """Least squares with `weights` inversely proportional to the variances. No constant is added."""

    _settable = ("exog_Q", "exog_R", "normalized_cov_params")

    def __init__(
        self,
        endog: Any,
        exog: Any,
        weights: Any = None,
        missing: str = "none",
        hasconst: bool | None = None,
        **kwargs: Any,
    ) -> None:
        if kwargs:
            refuse(type(self).__name__, kwargs)
        data = ModelData(endog, exog, missing, False, {} if weights is None else {"weights": weights})
        own = self.__dict__
        own["data"], own["_hasconst"] = data, hasconst

    @property
    def weights(self) -> Floats:
        """The weights on the rows used."""
        return self.data.lend("weights")

    @property
    def wendog(self) -> Floats:
        """The response times the root of the weights."""
        return self.endog * np.sqrt(self.weights)

    @property
    def wexog(self) -> Floats:
        """The model matrix times the root of the weights."""
        return self.exog * np.sqrt(self.weights)[:, None]

    @property
    def nobs(self) -> float:
        """The number of rows of positive weight."""
        return float(self._count)

    @property
    def df_model(self) -> float:
        """The rank, less one if there is a constant."""
        return float(self.rank - self.k_constant)

    def fit(
        self,
        method: str = "pinv",
        cov_type: str = "nonrobust",
        cov_kwds: Mapping[str, Any] | None = None,
        use_t: bool | None = None,
        *,
        disp: Any = False,
        **kwargs: Any,
    ) -> RegressionResults:
        """Fit the model. Both `method`s, "pinv" and "qr", give the one least-squares solution.

        `cov_type` is "nonrobust", "HC0" to "HC3", "cluster", "HAC" or "fixed scale". `disp` prints progress,
        of which a direct solution has none.
        """
        if kwargs or method != "pinv":
            refuse(f"{type(self).__name__}.fit", kwargs)
            check_option("method", method, ("pinv", "qr"))
        fit = LinearEstimator().fit(InMemory(self.data.design))
        self._announce(fit)
        results = RegressionResults(self, fit, cov_type, cov_kwds, use_t)
        if not self.__dict__.keys().isdisjoint(self._settable):
            self._check_factors(results)
        return results

    def _check_factors(self, results: RegressionResults) -> None:
        """statsmodels lets a caller supply the QR factors to save time. The right ones change nothing."""
        given, x = self.__dict__, self.wexog
        for name in given.keys() & self._settable:
            if name == "normalized_cov_params":
                found, wanted = np.asarray(given[name]), np.asarray(results.normalized_cov_params)
            else:
                found, wanted = np.dot(given.get("exog_Q", 0), given.get("exog_R", 0)), x
            if (
                found.shape != wanted.shape
                or (np.abs(found - wanted) > 1e-6 * np.abs(wanted).max(axis=0)).any()
            ):
                raise NotSupportedError(f"setting {name} to other than that of the model's own columns")


class OLS(WLS):
    """Ordinary least squares. No constant is added to `exog`."""

    def __init__(
        self, endog: Any, exog: Any, missing: str = "none", hasconst: bool | None = None, **kwargs: Any
    ) -> None:
        if kwargs:
            refuse("OLS", kwargs)
        super().__init__(endog, exog, None, missing, hasconst)


def _robust_members(name: str) -> tuple[property, property]:
    def errors(self: RegressionResults) -> Vector:
        return self._by_column(robust(self._fit, self._data, name, None).errors(self._root))

    def matrix(self: RegressionResults) -> Floats:
        return self._matrix(robust(self._fit, self._data, name, None))

    return property(errors, doc=f"The {name} standard errors."), property(
        matrix, doc=f"The {name} covariance."
    )


def _over(top: float, bottom: float) -> np.float64:
    return np.float64(top / bottom if bottom else math.nan)


class RegressionResults(Results):
    """A least-squares fit."""

    _usual_t = True
    model: WLS
    _fit: LinearModel

    HC0_se, cov_HC0 = _robust_members("HC0")
    HC1_se, cov_HC1 = _robust_members("HC1")
    HC2_se, cov_HC2 = _robust_members("HC2")
    HC3_se, cov_HC3 = _robust_members("HC3")

    def get_robustcov_results(
        self, cov_type: str = "HC1", use_t: bool | None = None, **kwargs: Any
    ) -> RegressionResults:
        """The same fit under another covariance. As in statsmodels, it gives arrays and keeps `use_t`."""
        results = RegressionResults(
            self.model, self._fit, cov_type, kwargs, self.use_t if use_t is None else use_t
        )
        results._labelled = False
        return results

    @property
    def nobs(self) -> float:
        """The number of rows of positive weight."""
        return self.model.nobs

    # Sums of squares.

    @property
    def ssr(self) -> np.float64:
        """The residual sum of squares."""
        return np.float64(self._fit.deviance)

    def _total(self, centred: bool) -> np.float64:
        if centred == self._fit.spec.intercept:
            return np.float64(self._fit.null_deviance)
        rows = self._rows
        y = rows.y if rows.offset is None else rows.y - rows.offset
        return rows.weighted((y - centred * np.average(y, weights=rows.weights)) ** 2).sum()

    @property
    def centered_tss(self) -> np.float64:
        """The total sum of squares about the mean."""
        return self._total(True)

    @property
    def uncentered_tss(self) -> np.float64:
        """The total sum of squares about zero."""
        return self._total(False)

    @cached_property
    def ess(self) -> np.float64:
        """The explained sum of squares: about the mean if there is a constant, and otherwise about zero."""
        if self.k_constant == self._fit.spec.intercept:
            return np.float64(self._fit.explained)
        return self._total(bool(self.k_constant)) - self.ssr

    @property
    def mse_resid(self) -> np.float64:
        """The residual variance."""
        return _over(self.ssr, self.df_resid)

    @property
    def scale(self) -> np.float64:
        """The residual variance, or the one that `cov_type="fixed scale"` gave."""
        return np.float64(self._root_scale**2)

    @property
    def _root_scale(self) -> float:
        fixed = self.cov_type != "nonrobust" and self._covariance.label == FIXED_SCALE
        return self._covariance.scale if fixed else self._fit.scale

    @property
    def mse_model(self) -> np.float64:
        """`ess` over `df_model`."""
        return _over(self.ess, self.df_model)

    @property
    def mse_total(self) -> np.float64:
        """The total sum of squares over its degrees of freedom."""
        return _over(self.ess + self.ssr, self.df_model + self.df_resid)

    @property
    def rsquared(self) -> np.float64:
        """The share of the total sum of squares that the model explains."""
        return _over(self.ess, self.ess + self.ssr)

    @property
    def rsquared_adj(self) -> np.float64:
        """R squared, adjusted for the number of coefficients."""
        return 1 - _over(self.mse_resid, self.mse_total)

    @cached_property
    def fvalue(self) -> np.float64:
        """The F statistic for every coefficient but the constant; Wald's under a robust covariance."""
        if self.cov_type == "nonrobust" or not self.df_model:
            return _over(self.mse_model, self.mse_resid)
        if self.k_constant and self._data.const_idx is None:
            return np.float64(math.nan)
        return _over(*self._wald(self._factor[self.k_constant :])[:2])

    @property
    def _factor(self) -> Floats:
        """A root of the weighted cross-products, in which only the first row involves the constant."""
        factor, basis = self._fit.parameters.r[:-1, :-1], self._data.basis
        return factor if basis is None else factor @ np.linalg.inv(basis)

    @property
    def f_pvalue(self) -> np.float64:
        """The p-value of `fvalue`."""
        return statistics.f_test(self.fvalue, self.df_model, self.df_resid_inference)

    @property
    def llf(self) -> np.float64:
        """The log-likelihood."""
        return np.float64(self._fit.statistics["loglik"])

    @property
    def eigenvals(self) -> Floats:
        """The eigenvalues of the weighted cross-products, largest first."""
        return self._eigenvalues.copy()

    @cached_property
    def _eigenvalues(self) -> Floats:
        values = np.linalg.svd(self._factor, compute_uv=False) ** 2
        values[self._fit.rank :] = 0
        return values

    @property
    def condition_number(self) -> np.float64:
        """The ratio of the model matrix's largest singular value to its smallest."""
        largest, smallest = self._eigenvalues[[0, -1]]
        return np.sqrt(largest / smallest) if smallest else np.float64(math.inf)

    # Rows.

    @labelled_or_array
    def fittedvalues(self) -> Vector:
        """The fitted means."""
        return self._by_row(self._rows.fitted)

    @labelled_or_array
    def resid(self) -> Vector:
        """The response less the fitted mean."""
        return self._by_row(self._rows.response_residuals)

    @labelled_or_array
    def wresid(self) -> Vector:
        """`resid` times the root of the weights."""
        return self._by_row(self._rows.pearson_residuals)

    @cached_property
    def resid_pearson(self) -> Floats:
        """`wresid` over the root of `scale`."""
        return self._rows.pearson_residuals / (self._root_scale or math.nan)

    def predict(self, exog: Any = None, transform: bool = True, **kwargs: Any) -> Vector:
        """The means for new data or, without `transform` or a formula, for new rows of the model matrix."""
        refuse("predict", kwargs)
        rows = self._to_predict(exog, transform, {})
        return rows.labelled(rows.eta.copy())

    def get_prediction(
        self,
        exog: Any = None,
        transform: bool = True,
        weights: Any = None,
        row_labels: Any = None,
        **kwargs: Any,
    ) -> PredictionResults:
        """Predictions with standard errors and intervals. `weights` are the new observations' precisions."""
        refuse("get_prediction", kwargs)
        rows = self._to_predict(exog, transform, {})
        named = self._data.column_of.get("weights") if rows.is_new and rows.matrix is None else None
        if weights is None and named is not None and rows.source.raw(named) is not None:
            weights = named
        if weights is not None:
            weights = read_extra(weights, "weights", rows.source)
        elif exog is None:
            weights = self._data.values("weights")
        with np.errstate(divide="ignore"):
            variance = self.scale if weights is None else self.scale / weights
        errors = rows.errors(self._covariance)
        found = PredictionResults(rows, errors, None, self._prediction_df, row_labels, _PREDICTED, variance)
        if weights is None and "weights" in self._data.extras and (self._data.extras["weights"] != 1).any():
            found._caution = (
                "as in statsmodels, the intervals for new observations take each to have weight 1, and so "
                "depend on the units of the fit's weights; pass the new rows' own as weights="
            )
        return found

    def get_influence(self) -> OLSInfluence:
        """Leverage, studentised residuals, Cook's distance and the like."""
        return OLSInfluence(self, labelled=False)

    def outlier_test(
        self,
        method: str = "bonf",
        alpha: float = 0.05,
        labels: Any = None,
        order: bool = False,
        cutoff: Any = None,
    ) -> Matrix:
        """Each row's studentised residual, with its p-value before and after adjustment by `method`."""
        return outlier_test(self, method, alpha, labels, order, cutoff)

    # Comparisons.

    def _df_beyond(self, restricted: RegressionResults, what: str) -> float:
        if self.cov_type != "nonrobust" or restricted.cov_type != "nonrobust":
            raise NotSupportedError(f"{what} under a robust covariance, which it would ignore,", "use f_test")
        check_nested([restricted._fit, self._fit])
        return restricted.df_resid - self.df_resid

    def compare_f_test(self, restricted: RegressionResults) -> tuple[float, float, float]:
        """F, its p-value and its numerator's degrees of freedom, against a model nested in this one."""
        df = self._df_beyond(restricted, "compare_f_test")
        f = _over(_over(restricted.ssr - self.ssr, df), self.scale)
        return f, statistics.f_test(f, df, self.df_resid), df

    def compare_lr_test(self, restricted: RegressionResults) -> tuple[float, float, float]:
        """The likelihood ratio, its p-value and degrees of freedom, against a model nested in this one."""
        df, ratio = self._df_beyond(restricted, "compare_lr_test"), 2 * (self.llf - restricted.llf)
        return ratio, chi_squared_p(ratio, df) if df > 0 else math.nan, df

    # Reports.

    def summary(
        self,
        yname: str | None = None,
        xname: Sequence[str] | None = None,
        title: str | None = None,
        alpha: float = 0.05,
        slim: bool = False,
    ) -> Summary:
        """The printed report; `slim` leaves out all but the main statistics."""
        return summaries.first(self, *self._names(yname, xname), title, alpha, slim)

    def _summary2(self, yname: str, coefficients: pd.DataFrame) -> tuple[str, list[pd.DataFrame], list[str]]:
        return summaries.second(self, yname, coefficients)


OLSResults = RegressionResultsWrapper = RegressionResults
