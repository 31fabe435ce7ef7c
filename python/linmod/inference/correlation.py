"""Tests of association between paired samples."""

from __future__ import annotations

import math
from functools import cache, lru_cache
from itertools import permutations
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from linmod import _native
from linmod.errors import LinmodError, check_level, check_option, lists_keywords, warn
from linmod.inference.arguments import Alternative, read_alternative, sided_p_value
from linmod.inference.samples import ordinary, read_sample, scaled_deviations
from linmod.model.statistics import dot
from linmod.report.base import HypothesisTest

if TYPE_CHECKING:
    from linmod._native import Floats


_METHODS = {
    "pearson": ("Pearson's product-moment correlation", "cor", "correlation"),
    "spearman": ("Spearman's rank correlation rho", "rho", "rho"),
    "kendall": ("Kendall's rank correlation tau", "tau", "tau"),
}
_RELATIONS = {"two-sided": "not equal to", "less": "less than", "greater": "greater than"}
_MAX_EXACT_KENDALL = 500
_MAX_EXACT_SPEARMAN = 1290
# Up to this many values are ranked by sorting, however many are equal.
_SORTED = 4096
# Row i and column j hold the coefficient of x^(2i+1) / n^(j+1) in the series for Spearman's S.
_EDGEWORTH = (
    (0.2274, 0.2531, 0.1745),
    (-0.0758, 0.1033, 0.3932),
    (0, -0.0879, -0.0151),
    (0, 0.0072, -0.0831),
    (0, 0, 0.0131),
    (0, 0, -0.00046),
)


class _Association(NamedTuple):
    """An estimate and its test. `less` and `greater` are the p-values of the one-sided alternatives."""

    estimate: float
    statistic_name: str
    statistic: float
    less: float
    greater: float


def _pearson(x: Floats, y: Floats) -> _Association:
    from scipy.special import stdtr

    (u, u_length), (v, v_length), df = scaled_deviations(x), scaled_deviations(y), len(x) - 2
    if not (u_length and v_length):
        return _Association(math.nan, "t", math.nan, math.nan, math.nan)
    r = dot(u, v) / (u_length * v_length)
    # Near 1, 1 - |r| is taken as half the squared distance between the unit vectors, free of cancellation.
    if (gap := 1 - abs(r)) < 0.001:
        gap = float(np.sum((u / u_length - v / math.copysign(v_length, r)) ** 2)) / 2
    if gap < 1e-30:
        r, t = math.copysign(1, r), math.copysign(math.inf, r)
    else:
        r = min(1.0, max(-1.0, r))
        t = r * math.sqrt(df / (gap * (2 - gap)))
    tail = float(stdtr(float(df), -abs(t)))
    return _Association(r, "t", t, *((tail, 1 - tail) if t < 0 else (1 - tail, tail)))


