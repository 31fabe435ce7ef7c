"""All the groups in one call of the engine: an override for speed, for kinds that the engine fits itself.

The engine keeps no group's p x p matrices, so a group's full model is made again when it is wanted.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
import pandas as pd

from linmod import _native
from linmod.design import ModelFrame
from linmod.design.observations import InMemory, Observations
from linmod.errors import check_option
from linmod.grouped.estimates import GroupEstimates
from linmod.grouped.keys import Grouping
from linmod.grouped.members import Members, without_estimates
from linmod.grouped.model import GroupedModel
from linmod.grouped.predictions import GroupPredictions
from linmod.grouped.rows import GroupedRows
from linmod.grouped.stacked_rows import OwnRows, StackedPredictions
from linmod.model.abilities import Scores
from linmod.model.covariance import sandwich
from linmod.model.problems import Problem
from linmod.model.protocol import OWN, CoefficientTests, Estimator, Model, Request

if TYPE_CHECKING:
    from linmod._native import Column, Floats, GroupFits, Rows, Triangles

_MOST_VALUES_IN_GROUP = 10_000


class Stack(NamedTuple):
    """What the engine found for every group, besides the parameters."""

    unit_se: Floats
    totals: dict[str, Floats]
    """The kind's own statistics, by name."""


class Vectorised(Estimator):
    """An estimator of `Deviances` models that can fit all the groups at once."""

    @abstractmethod
    def fit_all(self, rows: GroupedRows) -> GroupFits:
        """Every group's estimates."""

    @abstractmethod
    def triangles(self, rows: GroupedRows, wanted: Rows) -> Triangles:
        """The triangular factors of the `wanted` groups."""

    @abstractmethod
    def totals(self, model: Any) -> dict[str, float]:
        """One model's share of `Stack.totals`."""

    @abstractmethod
    def measure_all(self, totals: dict[str, Floats], estimates: GroupEstimates) -> dict[str, Any]:
        """Every group's `Model.measure`."""

    @abstractmethod
    def scales(self, totals: dict[str, Floats], estimates: GroupEstimates) -> Floats:
        """Every group's `Model.scale`."""

    @abstractmethod
    def are_perfect(self, totals: dict[str, Floats]) -> Any:
        """Every group's `Model.is_perfect`."""

    @abstractmethod
    def all_problems(self, found: GroupFits, estimates: GroupEstimates) -> dict[int, list[Problem]]:
        """The `Model.problems` of each group that has any."""

    @abstractmethod
    def write_all(self, model: VectorisedModel, triangles: Triangles) -> tuple[dict[str, Any], Any]:
        """An array for each of the kind's own saved fields that varies, and which groups need no others."""

    def profiles(self, method: str | None, robust: bool) -> bool:
        """Whether `method` asks for intervals that are not Wald's, which each group's own model finds."""
        check_option("method", method, (None, "profile", "wald"))
        return False

    def interval_df(self, df: float | Floats, robust: bool) -> float | Floats:
        """The degrees of freedom of Wald intervals, where tests have `df`."""
        return df

    def robust_df(self, df: float | Floats) -> float | Floats:
        """`Model.robust_df`, where classical tests have `df`."""
        return df

    def stack(self, models: Sequence[Any]) -> Stack:
        """The same arrays, from each group's own model."""
        totals = [self.totals(model) for model in models]
        columns = {name: np.array([own[name] for own in totals], dtype=float) for name in totals[0]}
        return Stack(np.array([model.parameters.unit_se for model in models]), columns)


def fit_at_once(
    estimator: Vectorised, rows: GroupedRows, grouping: Grouping
) -> tuple[VectorisedModel, dict[int, list[Problem]]]:
    """The groups' model, whose reasons are still to be filled in, and their problems."""
    found, reasons = estimator.fit_all(rows), dict[int, str]()
    estimates = GroupEstimates.of_engine(rows.frame.spec, rows.active.sizes(), found)
    estimates.hide_ties(rows)
    members, stack = _Refitted(estimator, rows, estimates, reasons), Stack(found["unit_se"], found["totals"])
    model = VectorisedModel(estimator, rows.observations, grouping, estimates, reasons, members, stack)
    return model, estimates.explained(rows, estimator.all_problems(found, estimates))


class _Refitted(Members):
    """The groups' models, from their rows."""

    rows: GroupedRows

    def __init__(
        self, estimator: Vectorised, rows: GroupedRows, estimates: GroupEstimates, reasons: dict[int, str]
    ) -> None:
        super().__init__((), rows)
        self.estimator, self.estimates, self.reasons = estimator, estimates, reasons
        self._models: dict[int, Model] = {}
        self._roots: dict[int, Floats] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_models": {}, "_roots": {}}

    def shared(self, group: int) -> Model:
        if group not in self._models:
            self._models[group] = self._fit(group, self.rows.view(group))
        return self._models[group]

    def standalone(self, group: int) -> Model:
        return self._fit(group, self.rows.extract(group))

    def roots(self, groups: Rows) -> list[Floats]:
        if new := [group for group in groups.tolist() if group not in self._roots]:
            found = self.estimator.triangles(self.rows, np.array(new, dtype=np.int64))
            self._compare(found["coef"], new)
            self._roots.update(zip(new, found["centred_root"].copy(), strict=True))
        return [self._roots[group] for group in groups.tolist()]

    def _compare(self, coef: Floats, groups: int | list[int]) -> None:
        """Checking all the data for edits would cost more than a fit, and an edit shows in the result."""
        if (coef != self.estimates.coef[groups]).any():
            self.rows.frame.verify()

    def _fit(self, group: int, frame: ModelFrame) -> Model:
        found, observations = self.estimates, InMemory(frame)
        if group in found.errors:
            model = without_estimates(
                self.estimator, observations, int(found.nobs[group]), found.errors[group]
            )
        else:
            try:
                model = self.estimator.fit(observations)
            except ValueError:
                self.rows.frame.verify()
                raise
            self._compare(model.parameters.coef, group)
        model.join_group(found.hidden[group], self.reasons.get(group))
        return model


