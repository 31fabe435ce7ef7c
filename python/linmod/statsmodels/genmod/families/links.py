"""Link functions under statsmodels' names. Their mathematics is the engine's."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from linmod import families
from linmod.statsmodels.base.members import Numbers
from linmod.statsmodels.unsupported import Guarded, missing_from

if not TYPE_CHECKING:  # so that a type checker reports a misspelt name
    __getattr__ = missing_from(__name__)


class Link(Guarded):
    """A function from the mean to the linear predictor."""

    name: families.Link
    """As `linmod.glm` spells it."""
    _carrier: ClassVar[type[families.Family]] = families.Gaussian
    _arguments: ClassVar[tuple[str, ...]] = ()

    def _apply(self, quantity: str, values: Any) -> Numbers:
        family, flat = self._carrier(self.name), np.ravel(values)
        found = family.apply_link(flat) if quantity == "link" else family.evaluate(quantity, flat)
        return found.reshape(np.shape(values))[()]

    def __call__(self, mean: Any) -> Numbers:
        """The linear predictor of each mean."""
        return self._apply("link", mean)

    def inverse(self, z: Any) -> Numbers:
        """The mean at each linear predictor."""
        return self._apply("mean", z)

    def inverse_deriv(self, z: Any) -> Numbers:
        """The derivative of `inverse`."""
        return self._apply("slope", z)

    def deriv(self, mean: Any) -> Numbers:
        """The derivative of the link."""
        return 1 / self.inverse_deriv(self(mean))


class Logit(Link):
    """The log odds."""

    name, _carrier = "logit", families.Binomial


class Probit(Link):
    """The normal quantile."""

    name, _carrier = "probit", families.Binomial


class CLogLog(Link):
    """`log(-log(1 - p))`."""

    name, _carrier = "cloglog", families.Binomial


class Cauchy(Link):
    """The Cauchy quantile."""

    name, _carrier = "cauchit", families.Binomial


class Log(Link):
    """The logarithm."""

    name = "log"


class Identity(Link):
    """The mean itself."""

    name = "identity"


class InversePower(Link):
    """The reciprocal."""

    name = "inverse"


class InverseSquared(Link):
    """The reciprocal of the square."""

    name = "1/mu^2"


class Sqrt(Link):
    """The square root."""

    name = "sqrt"


class Power(Link):
    """A power of the mean."""

    _arguments = ("power",)
    power: float

    def __init__(self, power: float = 1.0) -> None:
        self.__dict__.update(name=power, power=power)


logit, probit, cloglog, cauchy, log, identity = Logit, Probit, CLogLog, Cauchy, Log, Identity
inverse_power, inverse_squared, sqrt = InversePower, InverseSquared, Sqrt
