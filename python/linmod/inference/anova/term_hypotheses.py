"""What the test of each term tests, as linear functions of a fit's coefficients."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from linmod.inference.anova.submodels import term_columns, term_labels
from linmod.inference.anova.sums_of_squares import TOLERANCE, adjusted_for, enter
from linmod.model.covariance import lengths
from linmod.model.protocol import Model

if TYPE_CHECKING:
    from linmod._native import Floats


class Hypothesis(NamedTuple):
    """That the functions after the first `given` are zero. Those are of the terms that contain this one."""

    label: str
    functions: Floats
    given: int


def coefficient_hypotheses(model: Model, coding: Floats | None) -> Iterator[Hypothesis]:
    """The terms of a full-rank fit: in type III given the `coding` that sums to zero, or else in type II."""
    columns, labels = term_columns(model.spec), term_labels(model.spec)
    identity = np.eye(len(model.names))
    for term, own in columns.items():
        if coding is not None:
            yield Hypothesis(labels[term], coding[own], 0)
        elif term:
            left_out = [j for other in columns if term < other for j in columns[other]]
            yield Hypothesis(labels[term], identity[left_out + own], len(left_out))


def _information_factor(model: Model) -> Floats:
    """An upper triangular R, rank by p, where R'R inverts the classical covariance: X'X in least squares.

    The intercept's row is shrunk, as in `factor_and_tolerance`; no other row depends on it.
    """
    parameters = model.parameters
    kept, null_space = ~parameters.aliased, parameters.null_space
    root = model.classical_covariance().basis[kept]
    sizes = lengths(root)
    # Factoring the covariance from its last row up gives U U' with U upper triangular, and R = U^-1.
    upper = np.asarray(np.linalg.qr((root / sizes[:, None])[::-1].T, mode="r")).T[::-1, ::-1]
    r = np.zeros((len(root), len(kept)))
    r[:, kept] = np.linalg.inv(upper) / sizes
    if not kept.all():
        if model.spec.intercept:
            r[0, 1:] += r[0, 0] * parameters.centre[1:-1]
            r[0] *= 1e-5
        r[:, ~kept] = -np.linalg.solve(null_space[~kept].T, (r[:, kept] @ null_space[kept]).T).T
    return r


def _unit_rows(rows: Floats, pivots: list[int]) -> Floats:
    """Each row scaled to give its own coefficient a weight of one."""
    return rows / rows[np.arange(len(pivots)), pivots][:, None]


def sequential_hypotheses(model: Model) -> Iterator[Hypothesis]:
    """Type I: each term's rows of the factor. A term that adds nothing to the earlier ones is left out."""
    r, labels = _information_factor(model), term_labels(model.spec)
    kept = ~model.parameters.aliased
    row = np.cumsum(kept) - 1
    for term, columns in term_columns(model.spec).items():
        if term and (own := [j for j in columns if kept[j]]):
            yield Hypothesis(labels[term], _unit_rows(r[row[own]], own), 0)


def partial_hypotheses(model: Model) -> Iterator[Hypothesis]:
    """Type II, at any rank: each term's rows of the factor, once it follows those that do not contain it."""
    r, columns, labels = _information_factor(model), term_columns(model.spec), term_labels(model.spec)
    full_rank = len(r) == r.shape[1]
    for term, own in columns.items():
        if not term:
            continue
        before = [j for other in adjusted_for(term, columns, 2) for j in columns[other]]
        after = [j for other in columns if term < other for j in columns[other]]
        if full_rank and not after:
            yield Hypothesis(labels[term], np.eye(len(r))[own], 0)
            continue
        order = before + own + after
        if not full_rank:
            added = enter(np.column_stack([r, np.zeros(len(r))]), [[j] for j in order], TOLERANCE).df
            order = [j for j, new in zip(order, added, strict=True) if new]
        rows = _unit_rows(np.linalg.qr(r[:, order])[0].T @ r, order)
        rows[:, before] = 0.0
        containing, tested = rows[np.isin(order, after)], rows[np.isin(order, own)]
        yield Hypothesis(labels[term], np.vstack([containing, tested]), len(containing))
