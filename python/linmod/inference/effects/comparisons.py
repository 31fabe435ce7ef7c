"""What the effect of each predictor is: a slope, or the change between two of its values."""

from __future__ import annotations

import itertools
import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from linmod.data.text import listing, suggestion
from linmod.data.values import as_factor, level_label, present_levels, sort_levels
from linmod.data.values import take as take_rows
from linmod.design import Spec
from linmod.errors import LinmodError, check_option, described
from linmod.formula import Name
from linmod.inference.effects.scenario import CATEGORICAL, Scenario, is_recoding

_SETS = ("reference", "sequential", "pairwise")
MAX_CONTRASTS = 100_000


class Change(NamedTuple):
    """One value of a predictor against another."""

    term: str
    name: str
    """The column, or the label of a factor that is changed alone."""
    low: Any = None
    """None stands for each row's own value."""
    high: Any = None
    """With no `low`, what is added to that; and if that is None too, the effect is a slope."""

    @property
    def is_slope(self) -> bool:
        return self.high is None

    def label(self, sign: str) -> str:
        """As marginaleffects names a contrast."""
        if self.low is None:
            return f"{self.high:+g}"
        return f"{level_label(self.high)} {sign} {level_label(self.low)}"


class Predictors:
    """The columns that a model's `designs` read, under the names that users know them by."""

    def __init__(self, rows: Scenario, fitted: Scenario, designs: Sequence[Spec]) -> None:
        self.fitted, self.spec = fitted, rows.spec
        variables = {label: one for design in designs for label, one in design.variables.items()}
        self.shown: dict[str, str] = {}
        """The term of each column, where a fit on a matrix has named it otherwise."""
        if self.spec.matrix_columns is not None:
            names = self.spec.names[self.spec.intercept :]
            self.shown = {one.columns[0]: name for one, name in zip(variables.values(), names, strict=True)}
        self.usual: list[str] = []
        """Those whose effects are given by default."""
        self.aliases = {name: name for design in (*designs, self.spec) for name in design.data_columns}
        for name in dict.fromkeys(name for one in variables.values() for name in one.columns):
            readers = [one for one in variables.values() if name in one.columns]
            if rows.own_factor(name) or self._is_categorical(name) or not all(one.levels for one in readers):
                self.usual.append(name)
            else:  # it acts only in steps, as in cut(x, 3)
                self.usual += [one.label for one in readers if one.label not in self.usual]
        for label, one in variables.items():
            whole = is_recoding(one.node) if one.levels else isinstance(one.node, Name)
            if whole and one.columns:
                self.aliases.setdefault(label, one.columns[0])
            elif one.levels:
                self.aliases.setdefault(label, label)
        if self.shown:
            self.aliases = {term: name for name, term in self.shown.items()}

    def _is_categorical(self, name: str) -> bool:
        return self.spec.learned.kinds.get(name) in CATEGORICAL

    def resolve(self, given: Any) -> str:
        """The column, or the factor, that the user names."""
        if not isinstance(given, str) or given not in self.aliases:
            known = [self.shown.get(name, name) for name in self.usual]
            hint = suggestion(given[:200], known) if isinstance(given, str) else ""
            hint = hint or f"; it has {listing(known) or 'none'}"
            raise LinmodError(f"the model has no predictor {described(given)}{hint}")
        return self.aliases[given]

    def changes(self, variables: Any, ratio: bool) -> list[Change]:
        """The effects that `variables=` asks for."""
        if variables is None:
            wanted = dict.fromkeys(self.usual)
        elif isinstance(variables, Mapping):
            wanted = {self.resolve(name): how for name, how in variables.items()}
        else:
            listed = variables if isinstance(variables, list | tuple) else [variables]
            wanted = dict.fromkeys(
                one for name in map(self.resolve, listed) for one in self._stand_ins(name) or [name]
            )
        if not wanted:
            raise LinmodError("there is no predictor to find the effect of")
        return [
            Change(self.shown.get(name, name), name, *ends)
            for name, how in wanted.items()
            for ends in self._ends(name, how, ratio)
        ]

    def _stand_ins(self, name: str) -> list[str]:
        """The factors through which alone a numeric column acts."""
        readers = () if name in self.usual else self.fitted.readers.get(name, ())
        return [one.label for one in readers if one.label in self.usual]

    def _levels(self, name: str) -> Sequence[str] | None:
        fitted = self.fitted
        if name not in self.spec.learned.kinds:
            return self.spec.all_variables[name].levels
        if factor := fitted.own_factor(name):
            return factor.levels
        if not self._is_categorical(name):
            return None
        column = as_factor(fitted.scope.column(name))
        used = column if fitted.frame.rows is None else take_rows(column, fitted.frame.rows)
        return sort_levels(present_levels(used), column.origin)

    def _is_indicator(self, name: str) -> bool:
        column, rows = self.fitted.scope.column(name), self.fitted.frame.rows
        if not isinstance(column, np.ndarray) or column[0 if rows is None else rows[0]] not in (0, 1):
            return False
        values = column if rows is None else column[rows]
        ones = np.count_nonzero(values == 1)
        return bool(ones == np.count_nonzero(values) and 0 < ones < len(values))

    def _ends(self, name: str, how: Any, ratio: bool) -> Iterator[tuple[Any, Any]]:
        how = how.tolist() if isinstance(how, np.ndarray) else how
        if isinstance(how, list | tuple) and len(how) == 2:
            if any(end is None or not pd.api.types.is_scalar(end) for end in how):
                raise LinmodError(f"a pair of values of {name} is two single values, low and high")
            yield how[0], how[1]
        elif (levels := self._levels(name)) is not None:
            check_option(f"unless it is a pair of levels, variables[{name!r}]", how, (None, *_SETS))
            if how == "pairwise" and math.comb(len(levels), 2) > MAX_CONTRASTS:
                raise LinmodError(f"{name} has {len(levels):,} levels; the limit is {MAX_CONTRASTS:,} pairs")
            if how in ("sequential", "pairwise"):
                yield from (
                    itertools.pairwise(levels) if how == "sequential" else itertools.combinations(levels, 2)
                )
                return
            yield from ((levels[0], level) for level in levels[1:])
        elif how is None:
            yield (0, 1) if self._is_indicator(name) else (None, 1.0 if ratio else None)
        elif isinstance(how, numbers.Real) and not isinstance(how, bool) and math.isfinite(how):
            yield None, float(how)
        elif isinstance(how, str) and how == "slope" and not ratio:
            yield None, None
        else:
            slope = "" if ratio else "'slope', "
            raise LinmodError(
                f"variables[{name!r}]={described(how)} is not valid; give {slope}a number to add, "
                "or a pair of values"
            )
