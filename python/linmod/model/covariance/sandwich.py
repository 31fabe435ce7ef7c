"""Sandwich covariances: heteroscedasticity-consistent, clustered, and autocorrelation-consistent.

With `z = x @ root`, the weighted rows are orthonormal and the bread is the identity, so each estimator is
`root @ meat @ root.T` for a meat made of the scores `s z`. A meat is held as a `half`, with
`meat = half @ half.T`. The estimators are those of Zeileis, Köll and Graham (2020), "Various versatile
variances", Journal of Statistical Software 95(1).
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from linmod import _native
from linmod.data.keys import Key
from linmod.design import ModelFrame
from linmod.design.observations import take
from linmod.errors import LinmodError, warn
from linmod.model.covariance import Covariance, lengths, positive_root, signed_lengths
from linmod.model.covariance.products import is_far_from_singular, product, shortened
from linmod.model.statistics import largest

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from linmod._native import Floats, Rows, Table
    from linmod.model.abilities import Scores
    from linmod.model.protocol import Estimator, Model
    from linmod.model.rows import FittedRows

    # Each row's cluster, as integers of any width.
    Codes = NDArray[Any]

TYPES = ("classical", "HC0", "HC1", "HC2", "HC3")
# Each further clustering doubles the number of intersections to be summed.
MAX_CLUSTERINGS = 8
# The power of 1 - leverage that each type divides the scores by.
INFLATION = {"HC2": 0.5, "HC3": 1.0}
MOST_VALUES = 1 << 21
# The clusters' totals are held this many numbers for each row at a time.
_MOST_PER_ROW = 5
_BLOCK_ROWS = 1 << 14
_ROUNDING = 16 * float(np.finfo(float).eps)


class Timeline(NamedTuple):
    """The active rows in the order of time, and their periods in that order, no two the same."""

    order: Rows
    moments: Rows


class Meat(NamedTuple):
    """A `Covariance`'s `half` and `signs`."""

    half: Floats
    signs: Floats | None = None
    instead: Floats | None = None
    """With `signs`, a root of a simpler meat that has no negative eigenvalue."""


class Sandwich(NamedTuple):
    """Which sandwich is wanted."""

    type: str = "HC0"
    cluster: Any = None
    """A column's name, an array, or a list of those."""
    count_clusters: bool = True
    """Whether HC0 and HC1 multiply each clustering's meat by G / (G - 1)."""
    lag_weights: Floats | None = None
    """For autocorrelation, the weight of the products of rows 1, 2, ... apart."""
    frequencies: Floats | None = None
    """How many identical rows each active row stands for; its weight includes that."""
    observed: bool = False
    """Whether the bread is the observed information rather than the expected."""
    timeline: Timeline | None = None
    """For autocorrelation, when the rows were; by default they are consecutive periods."""
    indefinite: bool = False
    """Whether negative eigenvalues stay, as in statsmodels, while no coefficient's variance is negative."""


class Clusterings(tuple[Any, ...]):
    """Names or arrays that are known to be several clusterings, rather than one's labels."""


def numbered(frame: ModelFrame, cluster: Any, what: str = "cluster") -> Floats:
    """A number for each row's cluster; NaN where that is missing."""
    codes = frame.groups(cluster, what).codes
    return np.where(codes < 0, np.nan, codes)


def clusterings(cluster: Any, n: int) -> Sequence[Any]:
    """The one or more names or arrays that `cluster=` gives for data of `n` rows."""
    if isinstance(cluster, Clusterings):
        return cluster
    if not isinstance(cluster, list | tuple) or len(cluster) == n:
        return [cluster]
    if not cluster:
        raise LinmodError("cluster is empty; give a column's name, an array, or a list of those")
    if np.ndim(cluster[0]) == 0 and not isinstance(cluster[0], str):
        return [cluster]  # labels, of the wrong length
    if len(cluster) > MAX_CLUSTERINGS:
        raise LinmodError(
            f"cluster lists {len(cluster):,} clusterings, and the limit is {MAX_CLUSTERINGS}; as each row's "
            f"cluster, it would need {n:,} values"
        )
    return cluster


def sandwich(model: Scores, wanted: Sandwich, df: float) -> Covariance:
    """The covariance that is `wanted`. Its tests have `df`, or one less than the fewest clusters."""
    return model.reading(lambda own: _sandwich(own, wanted, df))


