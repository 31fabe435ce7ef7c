"""Results as pandas objects, made as cheaply as pandas allows: on a small fit, this is most of the time."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

import pandas as pd

from linmod.design import Spec

_INDEXES: WeakKeyDictionary[Spec, pd.Index] = WeakKeyDictionary()


def coefficient_index(spec: Spec) -> pd.Index:
    """The coefficients' names. Fits of one design share the labels, but not the Index's own name."""
    if (index := _INDEXES.get(spec)) is None:
        index = _INDEXES[spec] = pd.Index(spec.names)
    return index.view()


def series(values: Any, index: pd.Index) -> pd.Series:
    """A Series that takes over `values`."""
    return pd.Series(values, index, copy=False)


def frame(columns: Mapping[str, Any], index: pd.Index | None = None) -> pd.DataFrame:
    """A DataFrame that takes over `columns`."""
    return pd.DataFrame(columns, index, copy=False)
