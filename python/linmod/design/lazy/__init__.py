"""Fits on data beyond memory or beyond one machine, by the same engine, a batch at a time."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from linmod.data.arrays import library_of
from linmod.data.batches import ArrowReader, PolarsReader, Reader
from linmod.data.partitions import DaskReader
from linmod.design.lazy.kept import Kept
from linmod.design.lazy.observations import Batched
from linmod.design.variables import Options
from linmod.formula import Formula

__all__ = ["Kept", "observe", "reader_for"]


def reader_for(data: Any) -> Reader:
    """The reader of a Polars LazyFrame, a PyArrow dataset or a Dask frame."""
    return {"polars": PolarsReader, "pyarrow": ArrowReader}.get(library_of(data), DaskReader)(data)


def observe(
    formula: str | Formula,
    data: Any,
    env: Mapping[str, Any] | None = None,
    kept: Kept | None = None,
    **options: Any,
) -> Batched:
    """The rows of lazy data under `build`'s options."""
    return Batched(formula, reader_for(data), Options(**options), env, kept=kept)
