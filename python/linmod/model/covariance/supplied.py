"""A covariance matrix that the user gives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linmod.data.text import listing
from linmod.errors import LinmodError
from linmod.model.covariance import SUPPLIED, Covariance
from linmod.model.parameters import Parameters

if TYPE_CHECKING:
    from linmod._native import Floats


def _read(given: Any, names: Sequence[str], known: Any) -> Floats:
    """The rows and columns of the `known` coefficients. Labels, where there are any, say which is which."""
    wanted = [name for name, flag in zip(names, known, strict=True) if flag]
    if isinstance(given, pd.DataFrame) and given.columns.inferred_type == "string":
        index = given.index if given.index.inferred_type == "string" else given.columns
        if not (set(wanted) <= set(given.columns) == set(index) <= set(names) and index.is_unique):
            raise LinmodError(f"the covariance's rows and columns must be the coefficients: {listing(names)}")
        given = given.set_axis(index).loc[wanted, wanted]
    try:
        matrix = np.array(given, dtype=np.float64)
    except (TypeError, ValueError):
        matrix = np.empty(0)
    if matrix.shape == (len(names),) * 2:
        return matrix[np.ix_(known, known)]
    if matrix.shape != (len(wanted),) * 2:
        raise LinmodError(
            f"a covariance is a name such as 'HC3', or a {len(names)} x {len(names)} matrix of numbers"
        )
    return matrix


def supplied(given: Any, names: Sequence[str], parameters: Parameters, df: float) -> Covariance:
    """The covariance of this matrix. It may leave out, or have NaN for, coefficients with no error."""
    known = ~parameters.without_error
    matrix = _read(given, names, known)
    if not np.isfinite(matrix).all() or (matrix.diagonal() < 0).any():
        raise LinmodError("the covariance matrix must be finite, with no negative variance")
    errors = np.sqrt(matrix.diagonal())
    units = np.where(errors > 0, errors, 1)
    correlation = matrix / units / units[:, None]
    if not np.allclose(correlation, correlation.T, rtol=1e-6, atol=1e-8):
        raise LinmodError("the covariance matrix must be symmetric")
    values, axes = np.linalg.eigh((correlation + correlation.T) / 2)
    kept = np.abs(values) > 1e-15 * np.abs(values).max(initial=0.0)
    root = np.zeros((len(names), int(kept.sum())))
    root[known] = errors[:, None] * axes[:, kept] * np.sqrt(np.abs(values[kept]))
    basis = parameters.centred(root)
    clusters = tuple(given.attrs.get("clusters", ())) if isinstance(given, pd.DataFrame) else ()
    found = Covariance(basis, 1.0, min(clusters) - 1 if clusters else df, SUPPLIED, clusters=clusters)
    if not (values[kept] > 0).all():
        found.half, found.signs = np.eye(basis.shape[1]), np.sign(values[kept])
    return found
