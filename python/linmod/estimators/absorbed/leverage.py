"""What the absorbed effects add to the variance of a row's predictor: for leverage, and for predictions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from linmod import _native
from linmod.design.observations import take
from linmod.errors import LinmodError
from linmod.estimators.absorbed.factors import Keys
from linmod.estimators.absorbed.sweep import plain_layout

if TYPE_CHECKING:
    from linmod._native import Floats, Rows
    from linmod.model.rows import FittedRows

# Some factors are needed as columns: at most this many, and this many values in all.
MAX_DUMMIES = 2000
MAX_VALUES = 200_000_000


def _indicators(keys: Keys, rows: Rows | None, weights: Floats | None = None) -> _native.Table:
    """A column for each effect."""
    terms: list[list[Any]] = []
    numerics: list[Floats] = []
    for k, (factor, slopes) in enumerate(zip(keys.factors, keys.slopes, strict=True)):
        terms += [[(k, factor.levels, None)]] * factor.intercept
        terms += ([[len(numerics) + j], (k, factor.levels, None)] for j in range(len(slopes)))
        numerics += slopes
    return _native.Table(_native.Layout(terms), keys.n, numerics, keys.codes, rows, np.zeros(keys.n), weights)


def _multipliers(keys: Keys, rows: Rows | None) -> tuple[Rows, Floats]:
    """The rows' levels of the first factor, and what they multiply each of a level's effects by."""
    factor = keys.factors[0]
    codes = take(keys.codes[0], rows) % (factor.levels + 1)
    return codes, np.array(
        [np.ones(len(codes))] * factor.intercept + [take(own, rows) for own in keys.slopes[0]]
    )


class Information(NamedTuple):
    """The rows that the effects are estimated from. Its methods are of any `rows` with the keys `at`."""

    keys: Keys
    active: Rows | None
    weights: Floats
    """The working weights, over all the frame's rows."""

    @classmethod
    def of(cls, keys: Keys, rows: FittedRows) -> Information:
        weights = np.zeros(keys.n)
        weights[take(np.arange(keys.n), rows.frame.rows)] = rows.working_weights
        return cls(keys, rows.positions, weights)

    def dummies(self, swept: Sequence[int], at: Keys, rows: Rows | None) -> _native.Table | None:
        """Columns that span what the other factors add to the `swept` ones, orthonormal on the active
        rows.
        """
        keys, others = self.keys, [k for k in range(len(self.keys.factors)) if k not in swept]
        count = sum(keys.factors[k].levels * keys.factors[k].width for k in others)
        if not count:
            return None
        nobs = keys.n if self.active is None else len(self.active)
        if count > MAX_DUMMIES or count * nobs > MAX_VALUES:
            raise LinmodError(
                f"HC2, HC3, CR2 and the errors of predictions need the leverage of {count:,} absorbed "
                f"effects on {nobs:,} rows; the limits are {MAX_DUMMIES:,} effects and {MAX_VALUES:,} for "
                "their product. HC1, which is the default with cluster=, has no limit"
            )
        table = _indicators(keys.only(others), self.active, self.weights)
        found = keys.only(swept).absorber(self.active).least_squares(table)
        if not len(kept := np.flatnonzero(found["r"].diagonal())):
            return None
        mix = np.zeros((count + 1, len(kept)))
        mix[kept] = np.linalg.inv(found["r"][np.ix_(kept, kept)])
        table, engine = _indicators(at.only(others), rows), at.only(swept).engine(None)
        columns = _native.Swept(
            table, engine, found["centre"], mix, found["effects"] @ mix, np.zeros(len(kept))
        )
        unread = [np.broadcast_to(0.0, at.n)] * len(kept)
        return _native.Table(plain_layout(len(kept)), at.n, unread, (), rows, computed=columns)

    def spread(self, at: Keys, rows: Rows | None) -> Floats | float:
        """The variance at unit dispersion of each row's total effect, were the coefficients known."""
        if not self.keys.factors:
            return 0.0
        factor, weights = self.keys.factors[0], take(self.weights, self.active)
        codes, values = _multipliers(self.keys, self.active)
        squares = np.array(
            [[np.bincount(codes, weights * a * b, factor.levels + 1) for a in values] for b in values]
        ).T
        sizes = np.sqrt(squares.diagonal(axis1=1, axis2=2))
        sizes = np.where(sizes > 0, sizes, 1.0)
        squares /= sizes[:, None] * sizes[..., None]
        inverses = np.linalg.pinv(squares, 1e-12, hermitian=True) if factor.width > 1 else squares
        codes, values = _multipliers(at, rows)
        values /= sizes[codes].T
        spread = np.einsum("in,nij,jn->n", values, inverses[codes], values)
        if (table := self.dummies([0], at, rows)) is not None:
            spread += table.squared_norms(np.zeros(table.width), np.eye(table.width))
        return spread
