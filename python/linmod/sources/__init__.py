"""Fits on data beyond memory or beyond one machine, by the same engine, a batch at a time."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from linmod.design.arrays import library_of
from linmod.design.draft import Options
from linmod.formula import Formula
from linmod.sources.batched import Batched
from linmod.sources.cluster import DaskReader
from linmod.sources.readers import ArrowReader, PolarsReader, Reader

__all__ = ["observe", "reader_for"]


def reader_for(data: Any) -> Reader:
    """The reader of a Polars LazyFrame, a PyArrow dataset or a Dask frame."""
    return {"polars": PolarsReader, "pyarrow": ArrowReader}.get(library_of(data), DaskReader)(data)


def observe(
    formula: str | Formula, data: Any, env: Mapping[str, Any] | None = None, **options: Any
) -> Batched:
    """The rows of lazy data under `build`'s options."""
    return Batched(formula, reader_for(data), Options(**options), env)
