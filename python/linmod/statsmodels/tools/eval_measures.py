"""Distances between predictions and observations, paired by position. A masked pair is left out."""

from __future__ import annotations

from typing import Any

import numpy as np

from linmod.errors import LinmodError
from linmod.statsmodels.unsupported import missing_from

__getattr__ = missing_from(__name__)


def _gaps(x1: Any, x2: Any) -> Any:
    try:
        first, second = (np.ma.asarray(x, float) if np.ma.isMA(x) else np.asarray(x, float) for x in (x1, x2))
        gaps = first - second
    except (TypeError, ValueError):
        raise LinmodError("x1 and x2 must be as many numbers as each other") from None
    if gaps.size > max(first.size, second.size):
        raise LinmodError(
            f"x1 has shape {first.shape} and x2 has {second.shape}, which pairs each value with all the "
            "others; flatten them with np.ravel"
        )
    return gaps


def mse(x1: Any, x2: Any, axis: int | None = 0) -> np.float64 | Any:
    """The mean squared difference."""
    return np.square(_gaps(x1, x2)).mean(axis)


def rmse(x1: Any, x2: Any, axis: int | None = 0) -> np.float64 | Any:
    """The root of `mse`."""
    return np.sqrt(mse(x1, x2, axis))


def meanabs(x1: Any, x2: Any, axis: int | None = 0) -> np.float64 | Any:
    """The mean absolute difference."""
    return np.abs(_gaps(x1, x2)).mean(axis)
