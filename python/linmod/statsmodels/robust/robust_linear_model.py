"""M-estimates of a linear model."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np

from linmod.design.observations import InMemory
from linmod.errors import check_option, described
from linmod.estimators.robust import MEstimator, other_errors
from linmod.estimators.robust.m_estimate import MAX_ITER, MModel
from linmod.model.covariance import Covariance
from linmod.statsmodels.base.data import ModelData
from linmod.statsmodels.base.linear import MeanModel, MeanResults
from linmod.statsmodels.base.members import Matrix, Vector, labelled_or_array
from linmod.statsmodels.base.model import check_tuning
from linmod.statsmodels.iolib.summary import Summary, coefficient_table, date_and_time, facts_table
from linmod.statsmodels.robust.norms import HuberT, RobustNorm
from linmod.statsmodels.unsupported import NotSupportedError, missing_from, refuse

if TYPE_CHECKING:
    from linmod._native import Floats

__getattr__ = missing_from(__name__)

_QUARTILE = NormalDist().inv_cdf(0.75)


class RLM(MeanModel):
    """A linear model under the loss `M`, which is Huber's by default. No constant is added to `exog`."""

    M: RobustNorm

    def __init__(self, endog: Any, exog: Any, M: Any = None, missing: str = "none", **kwargs: Any) -> None:
        hasconst = kwargs.pop("hasconst", None)
        refuse("RLM", kwargs)
        if not isinstance(M, RobustNorm | None):
            raise NotSupportedError(f"M={described(M)}", "give sm.robust.norms.HuberT() or TukeyBiweight()")
        data = ModelData(endog, exog, missing, False, {})
        self.__dict__.update(data=data, M=M or HuberT(), _hasconst=hasconst)

    def fit(
        self,
        maxiter: int | None = None,
        tol: float | None = None,
        scale_est: str = "mad",
        cov: str = "H1",
        update_scale: bool = True,
        conv: str = "dev",
        start_params: None = None,
        start_scale: None = None,
    ) -> RLMResults:
        """Fit the model, to full precision whatever `tol` and `conv` allow. `cov` is "H1", "H2" or "H3"."""
        given = {"scale_est": scale_est, "update_scale": update_scale}
        given |= {"start_params": start_params, "start_scale": start_scale}
        refuse("RLM.fit", given, scale_est="mad", update_scale=True, start_params=None, start_scale=None)
        check_tuning("RLM.fit", {"tol": tol}, maxiter)
        check_option("cov", str(cov).upper(), other_errors.HUBER)
        check_option("conv", str(conv).lower(), ("coefs", "dev", "weights", "sresid"))
        fit = MEstimator(*self.M._engine, maxiter or MAX_ITER, _QUARTILE).fit(InMemory(self.data.design))
        self._warn_of(fit)
        results = RLMResults(self, fit, "nonrobust", None, None)
        options = {"cov": cov.upper(), "scale_est": scale_est, "norm": type(self.M).__name__, "conv": conv}
        results.__dict__["fit_options"] = options
        return results


class RLMResults(MeanResults):
    """A fitted M-estimate. Its tests are z tests."""

    fit_options: dict[str, str]
    _fit: MModel
    _own_errors = True

    @cached_property
    def _covariance(self) -> Covariance:
        return other_errors.huber(self._fit, self.fit_options["cov"])

    @property
    def nobs(self) -> float:
        """The number of rows."""
        return float(self._fit.nobs)

    @property
    def scale(self) -> np.float64:
        """The median absolute residual, over that of a standard normal error."""
        return np.float64(self._fit.scale)

    @property
    def fit_history(self) -> dict[str, int]:
        """The number of steps, under "iteration"."""
        return {"iteration": self._fit.outcome.iterations}

    @labelled_or_array
    def sresid(self) -> Vector:
        """The residuals over `scale`."""
        return self._by_row(self._fit.standardised(self._rows))

    @labelled_or_array
    def weights(self) -> Vector:
        """Each row's weight in the last step, from 0 to 1."""
        return self._by_row(self._fit.robust_weights(self._rows))

    @property
    def bcov_scaled(self) -> Matrix:
        """The same as `cov_params()`."""
        return self.cov_params()

    @property
    def bcov_unscaled(self) -> Matrix:
        """The inverse of the columns' cross-products."""
        return self.normalized_cov_params

    @property
    def chisq(self) -> Floats:
        """The squares of `tvalues`."""
        return self.tvalues**2

    def summary(
        self,
        yname: str | None = None,
        xname: Sequence[str] | None = None,
        title: str | None = None,
        alpha: float = 0.05,
    ) -> Summary:
        """The printed report."""
        (yname, names), options = self._names(yname, xname), self.fit_options
        left = [("Dep. Variable:", yname), ("Model:", "RLM"), ("Method:", "IRLS"), ("Norm:", options["norm"])]
        left += [("Scale Est.:", options["scale_est"]), ("Cov Type:", options["cov"]), *date_and_time()]
        left += [("No. Iterations:", str(self._fit.outcome.iterations))]
        top = facts_table(left, self._size_facts(), title or "Robust Linear Model Regression Results")
        return Summary([top, coefficient_table(self._coefficients(names, alpha), alpha)], self._problems())