@np.errstate(all="ignore")
def _sandwich(model: Scores, wanted: Sandwich, df: float) -> Covariance:
    rows, type = model.rows("a robust covariance"), wanted.type
    obstacle = why_undefined(rows, type) if wanted.cluster is None and model.rank else ""
    frame, scores = rows.frame, rows.solved_scores(is_firth(model.estimator))
    given = [] if wanted.cluster is None else clusterings(wanted.cluster, frame.n)
    codes = [_codes(frame, rows.positions, one) for one in given]
    counts = tuple(int(one.max()) + 1 for one in codes)
    label = type if wanted.lag_weights is None else f"HAC up to lag {len(wanted.lag_weights)}"
    if counts:
        label, df = with_clusters(label, given, counts)
    scale = largest(scores)
    nobs = model.nobs if wanted.frequencies is None else float(wanted.frequencies.sum())
    found = without_meat(model, model.parameters.centred_root, nobs, scale, df, label, counts)
    if not needs_meat(model, found):
        return found

    def noise() -> float:
        return _noise(model, rows, scores / scale, scale)

    if codes:
        meat = clustered(codes, lambda one: _one_way(model, rows, one, scores, scale, wanted), noise)
    elif wanted.lag_weights is not None:
        own = scores / scale
        along = partial(_along, model, frame, take(np.arange(frame.n), rows.positions), own)
        meat = serial(along, len(scores), wanted, _independent(model, rows, own), noise())
    elif obstacle:
        warn(obstacle)
        return replace(found, scale=math.nan)
    else:
        # A row that stands for f has f times the square of one's score, not f^2 times.
        own = scores / (scale if wanted.frequencies is None else scale * np.sqrt(wanted.frequencies))
        meat = Meat(_independent(model, rows, inflated(own, rows, type)))
    counted = model.counted_parameters(codes)
    bread = observed_bread(model, rows) if wanted.observed else None
    return with_meat(model, found, meat, noise, wanted, nobs, counted, bread)


def is_firth(estimator: Estimator) -> bool:
    """Whether its estimates solve Firth's equations, whose terms then take the scores' place."""
    return bool(getattr(estimator, "firth", False))


def with_clusters(label: str, given: Sequence[Any], counts: tuple[int, ...]) -> tuple[str, int]:
    """The label and the degrees of freedom of a covariance with these clusterings."""
    by = f" by {' and '.join(given)}" if all(isinstance(one, str) for one in given) else ""
    return f"{label}, clustered{by}; {' and '.join(map(str, counts))} clusters", min(counts) - 1


def without_meat(
    model: Model, basis: Floats, nobs: float, scale: float, df: float, label: str, counts: tuple[int, ...]
) -> Covariance:
    """The start of a sandwich, on the `scale` of the largest score; NaN if the scores say nothing."""
    scale = scale if nobs > model.rank + model.absorbed_rank and math.isfinite(scale) else math.nan
    return Covariance(basis, scale, df, label, clusters=counts)


def needs_meat(model: Model, start: Covariance) -> bool:
    """Whether that is not already the whole answer, as it is when it is zero or undefined."""
    return start.scale > 0 and model.rank > 0


def why_undefined(rows: FittedRows, type: str) -> str:
    """What keeps this type from allowing for these rows' leverage, if anything does."""
    if type not in INFLATION or not (alone := rows.active(rows.leverage) == 1).any():
        return ""
    row = rows.frame.row_name(int(take(np.arange(rows.frame.n), rows.positions)[alone.argmax()]))
    return f"{type} is undefined because {row} has leverage 1; use HC0 or HC1"


