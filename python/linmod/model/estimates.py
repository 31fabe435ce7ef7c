"""Linear functions of a fit's coefficients, with their covariance and whether the data determine them."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from linmod.errors import warn
from linmod.model.covariance import Covariance, JointTest

if TYPE_CHECKING:
    from linmod._native import Floats
    from linmod.model.protocol import Model


class Estimates:
    """`functions @ coef` is `common + varying`, and has the covariance `spread @ spread.T`."""

    def __init__(self, model: Model, functions: Floats, covariance: Covariance) -> None:
        solution, self.covariance = model.parameters, covariance
        constant = functions[:, :1].sum(axis=1)  # the centres are zero unless that column is the intercept
        centred = functions - np.outer(constant, solution.centre[:-1])
        self.common = constant * solution.centre[-1]
        self.varying = centred @ solution.centred_coef
        self.directions = centred @ covariance.basis
        self.aliasing = functions @ solution.null_space
        """A function, or a difference of two, is estimable if no entry of its row exceeds one in size."""
        self.divergence = functions @ solution.divergent
        """The same for being finite under separation."""

    @property
    def values(self) -> Floats:
        """The estimates, whether or not they are estimable."""
        return self.common + self.varying

    @cached_property
    def spread(self) -> Floats:
        """NaN throughout for a perfect fit, which says nothing of the errors' size."""
        covariance = self.covariance
        return covariance.spread(self.directions) if covariance.scale else self.directions * np.nan

    def wald(self, target: Floats | float = 0.0, given: int = 0, subject: str = "the test") -> JointTest:
        """Wald's test that the functions are `target`, beyond the first `given` of them.

        Where the covariance cannot make it, the statistic is NaN and a warning says why.
        """
        directions = np.where(beyond(self.divergence)[:, None], np.nan, self.directions)
        test = self.covariance.joint_test(self.common - target + self.varying, directions, given)
        if test.refusal:
            warn(f"{subject} is NaN: {test.refusal}")
        return test


def beyond(rows: Floats) -> NDArray[np.bool_]:
    """Which rows of `Estimates.aliasing` or `.divergence` fail their test."""
    return np.abs(rows).max(axis=1, initial=0.0) > 1
