"""Results as pandas objects, made as cheaply as pandas allows: on a small fit, this is most of the time."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from linmod.design import Spec

_INDEXES: WeakKeyDictionary[Spec, pd.Index] = WeakKeyDictionary()


def coefficient_index(spec: Spec, names: tuple[str, ...] | None = None) -> pd.Index:
    """The coefficients' names. Fits of one design share the labels, but not the Index's own name."""
    if names is not None and names is not spec.names:
        return _columns(names).view()
    if (index := _INDEXES.get(spec)) is None:
        index = _INDEXES[spec] = pd.Index(spec.names)
    return index.view()


@lru_cache(maxsize=256)
def _columns(names: tuple[str, ...]) -> pd.Index:
    return pd.Index(names)


def _public_series(values: Any, index: pd.Index) -> pd.Series:
    return pd.Series(values, index, copy=False)


def _unchecked_series(values: Any, index: pd.Index) -> pd.Series:
    manager = _MANAGER.from_array(values, index)
    made = pd.Series._from_mgr(manager, manager.axes)
    object.__setattr__(made, "_name", None)
    return made


def _public_frame(columns: list[Any], names: pd.Index, index: pd.Index) -> pd.DataFrame:
    return pd.DataFrame(dict(zip(names, columns, strict=True)), index, copy=False)


def _unchecked_frame(columns: list[Any], names: pd.Index, index: pd.Index) -> pd.DataFrame:
    return pd.DataFrame._from_arrays(columns, names, index, verify_integrity=False)


# pandas' own constructors for values that need no checking take a third of the time. They are private, so
# they are used only under the major versions that the tests cover.
_KNOWN = pd.__version__.startswith(("2.", "3."))
_MANAGER: Any = type(pd.Series([0.0])._mgr) if _KNOWN else None
series = _unchecked_series if _KNOWN else _public_series
_frame = _unchecked_frame if _KNOWN else _public_frame


def frame(columns: Mapping[str, Any], index: pd.Index | None = None) -> pd.DataFrame:
    """A DataFrame of equally long arrays."""
    arrays = list(columns.values())
    index = pd.RangeIndex(len(arrays[0])) if index is None else index
    plain = all(
        type(array) is np.ndarray or isinstance(array, pd.api.extensions.ExtensionArray) for array in arrays
    )
    return (_frame if plain else _public_frame)(arrays, _columns(tuple(columns)).view(), index)


def matrix(values: Any, index: pd.Index, names: tuple[str, ...]) -> pd.DataFrame:
    """A DataFrame that takes over a two-dimensional array."""
    return pd.DataFrame(values, index, _columns(names).view(), copy=False)


def for_polars(values: Any, names: tuple[str, ...] | None) -> Any:
    """A Polars Series of predictions, or a frame if there are `names`. What is NaN becomes null."""
    import polars as pl

    if names is None:
        return pl.Series("fit", values, nan_to_null=True)
    return pl.DataFrame([pl.Series(name, values[:, j], nan_to_null=True) for j, name in enumerate(names)])
