"""The multinomial logit: each class's log odds against a baseline class has coefficients of its own."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from linmod import _native
from linmod.data.text import listing
from linmod.data.values import level_label
from linmod.design import ModelFrame, Spec
from linmod.design.observations import Observations, take
from linmod.errors import LinmodError, described
from linmod.estimators.categorical.classes import ClassModel, class_totals
from linmod.estimators.categorical.summary import MultinomSummary
from linmod.estimators.joint import Fitting, JointEstimator, Maximum, Quantity, check_size, predictor_on
from linmod.families import Family
from linmod.inference.effects.limits import FAR, HasMargins, Margins, Signs
from linmod.model.covariance import Covariance
from linmod.model.mean import LinearPredictor
from linmod.model.parameters import Mask

if TYPE_CHECKING:
    from linmod._native import Floats, Loss, Rows, Table

MAX_CLASSES = 200


class Multinomial(Family):
    """The distribution of one of several unordered classes."""

    name, _engine, _links, _default_link = "multinomial", "binomial", ("logit",), "logit"


def _tables(frame: ModelFrame, rows: Rows | None) -> list[Table]:
    numerics = [*frame.numerics, *frame.responses]
    return [_native.Table(frame.spec.layout, frame.n, numerics, frame.codes, rows, frame.y, frame.weights)]


def _softmax(baseline: int, eta: Floats) -> Floats:
    odds = np.insert(eta, baseline, 0.0, axis=0)
    odds = np.exp(odds - odds.max(axis=0))
    return odds / odds.sum(axis=0)


def _with_slopes(baseline: int, eta: Floats) -> tuple[Floats, Floats]:
    means = _softmax(baseline, eta)
    slopes = means[:, None] * -means
    # The slope by a class's own predictor is summed from the others, as 1 - p would lose its digits.
    own = np.arange(len(means))
    slopes[own, own] = 0
    slopes[own, own] = -slopes.sum(axis=1)
    return means, np.delete(slopes, baseline, axis=1)


class _AgainstLikeliest(Margins):
    """Each class's log odds against the row's most likely class."""

    def required(self, eta: Floats, y: Floats, moved: Mask) -> Iterator[Floats]:
        classes = np.eye(len(eta), len(eta) + 1)  # the baseline is last
        top = classes[:, (classes.T @ eta).argmax(axis=0)]
        return (top - own[:, None] for own in classes.T)

    def settled(self, eta: Floats, signs: Signs) -> Floats:
        classes, top = np.eye(len(eta), len(eta) + 1), np.zeros_like(eta)
        for own in classes.T[:-1, :, None]:
            top = np.where(signs(own - top) > 0, own, top)
        sides = np.array([signs(own - top) for own in classes.T[:, :, None]])
        odds = np.where(sides == 0, classes.T @ eta - (top * eta).sum(axis=0), -FAR)
        return np.where((sides <= 0).all(axis=0), odds[:-1] - odds[-1], np.nan)


class MultinomEstimator(JointEstimator):
    """How a multinomial logit is to be fitted."""

    name, options, outcomes, family = "multinom", ("baseline",), "nominal", Multinomial()

    def __init__(self, baseline: Any = None) -> None:
        if not isinstance(baseline, str | int | float | np.number | np.bool_ | None):
            raise LinmodError(
                f"baseline={described(baseline)} is not valid; give one of the response's classes"
            )
        self.baseline = None if baseline is None else level_label(baseline)

    def changed(self, **options: Any) -> MultinomEstimator:
        return MultinomEstimator(options.get("baseline", self.baseline))

    @property
    def arguments(self) -> list[str]:
        return [] if self.baseline is None else [f"baseline = {self.baseline!r}"]

    def settings(self) -> dict[str, Any]:
        return {"baseline": self.baseline}

    def place(self, spec: Spec) -> int:
        """The baseline's place among the classes."""
        if self.baseline is not None and self.baseline not in spec.outcomes:
            raise LinmodError(
                f"baseline={described(self.baseline)} is not a class of {spec.response} in the rows used; "
                f"it has {listing(spec.outcomes)}"
            )
        return 0 if self.baseline is None else spec.outcomes.index(self.baseline)

    def others(self, spec: Spec) -> tuple[str, ...]:
        """The classes but the baseline."""
        return spec.outcomes[: self.place(spec)] + spec.outcomes[self.place(spec) + 1 :]

    def parameter_names(self, spec: Spec) -> tuple[str, ...]:
        return tuple([f"{level}:{name}" for level in self.others(spec) for name in spec.names])

    def sizes(self, spec: Spec) -> tuple[int, int]:
        return (len(spec.outcomes) - 1) * len(spec.names), len(spec.outcomes)

    def predictors(self, spec: Spec) -> list[LinearPredictor]:
        p, size = len(spec.names), self.sizes(spec)[0]
        return [predictor_on(m * p, p, size) for m in range(len(spec.outcomes) - 1)]

    def _loss(self, frame: ModelFrame) -> Loss:
        return "shares" if frame.responses else "classes", len(frame.spec.outcomes), self.place(frame.spec)

    def row_losses(self, frame: ModelFrame, eta: Floats) -> Floats:
        responses = [np.ascontiguousarray(take(y, frame.rows)) for y in frame.responses or [frame.y]]
        return _native.row_losses(self._loss(frame), responses, list(eta), False)

    def model(self, observations: Observations, maximum: Maximum, nobs: int, totals: Floats) -> MultinomModel:
        return MultinomModel(self, observations, maximum, nobs, totals)

    def fit(self, observations: Observations) -> MultinomModel:
        spec, fitting = observations.spec, Fitting(observations)
        if spec.has_offset:
            raise LinmodError("multinom takes no offset, as one value cannot say which classes it favours")
        nobs, _, totals = class_totals(fitting, self.name, MAX_CLASSES)
        check_size(self.name, self.sizes(spec)[0])
        logs, baseline = (
            np.log(np.maximum(totals, 1e-3 * totals[totals > 0].min())).tolist(),
            self.place(spec),
        )
        starts = [(0, log - logs[baseline]) for k, log in enumerate(logs) if k != baseline]
        maximum = fitting.maximise(self._loss(fitting.frame), _tables, starts, nobs)
        return self.model(observations, maximum, nobs, totals)


