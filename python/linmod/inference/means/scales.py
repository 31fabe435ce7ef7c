"""The scale that a fit is linear on, and the way back from it to the response."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import permutations
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from linmod.errors import LinmodError
from linmod.formula.nodes import Call, Chain, Literal, Name, Node, quoted_column
from linmod.model.protocol import Model

if TYPE_CHECKING:
    from linmod._native import Floats


Function = Callable[["Floats"], "Floats"]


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


def _transformation(response: Node | None) -> Scale | None:
    """A known function of a column, or of a column plus a number."""
    if not (isinstance(response, Call) and len(response.arguments) == 1):
        return None
    scale = _TRANSFORMATIONS.get(response.function.removeprefix("np.").removeprefix("numpy."))
    argument = response.arguments[0][1]
    if scale is None or _is_column(argument):
        return scale
    if isinstance(argument, Chain) and len(argument.rest) == 1 and argument.rest[0][0] == "+":
        for column, number in permutations([argument.first, argument.rest[0][1]]):
            if _is_column(column) and isinstance(number, Literal) and not isinstance(number.value, str):
                return _shifted(scale, number.value)
    return None


def _is_column(node: Node) -> bool:
    return isinstance(node, Name) or bool(quoted_column(node))


def _shifted(scale: Scale, shift: float) -> Scale:
    name = f"{scale.name}(mu + {shift:g})"
    return Scale(name, lambda x: scale.inverse(x) - shift, scale.slope, scale.is_power)


def scale_of(model: Model) -> Scale | None:
    """The link, a known transformation of the response, or the one after the other; None if neither."""
    family = model.family
    inner = None if family.is_binomial else _transformation(model.spec.parsed.response)
    if family.link == "identity":
        return inner
    link = Scale(
        link_name(model),
        lambda x: family.evaluate("mean", x),
        lambda x: family.evaluate("slope", x),
        family.link != "log" and not family.is_binomial,
        1.0 if family.link in ("log", "logit") else None,
    )
    if inner is None:
        return link
    return Scale(
        f"{inner.name}[{link.name}]",
        lambda x: inner.inverse(link.inverse(x)),
        lambda x: inner.slope(link.inverse(x)) * link.slope(x),
        link.is_power,
    )


def link_name(model: Model) -> str:
    """The link as R prints it."""
    return link if isinstance(link := model.family.link, str) else f"mu^{link:g}"


def check_invertible(model: Model) -> None:
    """Refuse to pass off the means of a transformed response as back-transformed when they cannot be."""
    response = model.spec.parsed.response
    if response and not (_is_column(response) or scale_of(model) or model.family.is_binomial):
        raise LinmodError(
            f"type='response' undoes {', '.join(_TRANSFORMATIONS)} of a column, but not {response.label}; "
            "leave it out to get means on that scale"
        )
