"""Profile intervals: how far a parameter can move, the others following, for a given loss of likelihood."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from linmod.errors import ConvergenceWarning, LinmodError, warn
from linmod.estimators.mixed.reports.charts import Chart, CorrelationChart
from linmod.estimators.mixed.uncertainty.surface import GeneralisedSurface, HeldCoefficient
from linmod.model import statistics
from linmod.model.covariance import lengths

if TYPE_CHECKING:
    from linmod._native import Floats
    from linmod.estimators.mixed.linear import LmerModel
    from linmod.estimators.mixed.model import MixedModel

# A profile that is still low this many standard errors away never rises enough.
_FARTHEST = 1e7


def _crossing(rise: Callable[[float], float], z: float, limit: float = math.inf) -> float:
    """The distance, in standard errors, at which `rise` reaches `z**2`; `limit` if it does not by then.

    The root of the rise is nearly linear in the distance. NaN is for a profile that breaks off.
    """
    from scipy.optimize import brentq

    @functools.cache
    def excess(distance: float) -> float:
        return math.sqrt(min(max(rise(distance), 0), 1e6)) - z if distance else -z

    inner, outer = 0.0, min(z, limit / 2)
    while (short := -excess(outer)) > 0:
        if outer == limit or outer > _FARTHEST:
            return limit
        slope = (excess(outer) - excess(inner)) / (outer - inner) if outer else 0.0
        step = 1.2 * short / slope if slope > 0 else math.inf
        inner, outer = outer, min(outer + min(max(step, 0.01 * outer), 2 * outer), limit)
    found = brentq(excess, inner, outer, xtol=1e-300, rtol=1e-7, disp=False)
    return found if abs(excess(found)) < 0.01 else math.nan


class _Profiles:
    """The profiles of linear functions of a chart's coordinates."""

    def __init__(self, chart: Chart) -> None:
        self.chart, start, scales = chart, chart.start, chart.scales
        self.least, slope = chart.evaluate(start)
        steps = np.diag(1e-4 * scales)
        curvature = np.array([chart.evaluate(start + step)[1] - slope for step in steps]) * (1e4 * scales)
        values, axes = np.linalg.eigh((curvature + curvature.T) / 4)
        self.root = scales[:, None] * axes / np.sqrt(np.maximum(np.abs(values), 0.25))
        """Roughly a root of the coordinates' covariance, so that the search along its columns is round."""
        self.nudges = 0.2 * lengths(self.root) * chart.diagonal

    def interval(
        self, row: Floats, z: float, low: float = -math.inf, high: float = math.inf
    ) -> tuple[float, float]:
        """The bounds of `row @ x`, which are exactly `low` or `high` if the profile gets there."""
        loading, estimate = row @ self.root, float(row @ self.chart.start)
        error = math.hypot(*loading)
        loading = loading / error
        others = self.root @ np.linalg.qr(loading[:, None], mode="complete")[0][:, 1:]
        found = []
        for side, end in ((-1, low), (1, high)):
            limit = max(side * (end - estimate) / error, 0)
            alone = row * (side * error / (row @ row))
            distance = _crossing(self._follower(side * self.root @ loading, alone, others), z, limit)
            found.append(end if distance == limit else estimate + side * error * distance)
        return found[0], found[1]

    def _follower(self, path: Floats, alone: Floats, others: Floats) -> Callable[[float], float]:
        """The rise at a distance, minimised along `others`.

        One standard error is a move by `path` if the other coordinates follow, and by `alone` if they do not.
        """
        from scipy.optimize import minimize

        chart, nudges = self.chart, self.nudges * (alone == 0)
        inside = {0.0: chart.start}

        def rise(distance: float) -> float:
            near, *rest = sorted(inside, key=lambda known: abs(known - distance))
            trend = (inside[near] - inside[rest[0]]) / (near - rest[0]) if rest else path
            starts = [inside[near] + (distance - near) * move for move in (trend, alone)]
            # A variance that is zero at the estimate need not stay so, but has no slope to leave by.
            starts = [np.where(np.abs(x) < nudges, np.copysign(nudges, x), x) for x in starts]
            value, start = min(((chart.evaluate(x)[0], x) for x in starts), key=lambda pair: pair[0])

            def objective(move: Floats) -> tuple[float, Floats]:
                value, gradient = chart.evaluate(start + others @ move)
                return (value - self.least) / 2, gradient @ others / 2

            if others.size and value < math.inf:
                options = {"gtol": 2e-5, "maxiter": 100 + 5 * len(start)}
                found = minimize(
                    objective, np.zeros(others.shape[1]), jac=True, method="BFGS", options=options
                )
                value, start = 2 * found.fun + self.least, start + others @ found.x
            if value < math.inf and all(abs(distance - known) > 1e-3 * distance for known in inside):
                inside[distance] = start
            return value - self.least

        return rise


