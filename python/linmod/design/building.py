"""From a formula and data to a model frame."""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from linmod import _native
from linmod.data.arrays import IN_PLACE
from linmod.data.frames import SMALL, Copied, Source, open_source
from linmod.data.memory import check_memory
from linmod.design.coding import code_design, contrasts_for, make_spec
from linmod.design.frame import ModelFrame, Unscanned
from linmod.design.groupings import find_groupings, read_variables
from linmod.design.reference_levels import common_levels
from linmod.design.spec import Spec
from linmod.design.variables import RESPONSE, Evaluation, Options, no_rows_left, read_option
from linmod.errors import LinmodError, check_option, lists_keywords, warn
from linmod.formula import Formula, Name, names_in, parse
from linmod.formula.evaluation.learned import Learned
from linmod.formula.evaluation.scope import Scope

NA_ACTIONS = ("omit", "exclude", "fail")


def build(
    formula: str | Formula,
    data: Any,
    *,
    weights: Any = None,
    offset: Any = None,
    subset: Any = None,
    contrasts: Any = None,
    na_action: str = "omit",
    env: Mapping[str, Any] | None = None,
    binomial: bool = False,
    by: Sequence[str] | None = None,
    several: bool = False,
    free_terms: frozenset[frozenset[str]] | None = None,
    outcomes: str | None = None,
    must_scan: bool = True,
) -> ModelFrame:
    """Evaluate `formula` on `data`, and learn its design from the rows that can be used.

    Unless it `must_scan`, the frame may be `unscanned`.
    """
    parsed = parse(formula)
    if free_terms is not None and parsed.sections:
        raise parsed.sections.refusal(random=False)
    source = open_source(data, parsed.names, snapshot=True)
    parsed = prepare(parsed, source, na_action, env, by)
    unweighted = weights is None and offset is None and subset is None
    plain = unweighted and contrasts is None and by is None and type(source) is Copied
    if plain and not outcomes and (spec := plain_spec(parsed, free_terms is not None)) is not None:
        columns = list(map(source.raw, spec.learned.kinds))
        options = Options(None, None, None, None, na_action, binomial, None, several, free_terms)
        frame = plain_frame(spec, source, columns, parsed.names, options)
        if frame is not None and (not (parsed.parts or parsed.groupings) or _add_groupings(frame)):
            frame.env = env
            return frame
    if (free_terms is not None or not must_scan) and unweighted and contrasts is None and by is None:
        options = Options(None, None, None, None, na_action, binomial, None, several, free_terms)
        if (frame := (_wide_frame if must_scan else _unscanned_frame)(parsed, source, options)) is not None:
            frame.env = env
            return frame
    scope = Scope(source, Learned(), env)
    if not unweighted:
        weights, offset = read_option(weights, scope, "weights"), read_option(offset, scope, "offset")
        subset = read_option(subset, scope, "subset")
    options = Options(
        weights, offset, subset, contrasts, na_action, binomial, by, several, free_terms, outcomes=outcomes
    )
    frame = finish(Evaluation(parsed, scope, options))
    frame.options, frame.env = options, env and _pin(env, scope)
    keys = [name for nodes in parsed.groupings for node in nodes for name in names_in(node)]
    frame.hold((*scope.columns, *(by or ()), *(name for name in keys if source.raw(name) is not None)))
    return frame


def _pin(env: Mapping[str, Any], scope: Scope) -> Mapping[str, Any]:
    """`env`, with the names that were read as they are now. Only a large array is still borrowed."""
    read = (*scope.learned.constants, *scope.learned.functions, *scope.columns)
    pinned = {name: env[name] for name in read if name in env}
    for name, value in pinned.items():
        if isinstance(value, list | set | np.ndarray | pd.Series) and len(value) < SMALL:
            pinned[name] = value.copy()
    return ChainMap(pinned, env)  # type: ignore[arg-type]


@lru_cache(maxsize=256)
def plain_spec(formula: Formula, penalised: bool = False) -> Spec | None:
    """The design that a formula of bare names has whenever those are numeric columns."""
    nodes = (formula.response, *formula.all_variables.values())
    names = [node.name for node in chain(nodes, *formula.groupings) if isinstance(node, Name)]
    if formula.all_offsets or len(names) < len(nodes) + sum(map(len, formula.groupings)):
        return None
    if len(kinds := dict.fromkeys(names[: len(nodes)], "number")) < len(nodes):  # the response recurs
        return None
    options = Options(free_terms=frozenset() if penalised else None)
    return make_spec(formula, dict.fromkeys(formula.all_variables), {}, Learned(kinds), options)[0]


