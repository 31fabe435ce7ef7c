"""A formula evaluated on some rows, before its factors' levels are settled."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from linmod import _native
from linmod.data.arrays import read_named
from linmod.data.combinations import compact
from linmod.data.errors import MissingValueError, within
from linmod.data.frames import SMALL, Source
from linmod.data.keys import Key
from linmod.data.values import (
    Array,
    Column,
    Factor,
    Floats,
    Matrix,
    arrays_of,
    missing_in,
    recode,
    take,
)
from linmod.design.classes import as_classes, set_classes
from linmod.design.frame import ModelFrame, read_numbers
from linmod.design.groupings import GroupingFactor, Membership, find_groupings, read_variables
from linmod.design.spec import Spec
from linmod.errors import LinmodError
from linmod.formula import Formula, Name, Node, names_in
from linmod.formula.evaluation.scope import Scope

# The response and the offset array, among the variables, under labels that no variable can have.
RESPONSE, OFFSET = "~response", "~offset"


class Options(NamedTuple):
    """`build`'s options. Of the first three, text has become an expression and an array a column."""

    weights: Any = None
    offset: Any = None
    subset: Any = None
    contrasts: Any = None
    na_action: str = "omit"
    binomial: bool = False
    by: Sequence[str] | None = None
    several: bool = False
    """Whether a response of several columns is several responses."""
    free_terms: frozenset[frozenset[str]] | None = None
    """For a penalised fit, the variables of each term that is not penalised; None for any other."""
    outcomes: str | None = None
    """Either "nominal" or "ordered" where the response is classes; `binomial` is then true too."""


def weigh(formula: Formula, scope: Scope, options: Options) -> tuple[Floats | None, Column | None]:
    """The weights and a binomial response, which come first: they tell `scope` which rows to learn from."""
    weights, response = options.weights, None
    if weights is not None:
        if isinstance(weights, Node):
            try:
                weights = scope.weights(weights)
            except LinmodError as error:
                raise within("weights", error) from None
        scope.weigh(weights := read_numbers(weights, "weights"))
    if options.binomial and formula.response is not None:
        response = scope.variable(formula.response)
        if isinstance(response, Matrix):
            scope.weigh(np.logical_or.reduce([column != 0 for column in response.columns]))
    return weights, response


