"""Tests of association between paired samples."""

from __future__ import annotations

import math
from functools import cache
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from linmod.errors import LinmodError, check_level, check_option, warn
from linmod.inference.samples import read_sample, unit_deviations
from linmod.report.base import HypothesisTest

_METHODS = {
    "pearson": ("Pearson's product-moment correlation", "cor", "correlation"),
    "spearman": ("Spearman's rank correlation rho", "rho", "rho"),
    "kendall": ("Kendall's rank correlation tau", "tau", "tau"),
}
_RELATIONS = {"two-sided": "not equal to", "less": "less than", "greater": "greater than"}
_MAX_EXACT_KENDALL = 500


class _Association(NamedTuple):
    """An estimate and its test. `less` and `greater` are the p-values of the one-sided alternatives."""

    estimate: float
    statistic_name: str
    statistic: float
    less: float
    greater: float


def read_alternative(alternative: str) -> str:
    """Check an `alternative=` option, taking R's spelling `two.sided` too."""
    alternative = "two-sided" if alternative == "two.sided" else alternative
    check_option("alternative", alternative, _RELATIONS)
    return alternative


def sided_p_value(alternative: str, less: float, greater: float) -> float:
    """The p-value for an alternative, from those of the two one-sided tests."""
    return float(
        {"less": less, "greater": greater, "two-sided": min(2 * min(less, greater), 1.0)}[alternative]
    )


def _pearson(x: NDArray[np.float64], y: NDArray[np.float64]) -> _Association:
    from scipy.special import stdtr

    u, v, df = unit_deviations(x), unit_deviations(y), len(x) - 2
    if u is None or v is None:
        return _Association(math.nan, "t", math.nan, math.nan, math.nan)
    r = float(u @ v)
    # Near 1, 1 - |r| is taken as half the squared distance between the unit vectors, free of cancellation.
    gap = 1 - abs(r) if abs(r) < 0.999 else float(np.sum((u - math.copysign(1, r) * v) ** 2)) / 2
    if gap < 1e-30:
        r, t = math.copysign(1, r), math.copysign(math.inf, r)
    else:
        r = min(1.0, max(-1.0, r))
        t = r * math.sqrt(df / (gap * (2 - gap)))
    return _Association(r, "t", t, stdtr(df, t), stdtr(df, -t))


