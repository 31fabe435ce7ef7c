"""The layout of `summary()`."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from itertools import zip_longest

import pandas as pd

from linmod.report.layout import html_text
from linmod.statsmodels.iolib.table import SimpleTable, csv_text, latex_text
from linmod.statsmodels.unsupported import Partial, missing_from

__getattr__ = missing_from(__name__)

Facts = Sequence[tuple[str, str]]


def date_and_time() -> list[tuple[str, str]]:
    """The two lines that say when a summary was made."""
    return [("Date:", time.strftime("%a, %d %b %Y")), ("Time:", time.strftime("%H:%M:%S"))]


def facts_table(left: Facts, right: Facts, title: str = "") -> SimpleTable:
    """Two lists of labelled values, side by side."""
    pairs = zip_longest(left, right, fillvalue=("", " "))
    data = [[*first, f"  {label}".ljust(21), value] for first, (label, value) in pairs]
    return SimpleTable(data, "lrlr", (18, 18, 21, 18), title=title)


def _number(value: float, digits: int = 3) -> str:
    return format(value, f"{digits + 6}.{digits}{'g' if abs(value) >= 1e4 or abs(value) < 1e-4 else 'f'}")


def coefficient_table(
    values: pd.DataFrame, alpha: float, first: str = "coef", title: str = ""
) -> SimpleTable:
    """Estimates, standard errors, statistics, p-values and bounds. The third column's name is t or z."""
    letter = values.columns[2]
    data = [["", first, "std err", letter, f"P>|{letter}|", f"[{alpha / 2}", f"{1 - alpha / 2}]"]]
    for name, (estimate, error, statistic, p, *bounds) in zip(values.index, values.to_numpy(), strict=True):
        data.append(
            [
                str(name),
                _number(estimate, 4),
                _number(error),
                _number(statistic),
                f"{p:#6.3f}",
                *map(_number, bounds),
            ]
        )
    return SimpleTable(data, "lrrrrrr", (10, 10, 10, 10, 10, 11, 11), header="r", title=title)


def stacked_table(
    values: pd.DataFrame, labels: Sequence[str], alpha: float, first: str = "coef"
) -> SimpleTable:
    """A `coefficient_table` in equal parts, each under a header that starts with its label."""
    table, size = coefficient_table(values, alpha, first), len(values) // len(labels)
    (_, *header), *rows = table.data
    table.data = [
        row for j, label in enumerate(labels) for row in ([label, *header], *rows[j * size : (j + 1) * size])
    ]
    table.header_rows = range(0, len(table.data), size + 1)
    return table


class Summary(Partial):
    """A printed report: its `tables`, then the notes in `extra_txt`."""

    def __init__(self, tables: list[SimpleTable], notes: Iterable[str] = ()) -> None:
        self.tables = tables
        self.extra_txt = "\n".join(numbered(notes)) or None

    def add_extra_txt(self, etext: Iterable[str]) -> None:
        """Replace the notes with these lines."""
        self.extra_txt = "\n".join(etext)

    def _with_notes(self, text: str, notes: str | None) -> str:
        return f"{text}\n\n{notes}" if notes else text

    def as_text(self) -> str:
        """The report as text, where each table's top rule also closes the one above."""
        *upper, last = (table.as_text() for table in self.tables)
        return self._with_notes(
            "\n".join([*(text.rpartition("\n")[0] for text in upper), last]), self.extra_txt
        )

    __str__ = __repr__ = as_text

    def as_html(self) -> str:
        """The report as HTML."""
        tables = "\n".join(table.as_html() for table in self.tables)
        return self._with_notes(tables, self.extra_txt and html_text(self.extra_txt))

    _repr_html_ = as_html

    def as_csv(self) -> str:
        """The tables as comma-separated values, then the notes."""
        notes = self.extra_txt and csv_text([line] for line in self.extra_txt.splitlines())
        return self._with_notes("\n".join(table.as_csv() for table in self.tables), notes)

    def as_latex(self) -> str:
        """The report as LaTeX, for the booktabs package."""
        tables = "\n\n".join(table.as_latex_tabular() for table in self.tables)
        if title := self.tables[0].title:
            tables = f"{latex_text(title)}\n\n{tables}"
        notes = self.extra_txt and latex_text(self.extra_txt).replace("\n", "\n\n")
        return self._with_notes(f"\\begin{{center}}\n{tables}\n\\end{{center}}", notes)


def numbered(notes: Iterable[str]) -> list[str]:
    """Notes under their heading, or nothing if there are none."""
    lines = [f"[{number}] {note}" for number, note in enumerate(notes, 1)]
    return ["Notes:", *lines] if lines else []
