"""A design's columns with the factors swept out, and least squares on any combinations of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from linmod import _native
from linmod.design import Key, ModelFrame, Spec, Term
from linmod.errors import check_range
from linmod.estimators.absorbed.factors import Keys
from linmod.formula import Name
from linmod.model.covariance import lengths
from linmod.model.parameters import Solution, uncentred

if TYPE_CHECKING:
    from linmod._native import Floats, Rows

    Tabulate = Callable[[Rows | None, Floats | None, Floats | None, Floats | None], _native.Table]

# How many times larger than a projection its terms may be.
_MOST_CANCELLED = 1e3


def with_terms(spec: Spec, terms: Sequence[Term], intercept: bool) -> Spec:
    """The design of these terms, which may be those of its parts."""
    variables = {label: spec.all_variables[label] for term in terms for label in term.variables}
    return replace(
        spec, variables=variables, terms=tuple(terms), intercept=intercept, given_names=None, parts=()
    )


@lru_cache(maxsize=64)
def plain_layout(width: int, intercept: bool = False) -> _native.Layout:
    """That of numeric columns as they are."""
    return _native.Layout([[] if intercept and not j else [[j]] for j in range(width)])


def _computed(columns: _native.Swept, n: int, width: int, intercept: bool = False) -> Tabulate:
    layout, unread = plain_layout(width, intercept), [np.broadcast_to(0.0, n)] * width
    return lambda rows, y, weights, offset: _native.Table(
        layout, n, unread, (), rows, y, weights, offset, None, columns
    )


class OtherColumns(ModelFrame):
    """A frame whose tables have other columns than its design's. A copy of it is an ordinary frame."""

    def __init__(self, frame: ModelFrame, tabulate: Tabulate) -> None:
        vars(self).update(vars(frame))
        self.tabulate = tabulate

    def groups(self, values: Any, what: str) -> Key:
        """An absorbed factor has been numbered already."""
        for grouping, membership in zip(self.spec.groupings, self.memberships, strict=True):
            node, *others = grouping.nodes
            if (
                isinstance(values, str)
                and isinstance(node, Name)
                and node.name == values
                and not (others or self.is_share)
            ):
                return Key(membership.codes, grouping.combinations.keys[0].levels)
        return super().groups(values, what)

    def table(
        self, rows: Any = ..., response: Any = ..., weights: Any = ..., offset: Any = ...
    ) -> _native.Table:
        return self.tabulate(
            self.rows if rows is ... else rows,
            self.y if response is ... else response,
            self.weights if weights is ... else weights,
            self.offset if offset is ... else offset,
        )


@dataclass(eq=False)
class Sweep:
    """What the engine found for a design's columns, after any absorbed intercept, and last for the
    response.
    """

    spec: Spec
    keys: Keys
    centre: Floats
    """For every column of `spec`, and the response."""
    r: Floats
    """The triangular factor of the weighted, swept columns. One that depends on others has a zero row."""
    effects: Floats
    """A column of effects for each, which is what was taken off it after its centre."""
    sizes: Floats
    """Each centred column's root mean square."""
    root_weight: float

    def __post_init__(self) -> None:
        check_range(self.r, "the values or weights")

    @property
    def first(self) -> int:
        """How many of the design's columns are not swept: 1 if its intercept is absorbed."""
        return len(self.centre) - len(self.r)

    def effects_of(self, mix: Floats) -> Floats:
        """Those of some combinations of the columns. Threads would cost BLAS more than they save."""
        return np.einsum("ji,jk->ki", self.effects.T, mix).T if len(mix) < 16 else self.effects @ mix

    def columns(self, frame: ModelFrame, mix: Floats, origin: Floats | None = None) -> _native.Swept:
        """Those combinations on the frame's rows, each plus its `origin`."""
        whole = np.vstack([np.zeros((self.first, mix.shape[1])), mix])
        origin = np.zeros(mix.shape[1]) if origin is None else origin
        table = frame.with_spec(self.spec).table()
        return _native.Swept(table, self.keys.engine(None), self.centre, whole, self.effects_of(mix), origin)

    def axes(self, columns: Rows) -> Floats:
        """The combinations that are what the earlier columns leave of each of these, at unit length."""
        kept, axes = np.flatnonzero(self.r.diagonal()), np.zeros((len(self.r), len(columns)))
        axes[kept] = np.linalg.solve(self.r[np.ix_(kept, kept)], np.equal.outer(kept, columns) * 1.0)
        return axes

    @np.errstate(all="ignore")
    def _cancels(self, mix: Floats, coordinates: Floats) -> bool:
        terms = self.root_weight * (self.sizes @ np.abs(mix))
        return bool((terms > _MOST_CANCELLED * lengths(coordinates.T)).any())

    def _by_way_of_axes(self, frame: ModelFrame, coordinates: Floats, origin: Floats) -> _native.Swept:
        """`columns` in two steps, of which each cancels far less than both would at once."""
        used = np.flatnonzero(coordinates.any(axis=1))
        axes = _computed(self.columns(frame, self.axes(used)), frame.n, len(used))(None, None, None, None)
        mix, none = np.vstack([coordinates[used], np.zeros_like(origin)]), self.keys.only([]).engine(None)
        return _native.Swept(axes, none, np.zeros(len(mix)), mix, mix[:0], origin)

    def frame(
        self, frame: ModelFrame, mix: Floats, centre: Floats, coordinates: Floats | None = None
    ) -> OtherColumns:
        """The frame with those combinations as its columns, about the `centre` of a fit to them."""
        origin = centre[:-1]
        if coordinates is not None and self._cancels(mix, coordinates):
            columns = self._by_way_of_axes(frame, coordinates, origin)
        else:
            columns = self.columns(frame, mix, origin)
        return OtherColumns(frame, _computed(columns, frame.n, len(origin), bool(origin.any())))

    def solve(self, x: Floats, y: Floats, nobs: int, centre: Floats | None = None) -> Solution:
        """Least squares for columns that are given as those of `r` are. With a `centre`, the first is the
        intercept.
        """
        unit = self.root_weight / math.sqrt(len(x))  # so that the rows are of the data's size
        weights = np.full(len(x), unit * unit)
        table = _native.Table(plain_layout(x.shape[1]), len(x), list(x.T / unit), (), None, y / unit, weights)
        solution = Solution(**_native.lm(table)[0])
        solution.nobs = nobs
        if centre is not None:
            solution.centre, solution.coef = centre, uncentred(solution.centred_coef[:, None], centre)[:, 0]
            solution.coef[0] += centre[-1]
            solution.unit_se, solution.null_space = (
                lengths(solution.root),
                uncentred(solution.null_space, centre),
            )
            solution.null_space[0, np.abs(solution.null_space[0]) < 0.1] = 0
        return solution
