"""Other columns regressed on a fit's design, through the factor that the fit already has."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from linmod.models.fit import Fit

if TYPE_CHECKING:
    from linmod._native import Floats, Table

# The most values in one block of rows.
_BLOCK = 1 << 17


class Projection:
    """A fit's design on its rows of positive weight, under its (working) weights W.

    The columns of `Z = sqrt(W) (X - centre) root` are orthonormal, so projecting needs no new factorisation.
    """

    def __init__(self, fit: Fit, need: str) -> None:
        self.rows = rows = fit.rows(need)
        self.weights = rows.counted(rows.working_weights)
        self._centre = fit.solution.centre
        root = fit.solution.centred_root  # with a zero column for each aliased or infinite coefficient
        self._root = np.ascontiguousarray(root[:, root.any(axis=0)])
        self.n, self.df = fit.nobs, fit.nobs - self._root.shape[1]

    def _block(self, start: int, stop: int) -> Table:
        positions = self.rows.positions
        chosen = np.arange(start, stop, dtype=np.int64) if positions is None else positions[start:stop]
        return self.rows.frame.table(chosen)

    def basis(self, start: int, stop: int) -> Floats:
        """These rows of Z."""
        block = self._block(start, stop).multiply(self._centre, self._root)
        block *= np.sqrt(self.weights[start:stop, None])
        return block

    def residuals(self, values: Floats) -> Floats:
        """What the design leaves of `values`."""
        table = self.rows.frame.table(self.rows.positions)
        sums = table.group_sums(self._centre, self.weights * values, np.zeros(self.n, dtype=np.int64), 1)[0]
        return values - table.multiply(self._centre, self._root @ (sums @ self._root)[:, None])[:, 0]

    def _blocks(self, responses: Callable[[slice], Floats]) -> Iterator[tuple[Floats, Floats]]:
        """The centred design, and the responses as rows, both weighted and a few observations at a time."""
        step = max(64, _BLOCK // max(len(self._centre), 64))
        for start in range(0, self.n, step):
            own = slice(start, min(start + step, self.n))
            x, y = self._block(own.start, own.stop).matrix(), responses(own)
            x -= self._centre[:-1]
            if self.rows.weights is not None:
                root = np.sqrt(self.weights[own])
                x, y = x * root[:, None], y * root
            yield x, y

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
