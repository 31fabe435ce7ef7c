"""What every fit with absorbed factors or instruments has: its rows, its effects and its predictions."""

from __future__ import annotations

import copy
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from linmod import _native
from linmod.design import ModelFrame
from linmod.design.observations import Observations, take
from linmod.design.origins import remoteness
from linmod.errors import LinmodError, RankWarning, check_option
from linmod.estimators.absorbed.effects import (
    MOVED,
    PROBES,
    AbsorbedPredictions,
    Direction,
    Effects,
    Recovery,
)
from linmod.estimators.absorbed.factors import NO_COLUMNS, Keys
from linmod.estimators.absorbed.leverage import Information
from linmod.estimators.absorbed.regression import Design, Regression
from linmod.estimators.absorbed.summary import AbsorbedSummary
from linmod.estimators.absorbed.sweep import with_terms
from linmod.model import problems
from linmod.model.abilities import AbsorbedEffects
from linmod.model.covariance import Covariance
from linmod.model.parameters import Solution, uncentred
from linmod.model.prediction import Predictions, Target, Uncertainty
from linmod.model.protocol import CoefficientTests, Estimator
from linmod.model.rows import FittedRows

if TYPE_CHECKING:
    from collections.abc import Callable

    from linmod._native import Floats, Rows


class Counts(NamedTuple):
    """What the absorbed factors take from a fit."""

    rank: int
    is_exact: bool
    """Whether that is their rank, rather than an upper bound on it."""
    levels: tuple[int, ...]
    """Those that are left of each, in the formula's order."""
    singletons: int
    at_limits: int
    """The rows of levels whose responses are all at one end of their range."""
    separated: int

    @classmethod
    def of(cls, design: Design) -> Counts:
        kept, ranks = design.kept, design.ranks
        levels = sorted(zip((factor.place for factor in kept.keys.factors), ranks.levels, strict=True))
        dropped = map(len, (kept.singletons, kept.at_limits, kept.separated))
        return cls(ranks.total, ranks.is_exact, tuple(count for _, count in levels), *dropped)


def recover(
    design: Design,
    frame: ModelFrame,
    own: Rows,
    estimate: Direction,
    solution: Solution,
    level: float,
    fitted: Floats,
) -> Recovery:
    """The effects of a fit whose columns are the `own` ones of its sweep.

    `fitted` are the singletons' linear predictors. The solution's null space holds the combinations of the
    columns that the factors absorb, and is rescaled where variables far from zero would hide a move along it.
    """
    sweep, kept, ties = design.sweep, design.kept, solution.centred(solution.null_space)
    centre = np.append(sweep.centre[sweep.first :][own], level)
    partial = Effects(kept.keys.factors, centre, estimate, [])
    if ties.size:
        sizes = np.where(
            sweep.sizes[own] > 0, sweep.sizes[own], np.where(centre[:-1] == 0, 1.0, np.abs(centre[:-1]))
        ).clip(min=1e-300)
        ties = ties / np.abs(ties).max(axis=0) / len(ties)  # so that the sum cannot overflow
        ties, factor = ties / (sizes @ np.abs(ties)), remoteness(frame, kept.rows)

        def probe(coef: Floats) -> Direction:
            found = Direction(coef, -(sweep.effects[:, own] @ coef))
            return partial.magnified(found, factor, kept, frame)

        mixed = ties @ np.random.default_rng(0).normal(size=(ties.shape[1], PROBES))
        partial.probes = [probe(coef) for coef in mixed.T]
        if factor > 100:
            sharper = np.column_stack([probe(coef).coef for coef in ties.T]) / MOVED
            solution.null_space = uncentred(sharper, solution.centre)
    return Recovery(kept, design.ranks, partial, frame, fitted)


