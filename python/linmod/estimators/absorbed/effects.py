"""The levels' own effects, and the predictions that they give.

The rows determine a prediction only if it is the same along every direction that leaves all their own alone.
A few random such directions, the probes, stand for them all, whatever the number of factors, slopes and
aliased columns.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from linmod import _native
from linmod.design import ModelFrame, Spec
from linmod.design.observations import take
from linmod.estimators.absorbed.factors import (
    NO_COLUMNS,
    NO_ROWS,
    Factor,
    Kept,
    Keys,
    Ranks,
    by_factor,
    slope_names,
)
from linmod.estimators.absorbed.sweep import plain_layout
from linmod.model.prediction import Predictions, Uncertainty

if TYPE_CHECKING:
    from linmod._native import Floats, Rows
    from linmod.model.parameters import Mask

PROBES = 2
# A probe moves a row that is not determined by about 1, and any other by its rounding.
MOVED = 1e-5
# That rounding before it is magnified, when its terms add up to about 1.
_ROUNDING = 1e-15


class Direction(NamedTuple):
    """Coefficients for the centred columns, and effects for the levels."""

    coef: Floats
    effects: Floats


@dataclass(eq=False)
class Effects:
    """A row's predictor is `centre[-1] + (x - centre[:-1]) @ coef`, its levels' effects and its offset."""

    factors: Sequence[Factor]
    centre: Floats
    estimate: Direction
    """A level that has no estimate has NaN."""
    probes: list[Direction]
    references: Floats | None = None
    """What the table adds to the effects to have reference levels, if some factor has slopes. About a far
    origin that dwarfs them, and would round the predictions.
    """

    def along(self, direction: Direction, keys: Keys, frame: ModelFrame, rows: Rows | None) -> Floats:
        """What a direction adds to some rows."""
        return keys.add_effects(frame.table(rows, None, None, None), self.centre, *direction)

    def magnified(self, probe: Direction, factor: float, kept: Kept, frame: ModelFrame) -> Direction:
        """By this much, or by less if its rounding would then move the fit's own rows."""

        def most() -> float:
            return MOVED / (10 * max(np.abs(self.along(probe, kept.keys, frame, kept.rows)).max(), 1e-16))

        for columns in (probe.coef != 0, True):
            if most() >= factor:
                break
            probe = self._polished(probe, columns, kept, frame)
        else:
            factor = min(factor, most())
        return Direction(factor * probe.coef, factor * probe.effects)

    def _polished(self, probe: Direction, columns: Mask | bool, kept: Kept, frame: ModelFrame) -> Direction:
        """Less the fit of the effects and these columns to what it still adds to the fit's own rows."""
        moved, rows = np.zeros(frame.n), slice(None) if kept.rows is None else kept.rows
        moved[rows] = self.along(probe, kept.keys, frame, kept.rows)
        if np.abs(moved).max() > MOVED:
            return probe
        swept = kept.keys.absorber(kept.rows).least_squares(frame.table(kept.rows, moved, None, None))
        r, step = swept["r"], np.zeros(len(probe.coef))
        free = np.flatnonzero((r.diagonal()[:-1] != 0) & columns)
        basis, triangle = np.linalg.qr(r[:, free])
        left, rounding = basis.T @ r[:, -1], _ROUNDING * swept["root_weight"]
        for k, j in reversed(list(enumerate(free))):
            # A column that gained only rounding would be named as part of the dependence.
            if probe.coef[j] or abs(left[k]) > rounding:
                step[j] = left[k] / triangle[k, k]
                left -= step[j] * triangle[:, k]
        coef, effects = probe.coef - step, probe.effects - swept["effects"] @ np.append(-step, 1)
        constant = self.along(Direction(coef, effects), kept.keys, frame, kept.rows).mean()
        own = zip(self.factors, by_factor(self.factors, effects), strict=True)
        intercepts = [levels[:, 0] for factor, levels in own if factor.intercept]
        (intercepts[0] if intercepts else coef[: int(frame.spec.intercept)])[:] -= constant
        return Direction(coef, effects)

    def in_user_units(self) -> list[Floats]:
        """For each factor, a row of effects for each level, about the variables' own origins."""
        constant = self.centre[-1] - self.centre[:-1] @ self.estimate.coef
        first = min(
            (factor for factor in self.factors if factor.intercept), key=lambda one: one.place, default=None
        )
        found = by_factor(
            self.factors, self.estimate.effects + (0 if self.references is None else self.references)
        )
        for factor, effects in zip(self.factors, found, strict=True):
            slopes = effects[:, int(factor.intercept) :]
            slopes *= factor.scales
            if factor.intercept:
                effects[:, 0] += constant * (factor is first) - (slopes * factor.centres).sum(axis=1)
        return found

    def table(self, spec: Spec) -> pd.DataFrame:
        """`factor`, `level` and `estimate`, in the formula's order."""
        tables: list[pd.DataFrame] = []
        for factor, effects in sorted(
            zip(self.factors, self.in_user_units(), strict=True), key=lambda pair: pair[0].place
        ):
            name, known = spec.parsed.absorbed[factor.place].name, np.flatnonzero(~np.isnan(effects[:-1, 0]))
            levels = spec.groupings[factor.place].labels(
                known if factor.present is None else factor.present[known]
            )
            names = [name] * factor.intercept + [
                f"{name}[{slope}]" for slope in slope_names(spec, factor.place)
            ]
            tables += (
                pd.DataFrame({"factor": one, "level": levels, "estimate": own})
                for one, own in zip(names, effects[known].T, strict=True)
            )
        return pd.concat(tables, ignore_index=True)


