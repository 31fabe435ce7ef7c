"""Variables that are far from zero beside their range, such as timestamps, and their products."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import numpy as np

from linmod import _native

if TYPE_CHECKING:
    from linmod._native import Rows
    from linmod.design.frame import ModelFrame
    from linmod.design.spec import Spec

Ends = dict[str, list[tuple[float, float]]]
"""By a numeric variable's label, the least and greatest value in each of its columns."""
Origins = dict[str, list[float]]
"""By a variable's label, the value that each of its columns is measured from."""
# A product with more `remoteness` than this leaves its margins' coefficients fewer than ten digits.
_REMOTE = 1e5


def ends_of(frame: ModelFrame, rows: Rows | slice | None, labels: Iterable[str] | None = None) -> Ends:
    """Those of these variables, or else of all."""
    variables, arrays = frame.spec.variables, frame.arrays
    return {
        label: [_native.extent(column if rows is None else column[rows])[:2] for column in arrays[label]]
        for label in labels or variables
        if variables[label].contrast is None
    }


def joined_ends(first: Ends, second: Ends) -> Ends:
    """Those of two sets of rows together."""
    return {
        label: [(min(a[0], b[0]), max(a[1], b[1])) for a, b in zip(own, second[label], strict=True)]
        for label, own in first.items()
    }


def _distance(ends: Iterable[tuple[float, float]], constant: float = 1.0) -> float:
    return max(
        max(-low, high) / (high - low) if high > low else constant if low else 1.0 for low, high in ends
    )


def _remoteness(products: Iterable[Iterable[str]], ends: Ends, constant: float = 1.0) -> float:
    """`constant` is the factor of a variable that has one value, other than 0, in these rows."""
    most = 1.0
    for labels in products:
        most = max(most, math.prod([_distance(ends[label], constant) for label in labels if label in ends]))
    return most


def remoteness(frame: ModelFrame, rows: Rows | None) -> float:
    """How many times larger a product such as `t:g` is than it would be if its variables began at zero."""
    products = frame.spec.products
    return _remoteness(products, ends_of(frame, rows, set().union(*products))) if products else 1.0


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


def nearby_origins(
    frame: ModelFrame, sample: Rows | slice | None, all_ends: Callable[[], Ends], alone: bool
) -> Origins:
    """The middle of each distant variable that the model does not depend on the origin of.

    There are none unless some product, or with `alone` any term, is very far from zero. A sample's range is
    no wider than the whole one, so it can spare a look at every row.
    """
    spec = frame.spec
    products = [term.variables for term in spec.terms] if alone else spec.products
    if _remoteness(products, ends_of(frame, sample, set().union(*products)), math.inf) < _REMOTE:
        return {}
    if _remoteness(products, ends := all_ends()) < _REMOTE:
        return {}
    return {
        label: [low / 2 + high / 2 for low, high in own]
        for label, own in ends.items()
        if _distance(own) > 10 and _is_movable(spec, label)
    }


def measured_from(origins: Origins, frame: ModelFrame) -> ModelFrame:
    """The frame with these variables less their origins."""
    arrays, other = dict(frame.arrays), frame.with_spec(frame.spec)
    for label in origins.keys() & arrays.keys():
        columns = zip(arrays[label], origins[label], strict=True)
        arrays[label] = [np.subtract(column, origin, dtype=np.float64) for column, origin in columns]
    other.replace_arrays(arrays)
    return other
