"""The layouts of `summary2()` and `summary_col`, whose tables are DataFrames."""

from __future__ import annotations

import textwrap
import time
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

import pandas as pd

from linmod.errors import LinmodError
from linmod.statsmodels.iolib.summary import Facts
from linmod.statsmodels.iolib.summary import Summary as FirstSummary
from linmod.statsmodels.iolib.table import SimpleTable
from linmod.statsmodels.unsupported import Partial, missing_from, refuse

__getattr__ = missing_from(__name__)


def now() -> tuple[str, str]:
    """The line that says when a summary was made."""
    return "Date:", time.strftime("%Y-%m-%d %H:%M")


def facts_frame(facts: Facts) -> pd.DataFrame:
    """Labelled values, running down one pair of columns and then another."""
    cells = [(label, value.strip()) for label, value in facts] + [("", "")] * (len(facts) % 2)
    half = len(cells) // 2
    return pd.DataFrame([(*left, *right) for left, right in zip(cells[:half], cells[half:], strict=True)])


def _stretched(cells: Sequence[Sequence[str]], header: bool, left: bool, width: int) -> list[str]:
    """Lines whose gaps, and then first column, are widened towards `width`. `left` is for the numbers."""
    widths = [max(len(row[j]) for row in cells) for j in range(len(cells[0]))]
    # statsmodels does not count the gap after the row labels, so the coefficients can run past the width.
    gap, extra = divmod(max(0, width - sum(widths) - len(widths) + 1), max(1, len(widths) - 1 - header))
    widths[0] += extra
    lines = []
    for i, row in enumerate(cells):
        justify = str.center if header and not i else str.ljust if left or not header else str.rjust
        rest = (justify(cell, size) for cell, size in zip(row[1:], widths[1:], strict=True))
        lines.append((" " * (gap + 1)).join([row[0].ljust(widths[0]), *rest]))
    return lines


