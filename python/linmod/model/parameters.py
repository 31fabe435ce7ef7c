"""What the engine found, and the products of it with rows of the model matrix."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from linmod._native import Floats, Table

Mask = NDArray[np.bool_]


@dataclass(eq=False)
class Solution:
    """Coefficients and triangular factors, on centred columns so that a distant origin costs no digits.

    A row's linear predictor is `centre[p] + (x - centre[:p]) @ centred_coef`, plus its offset.
    """

    nobs: int
    rank: int
    coef: Floats
    """Zero where aliased."""
    unit_se: Floats
    """Standard errors at unit dispersion."""
    aliased: Mask
    centre: Floats
    centred_coef: Floats
    centred_r: Floats
    """The upper triangular factor of the weighted `[X | y]`. An aliased column's row is zero.

    A GLM's weights are its working weights, and its last column has no meaning.
    """
    centred_root: Floats
    """The inverse of that factor without `y`."""
    null_space: Floats
    """p x (p - rank). A row `x` is estimable if no entry of `x @ null_space` exceeds one in size."""

    @cached_property
    def r(self) -> Floats:
        """`centred_r` for the columns as they are."""
        r = self.centred_r.copy()
        r[0] += r[0, 0] * self.centre
        return r

    @cached_property
    def root(self) -> Floats:
        """The unscaled covariance of `coef` is `root @ root.T`."""
        return uncentred_root(self.centred_root, self.centre)

    @property
    def level(self) -> float:
        """What `centred_predictor` leaves out besides the offset."""
        return self.centre[-1]

    def centred_predictor(self, table: Table) -> Floats:
        """Each row's linear predictor without `centre[p]` and the offset."""
        return table.multiply(self.centre, self.centred_coef[:, None])[:, 0]

    def centred_fitted(self, table: Table) -> Floats:
        """`centred_predictor` on the fit's own rows; NaN in one of zero weight that it does not determine."""
        centred = self.centred_predictor(table)
        if len(centred) > self.nobs and self.null_space.size:
            centred[outside(table, self.null_space)] = np.nan
        return centred

    def spread(self, table: Table) -> Floats:
        """The unscaled variance of each row's linear predictor."""
        return table.squared_norms(self.centre, self.centred_root)


def uncentred_root(centred_root: Floats, centre: Floats) -> Floats:
    """`Solution.root`, for one fit or a stack of them."""
    root = centred_root.copy()
    root[..., :1, :] -= centre[..., None, :-1] @ root
    return root


def outside(table: Table, null_space: Floats) -> Mask:
    """Which rows lie outside the space that `null_space` complements. A row with a missing value does not."""
    return table.squared_norms(np.zeros(len(null_space)), null_space) > 1


@dataclass(eq=False)
class GlmOutcome:
    """What the iteration found besides the solution."""

    deviance: float
    null_deviance: float
    pearson: float
    loglik: float
    fractional: bool
    """Whether some binomial count of successes or trials is not whole."""
    iterations: int
    status: str
    """One of "converged", "boundary" and "not converged"."""
    divergent: Floats
    """The null space of the rows that are not separated; a coefficient with an entry in it is infinite."""
    theta: float | None
    theta_se: float | None
