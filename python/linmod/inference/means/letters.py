"""Compact letter displays: two groups share a letter exactly when they do not differ."""

from __future__ import annotations

from collections.abc import Iterator
from string import ascii_letters
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from linmod._native import Floats


def _members(groups: int) -> Iterator[int]:
    """The positions of the set bits, lowest first."""
    while groups:
        lowest = groups & -groups
        yield lowest.bit_length() - 1
        groups ^= lowest


def _cover(alike: list[int]) -> list[int]:
    """Maximal sets of mutually alike groups that between them hold every alike pair, as bit sets.

    Listing all maximal sets can take exponential time. Growing one from each pair not yet covered does not,
    and with groups in the order of their means it finds the usual runs of neighbours.
    """
    uncovered = list(alike)
    sets = []
    for group in range(len(alike)):
        while uncovered[group]:
            members, candidates = 0, alike[group]
            while candidates:
                chosen = next(_members(candidates & uncovered[group] or candidates))
                members |= 1 << chosen
                candidates &= alike[chosen] & ~members
            for member in _members(members):
                uncovered[member] &= ~members
            sets.append(members)
    return sets


def compact_letters(alike: NDArray[np.bool_], means: Floats) -> list[str]:
    """Each group's letters, from the symmetric matrix of pairs that do not differ.

    Letters are handed out in the order of the groups, as by multcomp's `cld`: a to z, A to Z, then a1, b1 and
    so on. A group whose mean is NaN gets none.
    """
    order = np.argsort(means, kind="stable")[: np.count_nonzero(~np.isnan(means))]
    ranked = alike[np.ix_(order, order)] | np.eye(len(order), dtype=bool)
    rows = [int.from_bytes(row.tobytes(), "little") for row in np.packbits(ranked, axis=1, bitorder="little")]
    groups = order.tolist()
    letters = [""] * len(means)
    for i, members in enumerate(sorted(sorted(groups[m] for m in _members(s)) for s in _cover(rows))):
        lap, position = divmod(i, len(ascii_letters))
        for member in members:
            letters[member] += f"{ascii_letters[position]}{lap or ''}"
    return letters
