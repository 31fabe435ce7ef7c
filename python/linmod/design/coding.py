"""From evaluated variables to a design: the levels in use, their contrasts, and how each term is coded."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple, TypeAlias

from linmod.data.contrasts import Choice, Contrast, choose
from linmod.data.text import check_categories, listing, near_twins, suggestion, why_not_numbers
from linmod.data.values import Column, Factor, Matrix, kind_of
from linmod.design.record import ARRAY
from linmod.design.spec import Spec
from linmod.design.terms import Variable, code_terms
from linmod.design.variables import RESPONSE, Options
from linmod.errors import LinmodError, described, warn
from linmod.formula import Formula, Name, Node, names_in
from linmod.formula.evaluation.learned import Learned
from linmod.formula.nodes import Call, deparse, quoted_column


class _Levels(NamedTuple):
    levels: tuple[str, ...]
    origin: str
    ordered: bool
    contrast: Choice | None


# What a variable is on the rows used: a factor, a matrix with these suffixes, or one numeric column.
Shape: TypeAlias = _Levels | tuple[str, ...] | None
# Designs that learned nothing from their rows, with their warnings, by all that determines them.
_SPECS: dict[tuple[Any, ...], tuple[Spec, tuple[str, ...]]] = {}
# A response with more levels than this is seldom meant as classes.
_FEW_CLASSES = 20


def _used_levels(factor: Factor, counts: Sequence[int]) -> tuple[str, ...]:
    if 0 not in counts or factor.origin == "logical":
        return factor.levels
    return tuple(compress(factor.levels, counts))


def _shape(value: Column, counts: Sequence[int]) -> Shape:
    if isinstance(value, Factor):
        return _Levels(_used_levels(value, counts), value.origin, value.ordered, value.contrast)
    return value.suffixes if isinstance(value, Matrix) else None


def code_design(
    formula: Formula,
    values: Mapping[str, Column],
    counts: Mapping[str, Sequence[int]],
    learned: Learned,
    options: Options,
    baselines: Mapping[str, str] | None = None,
) -> tuple[Spec, tuple[str, ...] | None]:
    """The design, and a factor response's levels, given how many rows that count hold each level.

    `baselines` gives some factors' reference levels, for treatment contrasts that name none.
    """
    response_levels = None
    outcomes: tuple[str, ...] = ()
    if options.outcomes and formula.response:
        outcomes = _classes(formula.response, values[RESPONSE], counts.get(RESPONSE, ()))
    elif RESPONSE in counts and formula.response and isinstance(response := values[RESPONSE], Factor):
        used = _used_levels(response, counts[RESPONSE])
        response_levels = _response_levels(formula.response.label, response, used, options.binomial)
    shapes = {label: _shape(values[label], counts.get(label, ())) for label in formula.all_variables}
    choices = {} if options.contrasts is None else _choices(options.contrasts, formula, shapes)
    for label, level in baselines.items() if baselines else ():
        shape = shapes[label]
        if isinstance(shape, _Levels) and _asked(shape, choices.get(label)) == Choice("treatment"):
            choices[label] = Choice("treatment", level)
    key = None
    if not (learned.state or learned.constants or learned.functions):
        key = (
            formula,
            *map(_as_given, options[:3]),
            tuple(learned.kinds.items()),
            *learned.zones.items(),
            tuple(choices.items()),
            outcomes,
            options.free_terms,
            *shapes.values(),
        )
    if key is None or (entry := _SPECS.get(key)) is None:
        entry = make_spec(formula, shapes, choices, learned, options)
        if outcomes:
            entry = replace(entry[0], outcomes=outcomes), entry[1]
        if key is not None:
            if len(_SPECS) >= 128:
                _SPECS.clear()
            _SPECS[key] = entry
    for message in entry[1]:
        warn(message)
    if options.several and formula.response and isinstance(matrix := values.get(RESPONSE), Matrix):
        return entry[0].with_responses(_response_names(formula.response, matrix)), None
    return entry[0], response_levels


def _classes(node: Node, value: Column, counts: Sequence[int]) -> tuple[str, ...]:
    """Those of a response that is a factor, or a column of counts for each."""
    if isinstance(value, Factor):
        return _used_levels(value, counts)
    assert isinstance(value, Matrix)
    return _response_names(node, value)


def _response_names(node: Node, matrix: Matrix) -> tuple[str, ...]:
    """Each response's name: its own, or else the expression that made it, or else its number."""
    names = matrix.suffixes
    if isinstance(node, Call) and node.function == "cbind" and len(node.arguments) == len(names):
        names = tuple(
            keyword or (value.name if isinstance(value, Name) else value.label)
            for keyword, value in node.arguments
        )
    elif names[0] == "1" or "" in names:
        names = tuple(f"{node.name if isinstance(node, Name) else 'Y'}{j + 1}" for j in range(len(names)))
    if len(set(names)) < len(names):
        repeated = next(name for name, count in Counter(names).items() if count > 1)
        raise LinmodError(f"the response {repeated} is given more than once")
    return names


def _asked(shape: _Levels, given: Choice | None) -> Choice:
    """A factor's contrast: from `contrasts=`, or from the formula, or else R's default."""
    return given or shape.contrast or Choice("poly" if shape.ordered else "treatment")