class Evaluation:
    """Evaluates every variable, finds the usable rows, and refuses values that cannot be fitted."""

    reason = ", and na_action is 'fail'"
    grouping_keys: Mapping[str, Key] = MappingProxyType({})
    """The variables of the grouping factors, by label."""

    def __init__(self, formula: Formula, scope: Scope, options: Options) -> None:
        self.formula, self.scope, self.options, self.source = formula, scope, options, scope.source
        self.values: dict[str, Column] = {}
        self.weights, response = weigh(formula, scope, options)
        if formula.response is not None:
            self.values[RESPONSE] = scope.variable(formula.response) if response is None else response
            if options.outcomes:
                self.values[RESPONSE] = as_classes(
                    formula.response, self.values[RESPONSE], self.source, options.outcomes
                )
        for label, node in formula.all_variables.items():
            self.values[label] = scope.variable(node)
        for node in formula.all_offsets:
            self.values[node.label] = scope.variable(node)
        if options.offset is not None:
            self.values[OFFSET] = self._option(options.offset, "offset")
        self.keep = None if options.subset is None else self._subset(options.subset)
        if formula.groupings:
            self.grouping_keys = read_variables(formula.groupings, scope)
        self.keys: dict[str, Key] | None = None
        if options.by is not None:
            self.keys = {name: self.source.key(name, "by", self.keep) for name in options.by}

    def _read(self, given: Any, what: str) -> Column:
        if not isinstance(given, Node):
            return given
        try:
            return self.scope.variable(given)
        except LinmodError as error:
            raise within(what, error) from None

    def _option(self, given: Any, what: str) -> Floats:
        return read_numbers(self._read(given, what), what)

    def _subset(self, given: Any) -> Array:
        column = self._read(given, "subset")
        if isinstance(column, Factor) and column.origin == "logical":
            return column.codes == 1
        if not isinstance(column, np.ndarray) or not np.isin(column[~np.isnan(column)], (0, 1)).all():
            raise LinmodError("subset must be TRUE or FALSE for each row")
        return column == 1

    def scan(self) -> dict[str, list[int]]:
        """Find the rows to use, and count those of positive weight at each level of each factor."""
        n, values, undefined = self.source.n, self.values, self.scope.undefined
        responses = len(y.columns) if isinstance(y := values.get(RESPONSE), Matrix) else 1
        self.small = n * (len(values) + responses) < SMALL
        is_batch = self.scope.summaries is not None
        numerics: list[Array] = []
        codes: list[Array] = []
        levels: list[int] = []
        factors: list[str] = []
        for label, value in values.items():
            if undefined and (rows := undefined.get(self._label(label))) is not None:
                value = _stand_in(value, rows)
            if isinstance(value, Factor):
                factors.append(label)
                codes.append(value.codes)
                levels.append(len(value.levels))
            elif isinstance(value, np.ndarray):
                numerics.append(value)
            # A batch's digest must cover every variable, to show that a later pass reads the same data.
            elif not (isinstance(value, Matrix) and value.is_sound) or label == RESPONSE or is_batch:
                numerics += arrays_of(value)
        for key in (self.keys or {}).values():
            if key.codes.min(initial=0) < 0:
                codes.append(key.codes)
                levels.append(len(key.levels))
        for label, key in self.grouping_keys.items():
            if key.codes.min(initial=0) < 0:  # as one level, since the rows at each of many need no counting
                missing = key.codes < 0
                codes.append(-(missing & ~undefined[label] if label in undefined else missing).view(np.int8))
                levels.append(1)
        scan = None
        if (
            responses > 1
            and self.keep is None
            and not undefined
            and (runs := _as_stored(numerics[:responses]))
        ):
            quick = _native.scan(n, [*runs, *numerics[responses:]], codes, levels)
            if quick.rows is None and quick.infinite is None:  # or else the rows at fault must be found
                scan, numerics[:responses] = quick, runs
        scan = scan or _native.scan(n, numerics, codes, levels, self.keep)
        self.rows = rows = scan.rows
        self.n_kept = n if self.keep is None else int(np.count_nonzero(self.keep))
        self.n_used = n if rows is None else len(rows)
        self.scanned = (numerics, codes, levels, self.keep, scan.digest)
        if undefined or scan.infinite is not None:
            self._refuse_unusable()
        if self.n_used < self.n_kept and self.options.na_action == "fail":
            label, missing = next((label, rows) for label, rows in self._missing() if rows.any())
            row = self.source.row_name(int(missing.argmax()))
            raise MissingValueError(f"{label} is missing in {row}", self.reason)
        positive = None if self.weights is None else self._check_weights(self.weights)
        if self.options.binomial and isinstance(counts := values.get(RESPONSE), Matrix):
            self._check_counts(counts)
            tried = np.logical_or.reduce([column > 0 for column in counts.columns])
            positive = tried if positive is None else positive & tried
        self._weighted = rows
        if positive is not None and not positive.all():
            self._weighted = np.flatnonzero(positive) if rows is None else rows[positive[rows]]
            if factors:
                scan = _native.scan(len(self._weighted), (), [one[self._weighted] for one in codes], levels)
        return dict(zip(factors, scan.counts, strict=False)) if factors else {}

    def _label(self, key: str) -> str:
        if key == RESPONSE and self.formula.response:
            return self.formula.response.label
        if key == OFFSET:
            return self.options.offset.label if isinstance(self.options.offset, Node) else "offset"
        return key

    def _first_used(self, flags: Array) -> int | None:
        found = np.flatnonzero(flags) if self.rows is None else self.rows[flags[self.rows]]
        return int(found[0]) if len(found) else None

    def _refuse_unusable(self) -> None:
        for key, value in (dict.fromkeys(self.grouping_keys, Matrix([], ())) | self.values).items():
            label = self._label(key)
            problems = [("undefined", self.scope.undefined.get(label))]
            problems += [("infinite", np.isinf(array)) for array in arrays_of(value)]
            for problem, flags in problems:
                if flags is not None and (row := self._first_used(flags)) is not None:
                    raise LinmodError(
                        f"{label} is {problem} in {self.source.row_name(row)}{self._inputs(key, row)}; "
                        "correct the value, or leave the row out with subset="
                    )

    def _inputs(self, key: str, row: int) -> str:
        """The numbers that a computed variable was given in one row."""
        node = self.formula.response if key == RESPONSE else self.formula.all_variables.get(key)
        node = node or next((offset for offset in self.formula.all_offsets if offset.label == key), None)
        if node is None or isinstance(node, Name):
            return ""
        columns = {name: self.scope.columns.get(name) for name in names_in(node)[:5]}
        shown = [
            f"{name} = {column[row]:g}" for name, column in columns.items() if isinstance(column, np.ndarray)
        ]
        return f", where {' and '.join(shown)}" if shown else ""

    def _missing(self) -> list[tuple[str, Array]]:
        """For each variable and key, the rows within the subset where it is missing."""
        flags = [(self._label(key), missing_in(value)) for key, value in self.values.items()]
        flags += [(name, key.codes < 0) for name, key in {**(self.keys or {}), **self.grouping_keys}.items()]
        return flags if self.keep is None else [(label, rows & self.keep) for label, rows in flags]

    def _check_weights(self, weights: Floats) -> Array | None:
        """Refuse weights that cannot be used, and return which are positive; None if all are."""
        if not self.n_used:
            return None
        if (least := weights.min()) >= 0 and weights.max() < np.inf:
            return None if least else weights > 0
        if (row := self._first_used(~((weights >= 0) & (weights < np.inf)))) is not None:
            name = f" ({self.options.weights.label})" if isinstance(self.options.weights, Node) else ""
            found = "missing (NaN)" if np.isnan(weights[row]) else f"{weights[row]:g}"
            raise LinmodError(
                f"weights{name} must be finite and not negative, but the weight is {found} in "
                f"{self.source.row_name(row)}; a weight of 0 leaves a row out"
            )
        return weights > 0

    def _check_counts(self, counts: Matrix) -> None:
        if (
            row := self._first_used(np.logical_or.reduce([column < 0 for column in counts.columns]))
        ) is not None:
            raise LinmodError(
                f"{self._label(RESPONSE)} holds a negative count in {self.source.row_name(row)}; "
                f"its columns are {'counts' if self.options.outcomes else 'successes and failures'}"
            )

    def count_missing(self) -> Counter[str]:
        """How many rows within the subset lack each variable."""
        return +Counter({label: int(rows.sum()) for label, rows in self._missing()})

    def weighted_rows(self) -> Array | None:
        """The usable rows that have a positive weight; None when that is every row."""
        return self._weighted

    def _keys_of(self, nodes: Sequence[Node]) -> list[Key]:
        return [self.grouping_keys[node.label] for node in nodes]

    def find_groupings(self) -> tuple[tuple[GroupingFactor, ...], tuple[Membership, ...]]:
        """The grouping factors that the rows of positive weight give, and every row's level of each."""
        return find_groupings(self.formula.groupings, self.grouping_keys, self._weighted)

    def take(self, rows: Array) -> Evaluation:
        """A copy of some usable rows that can make a frame, and holds nothing else of the data."""
        piece = copy.copy(self)
        del piece.scope, piece.scanned
        piece.values = {key: take(value, rows) for key, value in self.values.items()}
        piece.grouping_keys = {
            label: compact(Key(key.codes[rows], key.levels)) for label, key in self.grouping_keys.items()
        }
        piece.weights = take(self.weights, rows)
        piece.source, piece.rows, piece.keep, piece.small = Source(None, len(rows)), None, None, True
        piece._weighted = None
        piece.n_kept = piece.n_used = len(rows)
        return piece

    def frame(
        self, spec: Spec, response_levels: tuple[str, ...] | None, memberships: tuple[Membership, ...] = ()
    ) -> ModelFrame:
        """These rows under `spec`, matched to its factors' levels unless `memberships` has done that."""
        small, values = self.small, self.values
        arrays: dict[str, Sequence[Array]] = {}
        for label, variable in spec.all_variables.items():
            value = values[label]
            if isinstance(value, np.ndarray):
                arrays[label] = (value.copy() if small else value,)
            else:
                held = arrays_of(recode(value, variable.levels) if isinstance(value, Factor) else value)
                arrays[label] = [array.copy() for array in held] if small else held
        frame = ModelFrame(spec, self.source, arrays)
        frame.rows, frame.n_missing = self.rows, self.n_kept - self.n_used
        frame.na_action, frame.keys = self.options.na_action, self.keys
        if not small:
            frame.borrowed = self.scanned
        if self.keep is not None:
            frame.subset_rows = np.flatnonzero(self.keep)
        if self.weights is not None:
            frame.weights = self.weights.copy() if isinstance(self.options.weights, Node) else self.weights
        if spec.has_offset:
            keys = [node.label for node in self.formula.offsets] + [OFFSET] * (OFFSET in values)
            frame.offset = self._total(keys)
        if spec.parts:
            frame.part_offsets = tuple(
                self._total([node.label for node in one.offsets]) for one in spec.parts
            )
        if spec.groupings:
            frame.memberships = memberships or tuple(
                one.match(self._keys_of(one.nodes)) for one in spec.groupings
            )
        if RESPONSE in values:
            self._respond(frame, values[RESPONSE], response_levels)
        return frame

    def _total(self, keys: Sequence[str]) -> Floats | None:
        if not keys:
            return None
        with np.errstate(invalid="ignore"):
            return sum((read_numbers(self.values[key], key) for key in keys), np.zeros(self.source.n))

    def _respond(self, frame: ModelFrame, value: Column, levels: tuple[str, ...] | None) -> None:
        if frame.spec.outcomes:
            set_classes(frame, value)
        elif isinstance(value, np.ndarray):
            frame.y = value.astype(np.float64, copy=self.small)
        elif isinstance(value, Factor) and levels:
            frame.y = np.array([0.0, 1.0, np.nan]).take(recode(value, levels).codes)
            frame.response_levels = levels
        elif isinstance(value, Matrix) and len(value.columns) == 2 and self.options.binomial:
            successes, failures = (read_numbers(column, "the response") for column in value.columns)
            with np.errstate(invalid="ignore"):
                frame.trials = trials = successes + failures
                frame.y = successes / np.where(trials == 0, 1.0, trials)
                frame.weights = trials if frame.weights is None else frame.weights * trials
        elif isinstance(value, Matrix) and self.options.several:
            frame.responses = tuple(column.copy() if self.small else column for column in value.columns)
            frame.y = frame.responses[frame.spec.response_column].astype(np.float64, copy=False)
        else:
            raise LinmodError(
                f"the response {self._label(RESPONSE)} has {len(arrays_of(value))} columns; only a binomial "
                "model takes two, as cbind(successes, failures), multinom a count for each class, and "
                "a plain lm several responses"
            )


