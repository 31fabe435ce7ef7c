"""The functions of the formula language that make or rearrange factors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from linmod.data.contrasts import Choice, choose
from linmod.data.text import listing
from linmod.data.values import (
    Factor,
    Time,
    Value,
    as_factor,
    as_numbers,
    as_tuple,
    is_column,
    kind_of,
    level_label,
    logical,
    make_factor,
    present_levels,
    recode,
)
from linmod.errors import LinmodError
from linmod.formula.evaluation import exact, operators, times
from linmod.formula.evaluation.builtin import builtin
from linmod.formula.evaluation.operators import column_of_numbers, flag, whole
from linmod.formula.evaluation.running_statistics import MAX_LEVELS, Range
from linmod.formula.evaluation.times import same_unit, time_kind

if TYPE_CHECKING:
    from linmod.formula.evaluation.context import Context


def _labels(values: Value) -> list[str]:
    return [level_label(value) for value in as_tuple(values) if value == value]


def _rename(factor: Factor, labels: Value) -> Factor:
    names, k = _labels(labels), len(factor.levels)
    if len(names) == 1 < k:
        names = [f"{names[0]}{j + 1}" for j in range(k)]
    if len(names) != k:
        raise LinmodError(f"there are {len(names)} labels for the {k} levels {listing(factor.levels)}")
    return make_factor(factor.codes, names, "category", factor.ordered)


@builtin("factor")
def _factor(
    context: Context, x: Value, /, levels: Value = None, labels: Value = None, *, ordered: Value = None
) -> Factor:
    factor = as_factor(x)
    if levels is not None:
        if exact.is_narrow(x):  # each as the column would hold it, and so would name it
            levels = tuple(x.dtype.type(one) if type(one) is float else one for one in as_tuple(levels))
        wanted = _labels(levels)
        if len(set(wanted)) < len(wanted):
            raise LinmodError(f"the levels {listing(wanted)} repeat")
        factor = replace(context.restrict(factor, wanted), origin="category")
    elif labels is not None:
        factor = context.known_levels(replace(factor, trim=True))
    else:
        factor = replace(factor, trim=True)
    if labels is not None:
        factor = _rename(factor, labels)
    return replace(
        factor, ordered=factor.ordered if ordered is None else flag(ordered, "ordered"), contrast=None
    )


@builtin("ordered", "as.ordered")
def _ordered(context: Context, x: Value, /, levels: Value = None, labels: Value = None) -> Factor:
    return _factor(context, x, levels, labels, ordered=True)


@builtin("as.factor")
def _as_factor(context: Context, x: Value, /) -> Factor:
    return as_factor(x)


@builtin("droplevels")
def _droplevels(context: Context, x: Value, /) -> Factor:
    return _factor(context, x)


@builtin("as.character")
def _as_character(context: Context, x: Value, /) -> Factor:
    factor = as_factor(x)
    return make_factor(factor.codes, factor.levels, "text")


@builtin("addNA")
def _add_na(context: Context, x: Value, /) -> Factor:
    factor = context.fitted_levels(as_factor(x))[0]
    if "NA" in factor.levels:
        raise LinmodError("it already has a level named 'NA'")
    codes = np.where(factor.codes < 0, len(factor.levels), factor.codes.astype(np.int32))
    return Factor(codes, (*factor.levels, "NA"), "category", factor.ordered)


@builtin("relevel")
def _relevel(context: Context, x: Value, /, ref: Value) -> Factor:
    factor, known = context.fitted_levels(as_factor(x))
    levels = factor.levels[:known]
    if factor.ordered:
        raise LinmodError("an ordered factor has no reference level")
    if isinstance(ref, float):
        # R reads a number as a position, which is seldom what relevel(factor(cyl), 6) means.
        by_position = levels[int(ref) - 1] if ref.is_integer() and 1 <= ref <= known else None
        if by_position is not None and level_label(ref) in levels and by_position != level_label(ref):
            raise LinmodError(
                f"ref = {ref:g} could be a level or a position; write {level_label(ref)!r} or {by_position!r}"
            )
        ref = ref if by_position is None else by_position
    if (first := level_label(ref)) not in levels:
        raise LinmodError(f"there is no level {first!r}; the levels are {listing(levels)}")
    return replace(recode(factor, dict.fromkeys([first, *factor.levels])), origin="category")


@builtin("interaction")
def _interaction(
    context: Context,
    x: Value,
    /,
    *others: Value,
    drop: Value = True,
    sep: Value = ".",
    lex_order: Value = False,
) -> Factor:
    factors = [context.fitted_levels(as_factor(value))[0] for value in (x, *others)]
    if math.prod(len(factor.levels) for factor in factors) > MAX_LEVELS:
        raise LinmodError(f"it has more than {MAX_LEVELS:,} combinations of levels")
    codes, labels = factors[0].codes.astype(np.int32), list(factors[0].levels)
    for factor in factors[1:]:
        more, missing = factor.codes.astype(np.int32), (codes < 0) | (factor.codes < 0)
        if flag(lex_order, "lex.order"):
            codes = codes * len(factor.levels) + more
            labels = [f"{a}{sep}{b}" for a in labels for b in factor.levels]
        else:
            codes = codes + more * len(labels)
            labels = [f"{a}{sep}{b}" for b in factor.levels for a in labels]
        codes[missing] = -1
    if len(set(labels)) < len(labels):
        raise LinmodError(
            f"joined by {sep!r}, two combinations of levels get the same name; choose another sep="
        )
    return Factor(codes, tuple(labels))


def _interval_labels(breaks: Sequence[float], right: bool, include_lowest: bool, digits: int) -> list[str]:
    for precision in range(digits, max(digits, 12) + 1):
        ends = [f"{end + 0.0:.{precision}g}".replace("inf", "Inf") for end in breaks]
        if len(set(ends)) == len(ends):
            break
    else:
        return [f"Range_{j}" for j in range(1, len(breaks))]
    labels = [f"({a},{b}]" if right else f"[{a},{b})" for a, b in pairwise(ends)]
    if include_lowest and right:
        labels[0] = "[" + labels[0][1:]
    elif include_lowest:
        labels[-1] = labels[-1][:-1] + "]"
    return labels


@builtin("cut")
def _cut(
    context: Context,
    x: Value,
    /,
    breaks: Value,
    labels: Value = None,
    include_lowest: Value = False,
    right: Value = True,
    dig_lab: Value = 3.0,
    ordered_result: Value = False,
) -> Value:
    column, x = x, column_of_numbers(x)
    right, include_lowest = flag(right, "right"), flag(include_lowest, "include.lowest")
    missing = np.isnan(x)
    if len(as_tuple(breaks)) == 1:
        count = whole(breaks, "the number of intervals", 2, operators.MAX_SEQUENCE)
        low, high = context.learn(lambda: Range.of(context.weighted(x)))
        margin = ((high - low) or abs(low) or 1.0) / 1000
        ends = (
            np.linspace(low, high, count + 1)
            if high > low
            else np.linspace(low - margin, high + margin, count + 1)
        )
        ends[[0, -1]] = low - margin, high + margin
        edges = ends
        if not context.scope.frozen:  # a row of no weight may lie beyond, and is not missing for that
            x = np.where(np.isfinite(x), np.clip(x, low, high), x)
    else:
        ends = np.sort(as_numbers(breaks))
        edges = exact.as_stored(ends, column)
        if exact.may_be_wide(column) and any(map(exact.is_wide, breaks)):
            ends = edges = np.array(sorted(breaks), dtype=object)
            x = np.zeros(len(x), dtype=object)
            x[~missing] = exact.integers(column, ~missing)
        elif isinstance(column, Time) and (split := times.split_all(column, *breaks)):
            x, edges = split[0], np.sort(split[1:])
    ordered = edges if edges.dtype == complex else ends
    if len(ends) < 2 or not (ordered[1:] > ordered[:-1]).all():
        raise LinmodError("the breaks must be distinct numbers")
    codes: Any = np.searchsorted(edges, x, side="left" if right else "right") - 1
    if include_lowest:
        codes[x == edges[0 if right else -1]] = 0 if right else len(ends) - 2
    codes[missing | (codes == len(ends) - 1)] = -1
    if labels is False:
        return np.where(codes < 0, np.nan, codes + 1.0)
    names = _interval_labels(ends.tolist(), right, include_lowest, whole(dig_lab, "dig.lab", 1, 17))
    factor = Factor(codes, tuple(names), "category", flag(ordered_result, "ordered_result"))
    return factor if labels is None else _rename(factor, labels)


@builtin("ifelse", "np.where")
def _ifelse(context: Context, test: Value, yes: Value, no: Value, /) -> Value:
    test = column_of_numbers(test)
    chosen, unknown = test != 0, np.isnan(test)
    branches = [
        as_tuple(value)[0] if type(value) is tuple and len(value) == 1 else value for value in (yes, no)
    ]
    if not any(map(operators.is_text, branches)):

        def pick(*values: Value) -> Value:
            return np.where(
                unknown, np.nan, np.where(chosen, *operators.operands(same_unit(*values, test))[:2])
            )

        result = exact.select(pick, branches, compares=False)
        given = [value for value in branches if is_column(value) or value == value]
        if all(
            kind_of(value) == "logical" if is_column(value) else isinstance(value, bool) for value in given
        ):
            return logical(result == 1, np.isnan(result))
        if (
            all(getattr(value, "nanos", None) is not None for value in given)
            and len(kinds := set(map(time_kind, given))) == 1
        ):
            return times.redo(partial(np.where, chosen), branches, result, kinds.pop())
        if not any(map(exact.is_wide, branches)):
            return result
        # A missing constant is never the value of a row that is redone.
        whole = [value if is_column(value) or value == value else 0.0 for value in branches]
        return exact.redo(np.where, (logical(chosen), *whole), result)
    labels: list[str] = []
    codes: list[Any] = []
    for value in branches:
        if is_column(value):
            factor = as_factor(value)
            codes.append(np.where(factor.codes < 0, -1, factor.codes.astype(np.int64) + len(labels)))
            labels += factor.levels
        elif type(value) is tuple:
            raise LinmodError("a vector such as c(1, 2) cannot be combined with a column")
        else:
            codes.append(len(labels) if value == value and value is not None else -1)
            labels.append(level_label(value))
    factor = make_factor(np.where(unknown, -1, np.where(chosen, *codes)), labels, "sorted text")
    return recode(factor, present_levels(factor))


@builtin("C")
def _with_contrast(
    context: Context, x: Value, /, contr: Value = None, *, levels: Value = None, base: Value = None
) -> Factor:
    factor = as_factor(x) if levels is None else _factor(context, x, levels)
    if contr is None and base is None:
        return factor
    if isinstance(contr, tuple):
        contr = as_numbers(contr)
    choice = choose("treatment" if contr is None else contr)
    if base is not None:
        choice = replace(choice, position=whole(base, "base", 1, MAX_LEVELS) - 1)
    return replace(factor, contrast=choice)


def _reference(name: str, level: Value) -> Choice:
    """A number is a level if there is one of that name, and otherwise a position from 0, as in patsy."""
    if level is None:
        return Choice(name)
    position = int(level) if isinstance(level, float) and level.is_integer() else None
    return Choice(name, level_label(level), position)


@builtin("Treatment")
def _treatment(context: Context, reference: Value = None) -> Choice:
    return _reference("treatment", reference)


@builtin("Sum")
def _sum_to_zero(context: Context, omit: Value = None) -> Choice:
    return _reference("sum", omit)


@builtin("contr.treatment")
def _contr_treatment(context: Context, n: Value, base: Value = 1.0) -> Choice:
    return Choice("treatment", None, whole(base, "base", 1, MAX_LEVELS) - 1)


def _plain(name: str) -> Callable[..., Choice]:
    return lambda context, n=None: choose(name)


for _name in ("Helmert", "Poly", "Diff", "contr.sum", "contr.helmert", "contr.poly", "contr.SAS"):
    builtin(_name)(_plain(_name))
