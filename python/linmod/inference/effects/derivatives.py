"""The derivative of a formula's expression by a column of the data, by the chain rule.

Arithmetic and the elementary functions are differentiated exactly, so that neither a distant origin nor a
column that spans many powers of ten costs digits. Any other function is differenced in its own argument.
"""

from __future__ import annotations

import copy
import math
import warnings
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from linmod.data.arrays import read_named
from linmod.data.values import SECONDS_PER_DAY, Column, Factor, Matrix, Time, Value, as_numbers, is_column
from linmod.errors import LinmodWarning
from linmod.formula.evaluation.scope import Scope
from linmod.formula.evaluation.times import same_unit
from linmod.formula.nodes import SYNONYMS, Call, Chain, Name, Node, Unary, names_in, quoted_column

if TYPE_CHECKING:
    from linmod._native import Floats
    from linmod.design import ModelFrame


def _special(name: str) -> Callable[[Any], Any]:
    def function(x: Any) -> Any:
        import scipy.special

        return getattr(scipy.special, name)(x)

    return function


def _normal_density(x: Any) -> Any:
    return np.exp(-x * x / 2) / math.sqrt(2 * math.pi)


_expit, _ndtri = _special("expit"), _special("ndtri")
ELEMENTARY: dict[str, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    "exp": (np.exp, np.exp),
    "expm1": (np.expm1, np.exp),
    "log": (np.log, lambda x: 1 / x),
    "log2": (np.log2, lambda x: 1 / (x * math.log(2))),
    "log10": (np.log10, lambda x: 1 / (x * math.log(10))),
    "log1p": (np.log1p, lambda x: 1 / (1 + x)),
    "sqrt": (np.sqrt, lambda x: 0.5 / np.sqrt(x)),
    "cbrt": (np.cbrt, lambda x: 1 / (3 * np.cbrt(x) ** 2)),
    "square": (np.square, lambda x: 2 * x),
    "reciprocal": (np.reciprocal, lambda x: -1 / (x * x)),
    "abs": (np.abs, np.sign),
    "sin": (np.sin, np.cos),
    "cos": (np.cos, lambda x: -np.sin(x)),
    "tan": (np.tan, lambda x: np.cos(x) ** -2),
    "asin": (np.arcsin, lambda x: (1 - x * x) ** -0.5),
    "acos": (np.arccos, lambda x: -((1 - x * x) ** -0.5)),
    "atan": (np.arctan, lambda x: 1 / (1 + x * x)),
    "sinh": (np.sinh, np.cosh),
    "cosh": (np.cosh, np.sinh),
    "tanh": (np.tanh, lambda x: np.cosh(x) ** -2),
    "asinh": (np.arcsinh, lambda x: 1 / np.hypot(1, x)),
    "atanh": (np.arctanh, lambda x: 1 / (1 - x * x)),
    "plogis": (_expit, lambda x: _expit(x) * _expit(-x)),
    "qlogis": (_special("logit"), lambda x: 1 / (x * (1 - x))),
    "pnorm": (_special("ndtr"), _normal_density),
    "qnorm": (_ndtri, lambda x: 1 / _normal_density(_ndtri(x))),
}
"""Each function of one number, with its derivative."""

_UNCHANGING = ("I", "identity", "offset", "as.numeric", "as.double")
_STEPS = ("floor", "ceiling", "ceil", "trunc", "round", "around", "sign", "as.integer", "as.Date")
_OPERATORS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "mod": "%%"}
_OPERATORS |= {"power": "^", "pow": "^"}
ARITHMETIC = ("+", "-", "*", "/", "^")


def plain_name(function: str) -> str:
    """A function's name without NumPy's prefix, and as R spells it."""
    name = function.removeprefix("np.").removeprefix("numpy.")
    return "a" + name[3:] if name.startswith("arc") else name


