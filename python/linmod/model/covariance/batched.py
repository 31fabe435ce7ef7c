"""Sandwich covariances of data in batches, from one pass that keeps sums of the scores `s z` and no rows."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from linmod.data.combinations import Combinations, compact
from linmod.errors import LinmodError, warn
from linmod.model.covariance import Covariance, sandwich
from linmod.model.covariance.products import shortened
from linmod.model.rows import fitted_rows

if TYPE_CHECKING:
    from linmod._native import Floats, Rows
    from linmod.design import ModelFrame
    from linmod.families import Family
    from linmod.model.abilities import Sandwiches, Scores
    from linmod.model.parameters import Solution


@dataclass(frozen=True)
class Sums:
    """What some batches add to a sandwich."""

    scale: float
    """The size of the largest score. It is not finite if some score is not."""
    residual: float
    level: float
    """These two are `sandwich.weighted_lengths`."""
    total: Floats
    """The sum of `s z`."""
    parts: Floats
    """The sum of `s z` in each of the `cells`, or else at most p rows with the cross-products of `s z`."""
    cells: Combinations | None
    """With clusters, the intersections of all the clusterings."""
    obstacle: str
    """Why the covariance is undefined, if it is."""
    blur: float = 0.0
    """`FittedRows.blur`, which is the same in every batch."""

    @np.errstate(all="ignore")
    def merge(self, later: Sums) -> Sums:
        """The sums over both sets of rows."""
        parts, cells = np.vstack([self.parts, later.parts]), None
        if self.cells is None or later.cells is None:
            parts = np.asarray(np.linalg.qr(parts, mode="r"))
        else:
            cells, codes = self.cells.union(later.cells)
            parts = _added_by(codes, parts)
        return Sums(
            float(np.maximum(self.scale, later.scale)),
            math.hypot(self.residual, later.residual),
            math.hypot(self.level, later.level),
            self.total + later.total,
            parts,
            cells,
            self.obstacle or later.obstacle,
            self.blur,
        )


def _added_by(codes: Rows, parts: Floats) -> Floats:
    """The sum of the `parts` that have each code."""
    sums = np.empty((int(codes.max()) + 1, parts.shape[1]))
    for j, column in enumerate(parts.T):
        sums[:, j] = np.bincount(codes, column)
    return sums


def cells_of(frame: ModelFrame, positions: Rows | None, clusters: Sequence[Any]) -> tuple[Combinations, Rows]:
    """The intersections of the clusterings, and which of them each active row is in."""
    return Combinations.of_rows([compact(sandwich.active_key(frame, positions, one)) for one in clusters])


def _root_of_products(frame: ModelFrame, solution: Solution, scores: Floats) -> Floats:
    """At most p rows with the cross-products of `s z`.

    The engine's factor will not do, as it drops a column that is nearly aliased within this one batch.
    """
    p = len(solution.coef)
    positions = np.arange(frame.n) if frame.rows is None else frame.rows
    step, root = max(sandwich.MOST_VALUES // (8 * p + 1), 4 * p), np.empty((0, p))
    for start in range(0, len(scores), step):
        z = frame.table(positions[start : start + step]).multiply(solution.centre, solution.centred_root)
        z *= scores[start : start + step, None]
        root = np.asarray(np.linalg.qr(np.vstack([root, shortened(z)]), mode="r"))
    return root


@np.errstate(all="ignore")
def _sum_batch(
    solution: Solution,
    perfect: bool,
    family: Family,
    firth: bool,
    type: str,
    names: tuple[str, ...],
    frame: ModelFrame,
    positions: Rows | None,
) -> Sums:
    if positions is not None:
        frame = frame.on_rows(positions)
    rows = fitted_rows(frame, positions, solution, perfect, family)
    scores = rows.solved_scores(firth)
    scale = float(np.abs(scores).max())
    # Scores may have any size, so they are divided by `unit` until `z` has cancelled the weights' part in it.
    usable = 0 < scale < math.inf
    unit, scores = (scale, scores / scale) if usable else (1.0, np.zeros(len(rows.y)))

    def totals(codes: Rows, count: int) -> Floats:
        return rows.table.group_sums(solution.centre, scores, codes, count) @ solution.centred_root

    cells, obstacle = None, sandwich.why_undefined(rows, type)
    if names:
        cells, codes = cells_of(frame, positions, names)
        parts = totals(codes, len(cells))
    elif usable and solution.rank and not obstacle:
        parts = _root_of_products(frame, solution, sandwich.inflated(scores, rows, type))
    else:
        parts = np.empty((0, len(solution.coef)))
    parts *= unit
    residual, level = sandwich.weighted_lengths(rows, scores)
    total = totals(np.zeros(len(scores), np.int64), 1)
    return Sums(scale, residual * unit, level, total * unit, parts, cells, obstacle, rows.blur)


def column_names(cluster: Any) -> sandwich.Clusterings:
    """The one or more columns that `cluster=` names. Nothing else can be matched to rows in batches."""
    given = cluster if isinstance(cluster, list | tuple) else [cluster]
    if not (0 < len(given) <= sandwich.MAX_CLUSTERINGS and all(isinstance(one, str) for one in given)):
        raise LinmodError(
            f"for data that is read in batches, cluster must be a column's name or a list of 1 to "
            f"{sandwich.MAX_CLUSTERINGS} names, not an array; add the clusters to the data as a column"
        )
    return sandwich.Clusterings(given)


@np.errstate(all="ignore")
def sandwich_in_batches(model: Scores, wanted: sandwich.Sandwich) -> Covariance:
    """What `sandwich` would give with all the rows in memory, for a `type` and a `cluster`."""
    type = wanted.type
    names = () if wanted.cluster is None else tuple(column_names(wanted.cluster))
    if type not in (("HC0", "HC1") if names else ("HC0", "HC1", "HC2", "HC3")):
        model.observations.check_in_memory(f"clustered {type}, unlike HC0 and HC1," if names else type)
    task = partial(
        _sum_batch,
        model.parameters,
        model.is_perfect,
        model.family,
        sandwich.is_firth(model.estimator),
        type,
        names,
    )
    sums = model.observations.fold(task, Sums.merge, names)
    return from_sums(model, model.parameters.centred_root, wanted, names, sums)


def from_sums(
    model: Sandwiches,
    basis: Floats,
    wanted: sandwich.Sandwich,
    names: Sequence[Any],
    sums: Sums,
    serial: Callable[[Floats, float], sandwich.Meat] | None = None,
) -> Covariance:
    """The sandwich of scores along `basis`. `serial` adds the lags to a root of the meat, given its noise."""
    label, df = wanted.type, model.robust_df
    codes = [] if sums.cells is None else [sandwich.without_gaps(key.codes) for key in sums.cells.keys]
    counts = tuple(int(one.max()) + 1 for one in codes)
    if counts:
        label, df = sandwich.with_clusters(label, names, counts)
    found = sandwich.without_meat(model, basis, model.nobs, sums.scale, df, label, counts)
    if not sandwich.needs_meat(model, found):
        return found
    if sums.obstacle:
        warn(sums.obstacle)
        return replace(found, scale=math.nan)
    scale, root_n = sums.scale, math.sqrt(model.nobs)

    def noise() -> float:
        return sandwich.noise_of(
            sums.residual / root_n / scale, sums.level / root_n / scale, sums.total / scale, sums.blur
        )

    def one_way(clusters: Rows) -> Floats:
        totals = _added_by(clusters, sums.parts)
        totals /= scale
        return shortened(totals) * sandwich.for_few_clusters(len(totals))

    meat = sandwich.clustered(codes, one_way, noise) if codes else sandwich.Meat(sums.parts.T / scale)
    if serial is not None:
        meat = serial(meat.half, noise())
    return sandwich.with_meat(model, found, meat, noise, wanted, model.nobs, model.rank)
