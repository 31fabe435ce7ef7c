"""What absorbed effects, which have no covariance of their own, add to the error of a marginal effect.

Let f be an effect's derivative by each row's linear predictor, W the working weights, and u the weighted
projection of f / W on the levels. The levels' effects fall as the coefficients rise, which takes X'Wu from
the gradient, and their own noise adds the variance of the sum of u times the scores. Under the classical
covariance, the result is that of the model with dummies.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from linmod.design.observations import take
from linmod.errors import LinmodError
from linmod.formula import names_in
from linmod.inference.effects.population import Population
from linmod.model.abilities import AbsorbedEffects
from linmod.model.covariance import Covariance, lengths

if TYPE_CHECKING:
    from linmod._native import Floats
    from linmod.design import ModelFrame, Spec

MAX_ROWS = 2_000_000_000


def sloped_columns(spec: Spec) -> set[str]:
    """The columns that have a slope for each level of some absorbed factor."""
    return {name for term in spec.parsed.absorbed for node in term.slopes for name in names_in(node)}


class AbsorbedLevels:
    """For `count` effects that are averaged over these of the fit's own rows."""

    def __init__(
        self,
        model: AbsorbedEffects,
        covariance: Covariance,
        frame: ModelFrame,
        population: Population,
        count: int,
    ) -> None:
        if count * max(model.nobs, 10_000) > MAX_ROWS:
            raise LinmodError(
                f"each of these {count:,} effects needs the absorbed factors solved on {model.nobs:,} rows, "
                f"and the limit is {MAX_ROWS:,} rows in all; ask for fewer variables, groups or values"
            )
        rows, self.population = model.rows("marginal_effects"), population
        self.weights, self.project = rows.active(rows.working_weights), model.projection(rows)
        is_own = covariance.half is None and covariance.basis is model.classical_covariance().basis
        self.noise = model.scale * np.sqrt(self.weights) if is_own else rows.active(rows.scores)
        self.fitted = frame.on_rows(rows.positions)  # type: ignore[arg-type]
        every = np.arange(frame.n)
        self.places = take(every, rows.positions).searchsorted(take(every, frame.rows))
        shares = np.ones(len(self.places)) if population.weights is None else population.weights
        self.groups = np.zeros(len(shares), np.int64) if population.groups is None else population.groups
        self.shares = shares / np.bincount(self.groups, shares)[self.groups]

    def __call__(self, factors: Floats, centre: Floats) -> tuple[Floats, Floats]:
        """For each group, what is added to the gradient about `centre`, and the levels' own error."""
        gradient, errors = np.zeros((self.population.size, len(centre) - 1)), np.zeros(self.population.size)
        for group in range(self.population.size):
            own, values = self.groups == group, np.zeros(len(self.weights))
            values[self.places[own]] = (factors * self.shares)[own]
            if not np.isfinite(values).all():
                errors[group] = math.nan
            elif size := np.abs(values).max():
                moved = size * self.project(values / size / np.where(self.weights > 0, self.weights, 1.0))
                gradient[group] = -Population().column_totals(
                    self.fitted, centre, (moved * self.weights)[None]
                )
                errors[group] = lengths(moved * self.noise)
        return gradient, errors