def _critical(model: MixedModel, level: float) -> float:
    if not model.converged:
        raise LinmodError("the fit did not converge, so its likelihood cannot be profiled")
    return float(statistics.critical_value(level, math.inf))


def _floors(model: MixedModel) -> list[float]:
    """The standard error of a level's mean, for each block."""
    terms, spread = model.effects.terms, model.residual_spread / model.effects.unit
    return [spread * math.sqrt(terms.groupings[one].levels / model.nobs) for one, _, _ in terms.blocks]


def _checked(bounds: Floats) -> Floats:
    if np.isnan(bounds).any():
        warn("a profile could not be followed to its end, which is NaN", ConvergenceWarning)
    return bounds


def _variance_bounds(model: MixedModel, z: float) -> Iterator[tuple[float, float]]:
    surface, floors, terms = model.surface(), _floors(model), model.effects.terms
    for block in terms.shown:
        effects = terms.blocks[block][2].to_effects
        sizes = lengths(effects)
        effects, vanishes = effects / sizes[:, None], []
        for effect, size in zip(effects, sizes * model.effects.unit, strict=True):
            profiles = _Profiles(chart := Chart(surface, floors, block, effect[None]))
            low, high = profiles.interval(np.eye(len(chart.start))[chart.first], z, low=0.0)
            vanishes.append(low == 0)
            yield low * size, high * size
        for i, j in itertools.combinations(range(len(effects)), 2):
            if vanishes[i] or vanishes[j]:  # beside a variance of zero, every correlation fits as well
                yield -1.0, 1.0
                continue
            sign = math.copysign(1, effects[i] @ effects[j])
            pair = CorrelationChart(surface, floors, block, np.array([effects[i], sign * effects[j]]))
            row = np.eye(len(pair.start))[pair.first + 2] * pair.sine
            low, high = (sign * math.cos(angle) for angle in _Profiles(pair).interval(row, z, 0.0, math.pi))
            yield (high, low) if sign > 0 else (low, high)
    if surface.sigma_power is not None:
        row = np.eye(len(profiles.root))[-1] * surface.sigma_power
        # The likelihood stays finite as sigma vanishes only if the groups can stand in for the residuals.
        centre = float(row @ profiles.chart.start)
        low, high = profiles.interval(row, z, low=(least := centre - math.log(1e4)))
        yield (
            0.0 if low == least else model.scale * math.exp(low - centre),
            model.scale * np.exp(high - centre),
        )


@np.errstate(all="ignore")
def variance_bounds(model: MixedModel, level: float) -> Floats:
    """A lower and an upper bound for each row of the table of variances."""
    return _checked(np.array(list(_variance_bounds(model, _critical(model, level)))))


@np.errstate(all="ignore")
def linear_bounds(model: LmerModel, level: float) -> Floats:
    """The fixed effects' bounds. They are from the full likelihood, as the restricted one has none."""
    model = model.at_maximum()
    z, parameters = _critical(model, level), model.parameters
    bounds, columns = np.full((len(parameters.coef), 2), np.nan), np.flatnonzero(~parameters.without_error)
    for j in columns:
        held = HeldCoefficient(model, int(j))
        distances = [side * _crossing(functools.partial(held.rise, side), z) for side in (-1, 1)]
        bounds[j] = parameters.coef[j] + held.error * np.array(distances)
    _checked(bounds[columns])
    return bounds


@np.errstate(all="ignore")
def generalised_bounds(model: MixedModel, surface: GeneralisedSurface, level: float) -> Floats:
    """The fixed effects' bounds."""
    z, parameters = _critical(model, level), model.parameters
    bounds, columns = np.full((len(parameters.coef), 2), np.nan), np.flatnonzero(~parameters.without_error)
    profiles = _Profiles(chart := Chart(surface, _floors(model)))
    for j in columns:
        row, size = np.zeros(len(chart.start)), math.hypot(*surface.moves[j])
        row[chart.ends[-1] :][: surface.moves.shape[1]] = surface.moves[j] / size
        bounds[j] = parameters.coef[j] + (np.array(profiles.interval(row, z)) - row @ chart.start) * size
    _checked(bounds[columns])
    return bounds
