"""Tests of normality: Shapiro-Wilk, by the approximations of Royston (1992, 1995), and Jarque-Bera."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from linmod.errors import LinmodError, lists_keywords
from linmod.inference.samples import read_sample, unit_deviations
from linmod.model.statistics import dot
from linmod.report.base import HypothesisTest

if TYPE_CHECKING:
    from linmod._native import Floats


# The approximations were fitted up to this size.
MAX_SHAPIRO = 5000
# Corrections to the largest and second largest coefficient, as polynomials in 1 / sqrt(n).
_CORRECTIONS = (
    (0, 0.221157, -0.147981, -2.07119, 4.434685, -2.706056),
    (0, 0.042981, -0.293762, -1.752461, 5.682633, -3.582633),
)


def _polynomial(x: float, *coefficients: float) -> float:
    value = 0.0
    for coefficient in reversed(coefficients):
        value = value * x + coefficient
    return value


@lru_cache(maxsize=64)
def _coefficients(n: int) -> Floats:
    """The weights of the order statistics: antisymmetric, and of length 1."""
    from scipy.special import ndtri

    scores = ndtri((np.arange(1, n + 1) - 0.375) / (n + 0.25))
    scores /= math.sqrt(scores @ scores)
    if n > 3:
        k = 2 if n > 5 else 1
        ends = np.array([scores[-1 - i] + _polynomial(n**-0.5, *_CORRECTIONS[i]) for i in range(k)])
        scores *= math.sqrt((1 - 2 * ends @ ends) / (scores[k:-k] @ scores[k:-k]))
        scores[:k], scores[-k:] = -ends, ends[::-1]
    return scores


def shapiro_p_value(shortfall: float, n: int) -> float:
    """The chance that 1 - W exceeds `shortfall` in a normal sample."""
    if shortfall == 0:
        return 1.0
    if n == 3:
        return max(0.0, 1 - 6 / math.pi * math.asin(math.sqrt(shortfall)))
    if n <= 11:
        y = -math.log(_polynomial(n, -2.273, 0.459) - math.log(shortfall))
        mean = _polynomial(n, 0.544, -0.39978, 0.025054, -6.714e-4)
        log_sd = _polynomial(n, 1.3822, -0.77857, 0.062767, -0.0020322)
    else:
        y = math.log(shortfall)
        mean = _polynomial(math.log(n), -1.5861, -0.31082, -0.083751, 0.0038915)
        log_sd = _polynomial(math.log(n), -0.4803, -0.082676, 0.0030302)
    return math.erfc((y - mean) / math.exp(log_sd) / math.sqrt(2)) / 2


@lists_keywords
def shapiro_test(x: Any) -> HypothesisTest:
    """Test whether numbers are a normal sample, as R's `shapiro.test`.

    Parameters
    ----------
    x : array_like
        From 3 to 5000 numbers. Missing values are dropped.

    Returns
    -------
    HypothesisTest
        The `statistic` W and its `p_value`.

    References
    ----------
    Shapiro, S. S. and Wilk, M. B. (1965). "An analysis of variance test for normality (complete
    samples)". *Biometrika* 52, 591-611.

    Royston, P. (1992). "Approximating the Shapiro-Wilk W-test for non-normality". *Statistics and
    Computing* 2, 117-119.

    Examples
    --------
    >>> from linmod import datasets, shapiro_test
    >>> print(f"{shapiro_test(datasets.load('mtcars')['mpg']).p_value:.4f}")
    0.1229
    """
    name, values = read_sample(x, "x")
    values = np.sort(values)
    if len(values) and math.isnan(values[-1]):
        values = values[~np.isnan(values)]
    n = len(values)
    if not 3 <= n <= MAX_SHAPIRO:
        advice = "; for more, look at a Q-Q plot or use a fit's check()" if n > 3 else ""
        raise LinmodError(
            f"the Shapiro-Wilk test takes 3 to {MAX_SHAPIRO} values, but {name} has {n}{advice}"
        )
    deviations = unit_deviations(values)
    if deviations is None:
        raise LinmodError(f"all values of {name} are identical, so their normality cannot be tested")
    # W is the squared cosine between two unit vectors; their distance gives 1 - W without cancellation.
    deviations -= _coefficients(n)
    gap = float(deviations.dot(deviations)) / 2
    shortfall = gap * (2 - gap)
    return HypothesisTest(
        method="Shapiro-Wilk normality test",
        data_name=name,
        statistic_name="W",
        statistic=1 - shortfall,
        p_value=shapiro_p_value(shortfall, n),
    )


class JarqueBera(NamedTuple):
    """The test, with the moments that it is made of. A normal sample's kurtosis is 3."""

    statistic: float
    p_value: float
    skewness: float
    kurtosis: float


def jarque_bera(values: Floats) -> JarqueBera | None:
    """Jarque and Bera's (1980) test, on chi-squared with 2 df; None if the values are all equal."""
    if (deviations := unit_deviations(values)) is None:
        return None
    n, squares = len(deviations), deviations * deviations
    skewness, kurtosis = math.sqrt(n) * dot(squares, deviations), n * dot(squares, squares)
    statistic = n / 6 * (skewness**2 + (kurtosis - 3) ** 2 / 4)
    return JarqueBera(statistic, math.exp(-statistic / 2), skewness, kurtosis)
