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
# A likelihood with several linear predictors: its name, its number of classes and the baseline among them.
Loss: TypeAlias = tuple[str, int, int]
# Rows held elsewhere: their number, and a function that gives a request to `Table.fold` of every batch and
# returns the `merge` of the replies. The table passed beside it is then only a sample.
Remote: TypeAlias = tuple[int, Callable[[bytes], bytes]] | None

# A grouping factor's number of levels, each row's level (any larger code is none), and its columns, where
# None is ones. Arrays of its effects are indexed by column, effect and level.
Factor: TypeAlias = tuple[int, NDArray[np.uint32], list[Floats | None]]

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
    """Arrays have a row for each group. The last four dicts hold only the groups that have such a thing."""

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
        computed: Swept | None = None,
        unscanned: bool = False,
    ) -> Table:
        """With `computed`, the model's columns are those, and the layout's must be as many plain ones."""
    @property
    def digest(self) -> int | None:
        """If `unscanned`, and a fit has found `numerics` finite: their share of a scan that has `y` first."""
    @property
    def width(self) -> int: ...
    def __len__(self) -> int: ...
    def matrix(self) -> Floats: ...
    def multiply(self, centre: Floats, matrix: Floats) -> Floats:
        """`(X - centre) @ matrix`, where `centre` is a fit's or zeros."""
    def squared_norms(self, centre: Floats, matrix: Floats) -> Floats:
        """The squared length of each row of that product."""
    def norms_and_products(self, centre: Floats, matrix: Floats, coef: Sequence[float]) -> Floats:
        """A row of those, and one of `(X - centre) @ coef`, from one pass."""
    def cross_products(self, centre: Floats, matrix: Floats | None = None) -> Floats:
        """Those of that product's columns; without a `matrix`, of a design that has no factor."""
    def group_sums(
        self, centre: Floats, factors: Floats, groups: Column, count: int, unit: float = 1.0
    ) -> Floats:
        """The sum of `factors / unit * (X - centre)` over the rows of each group in `range(count)`."""
    def inflated_sums(
        self, centre: Floats, matrix: Floats, groups: Column, count: int, power: float
    ) -> Floats:
        """Each such group's `(I - Z'WZ)^-power Z'y`, with `Z = (X - centre) @ matrix`; `rows` are ignored.

        It is NaN for a group that is huge, or of great leverage.
        """
    def fold(self, request: bytes, /) -> bytes: ...

@final
class Groups:
    """A table's rows by group; a row whose code is outside `range(count)` is in none."""

    def __new__(cls, codes: Column, count: int) -> Groups: ...
    def sizes(self) -> Rows: ...
    def sort(self, values: Floats) -> Floats:
        """Each group's values in ascending order, one group after another, and then the other rows'."""
    def moments(self, values: Floats, centre: str | None = None) -> Floats:
        """For each group: one of its values, its mean less that, and the length of its deviations.

        With a `centre`, "mean" or "median", those of the values' distances from their group's.
        """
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
class Products:
    """`[Z U]' W [Z U]` in blocks, where `U` holds the fixed columns and, for a linear model, the response.

    `roots` are square roots of the blocks' covariances at unit dispersion; blocks fill the factors in turn.
    """

    def __new__(
        cls,
        own: Sequence[Floats],
        cross: Sequence[Floats],
        cells: Sequence[Sequence[NDArray[np.uint32]]],
        border: Sequence[Floats],
        totals: Floats,
        count: int,
    ) -> Products:
        """`cross` and `cells` are for each pair of factors: `Z'WZ`, and the two levels, where they meet."""
    def __getnewargs__(self) -> tuple[Any, ...]: ...
    @staticmethod
    def of_rows(
        table: Table,
        centre: Floats,
        vectors: Floats,
        response: tuple[float, float],
        weights: Floats | None,
        factors: Sequence[Factor],
    ) -> Products:
        """`U = (X - centre) @ vectors`, and its last column gains `(y - offset - level) * scale`."""
    def merge(self, other: Products) -> Products: ...
    def memory(self) -> int:
        """The bytes that a fit needs."""
    def components(self) -> list[NDArray[np.uint32]]:
        """For each factor, each level's set of levels that rows connect."""
    def fit(self, widths: Sequence[int], reml: bool) -> dict[str, Any]:
        """`roots`, `criterion`, `converged`, `evaluations`, `variance`, and the last three of `evaluate`.

        `effects` are the modes that each column of `U` would have as the response.
        """
    def evaluate(
        self, roots: Sequence[Floats], reml: bool, variance: float | None = None
    ) -> dict[str, Any] | None:
        """`criterion`, its `gradient` by each covariance, `rss`, `residual` and `fixed_root`.

        `U @ residual` is the response less the fixed part.
        """
    def sensitivity(self, roots: Sequence[Floats], reml: bool) -> tuple[Floats, list[Floats]]:
        """The criterion's second derivatives, and the fixed effects' covariance's first, in natural units."""
    def conditional(self, roots: Sequence[Floats]) -> list[Floats]:
        """The covariance of each level's effects, given the data and the fixed effects."""
    def row_variances(self, roots: Sequence[Floats], factors: Sequence[Factor]) -> Floats:
        """The same variance for each of some rows' sum of effects."""
    def precision(self, roots: Sequence[Floats], effects: Sequence[Floats]) -> list[Floats]:
        """`Z' V^-1 Z @ effects`."""

