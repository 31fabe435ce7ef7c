"""What the printed summary of any model has."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from linmod.report.base import Block, Report
from linmod.report.layout import LINE_WIDTH
from linmod.report.numbers import (
    format_number,
)
from linmod.report.tables import coefficient_grid

DIGITS = 4
QUARTILES = ("Min", "1Q", "Median", "3Q", "Max")
NO_ROWS = "(not available: the rows are not held in memory)"


@dataclass(repr=False, eq=False, kw_only=True)
class CoefficientSummary(Report):
    """A fit's summary: the call, the coefficient table and the closing notes.

    Attributes
    ----------
    call : str
        The call that made the fit.
    names : sequence of str
        The coefficients' names.
    estimate, std_error, statistic, p_value : numpy.ndarray
        The columns of `table`. An estimate of NaN marks an aliased column.
    coefficient_df : numpy.ndarray or None
        Each coefficient's degrees of freedom, under CR2.
    df_residual : int
        The residual degrees of freedom.
    statistic_name : str
        `"t"` or `"z"`.
    dropped : int
        How many rows were left out for missing values.
    notes : list of str
        The closing notes.
    statistics : dict
        The measures of fit that are printed under the table.
    """

    call: str
    names: Sequence[str]
    estimate: NDArray[np.float64]
    std_error: NDArray[np.float64]
    statistic: NDArray[np.float64]
    p_value: NDArray[np.float64]
    df_residual: int
    coefficient_df: NDArray[np.float64] | None = None
    statistic_name: str = "t"
    dropped: int = 0
    notes: list[str] = field(default_factory=list)
    statistics: Mapping[str, float] = field(default_factory=dict)

    @property
    def table(self) -> pd.DataFrame:
        """The coefficients at full precision, by term: `estimate`, `std_error`, `statistic`, `p_value`."""
        columns = {name: getattr(self, name) for name in ("estimate", "std_error", "statistic")}
        if self.coefficient_df is not None:
            columns["df"] = self.coefficient_df
        columns["p_value"] = self.p_value
        return pd.DataFrame(columns, index=pd.Index(self.names, name="term"))

    def _blocks(self) -> Iterator[Block]:
        yield f"\nCall:\n{self.call}\n"
        yield from coefficient_blocks(self)
        yield ""
        yield from (
            f"{name}: {format_number(value, DIGITS + 1, nan='NaN')}"
            for name, value in self.statistics.items()
        )
        yield from dropped_blocks(self)
        yield ""
        yield from note_blocks(self)


def part_of(summary: CoefficientSummary, rows: slice) -> CoefficientSummary:
    """The summary with only some of its coefficients."""
    columns = ("names", "estimate", "std_error", "statistic", "p_value")
    return replace(summary, **{name: getattr(summary, name)[rows] for name in columns})


def coefficient_blocks(
    summary: CoefficientSummary, title: str = "Coefficients", df: NDArray[np.float64] | None = None
) -> Iterator[Block]:
    """The table of coefficients under its title, with a column for any `df`."""
    if not len(summary.names):
        yield "No Coefficients"
        return
    aliased = np.isnan(summary.estimate)
    singular = f" ({aliased.sum()} not defined because of singularities)" if aliased.any() else ""
    yield f"{title}:{singular}"
    measures = {"Estimate": summary.estimate, "Std. Error": summary.std_error}
    if (df := summary.coefficient_df if df is None else df) is not None:
        measures["df"] = df
    yield coefficient_grid(
        summary.names,
        [*measures, f"{summary.statistic_name} value", f"Pr(>|{summary.statistic_name}|)"],
        np.column_stack([*measures.values(), summary.statistic, summary.p_value]),
        digits=DIGITS,
        estimates=range(len(measures)),
        statistics=[len(measures)],
        nan=["NA" if absent else "NaN" for absent in aliased],
    )


def dropped_blocks(summary: CoefficientSummary) -> Iterator[Block]:
    """How many rows were incomplete, if any were."""
    if summary.dropped:
        yield f"  ({summary.dropped} observation{'s' * (summary.dropped > 1)} deleted due to missingness)"


def note_blocks(summary: CoefficientSummary) -> Iterator[Block]:
    """The closing notes."""
    for note in summary.notes:
        yield textwrap.fill(note, LINE_WIDTH, break_long_words=False, break_on_hyphens=False)
    if summary.notes:
        yield ""


def closing_blocks(summary: CoefficientSummary) -> Iterator[Block]:
    """The incomplete rows and then the notes, for a layout that has nothing between them."""
    yield from dropped_blocks(summary)
    yield from [""] * bool(summary.notes)
    yield from note_blocks(summary)
