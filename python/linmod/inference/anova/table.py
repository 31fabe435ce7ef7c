"""What the ANOVA tables share: their tests, and their headings under R's names."""

from __future__ import annotations

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from linmod.errors import LinmodError, check_option
from linmod.model import labelling
from linmod.model.protocol import Model
from linmod.report.base import Block, Report
from linmod.report.tables import anova_grid

if TYPE_CHECKING:
    from linmod._native import Floats

AnovaType: TypeAlias = Literal[1, 2, 3, "I", "II", "III"]
_TYPES = {1: 1, 2: 2, 3: 3, "I": 1, "II": 2, "III": 3}


class Variation(NamedTuple):
    """What effect sizes are made from. The arrays have an entry for each term but the intercept."""

    index: pd.Index
    sum_sq: Floats
    df: Floats
    error_sq: Floats
    """The residual sum of squares that the term is tested against."""
    df_error: Floats
    total: float
    """All the sums of squares together; NaN if the table does not divide a total."""
    unit_variance: float
    """The residual mean square of the first stratum: that of the subjects, or else of the rows."""
    rest: Floats | None = None
    """What partial omega squared adds to a term's sum in its denominator; by default, that which F
    implies.
    """


class HasVariation(ABC):
    """A report whose tests compare sums of squares."""

    @abstractmethod
    def _variation(self) -> Variation:
        """An error that says why, if this one's do not."""


@dataclass(repr=False, eq=False)
class AnovaTable(Report, HasVariation):
    """A table of tests, which prints in R's layout.

    Attributes
    ----------
    table : pandas.DataFrame
        The numbers at full precision. It may have more columns than are printed.
    notes : list of str
        The lines that are printed under the table.
    """

    table: pd.DataFrame
    _heading: str
    _headers: Mapping[str, str]
    _labels: Sequence[str] | None = None
    notes: list[str] = field(default_factory=list)

    def _blocks(self) -> Iterator[Block]:
        shown = self.table[list(self._headers)].set_axis(list(self._headers.values()), axis=1)
        if self._heading:
            yield self._heading
        yield anova_grid(shown if self._labels is None else shown.set_axis(self._labels))
        yield from self.notes

    def _variation(self) -> Variation:
        table, labels = self.table, self.table.index.tolist()
        column = dict(zip(table.columns, table.to_numpy(float).T, strict=True))
        has_total = "sum_sq" in column and labels[-1:] == ["Residuals"]
        if "sum_sq" not in column or not (has_total or "df_error" in column or "df_residual" in column):
            raise LinmodError(
                "effect sizes are shares of sums of squares, and this is not an ANOVA table that has them; "
                "for a linear model use anova under the classical covariance, and for another model "
                "marginal_effects or standardized_coef"
            )
        tested = ~np.isnan(column["df"][: len(labels) - has_total])
        rows = [i for i in np.flatnonzero(tested).tolist() if labels[i] != "(Intercept)"]
        index, ss, df = table.index[rows], np.abs(column["sum_sq"][rows]), np.abs(column["df"][rows])
        if "df_error" in column:  # a mixed model's, where only the ratio that F implies has a meaning
            df_error = column["df_error"][rows]
            return Variation(
                index, column["statistic"][rows] * df, df, df_error, df_error, math.nan, math.nan
            )
        if has_total:
            rss, df_error = column["sum_sq"][-1], column["df"][-1]
        else:  # fits are compared by the largest one's residuals
            largest = column["df_residual"].argmin()
            rss, df_error = column["rss"][largest], column["df_residual"][largest]
        error_sq, error_df = np.full(len(rows), rss or math.nan), np.full(len(rows), df_error)
        total = np.nansum(ss) + rss if has_total else math.nan
        variance = float(per_df(rss, df_error))
        rest = (df.sum() - df + df_error + 1) * variance if has_total else None
        return Variation(index, ss, df, error_sq, error_df, total, variance, rest)


@dataclass(repr=False, eq=False, kw_only=True)
class TableTest(AnovaTable):
    """One test, which prints as a table.

    Attributes
    ----------
    table : pandas.DataFrame
        The printed numbers at full precision.
    notes : list of str
        The lines that are printed under the table.
    statistic : float
        The F or chi-squared statistic.
    df : float or tuple of float
        Its degrees of freedom; a pair for F.
    p_value : float
        The chance of so large a statistic under the hypothesis.
    """

    statistic: float
    df: float | tuple[float, float]
    p_value: float


def numeric_table(columns: Mapping[str, ArrayLike], index: pd.Index) -> pd.DataFrame:
    """A table of floats."""
    return labelling.matrix(np.array(list(columns.values()), dtype=float).T, index, tuple(columns))


def term_index(labels: Iterable[str]) -> pd.Index:
    """The labels of a table's rows. Making them anew would be a third of a small table's time."""
    return _term_index(tuple(labels)).view()


@lru_cache(maxsize=256)
def _term_index(labels: tuple[str, ...]) -> pd.Index:
    return pd.Index(labels, name="term")


def anova_type(type: int | str) -> int:
    """1, 2 or 3, from that number or its Roman numeral."""
    type = int(type) if isinstance(type, np.integer) else type
    check_option("type", type, _TYPES)
    return _TYPES[type]


def terms_heading(model: Model, title: str, type: int) -> str:
    """The heading of a table of one fit's terms."""
    title += f" (Type {'I' * type} tests)" if type > 1 else ""
    return f"{title}\n\nResponse: {model.spec.response}"


def per_df(values: ArrayLike, df: ArrayLike) -> Any:
    """A mean square; NaN where there are no degrees of freedom."""
    return np.asarray(values, dtype=float) / np.where(np.asarray(df) == 0, np.nan, df)


def f_test(ss: ArrayLike, df: ArrayLike, variance: ArrayLike, df_error: ArrayLike) -> tuple[Any, Any]:
    """F statistics and their p-values. A known variance has infinite `df_error`."""
    from scipy.special import fdtrc

    statistic = per_df(ss, df) / variance
    if np.isinf(df_error).all():
        return statistic, chi_squared_p(statistic * df, df)
    p_value = fdtrc(np.abs(df), df_error, statistic)
    if np.ndim(df_error):
        p_value = np.where(np.isinf(df_error), chi_squared_p(statistic * df, df), p_value)
    return statistic, p_value


def chi_squared_p(statistic: ArrayLike, df: ArrayLike) -> Any:
    """P-values for changes in deviance and df, both negative if the larger model came first."""
    from scipy.special import chdtrc

    return chdtrc(np.where(np.asarray(df) == 0, math.nan, np.abs(df)), np.abs(statistic))


def wrap_formula(text: str) -> str:
    """A formula broken as R's `deparse` does: after the first operator past 60 bytes."""
    lines = [""]
    for piece in re.split(r"(?<= [-+*] )", text):
        if len(lines[-1].encode()) > 60:
            lines.append("    ")
        lines[-1] += piece
    return "\n".join(lines)
