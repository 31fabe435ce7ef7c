"""What a column or an expression evaluates to: numbers, a factor, times, or a matrix."""

from __future__ import annotations

import datetime
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from linmod import _native
from linmod.data.text import format_number, why_not_numbers
from linmod.errors import LinmodError, described

if TYPE_CHECKING:
    from linmod.data.contrasts import Choice

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.float64]
LOGICAL = ("FALSE", "TRUE")
SECONDS_PER_DAY = 86400.0
NANOS = 10**9


@dataclass(slots=True)
class Factor:
    """Codes into `levels`, with -1 for a missing value."""

    codes: Array
    levels: tuple[str, ...]
    origin: str = "category"
    """Where it came from: "text" and "logical" are columns of those types, and "integer" is a column of
    numbers too large for float64 to tell apart. The rest were declared factors: "category" in an order of
    their own, and "sorted text" and "sorted number" in the order of their values."""
    ordered: bool = False
    contrast: Choice | None = None
    trim: bool = False
    """Whether levels that no row of the fit holds are to be forgotten, as `factor()` does."""


class Time(NamedTuple):
    """Days ("date") or seconds ("datetime") since 1970 in UTC, or a length in seconds ("duration")."""

    values: Floats
    kind: str
    zone: Any = None
    """The time zone that the column was in, as pandas takes it."""
    nanos: Array | None = None
    """The nanoseconds past each whole second, which `values` holds only roughly; None if not known."""


class Instant(float):
    """A constant that is a time, such as `as.Date("2024-01-31")` or `min(t)`, in the unit of its `kind`."""

    kind: str
    zone: Any = None
    nanos: float | None = None


class Matrix(NamedTuple):
    """Several numeric columns, with what each adds to the variable's label."""

    columns: Sequence[Array]
    suffixes: tuple[str, ...]
    is_sound: bool = False
    """Whether they are known to be finite, and no user can edit them."""


Column: TypeAlias = Array | Factor | Time | Matrix
_COLUMNS = (np.ndarray, Factor, Time, Matrix)
# A constant is a float, bool, str or None, or a tuple of those.
Value: TypeAlias = Any


def kind_of(column: Column) -> str:
    """One of "number", "logical", "factor", "date", "datetime", "duration" and "matrix"."""
    if isinstance(column, np.ndarray):
        return "number"
    if isinstance(column, Factor):
        return {"logical": "logical", "integer": "number"}.get(column.origin, "factor")
    return column.kind if isinstance(column, Time) else "matrix"


def type_of(column: Column) -> str:
    """What a fit remembers of a column: its kind, with "text" and "ordered" told from other factors."""
    if type(column) is np.ndarray:
        return "number"
    if (kind := kind_of(column)) != "factor" or not isinstance(column, Factor):
        return kind
    return "text" if column.origin == "text" else "ordered" if column.ordered else "factor"


def length_of(column: Column) -> int:
    """The number of rows."""
    return len(arrays_of(column)[0])


def arrays_of(column: Column) -> Sequence[Array]:
    """The arrays that hold a column."""
    if isinstance(column, np.ndarray):
        return (column,)
    if isinstance(column, Factor):
        return (column.codes,)
    return (column.values,) if isinstance(column, Time) else column.columns


def is_column(value: Value) -> bool:
    """Whether `value` has one entry for each row, rather than being a constant."""
    return isinstance(value, _COLUMNS)


def take(value: Value, rows: slice | Array) -> Value:
    """Some rows of a column; a constant is the same in all of them."""
    if isinstance(value, Factor):
        return replace(value, codes=value.codes[rows])
    if isinstance(value, Matrix):
        return Matrix([column[rows] for column in value.columns], value.suffixes)
    if isinstance(value, Time):
        return value._replace(values=value.values[rows], nanos=take(value.nanos, rows))
    return value[rows] if isinstance(value, np.ndarray) else value


def missing_in(column: Column) -> NDArray[np.bool_]:
    """Which rows have no value."""
    if isinstance(column, Factor):
        return column.codes < 0
    return np.logical_or.reduce([np.isnan(array) for array in arrays_of(column)])


