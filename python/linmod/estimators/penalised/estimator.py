"""A penalty with its settings: the path or the fit that it gives some rows, and its saved form."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from linmod import _native, families
from linmod.design import ModelFrame
from linmod.design.observations import InMemory, Observations
from linmod.design.record import each, typed
from linmod.errors import LinmodError, check_option
from linmod.estimators.penalised import engine, penalty, relearning
from linmod.estimators.penalised.engine import Settings, Solutions
from linmod.estimators.penalised.folds import NO_FOLDS, Folds
from linmod.estimators.penalised.model import Outcome, PenalisedModel
from linmod.families import Family
from linmod.model.abilities import Record
from linmod.model.parameters import Parameters
from linmod.saving import values

if TYPE_CHECKING:
    from linmod._native import Floats

# Separation is looked for among up to this many free columns.
_MOST_FREE = 1000
# The formula of more terms would be too long to read back.
_MOST_SAVED = 200_000


class PenalisedEstimator(Record):
    """`lam` is None for a whole path, and for groups that each have their own."""

    name = "elastic_net"
    options = ("family", "link", "l1_ratio", "lam", "penalty_factor", "standardize")
    has_covariance, shrinks_levels = False, True

    def __init__(
        self,
        family: Family,
        l1_ratio: float,
        lam: float | None = None,
        penalty_factor: Any = None,
        standardize: bool = True,
    ) -> None:
        if not family.is_normal:
            penalty.check_convex(family)
        if standardize is not True:
            check_option(
                "standardize",
                bool(standardize) if type(standardize) is np.bool_ else standardize,
                (True, False),
            )
        self.family, self.l1_ratio = family, penalty.check_number("l1_ratio", l1_ratio, 1)
        self.lam = None if lam is None else penalty.check_number("lambda", lam)
        self.penalty_factor, self.standardize = penalty.read_factors(penalty_factor), bool(standardize)

    def changed(self, **options: Any) -> PenalisedEstimator:
        family = families.resolve(options.get("family", self.family), options.get("link"))
        others = {name: options.get(name, getattr(self, name)) for name in self.options[2:]}
        return PenalisedEstimator(family, **others)

    @property
    def free_terms(self) -> frozenset[frozenset[str]]:
        """The variables of each term that is not penalised, as a design takes them."""
        return frozenset(
            penalty.variables_of(term) for term, factor in self.penalty_factor.items() if not factor
        )

    @property
    def arguments(self) -> list[str]:
        shown = [f"family = {self.family!r}"] * (not self.family.is_normal) + [
            f"l1_ratio = {self.l1_ratio:g}"
        ]
        shown += [] if self.lam is None else [f"lambda = {self.lam:.4g}"]
        return shown + ["standardize = False"] * (not self.standardize)

    def for_engine(self, factors: Floats, intercept: bool, lambdas: Floats | None, folds: Folds) -> Settings:
        """These settings, for columns with these penalty factors."""
        return Settings(intercept, self.l1_ratio, self.standardize, factors, lambdas, folds.size)

    def solve(
        self,
        observations: Observations,
        lambdas: Floats | None,
        folds: Folds = NO_FOLDS,
        classes: int | None = None,
    ) -> Solutions:
        """The fits at these lambdas, or at the default ones."""
        spec = observations.spec
        if (
            folds.size
            and isinstance(observations, InMemory)
            and not observations.is_share
            and relearning.learns(spec)
        ):
            solve = partial(self.solve, classes=classes)
            return relearning.cross_validate(
                observations, self.family, folds, solve, solve(observations, lambdas)
            )
        factors = penalty.column_factors(spec, self.penalty_factor)
        settings = self.for_engine(factors, spec.intercept, lambdas, folds)
        return engine.solve(observations, self.family, settings, folds, classes)

    def separated(self, observations: Observations, lam: float) -> tuple[str, ...]:
        """The coefficients that are infinite. Only those without a penalty can be, so `glm` finds them."""
        if self.family.is_normal or (lam and all(self.penalty_factor.values())):
            return ()
        spec, free = observations.spec, self.free_terms
        kept = [term.label for term in spec.terms if not lam or frozenset(term.variables) in free]
        if not kept or len((spec := spec.keep_terms(kept, recode=False)).names) > _MOST_FREE:
            return ()
        table, remote = observations.with_spec(spec).engine("fitting")
        divergent = _native.glm(table, self.family.engine_options(False, None, 200), remote)[0]["divergent"]
        return tuple(spec.names[j] for j in np.flatnonzero(divergent.any(axis=1)))

    def model(
        self, observations: Observations, solutions: Solutions, place: int, separated: tuple[str, ...]
    ) -> PenalisedModel:
        """The fit at one of a path's lambdas."""
        parameters = Parameters.of(solutions.coef(place), solutions.nobs)
        parameters.centre[:-1], parameters.centred_coef = (
            solutions.centre,
            solutions.centred_coef[place].copy(),
        )
        deviance, converged = float(solutions.deviance[place]), bool(solutions.converged[place])
        outcome = Outcome(deviance, solutions.null_deviance, converged, solutions.steps, separated)
        own = self.changed(lam=solutions.lambdas[place].item())
        return PenalisedModel(own, observations, parameters, outcome)

    def fit(self, observations: Observations) -> PenalisedModel:
        lam = penalty.check_number("lambda", self.lam)
        return self.model(
            observations, self.solve(observations, np.array([lam])), 0, self.separated(observations, lam)
        )

    def check_new_levels(self, frame: ModelFrame) -> None:
        """Refuse a new level in a term that is not penalised, where the effect 0 is only the reference's."""
        for label in frame.new_levels or ():
            if any(label in term for term in self.free_terms):
                raise LinmodError(
                    f"{label} has a level that the fit has not seen, and is not penalised, so its levels "
                    "have no mean for unseen='mean' to give; unseen='nan' predicts NaN for such rows"
                )

    # Saving.

    def settings(self) -> dict[str, Any]:
        return {
            **values.write_family(self.family),
            **{name: getattr(self, name) for name in self.options[2:]},
        }

    @classmethod
    def from_settings(cls, settings: dict[str, Any]) -> PenalisedEstimator:
        return cls(values.read_family(settings), **{name: settings[name] for name in cls.options[2:]})

    def write(self, model: PenalisedModel) -> dict[str, Any]:
        if len(model.spec.terms) > _MOST_SAVED:
            raise LinmodError(f"a saved model may have {_MOST_SAVED:,} terms; refit with the selected ones")
        parameters, outcome = model.parameters, model.outcome
        return {
            "lambda": model.estimator.lam,
            **{
                name: values.write_vector(getattr(parameters, name))
                for name in ("coef", "centre", "centred_coef")
            },
            **{name: values.write_number(getattr(outcome, name)) for name in ("deviance", "null_deviance")},
            "converged": outcome.converged,
            "iterations": outcome.iterations,
            "separated": list(outcome.separated),
        }

    def read(self, record: dict[str, Any], observations: Observations, nobs: int) -> PenalisedModel:
        p = len(observations.spec.names)
        parameters = Parameters.of(values.read_vector(record["coef"], p), nobs)
        parameters.centre = values.read_vector(record["centre"], p + 1)
        parameters.centred_coef = values.read_vector(record["centred_coef"], p)
        outcome = Outcome(
            values.read_number(record["deviance"]),
            values.read_number(record["null_deviance"]),
            typed(record["converged"], bool),
            values.read_count(record["iterations"]),
            each(record["separated"], str),
        )
        return PenalisedModel(
            self.changed(lam=values.read_number(record["lambda"])), observations, parameters, outcome
        )
