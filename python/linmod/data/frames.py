"""Frames of any library behind one interface, which reads only the columns it is asked for."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from linmod.data import capsules, shortcuts
from linmod.data.arrays import IN_PLACE, library_of, read_named
from linmod.data.keys import Key, read_key
from linmod.data.text import listing, suggestion
from linmod.data.values import Array, Column, length_of
from linmod.errors import LinmodError

# Data with fewer values than this is copied, so that later edits cannot reach a fit.
SMALL = 100_000
_TINY_ROWS, _TINY_COLUMNS = 2000, 12
_NEVER_EXPORTS = frozenset({np.ndarray, float, int, str, list})
_COPY_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3


class Source:
    """The user's data: named columns of `n` rows."""

    reduced = False
    """Whether this is what pickling left: only the columns that a fit used."""
    labelled = True
    """Whether `index` is the data's own, so that a Series in another order can be matched to it."""

    def __init__(self, data: Any, n: int, isolated: bool = True) -> None:
        self.data, self.n = data, n
        # Whether the user's ordinary edits cannot reach `data`.
        self.isolated = isolated

    def names(self) -> list[str]:
        """Every column's name, as text."""
        raise NotImplementedError

    def raw(self, name: str) -> Any:
        """A column as its library holds it, or None if there is none of that name."""
        raise NotImplementedError

    @property
    def index(self) -> pd.Index:
        """The rows' labels."""
        return pd.RangeIndex(self.n)

    def row_name(self, position: int) -> str:
        """A row as a message names it: by its label, and by its position too where they differ."""
        label = self.index[position : position + 1].tolist()[0]
        if isinstance(label, int) and label == position:
            return f"row {position}"
        return f"row {label if isinstance(label, int | tuple) else str(label)!r} (position {position})"

    def row_names(self, positions: Array) -> str:
        """Some rows as a message names them: the first, and how many more."""
        return self.row_name(int(positions[0])) + f" and {len(positions) - 1:,} more" * (len(positions) > 1)

    @cached_property
    def numbered(self) -> int | None:
        """The number of rows if the data's index is 0, 1, 2, ..., which any longer Series also matches."""
        return self.n if self.index.equals(pd.RangeIndex(self.n)) else None

    def unknown(self, name: str, others: Sequence[str] = ()) -> LinmodError:
        """The error for a column that is not there."""
        names = self.names()
        hint = suggestion(name, [*names, *others])
        if self.reduced:
            hint = "; a fit that was pickled keeps only the columns it used, so pass the data again"
        elif name in self.index.names:
            hint = "; it is in the index, which data.reset_index() turns into columns"
        elif padded := [found for found in names if found != name and found.strip() == name]:
            hint = f"; the name {padded[0]!r} has spaces around it, which data.columns.str.strip() removes"
        elif joined := [found for found in names if _is_joined(found, name)]:
            hint = f"; the column {joined[0][:80]!r} looks like several, read with the wrong separator"
        return LinmodError(
            f"the data has no column {name!r}" + (hint or f"; it has {listing(names, 12) or 'none'}")
        )

    def column(self, name: str) -> Column | None:
        """A column in our own terms, or None if there is none of that name."""
        raw = self.raw(name)
        if type(raw) is np.ndarray and raw.ndim == 1 and raw.dtype in IN_PLACE and raw.flags.aligned:
            return raw  # the usual case, where two more calls would show in the time of one row's prediction
        return None if raw is None else read_named(raw, f"the column {name!r}")

    def aligned(self, values: Any, what: str) -> Any:
        """A column's name, an array or a Series, as an array of some library in the order of the rows."""
        if isinstance(values, str):
            if (raw := self.raw(values)) is None:
                raise LinmodError(f"{what}: {self.unknown(values)}")
            return raw
        if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
            values = values.iloc[:, 0]
        if isinstance(values, pd.Series):
            return _match_index(values, self, what)
        if type(values) is not np.ndarray:
            values = capsules.read_column(values, what)
        if _is_scalar(values) or isinstance(values, Mapping | set):
            raise LinmodError(f"{what} must be a column's name or an array, not a {type(values).__name__}")
        self._check_length(values, what)
        return values

    def _check_length(self, values: Any, what: str) -> None:
        if len(values) != self.n:
            raise LinmodError(f"{what} has {len(values):,} values, but the data has {self.n:,} rows")

    def key(self, values: Any, what: str, keep: Array | None = None) -> Key:
        """A column's groups among the rows to `keep`, sorted or in category order, in its own type."""
        return read_key(self.aligned(values, what), what, keep)


