"""Generalised linear models with absorbed factors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from linmod import _native
from linmod.design import ModelFrame, Source
from linmod.design.observations import InMemory, Observations, take
from linmod.errors import LinmodError, SeparationWarning
from linmod.estimators.absorbed.effects import Direction
from linmod.estimators.absorbed.factors import Kept, Ranks
from linmod.estimators.absorbed.model import AbsorbedModel, Counts, recover
from linmod.estimators.absorbed.regression import Design
from linmod.estimators.absorbed.sweep import Sweep, with_terms
from linmod.model import problems
from linmod.model.abilities import Likelihood, require
from linmod.model.covariance import Covariance
from linmod.model.parameters import Solution

if TYPE_CHECKING:
    from linmod._native import Floats, Rows
    from linmod.estimators.absorbed.estimator import AbsorbingGlm
    from linmod.estimators.glm.estimator import GlmEstimator
    from linmod.estimators.glm.model import GlmModel
    from linmod.estimators.glm.outcome import Outcome

_MOST_ROUNDS = 100
# A fit that takes more steps than this may have been on its way to a limit.
_MANY_STEPS = 15


def _without_terms(
    base: GlmEstimator, frame: ModelFrame, rows: Rows | None, intercept: bool, offset: Floats | None
) -> GlmModel:
    """An ordinary fit of no terms to these rows, which have this offset. It keeps nothing of them."""
    y = take(frame.y, rows)
    own = ModelFrame(with_terms(frame.spec, (), intercept), Source(None, len(y)), {})
    own.y, own.weights, own.trials, own.offset = (
        y,
        take(frame.weights, rows),
        take(frame.trials, rows),
        offset,
    )
    model = base.fit(InMemory(own))
    model.observations = Observations(own.spec, 0, "it is part of another fit")
    return model


def _proof_of_separation(
    base: GlmEstimator, frame: ModelFrame, kept: Kept, absorber: _native.Absorber, eta: Floats
) -> list[dict[str, Any]] | None:
    """The engine's sweep and fit, if they prove that some rows which `eta` fits perfectly are separated.

    The weights of such rows can fall out of the solver's sight before the other rows have settled. A proof
    rests only on which responses are at a limit, so it is sought with a constant for all the others.
    """
    y = take(frame.y, kept.rows)
    perfect = np.abs(y - base.family.evaluate("mean", eta)) < 1e-6 * y.mean()
    if not perfect.any():
        return None
    response = np.zeros(frame.n)
    response[take(np.arange(frame.n), kept.rows)] = np.where(perfect, y, y.mean())
    both = absorber.glm(frame.table(kept.rows, response, None, None), base.family.model, None, base.max_iter)
    return both if both[1]["separated"] else None


def _maximise(
    base: GlmEstimator, frame: ModelFrame, kept: Kept, absorber: _native.Absorber
) -> tuple[dict[str, Any], dict[str, Any], GlmModel | None]:
    """The engine's sweep and fit and, unless some rows are separated, the model of its `means`."""
    table, family, eta, iterations = frame.table(kept.rows), base.family, None, 0
    for _ in range(_MOST_ROUNDS):
        sweep, found = absorber.glm(table, family.model, eta, base.max_iter)
        if not found["separated"] and (found["iterations"] > _MANY_STEPS or not found["converged"]):
            sweep, found = _proof_of_separation(base, frame, kept, absorber, found["eta"]) or (sweep, found)
        eta, found["iterations"] = found["eta"], (iterations := iterations + found["iterations"])
        if found["separated"]:
            return sweep, found, None
        if not found["converged"]:
            break
        means = _without_terms(base, frame, kept.rows, False, eta)
        # Theta and the means are orthogonal, so taking them in turn converges quickly.
        theta = means.nuisance.get("theta")
        if theta is None or abs(math.log(theta / family.model[1])) < 1e-9 * (1 + math.sqrt(theta)):
            return sweep, found, means
        family = means.family
    raise LinmodError(
        f"the fit did not converge in {iterations} iterations. Under the {family.link} link the "
        "likelihood may have "
        "no maximum, or have it where some level's mean is at the edge of its range; try another link, "
        "or raise max_iter="
    )


