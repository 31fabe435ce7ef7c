"""Every group's estimates as arrays, with what is wrong in each group and which coefficients that hides."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from linmod.data.text import listing
from linmod.design import Spec
from linmod.errors import ConvergenceWarning, RankWarning
from linmod.estimators.glm.model import GlmFit
from linmod.estimators.linear.model import LinearFit
from linmod.families import Family
from linmod.grouped.keys import GroupedRows
from linmod.model import problems as findings
from linmod.model import statistics
from linmod.model.fit import Fit
from linmod.model.parameters import GlmOutcome, Mask
from linmod.model.problems import Finding

if TYPE_CHECKING:
    from linmod._native import Floats, Rows

# The first columns of the engine's `values` for a GLM; least squares uses three of them.
_OUTCOME = ("deviance", "null_deviance", "pearson", "loglik", "fractional", "iterations", "theta", "theta_se")


class GroupEstimates:
    """What `Groups.fit` found. Matrices have a row for each group; `family` is None for least squares."""

    def __init__(
        self,
        spec: Spec,
        family: Family | None,
        nobs: Rows,
        values: Floats,
        errors: dict[int, str],
        null_spaces: dict[int, Floats],
        divergent: dict[int, Floats],
        statuses: dict[int, str],
    ) -> None:
        self.spec, self.family, self.nobs = spec, family, nobs
        self.errors, self.null_spaces, self.divergent, self.statuses = (
            errors,
            null_spaces,
            divergent,
            statuses,
        )
        p = len(spec.names)
        parts = np.split(values, len(_OUTCOME) + p * np.arange(4), axis=1)
        self.totals, self.coef, self.unit_se, self.centred_coef, self.centre = parts
        self.rank = np.full(len(nobs), p)
        self.aliased = np.zeros((len(nobs), p), dtype=bool)
        # For each group and aliased column, the columns that it depends on and then itself.
        self._ties = {group: _supports(null_space) for group, null_space in null_spaces.items()}
        self._tied: dict[int, list[int]] = {}
        for group, ties in self._ties.items():
            self.aliased[group, [tie[-1] for tie in ties]] = True
            self.rank[group] -= len(ties)
        self.rank[list(errors)] = 0
        self.failed = sorted([*errors, *(g for g, status in statuses.items() if status == "not converged")])

    @classmethod
    def of_fits(
        cls, spec: Spec, family: Family | None, fits: Sequence[Fit], errors: dict[int, str]
    ) -> GroupEstimates:
        """The same arrays, from each group's own fit."""
        values = np.full((len(fits), len(_OUTCOME) + 4 * len(spec.names) + 1), np.nan)
        null_spaces, divergent, statuses = {}, {}, {}
        for group, fit in enumerate(fits):
            if group in errors:
                continue
            if isinstance(fit, GlmFit):
                values[group, : len(_OUTCOME)] = [getattr(fit.outcome, name) for name in _OUTCOME]
                if fit.outcome.status != "converged":
                    statuses[group] = fit.outcome.status
            elif isinstance(fit, LinearFit):
                values[group, :3] = fit.norms
            found = fit.solution
            values[group, len(_OUTCOME) :] = np.concatenate(
                [found.coef, found.unit_se, found.centred_coef, found.centre]
            )
            if found.null_space.size:
                null_spaces[group] = found.null_space
            if fit._divergent.size:
                divergent[group] = fit._divergent
        nobs = np.array([fit.nobs for fit in fits], dtype=np.int64)
        return cls(spec, family, nobs, values, errors, null_spaces, divergent, statuses)

    def find_ties(self, rows: GroupedRows) -> None:
        """Find, by group, the coefficients that would take on another meaning because a column is aliased.

        Without its reference level, say, a group's `gb` would be b less the last level. A column that is
        aliased in all the rows together changes the meaning in every group alike, and so hides nothing. Nor
        does a constant numeric column hide the intercept, which is the group's level at its only value.
        """
        if not self._ties:
            return
        spec = self.spec
        shared: Any = np.delete(self.aliased, list(self.errors), axis=0).all(axis=0)
        if shared.any():
            shared &= rows.aliased_together()
        numeric = [not any(spec.variables[label].levels for label, _ in parts) for parts in spec.structure]
        harmful = {
            tie
            for tie in set().union(*self._ties.values())
            if not (shared[tie[-1]] or (spec.intercept and tie[:-1] == (0,) and numeric[tie[-1]]))
        }
        for group, ties in self._ties.items():
            if columns := {j for tie in ties if tie in harmful for j in tie[:-1]}:
                self._tied[group] = sorted(columns)

    @cached_property
    def hidden(self) -> Mask:
        """The coefficients that are NaN besides the aliased ones: tied to those, infinite or unconverged."""
        hidden = np.zeros_like(self.aliased)
        for group, columns in self._tied.items():
            hidden[group, columns] = True
        for group, divergent in self.divergent.items():
            hidden[group] |= divergent.any(axis=1)
        hidden[self.failed] = True
        return hidden

    @property
    def df_residual(self) -> Rows:
        return self.nobs - self.rank

    @property
    def scale(self) -> Floats:
        """The root of each group's dispersion."""
        if self.family is not None:
            return np.sqrt(self.statistics["dispersion"])
        df = self.df_residual
        return self.totals[:, 0] / np.sqrt(np.where(df > 0, df, np.nan))

    @property
    def test_df(self) -> Rows | None:
        """The degrees of freedom of the t tests, as a column; None where the dispersion is known."""
        return self.df_residual[:, None] if self.family is None or self.family.dispersion is None else None

    @cached_property
    def statistics(self) -> dict[str, Any]:
        """The columns of `glance`."""
        sizes = self.nobs, self.rank, self.spec.intercept
        if self.family is None:
            return statistics.linear(self.totals[:, 0], self.totals[:, 1], self.totals[:, 2], *sizes)
        outcome = SimpleNamespace(**dict(zip(_OUTCOME, self.totals.T, strict=True)))
        found = statistics.generalised(outcome, self.family, *sizes)
        converged = np.ones(len(self.nobs), dtype=bool)
        converged[self.failed] = False
        theta = {"theta": outcome.theta} if self.family.estimates_theta else {}
        return {**found, **theta, "converged": converged}

    def findings(self, rows: GroupedRows) -> dict[int, list[Finding]]:
        """What is wrong with each group that has anything wrong, one sentence for each thing."""
        spec, family, totals = self.spec, self.family, self.totals
        perfect = totals[:, 0] == 0
        suspect = np.zeros_like(perfect)
        if family is not None:
            perfect = (perfect | (self.df_residual == 0)) & (family.dispersion is None)
            suspect = (totals[:, 4] == 1) | (totals[:, 3] == -np.inf)
            suspect |= np.isnan(totals[:, 7]) & family.estimates_theta
        listed = {*self.errors, *self.null_spaces, *self.divergent, *self.statuses}
        factors = [label for label, variable in spec.variables.items() if variable.levels and self._ties]
        present = {label: rows.levels_present(label) for label in factors}
        none = np.empty((len(spec.names), 0))
        found: dict[int, list[Finding]] = {}
        worded: dict[Any, list[Finding]] = {}  # many groups are often degenerate in just the same way
        for group in sorted(listed.union(np.flatnonzero(perfect | suspect).tolist())):
            nobs = int(self.nobs[group])
            if group in self.errors:
                found[group] = [Finding(ConvergenceWarning if nobs else RankWarning, self.errors[group])]
                continue
            exact = bool(perfect[group])  # the number of rows is worded only then
            state = (nobs * exact, exact, totals[group, 1] == 0 and not spec.has_offset)
            case = (self._ties.get(group), *state, *(seen[group].tobytes() for seen in present.values()))
            if case not in worded:
                worded[case] = [
                    finding._replace(message=self._explained(finding.message, group, present))
                    for finding in findings.degenerate(spec, self.null_spaces.get(group, none), *state)
                ]
            own = worded[case]
            if family is not None:
                iteration = findings.of_iteration(spec, family, self._outcome(group, none))
                own = [one._replace(message=_first_sentence(one.message)) for one in iteration] + own
            if own:
                found[group] = own
        return found

    def _explained(self, message: str, group: int, present: Mapping[str, Mask]) -> str:
        """`message`, after the levels that the group lacks and before the coefficients that it hides."""
        parts = []
        for label, seen in present.items():
            levels = self.spec.variables[label].levels
            if lacking := [levels[j] for j in np.flatnonzero(~seen[group])]:
                parts.append(f"{label} lacks the level{'s' * (len(lacking) > 1)} {listing(lacking, 4)}")
        parts.append(message)
        if tied := self._tied.get(group):
            names = listing(self.spec.names[j] for j in tied)
            parts.append(f"{names} would not mean the same as in other groups, so NaN too")
        return "; ".join(parts)

    def _outcome(self, group: int, none: Floats) -> GlmOutcome:
        fields: dict[str, Any] = dict(zip(_OUTCOME, self.totals[group].tolist(), strict=True))
        if math.isnan(fields["theta"]):
            fields["theta"] = fields["theta_se"] = None
        fields["iterations"] = int(fields["iterations"])
        status, divergent = self.statuses.get(group, "converged"), self.divergent.get(group, none)
        return GlmOutcome(**fields, status=status, divergent=divergent)


def _supports(null_space: Floats) -> tuple[tuple[int, ...], ...]:
    return tuple(tuple(vector.nonzero()[0].tolist()) for vector in null_space.T)


def _first_sentence(message: str) -> str:
    return message.partition(". The ")[0].rstrip(".")
