"""The numeric functions of the formula language: row by row, aggregates, and constant vectors."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from functools import partial, reduce
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

import numpy as np

from linmod.data.arrays import read_array
from linmod.data.values import (
    NANOS,
    Factor,
    Matrix,
    Time,
    Value,
    as_numbers,
    as_tuple,
    is_column,
    kind_of,
    logical,
    missing_in,
    split_seconds,
    wall_clock,
)
from linmod.errors import LinmodError, described
from linmod.formula.evaluation import exact, operators, times
from linmod.formula.evaluation.builtin import builtin
from linmod.formula.evaluation.operators import column_of_numbers, flag, number, whole
from linmod.formula.evaluation.running_statistics import (
    Moments,
    Range,
    Summary,
    Sums,
    TimeRange,
    quantiles,
    whole_quantiles,
)
from linmod.formula.evaluation.times import as_time, convert_time, read_day, same_unit, time_kind, zone_of
from linmod.formula.nodes import WIDE, Call, Name, read_number

if TYPE_CHECKING:
    from linmod.formula.evaluation.context import Context

_INTEGER = re.compile(r"\s*[-+]?[0-9]{1,80}\s*")


def _special(name: str) -> Callable[..., Any]:
    def function(x: Any) -> Any:
        import scipy.special

        result = getattr(scipy.special, name)(x)
        if (np.isnan(result) & ~np.isnan(x)).any():
            np.log(-1.0)  # SciPy does not raise the floating-point flag that marks an undefined value
        return result

    return function


_UNARY: dict[str, Callable[..., Any]] = {
    "log2 np.log2": np.log2,
    "log10 np.log10": np.log10,
    "log1p np.log1p": np.log1p,
    "np.log": np.log,
    "exp np.exp": np.exp,
    "np.exp2": np.exp2,
    "expm1 np.expm1": np.expm1,
    "sqrt np.sqrt": np.sqrt,
    "np.cbrt": np.cbrt,
    "np.square": np.square,
    "np.reciprocal": np.reciprocal,
    "sign np.sign": np.sign,
    "np.radians np.deg2rad": np.radians,
    **{f"{name} np.{name}": getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"a{name} np.a{name} np.arc{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan")},
    **{f"a{name} np.a{name} np.arc{name}": getattr(np, f"arc{name}") for name in ("sinh", "cosh", "tanh")},
    "gamma": _special("gamma"),
    "lgamma": _special("gammaln"),
    "qlogis": _special("logit"),
    "plogis": _special("expit"),
    "qnorm": _special("ndtri"),
    "pnorm": _special("ndtr"),
}
_BINARY: dict[str, Callable[..., Any]] = {
    "atan2 np.atan2 np.arctan2": np.arctan2,
    "np.power np.pow": operators.power,
    "np.divide": np.divide,
    "np.hypot": np.hypot,
}
_TO_WHOLE: dict[str, Callable[..., Any]] = {
    "floor np.floor": np.floor,
    "ceiling np.ceil": np.ceil,
    "trunc np.trunc": np.trunc,
}
_OPERATORS = {"np.add": "+", "np.subtract": "-", "np.multiply": "*", "np.mod": "%%"}


def _unary(function: Callable[..., Any]) -> Callable[..., Value]:
    return lambda context, x, /: context.apply(function, x)


def _binary(function: Callable[..., Any]) -> Callable[..., Value]:
    return lambda context, x, y, /: context.apply(function, x, y)


def _to_whole(function: Callable[..., Any]) -> Callable[..., Value]:
    return lambda context, x, /: x if exact.is_wide(x) else context.apply(function, x)


def _operator(symbol: str) -> Callable[..., Value]:
    return lambda context, x, y, /: context.scope.operate(symbol, x, y, context.node)


for _name, _symbol in _OPERATORS.items():
    builtin(_name, on_constants=True)(_operator(_symbol))
for _table, _wrap in ((_UNARY, _unary), (_BINARY, _binary), (_TO_WHOLE, _to_whole)):
    for _names, _function in _table.items():
        builtin(*_names.split(), on_constants=True)(_wrap(_function))


@builtin("I", "identity", on_constants=True)
def _identity(context: Context, x: Value, /) -> Value:
    return x


@builtin("abs", "np.abs", "np.absolute", "np.fabs", on_constants=True)
def _abs(context: Context, x: Value, /) -> Value:
    return np.abs(x) if exact.is_narrow(x) else exact.redo(np.abs, (x,), context.apply(np.abs, x))


@builtin("offset")
def _offset(context: Context, x: Value, /) -> Value:
    return context.apply(np.positive, x) if not isinstance(x, np.ndarray) else x


@builtin("log", on_constants=True)
def _log(context: Context, x: Value, /, base: Value = None) -> Value:
    if base is None:
        return context.apply(np.log, x)
    exact = {2.0: np.log2, 10.0: np.log10}.get(number(base, "base"))
    return context.apply(exact or (lambda x: np.log(x) / np.log(base)), x)


@builtin("round", "np.round", "np.around", on_constants=True)
def _round(context: Context, x: Value, /, digits: Value = 0.0) -> Value:
    places = whole(digits, "digits", -300, 300)

    def rounded(x: Any) -> Any:
        # Of the two neighbours, the nearer as stored, and the even one only on a tie: 0.15 goes to 0.1.
        scale = 10.0**places
        down = np.floor(x * scale)
        below, above = down / scale, np.ceil(x * scale) / scale
        up = (above - x < x - below) | ((above - x == x - below) & (down % 2 == 1))
        return np.where(np.abs(down) < 2**53, np.where(up, above, below), x)

    result = context.apply(rounded if places else np.rint, x)
    return exact.redo(np.frompyfunc(lambda integer: round(int(integer), places), 1, 1), (x,), result)


def _extreme(function: np.ufunc) -> Callable[..., Value]:
    def pick(*numbers: Any) -> Any:
        return reduce(function, numbers)

    def extreme(context: Context, x: Value, /, *others: Value) -> Value:
        values = same_unit(x, *others)
        result = exact.select(partial(context.apply, pick), values, compares=True)
        if kind := next(filter(None, map(time_kind, values)), None):
            return times.redo(pick, values, result, kind)
        return exact.redo(pick, values, result)

    return extreme


builtin("pmin", "np.minimum", on_constants=True)(_extreme(np.minimum))
builtin("pmax", "np.maximum", on_constants=True)(_extreme(np.maximum))


@builtin("np.clip")
def _clip(context: Context, x: Value, a_min: Value, a_max: Value, /) -> Value:
    values = (x, -np.inf if a_min is None else a_min, np.inf if a_max is None else a_max)
    return exact.redo(np.clip, values, exact.select(partial(context.apply, np.clip), values, compares=True))


@builtin("is.na", "np.isnan")
def _is_na(context: Context, x: Value, /) -> Value:
    return logical(missing_in(x)) if is_column(x) else x != x


@builtin("as.numeric", "as.double")
def _as_numeric(context: Context, x: Value, /) -> Value:
    if exact.is_narrow(x) or exact.is_wide(x):
        return x
    if not isinstance(x, Factor) or kind_of(x) != "factor":
        return context.apply(np.positive, x)
    if x.origin == "text":
        numbers = np.array([*map(_read_number, x.levels), np.nan])
        if context.scope.learned.rounded or not (np.abs(numbers) >= WIDE).any():
            return numbers.take(x.codes)
        held = [int(text) if _INTEGER.fullmatch(text) else _read_number(text) for text in x.levels]
        return read_array(np.array([*held, None], dtype=object).take(x.codes))
    codes = context.level_numbers(x)
    return np.where(codes < 0, np.nan, codes + 1.0)


def _read_number(text: str) -> float:
    try:
        return math.nan if text.strip() in ("", "NA") else float(text)
    except ValueError:
        raise LinmodError(f"{described(text)} is not a number") from None


@builtin("as.integer")
def _as_integer(context: Context, x: Value, /) -> Value:
    return _to_whole(np.trunc)(context, _as_numeric(context, x))


@builtin("as.logical")
def _as_logical(context: Context, x: Value, /) -> Value:
    return operators.negate(operators.negate(x))


@builtin("as.Date")
def _as_date(context: Context, x: Value, /) -> Value:
    if isinstance(x, str):
        return read_day(x)
    if isinstance(x, Factor):
        days = np.array([*(read_day(level) for level in x.levels), np.nan]).take(x.codes)
    elif isinstance(x, Time) and x.kind != "duration":
        days = convert_time(wall_clock(x), "date").values
    else:
        days = column_of_numbers(x)
    return Time(np.floor(days), "date")


@builtin("cbind")
def _cbind(context: Context, x: Value, /, *others: Value) -> Value:
    assert isinstance(context.node, Call)
    columns: list[Any] = []
    suffixes: list[str] = []
    for (keyword, node), value in zip(context.node.arguments, (x, *others), strict=True):
        if isinstance(value, Matrix):
            columns += value.columns
            suffixes += value.suffixes
        else:
            columns.append(column_of_numbers(value) if is_column(value) else context.constant_column(value))
            suffixes.append(keyword or (node.name if isinstance(node, Name) else ""))
    return Matrix(columns, tuple(suffixes if any(suffixes) else map(str, range(1, len(columns) + 1))))


@builtin("c", "[", on_constants=True)
def _combine(context: Context, /, *values: Value) -> Value:
    return tuple(entry for value in values for entry in as_tuple(value) if entry is not None)


@builtin("seq", on_constants=True)
def _seq(context: Context, from_: Value, to: Value, by: Value = None, length_out: Value = None) -> Value:
    if length_out is not None and by is None:
        start, stop = number(from_, "from"), number(to, "to")
        return tuple(
            np.linspace(start, stop, whole(length_out, "length.out", 1, operators.MAX_SEQUENCE)).tolist()
        )
    return operators.sequence(from_, to, by)


# Aggregates leave out missing values whatever na.rm says: R's NA would only drop every row.


def _moments(context: Context, x: Value) -> list[Any]:
    return context.learn(lambda: Moments.of(column_of_numbers(context.weighted(x))))


def _deviation(moments: list[Any], ddof: float = 1.0) -> float:
    n, _, norm = moments
    if n <= ddof:
        raise LinmodError("a standard deviation needs more values than there are")
    return float(norm / math.sqrt(n - ddof))


@builtin("mean", "np.mean", "np.nanmean")
def _mean(context: Context, x: Value, /, *, na_rm: Value = True) -> Value:
    return as_time(_moments(context, x)[1], time_kind(x), zone_of(x))


@builtin("sd")
def _sd(context: Context, x: Value, /, na_rm: Value = True) -> Value:
    return _deviation(_moments(context, x))


@builtin("var")
def _var(context: Context, x: Value, /, *, na_rm: Value = True) -> Value:
    return float(np.square(_sd(context, x)))


@builtin("np.std", "np.nanstd")
def _std(context: Context, x: Value, /, *, ddof: Value = 0.0) -> Value:
    return _deviation(_moments(context, x), number(ddof, "ddof"))


@builtin("np.var")
def _population_var(context: Context, x: Value, /, *, ddof: Value = 0.0) -> Value:
    return float(np.square(_std(context, x, ddof=ddof)))


@builtin("sum", "np.sum")
def _sum(context: Context, x: Value, /, *, na_rm: Value = True) -> Value:
    return context.learn(lambda: Sums.of(column_of_numbers(context.weighted(x))))[0]


@builtin("range")
def _range(context: Context, x: Value, /, *, na_rm: Value = True) -> Value:
    def summarise() -> Summary:
        numbers = column_of_numbers(rows := context.weighted(x))
        if isinstance(rows, Time) and rows.nanos is not None:
            return TimeRange.of(rows)
        return Range(*exact.extremes(rows)) if exact.is_wide(rows) else Range.of(numbers)

    return _like(x, context.learn(summarise), 2)


def _like(x: Value, learned: list[Any], count: int) -> tuple[Value, ...]:
    """The first `count` learned numbers as values of the column `x`. Any others are their nanoseconds."""
    pairs = zip_longest(learned[:count], learned[count:])
    return tuple(as_time(number, time_kind(x), zone_of(x), nanos) for number, nanos in pairs)


@builtin("min", "np.min")
def _min(context: Context, x: Value, /, *, na_rm: Value = True) -> Value:
    return _range(context, x)[0]


@builtin("max", "np.max")
def _max(context: Context, x: Value, /, *, na_rm: Value = True) -> Value:
    return _range(context, x)[1]


@builtin("quantile", "np.quantile")
def _quantile(
    context: Context, x: Value, /, probs: Value = (0, 0.25, 0.5, 0.75, 1), na_rm: Value = True
) -> Value:
    probabilities = as_numbers(as_tuple(probs))
    if not len(probabilities) or not ((probabilities >= 0) & (probabilities <= 1)).all():
        raise LinmodError("probs must lie between 0 and 1")

    def compute() -> list[Any]:
        numbers = column_of_numbers(rows := context.weighted(x))
        held = ~np.isnan(numbers)
        if exact.is_wide(rows):
            return [*map(read_number, whole_quantiles(exact.integers(rows, held, np.int64), probabilities))]
        if not isinstance(rows, Time) or rows.nanos is None:
            return quantiles(numbers, probabilities)
        ticks = whole_quantiles(
            split_seconds(rows)[held], probabilities, lambda time: int(time.real) * NANOS + int(time.imag)
        )
        return [one / NANOS for one in ticks] + [float(one % NANOS) for one in ticks]

    result = _like(x, context.learn_whole(compute), len(probabilities))
    return result[0] if len(result) == 1 else result


@builtin("median", "np.median")
def _median(context: Context, x: Value, /, na_rm: Value = True) -> Value:
    return _quantile(context, x, 0.5)


def _rescale(context: Context, x: Value, centre: float, spread: float) -> Value:
    if not spread:
        raise LinmodError("a constant column cannot be scaled")
    return (column_of_numbers(x) - centre) / spread


@builtin("scale")
def _scale(context: Context, x: Value, /, center: Value = True, scale: Value = True) -> Value:
    n, mean, norm = _moments(context, x) if center is True or scale is True else (0, 0.0, 0.0)
    centre = mean if center is True else number(center, "center")
    if scale is True:  # the root mean square about the centre, as R takes it
        spread = _deviation([n, centre, math.hypot(norm, math.sqrt(n) * (mean - centre))])
    else:
        spread = 1.0 if scale is False else number(scale, "scale")
    return _rescale(context, x, centre, spread)


@builtin("center")
def _center(context: Context, x: Value, /) -> Value:
    return _scale(context, x, scale=False)


@builtin("standardize")
def _standardize(
    context: Context, x: Value, /, center: Value = True, rescale: Value = True, ddof: Value = 0.0
) -> Value:
    moments = _moments(context, x)
    spread = _deviation(moments, number(ddof, "ddof")) if flag(rescale, "rescale") else 1.0
    return _rescale(context, x, moments[1] if flag(center, "center") else 0.0, spread)