class Recovery:
    """The effects on the kept rows, and what completes them, without the data, when they are wanted."""

    def __init__(self, kept: Kept, ranks: Ranks, partial: Effects, frame: ModelFrame, fitted: Floats) -> None:
        """`fitted` are the singletons' linear predictors. Any probes are of the aliased columns alone."""
        self.kept, self.partial, rows = kept, partial, kept.singletons
        self.misfits = np.zeros((1 + PROBES, len(rows)))
        if len(rows):
            self.misfits[0] = (
                fitted - partial.centre[-1] - (0 if frame.offset is None else frame.offset[rows])
            )
            for misfit, direction in zip(self.misfits, (partial.estimate, *partial.probes), strict=False):
                misfit -= partial.along(direction, kept.keys, frame, rows)
        least = sum(count * factor.width for count, factor in zip(ranks.levels, partial.factors, strict=True))
        least -= max(len(ranks.intercepts) - 1, 0)
        self.is_determined = ranks.is_exact and ranks.total == least and not (len(rows) or partial.probes)

    @cached_property
    def effects(self) -> Effects:
        """Those of the singletons' levels too, with the probes and with reference levels."""
        keys, rows, singletons = self.kept.keys, self.kept.with_singletons, self.kept.singletons
        partial = self.partial
        absorber, (coef, effects) = keys.absorber(rows), partial.estimate
        effects, probes = effects.copy(), []
        if not self.is_determined:
            rng, targets = np.random.default_rng(0), np.zeros((1 + PROBES, keys.n))
            for k, target in enumerate(targets[1:]):
                own = (
                    partial.probes[k]
                    if partial.probes
                    else Direction(np.zeros_like(coef), np.zeros_like(effects))
                )
                noise = rng.normal(size=len(effects))
                probes.append(Direction(own.coef, own.effects + noise))
                target -= keys.add_effects(
                    _native.Table(NO_COLUMNS, keys.n, (), ()), np.zeros(1), coef[:0], noise
                )
            targets[:, singletons] += self.misfits
            table = _native.Table(plain_layout(PROBES), keys.n, list(targets[:-1]), (), rows, targets[-1])
            changes = absorber.least_squares(table)["effects"].T
            for own_effects, change in zip(
                (effects, *(probe.effects for probe in probes)), changes, strict=True
            ):
                own_effects += change
        for own_effects, codes in zip(by_factor(keys.factors, effects), keys.codes, strict=True):
            own_effects[np.bincount(take(codes, rows), minlength=len(own_effects)) == 0] = np.nan
        found = Effects(partial.factors, partial.centre, Direction(coef, effects), probes)
        _take_references(found, absorber)
        return found


