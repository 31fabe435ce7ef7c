"""Which fold of a cross-validation each row is held out in."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from linmod import _native
from linmod.design import ModelFrame
from linmod.design.observations import take
from linmod.errors import LinmodError, described

if TYPE_CHECKING:
    from linmod._native import Rows

MAX_FOLDS = 10_000


def is_count(folds: Any) -> bool:
    """Whether `folds=` is a number, rather than each row's fold."""
    return isinstance(folds, int | numbers.Number | np.bool_)


def check_count(count: Any, rows: int) -> int:
    """A number of folds that these many rows can fill."""
    if not (isinstance(count, int | np.integer) and 2 <= count <= MAX_FOLDS):
        raise LinmodError(
            f"cross-validation needs a whole number of folds from 2 to {MAX_FOLDS:,}, not {described(count)}"
        )
    if count > rows:
        raise LinmodError(f"{count:,} folds need as many rows, but there are {rows:,}")
    return int(count)


def check_seed(seed: Any) -> int:
    """A seed for the folds."""
    if isinstance(seed, bool) or not (isinstance(seed, int | np.integer) and 0 <= int(seed) < 2**64):
        raise LinmodError(f"seed={described(seed)} is not valid; give a whole number that is not negative")
    return int(seed)


class Folds(NamedTuple):
    """The folds of the rows of positive weight, numbered from 0. Of lazy data, how to find a batch's."""

    size: int = 0
    """How many there are; 0 for no cross-validation."""
    codes: NDArray[np.uint32] | None = None
    seed: int = 0
    starts: Mapping[Any, int] | None = None
    """For random folds, how many such rows come before each batch. Otherwise the folds are a grouping."""

    @classmethod
    def random(cls, count: Any, seed: int, rows: int) -> Folds:
        """Folds of equal size."""
        return cls(count := check_count(count, rows), _native.random_folds(count, seed, 0, rows))

    @classmethod
    def given(cls, codes: NDArray[Any]) -> Folds:
        """The folds that these codes, which are not negative, stand for."""
        present = np.bincount(codes) > 0
        count = check_count(int(present.sum()), len(codes))
        return cls(count, (np.cumsum(present) - 1).astype(np.uint32)[codes])

    def of_batch(self, frame: ModelFrame, rows: Rows | None) -> NDArray[np.uint32] | None:
        """Those of a batch's rows."""
        if not self.size:
            return None
        if self.starts is None:
            return take(frame.grouping_codes(0), rows).astype(np.uint32)
        batch: Any = frame.source
        if (first := self.starts.get((batch.partition, batch.first_row))) is None:
            raise LinmodError(
                "the data's batches differ from one reading to the next; give folds as a column"
            )
        return _native.random_folds(self.size, self.seed, first, frame.n if rows is None else len(rows))


NO_FOLDS = Folds()


def read_labels(frame: ModelFrame, rows: Rows | None, labels: Any) -> NDArray[Any]:
    """A code for each of the frame's rows, from a column's name or an array. All of `rows` have one."""
    codes = frame.groups(labels, "folds").codes
    if (missing := take(codes, rows) < 0).any():
        row = int(take(np.arange(frame.n), rows)[missing.argmax()])
        raise LinmodError(f"folds is missing in {frame.row_name(row)}")
    return codes
