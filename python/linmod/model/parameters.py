"""A model's estimates, and their products with rows of the model matrix."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

if TYPE_CHECKING:
    from linmod._native import Floats, Table

Mask = NDArray[np.bool_]
# No leverage that is further than this from 1 is taken for 1.
MOST_BLUR = 1e-4


@dataclass(eq=False, kw_only=True)
class Parameters:
    """Coefficients, also on centred columns so that a distant origin costs no digits.

    A row's linear predictor is `centre[p] + (x - centre[:p]) @ centred_coef`, plus its offset.
    """

    nobs: int
    rank: int
    coef: Floats
    """Zero where aliased."""
    aliased: Mask
    centre: Floats
    centred_coef: Floats
    null_space: Floats
    """p x (p - rank). A row `x` is estimable if no entry of `x @ null_space` exceeds one in size."""
    divergent: Floats
    """The null space of the rows that are not separated; a coefficient with an entry in it is infinite."""
    hidden: Mask | None = None
    """In one group of several, the coefficients that are shown as NaN besides the aliased ones."""

    @classmethod
    def of(cls, coef: ArrayLike, nobs: int) -> Parameters:
        """Coefficients that the data all determine, on the columns as they are."""
        values = np.array(coef, dtype=np.float64)
        p, none = len(values), np.empty((len(values), 0))
        return Parameters(
            nobs=nobs,
            rank=p,
            coef=values,
            aliased=np.zeros(p, dtype=bool),
            centre=np.zeros(p + 1),
            centred_coef=values,
            null_space=none,
            divergent=none,
        )

    @classmethod
    def unknown(cls, nobs: int, p: int) -> Parameters:
        """What stands for the estimates of a group that has none."""
        made = Parameters.of(np.full(p, np.nan), nobs)
        made.rank, made.aliased, made.centred_coef, made.centre[-1] = 0, ~made.aliased, np.zeros(p), np.nan
        return made

    def moved(self, change: Floats) -> Parameters:
        """Other estimates on the same columns, whose centred coefficients differ by `change`."""
        return Parameters(
            nobs=self.nobs,
            rank=self.rank,
            coef=self.coef + uncentred(change[:, None], self.centre)[:, 0],
            aliased=self.aliased,
            centre=self.centre,
            centred_coef=self.centred_coef + change,
            null_space=self.null_space,
            divergent=self.divergent,
        )

    @property
    def is_known(self) -> bool:
        """Whether there are estimates at all."""
        return not math.isnan(self.centre[-1])

    @property
    def separated(self) -> Mask:
        """The coefficients that have no finite estimate."""
        return np.asarray(self.divergent.any(axis=1))

    @property
    def without_estimate(self) -> Mask:
        return self.aliased if self.hidden is None else self.aliased | self.hidden

    @property
    def without_error(self) -> Mask:
        return self.without_estimate | self.separated if self.divergent.size else self.without_estimate

    def masked(self, values: Floats, errors: bool) -> Floats:
        """`values`, overwritten with NaN for the coefficients that have no estimate, or no error."""
        if self.rank < len(values) or self.hidden is not None or (errors and self.divergent.size):
            values[self.without_error if errors else self.without_estimate] = np.nan
        return values

    @property
    def shown(self) -> Floats:
        """A copy of the coefficients as users see them."""
        return self.masked(self.coef.copy(), errors=False)

    @np.errstate(all="ignore")
    def directions(self, basis: Floats) -> Floats:
        """The coefficients themselves, as a `Covariance` with this basis takes linear functions."""
        return self.masked(uncentred(basis, self.centre), errors=True)

    def centred(self, root: Floats) -> Floats:
        """A root of the covariance of `coef` as one of `centred_coef`."""
        return uncentred(root, -self.centre)

    @property
    def level(self) -> float:
        """What `centred_predictor` leaves out besides the offset."""
        return self.centre[-1]

    @property
    def blur(self) -> float:
        """How far rounding may move a leverage; 0 where no factor says."""
        return 0.0

    def centred_predictor(self, table: Table) -> Floats:
        """Each row's linear predictor without `centre[p]` and the offset."""
        return table.multiply(self.centre, self.centred_coef[:, None])[:, 0]

    def centred_fitted(self, table: Table) -> Floats:
        """`centred_predictor` on the fit's own rows; NaN in one of zero weight that it does not determine."""
        centred = self.centred_predictor(table)
        if len(centred) > self.nobs and self.null_space.size:
            centred[outside(table, self.null_space)] = np.nan
        return centred


@dataclass(eq=False, kw_only=True)
class Solution(Parameters):
    """Parameters with the triangular factors that the engine solved for them by."""

    unit_se: Floats
    """Standard errors at unit dispersion."""
    centred_r: Floats
    """The upper triangular factor of the weighted `[X | y]`. An aliased column's row is zero.

    A GLM's weights are its working weights, and its last column has no meaning.
    """
    centred_root: Floats
    """The inverse of that factor without `y`."""

    @classmethod
    def unknown(cls, nobs: int, p: int) -> Solution:
        r, root = np.full((p + 1, p + 1), np.nan), np.zeros((p, p))
        return cls(
            **vars(Parameters.unknown(nobs, p)), unit_se=np.full(p, np.nan), centred_r=r, centred_root=root
        )

    @cached_property
    def r(self) -> Floats:
        """`centred_r` for the columns as they are."""
        r = self.centred_r.copy()
        r[0] += r[0, 0] * self.centre
        return r

    @cached_property
    def root(self) -> Floats:
        """The unscaled covariance of `coef` is `root @ root.T`."""
        return uncentred(self.centred_root, self.centre)

    @cached_property
    @np.errstate(all="ignore")
    def blur(self) -> float:
        """It grows as the terms of `x @ centred_root` cancel."""
        terms = np.abs(self.centred_r[:-1, :-1]).sum(axis=0) @ np.abs(self.centred_root)
        # Separated rows keep a trace of weight in the factor, and their stand-ins round the others' weights.
        return float(np.fmin(2e-15 * terms.max(initial=0.0) + 1e-5 * bool(self.divergent.size), MOST_BLUR))

    def spread(self, table: Table) -> Floats:
        """The unscaled variance of each row's linear predictor."""
        return table.squared_norms(self.centre, self.centred_root)


def uncentred(centred_root: Floats, centre: Floats) -> Floats:
    """A root of the covariance of `centred_coef` as one of `coef`, for one fit or a stack of them."""
    root = centred_root.copy()
    root[..., :1, :] -= centre[..., None, :-1] @ root
    return root


def outside(table: Table, null_space: Floats) -> Mask:
    """Which rows lie outside the space that `null_space` complements. A row with a missing value does not."""
    return table.squared_norms(np.zeros(len(null_space)), null_space) > 1
