"""Cross-validation of a formula that learns from its rows, as `scale`, `poly` and a spline's knots do.

Each fold then has columns of its own, learned without the rows that it holds out, and so a path of its own.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from linmod.design import ModelFrame, Spec
from linmod.design.building import finish
from linmod.design.observations import InMemory, take
from linmod.design.variables import Evaluation
from linmod.errors import LinmodError
from linmod.estimators.penalised.engine import Solutions
from linmod.estimators.penalised.folds import Folds
from linmod.estimators.penalised.penalty import has_edge
from linmod.families import Family
from linmod.formula.evaluation.learned import Learned
from linmod.formula.evaluation.scope import Scope
from linmod.formula.nodes import walk

if TYPE_CHECKING:
    from linmod._native import Floats, Rows

# The most predictors of held-out rows that are computed at once.
_TOGETHER = 2**20


def learns(spec: Spec) -> bool:
    """Whether a term's values depend on numbers that were taken from the rows. Levels do not count."""
    state = spec.learned.state
    numeric = {
        label for label, steps in state.items() if any(not isinstance(x, str) for s in steps for x in s)
    }
    return bool(numeric) and any(
        part.label in numeric for node in spec.parsed.variables.values() for part in walk(node)
    )


def _learned_without(frame: ModelFrame, held_out: Rows) -> ModelFrame:
    """All the rows, under what the others teach. The response, weights and offset stay, as scores compare."""
    scope, kept = Scope(frame.source, Learned(), frame.env), np.ones(frame.n)
    kept[held_out] = 0
    scope.weigh(kept)
    usable = np.zeros(frame.n)
    usable[slice(None) if frame.rows is None else frame.rows] = 1
    try:
        own = finish(
            Evaluation(frame.spec.parsed, scope, frame.options._replace(na_action="omit", subset=usable))
        )
    except LinmodError as error:
        raise LinmodError(f"without the rows of one fold: {error}") from None
    own.y, own.weights, own.offset = frame.y, frame.weights, frame.offset
    return own


def _deviances(family: Family, eta: Floats, y: Floats) -> Floats:
    """By row and lambda, from the linear predictors by row, lambda and class."""
    if eta.shape[2] > 1:
        return 2 * (np.logaddexp.reduce(eta, axis=2) - eta[np.arange(len(y)), :, y.astype(np.intp)])
    eta, y = eta[:, :, 0], np.repeat(y, eta.shape[1]).reshape(len(y), -1)
    found = family.evaluate("deviance", eta.ravel(), y.ravel()).reshape(eta.shape)
    if has_edge(family):  # a predictor beyond its response's edge counts as at it
        found[(y == 0) & (eta <= 0) & (family.link != "log")] = 0
        found[(y == 1) & (eta >= (family.link != "log")) & family.is_binomial] = 0
    return np.where(np.isnan(found), np.inf, found)


def _score(frame: ModelFrame, rows: Rows, family: Family, solutions: Solutions) -> Floats:
    """By lambda, the deviance of these rows per unit of weight."""
    count, centre = len(solutions.lambdas), np.append(solutions.centre, 0.0)
    coef = solutions.centred_coef.reshape(-1, len(solutions.centre)).T
    weights, total = np.ones(frame.n) if frame.weights is None else frame.weights, np.zeros(count)
    for some in np.array_split(rows, len(rows) * coef.shape[1] // _TOGETHER + 1):
        eta = frame.table(some).multiply(centre, coef)
        eta = eta if frame.offset is None else eta + frame.offset[some, None]
        deviances = _deviances(family, eta.reshape(len(some), count, -1), take(frame.y, some))
        total += (weights[some, None] * deviances).sum(axis=0)
    return total / weights[rows].sum()


def cross_validate(
    observations: InMemory, family: Family, folds: Folds, solve: Callable[..., Solutions], whole: Solutions
) -> Solutions:
    """`whole` with its held-out deviances. `solve` gives the path of some observations at some lambdas."""
    frame = observations.frame("cross-validation")
    active = take(np.arange(frame.n), observations.active)
    weights = np.bincount(folds.codes, take(frame.weights, active))  # type: ignore[arg-type]
    held_out, converged = np.empty((folds.size, len(whole.lambdas))), whole.folds_converged.copy()
    for fold in range(folds.size):
        held = active[folds.codes == fold]
        own = _learned_without(frame, held)
        rows = active if own.rows is None else np.intersect1d(active, own.rows, assume_unique=True)
        is_held = np.isin(rows, held, assume_unique=True)
        if not is_held.any():
            raise LinmodError(
                "under what the formula learns from the other folds, one fold has no usable row"
            )
        solutions = solve(InMemory(own.on_rows(rows[~is_held])), whole.lambdas)
        held_out[fold] = weights[fold] * _score(own, rows[is_held], family, solutions)
        converged &= solutions.converged
    return replace(
        whole, held_out=held_out, fold_weights=weights.astype(np.float64), folds_converged=converged
    )
