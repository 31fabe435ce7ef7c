"""Tests and intervals for functions of the parameters, from their gradients."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from linmod.errors import warn
from linmod.model import statistics
from linmod.model.covariance import Covariance
from linmod.model.protocol import CoefficientTests
from linmod.report.base import Block
from linmod.report.layout import Grid, align_left
from linmod.report.numbers import format_fixed_pvalue, format_number, format_numbers

if TYPE_CHECKING:
    import pandas as pd

    from linmod._native import Floats


@np.errstate(all="ignore")
def wald_columns(
    estimate: Floats,
    directions: Floats,
    covariance: Covariance,
    level: float,
    null: Any = 0.0,
    apart: Floats | None = None,
) -> dict[str, Floats]:
    """The columns of `tidy` with intervals. `directions` are NaN for an estimate that has no error.

    `apart` are independent errors that add to those of the parameters.
    """
    known = np.isfinite(directions).all(axis=1) & np.isfinite(estimate) & bool(covariance.scale > 0)
    std_error = np.full(len(estimate), np.nan)
    df: Any = covariance.df
    std_error[known] = covariance.errors(directions[known])
    if covariance.signs is not None and np.isnan(std_error[known]).any():
        warn(
            f"some variances are negative under this covariance ({covariance.label}), so their errors are NaN"
        )
    if covariance.df_vary:
        df = np.full(len(estimate), np.nan)
        if (tested := std_error > 0).any():
            df[tested] = covariance.degrees(directions[tested])
    if apart is not None:
        std_error = np.hypot(std_error, apart)
    tests = CoefficientTests(estimate, std_error, df)
    columns = tests._replace(estimate=estimate - null, bounds=tests.wald_bounds(level)).columns(
        covariance.df_vary
    )
    return columns | {"estimate": estimate}


def wald_blocks(
    labels: Mapping[str, Sequence[str]], table: pd.DataFrame, covariance: Covariance, level: float
) -> Iterator[Block]:
    """Such columns after some of text, and what is to be said of the covariance."""
    normal = statistics.is_normal(covariance.df) and not covariance.df_vary
    name, tail = "z" if normal else "t", 50 * (1 - level)
    headers = {"estimate": "Estimate", "std_error": "Std. Error", "statistic": name, "df": "df"}
    headers |= {"p_value": f"Pr(>|{name}|)", "lower": f"{tail:.4g} %", "upper": f"{100 - tail:.4g} %"}
    columns = [align_left([header, *texts]) for header, texts in labels.items()]
    for key, header in headers.items():
        if key in table:
            values = table[key].tolist()
            texts = list(map(format_fixed_pvalue, values)) if key == "p_value" else format_numbers(values, 3)
            columns.append([header, *texts])
    yield Grid([""] * len(table), [one[0] for one in columns], [one[1:] for one in columns], line_width=120)
    yield ""
    if not (normal or covariance.df_vary) and covariance.scale > 0:
        yield f"Degrees of freedom: {format_number(covariance.df)}"
    if covariance.note:
        yield covariance.note
