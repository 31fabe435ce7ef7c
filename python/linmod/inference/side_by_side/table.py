"""`model_table`: fits side by side, as a paper prints them."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from linmod.errors import LinmodError, check_level, check_option, described, lists_keywords
from linmod.inference.side_by_side import coefficients, footer
from linmod.inference.side_by_side.coefficients import Entry, Fits, texts
from linmod.inference.side_by_side.footer import Line
from linmod.model.options import IntervalMethod
from linmod.report.base import Block, Report
from linmod.report.publication import formats
from linmod.report.publication.latex import as_latex
from linmod.report.publication.sheet import Cell, Row, Sheet, rounded

Measure: TypeAlias = Literal["std_error", "conf_int", "statistic", "p_value"]
_MEASURES = {
    "std_error": "standard errors in parentheses",
    "conf_int": "{level:g}% confidence intervals in brackets",
    "statistic": "test statistics in parentheses",
    "p_value": "p-values in parentheses",
}
_STARS = {"*": 0.05, "**": 0.01, "***": 0.001}
_MAX_DIGITS = 15


class _Estimates(NamedTuple):
    """One fit's coefficients: the columns of `tidy`, and a word for each one that has no finite estimate."""

    names: Sequence[str]
    columns: Mapping[str, list[float]]
    absent: Mapping[int, str]
    are_ratios: bool


