"""What every frame offers: columns by name, names for its rows, and other arrays matched to those rows."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from linmod.data import capsules
from linmod.data.arrays import is_in_place, read_named
from linmod.data.keys import Key, read_key
from linmod.data.text import listing, suggestion
from linmod.data.values import Array, Column, length_of
from linmod.errors import LinmodError


class Source:
    """The user's data: named columns of `n` rows."""

    reduced = False
    """Whether this is what pickling left: only the columns that a fit used."""
    labelled = True
    """Whether `index` is the data's own, so that a Series in another order can be matched to it."""

    def __init__(self, data: Any, n: int, isolated: bool = True) -> None:
        self.data, self.n = data, n
        # Whether the user's ordinary edits cannot reach `data`.
        self.isolated = isolated

    def names(self) -> list[str]:
        """Every column's name, as text."""
        raise NotImplementedError

    def raw(self, name: str) -> Any:
        """A column as its library holds it, or None if there is none of that name."""
        raise NotImplementedError

    def many(self, names: Collection[str]) -> list[Any]:
        """`raw` of each."""
        return list(map(self.raw, names))

    @property
    def index(self) -> pd.Index:
        """The rows' labels."""
        return pd.RangeIndex(self.n)

    def row_name(self, position: int) -> str:
        """A row as a message names it: by its label, and by its position too where they differ."""
        label = self.index[position : position + 1].tolist()[0]
        if isinstance(label, int) and label == position:
            return f"row {position}"
        return f"row {label if isinstance(label, int | tuple) else str(label)!r} (position {position})"

    def row_names(self, positions: Array) -> str:
        """Some rows as a message names them: the first, and how many more."""
        return self.row_name(int(positions[0])) + f" and {len(positions) - 1:,} more" * (len(positions) > 1)

    @cached_property
    def numbered(self) -> int | None:
        """The number of rows if the data's index is 0, 1, 2, ..., which any longer Series also matches."""
        return self.n if self.index.equals(pd.RangeIndex(self.n)) else None

    def unknown(self, name: str, others: Sequence[str] = ()) -> LinmodError:
        """The error for a column that is not there."""
        names = self.names()
        hint = suggestion(name, [*names, *others])
        if self.reduced:
            hint = "; a fit that was pickled keeps only the columns it used, so pass the data again"
        elif name in self.index.names:
            hint = "; it is in the index, which data.reset_index() turns into columns"
        elif padded := [found for found in names if found != name and found.strip() == name]:
            hint = f"; the name {padded[0]!r} has spaces around it, which data.columns.str.strip() removes"
        elif joined := [found for found in names if _is_joined(found, name)]:
            hint = f"; the column {joined[0][:80]!r} looks like several, read with the wrong separator"
        return LinmodError(
            f"the data has no column {name!r}" + (hint or f"; it has {listing(names, 12) or 'none'}")
        )

    def column(self, name: str) -> Column | None:
        """A column in our own terms, or None if there is none of that name."""
        raw = self.raw(name)
        if is_in_place(raw):
            return raw
        return None if raw is None else read_named(raw, f"the column {name!r}")

    def aligned(self, values: Any, what: str) -> Any:
        """A column's name, an array or a Series, as an array of some library in the order of the rows."""
        if isinstance(values, str):
            if (raw := self.raw(values)) is None:
                raise LinmodError(f"{what}: {self.unknown(values)}")
            return raw
        if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
            values = values.iloc[:, 0]
        if isinstance(values, pd.Series):
            return _match_index(values, self, what)
        if type(values) is not np.ndarray:
            values = capsules.read_column(values, what)
        if is_scalar(values) or isinstance(values, Mapping | set):
            raise LinmodError(f"{what} must be a column's name or an array, not a {type(values).__name__}")
        self._check_length(values, what)
        return values

    def _check_length(self, values: Any, what: str) -> None:
        if len(values) != self.n:
            raise LinmodError(f"{what} has {len(values):,} values, but the data has {self.n:,} rows")

    def key(self, values: Any, what: str, keep: Array | None = None) -> Key:
        """A column's groups among the rows to `keep`, sorted or in category order, in its own type."""
        return read_key(self.aligned(values, what), what, keep)


def _is_joined(header: str, name: str) -> bool:
    return name in (part.strip(' "') for part in re.split(r"[;\t|,]", header))


def is_scalar(value: Any) -> bool:
    return isinstance(value, str | bytes) or not hasattr(value, "__len__") or getattr(value, "ndim", 1) == 0


def _positions(own: pd.Index, source: Source) -> Array | str:
    """Where each of the source's rows is among the labels `own`, or why that cannot be told."""
    index = source.index
    if not source.labelled:
        return f"is not 0 to {source.n - 1:,} in order, and the data has no index of its own"
    if (count := source.numbered) is not None and len(own) > count:
        return (
            f"has {len(own):,} labels, while the data's just counts its {count:,} rows, as after "
            "reset_index(), so equal labels need not be the same row"
        )
    if not own.is_unique or getattr(own, "is_overlapping", False):
        return "repeats labels"
    if own.nlevels != index.nlevels:
        return f"has {own.nlevels} level(s), where the data's has {index.nlevels}"
    positions = own.get_indexer(index)
    return f"lacks {listing(index[positions < 0], 3)}" if (positions < 0).any() else positions


def _match_index(values: pd.Series, source: Source, what: str) -> Any:
    if not values.index.equals(source.index):
        if isinstance(positions := _positions(values.index, source), str):
            raise LinmodError(
                f"{what} is a Series that cannot be aligned with the data, as its index {positions}; "
                "to match rows by position, pass .to_numpy()"
            )
        values = values.iloc[positions]
    return values.to_numpy() if isinstance(values.dtype, np.dtype) else values.array


def check_length(column: Column, n: int) -> Column:
    """`column`, if it has `n` rows."""
    if length_of(column) != n:
        raise LinmodError(f"it has {length_of(column):,} values, but the data has {n:,} rows")
    return column