def _wide_frame(formula: Formula, source: Source, options: Options) -> ModelFrame | None:
    """The frame of a penalised fit to many plain columns, which would take longer to evaluate than to fit."""
    if len(formula.variables) < 50 or formula.groupings or source.n * len(formula.variables) < SMALL:
        return None
    columns = source.many(formula.names)
    if set(map(type, columns)) != {np.ndarray} or (spec := plain_spec(formula, True)) is None:
        return None
    return plain_frame(spec, source, columns, formula.names, options, borrowed=True)


def _unscanned_frame(formula: Formula, source: Source, options: Options) -> ModelFrame | None:
    """The frame of many plain columns whose first rows are complete. The fit's own pass checks the others."""
    if formula.parts or formula.groupings or formula.sections or source.n * len(formula.variables) < SMALL:
        return None
    if (spec := plain_spec(formula)) is None or formula.response is None:
        return None
    columns = source.many(list(spec.learned.kinds))
    first = min(source.n // 16, 4096, 2**17 // len(columns) + 1)
    if not all(
        type(one) is np.ndarray and one.dtype in IN_PLACE and one.flags.c_contiguous for one in columns
    ):
        return None
    scans = (
        _native.scan(source.n, columns[:1], (), ()),
        _native.scan(first, [c[:first] for c in columns], (), ()),
    )
    if any(scan.rows is not None or scan.infinite is not None for scan in scans):
        return None
    frame = _frame_of(spec, source, columns, formula.names, options)
    frame.unscanned = Unscanned(columns, scans[0].digest)
    return frame


def _add_groupings(frame: ModelFrame) -> bool:
    """Give a plain frame its grouping factors, if every row has a level of each."""
    spec, source = frame.spec, frame.source
    if any(source.raw(name) is None for name in spec.parsed.names):
        return False
    keys = read_variables(spec.parsed.groupings, Scope(source, spec.learned, frozen=True))
    groupings, frame.memberships = find_groupings(spec.parsed.groupings, keys, None)
    frame.spec, frame.part_offsets = spec.with_groupings(groupings), (None,) * len(spec.parts)
    return not any(membership.keys for membership in frame.memberships)


def plain_frame(
    spec: Spec,
    source: Source,
    columns: list[Any],
    names: tuple[str, ...],
    options: Options,
    borrowed: bool = False,
) -> ModelFrame | None:
    """The frame of such a design's response and variables, if they are numeric and finite; otherwise None.

    There is nothing to learn, convert or copy, and on a tiny frame finding that out is half of a fit's time.
    `columns` are private copies unless `borrowed`, and `names` all that was read from `source`.
    """
    for column in columns:
        if type(column) is not np.ndarray or column.dtype not in IN_PLACE:
            return None
    scan = _native.scan(source.n, columns, (), ())
    if not source.n or scan.rows is not None or scan.infinite is not None:
        return None
    frame = _frame_of(spec, source, columns, names, options)
    if borrowed:
        frame.borrowed = (columns, [], [], None, scan.digest)
    return frame


def _frame_of(
    spec: Spec, source: Source, columns: list[Any], names: tuple[str, ...], options: Options
) -> ModelFrame:
    frame = ModelFrame(spec, source, dict(zip(spec.all_variables, zip(columns[1:]), strict=True)))
    frame.y, frame.used_columns = columns[0].astype(np.float64, copy=False), names
    frame.options, frame.na_action = options, options.na_action
    return frame


def prepare(formula: Formula, source: Source, na_action: str, env: Any, by: Sequence[str] | None) -> Formula:
    """Check what does not depend on the rows, and expand `.`."""
    if na_action != "omit":
        check_option("na_action", na_action, NA_ACTIONS)
    if env is not None:
        check_env(env)
    if formula.has_dot:
        formula = formula.expand(name for name in source.names() if not by or name not in by)
    if formula.removed:
        known = {*source.names(), *(env or ())}
        for node in formula.removed:
            if isinstance(node, Name) and node.name not in known and not source.reduced:
                raise source.unknown(node.name)
    for message in formula.warnings:
        warn(message)
    for part in formula.parts:
        prepare(part, source, na_action, env, by)
    return formula


def check_env(env: Any) -> None:
    """Refuse an `env=` that is not a mapping."""
    if not isinstance(env, Mapping):
        raise LinmodError(f"env must be a dict of names, not a {type(env).__name__}")


def finish(evaluation: Evaluation, response: bool = True) -> ModelFrame:
    """The frame of an evaluation, under the design that its usable rows give.

    Without `response`, any response only drops its missing rows, and so may be of any type.
    """
    counts = evaluation.scan()
    if not evaluation.n_used:
        raise no_rows_left(evaluation.source.n, evaluation.n_kept, evaluation.count_missing())
    if (rows := evaluation.weighted_rows()) is not None and not len(rows):
        raise no_rows_left(evaluation.source.n, evaluation.n_kept, Counter())
    if not response:
        counts.pop(RESPONSE, None)
        evaluation.values.pop(RESPONSE, None)
    has_references = evaluation.keys is not None and evaluation.options.free_terms is None
    baselines = common_levels(evaluation) if has_references else None
    spec, response_levels = code_design(
        evaluation.formula, evaluation.values, counts, evaluation.scope.learned, evaluation.options, baselines
    )
    if not evaluation.formula.groupings:
        return evaluation.frame(spec, response_levels)
    groupings, memberships = evaluation.find_groupings()
    return evaluation.frame(spec.with_groupings(groupings), response_levels, memberships)


def rebuild(frame: ModelFrame, formula: str | Formula, data: Any = None, **changes: Any) -> ModelFrame:
    """`build` with another formula, on `frame`'s data and with its options unless others are given."""
    parsed = frame.spec.parsed.successor(formula)
    if data is None:
        frame.verify()
    arguments = frame.arguments | {"contrasts": contrasts_for(parsed, frame.options.contrasts)}
    return build(parsed, frame.source if data is None else data, **(arguments | changes))


@lists_keywords
def model_matrix(
    formula: str | Formula, data: Any, *, contrasts: Any = None, env: Mapping[str, Any] | None = None
) -> pd.DataFrame:
    """The model matrix of a formula, under R's column names, on the rows with no missing value.

    Parameters
    ----------
    formula : str
        As for `lm`, but it may be one-sided.
    data : data frame or dict
        The columns that the formula names.
    contrasts : str or dict, optional
        A coding such as `"sum"` for every factor, or a dict from factors to codings or matrices.
    env : dict, optional
        Other values and functions that the formula may use.

    Returns
    -------
    pandas.DataFrame
        `.attrs["assign"]` gives each column's term, counted from 1 with 0 for the intercept, and
        `.attrs["contrasts"]` each factor's contrast: R's name for it, or its matrix as lists.

    Notes
    -----
    These rules hold for the formula of every fitting function.

    Arithmetic is float64, but a constant is compared in the column's own type: `dose <= 0.2` keeps a float32
    0.2. Integers beyond 2^53, such as identifiers, and the nanoseconds of times keep every digit until a term
    becomes a column of the model:

    - Exact for both are comparisons, `%in%`, `cut`, `factor`, `+`, `-`, `ifelse`, `pmin`, `pmax`, `min` and
      `max`; and `median` and `quantile`, to the integer or nanosecond below.
    - Exact for integers are `%%`, `%/%`, `*` up to 64 bits, `abs`, `round`, `floor`, `ceiling`, `trunc`,
      `as.integer` and `as.numeric`.
    - Rounded to float64 are `/`, `^`, an integer's arithmetic with a fraction, `mean` and the other
      functions, those from `env` too.

    A datetime with no time zone is taken as UTC. In an expression, a date that meets a datetime or a duration
    is counted in seconds too, so `t > as.Date("2024-01-31")` and `t - min(d)` mean what they say; a plain
    number is in the unit of the time beside it. Text is read as an ISO date, and beside a column in a zone
    other than UTC it must give its offset, as in `t >= "2024-01-31T00:00+09:00"`. `factor(t)` and
    `as.Date(t)` follow the clocks of the zone that the column had in the fit, and a date beside it starts at
    midnight there.

    A column hides a constant from `env` of the same name, except in a function's options. A function from
    `env` receives NumPy arrays. If it returns one number, that is frozen like `mean(x)`. Otherwise it is
    called a second time on a few rows, and if their values depend on the other rows (`x - x.mean()`), the fit
    stands but predicting on new data is an error.

    Examples
    --------
    >>> from linmod import model_matrix
    >>> model_matrix("~ x + g", {"x": [1.5, 2.5], "g": ["a", "b"]})
       (Intercept)    x   gb
    0          1.0  1.5  0.0
    1          1.0  2.5  1.0
    """
    parsed = parse(formula)
    source = open_source(data, parsed.names)
    parsed = prepare(parsed, source, "omit", env, None)
    frame = finish(Evaluation(parsed, Scope(source, Learned(), env), Options(contrasts=contrasts)), False)
    spec, index = frame.spec, source.index if frame.rows is None else source.index[frame.rows]
    check_memory(len(index), len(spec.names), "a model matrix", "lm and glm fit it without building it")
    matrix = pd.DataFrame(frame.table().matrix(), index, list(spec.names), copy=False)
    matrix.attrs["assign"] = list(spec.assign)
    matrix.attrs["contrasts"] = {
        label: variable.contrast.describe(len(variable.levels))
        for label, variable in spec.variables.items()
        if variable.contrast is not None
    }
    return matrix
