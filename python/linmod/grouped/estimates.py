"""Every group's parameters as arrays, with which coefficients a group's faults hide, and why."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from linmod.data.text import listing
from linmod.design import Spec
from linmod.errors import ConvergenceWarning, RankWarning
from linmod.grouped.rows import GroupedRows
from linmod.model import problems
from linmod.model.parameters import Mask
from linmod.model.problems import Problem
from linmod.model.protocol import Model

if TYPE_CHECKING:
    from linmod._native import Floats, GroupFits, Rows


@dataclass(eq=False, kw_only=True)
class GroupEstimates:
    """Arrays have a row for each group, and dicts hold only the groups that have such a thing."""

    spec: Spec
    nobs: Rows
    coef: Floats
    centred_coef: Floats
    centre: Floats
    errors: dict[int, str]
    """Why a group has no estimates."""
    null_spaces: dict[int, Floats]
    divergent: dict[int, Floats]
    unconverged: Sequence[int]
    names: tuple[str, ...] = ()
    """The parameters', if they may not be the design's columns'."""

    def __post_init__(self) -> None:
        self.rank = np.full(len(self), self.coef.shape[1])
        self.aliased = np.zeros(self.coef.shape, dtype=bool)
        # For each group and aliased column, the columns that it depends on and then itself.
        self._ties = {group: _supports(null_space) for group, null_space in self.null_spaces.items()}
        self._tied: dict[int, list[int]] = {}
        for group, ties in self._ties.items():
            self.aliased[group, [tie[-1] for tie in ties]] = True
            self.rank[group] -= len(ties)
        self.rank[list(self.errors)] = 0
        self.failed = sorted({*self.errors, *self.unconverged})
        self.hidden = np.zeros_like(self.aliased)
        """The coefficients that are NaN besides the aliased ones: tied to those, infinite or unconverged."""
        for group, divergent in self.divergent.items():
            self.hidden[group] = divergent.any(axis=1)
        self.hidden[self.failed] = True

    @classmethod
    def of_engine(cls, spec: Spec, nobs: Rows, found: GroupFits) -> GroupEstimates:
        """From one call of the engine."""
        return cls(
            spec=spec,
            nobs=nobs,
            coef=found["coef"],
            centred_coef=found["centred_coef"],
            centre=found["centre"],
            errors=found["errors"],
            null_spaces=found["null_spaces"],
            divergent=found["divergent"],
            unconverged=[group for group, status in found["statuses"].items() if status == "not converged"],
        )

    @classmethod
    def of_models(cls, spec: Spec, models: Sequence[Model], errors: dict[int, str]) -> GroupEstimates:
        """From each group's own model."""
        each = [model.parameters for model in models]
        estimates = cls(
            spec=spec,
            nobs=np.array([own.nobs for own in each], dtype=np.int64),
            coef=np.array([own.coef for own in each]),
            centred_coef=np.array([own.centred_coef for own in each]),
            centre=np.array([own.centre for own in each]),
            errors=errors,
            null_spaces={group: own.null_space for group, own in enumerate(each) if own.null_space.size},
            divergent={group: own.divergent for group, own in enumerate(each) if own.divergent.size},
            unconverged=[group for group, model in enumerate(models) if not model.converged],
            names=models[0].names,
        )
        for group, own in enumerate(each):
            if own.hidden is not None:
                estimates.hidden[group] |= own.hidden
        return estimates

    def __len__(self) -> int:
        return len(self.nobs)

    @property
    def fitted(self) -> Rows:
        """The groups that have usable estimates."""
        return np.delete(np.arange(len(self)), self.failed)

    @property
    def df_residual(self) -> Rows:
        return self.nobs - self.rank

    def shown(self, values: Floats) -> Floats:
        """A value for each group and coefficient, with NaN wherever the coefficient is."""
        return np.where(self.aliased | self.hidden, np.nan, values)

    def hide_ties(self, rows: GroupedRows) -> None:
        """Hide, by group, the coefficients that would take on another meaning because a column is aliased.

        Without its reference level, say, a group's `gb` would be b less the last level. A column that is
        aliased in all the rows together changes the meaning in every group alike, and so hides nothing. Nor
        does a constant numeric column hide the intercept, which is the group's level at its only value.
        """
        if not self._ties:
            return
        spec = self.spec
        shared: Any = np.delete(self.aliased, list(self.errors), axis=0).all(axis=0)
        numeric = [False] * len(shared)
        if self.names in ((), spec.names):
            if shared.any():
                shared &= rows.aliased_together()
            numeric = [
                not any(spec.variables[label].levels for label, _ in parts) for parts in spec.structure
            ]
        harmful = {
            tie
            for tie in set().union(*self._ties.values())
            if not (shared[tie[-1]] or (spec.intercept and tie[:-1] == (0,) and numeric[tie[-1]]))
        }
        for group, ties in self._ties.items():
            if columns := {j for tie in ties if tie in harmful for j in tie[:-1]}:
                self._tied[group] = sorted(columns)
                self.hidden[group, self._tied[group]] = True

    def degenerate(self, perfect: Mask, constant: Mask) -> dict[int, list[Problem]]:
        """`problems.degenerate` for every group that has estimates and is so."""
        found, none = {}, np.empty((self.coef.shape[1], 0))
        worded: dict[Any, list[Problem]] = {}  # many groups are often degenerate in just the same way
        for group in {*self.null_spaces, *np.flatnonzero(perfect).tolist()}.difference(self.errors):
            exact = bool(perfect[group])  # the number of rows is worded only then
            state = (int(self.nobs[group]) * exact, exact, bool(constant[group]))
            if (case := (self._ties.get(group), *state)) not in worded:
                worded[case] = problems.degenerate(self.spec, self.null_spaces.get(group, none), *state)
            found[group] = worded[case]
        return found

    def explained(self, rows: GroupedRows, own: Mapping[int, Sequence[Problem]]) -> dict[int, list[Problem]]:
        """By group, its `own` problems with what they mean among other groups, or why it has no estimates."""
        factors = [label for label, variable in self.spec.variables.items() if variable.levels and self._ties]
        present = {label: rows.levels_present(label) for label in factors}
        worded: dict[Any, Problem] = {}

        def explain(problem: Problem, group: int) -> Problem:
            if problem.category is not RankWarning:
                return problem
            case = (problem, self._ties.get(group), *(seen[group].tobytes() for seen in present.values()))
            if case not in worded:
                worded[case] = problem._replace(message=self._in_context(problem.message, group, present))
            return worded[case]

        found = {group: [explain(problem, group) for problem in listed] for group, listed in own.items()}
        for group, why in self.errors.items():
            found[group] = [Problem(ConvergenceWarning if self.nobs[group] else RankWarning, why)]
        return dict(sorted(found.items()))

    def _in_context(self, message: str, group: int, present: Mapping[str, Mask]) -> str:
        """`message`, after the levels that the group lacks and before the coefficients that it hides."""
        parts = []
        for label, seen in present.items():
            levels = self.spec.variables[label].levels
            if lacking := [levels[j] for j in np.flatnonzero(~seen[group])]:
                parts.append(f"{label} lacks the level{'s' * (len(lacking) > 1)} {listing(lacking, 4)}")
        parts.append(message)
        if tied := self._tied.get(group):
            names = listing((self.names or self.spec.names)[j] for j in tied)
            parts.append(f"{names} would not mean the same as in other groups, so NaN too")
        return "; ".join(parts)


def _supports(null_space: Floats) -> tuple[tuple[int, ...], ...]:
    return tuple(tuple(vector.nonzero()[0].tolist()) for vector in null_space.T)
