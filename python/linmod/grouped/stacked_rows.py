"""Predictions, residuals and robust errors for all the groups at once, from their stacked estimates."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from linmod import _native
from linmod.design import ModelFrame
from linmod.design.observations import take
from linmod.families import NegativeBinomial
from linmod.grouped.predictions import GroupPredictions
from linmod.grouped.rows import GroupedRows
from linmod.model.covariance import lengths, sandwich
from linmod.model.parameters import MOST_BLUR, outside, uncentred
from linmod.model.prediction import NO_ROWS, Uncertainty
from linmod.model.rows import FittedRows, fitted_rows

if TYPE_CHECKING:
    from linmod._native import Column, Floats, Rows, Table
    from linmod.grouped.vectorised import VectorisedModel


class _Stacked(GroupPredictions):
    """Products of every row of the frame with its own group's estimates."""

    model: VectorisedModel

    def outside(self, spaces: dict[int, Floats]) -> list[Rows]:
        own = ((self.groups.rows(group), space) for group, space in spaces.items() if self.present[group])
        return [rows[outside(self.frame.table(rows), space)] for rows, space in own]

    def lost(self) -> list[Rows]:
        """The rows whose group has no fit, or whose group's data say nothing about such predictors."""
        return self.without_fit() + self.outside(self.model.estimates.null_spaces)

    def centred(self) -> Floats:
        """Every row's `Parameters.centred_predictor`; NaN without a fit."""
        found, wanted = self.model.estimates, self.wanted
        return self.groups.predict(
            self.frame.table(None), wanted, found.centre[wanted], found.centred_coef[wanted]
        )

    def levels(self) -> Floats:
        """Every row's `Parameters.level`."""
        return np.ascontiguousarray(self.model.estimates.centre[:, -1]).take(self.codes)

    @cached_property
    def roots(self) -> Floats:
        """The wanted groups' `Solution.centred_root`."""
        p = len(self.model.names)
        return np.array(self.model.members.roots(self.wanted)).reshape(len(self.wanted), p, p)

    def spread(self, table: Table | None = None) -> Floats:
        """The `Solution.spread` of the frame's `rows`."""
        count, p, _ = self.roots.shape
        centres, columns = (
            self.model.estimates.centre[self.wanted],
            self.roots.swapaxes(1, 2).reshape(count, p * p),
        )
        variances = self.groups.squared_norms(self.frame.table(None), self.wanted, centres, columns)
        return take(variances, self.frame.rows)

    def separated(self) -> Rows:
        divergent = self.model.estimates.divergent
        return self.places(self.outside(divergent)) if divergent else NO_ROWS

    def uncertainty(self) -> Uncertainty:
        # A row in no group takes the last group's scale, and is NaN all the same.
        codes, df = take(self.codes, self.frame.rows), self.model.test_df
        scale, spread = self.model.scales[codes], self.spread()
        np.sqrt(spread, out=spread)
        spread *= scale
        return Uncertainty(spread, df if isinstance(df, float) else df[codes, 0], scale)


class StackedPredictions(_Stacked):
    """Every row's prediction in one call of the engine."""

    @np.errstate(all="ignore")
    def __init__(
        self, model: VectorisedModel, frame: ModelFrame, groups: _native.Groups, codes: Column
    ) -> None:
        super().__init__(model, frame, groups, codes)
        eta = self.centred()
        eta += self.levels()
        if frame.offset is not None:
            eta += frame.offset
        self.finish(eta, self.lost())


