"""Where a fit's rows are: in memory, in batches, or nowhere any more."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from linmod import _native
from linmod.design import ModelFrame, Spec, rebuild
from linmod.errors import LinmodError
from linmod.formula import Formula

if TYPE_CHECKING:
    from linmod._native import Elsewhere, Rows
    from linmod.families import Family


class Observations:
    """The rows of a fit that no longer has them. Subclasses have more to offer."""

    in_memory = False

    def __init__(self, spec: Spec, n_missing: int, why_absent: str) -> None:
        self.spec, self.n_missing, self.why_absent = spec, n_missing, why_absent

    def _refusal(self, need: str) -> LinmodError:
        return LinmodError(f"{need} needs the data's rows, but {self.why_absent}")

    def frame(self, need: str) -> ModelFrame:
        """The rows in memory, unchanged since the fit; `need` names what they are wanted for."""
        raise self._refusal(need)

    def engine(self, need: str) -> tuple[_native.Table, Elsewhere]:
        """The engine's view of the rows that have a positive weight."""
        raise self._refusal(need)

    def with_spec(self, spec: Spec) -> Observations:
        """The same rows under a design derived from this one."""
        raise self._refusal("refitting")

    def rebuild(self, formula: Formula, **changes: Any) -> Observations:
        """The same data under another formula, and with any of `build`'s options changed."""
        raise self._refusal("update")

    def locate(self, row: int, family: Family) -> str:
        """The response's value and place, for the row that the engine refused."""
        return "out of range in some row"


class InMemory(Observations):
    """The rows of a model frame."""

    in_memory = True

    def __init__(self, frame: ModelFrame) -> None:
        self._frame, self.spec, self.n_missing = frame, frame.spec, frame.n_missing
        self._just_scanned = True

    @cached_property
    def counted(self) -> Rows | None:
        """The positions of the rows that have a positive weight; None when that is all of them."""
        rows, weights = self._frame.rows, self._frame.weights
        if weights is None or (positive := (weights if rows is None else weights[rows]) > 0).all():
            return rows
        return np.flatnonzero(positive) if rows is None else rows[positive]

    def frame(self, need: str) -> ModelFrame:
        self._frame.verify()
        return self._frame

    def engine(self, need: str) -> tuple[_native.Table, Elsewhere]:
        frame = self._frame if self._just_scanned else self.frame(need)
        self._just_scanned = False
        rows = frame.rows if frame.weights is None else self.counted
        return frame.fitting_table(rows), None

    def with_spec(self, spec: Spec) -> InMemory:
        return InMemory(self.frame("refitting").with_spec(spec))

    def rebuild(self, formula: Formula, **changes: Any) -> InMemory:
        return InMemory(rebuild(self._frame, formula, **changes))

    def locate(self, row: int, family: Family) -> str:
        assert self._frame.y is not None
        return f"{self._frame.y[row]:g} in {self._frame.row_name(row)}"


def take(values: Any, rows: Rows | None) -> Any:
    """`values` at `rows`, where None stands for all rows and, as values, for none."""
    return values if rows is None or values is None else values[rows]
