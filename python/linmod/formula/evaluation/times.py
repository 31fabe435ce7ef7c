"""Times in expressions. Dates count days and the rest count seconds, so where they meet, a unit is agreed."""

from __future__ import annotations

import numpy as np
import pandas as pd

from linmod.data.values import SECONDS_PER_DAY, Instant, Time, Value, from_wall_clock
from linmod.errors import LinmodError, described

_POINTS = ("date", "datetime")


def time_kind(value: Value) -> str | None:
    """One of "date", "datetime" and "duration", for a column or a constant that is a time."""
    return value.kind if isinstance(value, (Time, Instant)) else None


def as_time(numbers: Value, kind: str | None, zone: object = None) -> Value:
    """A column or a constant of numbers as times of this kind, if there is one."""
    if kind is None:
        return numbers
    zone = zone if kind == "datetime" else None
    if isinstance(numbers, np.ndarray):
        return Time(numbers, kind, zone)
    if isinstance(numbers, tuple):
        return tuple(as_time(number, kind, zone) for number in numbers)
    instant = Instant(numbers)
    instant.kind, instant.zone = kind, zone
    return instant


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
    return as_time(seconds / SECONDS_PER_DAY if kind == "date" else seconds, kind)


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
    return as_time(seconds if zone is None else from_wall_clock(seconds, zone), kind, zone)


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
