"""Each group's full fit. The engine keeps no group's p x p matrices, so these are made again when wanted."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from linmod import _native
from linmod.design import ModelFrame, Spec
from linmod.design.observations import InMemory, Observations
from linmod.estimators.glm.model import GlmFit, Settings
from linmod.estimators.linear.model import LinearFit, Norms
from linmod.grouped.estimates import GroupEstimates
from linmod.grouped.keys import GroupedRows
from linmod.model.fit import Fit
from linmod.model.parameters import GlmOutcome, Solution

if TYPE_CHECKING:
    from linmod._native import Floats, Rows, Table


def without_estimates(spec: Spec, settings: Settings | None, nobs: int, n_missing: int, why: str) -> Fit:
    """What stands for the fit of a group that has none: NaN throughout."""
    p, nan = len(spec.names), float("nan")
    observations = Observations(spec, n_missing, f"this group has no fit: {why}")
    none, unknown, zeros = np.empty((p, 0)), np.full(p, nan), np.zeros(p)
    triangles = np.full((p + 1, p + 1), nan), np.zeros((p, p))
    solution = Solution(
        nobs, 0, unknown, unknown, np.ones(p, dtype=bool), np.append(zeros, nan), zeros, *triangles, none
    )
    if settings is None:
        return LinearFit(observations, solution, Norms(nan, nan, nan))
    outcome = GlmOutcome(nan, nan, nan, nan, False, 0, "not converged", none, None, None)
    return GlmFit(observations, solution, outcome, settings)


class Triangles(NamedTuple):
    """These parts of a `Solution`, stacked for some groups."""

    coef: Floats
    centre: Floats
    centred_r: Floats
    centred_root: Floats

    @classmethod
    def of(cls, rows: GroupedRows, table: Table, wanted: Rows, options: Any = None) -> Triangles:
        """Fit the `wanted` groups again, on their active rows of `table`."""
        values, count, p = (
            rows.active.triangles(table, wanted, options),
            len(wanted),
            len(rows.frame.spec.names),
        )
        coef, centre, r, root = np.split(values, np.cumsum([p, p + 1, (p + 1) ** 2]), axis=1)
        return cls(coef, centre, r.reshape(count, p + 1, p + 1), root.reshape(count, p, p).swapaxes(1, 2))


class SavedMembers:
    """The groups' fits as a file held them."""

    def __init__(self, fits: Sequence[Fit]) -> None:
        self.fits = fits

    def shared(self, group: int) -> Fit:
        return self.fits[group]

    standalone = shared

    def roots(self, groups: Rows) -> list[Floats]:
        return [self.fits[group].solution.centred_root for group in groups.tolist()]


class Members:
    """The groups' fits, from their rows."""

    def __init__(
        self,
        rows: GroupedRows,
        estimates: GroupEstimates,
        reasons: dict[int, str],
        settings: Settings | None,
        start: Any,
    ) -> None:
        self.rows, self.estimates, self.reasons, self.settings = rows, estimates, reasons, settings
        self.options = settings and settings.for_engine(estimates.spec, start)
        self._fits: dict[int, Fit] = {}
        self._roots: dict[int, Floats] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_fits": {}, "_roots": {}}

    def shared(self, group: int) -> Fit:
        """A group's fit on the whole data's columns, which is kept for the next time."""
        if group not in self._fits:
            self._fits[group] = self._fit(group, self.rows.view(group))
        return self._fits[group]

    def standalone(self, group: int) -> Fit:
        """A group's fit on copies of its rows."""
        return self._fit(group, self.rows.extract(group))

    def roots(self, groups: Rows) -> list[Floats]:
        """The `centred_root` of each of these groups, which have estimates and are in ascending order."""
        if new := [group for group in groups.tolist() if group not in self._roots]:
            table = self.rows.frame.fitting_table(None)
            found = Triangles.of(self.rows, table, np.array(new, dtype=np.int64), self.options)
            self._compare(found.coef, new)
            self._roots.update(zip(new, found.centred_root.copy(), strict=True))
        return [self._roots[group] for group in groups.tolist()]

    def _compare(self, coef: Floats, groups: int | list[int]) -> None:
        """Checking all the data for edits would cost more than a fit, and an edit shows in the result."""
        if (coef != self.estimates.coef[groups]).any():
            self.rows.frame.verify()

    def _solve(self, group: int) -> tuple[dict[str, Any], Any]:
        table = self.rows.frame.fitting_table(self.rows.active.rows(group))
        try:
            solution, rest = _native.lm(table) if self.options is None else _native.glm(table, self.options)
        except ValueError:
            self.rows.frame.verify()
            raise
        self._compare(solution["coef"], group)
        return solution, rest

    def _fit(self, group: int, frame: ModelFrame) -> Fit:
        found = self.estimates
        if group in found.errors:
            nobs, why = int(found.nobs[group]), found.errors[group]
            fit = without_estimates(frame.spec, self.settings, nobs, frame.n_missing, why)
        else:
            solution, rest = self._solve(group)
            if self.settings is None:
                fit = LinearFit(InMemory(frame), Solution(**solution), Norms(*rest))
            else:
                fit = GlmFit(InMemory(frame), Solution(**solution), GlmOutcome(**rest), self.settings)
        fit._hidden, fit._remark = found.hidden[group], self.reasons.get(group)
        return fit