@final
class Laplace:
    """A generalised mixed model whose fixed part is `base + (X - centre) @ vectors @ free`.

    `extra` adds a last free parameter `t`: with ("theta", c), theta is `c / sinh(t)**2`, and with
    ("shape", 0) the Gamma's shape is `exp(t)`.
    """

    def __new__(
        cls,
        table: Table,
        *,
        centre: Floats,
        vectors: Floats,
        base: Floats,
        y: Floats,
        weights: Floats | None,
        factors: Sequence[Factor],
        named: Model,
        extra: tuple[str, float] | None,
        nodes: int,
    ) -> Laplace: ...
    def fit(self, widths: Sequence[int], size: float, free: Sequence[float]) -> dict[str, Any]:
        """As `Products.fit` begins, then `free`, `extra` (theta or shape), `products`, `modes`, `effects`."""
    def hessian(self, roots: Sequence[Floats], free: Floats) -> Floats:
        """The criterion's second derivatives: by the roots' entries in natural units, then by `free`."""
    def evaluate(self, roots: Sequence[Floats], free: Floats) -> dict[str, Any] | None:
        """`criterion`, its `gradient` by each covariance, and that by the `free` parameters."""

@final
class Keys:
    """Absorbed factors, the largest first: a table of their codes and their slopes' values.

    A shape is the number of levels, whether each has an intercept, and how many slopes. A factor's effects go
    level by level, with one level more for a row that has none.
    """

    def __new__(cls, table: Table, shapes: Sequence[tuple[int, bool, int]]) -> Keys: ...
    def prune(self, named: Model | None) -> tuple[NDArray[np.uint8], list[NDArray[np.uint32]]]:
        """For each row, unless all stay: 1 for a singleton, 2 for an infinite effect. Then the rest's
        counts.
        """
    def predict(self, table: Table, centre: Floats, coef: Floats, effects: Floats) -> Floats:
        """For each of the table's rows, `(x - centre) @ coef` and its levels' effects."""
    def is_nested(self, factor: int, clusters: NDArray[np.int32]) -> bool: ...

@final
class Absorber:
    """What solves for the effects on the keys' rows. A table that it is given must have the same rows."""

    def __new__(cls, keys: Keys, counts: Sequence[NDArray[np.uint32]]) -> Absorber: ...
    def ranks(self) -> list[int]:
        """That of each factor's effects alone."""
    def exact_rank(self) -> int | None:
        """That of them all, if the factors after the first are small."""
    def components(self, a: int, b: int) -> tuple[int, list[NDArray[np.uint32]]]:
        """How many sets of levels the rows connect in factors `a < b`, and for both, each level's set."""
    def least_squares(self, table: Table) -> dict[str, Any]:
        """The fields of a `Sweep`."""
    def glm(self, table: Table, named: Model, start: Floats | None, max_iter: int) -> list[dict[str, Any]]:
        """Those, then `coef`, `effects`, `eta`, `iterations`, `converged` and the `separated` rows'
        places.
        """

@final
class Swept:
    """The columns `origin + ([X | y - offset] - centre) @ mix`, each less a column of `effects`."""

    def __new__(
        cls,
        table: Table,
        keys: Keys,
        centre: Floats,
        mix: Floats,
        effects: Floats,
        origin: Floats,
    ) -> Swept: ...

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
def number_integers(values: Column) -> tuple[NDArray[np.int32], Rows]:
    """Each row's place among the distinct values in ascending order, and those values."""

def number_text(values: Any) -> tuple[NDArray[np.int32], Rows]:
    """That place for an Arrow stream of text, -1 if missing, and a row that holds each value."""

def order_statistics(values: Floats, places: Sequence[int]) -> list[float]:
    """`np.sort(values)[places]`, of finite values."""

def inversions(ranks: Rows, largest: int) -> int:
    """How many pairs are in descending order. A rank is from 0 to `largest`."""

def dot(a: Column, b: Column) -> float: ...
def extent(x: Column) -> tuple[float, float, bool]:
    """The least and the greatest finite value, and whether every value is finite."""

def product(a: Floats, b: Floats) -> Floats:
    """`a @ b`, of matrices that are in C order and not empty."""

def eigenvalues_exceed(matrix: Floats, share: float, floor: float) -> bool:
    """Whether all those of such a matrix, if symmetric, exceed this share of its trace and of `floor`."""

def splines(x: Column, knots: Sequence[float], degree: int, mix: Floats) -> tuple[Floats, bool]:
    """A row for each column of `mix`, which combines the B-splines; these go on beyond the knots.

    With it comes whether every `x` is within the knots and every value finite.
    """

