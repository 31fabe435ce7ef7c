"""The printed tests of a fit's instruments."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from linmod.report.base import Block, Report
from linmod.report.numbers import format_c, format_number, format_pvalue
from linmod.report.summary import DIGITS
from linmod.report.tables import coefficient_grid

TEST = ("statistic", "df", "df_error", "p_value")
STAGE = (*TEST, "partial_r_squared", "conditional_f")
COEFFICIENT = ("estimate", "std_error", "statistic", "p_value")


@dataclass(repr=False, eq=False)
class FirstStage(Report):
    """How well the instruments predict each instrumented column, and the tests that go with them.

    Attributes
    ----------
    label : str
        The covariance that the F tests and the standard errors are under.
    table : pandas.DataFrame
        By instrumented column: the F test of the instruments, as `statistic`, `df`, `df_error` and `p_value`;
        their `partial_r_squared`; and `conditional_f`, Sanderson and Windmeijer's F given the other such
        columns.
    coefficients : pandas.DataFrame
        The instruments' coefficients, by instrumented column and instrument.
    tests : pandas.DataFrame
        The Wu-Hausman test that instruments are needed and, if there are spare ones, Sargan's that they
        agree. Both assume classical errors. Under another covariance, a robust form of each follows it.
    """

    label: str
    stages: Mapping[str, Sequence[float]]
    instruments: Sequence[str]
    estimates: Mapping[str, NDArray[np.float64]]
    others: Mapping[str, Sequence[float]]

    @cached_property
    def table(self) -> pd.DataFrame:
        return _frame(self.stages, STAGE, "term")

    @property
    def tests(self) -> pd.DataFrame:
        return _frame(self.others, TEST, "test")

    @property
    def coefficients(self) -> pd.DataFrame:
        index = pd.MultiIndex.from_product(
            [list(self.estimates), self.instruments], names=["term", "instrument"]
        )
        return pd.DataFrame(
            np.reshape(list(self.estimates.values()), (-1, len(COEFFICIENT))), index, COEFFICIENT
        )

    def with_tests(self, tests: Mapping[str, Sequence[float]]) -> FirstStage:
        return replace(self, others=tests)

    def lines(self) -> Iterator[str]:
        """One for each test."""
        rows = {f"First stage, {name}": row for name, row in self.stages.items()} | dict(self.others)
        width = max(map(len, rows))
        for name, (statistic, df, df_error, p_value, *_) in rows.items():
            symbol, second = (
                ("Chisq", "")
                if np.isnan(df_error)
                else ("F", f" and {format_number(df_error, DIGITS, nan='NaN')}")
            )
            yield (
                f"{name + ':':<{width + 1}} {symbol} = {format_c(statistic, DIGITS).strip()} on "
                f"{df:.0f}{second} DF,  "
                f"p-value: {format_pvalue(p_value, DIGITS)}"
            )

    def _blocks(self) -> Iterator[Block]:
        for name, (*_, share, conditional) in self.stages.items():
            yield f"\nFirst stage for {name}:"
            headers = ["Estimate", "Std. Error", "t value", "Pr(>|t|)"]
            yield coefficient_grid(
                self.instruments,
                headers,
                self.estimates[name],
                digits=DIGITS,
                estimates=range(2),
                statistics=[2],
            )
            given = f",  conditional F: {format_c(conditional, DIGITS)}" * (len(self.stages) > 1)
            yield f"Partial R-squared: {format_c(share, DIGITS)}{given}"
        yield ""
        yield from self.lines()
        yield f"\nCovariance: {self.label}\n"


def _frame(rows: Mapping[str, Sequence[float]], columns: Sequence[str], name: str) -> pd.DataFrame:
    values = np.array(list(rows.values()), dtype=float).reshape(-1, len(columns))
    return pd.DataFrame(values, pd.Index(list(rows), name=name), list(columns))
