"""The upper tail and quantiles of the studentized range and of Dunnett's maximum, for many values at once.

With R the range of k standard normals and S^2 an independent chi-square over its df,
P(R / S > q) = E[W(q S)] where W(w) = P(R > w). W is tabulated once for each k. Both integrals have smooth,
fast-decaying integrands, for which the trapezoid rule converges geometrically, and neither subtracts from 1,
so the far tail keeps its relative accuracy. Dunnett's statistic is the range over only the pairs with a
control, and needs only another W.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

if TYPE_CHECKING:
    from linmod._native import Floats


# Past this range at most one pair differs by that much, to rounding: W is the sum over the pairs.
_PAIRWISE_FROM = 24.0
_DEGREE = 11
# Integrands are followed until they have fallen by exp(-_DECAY).
_DECAY = 36.0
_BLOCK = 1 << 14


def _tabulate(tail: Callable[[Floats], Floats], pieces: int) -> Floats:
    """Piecewise polynomials in sqrt(w), highest power first, for log(W(w) / W(w) of a single pair)."""
    from scipy.special import erfc

    nodes = np.cos(np.pi * (np.arange(_DEGREE + 1) + 0.5) / (_DEGREE + 1))
    w = _PAIRWISE_FROM * ((np.arange(pieces) + (nodes[:, None] + 1) / 2) / pieces) ** 2
    return np.linalg.solve(np.vander(nodes), np.log(tail(w) / erfc(w / 2))).astype(np.float64)


@lru_cache(maxsize=128)
def _range_table(k: int) -> Floats:
    from scipy.special import ndtr

    # W(w) = k * integral over the maximum z of phi(z) Phi(z)^(k-1) (1 - (1 - Phi(z-w) / Phi(z))^(k-1)).
    step = 0.4 / math.sqrt(2 * math.log(k))
    z = np.arange(-7.0, _PAIRWISE_FROM / 2 + 6.5, step)
    below = ndtr(z)
    density = k * step / math.sqrt(2 * math.pi) * np.exp(-z * z / 2) * below ** (k - 1)
    matters = (z > 0) | (density > 1e-18)
    z, below, density = z[matters], below[matters], density[matters]

    def tail(w: Floats) -> Floats:
        share = np.minimum(ndtr(z - w[..., None]) / below, 1 - 2.0**-53)
        return -np.expm1((k - 1) * np.log1p(-share)) @ density

    return _tabulate(tail, 40)


@lru_cache(maxsize=128)
def _control_table(loadings: tuple[float, ...], side: int = 0) -> Floats:
    """For normals whose correlations are products of `loadings`: given their common part z, independent.

    W is the chance that some one is beyond w in size. With `side` 1, it is that some one is above w, and
    with -1, that all are below -w.
    """
    from scipy.special import log_ndtr, ndtr

    # For very many groups, rounding bounds the work and moves no correlation by more than 0.001.
    angles = np.arcsin(loadings)
    angles, counts = np.unique(angles.round(3) if len(loadings) > 100 else angles, return_counts=True)
    shared = np.sin(angles)
    own = np.sqrt(1 - shared**2)
    step = 0.8 * own.min() / math.sqrt(1 + math.log(len(loadings)))
    z = np.arange(step / 2, _PAIRWISE_FROM / math.sqrt(2) * shared.max() + 7, step)
    z = np.concatenate([-z, z]) if side else z
    density = (1 if side else 2) * step / math.sqrt(2 * math.pi) * np.exp(-z * z / 2)

    def tail(w: Floats) -> Floats:
        chances = np.empty(w.shape)
        for piece, t in enumerate(w.T[:, :, None, None] / math.sqrt(2)):
            near = np.abs(z) < t.max() * shared.max() + 7 if side >= 0 else slice(None)
            mean = np.outer(z[near], shared)
            if side < 0:
                given = np.exp(log_ndtr((mean - t) / own) @ counts)
            else:
                beyond = ndtr((mean - t) / own) + (0.0 if side else ndtr((-mean - t) / own))
                given = -np.expm1(np.log1p(-np.minimum(beyond, 1 - 2.0**-53)) @ counts)
            chances[:, piece] = np.maximum(given @ density[near], 1e-300)
        return chances

    return _tabulate(tail, 10)


def _known_tail(w: Floats, table: Floats) -> Floats:
    from scipy.special import erfc

    pieces = table.shape[1]
    position = np.sqrt(np.minimum(w / _PAIRWISE_FROM, 1.0)) * pieces
    piece = np.minimum(position.astype(np.intp), pieces - 1)
    x = 2 * (position - piece) - 1
    excess = np.zeros_like(x)
    for coefficients in table:
        excess *= x
        excess += coefficients.take(piece)
    return np.exp(excess) * erfc(w / 2)


def _studentized_tail(q: Floats, table: Floats, k: int, df: float | Floats) -> Floats:
    """E[W(q S)], integrated over t = log S on a grid centred near each integrand's peak.

    With a `df` for each value, the grid is as fine as the largest needs and as wide as the smallest does.
    """
    least, most = (df.min(), df.max()) if isinstance(df, np.ndarray) else (df, df)
    typical_range = 2 * math.sqrt(2 * math.log(k)) - 1
    step = 0.65 / math.sqrt(2 * most + 30 + 12 * math.log(k) ** 2)
    reach = math.sqrt(_DECAY / least) + min(typical_range**2 / (4 * least), 1.0)
    t = np.arange(-reach - _DECAY / least, min(reach, 3.0) + step, step, dtype=np.float64)

    def density(t: Floats, df: float | Floats) -> Floats:
        return np.exp(df * (t - np.expm1(2 * t) / 2))

    peak = np.maximum(1 / np.hypot(1, q / np.sqrt(2 * df)), typical_range / np.maximum(q, typical_range))
    tail = np.empty_like(q)
    rows = max(1, _BLOCK // len(t))
    for start in range(0, len(q), rows):
        block = slice(start, start + rows)
        grid = np.log(peak[block, None]) + t
        own = df[block, None] if isinstance(df, np.ndarray) else df
        weighted = density(grid, own) * _known_tail(q[block, None] * np.exp(grid), table)
        tail[block] = weighted.sum(axis=1) / density(t, own).sum(axis=-1)
    return tail


def _octaves(df: Floats) -> Iterator[NDArray[np.bool_]]:
    """The positive degrees of freedom, in groups that each span at most a factor of two."""
    octave = np.floor(np.log2(np.where(df > 0, df, np.nan)))
    return (octave == each for each in np.unique(octave[df > 0]))


def range_sf(
    q: ArrayLike,
    k: int,
    df: float | Floats,
    loadings: tuple[float, ...] | None = None,
    one_sided: bool = False,
) -> Floats:
    """P(studentized range of `k` means > `q`) on `df` degrees of freedom, which may be infinite,
    and may be one for each `q`.

    With `loadings`, only the k - 1 differences from a control count, and their correlations are the products
    of their loadings. If `one_sided`, the largest of them is taken with its sign.
    """
    values = np.asarray(q, dtype=np.float64)
    if k < 2 or not (isinstance(df, np.ndarray) or df > 0):
        return np.full(values.shape, np.nan)
    if loadings is None or not one_sided:
        return _tail(values, _range_table(k) if loadings is None else _control_table(loadings), k, df)
    tail = _tail(np.maximum(values, 1e-300), _control_table(loadings, 1), k, df)
    if (values < 0).any():
        tail = np.where(values < 0, 1 - _tail(-values, _control_table(loadings, -1), k, df), tail)
    return tail


def _tail(values: Floats, table: Floats, k: int, df: float | Floats) -> Floats:
    tail, inside = np.full(values.shape, np.nan), (values > 0) & (values < np.inf)
    groups: list[tuple[NDArray[np.bool_], float | Floats]] = [(inside, df)]
    if isinstance(df, np.ndarray):
        groups = [(rows, df[rows]) for rows in _octaves(np.where(inside, df, np.nan))]
    for rows, own in groups:
        known = math.isinf(own[0] if isinstance(own, np.ndarray) else own)
        tail[rows] = (
            _known_tail(values[rows], table) if known else _studentized_tail(values[rows], table, k, own)
        )
    tail[values <= 0] = 1.0
    tail[values == np.inf] = 0.0
    return np.minimum(tail, 1.0)


@lru_cache(maxsize=128)
def range_isf(
    alpha: float, k: int, df: float, loadings: tuple[float, ...] | None = None, one_sided: bool = False
) -> float:
    """The value that the studentized range exceeds with probability `alpha`."""
    from scipy.special import stdtrit

    if k < 2 or not df > 0:
        return math.nan

    def gap(place: float) -> float:
        return math.log(max(float(range_sf(math.sinh(place), k, df, loadings, one_sided)), 1e-300) / alpha)

    # One pair alone and Bonferroni's bound over all pairs bracket the root; the Illinois rule closes in.
    bounds = (2 - one_sided, k * (k - 1))
    a, b = (math.asinh(-math.sqrt(2) * stdtrit(df, alpha / tests)) for tests in bounds)
    gap_a, gap_b = gap(a), gap(b)
    for _ in range(100):
        if abs(gap_b) < 1e-14 or abs(a - b) < 1e-14:
            break
        c = b - gap_b * (b - a) / (gap_b - gap_a)
        gap_c = gap(c)
        a, gap_a = (b, gap_b) if gap_c * gap_b < 0 else (a, gap_a / 2)
        b, gap_b = c, gap_c
    return math.sinh(b)


def range_quantiles(
    alpha: float, k: int, df: Floats, loadings: tuple[float, ...] | None = None, one_sided: bool = False
) -> Floats:
    """`range_isf` at each `df`. It is smooth in their logarithm, so among many it is interpolated."""

    def solved(each: Floats) -> Floats:
        return np.array([range_isf(alpha, k, value, loadings, one_sided) for value in each.tolist()])

    quantiles = np.full(len(df), np.nan)
    for rows in _octaves(df):
        distinct, place = np.unique(df[rows], return_inverse=True)
        if len(distinct) <= _DEGREE:
            quantiles[rows] = solved(distinct)[place]
            continue
        octave = math.floor(math.log2(distinct[0]))
        curve = np.polynomial.Chebyshev.interpolate(
            lambda x: np.arcsinh(solved(np.exp2(x))), _DEGREE, [octave, octave + 1]
        )
        quantiles[rows] = np.sinh(curve(np.log2(df[rows])))
    return quantiles
