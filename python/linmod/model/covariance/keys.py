"""What the covariances that work on rows in memory share: each row's cluster or unit, and short roots."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from linmod.design.observations import take
from linmod.errors import LinmodError
from linmod.model.covariance.sandwich import Clusterings, clusterings, numbered

if TYPE_CHECKING:
    from linmod._native import Floats, Rows
    from linmod.model.rows import FittedRows


def one_clustering(cluster: Any, n: int, use: str) -> Clusterings | None:
    """`cluster=`, for a covariance that cannot cluster in several ways."""
    if cluster is None:
        return None
    if len(given := clusterings(cluster, n)) > 1:
        raise LinmodError(f"{use} takes one clustering, not {len(given)}; HC0 to HC3 take several")
    return Clusterings(given)


def on_active_rows(rows: FittedRows, numbers: Floats, what: str) -> Rows:
    """Whole numbers for all the data's rows, on those of positive weight, where none may be NaN."""
    own = take(numbers, rows.positions)
    if (missing := np.isnan(own)).any():
        row = take(np.arange(rows.frame.n), rows.positions)[missing.argmax()]
        raise LinmodError(f"{what} is missing in {rows.frame.row_name(int(row))}, which the fit uses")
    return own.astype(np.int64)


def active_codes(rows: FittedRows, values: Any, what: str) -> Rows:
    """Each active row's group, numbered without gaps."""
    numbers = numbered(rows.frame, values[0] if isinstance(values, Clusterings) else values, what)
    own = on_active_rows(rows, numbers, what)
    return ((np.bincount(own) > 0).cumsum(dtype=np.int64) - 1)[own]


def short_root(rows: Floats) -> Floats:
    """A root of `rows.T @ rows` from which no row can be read."""
    return np.asarray(np.linalg.qr(rows, mode="r")).T
