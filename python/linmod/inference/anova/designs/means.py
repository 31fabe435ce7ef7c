"""The model behind an analysis's marginal means, whose errors come from several variances."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from linmod.design.observations import Observations
from linmod.errors import LinmodError
from linmod.model.covariance import Covariance, lengths
from linmod.model.parameters import Parameters
from linmod.model.protocol import Estimator, Model

if TYPE_CHECKING:
    from linmod._native import Floats


def satterthwaite(variances: Floats, df: Floats) -> Any:
    """The degrees of freedom of a sum of independent estimates of variance, along the last axis."""
    with np.errstate(all="ignore"):
        return 1 / (np.square(variances / variances.sum(axis=-1, keepdims=True)) @ (1 / df))


@dataclass(eq=False, kw_only=True)
class SeveralVariances(Covariance):
    """Each run of the basis's columns rests on its own estimate of a variance."""

    starts: NDArray[np.intp]
    variance_df: Floats
    remark: str = ""

    @property
    def note(self) -> str:
        return self.remark

    @np.errstate(all="ignore")
    def degrees(self, directions: Floats) -> Floats:
        squares = np.square(directions / lengths(directions)[:, None])
        return satterthwaite(np.add.reduceat(squares, self.starts, axis=1), self.variance_df)


class _Analysis(Estimator):
    """It only gives messages the function's name, and so is no kind of model."""

    def fit(self, observations: Observations) -> NoReturn:
        raise LinmodError(f"a result of {self.name} cannot be fitted again")


class MeansModel(Model):
    """Estimates and their covariance, from the function `name`.

    `spread` is the standard deviation of one score about its cell's mean, with its degrees of freedom.
    """

    def __init__(
        self,
        name: str,
        observations: Observations,
        parameters: Parameters,
        covariance: Covariance,
        spread: tuple[float, float],
        formula: str | None = None,
    ) -> None:
        estimator = _Analysis()
        vars(estimator)["name"] = name
        super().__init__(estimator, observations, parameters)
        self._covariance, self.spread, self._formula = covariance, spread, formula

    @property
    def call(self) -> str:
        return f"{self.estimator.name}(formula = {self._formula})" if self._formula else super().call

    @property
    def scale(self) -> float:
        return self.spread[0] or math.nan

    def classical_covariance(self) -> Covariance:
        return self._covariance

    def measure(self) -> dict[str, Any]:
        return {"nobs": self.nobs}
