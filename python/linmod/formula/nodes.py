"""The syntax tree of a formula, and its text as R prints it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

from linmod.data.text import format_number as format_number

# Python's spellings of R's operators.
SYNONYMS = {"**": "^", "%": "%%", "//": "%/%"}
# From here on, float64 does not hold every integer.
WIDE = 2**53
_UNSPACED = frozenset({"^", "/", ":", "%%", "%/%"})
_RESERVED = frozenset({"if", "else", "repeat", "while", "function", "for", "in", "next", "break"})
_ESCAPES = str.maketrans({"\\": "\\\\", "\n": "\\n", "\t": "\\t", "\r": "\\r"})


class Node:
    """A piece of a formula. Two pieces are the same variable when their labels are equal."""

    @cached_property
    def label(self) -> str:
        """The text as R prints it."""
        return deparse(self)


@dataclass(frozen=True, eq=False)
class Name(Node):
    """A column, a constant, or a name from `env`."""

    name: str


@dataclass(frozen=True, eq=False)
class Dot(Node):
    """`.`: the other columns, or in `update` what was there before."""


@dataclass(frozen=True, eq=False)
class Literal(Node):
    """A number or a string, with the text it was typed as."""

    value: float | str
    typed: str


@dataclass(frozen=True, eq=False)
class Call(Node):
    """A function and its arguments, each with its keyword or None. `[a, b]` is a call of "["."""

    function: str
    arguments: tuple[tuple[str | None, Node], ...]


class Indexed(Call):
    """`firm[t]`, among absorbed factors. Its arguments are the factor, and then the slopes."""

    @classmethod
    def of(cls, factor: Node, slopes: Sequence[tuple[str | None, Node]]) -> Indexed:
        return cls("[]", ((None, factor), *slopes))


@dataclass(frozen=True, eq=False)
class Unary(Node):
    """A sign, `!`, or (with the operator "(") a pair of parentheses."""

    operator: str
    operand: Node


@dataclass(frozen=True, eq=False)
class Chain(Node):
    """Operators of one precedence, applied left to right. It is flat, so a long sum needs no recursion."""

    first: Node
    rest: tuple[tuple[str, Node], ...]


def join(operator: str, operands: Sequence[Node]) -> Node:
    """One or more operands, with this operator between them."""
    if len(operands) == 1:
        return operands[0]
    return Chain(operands[0], tuple((operator, operand) for operand in operands[1:]))


def read_number(number: Any) -> float:
    """A number or its text as a float, or as an int if it is a whole number of the size of an identifier."""
    rounded = float(number)
    if WIDE <= abs(rounded) <= 2**128:
        exact = Decimal(number) if isinstance(number, str) else number
        if int(exact) == exact:
            return int(exact)
    return rounded


def quote_name(name: str) -> str:
    """A column's name as a formula spells it: in backticks unless it is a plain name in R."""
    plain = (
        name.replace(".", "_").isidentifier()
        and name[0] != "_"
        and name != "."
        and not (name[0] == "." and name[1].isdigit())
        and name not in _RESERVED
    )
    return name if plain else quote(name, "`")


def quote(text: str, mark: str = '"') -> str:
    """`text` between two marks, escaped so that the parser reads it back."""
    return mark + text.translate(_ESCAPES).replace(mark, "\\" + mark) + mark


def deparse(node: Node, as_typed: bool = False) -> str:
    """The text of `node` as R prints it, or with `as_typed` with literals and operators as they were written.

    Only the second keeps every digit of a long number. It is spaced as Python code is.
    """
    if isinstance(node, Name):
        return quote_name(node.name)
    if isinstance(node, Literal):
        if as_typed:
            return node.typed
        if isinstance(node.value, str):
            return quote(node.value)
        if float(node.value) != node.value and node.typed.isdigit():  # R's rounding would merge identifiers
            return str(node.value)
        return f"{node.value:.0f}" if node.typed.endswith("L") else format_number(node.value)
    if isinstance(node, Indexed):
        return deparse(node.arguments[0][1], as_typed) + deparse(Call("[", node.arguments[1:]), as_typed)
    if isinstance(node, Call):
        equals = "=" if as_typed else " = "
        arguments = ", ".join(
            [
                (quote_name(keyword) + equals if keyword else "") + deparse(value, as_typed)
                for keyword, value in node.arguments
            ]
        )
        return f"[{arguments}]" if node.function == "[" else f"{quote_name(node.function)}({arguments})"
    if isinstance(node, Unary):
        return node.operator + deparse(node.operand, as_typed) + (")" if node.operator == "(" else "")
    if isinstance(node, Chain):
        pieces = [deparse(node.first, as_typed)]
        for operator, operand in node.rest:
            operator = operator if as_typed else SYNONYMS.get(operator, operator)
            pieces.append(operator if operator in _UNSPACED and not as_typed else f" {operator} ")
            pieces.append(deparse(operand, as_typed))
        return "".join(pieces)
    return "."


def walk(node: Node) -> Iterator[Node]:
    """`node` and everything in it, in written order."""
    stack = [node]
    while stack:
        node = stack.pop()
        yield node
        if isinstance(node, Call):
            stack.extend(value for _, value in reversed(node.arguments))
        elif isinstance(node, Unary):
            stack.append(node.operand)
        elif isinstance(node, Chain):
            stack.extend(operand for _, operand in reversed(node.rest))
            stack.append(node.first)


def quoted_column(node: Node) -> str | None:
    """The column that `Q("a b")` names; None for any other node."""
    if isinstance(node, Call) and node.function == "Q" and len(node.arguments) == 1:
        argument = node.arguments[0][1]
        if isinstance(argument, Literal) and isinstance(argument.value, str):
            return argument.value
    return None


def names_in(node: Node) -> tuple[str, ...]:
    """The names that `node` reads, once each, in written order; functions are not among them."""
    if type(node) is Name:  # as each of thousands of columns is
        return (node.name,)
    names = (part.name if isinstance(part, Name) else quoted_column(part) for part in walk(node))
    return tuple(dict.fromkeys(name for name in names if name is not None))
