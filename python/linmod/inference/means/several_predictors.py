"""Marginal means of a model that has several linear predictors or outcomes, such as a multinomial one.

As in emmeans, a mean that is not linear in the parameters is found at every point of the grid and then
averaged, and its error is the delta method's.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from linmod.data.text import listing
from linmod.errors import LinmodError
from linmod.inference.effects.limits import Limits, Moves, at_limit
from linmod.inference.means.reference_grid import ReferenceGrid
from linmod.model.covariance import Covariance
from linmod.model.estimates import Estimates, beyond

if TYPE_CHECKING:
    from linmod._native import Floats

MAX_ENTRIES = 50_000_000


def _predictors(grid: ReferenceGrid) -> tuple[Floats, Floats, Floats]:
    """By predictor and point: its value, its gradient by the centred parameters, and the same uncentred."""
    coef, rows = grid.model.parameters.centred_coef, {}
    values, gradients, plain = [], [], []
    for one in grid.mean.predictors:
        if one.part not in rows:
            rows[one.part] = grid.linear_functions(one.part)
        (x, offset), centre = rows[one.part], one.centre * (not grid.trend)
        gradients.append(one.by_parameter(x - centre[:-1]))
        values.append(centre[-1] + gradients[-1] @ coef + one.offset * offset)
        plain.append(one.by_parameter(x))
    return np.array(values), np.array(gradients), np.array(plain)


def _marks(flags: Floats) -> Floats:
    """A column for each flagged mean, so that no contrast that involves it passes for estimable."""
    return 1e9 * (np.arange(len(flags))[:, None] == np.flatnonzero(flags != 0))


class OutcomeEstimates(Estimates):
    """The means of a grid, with their gradients in place of linear functions."""

    def __init__(self, grid: ReferenceGrid, covariance: Covariance, limits: Limits | None) -> None:
        self.covariance, parameters = covariance, grid.model.parameters
        self.arbitrary: Floats | None = None
        """Unless the means are linear, the same test as `aliasing` for having a finite limit."""
        if grid.mean.evaluate is None:
            outcomes = grid.outcome_of_each()
            values, gradient, plain = (one[outcomes, np.arange(len(outcomes))] for one in _predictors(grid))
            tests = np.nan_to_num(plain) @ parameters.null_space, np.nan_to_num(plain) @ parameters.divergent
        else:
            found = _averaged(grid, limits)
            values, gradient, tests = found[:, 0], found[:, 4:], (_marks(found[:, 1]), _marks(found[:, 2]))
            self.arbitrary = _marks(found[:, 3])
        self.common, self.varying = np.zeros(len(values)), np.nan_to_num(values)
        self.directions = np.nan_to_num(gradient) @ covariance.basis
        self.aliasing, self.divergence = np.hstack([tests[0], _marks(np.isnan(values))]), tests[1]


@np.errstate(all="ignore")
def _averaged(grid: ReferenceGrid, limits: Limits | None) -> Floats:
    """For each mean: its value, its shares of aliased, separated and arbitrary points, and its gradient."""
    mean, parameters, points = grid.mean, grid.model.parameters, grid.of_every_point(grid.trend)
    size, width = math.prod(points.shape), len(parameters.centred_coef)
    if size * width * max(len(mean.predictors), len(mean.outcomes)) > MAX_ENTRIES:
        raise LinmodError(
            f"{listing(axis.name for axis in points.shown)} make {size:,} points to average over, which with "
            f"{width:,} coefficients is past the limit of {MAX_ENTRIES:,} numbers; hold some fixed with at="
        )
    eta, by_parameter, plain = _predictors(grid.of_every_point(None))
    if limits:
        moves = Moves.of_array(plain @ parameters.divergent)
        eta = limits.settled(eta, moves)
    values, slopes = at_limit(mean, eta, moves) if limits else mean.at(eta)
    if grid.trend:
        rates, rate_by_parameter, plain_rates = _predictors(points)
        gradient = np.einsum("mkn,knp->mnp", mean.curvature(eta, rates, (values, slopes)), by_parameter)
        gradient += np.einsum("mkn,knp->mnp", slopes, rate_by_parameter)
        values = (slopes * rates).sum(axis=1)
        drift = np.abs(np.einsum("mkn,knd->mnd", slopes, plain_rates @ parameters.divergent))
        values[drift.max(axis=2, initial=0.0) > np.abs(slopes).sum(axis=1)] = np.nan
    else:
        gradient = np.einsum("mkn,knp->mnp", slopes, by_parameter)
    flags = [
        np.broadcast_to(np.any([beyond(rows @ space) for rows in plain], axis=0), values.shape)
        for space in (parameters.null_space, parameters.divergent)
    ]
    arbitrary = np.isnan(values) & bool(limits)
    columns = np.concatenate([np.stack([values, *flags, arbitrary], axis=-1), gradient], axis=-1)
    columns[arbitrary, 0] = columns[arbitrary, 4:] = 0.0  # or the means that give them no weight would be NaN
    return grid.average_over(points, columns)
