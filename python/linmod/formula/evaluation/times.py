"""Times in expressions. Dates count days and the rest count seconds, so where they meet, a unit is agreed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from linmod.data.values import NANOS, SECONDS_PER_DAY, Instant, Time, Value, from_wall_clock, split_seconds
from linmod.errors import LinmodError, described

_POINTS = ("date", "datetime")


def time_kind(value: Value) -> str | None:
    """One of "date", "datetime" and "duration", for a column or a constant that is a time."""
    return value.kind if isinstance(value, (Time, Instant)) else None


def as_time(numbers: Value, kind: str | None, zone: object = None, nanos: Any = None) -> Value:
    """A column or a constant of numbers as times of this kind, if there is one."""
    if kind is None:
        return numbers
    zone = zone if kind == "datetime" else None
    if isinstance(numbers, np.ndarray):
        return Time(numbers, kind, zone, nanos)
    if isinstance(numbers, tuple):
        return tuple(as_time(number, kind, zone) for number in numbers)
    instant = Instant(numbers)
    instant.kind, instant.zone, instant.nanos = kind, zone, nanos
    return instant


def _split(value: Value) -> Any:
    if isinstance(value, (Time, Instant)):
        return None if value.nanos is None else split_seconds(value)
    if isinstance(value, np.ndarray):
        return (
            value + 0j if (np.isnan(value) | (np.trunc(value) == value) & np.isfinite(value)).all() else None
        )
    if type(value) is not float or abs(value) == np.inf:
        return None
    if value != value:
        return complex(value)
    # A number as it was written, unless it has so many digits that it must have been computed.
    nanos = Decimal(f"{value:.15g}") * NANOS
    return complex(*divmod(int(nanos), NANOS)) if int(nanos) / NANOS == value else None


def split_all(*values: Value) -> list[Any] | None:
    """Times and numbers of seconds as `split_seconds` gives them, if all are known to the nanosecond."""
    if all(getattr(value, "nanos", None) is None for value in values):
        return None
    split = list(map(_split, values))
    return None if any(one is None for one in split) else split


def redo(function: Callable[..., Any], values: Sequence[Value], rounded: Value, kind: str | None) -> Value:
    """`rounded`, a sum, a difference or a choice of `values`, as times that keep their nanoseconds."""
    zone, split = zone_of(*values), split_all(*values)
    if split is None:
        return as_time(rounded, kind, zone)
    result = function(*split)
    carry, nanos = np.divmod(result.imag.astype(np.int32), NANOS)
    seconds = np.where(np.isnan(rounded), np.nan, result.real + carry + nanos / NANOS)
    return as_time(seconds[()], kind, zone, nanos)


def zone_of(*values: Value) -> object:
    """The time zone of the first of these that has one."""
    return next(filter(None, (value.zone for value in values if isinstance(value, (Time, Instant)))), None)


def _parse(text: str) -> pd.Timestamp:
    try:
        moment = pd.to_datetime(text, format="ISO8601")
        moment.timestamp()  # refuses "NaT"
    except (ValueError, OverflowError):
        raise LinmodError(f"{described(text)} is not a date such as '2024-01-31'") from None
    return moment


def read_day(text: str) -> Value:
    """An ISO date as a constant in days, as it is written, whatever zone it names."""
    return as_time(_parse(text).tz_localize(None).timestamp() / SECONDS_PER_DAY, "date")


def read_time(text: str, kind: str, zone: object = None) -> Value:
    """An ISO date as a constant of this kind. Beside a column that has a `zone`, it must name its own."""
    moment = _parse(text)
    seconds = moment.timestamp()
    if zone is not None and moment.tz is None:
        local = moment.tz_localize(zone, ambiguous=True, nonexistent="shift_forward")
        if local.utcoffset():
            raise LinmodError(
                f"{text!r} could be in UTC or in the column's time zone; write {local.isoformat()!r} "
                f"or {moment.isoformat() + 'Z'!r}"
            )
    if kind == "date":
        return as_time(seconds / SECONDS_PER_DAY, kind)
    return as_time(seconds, kind, None, moment.microsecond * 1000 + moment.nanosecond)


def convert_time(value: Value, kind: str, zone: object = None) -> Value:
    """Dates as datetimes or the reverse, in a column or a constant; anything else as it is.

    A date starts at midnight in `zone`, or else in UTC.
    """
    if type(value) is tuple:
        return tuple(convert_time(item, kind, zone) for item in value)
    if {time_kind(value), kind} != set(_POINTS):
        return value
    numbers = value.values if isinstance(value, Time) else value
    if kind == "date":
        return as_time(numbers / SECONDS_PER_DAY, kind)
    seconds = numbers * SECONDS_PER_DAY
    nanos = None if np.any(seconds % 1 > 0) else np.zeros(np.shape(seconds), np.int32)[()]
    return as_time(seconds if zone is None else from_wall_clock(seconds, zone), kind, zone, nanos)


def same_unit(*values: Value) -> tuple[Value, ...]:
    """Operands, with text that meets a time read as one, and dates that meet seconds counted in seconds."""
    times = [value for value in values if isinstance(value, (Time, Instant))]
    if not times:
        return values
    kind, zone = times[0].kind, zone_of(*times)
    if kind != "duration":
        values = tuple(read_time(one, kind, zone) if isinstance(one, str) else one for one in values)
    if all(time.kind == "date" for time in times):
        return values
    return tuple(convert_time(value, "datetime", zone) for value in values)


def kind_after(operator: str, left: Value, right: Value) -> str | None:
    """The kind of time that arithmetic gives on operands of one unit. Days between dates are numbers."""
    first, second = time_kind(left), time_kind(right)
    if operator not in ("+", "-"):
        return None
    if second not in _POINTS:
        return first or second
    if first not in _POINTS:
        return second if operator == "+" else None
    return "duration" if (operator, first) == ("-", "datetime") else None