class PandasSource(Source):
    """A pandas frame, whose columns can also be read by position."""

    def __init__(self, data: pd.DataFrame, isolated: bool) -> None:
        self.data, self.isolated, self.labels, self._index = data, isolated, data.columns, data.index
        self.n = len(self._index)

    def names(self) -> list[str]:
        return [str(name) for name in self.labels.tolist()]

    def at(self, position: int) -> Any:
        return shortcuts.column(self.data, position)

    def raw(self, name: str) -> Any:
        columns = self.labels
        try:
            position = columns.get_loc(name)
        except (KeyError, TypeError, ValueError):
            if columns.inferred_type == "string" or name not in (names := self.names()):
                return None
            position = names.index(name) if names.count(name) == 1 else None
        if not isinstance(position, (int, np.integer)):
            if isinstance(columns, pd.MultiIndex):
                raise LinmodError(f"{name!r} heads a group of columns; flatten the column labels first")
            raise _ambiguous(name)
        return self.at(int(position))

    @property
    def index(self) -> pd.Index:
        return self._index


class Copied(PandasSource):
    """A private copy of a tiny pandas frame's arrays, which is quicker to make than pandas' shallow copy."""

    def __init__(self, data: pd.DataFrame) -> None:
        super().__init__(data, isolated=True)
        self.data = [shortcuts.column(data, j).copy() for j in range(len(self.labels))]

    def at(self, position: int) -> Any:
        return self.data[position]


class _Polars(Source):
    labelled = False

    def names(self) -> list[str]:
        return list(self.data.columns)

    def raw(self, name: str) -> Any:
        return self.data.get_column(name, default=None)


class _Arrow(Source):
    labelled = False

    def names(self) -> list[str]:
        return list(self.data.schema.names)

    def raw(self, name: str) -> Any:
        positions = self.data.schema.get_all_field_indices(name)
        if len(positions) > 1:
            raise _ambiguous(name)
        return self.data.column(positions[0]) if positions else None


class Columns(Source):
    """A dict of arrays. A scalar stands for the same value in every row."""

    def __init__(
        self, data: dict[str, Any], n: int, index: pd.Index | None = None, isolated: bool = False
    ) -> None:
        self.data, self.n, self._index, self.isolated = data, n, index, isolated
        self.labelled = index is not None

    def names(self) -> list[str]:
        return list(self.data)

    def raw(self, name: str) -> Any:
        if name not in self.data:
            return None
        values = self.data[name]
        if type(values) is np.ndarray and values.shape == (self.n,):
            return values
        if type(values) is float or type(values) is int:
            return np.array([values] * self.n)
        if _is_scalar(values):
            return values.repeat(self.n) if isinstance(values, np.ndarray) else [values] * self.n
        what = f"the column {name!r}"
        if isinstance(values, Mapping | set):
            raise LinmodError(f"{what} must be an array or a list, not a {type(values).__name__}")
        self._check_length(values, what)  # alignment alone would silently cut a longer Series
        return self.aligned(values, what)

    @property
    def index(self) -> pd.Index:
        return pd.RangeIndex(self.n) if self._index is None else self._index


class Pinned(Source):
    """A source that the user can still edit, with private copies of some of its columns."""

    def __init__(self, source: Source, copies: dict[str, Any]) -> None:
        super().__init__(source, source.n, isolated=False)
        self.copies, self.reduced, self.labelled = copies, source.reduced, source.labelled

    def names(self) -> list[str]:
        return self.data.names()

    def raw(self, name: str) -> Any:
        return self.copies[name] if name in self.copies else self.data.raw(name)

    @property
    def index(self) -> pd.Index:
        return self.data.index

    @cached_property
    def numbered(self) -> int | None:
        return self.data.numbered