class AbsorbedModel(Regression, AbsorbedEffects):
    """A fit has its `design` and `recovery`, and one from a file has its `effects` instead."""

    recovery: Recovery

    def __init__(
        self,
        estimator: Estimator,
        observations: Observations,
        solution: Solution,
        counts: Counts,
        design: Design | None,
    ) -> None:
        if design is not None:
            self.design = design
        super().__init__(estimator, observations, solution)
        self.counts, self.absorbed_rank = counts, counts.rank

    @cached_property
    def effects(self) -> Effects:
        return self.recovery.effects

    def level_table(self) -> pd.DataFrame:
        if not self.spec.parsed.absorbed:
            raise LinmodError(
                "this fit has no absorbed factors; they follow the first bar, as in y ~ x | firm"
            )
        return self.effects.table(self.spec)

    def table_rows(self) -> dict[str, float | int | bool | str]:
        return {f"Absorbed: {term.node.label}": True for term in self.spec.parsed.absorbed}

    def bounds(
        self, tests: CoefficientTests, covariance: Covariance, level: float, method: str | None
    ) -> Floats:
        check_option("with absorbed effects or instruments, method", method, (None, "wald"))
        return tests.wald_bounds(level)

    # Rows.

    @property
    def dropped_rows(self) -> Rows | None:
        kept = self.design.kept
        dropped = np.concatenate([kept.singletons, kept.at_limits, kept.separated])
        rows = self.observations.frame("this").rows if len(dropped) else None
        return np.sort(dropped if rows is None else rows.searchsorted(dropped)) if len(dropped) else None

    def _own_frame(self, need: str) -> ModelFrame:
        """The frame without the rows that were dropped. Those of zero weight are still in it."""
        frame, counts = copy.copy(self.observations.frame(need)), self.counts
        rows = frame.n if frame.rows is None else len(frame.rows)
        if rows == self.nobs + counts.singletons + counts.at_limits + counts.separated:
            frame.rows = self.design.kept.rows
        elif (dropped := self.dropped_rows) is not None:
            frame.rows = np.delete(take(np.arange(frame.n), frame.rows), dropped)
        frame.unseen = "nan"
        return frame

    def rows(self, need: str = "this") -> FittedRows:
        frame, partial = self._own_frame(need), self.recovery.partial
        centred = partial.along(partial.estimate, self.design.kept.keys, frame, frame.rows)
        if len(centred) > self.nobs:
            idle = np.flatnonzero(take(frame.weights, frame.rows) == 0)
            others = frame.on_rows(idle if frame.rows is None else frame.rows[idle])
            others.offset = None
            centred[idle] = self.predict_rows(others).eta - partial.centre[-1]
        return self.swept_rows(frame, partial.centre[-1], centred)

    def predict_rows(self, frame: ModelFrame, with_errors: bool = False) -> Predictions:
        if not self.spec.parsed.absorbed:
            return super().predict_rows(frame, with_errors)
        if len(frame.memberships) < len(self.spec.groupings):
            raise LinmodError(
                "this needs a level of each absorbed factor; make the factors terms, as in + factor(g)"
            )
        return AbsorbedPredictions(self.effects, frame, self._uncertainty)

    def _uncertainty(self, at: Keys, new: ModelFrame, rows: Rows) -> Uncertainty:
        """That of the model with dummies.

        A prediction's error has two uncorrelated parts: that of the effects were the coefficients known, and
        the coefficients' own, times what the effects leave of the row's columns.
        """
        if not (self.request.is_default or self.request.is_classical):
            raise LinmodError(
                "absorbed effects have only classical standard errors, and so do predictions that include "
                "them; use with_vcov('classical'), or make the factors terms, as in + factor(g)"
            )
        frame = self.observations.frame("the standard error of a prediction with absorbed effects")
        covariance, effects, kept = self.covariance(), self.effects, self.design.kept
        keys, active = kept.keys, kept.with_singletons
        weights = np.ones(frame.n) if frame.weights is None else frame.weights.copy()
        if not self.family.is_normal:
            eta = effects.along(effects.estimate, keys, frame, active) + effects.centre[-1]
            eta += 0 if frame.offset is None else take(frame.offset, active)
            y = np.ascontiguousarray(take(frame.y, active))
            weights[take(np.arange(frame.n), active)] *= self.family.evaluate("fisher", eta, y)
        variances = np.zeros(len(rows)) + Information(keys, active, weights).spread(at, rows)
        absorber, response = keys.absorber(active), np.zeros(frame.n)
        for coef in covariance.basis.T:
            alone = Direction(coef, np.zeros_like(effects.estimate.effects))
            response[take(np.arange(frame.n), active)] = effects.along(alone, keys, frame, active)
            table = _native.Table(NO_COLUMNS, frame.n, (), (), active, response, weights)
            taken = absorber.least_squares(table)["effects"][:, -1]
            variances += np.square(effects.along(Direction(coef, -taken), at, new, rows))
        return Uncertainty(np.sqrt(variances) * covariance.scale, covariance.df, self.scale)

    def own_predictions(self, target: Target) -> Predictions:
        return self.predict_rows(self._own_frame("predict without newdata"))

    def spans(self, values: Floats) -> bool:
        frame, kept = self.observations.frame("a comparison of fits"), self.design.kept
        spec = with_terms(self.spec, self.spec.terms, self.spec.parsed.has_constant)
        response = np.zeros(frame.n)
        response[slice(None) if kept.rows is None else kept.rows] = values
        absorber = _native.Absorber(kept.keys.engine(kept.rows), kept.counts)
        found = absorber.least_squares(frame.with_spec(spec).table(kept.rows, response, None, None))
        return bool(abs(found["r"][-1, -1]) <= 1e-7 * found["root_weight"] * found["sizes"][-1])

    def projection(self, rows: FittedRows) -> Callable[[Floats], Floats]:
        keys, active = self.design.kept.keys, self.design.kept.rows
        absorber, places = keys.absorber(active), slice(None) if active is None else active
        response, weights = np.zeros((2, keys.n))
        weights[places] = rows.active(rows.working_weights)

        def project(values: Floats) -> Floats:
            response[places] = values
            table = _native.Table(NO_COLUMNS, keys.n, (), (), active, response, weights)
            found = absorber.least_squares(table)
            effects = np.ascontiguousarray(found["effects"][:, -1])
            return found["centre"][-1] + keys.add_effects(table, np.zeros(1), np.empty(0), effects)

        return project

    # Reports.

    def problems(self) -> list[problems.Problem]:
        if self.df_residual <= 0 and self.family.dispersion is None:
            message = f"{self.nobs:,} rows leave no residual degrees of freedom, so errors and tests are NaN"
            return [problems.Problem(RankWarning, message)]
        perfect = self.is_perfect and self.family.dispersion is None
        return problems.degenerate(self.spec, self.parameters.null_space, self.nobs, perfect, False)

    def summary(self, covariance: Covariance) -> AbsorbedSummary:
        fields, counts = self.summary_fields(covariance), self.counts
        if not counts.is_exact:
            fields["notes"].append(
                "The absorbed effects are counted by an upper bound, so the degrees of freedom may be "
                "slightly too few."
            )
        names = (term.node.label for term in self.spec.parsed.absorbed)
        return AbsorbedSummary(
            **fields,
            statistics=self.statistics_under(covariance),
            df_error=covariance.df,
            levels=dict(zip(names, counts.levels, strict=True)),
            singletons=counts.singletons,
            fitted_perfectly=counts.at_limits,
            separated=counts.separated,
        )

    def statistics_under(self, covariance: Covariance) -> dict[str, Any]:
        """Those of `glance`, with any test that they include made under this covariance."""
        return self.statistics
