"""A fit's rows as lazy data, which is read again for each of the engine's passes unless it is kept."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, compress
from typing import TYPE_CHECKING, Any

import numpy as np

from linmod import _native
from linmod.data.batches import Batch, Reader, merged
from linmod.data.values import Array, Factor
from linmod.design.coding import code_design, contrasts_for
from linmod.design.frame import ModelFrame
from linmod.design.lazy.checksums import Tally
from linmod.design.lazy.kept import Kept
from linmod.design.lazy.level_counts import LevelCounts
from linmod.design.lazy.transforms import Plan, columns_of, make_plan
from linmod.design.observations import Observations, T, take
from linmod.design.origins import Origins, ends_of, joined_ends, measured_from, nearby_origins
from linmod.design.spec import Spec
from linmod.design.variables import Evaluation, Options, no_rows_left
from linmod.errors import LinmodError
from linmod.formula import Formula, parse

if TYPE_CHECKING:
    from linmod._native import Remote
    from linmod.families import Family

_WHY_ABSENT = "they were read in batches and are not held in memory"
_CHANGED = (
    "the data is not the same as when it was first read; its files must not change, and a lazy query must "
    "give the same rows each time (fix the seed of any sampling)"
)


@dataclass(frozen=True)
class _Encoder:
    """Turns a batch into the engine's table. It travels to workers."""

    plan: Plan
    spec: Spec
    response_levels: tuple[str, ...] | None
    known: frozenset[int] | None
    """The digests of the batches that need not be summed; None if none need be."""
    origins: Origins | None = None

    def _read(self, batch: Batch) -> tuple[Evaluation, Array | None]:
        evaluation = self.plan.evaluation(batch)
        for label, counts in evaluation.scan().items():
            factor = evaluation.values[label]
            if label in self.spec.all_variables and isinstance(factor, Factor):
                held = set(compress(factor.levels, counts))
                if not held.issubset(self.spec.all_variables[label].levels):
                    raise LinmodError(_CHANGED)
        return evaluation, evaluation.weighted_rows()

    def run(
        self, task: Callable[[ModelFrame, Array | None], T], kept: Kept | None, batch: Batch
    ) -> tuple[Tally, list[T]]:
        """The batch's tally, and its `result`."""
        evaluation, rows = self._read(batch)
        if kept is not None:
            kept.add(evaluation, batch)
        return Tally.of(evaluation, rows, self.known), self.result(task, evaluation)

    def result(self, task: Callable[[ModelFrame, Array | None], T], evaluation: Evaluation) -> list[T]:
        """That of `task`, unless the batch has no rows to fit."""
        if (rows := evaluation.weighted_rows()) is not None and not len(rows):
            return []
        frame = evaluation.frame(self.spec, self.response_levels)
        if any(take(membership.codes, rows).min() < 0 for membership in frame.memberships):
            raise LinmodError(_CHANGED)
        return [task(measured_from(self.origins, frame) if self.origins else frame, rows)]

    def tally(self, batch: Batch) -> Tally:
        """The batch's tally."""
        return Tally.of(*self._read(batch), self.known)

    def locate(self, row: int, family: Family, batch: Batch) -> str:
        """The response at `row` of this batch if the family refuses it, and otherwise nothing."""
        evaluation, rows = self._read(batch)
        if row >= batch.n or (rows is not None and row not in rows):
            return ""
        frame = evaluation.frame(self.spec.keep_terms([], intercept=True), self.response_levels)
        try:
            _native.glm(frame.fitting_table(np.array([row])), family.engine_options(False, None, 1))
        except _native.ResponseError:
            return f"{frame.y[row]:g} in {batch.row_name(row)}"  # type: ignore[index]
        except ValueError:  # one row need not have a fit
            pass
        return ""


def _merge_results(merge: Callable[[T, T], T], earlier: list[T], later: list[T]) -> list[T]:
    return [merge(*earlier, *later)] if earlier and later else earlier + later


def _merge_replies(
    merge: Callable[[T, T], T], earlier: tuple[Tally, list[T]], later: tuple[Tally, list[T]]
) -> tuple[Tally, list[T]]:
    return earlier[0].merge(later[0]), _merge_results(merge, earlier[1], later[1])


def _engine_task(request: bytes, frame: ModelFrame, rows: Array | None) -> bytes:
    return frame.fitting_table(rows).fold(request)


def _engine_merge(earlier: bytes, later: bytes) -> bytes:
    return _native.merge([earlier, later])


def _survey(
    plan: Plan, repeatable: bool, earlier: _Encoder | None, kept: Kept | None, batch: Batch
) -> tuple[LevelCounts, Tally | None]:
    return LevelCounts.of(plan, batch, repeatable, kept), earlier.tally(batch) if earlier else None


def _merge_surveys(
    a: tuple[LevelCounts, Any], b: tuple[LevelCounts, Any]
) -> tuple[LevelCounts, Tally | None]:
    return a[0].merge(b[0]), a[1] and a[1].merge(b[1])


def _count_levels(
    plan: Plan, reader: Reader, earlier: Batched | None, kept: Kept | None = None
) -> LevelCounts:
    """The counts of the data. The same pass checks that an `earlier` fit's columns are as it read them."""
    encoder = earlier.encoder if earlier else None
    columns = columns_of(plan.nodes + (encoder.plan.nodes if encoder else []), reader.empty())
    found = reader.fold(
        columns,
        partial(_survey, plan, reader.repeatable, encoder, kept),
        _merge_surveys,
        "counting rows and levels",
    )
    if found is None:
        raise no_rows_left(0, 0, Counter())
    if earlier and found[1] and not earlier.confirm(found[1]):
        return _count_levels(plan, reader, earlier)
    return found[0]


