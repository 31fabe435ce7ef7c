"""The series in the density of a Poisson number of gamma amounts."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from linmod._native import Floats

_NEGLIGIBLE = 1e-17


def log_series(shape: float, log_z: Floats) -> Floats:
    """The logarithm of the sum over j = 1, 2, ... of `z**j / (j! * gamma(shape * j))`.

    The terms rise and fall like a bell, so they are added outwards from its top. Of a wide bell only every
    few terms are needed: with four or more to a standard deviation, the error is far below rounding.
    """
    from scipy.special import gammaln

    def log_term(j: Floats, log_z: Floats) -> Floats:
        return j * log_z - gammaln(j + 1) - gammaln(shape * j)

    top = np.maximum(np.round(np.exp((log_z - shape * np.log(shape)) / (1 + shape))), 1)  # by Stirling
    stride = np.maximum(np.floor(np.sqrt(top / (1 + shape)) / 4), 1)
    total = log_term(top, log_z)
    for direction in (1, -1):
        rows = np.arange(len(top))
        # Forty standard deviations, which only rounding in an enormous `top` could reach.
        for step in range(1, 320):
            j = top[rows] + direction * step * stride[rows]
            rows, j = rows[j >= 1], j[j >= 1]
            term = log_term(j, log_z[rows])
            total[rows] = np.logaddexp(total[rows], term)
            rows = rows[term - total[rows] > np.log(_NEGLIGIBLE)]
            if not len(rows):
                break
    return total + np.log(stride)
