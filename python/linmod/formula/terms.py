"""A syntax tree to an ordered list of terms: the algebra of `+ - : * / ^ %in%`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import chain

from linmod.errors import LinmodError
from linmod.formula.bars import MAX_RANDOM_TERMS, Bar, RandomTerm, is_bar, random_terms, refusal
from linmod.formula.nodes import Call, Chain, Dot, Literal, Name, Node, Unary, deparse, join, names_in, walk
from linmod.formula.parser import PRECEDENCE, parse_sides
from linmod.formula.sections import NOTHING, Absorbed, Sections, absorbed_terms

MAX_TERMS = 50_000
# Variables handled while multiplying out, which bounds the time that any formula can take.
_MAX_WORK = 5_000_000
_SUM = PRECEDENCE["+"]

Labels = tuple[str, ...]
# Each term's set of variables, and the order in which they were written.
_Terms = dict[frozenset[str], Labels]


@dataclass(frozen=True, eq=False)
class Formula:
    """A parsed formula. A term is a tuple of variables' labels, and `variables` holds each one's tree."""

    response: Node | None
    right: Node
    intercept: bool
    terms: tuple[Labels, ...]
    """In R's order: by degree, and within a term by each variable's first appearance."""
    written: tuple[Labels, ...]
    """The same terms, and their variables, in the order they were written."""
    variables: dict[str, Node]
    offsets: tuple[Node, ...]
    removed: tuple[Node, ...]
    """Variables that are mentioned but end up in no term."""
    warnings: tuple[str, ...]
    parts: tuple[Formula, ...] = ()
    """One-sided formulas for a model's other linear predictors, which share its rows."""
    groupings: tuple[tuple[Node, ...], ...] = ()
    """The variables of each grouping factor, such as those of a:b."""
    random: tuple[RandomTerm, ...] = ()
    """The terms such as (1 | g), which are where the parts and groupings then come from."""
    sections: Sections | None = None
    """The right side, where bars divide it. The parts and groupings then come from the next two."""
    absorbed: tuple[Absorbed, ...] = ()
    """One for each of the `groupings`. Those that have slopes have a part each, in order."""
    endogenous: frozenset[frozenset[str]] = frozenset()
    """The terms that are instrumented. The last part then has the others, and the instruments."""

    def __str__(self) -> str:
        return self.text

    @cached_property
    def text(self) -> str:
        """The formula as R prints it."""
        return f"{self.response.label} ~ {self.right.label}" if self.response else f"~{self.right.label}"

    @property
    def as_typed(self) -> str:
        """Text that parses back to this formula exactly."""
        left = deparse(self.response, as_typed=True) if self.response else ""
        return f"{left} ~ {deparse(self.right, as_typed=True)}"

    @property
    def has_constant(self) -> bool:
        """Whether it has an intercept, or absorbs one."""
        return self.intercept or any(term.intercept for term in self.absorbed)

    @cached_property
    def names(self) -> Labels:
        """The names that the formula reads, the response's first."""
        nodes = [*filter(None, [self.response]), *self.all_variables.values(), *self.all_offsets]
        return tuple(dict.fromkeys(chain.from_iterable(map(names_in, chain(nodes, *self.groupings)))))

    @cached_property
    def all_variables(self) -> dict[str, Node]:
        """Its own variables, and then those that only its parts have."""
        return {label: node for one in (self, *self.parts) for label, node in one.variables.items()}

    @cached_property
    def all_offsets(self) -> tuple[Node, ...]:
        """Its own offsets and its parts'."""
        return tuple(node for one in (self, *self.parts) for node in one.offsets)

    def with_parts(
        self, parts: Iterable[str | Formula] = (), groupings: Iterable[str | Sequence[Node]] = ()
    ) -> Formula:
        """This formula with these parts, such as "~ 1 + x", and grouping factors, such as "a:b"."""
        nodes = (_grouping(one) if isinstance(one, str) else tuple(one) for one in groupings)
        return _with_parts(self, tuple(map(parse, parts)), tuple(nodes))

    def successor(self, formula: str | Formula) -> Formula:
        """A formula that takes this one's place. Text keeps the parts and groupings that it cannot state."""
        if not isinstance(formula, str):
            return formula
        return _inherit(parse(formula, bool(self.random), bool(self.sections)), self)

    @cached_property
    def has_dot(self) -> bool:
        """Whether a `.` still stands for other columns."""
        own = any(isinstance(node, Dot) for node in (*self.variables.values(), *self.removed))
        return own or any(part.has_dot for part in self.parts)

    def expand(self, columns: Iterable[str]) -> Formula:
        """This formula with `.` replaced by those of `columns` that the response does not use."""
        return _expand(self, tuple(columns))

    def keep(self, terms: Iterable[Sequence[str]]) -> Formula:
        """The formula that spells out `terms` in place of this one's, and keeps all else."""
        pieces: list[Node] = []
        instrumented: list[Node] = []
        for term in terms:
            node = join(":", [self.variables[label] for label in term])
            (instrumented if frozenset(term) in self.endogenous else pieces).append(node)
        pieces = [*pieces, *(term.node for term in self.random), *self.offsets] or [_ONE]
        rest = [("+", piece) for piece in pieces[1:]] + ([] if self.has_constant else [("-", _ONE)])
        right = Chain(pieces[0], tuple(rest)) if rest else pieces[0]
        if self.sections:
            factors = join("+", [term.node for term in self.absorbed]) if self.absorbed else None
            endogenous = join("+", instrumented) if instrumented else None
            right = Sections(right, factors, endogenous, self.sections.instruments).whole
        return _inherit(from_sides(self.response, right), self)


