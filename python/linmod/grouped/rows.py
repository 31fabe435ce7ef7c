"""The rows of a model frame by group, and one group's rows as a frame of their own."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from linmod import _native
from linmod.design import ModelFrame
from linmod.design.observations import InMemory, take
from linmod.errors import LinmodError
from linmod.grouped.keys import only_on

if TYPE_CHECKING:
    from linmod._native import Column, Rows


class GroupedRows:
    """The rows of a model frame, by group."""

    def __init__(self, observations: InMemory, frame: ModelFrame, codes: Column, count: int) -> None:
        self.observations, self.frame, self.codes, self.count = observations, frame, codes, count

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("observations", "frame", "codes", "count")}

    @cached_property
    def every(self) -> _native.Groups:
        """Each group's rows within the subset."""
        return _native.Groups(self.codes, self.count)

    def _among(self, rows: Rows | None) -> _native.Groups:
        return self.every if rows is None else _native.Groups(only_on(self.codes, rows), self.count)

    @cached_property
    def used(self) -> _native.Groups:
        """Those with no missing value."""
        return self._among(self.frame.rows)

    @cached_property
    def active(self) -> _native.Groups:
        """Those that also have a positive weight."""
        active = self.observations.active
        return self.used if active is self.frame.rows else self._among(active)

    def levels_present(self, label: str) -> Any:
        """For each group and level of a factor, whether the fit has such a row."""
        present = np.zeros((self.count, len(self.frame.spec.variables[label].levels)), dtype=bool)
        rows = self.observations.active
        present[take(self.codes, rows), take(self.frame.arrays[label][0], rows)] = True
        return present

    def aliased_together(self) -> Any:
        """Which columns are aliased in the active rows of all the groups together."""
        try:
            return _native.lm(self.frame.table(self.observations.active, None, None, None))[0]["aliased"]
        except LinmodError:  # the groups' scales are too far apart to be compared
            return False

    def view(self, group: int) -> ModelFrame:
        """The frame with only this group's rows in use. It does not notice an edit of the data."""
        frame = self.frame.on_rows(used := self.used.rows(group))
        frame.subset_rows = every = self.every.rows(group)
        frame.n_missing = len(every) - len(used)
        return frame

    def extract(self, group: int) -> ModelFrame:
        """A frame of copies of this group's rows, so that nothing done with it costs more than they do."""
        return self.frame.take(self.every.rows(group), self.used.rows(group))
