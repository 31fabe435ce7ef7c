"""A design with everything learned from the data frozen: the same columns for any new rows."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from linmod import _native
from linmod.data.contrasts import Contrast, choose
from linmod.data.text import listing
from linmod.data.values import Floats
from linmod.design import new_rows, record
from linmod.design.frame import ModelFrame
from linmod.design.groupings import GroupingFactor
from linmod.design.record import ARRAY
from linmod.design.terms import Term, Variable, check_width, code_terms
from linmod.errors import LinmodError
from linmod.formula import Formula, Name, Node, names_in
from linmod.formula.evaluation.learned import Learned

INTERCEPT = "(Intercept)"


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
    parts: tuple[Spec, ...] = ()
    """The designs of the formula's parts, which share `learned` and any variable in common."""
    groupings: tuple[GroupingFactor, ...] = ()
    responses: tuple[str, ...] = ()
    """The responses' names, where there are several."""
    response_column: int = 0
    """Which of a frame's `responses` is its `y`."""
    penalised: bool = False
    """Whether it is for a penalised fit, which may be far wider, and can give a new level the effect 0."""
    outcomes: tuple[str, ...] = ()
    """The classes, where the response is one of several."""

    def __post_init__(self) -> None:
        check_width(self.terms, self.variables, self.penalised)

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

    @property
    def has_constant(self) -> bool:
        """Whether it has an intercept, or absorbs one."""
        return self.intercept or any(term.intercept for term in self.parsed.absorbed)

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
    def call_options(self) -> dict[str, str]:
        """The text of any subset, weights and offset that the fit was given."""
        shown = {
            "subset": self.subset.label if isinstance(self.subset, Node) else self.subset,
            "weights": ARRAY if self.weights_array else self.weights and self.weights.label,
            "offset": ARRAY if self.offset_array else self.offset_column and self.offset_column.label,
        }
        return {name: text for name, text in shown.items() if text}

    @property
    def call_arguments(self) -> list[str]:
        """Those, as R prints them in a call of `lm`."""
        return [f"{name} = {text}" for name, text in self.call_options.items()]

    @cached_property
    def data_columns(self) -> tuple[str, ...]:
        """The columns that new data must have."""
        nodes = [*(variable.node for variable in self.variables.values()), *self.offsets]
        return tuple(
            dict.fromkeys(name for node in nodes for name in names_in(node) if name in self.learned.kinds)
        )

    @cached_property
    def all_variables(self) -> dict[str, Variable]:
        """Its own variables, and then those that only its parts have."""
        return {label: one for spec in (self, *self.parts) for label, one in spec.variables.items()}

    @cached_property
    def all_columns(self) -> tuple[str, ...]:
        """The columns that new data must have for the parts and grouping factors too."""
        names = [name for spec in (self, *self.parts) for name in spec.data_columns]
        for node in itertools.chain.from_iterable(self.parsed.groupings):
            names += (name for name in names_in(node) if isinstance(node, Name) or name in self.learned.kinds)
        return tuple(dict.fromkeys(names))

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
            if term.full == (False,):  # the same, but quick on thousands of columns
                label = term.variables[0]
                names += [label + suffix for suffix in self.variables[label].suffixes(False)]
                continue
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
    def products(self) -> list[tuple[str, ...]]:
        """The variables of each term that has several."""
        return [term.variables for term in self.terms if len(term.variables) > 1]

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

    def encode(
        self,
        newdata: Any,
        *,
        unseen: str = "raise",
        offset: Any = None,
        groupings: bool = True,
        defer: bool = False,
    ) -> ModelFrame:
        """Every row of `newdata` under this design, with no response. An infinite value becomes missing.

        A new level of a grouping factor is marked, not refused. Without `groupings`, neither those factors
        nor the parts are read. With `defer`, the caller must pass its predictor to `new_rows.check_finite`.
        """
        spec = self._without_instruments if self.parsed.endogenous else self
        return new_rows.encode(spec, newdata, unseen, offset, groupings, defer)

    @cached_property
    def _without_instruments(self) -> Spec:
        """New rows need none."""
        return replace(self, parts=self.parts[:-1])

    def read_weights(self, newdata: Any, weights: Any, env: Mapping[str, Any] | None = None) -> Floats | None:
        """The weights of new rows: those given, or else the fit's own expression; None if neither."""
        return new_rows.read_weights(self, newdata, weights, env)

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
        terms = code_terms(parsed.terms, variables, parsed.has_constant) if recode else kept
        return replace(
            self, parsed=parsed, variables=variables, terms=terms, intercept=intercept, given_names=names
        )

    def with_groupings(self, groupings: tuple[GroupingFactor, ...]) -> Spec:
        """The same design with its grouping factors' levels. What is known of its columns carries over."""
        other = object.__new__(Spec)
        vars(other).update(vars(self), names=self.names, layout=self.layout, groupings=groupings)
        return other

    def with_responses(self, names: tuple[str, ...], column: int = 0, node: Node | None = None) -> Spec:
        """The same columns for several responses or, with no `names`, for the one that `node` spells."""
        other, parsed = (
            object.__new__(Spec),
            self.parsed if node is None else replace(self.parsed, response=node),
        )
        vars(other).update(vars(self), names=self.names, layout=self.layout)
        vars(other).update(parsed=parsed, responses=names, response_column=column)
        return other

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
        spec = self if unchanged else replace(self, variables=variables, given_names=None)
        parts = tuple(part.with_contrasts(contrasts) for part in self.parts)
        return spec if parts == self.parts else replace(spec, parts=parts)

    @cached_property
    def numeric_columns(self) -> dict[str, str]:
        """By label, the column of each variable that is just a column of numbers."""
        return {
            label: variable.node.name
            for label, variable in self.variables.items()
            if isinstance(variable.node, Name)
            and self.learned.kinds.get(variable.node.name) == "number"
            and variable.contrast is None
        }

    def to_dict(self) -> dict[str, Any]:
        """This design as plain JSON values, with no row of data."""
        return record.write(self)

    @classmethod
    def from_dict(cls, saved: Any, env: Mapping[str, Any] | None = None) -> Spec:
        """The design that `to_dict` described. Functions that came from `env` are taken from this `env`."""
        return record.read(cls, saved, env or {})
