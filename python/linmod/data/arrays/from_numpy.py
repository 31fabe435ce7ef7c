"""NumPy arrays and Python's own values as columns. The other libraries' arrays come down to these."""

from __future__ import annotations

import datetime
import numbers
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from linmod import _native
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
    zone_name,
)
from linmod.errors import LinmodError

IN_PLACE = frozenset(map(np.dtype, ["f8", "f4", "i8", "i4", "i2", "i1", "u1"]))
# Up to this many rows, plain Python beats the fixed cost of a hash table in pandas or Arrow.
FEW = 128
_SAMPLE = 4096
_STOPS_AT_NUL = len(pd.unique(np.array(["\0a", "\0b"], dtype=object))) == 1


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


def read_masked(values: Any) -> Column:
    """A masked array of any shape, whose masked entries are missing."""
    if values.ndim == 2 and values.shape[1] == 1:
        values = np.ma.array(np.asarray(values.data)[:, 0], mask=np.ma.getmaskarray(values)[:, 0])
    data, missing, kind = np.asarray(values.data), np.ma.getmaskarray(values), values.dtype.kind
    if kind == "V" or not missing.any():
        return read_numpy(data)
    data = plain(data)
    if kind in "iub" and data.ndim == 1:
        return with_missing(np.where(missing, data.dtype.type(0), data), missing)
    blank = np.array("NaT", dtype=data.dtype) if kind in "Mm" else np.nan if kind in "fiub" else None
    return read_numpy(np.where(missing, blank, data))  # type: ignore[arg-type]


def read_numpy(values: Array) -> Column:
    kind = values.dtype.kind
    if values.ndim == 2 and values.shape[1] == 1:
        return read_numpy(values[:, 0])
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
        return read_times(values)
    if kind in "OUST":
        return read_objects(values.astype(object, copy=False))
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


def read_times(values: Array, zone: Any = None) -> Time:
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


def read_list(values: Any) -> Column:
    types = set(map(type, values))
    if types == {float}:
        return np.array(values)
    if types == {int} and (integers := np.array(values)).dtype.kind != "f":  # NumPy rounds what no type holds
        return read_numpy(integers)
    if types == {str} and len(values) <= FEW:
        return few_texts(values)
    if types and types <= {list, tuple, np.ndarray} and len(set(map(len, values))) == 1:
        return read_numpy(np.array(values))
    return read_objects(np.fromiter(values, dtype=object, count=len(values)))


def few_texts(texts: Any) -> Factor:
    levels = tuple(sorted(set(texts) - {None}))
    position = {level: code for code, level in enumerate(levels)}
    return Factor(np.array([position.get(text, -1) for text in texts], dtype=np.int16), levels, "text")


def read_objects(values: Array) -> Column:
    if len(values) <= FEW and set(map(type, values)) == {str}:
        return few_texts(values.tolist())
    if (
        len(values)
        and type(values[0]) is float
        and pd.api.types.infer_dtype(values, skipna=False) == "floating"
    ):
        return values.astype(np.float64)
    if len(values) > _SAMPLE and type(values[0]) is str and (text := _shared_texts(values)) is not None:
        return text
    try:
        codes, distinct = factorize(values)
    except TypeError as error:
        raise LinmodError(f"its values must be numbers, text or dates ({error})") from None
    return _decode(codes, distinct.tolist())


def _shared_texts(values: Array) -> Factor | None:
    """Text whose rows share a few objects, as a CSV reader leaves it, so that only those need comparing."""
    if len(set(map(id, sample := values[:: len(values) // _SAMPLE]))) > len(sample) // 2:
        return None
    codes, addresses = _native.number_integers(np.frombuffer(values.tobytes(), np.intp))
    rows = np.empty(len(addresses), np.intp)
    rows[codes] = np.arange(len(codes))
    if pd.api.types.infer_dtype(objects := values[rows], skipna=True) != "string":
        return None
    places, distinct = factorize(objects)
    text = make_factor(places, list(map(str, distinct)), "text")
    return Factor(text.codes.take(codes), text.levels, "text")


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
        return read_times(pd.to_timedelta([*distinct, None]).to_numpy().take(codes))
    whole = all_are(int, np.integer) or (all_are(Decimal) and all(map(_is_whole, distinct)))
    if whole and max(map(abs, distinct)) >= 2**53:
        return make_factor(codes, [str(int(value)) for value in distinct], "integer")
    if all_are(numbers.Real, Decimal, np.bool_):
        return np.array([*distinct, np.nan], np.float32 if types == {np.float32} else np.float64).take(codes)
    if types == {datetime.date} or types == {np.datetime64}:
        times = np.array(distinct, dtype="datetime64[D]" if types == {datetime.date} else None)
        return read_times(np.append(times, np.array("NaT", dtype=times.dtype)).take(codes))
    if all_are(datetime.date, np.datetime64):
        zones = {zone and zone_name(zone) for zone in (getattr(value, "tzinfo", None) for value in distinct)}
        times = pd.to_datetime([*distinct, None], utc=True).tz_localize(None).to_numpy()
        return read_times(times.take(codes), zones.pop() if len(zones) == 1 else None)
    if any(issubclass(found, complex | tuple) for found in types):
        raise LinmodError("its values must be real numbers, text or dates")
    return make_factor(
        codes, distinct if types == {str} else [level_label(value) for value in distinct], "text"
    )


def _is_whole(value: Decimal) -> bool:
    """Whether it is a whole number of no more digits than a database's widest."""
    return value.is_finite() and value.adjusted() < 80 and value == value.to_integral_value()


def wide_numbers(floats: Array, exact: Callable[[], list[Any]]) -> Column:
    """Decimals or 128-bit integers as `floats`, unless that could give two identifiers one value."""
    return read_objects(np.array(exact(), dtype=object)) if (np.abs(floats) >= 2**53).any() else floats


def with_missing(values: Array, missing: Array) -> Column:
    return logical(plain(values), missing) if values.dtype.kind == "b" else _integers(values, missing)
