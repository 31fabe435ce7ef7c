"""A design to and from plain JSON values. Reading checks every field and runs no code."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linmod.data.combinations import Combinations, level_labels
from linmod.data.contrasts import NAMES, Contrast
from linmod.data.frames import Columns
from linmod.data.keys import Key
from linmod.design.groupings import GroupingFactor
from linmod.design.terms import Term, Variable
from linmod.errors import LinmodError
from linmod.formula import Formula, deparse, names_in, parse, parse_expression
from linmod.formula.evaluation.conversions import TYPES
from linmod.formula.evaluation.learned import Learned
from linmod.formula.evaluation.scope import Scope
from linmod.formula.nodes import WIDE, Call, Literal, Name, Node, read_number, walk
from linmod.formula.parser import with_rounded_labels

if TYPE_CHECKING:
    from linmod.design.spec import Spec

# What a call shows in place of an argument's values.
ARRAY, _NOT_SAVED = "<array>", "<not saved>"


def _write_constant(value: Any) -> Any:
    if type(value) is int and abs(value) >= WIDE:  # as text, which no JSON tool rounds
        return {"number": str(value)}
    if isinstance(value, tuple):
        return [_write_constant(item) for item in value]
    return {"number": repr(value)} if isinstance(value, float) and not math.isfinite(value) else value


def _read_constant(value: Any, nested: bool = False) -> Any:
    if isinstance(value, list) and not nested:
        return tuple(_read_constant(item, nested=True) for item in value)
    if isinstance(value, dict):
        return read_number(typed(value["number"], str))
    return value if isinstance(value, bool | str | None) else _number(value)


def _write_variable(variable: Variable) -> dict[str, Any]:
    contrast = variable.contrast
    if contrast is None:
        return {"basis": list(variable.basis)}
    saved = {
        "levels": list(variable.levels),
        "ordered": variable.ordered,
        "logical": variable.logical,
        "contrast": contrast.name,
        "reference": contrast.reference,
    }
    if contrast.name == "matrix":
        saved |= {"matrix": list(map(list, contrast.custom)), "columns": list(contrast.columns)}
    return saved


def _write_subset(subset: Node | str | None) -> str | None:
    """Its text, unless that holds text or a long identifier, which may name people."""
    if not isinstance(subset, Node):
        return subset
    private = any(isinstance(part, Literal) and not isinstance(part.value, float) for part in walk(subset))
    return _NOT_SAVED if private else deparse(subset, as_typed=True)


def _read_subset(text: str) -> Node | str:
    return text if text in (ARRAY, _NOT_SAVED) else parse_expression(text)


def _write_terms(spec: Spec) -> dict[str, Any]:
    return {
        "formula": spec.parsed.as_typed,
        "intercept": spec.intercept,
        "variables": [
            {"label": label, **_write_variable(variable)} for label, variable in spec.variables.items()
        ],
        "terms": [
            {"label": t.label, "variables": list(t.variables), "full": list(t.full)} for t in spec.terms
        ],
    }


def _write_grouping(grouping: GroupingFactor) -> list[dict[str, Any]]:
    """For each variable, its levels and, if there are several, which one each combination has."""
    saved = []
    for node, (codes, levels) in zip(grouping.nodes, grouping.combinations.keys, strict=True):
        exact = levels.dtype.kind in "iu" and max(int(levels.max()), -int(levels.min())) < WIDE
        saved.append(
            {
                "variable": deparse(node, as_typed=True),
                "levels": levels.tolist() if exact else _exact_labels(levels),
                "codes": codes.tolist() if len(grouping.nodes) > 1 else None,
            }
        )
    return saved


def _exact_labels(levels: pd.Index) -> list[str]:
    if len(set(labels := level_labels(levels))) < len(labels):
        raise LinmodError("a grouping factor cannot be saved, as two of its levels print alike; round them")
    return labels


def _read_grouping(saved: list[Any]) -> GroupingFactor:
    nodes, keys = [], []
    for entry in each(saved, dict):
        nodes.append(parse_expression(typed(entry["variable"], str)))
        levels = pd.Index(each(entry["levels"], int if type(entry["levels"][0]) is int else str))
        codes = np.arange(len(levels)) if len(saved) == 1 else np.array(each(entry["codes"], int), np.int64)
        require(levels.is_unique and codes.min() >= 0 and codes.max() < len(levels), "a grouping is miscoded")
        keys.append(Key(codes, levels))
    grouping = GroupingFactor(tuple(nodes), Combinations(keys))
    require(len(Combinations.of_rows(keys)[0]) == len(grouping), "a grouping repeats a level")
    require(all(len(key.codes) == len(grouping) for key in keys), "a grouping is miscoded")
    return grouping


def write(spec: Spec) -> dict[str, Any]:
    """`spec` as JSON values."""
    learned = spec.learned
    return {
        **_write_terms(spec),
        "parts": list(map(_write_terms, spec.parts)),
        "groupings": list(map(_write_grouping, spec.groupings)),
        "columns": dict(learned.kinds),
        "state": {
            label: [_write_constant(tuple(step)) for step in steps] for label, steps in learned.state.items()
        },
        "constants": {name: _write_constant(value) for name, value in learned.constants.items()},
        "functions": list(learned.functions),
        "entangled": sorted(learned.entangled),
        "zones": dict(learned.zones),
        "rounded": learned.rounded,
        "offset_column": spec.offset_column and deparse(spec.offset_column, as_typed=True),
        "offset_array": spec.offset_array,
        "names": None if spec.given_names is None else list(spec.given_names),
        "matrix_columns": None if spec.matrix_columns is None else list(spec.matrix_columns),
        "weights": spec.weights and deparse(spec.weights, as_typed=True),
        "weights_array": spec.weights_array,
        "subset": _write_subset(spec.subset),
        **({"outcomes": list(spec.outcomes)} if spec.outcomes else {}),
        **({"penalised": True} if spec.penalised else {}),
    }


def require(condition: Any, problem: str) -> None:
    """Refuse a saved value unless `condition` holds."""
    if not condition:
        raise ValueError(problem)


def typed(value: Any, kind: type) -> Any:
    """`value`, if it is of exactly this type."""
    if type(value) is not kind:  # the message would print the whole of a large value
        raise ValueError(f"{str(value)[:40]} is not a {kind.__name__}")
    return value


def each(values: Any, kind: type) -> tuple[Any, ...]:
    """The items of a list, if each is of exactly this type."""
    return tuple(typed(value, kind) for value in typed(values, list))


def _number(value: Any) -> float:
    require(type(value) in (int, float) and math.isfinite(value), f"{str(value)[:40]} is not a finite number")
    return float(value)


def _read_state(item: Any) -> Any:
    if type(item) is dict:
        return typed(_read_constant(item), int)
    return item if type(item) in (str, bool) else _number(item)


def _read_factor(saved: dict[str, Any]) -> dict[str, Any]:
    levels, name, reference = each(saved["levels"], str), saved["contrast"], typed(saved["reference"], int)
    require(
        len(set(levels)) == len(levels) > 1 and 0 <= reference < len(levels), "a factor's levels are wrong"
    )
    if name == "matrix":
        columns = each(saved["columns"], str)
        matrix = tuple(tuple(map(_number, row)) for row in each(saved["matrix"], list))
        require(
            columns and [*map(len, matrix)] == [len(columns)] * len(levels), "a contrast has the wrong shape"
        )
        contrast = Contrast(name, 0, matrix, columns)
    else:
        require(name in NAMES, "a contrast is unknown")
        contrast = Contrast(name, reference)
    flags = {flag: typed(saved[flag], bool) for flag in ("ordered", "logical")}
    return {"levels": levels, "contrast": contrast, **flags}


def _read_learned(saved: dict[str, Any], env: Mapping[str, Any]) -> Learned:
    kinds = dict(typed(saved["columns"], dict))
    require(all(kind in TYPES for kind in kinds.values()), "a column's type is unknown")
    state = {
        label: [list(map(_read_state, step)) for step in each(steps, list)]
        for label, steps in typed(saved["state"], dict).items()
    }
    constants = {name: _read_constant(value) for name, value in typed(saved["constants"], dict).items()}
    functions = {
        name: env[name] if callable(env.get(name)) else None for name in each(saved["functions"], str)
    }
    zones = {name: typed(zone, str) for name, zone in typed(saved.get("zones", {}), dict).items()}
    # pandas reads a name with this prefix as the path of any file.
    require(not any(zone.startswith("dateutil") for zone in zones.values()), "a time zone is unknown")
    rounded = typed(saved.get("rounded", "zones" not in saved), bool)  # the oldest files have neither
    return Learned(kinds, state, constants, functions, set(each(saved["entangled"], str)), zones, rounded)


def _read_terms(
    saved: dict[str, Any], parsed: Formula, learned: Learned
) -> tuple[Formula, dict[str, Variable], tuple[Term, ...], bool, Learned]:
    """The first fields of a `Spec`."""
    variables = {}
    for entry in each(saved["variables"], dict):
        label = typed(entry["label"], str)
        require(label in parsed.variables, f"{label} is not in the formula")
        node = parsed.variables[label]
        fields = _read_factor(entry) if "levels" in entry else {"basis": each(entry["basis"], str)}
        variables[label] = Variable(
            label, node, tuple(n for n in names_in(node) if n in learned.kinds), **fields
        )
        require(variables[label].width, f"{label} has no columns")
    require(len(variables) == len(parsed.variables), "a variable of the formula is absent")
    terms = tuple(
        Term(typed(entry["label"], str), each(entry["variables"], str), each(entry["full"], bool))
        for entry in each(saved["terms"], dict)
    )
    for term in terms:
        coded = zip(term.variables, term.full, strict=True)
        require(
            all(variables[label].levels or not full for label, full in coded), f"{term.label} is miscoded"
        )
    return parsed, variables, terms, typed(saved["intercept"], bool), learned


def _read(cls: type[Spec], saved: dict[str, Any], env: Mapping[str, Any]) -> Spec:
    learned = _read_learned(saved, env)

    def text(value: Any) -> str:
        return with_rounded_labels(typed(value, str)) if learned.rounded else typed(value, str)

    parts = tuple(
        cls(*_read_terms(part, parse(text(part["formula"])), learned))
        for part in each(saved.get("parts", []), dict)
    )
    groupings = tuple(map(_read_grouping, each(saved.get("groupings", []), list)))
    parsed = parse(text(saved["formula"]), random=bool(groupings), sections=True)
    require(
        len(parts) >= len(parsed.parts) and len(groupings) >= len(parsed.groupings),
        "a part of the formula is absent",
    )
    if parts or groupings:
        parsed = parsed.with_parts([part.parsed for part in parts], [one.nodes for one in groupings])
    offset, names, columns = saved["offset_column"], saved["names"], saved["matrix_columns"]
    spec = cls(
        *_read_terms(saved, parsed, learned),
        None if offset is None else parse_expression(text(offset)),
        typed(saved["offset_array"], bool),
        None if names is None else each(names, str),
        None if columns is None else each(columns, str),
        None if (weights := saved.get("weights")) is None else parse_expression(typed(weights, str)),
        typed(saved.get("weights_array", False), bool),
        None if (subset := saved.get("subset")) is None else _read_subset(typed(subset, str)),
        parts,
        groupings,
        outcomes=each(saved.get("outcomes", []), str),
        penalised=typed(saved.get("penalised", False), bool),
    )
    require(len(spec.names) == len(spec.assign), "the names do not match the columns")
    require(columns is None or (columns and set(spec.data_columns) <= set(columns)), "X lacks a column")
    for one in (spec, *parts):
        _rehearse(one)
    return spec


def _rehearse(spec: Spec) -> None:
    """Replay each transform on a row of missing values, which fails if what it learned is misshapen."""
    learned = spec.learned
    scope = Scope(Columns(dict.fromkeys(learned.kinds), 1), learned, frozen=True)
    for node in (*(variable.node for variable in spec.variables.values()), *spec.offsets):
        supplied = any(isinstance(part, Call) and part.function in learned.functions for part in walk(node))
        if not (isinstance(node, Name) or supplied or "matrix" in map(learned.kinds.get, names_in(node))):
            scope.variable(node)


def read(cls: type[Spec], saved: Any, env: Mapping[str, Any]) -> Spec:
    """The design that `write` described, or an error if `saved` is anything else."""
    try:
        return _read(cls, typed(saved, dict), env)
    except KeyError as error:
        raise LinmodError(f"the saved design is damaged: it lacks {error}") from None
    except (ValueError, TypeError, IndexError, ArithmeticError) as error:
        raise LinmodError(f"the saved design is damaged: {error}") from None