def _ranks(values: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Mid-ranks, and the size of each group of equal values."""
    _, group, sizes = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(sizes) - (sizes - 1) / 2)[group], sizes.astype(float)


@cache
def _rank_distances(n: int) -> NDArray[np.int64]:
    """How many of the n! orderings have each sum of squared rank differences."""
    orders = np.fromiter(permutations(range(n)), dtype=(np.int8, n))
    return np.bincount(((orders - np.arange(n, dtype=np.int8)) ** 2).sum(axis=1))


def _spearman_tail(s: int, n: int) -> float:
    """P(S >= s) without ties: by counting up to n = 9, then Best and Roberts' (1975) Edgeworth series."""
    from scipy.special import ndtr

    if s <= 0:
        return 1.0
    if n <= 9:
        return int(_rank_distances(n)[s:].sum()) / math.factorial(n)
    x = (6 * (s - 1) / (n**3 - n) - 1) * math.sqrt(n - 1)
    # Row i and column j hold the coefficient of x^(2i+1) / n^(j+1).
    series = [
        [0.2274, 0.2531, 0.1745],
        [-0.0758, 0.1033, 0.3932],
        [0, -0.0879, -0.0151],
        [0, 0.0072, -0.0831],
        [0, 0, 0.0131],
        [0, 0, -0.00046],
    ]
    correction = x / n * np.polynomial.polynomial.polyval2d(x * x, 1 / n, series)
    return min(1.0, max(0.0, ndtr(-x) + correction * math.exp(-x * x / 2)))


def _spearman(x: NDArray[np.float64], y: NDArray[np.float64], exact: bool | None) -> _Association:
    n = len(x)
    (x_ranks, x_ties), (y_ranks, y_ties) = _ranks(x), _ranks(y)
    by_t = _pearson(x_ranks, y_ranks)
    s = (n**3 - n) * (1 - by_t.estimate) / 6
    if not _use_exact(exact, n <= 1290, len(x_ties) < n or len(y_ties) < n) or n > 1290:
        return by_t._replace(statistic_name="S", statistic=s)
    # S falls as rho rises, and is symmetric about (n^3 - n) / 6.
    s = round(s)
    return _Association(
        by_t.estimate, "S", float(s), _spearman_tail(s, n), _spearman_tail((n**3 - n) // 3 - s, n)
    )


def _concordance_distribution(n: int) -> NDArray[np.float64]:
    """The chance of each number of concordant pairs: a sum of uniform variables on 0..k-1, for k up to n."""
    chances = np.ones(1)
    for k in range(2, n + 1):
        chances = np.convolve(chances, np.full(k, 1 / k))
    return chances


def _kendall(x: NDArray[np.float64], y: NDArray[np.float64], exact: bool | None) -> _Association:
    from scipy.special import ndtr

    n, pairs = len(x), len(x) * (len(x) - 1) // 2
    t, u = (np.unique(values, return_counts=True)[1].astype(float) for values in (x, y))
    tied_x, tied_y = t @ (t - 1) / 2, u @ (u - 1) / 2
    untied = math.sqrt((pairs - tied_x) * (pairs - tied_y))
    if untied == 0:
        return _Association(math.nan, "z", math.nan, math.nan, math.nan)
    if n <= 200:
        score = float(np.sum(np.sign(x - x[:, None]) * np.sign(y - y[:, None]))) / 2
    else:  # worth the import for its n log n count
        from scipy.stats import kendalltau

        score = round(kendalltau(x, y, method="asymptotic").statistic * untied)
    if _use_exact(exact, n < 50, tied_x + tied_y > 0):
        if n > _MAX_EXACT_KENDALL:
            raise LinmodError(
                f"exact=True takes at most {_MAX_EXACT_KENDALL} pairs for Kendall's tau, not {n}"
            )
        concordant, chances = round(pairs + score) // 2, _concordance_distribution(n)
        less, greater = chances[: concordant + 1].sum(), chances[concordant:].sum()
        return _Association(score / untied, "T", float(concordant), min(less, 1.0), min(greater, 1.0))
    variance = (
        (2 * pairs * (2 * n + 5) - t * (t - 1) @ (2 * t + 5) - u * (u - 1) @ (2 * u + 5)) / 18
        + tied_x * tied_y / pairs
        + (t * (t - 1) @ (t - 2)) * (u * (u - 1) @ (u - 2)) / (18 * pairs * (n - 2))
    )
    z = score / math.sqrt(variance)
    return _Association(score / untied, "z", z, ndtr(z), ndtr(-z))


def _use_exact(exact: bool | None, by_default: bool, ties: bool) -> bool:
    if exact and ties:
        warn("an exact p-value cannot be computed with ties, so this one is approximate")
    return not ties and (by_default if exact is None else exact)


def _fisher_interval(r: float, n: int, alternative: str, level: float) -> tuple[float, float]:
    from scipy.special import ndtri

    z = math.copysign(math.inf, r) if abs(r) == 1 else math.atanh(r)
    margin = ndtri((1 + level) / 2 if alternative == "two-sided" else level) / math.sqrt(n - 3)
    return (
        -1.0 if alternative == "less" else math.tanh(z - margin),
        1.0 if alternative == "greater" else math.tanh(z + margin),
    )


def cor_test(
    x: Any,
    y: Any,
    method: str = "pearson",
    *,
    alternative: str = "two-sided",
    level: float = 0.95,
    exact: bool | None = None,
) -> HypothesisTest:
    """Test whether paired samples are correlated, as R's `cor.test`.

    `method` is `"pearson"`, `"spearman"` or `"kendall"`, and `alternative` is `"two-sided"`, `"less"` or
    `"greater"`. Pairs with a missing value are dropped, and two pandas Series are paired by index. The result
    has `estimate`, `statistic` and `p_value`, and for Pearson's `df` and `conf_int` at `level`.

    Without ties, the rank tests use their permutation distribution: Kendall's under 50 pairs, and Spearman's
    up to 1290 (by a series past 9). `exact=False` takes the large-sample approximation instead.
    """
    check_option("method", method, _METHODS)
    check_option("exact", exact, (None, True, False))
    check_level(level)
    alternative = read_alternative(alternative)
    if isinstance(x, pd.Series) and isinstance(y, pd.Series) and not x.index.equals(y.index):
        if not (len(x) == len(y) and x.index.is_unique and x.index.isin(y.index).all()):
            raise LinmodError("x and y have different row labels; pass arrays to pair them by position")
        y = y.reindex(x.index)
    (x_name, x), (y_name, y) = read_sample(x, "x"), read_sample(y, "y")
    if len(x) != len(y):
        raise LinmodError(f"{x_name} has {len(x)} values but {y_name} has {len(y)}")
    missing = np.isnan(x) | np.isnan(y)
    if missing.any():
        x, y = x[~missing], y[~missing]
    n = len(x)
    if n < 3:
        raise LinmodError(f"a correlation test needs 3 complete pairs, but {x_name} and {y_name} have {n}")
    pearson = method == "pearson"
    found = _pearson(x, y) if pearson else (_spearman if method == "spearman" else _kendall)(x, y, exact)
    if math.isnan(found.estimate):
        warn(f"{x_name if x.min() == x.max() else y_name} is constant, so the correlation is undefined")
    title, estimate_name, parameter = _METHODS[method]
    return HypothesisTest(
        method=title,
        data_name=f"{x_name} and {y_name}",
        statistic_name=found.statistic_name,
        statistic=found.statistic,
        df=n - 2 if pearson else None,
        p_value=sided_p_value(alternative, found.less, found.greater),
        alternative=f"true {parameter} is {_RELATIONS[alternative]} 0",
        estimate_name=estimate_name,
        estimate=found.estimate,
        conf_int=_fisher_interval(found.estimate, n, alternative, level) if pearson and n > 3 else None,
        level=level,
    )
