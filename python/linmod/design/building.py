"""From a formula and data, or from arrays, to a model frame."""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from linmod import _native
from linmod.design.arrays import IN_PLACE, read_named
from linmod.design.data import SMALL, Columns, Copied, Source, open_source
from linmod.design.draft import RESPONSE, Draft, Options, no_rows_left, read_option
from linmod.design.frame import ModelFrame, read_numbers
from linmod.design.matrices import matrix_columns
from linmod.design.scope import Learned, Scope
from linmod.design.settling import contrasts_for, make_spec, settle
from linmod.design.spec import INTERCEPT, Spec
from linmod.design.terms import memory_limit
from linmod.errors import LinmodError, check_option, lists_keywords, warn
from linmod.formula import Formula, Name, parse, quote_name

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
) -> ModelFrame:
    """Evaluate `formula` on `data`, and learn its design from the rows that can be used."""
    parsed = parse(formula)
    source = open_source(data, parsed.names, snapshot=True)
    parsed = prepare(parsed, source, na_action, env, by)
    unweighted = weights is None and offset is None and subset is None
    plain = unweighted and contrasts is None and by is None and type(source) is Copied
    if plain and (frame := _plain_frame(parsed, source, source.raw)) is not None:
        frame.options, frame.env = Options(None, None, None, None, na_action, binomial), env
        frame.na_action = na_action
        return frame
    scope = Scope(source, Learned(), env)
    if not unweighted:
        weights, offset = read_option(weights, scope, "weights"), read_option(offset, scope, "offset")
        subset = read_option(subset, scope, "subset")
    options = Options(weights, offset, subset, contrasts, na_action, binomial, by)
    frame = _finish(Draft(parsed, scope, options))
    frame.options, frame.env = options, env and _pin(env, scope)
    frame.hold((*scope.columns, *(by or ())))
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
def _plain_spec(formula: Formula) -> Spec | None:
    """The design that a formula of bare names has whenever those are numeric columns."""
    if formula.offsets or not all(
        isinstance(node, Name) for node in (formula.response, *formula.variables.values())
    ):
        return None
    if len(formula.names) != 1 + len(formula.variables):  # the response is in an interaction
        return None
    learned = Learned(dict.fromkeys(formula.names, "number"))
    return make_spec(formula, dict.fromkeys(formula.variables), {}, learned, offset=False)[0]


def _plain_frame(formula: Formula, source: Source, read: Callable[[str], Any]) -> ModelFrame | None:
    """The frame of complete, finite, numeric columns under such a formula; None in any other case.

    There is nothing to learn, convert or copy, and on a tiny frame finding that out is half of a fit's time.
    """
    if (spec := _plain_spec(formula)) is None or not source.n:
        return None
    columns = list(map(read, formula.names))
    for column in columns:
        if type(column) is not np.ndarray or column.dtype not in IN_PLACE:
            return None
    scan = _native.scan(source.n, columns, (), ())
    if scan.rows is not None or scan.infinite is not None:
        return None
    frame = ModelFrame(
        spec, source, dict(zip(spec.variables, [(column,) for column in columns[1:]], strict=True))
    )
    frame.y, frame.used_columns = columns[0].astype(np.float64, copy=False), formula.names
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
    return formula


def check_env(env: Any) -> None:
    """Refuse an `env=` that is not a mapping."""
    if not isinstance(env, Mapping):
        raise LinmodError(f"env must be a dict of names, not a {type(env).__name__}")


def _finish(draft: Draft) -> ModelFrame:
    counts = draft.scan()
    if not draft.n_used:
        raise no_rows_left(draft.source.n, draft.n_kept, draft.count_missing())
    spec, response_levels = settle(draft.formula, draft.values, counts, draft.scope.learned, draft.options)
    frame = draft.frame(spec, response_levels)
    if (weights := frame.weights) is not None and not (
        weights if frame.rows is None else weights[frame.rows]
    ).any():
        raise no_rows_left(frame.n, draft.n_kept, Counter())
    return frame


def rebuild(frame: ModelFrame, formula: str | Formula, data: Any = None, **changes: Any) -> ModelFrame:
    """`build` with another formula, on `frame`'s data and with its options unless others are given."""
    parsed = parse(formula)
    if data is None:
        frame.verify()
    arguments = frame.arguments | {"contrasts": contrasts_for(parsed, frame.options.contrasts)}
    return build(parsed, frame.source if data is None else data, **(arguments | changes))


@lru_cache(maxsize=64)
def _matrix_formula(names: tuple[str, ...], intercept: bool) -> tuple[Formula, tuple[str, ...], str]:
    """The formula of a fit on a matrix, the name that each column is read by, and the response's."""
    distinct = len(set(names)) == len(names) and all(names)
    labels = names if distinct else tuple(f"x{j + 1}" for j in range(len(names)))
    response = "y"
    while response in labels:
        response += "_"
    terms = [quote_name(label) for label in labels[intercept:]]
    return parse(f"{response} ~ {' + '.join(terms or ['1'])}{'' if intercept else ' - 1'}"), labels, response


