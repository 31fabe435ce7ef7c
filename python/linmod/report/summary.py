"""The printed summaries of linear and generalised linear models."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from linmod.report.base import Block, Report
from linmod.report.layout import LINE_WIDTH
from linmod.report.numbers import (
    format_c,
    format_number,
    format_numbers,
    format_pvalue,
    round_to,
    signif,
    zapsmall,
)
from linmod.report.tables import coefficient_grid, named_vector

_DIGITS = 4
# With no more residual degrees of freedom than this, a summary lists every residual.
MAX_DF_LISTED = 5


@dataclass(repr=False, eq=False, kw_only=True)
class _Summary(Report):
    """The call, the coefficient table and the closing notes. An estimate of NaN marks an aliased column."""

    call: str
    names: Sequence[str]
    estimate: NDArray[np.float64]
    std_error: NDArray[np.float64]
    statistic: NDArray[np.float64]
    p_value: NDArray[np.float64]
    df_residual: int
    statistic_name: str = "t"
    dropped: int = 0
    notes: list[str] = field(default_factory=list)

    @property
    def table(self) -> pd.DataFrame:
        """The coefficients at full precision, by term: `estimate`, `std_error`, `statistic`, `p_value`."""
        columns = {name: getattr(self, name) for name in ("estimate", "std_error", "statistic", "p_value")}
        return pd.DataFrame(columns, index=pd.Index(self.names, name="term"))

    def _coefficients(self) -> Iterator[Block]:
        if not len(self.names):
            yield "No Coefficients"
            return
        aliased = np.isnan(self.estimate)
        singular = f" ({aliased.sum()} not defined because of singularities)" if aliased.any() else ""
        yield f"Coefficients:{singular}"
        yield coefficient_grid(
            self.names,
            ["Estimate", "Std. Error", f"{self.statistic_name} value", f"Pr(>|{self.statistic_name}|)"],
            np.column_stack([self.estimate, self.std_error, self.statistic, self.p_value]),
            digits=_DIGITS,
            nan=["NA" if absent else "NaN" for absent in aliased],
        )

    def _dropped(self) -> Iterator[Block]:
        if self.dropped:
            yield f"  ({self.dropped} observation{'s' * (self.dropped > 1)} deleted due to missingness)"

    def _notes(self) -> Iterator[Block]:
        for note in self.notes:
            yield textwrap.fill(note, LINE_WIDTH, break_long_words=False, break_on_hyphens=False)
        if self.notes:
            yield ""


@dataclass(repr=False, eq=False, kw_only=True)
class LmSummary(_Summary):
    """A linear model's summary, as R prints it; `table` holds the coefficients.

    `residuals` are times the root of the weight. They are all listed when `residual_labels` names them,
    as R does up to `MAX_DF_LISTED` residual degrees of freedom. Otherwise they are the five quartiles from
    minimum to maximum, or None when the rows are not at hand. `weighted` says that the weights vary.
    `f_statistic` is None for a model with no term but the intercept.
    """

    residuals: NDArray[np.float64] | None
    residual_labels: Sequence[object] | None = None
    weighted: bool = False
    sigma: float
    r_squared: float = math.nan
    adj_r_squared: float = math.nan
    f_statistic: float | None = None
    f_df: int = 0
    f_df_error: float | None = None
    """The F test's second degrees of freedom, if they are not `df_residual`."""
    f_p_value: float = math.nan

    def _residuals(self) -> Block:
        if self.df_residual == 0:
            rank = np.count_nonzero(~np.isnan(self.estimate))
            return f"ALL {rank} residuals are 0: no residual degrees of freedom!"
        if self.residuals is None:
            return "(not available: the rows are not held in memory)"
        if self.residual_labels is not None:
            return named_vector(self.residual_labels, self.residuals, _DIGITS)
        return named_vector(
            ["Min", "1Q", "Median", "3Q", "Max"], zapsmall(self.residuals, _DIGITS + 1), _DIGITS
        )

    def _blocks(self) -> Iterator[Block]:
        yield f"\nCall:\n{self.call}\n"
        yield "Weighted Residuals:" if self.weighted else "Residuals:"
        yield self._residuals()
        yield ""
        yield from self._coefficients()
        sigma = format_number(signif(self.sigma, _DIGITS), nan="NaN")
        yield f"\nResidual standard error: {sigma} on {self.df_residual} degrees of freedom"
        yield from self._dropped()
        if self.f_statistic is not None:
            yield (
                f"Multiple R-squared:  {format_c(self.r_squared, _DIGITS)},"
                f"\tAdjusted R-squared:  {format_c(self.adj_r_squared, _DIGITS)} "
            )
            yield (
                f"F-statistic: {format_c(self.f_statistic, _DIGITS)} on {format_number(self.f_df)} and "
                f"{format_number(self.f_df_error or self.df_residual)} DF,  "
                f"p-value: {format_pvalue(self.f_p_value, _DIGITS)}"
            )
        yield ""
        yield from self._notes()


@dataclass(repr=False, eq=False, kw_only=True)
class GlmSummary(_Summary):
    """A generalised linear model's summary, as R prints it; `table` holds the coefficients.

    `family` is in R's spelling, such as `Gamma` or `Negative Binomial(1.3771)`. `statistic_name` is `t` when
    the dispersion is estimated and `z` when it is fixed. An estimated negative binomial `theta` comes with
    `theta_se` and `loglik`.
    """

    family: str
    dispersion: float
    null_deviance: float
    df_null: int
    deviance: float
    aic: float
    iterations: int
    theta: float | None = None
    theta_se: float = math.nan
    loglik: float = math.nan

    def _theta(self, theta: float) -> Iterator[Block]:
        # Theta is shown to the third significant digit of its standard error.
        known = 0 < self.theta_se < math.inf
        decimals = max(0, 2 - math.floor(math.log10(self.theta_se))) if known else 3
        for label, value in (("\n              Theta", theta), ("          Std. Err.", self.theta_se)):
            yield f"{label}:  {format_number(round_to(value, decimals), nan='NaN', nsmall=decimals)} "
        yield f"\n 2 x log-likelihood:  {format_number(round_to(2 * self.loglik, 3), nsmall=decimals)} "

    def _blocks(self) -> Iterator[Block]:
        yield f"\nCall:\n{self.call}\n"
        yield from self._coefficients()
        dispersion = format_number(self.dispersion, nan="NaN")
        yield f"\n(Dispersion parameter for {self.family} family taken to be {dispersion})\n"
        deviances = format_numbers([self.null_deviance, self.deviance], _DIGITS + 1, nan="NaN")
        width = len(str(max(self.df_null, self.df_residual)))
        yield f"    Null deviance: {deviances[0]}  on {self.df_null:{width}}  degrees of freedom"
        yield f"Residual deviance: {deviances[1]}  on {self.df_residual:{width}}  degrees of freedom"
        yield from self._dropped()
        has_likelihood = not self.family.startswith(("quasi", "Tweedie"))
        yield f"AIC: {format_number(self.aic, _DIGITS + 1, nan='NaN' if has_likelihood else 'NA')}"
        yield f"\nNumber of Fisher Scoring iterations: {self.iterations}\n"
        if self.theta is not None:
            yield from self._theta(self.theta)
            if self.notes:
                yield ""
        yield from self._notes()
