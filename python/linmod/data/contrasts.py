"""How a factor's levels become columns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from linmod.data.text import listing
from linmod.data.values import Floats, level_label
from linmod.errors import LinmodError, check_option

NAMES = ("treatment", "sum", "helmert", "poly", "sas", "diff")
MAX_POLYNOMIAL_LEVELS = 1000
_SYNONYMS = {"polynomial": "poly", "sdif": "diff"}


@dataclass(frozen=True)
class Choice:
    """A contrast as it was asked for, before the levels are known."""

    name: str
    level: str | None = None
    """The baseline of "treatment", or the level that "sum" leaves out."""
    position: int | None = None
    """Its position, used if there is no level of that name."""
    matrix: tuple[tuple[float, ...], ...] = ()
    rows: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()


def choose(request: Any) -> Choice:
    """A contrast's name, or a levels x columns matrix (a DataFrame names its rows and columns)."""
    if isinstance(request, Choice):
        return request
    if isinstance(request, str):
        name = request.lower().removeprefix("contr.")
        name = _SYNONYMS.get(name, name)
        check_option("contrasts", name if name in NAMES else request, NAMES)
        return Choice(name)
    try:
        matrix = np.asarray(request, dtype=np.float64)
    except (TypeError, ValueError):
        matrix = np.empty(0)
    if matrix.ndim not in (1, 2) or not matrix.size or not np.isfinite(matrix).all():
        raise LinmodError(f"a contrast must be one of {listing(NAMES)}, or a matrix of finite numbers")
    rows: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    if isinstance(request, pd.DataFrame | pd.Series) and not isinstance(request.index, pd.RangeIndex):
        rows = tuple(map(level_label, request.index))
    if isinstance(request, pd.DataFrame) and not isinstance(request.columns, pd.RangeIndex):
        columns = tuple(map(str, request.columns))
    return Choice(
        "matrix", None, None, tuple(map(tuple, matrix.reshape(len(matrix), -1).tolist())), rows, columns
    )


@dataclass(frozen=True)
class Contrast:
    """The contrast of one factor."""

    name: str
    """"treatment", "sum", "helmert", "poly", "diff" or "matrix"."""
    reference: int = 0
    """The position of the baseline in "treatment", and of the level left out in "sum"."""
    custom: tuple[tuple[float, ...], ...] = ()
    columns: tuple[str, ...] = ()

    @classmethod
    def resolve(cls, choice: Choice, label: str, levels: Sequence[str]) -> Contrast:
        """The contrast that `choice` means for the factor `label`."""
        if choice.name == "matrix":
            return cls._from_matrix(choice, label, levels)
        if choice.name == "poly" and len(levels) > MAX_POLYNOMIAL_LEVELS:
            raise LinmodError(
                f"{label} has {len(levels):,} levels, and polynomial contrasts take at most "
                f"{MAX_POLYNOMIAL_LEVELS:,}; choose others, as with contrasts={{{label!r}: 'treatment'}}"
            )
        if choice.level is None and choice.position is None:
            position = len(levels) - 1 if choice.name in ("sum", "sas") else 0
        elif choice.level is not None and choice.level in levels:
            position = levels.index(choice.level)
        elif choice.position is not None and -len(levels) <= choice.position < len(levels):
            position = choice.position % len(levels)
        else:
            raise LinmodError(
                f"{label} has no level {choice.level or 'at that position'}; it has {listing(levels)}"
            )
        return cls("treatment" if choice.name == "sas" else choice.name, position)

    @classmethod
    def _from_matrix(cls, choice: Choice, label: str, levels: Sequence[str]) -> Contrast:
        matrix = choice.matrix
        if len(matrix) != len(levels) or (choice.rows and set(choice.rows) != set(levels)):
            raise LinmodError(
                f"the contrast matrix of {label} needs one row for each of its {len(levels)} levels "
                f"({listing(levels)}), but has {listing(choice.rows) or len(matrix)}"
            )
        if choice.rows:
            by_level = dict(zip(choice.rows, matrix, strict=True))
            matrix = tuple(by_level[level] for level in levels)
        return cls("matrix", 0, matrix, choice.columns or _numbered(len(matrix[0])))

    def describe(self, k: int) -> Any:
        """R's name for this contrast where it has one, and otherwise its matrix as lists."""
        usual = self.name != "matrix" and self.reference == (k - 1 if self.name == "sum" else 0)
        return f"contr.{self.name.replace('diff', 'sdif')}" if usual else self.matrix(k).tolist()

    def width(self, k: int) -> int:
        """The number of columns for `k` levels."""
        return len(self.columns) if self.name == "matrix" else k - 1

    def suffixes(self, levels: Sequence[str]) -> tuple[str, ...]:
        """What each column adds to the factor's label."""
        k = len(levels)
        if self.name == "treatment":
            return (*levels[: self.reference], *levels[self.reference + 1 :])
        if self.name == "poly":
            return (".L", ".Q", ".C", *(f"^{degree}" for degree in range(4, k)))[: k - 1]
        if self.name == "diff":
            return tuple(f"{levels[j + 1]}-{levels[j]}" for j in range(k - 1))
        return self.columns if self.name == "matrix" else _numbered(k - 1)

    def matrix(self, k: int) -> Floats:
        """The levels x columns matrix for `k` levels."""
        if self.name == "matrix":
            return np.array(self.custom)
        if self.name == "poly":
            return _polynomials(k)
        level, column = np.arange(k)[:, None], np.arange(1, k)
        if self.name == "helmert":
            return np.where(level == column, column, -1.0 * (level < column)) + 0.0
        if self.name == "diff":
            return np.where(level < column, column - k, column) / k
        matrix = np.ascontiguousarray(np.delete(np.eye(k), self.reference, axis=1))
        if self.name == "sum":
            matrix[self.reference] = -1.0
        return matrix


def _numbered(count: int) -> tuple[str, ...]:
    return tuple(str(j + 1) for j in range(count))


def _polynomials(k: int) -> Floats:
    """Orthonormal polynomials on k equally spaced points, each made from the last, which stays accurate."""
    x = np.arange(k) - (k - 1) / 2
    basis = np.empty((k, k))
    basis[0] = k**-0.5
    for degree in range(1, k):
        row = x * basis[degree - 1]
        for _ in range(2):
            row -= (basis[:degree] @ row) @ basis[:degree]
        row = row + (-1) ** degree * row[::-1]  # exactly even or odd
        basis[degree] = row / np.linalg.norm(row)
    return np.ascontiguousarray(basis[1:].T)
