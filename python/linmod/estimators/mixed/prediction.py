"""Predictions with the groups' effects, and for groups that the fit has not seen."""

from __future__ import annotations

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from linmod.design import ModelFrame
from linmod.design.groupings import Membership
from linmod.errors import warn
from linmod.estimators.mixed.fitting.columns import LeastSquares
from linmod.model.covariance import Covariance
from linmod.model.covariance.products import product
from linmod.model.prediction import ModelPredictions, Uncertainty

if TYPE_CHECKING:
    from collections.abc import Sequence

    from linmod._native import Factor, Floats, Table
    from linmod.estimators.mixed.model import MixedModel

_ROWS_AT_ONCE = 2**15
_ADVICE = "; unseen='mean' gives a new level the effect 0, and random=False leaves the groups out"


def row_effects(factors: Sequence[Factor], effects: Sequence[Floats]) -> Floats:
    """Each row's sum of its levels' effects, along the last axis. A row that has no level has no effect."""
    total = np.zeros((*effects[0].shape[:-2], len(factors[0][1])))
    for (_, codes, columns), own in zip(factors, effects, strict=True):
        own = np.ascontiguousarray(own)
        for first in range(0, len(codes), _ROWS_AT_ONCE):
            rows = slice(first, first + _ROWS_AT_ONCE)
            places = codes[rows].view(np.int32)
            values = own.take(places, axis=-1, mode="clip")
            values[..., places < 0] = 0
            for j, column in enumerate(columns):
                total[..., rows] += values[..., j, :] if column is None else values[..., j, :] * column[rows]
    return total


def row_directions(model: MixedModel, basis: Floats, table: Table, factors: Sequence[Factor]) -> Floats:
    """How each row's prediction moves with the fixed effects along `basis`, as the modes follow them."""
    directions = table.multiply(model.parameters.centre, basis)
    directions -= product(basis.T, row_effects(factors, model.effects.shifts)).T
    return directions


def conditional_errors(
    model: MixedModel, covariance: Covariance, table: Table, factors: Sequence[Factor]
) -> Floats:
    """Henderson's error of each row's prediction, from the fixed effects and the modes together."""
    effects = model.effects
    directions = row_directions(model, covariance.basis, table, factors)
    if len(factors) == 1:  # a row then has one level's effects, so nothing need be factored again
        halves = row_effects(factors, effects.conditional)
        given = sum(half if z is None else half * z for half, z in zip(halves, factors[0][2], strict=True))
    else:
        given = effects.products.row_variances(effects.roots, factors)
    return np.hypot(covariance.errors(directions), effects.unit * np.sqrt(np.maximum(given, 0)))


def with_new_levels(
    model: MixedModel, found: Uncertainty, columns: Sequence[Sequence[Floats | None]], new: Sequence[Any]
) -> Uncertainty:
    """`found`, with what a prediction interval needs. `new` marks each grouping's rows of no level."""
    effects, n = model.effects, len(found.std_error)
    groupings = effects.terms.groupings
    if model.chosen is None:  # as in the analysis of variance that takes the effects for fixed
        within = model.nobs - model.rank - sum((one.levels - 1) * one.width for one in groupings)
        found = found._replace(scale_df=max(within, min(one.levels for one in groupings) - 1))
    if not any(map(np.any, new)):
        return found
    variances, errors = np.zeros(n), np.zeros(n)
    for (position, span, _), root in zip(effects.terms.blocks, effects.roots, strict=True):
        z = np.stack([np.ones(n) if column is None else column for column in columns[position][span]])
        own = np.where(new[position], np.square(root.T @ z).sum(axis=0), 0)
        variances += own
        errors += own / math.sqrt(groupings[position].levels - 1)
    df = np.square(np.divide(variances, errors, out=np.ones(n), where=errors > 0))
    return found._replace(between=effects.unit * np.sqrt(variances), between_df=df)


