"""Degrees of freedom that allow for the variances having been estimated."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from linmod.model.covariance import Covariance, lengths
from linmod.model.covariance.products import product

if TYPE_CHECKING:
    from linmod._native import Floats, Table
    from linmod.model.parameters import Parameters


@dataclass(eq=False)
class Satterthwaite(Covariance):
    """Each function's estimated variance is taken for a multiple of the chi-squared that varies as much.

    Joint tests follow Fai and Cornelius (1996).
    """

    find_errors: Callable[[], Floats] = field(kw_only=True)
    """Gives `variation`, which a fit that is never tested does not pay for."""
    design: Floats = field(kw_only=True)
    """A root of the covariance that least squares would give, so that terms' hypotheses are those of `lm`."""

    @property
    def method(self) -> str:
        return "Satterthwaite"

    @property
    def design_basis(self) -> Floats:
        return self.design

    @cached_property
    def variation(self) -> Floats:
        """A stack of the covariance's independent errors, where `basis` makes it the identity."""
        return self.find_errors()

    @np.errstate(all="ignore")
    def degrees(self, directions: Floats) -> Floats:
        units, variance = directions / lengths(directions)[..., None], np.zeros(directions.shape[:-1])
        for matrix in self.variation:
            variance += np.square(np.einsum("...j,...j->...", product(units, matrix), units))
        return 2 / variance

    def coefficient_df(self, parameters: Parameters) -> Floats:
        return self.degrees(parameters.directions(self.basis))

    def row_df(self, table: Table, centre: Floats) -> Floats:
        return self.degrees(table.multiply(centre, self.basis))

    def joint_df(self, directions: Floats) -> float:
        if len(directions) == 1:
            return float(self.degrees(directions)[0])
        # The statistic is a sum of independent squared t statistics, along the principal axes.
        df = self.degrees(np.linalg.svd(directions, full_matrices=False)[2])
        if np.isnan(df).any():
            return math.nan
        if np.ptp(df) < 1e-8 * df.min():
            return float(df.mean())
        if df.min() <= 2:
            return 2.0
        return 2 + len(df) / float(np.sum(1 / (df - 2)))  # the F with the same mean
