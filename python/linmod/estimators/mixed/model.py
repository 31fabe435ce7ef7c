"""What a linear and a generalised mixed model share: the random effects, their variances, and their rows."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterator, Set
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from linmod.design import ModelFrame
from linmod.design.observations import Observations
from linmod.errors import ConvergenceWarning, LinmodError, check_option
from linmod.estimators.mixed.fitting.identification import confounded
from linmod.estimators.mixed.fitting.terms import RandomTerms
from linmod.estimators.mixed.prediction import (
    MixedPredictions,
    PopulationPredictions,
    RowPredictor,
    row_directions,
)
from linmod.estimators.mixed.reports import tables
from linmod.estimators.mixed.reports.summary import MixedSummary, summarise
from linmod.estimators.mixed.simulation import NewEffects
from linmod.estimators.mixed.uncertainty import comparison
from linmod.estimators.mixed.uncertainty.surface import Surface
from linmod.model import problems, statistics
from linmod.model.abilities import LevelEffects, RandomEffects, Simpler
from linmod.model.covariance import Covariance
from linmod.model.parameters import Parameters
from linmod.model.prediction import ModelPredictions
from linmod.model.protocol import CoefficientTests, Estimator, WithoutEstimates
from linmod.model.rows import FittedRows, fitted_rows

if TYPE_CHECKING:
    from collections.abc import Callable

    from linmod._native import Floats, Products
    from linmod.estimators.mixed.estimator import MixedEstimator


@dataclass(eq=False, kw_only=True)
class Effects:
    """The random part of a fit. An array for a grouping ends with an axis of effects and one of levels.

    Effects are those of the standard columns of `terms`.
    """

    terms: RandomTerms
    products: Products
    """The cross-products, under a generalised model's weights at the modes."""
    roots: list[Floats]
    """For each block, a root of its covariance over `unit` squared. A missing direction is a zero column."""
    unit: float
    """In the linear predictor's units."""
    modes: list[Floats]
    """For each grouping, the conditional modes, in the linear predictor's units."""
    shifts: list[Floats]
    """For each grouping, how far the modes fall for a unit rise in each centred coefficient."""
    criterion: float
    """Minus twice the log-likelihood, or the restricted one."""
    converged: bool
    fixed_spread: float
    """The standard deviation, over the rows, of the fixed part of the linear predictor."""

    @property
    def spread(self) -> float:
        """The standard deviation of a row's effects, as Johnson's (2014) mean over the rows."""
        return self.unit * math.sqrt(sum(float(np.vdot(root, root)) for root in self.roots))

    @cached_property
    def conditional(self) -> list[Floats]:
        """For each grouping, the covariance of each level's effects given the data, over `unit` squared."""
        return self.products.conditional(self.roots)


