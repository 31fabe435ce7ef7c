"""Mauchly's test and the corrections for a within-subject effect."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from linmod._native import Floats


class Sphericity(NamedTuple):
    """Mauchly's W with its p-value, and the two estimates of epsilon."""

    w: float
    p_value: float
    greenhouse_geisser: float
    huynh_feldt: float


def sphericity(residuals: Floats, df: int, cells: int) -> Sphericity:
    """From the residuals of an effect's orthonormal contrasts (subjects x contrasts), on `df` error df.

    `cells` is the number of within-subject cells of the whole design.
    """
    from scipy.special import chdtrc

    d = residuals.shape[1]
    largest = np.abs(residuals).max()
    if df < 1 or largest == 0:
        return Sphericity(math.nan, math.nan, math.nan, math.nan)
    spread = np.linalg.svd(residuals / largest, compute_uv=False) ** 2
    greenhouse_geisser = float(spread.sum() ** 2 / (d * (spread**2).sum()))
    # Lecoutre's (1991) form, which is right with several groups too. With one error df it is 0 / 0.
    room = d * (df - d * greenhouse_geisser)
    huynh_feldt = ((df + 1) * d * greenhouse_geisser - 2) / room if df > 1 and room > 0 else math.nan
    if df < d or spread[-1] < 1e-24 * spread[0]:
        return Sphericity(math.nan, math.nan, greenhouse_geisser, huynh_feldt)

    # Box's second-order expansion. Like R, car and ez, it counts all the cells in the term linear in d.
    log_w = min(float(np.log(spread / spread.mean()).sum()), 0.0)
    rho = 1 - (2 * d * d + d + 2) / (6 * d * df)
    omega = (d + 2) * (d - 1) * (d - 2) * (2 * d**3 + 6 * d * d + 3 * cells + 2) / (288 * (df * d * rho) ** 2)
    freedom = d * (d + 1) / 2 - 1
    first, second = chdtrc([freedom, freedom + 4], -df * rho * log_w)
    p_value = min(float(first + omega * (second - first)), 1.0)
    return Sphericity(math.exp(log_w), p_value, greenhouse_geisser, huynh_feldt)