def with_meat(
    model: Model,
    start: Covariance,
    meat: Meat,
    noise: Callable[[], float],
    wanted: Sandwich,
    nobs: float,
    counted: int,
    bread: Floats | None = None,
) -> Covariance:
    """The sandwich of a meat whose scores were divided by the scale of `start`."""
    (half, signs, instead), scale, counts = meat, start.scale, start.clusters
    floor = 0.0
    if not is_far_from_singular(half, model.rank, model.scale / scale):
        floor = noise() + _ROUNDING * float(np.linalg.norm(half))
    if bread is not None:
        half, instead = bread @ half, None if instead is None else bread @ instead
    if signs is not None and (
        not wanted.indefinite or _has_negative_variance(model, start.basis, half, signs, floor)
    ):
        simpler = "the one-way covariances' sum" if counts else "the covariance without lags"
        warn(
            f"the covariance has negative eigenvalues; in their directions {simpler} is used, "
            "which raises the errors"
        )
        # Another origin, unit, order or contrast only rotates `z`, and so leaves this repair as it is.
        half, signs = positive_root(half, signs, instead), None
        floor = noise() + _ROUNDING * float(np.linalg.norm(half))
    scale *= math.sqrt(correction(wanted.type, nobs - bool(counts), nobs - counted))
    return Covariance(start.basis, scale, start.df, start.label, half, signs, floor, counts)


def _has_negative_variance(model: Model, basis: Floats, half: Floats, signs: Floats, floor: float) -> bool:
    directions = model.parameters.directions(basis)
    root = directions @ half
    return bool(np.isnan(signed_lengths(root, signs)[lengths(root) > floor * lengths(directions)]).any())


def inflated(scores: Floats, rows: FittedRows, type: str) -> Floats:
    """The active rows' scores, allowing for their leverage as this type does."""
    if type not in INFLATION:
        return scores
    rest = 1 - rows.active(rows.leverage)
    return np.divide(scores, rest if type == "HC3" else np.sqrt(rest, out=rest), out=rest)


def correction(type: str, nobs: Any, df_residual: Any) -> Any:
    """What this type multiplies the meat by."""
    return nobs / df_residual if type == "HC1" else 1


def totals(model: Scores, table: Table, scores: Floats, codes: Codes, count: int) -> Floats:
    """The sum of `s z` over each of `count` sets of rows."""
    return table.group_sums(model.parameters.centre, scores, codes, count) @ model.parameters.centred_root


def _noise(model: Scores, rows: FittedRows, scores: Floats, scale: float) -> float:
    """How much the errors in the fit and in its residuals can add to a row of `half`."""
    (residual, level), root_n = weighted_lengths(rows, scores), math.sqrt(len(scores))
    total = totals(model, rows.frame.table(rows.positions), scores, np.zeros(len(scores), np.int64), 1)
    return noise_of(residual / root_n, level / root_n / scale, total, rows.blur)


def weighted_lengths(rows: FittedRows, scores: Floats) -> tuple[float, float]:
    """The lengths of the weighted residuals that give these scores, and of the weighted linear predictor."""
    root = np.sqrt(rows.active(rows.working_weights))
    residual = float(lengths(np.divide(scores, root, out=np.zeros_like(root), where=root > 0)))
    return residual, float(lengths(root * rows.active(rows.predictor)))


def noise_of(residual: float, level: float, sums: Floats, blur: float) -> float:
    """That noise, from the root mean squares of those two, the total of `s z`, and the rows' `blur`."""
    # At the exact estimates the scores add up to zero, so their total measures the fit's own error. It is
    # more than that on a boundary.
    total = float(np.linalg.norm(sums))
    unsolved = 8 * total if total < 1e-6 * residual + 1e-12 * level else 0
    return _ROUNDING * (residual + level) + blur * residual + unsolved


def weighted_by(frame: ModelFrame, rows: Rows | None, scores: Floats) -> Table:
    """The design on `rows`, with the squared scores as its weights."""
    weights = _in_data(frame, rows, scores * scores)
    return frame.table(rows, weights, weights, None)


def _in_data(frame: ModelFrame, rows: Rows | None, values: Any, otherwise: int = 0) -> Any:
    """The `values` of these rows among all the frame's."""
    if rows is None:
        return values
    whole = np.full(frame.n, otherwise, values.dtype)
    whole[rows] = values
    return whole


def _independent(model: Scores, rows: FittedRows, scores: Floats) -> Floats:
    """A root of the sum of `s^2 z z'`, from the engine's factor of the design weighted by `s^2`."""
    r, centre = _native.triangle(weighted_by(rows.frame, rows.positions, scores))
    return half_of(r, centre - model.parameters.centre, model.parameters.centred_root)


