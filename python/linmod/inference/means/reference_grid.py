"""The linear functions of a fit's coefficients that are its marginal means.

The full grid of all predictors is never built: each term is averaged over only the predictors in it.
"""

from __future__ import annotations

import copy
import math
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias, get_args

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from linmod.data.text import listing, suggestion
from linmod.data.values import level_label
from linmod.design import ModelFrame, Spec, Variable
from linmod.design.frame import read_numbers
from linmod.errors import LinmodError, LinmodWarning, described
from linmod.formula import Name, parse, quote_name
from linmod.formula.evaluation.scope import Scope
from linmod.inference.means.contrast_sets import NAMED_SETS
from linmod.model.mean import chosen_mean
from linmod.model.protocol import Model
from linmod.report.numbers import format_number

if TYPE_CHECKING:
    from linmod._native import Floats


MAX_MEANS = 10_000
Weighting: TypeAlias = Literal["equal", "proportional", "outer", "cells"]
WEIGHTS = get_args(Weighting)
_MAX_CELLS = 20_000_000


class Axis(NamedTuple):
    """A predictor and the values it takes on the grid."""

    name: str
    values: NDArray[Any]
    """Codes if `factor` is set, and otherwise values of the data's column."""
    factor: Variable | None = None
    observed: bool = False
    """Whether rows of the data are counted at these values, which is not so for a covariate's."""

    @property
    def levels(self) -> list[Any]:
        """The values as a table shows them: a factor's as text."""
        return [self.factor.levels[code] for code in self.values] if self.factor else list(self.values)


class _Tensor(NamedTuple):
    """An array whose leading dimensions run over these axes."""

    array: Floats
    axes: tuple[str, ...]


def refuse_left_side(text: str) -> None:
    """Answer R's `pairwise ~ g`, or a whole formula, with the call that does it here."""
    if found := re.fullmatch(r"\s*([\w.]+)\s*~(.*)", text, re.DOTALL):
        method, call = found[1], f"emmeans(fit, {described(found[2].strip())})"
        call += ".pairs()" if method == "pairwise" else f".contrast({method!r})" * (method in NAMED_SETS)
        raise LinmodError(f"name only the predictors, not {described(text)}; write {call}")


def read_names(given: str | Sequence[str] | None, spec: Spec, crossed: bool = False) -> list[str]:
    """Predictors from a list, one name, or names joined as in `"a:b"`. `"1"` is none.

    With `crossed`, the text must hold the interaction of all its names, so `"a + b"` is an error.
    """
    if given is None:
        return []
    if not isinstance(given, str):
        if not isinstance(given, list | tuple):
            raise LinmodError(f"predictors are named by text or a list, not a {type(given).__name__}")
        return [name for part in given for name in read_names(part, spec)]
    if given in spec.data_columns or given in spec.variables:
        return [given]
    refuse_left_side(given)
    parsed = parse("~" + re.sub(r"^\s*~", "", given))
    nodes = parsed.variables.values()
    if crossed and max(map(len, parsed.terms), default=0) < len(nodes):
        raise LinmodError(
            f"{given!r} is not one term; give a list of terms, or join with ':' for their cells"
        )
    return [node.name if isinstance(node, Name) else node.label for node in nodes]


def _read_offset(offset: Any, spec: Spec) -> float | None:
    if offset is None:
        return None
    if not spec.has_offset:
        raise LinmodError("the fit has no offset for offset= to set")
    if isinstance(offset, bool) or not (isinstance(offset, Real) and math.isfinite(offset)):
        raise LinmodError("offset must be one finite number on the link scale, such as 0 for a rate per unit")
    return float(offset)