def _first(earlier: str, later: str) -> str:
    return earlier or later


class Batched(Observations):
    """The rows of a Polars LazyFrame, a PyArrow dataset or a Dask frame."""

    in_batches = True
    encoder: _Encoder

    def __init__(
        self,
        formula: str | Formula,
        reader: Reader,
        options: Options,
        env: Mapping[str, Any] | None,
        earlier: Batched | None = None,
        kept: Kept | None = None,
    ) -> None:
        plan = make_plan(
            parse(formula), reader, options, env, earlier.encoder.plan.categories if earlier else {}
        )
        self.kept = kept if kept is not None and reader.is_local else Kept()
        # Data that transforms have learned from must first show, by a further pass, that it does not change.
        first = self.kept if self.kept.room and not reader.has_read else None
        survey = _count_levels(plan, reader, earlier, first)
        if unequal := {name: found.levels for name, found in survey.categories.items() if not found.agreed}:
            # What was learned so far took those categories in the order in which they came.
            plan = make_plan(parse(formula), reader, options, env, {**plan.categories, **unequal})
            survey = _count_levels(plan, reader, None)
        elif first is not None:
            first.finish()
        self.reader, self.env, self.columns = reader, env, columns_of(plan.nodes, reader.empty())
        if not survey.tally.rows:
            raise no_rows_left(1, survey.n_kept, Counter() if survey.n_used else survey.missing)
        counts = {
            label: [survey.counts[label][level] for level in factor.levels]
            for label, factor in survey.factors.items()
        }
        values = {**survey.sample[0].values, **survey.factors}
        spec, response_levels = code_design(plan.formula, values, counts, plan.learned, plan.options)
        if survey.groupings:
            spec = replace(spec, groupings=tuple(one.checked() for one in survey.groupings))
        super().__init__(spec, survey.n_kept - survey.n_used, _WHY_ABSENT)
        known = None if reader.repeatable else survey.tally.batches
        self.tally, self.encoder = survey.tally, _Encoder(plan, spec, response_levels, known)
        self.starts = dict(zip(survey.sizes, accumulate(survey.sizes.values(), initial=0), strict=False))
        """How many rows of positive weight come before each batch, by its partition and first row."""
        self.sample = ModelFrame.stack([piece.frame(spec, response_levels) for piece in survey.sample])

    def engine(self, need: str) -> tuple[_native.Table, Remote]:
        return self.sample.fitting_table(None), (self.tally.rows, self._fold)

    def _fold(self, request: bytes) -> bytes:
        return self.fold(partial(_engine_task, request), _engine_merge)

    def fold(
        self,
        task: Callable[[ModelFrame, Array | None], T],
        merge: Callable[[T, T], T],
        also: Sequence[str] = (),
    ) -> T:
        others = [name for name in dict.fromkeys(also) if name not in self.columns]
        if others:
            empty = self.reader.empty()
            for name in others:
                if name not in empty.names():
                    raise empty.unknown(name)
        if self.kept.batches and not also:
            results = map(partial(self.encoder.result, task), self.kept.batches)
            return (merged(results, partial(_merge_results, merge)) or [])[0]
        self.kept.start()
        kept = self.kept if self.kept.room and not also else None
        run = partial(self.encoder.run, task, kept)
        reply = self.reader.fold(self.columns + others, run, partial(_merge_replies, merge), "fitting")
        if reply is None:
            raise LinmodError(_CHANGED)
        if not self.confirm(reply[0]):
            return self.fold(task, merge, also)
        if kept is not None:
            kept.finish()
        return reply[1][0]

    def confirm(self, tally: Tally) -> bool:
        """Refuse a pass that did not read what the first one did. False means that it must be repeated."""
        same = self.tally.matches(tally)
        if same is None:  # some batches are as they were and others are not, so from now on all are summed
            self.encoder = replace(self.encoder, known=frozenset())
        elif not same:
            raise LinmodError(_CHANGED)
        return bool(same)

    def with_spec(self, spec: Spec) -> Batched:
        other = object.__new__(Batched)
        other.__dict__.update(self.__dict__)
        other.spec, other.sample = spec, self.sample.with_spec(spec)
        other.encoder = replace(self.encoder, spec=spec)
        return other

    def nearby_origins(self, alone: bool) -> Origins:
        return nearby_origins(self.sample, None, lambda: self.fold(ends_of, joined_ends), alone)

    def measured_from(self, origins: Origins) -> Batched:
        other = self.with_spec(self.spec)
        other.sample = measured_from(origins, self.sample)
        other.encoder = replace(self.encoder, origins=origins)
        return other

    def rebuild(self, formula: Formula, **changes: Any) -> Batched:
        formula = self.spec.parsed.successor(formula)
        options, env = self.encoder.plan.options, changes.pop("env", self.env)
        options = options._replace(contrasts=contrasts_for(formula, options.contrasts))._replace(**changes)
        return Batched(formula, self.reader, options, env, self)

    def locate(self, row: int, family: Family) -> str:
        task = partial(self.encoder.locate, row, family)
        return self.reader.fold(self.columns, task, _first, "finding the row") or super().locate(row, family)

    def __reduce__(self) -> tuple[Any, ...]:
        """A query may hold whole frames, so a pickled fit leaves it, and the sample, behind."""
        return Observations, (self.spec, self.n_missing, "a fit on lazy data is pickled without them")
