"""The model frame of a matrix that is given as it is, under a formula made up for its columns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from linmod import _native
from linmod.data.arrays import IN_PLACE, read_named
from linmod.data.frames import SMALL, Columns
from linmod.data.matrices import matrix_columns
from linmod.data.values import Array
from linmod.design.building import finish, plain_frame, plain_spec
from linmod.design.frame import ModelFrame, read_numbers
from linmod.design.spec import INTERCEPT, Spec
from linmod.design.variables import Evaluation, Options, read_option
from linmod.errors import LinmodError
from linmod.formula import parse, quote_name
from linmod.formula.evaluation.learned import Learned
from linmod.formula.evaluation.scope import Scope


class _Design(NamedTuple):
    spec: Spec
    labels: tuple[str, ...]
    """The name that each column of X, and then y, is read by."""


@lru_cache(maxsize=64)
def _design(given: tuple[str, ...] | None, width: int, intercept: bool) -> _Design:
    names = given or (INTERCEPT,) * intercept + tuple(f"x{j + 1}" for j in range(width - intercept))
    distinct = len(set(names)) == width and all(names)
    labels = names if distinct else tuple(f"x{j + 1}" for j in range(width))
    response = "y"
    while response in labels:
        response += "_"
    terms = [quote_name(label) for label in labels[intercept:]]
    spec = plain_spec(parse(f"{response} ~ {' + '.join(terms or ['1'])}{'' if intercept else ' - 1'}"))
    assert spec is not None
    return _Design(_on_matrix(spec, given, labels), (*labels, response))


def _starts_with_ones(first: Array) -> bool:
    return bool(len(first) and first[0] == 1 and first[-1] == 1 and _native.is_all_ones(first))


def _small_frame(
    copies: list[Array], given: tuple[str, ...] | None, index: pd.Index | None, options: Options
) -> ModelFrame | None:
    """The frame of copies of X's columns and then of a float64 y, if every value is finite.

    On a small matrix, each Python call of the general path shows in the time of a fit.
    """
    intercept = _native.is_all_ones(copies[0])
    spec, labels = _design(given, len(copies) - 1, intercept)
    source = Columns(dict(zip(labels, copies, strict=True)), len(copies[0]), index, isolated=True)
    return plain_frame(spec, source, [copies[-1], *copies[intercept:-1]], labels, options)


def _is_small(y: Any, width: int) -> bool:
    return type(y) is np.ndarray and y.ndim == 1 and y.dtype in IN_PLACE and 0 < len(y) * (width + 2) < SMALL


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
    unweighted = weights is None and offset is None and subset is None
    options = Options(None, None, None, None, na_action, binomial)
    plain = unweighted and names is None and type(X) is np.ndarray and X.ndim == 2 and X.dtype == np.float64
    if plain and X.size and _is_small(y, X.shape[1]) and len(y) == len(X):
        copies = [*X.T.copy(), y.astype(np.float64)]
        if (frame := _small_frame(copies, None, None, options)) is not None:
            return frame
    columns, found, rows = matrix_columns(X)
    found = found if names is None else [str(name) for name in names]
    given = None if found is None else tuple(found)
    if not columns or (given is not None and len(given) != len(columns)):
        raise LinmodError(f"X has {len(columns)} columns" + (f", but {len(given)} names" if given else ""))
    columns = [_read_column(column, given[j] if given else j) for j, column in enumerate(columns)]
    index = rows.index if isinstance(X, pd.DataFrame | pd.Series) else None
    if index is None and isinstance(y, pd.Series):
        index = y.index
    source = Columns({}, rows.n, index)
    y = source.aligned(y, "y")
    if unweighted and _is_small(y, len(columns)):
        copies = [*(column.copy() for column in columns), y.astype(np.float64)]
        if (frame := _small_frame(copies, given, index, options)) is not None:
            return frame
    if index is None:  # with no labels on the rows, a Series can only be matched by position
        weights, offset = (v.array if isinstance(v, pd.Series) else v for v in (weights, offset))
    spec, labels = _design(given, len(columns), _starts_with_ones(columns[0]))
    source.data.update(zip(labels, [*columns, y], strict=True))
    scope = Scope(source, Learned(dict.fromkeys(labels[:-1], "number")))
    scope.columns.update(zip(labels[:-1], columns, strict=True))
    weights, offset = read_option(weights, scope, "weights"), read_option(offset, scope, "offset")
    options = options._replace(weights=weights, offset=offset, subset=read_option(subset, scope, "subset"))
    evaluation = Evaluation(spec.parsed, scope, options)
    evaluation.reason = "; arrays may hold no missing value"
    frame = finish(evaluation)
    frame.spec, frame.options = _on_matrix(frame.spec, given, labels[:-1]), options
    frame.hold(labels)
    return frame


@lru_cache(maxsize=64)
def _on_matrix(spec: Spec, names: tuple[str, ...] | None, labels: tuple[str, ...]) -> Spec:
    return replace(spec, given_names=names, matrix_columns=labels)


def _read_column(values: Any, name: str | int) -> Any:
    if type(values) is np.ndarray and values.dtype in IN_PLACE and values.ndim == 1 and values.flags.aligned:
        return values
    what = f"column {name!r} of X"
    column = read_named(values, what)
    return (
        column if isinstance(column, np.ndarray) and column.dtype in IN_PLACE else read_numbers(column, what)
    )
