"""The printed summaries of M-estimates and quantiles, in the layouts of MASS and quantreg."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from linmod.report.base import Block, Report
from linmod.report.layout import Grid
from linmod.report.numbers import format_number, format_numbers, round_to, signif
from linmod.report.summary import DIGITS, NO_ROWS, QUARTILES, CoefficientSummary, closing_blocks
from linmod.report.tables import named_vector


def _coefficients(summary: CoefficientSummary, decimals: int, with_p: bool) -> Iterator[Block]:
    """Every number to the same decimals, unless that would hide a standard error."""
    if not (count := len(summary.names)):
        yield "\nNo Coefficients"
        return
    aliased, name = int(np.isnan(summary.estimate).sum()), summary.statistic_name
    yield "\nCoefficients:" + f" ({aliased} not defined because of singularities)" * bool(aliased)
    columns = {"Value": summary.estimate, "Std. Error": summary.std_error, f"{name} value": summary.statistic}
    columns |= {f"Pr(>|{name}|)": summary.p_value} if with_p else {}
    rounded = [[round_to(value, decimals) for value in column] for column in columns.values()]
    sizes = np.where(summary.std_error > 0, summary.std_error, np.abs(summary.estimate))
    if ((sizes > 0) & (sizes < 10.0 ** (1 - decimals))).any():
        cells = [format_numbers(column, DIGITS) for column in (summary.estimate, summary.std_error)]
        cells += map(format_numbers, rounded[2:])
    else:
        together = format_numbers([value for column in rounded for value in column])
        cells = [together[start : start + count] for start in range(0, len(together), count)]
    yield Grid(summary.names, list(columns), cells, left=True)


@dataclass(repr=False, eq=False, kw_only=True)
class RlmSummary(CoefficientSummary):
    """An M-estimate's summary, as R prints it; `table` holds the coefficients, with their p-values.

    `residuals` are the quartiles of the residuals times the root of the weight, and `sigma` is the scale.
    """

    residuals: NDArray[np.float64] | None
    sigma: float

    def _blocks(self) -> Iterator[Block]:
        yield f"\nCall: {self.call}\nResiduals:"
        yield NO_ROWS if self.residuals is None else named_vector(QUARTILES, self.residuals, DIGITS)
        yield from _coefficients(self, DIGITS, with_p=False)
        sigma = format_number(
            signif(self.sigma, DIGITS) if math.isfinite(self.sigma) else self.sigma, nan="NaN"
        )
        yield f"\nResidual standard error: {sigma} on {self.df_residual} degrees of freedom"
        yield from closing_blocks(self)


@dataclass(repr=False, eq=False, kw_only=True)
class RqSummary(CoefficientSummary):
    """A quantile regression's summary, as R prints it with `se = "nid"`; `table` holds the coefficients."""

    tau: float

    def _blocks(self) -> Iterator[Block]:
        yield f"\nCall: {self.call}\n\ntau: [1] {format_number(self.tau)}"
        yield from _coefficients(self, DIGITS + 1, with_p=True)
        yield from closing_blocks(self)


@dataclass(repr=False, eq=False)
class RqSummaries(Report):
    """The summaries of several quantiles, which print one after another and are held in `summaries`."""

    summaries: Sequence[RqSummary]

    @property
    def table(self) -> pd.DataFrame:
        """The coefficients at full precision, by `tau` and term."""
        return pd.concat({one.tau: one.table for one in self.summaries}, names=["tau"])

    def _blocks(self) -> Iterator[Block]:
        for summary in self.summaries:
            yield from summary._blocks()
