"""Reading the plain samples that `cor_test` and `shapiro_test` take."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linmod.errors import LinmodError
from linmod.model.statistics import dot

if TYPE_CHECKING:
    from linmod._native import Floats


_NUMBERS = ("floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty")


def ordinary(x: Floats, y: Floats) -> bool:
    """A quick test that fails if either array holds a NaN or an infinity, and may fail for huge numbers."""
    return math.isfinite(dot(x, y))


def read_sample(sample: Any, default_name: str) -> tuple[str, Floats]:
    """A sample's name and its values, with NaN where they are missing."""
    label = getattr(sample, "name", None)
    name = default_name if label in (None, "") else str(label)
    array = sample.values if isinstance(sample, pd.Series) else sample
    if getattr(array, "ndim", None) != 1 and np.ndim(array) != 1:
        raise LinmodError(f"{name} must be one column of numbers, such as a Series, an array or a list")
    if type(array) is np.ndarray and array.dtype.kind in "fiub":
        values = array.astype(float, copy=False)
    else:
        column = sample if isinstance(sample, pd.Series) else pd.Series(sample)
        kind = pd.api.types.infer_dtype(column, skipna=True)
        if kind not in _NUMBERS:
            raise LinmodError(f"{name} must hold numbers, but its values are {kind}")
        values = column.to_numpy(dtype=float, na_value=np.nan)
    if not ordinary(values, values) and (infinite := np.isinf(values)).any():
        row = infinite.argmax()
        raise LinmodError(
            f"{name} is infinite in row {sample.index[row] if isinstance(sample, pd.Series) else row}"
        )
    return name, values


def scaled_deviations(values: Floats) -> tuple[Floats, float]:
    """Deviations from the mean in units in which they can be squared, and their length in those."""
    deviations = values - values[0]
    deviations -= np.add.reduce(deviations) / len(deviations)
    if not 1e-280 < (square := dot(deviations, deviations)) < 1e280:
        deviations /= np.abs(deviations).max() or 1.0
        square = dot(deviations, deviations)
    return deviations, math.sqrt(square)


def unit_deviations(values: Floats) -> Floats | None:
    """Deviations from the mean, scaled to length 1 whatever their magnitude; None if all values are equal."""
    deviations, length = scaled_deviations(values)
    return np.multiply(deviations, 1 / length, out=deviations) if length else None
