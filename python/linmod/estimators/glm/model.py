"""A fitted generalised linear model: its statistics, profile intervals and summary."""

from __future__ import annotations

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from linmod import _native, families
from linmod.design.observations import Observations
from linmod.estimators.glm.outcome import Outcome
from linmod.estimators.glm.summary import GlmSummary
from linmod.model import problems, statistics
from linmod.model.abilities import Deviances
from linmod.model.covariance import Covariance
from linmod.model.parameters import Solution
from linmod.model.protocol import CoefficientTests

if TYPE_CHECKING:
    from linmod._native import Floats
    from linmod.estimators.glm.estimator import GlmEstimator


class GlmModel(Deviances):
    """Its `family` has the estimated theta in it, where the estimator's has none."""

    estimator: GlmEstimator

    def __init__(
        self, estimator: GlmEstimator, observations: Observations, solution: Solution, outcome: Outcome
    ) -> None:
        super().__init__(estimator, observations, solution)
        self.outcome, self.converged = outcome, outcome.status != "not converged"
        if not math.isnan(outcome.theta):
            self.family = families.NegativeBinomial(
                outcome.theta, self.family.link, dispersion=self.family.dispersion
            )

    @cached_property
    def scale(self) -> float:
        return math.sqrt(self.family.dispersion or self.outcome.dispersion(self.family, self.df_residual))

    @property
    def iterations(self) -> int:
        """The number of steps taken on the whole data."""
        return int(self.outcome.iterations)

    @property
    def robust_df(self) -> float:
        return math.inf

    @property
    def is_perfect(self) -> bool:
        return self.outcome.deviance == 0

    @property
    def n_parameters(self) -> int:
        return self.rank + self.estimator.family.extra_parameters

    @property
    def deviance(self) -> float:
        return self.outcome.deviance

    @property
    def null_deviance(self) -> float:
        return self.outcome.null_deviance

    @property
    def pearson(self) -> float:
        return self.outcome.pearson

    @property
    def nuisance(self) -> dict[str, float]:
        return {} if math.isnan(self.outcome.theta) else {"theta": self.outcome.theta}

    def tests_jointly_by_f(self, covariance: Covariance) -> bool:
        return math.isfinite(covariance.df) and not covariance.is_classical  # as in R's car

    def nested(self, observations: Observations) -> GlmModel:
        return self.estimator.at_maximum(self.family).fit(observations)

    def at_maximum(self) -> GlmModel:
        return self.nested(self.observations) if self.estimator.firth else self

    def measure(self) -> dict[str, Any]:
        return self.outcome.measure(
            self.estimator.family, self.nobs, self.rank, self.spec.intercept, self.converged
        )

    def bounds(
        self, tests: CoefficientTests, covariance: Covariance, level: float, method: str | None
    ) -> Floats:
        solution, estimator, robust = self.parameters, self.estimator, not covariance.is_classical
        if not (estimator.profiles(method, robust) and self.scale > 0) or solution.without_estimate.all():
            return tests._replace(df=estimator.interval_df(tests.df, robust)).wald_bounds(level)
        problems.check_profile(self.converged)
        table, remote = self.observations.engine("a profile interval (unlike method='wald')")
        columns, bounds = np.flatnonzero(~solution.without_estimate), np.full((len(solution.coef), 2), np.nan)
        bounds[columns] = _native.profile(
            table,
            self.family.model,
            coef=solution.coef,
            aliased=solution.aliased,
            separated=solution.separated,
            deviance=self.deviance,
            columns=columns.tolist(),
            rise=self.statistics["dispersion"] * statistics.critical_value(level, math.inf) ** 2,
            remote=remote,
        )
        problems.warn_of_lost_bounds(self.names, bounds, columns)
        return bounds

    def problems(self) -> list[problems.Problem]:
        outcome, solution = self.outcome, self.parameters
        found = outcome.problems(self.spec, self.family, solution.divergent)
        perfect = outcome.leaves_no_variance(self.family, self.df_residual)
        if perfect or solution.null_space.size:
            constant = outcome.null_deviance == 0 and not self.spec.has_offset
            found += problems.degenerate(self.spec, solution.null_space, self.nobs, perfect, constant)
        return found

    def summary(self, covariance: Covariance) -> GlmSummary:
        shown = ("dispersion", "null_deviance", "df_null", "deviance", "aic", "loglik")
        return GlmSummary(
            **self.summary_fields(covariance),
            **{name: self.statistics[name] for name in shown},
            family=self.family.r_name,
            iterations=self.iterations,
            theta=self.nuisance.get("theta"),
            theta_se=self.outcome.theta_se,
        )