def half_of(r: Floats, shift: Floats, centred_root: Floats) -> Floats:
    """That root for one fit or a stack, from a factor centred `shift` from the fit. It overwrites `r`."""
    r[..., 0, :] += r[..., 0, :1] * shift
    return product(r[..., :-1, :-1], centred_root).swapaxes(-1, -2)


def observed_bread(model: Scores, rows: FittedRows) -> Floats | None:
    """The inverse of the observed information of `z`; None where that is the expected, the identity."""
    if model.family.is_canonical:
        return None
    weights = rows.active(rows.observed_weights)
    information = np.diag(model.parameters.aliased * 1.0)
    for sign in (1, -1):
        if (part := np.maximum(sign * weights, 0)).any():
            half = _independent(model, rows, np.sqrt(part))
            information += sign * half @ half.T
    return np.linalg.pinv(information, hermitian=True)


def _codes(frame: ModelFrame, rows: Rows | None, cluster: Any) -> Codes:
    """Each active row's cluster, numbered without gaps."""
    codes, levels = active_key(frame, rows, cluster)
    return codes if rows is None and len(levels) > 1 else without_gaps(codes)


def active_key(frame: ModelFrame, rows: Rows | None, cluster: Any) -> Key:
    """Each active row's cluster, which must not be missing."""
    key = frame.groups(cluster, "cluster")
    codes = take(key.codes, rows)
    if codes.min() < 0:
        row = take(np.arange(frame.n), rows)[codes.argmin()]
        raise LinmodError(f"cluster is missing in {frame.row_name(int(row))}, which the fit uses")
    return Key(codes, key.levels)


def without_gaps(codes: Codes) -> Codes:
    """Clusters numbered from 0, of which there must be two."""
    numbers, distinct = _native.number_integers(codes)
    if len(distinct) == 1:
        raise LinmodError("cluster has only one group in the rows used; it needs at least two")
    return numbers


def for_few_clusters(count: int) -> float:
    """What HC0 and HC1 multiply the totals of `count` clusters by."""
    return math.sqrt(count / (count - 1))


