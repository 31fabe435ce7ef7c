"""Random terms as lme4 writes them: effects, a bar and a grouping factor, in parentheses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from linmod.errors import LinmodError
from linmod.formula.nodes import Chain, Node, Unary

BARS = ("|", "||")
MAX_RANDOM_TERMS = 100


class Bar(Unary):
    """A random term with one grouping factor. `(1 | a / b)` is two of them."""

    @classmethod
    def of(cls, effects: Node, operator: str, grouping: Node) -> Bar:
        """The term of these three pieces."""
        return cls("(", Chain(effects, ((operator, grouping),)))

    @property
    def pieces(self) -> tuple[Node, str, Node]:
        """The effects, the bar, and the grouping factor."""
        assert isinstance(self.operand, Chain)
        return self.operand.first, *self.operand.rest[0]

    @property
    def variables(self) -> tuple[Node, ...]:
        """Those of the grouping factor."""
        node = self.pieces[2]
        if isinstance(node, Chain) and node.rest[0][0] == ":":
            return node.first, *(operand for _, operand in node.rest)
        return (node,)


class RandomTerm(NamedTuple):
    """One of a formula's random terms. Its effects are the formula's part at the same place."""

    node: Bar
    grouping: int
    """Its factor's place in the formula's `groupings`."""

    @property
    def label(self) -> str:
        """The text as R prints it."""
        return self.node.label

    @property
    def correlated(self) -> bool:
        """Whether its effects may be correlated, which a double bar rules out."""
        return self.node.pieces[1] == "|"


def is_bar(node: Node) -> bool:
    """Whether a bar is the node's outermost operator."""
    return isinstance(node, Chain) and node.rest[0][0] in BARS


def random_terms(bars: Sequence[Bar]) -> tuple[tuple[RandomTerm, ...], tuple[tuple[Node, ...], ...]]:
    """The terms, and their distinct grouping factors."""
    places: dict[frozenset[str], int] = {}
    groupings: list[tuple[Node, ...]] = []
    terms = []
    for bar in bars:
        place = places.setdefault(frozenset(node.label for node in bar.variables), len(places))
        if place == len(groupings):
            groupings.append(bar.variables)
        terms.append(RandomTerm(bar, place))
    return tuple(terms), tuple(groupings)


def refusal(term: RandomTerm) -> LinmodError:
    """The error of a function that has no random effects."""
    return LinmodError(
        f"{term.label} is a random term, so this is a mixed model: fit it with lmer or, for a family such as "
        f"binomial, with glmer. For a logical 'or', write I{term.label}"
    )
