"""Cleveland's (1979) robust locally linear smoother, with the settings of R's `lowess`."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

# A larger cloud is smoothed through this many of its points, evenly spaced in the order of x.
_MAX_SMOOTHED = 10_000


def _anchors(x: NDArray[np.float64]) -> NDArray[np.intp]:
    """Where to fit: steps of at most a hundredth of the range, between which the curve is interpolated."""
    anchors, step = [0], (x[-1] - x[0]) / 100
    while (here := x[anchors[-1]]) < x[-1]:
        following, beyond = np.searchsorted(x, [here, here + step], side="right")
        anchors.append(max(following, beyond - 1))
    return np.array(anchors)


def _taper(distance: NDArray[np.float64], reach: NDArray[np.float64], power: int) -> NDArray[np.float64]:
    """The weight (1 - u^power)^power of u = distance / reach, flat within a thousandth of either end."""
    u = distance / np.where(reach > 0, reach, 1.0)
    weight = 1 - u * u * (u if power == 3 else 1)
    weight *= weight * (weight if power == 3 else 1)
    weight[distance <= 0.001 * reach] = 1
    weight[distance > 0.999 * reach] = 0
    return weight


def lowess(
    x: NDArray[np.float64], y: NDArray[np.float64], iterations: int = 3
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The corners of the smooth curve, each fitted to the nearest two thirds of the finite points."""
    finite = np.isfinite(x) & np.isfinite(y)
    x, y = x[finite], y[finite]
    if len(x) < 2:
        return x, y
    order = np.argsort(x)
    if len(x) > _MAX_SMOOTHED:
        order = order[np.linspace(0, len(x) - 1, _MAX_SMOOTHED).astype(int)]
    x, y = x[order], y[order]
    anchors = _anchors(x)
    offset = (x - x[anchors, None]) / (x[-1] - x[0] or 1.0)
    distance = np.abs(offset)
    farthest = max(2, 2 * len(x) // 3) - 1
    kernel = _taper(distance, np.partition(distance, farthest, axis=1)[:, [farthest]], 3)
    first = kernel * offset
    second = first * offset
    robust = np.ones(len(x))
    for _ in range(iterations + 1):
        total = kernel @ robust
        with np.errstate(divide="ignore", invalid="ignore"):
            centre, level = first @ robust / total, kernel @ (robust * y) / total
            spread = second @ robust / total - centre**2
            slope = np.where(spread > 1e-6, (first @ (robust * y) / total - centre * level) / spread, 0.0)
        curve = np.where(total > 0, level - slope * centre, y[anchors])
        miss = np.abs(y - np.interp(x, x[anchors], curve))
        reach = 6 * np.median(miss)
        if reach <= max(1e-7 * miss.mean(), 1e-10 * np.ptp(y)):  # most points are fitted exactly
            break
        robust = _taper(miss, np.asarray(reach), 2)
    return x[anchors], curve
