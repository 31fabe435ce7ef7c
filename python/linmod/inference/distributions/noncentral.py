"""Confidence limits for the noncentrality of an F or t statistic, by inverting its distribution."""

from __future__ import annotations

import math
from collections.abc import Callable


def _f_below(statistic: float, df: float, df_error: float, noncentrality: float) -> float:
    """The noncentral F's distribution function."""
    from scipy import special

    if noncentrality < 1e5:
        return _tail_if_nan(
            special.ncfdtr(df, df_error, noncentrality, statistic), statistic * df > noncentrality
        )
    # The series grows long, while Patnaik's central F moves a limit by about 1 / noncentrality of itself.
    mean = df + noncentrality
    return float(special.fdtr(mean * (mean / (mean + noncentrality)), df_error, statistic * df / mean))


def _tail_if_nan(chance: float, above: bool) -> float:
    """SciPy gives NaN far in a tail."""
    return float(above if math.isnan(chance) else chance)


def _t_below(statistic: float, df: float, noncentrality: float) -> float:
    """The noncentral t's, for a statistic that is not negative. Beyond 8, t has the noncentrality's sign."""
    from scipy import special

    if abs(noncentrality) > 8:
        return _f_below(statistic * statistic, 1, df, noncentrality**2) if noncentrality > 0 else 1.0
    return _tail_if_nan(special.nctdtr(df, noncentrality, statistic), statistic > noncentrality)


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