def _on_grid(spec: Spec, named: set[str | None], replaced: bool) -> Spec:
    """The design with only the offsets that are computed on the grid; none if they are `replaced`.

    The fit's `offset=` is one of them only where a column that it alone reads is among the `named`.
    """
    if not spec.has_offset:
        return spec
    without = replace(spec, offset_column=None, offset_array=False)
    if replaced:
        without = replace(without, parsed=replace(spec.parsed, offsets=()))
    if not (asked := named.intersection(spec.data_columns).difference(without.data_columns)):
        return without
    if replaced:
        raise LinmodError(f"give offset= or values of {listing(sorted(map(str, asked)))}, not both")
    return spec


def _with_parts(spec: Spec, parts: Sequence[Spec]) -> Spec:
    """One design that has the variables, terms and offsets of these parts too."""
    for part in parts:
        terms = (*spec.terms, *(term for term in part.terms if term not in spec.terms))
        parsed = replace(spec.parsed, offsets=spec.parsed.offsets + part.parsed.offsets)
        spec = replace(spec, parsed=parsed, variables=spec.variables | part.variables, terms=terms)
    return spec


def _bare(spec: Spec) -> Spec:
    """The design with no variables: only the offsets that are read from the data."""
    return replace(spec, variables={}, terms=(), offset_array=False, matrix_columns=None)


