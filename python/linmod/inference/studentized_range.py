"""The upper tail and quantiles of the studentized range, for many values at once.

With R the range of k standard normals and S^2 an independent chi-square over its df,
P(R / S > q) = E[W(q S)] where W(w) = P(R > w). W is tabulated once for each k. Both integrals have smooth,
fast-decaying integrands, for which the trapezoid rule converges geometrically, and neither subtracts from 1,
so the far tail keeps its relative accuracy.
"""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]

# Past this range at most one pair differs by that much, to rounding: W is the sum over the pairs.
_PAIRWISE_FROM = 24.0
_PIECES = 40
_DEGREE = 11
# Integrands are followed until they have fallen by exp(-_DECAY).
_DECAY = 36.0
_BLOCK = 1 << 14


@lru_cache(maxsize=128)
def _excess_table(k: int) -> Floats:
    """Piecewise polynomials in sqrt(w), highest power first, for log(W(w) / W(w) of a single pair)."""
    from scipy.special import erfc, ndtr

    nodes = np.cos(np.pi * (np.arange(_DEGREE + 1) + 0.5) / (_DEGREE + 1))
    w = _PAIRWISE_FROM * ((np.arange(_PIECES) + (nodes[:, None] + 1) / 2) / _PIECES) ** 2
    # W(w) = k * integral over the maximum z of phi(z) Phi(z)^(k-1) (1 - (1 - Phi(z-w) / Phi(z))^(k-1)).
    step = 0.4 / math.sqrt(2 * math.log(k))
    z = np.arange(-7.0, _PAIRWISE_FROM / 2 + 6.5, step)
    below = ndtr(z)
    density = k * step / math.sqrt(2 * math.pi) * np.exp(-z * z / 2) * below ** (k - 1)
    matters = (z > 0) | (density > 1e-18)
    z, below, density = z[matters], below[matters], density[matters]
    share = np.minimum(ndtr(z - w[..., None]) / below, 1 - 2.0**-53)
    tail = -np.expm1((k - 1) * np.log1p(-share)) @ density
    return np.linalg.solve(np.vander(nodes), np.log(tail / erfc(w / 2))).astype(np.float64)


def _range_tail(w: Floats, k: int) -> Floats:
    from scipy.special import erfc

    position = np.sqrt(np.minimum(w / _PAIRWISE_FROM, 1.0)) * _PIECES
    piece = np.minimum(position.astype(np.intp), _PIECES - 1)
    x = 2 * (position - piece) - 1
    excess = np.zeros_like(x)
    for coefficients in _excess_table(k):
        excess *= x
        excess += coefficients.take(piece)
    return np.exp(excess) * erfc(w / 2)


def _studentized_tail(q: Floats, k: int, df: float) -> Floats:
    """E[W(q S)], integrated over t = log S on a grid centred near each integrand's peak."""
    typical_range = 2 * math.sqrt(2 * math.log(k)) - 1
    step = 0.65 / math.sqrt(2 * df + 30 + 12 * math.log(k) ** 2)
    reach = math.sqrt(_DECAY / df) + min(typical_range**2 / (4 * df), 1.0)
    t = np.arange(-reach - _DECAY / df, min(reach, 3.0) + step, step, dtype=np.float64)

    def density(t: Floats) -> Floats:
        return np.exp(df * (t - np.expm1(2 * t) / 2))

    peak = np.maximum(1 / np.hypot(1, q / math.sqrt(2 * df)), typical_range / np.maximum(q, typical_range))
    tail = np.empty_like(q)
    rows = max(1, _BLOCK // len(t))
    for start in range(0, len(q), rows):
        block = slice(start, start + rows)
        grid = np.log(peak[block, None]) + t
        tail[block] = (density(grid) * _range_tail(q[block, None] * np.exp(grid), k)).sum(axis=1)
    return tail / density(t).sum()


def range_sf(q: ArrayLike, k: int, df: float) -> Floats:
    """P(studentized range of `k` means > `q`) on `df` degrees of freedom, which may be infinite."""
    values = np.asarray(q, dtype=np.float64)
    tail = np.full(values.shape, np.nan)
    if k < 2 or not df > 0:
        return tail
    inside = (values > 0) & (values < np.inf)
    finite = values[inside]
    tail[inside] = _range_tail(finite, k) if math.isinf(df) else _studentized_tail(finite, k, df)
    tail[values <= 0] = 1.0
    tail[values == np.inf] = 0.0
    return np.minimum(tail, 1.0)


@lru_cache(maxsize=128)
def range_isf(alpha: float, k: int, df: float) -> float:
    """The value that the studentized range exceeds with probability `alpha`."""
    from scipy.special import stdtrit

    if k < 2 or not df > 0:
        return math.nan

    def gap(log_q: float) -> float:
        return math.log(max(float(range_sf(math.exp(log_q), k, df)), 1e-300) / alpha)

    # One pair alone and Bonferroni's bound over all pairs bracket the root; the Illinois rule closes in.
    a, b = (math.log(-math.sqrt(2) * stdtrit(df, alpha / tests)) for tests in (2, k * (k - 1)))
    gap_a, gap_b = gap(a), gap(b)
    for _ in range(100):
        if abs(gap_b) < 1e-14 or abs(a - b) < 1e-14:
            break
        c = b - gap_b * (b - a) / (gap_b - gap_a)
        gap_c = gap(c)
        a, gap_a = (b, gap_b) if gap_c * gap_b < 0 else (a, gap_a / 2)
        b, gap_b = c, gap_c
    return math.exp(b)
