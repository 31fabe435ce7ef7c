"""The fit at one lambda: its statistics, its predictions, and why it has no tests."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from linmod.data.text import listing
from linmod.design import ModelFrame
from linmod.design.observations import Observations, take
from linmod.errors import ConvergenceWarning, LinmodError, SeparationWarning
from linmod.estimators.penalised import penalty
from linmod.model.parameters import Parameters
from linmod.model.prediction import ModelPredictions, Predictions
from linmod.model.problems import Problem
from linmod.model.protocol import OWN, Model, Request

if TYPE_CHECKING:
    from linmod._native import Floats
    from linmod.estimators.penalised.estimator import PenalisedEstimator
    from linmod.families import Family
    from linmod.model.rows import FittedRows


class Outcome(NamedTuple):
    """What a fit finds besides the coefficients."""

    deviance: float
    null_deviance: float
    converged: bool
    iterations: int
    separated: tuple[str, ...]


def unconverged(what: str, family: Family) -> Problem:
    """The problem of a fit that stopped before it met the optimality conditions."""
    advice = "With so little penalty, the columns may be too nearly dependent or the estimates infinite."
    if penalty.has_edge(family):
        advice = f"Under the {family.link} link, the minimum may put some mean at the edge of its range."
    return Problem(
        ConvergenceWarning, f"{what} did not converge, so the estimates are not reliable", advice, True
    )


def separation(names: tuple[str, ...]) -> list[Problem]:
    """The problem of these infinite coefficients, if there are any."""
    if not names:
        return []
    message = f"separation: no penalty keeps {listing(names, 10)} finite"
    return [Problem(SeparationWarning, message, "The values shown only stand for infinite ones.", True)]


class PenalisedModel(Model):
    """Its `rank` counts the coefficients that are not zero."""

    estimator: PenalisedEstimator

    def __init__(
        self,
        estimator: PenalisedEstimator,
        observations: Observations,
        parameters: Parameters,
        outcome: Outcome,
    ) -> None:
        super().__init__(estimator, observations, parameters)
        self.outcome, self.converged = outcome, outcome.converged
        parameters.rank = int(np.count_nonzero(parameters.coef))
        if self.spec.groupings:  # the folds of lazy data, which are no part of the model
            self.spec = replace(self.spec, parsed=replace(self.spec.parsed, groupings=()), groupings=())

    def classical_covariance(self) -> NoReturn:
        raise LinmodError(
            "a penalised fit has no standard errors, tests or intervals: the penalty biases its estimates "
            "and chooses its terms from the same data, so the usual ones would not hold. For inference, fit "
            "the chosen terms to other rows with lm or glm"
        )

    def covariance(self, request: Request = OWN) -> NoReturn:
        self.classical_covariance()

    def measure(self) -> dict[str, Any]:
        deviance, null = self.outcome[:2]
        return {
            "lambda": self.estimator.lam,
            "l1_ratio": self.estimator.l1_ratio,
            "nonzero": np.count_nonzero(self.parameters.coef[self.spec.intercept :]),
            "deviance": deviance,
            "null_deviance": null,
            "explained": 1 - deviance / null if null else np.nan,
            "nobs": self.nobs,
            "converged": self.converged,
        }

    def problems(self) -> list[Problem]:
        return separation(self.outcome.separated) or [unconverged("the fit", self.family)] * (
            not self.converged
        )

    def refit(self, observations: Observations, **options: Any) -> PenalisedModel:
        if "penalty_factor" not in options and (factors := self.estimator.penalty_factor):
            kept = penalty.columns_named(observations.spec, factors)
            options["penalty_factor"] = {name: factors[name] for name in kept}
        estimator = self.estimator.changed(**options)
        if estimator.free_terms != self.estimator.free_terms:  # which are coded differently
            observations = observations.rebuild(observations.spec.parsed, free_terms=estimator.free_terms)
        return estimator.fit(observations)

    def predictor_draws(self, rows: FittedRows, conditional: bool) -> Callable[[np.random.Generator], Floats]:
        if self.family.dispersion is None:
            raise LinmodError("simulate needs the dispersion, which a penalised fit does not estimate")
        return super().predictor_draws(rows, conditional)

    def predict_rows(self, frame: ModelFrame, with_errors: bool = False) -> Predictions:
        found = ModelPredictions(self, frame)
        if frame.new_levels:
            self.estimator.check_new_levels(frame)
            without_new_levels(frame, self.parameters.centre, self.parameters.centred_coef, found.eta)
        return found


def without_new_levels(frame: ModelFrame, centre: Floats, coef: Floats, eta: Floats) -> None:
    """Set the linear predictor of the rows that have a new level, whose terms then have the effect 0."""
    assert frame.new_levels is not None
    spec, labels = frame.spec, list(frame.new_levels)
    marks = np.column_stack([take(frame.new_levels[label], frame.rows) for label in labels])
    places, known = np.flatnonzero(marks.any(axis=1)), frame.with_spec(spec)
    # Any level will do, since its coefficients are left out.
    stand_ins = {label: [np.where(new, 0, frame.arrays[label][0])] for label, new in frame.new_levels.items()}
    known.replace_arrays({**frame.arrays, **stand_ins})
    patterns, which = np.unique(marks[places], axis=0, return_inverse=True)
    for k, pattern in enumerate(patterns):
        new = {label for label, is_new in zip(labels, pattern, strict=True) if is_new}
        kept = np.array([True, *(new.isdisjoint(term.variables) for term in spec.terms)])[list(spec.assign)]
        own = places[which.ravel() == k]
        rows = own if frame.rows is None else frame.rows[own]
        eta[own] = known.table(rows).multiply(centre, (coef * kept)[:, None])[:, 0]
        eta[own] += (0 if frame.offset is None else frame.offset[rows]) - centre[:-1][~kept] @ coef[~kept]