class Summary(Partial):
    """A printed report. Of its `tables`, those at the positions `headed` have headers and row labels."""

    def __init__(
        self,
        title: str,
        tables: list[pd.DataFrame],
        float_format: str,
        notes: list[str],
        headed: Container[int] = (1,),
    ) -> None:
        self.title, self.tables, self.extra_txt = title, tables, notes
        self._float_format, self._headed = float_format, headed

    def add_title(self, title: str) -> None:
        """Replace the title."""
        self.title = title

    def add_text(self, string: str) -> None:
        """Add a note."""
        self.extra_txt.append(string)

    def _cells(self) -> list[tuple[list[list[str]], bool]]:
        """Each table's text, and whether its first row is a header."""
        found = []
        for i, table in enumerate(self.tables):
            rows = [[_text(value, self._float_format) for value in row] for row in table.to_numpy()]
            if i in self._headed and [row[0] for row in rows] == list(table.index):  # it has its own labels
                rows = [list(map(str, table.columns)), *rows]
            elif i in self._headed:
                labelled = ([str(name), *row] for name, row in zip(table.index, rows, strict=True))
                rows = [[str(table.index.name or ""), *map(str, table.columns)], *labelled]
            found.append((rows, i in self._headed))
        return found

    def as_text(self) -> str:
        """The report as text."""
        tables, alone = self._cells(), len(self.tables) == 1 and self.tables[0].to_numpy().dtype.kind != "f"
        width = max(len(_stretched(cells, header, alone, 0)[0]) for cells, header in tables)
        lines = [" " * ((width - len(self.title)) // 2) * bool(self.title) + self.title]
        for i, (cells, header) in enumerate(tables):
            rows = _stretched(cells, header, alone, width)
            size = len(rows[0])
            lines += [("-" if i else "=") * size, rows[0], *["-" * size] * header, *rows[1:]]
        notes = [line for note in self.extra_txt for line in textwrap.wrap(note, width)]
        return "\n".join([*lines, "=" * width, *(notes or [""])])

    __str__ = __repr__ = as_text

    def _simple(self) -> FirstSummary:
        tables = [
            SimpleTable(cells, "l".ljust(len(cells[0]), "r") if header else "lrlr", header="r" * header)
            for cells, header in self._cells()
        ]
        tables[0].title = self.title
        report = FirstSummary(tables)
        report.add_extra_txt(self.extra_txt)
        return report

    def as_html(self) -> str:
        """The report as HTML."""
        return self._simple().as_html()

    _repr_html_ = as_html

    def as_latex(self) -> str:
        """The report as LaTeX, for the booktabs package."""
        return self._simple().as_latex()


def _text(value: Any, float_format: str) -> str:
    return float_format % value if isinstance(value, float) else str(value)


def _distinct(names: Sequence[str]) -> list[str]:
    """If any name repeats, each gets its count so far in strokes: "y I", "y II"."""
    if len(set(names)) == len(names):
        return list(names)
    return [f"{name} {'I' * names[: j + 1].count(name)}" for j, name in enumerate(names)]


def summary_col(
    results: Any,
    float_format: str = "%.4f",
    model_names: Sequence[str] = (),
    stars: bool = False,
    info_dict: Mapping[str, Callable[[Any], Any]] | None = None,
    regressor_order: Sequence[str] = (),
    drop_omitted: bool = False,
    include_r2: bool = True,
    fixed_effects: None = None,
    **kwargs: Any,
) -> Summary:
    """Fits side by side, with each standard error under its coefficient.

    `regressor_order` come first or, with `drop_omitted`, alone. `info_dict` has a function of a fit for each
    further row, which is blank for a fit that lacks the member it asks for.
    """
    refuse("summary_col", kwargs | {"fixed_effects": fixed_effects}, fixed_effects=None)
    fits = list(results) if isinstance(results, list | tuple) else [results]
    if not fits or not all(hasattr(fit, "_coefficients") for fit in fits):
        raise LinmodError("summary_col needs a fitted model, or a list of them")
    if len(model_names) not in (0, len(fits)):
        raise LinmodError(f"model_names has {len(model_names)} names, but there are {len(fits)} fits")
    if not all(map(callable, (info_dict or {}).values())):
        raise LinmodError("each value in info_dict must be a function of a fit")
    names = [fit._names(None, None) for fit in fits]
    tables = [fit._coefficients(own, 0.05) for fit, (_, own) in zip(fits, names, strict=True)]
    if any(table.index.has_duplicates for table in tables):
        raise LinmodError("summary_col matches coefficients by name, so a fit's must all differ")
    present = dict.fromkeys(name for _, own in names for name in own)
    order = dict.fromkeys(name for name in regressor_order if name in present)
    rows = []
    for name in order if drop_omitted and len(regressor_order) else order | present:
        estimates, errors = [name], [""]
        for table in tables:
            if name in table.index:
                estimate, error, _, p = table.loc[name].iloc[:4]
                marks = "*" * sum(p < level for level in (0.1, 0.05, 0.01)) * stars
                estimates.append(float_format % estimate + marks)
                errors.append(f"({float_format % error})")
            else:
                estimates.append("")
                errors.append("")
        rows += [estimates, errors]
    facts = list((info_dict or {}).items())

    def shown(value: float) -> str:
        return "" if pd.isna(value) else float_format % value

    if include_r2 and any(hasattr(fit, "rsquared") for fit in fits):
        facts[:0] = [
            ("R-squared", lambda fit: shown(fit.rsquared)),
            ("R-squared Adj.", lambda fit: shown(fit.rsquared_adj)),
        ]
    rows += [[label, *(_fact(read, fit) for fit in fits)] for label, read in facts]
    headers = _distinct(list(model_names) or [response for response, _ in names])
    table = pd.DataFrame([row[1:] for row in rows], [row[0] for row in rows], headers)
    notes = ["Standard errors in parentheses.", *["* p<.1, ** p<.05, ***p<.01"] * stars]
    return Summary("", [table], float_format, notes, headed=[0])


def _fact(read: Callable[[Any], Any], fit: Any) -> Any:
    try:
        return read(fit)
    except AttributeError:
        return ""