class VectorisedModel(GroupedModel):
    """It answers from arrays wherever the covariance is classical, robust, or simply clustered."""

    estimator: Vectorised

    def __init__(
        self,
        estimator: Vectorised,
        observations: Observations,
        grouping: Grouping,
        estimates: GroupEstimates,
        reasons: dict[int, str],
        members: Members,
        stack: Stack,
    ) -> None:
        super().__init__(estimator, observations, grouping, estimates, reasons, members)
        self.stack = stack

    def under(self, request: Request) -> Any:
        if request.is_classical and request.df is None:
            return self
        parts = (self.observations, self.grouping, self.estimates, self.reasons, self.members)
        return GroupedModel(self.estimator, *parts).under(request)

    @cached_property
    def statistics(self) -> dict[str, Any]:
        return self.estimator.measure_all(self.stack.totals, self.estimates)

    @property
    def scales(self) -> Floats:
        """Every group's `Model.scale`."""
        return self.estimator.scales(self.stack.totals, self.estimates)

    @property
    def test_df(self) -> Floats | float:
        """The degrees of freedom of each group's classical tests, as a column; infinite for z tests."""
        return (
            self.estimates.df_residual[:, None].astype(np.float64)
            if self.family.dispersion is None
            else np.inf
        )

    @np.errstate(all="ignore")
    def tests(
        self, request: Request = OWN, level: float | None = None, method: str | None = None
    ) -> CoefficientTests:
        estimates, df = self.estimates, self.test_df
        robust = not (request.is_default or request.is_classical)
        df = self.estimator.robust_df(df) if robust else df
        if profiled := level is not None and self.estimator.profiles(method, robust):
            self.rows("a profile interval (unlike method='wald')")
        clusters, type = [] if profiled else self.clusters(request), request.type
        if clusters and type in (None, "classical") and len(estimates.fitted):
            type = cast(Scores, self.members.shared(int(estimates.fitted[0]))).cluster_type
        # Each coefficient's clustered errors take a pass, which large groups do not repay.
        is_quick = len(clusters) == 1 and estimates.nobs.mean() * len(self.names) < _MOST_VALUES_IN_GROUP
        types = sandwich.TYPES if not clusters else ("HC0", "HC1") if is_quick else ()
        if profiled or (robust and type not in types):
            return super().tests(request, level, method)
        if clusters:
            errors, counts = self._own_rows().clustered_errors(type, clusters[0])
            df = np.repeat(counts[:, None] - 1, len(self.names), axis=1)
        elif robust:
            errors = self._own_rows().robust_errors(type)
        else:
            errors = self.stack.unit_se * self.scales[:, None]
        tests = CoefficientTests(estimates.shown(estimates.coef), estimates.shown(errors), df)
        if robust:  # a group whose errors are undefined is left to its own model, which says why
            lacking = np.flatnonzero((np.isnan(tests.std_error) & ~np.isnan(tests.estimate)).any(axis=1))
            self.fill_tests(
                tests if clusters else tests._replace(df=np.empty_like(errors)), lacking, request, None, None
            )
        if level is None:
            return tests
        bounds = tests._replace(df=self.estimator.interval_df(df, robust)).wald_bounds(level)
        return tests._replace(bounds=bounds)

    def predict_rows(self, frame: ModelFrame, groups: _native.Groups, codes: Column) -> GroupPredictions:
        return StackedPredictions(self, frame, groups, codes)

    def residual_quartiles(self) -> tuple[Floats, Any]:
        """Each group's `statistics.quartiles` of the Pearson residuals, and whether its weights differ."""
        own = self.rows("a summary")
        rows, sizes, frame = OwnRows(self, own).rows(), own.used.sizes(), own.frame
        residuals = np.zeros(frame.n)
        residuals[slice(None) if frame.rows is None else frame.rows] = rows.pearson_residuals
        starts, last = (sizes.cumsum() - sizes)[:, None], np.maximum(sizes - 1, 0)[:, None]

        def at(ordered: Floats, places: Floats) -> Floats:
            return ordered.take(starts + places.astype(np.int64), mode="clip")

        ordered, places = own.used.sort(residuals), last * np.linspace(0, 1, 5)
        below, above = at(ordered, np.floor(places)), at(ordered, np.ceil(places))
        weighted = np.zeros(len(sizes), dtype=bool)
        if frame.weights is not None:
            weighted = np.ptp(at(own.used.sort(np.ascontiguousarray(frame.weights)), places), axis=1) > 0
        return below + (above - below) * (places % 1), weighted

    def _own_rows(self, need: str = "a robust covariance") -> OwnRows:
        return OwnRows(self, self.rows(need))

    def residuals(self, type: str) -> tuple[Floats, pd.Index]:
        return self._own_rows("residuals").residuals(type)