@lru_cache(maxsize=64)
def _matrix_spec(spec: Spec, names: tuple[str, ...] | None, labels: tuple[str, ...]) -> Spec:
    return replace(spec, given_names=names, matrix_columns=labels)


def from_arrays(
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    offset: Any = None,
    names: Sequence[str] | None = None,
    binomial: bool = False,
    subset: Any = None,
    na_action: str = "fail",
) -> ModelFrame:
    """The frame for a model matrix given as it is. A first column of ones is the intercept."""
    columns, found, rows = matrix_columns(X)
    given = found if names is None else [str(name) for name in names]
    if not columns or (given is not None and len(given) != len(columns)):
        raise LinmodError(f"X has {len(columns)} columns" + (f", but {len(given)} names" if given else ""))
    columns = [_matrix_column(column, given[j] if given else j) for j, column in enumerate(columns)]
    intercept = bool(
        rows.n and columns[0][0] == 1 and columns[0][-1] == 1 and _native.is_all_ones(columns[0])
    )
    named = given is not None
    given = given or [INTERCEPT] * intercept + [f"x{j + 1}" for j in range(len(columns) - intercept)]
    formula, labels, response = _matrix_formula(tuple(given), intercept)
    index = (
        rows.index
        if isinstance(X, pd.DataFrame | pd.Series)
        else y.index
        if isinstance(y, pd.Series)
        else None
    )
    source = Columns(dict(zip(labels, columns, strict=True)), rows.n, index)
    if index is None:  # with no labels on the rows, a Series can only be matched by position
        weights, offset = (v.array if isinstance(v, pd.Series) else v for v in (weights, offset))
    source.data[response] = y = source.aligned(y, "y")
    unweighted = weights is None and offset is None and subset is None
    if unweighted and rows.n * (len(columns) + 2) < SMALL and type(y) is np.ndarray and y.ndim == 1:
        copies = Columns({name: array.copy() for name, array in source.data.items()}, rows.n, index, True)
        if (frame := _plain_frame(formula, copies, copies.data.__getitem__)) is not None:
            frame.spec = _matrix_spec(frame.spec, tuple(given) if named else None, labels)
            frame.options = Options(None, None, None, None, na_action, binomial)
            frame.na_action, frame.used_columns = na_action, (*labels, response)
            return frame
    scope = Scope(source, Learned())
    scope.columns.update(zip(labels, columns, strict=True))
    scope.learned.kinds.update(dict.fromkeys(labels, "number"))
    weights, offset = read_option(weights, scope, "weights"), read_option(offset, scope, "offset")
    subset = read_option(subset, scope, "subset")
    draft = Draft(formula, scope, Options(weights, offset, subset, None, na_action, binomial))
    draft.reason = "; arrays may hold no missing value"
    frame = _finish(draft)
    frame.spec = _matrix_spec(frame.spec, tuple(given) if named else None, labels)
    frame.options = draft.options
    frame.hold((*labels, response))
    return frame


def _matrix_column(values: Any, name: str | int) -> Any:
    if type(values) is np.ndarray and values.dtype in IN_PLACE and values.ndim == 1 and values.flags.aligned:
        return values
    what = f"column {name!r} of X"
    column = read_named(values, what)
    return column if isinstance(column, np.ndarray) else read_numbers(column, what)


@lists_keywords
def model_matrix(
    formula: str | Formula, data: Any, *, contrasts: Any = None, env: Mapping[str, Any] | None = None
) -> pd.DataFrame:
    """The model matrix of `formula`, under R's column names, on the rows with no missing value.

    The formula may be one-sided. `.attrs["assign"]` gives each column's term, counted from 1 with 0 for the
    intercept, and `.attrs["contrasts"]` each factor's contrast: R's name for it, or its matrix as lists.
    """
    parsed = parse(formula)
    source = open_source(data, parsed.names)
    parsed = prepare(parsed, source, "omit", env, None)
    draft = Draft(parsed, Scope(source, Learned(), env), Options(contrasts=contrasts))
    counts = draft.scan()
    if not draft.n_used:
        raise no_rows_left(draft.source.n, draft.n_kept, draft.count_missing())
    counts.pop(RESPONSE, None)  # the response has dropped its missing rows, and may be of any type
    draft.values.pop(RESPONSE, None)
    spec, _ = settle(parsed, draft.values, counts, draft.scope.learned, draft.options)
    if (size := 8 * draft.n_used * len(spec.names)) > 10**8 and size > memory_limit():
        raise LinmodError(
            f"a model matrix of {draft.n_used:,} x {len(spec.names):,} needs {size / 1e9:,.1f} GB of memory, "
            "more than there is; lm and glm fit it without building it"
        )
    index = source.index if draft.rows is None else source.index[draft.rows]
    matrix = pd.DataFrame(draft.frame(spec, None).table().matrix(), index, list(spec.names), copy=False)
    matrix.attrs["assign"] = list(spec.assign)
    matrix.attrs["contrasts"] = {
        label: variable.contrast.describe(len(variable.levels))
        for label, variable in spec.variables.items()
        if variable.contrast is not None
    }
    return matrix
