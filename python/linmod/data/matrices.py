"""A model matrix that is given as it is, read as columns without a copy."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from linmod.data.arrays import library_of
from linmod.data.capsules import exports_arrow
from linmod.data.frames import Columns, PandasSource, Source, open_source
from linmod.data.text import listing
from linmod.errors import LinmodError


def _is_table(matrix: Any) -> bool:
    """Whether X is a frame rather than an array."""
    if library_of(matrix) in ("polars", "pyarrow"):
        return hasattr(matrix, "schema")
    return exports_arrow(matrix) and not isinstance(matrix, pd.Series)


def matrix_columns(matrix: Any) -> tuple[list[Any], list[str] | None, Source]:
    """The columns of an array or frame X without copying, their names if it has any, and its rows."""
    if type(matrix) is np.ndarray and matrix.ndim == 2:
        return list(matrix.T), None, Source(None, len(matrix))
    if isinstance(matrix, pd.Series):
        matrix = matrix.to_frame("x1" if matrix.name is None else matrix.name)
    if isinstance(matrix, pd.DataFrame):
        source = open_source(matrix, snapshot=True)
        assert isinstance(source, PandasSource)
        return [source.at(j) for j in range(matrix.shape[1])], source.names(), source
    if _is_table(matrix):
        source = open_source(matrix, snapshot=True)
        return [source.raw(name) for name in source.names()], source.names(), source
    if library_of(matrix) == "scipy":
        raise LinmodError("X must be dense; for indicator columns, give the factor itself to a formula")
    try:
        array = np.asanyarray(matrix)
    except ValueError as error:
        raise LinmodError(f"X must be a matrix of numbers ({error})") from None
    if array.ndim not in (1, 2):
        raise LinmodError(f"X must be a matrix with one row for each observation, not of shape {array.shape}")
    array = np.asarray(array) if isinstance(array, np.matrix) else array
    return list(array.T) if array.ndim == 2 else [array], None, Source(None, len(array))


def matrix_source(matrix: Any, labels: tuple[str, ...], named: bool) -> Source:
    """New rows for a fit on a matrix. If the fit's columns were `named`, a frame's are matched by name."""
    if (
        (type(matrix) is np.ndarray or not _is_table(matrix))
        and np.ndim(matrix) == 1
        and len(matrix) == len(labels) > 1
    ):
        matrix = matrix.to_frame().T if isinstance(matrix, pd.Series) else np.reshape(matrix, (1, -1))
    columns, found, rows = matrix_columns(matrix)
    if (
        named
        and found is not None
        and len(position := {name: j for j, name in enumerate(found)}) == len(found)
    ):
        if all(label in position for label in labels):
            columns = [columns[position[label]] for label in labels]
        elif any(position.get(label, j) != j for j, label in enumerate(labels)):
            raise LinmodError(
                f"X lacks the fit's column {listing(label for label in labels if label not in position)}"
            )
    if len(columns) != len(labels):
        raise LinmodError(f"X has {len(columns)} columns, but had {len(labels)} in the fit")
    return Columns(dict(zip(labels, columns, strict=True)), rows.n, None if found is None else rows.index)