def _inherit(formula: Formula, old: Formula) -> Formula:
    if old.random or old.sections or formula.sections or not (old.parts or old.groupings):
        return formula
    return replace(formula, parts=old.parts, groupings=old.groupings)


# Designs are cached by their formula's identity, so equal requests get the same object.
@lru_cache(maxsize=256)
def _with_parts(
    formula: Formula, parts: tuple[Formula, ...], groupings: tuple[tuple[Node, ...], ...]
) -> Formula:
    for part in parts:
        if part.response is not None or part.parts or part.groupings:
            raise LinmodError(f"{part.text} must be a plain one-sided formula, such as ~ x")
    if not all(groupings):
        raise LinmodError("a grouping factor needs a variable")
    return replace(formula, parts=parts, groupings=groupings)


@lru_cache(maxsize=256)
def _grouping(text: str) -> tuple[Node, ...]:
    formula = parse(f"~{text}")
    if len(formula.written) != 1 or formula.has_dot or formula.offsets:
        raise LinmodError(f"a grouping factor is one variable or a combination such as a:b, not {text}")
    return tuple(formula.variables[label] for label in formula.written[0])


_ONE = Literal(1.0, "1")


def _is_offset(node: Node) -> bool:
    return isinstance(node, Call) and node.function == "offset"


