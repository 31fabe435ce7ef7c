"""Cross-products of batches. Each holds only its own levels, so that its cost follows its rows."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from linmod import _native

if TYPE_CHECKING:
    from linmod._native import Factor, Floats, Products
    from linmod.data.values import Array


class Levels(NamedTuple):
    """Some of a grouping factor's levels."""

    total: int
    held: Array | None = None
    """Their codes in order; None when they are all of them."""

    @classmethod
    def of(cls, total: int, codes: Array) -> Levels:
        """Those that have these codes, or all of them where leaving some out would save little."""
        if 2 * len(codes) >= total:
            return cls(total)
        ordered = np.sort(codes)
        return cls(total, ordered[np.append(True, ordered[1:] != ordered[:-1])])

    @property
    def size(self) -> int:
        return self.total if self.held is None else len(self.held)

    def union(self, other: Levels) -> Levels:
        """Those of both."""
        if self.held is None or other.held is None:
            return Levels(self.total)
        return Levels.of(self.total, np.concatenate([self.held, other.held]))

    def places(self, codes: Array) -> Array:
        """Where each of these codes is among them."""
        return codes if self.held is None else np.searchsorted(self.held, codes).astype(np.uint32)


def narrowed(factors: Sequence[Factor]) -> tuple[list[Factor], list[Levels]]:
    """A batch's factors on the levels that it needs, and which those are."""
    levels = [Levels.of(total, codes) for total, codes, _ in factors]
    both = zip(levels, factors, strict=True)
    return [(own.size, own.places(codes), columns) for own, (_, codes, columns) in both], levels


class Sums(NamedTuple):
    """The `products` of some rows, on these `levels` of each factor."""

    products: Products
    levels: list[Levels]

    def merge(self, other: Sums) -> Sums:
        """Those of both sets of rows."""
        levels = [own.union(more) for own, more in zip(self.levels, other.levels, strict=True)]
        return Sums(self._on(levels).merge(other._on(levels)), levels)

    def whole(self) -> Products:
        """The products on every level."""
        return self._on([Levels(own.total) for own in self.levels])

    def _on(self, wider: Sequence[Levels]) -> Products:
        if all(own.held is None for own in self.levels):
            return self.products
        places = [
            np.arange(own.total, dtype=np.uint32) if own.held is None else more.places(own.held)
            for own, more in zip(self.levels, wider, strict=True)
        ]

        def spread(stacks: Sequence[Floats]) -> list[Floats]:
            found = []
            for stack, at, levels in zip(stacks, places, wider, strict=True):
                found.append(np.zeros((*stack.shape[:-1], levels.size)))
                found[-1][..., at] = stack
            return found

        blocks, cross, cells, border, totals, count = self.products.__getnewargs__()
        pairs = zip(combinations(places, 2), cells, strict=True)
        cells = [[early[met[0]], late[met[1]]] for (early, late), met in pairs]
        return _native.Products(spread(blocks), cross, cells, spread(border), totals, count)