def _places(values: Floats) -> tuple[NDArray[Any], NDArray[np.intp] | None]:
    """Each value's place among the distinct ones and, if any are equal, how many there are at each place."""
    if len(values) > _SORTED and 2 * len(np.unique(sample := values[:: len(values) // 512])) < len(sample):
        # So few values are quicker hashed, by their bits. Adding zero makes -0.0 the same as 0.0.
        codes, distinct = _native.number_integers((values + 0.0).view(np.int64))
        places = _places(distinct.view(np.float64))[0].take(codes)
        return places, np.bincount(places)
    order = values.argsort()
    places, runs = np.empty_like(order), _runs(values.take(order))
    places[order] = np.arange(len(order)) if runs is None else np.arange(len(runs)).repeat(runs)
    return places, runs


def _runs(ascending: NDArray[Any]) -> NDArray[np.intp] | None:
    ends = (ascending[1:] != ascending[:-1]).nonzero()[0]
    if len(ends) == len(ascending) - 1:
        return None
    ends = np.concatenate([[-1], ends, [len(ascending) - 1]])
    return ends[1:] - ends[:-1]


def _ranks(places: NDArray[Any], runs: NDArray[np.intp] | None) -> NDArray[np.intp]:
    """Twice the mid-ranks, less a constant, from the result of `_places`."""
    return 2 * places if runs is None else (2 * runs.cumsum() - runs).take(places)


@cache
def _rank_distances(n: int) -> NDArray[np.int64]:
    """How many of the n! orderings have each sum of squared rank differences."""
    orders = np.fromiter(permutations(range(n)), dtype=(np.int8, n))
    return np.bincount(((orders - np.arange(n, dtype=np.int8)) ** 2).sum(axis=1))


def _spearman_tail(s: int, n: int) -> float:
    """P(S >= s) without ties: by counting up to n = 9, then Best and Roberts' (1975) Edgeworth series."""
    if s <= 0:
        return 1.0
    if n <= 9:
        return int(_rank_distances(n)[s:].sum()) / math.factorial(n)
    x = (6 * (s - 1) / (n**3 - n) - 1) * math.sqrt(n - 1)
    correction = 0.0
    for first, second, third in reversed(_EDGEWORTH):
        correction = correction * x * x + first + (second + third / n) / n
    return min(1.0, max(0.0, math.erfc(x / math.sqrt(2)) / 2 + correction * x / n * math.exp(-x * x / 2)))


def _spearman(x: Floats, y: Floats, exact: bool | None) -> _Association:
    n, (x_places, x_runs), (y_places, y_runs) = len(x), _places(x), _places(y)
    x_ranks, y_ranks = _ranks(x_places, x_runs), _ranks(y_places, y_runs)
    if not _use_exact(exact, True, x_runs is not None or y_runs is not None) or n > _MAX_EXACT_SPEARMAN:
        by_t = _pearson(x_ranks.astype(float), y_ranks.astype(float))
        return by_t._replace(statistic_name="S", statistic=(n**3 - n) * (1 - by_t.estimate) / 6)
    # S falls as rho rises, and is symmetric about half its largest value.
    x_ranks -= y_ranks
    s, largest = int(x_ranks.dot(x_ranks)) // 4, (n**3 - n) // 3
    rho = (largest - 2 * s) / largest
    return _Association(rho, "S", float(s), _spearman_tail(s, n), _spearman_tail(largest - s, n))


@lru_cache(maxsize=64)
def _concordance_distribution(n: int) -> Floats:
    """The chance of each number of concordant pairs: a sum of uniform variables on 0..k-1, for k up to n."""
    chances = np.ones(1)
    for k in range(2, n + 1):
        chances = np.convolve(chances, np.full(k, 1 / k))
    return chances


def _tie_sums(runs: NDArray[np.intp] | None) -> tuple[float, float]:
    """The sums of t (t - 1) and of t (t - 1) (t - 2) over runs of t equal values."""
    if runs is None:
        return 0.0, 0.0
    products = runs * (runs - 1.0)
    return float(products.sum()), dot(products, runs - 2.0)


def _kendall(x: Floats, y: Floats, exact: bool | None) -> _Association:
    from scipy.special import ndtr

    n, pairs = len(x), len(x) * (len(x) - 1) // 2
    (x_places, x_runs), (y_places, y_runs) = _places(x), _places(y)
    t, u = _tie_sums(x_runs), _tie_sums(y_runs)
    tied_x, tied_y = t[0] / 2, u[0] / 2
    untied = math.sqrt((pairs - tied_x) * (pairs - tied_y))
    if untied == 0:
        return _Association(math.nan, "z", math.nan, math.nan, math.nan)
    last, tied_both = (n if y_runs is None else len(y_runs)) - 1, 0.0
    if x_runs is None:
        ranks = np.empty(n, np.int64)
        ranks[x_places] = y_places
    else:  # rows with equal x are put in the order of y, so that they make no inversion
        bits = last.bit_length()
        keys: NDArray[Any] = x_places.astype(np.int32 if len(x_runs) << bits < 2**31 else np.int64)
        keys <<= bits
        keys |= y_places
        keys.sort()
        ranks, tied_both = (keys & (1 << bits) - 1).astype(np.int64), _tie_sums(_runs(keys))[0] / 2
    discordant = _native.inversions(ranks, last)
    score = pairs - tied_x - tied_y + tied_both - 2 * discordant
    if _use_exact(exact, n < 50, tied_x + tied_y > 0):
        if n > _MAX_EXACT_KENDALL:
            raise LinmodError(
                f"exact=True takes at most {_MAX_EXACT_KENDALL} pairs for Kendall's tau, not {n}"
            )
        concordant, chances = round(pairs + score) // 2, _concordance_distribution(n)
        less, greater = chances[: concordant + 1].sum(), chances[concordant:].sum()
        return _Association(score / untied, "T", float(concordant), min(less, 1.0), min(greater, 1.0))
    variance = (
        (2 * pairs * (2 * n + 5) - (2 * t[1] + 9 * t[0]) - (2 * u[1] + 9 * u[0])) / 18
        + tied_x * tied_y / pairs
        + t[1] * u[1] / (18 * pairs * (n - 2))
    )
    z = score / math.sqrt(variance)
    return _Association(score / untied, "z", z, ndtr(z), ndtr(-z))


def _use_exact(exact: bool | None, by_default: bool, ties: bool) -> bool:
    if exact and ties:
        warn("an exact p-value cannot be computed with ties, so this one is approximate")
    return not ties and (by_default if exact is None else exact)


@lru_cache(maxsize=16)
def _normal_quantile(chance: float) -> float:
    from scipy.special import ndtri

    return float(ndtri(chance))


def _fisher_interval(r: float, n: int, alternative: str, level: float) -> tuple[float, float]:
    z = math.copysign(math.inf, r) if abs(r) == 1 else math.atanh(r)
    margin = _normal_quantile((1 + level) / 2 if alternative == "two-sided" else level) / math.sqrt(n - 3)
    return (
        -1.0 if alternative == "less" else math.tanh(z - margin),
        1.0 if alternative == "greater" else math.tanh(z + margin),
    )


@lists_keywords
def cor_test(
    x: Any,
    y: Any,
    method: Literal["pearson", "spearman", "kendall"] = "pearson",
    *,
    alternative: Alternative = "two-sided",
    level: float = 0.95,
    exact: bool | None = None,
) -> HypothesisTest:
    """Test whether paired samples are correlated, as R's `cor.test`.

    Parameters
    ----------
    x, y : array_like
        The samples. Pairs with a missing value are dropped, and two pandas Series are paired by index.
    method : {"pearson", "spearman", "kendall"}
        The measure of correlation.
    alternative : {"two-sided", "less", "greater"}
        The sign of the correlation under the alternative.
    level : float
        The confidence level of Pearson's interval.
    exact : bool, optional
        Without ties, the rank tests use their permutation distribution by default: Kendall's under 50
        pairs, and Spearman's up to 1290 (by a series past 9). False takes the large-sample
        approximation.

    Returns
    -------
    HypothesisTest
        `estimate`, `statistic` and `p_value`, and for Pearson's `df` and `conf_int`.

    References
    ----------
    Hollander, M. and Wolfe, D. A. (1973). *Nonparametric Statistical Methods*. Wiley.

    Examples
    --------
    >>> from linmod import cor_test, datasets
    >>> cars = datasets.load("cars")
    >>> print(f"{cor_test(cars['speed'], cars['dist']).estimate:.3f}")
    0.807
    """
    check_option("method", method, _METHODS)
    check_option("exact", exact, (None, True, False))
    check_level(level)
    side = read_alternative(alternative)
    if isinstance(x, pd.Series) and isinstance(y, pd.Series) and not x.index.equals(y.index):
        if not (len(x) == len(y) and x.index.is_unique and x.index.isin(y.index).all()):
            raise LinmodError("x and y have different row labels; pass arrays to pair them by position")
        y = y.reindex(x.index)
    (x_name, x), (y_name, y) = read_sample(x, "x"), read_sample(y, "y")
    if len(x) != len(y):
        raise LinmodError(f"{x_name} has {len(x)} values but {y_name} has {len(y)}")
    if not ordinary(x, y):
        complete = ~(np.isnan(x) | np.isnan(y))
        x, y = x[complete], y[complete]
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
        p_value=sided_p_value(side, found.less, found.greater),
        alternative=f"true {parameter} is {_RELATIONS[side]} 0",
        estimate_name=estimate_name,
        estimate=found.estimate,
        conf_int=_fisher_interval(found.estimate, n, side, level) if pearson and n > 3 else None,
        level=level,
    )
