"""Levene's test of equal variance in the cells of crossed factors."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from linmod.design import build
from linmod.errors import LinmodError, check_option, lists_keywords
from linmod.inference.anova.designs.cells import Codes, cell_moments, number_cells, rounding_floor
from linmod.inference.anova.sums_of_squares import enter
from linmod.inference.anova.table import TableTest, f_test
from linmod.model.abilities import RandomEffects
from linmod.model.fit import Fit, model_of

if TYPE_CHECKING:
    from linmod._native import Floats


class Levene(NamedTuple):
    """The one-way analysis of absolute deviations."""

    df: int
    df_residual: int
    sum_sq: float
    rss: float
    statistic: float
    p_value: float


def levene(y: Floats, cell: Codes, center: str = "median") -> Levene:
    """Levene's test across the cells that `number_cells` gave."""
    counts, origins, means, lengths = cell_moments(y, cell, center)
    means += origins
    between = enter(np.sqrt(counts)[:, None] * np.column_stack([np.ones(len(means)), means]), [[0]]).rss
    within = float(np.square(lengths).sum())
    # The two deviations of a cell of two are equal, so cells that small leave no error term.
    floor = rounding_floor(y)
    between, within = (ss if ss > floor else 0.0 for ss in (between, within * (counts.max() > 2)))
    df, df_residual = len(counts) - 1, len(y) - len(counts)
    statistic, p_value = f_test(between, df, within / df_residual if within else math.nan, df_residual)
    return Levene(df, df_residual, between, within, float(statistic), float(p_value))


@lists_keywords
def levene_test(
    formula: str | Fit, data: Any = None, *, center: Literal["median", "mean"] = "median"
) -> TableTest:
    """Levene's test that the response has the same variance in every cell, as car's `leveneTest`.

    Parameters
    ----------
    formula : str or Fit
        A formula such as `"y ~ a * b"`, or a fit. Every variable on the right is a grouping, and all are
        crossed.
    data : DataFrame or dict, optional
        The data for a formula.
    center : {"median", "mean"}
        What deviations are taken from. The median gives Brown and Forsythe's form.

    Returns
    -------
    TableTest
        The F test's `statistic`, `df` and `p_value`.

    References
    ----------
    Brown, M. B. and Forsythe, A. B. (1974). "Robust tests for the equality of variances". *Journal of
    the American Statistical Association* 69, 364-367.

    Examples
    --------
    >>> from linmod import datasets, levene_test
    >>> round(levene_test("mpg ~ cyl", datasets.load("mtcars")).p_value, 4)
    0.0094
    """
    check_option("center", center, ("median", "mean"))
    if isinstance(formula, str):
        frame = build(formula, data)
        if max((len(term.variables) for term in frame.spec.terms), default=0) < len(frame.spec.variables):
            raise LinmodError("levene_test compares the cells of all its groupings, so join them with '*'")
    elif data is None and isinstance(formula, Fit):
        if isinstance(model_of(formula, "levene_test"), RandomEffects):
            raise LinmodError(
                "levene_test needs independent rows, which a mixed model's are not; use fit.check()"
            )
        frame = formula.model.observations.frame("levene_test")
    else:
        raise LinmodError("levene_test takes a formula such as 'y ~ group' with its data, or a fit alone")
    variables = frame.spec.variables
    if frame.y is None or not variables:
        raise LinmodError(
            f"levene_test needs a response and groups, as in 'y ~ group'; got {frame.spec.formula!r}"
        )
    rows = slice(None) if frame.rows is None else frame.rows
    used = slice(None) if frame.weights is None else frame.weights[rows] > 0
    y = frame.y[rows][used]
    factors = []
    for label, variable in variables.items():
        values = frame.values(label)[used]
        if values.ndim > 1:
            raise LinmodError(f"levene_test compares groups, and {label} is not a grouping")
        factors.append(values if variable.levels else pd.factorize(values)[0])
    test = levene(y, number_cells(factors, len(y)), center)
    if not test.df or not test.rss:
        reason = "the deviations do not vary within any of them" if test.df else "there is only one"
        raise LinmodError(
            f"levene_test cannot compare the groups of {' and '.join(variables)}, as {reason}; "
            "it needs two or more groups, some with three or more rows"
        )
    table = pd.DataFrame(
        {
            "df": [test.df, test.df_residual],
            "statistic": [test.statistic, math.nan],
            "p_value": [test.p_value, math.nan],
        },
        ["group", "Residuals"],
        dtype=float,
    )
    return TableTest(
        table,
        f"Levene's Test for Homogeneity of Variance (center = {center})",
        {"df": "Df", "statistic": "F value", "p_value": "Pr(>F)"},
        ["group", ""],
        statistic=test.statistic,
        df=(test.df, test.df_residual),
        p_value=test.p_value,
    )
