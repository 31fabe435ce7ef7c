"""One order for a categorical column whose batches each declare categories of their own."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import pandas as pd

from linmod.data.values import Factor, sort_levels
from linmod.design.variables import Evaluation
from linmod.errors import LinmodError


class Categories(NamedTuple):
    """What some batches declare for one column."""

    levels: tuple[str, ...]
    ordered: bool
    numeric: bool
    agreed: bool = True
    """Whether each declares just these levels in this order. If not, they have been sorted."""

    def merge(self, later: Categories, name: str) -> Categories:
        """What both sets of batches declare."""
        if (self.levels, self.ordered) == (later.levels, later.ordered):
            return self if later.agreed else later
        if self.ordered or later.ordered:
            raise LinmodError(
                f"the column {name!r} is an ordered category, but its batches or partitions do not have the "
                "same categories in the same order; give all the same ones, or read it as text"
            )
        numeric = self.numeric and later.numeric
        levels = sort_levels(self.levels + later.levels, "sorted number" if numeric else "sorted text")
        return Categories(levels, False, numeric, agreed=False)


def _holds_numbers(raw: Any) -> bool:
    """Whether the categories of a pandas categorical or an Arrow dictionary are numbers."""
    if isinstance(raw, pd.Categorical):
        return raw.categories.dtype.kind in "iuf"
    stored = getattr(raw, "type", None) or getattr(raw.dtype, "pyarrow_dtype", None)
    return str(getattr(stored, "value_type", "")).startswith(("int", "uint", "float", "double", "decimal"))


def declared_in(evaluation: Evaluation) -> dict[str, Categories]:
    """The categories of each categorical column that was read from one batch, unless it has none."""
    return {
        name: Categories(column.levels, column.ordered, _holds_numbers(evaluation.source.raw(name)))
        for name, column in evaluation.scope.columns.items()
        if isinstance(column, Factor) and column.origin == "category" and column.levels
    }


def merge_declared(
    earlier: Mapping[str, Categories], later: Mapping[str, Categories]
) -> dict[str, Categories]:
    """The categories of each column in both sets of batches."""
    both = {name: earlier[name].merge(later[name], name) for name in earlier if name in later}
    return {**earlier, **later, **both}
