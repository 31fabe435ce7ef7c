"""Masked arrays, for code that goes on to convert its argument with NumPy."""

from typing import Any

import numpy as np


def unmasked(values: Any) -> Any:
    """A masked array as a plain one with missing values, since `np.asarray` would show what is masked."""
    if not isinstance(values, np.ma.MaskedArray):
        return values
    if not (mask := np.ma.getmaskarray(values)).any():
        return values.data
    return np.where(mask, np.nan, values.data if values.dtype.kind in "fiub" else values.data.astype(object))
