"""The linear model."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from linmod import _native
from linmod.design import ModelFrame
from linmod.design.observations import Observations, take
from linmod.errors import LinmodError, check_option, lists_keywords
from linmod.families import Gaussian
from linmod.model import problems as findings
from linmod.model import statistics
from linmod.model.covariance import Covariance
from linmod.model.fit import Fit
from linmod.model.parameters import Solution
from linmod.model.rows import FittedRows
from linmod.report.summary import MAX_DF_LISTED, LmSummary

if TYPE_CHECKING:
    from linmod._native import Floats, Rows


class Norms(NamedTuple):
    """The roots of the residual and explained sums of squares, and the sum of the weights' logarithms."""

    residual: float
    explained: float
    log_weights: float


def fit_linear(observations: Observations) -> LinearFit:
    """Least squares on `observations`, with no warnings."""
    if observations.spec.parsed.response is None:
        raise LinmodError("the formula needs a response, as in y ~ x")
    solution, norms = _native.lm(*observations.engine("fitting"))
    return LinearFit(observations, Solution(**solution), Norms(*norms))


@lists_keywords
class LinearFit(Fit):
    """A linear model, as `lm` and `lm_fit` return it."""

    family = Gaussian()
    _cluster_type = "HC1"
    _default_residuals = "response"
    saved_residuals: dict[str, Any] | None = None
    """What `residual_fields` gave when the rows were at hand."""

    def __init__(self, observations: Observations, solution: Solution, norms: Norms) -> None:
        super().__init__(observations, solution)
        self.norms = norms

    @property
    def sigma(self) -> float:
        """The residual standard error."""
        df = self.df_residual
        return self.norms.residual / math.sqrt(df) if df else math.nan

    @property
    def rss(self) -> float:
        """The residual sum of squares."""
        return self.norms.residual * self.norms.residual

    @property
    def ess(self) -> float:
        """The explained sum of squares: about the mean, or about zero if there is no intercept."""
        return self.norms.explained * self.norms.explained

    @property
    def tss(self) -> float:
        """The total sum of squares, `ess + rss`."""
        return self.ess + self.rss

    @property
    def r_squared(self) -> float:
        """The share of `tss` that the model explains."""
        return self._glance["r_squared"]

    @property
    def adj_r_squared(self) -> float:
        """R squared, adjusted for the number of coefficients."""
        return self._glance["adj_r_squared"]

    @property
    def f_statistic(self) -> float:
        """The F statistic for every coefficient but the intercept."""
        return self._glance["statistic"]

    @property
    def f_p_value(self) -> float:
        """The p-value of `f_statistic`."""
        return self._glance["p_value"]

    @property
    def _scale(self) -> float:
        return self.sigma

    @property
    def _test_df(self) -> int:
        return self.df_residual

    @property
    def _deviance_over_dispersion(self) -> float:
        return self.df_residual

    def _statistics(self) -> dict[str, Any]:
        return statistics.linear(*self.norms, self.nobs, self.rank, self.spec.intercept)

    def _fitted_rows(self, frame: ModelFrame, positions: Rows | None) -> FittedRows:
        return FittedRows(frame, positions, self.solution, self.norms.residual == 0)

    def _call(self) -> str:
        return self._call_text("lm")

    def _interval(
        self, level: float, method: str | None, std_error: Floats, covariance: Covariance
    ) -> Floats:
        check_option("method", method, (None, "profile", "wald"))  # for least squares they are the same
        return self._wald_interval(level, std_error, covariance.df)

    def _fit_again(self, observations: Observations, **changes: Any) -> LinearFit:
        return fit_linear(observations)

    def findings(self) -> list[findings.Finding]:
        solution, perfect = self.solution, self.norms.residual == 0
        if not perfect and solution.rank == len(solution.coef):
            return []
        constant = self.norms.explained == 0 and not self.spec.has_offset
        return findings.degenerate(self.spec, solution.null_space, self.nobs, perfect, constant)

    def residual_fields(self) -> dict[str, Any]:
        """What the summary shows of the residuals: their quartiles or, where there are few, all of them."""
        if not self.observations.in_memory:
            return self.saved_residuals or {"residuals": None}
        rows = self.rows("summary")
        residuals = rows.pearson_residuals
        fields = {"weighted": rows.weights is not None and bool(np.ptp(rows.weights))}
        if self.df_residual > MAX_DF_LISTED:
            return {**fields, "residuals": _quartiles(residuals)}
        labels = take(rows.frame.index, rows.frame.rows)
        return {**fields, "residuals": residuals, "residual_labels": [str(label) for label in labels]}

    def summary(self, vcov: str = "classical", cluster: Any = None) -> LmSummary:
        """R's printed report. `vcov` and `cluster` choose the standard errors, as in `vcov()`."""
        covariance = self.covariance(vcov, cluster)
        fields, df, f_statistic = self._summary_fields(covariance), self._glance["df"], self.f_statistic
        if not covariance.is_classical and df and not math.isnan(f_statistic):
            # The rows of R that belong to the slopes are orthonormal functions of them.
            slopes = np.flatnonzero(~self.solution.aliased)[int(self.spec.intercept) :]
            r = self.solution.centred_r[slopes]
            with np.errstate(all="ignore"):
                test = covariance.joint_test(r[:, -1], r[:, :-1] @ covariance.basis)
            f_statistic = test.chi_squared / df
            fields["notes"] += [f"The F test is NaN: {test.refusal}."] * bool(test.refusal)
        return LmSummary(
            **fields,
            **self.residual_fields(),
            sigma=self.sigma,
            r_squared=self.r_squared,
            adj_r_squared=self.adj_r_squared,
            f_statistic=f_statistic if df else None,
            f_df=df,
            f_df_error=covariance.df,
            f_p_value=float(statistics.f_test(f_statistic, df, covariance.df)),
        )


@np.errstate(all="ignore")
def _quartiles(values: Floats) -> Floats:
    """R's type 7 quantiles. NumPy's vectorised sort beats its selection of several ranks."""
    ordered = np.sort(values)
    places = np.arange(5) * (len(ordered) - 1) / 4
    below, above = ordered[np.floor(places).astype(int)], ordered[np.ceil(places).astype(int)]
    return below + places % 1 * (above - below)
