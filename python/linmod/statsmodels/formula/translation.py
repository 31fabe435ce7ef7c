"""A formula in patsy's dialect, as the linmod formula that means the same."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from linmod.errors import LinmodError
from linmod.formula import Formula, Name, Node, deparse, parse
from linmod.formula.nodes import Call, Chain, Dot, Literal, Unary, walk
from linmod.formula.terms import from_sides

_TERM_OPERATORS = frozenset({"+", "-", "*", "/", ":", "**", "^", "%in%"})
# patsy's scale divides by n, where R's divides by n - 1.
_FUNCTIONS = {"scale": "standardize", "pow": "np.power"}
# The methods of a Series that summarise it.
METHODS = {
    "mean": "mean",
    "median": "median",
    "std": "sd",
    "var": "var",
    "min": "min",
    "max": "max",
    "sum": "sum",
}
_MAX_CROSSING = 20


class Translation(NamedTuple):
    """A formula ready for `build`, and what patsy calls its parts."""

    formula: Formula
    names: dict[str, str]
    """patsy's name for each variable, by its label."""
    response: str | list[str]
    calls: tuple[Call, ...]


def _is_algebra(node: Node) -> bool:
    return isinstance(node, Chain) and all(operator in _TERM_OPERATORS for operator, _ in node.rest)


def _typed(node: Node) -> str:
    return deparse(node, as_typed=True)


class _Translator:
    def __init__(self, own_functions: frozenset[str]) -> None:
        self.own_functions = own_functions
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
            if node.rest[0][0] == "^":
                self.warnings.append(
                    f"{_typed(node)} is read as a power, which differs from statsmodels, where ^ is "
                    "exclusive or; write ** to get a power in both"
                )
            rest = tuple((operator, self.expression(operand)) for operator, operand in node.rest)
            return Chain(self.expression(node.first), rest)
        if not isinstance(node, Call):
            return node
        arguments = tuple((keyword, self.expression(value)) for keyword, value in node.arguments)
        if node.function in self.own_functions:
            return Call(node.function, arguments)
        owner, _, method = node.function.rpartition(".")
        if owner and method in METHODS and not arguments:
            return Call(METHODS[method], ((None, Name(owner)),))
        return Call(_FUNCTIONS.get(node.function, node.function), arguments)

    def response(self, node: Node, binomial: bool) -> tuple[Node, str | list[str]]:
        if binomial and isinstance(node, Chain) and [operator for operator, _ in node.rest] == ["+"]:
            counts = (node.first, node.rest[0][1])
            return Call("cbind", tuple((None, self.expression(part)) for part in counts)), [
                *map(_typed, counts)
            ]
        inner = node.operand if isinstance(node, Unary) and node.operator == "(" else node
        if _is_algebra(inner):
            self.warnings.append(
                f"the response {_typed(node)} is read as arithmetic, which differs from statsmodels, where "
                f"it is a list of terms; write I({_typed(inner)}) to get arithmetic in both"
            )
        return self.expression(node), node.name if isinstance(node, Name) else _typed(inner)


def _crossed(base: Node, degree: int) -> Node:
    """`base ** degree` as `base + base:base + ...`, which lists the terms in patsy's order."""
    products = [base]
    for _ in range(degree - 1):
        products.append(Chain(base, ((":", Unary("(", products[-1])),)))
    return Unary("(", Chain(base, tuple(("+", product) for product in products[1:])))


@lru_cache(maxsize=256)
def translate(text: str, binomial: bool, own_functions: frozenset[str] = frozenset()) -> Translation:
    """A `binomial` response may be `successes + failures`; `own_functions` are the user's."""
    parsed = parse(text)
    if parsed.response is None:
        raise LinmodError("the formula needs a response, as in y ~ x")
    translator = _Translator(own_functions)
    response, name = translator.response(parsed.response, binomial)
    formula = from_sides(response, translator.terms(parsed.right))
    formula = replace(formula, warnings=(*formula.warnings, *dict.fromkeys(translator.warnings)))
    nodes = (node for side in (parsed.response, parsed.right) for node in walk(side))
    return Translation(formula, translator.names, name, tuple(n for n in nodes if isinstance(n, Call)))
