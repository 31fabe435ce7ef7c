"""The printed table of any effect sizes."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from linmod.data.values import level_label
from linmod.report.base import Block, Report
from linmod.report.layout import Grid


def _text(value: float) -> str:
    return "" if math.isnan(value) else f"{value:.3f}" if abs(value) < 1e6 else f"{value:.3e}"


@dataclass(repr=False, eq=False)
class EffectSizes(Report):
    """Effect sizes with their confidence intervals.

    Attributes
    ----------
    table : pandas.DataFrame
        The numbers at full precision.
    level : float
        The confidence level.
    notes : list of str
        The lines that are printed under the table.
    """

    table: pd.DataFrame
    level: float
    notes: list[str]
    _heading: str
    _shown: list[dict[str, tuple[str, ...]]]
    """In each printed table and under each header, one of the table's columns, or the ends of an interval."""

    def _grid(self, labels: list[str], shown: dict[str, tuple[str, ...]]) -> Grid:
        headers, columns = [], []
        for name, parts in shown.items():
            texts = [[_text(value) for value in self.table[part].tolist()] for part in parts]
            headers.append(name if len(parts) == 1 else f"{100 * self.level:g}% CI")
            columns.append(
                texts[0]
                if len(parts) == 1
                else [f"[{a}, {b}]" * bool(a) for a, b in zip(*texts, strict=True)]
            )
        return Grid(labels, headers, columns, line_width=math.inf)

    def _blocks(self) -> Iterator[Block]:
        labels = [
            ", ".join(map(level_label, row)) if isinstance(row, tuple) else str(row)
            for row in self.table.index
        ]
        yield self._heading + "\n"
        for shown in self._shown:
            yield from (self._grid(labels, shown), "")
        yield from self.notes
