"""Cleveland's (1979) robust locally linear smoother."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
# Some places, the points near them, and how far each reaches; then the weights times 1, u and u^2.
_Kernel = tuple[slice, slice, Floats, Floats, Floats, Floats]

# A larger cloud is smoothed through this many of its points, evenly spaced in the order of x.
_MAX_SMOOTHED = 10_000
# How many weights are formed at once, to stay in the cache, and how many are kept between iterations.
_BLOCK, _KEPT = 1 << 15, 1 << 21


def _anchors(x: Floats, step: float) -> NDArray[np.intp]:
    """Where to fit: at most `step` apart, unless no point is that near. The curve is interpolated between."""
    if not step:
        return np.flatnonzero(np.diff(x, prepend=-np.inf))
    anchors = [0]
    while (here := x[anchors[-1]]) < x[-1]:
        following, beyond = np.searchsorted(x, [here, here + step], side="right")
        anchors.append(max(following, beyond - 1))
    return np.array(anchors)


def _taper(u: Floats, power: int, flat: float) -> Floats:
    """The weight (1 - |u|^power)^power, which is 0 beyond 1, and constant within `flat` of either end."""
    size = np.minimum(np.abs(u), 1)
    weight = size * size * size if power == 3 else size * size
    np.subtract(1, weight, out=weight)
    weight *= weight * weight if power == 3 else weight
    if flat:
        weight[size <= flat], weight[size > 1 - flat] = 1, 0
    return weight


def _kernels(x: Floats, at: Floats, count: int, flat: float) -> Iterator[_Kernel]:
    """The weights of the nearest `count` points, for a few of the sorted places `at` a time."""
    lefts = np.searchsorted(x[: len(x) - count] / 2 + x[count:] / 2, at)
    reach = np.maximum(at - x[lefts], x[lefts + count - 1] - at)
    reach[reach == 0] = np.diff(x)[np.diff(x) > 0].min(initial=1.0) / 2  # only the ties count
    step = max(1, min(_BLOCK // count, 128))
    for first in range(0, len(at), step):
        places = slice(first, first + step)
        low, high = (at[places] - reach[places]).min(), (at[places] + reach[places]).max()
        window = slice(np.searchsorted(x, low), np.searchsorted(x, high, side="right"))
        u = x[window] - at[places, None]
        u /= reach[places, None]
        weight = _taper(u, 3, flat)
        moment = weight * u
        yield places, window, reach[places], weight, moment, np.multiply(moment, u, out=u)


def _lines(kernels: Iterable[_Kernel], y: Floats, robust: Floats, count: int, least: float) -> Floats:
    """Each place's weighted line there: level if its points' SD is under `least`, and NaN if it has none."""
    sums, both = np.empty((count, 6)), np.column_stack([robust, robust * y])
    for places, window, reach, weight, moment, square in kernels:
        own = sums[places]
        own[:, :2], own[:, 2:4] = weight @ both[window], moment @ both[window]
        own[:, 4], own[:, 5] = square @ robust[window], reach
    with np.errstate(divide="ignore", invalid="ignore"):
        level, centre, product, square = sums[:, 1:5].T / sums[:, 0]
        spread = square - centre**2
        sloped = spread > np.maximum((least / sums[:, 5]) ** 2, 1e-14 * square)
        return level - centre * np.where(sloped, (product - centre * level) / spread, 0.0)


def smooth(
    x: Floats,
    y: Floats,
    count: int,
    iterations: int,
    step: float,
    at: Floats | None = None,
    flat: float = 0.0,
) -> Floats:
    """The curve at the sorted `x`, or the sorted places `at`, from lines through the nearest `count` points.

    `flat` is the share of a range that counts as nothing, which in R is a thousandth.
    """
    count, anchors, least = min(max(2, count), len(x)), _anchors(x, step), flat * (x[-1] - x[0])
    kept = list(_kernels(x, x[anchors], count, flat)) if len(anchors) * len(x) <= _KEPT else None
    robust, middle = np.ones(len(x)), y.mean()
    y = y - middle
    for left in range(iterations, -1, -1):
        lines = _lines(kept or _kernels(x, x[anchors], count, flat), y, robust, len(anchors), least)
        curve = np.interp(x, x[anchors], np.where(np.isnan(lines), y[anchors], lines))
        miss = np.abs(y - curve)
        reach = 6 * np.median(miss) if left else 0.0
        if reach <= max(1e-7 * miss.mean(), 1e-10 * np.ptp(y)):  # most points are fitted exactly
            break
        robust = _taper(miss / reach, 2, flat)
    return middle + (curve if at is None else _lines(_kernels(x, at, count, flat), y, robust, len(at), least))


def lowess(
    x: NDArray[np.float64], y: NDArray[np.float64], iterations: int = 3
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The corners of R's `lowess` curve, each fitted to the nearest two thirds of the finite points."""
    finite = np.isfinite(x) & np.isfinite(y)
    x, y = x[finite], y[finite]
    if len(x) < 2:
        return x, y
    order = np.argsort(x)
    if len(x) > _MAX_SMOOTHED:
        order = order[np.linspace(0, len(x) - 1, _MAX_SMOOTHED).astype(int)]
    x, y = x[order], y[order]
    step = (x[-1] - x[0]) / 100
    corners = _anchors(x, step)
    return x[corners], smooth(x, y, 2 * len(x) // 3, iterations, step, flat=0.001)[corners]