class OwnRows(_Stacked):
    """The groups' fits on the rows that they used. To `FittedRows`, it is one fit."""

    blur = 0.0

    def __init__(self, model: VectorisedModel, own: GroupedRows) -> None:
        super().__init__(model, own.frame, own.used, own.codes)
        self.own, self.nobs = own, int(model.estimates.nobs.sum())

    @property
    def level(self) -> Floats:
        return take(self.levels(), self.frame.rows)

    def centred_fitted(self, table: Table) -> Floats:
        centred = self.centred()
        if len(table) > self.nobs:
            centred[np.concatenate([NO_ROWS, *self.lost()])] = np.nan
        return take(centred, self.frame.rows)

    @property
    def is_normal(self) -> bool:
        return self.model.family.is_normal

    def evaluate(self, quantity: str, eta: Floats, y: Floats) -> Floats:
        """`Family.evaluate`, with each group's own theta if it has one."""
        family = self.model.family
        if not family.estimates_theta:
            return family.evaluate(quantity, eta, y)
        values, thetas = np.full(len(eta), np.nan), self.model.stack.totals["theta"]
        for group in self.wanted.tolist():
            rows = self.places([self.groups.rows(group)])
            values[rows] = NegativeBinomial(thetas[group], family.link).evaluate(quantity, eta[rows], y[rows])
        return values

    def rows(self) -> FittedRows:
        """The quantities of the rows that have no missing value."""
        perfect = self.model.estimator.are_perfect(self.model.stack.totals) & self.present
        exact = perfect.take(take(self.codes, self.frame.rows)) if perfect.any() else False
        return fitted_rows(self.frame, self.own.observations.active, self, exact, self)

    def residuals(self, type: str) -> tuple[Floats, pd.Index]:
        """With their rows' labels; NaN in a group that has no fit."""
        rows = self.rows()
        values = rows.residuals(type)
        if self.model.estimates.failed:
            values[~self.present.take(take(self.codes, self.frame.rows))] = np.nan
        return rows.label(values)

    @np.errstate(all="ignore")
    def clustered_errors(self, type: str, numbers: Floats) -> tuple[Floats, Floats]:
        """Each group's HC0 or HC1 errors, NaN where its own model must say; and its clusters' count."""
        found, wanted, rows = self.model.estimates, self.wanted, self.rows()
        scores = rows.solved_scores(sandwich.is_firth(self.model.estimator))
        groups, own = take(self.codes, rows.positions), take(numbers, rows.positions)
        missing = np.isnan(own)
        clusters = np.where(missing, 0, own).astype(np.int64)
        step = int(clusters.max()) + 1
        cells, pairs = _native.number_integers(groups.astype(np.int64) * step + clusters)
        owners = pairs // step
        counts = np.bincount(owners, minlength=len(found)).astype(np.float64)
        counts[counts < 2] = counts[groups[missing]] = np.nan
        # How far each row moves a coefficient, in classical errors, so that no square overflows.
        centres, classical = found.centre[wanted], self.model.stack.unit_se * self.model.scales[:, None]
        directions = uncentred(self.roots, centres) / self.model.stack.unit_se[wanted, :, None]
        moves, table = directions @ self.roots.swapaxes(1, 2), self.frame.table(None)
        scores, ratios = scores / self.model.scales.take(groups), np.empty_like(found.coef)
        for j in range(len(self.model.names)):
            pulls = self.groups.predict(table, wanted, centres, np.ascontiguousarray(moves[:, j]))
            totals = np.bincount(cells, take(pulls, rows.positions) * scores)
            ratios[:, j] = np.sqrt(np.bincount(owners, totals * totals, len(found)))
        ratios[(ratios < 1e-5) | (found.df_residual == 0)[:, None]] = ratios[list(found.divergent)] = np.nan
        factors = counts / (counts - 1) * sandwich.correction(type, found.nobs - 1, found.df_residual)
        return ratios * classical * np.sqrt(factors)[:, None], counts

    @np.errstate(all="ignore")
    def robust_errors(self, type: str) -> Floats:
        """Each group's standard errors of one of the HC types; NaN where its own model must say."""
        found, wanted, rows = self.model.estimates, self.wanted, self.rows()
        firth = sandwich.is_firth(self.model.estimator)
        scores, codes = rows.solved_scores(firth), take(self.codes, rows.positions)
        scale = np.zeros(len(found))
        np.maximum.at(scale, codes, np.abs(scores))
        scale[scale == 0] = 1
        scores = sandwich.inflated(scores / scale.take(codes), rows, type)
        weighted = self.own.active.lm_triangles(
            sandwich.weighted_by(self.frame, rows.positions, scores), wanted
        )
        centres = found.centre[wanted]
        half = sandwich.half_of(weighted["centred_r"], weighted["centre"] - centres, self.roots)
        scale *= np.sqrt(sandwich.correction(type, found.nobs, found.df_residual))
        scale[found.df_residual == 0] = scale[list(found.divergent)] = np.nan
        if type in sandwich.INFLATION:
            scale[codes[rows.active(rows.leverage) > 1 - MOST_BLUR]] = np.nan
        own, errors = lengths(uncentred(self.roots, centres) @ half), np.full(found.coef.shape, np.nan)
        largest = self.model.stack.unit_se[wanted] * np.abs(half).max(axis=(1, 2), initial=0.0)[:, None]
        errors[wanted] = np.where(own < 1e-5 * largest, np.nan, own)
        return errors * scale[:, None]
