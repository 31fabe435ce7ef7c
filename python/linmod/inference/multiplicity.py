"""P-values and critical values for a family of t or z statistics."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from linmod.inference.studentized_range import range_isf, range_sf

Floats = NDArray[np.float64]

ADJUSTMENTS = ("tukey", "holm", "bonferroni", "fdr", "BH", "BY", "hochberg", "sidak", "scheffe", "none")


def adjust_p_values(p: Floats, method: str) -> Floats:
    """R's `p.adjust`, and Sidak's rule. NaNs stay NaN and do not count as tests."""
    order = np.argsort(p, kind="stable")[: np.count_nonzero(~np.isnan(p))]
    ranked, m = p[order], len(order)
    rank = np.arange(1, m + 1)
    if method == "bonferroni":
        ranked = m * ranked
    elif method == "sidak":
        with np.errstate(divide="ignore"):
            ranked = -np.expm1(m * np.log1p(-ranked))
    elif method == "holm":
        ranked = np.maximum.accumulate((m + 1 - rank) * ranked)
    elif method != "none":
        factor = {"hochberg": m + 1 - rank, "BY": m / rank * (1 / rank).sum()}.get(method, m / rank)
        ranked = np.minimum.accumulate((factor * ranked)[::-1])[::-1]
    adjusted = np.full(len(p), np.nan)
    adjusted[order] = np.minimum(ranked, 1.0)
    return adjusted


def pairwise_p_values(statistic: Floats, means: int, df: float, method: str) -> Floats:
    """Two-sided p-values for the differences among `means` means."""
    from scipy.special import chdtrc, fdtrc, stdtr

    if method == "tukey":
        return range_sf(math.sqrt(2) * np.abs(statistic), means, df)
    if method == "scheffe":
        rank = max(means - 1, 1)
        return chdtrc(rank, statistic**2) if math.isinf(df) else fdtrc(rank, df, statistic**2 / rank)
    return adjust_p_values(2 * stdtr(df, -np.abs(statistic)), method)


def critical_value(level: float, df: float, method: str = "none", means: int = 2, tests: int = 1) -> float:
    """Standard errors in half an interval. Stepwise methods have no intervals and take Bonferroni's."""
    from scipy.special import chdtri, fdtri, stdtrit

    alpha, tests = 1 - level, max(tests, 1)
    if method == "tukey":
        return range_isf(alpha, means, df) / math.sqrt(2)
    if method == "scheffe":
        rank = max(means - 1, 1)
        return math.sqrt(chdtri(rank, alpha) if math.isinf(df) else rank * fdtri(rank, df, level))
    if method == "sidak":
        alpha = -math.expm1(math.log(level) / tests)
    elif method != "none":
        alpha /= tests
    return -float(stdtrit(df, alpha / 2))
