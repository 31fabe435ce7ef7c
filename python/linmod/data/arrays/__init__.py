"""One array of any library to a column of ours, without copying what the engine can read in place."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from linmod.data.arrays.from_arrow import read_arrow
from linmod.data.arrays.from_numpy import (
    IN_PLACE,
    factorize,
    plain,
    read_list,
    read_masked,
    read_numpy,
)
from linmod.data.arrays.from_pandas import read_categorical, read_extension
from linmod.data.arrays.from_polars import read_polars
from linmod.data.values import (
    Column,
)
from linmod.errors import LinmodError

__all__ = ["IN_PLACE", "factorize", "is_in_place", "library_of", "plain", "read_array", "read_named"]


def library_of(value: Any) -> str:
    """The top-level package that defines `value`'s type."""
    return type(value).__module__.partition(".")[0]


def is_in_place(values: Any) -> bool:
    """Whether `values` is already a column of numbers that the engine can read."""
    return (
        type(values) is np.ndarray and values.ndim == 1 and values.dtype in IN_PLACE and values.flags.aligned
    )


def read_array(values: Any) -> Column:
    """A NumPy, pandas, Polars or Arrow array, or a list, as a column."""
    if type(values) is np.ndarray:
        return values if is_in_place(values) else read_numpy(values)
    if isinstance(values, pd.Categorical):
        return read_categorical(values)
    if isinstance(values, list | tuple | range):
        return read_list(values)
    if isinstance(values, pd.Series | pd.Index):
        return read_array(values.array)
    if isinstance(values, pd.api.extensions.ExtensionArray):
        return read_extension(values)
    if isinstance(values, np.ma.MaskedArray):
        return read_masked(values)
    library = library_of(values)
    if library == "polars" and hasattr(values, "dtype"):
        return read_polars(values)
    if library == "pyarrow" and hasattr(values, "type"):
        return read_arrow(values)
    return read_numpy(np.asarray(values))


def read_named(values: Any, what: str) -> Column:
    """`read_array`, with `what` named in any error."""
    try:
        return read_array(values)
    except (LinmodError, OverflowError) as error:
        raise LinmodError(f"{what} cannot be used: {error}") from None
