"""The Rust engine. Private: its interface changes with the package."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Rows: TypeAlias = NDArray[np.int64]
# One dimension, any stride, native byte order, read in place:
# float64, float32, int64, int32, int16, int8, uint8 or bool.
Column: TypeAlias = NDArray[Any]
# How a factor's levels become columns: None is one indicator for each level, an int is treatment
# coding against that level, and a levels x columns matrix is any other contrast.
Coding: TypeAlias = int | Floats | None
# A variable within a term: the positions of a numeric variable's columns, or (factor, levels, coding).
Part: TypeAlias = list[int] | tuple[int, int, Coding]

class Layout:
    """Which products of columns make each term. The first part varies fastest; `[]` is the intercept."""

    def __new__(cls, terms: Sequence[Sequence[Part]]) -> Layout: ...
    @property
    def width(self) -> int: ...

class Table:
    """Borrowed columns of length `n` under a layout, restricted to `rows` if given.

    A NaN or a negative code is a missing value. A fit needs `rows` to leave those out; a prediction is NaN there.
    """

    def __new__(
        cls,
        layout: Layout,
        n: int,
        numerics: Sequence[Column],
        codes: Sequence[Column],
        rows: Rows | None = None,
        response: Column | None = None,
        weights: Column | None = None,
        offset: Column | None = None,
    ) -> Table: ...
    def matrix(self) -> Floats: ...

class Scan:
    @property
    def rows(self) -> Rows | None:
        """The kept rows that have no missing value; None when that is every row."""
    @property
    def infinite(self) -> tuple[int, int] | None:
        """(position in numerics, row) of the first infinity in those rows."""
    @property
    def counts(self) -> list[list[int]]:
        """For each factor, how many of those rows hold each level."""
    @property
    def digest(self) -> int:
        """A checksum of every column, to notice a later edit."""

def scan(
    n: int,
    numerics: Sequence[Column],
    codes: Sequence[Column],
    levels: Sequence[int],
    keep: NDArray[np.bool_] | None = None,
) -> Scan: ...
