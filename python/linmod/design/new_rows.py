"""New rows under a design that is already frozen."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from linmod import _native
from linmod.data.arrays import is_in_place, read_named
from linmod.data.frames import Source, open_source
from linmod.data.matrices import matrix_source
from linmod.data.values import (
    Array,
    Column,
    Factor,
    Floats,
    Matrix,
    as_factor,
    as_numbers,
    lookup,
    missing_in,
    recode,
)
from linmod.design.frame import ModelFrame, read_numbers
from linmod.design.groupings import read_variables
from linmod.design.terms import Variable
from linmod.errors import LinmodError, check_option, warn
from linmod.formula import Name
from linmod.formula.evaluation.context import check_seen
from linmod.formula.evaluation.scope import Scope

if TYPE_CHECKING:
    from linmod.design.spec import Spec

_ASK_FOR_WEIGHTS = "so a prediction interval needs the new rows' own: pass weights=, such as weights=1"
# With fewer rows, looking at every value is quicker than working out which need a look.
_MANY_ROWS = 10_000


def encode(spec: Spec, newdata: Any, unseen: str, offset: Any, groupings: bool, defer: bool) -> ModelFrame:
    """What `Spec.encode` returns."""
    if unseen != "raise":
        check_option("unseen", unseen, ("raise", "nan", "mean") if spec.penalised else ("raise", "nan"))
    whole = groupings and (spec.parts or spec.groupings)
    source = _open(spec, newdata, spec.all_columns if whole else spec.data_columns)
    scope = Scope(source, spec.learned, frozen=True)
    scope.unseen = unseen
    values: dict[str, Sequence[Array]] = {}
    numbers, new_levels = spec.numeric_columns, {}
    for label, variable in (spec.all_variables if whole else spec.variables).items():
        if label in numbers and is_in_place(raw := source.raw(numbers[label])):
            values[label] = (raw,)  # what the scope would give, without its share of one row's time
            continue
        value = scope.variable(variable.node)
        if variable.contrast is not None:
            values[label] = (codes := _codes(variable, value, unseen),)
            if unseen == "mean" and (new := (codes < 0) & ~missing_in(value)).any():
                new_levels[label] = new
        elif type(value) is np.ndarray and len(variable.basis) == 1:
            values[label] = (value,)
        elif isinstance(value, Matrix) and len(value.columns) == variable.width:
            values[label] = value.columns
        else:
            raise LinmodError(
                f"{label} does not give the {variable.width} numeric column(s) it did in the fit"
            )
    frame = ModelFrame(spec, source, values)
    if new_levels:
        frame.new_levels = new_levels
    if offset is not None or spec.has_offset:
        frame.offset = _offset(spec, scope, offset)
    if whole:
        frame.unseen = unseen
        frame.part_offsets = tuple(
            _offset(part, scope, None) if part.has_offset else None for part in spec.parts
        )
        for name in (node.name for one in spec.groupings for node in one.nodes if isinstance(node, Name)):
            if spec.parsed.random and source.raw(name) is None and name not in spec.learned.kinds:
                raise LinmodError(f"{source.unknown(name)}; random=False predicts without the groups")
        keys = read_variables(spec.parsed.groupings, scope)
        frame.memberships = tuple(
            one.match([keys[node.label] for node in one.nodes]) for one in spec.groupings
        )
        _blank_infinite(frame)
    elif defer and source.n >= _MANY_ROWS and not new_levels:
        frame.unchecked = True
    elif not _all_finite(source.n, frame.numerics):
        _blank_infinite(frame)
    for label, rows in scope.undefined.items():
        warn(f"{label} is undefined in {source.row_names(np.flatnonzero(rows))}, so its prediction is NaN")
    return frame


def _all_finite(n: int, arrays: Sequence[Array]) -> bool:
    scan = _native.scan(n, arrays, (), ())
    return scan.infinite is None and scan.rows is None


def _blank_infinite(frame: ModelFrame) -> None:
    frame.replace_arrays({label: _finite(held, label, frame.source) for label, held in frame.arrays.items()})


def check_finite(frame: ModelFrame, predictor: Floats, coefficients: Floats | None = None) -> None:
    """Do what `encode(defer=True)` put off: warn of infinite values, and make `predictor` NaN in their rows.

    A variable that is a term of its own, with `coefficients` that are not 0, cannot be infinite where the
    predictor is finite. So it is looked at only in the other rows, which are seldom many.
    """
    if not frame.unchecked:
        return
    frame.unchecked, spec, shown = False, frame.spec, set()
    if coefficients is not None:
        hidden = {spec.assign[j] for j in np.flatnonzero(~(np.abs(coefficients) > 0))}
        shown = {
            t.variables[0] for k, t in enumerate(spec.terms, 1) if len(t.variables) == 1 and k not in hidden
        }
    suspect = np.flatnonzero(~np.isfinite(predictor))
    if not len(suspect) and shown.issuperset(spec.variables):
        return
    labels = [
        label
        for label, variable in spec.variables.items()
        if variable.contrast is None
        and any(np.isinf(array[suspect] if label in shown else array).any() for array in frame.arrays[label])
    ]
    if labels:
        _blank_infinite(frame)
        predictor[frame.lacking(labels)] = np.nan


def read_weights(
    spec: Spec, newdata: Any, weights: Any, env: Mapping[str, Any] | None = None
) -> Floats | None:
    """The weights of new rows: those given, or else the fit's own expression. None if there are neither.

    `env` serves an expression that is given here.
    """
    if weights is None and spec.weights is None:
        if spec.weights_array:
            raise LinmodError(f"the fit's weights were an array, {_ASK_FOR_WEIGHTS}")
        return None
    source = newdata if isinstance(newdata, Source) else _open(spec, newdata, spec.data_columns)
    if weights is None:
        column = _fitted_weights(spec, source)
    elif isinstance(weights, str):
        scope = Scope(source, spec.learned.copy(), env)
        node = scope.expression(weights, "weights")
        try:
            column = scope.weights(node)
        except LinmodError as error:
            raise LinmodError(f"weights: {error}") from None
    else:
        column = _per_row(weights, source, "weights")
    numbers = read_numbers(column, "weights")
    if (negative := numbers < 0).any():
        raise LinmodError(
            f"weights cannot be negative, as the weight of {source.row_name(int(negative.argmax()))} is"
        )
    return numbers


def _fitted_weights(spec: Spec, source: Source) -> Column:
    assert spec.weights is not None
    try:
        return Scope(source, spec.learned, frozen=True).weights(spec.weights)
    except LinmodError as error:
        raise LinmodError(
            f"the fit's weights cannot be read from the new data ({error}), {_ASK_FOR_WEIGHTS}"
        ) from None


def _open(spec: Spec, newdata: Any, wanted: Sequence[str]) -> Source:
    if spec.matrix_columns is None:
        return open_source(newdata, wanted)
    source = matrix_source(newdata, spec.matrix_columns, named=spec.given_names is not None)
    if spec.intercept and (as_numbers(source.column(spec.matrix_columns[0])) != 1).any():
        raise LinmodError("the first column of X must be all ones, as it was in the fit")
    return source


def _codes(variable: Variable, value: Any, unseen: str) -> Array:
    factor = value if isinstance(value, Factor) else as_factor(value)
    if factor.levels == variable.levels:
        return factor.codes
    known, levels = variable.positions, factor.levels
    if len(factor.codes) < len(levels):  # look up the rows, not a long list of categories
        codes = factor.codes.tolist()
        positions = [known.get(levels[code], -2) if code >= 0 else -1 for code in codes]
        if -2 not in positions:
            return np.array(positions, dtype=np.int32)
    elif -2 not in (positions := [known.get(level, -2) for level in levels]):
        return lookup(positions, factor.codes)
    if unseen == "raise":
        check_seen(factor, variable.levels, variable.label)
    return recode(factor, variable.levels).codes


def _offset(spec: Spec, scope: Scope, given: Any) -> Floats:
    """The formula's offsets, plus the one given, which takes the place of the fit's `offset=`."""
    if given is None and spec.offset_array:
        raise LinmodError("the fit's offset was an array, so new data needs its own: pass offset=")
    nodes = spec.offsets if given is None else spec.parsed.offsets
    parts = [(node.label, scope.variable(node)) for node in nodes]
    if given is not None:
        if not (spec.offset_array or spec.offset_column):
            raise LinmodError(
                "the fit had no offset=, so predict takes none; offset() terms are read from the data"
            )
        parts.append(("offset", _per_row(given, scope.source, "offset")))
    first, *others = (_finite([read_numbers(part, label)], label, scope.source)[0] for label, part in parts)
    return sum(others, first)


def _finite(arrays: Sequence[Array], label: str, source: Source) -> Sequence[Array]:
    """A variable of new data with NaN, and a warning, in the rows where it is infinite."""
    infinite = reduce(np.logical_or, map(np.isinf, arrays))
    if not infinite.any():
        return arrays
    warn(f"{label} is infinite in {source.row_names(np.flatnonzero(infinite))}, so its prediction is NaN")
    return [np.where(infinite, np.nan, array) for array in arrays]


def _per_row(given: Any, source: Source, what: str) -> Column:
    """One number, a column's name, an array or a Series, as a column of the source's rows."""
    return read_named(
        np.full(source.n, given) if isinstance(given, Real) else source.aligned(given, what), what
    )
