"""The Rust engine. Private: its interface changes with the package."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias, TypedDict, final, type_check_only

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
# A family's name and parameter (theta, or the variance power), then a link's name and power.
Model: TypeAlias = tuple[str, float, str, float]
# Rows held elsewhere: their number, and a function that gives a request to `Table.fold` of every batch and
# returns the `merge` of the replies. The table passed beside it is then only a sample.
Remote: TypeAlias = tuple[int, Callable[[bytes], bytes]] | None

VERSION: str

@type_check_only
class GlmOptions(Protocol):
    """What `Family.engine_options` gives."""

    @property
    def model(self) -> Model: ...
    @property
    def estimate_theta(self) -> bool: ...
    @property
    def known_dispersion(self) -> bool: ...
    @property
    def firth(self) -> bool: ...
    @property
    def start(self) -> list[float] | None: ...
    @property
    def max_iter(self) -> int: ...

@type_check_only
class GroupFits(TypedDict):
    """Arrays have a row for each group, and the last four dicts hold only the groups that have such a thing."""

    coef: Floats
    unit_se: Floats
    centred_coef: Floats
    centre: Floats
    totals: dict[str, Floats]
    """The statistics that `lm` or `glm` gives for one fit, under the same names."""
    errors: dict[int, str]
    statuses: dict[int, str]
    null_spaces: dict[int, Floats]
    divergent: dict[int, Floats]

@type_check_only
class Triangles(TypedDict):
    """These fields of a `Solution`, stacked for some groups; NaN for one that has no fit."""

    coef: Floats
    centre: Floats
    centred_r: Floats
    centred_root: Floats

class ResponseError(ValueError):
    """A response outside the family's range; the argument is its row in the table."""

@final
class Layout:
    """Which products of columns make each term. The first part varies fastest; `[]` is the intercept."""

    def __new__(cls, terms: Sequence[Sequence[Part]], names: Sequence[str] | None = None) -> Layout:
        """`names` are the columns', for an error that concerns one."""
    @property
    def width(self) -> int: ...

@final
class Table:
    """Borrowed columns of length `n` under a layout, restricted to `rows` if given.

    A NaN or a negative code is missing. A fit needs `rows` to leave those out; a prediction is NaN there.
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
        trials: Column | None = None,
    ) -> Table: ...
    def __len__(self) -> int: ...
    def matrix(self) -> Floats: ...
    def multiply(self, centre: Floats, matrix: Floats) -> Floats:
        """`(X - centre) @ matrix`, where `centre` is a fit's or zeros."""
    def squared_norms(self, centre: Floats, matrix: Floats) -> Floats:
        """The squared length of each row of that product."""
    def group_sums(self, centre: Floats, factors: Floats, groups: Rows, count: int) -> Floats:
        """The sum of `factors * (X - centre)` over each group's rows."""
    def fold(self, request: bytes, /) -> bytes: ...

@final
class Groups:
    """A table's rows by group; a row whose code is outside `range(count)` is in none."""

    def __new__(cls, codes: Rows, count: int) -> Groups: ...
    def sizes(self) -> Rows: ...
    def rows(self, group: int) -> Rows: ...
    def lm(self, table: Table) -> GroupFits: ...
    def glm(self, table: Table, options: GlmOptions) -> GroupFits: ...
    def lm_triangles(self, table: Table, wanted: Rows) -> Triangles:
        """Fit the `wanted` groups, which are in ascending order."""
    def glm_triangles(self, table: Table, wanted: Rows, options: GlmOptions) -> Triangles: ...
    def predict(self, table: Table, wanted: Rows, centres: Floats, coefs: Floats) -> Floats:
        """Every row's `(x - centre) @ coef`, or NaN. Each array has a row for each wanted group."""
    def squared_norms(self, table: Table, wanted: Rows, centres: Floats, roots: Floats) -> Floats:
        """Likewise the squared length of `(x - centre) @ root`; a row of `roots` holds one's columns."""

@final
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
def is_all_ones(x: Column) -> bool: ...
def power(x: Column, exponent: int) -> Floats: ...
def lm(table: Table, remote: Remote = None) -> list[dict[str, Any]]:
    """A `Solution`'s fields, and `residual_norm`, `explained_norm` and `log_weights`."""

def glm(table: Table, options: GlmOptions, remote: Remote = None) -> list[dict[str, Any]]:
    """A `Solution`'s fields and an `Outcome`'s."""

def profile(
    table: Table,
    named: Model,
    *,
    coef: Floats,
    aliased: Column,
    separated: Column,
    deviance: float,
    columns: Sequence[int],
    rise: float,
    remote: Remote,
) -> list[list[float]]:
    """For each of `columns`, where the deviance of its profile has risen by `rise` above the fit's."""

def glm_rows(named: Model, quantity: str, eta: Floats, y: Floats | None = None) -> Floats:
    """The mean, slope or variance; with `y`, at unit weight, the deviance, score, fisher or observed."""

def apply_link(named: Model, mu: Floats) -> Floats: ...
def merge(partials: Sequence[bytes]) -> bytes: ...
def sequential_ss(
    r: Floats, groups: Sequence[Sequence[int]], tolerance: float
) -> tuple[list[float], list[int], float]:
    """Each group's sum of squares and df as it enters, and what is left; the last column is the response."""

def set_threads(count: int) -> None: ...
def threads() -> int: ...
def simd() -> str: ...