def _take_references(found: Effects, absorber: _native.Absorber) -> None:
    """In each set of connected levels, give the first of every later factor the effect 0."""
    order = sorted(
        (k for k, one in enumerate(found.factors) if one.intercept), key=lambda k: found.factors[k].place
    )
    if len(order) > 1 and any(one.scales.size for one in found.factors):
        found.references = np.zeros_like(found.estimate.effects)
    effects = by_factor(
        found.factors, found.estimate.effects if found.references is None else found.references
    )
    while len(order) > 1:
        later = order.pop()
        shared = {k: absorber.components(min(k, later), max(k, later)) for k in order}
        earlier = max(shared, key=lambda k: shared[k][0])
        sets, own_sets = shared[earlier][1][:: 1 if earlier < later else -1]
        values = found.in_user_units()[later][:, 0]
        known = np.flatnonzero(~np.isnan(values))
        shifts = values[known[np.unique(own_sets[known], return_index=True)[1]]]
        effects[later][:, 0] -= shifts[own_sets]
        effects[earlier][:, 0] += shifts[sets]


class AbsorbedPredictions(Predictions):
    """Those of a frame's `rows`. `errors` gives the uncertainty of any of them that have a prediction."""

    def __init__(
        self, effects: Effects, frame: ModelFrame, errors: Callable[[Keys, ModelFrame, Rows], Uncertainty]
    ) -> None:
        self.frame, self.errors, rows = frame, errors, frame.rows
        if frame.unseen == "raise":
            for factor in effects.factors:
                frame.check_seen(factor.place)
        # A few of the frame's rows, as of one group, must not cost what all of them would.
        own = frame if rows is None or 4 * len(rows) > frame.n else frame.values_of(rows)
        keys = Keys.of(effects.factors, own)
        self.keys, self.own = keys, own
        self.eta = eta = effects.along(effects.estimate, keys, own, own.rows)
        eta += effects.centre[-1]
        if own.offset is not None:
            eta += take(own.offset, own.rows)
        lost = np.isnan(eta)
        for probe in effects.probes:
            lost |= np.abs(effects.along(probe, keys, own, own.rows)) > MOVED
        if lost.any():
            eta[lost] = np.nan
            missing = own.lacking(
                {
                    *own.spec.variables,
                    *(v for part in own.spec.parts[: _sloped(own.spec)] for v in part.variables),
                }
            )
            missing |= np.logical_or.reduce([one.codes < 0 for one in own.memberships])
            self.undetermined = np.flatnonzero(
                lost & ~take(missing | (own.offset is not None and np.isnan(own.offset)), own.rows)
            )

    def separated(self) -> Rows:
        return NO_ROWS

    def why_undetermined(self, row: int) -> str:
        return (
            "the data do not determine it. Its levels are not connected by any rows, or one was dropped "
            "as fitted perfectly, or it needs a coefficient or a slope that has no estimate"
        )

    def uncertainty(self) -> Uncertainty:
        known, std_error = ~np.isnan(self.eta), np.full(len(self.eta), np.nan)
        found = self.errors(self.keys, self.own, take(np.arange(self.own.n), self.own.rows)[known])
        std_error[known] = found.std_error
        return found._replace(std_error=std_error)


def _sloped(spec: Spec) -> int:
    return sum(bool(term.slopes) for term in spec.parsed.absorbed)
