"""Each factor's reference level in a fit by groups. A group that lacks it cannot estimate the others."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from linmod.data.keys import Key
from linmod.data.values import Array, Factor
from linmod.design.variables import Evaluation
from linmod.formula import Node, names_in
from linmod.formula.evaluation.builtin import BUILTINS
from linmod.formula.nodes import Call, walk


def common_levels(evaluation: Evaluation) -> dict[str, str]:
    """For each factor whose first level the user did not choose, the first of those that most groups have."""
    factors = {
        label: value
        for label, node in evaluation.formula.all_variables.items()
        if isinstance(value := evaluation.values[label], Factor) and not _is_chosen(node, evaluation)
    }
    if not factors or evaluation.keys is None:
        return {}
    rows = evaluation.weighted_rows()
    chosen = slice(None) if rows is None else rows
    groups, found = _groups(evaluation.keys.values(), chosen), {}
    for label, factor in factors.items():
        k = len(factor.levels)
        cells, size = groups * k + factor.codes[chosen], (int(groups.max()) + 1) * k
        held = np.bincount(cells).nonzero()[0] if size <= 4 * len(cells) else pd.unique(cells)
        found[label] = factor.levels[np.bincount(held % k).argmax()]
    return found


def _groups(keys: Iterable[Key], rows: slice | Array) -> Array:
    """A number for the group of each of these rows."""
    first, *others = keys
    groups = first.codes[rows].astype(np.int64, copy=False)
    for key in others:
        groups = pd.factorize(groups * len(key.levels) + key.codes[rows])[0]
    return groups


def _is_chosen(node: Node, evaluation: Evaluation) -> bool:
    """Whether the formula says which level is first, or reads categories that are not in sorted order."""
    supplied = evaluation.scope.learned.functions
    for call in walk(node):
        built_in = isinstance(call, Call) and call.function not in supplied and BUILTINS.get(call.function)
        if built_in and {"ref", "levels"} & built_in.bind(call)[1].keys():
            return True
    columns: Mapping[str, object] = evaluation.scope.columns
    return any(
        isinstance(column := columns.get(name), Factor)
        and column.origin == "category"
        and _is_arranged(column)
        for name in names_in(node)
    )


def _is_arranged(factor: Factor) -> bool:
    """Whether its first level is not the one that sorting, as text or as numbers, would put first."""
    if factor.levels[0] == min(factor.levels):
        return False
    numbers = pd.to_numeric(np.array(factor.levels, dtype=object), errors="coerce")
    return bool(numbers[0] != numbers.min())
