"""Sources that stand in front of another: with some columns pinned, or with only some rows."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from linmod.data.frames.source import Source
from linmod.data.values import Array


class Pinned(Source):
    """A source that the user can still edit, with private copies of some of its columns."""

    def __init__(self, source: Source, copies: dict[str, Any]) -> None:
        super().__init__(source, source.n, isolated=False)
        self.copies, self.reduced, self.labelled = copies, source.reduced, source.labelled

    def names(self) -> list[str]:
        return self.data.names()

    def raw(self, name: str) -> Any:
        return self.copies[name] if name in self.copies else self.data.raw(name)

    @property
    def index(self) -> pd.Index:
        return self.data.index

    @cached_property
    def numbered(self) -> int | None:
        return self.data.numbered


class SomeRows(Source):
    """Some rows of another source, gathered when a column is asked for."""

    def __init__(self, source: Source, rows: Array) -> None:
        super().__init__(source, len(rows), source.isolated)
        self.rows, self.reduced = rows, source.reduced

    def names(self) -> list[str]:
        return self.data.names()

    def raw(self, name: str) -> Any:
        column = self.data.raw(name)
        return None if column is None else gather(column, self.rows)

    @cached_property
    def index(self) -> pd.Index:
        return self.data.index.take(self.rows)

    @cached_property
    def numbered(self) -> int | None:
        return self.data.numbered


def gather(column: Any, rows: Array) -> Any:
    """Some rows of an array of any library."""
    if isinstance(column, list | tuple | range):
        return [column[row] for row in rows.tolist()]
    return (
        column[rows] if isinstance(column, np.ndarray) or not hasattr(column, "take") else column.take(rows)
    )
