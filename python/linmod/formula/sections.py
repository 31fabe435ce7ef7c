"""What follows a bar, as fixest writes it: `y ~ x | firm + state^year + firm[t] | price ~ cost`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from linmod.errors import LinmodError
from linmod.formula.nodes import Call, Chain, Dot, Indexed, Literal, Name, Node, Unary, join, walk

MAX_ABSORBED = 50
MAX_SLOPES = 20
NOTHING = Literal(0.0, "0")


class Absorbed(NamedTuple):
    """One absorbed factor, whose every level has an intercept, some slopes, or both."""

    variables: tuple[Node, ...]
    intercept: bool
    slopes: tuple[Node, ...]

    @property
    def name(self) -> str:
        """That of the factor alone, such as "state^year"."""
        return "^".join(node.label for node in self.variables)

    @property
    def node(self) -> Node:
        """The term as a formula has it."""
        *others, last = self.variables
        if self.slopes:
            slopes = tuple((None, slope) for slope in self.slopes)
            last = Indexed.of(last, slopes if self.intercept else ((None, Call("[", slopes)),))
        return join("^", [*others, last])


class Sections(NamedTuple):
    """The right side of a formula, divided at its bars."""

    regressors: Node
    factors: Node | None = None
    endogenous: Node | None = None
    instruments: Node | None = None

    @classmethod
    def of(cls, right: Node) -> Sections | None:
        """None if there is no bar outside parentheses."""
        if not (isinstance(right, Chain) and right.rest[0][0] == "|"):
            return None
        *middle, last = (node for _, node in right.rest)
        two_stage = isinstance(last, Chain) and last.rest[0][0] == "~"
        if len(middle) > two_stage or any(operator != "|" for operator, _ in right.rest):
            raise LinmodError(
                f"{right.label} has too many bars; join absorbed factors with +, and put any instruments "
                "last, "
                "as in y ~ x | firm + year | price ~ cost"
            )
        if isinstance(last, Chain) and two_stage:
            return cls(right.first, middle[0] if middle else None, last.first, last.rest[0][1])
        return cls(right.first, last)

    @property
    def whole(self) -> Node:
        """The right side again."""
        pieces = [self.regressors, *filter(None, [self.factors])]
        if self.endogenous and self.instruments:
            pieces.append(join("~", [self.endogenous, self.instruments]))
        return join("|", pieces)

    @property
    def later(self) -> list[Node]:
        """Those after the first bar."""
        return [node for node in self[1:] if node is not None]

    def refusal(self, random: bool) -> LinmodError:
        """The error of a function that takes no bar, or only those of `random` terms."""
        text = self.whole.label
        if random:
            return LinmodError(
                f"{text}: a random term goes in parentheses, as in lmer('y ~ x + (1 | g)', data); "
                f"for a logical 'or', write I({text})"
            )
        return LinmodError(
            f"{text}: only lm and glm, with no penalty, take factors or instruments after a bar; make the "
            "factors terms, "
            "as in + factor(g), and write a logical 'or' inside I()"
        )


def _signed(node: Node, adding: bool = True) -> Iterator[tuple[bool, Node]]:
    """The terms of a sum, each with whether it is added."""
    if isinstance(node, Unary) and node.operator != "!":
        yield from _signed(node.operand, adding != (node.operator == "-"))
    elif isinstance(node, Chain) and node.rest[0][0] in "+-":
        yield from _signed(node.first, adding)
        for operator, operand in node.rest:
            yield from _signed(operand, adding == (operator == "+"))
    elif not (isinstance(node, Literal) and node.value in (0, 1)):
        yield adding, node


def _combined(node: Node) -> list[Node]:
    """The variables of a^b, or of a:b."""
    if isinstance(node, Unary) and node.operator == "(":
        return _combined(node.operand)
    if isinstance(node, Chain) and all(operator in ("^", "**", ":") for operator, _ in node.rest):
        return [
            one for part in (node.first, *(operand for _, operand in node.rest)) for one in _combined(part)
        ]
    return [node]


def _term(node: Node) -> Absorbed:
    *variables, last = _combined(node)
    slopes: Sequence[tuple[str | None, Node]] = ()
    intercept = True
    if indexed := isinstance(last, Indexed):
        (_, last), *slopes = last.arguments
        if len(slopes) == 1 and isinstance(inner := slopes[0][1], Call) and inner.function == "[":
            slopes, intercept = inner.arguments, False
    variables += _combined(last)
    values = [one for _, slope in slopes for adding, one in _signed(slope) if adding]
    inside = [part for one in (*variables, *values) for part in walk(one)]
    plain = all(isinstance(one, Name | Call) for one in (*variables, *values))
    special = any(
        isinstance(one, Indexed | Dot) or (isinstance(one, Call) and one.function == "offset")
        for one in inside
    )
    if special or not plain or (indexed and len(values) < max(len(slopes), 1)):
        raise LinmodError(
            f"{node.label} cannot be absorbed; after the bar come factors such as firm, combinations such as "
            "state^year, and slopes by level such as firm[t]. For a logical 'or', use I()"
        )
    return Absorbed(tuple({one.label: one for one in variables}.values()), intercept, tuple(values))


def absorbed_terms(factors: Node | None) -> tuple[Absorbed, ...]:
    """The factors of a formula's second section, each once with all its slopes."""
    found: dict[frozenset[str], Absorbed] = {}
    for adding, node in _signed(factors or NOTHING):
        term = _term(node)
        key = frozenset(one.label for one in term.variables)
        old = found.get(key, Absorbed(term.variables, False, ()))
        if adding:
            slopes = tuple({one.label: one for one in old.slopes + term.slopes}.values())
            found[key] = Absorbed(old.variables, old.intercept or term.intercept, slopes)
        else:
            found.pop(key, None)
        if len(found) > MAX_ABSORBED or (adding and len(found[key].slopes) > MAX_SLOPES):
            raise LinmodError(
                f"a formula may absorb {MAX_ABSORBED} factors, with {MAX_SLOPES} slopes for each"
            )
    return tuple(found.values())
