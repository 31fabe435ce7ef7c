"""Values that cross the formula's border: columns of new data, constants from `env`, and users' arguments."""

from __future__ import annotations

import datetime
import numbers
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from linmod.data.arrays import read_array
from linmod.data.text import listing
from linmod.data.values import (
    Column,
    Factor,
    Matrix,
    Time,
    Value,
    as_factor,
    as_numbers,
    as_objects,
    is_column,
    kind_of,
    length_of,
    logical,
    make_factor,
    missing_in,
    take,
    type_of,
)
from linmod.errors import LinmodError
from linmod.formula.evaluation.times import convert_time
from linmod.formula.nodes import Call, read_number

_WORDS = {
    "number": "numbers",
    "logical": "TRUE or FALSE",
    "text": "text",
    "factor": "categories",
    "ordered": "ordered categories",
    "date": "dates",
    "datetime": "datetimes",
    "duration": "durations",
    "matrix": "a matrix",
}
TYPES = tuple(_WORDS)


def conform(column: Column, wanted: str, name: str) -> Column:
    """A column of new data as the type that it had in the fit."""
    found = type_of(column)
    if isinstance(column, Time) and {found, wanted} == {"date", "datetime"}:
        return convert_time(column, wanted)
    if "matrix" not in (found, wanted):
        if wanted in ("text", "factor", "ordered"):
            factor = column if isinstance(column, Factor) else as_factor(column)
            if wanted == "text":
                return make_factor(factor.codes, factor.levels, "text")
            return Factor(factor.codes, factor.levels, "category", wanted == "ordered")
        missing = missing_in(column)
        if missing.all():
            nothing = np.full(len(missing), np.nan)
            if wanted == "logical":
                return logical(missing, missing)
            return nothing if wanted == "number" else Time(nothing, wanted)
        if (found, wanted) == ("logical", "number"):
            return as_numbers(column)
        if isinstance(column, Factor) and (found, wanted) in (("factor", "number"), ("ordered", "number")):
            with suppress(ValueError):  # categories that are numbers, as of a column that factor() reads
                return np.array([*map(float, column.levels), np.nan]).take(column.codes)
        if (found, wanted) == ("number", "logical") and np.isin(as_numbers(column)[~missing], (0, 1)).all():
            return logical(as_numbers(column) == 1, missing)
    example = f" ({listing(column.levels, 3)})" if isinstance(column, Factor) else ""
    raise LinmodError(
        f"the column {name!r} holds {_WORDS[found]}{example}, but held {_WORDS[wanted]} in the fit"
    )


def read_constant(value: Any, name: str, nested: bool = False) -> Value:
    """A value from `env` as a constant of the formula language."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "Mm":
        times = pd.Index(value.ravel()).tolist()  # NumPy's own would give nanoseconds as integers
        value = times if value.ndim else times[0]
    elif hasattr(value, "tolist"):
        value = value.tolist()
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, numbers.Real | Decimal):
        return read_number(value)
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, list | tuple | range | set | frozenset) and not nested:
        return tuple(read_constant(item, name, nested=True) for item in value)
    raise LinmodError(
        f"{name!r} from env must be a number, text, a flat list of those or a function that is called, "
        f"not a {type(value).__name__}"
    )


def _for_user(value: Value) -> Any:
    """A value as the user's own function receives it; it may edit its copy."""
    if isinstance(value, Factor) and kind_of(value) == "factor":
        return as_objects(value)
    if isinstance(value, Factor) and value.origin == "logical" and not missing_in(value).any():
        return value.codes == 1
    if isinstance(value, Matrix):
        return np.column_stack(value.columns)
    if is_column(value):
        return as_numbers(value).copy()
    if isinstance(value, tuple):
        return [float(item) if type(item) is int else item for item in value]
    if type(value) is int:  # as a float, like the columns that it will meet
        return float(value)
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


def call_supplied(
    function: Callable[..., Any], node: Call, values: list[Value], rows: slice = slice(None)
) -> Any:
    """The user's own function on the arguments of `node`, of which columns are cut to `rows`."""
    given = [_for_user(take(value, rows)) for value in values]
    arguments = list(zip((keyword for keyword, _ in node.arguments), given, strict=True))
    try:
        return function(
            *(value for keyword, value in arguments if keyword is None),
            **{keyword: value for keyword, value in arguments if keyword is not None},
        )
    except Exception as error:
        raise LinmodError(f"{node.function} raised {type(error).__name__}: {error}") from error


def is_row_wise(function: Callable[..., Any], node: Call, values: list[Value], whole: Column) -> bool:
    """Whether a few rows from the middle, on their own, get the values that they got among all the rows."""
    n = length_of(whole)
    if n < 2:
        return True
    rows = slice(n // 2, n // 2 + min(16, max(1, n // 3)))
    try:
        alone = np.asarray(_for_user(read_array(call_supplied(function, node, values, rows))))
    except LinmodError:
        return False
    among = _for_user(take(whole, rows))
    if alone.shape != among.shape or object in (alone.dtype, among.dtype):
        return alone.tolist() == among.tolist()
    scale = np.abs(among[np.isfinite(among)] * 1.0).max(initial=0.0)
    return np.allclose(alone, among, rtol=0, atol=1e-10 * scale, equal_nan=True)
