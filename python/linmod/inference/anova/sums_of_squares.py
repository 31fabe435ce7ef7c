"""Sums of squares of terms, by entering the columns of a small factor of [X | y] in the engine."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from linmod import _native

if TYPE_CHECKING:
    from linmod._native import Floats


V = TypeVar("V", bound=Hashable)

# A column is dependent when less than this share of its length is left.
TOLERANCE = 1e-9


class Entered(NamedTuple):
    """What each group of columns adds to those before it, and what is left."""

    sums: Sequence[float]
    df: Sequence[int]
    rss: float


def enter(matrix: Floats, groups: Sequence[Sequence[int]], tolerance: float = TOLERANCE) -> Entered:
    """Regress the last column of `matrix` on each group of its columns in turn."""
    return Entered(*_native.sequential_ss(matrix, groups, tolerance))


def adjusted_for(term: frozenset[V], terms: Iterable[frozenset[V]], type: int) -> list[frozenset[V]]:
    """The terms already in the model when `term` is tested: in type II, those that do not contain it."""
    return [other for other in terms if other != term and (type == 3 or not term < other)]


def term_sums(
    matrix: Floats, columns: Mapping[frozenset[V], list[int]], type: int, tolerance: float = TOLERANCE
) -> Floats:
    """Each term's sum of squares (first row) and df (second). A term is its set of variables."""
    if type == 1:
        return np.array(enter(matrix, list(columns.values()), tolerance)[:2], dtype=float)
    result = np.empty((2, len(columns)))
    for i, (term, own) in enumerate(columns.items()):
        before = [j for other in adjusted_for(term, columns, type) for j in columns[other]]
        entered = enter(matrix, [before, own], tolerance)
        result[:, i] = entered.sums[1], entered.df[1]
    return result


def hypothesis_sum(directions: Floats, effects: Floats, given: int) -> float:
    """The sum of squares of L b = 0 beyond that of its first `given` rows, where L has full rank.

    With b = R^-1 effects, it is the squared length of the effects' projection on `directions` = L R^-1.
    """
    # Effects that play no part stay out of the arithmetic: the intercept's can dwarf the others.
    used = directions.any(axis=0)
    matrix = np.vstack([directions[:, used], effects[used]]).T
    return enter(matrix, [list(range(given)), list(range(given, len(directions)))], 0.0).sums[1]