class MixedModel(RandomEffects):
    """Its parameters are the fixed effects."""

    estimator: MixedEstimator
    tests_terms_by_wald = True
    saved_quartiles: Floats | None = None

    def __init__(
        self, estimator: Estimator, observations: Observations, parameters: Parameters, effects: Effects
    ) -> None:
        super().__init__(estimator, observations, parameters)
        self.effects, self.converged = effects, effects.converged

    @property
    @abstractmethod
    def plain_covariance(self) -> Covariance:
        """The fixed effects' covariance without any small-sample adjustment."""

    @property
    @abstractmethod
    def residual_spread(self) -> float:
        """The standard deviation of a typical row about its group, on the linear predictor's scale."""

    @abstractmethod
    def surface(self) -> Surface:
        """The criterion that the fit minimised."""

    @abstractmethod
    def profile_bounds(self, level: float) -> Floats:
        """The fixed effects' intervals from the profile likelihood."""

    def bounds(
        self, tests: CoefficientTests, covariance: Covariance, level: float, method: str | None
    ) -> Floats:
        if method == "boot":
            raise LinmodError("for a bootstrap's intervals, use fit.bootstrap(1000, seed=1).confint()")
        check_option("method", method, (None, "profile", "wald"))
        if method != "profile":
            return tests.wald_bounds(level)
        if not covariance.is_classical:
            raise LinmodError("a covariance other than the model's own has only method='wald' intervals")
        return self.profile_bounds(level)

    @abstractmethod
    def criterion_under(self, terms: RandomTerms) -> tuple[float, bool]:
        """The least criterion with other random terms on the same rows, and whether it was reached."""

    def simpler_models(self) -> Iterator[Simpler]:
        own = self.effects.terms
        self.observations.engine("a test of the random terms")  # refuses a fit that has no rows
        for label, terms in comparison.simpler_terms(self.spec, own):
            found = (
                self.criterion_under(terms) if terms.groupings else (self.criterion_without_groups(), True)
            )
            yield Simpler(label, own.n_parameters - terms.n_parameters, *found)

    def variance_labels(self) -> Set[Any]:
        return comparison.variance_labels(self.spec, self.effects.terms)

    def covariance_products(self, values: Floats) -> Floats:
        return comparison.covariance_products(self.observations, self.effects.terms, values)

    @property
    def n_parameters(self) -> int:
        return self.rank + self.effects.terms.n_parameters + self.estimator.family.extra_parameters

    @property
    def df_residual(self) -> int:
        return self.nobs - self.n_parameters

    @property
    def deviance(self) -> float:
        return self.effects.criterion

    @cached_property
    def singular_terms(self) -> list[str]:
        """The terms that have a variance of zero, or effects that are perfectly correlated."""
        effects, random = self.effects, self.spec.parsed.random
        blocks = zip(effects.terms.blocks, effects.roots, strict=True)
        parts = {block.part for (_, _, block), root in blocks if not root[:, -1].any()}
        return [random[part].label for part in sorted(parts)]

    def singularities(self) -> list[str]:
        return tables.singularities(self)

    def level_effects(self) -> list[LevelEffects]:
        return tables.level_effects(self)

    def group_counts(self) -> dict[str, int]:
        groupings = sorted(self.effects.terms.groupings, key=lambda one: (-one.levels, one.place))
        return {self.spec.groupings[one.place].label: one.levels for one in groupings}

    def fixed_directions(self, rows: FittedRows) -> tuple[Floats, Floats]:
        basis, factors = self.plain_covariance.basis, self.effects.terms.factors(rows.frame, rows.positions)
        return basis, row_directions(self, basis, rows.frame.table(rows.positions), factors)

    @property
    def scaled_deviance(self) -> float:
        return self.nobs - self.estimator.reml * self.rank

    def table_rows(self) -> dict[str, float | int | bool | str]:
        return tables.table_rows(self)

    def summary(self, covariance: Covariance) -> MixedSummary:
        return summarise(self, covariance)

    def measure(self) -> dict[str, Any]:
        effects, between = self.effects, self.effects.spread
        random = math.hypot(between, self.residual_spread)
        total = math.hypot(effects.fixed_spread, random)
        return {
            "sigma": self.scale,
            **statistics.criteria(-effects.criterion / 2, self.n_parameters, self.nobs),
            "deviance": effects.criterion,
            "df_residual": self.df_residual,
            "nobs": self.nobs,
            "icc": (between / random) ** 2,
            "r_squared_marginal": (effects.fixed_spread / total) ** 2,
            "r_squared_conditional": (math.hypot(effects.fixed_spread, between) / total) ** 2,
            "singular": bool(self.singular_terms),
            "converged": self.converged,
        }

    def problems(self) -> list[problems.Problem]:
        found = super().problems() + confounded(self.spec, self.effects.terms, self.effects.products)
        if not self.converged:
            message = "the fit did not reach a maximum of the likelihood, so its estimates are not reliable"
            advice = "There may be none, as when the groups alone predict the response exactly."
            found.append(problems.Problem(ConvergenceWarning, message, advice, noted=True))
        return found

    def rows(self, need: str = "this") -> FittedRows:
        frame = self.observations.frame(need)
        return fitted_rows(frame, self.observations.active, RowPredictor(self, frame), False, self.family)

    def predictor_draws(self, rows: FittedRows, conditional: bool) -> Callable[[np.random.Generator], Floats]:
        return super().predictor_draws(rows, conditional) if conditional else NewEffects(self, rows)

    def residual_quartiles(self) -> Floats | None:
        """Those of the Pearson residuals over `scale`, if the rows are at hand or were when it was saved."""
        if not self.observations.in_memory:
            return self.saved_quartiles
        rows = self.rows("summary")
        return statistics.quartiles(rows.active(rows.pearson_residuals)) / self.scale

    def predict_rows(self, frame: ModelFrame, with_errors: bool = False) -> ModelPredictions:
        return (MixedPredictions if frame.memberships else PopulationPredictions)(self, frame)


class WithoutEffects(WithoutEstimates):
    """What stands for the mixed model of a group that has none."""

    singular_terms = ()

    @property
    def effects(self) -> Effects:
        raise LinmodError(f"there are no random effects, as {self.observations.why_absent}")

    def measure(self) -> dict[str, Any]:
        return {"nobs": self.nobs, "icc": math.nan, "singular": False, "converged": False}
