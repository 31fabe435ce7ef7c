"""A fitted zero-inflated or hurdle model."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from linmod.design import ModelFrame, Spec
from linmod.design.observations import take
from linmod.errors import ConvergenceWarning, LinmodError
from linmod.estimators.counts import distributions
from linmod.estimators.counts.summary import CountSummary
from linmod.estimators.joint import JointModel, Quantity
from linmod.inference.effects.limits import FAR, LARGE, HasMargins, Margins, Signs, pushed
from linmod.model import problems, statistics
from linmod.model.covariance import Covariance
from linmod.model.parameters import Mask
from linmod.model.problems import Problem

if TYPE_CHECKING:
    from linmod._native import Floats
    from linmod.estimators.counts.estimator import CountEstimator

MAX_COUNTS = 10_000


def _counts(at: Any, largest: float) -> list[int]:
    """Those whose probabilities are wanted."""
    if at is None and largest >= MAX_COUNTS:
        raise LinmodError("the counts are too large for a column each; list those that are wanted with at=")
    given = np.arange(largest + 1) if at is None else np.atleast_1d(at)
    valid = given.ndim == 1 and 0 < len(given) <= MAX_COUNTS and given.dtype.kind in "iuf"
    if not (valid and ((given >= 0) & (given < 2**53) & (given == np.floor(given))).all()):
        raise LinmodError(f"at= must be from 1 to {MAX_COUNTS:,} counts, which are whole numbers from 0 up")
    return list(dict.fromkeys(map(int, given.tolist())))


class _Parts(Margins):
    """The two parts' predictors. A row that either makes surely zero needs nothing of the other."""

    def __init__(self, hurdle: bool, both: bool, logarithmic: bool) -> None:
        super().__init__()
        self.hurdle, self.both, self.logarithmic = hurdle, both, logarithmic

    def required(self, eta: Floats, y: Floats, moved: Mask) -> Iterator[Floats]:
        count, zero = np.eye(2)[:, :, None]
        if self.hurdle:
            return iter([-count * (y > 0), zero * np.where(y > 0, 1, -1)])
        # Either part can explain a zero, so a mean of one part alone cannot count on the fit's choice.
        absent, extra = (y == 0) & (eta[0] < -LARGE), (y == 0) & (eta[1] > LARGE)
        if not self.both:
            absent, extra = absent & ~moved[1], extra & ~moved[0]
        return iter([-count * absent, -zero * (y > 0), zero * extra])

    def settled(self, eta: Floats, signs: Signs) -> Floats:
        if not self.both:
            return super().settled(eta, signs)
        sides, all_zero = np.array([signs(own) for own in np.eye(2)[:, :, None]]), -1 if self.hurdle else 1
        if self.logarithmic:  # the mean vanishes with theta, and their stand-ins keep the ratio
            sides[0, sides[0] < 0] = 0
        eta = pushed(eta, sides)
        eta[:, (sides[1] == all_zero) & (sides[0] != 0)] = np.array([[0], [all_zero * FAR]])
        if not self.hurdle:
            eta[1, (sides[0] < 0) & np.isnan(sides[1])] = 0
        return eta


