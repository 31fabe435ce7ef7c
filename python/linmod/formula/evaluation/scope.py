"""Evaluating a formula's expressions on data: names, operators and calls."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from linmod.data.arrays import read_array, read_named
from linmod.data.contrasts import Choice
from linmod.data.errors import within
from linmod.data.frames import Source, check_length
from linmod.data.memory import memory_limit
from linmod.data.values import (
    Array,
    Column,
    Factor,
    Matrix,
    Time,
    Value,
    as_numbers,
    is_column,
    missing_in,
    take,
    type_of,
    zone_name,
)
from linmod.errors import LinmodError, MemoryLimitError, described
from linmod.formula.evaluation import bases, exact, factors, functions, operators, times  # noqa: F401 (they fill BUILTINS)
from linmod.formula.evaluation.builtin import BUILTINS, unknown_function
from linmod.formula.evaluation.context import Context, check_seen
from linmod.formula.evaluation.conversions import call_supplied, conform, is_row_wise, read_constant
from linmod.formula.evaluation.learned import Learned
from linmod.formula.evaluation.running_statistics import Summary
from linmod.formula.nodes import SYNONYMS, Call, Chain, Literal, Name, Node, Unary, quoted_column
from linmod.formula.parser import parse_expression

CONSTANTS: dict[str, Value] = {
    **dict.fromkeys(["TRUE", "T", "True"], True),
    **dict.fromkeys(["FALSE", "F", "False"], False),
    **dict.fromkeys(["NULL", "None"], None),
    **dict.fromkeys(["NA", "NaN", "NA_real_", "NA_integer_", "NA_character_", "np.nan"], np.nan),
    **dict.fromkeys(["Inf", "np.inf"], np.inf),
    **dict.fromkeys(["pi", "np.pi"], np.pi),
    "np.e": np.e,
}
# Functions that pass a number on as it is stored, or name a level after it.
_BY_LABEL = frozenset(
    [
        "I",
        "identity",
        "factor",
        "as.factor",
        "ordered",
        "as.ordered",
        "droplevels",
        "as.character",
        "addNA",
        "relevel",
        "interaction",
        "C",
    ]
)


class Scope:
    """Evaluates expressions on one source: learning as it goes, or, when `frozen`, replaying `learned`.

    With `summaries`, the source is one batch of many. What is not yet learned is then summarised into that
    dict by the call's label, and `Pending` is raised.
    """

    def __init__(
        self,
        source: Source,
        learned: Learned,
        env: Mapping[str, Any] | None = None,
        frozen: bool = False,
        summaries: dict[str, Summary] | None = None,
    ) -> None:
        self.source, self.learned, self.env = source, learned, env or {}
        self.frozen, self.summaries = frozen, summaries
        self.columns: dict[str, Column] = {}
        # By a variable's label, the rows where it is missing because it is undefined, as log(-1) is.
        self.undefined: dict[str, Array] = {}
        self.unseen = "raise"
        self._invalid: Array | None = None
        self._flagged = False
        # How many columns the bases so far have made.
        self.expanded = 0
        # The factors of new data that the variable being evaluated has cut down to some given levels.
        self.restricted: list[tuple[Factor, tuple[str, ...]]] = []
        # Columns whose zeros mark rows that have no weight, from which nothing is learned.
        self._weights: list[Array] = []
        # What goes before a call's label in `learned.state`.
        self.prefix = ""

    def expression(self, text: str, what: str) -> Node:
        """The text of `weights=`, `offset=` or `subset=`: a column's name, or else an expression."""
        if self.source.raw(text) is not None:
            return Name(text)
        try:
            return parse_expression(text)
        except LinmodError as error:
            raise LinmodError(
                f"{what}={described(text)} is neither a column nor an expression; {error}"
            ) from None

    def weights(self, node: Node) -> Column:
        """The value of `weights=`. It learns from every row, and so apart from the same call in a term."""
        self.prefix = "~weights "
        try:
            return self.variable(node)
        finally:
            self.prefix = ""

    def weigh(self, weights: Array) -> None:
        """From now on, learn nothing from the rows where `weights` is 0."""
        self._weights.append(weights)

    def weighted(self, value: Value) -> Value:
        """The rows of a column that have any weight; `value` itself if all do."""
        if not self._weights:
            return value
        kept = np.logical_and.reduce([weights != 0 for weights in self._weights])
        # Whole data with no weight at all is refused later, for that reason.
        return value if kept.all() or (self.summaries is None and not kept.any()) else take(value, kept)

    def variable(self, node: Node) -> Column:
        """The value of a whole variable: numbers, a factor or a matrix."""
        value = self.column(node.name) if isinstance(node, Name) else None
        if value is None:
            value = self._computed(node)
        if isinstance(value, np.ndarray):
            return value.astype(np.float32) if value.dtype.char == "e" else value  # the engine has no float16
        if isinstance(value, Matrix) and len(value.columns) == 1:
            return value.columns[0]
        if isinstance(value, Time) or (isinstance(value, Factor) and value.origin == "integer"):
            return as_numbers(value)
        return value

    def _computed(self, node: Node) -> Column:
        self._invalid, self.restricted = None, []
        try:
            with np.errstate(all="ignore", invalid="call", call=self._flag):
                value = self.evaluate(node)
            if isinstance(value, float | int) and isinstance(node, Call) and node.function == "offset":
                value = np.full(self.source.n, float(value))
            if not is_column(value):
                raise LinmodError("it is a constant, but a variable needs a value for each row")
        except LinmodError as error:
            if isinstance(node, Name) and not self.source.names().count(node.name) + (node.name in CONSTANTS):
                raise
            raise within(f"in {node.label[:200]}", error) from error.__cause__
        except MemoryError:
            raise MemoryLimitError(
                f"in {node.label[:200]}: there is not enough memory left for its {self.source.n:,} rows; "
                f"the limit here is {memory_limit() / 1e9:,.1f} GB"
            ) from None
        if self._invalid is not None and (rows := self._invalid & missing_in(value)).any():
            self.undefined[node.label] = rows
        for factor, levels in self.restricted:  # unless the rest of the expression made use of such a row
            check_seen(take(factor, missing_in(value)), levels, node.label)
        return value

    def _flag(self, *_: Any) -> None:
        self._flagged = True

    def column(self, name: str) -> Column | None:
        """A column of the data, of the type it had in the fit; None if `name` is not a column."""
        if name in self.columns:
            return self.columns[name]
        kinds = self.learned.kinds
        if self.frozen and name not in kinds:
            return None
        column = self.source.column(name)
        if column is None:
            if self.frozen:
                raise self.source.unknown(name)
            return None
        kind = type_of(column)
        if kinds.setdefault(name, kind) != kind:
            column = conform(column, kinds[name], name)
        if kind == "datetime" and isinstance(column, Time):
            column = self._in_fitted_zone(column, name)
        if self.learned.rounded and isinstance(column, Time):
            column = column._replace(nanos=None)
        self.columns[name] = column
        return column

    def _in_fitted_zone(self, column: Time, name: str) -> Time:
        """The same instants in the zone of the fit, so that a day means in new data what it did there."""
        if self.frozen:
            return column._replace(zone=self.learned.zones.get(name))
        if column.zone is not None:
            self.learned.zones[name] = zone_name(column.zone)
        return column

    def _name(self, name: str, option: bool) -> Value:
        """Columns come before `env` as in R, except in a function's option, as the k of poly(x, k)."""
        constants = self.learned.constants
        known = name in constants or name in self.env or name in CONSTANTS
        if not (option and known) and (column := self.column(name)) is not None:
            return column
        if name in constants:
            return constants[name]
        if name in self.env:
            value = self.env[name]
            if option or isinstance(value, str) or not hasattr(value, "__len__") or np.ndim(value) == 0:
                return constants.setdefault(name, read_constant(value, name))
            what = f"{name!r} from env"
            if self.summaries is not None:
                raise LinmodError(f"{what} is an array, which cannot be matched to data read in batches")
            column = read_named(self.source.aligned(value, what), what)
            self.columns[name] = self._in_fitted_zone(column, name) if isinstance(column, Time) else column
            self.learned.kinds[name] = type_of(column)
            return column
        if name in CONSTANTS:
            return CONSTANTS[name]
        raise self.source.unknown(name, [key for key in self.env if isinstance(key, str)])

    def evaluate(self, node: Node, option: bool = False) -> Value:
        """The value of any expression. An `option` is a function's setting rather than its data."""
        if isinstance(node, Name):
            return self._name(node.name, option)
        if isinstance(node, Literal):
            return node.value
        if isinstance(node, Call):
            return self._call(node, option)
        if isinstance(node, Unary):
            value = self.evaluate(node.operand, option)
            if node.operator == "!":
                return operators.negate(value)
            if node.operator != "-":
                return value
            value = exact.as_float64(value) if self.learned.rounded else value
            if exact.is_narrow(value):
                return -value
            return exact.redo(np.negative, (value,), self.apply(np.negative, value))
        if not isinstance(node, Chain):
            raise LinmodError("'.' stands for other columns only as a term on the right of a formula")
        value = self.evaluate(node.first, option)
        for operator, operand in node.rest:
            right = self.evaluate(operand, option or operator == "%in%")
            value = self.operate(SYNONYMS.get(operator, operator), value, right, node)
        return value

    def operate(self, operator: str, left: Value, right: Value, node: Node) -> Value:
        """A binary operator of the expression `node`."""
        if self.learned.rounded:
            left, right = exact.as_float64(left), exact.as_float64(right)
        if operator in operators.ARITHMETIC:
            left, right = times.same_unit(left, right)
            result = self.apply(operators.ARITHMETIC[operator], left, right)
            if (kind := times.kind_after(operator, left, right)) is not None:
                return times.redo(operators.ARITHMETIC[operator], (left, right), result, kind)
            return result if self.learned.rounded else exact.arithmetic(operator, left, right, result)
        if operator in operators.COMPARISONS:
            return operators.compare(operator, left, right, Context(self, node).known_levels)
        if operator == "%in%":
            return operators.is_in(left, right)
        if operator == ":":
            return operators.sequence(left, right)
        return operators.connect(operator, left, right)

    def apply(self, function: Callable[..., Any], *values: Value) -> Value:
        """A function of numbers, row by row, noting the rows where it is undefined."""
        arguments = operators.operands(values)
        self._flagged = False
        result = function(*arguments)
        if not any(map(is_column, values)):
            if self._flagged:
                raise LinmodError("a constant in it is undefined")
            return operators.as_constant(np.asarray(result))
        self._note_undefined(result, arguments)
        return result

    def _note_undefined(self, result: Array, arguments: list[Any]) -> None:
        if self._flagged:
            rows = np.isnan(result)
            for argument in arguments:
                rows &= ~np.isnan(argument)
            self._invalid = rows if self._invalid is None else self._invalid | rows

    def _call(self, node: Call, option: bool, contrast: bool = False) -> Value:
        name, supplied = node.function, self.learned.functions
        if name in supplied or callable(self.env.get(name)):
            return self._call_supplied(node, supplied.setdefault(name, self.env.get(name)))
        if (quoted := quoted_column(node)) is not None:
            return self._name(quoted, False)
        builtin = BUILTINS.get(name.replace("numpy.", "np.", 1))
        if builtin is None:
            raise unknown_function(name)
        data, options = builtin.bind(node)
        values = [self.evaluate(argument, option and builtin.on_constants) for argument in data]
        settings = {key: self._option(key, argument) for key, argument in options.items()}
        if self.learned.rounded:
            settings = {key: exact.as_float64(value) for key, value in settings.items()}
            if name not in _BY_LABEL:
                values = list(map(exact.as_float64, values))
        if values and isinstance(values[0], Time):  # breaks, knots and centres are in the column's unit
            kind, zone = values[0].kind, values[0].zone
            settings = {key: times.convert_time(value, kind, zone) for key, value in settings.items()}
        value = builtin.function(Context(self, node), *values, **settings)
        if isinstance(value, Choice) and not contrast:
            raise LinmodError(f"{node.label} is a contrast, which belongs in C()")
        return value

    def _option(self, key: str, node: Node) -> Value:
        if key == "contr" and isinstance(node, Name):
            if hasattr(self.env.get(node.name), "__len__"):
                raise LinmodError(
                    f"give the contrast {node.name!r} as contrasts={{factor: {node.name}}}, not through env"
                )
            return node.name  # as in C(g, sum)
        value = (
            self._call(node, True, key == "contr") if isinstance(node, Call) else self.evaluate(node, True)
        )
        if is_column(value):
            raise LinmodError(f"{key} must be a constant, not the column {node.label}")
        return value

    def _call_supplied(self, node: Call, function: Callable[..., Any] | None) -> Value:
        name = node.function
        if function is None:
            raise LinmodError(
                f"the function {name!r} came from env= and is not saved with a model; "
                f"supply it again with load(path, env={{{name!r}: ...}})"
            )
        values = [self._argument(argument) for _, argument in node.arguments]
        if self.source.n == 0 and any(map(is_column, values)) and not self.frozen:
            return np.empty(0)  # many functions fail on no rows, and it takes rows to know what they give
        self._flagged = False
        result = call_supplied(function, node, values)
        if not any(map(is_column, values)):
            return read_constant(result, name)
        if isinstance(result, str) or np.ndim(result) == 0:
            # An aggregate: frozen like mean(x), since new rows would give another value.
            def aggregate() -> list[Any]:
                rows = list(map(self.weighted, values))
                same = all(some is every for some, every in zip(rows, values, strict=True))
                return [read_constant(result if same else call_supplied(function, node, rows), name)]

            return Context(self, node).learn_whole(aggregate)[0]
        column = check_length(read_array(result), self.source.n)
        if isinstance(column, np.ndarray):
            self._note_undefined(column, [value for value in values if isinstance(value, np.ndarray)])
        if not self.frozen and not is_row_wise(function, node, values, column):
            self.learned.entangled.add(node.label)
        if node.label in self.learned.entangled and (self.frozen or self.summaries is not None):
            raise LinmodError(
                f"what {name} gives for a row depends on the other rows, so it cannot be repeated on new "
                f"rows or in batches; pass it what it needs, as in {name}(x, mean(x))"
            )
        return column

    def _argument(self, node: Node) -> Value:
        """An argument of the user's function; an array from `env` is data if it has the data's length."""
        held = self.env.get(node.name) if isinstance(node, Name) else None
        n = self.source.n if self.summaries is None else None
        short = hasattr(held, "__len__") and np.ndim(held) == 1 and len(held) != n  # type: ignore[arg-type]
        return self.evaluate(node, option=short)
