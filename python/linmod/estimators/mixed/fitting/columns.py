"""Columns made orthonormal before the engine sees them, so that a fit is the same in any origin and units."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from linmod import _native
from linmod.design.observations import Observations
from linmod.errors import check_range
from linmod.model.covariance.products import product
from linmod.model.parameters import Solution

if TYPE_CHECKING:
    from linmod._native import Floats

# A curvature below this is none.
_FLAT = 1e-6


class LeastSquares(NamedTuple):
    """The fit without random effects, whose factor gives the columns their scale."""

    solution: Solution
    residual_norm: float
    log_weights: float
    """The sum of the weights' logarithms."""
    mean_weight: float
    spread: Floats
    """A root of the columns' weighted covariance."""

    @classmethod
    def of(cls, observations: Observations) -> LeastSquares:
        """That of these rows."""
        fields, norms = _native.lm(*observations.engine("fitting"))
        spec, n, r = observations.spec, fields["nobs"], fields["centred_r"]
        if not spec.intercept:  # the factor with one has the total weight, and the columns about their means
            wider = spec.keep_terms([term.label for term in spec.terms], intercept=True, recode=False)
            r = _native.lm(*observations.with_spec(wider).engine("fitting"))[0]["centred_r"]
        check_range(r, "the values or weights")
        root = abs(float(r[0, 0]))
        spread = r[1:-1, int(not spec.intercept) : -1] * (math.sqrt(n / max(n - 1, 1)) / root)
        return cls(Solution(**fields), norms["residual_norm"], norms["log_weights"], root * root / n, spread)

    def vectors(self) -> Floats:
        """The combinations of the centred columns that are orthonormal under weights whose mean is one."""
        solution = self.solution
        root = solution.centred_root
        return (root if solution.rank == len(root) else root[:, ~solution.aliased]) * math.sqrt(
            self.mean_weight
        )

    def loadings(self) -> Floats:
        """The centred columns in terms of `vectors`."""
        solution = self.solution
        r = solution.centred_r[:-1, :-1]
        return (r if solution.rank == len(r) else r[~solution.aliased]) / math.sqrt(self.mean_weight)


def mixed(mixes: Floats, stack: Floats) -> Floats:
    """The combination of a stack's layers that each row of `mixes` gives."""
    layers = stack.reshape(len(stack), math.prod(stack.shape[1:]))
    return product(mixes, layers).reshape(len(mixes), *stack.shape[1:])


def inverse_root(matrix: Floats) -> Floats:
    """A root of the inverse of a matrix in natural units, without the directions in which it is flat."""
    if len(matrix) == 1 and matrix[0, 0] > _FLAT:  # as for one random intercept; eigh is slow to call
        return 1 / np.sqrt(matrix)
    values, axes = np.linalg.eigh(matrix)
    curved = values > _FLAT
    return axes[:, curved] / np.sqrt(values[curved])
