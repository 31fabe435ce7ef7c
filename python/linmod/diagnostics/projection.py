"""Other columns regressed on a fit's design, through the factor that the fit already has."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from linmod.design.observations import take
from linmod.errors import LinmodError
from linmod.model.abilities import Deviances
from linmod.model.parameters import outside
from linmod.model.protocol import Model
from linmod.model.statistics import largest

if TYPE_CHECKING:
    from linmod._native import Floats, Table

# The most values in one block of rows.
_BLOCK = 1 << 17


class Selection:
    """A fit's rows of positive weight that are not separated, with their (working) weights."""

    df: float
    """What the fit leaves of their `n` degrees of freedom."""

    def __init__(self, model: Model, need: str) -> None:
        self.rows = rows = model.rows(need)
        self.positions, self._kept = rows.positions, None
        if model.parameters.divergent.size:
            self._kept = np.flatnonzero(
                ~outside(rows.frame.table(rows.positions), model.parameters.divergent)
            )
            self.positions = self._kept if rows.positions is None else rows.positions[self._kept]
        self.weights = self.select(rows.working_weights)
        self.n = len(self.weights)

    def select(self, values: Floats) -> Floats:
        """These rows' entries, of values for every row that the fit used."""
        return take(self.rows.active(values), self._kept)

    def scatter(self, values: Floats) -> Floats:
        """These rows' values at their places among all the data's rows, as the engine reads a column."""
        if self.positions is None:
            return values
        whole = np.zeros(self.rows.frame.n)
        whole[self.positions] = values
        return whole


class Projection(Selection):
    """A fit's design on those rows, under their weights W.

    The columns of `Z = sqrt(W) (X - centre) root` are orthonormal, so projecting needs no new factorisation.
    """

    df: int

    def __init__(self, model: Deviances, need: str) -> None:
        super().__init__(model, need)
        self._root_weights = (
            None if self.rows.weights is None and model.family.is_normal else np.sqrt(self.weights)
        )
        self._centre = model.parameters.centre
        root = model.parameters.centred_root  # with a zero column for each aliased or infinite coefficient
        self._root = np.ascontiguousarray(root[:, root.any(axis=0)])
        self.df = self.n - self._root.shape[1]

    def weighted(self, values: Floats, rows: slice = slice(None)) -> Floats:
        """`values`, whose last axis runs over these rows, times sqrt(W)."""
        return values if self._root_weights is None else values * self._root_weights[rows]

    def _block(self, start: int, stop: int) -> Table:
        positions = self.positions
        chosen = np.arange(start, stop, dtype=np.int64) if positions is None else positions[start:stop]
        return self.rows.frame.table(chosen)

    def basis(self, start: int, stop: int) -> Floats:
        """These rows of Z."""
        block = self._block(start, stop).multiply(self._centre, self._root)
        return self.weighted(block.T, slice(start, stop)).T

    def effects(self, values: Floats) -> Floats:
        """`((X - centre) root)' values`, which is Z'v for the values `sqrt(W) v`."""
        table = self.rows.frame.table(self.positions)
        return table.group_sums(self._centre, values, np.zeros(self.n, dtype=np.int64), 1)[0] @ self._root

    def _blocks(self, responses: Callable[[slice], Floats]) -> Iterator[tuple[Floats, Floats]]:
        """The centred design, and the responses as rows, both weighted and a few observations at a time."""
        step = max(64, _BLOCK // max(len(self._centre), 64))
        for start in range(0, self.n, step):
            own = slice(start, min(start + step, self.n))
            x, y = self._block(own.start, own.stop).matrix(), responses(own)
            x -= self._centre[:-1]
            yield self.weighted(x.T, own).T, self.weighted(y, own)

    def residual_ss(self, responses: Callable[[slice], Floats]) -> Floats:
        """The residual sums of squares of a linear model's design for several responses at once.

        `responses` gives a row for each, on a slice of the observations. One pass is enough unless the
        subtraction cancels.
        """
        total: Any = 0.0
        products: Any = 0.0
        for x, y in self._blocks(responses):
            total, products = total + _squared_lengths(y), products + y @ x
        effects = products @ self._root
        left = total - _squared_lengths(effects)
        if (left > 1e-3 * total).all():
            return left
        coefficients = effects @ self._root.T
        return np.sum([_squared_lengths(y - coefficients @ x.T) for x, y in self._blocks(responses)], axis=0)


def _squared_lengths(rows: Floats) -> Floats:
    return np.einsum("ij,ij->i", rows, rows)


def scaled_residuals(design: Selection) -> Floats:
    """The Pearson residuals of the design's rows, over the largest so that no power overflows."""
    residuals = design.select(design.rows.pearson_residuals)
    if design.df < 2:
        raise LinmodError(f"a test of the residuals needs 2 degrees of freedom, not {design.df:.2g}")
    if not (size := largest(residuals)):
        raise LinmodError("the fit is perfect, so it has no residuals to test")
    return residuals / size
