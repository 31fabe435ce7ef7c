"""The layout of `summary2()`, whose tables are DataFrames."""

from __future__ import annotations

import textwrap
import time
from collections.abc import Iterable, Sequence

import pandas as pd

from linmod.report.layout import html_text
from linmod.statsmodels.iolib.summary import Facts, numbered
from linmod.statsmodels.iolib.table import SimpleTable
from linmod.statsmodels.unsupported import Partial, missing_from

__getattr__ = missing_from(__name__)


def now() -> tuple[str, str]:
    """The line that says when a summary was made."""
    return "Date:", time.strftime("%Y-%m-%d %H:%M")


def facts_frame(facts: Facts) -> pd.DataFrame:
    """Labelled values, running down one pair of columns and then another."""
    cells = [(label, value.strip()) for label, value in facts] + [("", "")] * (len(facts) % 2)
    half = len(cells) // 2
    return pd.DataFrame([(*left, *right) for left, right in zip(cells[:half], cells[half:], strict=True)])


def _stretched(cells: Sequence[Sequence[str]], header: bool, width: int) -> list[str]:
    """Lines whose gaps, and then first column, are widened towards `width`."""
    widths = [max(len(row[j]) for row in cells) for j in range(len(cells[0]))]
    # statsmodels does not count the gap after the row labels, so the coefficients can run past the width.
    gap, extra = divmod(max(0, width - sum(widths) - len(widths) + 1), len(widths) - 1 - header)
    widths[0] += extra
    lines = []
    for i, row in enumerate(cells):
        justify = str.ljust if not header else str.rjust if i else str.center
        rest = (justify(cell, size) for cell, size in zip(row[1:], widths[1:], strict=True))
        lines.append((" " * (gap + 1)).join([row[0].ljust(widths[0]), *rest]))
    return lines


class Summary(Partial):
    """A printed report. Of its `tables`, the second holds the coefficients at full precision."""

    def __init__(
        self, title: str, tables: list[pd.DataFrame], float_format: str, notes: Iterable[str]
    ) -> None:
        self.title, self.tables, self.extra_txt = title, tables, numbered(notes)
        self._float_format = float_format

    def _cells(self) -> list[list[list[str]]]:
        cells = [table.to_numpy().tolist() for table in self.tables]
        cells[1] = [["", *self.tables[1].columns]] + [
            [str(name), *(self._float_format % value for value in row)]
            for name, row in zip(self.tables[1].index, cells[1], strict=True)
        ]
        return cells

    def as_text(self) -> str:
        """The report as text."""
        tables = self._cells()
        width = max(len(_stretched(cells, i == 1, 0)[0]) for i, cells in enumerate(tables))
        lines = [" " * ((width - len(self.title)) // 2) + self.title]
        for i, cells in enumerate(tables):
            rows = _stretched(cells, i == 1, width)
            rule = ("-" if i else "=") * len(rows[0])
            lines += [rule, rows[0], *[rule] * (i == 1), *rows[1:]]
        notes = [line for note in self.extra_txt for line in textwrap.wrap(note, width)]
        return "\n".join([*lines, "=" * width, *(notes or [""])])

    __str__ = __repr__ = as_text

    def as_html(self) -> str:
        """The report as HTML."""
        tables = [
            SimpleTable(cells, "lrrrrrr" if i == 1 else "lrlr", header="r" * (i == 1)).as_html()
            for i, cells in enumerate(self._cells())
        ]
        return "\n".join(tables + [html_text("\n".join(self.extra_txt))] * bool(self.extra_txt))

    _repr_html_ = as_html
