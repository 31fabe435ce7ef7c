"""pandas' private calls that save most of a small fit's time, each beside the public call that it stands for.

A shortcut is taken only if, when tried at import, it gives what the public call does.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import pandas as pd


def choose(private: Callable[..., Any], public: Callable[..., Any], *sample: Any) -> Callable[..., Any]:
    """`private` if it agrees with `public` on the arguments `sample`, with no warning; otherwise `public`."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            agrees = _contents(private(*sample)) == _contents(public(*sample))
    except Exception:  # a private call may change in any way
        return public
    return private if agrees else public


def _contents(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_contents, value))
    if isinstance(value, pd.DataFrame):
        return type(value), [_contents(column) for _, column in value.items()]
    if isinstance(value, pd.Series):
        return type(value), value.name, value.index.tolist(), _contents(value.array)
    return type(value), value.dtype, value.tolist()


def public_column(data: pd.DataFrame, position: int) -> Any:
    """A column's own array."""
    column = data.iloc[:, position]
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def public_arrays(data: pd.DataFrame, copy: bool = True) -> list[Any]:
    """Each column's array, or a copy of it."""
    arrays = [public_column(data, position) for position in range(len(data.columns))]
    return [array.copy() for array in arrays] if copy else arrays


def public_series(values: Any, index: pd.Index) -> pd.Series:
    """A Series that takes over an array."""
    return pd.Series(values, index, copy=False)


def public_matrix(values: Any, index: pd.Index, names: pd.Index) -> pd.DataFrame:
    """A DataFrame that takes over a two-dimensional array."""
    return pd.DataFrame(values, index, names, copy=False)


def public_frame(columns: list[Any], names: pd.Index, index: pd.Index) -> pd.DataFrame:
    """A DataFrame of equally long arrays."""
    return pd.DataFrame(dict(zip(names, columns, strict=True)), index, copy=False)


def public_categories(places: Any, dtype: pd.CategoricalDtype) -> pd.Index:
    """The categories at these positions, which take the type that pandas would store them in."""
    return pd.CategoricalIndex(pd.Categorical.from_codes(places, dtype=dtype, validate=False))


def _private_categories(places: Any, dtype: pd.CategoricalDtype) -> pd.Index:
    return pd.CategoricalIndex._simple_new(pd.Categorical._simple_new(places, dtype))


def _private_arrays(data: pd.DataFrame, copy: bool = True) -> list[Any]:
    found: list[Any] = [None] * len(data.columns)
    for block in data._mgr.blocks:
        values = block.values.copy() if copy else block.values
        for row, position in enumerate(block.mgr_locs.as_array.tolist()):
            found[position] = values[row] if values.ndim == 2 else values
    return found


@cache
def _internals() -> tuple[Any, ...]:
    """The classes of a Series' manager, a frame's manager, a block of numbers and a block's place."""
    manager = public_matrix(_SQUARE, _LABELS, _LABELS)._mgr
    (block,) = manager.blocks
    return type(public_series(_ARRAYS[0], _LABELS)._mgr), type(manager), type(block), type(block.mgr_locs)


def _private_matrix(values: Any, index: pd.Index, names: pd.Index) -> pd.DataFrame:
    if type(values) is not np.ndarray or values.dtype.char != "d" or not values.size:
        return public_matrix(values, index, names)
    _, several, block, place = _internals()
    manager = several((block(values.T, place(slice(0, values.shape[1])), 2),), [names, index], False)
    return pd.DataFrame._from_mgr(manager, manager.axes)


def _private_series(values: Any, index: pd.Index) -> pd.Series:
    single, _, block, place = _internals()
    if type(values) is np.ndarray and values.dtype.char == "d":
        manager = single(block(values, place(slice(0, len(values))), 1), index)
    else:
        manager = single.from_array(values, index)
    made = pd.Series._from_mgr(manager, manager.axes)
    object.__setattr__(made, "_name", None)
    return made


def _private_frame(columns: list[Any], names: pd.Index, index: pd.Index) -> pd.DataFrame:
    return pd.DataFrame._from_arrays(columns, names, index, verify_integrity=False)


_ARRAYS, _LABELS = [np.array([0.5, 1.5]), np.array([2, 3])], pd.Index([7, 4])
_SQUARE = np.array([[0.5, 1.5], [2.5, 3.5]])
_private_column: Any = getattr(pd.DataFrame, "_get_column_array", None)
column = choose(_private_column, public_column, public_frame(_ARRAYS, _LABELS, _LABELS), 1)
_MIXED = pd.DataFrame({0: _ARRAYS[0], 1: pd.array([2, 3]), 2: -_ARRAYS[0]})
arrays = choose(_private_arrays, public_arrays, _MIXED)
categories = choose(
    _private_categories, public_categories, np.array([1, 0], "i1"), pd.CategoricalDtype(_LABELS)
)
series = choose(_private_series, public_series, _ARRAYS[0], _LABELS)
matrix = choose(_private_matrix, public_matrix, _SQUARE, _LABELS, _LABELS[::-1])
frame = choose(_private_frame, public_frame, _ARRAYS, _LABELS, _LABELS)
