"""The scale that a fit is linear on, and the way back from it to the response."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from linmod.errors import LinmodError
from linmod.formula.nodes import Call, Name, quoted_column
from linmod.inference.sums_of_squares import Floats
from linmod.models.fit import Fit

Function = Callable[[Floats], Floats]


class Scale(NamedTuple):
    """A link or a transformation of the response."""

    name: str
    inverse: Function
    slope: Function
    """The derivative of `inverse`."""
    is_power: bool = False
    """Whether the inverse holds on only one side of zero."""
    log_base: float | None = None
    """If differences are logarithms of ratios, the natural logarithm of their base."""

    def back(self, estimate: Floats, std_error: Floats, margin: Floats) -> tuple[Floats, ...]:
        """The estimate, its delta-method error, and the interval's ends, all on the response's scale."""
        ends = [estimate - margin, estimate + margin]
        if self.is_power:
            ends = [np.where(end * estimate <= 0, np.copysign(5e-324, estimate), end) for end in ends]
        with np.errstate(all="ignore"):
            first, second = (np.where(np.isnan(end), np.nan, self.inverse(end)) for end in ends)
            value = np.where(np.isnan(estimate), np.nan, self.inverse(estimate))
            error = std_error * np.abs(self.slope(estimate))
        return value, error, np.minimum(first, second), np.maximum(first, second)


def logarithm(name: str, log_base: float) -> Scale:
    """The logarithm to the base `exp(log_base)`."""
    return Scale(
        name, lambda x: np.exp(log_base * x), lambda x: log_base * np.exp(log_base * x), False, log_base
    )


_TRANSFORMATIONS = {
    "log": logarithm("log", 1.0),
    "log2": logarithm("log2", math.log(2)),
    "log10": logarithm("log10", math.log(10)),
    "log1p": Scale("log1p", np.expm1, np.exp),
    "sqrt": Scale("sqrt", np.square, lambda x: 2 * x, True),
}


def scale_of(fit: Fit) -> Scale | None:
    """The link or, under the identity link, a known transformation of the response; otherwise None."""
    family, response = fit.family, fit.spec.parsed.response
    if (link := family.link) != "identity":
        return Scale(
            link if isinstance(link, str) else f"mu^{link:g}",
            lambda x: family.evaluate("mean", x),
            lambda x: family.evaluate("slope", x),
            link != "log" and not family.is_binomial,
            1.0 if link in ("log", "logit") else None,
        )
    if (
        isinstance(response, Call)
        and len(response.arguments) == 1
        and isinstance(response.arguments[0][1], Name)
    ):
        return _TRANSFORMATIONS.get(response.function.removeprefix("np.").removeprefix("numpy."))
    return None


def check_invertible(fit: Fit) -> None:
    """Refuse to pass off the means of a transformed response as back-transformed when they cannot be."""
    response = fit.spec.parsed.response
    if (
        response is None
        or isinstance(response, Name)
        or quoted_column(response)
        or fit.family.link != "identity"
    ):
        return
    if scale_of(fit) is None and not fit.family.is_binomial:
        raise LinmodError(
            f"type='response' undoes {', '.join(_TRANSFORMATIONS)} of a column, but not {response.label}; "
            "leave it out to get means on that scale"
        )
