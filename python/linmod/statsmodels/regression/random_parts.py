"""`MixedLM`'s groups, random effects and variance components, as the random terms of a linmod formula."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from linmod.design import ModelFrame, build
from linmod.design.observations import take
from linmod.formula import parse, quote_name
from linmod.statsmodels.base.data import FormulaInput, ModelData
from linmod.statsmodels.unsupported import NotSupportedError

if TYPE_CHECKING:
    from linmod._native import Floats, Rows


class Component(NamedTuple):
    """Independent effects of one variance: one for each of its columns, within each group."""

    columns: Rows | None
    """The one column in which each row is not zero; None if there is only one."""
    values: Floats | None
    """What it holds there; None for ones."""
    names: list[str]


def part_of(asked: FormulaInput, text: Any, missing: str, keep: Any = None) -> ModelData:
    """The columns of a formula that has no response, on the model's data."""
    if not isinstance(text, str):
        raise NotSupportedError(f"a formula of type {type(text).__name__}", "give it as text")
    whole = f"{asked.text.partition('~')[0]} ~ {text.rpartition('~')[2]}"
    return ModelData(asked._replace(text=whole), None, missing, False, {}, keep)


def component(name: str, part: ModelData, rows: Rows | None) -> Component:
    """The variance component of a part, on these rows."""
    frame, spec = part.design, part.design.spec
    term = spec.terms[0] if len(spec.terms) == 1 and not spec.intercept else None
    variables = [spec.variables[label] for label in term.variables] if term else []
    if len(spec.names) == 1 and spec.intercept:
        return Component(None, None, [f"{name}[Intercept]"])
    if term is None or np.prod([len(one.levels) or 1 for one in variables]) != len(spec.names):
        raise NotSupportedError(
            f"the variance component {name!r}", "write it as one term, such as '0 + C(g)' or '0 + C(g):x'"
        )
    columns: Any = None
    values: Any = None
    for one in reversed(variables):  # the first varies fastest
        own = take(frame.arrays[one.label][0], rows)
        if one.levels:
            columns = own.astype(np.int64) + (0 if columns is None else columns * len(one.levels))
        else:
            values = own * (1.0 if values is None else values)
    return Component(columns, values, [f"{name}[{column}]" for column in spec.names])


def mixed_frame(
    data: ModelData,
    group: str,
    codes: Rows,
    effects: Mapping[str, Floats],
    components: Mapping[str, Component],
) -> ModelFrame:
    """The rows used, under a formula whose random terms are any `effects` and then the `components`."""
    columns: dict[str, Any] = {}

    def named(name: Any, values: Any) -> str:
        name = str(name) or "_"
        while name in columns:
            name += "_"
        columns[name] = values
        return quote_name(name)

    def terms(given: Any) -> str:
        ones = bool(given) and (given[0][1] is None or bool((given[0][1] == 1).all()))
        return " + ".join([str(int(ones)), *(named(*one) for one in given[ones:])])

    design = data.design
    design.verify()
    response, group = named(data.ynames, data.used(design.y)), named(group, codes)
    fixed = [named(*one) for one in zip(design.spec.names, design.table().matrix().T, strict=True)]
    parts = [str(int(design.spec.intercept)), *fixed[design.spec.intercept :]]
    if effects:
        parts.append(f"({terms(list(effects.items()))} | {group})")
    for name, one in components.items():
        within = group if one.columns is None else f"{group}:{named(name, one.columns)}"
        parts.append(f"({terms([(name, one.values)])} | {within})")
    return build(parse(f"{response} ~ {' + '.join(parts)}", random=True), columns)
