"""Frames of any library behind one interface, which reads only the columns it is asked for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from linmod.data import capsules
from linmod.data.arrays import library_of
from linmod.data.frames.libraries import ArrowSource, Columns, Copied, PandasSource, PolarsSource
from linmod.data.frames.source import Source, check_length, is_scalar
from linmod.data.frames.views import Pinned, SomeRows, gather
from linmod.errors import LinmodError

__all__ = [
    "SMALL",
    "Columns",
    "Copied",
    "PandasSource",
    "Pinned",
    "SomeRows",
    "Source",
    "check_length",
    "gather",
    "is_lazy",
    "open_source",
]


# Data with fewer values than this is copied, so that later edits cannot reach a fit.
SMALL = 100_000
_TINY_ROWS, _TINY_COLUMNS = 2000, 12
_NEVER_EXPORTS = frozenset({np.ndarray, float, int, str, list})
_COPY_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3


def is_lazy(data: Any) -> bool:
    """Whether `data` is a Polars LazyFrame, a PyArrow dataset or a Dask frame."""
    kind = type(data)
    if kind is pd.DataFrame:
        return False
    library, name = library_of(data), kind.__name__
    if library == "pyarrow":
        return name.endswith("Dataset") and hasattr(data, "get_fragments")
    return (library, name) in (("polars", "LazyFrame"), ("dask", "DataFrame"), ("dask_expr", "DataFrame"))


def open_source(data: Any, wanted: Sequence[str] = (), snapshot: bool = False) -> Source:
    """The source for `data`. With `snapshot`, later edits to `data` do not reach it, where that is cheap.

    A dict takes its length from the first of the `wanted` names that it holds.
    """
    if isinstance(data, pd.DataFrame):
        if snapshot and len(data.columns) <= _TINY_COLUMNS and len(data.index) <= _TINY_ROWS:
            return Copied(data)
        deep = snapshot and not _COPY_ON_WRITE and data.size < SMALL
        return PandasSource(data.copy(deep=deep) if snapshot else data, deep or _COPY_ON_WRITE)
    if isinstance(data, Source):
        return data
    if isinstance(data, Mapping | pd.Series):
        return _open_columns({str(name): values for name, values in data.items()}, wanted, snapshot)
    if isinstance(data, np.ndarray) and data.dtype.names:
        return _open_columns({name: data[name] for name in data.dtype.names}, wanted, snapshot)
    if isinstance(data, list) and data and all(isinstance(record, Mapping) for record in data):
        return open_source(pd.DataFrame(data))
    library, name = library_of(data), type(data).__name__
    if library == "polars" and name == "DataFrame":
        return PolarsSource(data.clone() if snapshot else data, data.height)
    if library == "pyarrow" and name in ("Table", "RecordBatch"):
        return ArrowSource(data, data.num_rows)
    if is_lazy(data):
        raise LinmodError(
            f"lazy data (this {name}) is read in batches only by some fitting functions, and without by=; "
            "here, collect it into memory, or go through it batch by batch"
        )
    if capsules.exports_arrow(data):
        return open_source(capsules.read_table(data))
    raise LinmodError(
        f"the data must be a pandas or Polars frame, an Arrow table or a dict of arrays, not a {name}"
        + "; the data comes just after the formula, as in glm('y ~ x', data, 'binomial')" * (name == "str")
    )


def _open_columns(data: dict[str, Any], wanted: Sequence[str], snapshot: bool) -> Columns:
    for name, values in data.items():
        if type(values) not in _NEVER_EXPORTS:
            data[name] = capsules.read_column(values, f"the column {name!r}")
    used = [data[name] for name in wanted if name in data] or list(data.values())
    arrays = [values for values in used if type(values) is not float and not is_scalar(values)]
    n = len(arrays[0]) if arrays else 1
    index = next((values.index for values in arrays if isinstance(values, pd.Series)), None)
    widths = (one.shape[1] if type(one) is np.ndarray and one.ndim == 2 else 1 for one in data.values())
    small = n * sum(widths) < SMALL
    if snapshot:
        for name, values in data.items():
            if isinstance(values, pd.Series):
                data[name] = values.copy(deep=small)
            elif small and isinstance(values, list | np.ndarray | pd.api.extensions.ExtensionArray):
                data[name] = values.copy()
    return Columns(data, n if index is None else len(index), index, snapshot and small)
