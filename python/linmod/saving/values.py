"""Numbers, matrices and group keys as JSON values. Reading raises a `ValueError` for anything misshapen."""

from __future__ import annotations

import datetime
import json
import math
import re
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linmod.design import Key
from linmod.design.record import each, require, typed
from linmod.errors import LinmodError
from linmod.families import BY_NAME, Family

if TYPE_CHECKING:
    from linmod._native import Floats, Rows

# JSON has no such numbers.
SPECIAL = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}
# The pandas types that a key column is given back; any other is inferred from its values.
_KEY_TYPES = re.compile(
    r"(u?int|U?Int|float|Float)\d\d?|bool(ean)?|str(ing)?|object"
    r"|(datetime|timedelta)64\[[mun]?s(, [\w/+:-]+)?\]"
)


class Text(str):
    """A value that is already what `text` would make of it."""


def text(value: Any) -> str:
    """Strict JSON in ASCII, with sorted keys. A float is the shortest decimal that reads back the same."""
    if isinstance(value, Text):
        return value
    return json.dumps(value, allow_nan=False, separators=(",", ":"), sort_keys=True)


def write_number(value: float) -> float | str:
    """One number."""
    return float(value) if math.isfinite(value) else SPECIAL[repr(float(value))]


def read_number(saved: Any) -> float:
    """What `write_number` wrote."""
    require(type(saved) in (float, int) or saved in SPECIAL.values(), f"{str(saved)[:40]} is not a number")
    return float(saved)


def check_sizes(*sizes: float) -> None:
    """Refuse a length, a loss or a total weight that is negative."""
    require(not any(size < 0 for size in sizes), "a size is negative")


def write_vector(values: Floats) -> list[Any]:
    """A list of numbers."""
    numbers = values.tolist()
    return numbers if math.isfinite(sum(numbers)) else list(map(write_number, numbers))


def read_vector(saved: Any, size: int) -> Floats:
    """A list of `size` numbers."""
    require(len(typed(saved, list)) == size, f"a list has {len(saved)} numbers where {size} are needed")
    return np.array(saved if set(map(type, saved)) == {float} else list(map(read_number, saved)))


def write_array(array: Floats) -> list[Any]:
    """An array of any shape as one list, the last axis varying fastest."""
    return write_vector(array.ravel())


def read_array(saved: Any, *shape: int) -> Floats:
    """What `write_array` wrote of an array of this shape."""
    return read_vector(saved, math.prod(shape)).reshape(shape)


def write_triangle(matrix: Floats) -> list[Any]:
    """An upper triangular matrix by rows, each from the diagonal on."""
    return write_vector(matrix[_upper(len(matrix))])


def read_triangle(saved: Any, size: int) -> Floats:
    """What `write_triangle` wrote, by columns in memory as the engine's are, so that products round alike."""
    values = read_vector(saved, size * (size + 1) // 2)
    matrix = np.zeros((size, size), order="F")
    matrix[_upper(size)] = values
    return matrix


def _upper(size: int) -> Any:
    places = np.arange(size)
    return places[:, None] <= places


def write_columns(matrix: Floats) -> list[list[Any]]:
    """A matrix as a list of its columns."""
    return list(map(write_vector, matrix.T))


def read_matrix(saved: Any, size: int) -> Floats:
    """What `write_columns` wrote of a matrix with `size` rows."""
    columns = [read_vector(column, size) for column in typed(saved, list)]
    return np.array(columns).reshape(len(columns), size).T


def read_columns(saved: Any, size: int) -> Floats:
    """A null space: at most `size` columns of `size` numbers, none all zero."""
    matrix = read_matrix(saved, size)
    require(not saved or (len(saved) <= size and matrix.any(axis=0).all()), "a null space is misshapen")
    return matrix


def write_family(family: Family) -> dict[str, Any]:
    """The fields that name a family."""
    return {"family": family.name, "arguments": family.arguments}


def read_family(saved: dict[str, Any]) -> Family:
    """What `write_family` wrote."""
    require(saved["family"] in BY_NAME, "the family is unknown")
    return BY_NAME[saved["family"]](**saved["arguments"])


def read_positions(saved: Any, size: int) -> Rows:
    """A list of positions below `size`."""
    require(all(0 <= position < size for position in each(saved, int)), "a position is out of range")
    return np.array(saved, dtype=np.int64)


def read_count(saved: Any) -> int:
    """A whole number, not negative."""
    require(0 <= typed(saved, int) < 2**63, "a count is out of range")
    return int(saved)


def _write_level(value: Any, name: str) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str | int):  # many JSON tools round a number beyond 2^53
        return value if isinstance(value, str) or abs(value) <= 2**53 else {"integer": str(value)}
    if isinstance(value, float):
        return value if math.isfinite(value) else {"number": write_number(value)}
    if isinstance(value, datetime.date):
        return {"datetime" if isinstance(value, datetime.datetime) else "date": value.isoformat()}
    if isinstance(value, datetime.time):
        return {"time": value.isoformat()}
    if isinstance(value, datetime.timedelta):
        return {"nanoseconds": _write_level(pd.Timedelta(value).value, name)}
    if isinstance(value, Decimal):
        return {"decimal": str(value)}
    if isinstance(value, pd.Period):
        return {"period": [value.start_time.isoformat(), value.freqstr]}
    if isinstance(value, pd.Interval):
        return {"interval": [_write_level(value.left, name), _write_level(value.right, name), value.closed]}
    raise LinmodError(
        f"the key column {name!r} holds a {type(value).__name__}, which cannot be saved; convert it to text"
    )


def _read_level(saved: Any) -> Any:
    if isinstance(saved, str | int | float):
        return saved
    ((kind, value),) = typed(saved, dict).items()
    return _LEVELS[kind](value)


_LEVELS: dict[str, Any] = {
    "number": read_number,
    "date": datetime.date.fromisoformat,
    "datetime": lambda saved: pd.Timestamp(typed(saved, str)),
    "time": datetime.time.fromisoformat,
    "integer": lambda saved: int(typed(saved, str)),
    "nanoseconds": lambda count: pd.Timedelta(typed(_read_level(count), int)),
    "decimal": lambda saved: Decimal(typed(saved, str)),
    "period": lambda parts: pd.Period(*each(parts, str)),
    "interval": lambda parts: pd.Interval(_read_level(parts[0]), _read_level(parts[1]), parts[2]),
}


def write_key(name: str, key: Key) -> dict[str, Any]:
    """A key column: its distinct values, and which of them each group has."""
    categorical = isinstance(key.levels, pd.CategoricalIndex)
    dtype = str((key.levels.categories if categorical else key.levels).dtype)
    return {
        "name": name,
        "levels": [_write_level(value, name) for value in key.levels.tolist()],
        "dtype": dtype if _KEY_TYPES.fullmatch(dtype) else None,
        "categorical": categorical,
        "ordered": categorical and bool(key.levels.ordered),
        "codes": key.codes.tolist(),
    }


def read_key(saved: dict[str, Any], count: int) -> Key:
    """The key column of `count` groups."""
    dtype = saved["dtype"]
    require(dtype is None or _KEY_TYPES.fullmatch(dtype), "a key's type is unknown")
    levels = pd.Index(list(map(_read_level, typed(saved["levels"], list))), dtype=dtype)
    codes = read_positions(saved["codes"], len(levels))
    require(levels.is_unique and len(codes) == count, "the keys do not match the groups")
    categorical, ordered = (typed(saved[flag], bool) for flag in ("categorical", "ordered"))
    return Key(codes, pd.CategoricalIndex(levels, levels, ordered) if categorical else levels)
