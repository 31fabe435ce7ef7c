"""Reading the plain samples that `cor_test` and `shapiro_test` take."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from linmod.errors import LinmodError

_NUMBERS = ("floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty")


def read_sample(sample: Any, default_name: str) -> tuple[str, NDArray[np.float64]]:
    """A sample's name and its values, with NaN where they are missing."""
    label = getattr(sample, "name", None)
    name = default_name if label in (None, "") else str(label)
    if np.ndim(sample) != 1:
        raise LinmodError(f"{name} must be one column of numbers, such as a Series, an array or a list")
    array = sample.values if isinstance(sample, pd.Series) else sample
    if type(array) is np.ndarray and array.dtype.kind in "fiub":
        values = array.astype(float, copy=False)
    else:
        column = sample if isinstance(sample, pd.Series) else pd.Series(sample)
        kind = pd.api.types.infer_dtype(column, skipna=True)
        if kind not in _NUMBERS:
            raise LinmodError(f"{name} must hold numbers, but its values are {kind}")
        values = column.to_numpy(dtype=float, na_value=np.nan)
    infinite = np.isinf(values)
    if infinite.any():
        row = infinite.argmax()
        raise LinmodError(
            f"{name} is infinite in row {sample.index[row] if isinstance(sample, pd.Series) else row}"
        )
    return name, values


def unit_deviations(values: NDArray[np.float64]) -> NDArray[np.float64] | None:
    """Deviations from the mean, scaled to length 1 whatever their magnitude; None if all values are equal."""
    low, high = values.min(), values.max()
    if low == high:
        return None
    deviations = values - low
    deviations /= high - low
    deviations -= deviations.mean()
    deviations /= np.sqrt(deviations @ deviations)
    return deviations
