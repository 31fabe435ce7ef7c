"""Variables that are far from zero beside their range, such as timestamps, and their products."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from linmod._native import Rows
    from linmod.design.frame import ModelFrame
    from linmod.design.spec import Spec


def _ends(frame: ModelFrame, label: str, rows: Rows | slice | None) -> Iterator[tuple[float, float]]:
    """The least and greatest value in each column of a variable, if it is numeric."""
    for column in frame.arrays[label] if frame.spec.variables[label].contrast is None else ():
        values = column if rows is None else column[rows]
        yield float(values.min()), float(values.max())


def _distance(ends: Iterable[tuple[float, float]], constant: float) -> float:
    return max(
        (max(-low, high) / (high - low) if high > low else constant for low, high in ends), default=1.0
    )


def remoteness(frame: ModelFrame, rows: Rows | slice | None, constant: float = 1.0) -> float:
    """How many times larger a product such as `t:g` is than it would be if its variables began at zero.

    `constant` is the factor of a variable that has one value in these rows.
    """
    products = [term.variables for term in frame.spec.terms if len(term.variables) > 1]
    distances = {label: _distance(_ends(frame, label, rows), constant) for label in set().union(*products)}
    return max((math.prod(map(distances.__getitem__, labels)) for labels in products), default=1.0)


def _has_margins(spec: Spec, label: str, has_constant: bool) -> bool:
    """Whether moving a variable's origin changes each term only by the columns of earlier ones within it."""
    earlier: dict[frozenset[str], list[str]] = {}

    def spanned(variables: frozenset[str]) -> bool:
        """Whether the earlier terms have these variables' product in every cell of its factors."""
        if not variables:
            return has_constant
        return variables in earlier and all(
            spec.variables[factor].width == len(spec.variables[factor].levels) - 1
            and spanned(variables - {factor})
            for factor in earlier[variables]
        )

    for term in spec.terms:
        variables = frozenset(term.variables)
        if label in variables and not spanned(variables - {label}):
            return False
        coded = zip(term.variables, term.full, strict=True)
        earlier[variables] = [one for one, full in coded if spec.variables[one].levels and not full]
    return True


def _is_movable(spec: Spec, label: str) -> bool:
    """Whether no model of some of the terms, with their margins, depends on this variable's origin."""
    parsed = spec.parsed
    constants = [part.intercept for part in spec.parts]
    if parsed.absorbed:
        constants = [all(term.intercept for term in parsed.absorbed)] * len(constants)
    elif parsed.random:  # effects that are uncorrelated at one origin are not at another
        constants = [own and term.correlated for own, term in zip(constants, parsed.random, strict=True)]
    designs = zip((spec, *spec.parts), (spec.has_constant, *constants), strict=True)
    return all(_has_margins(design, label, constant) for design, constant in designs)


def about_nearby_origins(frame: ModelFrame, rows: Rows | None) -> ModelFrame | None:
    """The frame with each distant variable measured from its least value, where that is the same model.

    None if there is no such variable.
    """
    moved = {}
    for label in frame.spec.variables:
        ends = list(_ends(frame, label, rows))
        if _distance(ends, 1.0) > 10 and _is_movable(frame.spec, label):
            own = zip(frame.arrays[label], ends, strict=True)
            moved[label] = [np.subtract(column, low, dtype=np.float64) for column, (low, _) in own]
    if not moved:
        return None
    other = frame.with_spec(frame.spec)
    other.replace_arrays({**frame.arrays, **moved})
    return other
