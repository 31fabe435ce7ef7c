"""Batches that stay in memory while one fit lasts, so that data of a modest size is decoded only once."""

from __future__ import annotations

import copy

from linmod.data.batches import Batch
from linmod.data.memory import memory_limit
from linmod.data.values import arrays_of
from linmod.design.variables import Evaluation

MOST_BYTES = 2**28
# Nor may they take more than this share of the memory that the process can have.
_MOST_SHARE = 1 / 8


def _size(evaluation: Evaluation) -> int:
    keys = evaluation.grouping_keys.values()
    arrays = [array for value in evaluation.values.values() for array in arrays_of(value)]
    arrays += [evaluation.weights, evaluation.keep, evaluation.rows, evaluation.weighted_rows()]  # type: ignore[list-item]
    arrays += [key.codes for key in keys]
    levels = sum(int(key.levels.memory_usage(deep=True)) for key in keys)
    return levels + sum(array.nbytes for array in arrays if array is not None)


class Kept:
    """The model's variables on every batch of one pass. It holds them only inside its `with` block."""

    def __init__(self) -> None:
        self.room = self._used = 0
        self._so_far: list[Evaluation] = []
        self.batches: list[Evaluation] = []
        """All of them in order, or none."""

    def __enter__(self) -> Kept:
        self.room = int(min(MOST_BYTES, _MOST_SHARE * memory_limit()))
        return self

    def __exit__(self, *raised: object) -> None:
        self.room, self._so_far, self.batches = 0, [], []

    def start(self) -> None:
        """A pass begins."""
        self._used, self._so_far = 0, []

    def add(self, evaluation: Evaluation, batch: Batch) -> None:
        """Keep what was scanned of the next batch. Once there is no room, nothing is kept again."""
        self._used += _size(evaluation) if self.room else 0
        if self._used >= self.room:
            self.__exit__()
            return
        piece = copy.copy(evaluation)
        del piece.scope
        piece.source = batch.without_columns()
        self._so_far.append(piece)

    def finish(self) -> None:
        """The pass has ended, and what it read can be trusted."""
        self.batches, self._so_far = self._so_far, []
