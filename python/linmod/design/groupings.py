"""Grouping factors: levels and a code for each row, but no contrasts or columns, and so no limit on size."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from linmod.data.combinations import Combinations, level_labels
from linmod.data.errors import UnseenLevelError
from linmod.data.keys import Key, read_key
from linmod.data.text import check_look_alikes, gist, listing, near_twins, numeral_twins
from linmod.data.values import Array, Factor, Matrix
from linmod.errors import LinmodError, warn
from linmod.formula import Name, Node
from linmod.formula.evaluation.scope import Scope


class Membership(NamedTuple):
    """Which level of a grouping factor each row is in."""

    codes: Array
    """int32; -1 where a variable is missing or the level is unseen."""
    keys: tuple[Key, ...]
    """The values of the factor's variables, kept only if some code is -1, to say why."""

    @classmethod
    def of(cls, codes: Array, keys: Sequence[Key]) -> Membership:
        """That of rows with these codes, which came from `keys`."""
        codes = codes.astype(np.int32, copy=False)
        return cls(codes, tuple(keys) if codes.min(initial=0) < 0 else ())

    def unseen(self) -> Array:
        """Which rows have every variable, but in a combination that is not a level."""
        return np.logical_and.reduce([self.codes < 0, *(key.codes >= 0 for key in self.keys)])

    def take(self, rows: Array) -> Membership:
        """That of some rows."""
        return Membership(self.codes[rows], tuple(Key(key.codes[rows], key.levels) for key in self.keys))


@dataclass(frozen=True, eq=False, repr=False)
class GroupingFactor:
    """The combinations of some variables that the rows of positive weight hold. `len` counts them."""

    nodes: tuple[Node, ...]
    combinations: Combinations

    def __len__(self) -> int:
        return len(self.combinations)

    def __repr__(self) -> str:
        return f"GroupingFactor({self.label!r}, {len(self):,} levels)"

    def __reduce__(self) -> tuple[object, ...]:
        return GroupingFactor, (self.nodes, self.combinations)

    @property
    def label(self) -> str:
        """Its name, such as "a:b"."""
        return ":".join(node.label for node in self.nodes)

    @cached_property
    def levels(self) -> tuple[str, ...]:
        """Its levels as R names them, such as "1:a". They are made when first asked for."""
        return tuple(_joined(self.combinations.keys))

    def labels(self, places: Array) -> list[str]:
        """Those of some of them."""
        return _joined([Key(key.codes[places], key.levels) for key in self.combinations.keys])

    @property
    def index(self) -> pd.Index:
        """Its levels in their own types; a MultiIndex if it has several variables."""
        names = [node.label for node in self.nodes]
        columns = self.combinations.columns()
        return (
            columns[0].rename(names[0])
            if len(names) == 1
            else pd.MultiIndex.from_arrays(columns, names=names)
        )

    def checked(self) -> GroupingFactor:
        """Itself, unless a column of text spells one group in two ways, such as "a" and " a"."""
        for node, key in zip(self.nodes, self.combinations.keys, strict=True):
            levels = key.levels
            if isinstance(node, Name) and levels.dtype.kind in "OU" and type(levels) is pd.Index:
                texts = levels.tolist()
                if levels.dtype == object and len(set(texts := list(map(str, texts)))) < len(levels):
                    raise LinmodError(
                        f"the column {node.label} holds some level both as a number and as text; "
                        "make them alike, as with .astype(str)"
                    )
                check_look_alikes(node.label, texts)
                if doubt := near_twins(node.label, texts) or numeral_twins(node.label, texts):
                    warn(doubt)
        return self

    def match(self, keys: Sequence[Key]) -> Membership:
        """The level of each row that has these values of its variables."""
        return Membership.of(self.combinations.find(keys), keys)

    def look_alike(self, membership: Membership) -> str:
        """A remark on a new value that looks like another spelling of a known one, if there is any."""
        rows = np.flatnonzero(membership.unseen())
        for place, (node, key) in enumerate(zip(self.nodes, membership.keys, strict=False)):
            known = self.combinations.keys[place].levels
            if known.dtype.kind in "iu" and key.levels.dtype.kind in "iu":
                continue
            labels, spellings = self._spellings[place]
            for new in level_labels(key.levels.take(np.unique(key.codes[rows]))):
                if new not in labels and (old := spellings.get(gist(new))) is not None:
                    return f"{node.label} is {new!r}, which looks like the fit's level {old!r}"
        return ""

    @cached_property
    def _spellings(self) -> list[tuple[set[str], dict[str, str]]]:
        each = (level_labels(key.levels) for key in self.combinations.keys)
        return [(set(labels), {gist(label): label for label in labels}) for labels in each]

    def unseen_error(self, membership: Membership, place: str, advice: str, seen: int) -> UnseenLevelError:
        """The refusal of the unseen levels in `membership`, the first of which is in the row `place`."""
        rows = np.flatnonzero(membership.unseen())
        new = _joined([Key(key.codes[rows[:1]], key.levels) for key in membership.keys])
        return UnseenLevelError(
            f"{self.label} has the level {listing(new)} in {place}, which is not among the {seen:,} "
            "that the fit has seen",
            f"; {alike}" if (alike := self.look_alike(membership)) else advice,
        )