def _as_given(option: Any) -> str | bool:
    """The text of `weights=`, `offset=` or `subset=`, or else whether it is an array."""
    return deparse(option, as_typed=True) if isinstance(option, Node) else option is not None


def _choices(contrasts: Any, formula: Formula, shapes: Mapping[str, Shape]) -> dict[str, Choice]:
    """`contrasts=` by each factor's label. A column's name stands for the factor made from it."""
    factors = {label: shape for label, shape in shapes.items() if isinstance(shape, _Levels)}
    if isinstance(contrasts, str):
        choice = choose(contrasts)
        return {label: choice for label, shape in factors.items() if shape.contrast is None}
    if not isinstance(contrasts, Mapping):
        raise LinmodError(
            "contrasts must be a name such as 'sum', or a dict from factors to names or matrices"
        )
    choices = {}
    for name, request in contrasts.items():
        labels = _named_by(name, formula, factors)
        if not labels:
            raise LinmodError(
                f"contrasts names {described(name)}, which is not a factor of the model"
                + (suggestion(str(name), factors) or f"; its factors are {listing(factors) or 'none'}")
            )
        choices.update(dict.fromkeys(labels, choose(request)))
    return choices


def _named_by(name: Any, formula: Formula, labels: Collection[str]) -> list[str]:
    return (
        [name]
        if name in labels
        else [label for label in labels if names_in(formula.all_variables[label]) == (name,)]
    )


def make_spec(
    formula: Formula,
    shapes: Mapping[str, Shape],
    choices: Mapping[str, Choice],
    learned: Learned,
    options: Options,
) -> tuple[Spec, tuple[str, ...]]:
    """The design of variables that have these shapes, and what to warn of."""
    variables = {}
    warnings = []
    free, symmetric = options.free_terms, set()
    for label, node in formula.all_variables.items():
        shape, columns = shapes[label], tuple(name for name in names_in(node) if name in learned.kinds)
        if not isinstance(shape, _Levels):
            variables[label] = Variable(label, node, columns, basis=shape or ("",))
            continue
        levels, origin, ordered, _ = shape
        if origin == "text" and (isinstance(node, Name) or quoted_column(node) is not None):
            check_categories(label, levels)
            warnings.append(near_twins(label, levels))
        if len(levels) < 2:
            raise LinmodError(
                f"the factor {label} has only one level, {described(levels[0])}, in the rows used; "
                "it needs two"
            )
        choice = _asked(shape, choices.get(label))
        if free is not None and origin != "logical" and not (label in choices or shape.contrast):
            symmetric.add(label)
            choice = choice if any(label in term for term in free) else Choice("treatment")  # no term uses it
        contrast = Contrast.resolve(choice, label, levels)
        variables[label] = Variable(label, node, columns, levels, contrast, ordered, origin == "logical")

    def design(of: Formula, **fields: Any) -> Spec:
        own = {label: variables[label] for label in of.variables}
        terms = code_terms(of.terms, own, of.has_constant)
        if free is not None and symmetric:
            terms = tuple(
                t if frozenset(t.variables) in free else t.with_every_level(symmetric) for t in terms
            )
        return Spec(of, own, terms, of.intercept, learned, penalised=free is not None, **fields)

    weights, offset, subset = options[:3]
    spec = design(
        formula,
        parts=tuple(map(design, formula.parts)),
        offset_column=offset if isinstance(offset, Node) else None,
        offset_array=_as_given(offset) is True,
        weights=weights if isinstance(weights, Node) else None,
        weights_array=_as_given(weights) is True,
        subset=ARRAY if _as_given(subset) is True else subset,
    )
    return spec, tuple(filter(None, warnings))


def contrasts_for(formula: Formula, contrasts: Any) -> Any:
    """An earlier fit's `contrasts=`, without the factors that `formula` no longer has."""
    if not isinstance(contrasts, Mapping):
        return contrasts
    labels = list(formula.all_variables)
    return {name: request for name, request in contrasts.items() if _named_by(name, formula, labels)}


def _for_classes(factor: Factor) -> str:
    return (
        "use ordinal for ordered classes"
        if factor.ordered
        else "use multinom for classes, or ordinal if they have an order"
    )


def _response_levels(label: str, factor: Factor, used: tuple[str, ...], binomial: bool) -> tuple[str, ...]:
    """The failure and the success of a response that is a factor, of whose levels the rows hold `used`."""
    if kind_of(factor) == "logical":
        return factor.levels
    if not binomial:
        raise LinmodError(
            f"the response {label} must be numeric, but {why_not_numbers(used, factor.origin)}"
            + ("; for two outcomes, use glm with family='binomial'" if len(used) == 2 else "")
            + (f"; {_for_classes(factor)}" if 2 < len(used) <= _FEW_CLASSES else "")
        )
    if len(factor.levels) == 2:
        return factor.levels
    if len(used) != 2:
        raise LinmodError(
            f"a binomial response needs two levels, but {label} has {len(used)} ({listing(used)}); "
            + f"{_for_classes(factor)}, or " * (len(used) > 2)
            + f"say which is success, as in I({label} == {described(used[-1])})"
        )
    return used
