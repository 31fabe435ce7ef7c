"""The regression of a quantile."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from linmod.design.observations import InMemory
from linmod.errors import check_option, warn
from linmod.estimators.robust import QuantileEstimator, other_errors
from linmod.estimators.robust.quantile import QuantileModel
from linmod.model.covariance import Covariance
from linmod.statsmodels.base.data import ModelData
from linmod.statsmodels.base.linear import MeanModel, MeanResults
from linmod.statsmodels.base.members import Matrix
from linmod.statsmodels.base.prediction import OBSERVED, PredictionResults
from linmod.statsmodels.iolib.summary import Summary, coefficient_table, date_and_time, facts_table
from linmod.statsmodels.unsupported import choose, missing_from, refuse

__getattr__ = missing_from(__name__)


class QuantReg(MeanModel):
    """A linear model of a quantile of the response. No constant is added to `exog`."""

    def __init__(self, endog: Any, exog: Any, **kwargs: Any) -> None:
        missing, hasconst = kwargs.pop("missing", "none"), kwargs.pop("hasconst", None)
        refuse("QuantReg", kwargs)
        self.__dict__.update(data=ModelData(endog, exog, missing, False, {}), _hasconst=hasconst)

    @property
    def _df_model(self) -> float:
        return float(self.rank - self.k_constant)

    def fit(
        self,
        q: float = 0.5,
        vcov: str = "robust",
        kernel: str = "epa",
        bandwidth: str = "hsheather",
        max_iter: int | None = None,
        p_tol: float | None = None,
        **kwargs: Any,
    ) -> QuantRegResults:
        """Fit the quantile `q`, exactly whatever `max_iter` and `p_tol` allow.

        `vcov` is "robust" or "iid". Both take the residuals' density from a `kernel`: "epa", "biw", "cos" or
        "gau".
        """
        refuse("QuantReg.fit", kwargs | {"bandwidth": bandwidth}, bandwidth="hsheather")
        check_option("vcov", vcov, ("robust", "iid"))
        choose("kernel", kernel, (*other_errors.KERNELS, "gau"))
        fit = QuantileEstimator(q, errors=False).fit(InMemory(self.data.design))
        self._warn_of(fit)
        results = QuantRegResults(self, fit, "nonrobust", None, None)
        results._asked = kernel, vcov == "robust"
        return results


class QuantRegResults(MeanResults):
    """A fitted quantile. As in statsmodels, its likelihood, R squared and F test are NaN."""

    _fit: QuantileModel
    _asked: tuple[str, bool]
    _usual_t = _own_errors = True
    scale = 1.0
    llf: Any = math.nan
    rsquared = rsquared_adj = fvalue = f_pvalue = math.nan

    @cached_property
    def _density(self) -> other_errors.KernelErrors:
        found = other_errors.by_kernel(self._fit, *self._asked)
        if not found.width > 0:
            warn("half of the residuals are the same, so their density is unknown and the errors are NaN")
        return found

    @cached_property
    def _covariance(self) -> Covariance:
        return self._density.covariance

    @property
    def normalized_cov_params(self) -> Matrix:
        """The same as `cov_params()`."""
        return self.cov_params()

    @property
    def q(self) -> float:
        """The quantile's level."""
        return self._fit.tau

    @property
    def nobs(self) -> float:
        """The number of rows."""
        return float(self._fit.nobs)

    @property
    def sparsity(self) -> float:
        """The reciprocal of the residuals' density at zero."""
        return self._density.sparsity

    @property
    def bandwidth(self) -> float:
        """The width of the kernel that estimated that density."""
        return self._density.width

    @cached_property
    def prsquared(self) -> np.float64:
        """The share by which the loss is less than that about the response's own quantile."""
        gaps = self._rows.y - np.quantile(self._rows.y, self.q)
        return np.float64(1 - self._fit.outcome.objective / (gaps @ (self.q - (gaps < 0)) or np.nan))

    def get_prediction(
        self, exog: Any = None, transform: bool = True, weights: None = None, row_labels: Any = None
    ) -> PredictionResults:
        """The predicted quantiles, with their standard errors and intervals."""
        refuse("get_prediction", {"weights": weights}, weights=None)
        rows = self._to_predict(exog, transform, {})
        return PredictionResults(
            rows, rows.errors(self._covariance), None, self._test_df, row_labels, OBSERVED[:4]
        )

    def summary(
        self,
        yname: str | None = None,
        xname: Sequence[str] | None = None,
        title: str | None = None,
        alpha: float = 0.05,
    ) -> Summary:
        """The printed report."""
        yname, names = self._names(yname, xname)
        left = [
            ("Dep. Variable:", yname),
            ("Model:", "QuantReg"),
            ("Method:", "Least Squares"),
            *date_and_time(),
        ]
        values = {
            "Pseudo R-squared:": self.prsquared,
            "Bandwidth:": self.bandwidth,
            "Sparsity:": self.sparsity,
        }
        right = [(label, f"{value:#8.4g}") for label, value in values.items()] + self._size_facts()
        top = facts_table(left, right, title or "QuantReg Regression Results")
        return Summary([top, coefficient_table(self._coefficients(names, alpha), alpha)], self._problems())
