"""Polars Series as columns."""

from __future__ import annotations

from typing import Any

import numpy as np

from linmod import _native
from linmod.data.arrays.from_numpy import (
    FEW,
    few_texts,
    read_numpy,
    read_times,
    wide_numbers,
    with_missing,
)
from linmod.data.values import (
    Array,
    Column,
    Factor,
)

# Asking for a Categorical's codes takes as long as reading this many labels.
_FEW_CATEGORICAL = 512


def read_polars(values: Any) -> Column:
    import polars as pl

    dtype = values.dtype
    if dtype.is_float():
        return read_numpy(values.to_numpy())
    values = values.alias("")  # its methods would read a name such as ^x$ as a pattern
    if dtype == pl.String or dtype == pl.Categorical:
        if len(values) <= (FEW if dtype == pl.String else _FEW_CATEGORICAL):
            few = few_texts(values.to_list())
            return Factor(few.codes, few.levels, "text" if dtype == pl.String else "sorted text")
        return _polars_text(values) if dtype == pl.String else _polars_categorical(values)
    if dtype == pl.Enum:
        return Factor(_physical_codes(values), tuple(dtype.categories.to_list()))
    if dtype == pl.Datetime:
        return read_times(values.to_numpy(), dtype.time_zone)
    if dtype.is_decimal() or str(dtype).endswith("Int128") or dtype == pl.Null:
        return wide_numbers(values.cast(pl.Float64).to_numpy(), values.to_list)
    if values.null_count() and (dtype.is_integer() or dtype == pl.Boolean):
        filled = values.fill_null(False if dtype == pl.Boolean else 0)
        return with_missing(filled.to_numpy(), values.is_null().to_numpy())
    return read_numpy(values.to_numpy())


def _physical_codes(values: Any) -> Array:
    import polars as pl

    codes = values.to_physical()
    if codes.null_count():
        return codes.cast(pl.Int32).fill_null(-1).to_numpy()
    return codes.to_numpy().astype(np.int32)  # without the query that each of those methods runs


def _labels(values: Any, rows: Array) -> list[str]:
    """The texts in these rows. `gather` runs a query, which takes as long as reading many singly."""
    return list(map(values.item, rows.tolist())) if len(rows) <= FEW // 2 else values.gather(rows).to_list()


def _polars_text(values: Any) -> Factor:
    codes, rows = _native.number_text(values)
    return Factor(codes, tuple(_labels(values, rows)), "text")


def _polars_categorical(values: Any) -> Factor:
    """Its codes count the categories of every column in the process, so labels are read from its own rows."""
    codes = _physical_codes(values)
    row_of = np.full(codes.max() + 2, -1)
    row_of[codes] = np.arange(len(codes))
    held = np.flatnonzero(row_of[:-1] >= 0)
    labels = _labels(values, row_of[held])
    position = np.full(len(row_of), -1, dtype=np.int32)
    position[held[sorted(range(len(labels)), key=labels.__getitem__)]] = np.arange(len(labels))
    return Factor(position.take(codes), tuple(sorted(labels)), "sorted text")