def combine(operator: str, a: Any, b: Any, da: Any, db: Any) -> Any:
    """The derivative of `a operator b` from those of its operands. None stands for 0, here and below."""
    by_left: Callable[[], Any]
    by_right: Callable[[], Any]
    by_left, by_right = {
        "+": (lambda: 1.0, lambda: 1.0),
        "-": (lambda: 1.0, lambda: -1.0),
        "*": (lambda: b, lambda: a),
        "/": (lambda: 1 / b, lambda: -a / b / b),
        "^": (lambda: b * np.float_power(a, b - (b != 0)), lambda: np.float_power(a, b) * np.log(a)),
        "%%": (lambda: 1.0, lambda: -np.floor(a / b)),
    }[operator]
    parts = [_chained(partial(), d) for partial, d in ((by_left, da), (by_right, db)) if d is not None]
    return sum(parts[1:], parts[0]) if parts else None


def _chained(outer: Any, inner: Any) -> Any:
    """Their product, which is 0 wherever either is, as in the branch that `ifelse` does not take."""
    product = outer * inner
    if np.isnan(product).any():
        return np.where((outer == 0) | (inner == 0), 0.0, product)
    return product


class RowScope(Scope):
    """Replays a fit's expressions on a frame's rows, with some columns or one argument given other values."""

    argument: tuple[Node, Value] | None = None

    @classmethod
    def of(cls, frame: ModelFrame) -> RowScope:
        """That of the frame as it is."""
        scope = cls(frame.source, frame.spec.learned, frame.env, frozen=True)
        scope.unseen = "nan"  # in the rows that were left out
        return scope

    def with_columns(self, columns: Mapping[str, Column]) -> RowScope:
        other = copy.copy(self)
        other.columns = {**self.columns, **columns}
        return other

    def value_at(self, call: Call, argument: Node, value: Value) -> Value:
        """The value of `call` with this value of one of its arguments."""
        other = copy.copy(self)
        other.argument = argument, value
        return other.evaluate(call)

    def evaluate(self, node: Node, option: bool = False) -> Value:
        if self.argument and node is self.argument[0]:
            return self.argument[1]
        return super().evaluate(node, option)

    def column(self, name: str) -> Column | None:
        in_env = name in self.learned.kinds and name in self.env and self.source.raw(name) is None
        if in_env and name not in self.columns:
            self.columns[name] = read_named(self.source.aligned(self.env[name], name), name)
        return super().column(name)


