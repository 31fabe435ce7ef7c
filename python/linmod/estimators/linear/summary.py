"""The printed summary of a linear model."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from linmod.report.base import Block
from linmod.report.numbers import (
    format_c,
    format_number,
    format_pvalue,
    signif,
    zapsmall,
)
from linmod.report.summary import (
    DIGITS,
    NO_ROWS,
    QUARTILES,
    CoefficientSummary,
    coefficient_blocks,
    dropped_blocks,
    note_blocks,
)
from linmod.report.tables import named_vector

# With no more residual degrees of freedom than this, a summary lists every residual.
MAX_DF_LISTED = 5


@dataclass(repr=False, eq=False, kw_only=True)
class LmSummary(CoefficientSummary):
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
            return NO_ROWS
        if self.residual_labels is not None:
            return named_vector(self.residual_labels, self.residuals, DIGITS)
        return named_vector(QUARTILES, zapsmall(self.residuals, DIGITS + 1), DIGITS)

    def _blocks(self) -> Iterator[Block]:
        yield f"\nCall:\n{self.call}\n"
        yield "Weighted Residuals:" if self.weighted else "Residuals:"
        yield self._residuals()
        yield ""
        yield from coefficient_blocks(self)
        sigma = format_number(signif(self.sigma, DIGITS), nan="NaN")
        yield f"\nResidual standard error: {sigma} on {self.df_residual} degrees of freedom"
        yield from dropped_blocks(self)
        if self.f_statistic is not None:
            yield (
                f"Multiple R-squared:  {format_c(self.r_squared, DIGITS)},"
                f"\tAdjusted R-squared:  {format_c(self.adj_r_squared, DIGITS)} "
            )
            yield (
                f"F-statistic: {format_c(self.f_statistic, DIGITS)} on {format_number(self.f_df)} and "
                f"{format_number(self.f_df_error or self.df_residual)} DF,  "
                f"p-value: {format_pvalue(self.f_p_value, DIGITS)}"
            )
        yield ""
        yield from note_blocks(self)


def summarise(fields: dict[str, Any], statistics: dict[str, Any], df_error: float) -> LmSummary:
    """The summary, from the fields of the coefficients and the residuals, and the columns of `glance`."""
    return LmSummary(
        **fields,
        sigma=float(statistics["sigma"]),
        r_squared=float(statistics["r_squared"]),
        adj_r_squared=float(statistics["adj_r_squared"]),
        f_statistic=float(statistics["statistic"]) if statistics["df"] else None,
        f_df=statistics["df"],
        f_df_error=df_error,
        f_p_value=float(statistics["p_value"]),
    )
