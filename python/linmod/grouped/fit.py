"""A model for each group as users hold it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from linmod.errors import check_level, lists_keywords
from linmod.grouped.model import GroupedModel
from linmod.model import labelling
from linmod.model.fit import Fit, as_fit
from linmod.model.protocol import Request
from linmod.model.results import Results

if TYPE_CHECKING:
    from linmod._native import Floats

_GROUPS_PRINTED = 10


@lists_keywords
class GroupedFit(Results, Mapping[Any, Fit]):
    """One model fitted to each group, as a fitting function returns it with `by=`.

    It maps each key (a tuple, if there are several key columns) to that group's full fit, in sorted order.
    Every group has the same design, learned from all the rows, so a name means the same in each.
    """

    model: GroupedModel
    __eq__, __hash__ = object.__eq__, object.__hash__

    def __len__(self) -> int:
        return len(self.model.grouping)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.model.grouping.positions)

    def __contains__(self, key: object) -> bool:
        return key in self.model.grouping.positions

    def __getitem__(self, key: Any) -> Fit:
        return as_fit(self.model.standalone(self.model.grouping.position(key)))

    @property
    def by(self) -> list[str]:
        """The key columns."""
        return list(self.model.grouping.keys)

    @property
    def reasons(self) -> pd.Series:
        """What is wrong with each group that has anything wrong, by key."""
        reasons = self.model.reasons
        index = self.model.grouping.index.take(list(reasons))
        return pd.Series(list(reasons.values()), index, dtype=str, name="reason")

    def _in_front_of(self, columns: dict[str, Any], repeats: int) -> dict[str, Any]:
        return self.model.grouping.in_front_of(columns, repeats)

    def _by_group(self, values: Floats) -> pd.DataFrame:
        return pd.DataFrame(values, self.model.grouping.index, self.model.index, copy=False)

    def _by_group_and_term(self, values: Floats, columns: Any) -> pd.DataFrame:
        model, p = self.model, len(self.model.names)
        labels = self._in_front_of({"term": model.index.take(np.tile(np.arange(p), len(self)))}, p)
        index = pd.MultiIndex.from_arrays(list(labels.values()), names=list(labels))
        return pd.DataFrame(values.reshape(len(index), len(columns)), index, columns, copy=False)

    @property
    def coef(self) -> pd.DataFrame:
        """The coefficients, with a row for each group."""
        return self._by_group(self.model.estimates.shown(self.model.estimates.coef))

    @property
    def se(self) -> pd.DataFrame:
        """The standard errors, with a row for each group."""
        return self._by_group(self.model.tests().std_error)

    def confint(
        self,
        level: float = 0.95,
        method: Literal["profile", "wald"] | None = None,
        *,
        vcov: Any = None,
        cluster: Any = None,
    ) -> pd.DataFrame:
        """A fit's `confint` for every group, indexed by the keys and then `term`."""
        check_level(level)
        bounds = self.model.tests(Request(vcov, cluster), level, method).bounds
        assert bounds is not None
        return self._by_group_and_term(bounds, ["lower", "upper"])

    def vcov(self, type: Any = None, cluster: Any = None) -> pd.DataFrame:
        """A fit's `vcov` for every group, indexed by the keys and then `term`: `.loc[key]` is one matrix."""
        return self._by_group_and_term(self.model.matrices(Request(type, cluster)), self.model.index)

    def glance(self) -> pd.DataFrame:
        """One row for each group: its keys, its fit's statistics, and the `reason` if anything is wrong."""
        reasons = np.full(len(self), None)
        reasons[list(self.model.reasons)] = list(self.model.reasons.values())
        columns = {name: values.copy() for name, values in self.model.statistics.items()}
        return labelling.frame(self._in_front_of({**columns, "reason": pd.Series(reasons, dtype=object)}, 1))

    def __repr__(self) -> str:
        table = self.coef.to_string(max_rows=_GROUPS_PRINTED, max_cols=12, float_format="{:.4g}".format)
        count, wrong = f"{len(self):,} group{'s' * (len(self) > 1)}", len(self.model.reasons)
        note = f"\nSee .reasons for what is wrong with {wrong:,} of them.\n" * bool(wrong)
        return f"\nCall:\n{self.model.call}\n\nCoefficients of {count}:\n{table}\n{note}"
