"""Sandwich covariances of a model with several linear predictors, from its rows' scores a block at a time.

The scores are along the classical covariance's basis, in which the bread is the identity.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from linmod.errors import LinmodError
from linmod.model.covariance import Covariance, batched, sandwich
from linmod.model.covariance.keys import ActiveRows
from linmod.model.covariance.products import shortened

if TYPE_CHECKING:
    from linmod._native import Floats, Rows
    from linmod.design import ModelFrame
    from linmod.model.abilities import JointScores

    Scorer = Callable[[ModelFrame], Floats]


def _blocks(scorer: Scorer, width: int, rows: ActiveRows) -> Iterator[tuple[slice, Floats]]:
    positions, step = rows.in_data, max(sandwich.MOST_VALUES // (8 * width + 1), 4 * width)
    for start in range(0, len(positions), step):
        block = slice(start, start + step)
        yield block, scorer(rows.frame.on_rows(positions[block]))


def totals(scorer: Scorer, width: int, rows: ActiveRows, codes: Rows, count: int) -> Floats:
    """The sum of the scores over each of `count` sets of rows."""
    sums = np.zeros((width, count))
    for block, scores in _blocks(scorer, width, rows):
        for total, column in zip(sums, scores.T, strict=True):
            np.add.at(total, codes[block], column)
    return sums.T


@np.errstate(all="ignore")
def _sum_batch(
    scorer: Scorer, width: int, clusters: Sequence[Any], frame: ModelFrame, positions: Rows | None
) -> batched.Sums:
    rows, cells = ActiveRows(frame, positions), None
    if clusters:
        cells, codes = batched.cells_of(frame, positions, clusters)
        parts = totals(scorer, width, rows, codes, len(cells))
        total = parts.sum(axis=0)
    else:
        parts, total = np.empty((0, width)), np.zeros(width)
        for _, scores in _blocks(scorer, width, rows):
            parts, total = np.vstack([parts, shortened(scores)]), total + scores.sum(axis=0)
            parts = np.asarray(np.linalg.qr(parts, mode="r"))
    # Along this basis, the scores are like residuals of unit variance times orthonormal columns.
    scale = 1.0 if np.isfinite(total).all() else math.nan
    return batched.Sums(scale, math.sqrt(len(rows.in_data)), 0.0, total, parts, cells, "")


def refuse_leverage(model: JointScores, type: str) -> LinmodError:
    """The error for a type that needs a hat matrix."""
    return LinmodError(
        f"{type} needs each row's leverage, which a fit from {model.estimator.name} does not have; "
        "use HC0, HC1 or the bootstrap"
    )


@np.errstate(all="ignore")
def joint_sandwich(model: JointScores, wanted: sandwich.Sandwich) -> Covariance:
    """The covariance that is `wanted`."""
    if wanted.type not in ("HC0", "HC1"):
        raise refuse_leverage(model, wanted.type)
    observations, basis, scorer = model.observations, model.classical_covariance().basis, model.scorer()
    clusters: Sequence[Any] = ()
    if wanted.cluster is not None and observations.in_batches:
        clusters = tuple(batched.column_names(wanted.cluster))
    elif not observations.in_batches:
        n = observations.frame("a robust covariance").n
        clusters = () if wanted.cluster is None else sandwich.clusterings(wanted.cluster, n)
    task = partial(_sum_batch, scorer, basis.shape[1], clusters)
    sums = observations.fold(task, batched.Sums.merge, clusters if observations.in_batches else ())
    if wanted.lag_weights is None:
        return batched.from_sums(model, basis, wanted, clusters, sums)
    rows = ActiveRows.of(model, "HAC")
    positions = rows.in_data

    def along(members: Rows | slice, axes: Floats) -> Floats:
        return scorer(rows.frame.on_rows(positions[members])) @ axes

    serial = partial(sandwich.serial, along, len(positions), wanted)
    return batched.from_sums(model, basis, wanted, clusters, sums, serial)