class ReferenceGrid:
    """Factors at all their levels and covariates at their means, unless `at` says otherwise.

    `weighting` is one of `WEIGHTS`. With a `trend`, slopes in that column take the place of means.

    As in emmeans, an `offset()` term is computed from its columns' values on the grid, while the fit's
    `offset=` is held at its own mean. An `offset` given here takes the place of both.

    Where each row has several outcomes, they are one more axis, under the response's name.
    """

    def __init__(
        self,
        model: Model,
        names: Sequence[str],
        at: Mapping[str, Any] | None,
        weighting: str = "equal",
        trend: str | None = None,
        offset: float | None = None,
        mode: str | None = None,
    ) -> None:
        if at is not None and not isinstance(at, Mapping):
            raise LinmodError(f"at must be a dict from predictors to values, not a {type(at).__name__}")
        self.model, self.weighting = model, weighting
        named = {*names, *(at or ())}
        self._given_offset = _read_offset(offset, model.spec)
        self.mode, self.mean = chosen_mean(model, model.emmeans_mode if mode is None else mode)
        self._main = _on_grid(model.spec, {*named, trend}, offset is not None)
        parts = {one.part for mean in model.mean_functions().values() for one in mean.predictors}
        self.spec = _with_parts(self._main, [one for k, one in enumerate(model.spec.parts) if k in parts])
        self.outcome = model.spec.response if self.mean.outcomes else None
        self.factors = self._free_factors(named)
        """The factors that are axes themselves, by axis name; any other variable is computed from columns."""
        taken = {column for factor in self.factors.values() for column in factor.columns}
        self.aliases = {column: column for column in self.spec.data_columns if column not in taken}
        for label, variable in self.spec.variables.items():
            name = variable.columns[0] if len(variable.columns) == 1 else label
            if name in self.factors or (variable.levels and name in self.aliases):
                self.aliases |= {name: name, label: name}
        if self.outcome:
            self.aliases[self.outcome] = self.outcome
        fixed = {self._resolve(name): values for name, values in (at or {}).items()}
        order = {name: i for i, name in enumerate([*self.spec.data_columns, self.outcome])}
        predictors = sorted(
            set(self.aliases.values()),
            key=lambda name: order[self.factors[name].columns[0] if name in self.factors else name],
        )
        self.axes = {name: self._axis(name, fixed.get(name)) for name in predictors}
        self.shown = [self.axes[self._resolve(name)] for name in names]
        if self.outcome and self.outcome not in names:  # probabilities would average to a constant
            self.shown.append(self.axes[self.outcome])
        if len({axis.name for axis in self.shown}) < len(self.shown):
            raise LinmodError(f"a predictor is named more than once among {listing(names)}")
        self.shape = [len(axis.values) for axis in self.shown]
        if (size := math.prod(self.shape)) > MAX_MEANS:
            raise LinmodError(f"{listing(names)} make {size:,} means, and the limit is {MAX_MEANS:,}")
        self.averaged = [name for name, axis in self.axes.items() if len(axis.values) > 1]
        self.averaged = [name for name in self.averaged if all(name != one.name for one in self.shown)]
        self.trend = None if trend is None else self._resolve(trend)
        if self.trend and (self.trend in self.factors or self.spec.learned.kinds.get(self.trend) != "number"):
            raise LinmodError(f"a slope needs a numeric predictor, and {trend} is not one in this model")
        self._tallied = [name for name in self.averaged if weighting != "equal" and self.axes[name].observed]
        self._equal = {name: self._equal_weights(name) for name in self.averaged if name not in self._tallied}

    @property
    def is_plain(self) -> bool:
        """Whether the means are on the scale of the model's one linear predictor."""
        return self.mean.predictors[0].loadings is None

    def _free_factors(self, named: set[str]) -> dict[str, Variable]:
        readers = [column for variable in self.spec.variables.values() for column in variable.columns]
        readers += _bare(self.spec).data_columns
        factors = {}
        for label, variable in self.spec.variables.items():
            columns = variable.columns
            if variable.levels and columns and all(readers.count(column) == 1 for column in columns):
                if len(columns) == 1:
                    factors[columns[0]] = variable
                elif named.isdisjoint(columns):
                    factors[label] = variable
        return factors

    def _resolve(self, name: str) -> str:
        if name not in self.aliases:
            known = list(dict.fromkeys(self.aliases.values()))
            hint = suggestion(str(name), known) or f"; it has {listing(known) or 'none'}"
            raise LinmodError(f"the model has no predictor {described(name)}{hint}")
        return self.aliases[name]

    @cached_property
    def _frame(self) -> ModelFrame:
        return self.model.observations.frame("holding a covariate at its mean (which at= avoids)")

    def _used(self, values: NDArray[Any]) -> NDArray[Any]:
        """The entries for the rows that were fitted with a positive weight."""
        frame = self._frame
        rows = slice(None) if frame.rows is None else frame.rows
        return values[rows] if frame.weights is None else values[rows][frame.weights[rows] > 0]

    def _axis(self, name: str, at: Any) -> Axis:
        if getattr(at, "ndim", 1) > 1:
            raise LinmodError(f"at must give {name} a value or a list of values, not {described(at)}")
        given = None if at is None else pd.Series(list(at) if np.ndim(at) or isinstance(at, range) else [at])
        if given is not None and (given.empty or given.isna().any() or given.duplicated().any()):
            raise LinmodError(f"at must give {name} one or more distinct values, none of them missing")
        factor = self.factors.get(name)
        if name == self.outcome:
            factor = Variable(name, Name(name), (), self.mean.outcomes)
        if factor:
            labels = factor.levels if given is None else [level_label(value) for value in given]
            codes = {level: code for code, level in enumerate(factor.levels)}
            if unknown := [label for label in labels if label not in codes]:
                raise LinmodError(f"{name} has no level {unknown[0]!r}; it has {listing(factor.levels)}")
            return Axis(name, np.array([codes[label] for label in labels]), factor, name != self.outcome)
        kind = self.spec.learned.kinds[name]
        if given is not None:
            if kind == "number" and not (given.dtype.kind in "iufb" and np.isfinite(given).all()):
                raise LinmodError(f"at must give finite numbers for {name}, not {described(at)}")
            return Axis(name, given.to_numpy())
        frame = self._frame
        plain = kind == "number" and quote_name(name) in frame.arrays and not self._levels_from(name)
        values = self._used(frame.arrays[quote_name(name)][0] if plain else frame.column(name))
        values = values if plain else values[~pd.isna(values)]
        # As in emmeans, a covariate with two values is an indicator, and so is treated as a factor.
        few = (
            math.inf if kind in ("text", "factor", "ordered", "logical") else max(2, self._levels_from(name))
        )
        if len(pd.unique(values[:1000])) <= few and len(distinct := pd.unique(values)) <= few:
            return Axis(name, np.sort(distinct.astype(bool) if kind == "logical" else distinct), None, True)
        if kind == "number":
            return Axis(name, np.array([values.mean(dtype=np.float64)]))
        times = pd.to_timedelta(values) if kind == "duration" else pd.to_datetime(values)
        return Axis(name, pd.Series([times.mean()]).to_numpy())

    def _levels_from(self, column: str) -> int:
        """The most levels of any factor that is made from this column."""
        return max((len(v.levels) for v in self.spec.variables.values() if column in v.columns), default=0)

    @cached_property
    def _places(self) -> tuple[dict[str, NDArray[np.intp]], Floats]:
        """The place on each observed axis of the rows that lie on the grid, and the weights of those rows."""
        frame = self.model.observations.frame(f"weights={self.weighting!r}")
        places = {
            name: pd.Index(axis.values).get_indexer(
                self._used(frame.arrays[axis.factor.label][0] if axis.factor else frame.column(name))
            )
            for name, axis in self.axes.items()
            if axis.observed
        }
        kept = np.logical_and.reduce([place >= 0 for place in places.values()])
        weights = np.ones(len(kept)) if frame.weights is None else self._used(frame.weights)
        return {name: place[kept] for name, place in places.items()}, weights[kept]

    def _frequencies(self, names: Sequence[str], given: Sequence[str] = ()) -> _Tensor:
        """The share of the data in each cell of `names`, within each of `given`; NaN if that is empty."""
        (places, weights), axes = self._places, (*given, *names)
        shape = [len(self.axes[name].values) for name in axes]
        if (size := math.prod(shape)) > _MAX_CELLS:
            raise LinmodError(
                f"{listing(axes)} make {size:,} cells to count, and the limit is {_MAX_CELLS:,}"
            )
        cells = np.ravel_multi_index([places[name] for name in axes], shape)
        counts = np.bincount(cells, weights, size).reshape(shape)
        total = counts.sum(axis=tuple(range(len(given), len(axes))), keepdims=True)
        return _Tensor(counts / np.where(total > 0, total, np.nan), axes)

    def _weights(self, axes: list[str]) -> list[_Tensor]:
        """The weights for averaging over those of `axes` that are not shown; it gains any that they add."""
        weights = []
        for name in axes:  # a nested factor's weights bring in the factor it is nested in
            if name in self._equal:
                weights.append(self._equal[name])
                axes += [other for other in weights[-1].axes if other not in axes]
        tallied = [name for name in axes if name in self._tallied]
        if self.weighting == "outer":
            weights += [self._frequencies([name]) for name in tallied]
        elif tallied:
            given = [axis.name for axis in self.shown if axis.observed and self.weighting == "cells"]
            weights.append(self._frequencies(tallied, given))
            axes += [name for name in given if name not in axes]
        return weights

    def _equal_weights(self, name: str) -> _Tensor:
        """Equal weights on a predictor's values. Among nested factors, only on combinations that exist."""
        axis = self.axes[name]
        if axis.factor and self.model.rank < len(self.model.names) and self.model.observations.in_memory:
            others = [
                other for other in self.axes.values() if other.factor and other.observed and other is not axis
            ]
            for other in sorted(others, key=lambda other: -len(other.values)):
                assert other.factor is not None
                exists = np.zeros((len(axis.factor.levels), len(other.factor.levels)), dtype=bool)
                exists[
                    tuple(self._used(self._frame.arrays[f.label][0]) for f in (axis.factor, other.factor))
                ] = 1
                finer = len(exists) > exists.shape[1] and (exists.sum(axis=1) == 1).all()
                implied = other.name not in self.averaged and (exists.sum(axis=0) == 1).all()
                exists = exists[np.ix_(axis.values, other.values)]
                if (finer or implied) and exists.any(axis=0).all():
                    return _Tensor(exists / exists.sum(axis=0), (name, other.name))
        return _Tensor(np.full(len(axis.values), 1 / len(axis.values)), (name,))

    def _encode(self, spec: Spec, read: Callable[[ModelFrame], Any], slope: bool) -> _Tensor:
        """What `read` takes from part of the design, on the grid of its columns; or the slope of that."""
        names = spec.data_columns
        if not names:
            raise LinmodError(f"marginal means need predictors from the data, not {listing(spec.variables)}")
        mesh = np.meshgrid(*(self.axes[name].values for name in names), indexing="ij")
        grid = {name: values.ravel() for name, values in zip(names, mesh, strict=True)}

        def values(changes: dict[str, Floats]) -> NDArray[Any]:
            return read(spec.encode(grid | changes, groupings=False)).reshape(*mesh[0].shape, -1)

        if not (slope and self.trend):
            return _Tensor(values({}), names)
        x, seen = grid[self.trend].astype(float), self._used(self._frame.column(self.trend)).astype(float)
        step = np.maximum(1e-5 * np.nanstd(seen), 1e-13 * np.abs(x))
        with warnings.catch_warnings():  # the steps may leave a spline's range where the point does not
            warnings.simplefilter("ignore", LinmodWarning)
            rise = values({self.trend: x + step}) - values({self.trend: x - step})
        return _Tensor(rise / ((x + step) - (x - step)).reshape(*mesh[0].shape, 1), names)

    def _columns(self, variable: Variable, full: bool, slope: bool = False) -> _Tensor:
        """A variable's model columns over its axes, or their slopes."""
        name = variable.columns[0] if len(variable.columns) == 1 else variable.label
        axes: tuple[str, ...]
        if name in self.factors or (
            isinstance(variable.node, Name) and self.spec.learned.kinds.get(name) == "number"
        ):
            values, axes = self.axes[name].values[:, None], (name,)
            values = np.ones(values.shape) if slope else values
        else:
            alone = replace(_bare(self.spec), variables={variable.label: variable}, offset_column=None)
            alone = replace(alone, parsed=replace(alone.parsed, offsets=()))
            values, axes = self._encode(alone, lambda frame: frame.values(variable.label), slope)
        if variable.levels:
            values = (np.eye(len(variable.levels)) if full else variable.contrast_matrix)[
                values[..., 0].astype(np.intp)
            ]
        return _Tensor(values.astype(np.float64), axes)

    def _average(self, parts: Sequence[_Tensor]) -> Floats:
        """The products of the parts' columns, the first varying fastest, averaged onto the shown axes."""
        axes = list(dict.fromkeys(name for part in parts for name in part.axes))
        weights = self._weights(axes)
        operands: list[Any] = []
        for i, part in enumerate(parts):
            operands += [part.array, [*map(axes.index, part.axes), len(axes) + i]]
        for part in weights:
            operands += [part.array, [*map(axes.index, part.axes)]]
        kept = [axes.index(axis.name) for axis in self.shown if axis.name in axes]
        products = range(len(axes) + len(parts) - 1, len(axes) - 1, -1)
        large = math.prod(part.array.size for part in parts) > 10_000
        averaged = np.einsum(*operands, [*kept, *products], optimize=large and len(parts) > 1)
        averaged = averaged.reshape(
            *(len(axis.values) if axis.name in axes else 1 for axis in self.shown), -1
        )
        whole = np.broadcast_to(averaged, (*self.shape, averaged.shape[-1]))
        return (
            whole.reshape(-1, averaged.shape[-1], order="F") if len(self.shape) > 1 else np.atleast_2d(whole)
        )

    def of_every_point(self, trend: str | None) -> ReferenceGrid:
        """The grid that shows every predictor that varies, and so averages over none."""
        grid = copy.copy(self)
        grid.shown = [one for one in self.axes.values() if len(one.values) > 1 and one.name != self.outcome]
        grid.shape, grid.trend = [len(axis.values) for axis in grid.shown], trend
        grid.averaged, grid._tallied, grid._equal = [], [], {}
        return grid

    def average_over(self, points: ReferenceGrid, values: Floats) -> Floats:
        """Columns of values by outcome and by point of `of_every_point`, averaged onto the shown axes."""
        names = [axis.name for axis in reversed(points.shown)]
        array = values.reshape(len(values), *points.shape[::-1], -1)
        if self.outcome:
            return self._average([_Tensor(array[self.axes[self.outcome].values], (self.outcome, *names))])
        return self._average([_Tensor(array[0], tuple(names))])

    def outcome_of_each(self) -> NDArray[np.intp]:
        """The place of each mean's outcome among the model's."""
        if not self.outcome:
            return np.zeros(math.prod(self.shape), dtype=np.intp)
        codes = self.axes[self.outcome].values[:, None].astype(np.float64)
        return self._average([_Tensor(codes, (self.outcome,))])[:, 0].astype(np.intp)

    def linear_functions(self, part: int | None = None) -> tuple[Floats, Floats]:
        """L and o such that L b + o are the means, the first shown predictor varying fastest.

        They are for the columns of the design, or of one of its parts.
        """
        size, spec = math.prod(self.shape), self._main if part is None else self.model.spec.parts[part]
        blocks = [np.full((size, int(spec.intercept)), float(not self.trend))]
        for term in spec.terms:
            variables = [spec.variables[label] for label in term.variables]
            parts = list(map(self._columns, variables, term.full))
            if not self.trend:
                blocks.append(self._average(parts))
                continue
            blocks.append(np.zeros((size, term.width(spec.variables))))
            for i, variable in enumerate(variables):  # the product rule; a factor is flat between its steps
                if self.trend in variable.columns and not variable.levels:
                    slope = self._columns(variable, False, slope=True)
                    blocks[-1] += self._average([*parts[:i], slope, *parts[i + 1 :]])
        offset, bare = np.zeros(size), _bare(spec)
        if spec.offsets and self.trend in (None, *bare.data_columns):
            offset += self._average([self._encode(bare, lambda frame: frame.offset, slope=True)])[:, 0]
        if not self.trend and part is None:
            offset += self._held_offset()
        return np.hstack(blocks), offset

    def _held_offset(self) -> float:
        """The part of the offset that is not computed on the grid."""
        own = self.model.spec
        if self._given_offset is not None:
            return self._given_offset
        if self.spec.offset_column or not (own.offset_array or own.offset_column):
            return 0.0
        frame = self.model.observations.frame("holding the offset at its mean (which offset= avoids)")
        values = frame.options.offset
        if node := own.offset_column:
            values = read_numbers(Scope(frame.source, own.learned, frozen=True).variable(node), node.label)
        return float(self._used(values).mean())

    def offset_note(self, offsets: Floats) -> str | None:
        """What a report says of the `offsets` that the means include."""
        if self.trend or not (self.model.spec.has_offset and len(offsets)):
            return None
        ends = dict.fromkeys(format_number(float(f"{end:.4g}")) for end in (offsets.min(), offsets.max()))
        return f"Offset used: {' to '.join(ends)} "

    def interacting(self, compared: Sequence[Axis]) -> bool:
        """Whether a `compared` predictor interacts with one that is averaged over or held fixed."""
        shown = {axis.name for axis in self.shown} | {self.trend}
        for term in self.spec.terms:
            names: set[str] = set()
            for label in term.variables:
                names.update([label] if label in self.factors else self.spec.variables[label].columns)
            affected = self.trend is None or self.trend in names
            if affected and any(axis.name in names for axis in compared) and not names <= shown:
                return True
        return False
