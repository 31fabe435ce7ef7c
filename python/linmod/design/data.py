"""Frames of any library behind one interface, which reads only the columns it is asked for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from linmod.design.arrays import library_of, read_array
from linmod.design.text import listing, suggestion
from linmod.design.values import (
    Array,
    Column,
    Factor,
    Time,
    as_numbers,
    as_objects,
    kind_of,
    length_of,
)
from linmod.errors import LinmodError

# Data with fewer values than this is copied, so that later edits cannot reach a fit.
SMALL = 100_000
_TINY_ROWS, _TINY_COLUMNS = 2000, 12
_COPY_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3
# A column's own array, without the 15 microseconds that building a Series takes.
_column_array = getattr(pd.DataFrame, "_get_column_array", lambda frame, j: frame.iloc[:, j].array)


class Key(NamedTuple):
    """A grouping column: each row's position in `levels`, or -1 where it is missing."""

    codes: Array
    levels: pd.Index


class Source:
    """The user's data: named columns of `n` rows."""

    reduced = False
    """Whether this is what pickling left: only the columns that a fit used."""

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

    def unknown(self, name: str, others: Sequence[str] = ()) -> LinmodError:
        """The error for a column that is not there."""
        names = self.names()
        hint = suggestion(name, [*names, *others])
        if self.reduced:
            hint = "; a fit that was pickled keeps only the columns it used, so pass the data again"
        elif padded := [found for found in names if found != name and found.strip() == name]:
            hint = f"; the name {padded[0]!r} has spaces around it, which data.columns.str.strip() removes"
        elif joined := [found for found in names if name in found and any(mark in found for mark in ";\t|,")]:
            hint = f"; the column {joined[0][:80]!r} looks like several, read with the wrong separator"
        return LinmodError(
            f"the data has no column {name!r}" + (hint or f"; it has {listing(names, 12) or 'none'}")
        )

    def column(self, name: str) -> Column | None:
        """A column in our own terms, or None if there is none of that name."""
        raw = self.raw(name)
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
            return _match_index(values, self.index, what)
        if _is_scalar(values) or isinstance(values, Mapping | set):
            raise LinmodError(f"{what} must be a column's name or an array, not a {type(values).__name__}")
        if len(values) != self.n:
            raise LinmodError(f"{what} has {len(values):,} values, but the data has {self.n:,} rows")
        return values

    def key(self, values: Any, what: str, keep: Array | None = None) -> Key:
        """A column's groups among the rows to `keep`, sorted or in category order, in its own type."""
        array = _as_pandas(self.aligned(values, what), what)
        if isinstance(array, Factor):
            codes, levels = array.codes, pd.Index(array.levels)
        elif isinstance(array, pd.Categorical):
            codes, levels = array.codes.copy(), pd.CategoricalIndex(array.categories, dtype=array.dtype)
        elif (dense := _dense_integers(array)) is not None:
            codes, levels = dense
        else:
            try:
                codes, distinct = pd.factorize(array, sort=True)
            except TypeError as error:
                raise LinmodError(f"{what} must hold values that can be sorted ({error})") from None
            levels = pd.Index(distinct, dtype=distinct.dtype)
            if keep is None:
                return Key(codes, levels)
        seen = np.zeros(len(levels) + 1, dtype=bool)
        seen[codes if keep is None else codes[keep]] = True
        seen = seen[:-1]
        if seen.all():
            return Key(codes, levels)
        return Key(np.append(np.where(seen, seen.cumsum() - 1, -1), -1).take(codes), levels[seen])


class _Pandas(Source):
    def __init__(self, data: pd.DataFrame, isolated: bool) -> None:
        self.data, self.isolated, self.labels, self._index = data, isolated, data.columns, data.index
        self.n = len(self._index)

    def names(self) -> list[str]:
        return [str(name) for name in self.labels.tolist()]

    def at(self, position: int) -> Any:
        return _column_array(self.data, position)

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


class Copied(_Pandas):
    """A private copy of a tiny pandas frame's arrays, which is quicker to make than pandas' shallow copy."""

    def __init__(self, data: pd.DataFrame) -> None:
        super().__init__(data, isolated=True)
        self.data = [_column_array(data, j).copy() for j in range(len(self.labels))]

    def at(self, position: int) -> Any:
        return self.data[position]


class _Polars(Source):
    def names(self) -> list[str]:
        return list(self.data.columns)

    def raw(self, name: str) -> Any:
        return self.data.get_column(name, default=None)


class _Arrow(Source):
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
        return [values] * self.n if _is_scalar(values) else self.aligned(values, f"the column {name!r}")

    @property
    def index(self) -> pd.Index:
        return pd.RangeIndex(self.n) if self._index is None else self._index


class Pinned(Source):
    """A source that the user can still edit, with private copies of some of its columns."""

    def __init__(self, source: Source, copies: dict[str, Any]) -> None:
        super().__init__(source, source.n, isolated=False)
        self.copies, self.reduced = copies, source.reduced

    def names(self) -> list[str]:
        return self.data.names()

    def raw(self, name: str) -> Any:
        return self.copies[name] if name in self.copies else self.data.raw(name)

    @property
    def index(self) -> pd.Index:
        return self.data.index


def _dense_integers(array: Any) -> Key | None:
    """Integers from a short range as codes into that whole range, which takes no hashing."""
    if type(array) is not np.ndarray or array.dtype.kind != "i" or not len(array):
        return None
    low, high = int(array.min()), int(array.max())
    if high - low >= 2 * len(array):
        return None
    levels = (low + np.arange(high - low + 1)).astype(array.dtype)
    return Key(np.subtract(array, low, dtype=np.int64), pd.Index(levels))


