"""Arithmetic, comparison and logic on columns and constants. Arithmetic is float64; missing stays missing."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from linmod import _native
from linmod.data.values import (
    NANOS,
    Factor,
    Instant,
    Matrix,
    Time,
    Value,
    as_factor,
    as_numbers,
    as_objects,
    as_tuple,
    is_column,
    kind_of,
    level_label,
    logical,
)
from linmod.errors import LinmodError, described
from linmod.formula.evaluation import exact
from linmod.formula.evaluation.times import same_unit, split_all
from linmod.formula.nodes import WIDE, read_number

MAX_SEQUENCE = 100_000


def power(x: Any, exponent: Any) -> Any:
    """x^exponent, rounded once. A missing value stays missing, even to the power 0."""
    if np.ndim(exponent) == 0:
        if exponent == 2:
            return x * x
        if exponent == 0.5:
            return np.sqrt(x)
        if np.ndim(x) == 1 and 2 < exponent <= 1024 and exponent == int(exponent):
            return _native.power(x, int(exponent))
        if exponent != 0 and exponent == exponent:
            return np.float_power(x, exponent)
    return np.where(np.isnan(x) | np.isnan(exponent), np.nan, np.float_power(x, exponent))[()]


ARITHMETIC: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": power,
    "%%": np.mod,
    "%/%": np.floor_divide,
}
COMPARISONS: dict[str, Callable[..., Any]] = {
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
}


def operands(values: tuple[Value, ...]) -> list[Any]:
    """`values` as numbers that combine row by row; R's recycling of short vectors is refused."""
    lengths = {len(value) for value in values if type(value) is tuple} - {1}
    if len(lengths) > 1 or (lengths and any(map(is_column, values))):
        raise LinmodError("a vector such as c(1, 2) cannot be combined with values of another length")
    return [as_numbers(value) for value in values]


def as_constant(numbers: Any) -> Value:
    """A NumPy number or array as a constant."""
    return tuple(numbers.tolist()) if np.ndim(numbers) else numbers.item()


def _truth(result: Any, missing: Any, *values: Value) -> Value:
    if any(map(is_column, values)):
        return logical(result, np.broadcast_to(missing, result.shape))
    return np.nan if np.any(missing) else as_constant(result)


def is_text(value: Value) -> bool:
    """Whether `value` is compared by label rather than by number."""
    return isinstance(value, str) or (isinstance(value, Factor) and kind_of(value) == "factor")


def compare(operator: str, left: Value, right: Value, rank: Callable[[Factor], Factor]) -> Value:
    """A comparison. `rank` puts an ordered factor on the levels that it had in the fit."""
    test = COMPARISONS[operator]
    left, right = same_unit(left, right)
    if not (is_text(left) or is_text(right)):
        return _compare_numbers(test, left, right)
    if not (is_column(left) or is_column(right)):
        return bool(test(level_label(left), level_label(right)))
    if is_column(left) and is_column(right):
        if operator not in ("==", "!="):
            raise LinmodError(
                f"two columns of text or factors can be compared with == and !=, not {operator}"
            )
        a, b = as_factor(left), as_factor(right)
        return logical(test(as_objects(a), as_objects(b)), (a.codes < 0) | (b.codes < 0))
    column, constant = (left, right) if is_column(left) else (right, left)
    if len(as_tuple(constant)) != 1:
        raise LinmodError(f"{operator} compares with one value; for several, use %in%")
    factor, level = as_factor(column), level_label(as_tuple(constant)[0])
    keys: Any = np.array(factor.levels, dtype=object)
    key: Any = level
    if operator not in ("==", "!="):
        if factor.ordered:
            factor = rank(factor)
            if level not in factor.levels:
                raise LinmodError(f"{level!r} is not one of the factor's levels")
            keys, key = np.arange(len(factor.levels)), factor.levels.index(level)
        elif not isinstance(constant, str):
            as_numbers(column)
        elif not isinstance(column, Factor) or column.origin != "text":
            raise LinmodError(f"{operator} {level!r} needs text or an ordered factor")
    by_level = test(keys, key) if column is left else test(key, keys)
    return logical(np.append(by_level.astype(bool), False).take(factor.codes), factor.codes < 0)


