"""Marginal means on the scale of the linear predictor, and the differences among them."""

from __future__ import annotations

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from linmod.data.values import level_label
from linmod.design.observations import take
from linmod.errors import LinmodError, SeparationWarning, warn
from linmod.inference.distributions.multiplicity import Multiplicity, one_factor
from linmod.inference.effects.absorbed_levels import sloped_columns
from linmod.inference.effects.limits import Limits
from linmod.inference.effects.population import Population, read_rows
from linmod.inference.means.letters import compact_letters
from linmod.inference.means.reference_grid import ReferenceGrid
from linmod.inference.means.several_predictors import OutcomeEstimates
from linmod.model.covariance import Covariance, lengths
from linmod.model.estimates import Estimates, beyond
from linmod.model.protocol import Request

if TYPE_CHECKING:
    from linmod._native import Floats


MAX_PAIRS = 2_000_000
# How many differences are written out at once.
_DIRECT_PAIRS = 10_000
_ROUNDING = 2e-14
_ABSORBED_NOTE = "Means include the average absorbed effect, so only their contrasts have errors."
_INTERACTION_NOTE = "NOTE: Results may be misleading due to involvement in interactions"


class Tests(NamedTuple):
    """The contrasts among one family of means."""

    estimate: Floats
    std_error: Floats
    statistic: Floats
    p_value: Floats
    margin: Floats
    """How far each simultaneous interval reaches from the estimate."""
    multiplicity: Multiplicity

    def reordered(self, order: NDArray[np.intp]) -> Tests:
        """The same contrasts in another order."""
        estimate, std_error, statistic, p_value, margin = (column[order] for column in self[:5])
        multiplicity = self.multiplicity
        if isinstance(multiplicity.df, np.ndarray):
            multiplicity = multiplicity._replace(df=multiplicity.df[order])
        return Tests(estimate, std_error, statistic, p_value, margin, multiplicity)


def _about_levels(grid: ReferenceGrid, functions: Floats, covariance: Covariance) -> Estimates:
    """Means that include the absorbed effects' average over the rows.

    That has no covariance, and without the rows no value. It cancels in every difference.
    """
    model, level = grid.model, math.nan
    if sloped := sloped_columns(model.spec) & {grid.trend, *(one.name for one in grid.shown)}:
        raise LinmodError(f"{min(sloped)} has absorbed slopes, which only marginal_effects includes")
    if grid.trend:
        return Estimates(model, functions, covariance)
    if model.observations.in_memory:
        frame = read_rows(model, None, True)
        eta, rows = model.predict_rows(frame).eta, Population(take(frame.weights, frame.rows))
        shares = np.ones((1, len(eta))) / rows.totals(np.ones((1, len(eta))))
        functions = functions - rows.column_totals(frame, np.zeros(functions.shape[1] + 1), shares)[0]
        level = rows.totals(
            shares * (eta if frame.offset is None else eta - take(frame.offset, frame.rows))
        ).item()
    estimates, mark = Estimates(model, functions, covariance), np.full((len(functions), 1), 1e9)
    estimates.common = np.full(len(functions), np.nan_to_num(level))
    estimates.divergence = np.hstack([estimates.divergence, mark])
    if math.isnan(level):
        estimates.aliasing = np.hstack([estimates.aliasing, mark])
    return estimates


def _linear_estimates(grid: ReferenceGrid, covariance: Covariance) -> tuple[Estimates, Floats, str | None]:
    """The means of one linear predictor without their offsets, those offsets, and a note on them."""
    functions, offset = grid.linear_functions()
    # Weights by cell leave an empty cell without a mean, as aliasing does.
    empty = np.flatnonzero(np.isnan(functions.sum(axis=1)))
    functions[empty] = offset[empty] = 0.0
    model = grid.model
    estimates = (
        _about_levels(grid, functions, covariance)
        if model.spec.parsed.absorbed
        else Estimates(model, functions, covariance)
    )
    if len(empty):
        marks = np.arange(len(functions))[:, None] == empty
        estimates.aliasing = np.hstack([estimates.aliasing, 1e9 * marks])
    return estimates, offset, grid.offset_note(np.delete(offset, empty))


