"""Adding a constant column."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, overload

import numpy as np
import pandas as pd

from linmod.data.masks import unmasked
from linmod.errors import LinmodError, check_option
from linmod.statsmodels.unsupported import missing_from

__getattr__ = missing_from(__name__)
_HasConstant = Literal["skip", "add", "raise"]


def _is_constant(column: Any) -> bool:
    if column.dtype.kind not in "fiub" or not len(column):
        return False
    values = column if isinstance(column, np.ndarray) else column.to_numpy(float, na_value=np.nan)
    return bool(values[0] == values[-1] != 0 and (values == values[0]).all())


@overload
def add_constant(
    data: np.ndarray | Sequence[Any], prepend: bool = ..., has_constant: _HasConstant = ...
) -> np.ndarray: ...
@overload
def add_constant(
    data: pd.Series | pd.DataFrame, prepend: bool = ..., has_constant: _HasConstant = ...
) -> pd.DataFrame: ...
def add_constant(
    data: Any, prepend: bool = True, has_constant: _HasConstant = "skip"
) -> np.ndarray | pd.DataFrame:
    """`data` with a column of ones, named "const" in a DataFrame, at the front or else at the end.

    If some column is constant already, `has_constant` says whether to "skip", "add" or "raise".
    """
    check_option("has_constant", has_constant, ("skip", "add", "raise"))
    if isinstance(data, pd.Series | pd.DataFrame):
        table = pd.DataFrame(data)
        columns: Any = table.items()
    else:
        table = np.asarray(unmasked(data))
        if table.ndim not in (1, 2):
            raise LinmodError(f"add_constant needs a vector or a matrix, not an array of shape {table.shape}")
        table = table[:, None] if table.ndim == 1 else table
        columns = enumerate(table.T)
    for name, column in columns if has_constant != "add" else ():
        if _is_constant(column):
            if has_constant == "raise":
                raise LinmodError(f"the column {name!r} is constant already")
            return table
    if isinstance(table, np.ndarray):
        parts = [np.ones(len(table)), table]
        return np.column_stack(parts if prepend else parts[::-1])
    parts = [pd.Series(1.0, table.index, name="const"), table]
    return pd.concat(parts if prepend else parts[::-1], axis=1)