def level_label(value: Any) -> str:
    """A level's name. A whole number is named the same whether it is stored as an integer or a float."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, bool | np.bool_):
        return LOGICAL[bool(value)]
    if isinstance(value, float | np.floating | Decimal):
        number = float(str(value))  # by way of text, so that float32's 0.1 stays 0.1
        return str(int(number)) if number.is_integer() and abs(number) <= 2**53 else format_number(number)
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def lookup(table: Sequence[int], codes: Array) -> Array:
    """`table[code]` for each code, with -1 kept."""
    size = max(table, default=0)
    dtype = np.int8 if size < 2**7 else np.int16 if size < 2**15 else np.int32
    return np.array([*table, -1], dtype=dtype).take(codes)


def recode(factor: Factor, levels: Iterable[str]) -> Factor:
    """`factor` on other levels, matched by label; a value that is not among them becomes missing."""
    levels = tuple(levels)
    if levels == factor.levels:
        return factor
    position = {level: code for code, level in enumerate(levels)}
    codes = lookup([position.get(level, -1) for level in factor.levels], factor.codes)
    return Factor(codes, levels, factor.origin, factor.ordered, factor.contrast)


def present_levels(factor: Factor) -> tuple[str, ...]:
    """The levels that some row holds."""
    seen = np.zeros(len(factor.levels) + 1, dtype=bool)
    seen[factor.codes] = True
    return tuple(level for level, present in zip(factor.levels, seen.tolist(), strict=False) if present)


def sort_levels(levels: Iterable[str], origin: str) -> tuple[str, ...]:
    """Distinct levels in order: text by code point, numbers by value, and categories as they come."""
    distinct = dict.fromkeys(levels)
    if origin in ("sorted number", "integer"):
        return tuple(sorted(distinct, key=Decimal))
    return tuple(distinct if origin == "category" else sorted(distinct))


def make_factor(codes: Array, labels: Sequence[str], origin: str, ordered: bool = False) -> Factor:
    """A factor from codes into `labels`, which may repeat and be in any order."""
    return recode(Factor(codes, tuple(labels), origin, ordered), sort_levels(labels, origin))


def logical(truth: Array, missing: Array | None = None) -> Factor:
    """A logical column."""
    codes = truth.view(np.int8)
    if missing is not None and missing.any():
        codes = np.where(missing, np.int8(-1), codes)
    return Factor(codes, LOGICAL, "logical")


def as_factor(value: Value) -> Factor:
    """A column as a factor, with one level for each distinct value."""
    if isinstance(value, Factor):
        origin = {"text": "sorted text", "logical": "sorted text", "integer": "sorted number"}
        return replace(value, origin=origin.get(value.origin, value.origin))
    if not is_column(value):
        raise LinmodError("a factor needs a column, not a constant")
    if isinstance(value, Time):
        codes, distinct = pd.factorize(value.values if value.nanos is None else split_seconds(value))
        if value.kind == "duration":
            return make_factor(codes, list(map(_duration_label, distinct.tolist())), "sorted number")
        return make_factor(codes, _time_labels(distinct, value.kind, value.zone), "sorted text")
    if isinstance(value, np.ndarray) and value.dtype.kind == "i":
        codes, numbers = _native.number_integers(value)
        return Factor(codes, tuple(map(str, numbers.tolist())), "sorted number")
    # pandas would reserve a table for every row, and crashes if there is no memory for it.
    codes, distinct = pd.factorize(
        value if isinstance(value, np.ndarray) else as_numbers(value), size_hint=256
    )
    return make_factor(codes, [level_label(number) for number in distinct], "sorted number")


def split_seconds(time: Time | Instant) -> Any:
    """Times that have their nanoseconds, exactly, as the complex numbers whole seconds + nanoseconds * i.

    NumPy adds, matches and sorts complex numbers part by part, and orders them by the real part first.
    """
    nanos: Any = time.nanos
    split = np.empty(np.shape(nanos), dtype=complex)
    split.real, split.imag = np.rint(as_numbers(time) - nanos / NANOS), nanos
    return split[()]


def zone_name(zone: Any) -> str:
    """A time zone of any library as text that pandas reads: its name, or its fixed offset."""
    if isinstance(zone, str):
        return zone
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):  # zoneinfo's, and pytz's
        return str(name)
    if (offset := zone.utcoffset(None)) is not None:
        return str(datetime.timezone(offset))
    return str(getattr(zone, "_filename", zone)).rpartition("zoneinfo/")[2]  # dateutil's


def _moments(seconds: Floats) -> Array:
    return np.round(seconds * 1e6).astype("datetime64[us]")


def _in_zone(moments: Array, zone: Any) -> pd.DatetimeIndex:
    try:
        return pd.DatetimeIndex(moments, tz="UTC").tz_convert(zone)
    except (KeyError, ValueError):
        raise LinmodError(f"the time zone {zone!r} is not known here") from None


def wall_clock(time: Time) -> Time:
    """Datetimes as the clocks of their zone show them, to the second."""
    if time.nanos is not None:
        time = Time(split_seconds(time).real, time.kind, time.zone)
    if time.zone is None:
        return time
    whole = np.floor(np.nan_to_num(time.values))
    shown = _in_zone(_moments(whole), time.zone).tz_localize(None).to_numpy()
    return Time(time.values + (shown - _moments(whole)) / np.timedelta64(1, "s"), time.kind)


def from_wall_clock(seconds: Any, zone: Any) -> Any:
    """The first instants at which the clocks of `zone` show these times, or have passed them."""
    whole = np.floor(np.atleast_1d(np.where(np.isfinite(seconds), seconds, 0)))
    first = np.ones(len(whole), dtype=bool)
    local = pd.DatetimeIndex(_moments(whole)).tz_localize(zone, ambiguous=first, nonexistent="shift_forward")
    shift = (local.tz_convert(None).to_numpy() - _moments(whole)) / np.timedelta64(1, "s")
    return seconds + shift.reshape(np.shape(seconds))


def _time_labels(times: Array, kind: str, zone: Any) -> list[str]:
    """Times, which may be split, as their zone's clocks show them, with the offset in a repeated hour."""
    micros, nanos = np.divmod(times.imag.astype(np.int64), 1000)
    moments = _moments(times.real * SECONDS_PER_DAY if kind == "date" else times.real)
    moments += micros.astype("timedelta64[us]")
    if zone is None:
        shown = moments.tolist()
    else:
        local = _in_zone(moments, zone)
        naive = local.tz_localize(None)
        repeated = naive.tz_localize(zone, ambiguous="NaT").isna()
        shown = [local[j] if repeated[j] else moment for j, moment in enumerate(naive)]
    return [
        level_label(pd.Timestamp(moment) + pd.Timedelta(rest, "ns") if rest else moment)
        for moment, rest in zip(shown, nanos.tolist(), strict=True)
    ]