class Means:
    """A grid's means: the last `by` of its shown predictors make families, and the first varies fastest."""

    def __init__(self, grid: ReferenceGrid, by: int, vcov: Any, cluster: Any) -> None:
        model, within = grid.model, len(grid.shown) - by
        self.axes, self.by_axes, self.averaged = grid.shown[:within], grid.shown[within:], grid.averaged
        self.model, self.mode = model, None if grid.is_plain else grid.mode
        """Which of the model's means these are, where they are not on the scale of a link."""
        covariance = model.covariance_if_any(Request(vcov, cluster))
        self._limits, arbitrary = Limits.of(model, grid.mode), None
        if grid.is_plain:
            estimates, offset, self.offset_note = _linear_estimates(grid, covariance)
        else:
            estimates = OutcomeEstimates(grid, covariance, self._limits)
            offset, arbitrary = np.zeros(math.prod(grid.shape)), estimates.arbitrary
            self.offset_note = grid.offset_note(grid.linear_functions()[1])
        self._estimates, self._offset, self._is_linear = estimates, offset, arbitrary is None
        directions = model.parameters.divergent.shape[1] if self._limits else 0
        self._moves = estimates.divergence[:, :directions] if arbitrary is None else arbitrary
        """What separation does to each mean, where its value is then no limit."""
        notes = (
            _INTERACTION_NOTE * grid.interacting(self.axes),
            estimates.covariance.note,
            _ABSORBED_NOTE * bool(model.spec.parsed.absorbed and not grid.trend),
        )
        self.notes = [note for note in notes if note]
        """What every report of these means or their differences says."""
        self.df = self._degrees(estimates.directions)
        """One number, or one for each mean where the covariance gives each function its own."""
        self.size = math.prod(len(axis.values) for axis in self.axes)
        self.families = len(offset) // self.size
        unknown = beyond(estimates.aliasing)
        self.estimate = np.where(unknown, np.nan, estimates.values + offset)
        self.std_error = self._errors(estimates.directions)
        self.std_error[unknown | beyond(estimates.divergence)] = np.nan
        self.estimate = self._in_limit(self.estimate, self._moves)
        if (
            self._limits
            and (beyond(self._moves if self._is_linear else estimates.divergence) & ~unknown).any()
        ):
            warn(
                f"some {'trends' if grid.trend else 'means'} rest on a coefficient that separation leaves "
                "without a finite estimate, so they have no standard error, and are their limits, which may "
                "be infinite, or NaN if they have none",
                SeparationWarning,
            )

    def _in_limit(self, estimate: Floats, moves: Floats) -> Floats:
        """Estimates that separation `moves` as infinite, where that is certain, or else as NaN."""
        if not (self._limits and self._is_linear):
            return np.where(beyond(moves), np.nan, estimate)
        signs = self._limits.signs(moves, estimate)
        return np.where((signs == 0) | np.isnan(estimate), estimate, np.copysign(np.inf, signs) + 0 * signs)

    @property
    def is_asymptotic(self) -> bool:
        """Whether the tests are z tests."""
        return bool(np.isinf(self.df).any() and not np.isfinite(self.df).any())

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

    def _errors(self, directions: Floats) -> Floats:
        """Standard errors; NaN for a perfect fit, which says nothing of the errors' size."""
        covariance = self._estimates.covariance
        return covariance.errors(directions) if covariance.scale else np.full(len(directions), np.nan)

    @np.errstate(all="ignore")
    def _degrees(self, directions: Floats) -> float | Floats:
        return self._estimates.covariance.degrees(directions)

    def _pair_degrees(self, rows: slice) -> float | Floats:
        if not isinstance(self.df, np.ndarray):
            return self.df
        directions, (first, second) = self._estimates.directions[rows], self.pairs
        blocks = (slice(start, start + _DIRECT_PAIRS) for start in range(0, len(first), _DIRECT_PAIRS))
        return np.hstack([self._degrees(directions[first[own]] - directions[second[own]]) for own in blocks])

    def _pair_errors(self, rows: slice) -> Floats:
        """The standard errors of a family's differences, as `var a + var b - 2 cov` wherever that is safe."""
        estimates, (first, second) = self._estimates, self.pairs
        std_error, direct = np.empty(len(first)), np.arange(len(first))
        if estimates.covariance.signs is None:
            # What the means share cancels in a difference, and is taken out first so that it costs no digits.
            spread = estimates.spread[rows]
            sizes = lengths(spread)
            scale = sizes.max() or 1.0
            spread = (spread - spread[sizes.argmin()]) / scale
            covariance = spread @ spread.T
            total = covariance.diagonal()[first] + covariance.diagonal()[second]
            variance = np.maximum(total - 2 * covariance[first, second], 0)
            std_error = scale * np.sqrt(variance)
            common = (sizes.min() / scale) ** 2
            direct = np.flatnonzero(variance <= 1e-6 * total + 1e-12 * common)
        directions = estimates.directions[rows]
        for start in range(0, len(direct), _DIRECT_PAIRS):
            own = direct[start : start + _DIRECT_PAIRS]
            std_error[own] = self._errors(directions[first[own]] - directions[second[own]])
        return std_error

    def differences(
        self, family: int, adjust: str, level: float, side: int = 0, reverse: bool = False
    ) -> Tests:
        """Each mean of one family less each later one or, in `reverse`, the opposite."""
        rows, estimates, (first, second) = self._rows(family), self._estimates, self.pairs

        def between(values: Floats) -> Floats:
            return values[first] - values[second]

        def undetermined(tests: Floats) -> NDArray[np.bool_]:
            flags = np.zeros(len(first), dtype=bool)
            for column in tests[rows].T[beyond(tests[rows].T)]:
                flags |= np.abs(between(column)) > 1
            return flags

        std_error = self._pair_errors(rows)
        estimate = between(estimates.varying[rows] + self._offset[rows])
        estimate = 0.0 - estimate if reverse else estimate
        estimate[undetermined(estimates.aliasing)] = np.nan
        members = _count(estimate, std_error, undetermined(estimates.divergence))
        if len(moved := np.flatnonzero(undetermined(self._moves))):
            moves = self._moves[rows][first[moved]] - self._moves[rows][second[moved]]
            estimate[moved] = self._in_limit(estimate[moved], -moves if reverse else moves)
        means = np.count_nonzero(np.bincount(np.append(first[members], second[members])))
        multiplicity = Multiplicity(
            adjust, self._pair_degrees(rows), int(members.sum()), int(means), None, side
        )
        return _tests(estimate, std_error, multiplicity, level)

    def contrasts(self, family: int, matrix: Floats, adjust: str, level: float, side: int = 0) -> Tests:
        """The combinations of one family's means that the rows of `matrix` give."""
        rows, estimates = self._rows(family), self._estimates
        spread = matrix @ estimates.spread[rows]
        estimate = matrix @ estimates.common[rows] + matrix @ (estimates.varying[rows] + self._offset[rows])
        unit = matrix / np.abs(matrix).max(axis=1, keepdims=True)
        estimate[beyond(unit @ estimates.aliasing[rows])] = np.nan
        contrasted = matrix @ estimates.directions[rows]
        # One that the model fixes, as an additive model does an interaction, would be a ratio of roundings.
        fixed = lengths(contrasted) <= _ROUNDING * (np.abs(matrix) @ lengths(estimates.directions[rows]))
        sizes = np.abs(matrix) @ (np.abs(estimates.varying[rows]) + np.abs(self._offset[rows]))
        contrasted[fixed] = estimate[fixed & (np.abs(estimate) <= _ROUNDING * sizes)] = 0.0
        std_error, df = self._errors(contrasted), self._degrees(contrasted)
        divergence = unit @ estimates.divergence[rows]
        members = _count(estimate, std_error, separated := beyond(divergence))
        estimate = self._in_limit(estimate, unit @ self._moves[rows])
        # A separated contrast's variance is infinite, and lies along the directions of separation.
        directions = np.hstack([spread * ~separated[:, None], divergence * separated[:, None]])[members]
        directions /= lengths(directions)[:, None].clip(1e-300)
        count = len(directions)
        rank = int(np.linalg.matrix_rank(directions)) if adjust == "scheffe" and count else count
        loadings = one_factor(directions @ directions.T) if adjust == "dunnett" and count else None
        return _tests(estimate, std_error, Multiplicity(adjust, df, count, rank + 1, loadings, side), level)

    def letters(self, family: int, differences: Tests, level: float) -> list[str]:
        """Letters that two means share unless they differ at `1 - level`; none for an untestable one.

        A separated mean is not shown to differ from any, and so shares a letter with each.
        """
        p = np.full((self.size, self.size), np.nan)
        p[self.pairs] = p[self.pairs[::-1]] = differences.p_value
        rows, known = self._rows(family), ~np.isnan(p).all(axis=1)
        if beyond(self._estimates.divergence[rows]).any():
            known |= ~beyond(self._estimates.aliasing[rows])
        return compact_letters(~(p < 1 - level), np.where(known, self._estimates.varying[rows], np.nan))


def _count(estimate: Floats, std_error: Floats, separated: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Which contrasts make up the family, after setting to NaN the `std_error` of those that have none.

    A separated one counts: the family is what the design could compare, whatever the responses were.
    """
    unknown = np.isnan(estimate)
    std_error[unknown | separated] = np.nan
    return (std_error > 0) | (separated & ~unknown)


def _tests(estimate: Floats, std_error: Floats, multiplicity: Multiplicity, level: float) -> Tests:
    statistic = estimate / np.where(std_error > 0, std_error, np.nan)
    margin = std_error * multiplicity.critical_value(level)
    return Tests(estimate, std_error, statistic, multiplicity.p_values(statistic), margin, multiplicity)
