"""Least squares with absorbed factors."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from linmod import _native
from linmod.design import ModelFrame, Spec
from linmod.design.observations import Observations
from linmod.errors import check_range
from linmod.estimators.absorbed.effects import Direction
from linmod.estimators.absorbed.factors import AllKept, Kept, Ranks
from linmod.estimators.absorbed.model import AbsorbedModel, Counts, recover
from linmod.estimators.absorbed.regression import Design
from linmod.estimators.absorbed.sweep import Sweep, plain_layout, with_terms
from linmod.model import statistics
from linmod.model.abilities import Likelihood
from linmod.model.covariance import Covariance, lengths
from linmod.model.protocol import CoefficientTests, Estimator

if TYPE_CHECKING:
    from typing_extensions import Self

    from linmod._native import Floats, Rows


class Norms(NamedTuple):
    """The roots of three sums of squares, and the sum of the weights' logarithms."""

    residual: float
    within: float
    """What the absorbed effects leave of the response."""
    total: float
    log_weights: float


def sweep_out(frame: ModelFrame, kept: Kept, spec: Spec) -> tuple[Ranks, Sweep]:
    """Drop the singletons, and sweep the factors out of this design's columns and the response."""
    absorber = kept.prune()
    ranks = Ranks(kept.keys.factors, kept.counts, absorber)
    return ranks, Sweep(spec, kept.keys, **absorber.least_squares(frame.with_spec(spec).table(kept.rows)))


class LeastSquaresModel(AbsorbedModel):
    """In one stage or two."""

    norms: Norms

    @classmethod
    @np.errstate(all="ignore")
    def of(
        cls, estimator: Estimator, observations: Observations, frame: ModelFrame, design: Design, own: Rows
    ) -> Self:
        """The regression on the design's columns, with residuals from the `own` ones of its sweep."""
        sweep, kept, r = design.sweep, design.kept, design.sweep.r
        centre = np.append(sweep.centre[own], sweep.centre[-1]) if observations.spec.intercept else None
        check_range(design.mix, "the instruments")
        x = r @ design.mix if design.coordinates is None else design.coordinates
        solution = sweep.solve(x, r[:, -1], len(kept), centre)
        residual = np.zeros(len(r))
        residual[own], residual[-1] = -solution.centred_coef, 1
        model = cls(estimator, observations, solution, Counts.of(design), design)
        alone = _native.Table(
            plain_layout(int(sweep.spec.intercept), True),
            frame.n,
            (),
            (),
            kept.rows,
            frame.y,
            frame.weights,
            frame.offset,
        )
        null, misfit = _native.lm(alone)[1], float(lengths(r @ residual))
        check_range(misfit, "the values or weights")
        if not r[-1, -1] and misfit <= 1e-12 * float(lengths(np.abs(r) @ np.abs(residual))):
            misfit = 0.0
        within = float(lengths(r[int(observations.spec.intercept) :, -1]))
        model.norms = Norms(misfit, within, null["residual_norm"], null["log_weights"])
        estimate = Direction(solution.centred_coef, sweep.effects_of(residual[:, None])[:, 0])
        assert frame.y is not None
        model.recovery = recover(
            design, frame, own, estimate, solution, sweep.centre[-1], frame.y[kept.singletons]
        )
        return model

    @property
    def scale(self) -> float:
        return self.norms.residual / math.sqrt(self.df_residual) if self.df_residual > 0 else math.nan

    @property
    def n_parameters(self) -> int:
        return self.rank + self.absorbed_rank + 1

    @property
    def is_perfect(self) -> bool:
        return self.norms.residual == 0

    @property
    def deviance(self) -> float:
        """The residual sum of squares."""
        return self.norms.residual * self.norms.residual

    @property
    def null_deviance(self) -> float:
        return self.norms.total * self.norms.total

    @property
    def explained(self) -> float:
        """The sum of squares that the coefficients and the effects explain together."""
        return self.null_deviance - self.deviance

    def measure(self) -> dict[str, Any]:
        return self.statistics_under(self.covariance())

    @np.errstate(all="ignore")
    def statistics_under(self, covariance: Covariance) -> dict[str, Any]:
        solution, (residual, within, total, _) = self.parameters, np.array(self.norms)
        # The rows of R that belong to the slopes are orthonormal functions of them.
        r = solution.centred_r[np.flatnonzero(~solution.aliased)[int(self.spec.intercept) :]]
        test = covariance.joint_test(r[:, -1], r[:, :-1] @ covariance.basis)
        statistic = test.chi_squared * test.f_scale / len(r) if len(r) else math.nan
        spared = (
            (self.nobs - self.spec.parsed.has_constant) / self.df_residual
            if self.df_residual > 0
            else math.nan
        )
        return {
            "r_squared": 1 - (residual / total) ** 2,
            "adj_r_squared": 1 - (residual / total) ** 2 * spared,
            **({"within_r_squared": 1 - (residual / within) ** 2} if self.absorbed_rank else {}),
            "sigma": self.scale,
            "statistic": statistic,
            "p_value": statistics.f_test(statistic, len(r), test.df_error),
            "df": len(r),
            **self.criteria(),
            "deviance": self.deviance,
            "df_residual": self.df_residual,
            "nobs": self.nobs,
        }

    def criteria(self) -> dict[str, Any]:
        """The columns of `glance` that depend on the method."""
        return {}


class AbsorbedLinear(LeastSquaresModel, Likelihood):
    """The same fit as with a column for each level."""

    is_least_squares = True

    def with_all_rows(self) -> AbsorbedLinear:
        if not (self.counts.singletons and self.observations.in_memory):
            return self
        frame, kept = self.observations.frame("a comparison of fits"), self.design.kept
        return fit_linear(self.estimator, self.observations, frame, AllKept(kept.keys, kept.with_singletons))

    @property
    def dispersion(self) -> float:
        return self.scale * self.scale or math.nan

    @property
    def estimates_dispersion(self) -> bool:
        return True

    def bounds(
        self, tests: CoefficientTests, covariance: Covariance, level: float, method: str | None
    ) -> Floats:
        # The profile's intervals are Wald's.
        return super().bounds(tests, covariance, level, None if method == "profile" else method)

    def criteria(self) -> dict[str, Any]:
        n, residual = self.nobs, self.norms.residual or math.nan
        loglik = (self.norms.log_weights - n * (math.log(2 * math.pi / n) + 2 * math.log(residual) + 1)) / 2
        return statistics.criteria(loglik, self.n_parameters, n)


def fit_linear(
    estimator: Estimator, observations: Observations, frame: ModelFrame, kept: Kept
) -> AbsorbedLinear:
    """Least squares on the rows that are `kept`, once they are pruned."""
    spec = observations.spec
    ranks, sweep = sweep_out(frame, kept, with_terms(spec, spec.terms, spec.parsed.has_constant))
    p = len(sweep.r) - 1
    return AbsorbedLinear.of(
        estimator, observations, frame, Design(kept, ranks, sweep, np.eye(p + 1, p)), np.arange(p)
    )
