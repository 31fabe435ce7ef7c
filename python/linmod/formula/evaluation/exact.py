"""Numbers in a column's own type: constants beside narrow floats, and integers that float64 would round.

A constant that is a whole number of 2^53 or more, such as an identifier, is a Python int and not a float.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from linmod.data.values import Array, Factor, Value, as_numbers, is_column
from linmod.formula.nodes import WIDE, read_number

_ON_INTEGERS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "^": operator.pow,
    "%%": operator.mod,
    "%/%": operator.floordiv,
}


def is_narrow(value: Value) -> bool:
    """Whether `value` is a column of floats that have fewer digits than float64."""
    return isinstance(value, np.ndarray) and value.dtype.char in "fe"


def as_stored(constants: Any, column: Value) -> Any:
    """Numbers as `column` would hold them, so that 0.2 equals float32's 0.2. Those out of its range stay."""
    if not is_narrow(column):
        return constants
    with np.errstate(all="ignore"):
        stored = np.asarray(constants).astype(column.dtype)
    return np.where(np.isfinite(stored) & (stored != 0), stored, constants)[()]


def select(apply: Callable[..., Value], values: Sequence[Value], compares: bool) -> Value:
    """`apply(*values)`, which picks among its arguments, in their columns' type if that is a narrow float.

    If it `compares` them, constants are taken in that type. Otherwise one that the type lacks widens it.
    """
    columns = [value for value in values if is_column(value)]
    if not columns or not all(is_narrow(one) and one.dtype == columns[0].dtype for one in columns):
        return apply(*values)
    if compares:
        values = [float(as_stored(one, columns[0])) if type(one) is float else one for one in values]
    result = apply(*values)
    with np.errstate(all="ignore"):
        narrowed = result.astype(columns[0].dtype)
    return narrowed if np.array_equal(narrowed, result, equal_nan=True) else result


def may_be_wide(value: Value) -> bool:
    """Whether `value` is of a type that holds integers which float64 does not."""
    if isinstance(value, np.ndarray):
        return value.dtype == np.int64
    return type(value) is int or (isinstance(value, Factor) and value.origin == "integer")


def is_wide(value: Value) -> bool:
    """Whether `value` holds such integers."""
    if isinstance(value, np.ndarray):
        return may_be_wide(value) and bool(value.max(initial=0) >= WIDE or value.min(initial=0) <= -WIDE)
    return may_be_wide(value)


def integers(value: Value, rows: Array) -> Any:
    """These rows, none of them missing, as Python's integers; a constant is the same in all of them."""
    if isinstance(value, Factor):
        return np.array([*map(int, value.levels)], dtype=object).take(value.codes[rows])
    if isinstance(value, np.ndarray):
        return value[rows].astype(np.int64, copy=False).astype(object)
    return int(value)


def _is_whole(value: Value) -> bool:
    """Whether every number that `value` holds is known to be exactly an integer."""
    if may_be_wide(value):
        return True
    if type(value) is not float and not isinstance(value, np.ndarray):
        return False
    return bool((np.isnan(value) | ((np.abs(value) < WIDE) & (np.trunc(value) == value))).all())


def arithmetic(symbol: str, left: Value, right: Value, rounded: Value) -> Value:
    """`rounded`, the result of an operator in float64, made exact where wide integers are involved.

    That is done between constants, as in 2^60 + 1, and for differences and remainders of columns.
    """
    if type(rounded) is float:
        wide = symbol in _ON_INTEGERS and (abs(rounded) >= WIDE or is_wide(left) or is_wide(right))
        whole = wide and math.isfinite(rounded) and _is_whole(left) and _is_whole(right)
        if whole and (symbol != "^" or 0 <= right <= 1024):
            return read_number(_ON_INTEGERS[symbol](int(left), int(right)))
        return rounded
    if symbol not in ("-", "%%", "%/%") or not isinstance(rounded, np.ndarray):
        return rounded
    if (is_wide(left) or is_wide(right)) and _is_whole(left) and _is_whole(right):
        rows = np.isfinite(rounded)
        rounded[rows] = _ON_INTEGERS[symbol](integers(left, rows), integers(right, rows))
    return rounded


def extremes(column: Value) -> tuple[Any, Any]:
    """The least and the greatest of a column of wide integers."""
    held = integers(column, ~np.isnan(as_numbers(column)))
    return (read_number(held.min()), read_number(held.max())) if len(held) else (np.inf, -np.inf)


def as_float64(value: Value) -> Value:
    """Numbers of any type as float64, rounded if need be. Anything else is left as it is."""
    if type(value) is tuple:
        return tuple(map(as_float64, value))
    if type(value) is int:
        return float(value)
    return as_numbers(value) if is_narrow(value) or may_be_wide(value) else value
