"""Results as pandas objects, made as cheaply as pandas allows: on a small fit, this is most of the time."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from linmod.data import shortcuts

series = shortcuts.series


def coefficient_index(names: tuple[str, ...]) -> pd.Index:
    """The coefficients' names. Fits share the labels, but not the Index's own name."""
    return _columns(names).view()


@lru_cache(maxsize=256)
def _columns(names: tuple[str, ...]) -> pd.Index:
    return pd.Index(names)


def tiled(labels: pd.Index, times: int) -> pd.Index:
    """The labels over and over. Arrow gathers text slowly, so a long run is one piece repeated."""
    pieces = 1 if times * len(labels) < 2000 else 16
    piece = labels.take(np.tile(np.arange(len(labels)), -(-times // pieces)))
    return piece if pieces == 1 else piece.append([piece] * (pieces - 1))[: times * len(labels)]


def _array(labels: pd.Index) -> Any:
    return labels.to_numpy() if isinstance(labels.dtype, np.dtype) else labels.array


def frame(columns: Mapping[str, Any], index: pd.Index | None = None) -> pd.DataFrame:
    """A DataFrame of equally long arrays."""
    arrays = [_array(column) if isinstance(column, pd.Index) else column for column in columns.values()]
    index = pd.RangeIndex(len(arrays[0])) if index is None else index
    plain = all(
        type(array) is np.ndarray or isinstance(array, pd.api.extensions.ExtensionArray) for array in arrays
    )
    return (shortcuts.frame if plain else shortcuts.public_frame)(
        arrays, _columns(tuple(columns)).view(), index
    )


def matrix(values: Any, index: pd.Index, names: tuple[str, ...]) -> pd.DataFrame:
    """A DataFrame that takes over a two-dimensional array."""
    return shortcuts.matrix(values, index, _columns(names).view())


def for_polars(values: Any, names: tuple[str, ...] | None) -> Any:
    """A Polars Series of predictions, or a frame if there are `names`. What is NaN becomes null."""
    import polars as pl

    if names is None:
        return pl.Series("fit", values, nan_to_null=True)
    return pl.DataFrame([pl.Series(name, values[:, j], nan_to_null=True) for j, name in enumerate(names)])
