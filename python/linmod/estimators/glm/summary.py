"""The printed summary of a generalised linear model."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from linmod.report.base import Block
from linmod.report.numbers import (
    format_number,
    format_numbers,
    round_to,
)
from linmod.report.summary import DIGITS, CoefficientSummary, coefficient_blocks, dropped_blocks, note_blocks


@dataclass(repr=False, eq=False, kw_only=True)
class GlmSummary(CoefficientSummary):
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
        yield from coefficient_blocks(self)
        dispersion = format_number(self.dispersion, nan="NaN")
        yield f"\n(Dispersion parameter for {self.family} family taken to be {dispersion})\n"
        deviances = format_numbers([self.null_deviance, self.deviance], DIGITS + 1, nan="NaN")
        width = len(str(max(self.df_null, self.df_residual)))
        yield f"    Null deviance: {deviances[0]}  on {self.df_null:{width}}  degrees of freedom"
        yield f"Residual deviance: {deviances[1]}  on {self.df_residual:{width}}  degrees of freedom"
        yield from dropped_blocks(self)
        has_likelihood = not self.family.startswith(("quasi", "Tweedie"))
        yield f"AIC: {format_number(self.aic, DIGITS + 1, nan='NaN' if has_likelihood else 'NA')}"
        yield f"\nNumber of Fisher Scoring iterations: {self.iterations}\n"
        if self.theta is not None:
            yield from self._theta(self.theta)
            if self.notes:
                yield ""
        yield from note_blocks(self)
