"""Where a fit's rows are: in memory, in batches, or nowhere any more."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from linmod import _native
from linmod.design.building import rebuild
from linmod.design.frame import ModelFrame
from linmod.design.origins import Origins, ends_of, measured_from, nearby_origins
from linmod.design.spec import Spec
from linmod.errors import LinmodError
from linmod.formula import Formula

if TYPE_CHECKING:
    from linmod._native import Remote, Rows
    from linmod.families import Family

T = TypeVar("T")


class Observations:
    """The rows of a fit that no longer has them. Subclasses have more to offer."""

    in_memory = False
    is_share = False
    """Whether these are only some of the rows that the design was learned from."""
    in_batches = False
    active: Rows | None = None
    """Of rows in memory, the positions of those with a positive weight; None when that is all of them."""

    def __init__(self, spec: Spec, n_missing: int, why_absent: str) -> None:
        self.spec, self.n_missing, self.why_absent = spec, n_missing, why_absent

    def _refusal(self, need: str) -> LinmodError:
        return LinmodError(f"{need} needs the data's rows, but {self.why_absent}")

    def check_in_memory(self, need: str) -> None:
        """Refuse what `need` names, unless the rows are in memory."""
        if not self.in_memory:
            raise self._refusal(need)

    def frame(self, need: str) -> ModelFrame:
        """The rows in memory, unchanged since the fit; `need` names what they are wanted for."""
        raise self._refusal(need)

    def watched(self) -> AbstractContextManager[ModelFrame] | None:
        """The frame's `watched`, if it has that."""
        return None

    def engine(self, need: str) -> tuple[_native.Table, Remote]:
        """The engine's view of the rows that have a positive weight."""
        raise self._refusal(need)

    def fold(
        self,
        task: Callable[[ModelFrame, Rows | None], T],
        merge: Callable[[T, T], T],
        also: Sequence[str] = (),
    ) -> T:
        """`task` of each batch's frame and its rows of positive weight (None for all), merged in row order.

        Rows in memory are one batch, and a batch with no such row is skipped. Both functions must pickle.
        `also` names the columns that `task` reads from the frame's source, besides the model's.
        """
        return task(self.frame("a pass over the data"), self.active)

    def with_spec(self, spec: Spec) -> Observations:
        """The same rows under a design derived from this one."""
        raise self._refusal("refitting")

    def nearby_origins(self, alone: bool) -> Origins:
        """What the function of this name gives, if the rows can be read."""
        return {}

    def measured_from(self, origins: Origins) -> Observations:
        """The same rows with these variables less their origins."""
        raise self._refusal("refitting")

    def rebuild(self, formula: Formula, **changes: Any) -> Observations:
        """The same data under another formula, and with any of `build`'s options changed."""
        raise self._refusal("update")

    def locate(self, row: int, family: Family) -> str:
        """The response's value and place, for the row that the engine refused."""
        return "out of range in some row"

    def response_error(self, family: Family, error: _native.ResponseError) -> LinmodError:
        """The engine's refusal of a response, in the user's terms."""
        return LinmodError(
            f"the response {self.spec.response} is {self.locate(error.args[0], family)}, but the "
            f"{family.name} family needs it to be {family.requirement}"
        )


class InMemory(Observations):
    """The rows of a model frame."""

    in_memory = True

    def __init__(self, frame: ModelFrame) -> None:
        self._frame, self.spec, self.n_missing = frame, frame.spec, frame.n_missing
        self._just_scanned, self.is_share = True, frame.is_share
        self.active = rows = frame.rows
        if frame.weights is not None and not (positive := take(frame.weights, rows) > 0).all():
            self.active = np.flatnonzero(positive) if rows is None else rows[positive]

    def frame(self, need: str) -> ModelFrame:
        self._frame.verify()
        return self._frame

    def watched(self) -> AbstractContextManager[ModelFrame] | None:
        return self._frame.watched() if self._frame.verifies_in_pass else None

    def frame_to_fit(self, need: str) -> ModelFrame:
        """`frame`, without looking for edits the first time, when the rows have only just been read."""
        frame = self._frame if self._just_scanned else self.frame(need)
        self._just_scanned = False
        return frame

    def engine(self, need: str) -> tuple[_native.Table, Remote]:
        return self.frame_to_fit(need).fitting_table(self.active), None

    def viewed(self, view: Callable[[ModelFrame], ModelFrame]) -> InMemory:
        """Another frame of the same columns, which looks for edits only when its rows are wanted."""
        other = InMemory(view(self._frame))
        other._just_scanned = False
        return other

    def with_spec(self, spec: Spec) -> InMemory:
        return InMemory(self.frame("refitting").with_spec(spec))

    def nearby_origins(self, alone: bool) -> Origins:
        frame, rows = self._frame, self.active
        step = slice(None, None, (frame.n if rows is None else len(rows)) // 200 + 1)
        return nearby_origins(
            frame, step if rows is None else rows[step], lambda: ends_of(frame, rows), alone
        )

    def measured_from(self, origins: Origins) -> InMemory:
        return InMemory(measured_from(origins, self.frame("refitting")))

    def rebuild(self, formula: Formula, **changes: Any) -> InMemory:
        return InMemory(rebuild(self._frame, formula, **changes))

    def locate(self, row: int, family: Family) -> str:
        assert self._frame.y is not None
        return f"{self._frame.y[row]:g} in {self._frame.row_name(row)}"


def take(values: Any, rows: Rows | None) -> Any:
    """`values` at `rows`, where None stands for all rows and, as values, for none."""
    return values if rows is None or values is None else values[rows]
