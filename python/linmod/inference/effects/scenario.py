"""Rows as they would be if some of their predictors had other values."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from linmod.data.frames import Columns
from linmod.data.text import listing
from linmod.data.values import (
    Array,
    Column,
    Time,
    arrays_of,
    as_factor,
    as_numbers,
    level_label,
    recode,
    take,
)
from linmod.design import ModelFrame, Spec, Variable
from linmod.errors import LinmodError, described
from linmod.formula.evaluation.scope import Scope
from linmod.formula.nodes import Call, Name, Node, names_in, quoted_column
from linmod.inference.effects.derivatives import Differentiator, RowScope

if TYPE_CHECKING:
    from linmod._native import Floats

_RECODINGS = ("factor", "as.factor", "ordered", "as.ordered", "droplevels", "as.character", "relevel", "C")
CATEGORICAL = ("text", "factor", "ordered", "logical")


def is_recoding(node: Node) -> bool:
    """Whether a factor has a level for each value of one column, like `factor(x)` and unlike `cut(x, 3)`."""
    while isinstance(node, Call) and node.function in _RECODINGS and node.arguments:
        node = node.arguments[0][1]
    return isinstance(node, Name) or quoted_column(node) is not None


class Slopes(NamedTuple):
    """The derivatives by one column, on all the frame's rows."""

    variables: dict[str, Any]
    """By label, those of the variables that change, as `Differentiator.of` gives them."""
    offsets: dict[int | None, Any]
    """Those of the offsets that change, by the design's part; None is the design itself."""


class Scenario:
    """A frame whose columns can be changed, which changes every variable and offset that reads them."""

    def __init__(self, frame: ModelFrame, typical: ModelFrame) -> None:
        self.frame, self.spec, self.scope = frame, frame.spec, RowScope.of(frame)
        self.typical = self.scope if typical.source is frame.source else RowScope.of(typical)
        self.readers: dict[str, list[Variable]] = {}
        """The variables that read each column."""
        for label, variable in frame.spec.all_variables.items():
            for name in variable.columns if label in frame.arrays else ():
                self.readers.setdefault(name, []).append(variable)

    def _designs(self) -> list[tuple[int | None, Spec]]:
        return [(None, self.spec), *enumerate(self.spec.parts[: len(self.frame.part_offsets)])]

    def offsets(self, name: str) -> list[tuple[int | None, Node]]:
        """The offsets that read a column, each with its part."""
        return [(k, node) for k, one in self._designs() for node in one.offsets if name in names_in(node)]

    def own_factor(self, name: str) -> Variable | None:
        """The factor whose levels are a column's values, if there is one."""
        return next((one for one in self.readers.get(name, ()) if one.levels and is_recoding(one.node)), None)

    def numbers(self, name: str) -> Floats:
        """A column on all the rows; dates are in days and other times in seconds."""
        return as_numbers(self.scope.column(name))

    def typical_numbers(self, name: str) -> Floats:
        """The same for the rows of the fit, where those are at hand."""
        return as_numbers(self.typical.column(name))

    def _with_arrays(self, arrays: dict[str, Sequence[Array]]) -> Scenario:
        other = copy.copy(self)
        other.frame = copy.copy(self.frame)
        other.frame.replace_arrays({**self.frame.arrays, **arrays})
        return other

    def at_level(self, factor: Variable, level: Any) -> Scenario:
        """Every row at one level of a factor."""
        if (label := level_label(level)) not in factor.positions:
            raise LinmodError(f"{factor.label} has no level {label!r}; it has {listing(factor.levels)}")
        return self._with_arrays({factor.label: (np.full(self.frame.n, factor.positions[label], np.int32),)})

    def at_value(self, name: str, value: Any) -> Scenario:
        """Every row at one value of a column, or at one level of the factor with that label."""
        if not pd.api.types.is_scalar(value) or pd.isna(value) or value in (np.inf, -np.inf):
            raise LinmodError(f"{described(value)} is not a value that {name} can take")
        if name not in self.spec.learned.kinds:
            return self.at_level(self.spec.all_variables[name], value)
        kind, factor = self.spec.learned.kinds[name], self.own_factor(name)
        if kind == "logical" and value in (0, 1, "FALSE", "TRUE"):
            value = value in (1, "TRUE")
        if factor and len(self.readers[name]) == 1 and not self.offsets(name):
            return self.at_level(factor, value)
        if factor and kind == "number" and value in factor.positions:
            value = float(value)
        one = Scope(Columns({name: [value]}, 1), self.spec.learned, frozen=True).column(name)
        return self.with_column(name, take(one, np.zeros(self.frame.n, dtype=np.intp)))

    def raised(self, name: str, amount: float) -> Scenario:
        """Every row higher by this much in a numeric column."""
        column, values = self.scope.column(name), self.numbers(name) + amount
        return self.with_column(name, Time(values, *column[1:3]) if isinstance(column, Time) else values)

    def with_column(self, name: str, column: Column) -> Scenario:
        """The rows with these values in a column."""
        scope = self.scope.with_columns({name: column})
        other = self._with_arrays({one.label: self._read(scope, one) for one in self.readers.get(name, ())})
        other.scope, frame = scope, other.frame
        for part, node in self.offsets(name):
            with np.errstate(all="ignore"):
                change = as_numbers(scope.variable(node)) - as_numbers(self.scope.variable(node))
            self._check_defined(~np.isfinite(change), node.label)
            if part is None:
                frame.offset = frame.offset + change
            else:
                moved = (one + change if k == part else one for k, one in enumerate(frame.part_offsets))
                frame.part_offsets = tuple(moved)
        return other

    def _read(self, scope: Scope, variable: Variable) -> Sequence[Array]:
        value = scope.variable(variable.node)
        if variable.levels:
            codes = recode(as_factor(value), variable.levels).codes
            self._check_defined(
                codes < 0, variable.label, f"has none of its levels, {listing(variable.levels)},"
            )
            return (codes,)
        for array in (arrays := arrays_of(value)):
            self._check_defined(~np.isfinite(array), variable.label)
        return arrays

    def _check_defined(self, lacking: Array, label: str, problem: str = "is undefined") -> None:
        if (lacking if self.frame.rows is None else lacking[self.frame.rows]).any():
            raise LinmodError(f"{label} {problem} at the values that were asked for")

    def slopes(self, name: str, relative: bool = False) -> Slopes:
        """The derivatives by a numeric column or, if `relative`, by its logarithm. A factor is flat."""
        by = Differentiator(self.scope, name, self.typical)
        found = Slopes({}, {})

        def slope_of(node: Node) -> Any:
            slope = by.of(node)
            return slope * self.numbers(name) if relative and slope is not None else slope

        for variable in self.readers.get(name, ()):
            if not variable.levels and (slope := slope_of(variable.node)) is not None:
                found.variables[variable.label] = slope
        for part, node in self.offsets(name):
            if (slope := slope_of(node)) is not None:
                found.offsets[part] = found.offsets.get(part, 0.0) + slope
        return found
