"""Tables of marginal means and their comparisons, in the layout of R's emmeans."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import pandas as pd

from linmod.report.base import Block
from linmod.report.layout import Grid, align_left, display_width, pad
from linmod.report.numbers import format_fixed_pvalue, format_numbers, round_to, signif, zapsmall

# Contrasts with their intervals need more than a console's usual 80 columns.
WIDTH = 120


def _digits(estimate: Any, std_error: Any) -> int:
    """From 3 to 7 digits: enough to tell apart the ends of the relatively narrowest interval."""
    known = (std_error > 0) & np.isfinite(std_error) & np.isfinite(estimate)
    narrowness = ((np.abs(estimate[known]) + 2 * std_error[known]) / (4 * std_error[known])).max(initial=1.0)
    return min(7, max(3, round(1.51 + math.log10(narrowness))))


def _numbers(name: str, values: list[float], digits: int) -> list[str]:
    if name == "p.value":
        return list(map(format_fixed_pvalue, values))
    if name.endswith(("t.ratio", "z.ratio")):
        return ["NA" if math.isnan(value) else f"{round_to(value, 3) + 0.0:.3f}" for value in values]
    values = values if np.isinf(values).any() else zapsmall(values)
    return format_numbers([signif(value, 3) for value in values] if name == "SE" else values, digits)


def _levels(values: pd.Index, digits: int, numeric: bool) -> tuple[list[str], bool]:
    """A predictor's values as text, and whether they are aligned as numbers."""
    if values.dtype.kind in "iuf":
        return format_numbers(values, digits), True
    texts = [str(value).upper() if isinstance(value, bool) else str(value) for value in values]
    numeric = numeric and not np.isnan(pd.to_numeric(texts, errors="coerce")).any()
    return texts, numeric or set(texts) <= {"FALSE", "TRUE"}


def means_grids(table: pd.DataFrame, by: int, from_numbers: Collection[str]) -> Iterator[Block]:
    """One grid for each combination of the last `by` levels of the index, all to the same widths.

    The first column is the estimate. Factors that were made `from_numbers` are aligned as numbers.
    """
    digits = _digits(table.iloc[:, 0].to_numpy(), table["SE"].to_numpy())
    names = [str(name) for name in table.index.names]
    levels = [
        _levels(table.index.get_level_values(i), digits, name in from_numbers) for i, name in enumerate(names)
    ]
    shown = len(names) - by
    columns = [
        [name, *texts] if numeric else align_left([name, *texts])
        for name, (texts, numeric) in zip(names[:shown], levels, strict=False)
    ]
    numbers = [[str(name), *_numbers(str(name), values.tolist(), digits)] for name, values in table.items()]
    numbers[0] = ["nonEst" if text.strip() == "NA" else text for text in numbers[0]]
    columns += numbers
    widths = [max(map(display_width, column)) for column in columns]
    columns = [[pad(text, width) for text in column] for column, width in zip(columns, widths, strict=True)]

    groups: dict[str, list[int]] = {}
    for row in range(len(table)):
        parts = (f"{names[i]} = {levels[i][0][row]}" for i in range(shown, len(names)))
        groups.setdefault(", ".join(parts), []).append(row + 1)
    for i, (title, rows) in enumerate(groups.items()):
        if by:
            yield "\n" * (i > 0) + f"{title}:"
        yield Grid(
            [""] * len(rows),
            [column[0] for column in columns],
            [[c[row] for row in rows] for c in columns],
            line_width=WIDTH,
        )
