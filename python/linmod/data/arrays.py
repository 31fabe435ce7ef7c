"""One array of any library to a column of ours, without copying what the engine can read in place."""

from __future__ import annotations

import datetime
import numbers
from collections.abc import Callable
from decimal import Decimal
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from linmod.data.values import (
    LOGICAL,
    NANOS,
    Array,
    Column,
    Factor,
    Matrix,
    Time,
    as_numbers,
    level_label,
    logical,
    lookup,
    make_factor,
    recode,
    sort_levels,
    zone_name,
)
from linmod.errors import LinmodError

IN_PLACE = frozenset(map(np.dtype, ["f8", "f4", "i8", "i4", "i2", "i1", "u1"]))
# Up to this many rows, plain Python beats the fixed cost of a hash table in pandas or Arrow.
_FEW = 128
_STOPS_AT_NUL = len(pd.unique(np.array(["\0a", "\0b"], dtype=object))) == 1
# Labels by the identity of an immutable Index of categories, which each entry keeps alive.
_LABELS: dict[int, tuple[pd.Index, tuple[str, ...], bool]] = {}


def library_of(value: Any) -> str:
    """The top-level package that defines `value`'s type."""
    return type(value).__module__.partition(".")[0]


def read_array(values: Any) -> Column:
    """A NumPy, pandas, Polars or Arrow array, or a list, as a column."""
    if type(values) is np.ndarray:
        return (
            values
            if values.ndim == 1 and values.dtype in IN_PLACE and values.flags.aligned
            else _numpy(values)
        )
    if isinstance(values, pd.Categorical):
        return _categorical(values)
    if isinstance(values, list | tuple | range):
        return _list(values)
    if isinstance(values, pd.Series | pd.Index):
        return read_array(values.array)
    if isinstance(values, pd.api.extensions.ExtensionArray):
        return _extension(values)
    if isinstance(values, np.ma.MaskedArray):
        return _under_mask(values)
    library = library_of(values)
    if library == "polars" and hasattr(values, "dtype"):
        return _polars(values)
    if library == "pyarrow" and hasattr(values, "type"):
        return _arrow(values)
    return _numpy(np.asarray(values))


def read_named(values: Any, what: str) -> Column:
    """`read_array`, with `what` named in any error."""
    try:
        return read_array(values)
    except (LinmodError, OverflowError) as error:
        raise LinmodError(f"{what} cannot be used: {error}") from None


def plain(values: Array) -> Array:
    """The same values as NumPy usually stores them: native byte order, a simple time unit, True as 1."""
    dtype = values.dtype
    if dtype.kind == "b":
        stored = values.view(np.uint8)
        return stored != 0 if stored.max(initial=0) > 1 else values
    if dtype.kind in "Mm":
        unit, step = np.datetime_data(dtype)
        unit = {"ps": "ns", "fs": "ns", "as": "ns", "generic": "s"}.get(unit, unit)
        return values.astype(
            f"{dtype.kind}8[{unit}]", copy=step > 1
        )  # NumPy may take 1000ps to be ns already
    return values if dtype.isnative and values.flags.aligned else values.astype(dtype.newbyteorder("="))


def factorize(values: Any, sort: bool = False) -> tuple[Array, Any]:
    """`pd.factorize`, which tells apart text that differs only after a NUL in every version of pandas."""
    if not _STOPS_AT_NUL or not (values.dtype == object or isinstance(values, pd.arrays.StringArray)):
        return pd.factorize(values, sort=sort)
    # With one value that is not text, pandas compares them all as Python objects.
    codes, distinct = pd.factorize(np.append(np.asarray(values), np.array([None])), sort=sort)
    return codes[:-1], distinct if values.dtype == object else pd.array(distinct, dtype=values.dtype)


def _under_mask(values: Any) -> Column:
    """A masked array of any shape, whose masked entries are missing."""
    if values.ndim == 2 and values.shape[1] == 1:
        values = np.ma.array(np.asarray(values.data)[:, 0], mask=np.ma.getmaskarray(values)[:, 0])
    data, missing, kind = np.asarray(values.data), np.ma.getmaskarray(values), values.dtype.kind
    if kind == "V" or not missing.any():
        return _numpy(data)
    data = plain(data)
    if kind in "iub" and data.ndim == 1:
        return _masked(np.where(missing, data.dtype.type(0), data), missing)
    blank = np.array("NaT", dtype=data.dtype) if kind in "Mm" else np.nan if kind in "fiub" else None
    return _numpy(np.where(missing, blank, data))  # type: ignore[arg-type]