def _compare_numbers(test: Callable[..., Any], left: Value, right: Value) -> Value:
    """A comparison in which a constant has the type of the column beside it."""
    a, b = operands((left, right))
    if not is_column(left):
        a = exact.as_stored(a, right)
    elif not is_column(right):
        b = exact.as_stored(b, left)
    if (isinstance(left, (Time, Instant)) or isinstance(right, (Time, Instant))) and (
        split := split_all(left, right)
    ):
        gap = split[0] - split[1]
        a, b = gap.real * NANOS + gap.imag, 0.0
    result = test(a, b)
    if exact.may_be_wide(left) and exact.may_be_wide(right):
        # Rounding keeps the order of integers, so only those that it has made equal need a second look.
        tied = (a == b) & (np.abs(a) >= WIDE)
        if np.ndim(tied):
            result[tied] = test(exact.integers(left, tied), exact.integers(right, tied))
        else:
            result = np.bool_(test(np.array(left, dtype=object), np.array(right, dtype=object)))
    return _truth(result, np.isnan(a) | np.isnan(b), left, right)


def connect(operator: str, left: Value, right: Value) -> Value:
    """`&` or `|`, where FALSE & NA is FALSE and TRUE | NA is TRUE."""
    a, b = operands((left, right))
    unknown = np.isnan(a) | np.isnan(b)
    if operator[0] == "&":
        false = (a == 0) | (b == 0)
        return _truth(~false, unknown & ~false, left, right)
    true = (np.abs(a) > 0) | (np.abs(b) > 0)
    return _truth(true, unknown & ~true, left, right)


def negate(value: Value) -> Value:
    """`!`."""
    x = as_numbers(value)
    return _truth(x == 0, np.isnan(x), value)


def is_in(value: Value, choices: Value) -> Value:
    """`%in%`. Unlike R's, it leaves a missing value missing, so that the row is not silently FALSE."""
    choices = as_tuple(choices)
    if isinstance(value, Time):
        value, *instants = same_unit(value, *choices)
        choices = tuple(instants)
    numeric = isinstance(value, np.ndarray | Matrix | Time) or (is_column(value) and exact.may_be_wide(value))
    if numeric and not any(isinstance(choice, str) for choice in choices):
        x = as_numbers(value)
        found = np.isin(x, exact.as_stored(as_numbers(choices), value))
        if isinstance(value, Time) and (split := split_all(value, *choices)):
            found = np.isin(split[0], split[1:])
        elif exact.may_be_wide(value) and any(map(exact.is_wide, choices)):
            wanted = set(choices)
            found[found.copy()] = [number in wanted for number in exact.integers(value, found)]
        return logical(found, np.isnan(x))
    labels = set(map(level_label, choices))
    if not is_column(value):
        return level_label(value) in labels
    factor = as_factor(value)
    by_level = np.array([*(level in labels for level in factor.levels), False])
    return logical(by_level.take(factor.codes), factor.codes < 0)


def sequence(first: Value, last: Value, by: Value = None) -> tuple[float, ...]:
    """first, first + by, ... up to last. The step is 1 or -1 unless it is given."""
    start, stop = number(first, "the start of a sequence"), number(last, "the end of a sequence")
    if wide := type(first) is int and type(last) is int:  # counted from the first, which keeps every digit
        start, stop = 0.0, float(last - first)
    step = math.copysign(1, stop - start) if by is None else number(by, "by")
    count = (stop - start) / step + 1e-10 if step else np.nan
    if not 0 <= count < MAX_SEQUENCE:
        raise LinmodError(f"a sequence must run towards its end, in at most {MAX_SEQUENCE:,} steps")
    numbers = (start + step * np.arange(int(count) + 1)).tolist()
    return tuple(read_number(first + round(one)) for one in numbers) if wide else tuple(numbers)


def number(value: Value, what: str) -> float:
    """An option that is one finite number."""
    entries = as_tuple(value)
    if len(entries) != 1 or not isinstance(entries[0], float | int) or not math.isfinite(entries[0]):
        raise LinmodError(f"{what} must be one finite number, not {described(value)}")
    return float(entries[0])


def whole(value: Value, what: str, least: int, most: int) -> int:
    """An option that is a whole number within limits."""
    result = number(value, what)
    if not result.is_integer() or not least <= result <= most:
        raise LinmodError(f"{what} must be a whole number from {least} to {most:,}, not {result:g}")
    return int(result)


def flag(value: Value, what: str) -> bool:
    """An option that is TRUE or FALSE."""
    if is_column(value) or value not in (0, 1):
        raise LinmodError(f"{what} must be TRUE or FALSE")
    return bool(value)


def column_of_numbers(value: Value) -> Any:
    """An argument that must be a numeric column, as float64."""
    if not is_column(value):
        raise LinmodError("it needs a column, not a constant")
    return as_numbers(value)