def fit_generalised(
    estimator: AbsorbingGlm, observations: Observations, frame: ModelFrame, kept: Kept
) -> AbsorbedGlm:
    """Maximum likelihood on the rows that are `kept`, once they are pruned and any separated ones are
    dropped.
    """
    spec, base = observations.spec, estimator.base
    swept = frame.with_spec(with_terms(spec, spec.terms, spec.parsed.has_constant))
    means, first, stand_ins = None, None, np.zeros(len(spec.names))
    while means is None:
        try:
            absorber = kept.prune(base.family.model, frame.y)
        except _native.ResponseError as error:
            raise observations.response_error(base.family, error) from None
        ranks = Ranks(kept.keys.factors, kept.counts, absorber)
        parts, found, means = _maximise(base, swept, kept, absorber)
        sweep, p = Sweep(swept.spec, kept.keys, **parts), len(spec.names)
        solution = sweep.solve(sweep.r[:, :-1], sweep.r[:, :-1] @ found["coef"], len(kept))
        first = first or solution
        if means is None:
            stand_ins = np.where(solution.aliased, stand_ins, solution.coef)
            kept.separate(found["separated"])
    assert first is not None
    null = _without_terms(
        base.at_maximum(means.family),
        frame,
        kept.rows,
        spec.parsed.has_constant,
        take(frame.offset, kept.rows),
    )
    means.outcome = replace(means.outcome, null_deviance=null.deviance, iterations=found["iterations"])
    design = Design(kept, ranks, sweep, np.eye(p + 1, p))
    assert frame.y is not None
    fitted = means.family.apply_link(frame.y[kept.singletons])
    recovery = recover(
        design, frame, np.arange(p), Direction(found["coef"], found["effects"]), solution, 0.0, fitted
    )
    if (freed := solution.aliased & ~first.aliased).any():
        _mark_separated(solution, freed, stand_ins)
    model = AbsorbedGlm(estimator, observations, solution, Counts.of(design), design)
    model.recovery = recovery
    return model.with_means(means)


def _mark_separated(solution: Solution, freed: Any, stand_ins: Floats) -> None:
    """Columns that only separated rows determined are infinite, rather than aliased."""
    own = freed[solution.aliased]
    solution.divergent, solution.null_space = solution.null_space[:, own], solution.null_space[:, ~own]
    solution.aliased, solution.rank = solution.aliased & ~freed, solution.rank + int(freed.sum())
    change = solution.divergent @ (stand_ins[freed] / solution.divergent[freed].diagonal())
    solution.coef, solution.centred_coef = (
        solution.coef + change,
        solution.centred_coef + solution.centred(change[:, None])[:, 0],
    )


class AbsorbedGlm(AbsorbedModel, Likelihood):
    """Its statistics are those of `means`, a fit with no terms whose offset is this one's linear
    predictor.
    """

    estimator: AbsorbingGlm
    means: GlmModel

    def with_means(self, means: GlmModel) -> AbsorbedGlm:
        self.means, self.family = means, means.family
        return self

    @property
    def outcome(self) -> Outcome:
        return self.means.outcome

    @property
    def iterations(self) -> int:
        return self.means.iterations

    @property
    def df_residual(self) -> int:
        return super().df_residual + self.parameters.divergent.shape[1]  # their rows are gone too

    def counted_parameters(self, clusters: Sequence[Rows]) -> int:
        return super().counted_parameters(clusters) - self.parameters.divergent.shape[1]

    @property
    def scale(self) -> float:
        return math.sqrt(self.family.dispersion or self.outcome.dispersion(self.family, self.df_residual))

    @property
    def dispersion(self) -> float:
        return self.scale * self.scale or math.nan

    @property
    def estimates_dispersion(self) -> bool:
        return self.family.dispersion is None

    @property
    def test_df(self) -> float:
        return self.df_residual if self.estimates_dispersion else math.inf

    @property
    def robust_df(self) -> float:
        return math.inf

    @property
    def is_perfect(self) -> bool:
        return self.means.is_perfect

    @property
    def n_parameters(self) -> int:
        return self.nobs - self.df_residual + self.estimator.family.extra_parameters

    @property
    def deviance(self) -> float:
        return self.means.deviance

    @property
    def null_deviance(self) -> float:
        return self.means.null_deviance

    @property
    def nuisance(self) -> dict[str, float]:
        return self.means.nuisance

    def nested(self, observations: Observations) -> Likelihood:
        estimator = type(self.estimator)(self.estimator.base.at_maximum(self.family))
        return require(estimator.fit(observations), Likelihood, "a nested fit")

    def tests_jointly_by_f(self, covariance: Covariance) -> bool:
        return self.means.tests_jointly_by_f(covariance)

    def measure(self) -> dict[str, Any]:
        rank, constant = self.nobs - self.df_residual, self.spec.parsed.has_constant
        return self.outcome.measure(self.estimator.family, self.nobs, rank, constant, True)

    def problems(self) -> list[problems.Problem]:
        found = problems.separation(self.spec, self.family, self.parameters.divergent)
        if count := self.counts.separated:
            dropped = (
                f"{count:,} row{'s are' if count > 1 else ' is'} fitted perfectly in the limit, and dropped"
            )
            alone = problems.Problem(
                SeparationWarning, f"separation through the absorbed factors: {dropped}", noted=True
            )
            advice = f"The values shown only stand for infinite ones, and have no tests; {dropped}."
            found = [found[0]._replace(advice=advice) if found else alone]
        return found + self.outcome.problems(self.spec, self.family, np.empty((0, 0))) + super().problems()

    def statistics_under(self, covariance: Covariance) -> dict[str, Any]:
        return self.statistics | {"family": self.family.r_name, "iterations": self.iterations}
