"""Least squares of several responses, and the saved form of the result.

The design is factored once, with the first response. One pass then gives every response's `X'Wy` and `y'Wy`,
and so its effects `R^-T X'Wy`, its coefficients, and its residual sum of squares as a difference.
"""

from __future__ import annotations

from functools import lru_cache, partial
from operator import add
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from linmod import _native
from linmod.design import ModelFrame, Spec
from linmod.design.observations import InMemory, Observations
from linmod.design.record import each, require
from linmod.estimators.linear.model import LinearModel
from linmod.estimators.linear.responses.model import LINEAR, ResponsesModel, Solutions, response_rows
from linmod.model.abilities import Record
from linmod.model.covariance import lengths
from linmod.model.parameters import uncentred
from linmod.model.protocol import OWN, Estimator
from linmod.saving import values
from linmod.saving.parameters import read_covariance, write_covariance

if TYPE_CHECKING:
    from linmod._native import Floats, Rows
    from linmod.design.lazy.observations import Batched

# Where rounding could grow more than this, a second pass corrects the solution by its own residuals.
_REFINE_ABOVE = 1e4
# Past this variance inflation one correction is too few, and each response is fitted on its own.
_ALONE_ABOVE = 1e10
_SAMPLE = 9
# With up to this many responses their products cost little, so MANOVA need not read the rows again.
_FEW = 32
# A file holds the robust covariance of up to this many coefficients together.
_MOST_SAVED = 500


def _sums(
    centre: Floats, which: Any, shifts: Floats, coef: Floats | None, frame: ModelFrame, rows: Rows | None
) -> Floats:
    columns = frame.responses if which is None else [frame.responses[j] for j in which]
    return _native.response_sums(frame.fitting_table(rows), centre, columns, shifts, coef).T


