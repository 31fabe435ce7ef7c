"""A design with everything learned from the data frozen: the same columns for any new rows."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from numbers import Real
from typing import Any

import numpy as np

from linmod import _native
from linmod.data.arrays import read_named
from linmod.data.contrasts import Contrast, choose
from linmod.data.frames import Source, open_source
from linmod.data.matrices import matrix_source
from linmod.data.text import listing
from linmod.data.values import Array, Column, Factor, Floats, Matrix, as_factor, as_numbers, lookup, recode
from linmod.design import record
from linmod.design.frame import ModelFrame, read_numbers
from linmod.design.record import ARRAY
from linmod.design.terms import Term, Variable, check_width, code_terms
from linmod.errors import LinmodError, check_option, warn
from linmod.formula import Formula, Node, names_in
from linmod.formula.evaluation.scope import Learned, Scope, check_seen

INTERCEPT = "(Intercept)"
_ASK_FOR_WEIGHTS = "so a prediction interval needs the new rows' own: pass weights=, such as weights=1"


@dataclass(frozen=True, eq=False, repr=False)
class Spec:
    """The columns of a model matrix, and how to make them from data."""

    parsed: Formula
    variables: dict[str, Variable]
    terms: tuple[Term, ...]
    """The terms other than the intercept."""
    intercept: bool
    learned: Learned
    offset_column: Node | None = None
    """The column, or the expression, that `offset=` named."""
    offset_array: bool = False
    """Whether `offset=` was an array, which must be given again to predict."""
    given_names: tuple[str, ...] | None = None
    matrix_columns: tuple[str, ...] | None = None
    """For a fit on a matrix X, the name under which each of its columns is read."""
    weights: Node | None = None
    """The column, or the expression, that `weights=` named."""
    weights_array: bool = False
    """Whether `weights=` was an array, so that a prediction interval must be given the new rows' own."""
    subset: Node | str | None = None
    """The expression of `subset=`, or a placeholder for it. It is only ever shown."""

    def __post_init__(self) -> None:
        check_width(self.terms, self.variables)

    def __repr__(self) -> str:
        return f"Spec({self.formula!r})"

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @property
    def formula(self) -> str:
        """The formula as R prints it, with `.` expanded."""
        return self.parsed.text

    @property
    def response(self) -> str | None:
        """The response's label."""
        return self.parsed.response.label if self.parsed.response else None

    def check_response(self) -> None:
        """Refuse to fit a one-sided formula."""
        if self.parsed.response is None:
            raise LinmodError("the formula needs a response, as in y ~ x")

    @cached_property
    def offsets(self) -> tuple[Node, ...]:
        """The offsets that are read from the data: the formula's, then the one that `offset=` named."""
        return self.parsed.offsets + ((self.offset_column,) if self.offset_column else ())

    @property
    def has_offset(self) -> bool:
        """Whether there is an offset of any kind."""
        return self.offset_array or bool(self.offsets)

    @property
    def call_arguments(self) -> list[str]:
        """The fit's subset, weights and offset, as R prints them in a call of `lm`."""
        shown = {
            "subset": self.subset.label if isinstance(self.subset, Node) else self.subset,
            "weights": ARRAY if self.weights_array else self.weights and self.weights.label,
            "offset": ARRAY if self.offset_array else self.offset_column and self.offset_column.label,
        }
        return [f"{name} = {text}" for name, text in shown.items() if text]

    @cached_property
    def data_columns(self) -> tuple[str, ...]:
        """The columns that new data must have."""
        nodes = [*(variable.node for variable in self.variables.values()), *self.offsets]
        return tuple(
            dict.fromkeys(name for node in nodes for name in names_in(node) if name in self.learned.kinds)
        )

    @cached_property
    def structure(self) -> tuple[tuple[tuple[str, int], ...], ...]:
        """For each model column, its variables and which of each one's columns (or levels) it takes."""
        columns: list[tuple[tuple[str, int], ...]] = [()] * self.intercept
        for term in self.terms:
            parts = [
                [(label, j) for j in range(len(self.variables[label].suffixes(full)))]
                for label, full in zip(term.variables, term.full, strict=True)
            ]
            columns += (column[::-1] for column in itertools.product(*parts[::-1]))
        return tuple(columns)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The model columns' names, as R gives them."""
        if self.given_names is not None:
            return self.given_names
        names = [INTERCEPT] * self.intercept
        for term in self.terms:
            parts = [
                [label + suffix for suffix in self.variables[label].suffixes(full)]
                for label, full in zip(term.variables, term.full, strict=True)
            ]
            names += (":".join(column[::-1]) for column in itertools.product(*parts[::-1]))
        return tuple(names)

    @cached_property
    def assign(self) -> tuple[int, ...]:
        """Each model column's term, counted from 1; the intercept's is 0."""
        numbers = ([number] * term.width(self.variables) for number, term in enumerate(self.terms, 1))
        return (0,) * self.intercept + tuple(itertools.chain.from_iterable(numbers))

    @cached_property
    def layout(self) -> _native.Layout:
        """The engine's description. Numeric columns and factors are each counted in variable order."""
        places: dict[str, Any] = {}
        numerics = factors = 0
        for label, variable in self.variables.items():
            if variable.contrast is None:
                places[label] = list(range(numerics, numerics := numerics + variable.width))
            else:
                places[label], factors = factors, factors + 1

        def part(label: str, full: bool) -> Any:
            variable = self.variables[label]
            if variable.contrast is None:
                return places[label]
            treatment = variable.contrast.name == "treatment"
            coding = None if full else variable.contrast.reference if treatment else variable.contrast_matrix
            return places[label], len(variable.levels), coding

        terms = [list(map(part, term.variables, term.full)) for term in self.terms]
        return _native.Layout([[]] * self.intercept + terms, self.names)

    def encode(self, newdata: Any, *, unseen: str = "raise", offset: Any = None) -> ModelFrame:
        """Every row of `newdata` under this design, with no response. An infinite value becomes missing."""
        if unseen != "raise":
            check_option("unseen", unseen, ("raise", "nan"))
        source = self._open(newdata)
        scope = Scope(source, self.learned, frozen=True)
        scope.unseen = unseen
        values: dict[str, Sequence[Array]] = {}
        for label, variable in self.variables.items():
            value = scope.variable(variable.node)
            if variable.contrast is not None:
                values[label] = (self._codes(variable, value, unseen),)
            elif type(value) is np.ndarray and len(variable.basis) == 1:
                values[label] = (value,)
            elif isinstance(value, Matrix) and len(value.columns) == variable.width:
                values[label] = value.columns
            else:
                raise LinmodError(
                    f"{label} does not give the {variable.width} numeric column(s) it did in the fit"
                )
        frame = ModelFrame(self, source, values)
        if offset is not None or self.has_offset:
            frame.offset = self._offset(scope, offset)
        scan = _native.scan(source.n, frame.numerics, (), ())
        if scan.infinite is not None or scan.rows is not None:  # it skips a row that also has a NaN
            frame.arrays = {label: _finite(arrays, label, source) for label, arrays in values.items()}
            frame = frame.with_spec(self)
        for label, rows in scope.undefined.items():
            warn(
                f"{label} is undefined in {source.row_names(np.flatnonzero(rows))}, so its prediction is NaN"
            )
        return frame

    def read_weights(self, newdata: Any, weights: Any, env: Mapping[str, Any] | None = None) -> Floats | None:
        """The weights of new rows: those given, or else the fit's own expression. None if there are neither.

        `env` serves an expression that is given here.
        """
        if weights is None and self.weights is None:
            if self.weights_array:
                raise LinmodError(f"the fit's weights were an array, {_ASK_FOR_WEIGHTS}")
            return None
        source = newdata if isinstance(newdata, Source) else self._open(newdata)
        if weights is None:
            column = self._fitted_weights(source)
        elif isinstance(weights, str):
            scope = Scope(source, self.learned.copy(), env)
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

    def _fitted_weights(self, source: Source) -> Column:
        assert self.weights is not None
        try:
            return Scope(source, self.learned, frozen=True).weights(self.weights)
        except LinmodError as error:
            raise LinmodError(
                f"the fit's weights cannot be read from the new data ({error}), {_ASK_FOR_WEIGHTS}"
            ) from None

    def _open(self, newdata: Any) -> Source:
        if self.matrix_columns is None:
            return open_source(newdata, self.data_columns)
        source = matrix_source(newdata, self.matrix_columns, named=self.given_names is not None)
        if self.intercept and (as_numbers(source.column(self.matrix_columns[0])) != 1).any():
            raise LinmodError("the first column of X must be all ones, as it was in the fit")
        return source

    def _codes(self, variable: Variable, value: Any, unseen: str) -> Array:
        factor = value if isinstance(value, Factor) else as_factor(value)
        if factor.levels == variable.levels:
            return factor.codes
        known, levels = self._positions[variable.label], factor.levels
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

    @cached_property
    def _positions(self) -> dict[str, dict[str, int]]:
        return {label: {level: j for j, level in enumerate(v.levels)} for label, v in self.variables.items()}

    def _offset(self, scope: Scope, given: Any) -> Floats:
        """The formula's offsets, plus the one given, which takes the place of the fit's `offset=`."""
        if given is None and self.offset_array:
            raise LinmodError("the fit's offset was an array, so new data needs its own: pass offset=")
        nodes = self.offsets if given is None else self.parsed.offsets
        parts = [(node.label, scope.variable(node)) for node in nodes]
        if given is not None:
            if not (self.offset_array or self.offset_column):
                raise LinmodError(
                    "the fit had no offset=, so predict takes none; offset() terms are read from the data"
                )
            parts.append(("offset", _per_row(given, scope.source, "offset")))
        first, *others = (
            _finite([read_numbers(part, label)], label, scope.source)[0] for label, part in parts
        )
        return sum(others, first)

    def keep_terms(
        self, labels: Iterable[str], *, intercept: bool | None = None, recode: bool = True
    ) -> Spec:
        """The design of only these terms: as R would build it if `recode`, else with the same columns."""
        wanted = set(labels)
        known = [term.label for term in self.terms]
        if unknown := wanted.difference(known):
            raise LinmodError(f"the model has no term {listing(sorted(unknown))}; it has {listing(known)}")
        kept = tuple(term for term in self.terms if term.label in wanted)
        intercept = self.intercept if intercept is None else intercept
        parsed = replace(self.parsed, intercept=intercept).keep(
            term.variables for term in kept if term.variables
        )
        variables = {label: self.variables[label] for label in parsed.variables}
        names = None
        if self.given_names is not None and (not recode or self.matrix_columns is not None):
            numbers = {number for number, term in enumerate(self.terms, 1) if term.label in wanted}
            first = (self.names[0] if self.intercept else INTERCEPT,) * intercept
            names = first + tuple(
                name for name, number in zip(self.names, self.assign, strict=True) if number in numbers
            )
        terms = code_terms(parsed.terms, variables, intercept) if recode else kept
        return replace(
            self, parsed=parsed, variables=variables, terms=terms, intercept=intercept, given_names=names
        )

    def with_terms(self, terms: Iterable[Term], names: Iterable[str] | None = None) -> Spec:
        """The same variables under terms ordered and coded, and columns named, by rules other than R's."""
        return replace(self, terms=tuple(terms), given_names=None if names is None else tuple(names))

    def with_contrasts(self, contrasts: Any) -> Spec:
        """The same terms with one contrast for every factor, or those of a mapping from labels."""
        variables = dict(self.variables)
        for label, variable in self.variables.items():
            request = contrasts.get(label) if isinstance(contrasts, Mapping) else contrasts
            if variable.contrast is not None and request is not None:
                variables[label] = replace(
                    variable, contrast=Contrast.resolve(choose(request), label, variable.levels)
                )
        unchanged = all(variables[label].contrast == old.contrast for label, old in self.variables.items())
        return self if unchanged else replace(self, variables=variables, given_names=None)

    def to_dict(self) -> dict[str, Any]:
        """This design as plain JSON values, with no row of data."""
        return record.write(self)

    @classmethod
    def from_dict(cls, saved: Any, env: Mapping[str, Any] | None = None) -> Spec:
        """The design that `to_dict` described. Functions that came from `env` are taken from this `env`."""
        return record.read(cls, saved, env or {})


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
