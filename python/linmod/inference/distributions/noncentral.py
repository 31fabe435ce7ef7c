"""Confidence limits for the noncentrality of an F or t statistic, by inverting its distribution."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np


def _f_below(statistic: float, df: float, df_error: float, noncentrality: float) -> float:
    """The noncentral F's distribution function: central ones on `df + 2 j`, where `j` is Poisson.

    SciPy 1.13's has only four digits, and takes longer the larger the noncentrality. The terms here change
    so smoothly that three to each standard deviation of `j` give the whole sum.
    """
    from scipy import special

    mean, rest = noncentrality / 2, df_error / (df_error + df * statistic)
    if not 0 < mean < 1e9:  # then the spread of j is nothing beside that of the denominator
        return 1 - float(special.betainc(df_error / 2, df / 2 + mean, rest))
    sd = math.sqrt(mean)
    j = np.arange(max(math.floor(mean - 7 * sd), 0), mean + 7 * sd + 12, max(sd // 3, 1))
    logs = j * math.log(mean) - special.gammaln(j + 1)
    weights = np.exp(logs - logs.max())
    return 1 - float(weights @ special.betainc(df_error / 2, df / 2 + j, rest) / weights.sum())


def _t_below(statistic: float, df: float, noncentrality: float) -> float:
    """The noncentral t's, for a statistic that is not negative."""
    from scipy import special

    if noncentrality > 200:  # t is then positive, and its square is F
        return _f_below(statistic * statistic, 1, df, noncentrality**2)
    chance = float(special.nctdtr(df, noncentrality, statistic))
    return float(statistic > noncentrality) if math.isnan(chance) else chance  # it is NaN far in a tail


def _solve(below: Callable[[float], float], chance: float, low: float, guess: float) -> float:
    """Where a falling function has fallen to `chance`, or `low` if it has there already."""
    from scipy.optimize import brentq

    if below(low) <= chance:
        return low
    high = 1.5 * guess + 4
    while below(high) > chance:
        low, high = high, 4 * high
    return float(brentq(lambda at: below(at) - chance, low, high, xtol=1e-11, rtol=1e-11))


def f_limit(statistic: float, df: float, df_error: float, chance: float) -> float:
    """The noncentrality under which F is at most `statistic` with this `chance`; 0 if there is none."""
    if not (math.isfinite(statistic) and df > 0 and df_error > 0):
        return math.nan
    return _solve(lambda at: _f_below(statistic, df, df_error, at), chance, 0.0, statistic * df)


def t_limit(statistic: float, df: float, chance: float) -> float:
    """The same for t, where it may be negative."""
    if not (math.isfinite(statistic) and df > 0):
        return math.nan
    if statistic < 0:
        return -t_limit(-statistic, df, 1 - chance)
    return _solve(lambda at: _t_below(statistic, df, at), chance, -8.0, statistic)