def _numpy(values: Array) -> Column:
    kind = values.dtype.kind
    if values.ndim == 2 and values.shape[1] == 1:
        return _numpy(values[:, 0])
    if values.ndim == 2 and values.shape[1] and kind in "fiub":
        columns = [as_numbers(column) for column in values.T]
        return Matrix(columns, tuple(str(j + 1) for j in range(len(columns))))
    if values.ndim != 1:
        raise LinmodError(f"one value for each row is needed, not an array of shape {values.shape}")
    if kind == "b":
        return logical(plain(values))
    if kind in "iu":
        return _integers(values, None)
    if kind == "f":
        return plain(values) if values.dtype.itemsize <= 8 else values.astype(np.float64)
    if kind in "Mm":
        return _times(values)
    if kind in "OUST":
        return _objects(values.astype(object, copy=False))
    raise LinmodError(f"values of type {values.dtype} cannot be used in a model")


def _integers(values: Array, missing: Array | None) -> Column:
    if missing is None and np.can_cast(values.dtype, np.int64):
        return values if values.dtype in IN_PLACE and values.flags.aligned else values.astype(np.int64)
    floats = values.astype(np.float64)
    if len(floats) and max(floats.max(), -floats.min()) >= 2**53:
        codes, distinct = pd.factorize(plain(values))
        codes = codes if missing is None else np.where(missing, -1, codes)
        return make_factor(codes, [str(value) for value in distinct], "integer")
    if missing is not None:
        floats[missing] = np.nan
    return floats