class _Expansion:
    def __init__(self, response: Node | None) -> None:
        self.variables: dict[str, Node] = {response.label: response} if response else {}
        self.intercept = True
        self.warnings: list[str] = []
        self.work = 0
        self.random: dict[tuple[object, ...], Bar] = {}
        """The first spelling of each random term, by its meaning."""

    def terms(self, node: Node, adding: bool) -> _Terms:
        """The terms of `node`. Under an odd number of minus signs `adding` is False, and 0 and 1 swap."""
        if isinstance(node, Literal):
            if node.value not in (0, 1):
                hint = (
                    "a column's name goes in backticks, not quotes"
                    if isinstance(node.value, str)
                    else "arithmetic goes inside I(), as in I(2 * x)"
                )
                raise LinmodError(f"{node.label} cannot be a term of a formula; {hint}")
            self.intercept = (node.value == 1) == adding
            return {}
        if isinstance(node, Unary) and node.operator == "-":
            self.remove({}, node.operand, adding)
            return {}
        if isinstance(node, Unary) and node.operator == "(" and is_bar(node.operand):
            bars = self.bars(node)
            self.variables.update({bar.label: bar for bar in bars})
            return {frozenset([bar.label]): (bar.label,) for bar in bars}
        if isinstance(node, Unary) and node.operator != "!":
            return self.terms(node.operand, adding)
        if isinstance(node, Chain):
            operators = {operator for operator, _ in node.rest}
            if operators <= {"+", "-", ":", "*", "/", "^", "**", "%in%"}:
                terms = self.terms(node.first, adding)
                for operator, operand in node.rest:
                    if operator == "+" and type(operand) is Name:  # the same, but quick on many columns
                        self.variables.setdefault(label := operand.label, operand)
                        terms.setdefault(frozenset(labels := (label,)), labels)
                        self.work += 1
                        continue
                    terms = self.combine(terms, operator, operand, adding, node)
                    self.spend(0, terms)
                self.spend(0, terms)
                return terms
            if is_bar(node):
                raise Sections(node).refusal(random=True)
            if PRECEDENCE[node.rest[0][0]] > _SUM and len(operators) > 1:
                raise LinmodError(f"{node.label} mixes arithmetic with terms; put the arithmetic inside I()")
        self.variables.setdefault(node.label, node)
        return {frozenset([node.label]): (node.label,)}

    def bars(self, node: Unary) -> list[Bar]:
        """The random terms that `node` stands for. As in lme4, a / b gives b:a and then a."""
        assert isinstance(node.operand, Chain)
        effects, ((operator, right), *others) = node.operand.first, node.operand.rest
        factors, inner = _Expansion(None), _Expansion(None)
        found = list(factors.terms(right, adding=True).values())
        plain = not any(isinstance(one, Bar | Dot) or _is_offset(one) for one in factors.variables.values())
        if others or not found or not plain or factors.warnings or not factors.intercept:
            raise LinmodError(
                f"in {node.label}, one bar must be followed by the groups: g, a:b, or a / b for b within a"
            )
        while isinstance(right, Unary):
            right = right.operand
        if isinstance(right, Chain) and right.rest[0][0] == "/":
            found = [labels[::-1] for labels in reversed(found)]
        meaning, bars = (frozenset(inner.terms(effects, adding=True)), inner.intercept, operator), []
        self.spend(factors.work + inner.work, {})
        for labels in found:
            bar = Bar.of(effects, operator, join(":", [factors.variables[label] for label in labels]))
            bars.append(self.random.setdefault((*meaning, frozenset(labels)), bar))
            if len(self.random) > MAX_RANDOM_TERMS:
                raise LinmodError(f"the formula has too many random terms; the limit is {MAX_RANDOM_TERMS}")
        return bars

    def combine(self, left: _Terms, operator: str, operand: Node, adding: bool, whole: Node) -> _Terms:
        if operator == "-":
            return self.remove(left, operand, adding)
        if operator in ("^", "**"):
            return self.power(left, operand, whole)
        right = self.terms(operand, adding)
        if operator == "+":
            return self.add(left, right)
        if not left or (not right and operator == ":"):
            raise LinmodError(
                f"in {whole.label}, '{operator}' needs terms on both sides; arithmetic goes inside I()"
            )
        if operator == ":":
            return self.product(left, right)
        if operator == "*":
            product = self.product(left, right)
            return self.add(self.add(left, right), product)
        if operator == "/":
            return self.add(left, self.product(self.merged(left), right))
        return self.product(left, self.merged(right))

    def add(self, left: _Terms, right: _Terms) -> _Terms:
        self.spend(len(right), left)
        for key, labels in right.items():
            left.setdefault(key, labels)
        return left

    def remove(self, left: _Terms, operand: Node, adding: bool) -> _Terms:
        for key, labels in self.terms(operand, not adding).items():
            if left.pop(key, None) is not None:
                continue
            if _is_offset(node := self.variables[labels[0]]):
                raise LinmodError(f"there is no {labels[0]} to remove; to subtract x, add offset(-x)")
            if isinstance(node, Bar):
                raise LinmodError(f"there is no {labels[0]} to remove; write it as the formula has it")
        return left

    def merged(self, terms: _Terms) -> _Terms:
        self.spend(sum(map(len, terms)), terms)
        labels = tuple(dict.fromkeys(chain.from_iterable(terms.values())))
        return {frozenset(labels): labels}

    def product(self, left: _Terms, right: _Terms) -> _Terms:
        terms: _Terms = {}
        self.spend(len(right) * sum(map(len, left)) + len(left) * sum(map(len, right)), terms)
        for key, labels in left.items():
            for other, more in right.items():
                if (union := key | other) not in terms:
                    terms[union] = tuple(dict.fromkeys(labels + more))
            self.spend(0, terms)
        return terms

    def power(self, base: _Terms, exponent: Node, whole: Node) -> _Terms:
        degree = exponent.value if isinstance(exponent, Literal) else None
        if not isinstance(degree, float) or degree < 1 or not degree.is_integer():
            raise LinmodError(
                f"in {whole.label}, ^ crosses terms and needs a whole number from 1 up; "
                f"for a power, write I({whole.label})"
            )
        if len(base) == 1 and (term := ":".join(*base.values())) != ".":
            self.warnings.append(
                f"in a formula ^ crosses terms, so {whole.label} is just {term}; "
                f"for a power, write I({whole.label})"
            )
        terms = base
        for _ in range(min(int(degree), len(base) + 1) - 1):
            terms = self.product(base, terms)
        return terms

    def spend(self, work: int, terms: _Terms) -> None:
        self.work += work
        # A term for each variable, as from a dot on wide data, is no multiplying out.
        if len(terms) > MAX_TERMS + len(self.variables) or self.work > _MAX_WORK:
            raise LinmodError(f"the formula expands to too many terms; the limit is {MAX_TERMS:,}")


