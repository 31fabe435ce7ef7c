"""Cumulative link models: `P(y <= j) = F(threshold_j - x @ slopes - offset)`.

The engine's first predictor is `x @ slopes - threshold_0`, and its others are `threshold_j - threshold_0`.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from linmod import _native
from linmod import formula as formulas
from linmod.data.text import listing
from linmod.design import ModelFrame, Spec
from linmod.design.observations import Observations, take
from linmod.errors import LinmodError, LinmodWarning, check_option
from linmod.estimators.categorical.classes import ClassModel, class_totals
from linmod.estimators.categorical.summary import OrdinalSummary
from linmod.estimators.joint import (
    Fitting,
    JointEstimator,
    Maximum,
    Quantity,
    check_size,
    constant_table,
    outcome_probabilities,
)
from linmod.families import Family
from linmod.formula import Formula
from linmod.inference.effects.limits import FAR, HasMargins, Margins, Signs
from linmod.model import problems, statistics
from linmod.model.covariance import Covariance
from linmod.model.mean import LinearPredictor
from linmod.model.parameters import Mask
from linmod.model.problems import Problem
from linmod.model.protocol import CoefficientTests

if TYPE_CHECKING:
    from linmod._native import Floats, Loss, Rows, Table

LINKS = ("logit", "probit", "cloglog")
MAX_CLASSES = 500


class Cumulative(Family):
    """The distribution of one of several ordered classes, whose link is that of `P(y <= j)`."""

    name, _engine, _links, _default_link = "cumulative", "binomial", LINKS, "logit"


def _tables(seen: Rows, varying: Spec | None, frame: ModelFrame, rows: Rows | None) -> list[Table]:
    y: Any = frame.y
    if len(seen) < len(frame.spec.outcomes):
        y = np.searchsorted(seen, y)
    own = (
        constant_table(frame, rows) if varying is None else frame.with_spec(varying).table(rows, offset=None)
    )
    return [frame.table(rows, y), own]


def _probabilities(loss: Loss, eta: Floats) -> tuple[Floats, Floats]:
    eta = np.ascontiguousarray(eta)
    classes = np.arange(float(loss[1]))[:, None].repeat(eta.shape[1], axis=1)
    return outcome_probabilities(np.stack([_native.row_losses(loss, [y], list(eta), False) for y in classes]))


def _class_means(loss: Loss, eta: Floats) -> Floats:
    ends = np.vstack([np.zeros(eta.shape[1]), eta[1:]]) - eta[0]
    ones, sizes = np.ones((1, eta.shape[1])), ends.shape
    # Each class is a difference of the smaller tails, which keeps the digits of a small probability.
    lower, upper = (
        np.exp(
            -_native.row_losses((loss[0], 2, 0), [np.full(ends.size, y)], [-ends.ravel()], False)[:, 0]
        ).reshape(sizes)
        for y in (0.0, 1.0)
    )
    from_below = np.diff(lower, axis=0, prepend=0 * ones, append=ones)
    from_above = -np.diff(upper, axis=0, prepend=ones, append=0 * ones)
    return np.abs(np.where(np.vstack([-ones, ends]) > 0, from_above, from_below))


def _below(family: Family, eta: Floats) -> tuple[Floats, Floats]:
    means, slopes = (family.evaluate(name, eta.ravel()).reshape(eta.shape) for name in ("mean", "slope"))
    return means, np.eye(len(eta))[:, :, None] * slopes


def _mean_class(loss: Loss, eta: Floats) -> tuple[Floats, Floats]:
    means, slopes = _probabilities(loss, eta)
    numbers = np.arange(1.0, len(means) + 1)[None]
    return numbers @ means, np.tensordot(numbers, slopes, 1)


class _Ends(Margins):
    """Each threshold less the latent predictor. Those of `cum.prob` are `direct`: they are its predictors."""

    def __init__(self, count: int, direct: bool) -> None:
        super().__init__()
        self.direct, self.ends = direct, np.eye(count)
        self.ends[:, 0] = -1  # this matrix is its own inverse

    def required(self, eta: Floats, y: Floats, moved: Mask) -> Iterator[Floats]:
        return (own[:, None] * np.sign(own @ eta) for own in self.ends)

    def settled(self, eta: Floats, signs: Signs) -> Floats:
        if self.direct:
            return super().settled(eta, signs)
        ends, sides = self.ends @ eta, np.array([signs(own[:, None]) for own in self.ends])
        for side in (1, -1):  # those that go the same way keep their gaps
            going = sides == side
            ends += side * going * np.max(going * (FAR - side * ends), axis=0).clip(0)
        return self.ends @ np.where(np.isnan(sides), np.nan, ends)


class OrdinalEstimator(JointEstimator):
    """How a cumulative link model is to be fitted."""

    name, options, outcomes = "ordinal", ("link",), "ordered"

    def __init__(self, link: str = "logit") -> None:
        check_option("link", link, LINKS)
        self.link, self.family = link, Cumulative(link)  # type: ignore[arg-type]

    def changed(self, **options: Any) -> OrdinalEstimator:
        return OrdinalEstimator(options.get("link", self.link))

    @property
    def arguments(self) -> list[str]:
        return [f"link = {self.link!r}"] * (self.link != "logit")

    @property
    def kind(self) -> str:
        return f"ordinal with the {self.link} link"

    def settings(self) -> dict[str, Any]:
        return {"link": self.link}

    def prepared(self, formula: Formula) -> Formula:
        """The thresholds are intercepts, so factors are coded as they are beside one."""
        return formula if formula.intercept else formulas.update(formula, ". ~ . + 1")

    def parameter_names(self, spec: Spec) -> tuple[str, ...]:
        return (*[f"{low}|{high}" for low, high in itertools.pairwise(spec.outcomes)], *spec.names[1:])

    def sizes(self, spec: Spec) -> tuple[int, int]:
        return len(spec.outcomes) + len(spec.names) - 2, len(spec.outcomes)

    def latent(self, spec: Spec, thresholds: Any, slopes: float) -> LinearPredictor:
        """This combination of the thresholds, plus this multiple of `x @ slopes + offset`."""
        p, k = len(spec.names), len(spec.outcomes) - 1
        loadings = slopes * np.eye(p, k + p - 1, k - 1)
        loadings[0, :k] = thresholds
        return LinearPredictor(np.zeros(p + 1), loadings, None, slopes)

    def predictors(self, spec: Spec) -> list[LinearPredictor]:
        first, *others = np.eye(len(spec.outcomes) - 1)
        return [self.latent(spec, -first, 1.0), *(self.latent(spec, own - first, 0.0) for own in others)]

    def loss(self, spec: Spec) -> Loss:
        """The engine's description."""
        return self.link, len(spec.outcomes), 0

    def row_losses(self, frame: ModelFrame, eta: Floats) -> Floats:
        y = np.ascontiguousarray(take(frame.y, frame.rows))
        return _native.row_losses(self.loss(frame.spec), [y], list(eta), False)

    def model(self, observations: Observations, maximum: Maximum, nobs: int, totals: Floats) -> OrdinalModel:
        return OrdinalModel(self, observations, maximum, nobs, totals)

    def maximise(
        self, observations: Observations, varying: Spec | None = None, **profile: Any
    ) -> tuple[Maximum, int, Floats]:
        """The engine's fit to the classes that are seen, the number of rows, and the classes' weights.

        With `varying`, each threshold after the first has coefficients of its own on that design.
        """
        fitting = Fitting(observations)
        nobs, offset, totals = class_totals(fitting, self.name, MAX_CLASSES)
        seen = totals.nonzero()[0]
        check_size(
            self.name, len(observations.spec.names) + (len(seen) - 2) * (len(varying.names) if varying else 1)
        )
        below = np.minimum(totals[seen].cumsum()[:-1] / totals.sum(), 1 - 1e-15)
        first, *others = self.family.apply_link(below).tolist()
        starts = [(0, -first - offset), *((1, threshold - first) for threshold in others)]
        return (
            fitting.maximise(
                (self.link, len(seen), 0), partial(_tables, seen, varying), starts, nobs, **profile
            ),
            nobs,
            totals,
        )

    def fit(self, observations: Observations) -> OrdinalModel:
        found, nobs, totals = self.maximise(observations)
        p, k, size = len(observations.spec.names), len(totals) - 1, len(found.coef)
        # Which of the engine's thresholds each one is. Those on both sides of an absent class are the same.
        places = (totals > 0).cumsum()[:-1] - 1
        own = np.minimum(np.maximum(places, 0), size - p)
        change = np.zeros((k + p - 1, size))
        change[np.arange(k), own + p - 1] = own > 0
        change[:k, 0], change[k:, 1:p] = -1, np.eye(p - 1)
        for name in ("coef", "root", "null_space", "divergent"):
            setattr(found, name, change @ getattr(found, name))
        found.aliased = np.concatenate([np.zeros(k, dtype=bool), found.aliased[1:p]])
        if found.divergent.size:
            found.divergent[:k][np.abs(found.divergent[:k]) < 0.1] = 0  # the rounding of a difference
        if len(beyond := (places - own).nonzero()[0]):
            found.coef[beyond] += FAR * (places - own)[beyond]
            found.divergent = np.hstack([found.divergent, 1e7 * np.eye(k + p - 1)[:, beyond]])
        return self.model(observations, found, nobs, totals)


