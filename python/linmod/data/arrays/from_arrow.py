"""Arrow arrays as columns."""

from __future__ import annotations

from itertools import compress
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
    Column,
    Factor,
    level_label,
    lookup,
    make_factor,
    recode,
    sort_levels,
)
from linmod.errors import LinmodError


def is_text(kind: Any) -> bool:
    """Whether this Arrow type is text that is not coded."""
    return str(kind) in ("string", "large_string", "string_view")


def _text(values: Any) -> Factor:
    import pyarrow as pa

    if len(values) <= FEW:
        return few_texts(values.to_pylist())
    values = values if isinstance(values, pa.ChunkedArray) else pa.chunked_array([values])
    codes, rows = _native.number_text(values)
    if pa.types.is_string_view(values.type):  # PyArrow cannot take from those
        return Factor(codes, tuple(values[row].as_py() for row in rows.tolist()), "text")
    return Factor(codes, tuple(values.take(rows).to_numpy(zero_copy_only=False)), "text")


def read_arrow(values: Any) -> Column:
    import pyarrow as pa

    types, kind = pa.types, values.type
    if is_text(kind):
        return _text(values)
    if isinstance(values, pa.ChunkedArray):
        if types.is_dictionary(kind) and values.num_chunks > 1:
            return _dictionaries(values)
        values = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    if types.is_dictionary(kind):
        indices = values.indices
        if indices.null_count or not types.is_signed_integer(indices.type):
            indices = indices.cast(pa.int32()).fill_null(-1)
        codes, distinct = indices.to_numpy(), values.dictionary.to_pylist()
        floating = types.is_floating(values.dictionary.type)
        if floating:  # in their own precision, by which they are named
            distinct = list(values.dictionary.to_numpy(zero_copy_only=False))
        if floating or values.dictionary.null_count:
            valid = np.array([value is not None and value == value for value in distinct], dtype=bool)
            codes = lookup(np.where(valid, valid.cumsum() - 1, -1).tolist(), codes)
            distinct = list(compress(distinct, valid))
        return make_factor(codes, [level_label(value) for value in distinct], "category", kind.ordered)
    if types.is_timestamp(kind):
        return read_times(values.to_numpy(zero_copy_only=False), kind.tz)
    if types.is_decimal(kind):
        floats = values.cast(pa.string()).cast(pa.float64())  # the direct cast is not correctly rounded
        return wide_numbers(floats.to_numpy(zero_copy_only=False), values.to_pylist)
    if types.is_date(kind):
        values = values.cast(pa.date32())
    elif values.null_count and (types.is_integer(kind) or types.is_boolean(kind)):
        filled = values.fill_null(False if types.is_boolean(kind) else 0)
        return with_missing(
            filled.to_numpy(zero_copy_only=False), values.is_null().to_numpy(zero_copy_only=False)
        )
    return read_numpy(values.to_numpy(zero_copy_only=False))


def _dictionaries(values: Any) -> Column:
    """Chunks of categories. If they declare different ones, the levels are sorted, as on lazy data."""
    import pyarrow as pa

    first = values.chunk(0).dictionary
    if all(chunk.dictionary.equals(first) for chunk in values.chunks[1:]):
        return read_arrow(values.combine_chunks())
    parts: list[Any] = [read_arrow(chunk) for chunk in values.chunks]
    kind, orders = values.type, {part.levels for part in parts if part.levels}
    levels = next(iter(orders), ())
    if len(orders) > 1:
        if kind.ordered:
            raise LinmodError(
                "its chunks are ordered categories whose levels differ; give them the same ones"
            )
        numeric = pa.types.is_integer(kind.value_type) or pa.types.is_floating(kind.value_type)
        levels = sort_levels(set().union(*orders), "sorted number" if numeric else "sorted text")
    codes = np.concatenate([recode(part, levels).codes for part in parts])
    return Factor(codes, levels, "category", kind.ordered)
