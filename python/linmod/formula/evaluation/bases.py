"""Polynomial and spline bases. What they learn is frozen, so new rows get the same functions of x."""

from __future__ import annotations

import itertools
import math
from functools import partial, reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from linmod import _native
from linmod.data.values import Floats, Matrix, Value, as_numbers, as_tuple, is_column
from linmod.errors import LinmodError, warn
from linmod.formula.evaluation.builtin import builtin
from linmod.formula.evaluation.exact import as_stored
from linmod.formula.evaluation.operators import column_of_numbers, flag, power, whole
from linmod.formula.evaluation.running_statistics import Moments, Range, Sums, quantiles

if TYPE_CHECKING:
    from linmod.formula.evaluation.context import Context

MAX_DEGREE = 100
MAX_BASIS = 2000


def _numbered(columns: Any, is_sound: bool = False) -> Matrix:
    return Matrix(list(columns), tuple(str(j + 1) for j in range(len(columns))), is_sound)


def _moments(context: Context, u: Floats, q: Floats) -> Sums:
    return Sums.of(context.weighted(q * q), context.weighted(u * q * q))


def _orthogonal(context: Context, x: Floats, degree: int) -> list[Floats]:
    """Polynomials of unit length over the rows of the fit, by the three-term recurrence."""
    n, mean, norm = context.learn(lambda: Moments.of(context.weighted(x)))
    if not norm:
        raise LinmodError("the column is constant")
    u = (x - mean) / norm
    columns: list[Any] = [n**-0.5, u]
    length = n**-0.5
    shift = context.learn(lambda: Sums.of(context.weighted(u * u * u)))[0] if degree > 1 else 0.0
    for _ in range(1, degree):
        following = (u - shift) * columns[-1] - length * columns[-2]
        squares, moment = context.learn(partial(_moments, context, u, following))
        length = math.sqrt(squares)
        if length * math.sqrt(n) < 1e-9:
            raise LinmodError(f"the degree must be less than the number of distinct values, {len(columns)}")
        shift = moment / squares
        columns.append(following / length)
    return columns[1:]


@builtin("poly", "polym")
def _poly(context: Context, x: Value, /, *others: Value, degree: Value = 1.0, raw: Value = False) -> Matrix:
    if others and not is_column(others[-1]):
        *rest, degree = others
        others = tuple(rest)
    inputs = [
        one for value in (x, *others) for one in (value.columns if isinstance(value, Matrix) else [value])
    ]
    top = whole(degree, "the degree", 1, MAX_DEGREE)
    if (count := math.comb(top + len(inputs), top)) > MAX_BASIS or (top + 1) ** len(inputs) > 10**6:
        raise LinmodError(f"it would have too many columns; the limit is {MAX_BASIS:,}")
    context.reserve(count - 1)
    bases = [
        [column, *(power(column, float(k)) for k in range(2, top + 1))]
        if flag(raw, "raw")
        else _orthogonal(context, column, top)
        for column in map(column_of_numbers, inputs)
    ]
    if len(inputs) == 1:
        return _numbered(bases[0])
    grid = [ks[::-1] for ks in itertools.product(range(top + 1), repeat=len(bases)) if 0 < sum(ks) <= top]
    return Matrix(
        [reduce(np.multiply, [basis[k - 1] for basis, k in zip(bases, ks, strict=True) if k]) for ks in grid],
        tuple(".".join(map(str, ks)) for ks in grid),
    )


def _knots(
    context: Context, x: Floats, df: Value, knots: Value, boundary: Value, fixed: int
) -> tuple[Floats, Floats]:
    """The interior and the boundary knots of a spline that has `fixed` columns with no interior knot."""
    x = context.weighted(x)
    ends = np.sort(context.learn(lambda: Range.of(x)) if boundary is None else as_numbers(as_tuple(boundary)))
    if len(ends) != 2 or not np.isfinite(ends).all() or ends[0] == ends[1]:
        raise LinmodError("a spline needs two distinct boundary knots, and so a column that is not constant")
    if knots is not None:
        inner = np.sort(as_numbers(as_tuple(knots)))
        if len(inner) > MAX_BASIS or not ((inner >= ends[0]) & (inner <= ends[1])).all():
            raise LinmodError(f"there may be {MAX_BASIS:,} knots, all from {ends[0]:g} to {ends[1]:g}")
        return inner, ends
    count = 0 if df is None else whole(df, "df", fixed, MAX_BASIS) - fixed
    if not count:
        return np.empty(0), ends
    probabilities = np.linspace(0, 1, count + 2)[1:-1]
    within = x if boundary is None else x[(x >= ends[0]) & (x <= ends[1])]
    inner = np.array(context.learn_whole(lambda: quantiles(within, probabilities)))
    # Tied data can put a quantile on a boundary; like R, move it an eighth of the way to the next knot.
    for end, nearest in zip(ends, (np.min, np.max), strict=True):
        if (tied := inner == end).all():
            raise LinmodError(f"every quantile of the column is {end:g}; give knots= or a smaller df")
        inner[tied] += (nearest(inner[~tied]) - end) / 8
    return inner, ends


