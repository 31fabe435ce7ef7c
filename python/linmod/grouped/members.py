"""Each group's full model."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from linmod.design.observations import InMemory, Observations
from linmod.grouped.estimates import GroupEstimates
from linmod.grouped.rows import GroupedRows
from linmod.model.protocol import Estimator, Model

if TYPE_CHECKING:
    from linmod._native import Floats, Rows


def without_estimates(estimator: Estimator, absent: Observations, nobs: int, why: str) -> Model:
    """What stands for the model of a group that has none."""
    observations = Observations(absent.spec, absent.n_missing, f"this group has no fit: {why}")
    return estimator.without_estimates(observations, nobs)


class Members:
    """The groups' models, all at hand. `rows` is None where a file held them."""

    def __init__(self, models: Sequence[Model], rows: GroupedRows | None = None) -> None:
        self.models, self.rows = models, rows

    def __getstate__(self) -> dict[str, Any]:
        """Each model on its own rows: one that looks at the whole data would take a copy of it along."""
        return {"models": [self._on_own_rows(group) for group in range(len(self.models))], "rows": self.rows}

    def shared(self, group: int) -> Model:
        """A group's model, which may look at the whole data's columns."""
        return self.models[group]

    def standalone(self, group: int) -> Model:
        """A group's model on copies of its rows, so that nothing done with it costs more than they do."""
        if self.rows is not None:
            self.rows.frame.verify()
        return self._on_own_rows(group)

    def _on_own_rows(self, group: int) -> Model:
        model = self.shared(group)
        if self.rows is not None and model.observations.in_memory:
            model = copy.copy(model)
            model.observations = InMemory(self.rows.extract(group))
        return model

    def roots(self, groups: Rows) -> list[Floats]:
        """The basis of the classical covariance of each of these groups, which are in ascending order."""
        return [self.shared(group).classical_covariance().basis for group in groups.tolist()]

    def under(self, models: Mapping[int, Model], estimates: GroupEstimates) -> Members:
        """These members with `models` in their place. Any other has no covariance."""
        every = [
            models.get(group) or self.shared(group).without_covariance() for group in range(len(estimates))
        ]
        return Members(every, self.rows)


class OnDemand(Members):
    """The groups' models, each read from its saved record when it is first wanted."""

    def __init__(self, records: Sequence[Any], read: Callable[[Any], Model]) -> None:
        super().__init__(())
        self._records, self._read = records, read
        self._models: dict[int, Model] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Members, ([self.shared(group) for group in range(len(self._records))],)

    def shared(self, group: int) -> Model:
        if group not in self._models:
            self._models[group] = self._read(self._records[group])
        return self._models[group]
