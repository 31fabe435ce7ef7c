"""The random terms of a fit: their grouping factors, and their columns as the engine takes them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from linmod import _native
from linmod.design import ModelFrame, Spec
from linmod.design.observations import Observations, take
from linmod.errors import LinmodError
from linmod.estimators.mixed.fitting.columns import LeastSquares
from linmod.model.covariance import lengths
from linmod.model.parameters import Solution, uncentred
from linmod.model.problems import dependencies

if TYPE_CHECKING:
    from linmod._native import Factor, Floats, Rows
    from linmod.data.values import Array

MAX_EFFECTS = 32
"""The most effects that one grouping factor may have for each of its levels."""


class Block(NamedTuple):
    """Some of a random term's effects, which are correlated with each other and with no others.

    Its standard columns are `(z - centre) @ vectors`, where `z` is the term's own model matrix. They are
    uncorrelated, and their mean square is one.
    """

    part: int
    """The term's place in the formula's `random`."""
    columns: tuple[int, ...]
    centre: Floats
    vectors: Floats

    @property
    def to_effects(self) -> Floats:
        """What turns effects of the standard columns into effects of the term's own."""
        return uncentred(self.vectors, self.centre)[list(self.columns)]


class Grouping(NamedTuple):
    """A grouping factor with all its blocks."""

    place: int
    """Its place in the design's `groupings`."""
    present: Array | None
    """The design's levels that this fit has, in order; None when that is all of them."""
    levels: int
    blocks: tuple[Block, ...]

    @property
    def width(self) -> int:
        """How many effects each level has."""
        return sum(len(block.columns) for block in self.blocks)

    def codes(self, frame: ModelFrame, rows: Rows | None) -> Array:
        """Each row's level; -1 where it is missing, or is not one of this fit's."""
        codes = take(frame.grouping_codes(self.place), rows)
        if self.present is None:
            return np.ascontiguousarray(codes)
        places = np.minimum(np.searchsorted(self.present, codes), self.levels - 1)
        return np.where(self.present[places] == codes, places, -1).astype(np.int32)

    def columns(self, frame: ModelFrame, rows: Rows | None) -> list[Floats | None]:
        """The standard columns on these rows; None stands for ones."""
        found: list[Floats | None] = []
        for block in self.blocks:
            ones = int(block.columns[0] == 0 and frame.spec.parts[block.part].intercept)
            found += [None] * ones
            if len(block.columns) > ones:
                table = frame.part(block.part).table(rows, None, None, None)
                found += list(np.ascontiguousarray(table.multiply(block.centre, block.vectors[:, ones:]).T))
        return found