def _joined(keys: Sequence[Key]) -> list[str]:
    return list(map(":".join, zip(*(level_labels(key.levels.take(key.codes)) for key in keys), strict=True)))


def _as_printed(key: Key) -> Key:
    """Fractions that print alike, as 0.1 * 3 and 0.3 do, are one level, as they are in a factor."""
    if key.levels.dtype.kind != "f" or key.levels.dtype.itemsize < 8:
        return key
    values = key.levels.to_numpy(np.float64, copy=True)
    if not (fractions := values != np.floor(values)).any():
        return key
    values[fractions] = [float(f"{value:.15g}") for value in values[fractions].tolist()]
    levels, places = np.unique(values, return_inverse=True)
    return Key(np.append(places, -1).take(key.codes), pd.Index(levels))


def read_variable(node: Node, scope: Scope) -> Key:
    """A variable of a grouping factor. A column keeps its own type, so its values need no labels."""
    what = f"the grouping variable {node.label}"
    if isinstance(node, Name) and (raw := scope.source.raw(node.name)) is not None:
        return _as_printed(read_key(raw, what))
    value = scope.variable(node)
    if isinstance(value, Matrix):
        raise LinmodError(f"{what} must be one column")
    if not isinstance(value, Factor):
        return _as_printed(read_key(value, what))
    levels = pd.Index(value.levels)
    # As numbers, so that the levels of different batches merge in numerical order.
    if value.origin == "sorted number" and (numbers := pd.to_numeric(levels)).is_unique:
        levels = numbers
    return read_key(pd.Categorical.from_codes(value.codes, levels), what)


def read_variables(groupings: Sequence[Sequence[Node]], scope: Scope) -> dict[str, Key]:
    """Every variable of some grouping factors, by label."""
    nodes = {node.label: node for grouping in groupings for node in grouping}
    return {label: read_variable(node, scope) for label, node in nodes.items()}


def find_groupings(
    groupings: Sequence[tuple[Node, ...]], variables: Mapping[str, Key], rows: Array | None
) -> tuple[tuple[GroupingFactor, ...], tuple[Membership, ...]]:
    """The grouping factors that `rows` give, and every row's level of each."""
    factors, memberships = [], []
    for nodes in groupings:
        keys = [variables[node.label] for node in nodes]
        combinations, codes = Combinations.of_rows(keys, rows)
        factors.append(GroupingFactor(nodes, combinations).checked())
        memberships.append(Membership.of(codes, keys))
    return tuple(factors), tuple(memberships)
