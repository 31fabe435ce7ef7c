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

Origins = dict[str, list[float]]
"""By a variable's label, the value that each of its columns is measured from."""
# A product with more `remoteness` than this leaves its margins' coefficients fewer than ten digits.
_REMOTE = 1e5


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
    if not products:
        return 1.0
    distances = {label: _distance(_ends(frame, label, rows), constant) for label in set().union(*products)}
    return max(math.prod(map(distances.__getitem__, labels)) for labels in products)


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


def nearby_origins(frame: ModelFrame, rows: Rows | None) -> Origins:
    """The middle of each distant variable that the model does not depend on the origin of.

    There are none unless some product is very far from zero.
    """
    # A sample's range is no wider than the whole one, so it can spare a look at every row.
    step = slice(None, None, (frame.n if rows is None else len(rows)) // 200 + 1)
    if remoteness(frame, step if rows is None else rows[step], math.inf) < _REMOTE:
        return {}
    origins = {}
    for label in frame.spec.variables if remoteness(frame, rows) >= _REMOTE else ():
        ends = list(_ends(frame, label, rows))
        if _distance(ends, 1.0) > 10 and _is_movable(frame.spec, label):
            origins[label] = [low / 2 + high / 2 for low, high in ends]
    return origins


def measured_from(origins: Origins, frame: ModelFrame) -> ModelFrame:
    """The frame with these variables less their origins."""
    arrays, other = dict(frame.arrays), frame.with_spec(frame.spec)
    for label in origins.keys() & arrays.keys():
        columns = zip(arrays[label], origins[label], strict=True)
        arrays[label] = [np.subtract(column, origin, dtype=np.float64) for column, origin in columns]
    other.replace_arrays(arrays)
    return other