def _ambiguous(name: str) -> LinmodError:
    return LinmodError(f"the data has more than one column named {name!r}")


def _is_joined(header: str, name: str) -> bool:
    return name in (part.strip(' "') for part in re.split(r"[;\t|,]", header))


def _is_scalar(value: Any) -> bool:
    return isinstance(value, str | bytes) or not hasattr(value, "__len__") or getattr(value, "ndim", 1) == 0


def _positions(own: pd.Index, source: Source) -> Array | str:
    """Where each of the source's rows is among the labels `own`, or why that cannot be told."""
    index = source.index
    if not source.labelled:
        return f"is not 0 to {source.n - 1:,} in order, and the data has no index of its own"
    if (count := source.numbered) is not None and len(own) > count:
        return (
            f"has {len(own):,} labels, while the data's just counts its {count:,} rows, as after "
            "reset_index(), so equal labels need not be the same row"
        )
    if not own.is_unique or getattr(own, "is_overlapping", False):
        return "repeats labels"
    if own.nlevels != index.nlevels:
        return f"has {own.nlevels} level(s), where the data's has {index.nlevels}"
    positions = own.get_indexer(index)
    return f"lacks {listing(index[positions < 0], 3)}" if (positions < 0).any() else positions


def _match_index(values: pd.Series, source: Source, what: str) -> Any:
    if not values.index.equals(source.index):
        if isinstance(positions := _positions(values.index, source), str):
            raise LinmodError(
                f"{what} is a Series that cannot be aligned with the data, as its index {positions}; "
                "to match rows by position, pass .to_numpy()"
            )
        values = values.iloc[positions]
    return values.to_numpy() if isinstance(values.dtype, np.dtype) else values.array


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
        return _Polars(data.clone() if snapshot else data, data.height)
    if library == "pyarrow" and name in ("Table", "RecordBatch"):
        return _Arrow(data, data.num_rows)
    if is_lazy(data):
        raise LinmodError(
            f"lazy data (this {name}) is read in batches only by lm and glm, and without by=; "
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
    arrays = [values for values in used if type(values) is not float and not _is_scalar(values)]
    n = len(arrays[0]) if arrays else 1
    index = next((values.index for values in arrays if isinstance(values, pd.Series)), None)
    small = n * len(data) < SMALL
    if snapshot:
        for name, values in data.items():
            if isinstance(values, pd.Series):
                data[name] = values.copy(deep=small)
            elif small and isinstance(values, list | np.ndarray | pd.api.extensions.ExtensionArray):
                data[name] = values.copy()
    return Columns(data, n if index is None else len(index), index, snapshot and small)


def check_length(column: Column, n: int) -> Column:
    """`column`, if it has `n` rows."""
    if length_of(column) != n:
        raise LinmodError(f"it has {length_of(column):,} values, but the data has {n:,} rows")
    return column


class SomeRows(Source):
    """Some rows of another source, gathered when a column is asked for."""

    def __init__(self, source: Source, rows: Array) -> None:
        super().__init__(source, len(rows), source.isolated)
        self.rows, self.reduced = rows, source.reduced

    def names(self) -> list[str]:
        return self.data.names()

    def raw(self, name: str) -> Any:
        column = self.data.raw(name)
        return None if column is None else gather(column, self.rows)

    @cached_property
    def index(self) -> pd.Index:
        return self.data.index.take(self.rows)

    @cached_property
    def numbered(self) -> int | None:
        return self.data.numbered


def gather(column: Any, rows: Array) -> Any:
    """Some rows of an array of any library."""
    if isinstance(column, list | tuple | range):
        return [column[row] for row in rows.tolist()]
    return (
        column[rows] if isinstance(column, np.ndarray) or not hasattr(column, "take") else column.take(rows)
    )