class OrdinalModel(ClassModel, HasMargins):
    """A fitted cumulative link model."""

    estimator: OrdinalEstimator
    types = ("response", "prob", "class", "cumulative", "link")
    modes, emmeans_mode = ("prob", "latent", "cum.prob", "mean.class"), "latent"

    @property
    def n_parameters(self) -> int:
        """A class that a group lacks has no threshold of its own."""
        return self.rank - int(np.count_nonzero(self.totals == 0))

    @property
    def df_residual(self) -> int:
        return max(round(self.sample_size), self.nobs) - self.rank

    def term_loadings(self) -> list[Floats]:
        return [np.asarray(self.estimator.latent(self.spec, 0.0, 1.0).loadings)]

    def margins(self, mode: str) -> Margins:
        return _Ends(len(self.totals) - 1, mode == "cum.prob")

    def quantity(self, type: str, at: Any = None) -> Quantity:
        spec, estimator, k = self.spec, self.estimator, len(self.totals) - 1
        if type in ("link", "latent"):
            return Quantity([estimator.latent(spec, 0.0 if type == "link" else -1 / k, 1.0)])
        if type in ("cumulative", "cum.prob"):
            ends = [estimator.latent(spec, own, -1.0) for own in np.eye(k)]
            return Quantity(ends, partial(_below, self.family), self.names[:k], "logit")
        predictors, loss = estimator.predictors(spec), estimator.loss(spec)
        if type == "mean.class":
            return Quantity(predictors, partial(_mean_class, loss))
        return Quantity(
            predictors, partial(_probabilities, loss), spec.outcomes, "logit", partial(_class_means, loss)
        )

    def bounds(
        self, tests: CoefficientTests, covariance: Covariance, level: float, method: str | None
    ) -> Floats:
        """The slopes' are by the profile likelihood wherever that applies, as in R; the rest are Wald's."""
        check_option("method", method, (None, "profile", "wald"))
        if method == "profile" and not covariance.is_classical:
            raise LinmodError("a robust covariance has only method='wald' intervals")
        bounds, k = tests.wald_bounds(level), len(self.totals) - 1
        slopes = np.flatnonzero(~self.parameters.without_error[k:])
        if method == "wald" or not (covariance.is_classical and len(slopes)):
            return bounds
        problems.check_profile(self.converged)
        self.observations.engine("a profile interval (unlike method='wald')")
        rise = statistics.critical_value(level, math.inf) ** 2 / 2
        bounds[k + slopes] = self.estimator.maximise(
            self.observations, profiled=(slopes + 1).tolist(), rise=rise
        )[0].bounds
        problems.warn_of_lost_bounds(self.names, bounds, k + slopes)
        return bounds

    def problems(self) -> list[Problem]:
        found = super().problems()
        if absent := [self.spec.outcomes[j] for j in np.flatnonzero(self.totals == 0)]:
            message = f"no row is in the class {listing(absent)}, so its probability is 0"
            found.append(Problem(LinmodWarning, message, noted=True))
        return found

    def summary(self, covariance: Covariance) -> OrdinalSummary:
        return OrdinalSummary(
            **self.summary_fields(covariance),
            statistics=self.statistics,
            link=self.estimator.link,
            thresholds=len(self.totals) - 1,
            cases=self.sample_size,
            iterations=self.maximum.iterations,
        )
