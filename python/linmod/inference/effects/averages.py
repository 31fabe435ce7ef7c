"""Means and their slopes, averaged over groups of rows, with their gradients by the parameters.

With J the derivatives of a mean by the linear predictors and d those of the predictors by a column, a row's
slope is J d. Its gradient has a part from d, which is linear in the parameters, and one from the curvature.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from linmod.design import ModelFrame
from linmod.design.observations import take
from linmod.inference.effects.limits import Limits, Moves, at_limit, varying_part
from linmod.inference.effects.population import Population
from linmod.inference.effects.scenario import Slopes
from linmod.model.mean import LinearPredictor, MeanFunction
from linmod.model.parameters import Parameters, outside

if TYPE_CHECKING:
    from linmod._native import Floats

# The most derivatives of means by predictors that are held at once.
_AT_ONCE = 2**19
# A derivative below this share of the rows' average is only what a stand-in for infinity leaves of 0.
_LEVEL = 1e-4


class Average(NamedTuple):
    """Some quantity by outcome and group."""

    value: Floats
    gradient: Floats
    """By the centred parameters, along a last axis."""
    design: Floats
    """By predictor and group, the linear function of the parameters that it rests on, if some are aliased
    or infinite. The last axis is empty otherwise. Under `limits`, it is NaN where a row is not estimable."""
    common: Floats | float = 0.0
    """What `value` leaves out, so that it costs a difference no digits."""
    by_row: Floats | float = 0.0
    """Where there are `levels`, the derivative of each row's own value by its linear predictor."""
    drift: Floats | float = 0.0
    """Under `limits`, how far separation moves the rates that a slope is made of, as `divergent` measures."""


