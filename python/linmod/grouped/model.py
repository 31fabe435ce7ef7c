"""A model of any kind for each group, which answers by asking each in turn."""

from __future__ import annotations

import copy
import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pandas as pd

from linmod import _native
from linmod.data.frames import open_source
from linmod.design import ModelFrame
from linmod.design.observations import Observations, take
from linmod.errors import LinmodError, check_option, warn
from linmod.grouped.estimates import GroupEstimates
from linmod.grouped.keys import Grouping
from linmod.grouped.members import Members
from linmod.grouped.predictions import GroupPredictions, MemberPredictions
from linmod.grouped.rows import GroupedRows
from linmod.model.covariance import autocorrelated, sandwich
from linmod.model.prediction import PLAIN, Target
from linmod.model.problems import Problem
from linmod.model.protocol import OWN, CoefficientTests, Estimator, Fitted, Model, Request
from linmod.model.request import COVARIANCES
from linmod.model.rows import label_rows

if TYPE_CHECKING:
    from typing_extensions import Self

    from linmod._native import Column, Floats, Rows

_T = TypeVar("_T")


def warn_by_category(grouping: Grouping, problems: Mapping[int, Sequence[Problem]], advice: str = "") -> None:
    """One warning for each category of the groups' problems, which names the first few groups."""
    by_category: dict[type[Warning], dict[int, str]] = defaultdict(dict)
    for group, own in problems.items():
        for problem in own:
            by_category[problem.category].setdefault(group, problem.message)
    for category, messages in by_category.items():
        shown = [f"[{grouping.describe(group)}] {messages[group]}" for group in list(messages)[:3]]
        more = f"; and so on{advice}" if len(messages) > len(shown) else ""
        warn(f"in {len(messages):,} of {len(grouping):,} groups: {'; '.join(shown)}{more}", category)


