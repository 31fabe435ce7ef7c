"""Marginal means on the scale of the linear predictor, and the differences among them."""

from __future__ import annotations

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from linmod.design.values import level_label
from linmod.errors import LinmodError
from linmod.inference.estimates import Estimates, beyond, covariance_root
from linmod.inference.letters import compact_letters
from linmod.inference.multiplicity import Multiplicity, one_factor
from linmod.inference.reference_grid import ReferenceGrid

if TYPE_CHECKING:
    from linmod._native import Floats


MAX_PAIRS = 2_000_000


class Tests(NamedTuple):
    """The contrasts among one family of means."""

    estimate: Floats
    std_error: Floats
    statistic: Floats
    p_value: Floats
    margin: Floats
    """Half the width of each simultaneous interval."""
    multiplicity: Multiplicity


class Means:
    """A grid's means: the last `by` of its shown predictors make families, and the first varies fastest."""

    def __init__(self, grid: ReferenceGrid, by: int, vcov: str, cluster: Any) -> None:
        fit, within = grid.fit, len(grid.shown) - by
        self.axes, self.by_axes, self.averaged = grid.shown[:within], grid.shown[within:], grid.averaged
        functions, offset = grid.linear_functions()
        # Weights by cell leave an empty cell without a mean, as aliasing does.
        empty = np.flatnonzero(np.isnan(functions.sum(axis=1)))
        functions[empty] = offset[empty] = 0.0
        self._offset = offset
        self._estimates = estimates = Estimates(fit, functions, covariance_root(fit, vcov, cluster))
        if len(empty):
            marks = np.arange(len(functions))[:, None] == empty
            estimates.aliasing = np.hstack([estimates.aliasing, 1e9 * marks])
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
        return self.std_error * Multiplicity("none", self.df).critical_value(level)

    def check_several(self) -> None:
        """Refuse to compare a single mean."""
        if self.size < 2:
            raise LinmodError(
                "there is only one mean to compare; name a factor, or give several values in at="
            )

    @cached_property
    def pairs(self) -> tuple[NDArray[np.intp], ...]:
        """The earlier and the later member of each pair in a family."""
        self.check_several()
        if (pairs := self.families * self.size * (self.size - 1) // 2) > MAX_PAIRS:
            raise LinmodError(f"these means make {pairs:,} pairs, and the limit is {MAX_PAIRS:,}")
        return np.triu_indices(self.size, 1)

    def _rows(self, family: int) -> slice:
        return slice(family * self.size, (family + 1) * self.size)

    def differences(self, family: int, adjust: str, level: float) -> Tests:
        """Each mean of one family less each later one."""
        rows, estimates, (first, second) = self._rows(family), self._estimates, self.pairs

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
        tested = std_error > 0
        means = np.count_nonzero(np.bincount(np.append(first[tested], second[tested])))
        return _tests(
            estimate, std_error, Multiplicity(adjust, self.df, int(tested.sum()), int(means)), level
        )

    def contrasts(self, family: int, matrix: Floats, adjust: str, level: float) -> Tests:
        """The combinations of one family's means that the rows of `matrix` give."""
        rows, estimates = self._rows(family), self._estimates
        spread = matrix @ estimates.spread[rows]
        estimate = matrix @ estimates.common[rows] + matrix @ (estimates.varying[rows] + self._offset[rows])
        unit = matrix / np.abs(matrix).max(axis=1, keepdims=True)
        estimate[beyond(unit @ estimates.aliasing[rows])] = np.nan
        std_error = _lengths(spread)
        std_error[np.isnan(estimate) | beyond(unit @ estimates.divergence[rows])] = np.nan
        tested = std_error > 0
        directions, count = spread[tested] / std_error[tested, None], int(tested.sum())
        rank = int(np.linalg.matrix_rank(directions)) if adjust == "scheffe" and count else count
        loadings = one_factor(directions @ directions.T) if adjust == "dunnett" and count else None
        return _tests(estimate, std_error, Multiplicity(adjust, self.df, count, rank + 1, loadings), level)

    def letters(self, family: int, differences: Tests, level: float) -> list[str]:
        """Letters that two means share unless they differ at `1 - level`; none for an untestable one."""
        p = np.full((self.size, self.size), np.nan)
        p[self.pairs] = p[self.pairs[::-1]] = differences.p_value
        values = self._estimates.varying[self._rows(family)]
        return compact_letters(~(p < 1 - level), np.where(np.isnan(p).all(axis=1), np.nan, values))


def _tests(estimate: Floats, std_error: Floats, multiplicity: Multiplicity, level: float) -> Tests:
    statistic = estimate / np.where(std_error > 0, std_error, np.nan)
    margin = std_error * multiplicity.critical_value(level)
    return Tests(estimate, std_error, statistic, multiplicity.p_values(statistic), margin, multiplicity)


def _lengths(rows: Floats) -> Floats:
    largest = np.abs(rows).max(initial=0.0) or 1.0
    return largest * np.linalg.norm(rows / largest, axis=1)