def _as_stored(columns: Sequence[Array]) -> list[Array]:
    """If these are the columns of a large matrix that is stored by rows, its values in as many runs.

    The runs are read in half the time, and will do to show that every value is finite and is not edited.
    """
    first, size = columns[0], len(columns) * len(columns[0])
    whole = first.base
    if first.flags.c_contiguous or size < SMALL or not isinstance(whole, np.ndarray):
        return []
    if whole.size != size or not whole.flags.c_contiguous:
        return []
    if not all(one.base is whole and one.dtype == whole.dtype for one in columns):
        return []
    return list(whole.reshape(len(columns), -1))


def no_rows_left(n: int, n_kept: int, missing: Counter[str]) -> LinmodError:
    """The error for data with no usable row."""
    if not n:
        return LinmodError("the data has no rows")
    if not n_kept:
        return LinmodError("no rows are left: subset keeps none")
    if not missing:
        return LinmodError("no rows are left: every weight is 0")
    detail = ", ".join(f"{label} is missing in {count:,}" for label, count in missing.most_common(4))
    return LinmodError(f"no rows are left once missing values are dropped: of {n_kept:,} rows, {detail}")


def _stand_in(value: Column, rows: Array) -> Column:
    """`value` with any value at all in `rows`, so that they are not dropped as missing."""
    if isinstance(value, Factor):
        return Factor(np.where(rows, 0, value.codes), value.levels or ("",))
    return Matrix([np.where(rows, 0.0, array) for array in arrays_of(value)], ())