def from_sides(response: Node | None, right: Node, inherited: tuple[Node, ...] = ()) -> Formula:
    """The formula with these sides. An offset or random term `inherited` through `.` joins no interaction."""
    if sections := Sections.of(right):
        return _divided(response, sections)
    expansion = _Expansion(response)
    terms = expansion.terms(right, adding=True)
    mentioned = expansion.variables
    if response and not isinstance(response, Dot) and terms.pop(frozenset([response.label]), None):
        expansion.warnings.append(f"the response {response.label} is also on the right, where it is dropped")
    offsets = {label for label, node in mentioned.items() if _is_offset(node)}
    bars = {label: node for label, node in mentioned.items() if isinstance(node, Bar)}
    special = offsets.union(bars)
    written = tuple(term for term in terms.values() if special.isdisjoint(term))
    own = special - {node.label for node in inherited}
    for term in terms.values():
        if len(term) > 1 and not own.isdisjoint(term):
            what = "a random term" if offsets.isdisjoint(term) else "an offset"
            raise LinmodError(f"{what} cannot be part of an interaction, as it is in {':'.join(term)}")
    place = {label: position for position, label in enumerate(mentioned)}
    used = set(chain.from_iterable(terms.values()))
    random, groupings = random_terms([bar for label, bar in bars.items() if label in used])
    return Formula(
        response=response,
        right=right,
        intercept=expansion.intercept,
        terms=tuple(tuple(sorted(term, key=place.__getitem__)) for term in sorted(written, key=len)),
        written=written,
        variables={
            label: node for label, node in mentioned.items() if label in used and label not in special
        },
        offsets=tuple(node for label, node in mentioned.items() if label in used and label in offsets),
        removed=tuple(
            node for label, node in mentioned.items() if label not in used and node is not response
        ),
        warnings=tuple(expansion.warnings),
        parts=tuple(map(_effects, random)),
        groupings=groupings,
        random=random,
    )


