"""R's ways to print a table of numbers: as a data frame, as coefficients, or as an analysis of variance."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from linmod.report.layout import Grid, NamedVector, align_left
from linmod.report.numbers import format_numbers, format_pvalues, round_to, zapsmall

_STARS = ((0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, "."))
_LEGEND = "Signif. codes:  0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1"


def named_vector(names: Iterable[object], values: Iterable[float], digits: int = 7) -> NamedVector:
    """R's `print` of a named numeric vector."""
    return NamedVector([str(name) for name in names], format_numbers(values, digits))


def frame_grid(frame: pd.DataFrame, digits: int = 7, *, row_names: bool = True) -> Grid:
    """R's `print` of a data frame or matrix: float columns to `digits` digits, any other as its text."""
    columns = [
        format_numbers(column, digits) if column.dtype.kind == "f" else [str(value) for value in column]
        for _, column in frame.items()
    ]
    labels = [str(label) if row_names else "" for label in frame.index]
    return Grid(labels, [str(name) for name in frame.columns], columns)


def _format_jointly(block: NDArray[np.float64], decimals: int, digits: int) -> NDArray[np.object_]:
    texts = format_numbers((round_to(value, decimals) for value in block.ravel().tolist()), digits)
    return np.array(texts, dtype=object).reshape(block.shape)


def _format_values(
    values: NDArray[np.float64], digits: int, estimates: list[int], statistics: list[int]
) -> NDArray[np.object_]:
    """The cells of every column but the p-values."""
    cells = np.empty(values.shape, dtype=object)
    # Estimates and their errors share the decimals that the smallest of them needs.
    sizes = np.abs(values[:, estimates])
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    leading = 1 + math.floor(math.log10(sizes.min())) if sizes.size else 1
    cells[:, estimates] = _format_jointly(values[:, estimates], max(1, digits - leading), digits)
    cells[:, statistics] = _format_jointly(values[:, statistics], _test_digits(digits), digits)
    measures = [j for j in range(values.shape[1]) if j not in statistics]
    for j in measures:
        if j not in estimates:
            cells[:, j] = format_numbers(values[:, j], digits)
    # A value that is not zero never shows as zero.
    lost = [
        (i, j)
        for j in measures
        for i, value in enumerate(values[:, j].tolist())
        if value != 0 and math.isfinite(value) and float(cells[i, j]) == 0
    ]
    for place, text in zip(
        lost, format_numbers((values[at] for at in lost), max(1, digits - 1)), strict=True
    ):
        cells[place] = text
    return cells


def _test_digits(digits: int) -> int:
    return max(1, min(5, digits - 1))


def coefficient_grid(
    labels: Iterable[object],
    headers: Sequence[str],
    values: ArrayLike,
    *,
    digits: int = 5,
    estimates: Sequence[int] = (0, 1),
    statistics: Sequence[int] = (2,),
    nan: str | Sequence[str] = "NA",
) -> Grid:
    """R's `printCoefmat`, with significance stars when the last header is like `Pr(>F)`.

    `estimates` are the positions of the estimate and error columns, and `statistics` those of test
    statistics. `nan` is the text for NaN: one for the whole table, or one for each row.
    """
    numbers = np.asarray(values, dtype=float).reshape(-1, len(headers))
    tested = _has_p_values(headers)
    cells = np.empty(numbers.shape, dtype=object)
    plain = len(headers) - tested
    cells[:, :plain] = _format_values(numbers[:, :plain], digits, list(estimates), list(statistics))
    if tested:
        cells[:, -1] = format_pvalues(numbers[:, -1], _test_digits(digits))
    columns = np.where(np.isnan(numbers), np.array(nan, dtype=object).reshape(-1, 1), cells).T.tolist()
    names = [str(label) for label in labels]
    if not (tested and (numbers[:, -1] < 0.1).any()):
        return Grid(names, headers, columns)
    stars = (next((mark for level, mark in _STARS if p <= level), " ") for p in numbers[:, -1].tolist())
    return Grid(names, [*headers, ""], [*columns, align_left(stars)], _LEGEND)


def _has_p_values(headers: Sequence[str]) -> bool:
    return headers[-1].startswith(("Pr(", "P(>"))


def anova_grid(frame: pd.DataFrame, digits: int = 5) -> Grid:
    """R's `print.anova` of a frame under R's headers (`Df`, `Sum Sq`, `F value`, ...); NaN is left blank."""
    headers = [str(name) for name in frame.columns]
    values = frame.to_numpy(dtype=float, copy=True)
    statistics = [
        j
        for j, name in enumerate(headers)
        if name[1:7] in (" value", " test ") or name in ("F", "Cp", "Chisq")
    ]
    for j in range(len(headers) - _has_p_values(headers)):
        if j not in statistics and not headers[j].endswith("Df"):
            values[:, j] = zapsmall(values[:, j], digits)
    return coefficient_grid(
        frame.index, headers, values, digits=digits, estimates=(), statistics=statistics, nan=""
    )