@lists_keywords
@dataclass(repr=False, eq=False)
class ModelTable(Report):
    """The result of `model_table`. It prints as text, and is HTML in a notebook.

    Attributes
    ----------
    names : list of str
        The columns' headers.
    title : str
        What stands above the table.
    notes : list of str
        What stands under it, after the line that explains the parentheses.
    """

    names: list[str]
    title: str
    notes: list[str]
    _estimates: list[_Estimates]
    _lines: list[tuple[str, Entry | None, bool]]
    _footer: list[list[Line]]
    _measures: list[str]
    _level: float
    _stars: dict[str, float]
    _digits: int | None
    _beside: bool

    @cached_property
    def table(self) -> pd.DataFrame:
        """The coefficients shown, at full precision: `model`, and then the columns of `tidy`."""
        rows = [
            {"model": name, "term": own.names[j]} | {key: values[j] for key, values in own.columns.items()}
            for fit, (name, own) in enumerate(zip(self.names, self._estimates, strict=True))
            for _, entry, _ in self._lines
            if entry is not None and (j := entry.places.get(fit)) is not None
        ]
        return pd.DataFrame(rows, columns=["model", "term", *self._estimates[0].columns])

    @cached_property
    def statistics(self) -> pd.DataFrame:
        """The rows under the coefficients, at full precision, with a column for each fit."""
        lines = [line for section in self._footer for line in section]
        values = [[math.nan if value is None else value for value in line.values] for line in lines]
        return pd.DataFrame(values, [line.name for line in lines], self.names, dtype=object)

    def _texts(self, entry: Entry, fit: int) -> dict[str, Cell]:
        """A coefficient's rounded numbers and its stars, of those that it has."""
        if fit not in entry.places:
            return {}
        if (j := entry.places[fit]) is None:
            return {"estimate": Cell("ref.")}
        _, columns, absent, are_ratios = self._estimates[fit]
        error, p, digits, found = columns["std_error"][j], columns["p_value"][j], self._digits, {}
        for name in ("estimate", "std_error", "lower", "upper"):
            if name in columns and not math.isnan(value := columns[name][j]):
                # A ratio is never 0, however wide its interval.
                found[name] = Cell(rounded(value, min(error, value) if are_ratios else error, digits), True)
        if j in absent:
            found["estimate"] = Cell(absent[j])
        if not math.isnan(p):
            found["statistic"] = Cell(rounded(columns["statistic"][j], 1.0, digits), True)
            found["p_value"] = footer.p_value(p, digits)
            found["stars"] = Cell(next((mark for mark, level in self._stars.items() if p < level), ""))
        return found

    def _cells(self, entry: Entry, fit: int) -> list[Cell]:
        """The estimate, and then each measure of its uncertainty."""
        found, below = self._texts(entry, fit), []
        for name in self._measures:
            if name != "conf_int":
                below.append(f"({found[name].text})" if name in found else "")
            elif "lower" in found or "upper" in found:
                below.append(f"[{', '.join(found.get(end, Cell('NA')).text for end in ('lower', 'upper'))}]")
            else:
                below.append("")
        text, number, *_ = found.get("estimate", Cell())
        stars = found.get("stars", Cell()).text
        if not self._beside:
            return [Cell(text, number, stars), *(Cell(one, bool(one)) for one in below)]
        rest = " ".join(filter(None, below))
        return [Cell(text, True, stars, rest) if number else Cell(f"{text} {rest}".strip())]

    def _sheet(self) -> Sheet:
        rows, fits = [], range(len(self.names))
        for label, entry, indented in self._lines:
            if entry is None:
                rows.append(Row(label))
                continue
            first, *below = zip(*(self._cells(entry, fit) for fit in fits), strict=True)
            more = [Row("", cells) for cells in below if any(cell.text for cell in cells)]
            rows += [Row(label, first, indented, continued=bool(more)), *more]
        for section in self._footer:
            rows += (Row(line.label, line.cells(self._digits), ruled=not i) for i, line in enumerate(section))
        keys = [_MEASURES[name].format(level=100 * self._level) for name in self._measures]
        legend = [f"{', then '.join(keys).capitalize().replace('P-', 'p-')}."] * bool(keys)
        return Sheet(self.title, self.names, rows, [*legend, *self.notes])

    def _blocks(self) -> Iterator[Block]:
        yield formats.as_text(self._sheet())

    def _repr_html_(self) -> str:
        return self.to_html()

    def to_text(self, path: str | os.PathLike[str] | None = None) -> str:
        """The table as it prints.

        Parameters
        ----------
        path : str or path, optional
            A file to write it to as well, in UTF-8.

        Returns
        -------
        str
            Lines of at most about 120 characters.
        """
        return _written(f"{self}\n", path)

    def to_html(self, path: str | os.PathLike[str] | None = None) -> str:
        """The table for a web page or a word processor.

        Parameters
        ----------
        path : str or path, optional
            A file to write it to as well.

        Returns
        -------
        str
            A `table` element with its styles inline.
        """
        html = formats.as_html(self._sheet())
        if path is not None:  # a fragment cannot declare its encoding
            _written(html.encode("ascii", "xmlcharrefreplace").decode(), path)
        return html

    def to_markdown(self, path: str | os.PathLike[str] | None = None) -> str:
        """The table for GitHub, Pandoc or Quarto.

        Parameters
        ----------
        path : str or path, optional
            A file to write it to as well, in UTF-8.

        Returns
        -------
        str
            A pipe table, between its title and its notes.
        """
        return _written(formats.as_markdown(self._sheet()), path)

    def to_latex(
        self, path: str | os.PathLike[str] | None = None, *, label: str | None = None, booktabs: bool = False
    ) -> str:
        """The table for a LaTeX document.

        Parameters
        ----------
        path : str or path, optional
            A file to write it to as well, in UTF-8.
        label : str, optional
            The key by which the document refers to it, such as `"tab:wages"`.
        booktabs : bool, default False
            Whether to use the rules of the booktabs package. Otherwise it needs no package.

        Returns
        -------
        str
            A `table` environment, or several if one would not fit a page.
        """
        if label is not None and not (isinstance(label, str) and re.fullmatch(r"[\w:.-]+", label, re.ASCII)):
            raise LinmodError(f"label={described(label)} is not valid; use letters, digits and _ : . -")
        return _written(as_latex(self._sheet(), label, booktabs), path)

    def to_csv(self, path: str | os.PathLike[str] | None = None) -> str:
        """The table for a spreadsheet, which would read `(0.5)` as -0.5: each cell has one bare number.

        Parameters
        ----------
        path : str or path, optional
            A file to write it to as well, in UTF-8.

        Returns
        -------
        str
            The columns `term` and `quantity`, and then one for each fit.
        """
        ends = {"conf_int": ("lower", "upper")}
        quantities = ["estimate", *(end for name in self._measures for end in ends.get(name, (name,)))]
        rows, heading = [[Cell(name) for name in ("term", "quantity", *self.names)]], ""
        for label, entry, indented in self._lines:
            if entry is None:
                heading = label
                continue
            found = [self._texts(entry, fit) for fit in range(len(self.names))]
            for quantity in [*quantities, "stars"] if self._stars else quantities:
                if any(quantity in own for own in found):
                    name = Cell(f"{heading} ({label})" if indented else label)
                    rows.append([name, Cell(quantity), *(own.get(quantity, Cell()) for own in found)])
        for line in (line for section in self._footer for line in section):
            rows.append([Cell(line.label), Cell(), *line.cells(self._digits, thousands="")])
        level = f"The intervals' level is {100 * self._level:g}%." * ("conf_int" in self._measures)
        for note in filter(None, [self.title, level, *self.notes]):
            rows.append([Cell(note), Cell("note"), *[Cell()] * len(self.names)])
        return _written(formats.as_csv(rows), path)


def _written(text: str, path: str | os.PathLike[str] | None) -> str:
    if path is not None:
        if not isinstance(path, str | os.PathLike):
            raise LinmodError(f"path={described(path)} is not valid; give a file's name")
        Path(path).write_text(text, encoding="utf-8")
    return text


def _star_levels(stars: Any) -> dict[str, float]:
    """Each mark's level, from the smallest."""
    if isinstance(stars, bool):
        stars = _STARS if stars else {}
    if not isinstance(stars, Mapping) or not all(
        isinstance(mark, str) and isinstance(level, Real) and 0 < float(level) < 1
        for mark, level in stars.items()
    ):
        raise LinmodError("stars must be True, False or a dict of levels, such as {'*': 0.1, '**': 0.05}")
    return dict(sorted(stars.items(), key=lambda item: item[1]))


