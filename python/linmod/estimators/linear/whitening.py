"""Generalised least squares, which is least squares once the errors are made independent and alike."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from linmod.design import ModelFrame, from_arrays
from linmod.design.observations import take
from linmod.errors import LinmodError

if TYPE_CHECKING:
    from linmod._native import Floats


class Whitening:
    """Multiplication by the inverse of the lower triangle `L`, where `L L'` is the errors' covariance."""

    def __init__(self, covariance: Floats) -> None:
        from scipy.linalg import lapack

        sizes = np.sqrt(np.abs(covariance.diagonal()))
        if not (np.abs(covariance - covariance.T) <= 1e-8 * sizes * sizes[:, None]).all():
            raise LinmodError("the errors' covariance must be finite and symmetric")
        self.lower, failed = lapack.dpotrf(covariance, lower=True)
        if failed:
            raise LinmodError("the errors' covariance must be positive definite")
        self.log_determinant = 2 * float(np.log(self.lower.diagonal()).sum())

    def covariance(self) -> Floats:
        return self.lower @ self.lower.T

    def apply(self, values: Floats) -> Floats:
        """A vector or a matrix with a row for each observation, whitened."""
        from scipy.linalg import lapack

        return lapack.dtrtrs(self.lower, values, lower=True)[0]

    def frame(self, frame: ModelFrame) -> ModelFrame:
        """The whitened response and columns of a frame, in the same rows."""
        frame.verify()
        whole = np.full((frame.n, len(frame.spec.names) + 1), np.nan)
        used = np.column_stack([frame.table().matrix(), take(frame.y, frame.rows)])
        whole[slice(None) if frame.rows is None else frame.rows] = self.apply(used)
        return from_arrays(whole[:, :-1], whole[:, -1], names=frame.spec.names, na_action="omit")
