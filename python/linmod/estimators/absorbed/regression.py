"""Robust covariances of a regression on swept columns, with the small-sample factors of fixest 0.14."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from linmod import _native
from linmod.design import ModelFrame
from linmod.design.observations import Observations, take
from linmod.errors import LinmodError
from linmod.estimators.absorbed.factors import Kept, Ranks
from linmod.estimators.absorbed.leverage import Information
from linmod.estimators.absorbed.sweep import OtherColumns, Sweep, plain_layout
from linmod.model.abilities import Scores
from linmod.model.covariance import Covariance, autocorrelated, sandwich
from linmod.model.covariance.bias_reduced import BiasReduced, bias_reduced
from linmod.model.covariance.keys import ActiveRows, active_codes, on_active_rows
from linmod.model.covariance.sandwich import Sandwich
from linmod.model.parameters import Parameters, Solution
from linmod.model.protocol import Estimator, Request
from linmod.model.rows import FittedRows, fitted_rows

if TYPE_CHECKING:
    from linmod._native import Floats, Rows


class Design(NamedTuple):
    """What a fit knows only while it has its rows."""

    kept: Kept
    ranks: Ranks
    sweep: Sweep
    mix: Floats
    """The combinations of the swept columns that the scores are of."""
    coordinates: Floats | None = None
    """`sweep.r @ mix`, where that is known without the rounding of `mix`."""


class _Predictor(NamedTuple):
    nobs: int
    level: float
    solution: Solution
    centred_fitted: Callable[[_native.Table], Floats]
    spread: Callable[[_native.Table], Floats]

    @property
    def blur(self) -> float:
        return self.solution.blur


class Regression(Scores):
    """Least squares on swept columns, or a GLM's last step. Its `observations.active` are the rows that
    it kept.
    """

    cluster_type = "HC1"
    tests_terms_by_wald = True
    parameters: Solution
    design: Design

    @property
    def observations(self) -> Observations:
        return self._observations

    @observations.setter
    def observations(self, observations: Observations) -> None:
        if observations.in_memory:
            observations = copy.copy(observations)
            observations.active = self.design.kept.rows
        self._observations = observations

    @property
    def test_df(self) -> float:
        return self.df_residual

    def swept_rows(self, frame: ModelFrame, level: float, centred: Floats) -> FittedRows:
        """The frame's rows on the swept columns, where the linear predictor is `level + centred` and the
        offset.
        """

        def spread(table: _native.Table) -> Floats:
            keys = self.design.kept.keys
            return self.parameters.spread(table) + Information.of(keys, rows).spread(keys, frame.rows)

        design = self.design
        swept = design.sweep.frame(frame, design.mix, self.parameters.centre, design.coordinates)
        predictor = _Predictor(self.nobs, level, self.parameters, lambda _: centred, spread)
        rows = fitted_rows(swept, self.design.kept.rows, predictor, self.is_perfect, self.family)
        return rows

    def _nested(self, clusters: Sequence[Rows]) -> list[int]:
        """The factors whose levels each lie within one cluster, of any of the clusterings."""
        keys, rows = self.design.kept.keys, self.design.kept.rows
        engine, codes = keys.engine(rows), [np.ascontiguousarray(one, np.int32) for one in clusters]
        return [
            k
            for k, own in enumerate(keys.codes)
            if any(one is own or engine.is_nested(k, one) for one in codes)
        ]

    def counted_parameters(self, clusters: Sequence[Rows]) -> int:
        ranks = self.design.ranks
        return self.rank + ranks.outside([k for k in self._nested(clusters) if k in ranks.intercepts])

    def sandwich(self, wanted: Sandwich) -> Covariance:
        if wanted.cluster is None:
            return super().sandwich(wanted)
        if wanted.type in ("HC2", "HC3"):
            return self._with_dummies(wanted.cluster, False, lambda model: model.sandwich(wanted))
        # Every clustering takes the factor of the one with the fewest clusters.
        found = super().sandwich(wanted._replace(count_clusters=False))
        return replace(found, scale=found.scale * sandwich.for_few_clusters(min(found.clusters)))

    def bias_reduced(self, cluster: Any) -> Covariance:
        weights = take(self.observations.frame("CR2").weights, self.observations.active)
        weighted = self.family.is_normal and weights is not None and bool(np.ptp(weights))
        return self._with_dummies(cluster, weighted, lambda model: bias_reduced(model, cluster))

    def robust_covariance(self, request: Request) -> Covariance:
        found = super().robust_covariance(request)
        if request.type != "HAC" or not self.absorbed_rank:
            return found
        rows, count = ActiveRows.of(self, "HAC"), self.nobs
        if request.time is not None:
            count = len(
                np.unique(on_active_rows(rows, autocorrelated.periods(rows.frame, request.time), "time"))
            )
        if count < 2:
            raise LinmodError("time needs at least two values in the rows used")
        size = math.sqrt(1 - 1 / self.nobs) * sandwich.for_few_clusters(count)
        return replace(found, scale=found.scale * size, df=count - 1)

    def _with_dummies(self, cluster: Any, every: bool, find: Callable[[Scores], Covariance]) -> Covariance:
        """A covariance of the model with dummies, for one that allows for each cluster's leverage.

        A factor that is nested in the clusters changes nothing (Pustejovsky and Tipton, 2018), unless CR2 is
        weighted.
        """
        rows, keys = self.rows("a robust covariance"), self.design.kept.keys
        swept = set() if every or cluster is None else set(range(len(keys.factors)))
        for one in sandwich.clusterings(cluster, rows.frame.n) if swept else ():
            swept &= {*self._nested([active_codes(ActiveRows(rows.frame, rows.positions), one, "cluster")])}
        model = _Expanded(self, rows, sorted(swept))
        found = find(model)
        if isinstance(found, BiasReduced):
            found = found.of_last(self.rank)
        elif added := model.rank - self.rank:
            found = replace(
                found, basis=found.basis[:, added:], half=None if found.half is None else found.half[added:]
            )
        return replace(found, basis=found.basis[model.rank - self.rank :])


class _Expanded(Scores):
    """A regression with dummies for some of its factors before its own columns, all held as a matrix."""

    def __init__(self, model: Regression, rows: FittedRows, swept: Sequence[int]) -> None:
        own, frame, keys = model.parameters, rows.frame, model.design.kept.keys
        table = Information.of(keys, rows).dummies(swept, keys, frame.rows)
        added, p = 0 if table is None else table.width, len(own.coef)
        root, r = np.eye(added + p), np.eye(added + p + 1)
        root[added:, added:], r[added:, added:] = own.centred_root, own.centred_r
        plain = Parameters.of(np.zeros(added + p), own.nobs)
        plain.rank, plain.aliased[added:] = added + own.rank, own.aliased
        solution = Solution(**vars(plain), unit_se=np.zeros(added + p), centred_r=r, centred_root=root)
        super().__init__(model.estimator, model.observations, solution)
        self.model, self.family, self._rows = model, model.family, copy.copy(rows)
        columns, positions = np.zeros((added + p, frame.n)), slice(None) if frame.rows is None else frame.rows
        if table is not None:
            columns[:added, positions] = table.matrix().T
        columns[added:, positions] = rows.table.multiply(own.centre, np.eye(p)).T
        layout = plain_layout(added + p)
        self._rows.frame = OtherColumns(
            frame, lambda *given: _native.Table(layout, frame.n, list(columns), (), *given)
        )

    def rows(self, need: str = "this") -> FittedRows:
        return self._rows

    def measure(self) -> dict[str, Any]:
        return self.model.statistics

    @property
    def scale(self) -> float:
        return self.model.scale

    @property
    def test_df(self) -> float:
        return self.model.robust_df


class Auxiliary(Regression):
    """Least squares of one combination of a fit's swept columns on some others, for a test."""

    def __init__(
        self, estimator: Estimator, observations: Observations, design: Design, response: Floats, rank: int
    ) -> None:
        """`rank` is that of the absorbed effects."""
        self.design, self.absorbed_rank, r = design, rank, design.sweep.r
        solution = design.sweep.solve(r @ design.mix, r @ response, len(design.kept))
        self.residual = response - design.mix @ solution.coef
        """The combination that gives the residuals."""
        super().__init__(estimator, observations, solution)

    @cached_property
    def scale(self) -> float:
        df = self.df_residual
        return abs(float(self.parameters.centred_r[-1, -1])) / math.sqrt(df) if df > 0 else math.nan

    def measure(self) -> dict[str, Any]:
        return {"nobs": self.nobs}

    def rows(self, need: str = "this") -> FittedRows:
        frame = copy.copy(self.observations.frame(need))
        frame.rows = self.design.kept.rows
        residuals = (
            self.design.sweep.frame(frame, -self.residual[:, None], np.zeros(2)).table().matrix()[:, 0]
        )
        frame.y, frame.offset = np.broadcast_to(0.0, frame.n), None
        return self.swept_rows(frame, 0.0, residuals)
