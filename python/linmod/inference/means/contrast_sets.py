"""The named sets of contrasts among a family of means, and those that a user writes out."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias, get_args

import numpy as np
import pandas as pd

from linmod.data.text import listing
from linmod.data.values import level_label
from linmod.errors import LinmodError, check_option, described

if TYPE_CHECKING:
    from linmod._native import Floats

NamedSet: TypeAlias = Literal[
    "trt.vs.ctrl",
    "consec",
    "poly",
    "eff",
    "pairwise",
    "revpairwise",
    "tukey",
    "dunnett",
    "trt.vs.ctrl1",
    "trt.vs.ctrlk",
]
NAMED_SETS = get_args(NamedSet)
ALL_PAIRS = ("pairwise", "revpairwise", "tukey")
"""The sets that `MarginalMeans.pairs` makes without a matrix, except in an interaction."""
MAX_ENTRIES = 50_000_000
_DEGREES = ("linear", "quadratic", "cubic", "quartic", "degree 5", "degree 6")


class ContrastSet(NamedTuple):
    """A row of coefficients for each label, and the adjustment that suits them."""

    labels: list[str]
    matrix: Floats
    adjust: str


def _polynomials(k: int) -> Floats:
    """Orthogonal polynomials on k equally spaced points, in the smallest whole numbers."""
    x = [Fraction(2 * i - k + 1, 2) for i in range(k)]
    previous, current, rows = [Fraction(1)] * k, x, []
    for degree in range(1, min(k, len(_DEGREES) + 1)):
        unit = Fraction(
            math.gcd(*(v.numerator for v in current)), math.lcm(*(v.denominator for v in current))
        )
        rows.append([float(value / unit) for value in current])
        step = Fraction(degree**2 * (k * k - degree**2), 4 * (4 * degree**2 - 1))
        previous, current = current, [t * a - step * b for t, a, b in zip(x, current, previous, strict=True)]
    return np.array(rows)


def _place(level: Any, levels: Sequence[str]) -> int:
    parts = level if isinstance(level, tuple) else [level]
    if not all(map(pd.api.types.is_scalar, parts)):
        raise LinmodError(f"a level is one value, or a tuple for a cell, not {described(level)}")
    label = " ".join(map(level_label, parts))
    if label not in levels:
        raise LinmodError(f"there is no mean for {label!r}; the levels are {listing(levels)}")
    return levels.index(label)


def _written(name: str, given: Any, levels: Sequence[str]) -> Floats:
    """Coefficients in the order of the means, or by level."""
    try:
        row = np.array(
            [value for _, value in given.items()] if hasattr(given, "items") else given, dtype=float
        )
    except (TypeError, ValueError):
        row = np.empty(0)
    if hasattr(given, "items") and row.ndim == 1 and len(row):
        row = np.bincount([_place(level, levels) for level, _ in given.items()], row, len(levels)).astype(
            float
        )
    if row.shape != (len(levels),) or not (np.isfinite(row).all() and row.any()):
        raise LinmodError(
            f"the contrast {name!r} needs a finite number, not all zero, for each of {listing(levels)}, "
            "or a dict from some of those to numbers"
        )
    return row


def check_size(contrasts: int, means: int) -> None:
    """Refuse a matrix of coefficients that is too large to write out."""
    if contrasts * means > MAX_ENTRIES:
        raise LinmodError(
            f"that is {contrasts:,} contrasts of {means:,} means, and the limit on their product is "
            f"{MAX_ENTRIES:,}"
        )


def contrast_set(method: Any, ref: Any, levels: Sequence[str], names: Sequence[str]) -> ContrastSet:
    """The contrasts that `method` asks for among the means at these `levels`, which print as `names`."""
    if isinstance(method, Mapping) and method:
        rows = [_written(name, given, levels) for name, given in method.items()]
        return ContrastSet(list(map(str, method)), np.array(rows), "none")
    check_option("unless it is a dict of named contrasts, method", method, NAMED_SETS)
    k = len(levels)
    if method == "poly":
        return ContrastSet(list(_DEGREES[: k - 1]), _polynomials(k), "none")
    if method in ALL_PAIRS:
        check_size(k * (k - 1) // 2, k)
        first, second = np.tril_indices(k, -1) if method == "revpairwise" else np.triu_indices(k, 1)
        labels = [f"{names[i]} - {names[j]}" for i, j in zip(first.tolist(), second.tolist(), strict=True)]
        return ContrastSet(labels, np.eye(k)[first] - np.eye(k)[second], "tukey")
    each = np.eye(k)
    if method == "eff":
        return ContrastSet([f"{name} effect" for name in names], each - 1 / k, "fdr")
    if method == "consec":
        return ContrastSet(
            [f"{names[i]} - {names[i - 1]}" for i in range(1, k)], each[1:] - each[:-1], "sidak"
        )
    control = _place(ref, levels) if ref is not None else k - 1 if method == "trt.vs.ctrlk" else 0
    others = [i for i in range(k) if i != control]
    return ContrastSet(
        [f"{names[i]} - {names[control]}" for i in others], each[others] - each[control], "dunnett"
    )