def _keys(formula: Formula) -> frozenset[frozenset[str]]:
    return frozenset(map(frozenset, formula.terms))


def _divided(response: Node | None, sections: Sections) -> Formula:
    """The formula of `sections`, whose terms are the regressors and those that are instrumented."""
    if any(isinstance(part, Dot) for node in sections.later for part in walk(node)):
        raise LinmodError("'.' stands for the other columns only before the first bar; name those after it")
    formula, absorbed = from_sides(response, sections.regressors), absorbed_terms(sections.factors)
    parts = [from_sides(None, join("+", [NOTHING, *term.slopes])) for term in absorbed if term.slopes]
    constant, endogenous = any(term.intercept for term in absorbed), frozenset[frozenset[str]]()
    if sections.endogenous and sections.instruments:
        inside, outside = (from_sides(response, node) for node in (sections.endogenous, sections.instruments))
        if any(one.random or one.offsets or one.warnings or not one.intercept for one in (inside, outside)):
            raise LinmodError(
                "the instrumented terms and the instruments must be plain terms, other than the response; "
                "an offset or a 0 goes before the first bar"
            )
        endogenous, exogenous = _keys(inside), Unary("(", sections.regressors)
        if twice := [term for term in inside.terms if frozenset(term) in _keys(formula) | _keys(outside)]:
            raise LinmodError(
                f"{':'.join(twice[0])} is instrumented, so it cannot also be an instrument or come before "
                "the bar"
            )
        if not endogenous:
            raise LinmodError("the last ~ must follow the terms that are instrumented, as in price ~ cost")
        formula = from_sides(response, join("+", [exogenous, Unary("(", sections.endogenous)]))
        part = from_sides(None, join("+", [exogenous, Unary("(", sections.instruments), *[_ONE] * constant]))
        parts.append(replace(part, offsets=(), warnings=()))
    if formula.random:
        raise LinmodError(
            f"{formula.random[0].label}: random terms cannot go with absorbed factors or instruments"
        )
    if not (absorbed or endogenous):
        return formula
    return replace(
        formula,
        right=sections.whole,
        intercept=formula.intercept and not constant,
        parts=tuple(parts),
        groupings=tuple(term.variables for term in absorbed),
        sections=sections,
        absorbed=absorbed,
        endogenous=endogenous,
    )


def _effects(term: RandomTerm) -> Formula:
    part = from_sides(None, term.node.pieces[0])
    if part.random or part.offsets or part.has_dot or not (part.terms or part.intercept):
        raise LinmodError(f"in {term.label}, the bar must follow the effects that vary, such as 1 or 1 + x")
    return part


def _substitute(node: Node, filling: Node, in_calls: bool, bare: bool = True) -> Node:
    """`node` with `filling` for each `.`, in parentheses wherever it is not `bare` or part of a sum."""
    if isinstance(node, Dot):
        return filling if bare or not isinstance(filling, Chain | Unary) else Unary("(", filling)
    if isinstance(node, Unary):
        return Unary(node.operator, _substitute(node.operand, filling, in_calls, node.operator == "("))
    if isinstance(node, Chain):
        first = _substitute(node.first, filling, in_calls, node.rest[0][0] == "+")
        rest = [
            (op, _substitute(item, filling, in_calls, op == "+" and not in_calls)) for op, item in node.rest
        ]
        return Chain(first, tuple(rest))
    if isinstance(node, Call) and in_calls:
        arguments = [(keyword, _substitute(value, filling, True)) for keyword, value in node.arguments]
        return Call(node.function, tuple(arguments))
    return node