class GroupedModel(Fitted):
    """The groups' models. Arrays have a row for each group."""

    def __init__(
        self,
        estimator: Estimator,
        observations: Observations,
        grouping: Grouping,
        estimates: GroupEstimates,
        reasons: dict[int, str],
        members: Members,
    ) -> None:
        self.estimator, self.observations, self.grouping = estimator, observations, grouping
        self.estimates, self.reasons, self.members = estimates, reasons, members
        self.spec, self.family = observations.spec, estimator.family

    def _call_arguments(self) -> list[str]:
        return [*super()._call_arguments(), f"by = {', '.join(self.grouping.keys)}"]

    def rows(self, need: str) -> GroupedRows:
        """The rows by group. `need` names their use, in case they are not at hand."""
        self.observations.frame(need)
        assert self.members.rows is not None
        return self.members.rows

    def standalone(self, group: int) -> Model:
        """A group's model, on copies of its own rows."""
        return self.members.standalone(group)

    @cached_property
    def statistics(self) -> dict[str, Any]:
        """The columns of `glance`."""
        each = [self.members.shared(group).statistics for group in range(len(self.grouping))]
        names = max(each, key=len)
        return {name: np.array([own.get(name, math.nan) for own in each]) for name in names}

    # Covariances.

    def each(
        self, request: Request, groups: Iterable[int], compute: Callable[[Model, Request], _T]
    ) -> dict[int, _T]:
        """What `compute` makes of each group's model and share of `request`.

        A refusal becomes a warning, unless it stops every group.
        """
        clusters = self.clusters(request)
        panel = self._panel(request)
        found, problems, refusals = {}, {}, []
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for group in groups:
                try:
                    if not (clusters or panel):
                        found[group] = compute(self.members.shared(group), request)
                    else:
                        rows = self.rows("a robust covariance").every.rows(group)
                        own: dict[str, Any] = {name: one[rows] for name, one in panel.items()}
                        if clusters:
                            own["cluster"] = sandwich.Clusterings(one[rows] for one in clusters)
                        share = request._replace(**own)
                        found[group] = compute(self.members.standalone(group), share)
                except LinmodError as error:
                    refusals.append(str(error))
                    warn(refusals[-1])
                if caught:
                    problems[group] = [Problem(one.category, str(one.message)) for one in caught]
                    caught.clear()
        if refusals and len(refusals) == len(self.estimates.fitted):
            raise LinmodError(refusals[0])
        warn_by_category(self.grouping, problems)
        return found

    def _panel(self, request: Request) -> dict[str, Floats]:
        """Any times and units, as numbers."""
        if request.time is None:
            return {}
        frame = self.rows("a robust covariance").frame
        units = {} if request.unit is None else {"unit": sandwich.numbered(frame, request.unit, "unit")}
        return {"time": autocorrelated.periods(frame, request.time), **units}

    def clusters(self, request: Request) -> list[Floats]:
        """Check a request once for all the groups. Its clusters are numbers, which each reads quickly."""
        if request.is_default:
            return []
        if not isinstance(request.type, str | None):
            raise LinmodError("a covariance matrix belongs to one fit; give it to fits[key].with_vcov")
        check_option("vcov", request.type, (None, *COVARIANCES))
        request.check()
        if request.is_classical:
            return []
        frame = self.rows("a robust covariance").frame
        given = [] if request.cluster is None else sandwich.clusterings(request.cluster, frame.n)
        return [sandwich.numbered(frame, one) for one in given]

    def under(self, request: Request) -> Self:
        models = self.each(request, self.estimates.fitted.tolist(), lambda model, own: model.under(own))
        other = copy.copy(self)
        other.__dict__.pop("statistics", None)
        other.members = self.members.under(models, self.estimates)
        return other

    def tests(
        self, request: Request = OWN, level: float | None = None, method: str | None = None
    ) -> CoefficientTests:
        estimate = self.estimates.shown(self.estimates.coef)
        bounds = None if level is None else np.full((*estimate.shape, 2), np.nan)
        tests = CoefficientTests(estimate, np.full_like(estimate, np.nan), np.ones_like(estimate), bounds)
        return self.fill_tests(tests, self.estimates.fitted, request, level, method)

    def fill_tests(
        self, tests: CoefficientTests, groups: Rows, request: Request, level: float | None, method: str | None
    ) -> CoefficientTests:
        """Put these groups' own results in `tests`, whose `df` must be an array."""
        df: Any = tests.df
        found = self.each(request, groups.tolist(), lambda model, own: model.tests(own, level, method))
        for group, own in found.items():
            tests.std_error[group], df[group] = own.std_error, own.df
            if tests.bounds is not None:
                tests.bounds[group] = own.bounds
        return tests._replace(df_vary=any(own.df_vary for own in found.values()))

    def matrices(self, request: Request) -> Floats:
        """Each group's covariance matrix."""
        p, groups = len(self.names), self.estimates.fitted.tolist()
        matrices = np.full((len(self.grouping), p, p), np.nan)
        found = self.each(request, groups, lambda model, own: model.vcov(model.covariance(own)))
        for group, matrix in found.items():
            matrices[group] = matrix
        return matrices

    # Rows.

    def predict_rows(self, frame: ModelFrame, groups: _native.Groups, codes: Column) -> GroupPredictions:
        """The predictions for the frame's `rows`, which `groups` and `codes` both sort into the groups."""
        return MemberPredictions(self, frame, groups, codes)

    def predictions(self, newdata: Any, target: Target = PLAIN) -> GroupPredictions:
        if newdata is None:
            rows = self.rows("predict without newdata")
            return self.predict_rows(self.own_rows(rows.frame, target), rows.used, rows.codes)
        source = open_source(newdata, (*self.spec.all_columns, *self.grouping.keys))
        frame = self.encode(source, target)
        codes = self.grouping.match(source, target.unseen)
        return self.predict_rows(frame, _native.Groups(codes, len(self.grouping)), codes)

    def residuals(self, type: str) -> tuple[Floats, pd.Index]:
        rows = self.rows("residuals")
        values = np.full(rows.frame.n, np.nan)
        for group in self.estimates.fitted.tolist():
            member, used = self.members.shared(group), rows.used.rows(group)
            used = used if (dropped := member.dropped_rows) is None else np.delete(used, dropped)
            values[used] = member.rows("residuals").residuals(type)
        return label_rows(rows.frame, take(values, rows.frame.rows), rows.frame.rows)
