"""A linear mixed model's rows as cross-products, which one pass gives."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from linmod import _native
from linmod.design import ModelFrame
from linmod.design.observations import Observations, take
from linmod.errors import LinmodError
from linmod.estimators.mixed.fitting.columns import LeastSquares
from linmod.estimators.mixed.fitting.sums import Sums, narrowed
from linmod.estimators.mixed.fitting.terms import RandomTerms
from linmod.model.parameters import Parameters

if TYPE_CHECKING:
    from linmod._native import Floats, Products, Rows


@dataclass(eq=False, kw_only=True)
class Reduced:
    """The rows as cross-products, with what leads back from the engine's units to the data's.

    The engine's columns are orthonormal under weights whose mean is one. Its response is the least-squares
    residual over `size`, so it finds a change in the coefficients.
    """

    terms: RandomTerms
    products: Products
    start: Parameters
    """The least-squares estimates."""
    vectors: Floats
    """The engine's columns are the centred ones times these."""
    loadings: Floats
    """And the centred columns are the engine's times these."""
    spread: Floats
    """A root of the columns' covariance."""
    size: float
    mean_weight: float
    log_weights: float

    @classmethod
    def of(cls, observations: Observations, terms: RandomTerms | None = None) -> Reduced:
        """Those of these rows, under their formula's random terms unless others are given."""
        fixed = LeastSquares.of(observations)
        start, terms = fixed.solution, terms or RandomTerms.learn(observations, fixed)
        terms.check_replicated(observations.spec, start.nobs)
        if not fixed.residual_norm:
            raise LinmodError(
                f"the fixed effects fit {observations.spec.response} exactly, or it is constant, so there is "
                "no variance to share between the groups and the residuals"
            )
        vectors, size = fixed.vectors(), fixed.residual_norm / math.sqrt(fixed.mean_weight)
        columns = np.concatenate([vectors, start.centred_coef[:, None] / -size], axis=1)
        task = partial(_products, terms, start.centre, columns, size, fixed.mean_weight)
        return cls(
            terms=terms,
            products=observations.fold(task, Sums.merge).whole(),
            start=start,
            vectors=vectors,
            loadings=fixed.loadings(),
            spread=fixed.spread,
            size=size,
            mean_weight=fixed.mean_weight,
            log_weights=fixed.log_weights,
        )

    def constant(self, reml: bool) -> float:
        """What minus twice the log-likelihood has besides the engine's criterion."""
        n, rank = self.start.nobs, self.start.rank
        found = (
            n * math.log(self.mean_weight) - self.log_weights + 2 * (n - reml * rank) * math.log(self.size)
        )
        if reml:
            square = self.vectors if rank == len(self.vectors) else self.vectors[~self.start.aliased]
            found -= 2 * sum(math.log(abs(entry)) for entry in square.diagonal().tolist())
        return found


def _products(
    terms: RandomTerms,
    centre: Floats,
    columns: Floats,
    size: float,
    mean_weight: float,
    frame: ModelFrame,
    rows: Rows | None,
) -> Sums:
    weights = None if frame.weights is None else take(frame.weights, rows) / mean_weight
    table, response = frame.fitting_table(rows), (centre[-1], 1 / size)
    factors, levels = narrowed(terms.factors(frame, rows))
    return Sums(_native.Products.of_rows(table, centre, columns, response, weights, factors), levels)