@dataclass(eq=False)
class Averages:
    """Those over the `rows` of one frame."""

    mean: MeanFunction
    parameters: Parameters
    frame: ModelFrame
    population: Population
    predict: Callable[[ModelFrame], Floats] | None = None
    """The model's own linear predictor, where that includes the effects of grouping factors' levels."""
    levels: Callable[[Floats, Floats], tuple[Floats, Floats]] | None = None
    """What absorbed effects add to the errors, as `AbsorbedLevels` finds it."""
    limits: Limits | None = None
    """With these, separated rows count at their limits, and as NaN where they have none."""

    @cached_property
    def _count(self) -> int:
        return self.frame.n if self.frame.rows is None else len(self.frame.rows)

    @cached_property
    def _total(self) -> Floats:
        weights, groups, size = self.population
        if groups is None:
            return np.array([self._count if weights is None else weights.sum()], dtype=np.float64)
        return np.bincount(groups, weights, size).astype(np.float64)

    def means(self) -> Average:
        """The average of each outcome's mean."""
        return self._averaged(Averages._sum_of_means)

    def slope(self, slopes: Slopes) -> Average:
        """The average derivative of each outcome's mean by a column."""
        return self._averaged(lambda block: block._sum_of_slopes(slopes))

    def _blocks(self) -> Iterator[Averages]:
        width = len(self.mean.predictors) * max(1, len(self.mean.outcomes))
        step = max(_AT_ONCE // width, 64)
        if width == 1 or self._count <= step:
            yield self
            return
        rows = take(np.arange(self.frame.n), self.frame.rows)
        starts, mixed = range(0, self._count, step), self.parameters.divergent.size
        for k, start in enumerate(starts):
            # `_in_limit` needs rows that are typical of them all.
            own = np.arange(k, self._count, len(starts)) if mixed else slice(start, start + step)
            yield replace(self, frame=self.frame.on_rows(rows[own]), population=self.population.part(own))

    @np.errstate(all="ignore")
    def _averaged(self, task: Callable[[Averages], Average]) -> Average:
        value, gradient, design, common, by_row, drift = map(
            sum, zip(*map(task, self._blocks()), strict=True)
        )
        total = self._total
        return Average(
            value / total, gradient / total[:, None], design / total[:, None], common / total, by_row, drift
        )

    @cached_property
    def _frames(self) -> list[ModelFrame]:
        return [one.rows(self.frame) for one in self.mean.predictors]

    def _fixed(self, predictor: LinearPredictor, frame: ModelFrame) -> Floats:
        """A predictor without its constant and the levels' effects; NaN where it is not estimable."""
        eta, null_space = (
            varying_part(predictor, frame, self.parameters.centred_coef),
            self.parameters.null_space,
        )
        if null_space.size and self.predict is None:
            eta[outside(frame.table(), predictor.by_column(null_space))] = np.nan
        return eta

    @cached_property
    def _varying(self) -> Floats:
        found = list(map(self._fixed, self.mean.predictors, self._frames))
        return found[0][None] if len(found) == 1 else np.array(found)

    @cached_property
    def _common(self) -> Floats:
        if self.predict is not None:
            return self.predict(self.frame) - self._varying
        return np.array([one.centre[-1:] for one in self.mean.predictors])

    @cached_property
    def _eta(self) -> Floats:
        eta, (weights, groups, _) = self._varying + self._common, self.population
        if not self.limits:
            return eta
        return self.limits.settled(
            eta, self._moves, groups is None and (weights is None or bool(weights.all()))
        )

    @cached_property
    def _at(self) -> tuple[Floats, Floats]:
        return at_limit(self.mean, self._eta, self._moves) if self.limits else self.mean.at(self._eta)

    @cached_property
    def _moves(self) -> Moves:
        return Moves.of_frame(self.mean.predictors, self.frame, self.parameters.divergent)

    @cached_property
    def _escape(self) -> Floats:
        """How the predictors move under a mix of the separating directions, at most by 1 in each row."""
        moved = self._moves.mixed
        return np.nan_to_num(moved / np.abs(moved).max(axis=0))

    def _in_limit(self, factors: Floats) -> Floats:
        """The same, but NaN in a separated row whose value has not levelled off at a limit."""
        typical = np.nan_to_num(np.abs(factors), posinf=0.0).mean()
        moving = np.abs((factors * self._escape).sum(axis=1, keepdims=True)) > _LEVEL * typical
        # What is left of a lone predictor's derivative would be magnified by its all but infinite error.
        return np.where(moving, np.nan, factors * (self._escape == 0) if len(self._escape) == 1 else factors)

    def _gradient(self, factors: Floats) -> Floats:
        """The sums of the predictors' gradients times `factors`, which are by outcome, predictor and row."""
        # With absorbed `levels`, the separated rows were dropped, and the columns alone cannot tell them.
        if self.parameters.divergent.size and not self.levels and self.mean.evaluate is not None:
            factors = self._in_limit(factors)
        parts = (
            one.by_parameter(self.population.column_totals(frame, one.centre, factors[:, k]))
            for k, (one, frame) in enumerate(zip(self.mean.predictors, self._frames, strict=True))
        )
        return sum(parts, np.zeros(1))

    @cached_property
    def _is_degenerate(self) -> bool:
        return bool(self.parameters.null_space.size or self.parameters.divergent.size)

    @property
    def _ones(self) -> Floats:
        return np.ones((1, self._count))

    def _no_design(self) -> Floats:
        width = len(self.parameters.centred_coef) * self._is_degenerate
        design = np.zeros((len(self.mean.predictors), self.population.size, width))
        if self.limits and self.parameters.null_space.size:
            design += 0 * self.population.totals(self._varying + self._common)[..., None]
        return design

    def _sum_of_means(self) -> Average:
        population, design, (means, slopes) = self.population, self._no_design(), self._at
        for k, one in enumerate(self.mean.predictors if self._is_degenerate else ()):
            design[k] += one.by_parameter(
                population.column_totals(self._frames[k], 0 * one.centre, self._ones)[0]
            )
        by_row = slopes[0, 0] if self.levels else 0.0
        if self.mean.evaluate is not None:
            return Average(population.totals(means), self._gradient(slopes), design, 0.0, by_row)
        common = population.totals(np.broadcast_to(self._common, means.shape))
        return Average(population.totals(self._varying), self._gradient(slopes), design, common, by_row)

    @cached_property
    def _slope_totals(self) -> Floats:
        """By predictor, outcome and group."""
        return np.array([self.population.totals(slopes) for slopes in self._at[1].swapaxes(0, 1)])

    @cached_property
    def _curvature(self) -> Floats:
        """Of one predictor."""
        return self.mean.curvature(self._eta, np.ones((1, 1)), self._at)

    @cached_property
    def _curvature_totals(self) -> Floats:
        return self._gradient(self._curvature)

    def _sum_of_slopes(self, slopes: Slopes) -> Average:
        population, (_, by_predictor), design = self.population, self._at, self._no_design()
        coef, rates = self.parameters.centred_coef, []
        gradient = np.zeros((len(by_predictor), population.size, len(coef)))
        for k, one in enumerate(self.mean.predictors):
            own, rate = one.by_column(coef), np.zeros(1) + self._rate_of_levels(slopes)
            linear, plain = np.zeros((*gradient.shape[:2], len(own))), np.zeros((population.size, len(own)))
            for columns, derivative in self._derivative_columns(one, slopes):
                if isinstance(derivative, float):
                    rate = rate + derivative * own[columns]
                    linear[..., columns] += derivative * self._slope_totals[k][..., None]
                    plain[:, columns] += derivative * self._total[:, None]
                    continue
                none = np.zeros(len(columns) + 1)
                rate = rate + derivative.table().multiply(none, own[columns, None])[:, 0]
                linear[..., columns] += population.column_totals(derivative, none, by_predictor[:, k])
                if self._is_degenerate:
                    plain[:, columns] += population.column_totals(derivative, none, self._ones)[0]
            gradient += one.by_parameter(linear)
            if self._is_degenerate:
                design[k] += one.by_parameter(plain)
            if one.offset and (offset := slopes.offsets.get(one.part)) is not None:
                rate = rate + one.offset * (take(offset, self.frame.rows) if np.ndim(offset) else offset)
            rates.append(rate)
        direction = np.array(np.broadcast_arrays(*rates))
        if direction.shape[1] == 1:  # the same in every row, so that all such columns share one pass
            value = np.einsum("kmg,k->mg", self._slope_totals, direction[:, 0])
        else:
            value = population.totals((by_predictor * direction).sum(axis=1))
        if self.mean.evaluate is None:
            return Average(value, gradient, design)
        drift: Floats | float = 0.0
        if self.limits:
            size = population.totals(np.abs(by_predictor).sum(axis=1))
            drift = np.abs(gradient @ self.parameters.divergent).max(axis=-1) / np.where(size > 0, size, 1.0)
            drift = np.where(
                drift > _LEVEL * np.fmax.reduce(drift), drift, 0.0
            )  # rows can cancel in an outcome
        if direction.size == 1:
            gradient += direction.item() * self._curvature_totals
        elif len(direction) == 1:
            gradient += self._gradient(self._curvature * direction)
        elif direction.any():
            gradient += self._gradient(self.mean.curvature(self._eta, direction, self._at))
        by_row = (self._curvature * direction)[0, 0] if self.levels else 0.0
        return Average(value, gradient, design, 0.0, by_row, drift)

    def _derivative_columns(
        self, one: LinearPredictor, slopes: Slopes
    ) -> Iterator[tuple[Any, ModelFrame | float]]:
        """By the product rule: for each variable that changes, the places of its columns and their slopes."""
        design = one.design(self.frame.spec)
        for label, slope in slopes.variables.items():
            terms = {number: term for number, term in enumerate(design.terms, 1) if label in term.variables}
            columns = [j for j, number in enumerate(design.assign) if number in terms]
            if len(columns) == 1 and np.ndim(slope) == 0 and len(terms[min(terms)].variables) == 1:
                yield columns, float(slope)
            elif columns:
                own = replace(design, terms=tuple(terms.values()), intercept=False, given_names=None)
                yield columns, self._with(label, self._as_arrays(label, slope)).with_spec(own)

    def _as_arrays(self, label: str, slope: Any) -> Floats:
        return np.broadcast_to(slope, (len(self.frame.arrays[label]), self.frame.n))

    def _with(self, label: str, arrays: Floats) -> ModelFrame:
        frame = copy.copy(self.frame)
        frame.replace_arrays({**frame.arrays, label: list(arrays)})
        return frame

    def _rate_of_levels(self, slopes: Slopes) -> Floats | float:
        """What slopes by level add. They are linear in each variable, so a step of any size finds that."""
        rate: Floats | float = 0.0
        for label, slope in slopes.variables.items() if self.predict is not None else ():
            if any(label in part.variables for part in self.frame.spec.parts):
                held, arrays = np.array(self.frame.arrays[label], np.float64), self._as_arrays(label, slope)
                size, most = (np.abs(take(one.T, self.frame.rows)).max() for one in (held, arrays))
                step = (size or 1.0) / (most or 1.0)
                moved = replace(self, frame=self._with(label, held + step * arrays))
                rate = rate + (moved._common[0] - self._common[0]) / step
        return rate


def logged(mean: MeanFunction) -> MeanFunction:
    """The logarithms of the means."""

    def evaluate(eta: Floats) -> tuple[Floats, Floats]:
        means, slopes = mean.at(eta)
        return np.log(np.abs(means)), slopes / means[:, None]

    return MeanFunction(mean.predictors, evaluate, mean.outcomes, mean.unit if mean.evaluate else np.abs)
