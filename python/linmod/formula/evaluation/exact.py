"""Numbers in a column's own type: constants beside narrow floats, and integers that float64 would round.

A constant that is a whole number of 2^53 or more, such as an identifier, is a Python int and not a float.
A column that holds one is int64, or else, if it has missing or larger values, a factor of origin "integer".
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from linmod.data.arrays import read_array
from linmod.data.values import Array, Factor, Value, as_numbers, is_column, kind_of
from linmod.formula.nodes import WIDE, read_number

_ON_INTEGERS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "^": operator.pow,
    "%%": operator.mod,
    "%/%": operator.floordiv,
}
# Safely under 2^63, even for a size that is only known rounded.
_INT64 = 9.2e18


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
    """`apply(*values)`, which picks among its arguments, in their columns' type if they share a narrow one.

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


def integers(value: Value, rows: Array | None, dtype: type = object) -> Any:
    """These rows as Python's integers, with 0 for a missing one; a constant is the same in all of them."""
    if isinstance(value, Factor) and value.origin == "integer":
        return np.array([*map(int, value.levels), 0], dtype=object).take(value.codes[rows])
    if is_column(value):
        held = value[rows] if may_be_wide(value) else np.nan_to_num(as_numbers(value)[rows])
        return held.astype(np.int64, copy=False).astype(dtype, copy=False)
    return int(value) if math.isfinite(value) else value


def _is_whole(value: Value) -> bool:
    """Whether every number that `value` holds is known to be exactly an integer."""
    if (
        may_be_wide(value)
        or type(value) is bool
        or (isinstance(value, Factor) and kind_of(value) == "logical")
    ):
        return True
    if type(value) is not float and not isinstance(value, np.ndarray):
        return False
    return bool((np.isnan(value) | ((np.abs(value) < WIDE) & (np.trunc(value) == value))).all())


def _size(numbers: Any) -> float:
    """The largest magnitude that is not missing."""
    return float(np.fmax.reduce(np.abs(np.atleast_1d(numbers)), initial=0))


def _in_integers(function: Callable[..., Any], values: Sequence[Value], rounded: Array) -> Value:
    """The column `rounded`, which is `function` of these whole numbers in float64, with every digit."""
    rows = np.isfinite(rounded)
    fits = not any(isinstance(value, Factor) and may_be_wide(value) for value in values)
    fits = fits and all(_size(numbers) < _INT64 for numbers in (rounded[rows], *map(as_numbers, values)))
    result = function(*(integers(value, rows, np.int64 if fits else object) for value in values))
    if np.abs(result).max(initial=0) < WIDE or np.isinf(rounded).any():
        rounded[rows] = result
        return rounded
    if rows.all() and _size(rounded) < _INT64:
        return result.astype(np.int64, copy=False)
    column = np.full(len(rows), None)
    column[rows] = result
    return read_array(column)


def redo(function: Callable[..., Any], values: Sequence[Value], rounded: Value) -> Value:
    """`rounded`, which is `function(*values)` in float64, made exact if it is a function of wide integers.

    `function` must keep integers whole, as a choice among them does. It may be given an infinite constant.
    """
    if not any(map(is_wide, values)):
        return rounded
    if not all(_is_whole(value) or (type(value) is float and math.isinf(value)) for value in values):
        return rounded
    if isinstance(rounded, np.ndarray):
        return _in_integers(function, values, rounded)
    if type(rounded) is not float or not math.isfinite(rounded):
        return rounded
    return read_number(function(*(np.array([integers(value, None)], dtype=object) for value in values))[0])


def arithmetic(symbol: str, left: Value, right: Value, rounded: Value) -> Value:
    """`rounded`, the result of an operator in float64, made exact where it takes or gives wide integers.

    Powers of columns stay rounded, and so do their products beyond 64 bits, which are seldom identifiers.
    """
    if type(rounded) is float:
        wide = symbol in _ON_INTEGERS and (abs(rounded) >= WIDE or is_wide(left) or is_wide(right))
        whole = wide and math.isfinite(rounded) and _is_whole(left) and _is_whole(right)
        if whole and (symbol != "^" or 0 <= right <= 1024):
            return read_number(_ON_INTEGERS[symbol](int(left), int(right)))
        return rounded
    if symbol in ("/", "^") or not (_may_make_key(left) or _may_make_key(right)) or type(rounded) is tuple:
        return rounded
    size = _size(rounded)
    wide = WIDE <= size <= 2**64 if symbol == "*" else size >= WIDE or is_wide(left) or is_wide(right)
    if wide and _is_whole(left) and _is_whole(right):
        return _in_integers(_ON_INTEGERS[symbol], (left, right), rounded)
    return rounded


def _may_make_key(value: Value) -> bool:
    """Whether it is integers, or a large constant as in `firm * 1e15`. Other results are spared the check."""
    if type(value) is float:
        return abs(value) >= 1e6
    return value.dtype.kind in "iu" if isinstance(value, np.ndarray) else may_be_wide(value)


def extremes(column: Value) -> tuple[Any, Any]:
    """The least and the greatest of a column of wide integers."""
    held = column if isinstance(column, np.ndarray) else integers(column, column.codes >= 0)
    return (read_number(held.min()), read_number(held.max())) if len(held) else (np.inf, -np.inf)


def as_float64(value: Value) -> Value:
    """Numbers of any type as float64, rounded if need be. Anything else is left as it is."""
    if type(value) is tuple:
        return tuple(map(as_float64, value))
    if type(value) is int:
        return float(value)
    return as_numbers(value) if is_narrow(value) or may_be_wide(value) else value
