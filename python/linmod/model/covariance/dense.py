"""Covariances that are summed from a matrix with a row for each observation."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from linmod.design.observations import take
from linmod.errors import LinmodError
from linmod.model.covariance import Covariance
from linmod.model.covariance.sandwich import (
    MOST_VALUES,
    Sandwich,
    clustered,
    correction,
    for_few_clusters,
    lagged_products,
    sandwich,
    shortened,
    without_gaps,
)

if TYPE_CHECKING:
    from linmod._native import Floats, Rows
    from linmod.model.abilities import LeastSquares


def jackknife(model: LeastSquares, codes: Rows, centred: bool) -> Covariance:
    """From the fits that each leave out one of G clusters, which `codes` gives for all the data's rows.

    It is (G - 1) / G times their spread about the whole fit or, if `centred`, about their own mean. On
    orthonormal columns Z, leaving out cluster g moves the fit by `(I - Zg' Zg)^-1 Zg' e`. See MacKinnon,
    Nielsen and Webb (2023), "Fast and reliable jackknife and bootstrap methods for cluster-robust inference".
    """
    found = sandwich(model, Sandwich("HC0", codes), math.inf)
    found = replace(found, label=found.label.replace("HC0", "jackknife" if centred else "CRV3", 1))
    if found.half is None:
        return found
    rows, solution = model.rows("the jackknife"), model.parameters
    codes, positions = (
        without_gaps(take(codes, rows.positions)),
        take(np.arange(rows.frame.n), rows.positions),
    )
    roots, residuals = np.sqrt(rows.active(rows.working_weights)), rows.active(rows.pearson_residuals)
    order, sizes, width = np.argsort(codes, kind="stable"), np.bincount(codes), len(solution.coef)
    starts, moves = np.cumsum(sizes) - sizes, []
    for size in np.unique(sizes).tolist():  # clusters of one size are solved together
        firsts = starts[sizes == size]
        step = max(1, MOST_VALUES // (width * max(width, size)))
        for first in range(0, len(firsts), step):
            members = order[firsts[first : first + step, None] + np.arange(size)]
            z = rows.frame.table(positions[members.ravel()]).multiply(solution.centre, solution.centred_root)
            z = (z.reshape(-1, size, width) * roots[members][..., None]).swapaxes(1, 2)
            left = np.eye(width) - z @ z.swapaxes(1, 2)
            if np.linalg.eigvalsh(left).min() < 1e-10:
                raise LinmodError(
                    "the jackknife is undefined, as the design is rank-deficient without some cluster; "
                    "that is so when each cluster has its own intercept"
                )
            moves.append(np.linalg.solve(left, z @ (residuals[members][..., None] / found.scale))[..., 0])
    spread = np.vstack(moves)
    half = shortened(spread - spread.mean(axis=0) if centred else spread).T / for_few_clusters(len(sizes))
    return replace(found, half=half)


def of_scores(scores: Floats, wanted: Sandwich) -> Covariance:
    """HC0 or HC1, from the rows' scores by parameters whose information is the identity.

    `wanted.cluster` is a list of clusterings, numbered without gaps.
    """
    (nobs, width), counts = scores.shape, tuple(int(codes.max()) + 1 for codes in wanted.cluster)

    def one_way(codes: Rows) -> Floats:
        totals = np.column_stack([np.bincount(codes, column) for column in scores.T])
        return shortened(np.asarray(totals, float)) * (
            for_few_clusters(len(totals)) if wanted.count_clusters else 1.0
        )

    if counts:
        half, signs, _ = clustered(wanted.cluster, one_way, lambda: 0.0)
    elif wanted.lag_weights is None:
        half, signs = shortened(scores).T, None
    else:
        ahead = lagged_products(scores, nobs, wanted.lag_weights, None)
        values, axes = np.linalg.eigh(ahead + ahead.T)
        half, signs = axes * np.sqrt(np.abs(values)), np.sign(values) if values[0] < 0 else None
    size = correction(wanted.type, nobs - bool(counts), nobs - width if nobs > width else math.nan)
    label = "HAC" if wanted.lag_weights is not None else f"{wanted.type}{', clustered' * bool(counts)}"
    df = min(counts, default=math.inf) - 1
    return Covariance(np.eye(width), math.sqrt(size), df, label, half, signs, clusters=counts)