def influence(rows: Sequence[Floats], scale: float, deviance: float, rank: int, rescales: bool) -> Floats:
    """The columns of `Fit.influence`, as rows, from the leverage and the deviance and Pearson residuals."""

def json_rows(matrix: Floats) -> list[str]:
    """Each row's `repr`s, with commas between. They must be finite."""

def json_alike(list: bytes) -> tuple[list[int], list[int], Floats] | None:
    """Of a list of objects with no spaces: where each ends, the most that differ only in floats and counts,
    and those numbers in order. None for other text. Only the numbers are checked to be JSON.
    """

def chained_sums(columns: Sequence[Column]) -> Floats:
    """For each column: its sum, and its products with itself, the first column and the one before."""

def is_all_ones(x: Column) -> bool: ...
def power(x: Column, exponent: int) -> Floats: ...
def lm(table: Table, remote: Remote = None) -> list[dict[str, Any]]:
    """A `Solution`'s fields, and `residual_norm`, `explained_norm` and `log_weights`."""

def triangle(table: Table) -> tuple[Floats, Floats]:
    """That solution's `centred_r` and `centre` alone, which can take less time."""

def response_sums(
    table: Table, centre: Floats, columns: Sequence[Column], shifts: Floats, coef: Floats | None = None
) -> Floats:
    """A row for each response: `(X - centre)' W r`, then `r' W r`.

    Here `r = column - offset - shift - (X - centre) @ coef`, and `coef` has a column for each response.
    """

def glm(table: Table, options: GlmOptions, remote: Remote = None) -> list[dict[str, Any]]:
    """A `Solution`'s fields and an `Outcome`'s."""

def rlm(table: Table, psi: str, k: float, quartile: float, max_iter: int) -> list[dict[str, Any]]:
    """A `Solution`'s fields, `scale`, weighted `residuals`, `iterations`, `converged` and `determined`."""

def rq(table: Table, tau: float, bandwidth: float | None) -> list[dict[str, Any]]:
    """A `Solution`'s fields, and `objective`, the `exact` rows, `unique` and `converged`.

    Where there are densities, also `sparsity`, `crossed`, `pooled`, a root of the `bread`'s inverse, and the
    `meat`'s transposed factor or None.
    """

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

def maximise(
    named: Loss,
    tables: Sequence[Table],
    predictors: Sequence[tuple[int, float]],
    remote: tuple[int, Callable[[int | None, bytes], bytes]] | None,
    profiled: Sequence[int],
    rise: float,
) -> dict[str, Any]:
    """The fields of a `Maximum`. Each predictor is a table's number, and a start for its intercept.

    The first table has the weights and the response; several responses are its last numeric columns. The
    remote function gets a table's number and a request for its `fold`, or None and one for `fold_designs`.
    """

def fold_designs(tables: Sequence[Table], request: bytes) -> bytes: ...
def row_losses(named: Loss, responses: Sequence[Floats], eta: Sequence[Floats], hessian: bool) -> Floats:
    """For each row, minus its log-likelihood at unit weight, its gradient by `eta`, and any whole Hessian."""

def glm_rows(named: Model, quantity: str, eta: Floats, y: Floats | None = None) -> Floats:
    """Mean, slope, bend or variance; with `y`, at unit weight, the deviance, score, fisher or observed."""

def apply_link(named: Model, mu: Floats) -> Floats: ...
def merge(partials: Sequence[bytes]) -> bytes: ...
def tall_path(
    table: Table,
    named: Model,
    given: Any,
    folds: NDArray[np.uint32] | None,
    remote: Remote,
    batches: Callable[[bytes], bytes] | None,
) -> dict[str, Any]:
    """A penalised path from sums over the rows. `batches` merges `path_pass` over rows held elsewhere."""

def path_pass(table: Table, folds: NDArray[np.uint32] | None, request: bytes) -> bytes:
    """One batch's share of a pass of `tall_path`, for `merge`."""

def check_response(table: Table, named: Model) -> None:
    """Raise `ResponseError` at the first response that the family does not allow."""

def wide_path(
    table: Table,
    named: Model,
    given: Any,
    folds: NDArray[np.uint32] | None,
    sparse: tuple[Rows, NDArray[np.int32], Floats] | None,
    classes: int | None,
) -> dict[str, Any]:
    """A penalised path from the table's columns and then some compressed sparse ones."""

def random_folds(folds: int, seed: int, first: int, count: int) -> NDArray[np.uint32]:
    """The folds of `count` rows from the `first` on."""

def sequential_ss(
    r: Floats, groups: Sequence[Sequence[int]], tolerance: float
) -> tuple[list[float], list[int], float]:
    """Each group's sum of squares and df as it enters, and what is left; the last column is the response."""

def set_threads(count: int) -> None: ...
def set_tick(tick: Callable[[], object] | None) -> Callable[[], object] | None:
    """Have long work on this thread call `tick` about ten times a second. Returns the one before it."""

def threads() -> int: ...
def simd() -> str: ...