def _ambiguous(name: str) -> LinmodError:
    return LinmodError(f"the data has more than one column named {name!r}")


def _is_scalar(value: Any) -> bool:
    return isinstance(value, str | bytes) or not hasattr(value, "__len__") or getattr(value, "ndim", 1) == 0


def _match_index(values: pd.Series, index: pd.Index, what: str) -> Any:
    if not values.index.equals(index):
        positions = values.index.get_indexer(index) if values.index.is_unique else None
        if positions is None or (positions < 0).any():
            problem = "repeats labels" if positions is None else f"lacks {listing(index[positions < 0], 3)}"
            raise LinmodError(
                f"{what} is a Series that cannot be aligned with the data, as its index {problem}; "
                "to match rows by position, pass .to_numpy()"
            )
        values = values.iloc[positions]
    return values.to_numpy() if isinstance(values.dtype, np.dtype) else values.array


def read_named(values: Any, what: str) -> Column:
    """`read_array`, with `what` named in any error."""
    try:
        return read_array(values)
    except (LinmodError, OverflowError) as error:
        raise LinmodError(f"{what} cannot be used: {error}") from None


def _as_pandas(values: Any, what: str) -> Any:
    """An array of any library as a NumPy or pandas array of the nearest type; text stays coded."""
    if isinstance(values, pd.api.extensions.ExtensionArray) or (
        type(values) is np.ndarray and values.ndim == 1
    ):
        return values
    column = read_named(values, what)
    if isinstance(column, Factor):
        if column.origin == "logical":
            truth, missing = column.codes == 1, column.codes < 0
            return pd.arrays.BooleanArray(truth, missing) if missing.any() else truth
        if column.origin == "integer":
            return np.array([*map(int, column.levels), None], dtype=object).take(column.codes)
        if column.origin == "text":
            return column
        return pd.Categorical.from_codes(column.codes, pd.Index(column.levels), ordered=column.ordered)
    if isinstance(column, Time):
        times = np.asarray(values)
        if column.kind == "date":
            return times.astype("datetime64[D]").astype(object)
        return pd.Series(times).array
    if not isinstance(column, np.ndarray):
        raise LinmodError(f"{what} must be one column")
    return column


def as_numpy(values: Any, what: str) -> Array:
    """An array of any library as a NumPy array; a missing number is NaN and missing text is None."""
    array = _as_pandas(values, what)
    if isinstance(array, np.ndarray):
        return array
    column = array if isinstance(array, Factor) else read_named(array, what)
    if kind_of(column) in ("number", "logical"):
        return column if isinstance(column, np.ndarray) else as_numbers(column)
    return as_objects(column) if isinstance(column, Factor) and column.origin == "text" else np.asarray(array)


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
        return _Pandas(data.copy(deep=deep) if snapshot else data, deep or _COPY_ON_WRITE)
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
    raise LinmodError(
        f"the data must be a pandas or Polars frame, an Arrow table or a dict of arrays, not a {name}"
    )


def _open_columns(data: dict[str, Any], wanted: Sequence[str], snapshot: bool) -> Columns:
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


def matrix_columns(matrix: Any) -> tuple[list[Any], list[str] | None, Source]:
    """The columns of an array or frame X without copying, their names if it has any, and its rows."""
    if type(matrix) is np.ndarray and matrix.ndim == 2:
        return list(matrix.T), None, Source(None, len(matrix))
    if isinstance(matrix, pd.Series):
        matrix = matrix.to_frame("x1" if matrix.name is None else matrix.name)
    if isinstance(matrix, pd.DataFrame):
        source = open_source(matrix, snapshot=True)
        assert isinstance(source, _Pandas)
        return [source.at(j) for j in range(matrix.shape[1])], source.names(), source
    if library_of(matrix) in ("polars", "pyarrow") and hasattr(matrix, "columns"):
        source = open_source(matrix, snapshot=True)
        return [source.raw(name) for name in source.names()], source.names(), source
    if library_of(matrix) == "scipy":
        raise LinmodError("X must be dense; for indicator columns, give the factor itself to a formula")
    try:
        array = np.asanyarray(matrix)
    except ValueError as error:
        raise LinmodError(f"X must be a matrix of numbers ({error})") from None
    if array.ndim not in (1, 2):
        raise LinmodError(f"X must be a matrix with one row for each observation, not of shape {array.shape}")
    array = np.asarray(array) if isinstance(array, np.matrix) else array
    return list(array.T) if array.ndim == 2 else [array], None, Source(None, len(array))


def matrix_source(matrix: Any, labels: tuple[str, ...], named: bool) -> Source:
    """New rows for a fit on a matrix. If the fit's columns were `named`, a frame's are matched by name."""
    if np.ndim(matrix) == 1 and len(matrix) == len(labels) > 1:
        matrix = matrix.to_frame().T if isinstance(matrix, pd.Series) else np.reshape(matrix, (1, -1))
    columns, found, rows = matrix_columns(matrix)
    if (
        named
        and found is not None
        and len(position := {name: j for j, name in enumerate(found)}) == len(found)
    ):
        if all(label in position for label in labels):
            columns = [columns[position[label]] for label in labels]
        elif any(position.get(label, j) != j for j, label in enumerate(labels)):
            raise LinmodError(
                f"X lacks the fit's column {listing(label for label in labels if label not in position)}"
            )
    if len(columns) != len(labels):
        raise LinmodError(f"X has {len(columns)} columns, but had {len(labels)} in the fit")
    return Columns(dict(zip(labels, columns, strict=True)), rows.n, None if found is None else rows.index)
