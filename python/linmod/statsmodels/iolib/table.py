"""A table of finished cells, as text, HTML, CSV and LaTeX."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from typing import Any, overload

from linmod.statsmodels.unsupported import Partial

_NUMBER = re.compile(r"[-+](inf|(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?)")
_LATEX = str.maketrans(
    {mark: f"\\{mark}" for mark in "#$%&_{}"}
    | {mark: f"${mark}$" for mark in "<>|"}
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
)


def latex_text(text: str) -> str:
    """`text` with LaTeX's special characters escaped."""
    return text.translate(_LATEX)


def _spreadsheet_text(cell: str) -> str:
    """`cell`, after an apostrophe if a spreadsheet would otherwise run it as a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(cell) else cell


def csv_text(rows: Iterable[Iterable[str]]) -> str:
    """Lines of comma-separated values, in which every cell is a number or text."""
    lines = []
    for row in rows:
        line = io.StringIO()  # the default line ending has the writer quote both kinds of line break
        csv.writer(line).writerow(_spreadsheet_text(cell.strip()) for cell in row)
        lines.append(line.getvalue().removesuffix("\r\n"))
    return "\n".join(lines)


class Cell(str):
    """A cell's text, with the value behind it in `data`."""

    data: Any

    def __new__(cls, data: Any) -> Cell:
        cell = super().__new__(cls, data)
        cell.data = data
        return cell


class Row(list[Cell]):
    """A table's row."""

    @property
    def data(self) -> list[Any]:
        """The cells' values."""
        return [cell.data for cell in self]


class SimpleTable(Partial):
    """Rows of cells in `data`; the first row is the header if there is one."""

    def __init__(
        self,
        data: list[list[Any]],
        aligns: str,
        least: Sequence[int] = (),
        *,
        header: str = "",
        title: str = "",
        bottom: str = "=",
    ) -> None:
        """`aligns` has "l" or "r" for each column, `least` their least widths, and `header` is "r" or "c"."""
        self.data, self.title = data, title
        self.header_rows = range(bool(header))
        self._aligns, self._least, self._header, self._bottom = aligns, least, header, bottom

    def __len__(self) -> int:
        return len(self.data)

    def __iter__(self) -> Iterator[Row]:
        return (Row(map(Cell, row)) for row in self.data)

    @overload
    def __getitem__(self, row: int) -> Row: ...
    @overload
    def __getitem__(self, row: slice) -> list[Row]: ...
    def __getitem__(self, row: int | slice) -> Row | list[Row]:
        return list(self)[row] if isinstance(row, slice) else Row(map(Cell, self.data[row]))

    def _cells(self) -> list[list[str]]:
        return [[str(cell) for cell in row] for row in self.data]

    def as_text(self) -> str:
        """The table between rules."""
        cells = self._cells()
        least = self._least or [0] * len(self._aligns)
        widths = [max([width, *(len(row[j]) for row in cells)]) for j, width in enumerate(least)]
        justify = {"l": str.ljust, "r": str.rjust, "c": str.center}
        lines = []
        for i, row in enumerate(cells):
            aligns = self._header * len(row) if i in self.header_rows else self._aligns
            lines.append(
                " ".join(justify[a](cell, w) for cell, a, w in zip(row, aligns, widths, strict=True))
            )
        width = sum(widths) + len(widths) - 1
        for i in reversed(self.header_rows):
            lines[i : i + 1] = [*["-" * width] * bool(i), lines[i], "-" * width]
        return "\n".join(
            [self.title.center(width)] * bool(self.title) + ["=" * width, *lines, self._bottom * width]
        )

    __str__ = __repr__ = as_text

    def as_html(self) -> str:
        """The table as HTML, which `pandas.read_html` reads."""
        lines = ['<table class="simpletable tex2jax_ignore mathjax_ignore">']
        lines += [f"<caption>{escape(self.title)}</caption>"] * bool(self.title)
        for i, row in enumerate(self._cells()):
            tags = [
                "th" if cell.strip() and (align == "l" or i in self.header_rows) else "td"
                for cell, align in zip(row, self._aligns, strict=True)
            ]
            cells = (f"<{tag}>{escape(cell.strip())}</{tag}>" for tag, cell in zip(tags, row, strict=True))
            lines.append(f"<tr>{''.join(cells)}</tr>")
        return "\n".join([*lines, "</table>"])

    _repr_html_ = as_html

    def as_csv(self) -> str:
        """The title and the cells, separated by commas."""
        return csv_text([[self.title]] * bool(self.title) + self._cells())

    def as_latex_tabular(self) -> str:
        """A `tabular` with booktabs' rules."""
        # The braces keep a leading [ from being read as an option of the rule or line break before it.
        rows = ["{}" + " & ".join(latex_text(cell.strip()) for cell in row) + r" \\" for row in self._cells()]
        if self._header:
            rows.insert(1, r"\midrule")
        return "\n".join(
            [rf"\begin{{tabular}}{{{self._aligns}}}", r"\toprule", *rows, r"\bottomrule", r"\end{tabular}"]
        )
