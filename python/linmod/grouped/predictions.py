"""Predictions for rows of many groups, each under its own group's model."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from linmod import _native
from linmod.design import ModelFrame
from linmod.design.observations import take
from linmod.model.prediction import NO_ROWS, Predictions, Uncertainty

if TYPE_CHECKING:
    from linmod._native import Column, Floats, Rows
    from linmod.grouped.model import GroupedModel


class GroupPredictions(Predictions):
    """What holds however the groups are asked. `groups` and `codes` both sort the frame's rows into them."""

    def __init__(self, model: GroupedModel, frame: ModelFrame, groups: _native.Groups, codes: Column) -> None:
        self.model, self.frame, self.groups, self.codes = model, frame, groups, codes
        self.sizes = groups.sizes()
        self.present = self.sizes > 0
        self.present[model.estimates.failed] = False
        self.wanted = np.flatnonzero(self.present)
        """The groups that have both rows here and a fit."""

    def without_fit(self) -> list[Rows]:
        """The rows of each group that has none."""
        return [self.groups.rows(group) for group in self.model.estimates.failed if self.sizes[group]]

    def places(self, rows: list[Rows]) -> Rows:
        """Some sets of the frame's rows as places in `eta`, in order."""
        ordered = np.sort(np.concatenate([NO_ROWS, *rows]))
        return ordered if self.frame.rows is None else self.frame.rows.searchsorted(ordered)

    def finish(self, eta: Floats, lost: list[Rows]) -> None:
        """Set `eta` from its values on all the frame's rows, of which `lost` are not determined."""
        frame = self.frame
        self.eta, self.undetermined = take(eta, frame.rows), self.places(lost)
        self.eta[self.undetermined] = np.nan
        if len(self.undetermined):  # a row with a missing value is NaN for that reason, and needs no word
            missing = frame.lacking(frame.spec.variables)
            if frame.offset is not None:
                missing |= np.isnan(frame.offset)
            self.undetermined = self.undetermined[~take(missing, frame.rows)[self.undetermined]]

    def why_undetermined(self, row: int) -> str:
        group, model = int(self.codes[row]), self.model
        return (
            f"its group's fit does not determine it: [{model.grouping.describe(group)}] "
            f"{model.reasons.get(group)}"
        )


class MemberPredictions(GroupPredictions):
    """Each group's own, one group at a time."""

    def __init__(self, model: GroupedModel, frame: ModelFrame, groups: _native.Groups, codes: Column) -> None:
        super().__init__(model, frame, groups, codes)
        self._parts = list(self._ask())
        eta, lost = np.full(frame.n, np.nan), self.without_fit()
        for rows, part in self._parts:
            eta[rows] = part.eta
            lost.append(rows[part.undetermined])
        self.finish(eta, lost)

    def _ask(self) -> Iterator[tuple[Rows, Predictions]]:
        for group in self.wanted.tolist():
            rows = self.groups.rows(group)
            yield rows, self.model.members.shared(group).predict_rows(self.frame.on_rows(rows))

    def separated(self) -> Rows:
        return self.places([rows[part.separated()] for rows, part in self._parts])

    def uncertainty(self) -> Uncertainty:
        whole = {name: np.full(self.frame.n, np.nan) for name in ("std_error", "df", "scale")}
        for rows, part in self._parts:
            for name, own in part.uncertainty()._asdict().items():
                if own is not None:
                    if name not in whole:
                        whole[name] = np.full(self.frame.n, 0.0 if name == "between" else np.nan)
                    whole[name][rows] = own
        return Uncertainty(**{name: take(values, self.frame.rows) for name, values in whole.items()})
