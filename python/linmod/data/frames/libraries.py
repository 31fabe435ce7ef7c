"""The source of each library's frame, and of a dict of arrays."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from linmod.data import shortcuts
from linmod.data.frames.source import Source, is_scalar
from linmod.errors import LinmodError


class PandasSource(Source):
    """A pandas frame, whose columns can also be read by position."""

    def __init__(self, data: pd.DataFrame, isolated: bool) -> None:
        self.data, self.isolated, self.labels, self._index = data, isolated, data.columns, data.index
        self.n = len(self._index)

    def names(self) -> list[str]:
        return list(map(str, self.labels.tolist()))

    def at(self, position: int) -> Any:
        return shortcuts.column(self.data, position)

    def raw(self, name: str) -> Any:
        columns = self.labels
        try:
            position = columns.get_loc(name)
        except (KeyError, TypeError, ValueError):
            if columns.inferred_type == "string" or name not in (names := self.names()):
                return None
            position = names.index(name) if names.count(name) == 1 else None
        if type(position) is not int and not isinstance(position, np.integer):
            if isinstance(columns, pd.MultiIndex):
                raise LinmodError(f"{name!r} heads a group of columns; flatten the column labels first")
            raise _ambiguous(name)
        return self.at(int(position))

    def many(self, names: Collection[str]) -> list[Any]:
        if 4 * len(names) > len(self.labels) > 100:
            found = dict(zip(self.labels.tolist(), shortcuts.arrays(self.data, False), strict=True))
            if len(found) == len(self.labels) and all(map(found.__contains__, names)):
                return list(map(found.__getitem__, names))
        return super().many(names)

    @property
    def index(self) -> pd.Index:
        return self._index


class Copied(PandasSource):
    """A private copy of a tiny pandas frame's arrays, which is quicker to make than pandas' shallow copy."""

    def __init__(self, data: pd.DataFrame) -> None:
        super().__init__(data, isolated=True)
        self.data = shortcuts.arrays(data)

    def at(self, position: int) -> Any:
        return self.data[position]


class PolarsSource(Source):
    labelled = False

    def names(self) -> list[str]:
        return list(self.data.columns)

    def raw(self, name: str) -> Any:
        return self.data.get_column(name, default=None)


class ArrowSource(Source):
    labelled = False

    def names(self) -> list[str]:
        return list(self.data.schema.names)

    def raw(self, name: str) -> Any:
        positions = self.data.schema.get_all_field_indices(name)
        if len(positions) > 1:
            raise _ambiguous(name)
        return self.data.column(positions[0]) if positions else None


class Columns(Source):
    """A dict of arrays. A scalar stands for the same value in every row."""

    def __init__(
        self, data: dict[str, Any], n: int, index: pd.Index | None = None, isolated: bool = False
    ) -> None:
        self.data, self.n, self._index, self.isolated = data, n, index, isolated
        self.labelled = index is not None

    def names(self) -> list[str]:
        return list(self.data)

    def raw(self, name: str) -> Any:
        if name not in self.data:
            return None
        values = self.data[name]
        if type(values) is np.ndarray and values.shape == (self.n,):
            return values
        if type(values) is float or type(values) is int:
            return np.array([values] * self.n)
        if is_scalar(values):
            return values.repeat(self.n) if isinstance(values, np.ndarray) else [values] * self.n
        what = f"the column {name!r}"
        if isinstance(values, Mapping | set):
            raise LinmodError(f"{what} must be an array or a list, not a {type(values).__name__}")
        self._check_length(values, what)  # alignment alone would silently cut a longer Series
        return self.aligned(values, what)

    @property
    def index(self) -> pd.Index:
        return pd.RangeIndex(self.n) if self._index is None else self._index


def _ambiguous(name: str) -> LinmodError:
    return LinmodError(f"the data has more than one column named {name!r}")
