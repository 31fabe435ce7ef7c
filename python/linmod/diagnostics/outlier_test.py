"""Bonferroni's test of the largest studentised residuals."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from linmod.errors import LinmodError, check_level, described, lists_keywords
from linmod.model import labelling, statistics
from linmod.model.abilities import Deviances, RandomEffects, require
from linmod.model.fit import Fit, model_of
from linmod.model.rows import FittedRows
from linmod.report.base import Block, Report
from linmod.report.layout import Grid
from linmod.report.numbers import format_numbers

if TYPE_CHECKING:
    from linmod._native import Floats, Rows


@dataclass(repr=False, eq=False)
class OutlierTest(Report):
    """The result of `outlier_test`.

    Attributes
    ----------
    statistic, p_value : float
        The most extreme row's studentised residual, and Bonferroni's p-value for it.
    df : float
        The degrees of freedom of a studentised residual; infinite where the dispersion is known.
    level : float
        The significance level.
    count : int
        How many rows are outliers, which may be more than `table` holds.
    """

    statistic: float
    p_value: float
    df: float
    level: float
    count: int
    _values: Floats
    _index: pd.Index
    _places: Rows

    @cached_property
    def table(self) -> pd.DataFrame:
        """The outliers, the worst first, or else the one most extreme row.

        The columns are `student_resid`, the row's own `p_unadjusted`, and Bonferroni's `p_value`.
        """
        names = ("student_resid", "p_unadjusted", "p_value")
        return labelling.matrix(self._values, self._index[self._places], names)

    def _blocks(self) -> Iterator[Block]:
        if not self.count:
            yield f"No studentized residual has a Bonferroni p < {self.level:g}. The largest:"
        columns = [format_numbers(own, d) for own, d in zip(self.table.to_numpy().T, (7, 5, 5), strict=True)]
        yield Grid(
            list(map(str, self.table.index)), ["rstudent", "unadjusted p-value", "Bonferroni p"], columns
        )
        if self.count > len(self.table):
            yield f"and {self.count - len(self.table):,} more"


@np.errstate(all="ignore")
def _studentised(model: Deviances | RandomEffects, rows: FittedRows) -> Floats:
    """The `student_resid` of `influence` alone, which takes a fraction of the time of all its columns."""
    hat, deviance = rows.active(rows.leverage), rows.active(rows.deviance_residuals)
    left = 1 - hat
    left[left == 0] = np.nan  # a row of leverage 1 has no residual to judge
    # How far the scaled deviance falls without the row.
    fall = standard = np.square(deviance / model.scale) / left
    if not model.family.is_normal:
        fall = standard * left + np.square(rows.active(rows.pearson_residuals) / model.scale) * hat / left
    if model.family.name not in ("binomial", "poisson"):
        without, df = model.scaled_deviance - standard, model.nobs - model.rank - 1
        without[without < 1e-13 * model.scaled_deviance] = 0
        fall = fall * (df if df > 0 else np.nan) / without
    return np.copysign(np.sqrt(fall), deviance)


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
    given = model_of(fit, "outlier_test")
    model = given if isinstance(given, RandomEffects) else require(given, Deviances, "outlier_test")
    check_level(level)
    if isinstance(max_rows, bool) or not (isinstance(max_rows, int | np.integer) and max_rows > 0):
        raise LinmodError(f"max_rows={described(max_rows)} is not valid; give a positive whole number")
    rows = model.rows("outlier_test")
    student = _studentised(model, rows)
    sizes = np.abs(student)
    df = float(model.df_residual - 1) if model.family.dispersion is None else math.inf
    if df < 1 or not (n := int(np.count_nonzero(sizes >= 0))):
        raise LinmodError("outlier_test needs residuals that are not all 0, with 2 degrees of freedom")
    from scipy.special import stdtr

    worst = np.fmax(sizes, -1).argmax(0, keepdims=True)
    alone, count = 2 * stdtr(df, -sizes[worst]), 0
    if alone[0] * n < level:
        beyond = np.flatnonzero(sizes >= min(sizes[worst[0]], statistics.critical_value(1 - level / n, df)))
        worst, count = beyond[np.argsort(-sizes[beyond], kind="stable")[:max_rows]], len(beyond)
        alone = 2 * stdtr(df, -sizes[worst])
    values = np.array([student[worst], alone, np.minimum(alone * n, 1.0)]).T
    places = worst if rows.positions is None else rows.positions[worst]
    return OutlierTest(
        float(values[0, 0]), float(values[0, 2]), df, level, count, values, rows.frame.index, places
    )
