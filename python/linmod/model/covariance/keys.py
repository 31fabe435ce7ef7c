"""What the covariances that work on rows in memory share: each row's cluster or unit."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from linmod.design.observations import take
from linmod.errors import LinmodError
from linmod.model.covariance.sandwich import Clusterings, clusterings, numbered

if TYPE_CHECKING:
    from linmod._native import Floats, Rows
    from linmod.design import ModelFrame
    from linmod.model.protocol import Model


class ActiveRows(NamedTuple):
    """A fit's rows of positive weight."""

    frame: ModelFrame
    positions: Rows | None
    """Where in the data they are; None when that is every row."""

    @classmethod
    def of(cls, model: Model, need: str) -> ActiveRows:
        """Those of a model; `need` names their use, in case they are not at hand."""
        return cls(model.observations.frame(need), model.observations.active)

    @property
    def in_data(self) -> Rows:
        """The `positions`, spelled out."""
        return np.arange(self.frame.n) if self.positions is None else self.positions


def one_clustering(cluster: Any, n: int, use: str) -> Clusterings | None:
    """`cluster=`, for a covariance that cannot cluster in several ways."""
    if cluster is None:
        return None
    if len(given := clusterings(cluster, n)) > 1:
        raise LinmodError(f"{use} takes one clustering, not {len(given)}; HC0 to HC3 take several")
    return Clusterings(given)


def on_active_rows(rows: ActiveRows, numbers: Floats, what: str) -> Rows:
    """Whole numbers for all the data's rows, on those of positive weight, where none may be NaN."""
    own = take(numbers, rows.positions)
    if (missing := np.isnan(own)).any():
        row = rows.in_data[missing.argmax()]
        raise LinmodError(f"{what} is missing in {rows.frame.row_name(int(row))}, which the fit uses")
    return own.astype(np.int64)


def active_codes(rows: ActiveRows, values: Any, what: str) -> Rows:
    """Each active row's group, numbered without gaps."""
    numbers = numbered(rows.frame, values[0] if isinstance(values, Clusterings) else values, what)
    own = on_active_rows(rows, numbers, what)
    return ((np.bincount(own) > 0).cumsum(dtype=np.int64) - 1)[own]
