"""What every report shares: R's layout through `str` and `repr`, and HTML in a notebook."""

from __future__ import annotations

import textwrap
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import TypeAlias

from linmod.report.layout import Grid, NamedVector, html_text
from linmod.report.numbers import format_number, format_numbers, format_pvalue
from linmod.report.tables import named_vector

# Lines of text ("" is a blank line) or a table.
Block: TypeAlias = str | Grid | NamedVector


class Report(ABC):
    """A result that prints as R does. A dataclass that derives from it needs `repr=False`."""

    @abstractmethod
    def _blocks(self) -> Iterable[Block]:
        """The report's text and tables, from top to bottom."""

    def __str__(self) -> str:
        return "\n".join(map(str, self._blocks()))

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        parts = []
        for _, run in groupby(self._blocks(), type):
            blocks = list(run)
            if text := "\n".join(block for block in blocks if isinstance(block, str)).strip("\n"):
                parts.append(html_text(text))
            parts += [block.html() for block in blocks if not isinstance(block, str)]
        return "<div>\n" + "\n".join(parts) + "\n</div>"


@dataclass(repr=False, eq=False, kw_only=True)
class HypothesisTest(Report):
    """A single test, which prints as R's do.

    Attributes
    ----------
    method : str
        The test's name.
    data_name : str
        What was tested.
    statistic_name : str
        The statistic's symbol.
    statistic : float
        Its value.
    p_value : float
        The chance of so extreme a value under the hypothesis.
    df : float, tuple of float or None
        Its degrees of freedom, if it has any; a pair for an F test.
    alternative : str or None
        The alternative hypothesis in words.
    estimate_name : str
        The estimate's symbol.
    estimate : float or None
        The estimate, if the test has one.
    conf_int : tuple of float or None
        Its confidence interval.
    level : float
        The confidence level.
    """

    method: str
    data_name: str
    statistic_name: str
    statistic: float
    p_value: float
    df: float | tuple[float, float] | None = None
    alternative: str | None = None
    estimate_name: str = ""
    estimate: float | None = None
    conf_int: tuple[float, float] | None = None
    level: float = 0.95

    def _blocks(self) -> Iterator[Block]:
        yield f"\n\t{self.method}\n\ndata:  {self.data_name}"
        results = [(self.statistic_name, self.statistic)]
        if isinstance(self.df, tuple):
            results += zip(("df1", "df2"), self.df, strict=True)
        elif self.df is not None:
            results.append(("df", self.df))
        # R holds a count as an integer, which it never writes as 1e+05.
        parts = [f"{name} = {x if isinstance(x, int) else format_number(x, 5)}" for name, x in results]
        p_value = format_pvalue(self.p_value)
        parts.append(f"p-value {p_value}" if p_value.startswith("<") else f"p-value = {p_value}")
        yield textwrap.fill(", ".join(parts), 71, break_on_hyphens=False)
        if self.alternative is not None:
            yield f"alternative hypothesis: {self.alternative}"
        if self.conf_int is not None:
            yield f"{format_number(100 * self.level)} percent confidence interval:"
            yield " " + " ".join(format_numbers(self.conf_int))
        if self.estimate is not None:
            yield "sample estimates:"
            yield named_vector([self.estimate_name], [self.estimate])
        yield ""
