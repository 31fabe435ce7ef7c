"""pandas' categorical and extension arrays as columns."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from linmod.data.arrays.from_arrow import read_arrow
from linmod.data.arrays.from_numpy import (
    read_numpy,
    read_objects,
    read_times,
    with_missing,
)
from linmod.data.values import (
    Column,
    Factor,
    level_label,
    make_factor,
)

# Labels by the identity of an immutable Index of categories, which each entry keeps alive.
_LABELS: dict[int, tuple[pd.Index, tuple[str, ...], bool]] = {}


def read_categorical(values: pd.Categorical) -> Factor:
    dtype = values.dtype
    categories = dtype.categories
    entry = _LABELS.get(id(categories))
    if entry is None:
        labels = tuple(
            map(level_label, categories.to_numpy() if categories.dtype == "f4" else categories.tolist())
        )
        entry = categories, labels, len(set(labels)) == len(labels)
        if len(_LABELS) >= 64:
            _LABELS.clear()
        if len(labels) <= 10_000:
            _LABELS[id(categories)] = entry
    _, labels, distinct = entry
    return (Factor if distinct else make_factor)(values.codes, labels, "category", bool(dtype.ordered))


def read_extension(values: Any) -> Column:
    dtype = values.dtype
    if isinstance(values, pd.arrays.ArrowExtensionArray):
        return read_arrow(values.__arrow_array__())
    if isinstance(values, pd.arrays.NumpyExtensionArray | pd.arrays.SparseArray):
        return read_numpy(np.asarray(values))
    if dtype.kind in "Mm":
        zone = getattr(dtype, "tz", None)
        return read_times(np.asarray(values.tz_convert(None) if zone else values), zone)
    if dtype.kind in "fiub" and hasattr(dtype, "numpy_dtype"):
        missing = values.isna()
        if not missing.any():
            return read_numpy(values.to_numpy(dtype.numpy_dtype))
        if dtype.kind == "f":
            return values.to_numpy(dtype.numpy_dtype, na_value=np.nan)
        return with_missing(
            values.to_numpy(dtype.numpy_dtype, na_value=False if dtype.kind == "b" else 0), missing
        )
    if isinstance(dtype, pd.PeriodDtype | pd.IntervalDtype):
        return read_categorical(pd.Categorical(values))
    return read_objects(np.asarray(values, dtype=object))