def _all_knots(inner: Floats, ends: Floats, degree: int) -> Floats:
    return np.concatenate([np.full(degree + 1, ends[0]), inner, np.full(degree + 1, ends[1])])


def _splines(x: Floats, knots: Floats, degree: int, mix: Floats) -> tuple[Floats, bool]:
    """A row for each combination of the B-splines in the columns of `mix`, and whether they are sound."""
    return _native.splines(x, knots.tolist(), degree, mix)


def _derivative(knots: Floats, degree: int, mix: Floats) -> tuple[Floats, int, Floats]:
    """The same three for the combinations' derivatives, which are splines of one degree less."""
    widths = (knots[degree + 1 : -1] - knots[1 : -degree - 1])[:, None]
    return knots[1:-1], degree - 1, degree * np.diff(mix, axis=0) / np.where(widths > 0, widths, np.inf)


def _warn_beyond(context: Context, x: Floats, *boundaries: Floats) -> None:
    """Warn of new rows outside the boundary knots, as they were learned and as the column would hold them."""
    low, high = np.min(boundaries), np.max(boundaries)
    if len(rows := np.flatnonzero(((x < low) | (x > high)) & np.isfinite(x))):
        warn(
            f"{context.node.label} is beyond its boundary knots in {context.scope.source.row_names(rows)}, "
            "where the spline is an extrapolated polynomial and may be ill-conditioned; ns() is linear there"
        )


@builtin("bs")
def _bs(
    context: Context,
    x: Value,
    /,
    df: Value = None,
    knots: Value = None,
    degree: Value = 3.0,
    intercept: Value = False,
    boundary_knots: Value = None,
    *,
    include_intercept: Value = False,
) -> Matrix:
    column, x, degree = x, column_of_numbers(x), whole(degree, "degree", 1, 20)
    intercept = flag(intercept, "intercept") or flag(include_intercept, "include_intercept")
    inner, ends = _knots(context, x, df, knots, boundary_knots, degree + intercept)
    context.reserve(len(inner) + degree + intercept)
    if context.scope.frozen:
        _warn_beyond(context, x, ends, as_stored(ends, column))
    chosen = np.eye(len(inner) + degree + 1)[:, 0 if intercept else 1 :]
    return _numbered(*_splines(x, _all_knots(inner, ends, degree), degree, chosen))


@builtin("ns")
def _ns(
    context: Context,
    x: Value,
    /,
    df: Value = None,
    knots: Value = None,
    intercept: Value = False,
    boundary_knots: Value = None,
) -> Matrix:
    x, intercept = column_of_numbers(x), flag(intercept, "intercept")
    inner, ends = _knots(context, x, df, knots, boundary_knots, 1 + intercept)
    context.reserve(len(inner) + 1 + intercept)
    # The natural splines are the cubic ones with no curvature at either end; beyond, they are straight.
    every, chosen = _all_knots(inner, ends, 3), np.eye(len(inner) + 4)[:, 0 if intercept else 1 :]
    curvature = _splines(ends, *_derivative(*_derivative(every, 3, chosen)))[0]
    mix = chosen @ np.linalg.qr(curvature + 0.0, mode="complete")[0][:, 2:]
    basis, is_sound = _splines(x, every, 3, mix)
    for end, past in () if is_sound else zip(ends[:, None], (np.less, np.greater), strict=True):
        if len(beyond := np.flatnonzero(past(x, end[0]) & np.isfinite(x))):
            slope = _splines(end, *_derivative(every, 3, mix))[0]
            basis[:, beyond] = _splines(end, every, 3, mix)[0] + slope * (x[beyond] - end)
    return _numbered(basis, is_sound)