class MultinomModel(ClassModel, HasMargins):
    """A fitted multinomial logit."""

    estimator: MultinomEstimator
    types, modes = ("response", "prob", "class", "link"), ("prob", "latent")

    @property
    def df_residual(self) -> int:
        return self.nobs * (len(self.totals) - 1) - self.rank

    def designs(self) -> dict[str, Spec]:
        return {f"{level}:": self.spec for level in self.estimator.others(self.spec)}

    def table_rows(self) -> dict[str, float | int | bool | str]:
        return {"Baseline class": self.spec.outcomes[self.estimator.place(self.spec)]}

    def term_loadings(self) -> list[Floats]:
        return [np.asarray(predictor.loadings) for predictor in self.estimator.predictors(self.spec)]

    def margins(self, mode: str) -> Margins:
        return _AgainstLikeliest()

    def quantity(self, type: str, at: Any = None) -> Quantity:
        spec, baseline = self.spec, self.estimator.place(self.spec)
        predictors = self.estimator.predictors(spec)
        if type == "link":
            return Quantity(predictors, outcomes=self.estimator.others(spec))
        if type == "latent":  # the log probabilities less their mean, which no baseline changes
            loadings = np.insert(self.term_loadings(), baseline, 0.0, axis=0)
            centred = [predictors[0]._replace(loadings=own) for own in loadings - loadings.mean(axis=0)]
            return Quantity(centred, outcomes=spec.outcomes)
        return Quantity(
            predictors, partial(_with_slopes, baseline), spec.outcomes, "logit", partial(_softmax, baseline)
        )

    def summary(self, covariance: Covariance) -> MultinomSummary:
        return MultinomSummary(
            **self.summary_fields(covariance),
            statistics=self.statistics,
            classes=self.estimator.others(self.spec),
            columns=self.spec.names,
        )
