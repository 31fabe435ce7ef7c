"""What the test of each term tests, as linear functions of a fit's coefficients."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from linmod.design import Spec, Term
from linmod.inference.anova.submodels import term_columns, term_labels
from linmod.inference.anova.sums_of_squares import TOLERANCE, adjusted_for
from linmod.model.covariance import Covariance, lengths
from linmod.model.estimates import Estimates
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


def across_predictors(model: Model, type: int, coding: Floats | None) -> Iterator[Hypothesis]:
    """Each term in all the `term_loadings` together. An aliased coefficient counts as 0."""
    columns, labels = term_columns(model.spec), term_labels(model.spec)
    loadings = np.stack(model.term_loadings(), axis=1) * ~model.parameters.aliased
    if coding is not None:
        loadings = np.tensordot(coding, loadings, 1).astype(np.float64, copy=False)

    def functions(terms: Sequence[frozenset[str]]) -> Floats:
        rows = loadings[[j for term in terms for j in columns[term]]].reshape(-1, len(model.names))
        return rows[rows.any(axis=1)]

    terms = list(filter(None, columns))
    for place, term in enumerate(terms):
        left_out = (
            terms[place + 1 :] if type == 1 else [other for other in terms if type == 2 and term < other]
        )
        yield Hypothesis(labels[term], functions([*left_out, term]), len(functions(left_out)))


@np.errstate(invalid="ignore")  # complete separation leaves no information, and so NaN
def information_factor(model: Model, basis: Floats | None = None) -> Floats:
    """An upper triangular R, rank by p, where R'R is the design's X'X, or else inverts `basis @ basis.T`.

    The intercept's row is shrunk, as in `factor_and_tolerance`; no other row depends on it.
    """
    from scipy.linalg import solve_triangular

    parameters = model.parameters
    kept, null_space = ~parameters.aliased, parameters.null_space
    root = (model.classical_covariance().design_basis if basis is None else basis)[kept]
    sizes = lengths(root)
    # Factoring the covariance from its last row up gives U U' with U upper triangular, and R = U^-1.
    upper = np.asarray(np.linalg.qr((root / sizes[:, None])[::-1].T, mode="r")).T[::-1, ::-1]
    r = np.zeros((len(root), len(kept)))
    # Row by row, so that R U is the identity to rounding even where a distant origin makes U near singular.
    if len(upper):  # SciPy 1.13 refuses an empty system
        r[:, kept] = solve_triangular(upper, np.eye(len(upper)), trans="T", check_finite=False).T / sizes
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
    r, labels = information_factor(model), term_labels(model.spec)
    kept = ~model.parameters.aliased
    row = np.cumsum(kept) - 1
    for term, columns in term_columns(model.spec).items():
        if term and (own := [j for j in columns if kept[j]]):
            rows = _unit_rows(r[row[own]], own)
            if model.parameters.separated[own[0] :].any():  # they take in the later coefficients too
                rows[:] = np.nan
            yield Hypothesis(labels[term], rows, 0)


def partial_hypotheses(model: Model) -> Iterator[Hypothesis]:
    """Type II, at any rank: each term's rows of the factor, once it follows those that do not contain it."""
    r, columns, labels = information_factor(model), term_columns(model.spec), term_labels(model.spec)
    for term, own in columns.items():
        if not term:
            continue
        before = [j for other in adjusted_for(term, columns, 2) for j in columns[other]]
        after = [j for other in columns if term < other for j in columns[other]]
        yield Hypothesis(labels[term], *_entered(r, model.parameters.null_space, before, own, after))


def _independent(null_space: Floats, order: list[int]) -> list[int]:
    """Those of all the columns that, in this order, add to the earlier ones.

    Each dependence costs the last column that it has. That needs no tolerance for the columns' own lengths,
    which a distant origin would mislead.
    """
    ties, kept = null_space.copy(), []
    ties /= np.abs(ties).max(axis=0)
    for j in reversed(order):
        if not len(having := np.flatnonzero(ties[j])):
            kept.append(j)
            continue
        pivot = having[np.abs(ties[j, having]).argmax()]
        taken = np.outer(ties[:, pivot], ties[j, having] / ties[j, pivot])
        left = ties[:, having] - taken
        ties[:, having] = np.where(np.abs(left) > TOLERANCE * np.abs(taken), left, 0.0)
    return kept[::-1]


def _entered(
    r: Floats, null_space: Floats, before: list[int], own: list[int], after: list[int]
) -> tuple[Floats, int]:
    """With the columns in this order, the factor's rows for `after` and then `own`, and the first's count."""
    full_rank = len(r) == r.shape[1]
    if full_rank and not after:
        return np.eye(len(r))[own], 0
    order = before + own + after
    if not full_rank:
        order = _independent(null_space, order)
    rows = _unit_rows(np.linalg.qr(r[:, order])[0].T @ r, order)
    rows[:, before] = 0.0
    containing, tested = rows[np.isin(order, after)], rows[np.isin(order, own)]
    return np.vstack([containing, tested]), len(containing)


def last_functions(model: Model, terms: Sequence[Term]) -> Floats:
    """The functions that are zero where these terms add nothing to all the others."""
    if len(model.spec.terms) == 1 and (alone := list(sequential_hypotheses(model))):
        return alone[0].functions
    columns = term_columns(model.spec)
    own = [j for term in terms for j in columns[frozenset(term.variables)]]
    others = sorted(set(range(len(model.names))) - set(own))
    return _entered(information_factor(model), model.parameters.null_space, others, own, [])[0]


# Satterthwaite's joint degrees of freedom depend on which functions span a hypothesis. These choose them.


def against_first_levels(spec: Spec, term: Term, functions: Floats) -> Floats:
    """The functions that give a term's coefficients, as they would be under treatment contrasts."""
    whole: Floats = np.eye(1)
    for label, full in zip(term.variables[::-1], term.full[::-1], strict=True):
        variable = spec.variables[label]
        change: Floats = np.eye(len(variable.suffixes(full)))
        if not full and len(variable.levels) == len(change) + 1:
            change = variable.contrast_matrix[1:] - variable.contrast_matrix[0]
        whole = np.kron(whole, change).astype(np.float64)
    return whole @ functions


def have_one_unit(spec: Spec, columns: Sequence[int]) -> bool:
    """Whether these columns' coefficients are in the same units, whatever those of the predictors."""
    numeric = {
        frozenset(pair for pair in spec.structure[j] if not spec.variables[pair[0]].levels) for j in columns
    }
    return len(numeric) <= 1


def free_of_units(model: Model, functions: Floats) -> Floats:
    """The matrix that makes these functions orthonormal under the design, and so free of any units."""
    directions = Estimates(model, functions, Covariance(model.classical_covariance().design_basis)).directions
    sizes = lengths(directions)
    return np.linalg.inv(np.linalg.qr((directions / sizes[:, None]).T, mode="r")).T / sizes