@lru_cache(maxsize=64)
def _expand(formula: Formula, columns: tuple[str, ...]) -> Formula:
    taken = set(names_in(formula.response)) if formula.response else set()
    if formula.random:  # the groups are in the model already
        taken.update(name for nodes in formula.groupings for node in nodes for name in names_in(node))
    if formula.sections:
        taken.update(name for node in formula.sections.later for name in names_in(node))
    others = [Name(column) for column in columns if column not in taken]
    if any(not name.name for name in others):
        raise LinmodError("'.' takes in a column that has no name; name it, or drop it from the data")
    expanded = from_sides(formula.response, _substitute(formula.right, join("+", others or [_ONE]), False))
    if formula.random or formula.sections:
        return expanded
    parts = tuple(_expand(part, tuple(name.name for name in others)) for part in formula.parts)
    return replace(expanded, parts=parts, groupings=formula.groupings)


@lru_cache(maxsize=256)
def _parse(text: str) -> Formula:
    return from_sides(*parse_sides(text))


def parse(formula: str | Formula, random: bool = False, sections: bool = False) -> Formula:
    """Parse text, which may have `random` terms or `sections`. A parsed formula is returned as it is."""
    if isinstance(formula, str):
        if (parsed := _parse(formula)).random and not random:
            raise refusal(parsed.random[0])
        if parsed.sections and not sections:
            raise parsed.sections.refusal(random)
        return parsed
    if isinstance(formula, Formula):
        return formula
    raise LinmodError(
        f"the formula must be text such as 'y ~ x', not a {type(formula).__name__}; "
        "the formula comes first and the data second, as in lm('y ~ x', data)"
    )


def update(old: str | Formula, new: str | Formula) -> Formula:
    """The formula `new`, where a `.` stands for the same side of `old`, simplified as R's `update` does."""
    old = parse(old)
    left, right = parse_sides(new) if isinstance(new, str) else (parse(new).response, parse(new).right)
    if left is None or isinstance(left, Dot):
        left = old.response
    elif old.response:
        left = _substitute(left, old.response, True)
    inherited = (*old.offsets, *(term.node for term in old.random))
    if old.sections or Sections.of(right):
        merged = _updated_sections(left, Sections.of(right) or Sections(right), old, inherited)
    else:
        merged = from_sides(left, _substitute(right, Unary("(", old.right), False), inherited)
    if merged.random and not old.random:
        raise refusal(merged.random[0])
    updated = replace(merged.keep(merged.terms), warnings=merged.warnings)
    return _inherit(updated, new if isinstance(new, Formula) and (new.parts or new.groupings) else old)


def _updated_sections(left: Node | None, new: Sections, old: Formula, inherited: tuple[Node, ...]) -> Formula:
    """A `.` stands for the same section of `old`, and a section that `new` leaves out stays as it was."""
    before = old.sections or Sections(old.right)

    def filled(node: Node | None, filling: Node | None) -> Node | None:
        return filling if node is None else _substitute(node, filling or _ONE, False)

    factors, instruments = (
        filled(new.factors, before.factors),
        filled(new.instruments, before.instruments),
    )
    endogenous = filled(new.endogenous, before.endogenous)
    # The first section's dot takes in the instrumented terms too, so that they can be removed there.
    whole = join("+", [before.regressors, *filter(None, [None if new.endogenous else before.endogenous])])
    merged = from_sides(left, _substitute(new.regressors, Unary("(", whole), False), inherited)
    instrumented = _keys(from_sides(None, endogenous)) if endogenous else frozenset()
    if not new.endogenous and not any(isinstance(part, Dot) for part in walk(new.regressors)):
        new = new._replace(endogenous=endogenous)
    if not (new.endogenous or instrumented & _keys(merged)):
        endogenous = None
    exogenous = merged.keep(term for term in merged.terms if frozenset(term) not in instrumented)
    if endogenous and not new.endogenous:
        kept = [term for term in merged.terms if frozenset(term) in instrumented]
        endogenous = join("+", [join(":", [merged.variables[label] for label in term]) for term in kept])
    divided = _divided(left, Sections(exogenous.right, factors, endogenous, instruments))
    return replace(divided, warnings=merged.warnings)
