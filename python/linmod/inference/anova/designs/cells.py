"""Observations grouped into the cells of crossed factors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from linmod import _native

if TYPE_CHECKING:
    from linmod._native import Floats


Codes = NDArray[Any]


def number_cells(factors: Sequence[Codes], n: int) -> Codes:
    """Each row's cell, numbered from 0 among the combinations of codes that occur."""
    cell: Codes = factors[0] if factors else np.zeros(n, dtype=np.intp)
    for codes in factors[1:]:
        cell = cell.astype(np.int64) * (int(codes.max()) + 1) + codes
        if cell.max() > 4 * n:
            cell = pd.factorize(cell)[0]
    return _native.number_integers(cell)[0].astype(np.intp)


def cell_moments(y: Floats, cell: Codes, center: str | None = None) -> tuple[Codes, Floats, Floats, Floats]:
    """Each cell's count, one of its values, its mean less that, and the length of its deviations.

    With a `center`, those of the values' distances from their cell's "mean" or "median".
    """
    cells = _native.Groups(cell, int(cell.max()) + 1)
    origins, means, lengths = cells.moments(np.ascontiguousarray(y, np.float64), center).T
    return cells.sizes(), origins, means, lengths


def cell_means(values: Floats, cell: Codes, counts: Codes) -> Floats:
    """The mean of each column of `values` in each cell."""

    def mean(column: Floats) -> Floats:
        rough = np.bincount(cell, column) / counts
        return rough + np.bincount(cell, column - rough[cell]) / counts  # less the running sums' rounding

    return np.column_stack([mean(column) for column in values.T])


def rounding_floor(values: Floats) -> float:
    """The largest sum of squares that could come from the rounding of `values` alone."""
    return float(values.size * (np.finfo(float).eps * np.abs(values).max()) ** 2)
