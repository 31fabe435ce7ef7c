"""A formula in patsy's dialect, as the linmod formula that means the same."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from linmod.errors import LinmodError
from linmod.formula import Formula, Name, Node, deparse, parse
from linmod.formula.nodes import Call, Chain, Dot, Literal, Unary, quote_name, quoted_column, walk
from linmod.formula.parser import parse_expression
from linmod.formula.terms import from_sides
from linmod.statsmodels.unsupported import NotUnderstoodError, difference

_TERM_OPERATORS = frozenset({"+", "-", "*", "/", ":", "**", "^", "%in%"})
# patsy's scale divides by n, where R's divides by n - 1.
_FUNCTIONS = {"scale": "standardize", "pow": "np.power"}
# The methods of a Series that summarise it.
_METHODS = {
    "mean": "mean",
    "median": "median",
    "std": "sd",
    "var": "var",
    "min": "min",
    "max": "max",
    "sum": "sum",
}
_COMPARISONS = frozenset({"==", "!=", "<", "<=", ">", ">="})
_MAX_CROSSING = 20
SUBSCRIPT = r"""(?P<frame>[^\W\d]\w*)\s*\[\s*(?P<mark>["'])(?P<column>[^"'`\\\n]*)(?P=mark)\s*\]"""
"""A column of a frame, as in `df["x"]`, which is read as one name."""
# Quoted text comes first, so that nothing inside it is taken for a subscript.
_QUOTED_OR_SUBSCRIPT = re.compile(rf""""[^"]*"|'[^']*'|`[^`]*`|(?<![\w.]){SUBSCRIPT}""")
_QUOTED_SUBSCRIPT = re.compile(f"`({SUBSCRIPT})`")


class Translation(NamedTuple):
    """A formula ready for `build`, and what patsy calls its parts."""

    formula: Formula
    names: dict[str, str]
    """patsy's name for each variable, by its label."""
    response: str | list[str]
    calls: tuple[Call, ...]
    operands: frozenset[str]
    """The names in arithmetic, which means something else if they are booleans."""


def is_comparison(node: Node) -> bool:
    """Whether `node` is such as `x > 0`."""
    return isinstance(node, Chain) and node.rest[0][0] in _COMPARISONS


def _is_algebra(node: Node) -> bool:
    return isinstance(node, Chain) and all(operator in _TERM_OPERATORS for operator, _ in node.rest)


def _typed(node: Node) -> str:
    return _QUOTED_SUBSCRIPT.sub(r"\1", deparse(node, as_typed=True))


def _as_name(match: re.Match[str]) -> str:
    frame, mark, column = match.group("frame", "mark", "column")
    return quote_name(f"{frame}[{mark}{column}{mark}]") if frame else match[0]


class _Translator:
    def __init__(self, own_functions: frozenset[str], booleans: frozenset[str]) -> None:
        self.own_functions, self.booleans = own_functions, booleans
        self.operands: set[str] = set()
        self.names: dict[str, str] = {}
        self.warnings: list[str] = []

    def terms(self, node: Node) -> Node:
        if isinstance(node, Literal | Dot):
            return node
        if isinstance(node, Unary) and node.operator != "!":
            return Unary(node.operator, self.terms(node.operand))
        if isinstance(node, Chain) and _is_algebra(node):
            first = self.terms(node.first)
            operator, power = node.rest[0]
            crossing = operator in ("**", "^") and isinstance(first, Unary) and _is_algebra(first.operand)
            if crossing and isinstance(power, Literal) and power.value in range(2, _MAX_CROSSING):
                return _crossed(first, int(power.value))
            return Chain(first, tuple((operator, self.terms(operand)) for operator, operand in node.rest))
        if isinstance(node, Chain) and any(map(_is_algebra, (node.first, *(part for _, part in node.rest)))):
            raise LinmodError(
                f"{_typed(node)} mixes terms with a comparison; put the comparison inside I(), as in I(x > 0)"
            )
        translated = self.expression(node)
        self.names.setdefault(translated.label, node.name if isinstance(node, Name) else _typed(node))
        return translated

    def expression(self, node: Node) -> Node:
        if isinstance(node, Unary):
            return Unary(node.operator, self.expression(node.operand))
        if isinstance(node, Chain):
            return self.arithmetic(node)
        if not isinstance(node, Call):
            return node
        arguments = tuple((keyword, self.expression(value)) for keyword, value in node.arguments)
        if node.function in self.own_functions:
            return Call(node.function, arguments)
        owner, _, method = node.function.rpartition(".")
        if owner and method in _METHODS and not arguments:
            return Call(_METHODS[method], ((None, Name(owner)),))
        return Call(_FUNCTIONS.get(node.function, node.function), arguments)

    def is_boolean(self, node: Node) -> bool:
        """Whether NumPy would give booleans."""
        if isinstance(node, Name):
            self.operands.add(node.name)
            return node.name in self.booleans
        if isinstance(node, Chain) and not is_comparison(node):
            # No short cut, so that `operands` gets every name.
            parts = [self.is_boolean(part) for part in (node.first, *(part for _, part in node.rest))]
            return all(parts) and all(operator in ("*", "&", "|") for operator, _ in node.rest)
        return (
            self.is_boolean(node.operand)
            if isinstance(node, Unary) and node.operator == "("
            else is_comparison(node)
        )

    def arithmetic(self, node: Chain) -> Node:
        first, (operator, second) = self.expression(node.first), node.rest[0]
        rest = tuple((sign, self.expression(operand)) for sign, operand in node.rest)
        if operator == "*" and self.is_boolean(node):
            return Call("as.logical", ((None, Chain(first, rest)),))
        if operator == "^":
            theirs = "^ is exclusive or; write ** to get a power in both"
            self.warnings.append(difference(f"{_typed(node)} is read as a power", theirs))
        elif operator == "+" and self.is_boolean(node.first) & self.is_boolean(second):
            theirs = "True + True is True; write | to get that in both"
            self.warnings.append(difference(f"{_typed(node)} counts the booleans that are true", theirs))
        elif operator in ("&", "|"):
            names = [
                part for part in (node.first, *(part for _, part in node.rest)) if isinstance(part, Name)
            ]
            if [name for name in names if not self.is_boolean(name)]:
                self.warnings.append(
                    difference(f"{_typed(node)} is true or false", "it works on the bits of integers")
                )
        return Chain(first, rest)

    def response(self, node: Node, binomial: bool) -> tuple[Node, str | list[str]]:
        if binomial and isinstance(node, Chain) and [operator for operator, _ in node.rest] == ["+"]:
            counts = (node.first, node.rest[0][1])
            return Call("cbind", tuple((None, self.expression(part)) for part in counts)), [
                *map(_typed, counts)
            ]
        inner = node.operand if isinstance(node, Unary) and node.operator == "(" else node
        if _is_algebra(inner):
            theirs = f"it is a list of terms; write I({_typed(inner)}) to get arithmetic in both"
            self.warnings.append(difference(f"the response {_typed(node)} is read as arithmetic", theirs))
        return self.expression(node), node.name if isinstance(node, Name) else _typed(inner)


def plain_column(node: Node | None) -> str | None:
    """The name in `y`, `C(y)` or `Q("y")`; None for anything else."""
    if isinstance(node, Call) and node.function == "C" and len(node.arguments) == 1:
        node = node.arguments[0][1]
    return node.name if isinstance(node, Name) else None if node is None else quoted_column(node)


@lru_cache(maxsize=64)
def with_response(formula: Formula, name: str) -> Formula:
    """The same terms, for the response of this name."""
    return replace(formula, response=Name(name))


def split_responses(text: str) -> tuple[list[str], str]:
    """The responses of `a + b ~ x`, and its right side."""
    left, _, right = text.partition("~")
    try:
        node = parse_expression(_QUOTED_OR_SUBSCRIPT.sub(_as_name, left))
    except LinmodError as error:
        raise NotUnderstoodError(str(error)) from None
    is_sum = isinstance(node, Chain) and all(operator == "+" for operator, _ in node.rest)
    parts = [node.first, *(part for _, part in node.rest)] if is_sum and isinstance(node, Chain) else [node]
    return [*map(_typed, parts)], right


def _crossed(base: Node, degree: int) -> Node:
    """`base ** degree` as `base + base:base + ...`, which lists the terms in patsy's order."""
    products = [base]
    for _ in range(degree - 1):
        products.append(Chain(base, ((":", Unary("(", products[-1])),)))
    return Unary("(", Chain(base, tuple(("+", product) for product in products[1:])))


@lru_cache(maxsize=256)
def translate(
    text: str,
    binomial: bool,
    own_functions: frozenset[str] = frozenset(),
    booleans: frozenset[str] = frozenset(),
) -> Translation:
    """A `binomial` response may be `successes + failures`.

    `own_functions` are the user's, and `booleans` are those of the `operands` that are boolean columns.
    """
    translator = _Translator(own_functions, booleans)
    try:
        parsed = parse(_QUOTED_OR_SUBSCRIPT.sub(_as_name, text))
        if parsed.response is None:
            raise LinmodError("the formula needs a response, as in y ~ x")
        response, name = translator.response(parsed.response, binomial)
        formula = from_sides(response, translator.terms(parsed.right))
    except LinmodError as error:  # no data has been read, so patsy may make sense of it
        raise NotUnderstoodError(str(error)) from None
    formula = replace(formula, warnings=(*formula.warnings, *dict.fromkeys(translator.warnings)))
    nodes = (node for side in (parsed.response, parsed.right) for node in walk(side))
    calls = tuple(node for node in nodes if isinstance(node, Call))
    return Translation(formula, translator.names, name, calls, frozenset(translator.operands))
