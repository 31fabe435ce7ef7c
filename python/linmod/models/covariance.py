"""Sandwich covariances: heteroscedasticity-consistent and clustered.

With `z = x @ root`, the weighted rows are orthonormal and the bread is the identity, so each estimator is
`root @ meat @ root.T` for a meat made of the scores `s z`.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from linmod import _native
from linmod.design import ModelFrame
from linmod.errors import LinmodError, check_option, warn
from linmod.models.observations import take

if TYPE_CHECKING:
    from linmod._native import Floats, Rows, Table
    from linmod.models.fit import Fit
    from linmod.models.rows import FittedRows

TYPES = ("classical", "HC0", "HC1", "HC2", "HC3")
# The power of 1 - leverage that each type divides the scores by.
_INFLATION = {"HC2": 0.5, "HC3": 1.0}
_MOST_VALUES = 1 << 21


def resolve_type(fit: Fit, type: str, cluster: Any) -> str:
    """The estimator meant; with clusters and no type, that of R's `vcovCL`."""
    check_option("type", type, TYPES)
    return fit._cluster_type if cluster is not None and type == "classical" else type


def clusterings(cluster: Any, n: int) -> Sequence[Any]:
    """The one or more names or arrays that `cluster=` gives for data of `n` rows."""
    if not isinstance(cluster, list | tuple) or len(cluster) == n:
        return [cluster]
    if not cluster:
        raise LinmodError("cluster is empty; give a column's name, an array, or a list of those")
    return cluster


@np.errstate(all="ignore")
def sandwich(fit: Fit, type: str, cluster: Any) -> tuple[float, Floats]:
    """`(scale, meat)`, where the covariance is `scale**2 * root @ meat @ root.T`."""
    rows = fit.rows("a robust covariance")
    frame, scores = rows.frame, rows.counted(rows.scores)
    scale = float(np.abs(scores).max()) or 1.0
    scores = scores / scale
    if cluster is not None:
        clusters = [_codes(frame, rows.positions, one) for one in clusterings(cluster, frame.n)]
        weights = rows.counted(rows.working_weights) if type in _INFLATION else scores
        meat = np.zeros_like(fit.solution.centred_root)
        # Several clusterings combine by inclusion and exclusion of their intersections.
        for size in range(1, len(clusters) + 1):
            for chosen in itertools.combinations(clusters, size):
                codes = chosen[0]
                for other in chosen[1:]:
                    codes = np.unique(codes * (other.max() + 1) + other, return_inverse=True)[1]
                meat -= (-1) ** size * _clustered(fit, frame, rows.positions, codes, scores, weights, type)
    else:
        if type in _INFLATION and (alone := rows.counted(rows.leverage) == 1).any():
            row = frame.row_name(int(take(np.arange(frame.n), rows.positions)[alone.argmax()]))
            warn(f"{type} is undefined because {row} has leverage 1; use HC0 or HC1")
            return np.nan, np.eye(len(fit.spec.names))
        meat = independent_meat(fit, frame, rows.positions, inflated(scores, rows, type))
    if fit.df_residual == 0:
        return np.nan, meat
    return scale, meat * correction(type, fit.nobs - (cluster is not None), fit.df_residual)


def inflated(scores: Floats, rows: FittedRows, type: str) -> Floats:
    """The counted rows' scores, allowing for their leverage as this type does."""
    return scores / (1 - rows.counted(rows.leverage)) ** _INFLATION[type] if type in _INFLATION else scores


def correction(type: str, nobs: Any, df_residual: Any) -> Any:
    """What this type multiplies the meat by."""
    return nobs / df_residual if type == "HC1" else 1


def weighted_by(frame: ModelFrame, rows: Rows | None, scores: Floats) -> Table:
    """The design on `rows`, with the squared scores as its weights."""
    weights = scores * scores
    if rows is not None:
        weights, squares = np.zeros(frame.n), weights
        weights[rows] = squares
    return frame.table(rows, weights, weights, None)


def independent_meat(fit: Fit, frame: ModelFrame, rows: Rows | None, scores: Floats) -> Floats:
    """The sum of `s^2 z z'`, from the engine's factor of the design weighted by `s^2`."""
    found = _native.lm(weighted_by(frame, rows, scores))[0]
    return meat_of(found["centred_r"], found["centre"] - fit.solution.centre, fit.solution.centred_root)


def meat_of(r: Floats, shift: Floats, centred_root: Floats) -> Floats:
    """The meat of one fit or a stack, from a factor centred `shift` from the fit. It overwrites `r`."""
    r[..., 0, :] += r[..., 0, :1] * shift
    half = r[..., :-1, :-1] @ centred_root
    return half.swapaxes(-1, -2) @ half


def unit_errors(root: Floats, unit_se: Floats, meat: Floats) -> Floats:
    """The roots of the diagonal of `root @ meat @ root.T`, for one fit or a stack, without overflow.

    `unit_se` holds the lengths of the rows of `root`.
    """
    axes = root / np.where(unit_se > 0, unit_se, 1)[..., None]
    return unit_se * np.sqrt(((axes @ meat) * axes).sum(axis=-1))


def _codes(frame: ModelFrame, rows: Rows | None, cluster: Any) -> Rows:
    """Each counted row's cluster, numbered without gaps."""
    codes = take(frame.groups(cluster, "cluster").codes, rows)
    if codes.min() < 0:
        row = take(np.arange(frame.n), rows)[codes.argmin()]
        raise LinmodError(f"cluster is missing in {frame.row_name(int(row))}, which the fit uses")
    numbers = np.cumsum(np.bincount(codes) > 0, dtype=np.int64) - 1
    if numbers[-1] == 0:
        raise LinmodError("cluster has only one group in the rows used; it needs at least two")
    return numbers[codes]


def _clustered(
    fit: Fit, frame: ModelFrame, rows: Rows | None, codes: Rows, scores: Floats, weights: Floats, type: str
) -> Floats:
    """The sum over clusters of the outer product of their total scores."""
    centre, root, count = fit.solution.centre, fit.solution.centred_root, int(codes.max()) + 1
    step = 1 if type in _INFLATION else max(1, _MOST_VALUES // max(len(root), 1))
    if step >= count:
        totals = frame.table(rows).group_sums(centre, scores, codes, count) @ root
        return totals.T @ totals * (count / (count - 1))

    order = np.argsort(codes, kind="stable")
    bounds = np.searchsorted(codes[order], np.arange(0, count + step, step))
    meat = np.zeros_like(root)
    for first, (start, end) in zip(range(0, count, step), itertools.pairwise(bounds), strict=True):
        members = order[start:end]
        table = frame.table(members if rows is None else rows[members])
        totals = table.group_sums(centre, scores[members], codes[members] - first, step) @ root
        if type in _INFLATION:
            z = table.multiply(centre, root) * np.sqrt(weights[members])[:, None]
            _, singular, axes = np.linalg.svd(z, full_matrices=False)
            # An axis that this cluster alone determines has no residual, and so no score to inflate.
            left = np.where(singular**2 > 1 - 1e-10, 1, 1 - singular**2)
            totals += (totals @ axes.T * (left ** -_INFLATION[type] - 1)) @ axes
        meat += totals.T @ totals
    return meat if type in _INFLATION else meat * (count / (count - 1))
