"""The distinct combinations of some keys, and where other rows' combinations are among them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from linmod.data.keys import Key, read_key
from linmod.data.values import Array, level_label


class Combinations:
    """Combinations in order, the first key slowest: for each key, every combination's place in its levels."""

    def __init__(self, keys: Sequence[Key]) -> None:
        self.keys = tuple(keys)

    def __len__(self) -> int:
        return len(self.keys[0].codes)

    def __getstate__(self) -> dict[str, Any]:
        return {"keys": self.keys}

    @classmethod
    def of_rows(cls, keys: Sequence[Key], rows: Array | None = None) -> tuple[Combinations, Array]:
        """Those that `rows` hold, and every row's number among them; -1 for any other, or a missing key.

        Some row must hold each level of each key, as `read_key` ensures.
        """
        first, *others = keys
        codes, places = first.codes, [np.arange(len(first.levels))]
        for key in others:
            size = len(key.levels)
            pairs = codes.astype(np.int64, copy=False) * size + key.codes
            pairs[(codes < 0) | (key.codes < 0)] = -1
            codes, found = _renumber(pairs, len(places[0]) * size)
            places = [*(earlier[found // size] for earlier in places), found % size]
        if rows is not None:
            codes, found = _renumber(codes, len(places[0]), rows)
            places = [place[found] for place in places]
        held = [Key(place, key.levels) for place, key in zip(places, keys, strict=True)]
        return cls(held if rows is None else [compact(key) for key in held]), codes

    def columns(self) -> list[pd.Index]:
        """For each key, its value in every combination."""
        return [key.levels.take(key.codes) for key in self.keys]

    def merge(self, other: Combinations) -> Combinations:
        """Those that either has. Categories keep their order if both declare the same, or else are sorted."""
        if not (len(self) and len(other)):
            return self if len(self) else other
        return self.union(other)[0]

    def union(self, other: Combinations) -> tuple[Combinations, Array]:
        """As `merge`, of two that are not empty, with the new number of each of these and then of those."""
        keys = []
        for own, more in zip(self.keys, other.keys, strict=True):
            a, b = own.levels, more.levels
            declared = isinstance(a, pd.CategoricalIndex) and isinstance(b, pd.CategoricalIndex)
            both = a.append(b) if declared and a.categories.equals(b.categories) else _joined(a, b)
            union = read_key(both.to_numpy() if isinstance(both.dtype, np.dtype) else both.array, "a key")
            keys.append(Key(union.codes[np.concatenate([own.codes, more.codes + len(a)])], union.levels))
        return self.of_rows(keys)

    def find(self, keys: Sequence[Key], dtype: type = np.int32) -> Array:
        """Each row's number among these combinations; -1 if it is not one, or a key is missing."""
        new, codes = self.of_rows(keys)
        places = [self._places(j, key.levels)[key.codes] for j, key in enumerate(new.keys)]
        found = places[0] if len(places) == 1 else self._tuples.get_indexer(_tuples(places))
        return np.append(found, -1).astype(dtype).take(codes)

    def _places(self, j: int, levels: pd.Index) -> Array:
        """Where each of `levels` is among a key's own: by value, or else by label, as a factor's would be."""
        known, new = self._levels[j], _plain(levels)
        if _is_zoned(new) and known.inferred_type == "string":  # the same instant, in whatever zone
            moments = pd.to_datetime(known, utc=True, format="ISO8601", errors="coerce")
            return moments.get_indexer(new) if moments.is_unique else np.full(len(new), -1)
        if known.dtype == new.dtype != object or known.dtype.kind == new.dtype.kind in "iM":
            return known.get_indexer(new)
        places = self._objects[j].get_indexer(new.astype(object))
        if (
            len(absent := np.flatnonzero(places < 0))
            and not known.inferred_type == new.inferred_type == "string"
        ):
            places[absent] = [self._by_label[j].get(label, -1) for label in level_labels(new[absent])]
        return places

    @cached_property
    def _levels(self) -> list[pd.Index]:
        return [_plain(key.levels) for key in self.keys]

    @cached_property
    def _objects(self) -> list[pd.Index]:
        return [levels.astype(object) for levels in self._levels]

    @cached_property
    def _by_label(self) -> list[dict[str, int]]:
        return [{label: j for j, label in enumerate(level_labels(levels))} for levels in self._levels]

    @cached_property
    def _tuples(self) -> pd.MultiIndex:
        return _tuples([key.codes for key in self.keys])


def level_labels(levels: pd.Index) -> list[str]:
    """Values as a factor names its levels."""
    levels = _plain(levels)
    if levels.dtype.kind in "iu":  # a grouping factor may have a million of these
        return list(map(str, levels.tolist()))
    return list(map(level_label, levels.to_numpy() if levels.dtype == "f4" else levels.tolist()))


def compact(key: Key) -> Key:
    """The same key without the levels that none of its rows holds."""
    codes, found = _renumber(key.codes, len(key.levels))
    return key if len(found) == len(key.levels) else Key(codes, key.levels[found])


def _is_zoned(levels: pd.Index) -> bool:
    return isinstance(levels.dtype, pd.DatetimeTZDtype)


def _plain(levels: pd.Index) -> pd.Index:
    return levels.categories.take(levels.codes) if isinstance(levels, pd.CategoricalIndex) else levels


def _joined(a: pd.Index, b: pd.Index) -> pd.Index:
    """The values of both. pandas would round signed and unsigned integers together to floats."""
    a, b = _plain(a), _plain(b)
    return (
        a.astype(object).append(b.astype(object))
        if {a.dtype.kind, b.dtype.kind} == {"i", "u"}
        else a.append(b)
    )


def _tuples(columns: Sequence[Array]) -> pd.MultiIndex:
    levels = [pd.RangeIndex(-1, column.max(initial=0) + 1) for column in columns]
    return pd.MultiIndex(levels, [column + 1 for column in columns], verify_integrity=False)


def _renumber(codes: Array, count: int, rows: Array | None = None) -> tuple[Array, Array]:
    """Codes below `count` without gaps, and the old code of each new one; -1 for one that `rows` lack."""
    if rows is None and count > 8 * len(codes):
        codes, found = pd.factorize(codes, sort=True)
        return (codes - 1, found[1:]) if len(found) and found[0] < 0 else (codes, found)
    seen = np.zeros(count + 1, dtype=bool)
    seen[codes if rows is None else codes[rows]] = True
    seen[-1] = False
    found = np.flatnonzero(seen)
    if len(found) == count:
        return codes, found
    numbers = np.full(count + 1, -1, dtype=np.int32)
    numbers[found] = np.arange(len(found))
    return numbers.take(codes), found
