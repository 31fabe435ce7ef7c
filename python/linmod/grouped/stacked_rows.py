"""Predictions, residuals and robust errors for all the groups at once, each row under its own group's fit."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from linmod import _native
from linmod.design import ModelFrame
from linmod.design.observations import take
from linmod.families import Family, NegativeBinomial
from linmod.grouped.estimates import GroupEstimates
from linmod.grouped.members import Members, SavedMembers, Triangles
from linmod.model.covariance import lengths, sandwich
from linmod.model.parameters import outside, uncentred_root
from linmod.model.rows import FittedRows, GlmRows

if TYPE_CHECKING:
    from linmod._native import Floats, Rows, Table


class GroupPredictor:
    """The groups' fits on a frame's rows, which `codes` and `groups` both sort into them."""

    def __init__(
        self,
        estimates: GroupEstimates,
        members: Members | SavedMembers,
        frame: ModelFrame,
        groups: _native.Groups,
        codes: Rows,
    ) -> None:
        self.estimates, self.members, self.frame = estimates, members, frame
        self.groups, self.codes, self.sizes = groups, codes, groups.sizes()
        self.present = self.sizes > 0
        self.present[estimates.failed] = False
        self.wanted = np.flatnonzero(self.present)
        """The groups that have both rows here and a fit."""

    def _outside(self, null_spaces: dict[int, Floats]) -> list[Rows]:
        own = ((self.groups.rows(g), space) for g, space in null_spaces.items() if self.present[g])
        return [rows[outside(self.frame.table(rows), space)] for rows, space in own]

    def undetermined(self) -> Rows:
        """The rows whose group has no fit, or whose group's data say nothing about such predictors."""
        failed = [self.groups.rows(group) for group in self.estimates.failed if self.sizes[group]]
        return np.concatenate([np.empty(0, np.int64), *failed, *self._outside(self.estimates.null_spaces)])

    def centred(self) -> Floats:
        """Every row's `Solution.centred_predictor`; NaN without a fit."""
        centres, coefs = self.estimates.centre[self.wanted], self.estimates.centred_coef[self.wanted]
        return self.groups.predict(self.frame.table(None), self.wanted, centres, coefs)

    def levels(self) -> Floats:
        """Every row's `Solution.level`."""
        return np.ascontiguousarray(self.estimates.centre[:, -1]).take(self.codes)

    @cached_property
    def roots(self) -> Floats:
        """The wanted groups' `Solution.centred_root`."""
        p = len(self.estimates.spec.names)
        return np.array(self.members.roots(self.wanted)).reshape(len(self.wanted), p, p)

    def variances(self) -> Floats:
        """Every row's `Solution.spread`."""
        count, p, _ = self.roots.shape
        centres, columns = self.estimates.centre[self.wanted], self.roots.swapaxes(1, 2).reshape(count, p * p)
        return self.groups.squared_norms(self.frame.table(None), self.wanted, centres, columns)

    def separated(self) -> Rows:
        """The rows that rest on a coefficient which is infinite in their group."""
        return np.concatenate([np.empty(0, np.int64), *self._outside(self.estimates.divergent)])

    def finite_variances(self) -> Floats:
        """`variances`, with NaN where separation makes them infinite."""
        variances = self.variances()
        variances[self.separated()] = np.nan
        return variances


class OwnRows(GroupPredictor):
    """The groups' fits on the rows that they used. To `FittedRows`, it is one fit."""

    def __init__(self, estimates: GroupEstimates, members: Members) -> None:
        own = members.rows
        super().__init__(estimates, members, own.frame, own.used, own.codes)
        self.own, self.nobs = own, int(estimates.nobs.sum())

    @property
    def level(self) -> Floats:
        return take(self.levels(), self.frame.rows)

    def centred_fitted(self, table: Table) -> Floats:
        centred = self.centred()
        if len(table) > self.nobs:
            centred[self.undetermined()] = np.nan
        return take(centred, self.frame.rows)

    def spread(self, table: Table) -> Floats:
        return take(self.variances(), self.frame.rows)

    def evaluate(self, quantity: str, eta: Floats, y: Floats) -> Floats:
        """`Family.evaluate`, with each group's own theta if it has one."""
        family: Family | None = self.estimates.family
        assert family is not None
        if not family.estimates_theta:
            return family.evaluate(quantity, eta, y)
        values, thetas = np.full(len(eta), np.nan), self.estimates.statistics["theta"]
        for group in self.wanted.tolist():
            rows = self.groups.rows(group)
            rows = rows if self.frame.rows is None else self.frame.rows.searchsorted(rows)
            values[rows] = NegativeBinomial(thetas[group], family.link).evaluate(quantity, eta[rows], y[rows])
        return values

    def rows(self) -> FittedRows:
        """The quantities of the rows that have no missing value."""
        perfect = (self.estimates.totals[:, 0] == 0) & self.present
        exact = perfect.take(take(self.codes, self.frame.rows)) if perfect.any() else False
        if self.estimates.family is None:
            return FittedRows(self.frame, self.own.observations.active, self, exact)
        return GlmRows(self.frame, self.own.observations.active, self, exact, self)

    def residuals(self, type: str) -> tuple[Floats, pd.Index]:
        """With their rows' labels; NaN in a group that has no fit."""
        rows = self.rows()
        values = getattr(rows, f"{type}_residuals")
        if self.estimates.failed:
            values[~self.present.take(take(self.codes, self.frame.rows))] = np.nan
        return rows.label(values)

    @np.errstate(all="ignore")
    def robust_errors(self, type: str) -> Floats:
        """Each group's standard errors of one of the HC types; NaN where undefined or nearly zero."""
        found, wanted, rows = self.estimates, self.wanted, self.rows()
        scores, codes = rows.active(rows.scores), take(self.codes, rows.positions)
        scale = np.zeros(len(found.nobs))
        np.maximum.at(scale, codes, np.abs(scores))
        scale[scale == 0] = 1
        scores = sandwich.inflated(scores / scale.take(codes), rows, type)
        table = sandwich.weighted_by(self.frame, rows.positions, scores)
        weighted, centres = Triangles.of(self.own, table, wanted), found.centre[wanted]
        half = sandwich.half_of(weighted.centred_r, weighted.centre - centres, self.roots)
        scale *= np.sqrt(sandwich.correction(type, found.nobs, found.df_residual))
        scale[found.df_residual == 0] = np.nan
        own, errors = lengths(uncentred_root(self.roots, centres) @ half), np.full(found.coef.shape, np.nan)
        own[own < 1e-5 * found.unit_se[wanted] * np.abs(half).max(axis=(1, 2), initial=0.0)[:, None]] = np.nan
        errors[wanted] = own
        return errors * scale[:, None]