def _each_fit(exponentiate: Any, count: int) -> list[bool]:
    found = list(exponentiate) if isinstance(exponentiate, Iterable) else [exponentiate] * count
    if len(found) != count or not all(isinstance(one, bool | np.bool_) for one in found):
        raise LinmodError(f"exponentiate must be True, False, or one of those for each of the {count} fits")
    return found


@lists_keywords
def model_table(
    *fits: Fits,
    names: Sequence[str] | None = None,
    uncertainty: Measure | Sequence[Measure] | None = None,
    level: float = 0.95,
    method: IntervalMethod | None = None,
    beside: bool = False,
    stars: bool | Mapping[str, float] = False,
    exponentiate: bool | Sequence[bool] = False,
    references: bool | None = None,
    terms: str | Sequence[str] | None = None,
    omit: str | Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    effects: bool = True,
    statistics: str | Sequence[str] | None = None,
    digits: int | None = None,
    title: str = "",
    notes: str | Sequence[str] = (),
) -> ModelTable:
    """Put fits of any kinds side by side, each under its own covariance.

    Parameters
    ----------
    *fits : Fit, GroupedFit, or a list or dict of fits
        A column for each. A dict's keys, or the groups, name their columns.
    names : sequence of str, optional
        The columns' headers; by default "Model 1" and so on.
    uncertainty : {"std_error", "conf_int", "statistic", "p_value"} or a list of those, optional
        What goes with each estimate; `[]` for nothing. By default errors, or intervals for ratios.
    level : float, default 0.95
        The intervals' confidence level.
    method : {"profile", "wald"}, optional
        How intervals are found, as in `Fit.confint`.
    beside : bool, default False
        Whether the uncertainty follows the estimate on its line, and not under it.
    stars : bool or dict, default False
        True marks p-values under 0.05, 0.01 and 0.001. A dict gives each mark's level.
    exponentiate : bool or sequence of bool, default False
        Whether to show odds or rate ratios, for all the fits or for each.
    references : bool, optional
        Whether each factor has a heading and a row for its reference level. By default, only if the fits'
        references differ.
    terms, omit : str or sequence of str, optional
        The coefficients or terms to show, in that order; and those to leave out.
    labels : dict, optional
        What to show in place of the name of a coefficient, a variable or any other row. A variable's label
        also serves its levels and interactions. Names that the table lacks are ignored.
    effects : bool, default True
        Whether to show each kind's own rows, such as its absorbed and random effects.
    statistics : str or sequence of str, optional
        The columns of `glance` to show. By default the number of rows, R-squared, the log-likelihood, AIC
        and BIC, for the fits that have them.
    digits : int, optional
        The number of decimals. By default three, or more for a coefficient whose error is under 0.005.
    title : str, optional
        The caption.
    notes : str or sequence of str, optional
        Lines to add under the table.

    Returns
    -------
    ModelTable
        It prints as text, and has `to_html`, `to_latex`, `to_markdown` and `to_csv`.

    References
    ----------
    Arel-Bundock (2022). modelsummary: data and model summaries in R. Journal of Statistical Software 103(1).

    Examples
    --------
    >>> from linmod import datasets, lm, model_table
    >>> fit = lm("mpg ~ wt", datasets.load("mtcars"))
    >>> model_table(fit, fit.update(". ~ . + hp"), omit="(Intercept)", statistics="r_squared")
    --------------------
        Model 1  Model 2
    --------------------
    wt  -5.344   -3.878
        (0.559)  (0.633)
    hp           -0.032
                 (0.009)
    --------------------
    R²  0.753    0.827
    --------------------
    Standard errors in parentheses.
    """
    columns = coefficients.named_columns(fits, names, "model_table")
    ratios, marks = _each_fit(exponentiate, len(columns)), _star_levels(stars)
    usual = "conf_int" if any(ratios) else "std_error"
    measures = list(dict.fromkeys(texts(usual if uncertainty is None else uncertainty, "uncertainty")))
    for measure in measures:
        check_option("uncertainty", measure, _MEASURES)
    check_level(level)
    if digits is not None and (
        isinstance(digits, bool) or not (isinstance(digits, Integral) and 0 <= digits <= _MAX_DIGITS)
    ):
        raise LinmodError(f"digits={described(digits)} is not valid; give a number from 0 to {_MAX_DIGITS}")
    if not any(column.model.has_covariance for column in columns):
        measures, marks = [], {}
    shown = coefficients.checked_labels(labels)
    rows, references = coefficients.matched_rows(columns, terms, omit, references)
    sections = footer.sections(columns, effects, statistics, shown)
    estimates = []
    for (_, model), ratio in zip(columns, ratios, strict=True):
        found = coefficients.numbers(model, level if "conf_int" in measures else None, method, ratio)
        lists = {name: values.tolist() for name, values in found.items()}
        estimates.append(_Estimates(model.names, lists, coefficients.absent(model), ratio))
    remarks = footer.remarks(columns, ratios, marks, sections[-1])
    return ModelTable(
        [column.name for column in columns],
        str(title or ""),
        [*remarks, *texts(notes, "notes")],
        estimates,
        list(coefficients.with_headings(rows, shown, references)),
        sections,
        measures,
        level,
        marks,
        digits,
        bool(beside),
    )
