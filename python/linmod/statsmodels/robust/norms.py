"""The losses of an M-estimate, as functions of a residual in units of the scale."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from linmod.estimators.robust import MEstimator
from linmod.estimators.robust.m_estimate import Psi
from linmod.statsmodels.base.members import Numbers
from linmod.statsmodels.unsupported import Guarded, missing_from

__getattr__ = missing_from(__name__)


class RobustNorm(Guarded):
    """A loss, by its derivative."""

    _arguments: ClassVar[tuple[str, ...]]
    _engine: Psi

    def psi(self, z: Any) -> Numbers:
        """The derivative of the loss."""
        return self._engine.value(np.asarray(z, dtype=float))

    def psi_deriv(self, z: Any) -> Numbers:
        """The derivative of `psi`."""
        return self._engine.slope(np.asarray(z, dtype=float))

    def weights(self, z: Any) -> Numbers:
        """`psi(z) / z`."""
        return self._engine.weight(np.asarray(z, dtype=float))


class HuberT(RobustNorm):
    """Squares up to `t`, and sizes beyond."""

    _arguments = ("t",)

    def __init__(self, t: float = 1.345) -> None:
        self.__dict__.update(t=t, _engine=MEstimator("huber", t).psi)


class TukeyBiweight(RobustNorm):
    """A loss that is constant beyond `c`."""

    _arguments = ("c",)

    def __init__(self, c: float = 4.685) -> None:
        self.__dict__.update(c=c, _engine=MEstimator("bisquare", c).psi)