def read_option(given: Any, scope: Scope, what: str) -> Any:
    """`weights=`, `offset=` or `subset=` as an expression, or as a column that later edits cannot reach."""
    source = scope.source
    if given is None or isinstance(given, Node):
        return given
    if isinstance(given, str):
        return scope.expression(given, what)
    if isinstance(given, Factor):  # a mask that an earlier build has read
        given = given.codes == 1
    if what == "subset" and (mask := _positions_as_mask(given, source.n)) is not None:
        given = mask
    column = read_named(source.aligned(given, what), what)
    if what == "subset" and isinstance(column, Factor):
        return Factor(column.codes.copy(), column.levels, column.origin)
    return read_numbers(column, what).copy()


def _positions_as_mask(given: Any, n: int) -> Array | None:
    """Row positions as a mask; None if `given` is not a list of positions."""
    if not isinstance(given, list | range | np.ndarray):
        return None
    positions = np.asarray(given)
    if positions.dtype.kind not in "iu" or positions.ndim != 1 or np.ma.is_masked(given):
        return None
    if len(positions) == n > 2 and np.isin(positions, (0, 1)).all():
        return None
    mask = np.zeros(n, dtype=bool)
    if ((positions >= 0) & (positions < n)).all():
        mask[positions] = True
    if np.count_nonzero(mask) != len(positions):
        raise LinmodError(f"subset as row positions must hold distinct numbers from 0 to {n - 1:,}")
    return mask
