"""What the models of classes share."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from linmod.design import ModelFrame
from linmod.design.observations import take
from linmod.errors import LinmodError, check_range
from linmod.estimators.joint import Fitting, JointModel

if TYPE_CHECKING:
    from linmod._native import Floats, Rows


@np.errstate(all="ignore")
def _totals(frame: ModelFrame, rows: Rows | None) -> Floats:
    y, weights = take(frame.y, rows), take(frame.weights, rows)
    if frame.responses:
        totals = [np.sum(weights * take(share, rows)) for share in frame.responses]
    else:
        totals = np.bincount(y.astype(np.intp), weights, len(frame.spec.outcomes)).tolist()
    offset = 0.0 if frame.offset is None else take(frame.offset, rows).sum()
    return np.array([len(y), offset, *totals])


def class_totals(fitting: Fitting, name: str, most: int) -> tuple[int, float, Floats]:
    """The number of rows, their mean offset, and each class's weight. There may be `most` classes."""
    spec = fitting.observations.spec
    if len(spec.outcomes) > most:
        raise LinmodError(
            f"the response {spec.response} has {len(spec.outcomes):,} distinct values, and {name} takes at "
            f"most {most}; for a measurement, use lm, glm or rq"
        )
    found = fitting.fold(_totals, operator.add)
    check_range(sum(found.tolist()), "the weights or offsets")
    if np.count_nonzero(found[2:]) < 2:
        raise LinmodError(f"the response {spec.response} has only one class in the rows used; it needs two")
    return int(found[0]), found[1] / found[0], found[2:]


def shares(frame: ModelFrame) -> Floats:
    """For each of the frame's `rows`, each class's share of it."""
    if frame.responses:
        return np.column_stack([take(share, frame.rows) for share in frame.responses])
    return (take(frame.y, frame.rows)[:, None] == np.arange(len(frame.spec.outcomes))) * 1.0


class ClassModel(JointModel):
    """Its `totals` are the classes' weights, which count as numbers of cases."""

    @property
    def sample_size(self) -> float:
        return float(self.totals.sum())

    @property
    def null_deviance(self) -> float:
        if self.spec.has_offset or not self.spec.intercept:
            return math.nan
        seen = self.totals[self.totals > 0]
        return -2 * float(seen.sum()) * float((seen / seen.sum()) @ (np.log(seen) - np.log(seen.sum())))

    def measure(self) -> dict[str, Any]:
        return {"null_deviance": self.null_deviance, **super().measure()}

    def why_separated(self) -> str:
        return "some class is never seen, or always is, at some values of the predictors"

    def probabilities(self, frame: ModelFrame) -> Floats:
        """For each of the frame's `rows`, each class's."""
        means = self.quantity("prob").means
        assert means is not None
        return means(self.eta(frame)).T

    def row_residuals(self, frame: ModelFrame, type: str) -> Floats:
        observed, expected = shares(frame), self.probabilities(frame)
        if type == "response":
            return observed - expected
        weights = np.ones(len(observed)) if frame.weights is None else take(frame.weights, frame.rows)
        if type == "pearson":
            gaps = observed - expected
            return np.where(
                (gaps != 0) & (weights[:, None] > 0), gaps * np.sqrt(weights[:, None] / expected), 0
            )
        terms = np.where(observed > 0, observed * np.log(observed / expected), 0)
        return np.sqrt(np.where(weights > 0, 2 * weights * np.maximum(terms.sum(axis=1), 0), 0))

    def sampler(self, frame: ModelFrame) -> Callable[[np.random.Generator], Any]:
        probabilities = self.probabilities(frame)
        if not frame.responses:
            below = probabilities.cumsum(axis=1)[:, :-1]
            return lambda rng: (rng.random((len(below), 1)) > below).sum(axis=1)
        trials = take(frame.trials, frame.rows)
        if not np.allclose(whole := np.rint(trials), trials, rtol=1e-9, atol=0):
            raise LinmodError("simulate needs the counts of each row to add up to a whole number")
        return lambda rng: rng.multinomial(whole.astype(np.int64), probabilities)