class Differentiator:
    """Derivatives by `column` on the rows of `scope`. Those of `typical` say what a small step is."""

    def __init__(self, scope: RowScope, column: str, typical: RowScope) -> None:
        self.scope, self.column, self.typical = scope, column, typical

    def of(self, node: Node) -> Any:
        """One number, one for each row, or a row of those for each column of a basis; None if it is 0."""
        if isinstance(node, Name):
            return 1.0 if node.name == self.column else None
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore", LinmodWarning)  # a step may leave a spline's range
            return self._of(node)

    def _of(self, node: Node) -> Any:
        if self.column not in names_in(node):
            return None
        if isinstance(node, Name) or quoted_column(node):
            return 1.0
        if isinstance(node, Unary):
            slope = None if node.operator == "!" else self._of(node.operand)
            return -slope if node.operator == "-" and slope is not None else slope
        if isinstance(node, Chain):
            return self._of_chain(node)
        assert isinstance(node, Call)
        return self._of_call(node)

    def _of_chain(self, node: Chain) -> Any:
        steps = [(SYNONYMS.get(operator, operator), operand) for operator, operand in node.rest]
        if any(operator not in (*ARITHMETIC, "%%", "%/%") for operator, _ in steps):
            return None
        left, slope = self.scope.evaluate(node.first), self._of(node.first)
        for operator, operand in steps:
            right = self.scope.evaluate(operand)
            a, b = same_unit(left, right)
            slopes = _in_unit(slope, left, a), _in_unit(self._of(operand), right, b)
            slope = None if operator == "%/%" else combine(operator, as_numbers(a), as_numbers(b), *slopes)
            left = self.scope.operate(operator, left, right, node)
        return slope

    def _of_call(self, node: Call) -> Any:
        scope, arguments = self.scope, [argument for _, argument in node.arguments]
        name = "" if node.function in scope.learned.functions else plain_name(node.function)
        if name in _STEPS:
            return None
        if name in _UNCHANGING:
            return self._of(arguments[0])
        if name in _OPERATORS:
            return self._of_chain(Chain(arguments[0], ((_OPERATORS[name], arguments[1]),)))
        parts = []
        for argument in arguments:
            if (inner := self._of(argument)) is None:
                continue
            x = scope.evaluate(argument)
            if name in ELEMENTARY:
                outer = ELEMENTARY[name][1](as_numbers(x))
                if len(arguments) > 1:  # a logarithm's base
                    outer *= as_numbers(scope.value_at(node, argument, math.e))
            elif (outer := self._difference(node, argument, x, name)) is None:
                return None
            parts.append(_chained(outer, inner))
        return sum(parts[1:], parts[0]) if parts else None

    def _difference(self, node: Call, argument: Node, value: Value, name: str) -> Floats | None:
        """The call's derivative by one argument."""
        x = _rows(value)

        def at(points: Floats) -> Value:
            given: Value = Matrix(list(points), value.suffixes) if isinstance(value, Matrix) else points
            given = Time(points, value.kind, value.zone) if isinstance(value, Time) else given
            return self.scope.value_at(node, argument, given)

        step = np.maximum(1e-6 * self._reach(node, argument, x), 4 * np.spacing(np.abs(x)))
        above = at(high := x + step)
        if isinstance(above, Factor) or not is_column(above):
            return None
        upper = _rows(above)
        if name == "poly" and upper.ndim == 2 and np.array_equal(upper[:2], [high, high * high], True):
            return np.stack([k * x ** (k - 1) for k in range(1, len(upper) + 1)])  # raw powers
        lower = _rows(at(low := x - step))
        slope = (upper - lower) / (high - low)
        if not name:  # the user's function may jump at a row's very value, or end just beside it
            middle = _rows(at(x))
            right, left = (upper - middle) / (high - x), (middle - lower) / (x - low)
            milder = np.where((np.abs(left) < np.abs(right)) | np.isnan(right), left, right)
            span = np.nanmax(np.maximum(upper, lower)) - np.nanmin(np.minimum(upper, lower))
            jumps = (np.abs(upper - lower) > 1e-3 * span) & (np.abs(milder) < 1e-2 * np.abs(slope))
            slope = np.where(jumps | np.isnan(slope), milder, slope)
        return slope

    def _reach(self, node: Call, argument: Node, x: Floats) -> Any:
        """For each row, a distance over which the call may be expected to bend."""
        seen = _rows(self.typical.evaluate(argument))
        seen = seen[np.isfinite(seen)]
        if len(seen) and seen.min() < seen.max():
            distances = np.abs(seen - (middle := np.median(seen)))
            return np.abs(x - middle) + np.median(distances[distances > 0])
        learned = self.scope.learned.state.get(node.label, [[]])[0]
        if len(learned) == 2:  # a spline's range
            return learned[1] - learned[0]
        if len(learned) == 3:  # a count, a mean and a length
            return learned[2] / math.sqrt(learned[0])
        return np.where(x == 0, 1.0, np.abs(x))


def _rows(value: Value) -> Floats:
    return np.array(value.columns, dtype=np.float64) if isinstance(value, Matrix) else as_numbers(value)


def _in_unit(slope: Any, before: Value, after: Value) -> Any:
    """A slope in days as one in seconds, if a date has been made a datetime."""
    changed = isinstance(before, Time) and before.kind == "date" != after.kind
    return slope * SECONDS_PER_DAY if changed and slope is not None else slope
