"""Ordinary, weighted and generalised least squares."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from linmod.data.masks import unmasked
from linmod.design import ModelFrame
from linmod.design.observations import InMemory
from linmod.errors import LinmodError, check_option, described
from linmod.estimators.linear import LinearEstimator
from linmod.estimators.linear.whitening import Whitening
from linmod.families import Gaussian
from linmod.statsmodels.base import elastic_net
from linmod.statsmodels.base.data import ModelData
from linmod.statsmodels.base.linear import MeanModel
from linmod.statsmodels.regression.linear_results import CompareLRTestResult as CompareLRTestResult
from linmod.statsmodels.regression.linear_results import CorrelatedResults, RegressionResults
from linmod.statsmodels.unsupported import NotSupportedError, choose, differs, missing_from, refuse

if TYPE_CHECKING:
    from linmod._native import Floats

__getattr__ = missing_from(__name__)


class WLS(MeanModel):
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
        """The whitened response."""
        return self.whiten(self.endog)

    @property
    def wexog(self) -> Floats:
        """The whitened model matrix."""
        return self.whiten(self.exog)

    def whiten(self, x: Any) -> Floats:
        """A vector or a matrix with a row for each observation, so transformed that errors become alike."""
        weights, x = self.data.values("weights"), np.asarray(x, dtype=float)
        if x.ndim not in (1, 2) or len(x) != len(weights):
            raise LinmodError(f"whiten needs a vector or a matrix of {len(weights):,} rows")
        return (x.T * np.sqrt(weights)).T

    @property
    def nobs(self) -> float:
        """The number of rows of positive weight."""
        return float(self._count)

    @property
    def _df_model(self) -> float:
        return float(self.rank - self.k_constant)

    if not TYPE_CHECKING:

        def __setattr__(self, name: str, value: Any) -> None:
            """Later fits follow `df_model` and `df_resid`, which scripts set after taking out group means."""
            if name not in ("df_model", "df_resid"):
                super().__setattr__(name, value)
            elif isinstance(value, numbers.Real) and value >= 0:
                self._degrees = {**self._degrees, name: float(value)}
            else:
                raise LinmodError(f"{name}={described(value)} is not valid; give a number from 0 up")

    # At any coefficients.

    def _errors_at(self, params: Any, scale: float | None) -> tuple[Floats, float]:
        """The whitened residuals, and their variance: `scale`, or else the likeliest."""
        errors = self.whiten(self.data.values("endog") - self.predict(params))
        return errors, np.square(errors).sum() / self.nobs if scale is None else scale

    @property
    def _log_precision(self) -> float:
        """Minus the logarithm of the determinant of the errors' covariance at unit scale."""
        weights = self.data.values("weights")
        return np.log(weights[weights > 0]).sum()

    def loglike(self, params: Any, scale: float | None = None) -> np.float64:
        """The log-likelihood. Here and in its derivatives, the variance is profiled out unless given."""
        errors, variance = self._errors_at(params, scale)
        return (
            self._log_precision - self.nobs * np.log(2 * np.pi * variance) - errors @ errors / variance
        ) / 2

    def score(self, params: Any, scale: float | None = None) -> Floats:
        """The gradient of the log-likelihood."""
        errors, variance = self._errors_at(params, scale)
        return errors @ self.whiten(self.data.values("exog")) / variance

    def hessian(self, params: Any, scale: float | None = None) -> Floats:
        """The second derivatives of the log-likelihood."""
        x, slope = self.whiten(self.data.values("exog")), self.score(params, scale)
        fixed = -(x.T @ x) / self._errors_at(params, scale)[1]
        return fixed + 2 * np.outer(slope, slope) / self.nobs if scale is None else fixed

    def hessian_factor(self, params: Any, scale: float | None = None, observed: bool = True) -> Floats:
        """Each row's weight in the information at unit scale."""
        return self.data.values("weights")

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

        `cov_type` is "nonrobust", "HC0" to "HC3", "cluster", "cluster-crv3", "cluster-jk", "HAC",
        "hac-panel", "hac-groupsum" or "fixed scale". A direct solution has no progress for `disp` to print.
        """
        if kwargs or method != "pinv":
            refuse(f"{type(self).__name__}.fit", kwargs)
            check_option("method", method, ("pinv", "qr"))
        results = self._solve(cov_type, cov_kwds, use_t)
        if not self.__dict__.keys().isdisjoint(self._settable):
            self._check_factors(results)
        return results

    def fit_regularized(
        self,
        method: str = "elastic_net",
        alpha: Any = 0.0,
        L1_wt: float = 1.0,
        start_params: Any = None,
        profile_scale: bool = False,
        refit: bool = False,
        **kwargs: Any,
    ) -> elastic_net.RegularizedResults | RegressionResults:
        """Minimise half the mean squared residual plus `alpha * (L1_wt * |b| + (1 - L1_wt) * b**2 / 2)`.

        `alpha` is one number, which penalises the constant too, or one for each coefficient. With `refit`,
        the columns that remain are fitted again without a penalty.
        """
        choose("method", method, ("elastic_net",))
        refuse("fit_regularized", {"profile_scale": profile_scale}, profile_scale=False)
        frame, unit = self._independent()
        each = elastic_net.read_alpha(alpha, self.data.width, kwargs) * unit
        found = elastic_net.minimise(self.data, frame, Gaussian(), each, L1_wt)
        if not (refit and L1_wt and found.coef.any()):
            # statsmodels' ridge fit has arrays, and scripts take their values by position.
            labelled = bool(L1_wt) or not isinstance(self, OLS)
            return elastic_net.RegularizedResults(self, Gaussian(), found, labelled)
        fit = elastic_net.refitted(LinearEstimator(), frame, found)
        if not isinstance(self, OLS):  # as in statsmodels, the others give only coefficients
            return elastic_net.RegularizedResults(self, Gaussian(), found._replace(coef=fit.parameters.coef))
        results = RegressionResults(self, fit, "nonrobust", None, None)
        results.__dict__["converged"] = found.converged
        return elastic_net.of_refit(results, self.k_constant)

    def _independent(self) -> tuple[ModelFrame, float]:
        """Rows whose errors are independent, and the mean precision that their weights do not show."""
        return self.data.design, 1.0

    def _solve(self, *inference: Any) -> RegressionResults:
        fit = self._least_squares()
        self._announce(fit)
        return RegressionResults(self, fit, *inference)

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


class GLS(WLS):
    """Least squares for errors whose covariance is a multiple of `sigma`, a matrix or its diagonal."""

    _whitening: Whitening | None = None

    def __init__(
        self,
        endog: Any,
        exog: Any,
        sigma: Any = None,
        missing: str = "none",
        hasconst: bool | None = None,
        **kwargs: Any,
    ) -> None:
        try:
            sigma = None if sigma is None else np.squeeze(np.asarray(unmasked(sigma), dtype=float))
        except (TypeError, ValueError):
            raise LinmodError(
                "sigma must be a number, a vector of variances or a covariance matrix"
            ) from None
        if sigma is not None and sigma.ndim > 1:
            if sigma.shape != (len(sigma),) * 2:
                raise LinmodError(f"sigma must be square, but its shape is {sigma.shape}")
            if np.count_nonzero(sigma) == np.count_nonzero(sigma.diagonal()):
                sigma = sigma.diagonal()
        if sigma is None or sigma.ndim < 2:
            if sigma is not None and (sigma <= 0).any():
                raise LinmodError("the variances in sigma must be positive")
            super().__init__(endog, exog, None if sigma is None else 1 / sigma, missing, hasconst, **kwargs)
            return
        super().__init__(endog, exog, None, missing, hasconst, **kwargs)
        design = self.data.design
        if len(sigma) == design.n and design.rows is not None:
            sigma = sigma[np.ix_(design.rows, design.rows)]
            differs("the dropped rows leave sigma before it is factored", "they leave its inverse factor")
        if len(sigma) != self._count:
            raise LinmodError(f"sigma has {len(sigma):,} rows, but the data has {design.n:,}")
        self._whitening = Whitening(sigma)

    @property
    def sigma(self) -> Floats | None:
        """The covariance, or the variances, on the rows used."""
        if self._whitening is not None:
            return self._whitening.covariance()
        return 1 / self.data.values("weights") if "weights" in self.data.extras else None

    def whiten(self, x: Any) -> Floats:
        """A vector or matrix with a row for each observation, transformed to make the errors independent."""
        x = super().whiten(x)
        return x if self._whitening is None else self._whitening.apply(x)

    def hessian_factor(self, params: Any, scale: float | None = None, observed: bool = True) -> Floats:
        """Each row's weight in the information at unit scale, if `sigma` is diagonal."""
        if self._whitening is not None:
            raise NotSupportedError("hessian_factor of correlated rows", "use hessian")
        return super().hessian_factor(params, scale, observed)

    @property
    def _log_precision(self) -> float:
        return super()._log_precision if self._whitening is None else -self._whitening.log_determinant

    def _independent(self) -> tuple[ModelFrame, float]:
        if self._whitening is None:
            return super()._independent()
        variances = np.square(self._whitening.lower).sum(axis=1)
        return self._whitening.frame(self.data.design), float(np.mean(1 / variances))

    def _solve(self, *inference: Any) -> RegressionResults:
        if self._whitening is None:
            return super()._solve(*inference)
        fit = LinearEstimator().fit(InMemory(self._whitening.frame(self.data.design)))
        self._announce(fit)
        return CorrelatedResults(self, fit, *inference)

    def _remove_data(self) -> None:
        self._whitening = None
        super()._remove_data()


OLSResults = RegressionResultsWrapper = RegressionResults
