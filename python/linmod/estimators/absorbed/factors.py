"""The absorbed factors on a fit's rows: their codes and slopes, the rows that they leave, and their rank."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from linmod import _native
from linmod.data.values import Array
from linmod.design import ModelFrame, Spec
from linmod.design.observations import take
from linmod.errors import LinmodError, check_range
from linmod.formula.sections import MAX_SLOPES

if TYPE_CHECKING:
    from linmod._native import Floats, Model, Rows

_ROUNDING = 1e-15
NO_COLUMNS = _native.Layout([])
NO_ROWS: Rows = np.empty(0, dtype=np.int64)


@dataclass(eq=False)
class Factor:
    """One of them. Its effects go level by level, with one level more for the rows that have none."""

    place: int
    """Which of the formula's it is."""
    levels: int
    intercept: bool
    present: Rows | None
    """In one group of several, which of all the groups' levels these are."""
    centres: Floats
    """For each level and slope, the value at which the level's intercept is taken."""
    scales: Floats
    """What each slope's values are multiplied by after that."""

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, frame: ModelFrame, rows: Rows | None, place: int) -> Factor:
        """The factor as these rows have it, with slopes that no origin or unit makes hard to solve for."""
        present = np.unique(take(frame.grouping_codes(place), rows)) if frame.is_share else None
        levels, term = (
            len(frame.spec.groupings[place] if present is None else present),
            frame.spec.parsed.absorbed[place],
        )
        width = len(slope_names(frame.spec, place))
        if width > MAX_SLOPES:
            raise LinmodError(
                f"{term.node.label} has {width:,} slopes for each level; the limit is {MAX_SLOPES}"
            )
        made = cls(place, levels, term.intercept, present, np.zeros((levels + 1, width)), np.ones(width))
        if width:
            codes = take(made.codes(frame), rows)
            counts = np.maximum(np.bincount(codes, minlength=levels + 1), 1)
            for k, values in enumerate(take(_slopes(frame, place), rows).T):
                if term.intercept:
                    # A second round mends the first's rounding, which a new row at the mean would notice.
                    for _ in range(2):
                        shares = (values - made.centres[codes, k]) / counts[codes]
                        made.centres[:, k] += np.bincount(codes, shares, levels + 1)
                    # A value that is its level's mean becomes the centre, so that `slopes` need not round it.
                    at_mean = np.abs(values - made.centres[codes, k]) < _ROUNDING * np.abs(values)
                    made.centres[codes[at_mean], k] = values[at_mean]
                size = np.abs(values - made.centres[codes, k]).max()
                check_range([size, 1 / (size or 1)], f"the values that give {term.node.label} its slopes")
                made.scales[k] = np.ldexp(1.0, -np.frexp(size)[1].clip(-1000, 1000))
        return made

    @property
    def width(self) -> int:
        """How many effects each level has."""
        return self.intercept + len(self.scales)

    @property
    def size(self) -> int:
        return (self.levels + 1) * self.width

    def codes(self, frame: ModelFrame) -> Array:
        """Each of all a frame's rows' level; -1 for none."""
        codes = frame.grouping_codes(self.place)
        if self.present is None:
            return codes
        places = self.present.searchsorted(codes).clip(max=self.levels - 1)
        return np.where(self.present[places] == codes, places, -1).astype(np.int32)

    @np.errstate(all="ignore")
    def slopes(self, frame: ModelFrame, codes: Array) -> list[Floats]:
        """What those rows multiply each of their level's slopes by."""
        found = []
        for values, centres, scale in zip(
            _slopes(frame, self.place).T if self.scales.size else (), self.centres.T, self.scales, strict=True
        ):
            centred = values - centres[codes]
            # Values that differ by rounding give no slope.
            centred[np.abs(centred) < _ROUNDING * np.abs(values)] = 0
            found.append(centred * scale)
        return found


def _part(spec: Spec, place: int) -> int:
    return sum(bool(term.slopes) for term in spec.parsed.absorbed[:place])


def slope_names(spec: Spec, place: int) -> tuple[str, ...]:
    """Those of one of the formula's factors."""
    return spec.parts[_part(spec, place)].names if spec.parsed.absorbed[place].slopes else ()


def _slopes(frame: ModelFrame, place: int) -> Floats:
    return frame.part(_part(frame.spec, place)).table(None, None, None, None).matrix()


def find_factors(frame: ModelFrame, rows: Rows | None) -> list[Factor]:
    """All the formula's, the largest first, since the engine eliminates that one exactly."""
    factors = [Factor.of(frame, rows, place) for place in range(len(frame.spec.parsed.absorbed))]
    return sorted(factors, key=lambda factor: -factor.size)


def by_factor(factors: Sequence[Factor], effects: Floats) -> list[Floats]:
    """Views of all the effects, with a row for each level."""
    ends = itertools.accumulate(factor.size for factor in factors)
    return [
        effects[end - one.size : end].reshape(-1, one.width) for one, end in zip(factors, ends, strict=True)
    ]