def _typical_values(frame: ModelFrame, rows: Rows | None) -> Floats:
    """The median of each response's first few rows, about which its squares lose few digits."""
    first: Any = slice(_SAMPLE) if rows is None else rows[:_SAMPLE]
    sample = np.array([column[first] for column in frame.responses], dtype=np.float64)
    if frame.offset is not None:
        sample -= frame.offset[first]
    sample.sort(axis=1)
    return sample[:, sample.shape[1] // 2].copy()


@np.errstate(all="ignore")
def _solve(
    first: LinearModel, observations: Observations, frame: ModelFrame | None
) -> tuple[Solutions, Any, bool]:
    """Every response's solution, a mask of those that cannot be trusted, and whether one pass was enough."""

    def sums(which: Any, shifts: Floats, coef: Floats | None) -> Floats:
        task = partial(_sums, design.centre, which, shifts, coef)
        return observations.fold(task, add) if frame is None else task(frame, observations.active)

    design, intercept = first.parameters, observations.spec.intercept
    r, root = design.centred_r[:-1, :-1], design.centred_root
    level = np.zeros(len(observations.spec.responses))
    if intercept:
        sample: ModelFrame = frame or cast("Batched", observations).sample
        level = _typical_values(sample, observations.active)
    found = sums(None, level, None)
    effects, total = root.T @ found[:-1], found[-1]
    coef, rss = root @ effects, total - np.square(effects).sum(axis=0)

    sizes = lengths(r.T)[~design.aliased]
    inflation = np.square(sizes * lengths(root)[~design.aliased]).max(initial=1.0)
    if len(rough := np.flatnonzero(~(inflation * total < _REFINE_ABOVE * rss))):
        found = sums(rough, level[rough], coef[:, rough])
        step = root.T @ found[:-1]
        coef[:, rough] += root @ step
        effects[:, rough] = r @ coef[:, rough]
        rss[rough] = found[-1] - np.square(step).sum(axis=0)

    # Only a fit of its own says whether a residual near the inputs' rounding is zero, or scales huge numbers.
    terms = lengths(design.r[:-1, :-1].T) @ np.abs(coef) + np.abs(level) * (r[0, 0] if intercept else 0)
    trusted = (np.sqrt(rss) > 1e-12 * terms) & (rss > 1e-14 * total) & (rss > 1e-200) & (total < 1e200)
    trusted &= inflation < _ALONE_ABOVE and bool(((sizes > 1e-100) & (sizes < 1e100)).all())
    plain = uncentred(coef, design.centre)
    plain[: int(intercept)] += level
    explained = lengths(effects[int(intercept) :].T)
    return (
        Solutions(level, plain, coef, effects, np.sqrt(rss), explained),
        ~trusted,
        not len(rough) and trusted.all(),
    )


@lru_cache(maxsize=_FEW)
def _as_predictors(count: int) -> _native.Layout:
    return _native.Layout([[], *([[j]] for j in range(count))])


@np.errstate(all="ignore")
def _correlation(own: Solutions, frame: ModelFrame, rows: Rows | None) -> Floats | None:
    """That of the residuals, as the responses' products less the effects', where that is quick."""
    count, norms = len(own.level), own.residual_norm
    effects = own.effects / norms
    if count > _FEW or frame.offset is not None:
        return None
    table = _native.Table(_as_predictors(count), frame.n, frame.responses, (), rows, None, frame.weights)
    products = _native.response_sums(table, np.append(0.0, own.level), frame.responses, own.level)[:, 1:-1]
    return (products + products.T) / 2 / norms / norms[:, None] - effects.T @ effects


class ResponsesEstimator(Record):
    """Least squares of the responses that have these names."""

    name = "mlm"

    def __init__(self, responses: tuple[str, ...]) -> None:
        self.responses = responses

    def for_design(self, spec: Spec) -> Estimator:
        return LINEAR.for_design(spec)

    def fit(self, observations: Observations) -> ResponsesModel:
        frame = observations.frame_to_fit("fitting") if isinstance(observations, InMemory) else None
        first = LINEAR.fit(response_rows(observations, 0, frame))
        solutions, doubtful, easy = _solve(first, observations, frame)
        correlation = _correlation(solutions, frame, observations.active) if frame and easy else None
        solutions.put(0, first)
        for j in (1 + np.flatnonzero(doubtful[1:])).tolist():
            solutions.put(j, LINEAR.fit(response_rows(observations, j, frame)))
        model = ResponsesModel(self, observations, first, solutions)
        model.correlation = correlation
        return model

    def _without_rows(self, observations: Observations) -> Observations:
        spec = observations.spec.with_responses(self.responses)
        return Observations(spec, observations.n_missing, observations.why_absent)

    def without_estimates(self, observations: Observations, nobs: int) -> ResponsesModel:
        absent = LINEAR.without_estimates(observations, nobs)
        solutions = Solutions.of([absent] * len(self.responses))
        return ResponsesModel(self, self._without_rows(observations), absent, solutions)

    # Saving.

    def settings(self) -> dict[str, Any]:
        return {"responses": list(self.responses)}

    @classmethod
    def from_settings(cls, settings: dict[str, Any]) -> ResponsesEstimator:
        names = tuple(each(settings["responses"], str))
        require(len(set(names)) == len(names) > 1, "there must be several responses, each with its own name")
        return cls(names)

    def write(self, model: ResponsesModel) -> dict[str, Any]:
        chosen = [write_covariance(one) for one in model.covariances or () if one]
        known = model.observations.in_memory or model.saved_vcov is not None
        whole = chosen and known and model.solutions.coef.size <= _MOST_SAVED
        return {
            "responses": [LINEAR.write(member) for member in model.members()],
            "covariances": chosen or None,
            "vcov": values.write_triangle(model.joint_vcov(OWN)) if whole else None,
            "correlation": values.write_triangle(model.residual_products().correlation),
        }

    def read(self, record: dict[str, Any], observations: Observations, nobs: int) -> ResponsesModel:
        members = [LINEAR.read(one, observations, nobs) for one in each(record["responses"], dict)]
        require(len(members) == len(self.responses), "the fits do not match the responses")
        model = ResponsesModel(self, self._without_rows(observations), members[0], Solutions.of(members))
        model.saved_residuals = [member.saved_residuals for member in members]
        upper = values.read_triangle(record["correlation"], len(members))
        model.correlation = upper + np.triu(upper, 1).T
        if record["covariances"] is not None:
            saved = each(record["covariances"], dict)
            model.covariances = [read_covariance(one, len(model.names)) for one in saved]
            require(len(model.covariances) == len(members), "the covariances do not match the responses")
        if record.get("vcov") is not None:
            upper = values.read_triangle(record["vcov"], model.solutions.coef.size)
            model.saved_vcov = upper + np.triu(upper, 1).T
        return model