class CountModel(JointModel, HasMargins):
    """Its one total is the largest count."""

    estimator: CountEstimator
    types, modes = (
        ("response", "count", "zero", "prob", "prob0", "link"),
        ("response", "count", "zero", "prob0"),
    )

    @property
    def n_parameters(self) -> int:
        return self.rank + self.estimator.dispersed

    @property
    def df_residual(self) -> int:
        return self.nobs - self.n_parameters

    @property
    def _theta_is_limit(self) -> bool:
        return self.estimator.dispersed and bool(self.maximum.divergent[-1].any())

    @property
    def theta(self) -> float:
        """Of a negative binomial."""
        log = self.maximum.coef[-1]
        return (math.inf if log > 0 else 0.0) if self._theta_is_limit else math.exp(min(log, 700))

    def log_theta_se(self, covariance: Covariance | None = None) -> float:
        """The standard error of its logarithm; NaN under a covariance that has only the coefficients."""
        own = self.classical_covariance()
        covariance = covariance or own
        if self._theta_is_limit or not np.array_equal(covariance.basis, own.basis):
            return math.nan
        return float(covariance.errors(self.root[-1:])[0])

    def measure(self) -> dict[str, Any]:
        return super().measure() | ({"theta": self.theta} if self.estimator.dispersed else {})

    @property
    def whole_formula(self) -> str:
        return f"{self.spec.formula} | {self.spec.parts[0].parsed.right.label}"

    def designs(self) -> dict[str, Spec]:
        return {"count_": self.spec, "zero_": self.spec.parts[0]}

    def term_loadings(self) -> list[Floats]:
        return [np.eye(len(self.spec.names), len(self.names))]

    def margins(self, mode: str) -> Margins:
        hurdle, both = self.estimator.is_hurdle, len(self.mean_functions()[mode].predictors) == 2
        return _Parts(hurdle, both, hurdle and self._theta_is_limit and not self.theta)

    def quantity(self, type: str, at: Any = None) -> Quantity:
        predictors, hurdle = self.estimator.predictors(self.spec), self.estimator.is_hurdle
        if type == "link":
            return Quantity(predictors[:1])
        if type == "count":
            return Quantity(predictors[:1], distributions.exponential, link="log")
        if type == "zero" and not hurdle:
            return Quantity(predictors[1:2], distributions.logistic, link="logit")
        if type in ("response", "zero"):
            return Quantity(
                predictors, partial(distributions.multiple, hurdle, int(type == "response")), link="log"
            )
        counts = [0] if type == "prob0" else _counts(at, self.totals[0])
        outcomes = () if type == "prob0" else tuple(map(str, counts))
        return Quantity(predictors, partial(distributions.probabilities, hurdle, counts), outcomes, "logit")

    @np.errstate(all="ignore")
    def row_residuals(self, frame: ModelFrame, type: str) -> Floats:
        mean, variance = distributions.moments(self.estimator.is_hurdle, self.eta(frame))
        residuals = take(frame.y, frame.rows) - mean
        if type == "response":
            return residuals
        weights = 1.0 if frame.weights is None else take(frame.weights, frame.rows)
        # A row that a limit fits exactly has no variance but rounding.
        return np.where(
            (variance > 1e-11) | (np.abs(residuals) > 1e-9), residuals * np.sqrt(weights / variance), 0
        )

    def sampler(self, frame: ModelFrame) -> Callable[[np.random.Generator], Any]:
        return partial(distributions.draw, self.estimator.is_hurdle, self.eta(frame))

    def why_separated(self) -> str:
        infinite, p = self.parameters.separated, len(self.spec.names)
        if self.estimator.is_hurdle:
            causes = ["the positive counts of some rows are all 1"] * bool(infinite[:p].any())
            if self._theta_is_limit and not self.theta and self.totals[0] > 1:
                causes = ["the positive counts have a longer tail than any negative binomial's"]
            return " and ".join(
                causes + ["whether some counts are 0 is predicted perfectly"] * bool(infinite[p:].any())
            )
        if infinite[:p].any():
            return "some group has only zeros"
        if len(self.spec.parts[0].names) == 1:
            return "there are no excess zeros (glm fits the counts alone)"
        return "there are no excess zeros, or only zeros, at some values of the zero part's predictors"

    def problems(self) -> list[Problem]:
        found = super().problems()
        if self._theta_is_limit:
            vanished = Problem(ConvergenceWarning, "theta has no positive estimate", noted=True)
            found.append(problems.NOT_OVERDISPERSED if self.theta else vanished)
        return found

    def summary(self, covariance: Covariance) -> CountSummary:
        estimator, observations, residuals = self.estimator, self.observations, None
        if observations.in_memory:
            frame = observations.frame("a summary")
            active = frame if observations.active is None else frame.on_rows(observations.active)
            residuals = statistics.quartiles(self.row_residuals(active, "pearson"))
        log_theta = None
        if estimator.dispersed:
            estimate, error = self.maximum.coef[-1], self.log_theta_se(covariance)
            log_theta = (estimate, error, *map(float, statistics.wald_test(estimate, error, covariance.df)))
        return CountSummary(
            **self.summary_fields(covariance),
            statistics=self.statistics,
            hurdle=estimator.is_hurdle,
            count_columns=len(self.spec.names),
            residuals=residuals,
            log_theta=log_theta,
            iterations=self.maximum.iterations,
            parameters=self.n_parameters,
        )
