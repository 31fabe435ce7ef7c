"""The scale that a fit is linear on, and the way back from it to the response."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from itertools import permutations
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from linmod.data.frames import Columns
from linmod.errors import LinmodError
from linmod.formula.evaluation.learned import Learned
from linmod.formula.nodes import SYNONYMS, Call, Chain, Literal, Name, Node, Unary, quoted_column
from linmod.inference.effects.derivatives import RowScope, plain_name
from linmod.model.protocol import Model

if TYPE_CHECKING:
    from linmod._native import Floats


Function = Callable[["Floats"], "Floats"]


class Scale(NamedTuple):
    """A link or a transformation of the response. Results hold one, so its functions must pickle."""

    name: str
    inverse: Function
    slope: Function
    """The derivative of `inverse`."""
    is_power: bool = False
    """Whether the inverse holds on only one side of zero."""
    log_base: float | None = None
    """If differences are logarithms of ratios, the natural logarithm of their base."""
    inner: Scale | None = None
    """A transformation that the response went through before this one."""

    def back(self, estimate: Floats, std_error: Floats, *ends: Floats) -> tuple[Floats, ...]:
        """The estimate, its delta-method error, and the interval's ends, all on the response's scale."""
        if self.is_power:
            ends = tuple(np.where(end * estimate <= 0, np.copysign(5e-324, estimate), end) for end in ends)
        with np.errstate(all="ignore"):
            first, second = (np.where(np.isnan(end), np.nan, self.inverse(end)) for end in ends)
            value = np.where(np.isnan(estimate), np.nan, self.inverse(estimate))
            error = std_error * np.abs(self.slope(estimate))
        found = value, error, np.minimum(first, second), np.maximum(first, second)
        return self.inner.back(*found) if self.inner else found


def _exponential(size: float, rate: float, x: Floats) -> Floats:
    return size * np.exp(rate * x)


def _power(size: float, exponent: int, x: Floats) -> Floats:
    return size * np.power(x, float(exponent))


def _straight(at: float, value: float, slope: float, x: Floats) -> Floats:
    return value + slope * (x - at)


def logarithm(name: str, log_base: float) -> Scale:
    """The logarithm to the base `exp(log_base)`."""
    inverse, slope = partial(_exponential, 1.0, log_base), partial(_exponential, log_base, log_base)
    return Scale(name, inverse, slope, False, log_base)


_TRANSFORMATIONS = {
    "log": logarithm("log", 1.0),
    "log2": logarithm("log2", math.log(2)),
    "log10": logarithm("log10", math.log(10)),
    "log1p": Scale("log1p", np.expm1, np.exp),
    "sqrt": Scale("sqrt", np.square, partial(_power, 2, 1), True),
}
_RECIPROCAL = Scale("inverse", partial(_power, 1, -1), partial(_power, -1, -2), True)
_STANDARDISING = ("scale", "center", "standardize")


def _unwrapped(node: Node) -> Node:
    """An expression without any brackets or `I()` round it."""
    while True:
        if isinstance(node, Unary) and node.operator == "(":
            node = node.operand
        elif isinstance(node, Call) and node.function == "I" and len(node.arguments) == 1:
            node = node.arguments[0][1]
        else:
            return node


def _number(node: Node) -> float | None:
    node = _unwrapped(node)
    if isinstance(node, Unary) and node.operator == "-" and (size := _number(node.operand)) is not None:
        return -size
    return float(node.value) if isinstance(node, Literal) and not isinstance(node.value, str) else None


def _transformation(response: Node, learned: Learned) -> Scale | None:
    """A known function of a column, or of a column plus a number; either may then be standardised."""
    response = _unwrapped(response)
    if isinstance(response, Chain) and len(response.rest) == 1:
        first, (operator, second) = response.first, response.rest[0]
        if operator == "/" and (size := _number(first)):
            whole = (
                _RECIPROCAL if size == 1 else _after(_RECIPROCAL, _line("", 0, 0, 1 / size), f"{size:g}/mu")
            )
            return _of_column(whole, second)
        is_reciprocal = SYNONYMS.get(operator, operator) == "^" and _number(second) == -1
        return _of_column(_RECIPROCAL, first) if is_reciprocal else None
    if not (isinstance(response, Call) and response.arguments) or response.function in learned.functions:
        return None
    name, argument = plain_name(response.function), response.arguments[0][1]
    if name in _STANDARDISING:
        outer = _standardising(response, learned)
        if _is_column(argument):
            return outer
        inner = _transformation(argument, learned)
        return inner and _after(inner, outer, f"{inner.name}[{outer.name}]")
    scale = _RECIPROCAL if name == "reciprocal" else _TRANSFORMATIONS.get(name)
    return _of_column(scale, argument) if scale and len(response.arguments) == 1 else None


def _of_column(scale: Scale, argument: Node) -> Scale | None:
    if _is_column(argument := _unwrapped(argument)):
        return scale
    if isinstance(argument, Chain) and len(argument.rest) == 1 and argument.rest[0][0] == "+":
        for column, number in permutations([argument.first, argument.rest[0][1]]):
            if _is_column(column) and (shift := _number(number)) is not None:
                return _shifted(scale, shift)
    return None


def _line(name: str, at: float, value: float, slope: float) -> Scale:
    """The scale whose inverse is the straight line through (`at`, `value`)."""
    return Scale(name, partial(_straight, at, value, slope), partial(_power, slope, 0))


def _standardising(call: Call, learned: Learned) -> Scale:
    """Whatever its options, the call is a straight line, which two points near the data give."""
    _, mean, length = learned.state.get(call.label, [[0, 0.0, 1.0]])[0]
    points = np.array([mean, mean + length])
    low, high = RowScope(Columns({}, 2), learned, frozen=True).value_at(call, call.arguments[0][1], points)
    spread = (points[1] - points[0]) / (high - low)
    return _line(f"scale({mean - low * spread:.3g}, {spread:.3g})", low, mean, spread)


def _after(inner: Scale, outer: Scale, name: str) -> Scale:
    """The scale that takes the response through `inner` and then through `outer`."""
    return outer._replace(name=name, log_base=None, inner=inner)


def _is_column(node: Node) -> bool:
    return isinstance(node, Name) or bool(quoted_column(node))


def _shifted(scale: Scale, shift: float) -> Scale:
    name = f"{scale.name}(mu + {shift:g})"
    inner = _line("", 0, -shift, 1) if scale.inner is None else _shifted(scale.inner, shift)
    return _after(inner, scale, name)


def scale_of(model: Model) -> Scale | None:
    """The link, a known transformation of the response, or the one after the other; None if neither."""
    family, response = model.family, model.spec.parsed.response
    inner = _transformation(response, model.spec.learned) if response and not family.is_binomial else None
    if family.link == "identity":
        return inner
    link = Scale(
        link_name(model),
        partial(family.evaluate, "mean"),
        partial(family.evaluate, "slope"),
        family.link != "log" and not family.is_binomial,
        1.0 if family.link in ("log", "logit") else None,
    )
    return link if inner is None else _after(inner, link, f"{inner.name}[{link.name}]")


def link_name(model: Model) -> str:
    """The link as R prints it."""
    return link if isinstance(link := model.family.link, str) else f"mu^{link:g}"


def check_invertible(model: Model) -> None:
    """Refuse to pass off the means of a transformed response as back-transformed when they cannot be."""
    response = model.spec.parsed.response
    if response and not (_is_column(_unwrapped(response)) or scale_of(model) or model.family.is_binomial):
        raise LinmodError(
            f"type='response' undoes {', '.join(_TRANSFORMATIONS)}, scale and the reciprocal of a column, "
            f"but not {response.label}; leave it out to get means on that scale"
        )
