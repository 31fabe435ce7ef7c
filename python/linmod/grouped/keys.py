"""Which group each row is in, by its keys."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linmod.data.combinations import Combinations
from linmod.data.text import listing
from linmod.design import Key, Source
from linmod.errors import LinmodError, described

if TYPE_CHECKING:
    from linmod._native import Column, Rows


def key_names(by: Any) -> tuple[str, ...]:
    """`by=` as the names of columns."""
    names = tuple(by) if isinstance(by, list | tuple | pd.Index) else (by,)
    if not names or not all(isinstance(name, str) for name in names):
        raise LinmodError("by must be a column's name or a list of names; add other keys to the data first")
    if len(set(names)) < len(names):
        raise LinmodError(f"by names a column twice: {listing(names)}")
    return names


class UnknownGroup(KeyError, LinmodError):
    """A key that no group has."""

    __str__ = LinmodError.__str__


class Grouping:
    """The groups' keys in sorted order: for each key column, every group's position among its levels."""

    def __init__(self, keys: dict[str, Key]) -> None:
        self.keys = keys

    @classmethod
    def of_rows(cls, keys: Mapping[str, Key], rows: Rows | None = None) -> tuple[Grouping, Column]:
        """The combinations that `rows` hold, and each row's group; -1 for other rows and a missing key."""
        found, codes = Combinations.of_rows(list(keys.values()), rows)
        return cls(dict(zip(keys, found.keys, strict=True))), only_on(codes, rows)

    def __len__(self) -> int:
        return len(next(iter(self.keys.values())).codes)

    @property
    def index(self) -> pd.Index:
        """The keys as an Index; a MultiIndex if there are several columns."""
        columns = [key.levels.take(key.codes).rename(name) for name, key in self.keys.items()]
        return columns[0] if len(columns) == 1 else pd.MultiIndex.from_arrays(columns)

    @cached_property
    def positions(self) -> dict[Any, int]:
        """Each group's number by its key, which is a tuple if there are several columns."""
        columns = [key.levels.take(key.codes).tolist() for key in self.keys.values()]
        labels = columns[0] if len(columns) == 1 else zip(*columns, strict=True)
        return {label: group for group, label in enumerate(labels)}

    def find(self, key: Any) -> int | None:
        """The number of the group that has this key, if any has. A number is rounded as its column is."""
        if (group := self.positions.get(key)) is not None:
            return group
        parts = key if isinstance(key, tuple) else (key,)
        if len(parts) != len(self.keys):
            return None
        stored = tuple(map(_as_stored, parts, self.keys.values()))
        return self.positions.get(stored if len(stored) > 1 else stored[0])

    def position(self, key: Any) -> int:
        """The number of the group that has this key."""
        if (group := self.find(key)) is None:
            shown = f"({', '.join(map(described, key[:8]))})" if isinstance(key, tuple) else described(key)
            raise UnknownGroup(
                f"there is no group {shown} by {', '.join(self.keys)}; there are {listing(self.positions, 4)}"
            )
        return group

    def describe(self, group: int) -> str:
        """A group as a message names it."""
        values = {
            name: key.levels[key.codes[group : group + 1]].tolist()[0] for name, key in self.keys.items()
        }
        return ", ".join(
            f"{name} = {repr(value) if isinstance(value, str) else value}" for name, value in values.items()
        )

    def in_front_of(self, columns: Mapping[str, Any], repeats: int | Rows = 1) -> dict[str, Any]:
        """The key columns, each value `repeats` times, then `columns`, which keep their names in a clash."""
        keys = {}
        for name, key in self.keys.items():
            label = name
            while label in columns or (label != name and label in self.keys):
                label = f"by_{label}"
            keys[label] = key.levels.take(key.codes.repeat(repeats))
        return {**keys, **columns}

    def match(self, source: Source, unseen: str) -> Rows:
        """The group of each row of new data; -1 where its key is missing or, if that is allowed, unknown."""
        keys = {name: source.key(name, "by") for name in self.keys}
        groups = self._combinations.find(list(keys.values()), np.int64)
        if unseen != "nan" and groups.min(initial=0) < 0:
            new, codes = self.of_rows(keys)
            if len(unknown := np.unique(codes[(groups < 0) & (codes >= 0)])):
                row = source.row_name(int((codes == unknown[0]).argmax()))
                more = f" and {len(unknown) - 1:,} more" if len(unknown) > 1 else ""
                raise LinmodError(
                    f"the fit has not seen the group {new.describe(unknown[0])} ({row}){more}; "
                    f"it has {listing(self.positions, 4)}; unseen='nan' predicts NaN for such rows"
                )
        return groups

    @cached_property
    def _combinations(self) -> Combinations:
        return Combinations(list(self.keys.values()))

    def __getstate__(self) -> dict[str, Any]:
        return {"keys": self.keys}


@np.errstate(over="ignore")
def _as_stored(value: Any, key: Key) -> Any:
    kind = getattr(key.levels, "categories", key.levels).dtype
    return (
        float(np.float32(value))
        if isinstance(value, float) and kind.kind == "f" and kind.itemsize == 4
        else value
    )


def only_on(codes: Column, rows: Rows | None) -> Column:
    """`codes`, with -1 outside `rows`."""
    if rows is None:
        return codes
    kept = np.full(len(codes), -1, dtype=codes.dtype)
    kept[rows] = codes[rows]
    return kept