def _duration_label(length: complex) -> str:
    """A length, which may be split, in seconds. Below a million, a number's 15 digits reach nanoseconds."""
    if not length.imag:
        return level_label(length.real)
    nanos = int(length.real) * NANOS + int(length.imag)
    if abs(nanos) < 10**6 * NANOS:
        return level_label(nanos / NANOS)
    return f"{'-' * (nanos < 0)}{abs(nanos) // NANOS}.{abs(nanos) % NANOS:09}".rstrip("0")


def as_numbers(value: Value) -> Any:
    """A column as float64, or a constant as a NumPy number or array; TRUE is 1."""
    if isinstance(value, np.ndarray):
        return value.astype(np.float64, copy=False)
    if isinstance(value, Time):
        return value.values
    if isinstance(value, Matrix):
        if len(value.columns) > 1:
            raise LinmodError(f"one column is needed here, not a matrix of {len(value.columns)}")
        return as_numbers(value.columns[0])
    if isinstance(value, Factor):
        if value.origin == "logical":
            return np.array([0.0, 1.0, np.nan]).take(value.codes)
        if value.origin == "integer" or not value.levels:
            return np.array([*map(float, value.levels), np.nan]).take(value.codes)
        raise LinmodError(f"numbers are needed, but {why_not_numbers(value.levels, value.origin)}")
    if value is None or any(isinstance(item, str | None) for item in as_tuple(value)):
        raise LinmodError(f"a number is needed, not {described(value)}")
    return np.array(value, dtype=np.float64)[()]


def as_tuple(value: Value) -> tuple[Any, ...]:
    """A constant as a tuple of its entries."""
    if is_column(value):
        raise LinmodError("a constant is needed here, not a column")
    return value if isinstance(value, tuple) else (value,)


def as_objects(factor: Factor) -> Array:
    """Each row's label, or None."""
    return np.array([*factor.levels, None], dtype=object).take(factor.codes)
