"""Bonferroni's test of the largest studentised residuals."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from linmod.diagnostics.influence import influence
from linmod.errors import LinmodError, check_level, described, lists_keywords
from linmod.model import labelling, statistics
from linmod.model.abilities import Deviances, RandomEffects, require
from linmod.model.fit import Fit, model_of
from linmod.report.base import Block, Report
from linmod.report.layout import Grid
from linmod.report.numbers import format_numbers


@dataclass(repr=False, eq=False)
class OutlierTest(Report):
    """The result of `outlier_test`.

    Attributes
    ----------
    table : pandas.DataFrame
        The outliers, the worst first, or else the one most extreme row: `student_resid`, its own
        `p_unadjusted`, and Bonferroni's `p_value`.
    statistic, p_value : float
        Those of the most extreme row.
    df : float
        The degrees of freedom of a studentised residual; infinite where the dispersion is known.
    level : float
        The significance level.
    count : int
        How many rows are outliers, which may be more than `table` holds.
    """

    table: pd.DataFrame
    statistic: float
    p_value: float
    df: float
    level: float
    count: int

    def _blocks(self) -> Iterator[Block]:
        if not self.count:
            yield f"No studentized residual has a Bonferroni p < {self.level:g}. The largest:"
        columns = [format_numbers(own, d) for own, d in zip(self.table.to_numpy().T, (7, 5, 5), strict=True)]
        yield Grid(
            list(map(str, self.table.index)), ["rstudent", "unadjusted p-value", "Bonferroni p"], columns
        )
        if self.count > len(self.table):
            yield f"and {self.count - len(self.table):,} more"


@lists_keywords
def outlier_test(fit: Fit, level: float = 0.05, max_rows: int = 10) -> OutlierTest:
    """Test whether any row is further from what the others predict than chance allows.

    Parameters
    ----------
    fit : Fit
        A linear, generalised linear or mixed model.
    level : float, default 0.05
        The most chance that a correct model has any row called an outlier.
    max_rows : int, default 10
        The most outliers to list.

    Returns
    -------
    OutlierTest
        Its `table` has the outliers on the data's index, or else the most extreme row.

    References
    ----------
    Cook and Weisberg (1982). Residuals and Influence in Regression. Chapman and Hall.

    Williams (1987). Generalized linear model diagnostics using the deviance and single case deletions.
    Applied Statistics 36, 181-191.

    Examples
    --------
    >>> from linmod import datasets, lm, outlier_test
    >>> outlier_test(lm("dist ~ speed", datasets.load("cars"))).table.round(4)
        student_resid  p_unadjusted  p_value
    48          3.185        0.0026   0.1285
    """
    model = model_of(fit, "outlier_test")
    if not isinstance(model, RandomEffects):
        require(model, Deviances, "outlier_test")
    check_level(level)
    if isinstance(max_rows, bool) or not (isinstance(max_rows, numbers.Integral) and max_rows > 0):
        raise LinmodError(f"max_rows={described(max_rows)} is not valid; give a positive whole number")
    model.observations.check_in_memory("outlier_test")
    measures = influence(model, False)
    student = measures["student_resid"].to_numpy()
    sizes = np.abs(student)
    df = float(model.df_residual - 1) if model.family.dispersion is None else math.inf
    if df < 1 or not (n := len(sizes) - int(np.isnan(sizes).sum())):
        raise LinmodError("outlier_test needs residuals that are not all 0, with 2 degrees of freedom")
    rows = np.flatnonzero(sizes > statistics.critical_value(1 - level / n, df))
    count = len(rows)
    rows = rows[np.argsort(-sizes[rows], kind="stable")[:max_rows]] if count else np.nanargmax(sizes)[None]
    alone = statistics.wald_test(student[rows], 1.0, df)[1]
    values = np.array([student[rows], alone, np.minimum(alone * n, 1.0)])
    table = labelling.matrix(values.T, measures.index[rows], ("student_resid", "p_unadjusted", "p_value"))
    return OutlierTest(table, float(values[0, 0]), float(values[2, 0]), df, level, count)