def _times(values: Array, zone: Any = None) -> Time:
    values = plain(values)
    unit = np.datetime_data(values.dtype)[0]
    if values.dtype.kind == "M" and unit in ("Y", "M", "W", "D"):
        return Time((values.astype("datetime64[D]") - np.datetime64(0, "D")) / np.timedelta64(1, "D"), "date")
    kind = "datetime" if values.dtype.kind == "M" else "duration"
    ticks = {"ms": 10**3, "us": 10**6, "ns": 10**9}.get(unit, 1)
    counts = values if ticks > 1 else values.astype(f"{values.dtype.kind}8[s]")
    # Whole seconds and their fraction apart, so that every storage unit rounds alike.
    whole, fraction = np.divmod(counts.view(np.int64), ticks)
    seconds = whole + fraction / ticks
    seconds[np.isnat(values)] = np.nan
    return Time(seconds, kind, zone, fraction.astype(np.int32) * np.int32(NANOS // ticks))


def _list(values: Any) -> Column:
    types = set(map(type, values))
    if types == {float}:
        return np.array(values)
    if types == {int} and (integers := np.array(values)).dtype.kind != "f":  # NumPy rounds what no type holds
        return _numpy(integers)
    if types == {str} and len(values) <= _FEW:
        return _few_texts(values)
    if types and types <= {list, tuple, np.ndarray} and len(set(map(len, values))) == 1:
        return _numpy(np.array(values))
    return _objects(np.fromiter(values, dtype=object, count=len(values)))


def _few_texts(texts: Any) -> Factor:
    levels = tuple(sorted(set(texts) - {None}))
    position = {level: code for code, level in enumerate(levels)}
    return Factor(np.array([position.get(text, -1) for text in texts], dtype=np.int16), levels, "text")


def _objects(values: Array) -> Column:
    if len(values) <= _FEW and set(map(type, values)) == {str}:
        return _few_texts(values.tolist())
    if (
        len(values)
        and type(values[0]) is float
        and pd.api.types.infer_dtype(values, skipna=False) == "floating"
    ):
        return values.astype(np.float64)
    try:
        codes, distinct = factorize(values)
    except TypeError as error:
        raise LinmodError(f"its values must be numbers, text or dates ({error})") from None
    return _decode(codes, distinct.tolist())


def _decode(codes: Array, distinct: list[Any]) -> Column:
    """The column whose rows are `distinct[code]`, typed by what those Python objects are."""
    types = set(map(type, distinct))

    def all_are(*classes: Any) -> bool:
        return all(issubclass(found, classes) for found in types)

    if not distinct:
        return np.full(len(codes), np.nan)
    if all_are(bool, np.bool_):
        return Factor(lookup([int(value) for value in distinct], codes), LOGICAL, "logical")
    if all_are(datetime.timedelta, np.timedelta64):
        return _times(pd.to_timedelta([*distinct, None]).to_numpy().take(codes))
    whole = all_are(int, np.integer) or (all_are(Decimal) and all(map(_is_whole, distinct)))
    if whole and max(map(abs, distinct)) >= 2**53:
        return make_factor(codes, [str(int(value)) for value in distinct], "integer")
    if all_are(numbers.Real, Decimal, np.bool_):
        return np.array([*distinct, np.nan], np.float32 if types == {np.float32} else np.float64).take(codes)
    if types == {datetime.date} or types == {np.datetime64}:
        times = np.array(distinct, dtype="datetime64[D]" if types == {datetime.date} else None)
        return _times(np.append(times, np.array("NaT", dtype=times.dtype)).take(codes))
    if all_are(datetime.date, np.datetime64):
        zones = {zone and zone_name(zone) for zone in (getattr(value, "tzinfo", None) for value in distinct)}
        times = pd.to_datetime([*distinct, None], utc=True).tz_localize(None).to_numpy()
        return _times(times.take(codes), zones.pop() if len(zones) == 1 else None)
    if any(issubclass(found, complex | tuple) for found in types):
        raise LinmodError("its values must be real numbers, text or dates")
    return make_factor(
        codes, distinct if types == {str} else [level_label(value) for value in distinct], "text"
    )


def _is_whole(value: Decimal) -> bool:
    """Whether it is a whole number of no more digits than a database's widest."""
    return value.is_finite() and value.adjusted() < 80 and value == value.to_integral_value()


def _wide_numbers(floats: Array, exact: Callable[[], list[Any]]) -> Column:
    """Decimals or 128-bit integers as `floats`, unless that could give two identifiers one value."""
    return _objects(np.array(exact(), dtype=object)) if (np.abs(floats) >= 2**53).any() else floats


def _categorical(values: pd.Categorical) -> Factor:
    dtype = values.dtype
    categories = dtype.categories
    entry = _LABELS.get(id(categories))
    if entry is None:
        labels = tuple(
            map(level_label, categories.to_numpy() if categories.dtype == "f4" else categories.tolist())
        )
        entry = categories, labels, len(set(labels)) == len(labels)
        if len(_LABELS) >= 64:
            _LABELS.clear()
        if len(labels) <= 10_000:
            _LABELS[id(categories)] = entry
    _, labels, distinct = entry
    return (Factor if distinct else make_factor)(values.codes, labels, "category", bool(dtype.ordered))


def _extension(values: Any) -> Column:
    dtype = values.dtype
    if isinstance(values, pd.arrays.ArrowExtensionArray):
        return _arrow(values.__arrow_array__())
    if isinstance(values, pd.arrays.NumpyExtensionArray | pd.arrays.SparseArray):
        return _numpy(np.asarray(values))
    if dtype.kind in "Mm":
        zone = getattr(dtype, "tz", None)
        return _times(np.asarray(values.tz_convert(None) if zone else values), zone)
    if dtype.kind in "fiub" and hasattr(dtype, "numpy_dtype"):
        missing = values.isna()
        if not missing.any():
            return _numpy(values.to_numpy(dtype.numpy_dtype))
        if dtype.kind == "f":
            return values.to_numpy(dtype.numpy_dtype, na_value=np.nan)
        return _masked(
            values.to_numpy(dtype.numpy_dtype, na_value=False if dtype.kind == "b" else 0), missing
        )
    if isinstance(dtype, pd.PeriodDtype | pd.IntervalDtype):
        return _categorical(pd.Categorical(values))
    return _objects(np.asarray(values, dtype=object))


def _masked(values: Array, missing: Array) -> Column:
    return logical(plain(values), missing) if values.dtype.kind == "b" else _integers(values, missing)


def _arrow(values: Any) -> Column:
    import pyarrow as pa

    types, kind = pa.types, values.type
    textual = types.is_string(kind) or types.is_large_string(kind) or str(kind) == "string_view"
    if textual and len(values) <= _FEW:
        return _few_texts(values.to_pylist())
    if textual:
        values = values.dictionary_encode()
    if isinstance(values, pa.ChunkedArray):
        if types.is_dictionary(kind) and values.num_chunks > 1:
            return _dictionaries(values)
        values = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    if textual or types.is_dictionary(kind):
        indices = values.indices
        if indices.null_count or not types.is_signed_integer(indices.type):
            indices = indices.cast(pa.int32()).fill_null(-1)
        codes, distinct = indices.to_numpy(), values.dictionary.to_pylist()
        floating = types.is_floating(values.dictionary.type)
        if floating:  # in their own precision, by which they are named
            distinct = list(values.dictionary.to_numpy(zero_copy_only=False))
        if floating or values.dictionary.null_count:
            valid = np.array([value is not None and value == value for value in distinct], dtype=bool)
            codes = lookup(np.where(valid, valid.cumsum() - 1, -1).tolist(), codes)
            distinct = list(compress(distinct, valid))
        if textual:
            return make_factor(codes, distinct, "text")
        return make_factor(codes, [level_label(value) for value in distinct], "category", kind.ordered)
    if types.is_timestamp(kind):
        return _times(values.to_numpy(zero_copy_only=False), kind.tz)
    if types.is_decimal(kind):
        floats = values.cast(pa.string()).cast(pa.float64())  # the direct cast is not correctly rounded
        return _wide_numbers(floats.to_numpy(zero_copy_only=False), values.to_pylist)
    if types.is_date(kind):
        values = values.cast(pa.date32())
    elif values.null_count and (types.is_integer(kind) or types.is_boolean(kind)):
        filled = values.fill_null(False if types.is_boolean(kind) else 0)
        return _masked(filled.to_numpy(zero_copy_only=False), values.is_null().to_numpy(zero_copy_only=False))
    return _numpy(values.to_numpy(zero_copy_only=False))


def _dictionaries(values: Any) -> Column:
    """Chunks of categories. If they declare different ones, the levels are sorted, as on lazy data."""
    import pyarrow as pa

    first = values.chunk(0).dictionary
    if all(chunk.dictionary.equals(first) for chunk in values.chunks[1:]):
        return _arrow(values.combine_chunks())
    parts: list[Any] = [_arrow(chunk) for chunk in values.chunks]
    kind, orders = values.type, {part.levels for part in parts if part.levels}
    levels = next(iter(orders), ())
    if len(orders) > 1:
        if kind.ordered:
            raise LinmodError(
                "its chunks are ordered categories whose levels differ; give them the same ones"
            )
        numeric = pa.types.is_integer(kind.value_type) or pa.types.is_floating(kind.value_type)
        levels = sort_levels(set().union(*orders), "sorted number" if numeric else "sorted text")
    codes = np.concatenate([recode(part, levels).codes for part in parts])
    return Factor(codes, levels, "category", kind.ordered)


def _polars(values: Any) -> Column:
    import polars as pl

    dtype = values.dtype
    if dtype.is_float():
        return _numpy(values.to_numpy())
    values = values.alias("")  # its methods would read a name such as ^x$ as a pattern
    if dtype == pl.String or dtype == pl.Categorical:
        if len(values) <= _FEW:
            few = _few_texts(values.to_list())
            return Factor(few.codes, few.levels, "text" if dtype == pl.String else "sorted text")
        return _polars_text(values) if dtype == pl.String else _polars_categorical(values)
    if dtype == pl.Enum:
        return Factor(_physical_codes(values), tuple(dtype.categories.to_list()))
    if dtype == pl.Datetime:
        return _times(values.to_numpy(), dtype.time_zone)
    if dtype.is_decimal() or str(dtype).endswith("Int128") or dtype == pl.Null:
        return _wide_numbers(values.cast(pl.Float64).to_numpy(), values.to_list)
    if values.null_count() and (dtype.is_integer() or dtype == pl.Boolean):
        filled = values.fill_null(False if dtype == pl.Boolean else 0)
        return _masked(filled.to_numpy(), values.is_null().to_numpy())
    return _numpy(values.to_numpy())


def _physical_codes(values: Any) -> Array:
    import polars as pl

    return values.to_physical().cast(pl.Int32).fill_null(-1).to_numpy()


def _polars_text(values: Any) -> Factor:
    """One pass if a sample of the rows holds every level, and otherwise two."""
    import polars as pl

    levels = sorted(values.gather_every(len(values) // 8192 + 1).unique().drop_nulls().to_list())
    coded = values.cast(pl.Enum(levels), strict=False)
    if coded.null_count() > values.null_count():
        levels = sorted(levels + values.filter(coded.is_null()).unique().drop_nulls().to_list())
        coded = values.cast(pl.Enum(levels))
    return Factor(_physical_codes(coded), tuple(levels), "text")


def _polars_categorical(values: Any) -> Factor:
    """Its codes count the categories of every column in the process, so labels are read from its own rows."""
    codes = _physical_codes(values)
    row_of = np.full(codes.max() + 2, -1)
    row_of[codes] = np.arange(len(codes))
    held = np.flatnonzero(row_of[:-1] >= 0)
    labels = values.gather(row_of[held]).to_list()
    position = np.full(len(row_of), -1, dtype=np.int32)
    position[held[sorted(range(len(labels)), key=labels.__getitem__)]] = np.arange(len(labels))
    return Factor(position.take(codes), tuple(sorted(labels)), "sorted text")