class Keys(NamedTuple):
    """Some factors, with their codes and slopes on all `n` rows of a frame. None of it is the user's
    memory.
    """

    factors: Sequence[Factor]
    n: int
    codes: list[Array]
    slopes: list[list[Floats]]

    @classmethod
    def of(cls, factors: Sequence[Factor], frame: ModelFrame) -> Keys:
        codes = [factor.codes(frame) for factor in factors]
        slopes = [factor.slopes(frame, own) for factor, own in zip(factors, codes, strict=True)]
        return cls(factors, frame.n, codes, slopes)

    def only(self, places: Sequence[int]) -> Keys:
        """Those of some of the factors."""
        factors, codes, slopes = (
            [every[k] for k in places] for every in (self.factors, self.codes, self.slopes)
        )
        return Keys(factors, self.n, codes, slopes)  # type: ignore[arg-type]

    def engine(self, rows: Rows | None, response: Floats | None = None) -> _native.Keys:
        table = _native.Table(
            NO_COLUMNS, self.n, [*itertools.chain(*self.slopes)], self.codes, rows, response
        )
        return _native.Keys(table, [(one.levels, one.intercept, len(one.scales)) for one in self.factors])

    def counts(self, rows: Rows | None) -> list[Any]:
        """How many of these rows each factor's levels have."""
        pairs = zip(self.factors, self.codes, strict=True)
        return [
            np.bincount(take(codes, rows), minlength=one.levels + 1).astype(np.uint32) for one, codes in pairs
        ]

    def absorber(self, rows: Rows | None) -> _native.Absorber:
        """The engine's solver for these rows, none of which is dropped."""
        return _native.Absorber(self.engine(rows), self.counts(rows))

    def add_effects(self, table: _native.Table, centre: Floats, coef: Floats, effects: Floats) -> Floats:
        """For each of a table's rows, `(x - centre) @ coef` and its levels' `effects`."""
        return self.engine(None).predict(table, centre, coef, np.ascontiguousarray(effects))


class Kept:
    """The rows that remain once those that their levels fit perfectly are dropped."""

    def __init__(self, keys: Keys, rows: Rows | None) -> None:
        self.keys, self.rows = keys, rows
        self.singletons = self.at_limits = self.separated = NO_ROWS
        self.counts: list[Any] = []

    def __len__(self) -> int:
        return self.keys.n if self.rows is None else len(self.rows)

    @property
    def with_singletons(self) -> Rows | None:
        """All the rows whose levels have finite effects."""
        if not len(self.singletons):
            return self.rows
        return np.union1d(take(np.arange(self.keys.n), self.rows), self.singletons)

    def _drop(self, places: Rows) -> Rows:
        """Drop the rows at these places among the kept, and return their positions in the frame."""
        staying = np.ones(len(self), dtype=bool)
        staying[places] = False
        gone = places if self.rows is None else self.rows[places]
        self.rows = np.flatnonzero(staying) if self.rows is None else self.rows[staying]
        return gone

    def prune(self, model: Model | None = None, response: Floats | None = None) -> _native.Absorber:
        """Drop singletons and, for a GLM, levels whose effects are infinite. Returns the solver for the
        rest.
        """
        fates, self.counts = self.keys.engine(self.rows, response).prune(model)
        if len(fates):
            places = np.flatnonzero(fates)
            gone, alone = self._drop(places), fates[places] == 1
            self.singletons = np.concatenate([self.singletons, gone[alone]])
            self.at_limits = np.concatenate([self.at_limits, gone[~alone]])
        if not len(self):
            cause = "is alone in a level of an absorbed factor, once others that are have gone"
            if len(self.at_limits) or len(self.separated):
                cause = "is fitted perfectly, by the absorbed effects or through separation"
            raise LinmodError(f"no rows are left: every row {cause}")
        return _native.Absorber(self.keys.engine(self.rows), self.counts)

    def separate(self, places: Sequence[int]) -> None:
        """Drop rows that a fit has proved separated."""
        self.separated = np.concatenate([self.separated, self._drop(np.array(places, dtype=np.int64))])


class AllKept(Kept):
    """Rows that stay, singletons and all, as in the model with dummies."""

    def prune(self, model: Model | None = None, response: Floats | None = None) -> _native.Absorber:
        self.counts = self.keys.counts(self.rows)
        return _native.Absorber(self.keys.engine(self.rows), self.counts)


class Ranks:
    """How many of the effects the rows determine."""

    def __init__(
        self, factors: Sequence[Factor], counts: Sequence[Array], absorber: _native.Absorber
    ) -> None:
        self.levels = [int(np.count_nonzero(own)) for own in counts]
        self.intercepts = [k for k, factor in enumerate(factors) if factor.intercept]
        self.components = {
            pair: absorber.components(*pair)[0] for pair in itertools.combinations(self.intercepts, 2)
        }
        self.is_exact = len(factors) < 2 or (
            len(factors) == 2 and not any(one.scales.size for one in factors)
        )
        self.slopes = sum(absorber.ranks()) - sum(self.levels[k] for k in self.intercepts)
        self.total = self.of_intercepts(self.intercepts) + self.slopes
        if not self.is_exact and (exact := absorber.exact_rank()) is not None:
            self.total, self.is_exact = exact, True

    def of_intercepts(self, places: Sequence[int]) -> int:
        """An upper bound on the rank of some factors' intercepts, which is exact for two.

        Two factors lose one effect in each set of levels that their rows connect. Those losses add up along
        any tree of factors, so the tree with the most is taken.
        """
        rank, left = sum(self.levels[k] for k in places), dict.fromkeys(places, 0)
        while left:
            joined = max(left, key=left.__getitem__)
            rank -= left.pop(joined)
            left = {k: max(most, self.components[min(k, joined), max(k, joined)]) for k, most in left.items()}
        return rank

    def outside(self, nested: Sequence[int]) -> int:
        """How many effects a small-sample factor counts: not those of factors that are `nested` in
        clusters.
        """
        if not nested:
            return self.total
        others = max(self.of_intercepts([k for k in self.intercepts if k not in nested]), 1)
        return min(others + self.slopes, self.total)