def _one_way(
    model: Scores, rows: FittedRows, codes: Codes, scores: Floats, scale: float, wanted: Sandwich
) -> Floats:
    """Rows whose cross-products are those of the clusters' total scores, over `scale`."""
    solution, count, power = model.parameters, int(codes.max()) + 1, INFLATION.get(wanted.type)
    step = max(1, max(MOST_VALUES, _MOST_PER_ROW * len(codes)) // len(solution.coef))
    table, parts = rows.frame.table(rows.positions), []
    for first in range(0, count, step):
        own, size = codes.astype(np.int32) - first if first else codes, min(step, count - first)
        if power is None:
            sums = table.group_sums(solution.centre, scores, own, size, scale)
            parts.append(shortened(sums, solution.centred_root))
        else:
            parts.append(shortened(inflated_totals(model, rows, own, size, scores / scale, power)))
    root = parts[0] if len(parts) == 1 else shortened(np.vstack(parts))
    return root * for_few_clusters(count) if wanted.count_clusters and power is None else root


def inflated_totals(
    model: Scores, rows: FittedRows, codes: Codes, count: int, scores: Floats, power: float
) -> Floats:
    """The total scores of the first `count` clusters, each over this power of `I - z' W z` on its rows."""
    frame, positions, weights = rows.frame, rows.positions, rows.active(rows.working_weights)
    centre, root = model.parameters.centre, model.parameters.centred_root
    table = frame.table(None, _in_data(frame, positions, scores), _in_data(frame, positions, weights), None)
    sums = table.inflated_sums(centre, root, _in_data(frame, positions, codes, -1), count, power)
    if not len(left := np.flatnonzero(np.isnan(sums[:, 0]))):
        return sums
    # The engine leaves the few clusters that are huge, or of great leverage.
    order = np.flatnonzero(np.isin(codes, left))
    order = order[np.argsort(codes[order], kind="stable")]
    for cluster, members in zip(left, np.split(order, codes[order].searchsorted(left[1:])), strict=True):
        z = frame.table(members if positions is None else positions[members]).multiply(centre, root)
        total = np.einsum("i,ij->j", scores[members], z)
        z *= np.sqrt(weights[members])[:, None]
        _, singular, axes = np.linalg.svd(shortened(z), full_matrices=False)
        # An axis that this cluster alone determines has no residual, and so no score to inflate.
        rest = 1 - rows.rounded_to_one(singular**2, 1e-10)
        rest[rest == 0] = 1
        sums[cluster] = total + (axes @ total * (rest**-power - 1)) @ axes
    return sums


def clustered(clusters: list[Codes], one_way: Callable[[Codes], Floats], noise: Callable[[], float]) -> Meat:
    """Several clusterings combine by inclusion and exclusion of their intersections.

    `one_way` gives rows whose cross-products are the meat of one clustering.
    """
    parts, signs = [], []
    for size in range(1, len(clusters) + 1):
        for codes, *others in itertools.combinations(clusters, size):
            for other in others:
                codes = _native.number_integers(codes.astype(np.int64) * (int(other.max()) + 1) + other)[0]
            parts.append(one_way(codes))
            signs += [1.0 if size % 2 else -1.0] * len(parts[-1])
    if len(parts) == 1:
        return Meat(parts[0].T)
    # Added in a basis in which all the parts together are orthonormal, small variances keep their digits.
    axes, factor = np.linalg.qr(np.vstack(parts))
    return _signed_half(factor.T, (axes.T * signs) @ axes, noise(), np.vstack(parts[: len(clusters)]).T)


def _signed_half(outer: Floats, inner: Floats, noise: float, instead: Floats) -> Meat:
    """The meat `outer @ inner @ outer.T`, which may have negative eigenvalues."""
    values, axes = np.linalg.eigh(inner)
    values[np.abs(values) < 1e-13 * max(1.0, np.abs(values).max())] = 0
    half = outer @ (axes * np.sqrt(np.abs(values)))
    if np.linalg.norm(half[:, values < 0]) <= 4 * (noise + _ROUNDING * np.linalg.norm(outer)):
        return Meat(half[:, values > 0])
    return Meat(half, np.sign(values), instead)


def bartlett(lags: int, span: int) -> Floats:
    """The weights of rows 1, 2, ... periods apart, where none are further apart than `span`."""
    return 1 - np.arange(1.0, min(lags, span) + 1) / (lags + 1)


def lagged_products(z: Floats, count: int, lag_weights: Floats, moments: Rows | None) -> Floats:
    """The first `count` rows' weighted products with later rows, and half of those with themselves."""
    own = z[:count]
    ahead, by_distance = own / 2, np.concatenate([[1], lag_weights, [0]])
    for lag, weight in enumerate(lag_weights[: len(z) - 1], 1):
        later = z[lag : lag + count]
        if moments is not None:
            weight = by_distance.take(moments[lag : lag + count] - moments[: len(later)], mode="clip")[
                :, None
            ]
        ahead[: len(later)] += later * weight
    return own.T @ ahead


def _along(
    model: Scores, frame: ModelFrame, positions: Rows, scores: Floats, members: Rows | slice, axes: Floats
) -> Floats:
    basis = model.parameters.centred_root @ axes
    return frame.table(positions[members]).multiply(model.parameters.centre, basis) * scores[members, None]


def serial(
    along: Callable[[Rows | slice, Floats], Floats], n: int, wanted: Sandwich, half: Floats, noise: float
) -> Meat:
    """Newey and West's (1987) estimator, a block of rows at a time, where `half` is its root without lags.

    `along` gives the scores of some of the `n` active rows, times a matrix.
    """
    lag_weights, timeline = wanted.lag_weights, wanted.timeline
    assert lag_weights is not None
    # In a basis in which the scores themselves are orthonormal, as for several clusterings.
    axes, sizes, _ = np.linalg.svd(half, full_matrices=False)
    kept = sizes > noise + _ROUNDING * sizes[0]
    if not kept.any():
        return Meat(axes[:, kept])
    outer, inverse = axes[:, kept] * sizes[kept], axes[:, kept] / sizes[kept]
    inner = np.zeros((outer.shape[1],) * 2)
    for start in range(0, n, _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS + len(lag_weights))
        z = along(block if timeline is None else timeline.order[block], inverse)
        moments = None if timeline is None else timeline.moments[block]
        inner += lagged_products(z, _BLOCK_ROWS, lag_weights, moments)
    return _signed_half(outer, inner + inner.T, noise, outer)
