"""Coordinates for a `Surface` in which a standard deviation or a correlation is one coordinate.

They are the lower triangle of each block's root and then the free parameters. One block's standard columns
are first rotated, so that the effects in question lie along its first axes. Being a rotation, that keeps the
search well conditioned wherever the data's origin is.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from linmod.estimators.mixed.uncertainty.surface import Surface

if TYPE_CHECKING:
    from linmod._native import Floats


def _axes(matrix: Floats) -> tuple[Floats, Floats]:
    """The complete QR factors, with no negative number on the diagonal."""
    q, r = np.linalg.qr(matrix, mode="complete")
    signs = np.ones(len(q))
    signs[: r.shape[1]] = np.where(r.diagonal() < 0, -1, 1)
    return q * signs, r * signs[:, None]


class Chart:
    """With a `block` and a unit vector of `effects`, the coordinate `first` is that effect's deviation.

    `floors` are, for each block, about the least standard deviation that the data could tell from zero.
    """

    def __init__(
        self, surface: Surface, floors: Sequence[float], block: int = 0, effects: Floats | None = None
    ) -> None:
        self.surface, self.block = surface, block
        roots = list(surface.roots)
        self.turn = np.eye(len(roots[block])) if effects is None else _axes(effects.T)[0]
        roots[block] = self.turn.T @ roots[block]
        roots = [_axes(root.T)[1].T for root in roots]
        self.masks = [np.tri(len(root), dtype=bool) for root in roots]
        rows, columns = zip(*(np.nonzero(mask) for mask in self.masks), strict=True)
        self.ends = np.cumsum([0, *map(len, rows)]).tolist()
        self.first, free = self.ends[block], surface.free
        self.start = np.concatenate(
            [*(root[mask] for root, mask in zip(roots, self.masks, strict=True)), free]
        )
        """The minimum."""
        sizes = [np.hypot(root.diagonal(), floor) for root, floor in zip(roots, floors, strict=True)]
        self.scales = np.concatenate([*map(np.take, sizes, rows), np.ones(len(free))])
        """Each coordinate's natural size."""
        self.diagonal = np.append(np.concatenate(rows) == np.concatenate(columns), np.zeros(len(free), bool))
        """The coordinates at whose zero the criterion may be level by symmetry alone."""

    def evaluate(self, x: Floats) -> tuple[float, Floats]:
        """The criterion and its gradient; infinite where it has no value."""
        roots = [np.zeros(mask.shape) for mask in self.masks]
        for root, mask, start, end in zip(roots, self.masks, self.ends, self.ends[1:], strict=False):
            root[mask] = x[start:end]
        roots[self.block] = self.turn @ roots[self.block]
        found = self.surface.evaluate(roots, x[self.ends[-1] :]) if np.abs(x).max() < 1e30 else None
        if found is not None:
            value, slopes, free = found
            slopes[self.block] = self.turn.T @ slopes[self.block]
            gradient = np.concatenate(
                [*(one[mask] for one, mask in zip(slopes, self.masks, strict=True)), free]
            )
            if math.isfinite(value + gradient.sum()):
                return value, gradient
        return math.inf, np.zeros(len(x))


class CorrelationChart(Chart):
    """For two unit vectors of `effects` at an acute angle, whose standard deviations are not zero.

    With `c` and `s` the cosine and sine of that angle, the root's first entries give way to `(a, b, t)`: the
    deviations are `a` and `a * exp(s * b)`, and the correlation is `cos(s * t)`. A slope at a far origin has
    a tiny `s`, and these three keep their natural size.
    """

    def __init__(self, surface: Surface, floors: Sequence[float], block: int, effects: Floats) -> None:
        super().__init__(surface, floors, block, effects)
        cosine, self.sine = _axes(effects.T)[1][:2, 1]
        self.angle, self.span = math.atan2(self.sine, cosine), slice(self.first, self.first + 3)
        a, along, across = self.start[self.span]
        along, across = cosine + self.sine * along / a, self.sine * across / a
        ratio = math.hypot(along, across)
        self.start[self.span] = a, math.log(ratio) / self.sine, math.atan2(across, along) / self.sine
        self.scales[self.first + 1 : self.first + 3] /= self.scales[self.first] * ratio
        self.diagonal[self.span] = False

    def evaluate(self, x: Floats) -> tuple[float, Floats]:
        (a, b, t), s, entries = x[self.span], self.sine, x.copy()
        if not abs(s * b) < 50:
            return math.inf, np.zeros(len(x))
        growth, cosine, sine = math.expm1(s * b), math.cos(s * t), math.sin(s * t)
        # The difference of the two cosines, in a form that does not cancel.
        gap = -2 * math.sin((s * t + self.angle) / 2) * math.sin((s * t - self.angle) / 2)
        shape = np.array([1, (growth * cosine + gap) / s, (1 + growth) * sine / s])
        entries[self.span] = a * shape
        value, gradient = super().evaluate(entries)
        by, size = gradient[self.span], a * (1 + growth)
        by[:] = by @ shape, size * (by[1] * cosine + by[2] * sine), size * (by[2] * cosine - by[1] * sine)
        return value, gradient