@dataclass(frozen=True, eq=False)
class RandomTerms:
    """The groupings are in the engine's order, which has the one with most effects first."""

    groupings: tuple[Grouping, ...]

    @classmethod
    def learn(cls, observations: Observations, fixed: LeastSquares) -> RandomTerms:
        """Those of the observations' formula. What no data could estimate is refused."""
        spec, groupings = observations.spec, []
        blocks: list[list[Block]] = [[] for _ in spec.groupings]
        for part, term in enumerate(spec.parsed.random):
            blocks[term.grouping] += _blocks(observations, part, fixed)
        for place, own in enumerate(blocks):
            present = _present(observations, place)
            levels = len(spec.groupings[place] if present is None else present)
            if levels < 2:
                raise LinmodError(
                    f"{spec.parsed.random[own[0].part].label} needs at least two levels of "
                    f"{spec.groupings[place].label} to estimate a variance from, and the rows used have one"
                )
            groupings.append(Grouping(place, present, levels, tuple(own)))
            if (width := groupings[-1].width) > MAX_EFFECTS:
                raise _too_wide(spec.groupings[place].label, width)
        return cls(tuple(sorted(groupings, key=lambda one: -one.levels * one.width)))

    @cached_property
    def blocks(self) -> tuple[tuple[int, slice, Block], ...]:
        """Each block, after its grouping's position and its own among that grouping's effects."""
        found = []
        for position, grouping in enumerate(self.groupings):
            end = 0
            for block in grouping.blocks:
                found.append((position, slice(end, end := end + len(block.columns)), block))
        return tuple(found)

    @property
    def widths(self) -> list[int]:
        """Each block's number of effects."""
        return [len(block.columns) for _, _, block in self.blocks]

    @property
    def n_parameters(self) -> int:
        """How many variances and correlations there are."""
        return sum(width * (width + 1) // 2 for width in self.widths)

    @property
    def shown(self) -> list[int]:
        """The blocks in the order of reports, which is by their number of levels."""
        keys = [(-self.groupings[f].levels, self.groupings[f].place) for f, _, _ in self.blocks]
        return sorted(range(len(keys)), key=keys.__getitem__)

    def factors(self, frame: ModelFrame, rows: Rows | None) -> list[Factor]:
        """The engine's view of these rows."""
        return [
            (one.levels, one.codes(frame, rows).view(np.uint32), one.columns(frame, rows))
            for one in self.groupings
        ]

    def check_replicated(self, spec: Spec, nobs: int) -> None:
        """Refuse a term whose variance could not be told from the residual variance."""
        for position, _, block in self.blocks:
            grouping, term = self.groupings[position], spec.parsed.random[block.part]
            constant = block.columns[0] == 0 and spec.parts[block.part].intercept
            if grouping.levels >= nobs and constant:
                raise LinmodError(
                    f"{term.label} has as many levels as there are rows ({nobs:,}), so its variance cannot "
                    "be told from the residual variance; leave the term out"
                )
            if (effects := grouping.levels * len(block.columns)) >= nobs and len(block.columns) > 1:
                raise LinmodError(
                    f"{term.label} has {effects:,} effects for {nobs:,} rows, so its variances cannot be "
                    "told from the residual variance; give it fewer slopes"
                )


def _too_wide(label: str, width: int) -> LinmodError:
    return LinmodError(
        f"each level of {label} has {width:,} random effects, and the limit is {MAX_EFFECTS}; for a factor f "
        f"with many levels, (1 | {label}) + (1 | {label}:f) gives them one variance"
    )


def _present(observations: Observations, place: int) -> Array | None:
    """One group of a fit with `by` has only some of the design's levels."""
    if not observations.is_share:
        return None
    codes = take(observations.frame("fitting").grouping_codes(place), observations.active)
    present = _native.number_integers(codes)[1]
    return None if len(present) == len(observations.spec.groupings[place]) else present


def _blocks(observations: Observations, part: int, fixed: LeastSquares) -> Sequence[Block]:
    whole = observations.spec
    spec, term, k = whole.parts[part], whole.parsed.random[part], len(whole.parts[part].names)
    if k == 1 and spec.intercept:
        return [Block(part, (0,), np.zeros(2), np.ones((1, 1)))]
    if k > MAX_EFFECTS:
        raise _too_wide(whole.groupings[term.grouping].label, k)
    solution = fixed.solution
    if spec.names != whole.names[:k] or solution.null_space.size:  # else their factor is the fixed part's
        solution = Solution(**_native.lm(*observations.with_spec(spec).engine("fitting"))[0])
    total = math.sqrt(fixed.mean_weight * solution.nobs)
    if solution.null_space.size:
        raise LinmodError(f"{term.label} has an effect too many: {dependencies(spec, solution.null_space)}")
    if term.correlated:
        centre, vectors = solution.centre[: k + 1].copy(), solution.centred_root[:k, :k] * total
        centre[k] = 0.0
        if spec.intercept:
            vectors[0, 0] = 1.0
        return [Block(part, tuple(range(k)), centre, vectors)]
    # Effects that are uncorrelated at one origin are not at another, so these columns keep theirs.
    scales = total / lengths(solution.r[:k, :k].T)
    if spec.intercept:
        scales[0] = 1.0
    return [Block(part, (j,), np.zeros(k + 1), np.diag(scales)[:, j : j + 1]) for j in range(k)]