class RowPredictor:
    """The linear predictor of a fit's own rows, with their groups' effects."""

    def __init__(self, model: MixedModel, frame: ModelFrame) -> None:
        self.model, self.nobs, self.level = model, model.nobs, model.parameters.level
        self.factors = model.effects.terms.factors(frame, frame.rows)

    @cached_property
    def blur(self) -> float:
        """That of the fit without random effects, whose factor the fixed effects' basis comes from."""
        return LeastSquares.of(self.model.observations).solution.blur

    def centred_fitted(self, table: Table) -> Floats:
        centred = self.model.parameters.centred_fitted(table)
        centred += row_effects(self.factors, self.model.effects.modes)
        if len(centred) > self.nobs:  # a level may have only rows of zero weight
            for levels, codes, _ in self.factors:
                centred[codes >= levels] = np.nan
        return centred

    def spread(self, table: Table) -> Floats:
        covariance = self.model.plain_covariance
        return np.square(conditional_errors(self.model, covariance, table, self.factors) / self.model.scale)


class MixedPredictions(ModelPredictions):
    """With the groups' effects. The frame's `unseen` is what a new level gets: "raise", "nan" or "mean"."""

    model: MixedModel

    def __init__(self, model: MixedModel, frame: ModelFrame) -> None:
        super().__init__(model, frame)
        terms, unseen = model.effects.terms, frame.unseen
        self.factors = terms.factors(frame, frame.rows)
        self.eta += row_effects(self.factors, model.effects.modes)
        self.new = [codes >= levels for levels, codes, _ in self.factors]
        for grouping, new in zip(terms.groupings, self.new, strict=True):
            if not new.any():
                continue
            rows = np.flatnonzero(new) if frame.rows is None else frame.rows[new]
            membership = frame.memberships[grouping.place].take(rows)
            named = (membership.codes >= 0) | membership.unseen()  # the others' level is missing
            if unseen == "raise" and named.any():
                raise _refusal(frame, grouping.place, grouping.levels, rows[named])
            if alike := frame.spec.groupings[grouping.place].look_alike(membership):
                warn(f"{alike}, but is taken for a new one")
            self.eta[np.flatnonzero(new)[~named] if unseen == "mean" else new] = np.nan

    def uncertainty(self) -> Uncertainty:
        model, covariance = self.model, self.model.covariance()
        errors = conditional_errors(model, covariance, self.table, self.factors)
        found = Uncertainty(errors, covariance.row_df(self.table, model.parameters.centre), model.scale)
        found = with_new_levels(model, found, [factor[2] for factor in self.factors], self.new)
        if found.between is None:
            return found
        # What is predicted is the new level's own mean, so its unknown effect is part of the error.
        errors, df = np.hypot(errors, found.between), found.df
        if model.estimator.reports_df and model.chosen is None:
            with np.errstate(all="ignore"):
                share = np.square(found.between / errors)
                df = ((1 - share) / np.sqrt(df) + share / np.sqrt(found.between_df)) ** -2
        return Uncertainty(errors, df, found.scale, scale_df=found.scale_df)


def _refusal(frame: ModelFrame, place: int, levels: int, rows: np.ndarray) -> Exception:
    grouping, membership = frame.spec.groupings[place], frame.memberships[place].take(rows[:1])
    if (code := int(membership.codes[0])) >= 0:  # another group of a fit with `by` has the level
        keys = tuple(key._replace(codes=key.codes[code : code + 1]) for key in grouping.combinations.keys)
        membership = Membership(np.full(1, -1), keys)
    return grouping.unseen_error(membership, frame.source.row_names(rows), _ADVICE, levels)


class PopulationPredictions(ModelPredictions):
    """Without the groups' effects. A new response then varies between groups too."""

    model: MixedModel

    def uncertainty(self) -> Uncertainty:
        found, frame = super().uncertainty(), self.frame
        if len(frame.part_offsets) < len(frame.spec.parts):  # the random terms' variables were not read
            return found
        columns = [grouping.columns(frame, frame.rows) for grouping in self.model.effects.terms.groupings]
        return with_new_levels(self.model, found, columns, [True] * len(columns))
