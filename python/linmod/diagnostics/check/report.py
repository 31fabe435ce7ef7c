"""The verdicts of `check`, and how they print."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from linmod.diagnostics.check.evidence import Evidence, Finding
from linmod.errors import LinmodError
from linmod.report.base import Block, Report
from linmod.report.layout import LINE_WIDTH, html_prose_table, html_text

_INDENT = 23


@dataclass(repr=False, eq=False)
class Checks(Report):
    """The result of `Fit.check`.

    Attributes
    ----------
    formula : str
        The model's formula.
    level : float
        The most chance that a correct model fails any test.
    table : pandas.DataFrame
        A row for each assumption: `ok`, `verdict`, `advice`, `test`, `statistic` and `p_value`.
    tests : pandas.DataFrame
        Every test made: `assumption`, `test`, `subject`, `statistic`, `p_value`, and the `threshold`
        that its p-value is held to. The thresholds add up to `level` at most.
    notes : list of str
        The warnings that are printed at the end.
    """

    formula: str
    level: float
    table: pd.DataFrame
    tests: pd.DataFrame
    notes: list[str]

    @property
    def problems(self) -> list[str]:
        """The assumptions that the data speak against."""
        return self.table.index[~self.table["ok"].fillna(True)].tolist()

    def _rows(self) -> Iterator[tuple[str, str, str, str]]:
        for assumption, ok, verdict, advice in self.table[["ok", "verdict", "advice"]].itertuples():
            yield assumption, "-" if pd.isna(ok) else "ok" if ok else "PROBLEM", verdict, advice

    def _blocks(self) -> Iterator[Block]:
        yield f"Checks of {self.formula}\n"
        for assumption, status, verdict, advice in self._rows():
            yield f"{assumption:<15}{status:<8}{verdict}"
            if advice:
                yield textwrap.indent(textwrap.fill(advice, LINE_WIDTH - _INDENT), " " * _INDENT)
        yield from self._closing()

    def _closing(self) -> Iterator[str]:
        yield f"\nThe tests share a level of {self.level:g}, so each needs a smaller p-value than that."
        for note in self.notes:
            yield "\n" + textwrap.fill(f"Warning: {note}", LINE_WIDTH)

    def _repr_html_(self) -> str:
        rows = list(self._rows())
        failed = [status == "PROBLEM" for _, status, _, _ in rows]
        table = html_prose_table(["assumption", "status", "verdict", "advice"], rows, failed)
        title, closing = f"Checks of {self.formula}", "\n".join(self._closing()).strip()
        return f"<div>\n{html_text(title)}\n{table}\n{html_text(closing)}\n</div>"


def judge(
    formula: str, found: Mapping[str, Evidence | Finding | LinmodError], level: float, notes: list[str]
) -> Checks:
    """Hold each test to its part of `level`. An error stands for an assumption that could not be tested."""
    tested = sum(isinstance(evidence, Evidence) for evidence in found.values())
    rows: list[tuple[Any, ...]] = []
    details = []
    for assumption, evidence in found.items():
        if isinstance(evidence, LinmodError):
            rows.append((None, f"not tested: {evidence}", "", "", math.nan, math.nan))
            continue
        if isinstance(evidence, Finding):
            rows.append((not evidence.advice, *evidence, "", math.nan, math.nan))
            continue
        unit = level / tested / sum(test.weight for test in evidence.tests)
        tests = [test._replace(threshold=unit * test.weight) for test in evidence.tests]
        details += [
            (assumption, t.name, t.subject, t.statistic, t.p_value, t.threshold) for t in tests if t.name
        ]
        ranked = sorted(tests, key=lambda test: test.p_value / test.weight)
        if failed := [test for test in ranked if test.matters and test.p_value < test.threshold]:
            shown, verdict, advice = evidence.failed(failed)
        else:
            shown = evidence.summary or ranked[0]
            verdict, advice = evidence.passed(shown), ""
        rows.append((not failed, verdict, advice, shown.name, shown.statistic, shown.p_value))
    columns = ["ok", "verdict", "advice", "test", "statistic", "p_value"]
    table = pd.DataFrame(rows, pd.Index(list(found), name="assumption"), columns)
    table["ok"] = table["ok"].astype("boolean")
    columns = ["assumption", "test", "subject", "statistic", "p_value", "threshold"]
    return Checks(formula, level, table, pd.DataFrame(details, columns=columns), notes)
