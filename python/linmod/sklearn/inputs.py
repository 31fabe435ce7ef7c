"""scikit-learn's arguments in linmod's terms."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.model_selection import check_cv
from sklearn.utils import check_array, column_or_1d

from linmod.data.arrays import IN_PLACE, library_of
from linmod.data.masks import unmasked
from linmod.design import Spec
from linmod.design.observations import take
from linmod.errors import LinmodError
from linmod.estimators.penalised.folds import Folds
from linmod.formula import Formula, parse, quote_name

if TYPE_CHECKING:
    from linmod._native import Floats, Rows


@lru_cache(maxsize=64)
def array_names(count: int) -> tuple[str, ...]:
    return tuple(f"x{j}" for j in range(count))


@lru_cache(maxsize=64)
def with_response(text: str, response: str, columns: tuple[str, ...]) -> tuple[Formula, str]:
    """The two-sided formula, and the name that it gives the target: one that nothing else has."""
    text = text if "~" in text else f"~ {text}"
    right = parse(text, sections=True)
    if right.response is not None:
        raise LinmodError(
            f"the formula must be one-sided, as in '~ x + z', since y is given to fit; not {text!r}"
        )
    while response in columns or response in right.names:
        response += "_"
    formula = parse(f"{quote_name(response)} {text}", sections=True)
    return formula.expand(columns) if formula.has_dot else formula, response


def is_plain(values: Any, ndim: int) -> bool:
    """Whether the engine reads `values` as they are. scikit-learn's checks cost more than a small fit."""
    return type(values) is np.ndarray and values.ndim == ndim and values.dtype in IN_PLACE and values.size > 0


def has_names(X: Any) -> bool:
    if isinstance(X, pd.DataFrame):
        return X.columns.inferred_type == "string"
    return library_of(X) in ("polars", "pyarrow") and hasattr(X, "columns")


def read_target(y: Any, **checks: Any) -> Any:
    """`y` as a one-dimensional array, matched to the rows by position as everywhere in scikit-learn."""
    if y is None:
        raise LinmodError("the estimator requires y to be passed, but the target y is None")
    if isinstance(y, pd.Series) and isinstance(y.dtype, np.dtype):
        y = y.to_numpy()
    if is_plain(y, 1) and np.isfinite(y).all():
        return y
    return column_or_1d(check_array(unmasked(y), ensure_2d=False, input_name="y", **checks), warn=True)


def read_weights(weights: Any, n: int) -> Floats | None:
    if weights is None:
        return None
    try:
        weights = np.asarray(unmasked(weights), dtype=np.float64)
    except (ValueError, TypeError):
        raise LinmodError("sample_weight must be numbers, one for each row of X") from None
    if weights.shape not in ((), (n,)):
        raise LinmodError(f"sample_weight has the shape {weights.shape}, but X has {n:,} rows")
    if not weights.any():
        raise LinmodError("sample_weight is zero in every row")
    return weights if weights.ndim else np.full(n, weights)


def column_positions(spec: Spec, columns: Sequence[str]) -> list[int] | None:
    """For each coefficient after the intercept, the column of `X` that only it comes from, if all do."""
    position = {name: j for j, name in enumerate(columns)}
    taken: dict[str, int] = {}
    for term in spec.terms:
        read = {name for label in term.variables for name in spec.variables[label].columns}
        name = min(read, default="")
        if len(read) != 1 or term.width(spec.variables) != 1 or name in taken or name not in position:
            return None
        taken[name] = position[name]
    return list(taken.values())


def read_folds(cv: Any, y: Floats, rows: Rows | None, classifier: bool) -> Folds:
    """The folds of these of the rows, from what scikit-learn takes as `cv`."""
    codes, once = np.full(len(y), -1), True
    try:
        for fold, (fitted, held_out) in enumerate(check_cv(cv, y, classifier=classifier).split(y, y)):
            once &= len(fitted) + len(held_out) == len(y) and bool((codes[held_out] < 0).all())
            codes[held_out] = fold
    except (ValueError, IndexError, TypeError) as error:
        raise LinmodError(
            f"cv cannot split the {len(y):,} rows: {error} (it is a number of folds, a splitter that "
            "needs no "
            "groups, or a list of splits)"
        ) from None
    if not once or codes.min() < 0:
        raise LinmodError(
            "cv must hold out each row once and fit all the others, as KFold does; "
            "for other splits, choose alpha with GridSearchCV"
        )
    return Folds.given(take(codes, rows))
