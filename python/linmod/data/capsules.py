"""Anything that exports the Arrow PyCapsule interface, such as a DuckDB relation, read through PyArrow.

A stream may be readable only once, so callers keep the result and never go back to the original.
"""

from __future__ import annotations

from typing import Any

from linmod.data.arrays import library_of
from linmod.errors import LinmodError, import_extra


def exports_arrow(value: Any) -> bool:
    """Whether `value` has the interface."""
    kind = type(value)
    return hasattr(kind, "__arrow_c_stream__") or hasattr(kind, "__arrow_c_array__")


def _read(reader: str, value: Any, what: str) -> Any:
    arrow = import_extra("pyarrow", "arrow")
    try:
        return getattr(arrow, reader)(value)
    except (arrow.ArrowException, OSError) as error:
        raise LinmodError(f"{what} (a {type(value).__name__}) cannot be read: {error}") from error


def read_table(data: Any) -> Any:
    """All of it as an Arrow table."""
    return _read("table", data, "the data")


def read_column(values: Any, what: str) -> Any:
    """An exported array or one-column table as an Arrow array. Any other value is left as it is."""
    if not exports_arrow(values):
        return values
    library = library_of(values)
    if library in ("pandas", "polars") or (library == "pyarrow" and hasattr(values, "__len__")):
        return values  # these are read as they are, and a response may have two columns
    column = _read("chunked_array", values, what)
    if not str(column.type).startswith("struct"):
        return column
    if column.type.num_fields != 1:
        raise LinmodError(f"{what} must be one column, not {column.type.num_fields}")
    return column.flatten()[0]
