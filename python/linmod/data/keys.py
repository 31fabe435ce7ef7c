"""Columns in their own types rather than a formula's: the keys of groups and clusters, and plain arrays."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from linmod import _native
from linmod.data import shortcuts
from linmod.data.arrays import factorize, plain, read_named
from linmod.data.arrays.from_arrow import is_text
from linmod.data.values import Array, Factor, Time, as_numbers, as_objects, kind_of
from linmod.errors import LinmodError


class Key(NamedTuple):
    """A grouping column: each row's position in `levels`, or -1 where it is missing."""

    codes: Array
    levels: pd.Index


def read_key(values: Any, what: str, keep: Array | None = None) -> Key:
    """An array's groups among the rows to `keep`, sorted or in category order, in its own type."""
    array = _as_pandas(values, what)
    if type(array) is np.ndarray and array.dtype == np.float16:  # pandas has no such index
        array = array.astype(np.float32)
    if isinstance(array, Factor):
        codes, levels = array.codes, pd.Index(array.levels)
    elif isinstance(array, pd.Categorical):
        codes, dtype = array.codes.copy(), array.dtype
        levels = shortcuts.categories(np.arange(len(dtype.categories), dtype=codes.dtype), dtype)
    else:
        try:
            codes, distinct = _sorted_codes(array)
        except TypeError as error:
            raise LinmodError(f"{what} must hold values that can be sorted ({error})") from None
        levels = pd.Index(distinct, dtype=distinct.dtype)
        if keep is None:
            return Key(codes, levels)
    kept, seen = codes if keep is None else codes[keep], np.zeros(len(levels) + 1, dtype=bool)
    step = max(16 * len(levels), 1 << 14)
    for start in range(0, len(kept), step):  # shuffled rows show every level early
        seen[kept[start : start + step]] = True
        if seen[:-1].all():
            return Key(codes, levels)
    seen = seen[:-1]
    return Key(np.append(np.where(seen, seen.cumsum() - 1, -1), -1).take(codes), levels[seen])


def _sorted_codes(array: Any) -> tuple[Array, Any]:
    """Each value's position among the sorted distinct ones. A few floats sort faster than pandas hashes."""
    if type(array) is np.ndarray and array.dtype.kind == "i":
        codes, distinct = _native.number_integers(array)
        return codes, distinct.astype(array.dtype, copy=False)
    if isinstance(array, pd.arrays.ArrowExtensionArray) and is_text((arrow := array.__arrow_array__()).type):
        codes, rows = _native.number_text(arrow)
        return codes, array.take(rows)
    if type(array) is np.ndarray and array.dtype.kind == "f" and 0 < len(array) <= 512:
        ordered = np.sort(array)
        if ordered[-1] == ordered[-1]:  # none is missing
            distinct = ordered[np.concatenate([[True], ordered[1:] != ordered[:-1]])]
            return distinct.searchsorted(array), distinct
    return factorize(array, sort=True)


def _is_ready(values: Any) -> bool:
    """Whether pandas groups this array as it should, with one list of categories and NaN missing."""
    if isinstance(values.dtype, pd.ArrowDtype) and hasattr(values.dtype.pyarrow_dtype, "index_type"):
        chunks = values.__arrow_array__().chunks
        alike = all(chunk.dictionary.equals(chunks[0].dictionary) for chunk in chunks)
        return alike and all(level == level for chunk in chunks[:1] for level in chunk.dictionary.to_pylist())
    if values.dtype.kind == "f":
        return bool(np.isnan(values.to_numpy(np.float64, na_value=np.nan)).sum() == values.isna().sum())
    if isinstance(values, pd.arrays.BooleanArray):
        return plain(truth := values.to_numpy(bool, na_value=False)) is truth
    return True


def _as_pandas(values: Any, what: str) -> Any:
    """An array of any library as a NumPy or pandas array of the nearest type; text stays coded."""
    if type(values) is np.ndarray and values.ndim == 1:
        values = plain(values)
        # pandas has no unit longer than a second.
        return pd.Series(values).to_numpy() if values.dtype.kind in "Mm" else values
    if isinstance(values, pd.api.extensions.ExtensionArray) and _is_ready(values):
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
        times = plain(np.asarray(values)).reshape(-1)
        if isinstance(values, np.ma.MaskedArray):
            times = np.where(np.isnan(column.values), np.array(None).astype(times.dtype), times)
        if column.kind == "date":
            return times.astype("datetime64[D]").astype(object)
        moments = pd.Series(times).array
        as_it_is = column.zone is None or times.dtype == object
        return moments if as_it_is else moments.tz_localize("UTC").tz_convert(column.zone)
    if not isinstance(column, np.ndarray):
        raise LinmodError(f"{what} must be one column")
    stored = getattr(values, "type", None) or getattr(values, "dtype", "")
    if column.dtype.kind == "f" and str(stored).lower().startswith(("int", "uint")):  # they had nulls
        return pd.array(column, dtype="Int64")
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
