"""What a transform learns from a column, as summaries of some rows that merge into those of all."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from linmod import _native
from linmod.data.values import (
    NANOS,
    Array,
    Factor,
    Floats,
    Time,
    present_levels,
    sort_levels,
    split_seconds,
    take,
)
from linmod.errors import LinmodError, described

MAX_LEVELS = 1_000_000


class Summary(Protocol):
    """A summary of some rows. Merging is associative, and takes earlier rows on the left."""

    def merge(self, other: Any) -> Summary:
        """The summary of both sets of rows."""

    def result(self) -> list[Any]:
        """What was learned, as finite numbers or strings."""


def finite(x: Floats) -> Floats:
    """The finite values of `x`: the others are missing, or are reported where they are used."""
    x = np.atleast_1d(x)
    return x if _native.extent(x)[2] else x[np.isfinite(x)]


def _require_values(n: float) -> None:
    if not n:
        raise LinmodError("it has no values that are not missing")


@dataclass(frozen=True)
class Moments:
    """The count, the mean and the root of the sum of squared deviations."""

    n: int
    mean: float
    norm: float

    @classmethod
    def of(cls, x: Floats) -> Moments:
        """The summary of `x`."""
        x = finite(x)
        if not len(x):
            return cls(0, 0.0, 0.0)
        mean = x.mean()
        deviations = x - mean
        correction = deviations.mean()
        deviations -= correction
        largest = max(deviations.max(), -deviations.min())
        if largest:  # scaled, so that the squares neither overflow nor vanish
            deviations /= largest
        return cls(len(x), float(mean + correction), float(largest * np.sqrt(np.square(deviations).sum())))

    def merge(self, other: Moments) -> Moments:
        """The summary of both sets of rows."""
        if not (self.n and other.n):
            return self if self.n else other
        n, gap = self.n + other.n, other.mean - self.mean
        between = gap * math.sqrt(self.n * other.n / n)
        return Moments(n, self.mean + gap * other.n / n, math.hypot(self.norm, other.norm, between))

    def result(self) -> list[Any]:
        """[n, mean, norm]."""
        _require_values(self.n)
        return [self.n, self.mean, self.norm]


@dataclass(frozen=True)
class Sums:
    """Some totals."""

    totals: tuple[float, ...]

    @classmethod
    def of(cls, *columns: Floats) -> Sums:
        """The total of each column."""
        return cls(tuple(float(finite(column).sum()) for column in columns))

    def merge(self, other: Sums) -> Sums:
        """The summary of both sets of rows."""
        return Sums(tuple(a + b for a, b in zip(self.totals, other.totals, strict=True)))

    def result(self) -> list[Any]:
        """The totals."""
        return list(self.totals)


@dataclass(frozen=True)
class Range:
    """The least and the greatest value."""

    low: float
    high: float

    @classmethod
    def of(cls, x: Floats) -> Range:
        """The summary of `x`."""
        return cls(*_native.extent(np.atleast_1d(x))[:2])

    def merge(self, other: Range) -> Range:
        """The summary of both sets of rows."""
        return Range(min(self.low, other.low), max(self.high, other.high))

    def result(self) -> list[Any]:
        """[low, high]."""
        _require_values(self.low <= self.high)
        return [self.low, self.high]


@dataclass(frozen=True)
class TimeRange:
    """The first and the last time, each as its rounded seconds and its nanoseconds past the second."""

    low: tuple[float, float]
    high: tuple[float, float]

    @classmethod
    def of(cls, time: Time) -> TimeRange:
        """The summary of times that have their nanoseconds."""
        rounded = Range.of(time.values)

        def end(seconds: float, pick: Any) -> tuple[float, float]:
            tied = split_seconds(take(time, time.values == seconds))
            return seconds, float(pick(tied).imag) if len(tied) else 0.0

        return cls(end(rounded.low, np.min), end(rounded.high, np.max))

    def merge(self, other: TimeRange) -> TimeRange:
        """The summary of both sets of rows."""

        def order(end: tuple[float, float]) -> tuple[float, float]:
            return np.rint(end[0] - end[1] / NANOS), end[1]

        return TimeRange(min(self.low, other.low, key=order), max(self.high, other.high, key=order))

    def result(self) -> list[Any]:
        """[low, high], and then the nanoseconds of each."""
        return [*Range(self.low[0], self.high[0]).result(), self.low[1], self.high[1]]


@dataclass(frozen=True)
class Levels:
    """A factor's levels in order, and which of them count."""

    levels: tuple[str, ...]
    origin: str
    kept: frozenset[str]

    @classmethod
    def of(cls, factor: Factor) -> Levels:
        """The summary of `factor`."""
        return cls(
            factor.levels, factor.origin, frozenset(present_levels(factor) if factor.trim else factor.levels)
        )

    def merge(self, other: Levels) -> Levels:
        """The summary of both sets of rows."""
        if not (self.levels and other.levels):
            return self if self.levels else other
        same = self.levels == other.levels
        levels = self.levels if same else sort_levels(self.levels + other.levels, self.origin)
        if len(levels) > MAX_LEVELS:
            raise LinmodError(
                f"a factor has more than {MAX_LEVELS:,} levels, among them {described(levels[0])}"
            )
        return Levels(levels, self.origin, self.kept | other.kept)

    def result(self) -> list[Any]:
        """The levels."""
        return [level for level in self.levels if level in self.kept]


def quantiles(x: Floats, probabilities: Any) -> list[Any]:
    """R's default quantiles. They have no small exact summary, so they need every row at once."""
    x = finite(x)
    _require_values(len(x))
    places = np.asarray(probabilities) * (len(x) - 1)
    neighbours = np.array([np.floor(places), np.ceil(places)], dtype=np.int64)
    found = _native.order_statistics(np.ascontiguousarray(x, np.float64), neighbours.ravel().tolist())
    (below, above), share = np.reshape(found, neighbours.shape), places % 1
    gap = above - below
    return np.where(share < 0.5, below + gap * share, above - gap * (1 - share)).tolist()


def whole_quantiles(x: Array, probabilities: Floats, integer: Callable[[Any], int] = int) -> list[int]:
    """The same of values that each stand for an `integer`, in every digit and rounded down."""
    _require_values(len(x))
    positions, result = probabilities * (len(x) - 1), []
    x = np.partition(x, np.union1d(np.floor(positions), np.ceil(positions)).astype(int))
    for position in positions.tolist():
        below, above = integer(x[math.floor(position)]), integer(x[math.ceil(position)])
        result.append(below + int((above - below) * (position % 1)))
    return result
