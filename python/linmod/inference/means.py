"""Marginal means on the scale of the linear predictor, and the differences among them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from linmod.design.values import level_label
from linmod.errors import LinmodError
from linmod.inference.estimates import Estimates, beyond, covariance_root
from linmod.inference.letters import compact_letters
from linmod.inference.multiplicity import critical_value, pairwise_p_values
from linmod.inference.reference_grid import ReferenceGrid
from linmod.inference.sums_of_squares import Floats
from linmod.models.fit import Fit

MAX_PAIRS = 2_000_000


class Differences(NamedTuple):
    """Each mean of a family less each later one."""

    first: NDArray[np.intp]
    second: NDArray[np.intp]
    estimate: Floats
    std_error: Floats
    statistic: Floats
    p_value: Floats
    margin: Floats
    """Half the width of each simultaneous interval."""
    means: int
    """How many means take part in a difference that can be tested."""
    tests: int


class Means:
    """The means for all combinations of `names`, the first varying fastest, in a family for each `by`."""

    def __init__(
        self,
        fit: Fit,
        names: Sequence[str],
        by: Sequence[str],
        at: Mapping[str, Any] | None,
        vcov: str,
        cluster: Any,
    ) -> None:
        grid = ReferenceGrid(fit, [*names, *by], at)
        self.axes, self.by_axes, self.averaged = (
            grid.shown[: len(names)],
            grid.shown[len(names) :],
            grid.averaged,
        )
        functions, offset = grid.linear_functions()
        self._estimates = estimates = Estimates(fit, functions, covariance_root(fit, vcov, cluster))
        self._offset = offset
        df = fit._wald_df(vcov != "classical" or cluster is not None)
        self.df = math.inf if df is None else float(df)
        self.size = math.prod(len(axis.values) for axis in self.axes)
        self.families = len(functions) // self.size
        unknown = beyond(estimates.aliasing)
        self.estimate = np.where(unknown, np.nan, estimates.values + offset)
        self.std_error = np.where(unknown | beyond(estimates.divergence), np.nan, _lengths(estimates.spread))

    def levels(self) -> dict[str, list[Any]]:
        """Each predictor's value for each mean."""
        axes = [*self.axes, *self.by_axes]
        codes = np.unravel_index(np.arange(len(self.estimate)), [len(axis.values) for axis in axes] or 1, "F")
        return {
            axis.name: np.array(axis.levels, dtype=object)[code].tolist()
            for axis, code in zip(axes, codes, strict=False)
        }

    def labels(self, separator: str) -> list[str]:
        """The names of the means within a family."""
        columns = list(self.levels().values())[: len(self.axes)]
        cells = zip(*(column[: self.size] for column in columns), strict=True)
        return [separator.join(map(level_label, cell)) for cell in cells] or ["overall"]

    def margin(self, level: float) -> Floats:
        """Half the width of each mean's own interval."""
        return self.std_error * critical_value(level, self.df)

    def differences(self, family: int, adjust: str, level: float) -> Differences:
        """All pairs of one family, with p-values and intervals adjusted for their number."""
        if self.size < 2:
            raise LinmodError(
                "there is only one mean to compare; name a factor, or give several values in at="
            )
        if (pairs := self.families * self.size * (self.size - 1) // 2) > MAX_PAIRS:
            raise LinmodError(f"these means make {pairs:,} pairs, and the limit is {MAX_PAIRS:,}")
        rows, estimates = slice(family * self.size, (family + 1) * self.size), self._estimates
        first, second = np.triu_indices(self.size, 1)

        def between(values: Floats) -> Floats:
            return values[first] - values[second]

        def undetermined(tests: Floats) -> NDArray[np.bool_]:
            flags = np.zeros(len(first), dtype=bool)
            for column in tests[rows].T[beyond(tests[rows].T)]:
                flags |= np.abs(between(column)) > 1
            return flags

        # What the means share cancels in a difference, and is taken out first so that it costs no digits.
        spread = estimates.spread[rows]
        sizes = _lengths(spread)
        spread = spread - spread[sizes.argmin()]
        scale = sizes.max() or 1.0
        covariance = (spread / scale) @ (spread / scale).T
        variance = covariance.diagonal()
        std_error = scale * np.sqrt(
            np.maximum(variance[first] + variance[second] - 2 * covariance[first, second], 0)
        )
        estimate = between(estimates.varying[rows] + self._offset[rows])
        estimate[undetermined(estimates.aliasing)] = np.nan
        std_error[np.isnan(estimate) | undetermined(estimates.divergence)] = np.nan
        statistic = estimate / np.where(std_error > 0, std_error, np.nan)
        tested = ~np.isnan(statistic)
        means = len(np.union1d(first[tested], second[tested]))
        tests = int(tested.sum())
        p_value = pairwise_p_values(statistic, means, self.df, adjust)
        margin = std_error * critical_value(level, self.df, adjust, means, tests)
        return Differences(first, second, estimate, std_error, statistic, p_value, margin, means, tests)

    def letters(self, family: int, differences: Differences, level: float) -> list[str]:
        """Letters that two means share unless they differ at `1 - level`; none for an untestable one."""
        p = np.full((self.size, self.size), np.nan)
        p[differences.first, differences.second] = p[differences.second, differences.first] = (
            differences.p_value
        )
        values = self._estimates.varying[family * self.size : (family + 1) * self.size]
        return compact_letters(~(p < 1 - level), np.where(np.isnan(p).all(axis=1), np.nan, values))


def _lengths(rows: Floats) -> Floats:
    largest = np.abs(rows).max(initial=0.0) or 1.0
    return largest * np.linalg.norm(rows / largest, axis=1)
