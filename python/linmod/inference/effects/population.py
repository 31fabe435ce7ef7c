"""The rows that effects are averaged over, with their weights and groups."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from linmod import _native
from linmod.data.arrays import read_named
from linmod.design import ModelFrame
from linmod.design.frame import read_numbers
from linmod.design.observations import take
from linmod.errors import LinmodError
from linmod.model.prediction import Target
from linmod.model.protocol import Model

if TYPE_CHECKING:
    from linmod._native import Floats, Rows


class Population(NamedTuple):
    """How a frame's `rows` are averaged: with what weights, and within which groups."""

    weights: Floats | None = None
    groups: Rows | None = None
    size: int = 1
    """The number of groups."""

    def part(self, rows: Any) -> Population:
        return Population(take(self.weights, rows), take(self.groups, rows), self.size)

    def _weighted(self, values: Floats) -> Floats:
        return values if self.weights is None else values * self.weights

    def totals(self, values: Floats) -> Floats:
        """Each group's weighted sum of each row of `values`."""
        values = self._weighted(values)
        if self.groups is None:
            return values.sum(axis=1)[:, None]
        return np.array([np.bincount(self.groups, row, self.size) for row in values])

    def column_totals(self, frame: ModelFrame, centre: Floats, factors: Floats) -> Floats:
        """For each row of `factors`, each group's weighted sum of them times the centred columns."""
        table, factors = frame.table(weights=None, offset=None), self._weighted(factors)
        if self.groups is not None:
            rows = map(np.ascontiguousarray, factors)
            return np.array([table.group_sums(centre, row, self.groups, self.size) for row in rows])
        if frame.rows is not None:
            used, factors = factors, np.empty((len(factors), frame.n))
            factors[:, frame.rows] = used
        return _native.response_sums(table, centre, list(factors), np.zeros(len(factors)))[:, None, :-1]


def read_rows(model: Model, newdata: Any, random: bool, offset: Any = None) -> ModelFrame:
    """The rows to average over: those of the fit that have any weight, or the complete rows of `newdata`."""
    if offset is not None and (newdata is None or not model.spec.offset_array):
        raise LinmodError("offset= is that of newdata, where the fit's was an array; at= sets a named one")
    target = Target(offset=offset, random=random)
    if newdata is None:
        observations = model.observations
        frame = observations.frame("marginal_effects without newdata")
        return model.own_rows(frame.on_rows(observations.active), target)  # type: ignore[arg-type]
    frame = model.encode(newdata, target)
    lacking = frame.lacking(frame.arrays)
    for one in (frame.offset, *frame.part_offsets):
        lacking |= one is not None and np.isnan(one)
    for k in range(len(frame.memberships)):
        lacking |= (frame.grouping_codes(k) < 0) & ~frame.unseen_rows(k)
    return frame.on_rows(np.flatnonzero(~lacking)) if lacking.any() else frame


def _read_weights(frame: ModelFrame, weights: Any) -> Floats | None:
    """The weight of each of the frame's rows in the averages."""
    if weights is None or isinstance(weights, bool):
        values = None if weights is False else frame.weights
    else:
        values = read_numbers(read_named(frame.source.aligned(weights, "weights"), "weights"), "weights")
    if (values := take(values, frame.rows)) is None or not len(values):
        return None
    if not (values.min() >= 0 and values.max() < math.inf):
        raise LinmodError("weights must be finite and not negative")
    return values / (values.max() or 1.0)


def read_population(
    frame: ModelFrame, weights: Any, by: Sequence[str]
) -> tuple[ModelFrame, Population, dict[str, Any]]:
    """The frame on the rows that count, how they are averaged, and each group's values of `by`."""
    values, keys = _read_weights(frame, weights), [frame.groups(name, "by") for name in by]
    codes = [take(key.codes, frame.rows) for key in keys]
    tests = [code >= 0 for code in codes] + ([] if values is None else [values > 0])
    if tests and not (kept := np.logical_and.reduce(tests)).all():
        frame = frame.on_rows(take(np.arange(frame.n), frame.rows)[kept])
        values, codes = take(values, kept), [code[kept] for code in codes]
    if not (frame.n if frame.rows is None else len(frame.rows)):
        raise LinmodError("there is no complete row of positive weight to average over")
    if not by:
        return frame, Population(values), {}
    groups = np.zeros(len(codes[0]), dtype=np.int64)
    for key, code in zip(keys, codes, strict=True):
        groups, cells = pd.factorize(groups * len(key.levels) + code, sort=True)
    member = np.empty(len(cells), dtype=np.int64)
    member[groups] = np.arange(len(groups))
    levels = {name: key.levels.take(code[member]) for name, key, code in zip(by, keys, codes, strict=True)}
    return frame, Population(values, groups, len(cells)), levels
