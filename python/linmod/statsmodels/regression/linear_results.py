"""The results of ordinary, weighted and generalised least squares."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from linmod.design.observations import InMemory
from linmod.estimators.linear.model import LinearModel
from linmod.inference.anova.nesting import check_nested
from linmod.inference.anova.table import chi_squared_p
from linmod.model import statistics
from linmod.model.covariance import Covariance
from linmod.statsmodels.base.covariance import FIXED_SCALE
from linmod.statsmodels.base.data import read_extra
from linmod.statsmodels.base.linear import MeanResults
from linmod.statsmodels.base.members import Matrix, Vector, labelled_or_array
from linmod.statsmodels.base.prediction import OBSERVED, PredictionResults
from linmod.statsmodels.iolib.summary import Summary
from linmod.statsmodels.regression import summaries
from linmod.statsmodels.stats.outliers_influence import OLSInfluence, outlier_test
from linmod.statsmodels.unsupported import NotSupportedError, refuse

if TYPE_CHECKING:
    from linmod._native import Floats
    from linmod.statsmodels.regression.linear_model import WLS


def _robust_members(name: str) -> tuple[property, property]:
    def errors(self: RegressionResults) -> Vector:
        return self._by_column(self._robust(name, {}).errors(self._root))

    def matrix(self: RegressionResults) -> Floats:
        return self._matrix(self._robust(name, {}))

    return property(errors, doc=f"The {name} standard errors."), property(
        matrix, doc=f"The {name} covariance."
    )


def _over(top: float, bottom: float) -> np.float64:
    return np.float64(top / bottom if bottom else math.nan)


class CompareLRTestResult(NamedTuple):
    """A likelihood ratio test."""

    statistic: float
    pvalue: float
    df_diff: float


class RegressionResults(MeanResults):
    """A least-squares fit."""

    _usual_t = True
    model: WLS
    _fit: LinearModel
    _totals: Mapping[bool, np.float64] | None = None
    """The total sums of squares, once the rows are gone."""

    HC0_se, cov_HC0 = _robust_members("HC0")
    HC1_se, cov_HC1 = _robust_members("HC1")
    HC2_se, cov_HC2 = _robust_members("HC2")
    HC3_se, cov_HC3 = _robust_members("HC3")

    def get_robustcov_results(
        self, cov_type: str = "HC1", use_t: bool | None = None, **kwargs: Any
    ) -> RegressionResults:
        """The same fit under another covariance. As in statsmodels, it gives arrays and keeps `use_t`."""
        results = type(self)(self.model, self._fit, cov_type, kwargs, self.use_t if use_t is None else use_t)
        results._labelled, results._degrees = False, self._degrees
        return results

    def _robust(self, cov_type: str, options: Mapping[str, Any]) -> Covariance:
        found = super()._robust(cov_type, options)
        if "df_resid" in self._degrees and str(cov_type).upper() == "HC1":
            return replace(found, scale=found.scale * np.sqrt(_over(self._fit.df_residual, self.df_resid)))
        return found

    @property
    def _sizes(self) -> tuple[float, float]:
        return self.df_model + self.k_constant, self.nobs

    def _keep_statistics(self) -> None:
        super()._keep_statistics()
        self._totals = {centred: self._total(centred) for centred in (True, False)}

    @cached_property
    def _residual_facts(self) -> dict[str, float]:
        return summaries.residual_facts(self)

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
        if self._totals:
            return self._totals[centred]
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
        if fixed:
            return self._covariance.scale
        return math.sqrt(self.mse_resid) if self._degrees else self._fit.scale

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
        return 1 - _over(self.mse_resid, _over(self.ess + self.ssr, self.nobs - self.k_constant))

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
    def wresid(self) -> Vector:
        """`resid` times the root of the weights."""
        return self._by_row(self._rows.pearson_residuals)

    @cached_property
    def resid_pearson(self) -> Floats:
        """`wresid` over the root of `scale`."""
        return self._rows.pearson_residuals / (self._root_scale or math.nan)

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
        found = PredictionResults(rows, errors, None, self._prediction_df, row_labels, OBSERVED, variance)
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

    def compare_lr_test(
        self, restricted: RegressionResults, large_sample: bool = False
    ) -> CompareLRTestResult:
        """The likelihood ratio, its p-value and degrees of freedom, against a model nested in this one."""
        refuse("compare_lr_test", {"large_sample": large_sample}, large_sample=False)
        df, ratio = self._df_beyond(restricted, "compare_lr_test"), 2 * (self.llf - restricted.llf)
        return CompareLRTestResult(ratio, chi_squared_p(ratio, df) if df > 0 else math.nan, df)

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

    @property
    def diagn(self) -> dict[str, float]:
        """The numbers at the foot of `summary`."""
        omni, omnipv, skew, kurtosis, _, jb, jbpv = self._residual_facts.values()
        design = {"condno": self.condition_number, "mineigval": self.eigenvals[-1]}
        return design | dict(jb=jb, jbpv=jbpv, skew=skew, kurtosis=kurtosis, omni=omni, omnipv=omnipv)

    def _summary2(self, yname: str, coefficients: pd.DataFrame) -> tuple[str, list[pd.DataFrame], list[str]]:
        return summaries.second(self, yname, coefficients)


class CorrelatedResults(RegressionResults):
    """The fit of whitened rows. Predictions, `fittedvalues` and `resid` are of the rows as given."""

    @cached_property
    def _predicting(self) -> LinearModel:
        return LinearModel(
            self._fit.estimator, InMemory(self._data.design), self._fit.parameters, self._fit.norms
        )

    def _total(self, centred: bool) -> np.float64:
        if self._totals or not centred:
            return super()._total(centred)
        y, ones = self._rows.y, self.model.whiten(np.ones(len(self._rows.y)))
        return np.square(y - ones * (ones @ y / (ones @ ones))).sum()

    @cached_property
    def llf(self) -> np.float64:
        """The log-likelihood."""
        return np.float64(self._fit.statistics["loglik"] + self.model._log_precision / 2)

    @labelled_or_array
    def fittedvalues(self) -> Vector:
        """The fitted means."""
        return self._by_row(self._predicting.rows().fitted)

    @labelled_or_array
    def resid(self) -> Vector:
        """The response less the fitted mean."""
        return self._by_row(self._predicting.rows().response_residuals)

    def get_influence(self) -> OLSInfluence:
        """Measures of influence, which need independent rows."""
        raise NotSupportedError("influence with correlated errors")
