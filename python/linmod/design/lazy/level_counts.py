"""The pass that counts the usable rows of data in batches, and finds its factors' levels."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from linmod.data.batches import Batch
from linmod.data.values import Factor, sort_levels
from linmod.design.groupings import GroupingFactor
from linmod.design.lazy.categories import Categories, declared_in, merge_declared
from linmod.design.lazy.checksums import Tally
from linmod.design.lazy.kept import Kept
from linmod.design.lazy.transforms import Plan
from linmod.design.terms import BYTES_PER_SQUARE, MAX_COLUMNS
from linmod.design.variables import Evaluation
from linmod.errors import LinmodError

# The most values (rows x variables) in the sample that gives the engine its scales and starting point.
_SAMPLE_VALUES = 2**21
# It takes one row in this many at most.
_THINNING = 32


@dataclass(frozen=True)
class LevelCounts:
    """What one pass finds: how many rows can be used, the factors' levels, and a small sample."""

    n_kept: int
    n_used: int
    tally: Tally
    missing: Counter[str]
    """How often each variable is missing, in batches that have no usable row."""
    factors: dict[str, Factor]
    """Each factor's levels in order, with no rows."""
    counts: dict[str, Counter[str]]
    sample: list[Evaluation]
    """Some rows of some batches, and never no batch at all."""
    categories: dict[str, Categories]
    """What the batches declare for each categorical column."""
    groupings: tuple[GroupingFactor, ...]
    sizes: dict[tuple[int | None, int], int]
    """Each batch's rows of positive weight, in order, by its partition and first row."""
    penalised: bool

    @classmethod
    def of(cls, plan: Plan, batch: Batch, repeatable: bool, kept: Kept | None) -> LevelCounts:
        """The counts of one batch, of data that is `repeatable` if it always reads the same to the bit."""
        evaluation = plan.evaluation(batch)
        counts = evaluation.scan()
        if kept is not None:
            kept.add(evaluation, batch)
        factors = {
            label: replace(value, codes=value.codes[:0].copy())
            for label, value in evaluation.values.items()
            if isinstance(value, Factor)
        }
        by_level = {
            label: +Counter(dict(zip(factors[label].levels, counts[label], strict=False)))
            for label in factors
        }
        rows = evaluation.weighted_rows()
        size = min(batch.sample_size, _SAMPLE_VALUES // (8 * len(evaluation.values) + 8))
        missing = Counter() if evaluation.n_used else evaluation.count_missing()
        tally = Tally.of(evaluation, rows, None if repeatable else ())
        chosen = np.linspace(0, tally.rows - 1, min(size, -(-tally.rows // _THINNING)), dtype=np.int64)
        sample = [evaluation.take(chosen if rows is None else rows[chosen])]
        return cls(
            evaluation.n_kept,
            evaluation.n_used,
            tally,
            missing,
            factors,
            by_level,
            sample,
            declared_in(evaluation),
            evaluation.find_groupings()[0],
            {(batch.partition, batch.first_row): tally.rows},
            plan.options.free_terms is not None,
        ).checked()

    def merge(self, later: LevelCounts) -> LevelCounts:
        """The counts of both sets of rows."""
        factors = dict(self.factors)
        for label, factor in later.factors.items():
            if factor.levels != factors.setdefault(label, factor).levels:
                factors[label] = replace(
                    factor, levels=sort_levels(factors[label].levels + factor.levels, factor.origin)
                )
        sample = [piece for piece in self.sample + later.sample if piece.n_used] or self.sample
        if len(sample) > 128 or sum(piece.n_used * len(piece.values) for piece in sample) > _SAMPLE_VALUES:
            sample = sample[::2]
        return LevelCounts(
            self.n_kept + later.n_kept,
            self.n_used + later.n_used,
            self.tally.merge(later.tally),
            self.missing + later.missing,
            factors,
            {
                label: self.counts.get(label, Counter()) + later.counts.get(label, Counter())
                for label in factors
            },
            sample,
            merge_declared(self.categories, later.categories),
            tuple(
                GroupingFactor(own.nodes, own.combinations.merge(more.combinations))
                for own, more in zip(self.groupings, later.groupings, strict=True)
            ),
            self.sizes | later.sizes,
            self.penalised,
        ).checked()

    def checked(self) -> LevelCounts:
        """These counts, unless a factor has already outgrown any model."""
        for label, counts in self.counts.items():
            if len(counts) > MAX_COLUMNS + 1 and not self.penalised:
                raise LinmodError(
                    f"{label.lstrip('~')} has at least {len(counts):,} levels, which would need over "
                    f"{BYTES_PER_SQUARE * len(counts) ** 2 / 1e9:,.0f} GB of memory (the limit is "
                    f"{MAX_COLUMNS:,} columns). If that is an identifier or a number, "
                    "it should not be a factor"
                )
        return self
