"""One model fitted to each group of rows."""

from __future__ import annotations

import os
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linmod import _native
from linmod.design import ModelFrame, open_source
from linmod.design.observations import InMemory, Observations, take
from linmod.errors import (
    LinmodError,
    LinmodWarning,
    RankWarning,
    check_level,
    check_option,
    lists_keywords,
    warn,
)
from linmod.estimators.glm.model import GlmFit, Settings, response_error
from linmod.estimators.linear.model import LinearFit
from linmod.grouped.estimates import GroupEstimates
from linmod.grouped.keys import GroupedRows, Grouping, gather
from linmod.grouped.members import Members, SavedMembers
from linmod.grouped.stacked_rows import GroupPredictor, OwnRows
from linmod.model import labelling, prediction, statistics
from linmod.model.covariance import sandwich
from linmod.model.fit import RESIDUAL_TYPES, Fit
from linmod.model.problems import Finding

if TYPE_CHECKING:
    from linmod._native import Floats, Rows

_GROUPS_PRINTED = 10


def fit_groups(frame: ModelFrame, settings: Settings | None = None, start: Any = None) -> GroupedFit:
    """Fit each group of a frame that has keys, by least squares if there are no `settings`."""
    spec, observations = frame.spec, InMemory(frame)
    if spec.parsed.response is None:
        raise LinmodError("the formula needs a response, as in y ~ x")
    assert frame.keys is not None
    grouping, codes = Grouping.of_rows(frame.keys, frame.subset_rows)
    frame.keys = None
    rows = GroupedRows(observations, frame, codes, len(grouping))
    table, _ = observations.engine("fitting")
    try:
        found = rows.active.fit(table, settings and settings.for_engine(spec, start))
    except _native.ResponseError as error:
        assert settings is not None
        raise response_error(observations, settings.family, error) from None
    estimates = GroupEstimates(spec, settings and settings.family, rows.active.sizes(), **found)
    estimates.find_ties(rows)
    problems = estimates.findings(rows)
    reasons = {group: "; ".join(one.message for one in own) for group, own in problems.items()}
    _warn_by_category(grouping, problems, "; .reasons has every group's reason")
    members = Members(rows, estimates, reasons, settings, start)
    return GroupedFit(observations, grouping, estimates, reasons, settings, members)


def _warn_by_category(
    grouping: Grouping, problems: Mapping[int, Sequence[Finding]], advice: str = ""
) -> None:
    by_category: dict[type[LinmodWarning], dict[int, str]] = defaultdict(dict)
    for group, own in problems.items():
        for finding in own:
            by_category[finding.category].setdefault(group, finding.message)
    for category, messages in by_category.items():
        shown = [f"[{grouping.describe(group)}] {messages[group]}" for group in list(messages)[:3]]
        more = f"; and so on{advice}" if len(messages) > len(shown) else ""
        warn(f"in {len(messages):,} of {len(grouping):,} groups: {'; '.join(shown)}{more}", category)


@lists_keywords
class GroupedFit(Mapping[Any, Fit]):
    """One model fitted to each group, as `lm` and `glm` return it with `by=`.

    It maps each key (a tuple, if there are several key columns) to that group's full fit, in sorted order.
    Every group has the same design, learned from all the rows, so a name means the same in each.
    """

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(
        self,
        observations: Observations,
        grouping: Grouping,
        estimates: GroupEstimates,
        reasons: dict[int, str],
        settings: Settings | None,
        members: Members | SavedMembers,
    ) -> None:
        self.observations, self.grouping, self.estimates = observations, grouping, estimates
        self.spec, self.settings, self.members = observations.spec, settings, members
        self.family = LinearFit.family if settings is None else settings.family
        self._reasons = reasons

    # The groups.

    def __len__(self) -> int:
        return len(self.grouping)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.grouping.positions)

    def __contains__(self, key: Any) -> bool:
        return key in self.grouping.positions

    def __getitem__(self, key: Any) -> Fit:
        return self.members.standalone(self.grouping.position(key))

    def _in_memory(self, need: str) -> OwnRows:
        self.observations.frame(need)
        assert isinstance(self.members, Members)
        return OwnRows(self.estimates, self.members)

    @property
    def formula(self) -> str:
        """The formula as R prints it, with `.` expanded."""
        return self.spec.formula

    @property
    def by(self) -> list[str]:
        """The key columns."""
        return list(self.grouping.keys)

    @property
    def reasons(self) -> pd.Series:
        """What is wrong with each group that has anything wrong, by key."""
        index = self.grouping.index.take(list(self._reasons))
        return pd.Series(list(self._reasons.values()), index, dtype=str, name="reason")

    # Coefficients and statistics.

    def _shown(self, values: Floats) -> Floats:
        return np.where(self.estimates.aliased | self.estimates.hidden, np.nan, values)

    @np.errstate(all="ignore")
    def _std_error(self) -> Floats:
        return self._shown(self.estimates.unit_se * self.estimates.scale[:, None])

    def _by_group(self, values: Floats) -> pd.DataFrame:
        return pd.DataFrame(values, self.grouping.index, labelling.coefficient_index(self.spec), copy=False)

    @property
    def coef(self) -> pd.DataFrame:
        """The coefficients, with a row for each group."""
        return self._by_group(self._shown(self.estimates.coef))

    @property
    def se(self) -> pd.DataFrame:
        """The classical standard errors, with a row for each group."""
        return self._by_group(self._std_error())

    def glance(self) -> pd.DataFrame:
        """One row for each group: its keys, its fit's statistics, and the `reason` if anything is wrong."""
        reasons = np.full(len(self), None)
        reasons[list(self._reasons)] = list(self._reasons.values())
        columns = {name: values.copy() for name, values in self.estimates.statistics.items()}
        return labelling.frame(
            self.grouping.in_front_of({**columns, "reason": pd.Series(reasons, dtype=object)})
        )

    @np.errstate(all="ignore")
    def tidy(
        self,
        conf_int: bool = False,
        level: float = 0.95,
        exponentiate: bool = False,
        *,
        method: str | None = None,
        vcov: str = "classical",
        cluster: Any = None,
    ) -> pd.DataFrame:
        """One row for each group and coefficient: the keys, then a fit's `tidy`, with its options."""
        check_level(level)
        check_option("method", method, (None, "profile", "wald"))
        check_option("vcov", vcov, sandwich.TYPES)
        settings, robust = self.settings, vcov != "classical" or cluster is not None
        if settings and conf_int:
            method = settings.interval_method(method, robust)
        estimate = self._shown(self.estimates.coef)
        std_error, df = self._std_error(), None if settings and robust else self.estimates.test_df
        bounds = None
        if robust:
            std_error, fewest = self._robust_errors(vcov, cluster)
            df = df if cluster is None else fewest[:, None] - 1
        elif settings and conf_int and method == "profile":
            fitted = self._in_memory("a profile interval (unlike method='wald')").wanted
            bounds = np.full((*estimate.shape, 2), np.nan)
            self._for_each(lambda group: self.members.shared(group).confint(level).to_numpy(), fitted, bounds)
        statistic, p_value = statistics.wald_test(estimate, std_error, df)
        columns = {"estimate": estimate, "std_error": std_error, "statistic": statistic, "p_value": p_value}
        if bounds is not None:
            columns |= {"lower": bounds[..., 0], "upper": bounds[..., 1]}
        elif conf_int:
            half = std_error * statistics.critical_value(level, None if settings and not robust else df)
            columns |= {"lower": estimate - half, "upper": estimate + half}
        if exponentiate:
            columns = statistics.exponentiated(columns)
        p = len(self.spec.names)
        terms = labelling.coefficient_index(self.spec).array.take(np.tile(np.arange(p), len(self)))
        long = {"term": terms, **{name: values.ravel() for name, values in columns.items()}}
        return labelling.frame(self.grouping.in_front_of(long, p))

    def _robust_errors(self, type: str, cluster: Any) -> tuple[Floats, Floats]:
        """The standard errors, and in each group the fewest clusters of any clustering."""
        rows, shape = self._in_memory("a robust covariance"), self.estimates.coef.shape
        given = [] if cluster is None else sandwich.clusterings(cluster, rows.frame.n)
        # As numbers with NaN for a missing cluster, which each group's fit reads quickly.
        codes = [rows.frame.groups(one, "cluster").codes for one in given]
        clusters = [np.where(one < 0, np.nan, one) for one in codes]
        fewest = np.full(len(self), np.nan)

        def std_error(group: int) -> Floats:
            fit, own = (
                self.members.standalone(group),
                [gather(one, rows.own.every.rows(group)) for one in clusters],
            )
            covariance = fit.covariance(type, own[0] if len(own) == 1 else own or None)
            fewest[group] = min(covariance.clusters, default=np.nan)
            return fit._std_error(covariance)

        errors = self._shown(rows.robust_errors(type)) if cluster is None else np.full(shape, np.nan)
        # A group whose errors are undefined is left to its own fit, which says why.
        lacking = np.isnan(errors) & ~(self.estimates.aliased | self.estimates.hidden)
        return self._for_each(std_error, np.flatnonzero(lacking.any(axis=1)), errors), fewest

    def _for_each(self, compute: Any, groups: Rows, values: Floats) -> Floats:
        """Put `compute(group)` in `values` for these groups; a refusal leaves NaN and becomes a warning."""
        problems = {}
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", LinmodWarning)
            for group in groups.tolist():
                try:
                    values[group] = compute(group)
                except LinmodError as error:
                    warn(str(error))
                if caught:
                    problems[group] = [Finding(one.category, str(one.message)) for one in caught]  # type: ignore[arg-type]
                    caught.clear()
        _warn_by_category(self.grouping, problems)
        return values

    # Rows.

    @np.errstate(all="ignore")
    def _predictor(self, rows: GroupPredictor, announce: bool) -> Floats:
        """Each row's linear predictor under its group's fit; NaN where that does not determine it."""
        frame, eta, lost = rows.frame, rows.centred(), rows.undetermined()
        eta += rows.levels()
        if frame.offset is not None:
            eta += frame.offset
        eta[lost] = np.nan
        if announce and len(lost):  # a row with a missing value is NaN for that reason, and needs no word
            missing = frame.lacking(frame.spec.variables)
            if frame.offset is not None:
                missing |= np.isnan(frame.offset)
            lost = np.sort(lost[~missing[lost]])
        if announce and len(lost):
            group = int(rows.codes[lost[0]])
            warn(
                f"the prediction for {prediction.name_rows(frame, lost)} is NaN, as its group's fit "
                f"does not determine it: [{self.grouping.describe(group)}] {self._reasons.get(group)}",
                RankWarning,
            )
        if announce and self.estimates.divergent:
            separated = np.sort(rows.separated())
            prediction.warn_separated(frame, separated[~np.isnan(eta[separated])])
        return eta

    def predict(
        self,
        newdata: Any = None,
        type: str = "response",
        interval: str | None = None,
        se: bool = False,
        level: float = 0.95,
        unseen: str = "raise",
        *,
        offset: Any = None,
        weights: Any = None,
    ) -> Any:
        """Each row's prediction from its own group's fit, with the options and result of a fit's `predict`.

        `newdata` needs the key columns. An unknown key is an error, or NaN with `unseen="nan"`. A row is NaN
        too if its key is missing, or if its group's fit does not determine it.
        """
        prediction.check_request(self.family, newdata, type, interval, level, unseen, offset, weights)
        if newdata is None:
            rows: GroupPredictor = self._in_memory("predict without newdata")
            frame, codes, weights = rows.frame, rows.codes, rows.frame.weights
        else:
            source = open_source(newdata, (*self.spec.data_columns, *self.by))
            frame = self.spec.encode(source, unseen=unseen, offset=offset)
            codes = self.grouping.match(source, unseen)
            rows = GroupPredictor(
                self.estimates, self.members, frame, _native.Groups(codes, len(self)), codes
            )
            weights = prediction.read_weights(frame, interval, weights)
        eta = self._predictor(rows, newdata is not None)
        if interval is None and not se:
            return labelling.series(*_labelled(frame, prediction.on_scale(self.family, eta, type)))
        found = self.estimates
        # A row in no group takes the last group's scale, and is NaN all the same.
        spread, scale = rows.finite_variances(), found.scale[codes]
        df = None if found.test_df is None else found.df_residual[codes]
        values, names = prediction.with_uncertainty(
            self.family, eta, spread, scale, df, type, interval, level, weights, se
        )
        return labelling.matrix(*_labelled(frame, values), names)

    @property
    def fitted(self) -> pd.Series:
        """The fitted means, on the data's index."""
        return self.predict()

    def residuals(self, type: str | None = None) -> pd.Series:
        """Each row's residual from its own group's fit, of one of the types of a fit's `residuals`."""
        type = (GlmFit if self.settings else LinearFit)._default_residuals if type is None else type
        check_option("type", type, RESIDUAL_TYPES)
        return labelling.series(*self._in_memory("residuals").residuals(type))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write every group's model, without the data, to a JSON file that `linmod.load` reads."""
        from linmod.saving import save

        save(self, path)

    def __repr__(self) -> str:
        family = f", family = {self.family!r}" if self.settings else ""
        family += "".join(f", {argument}" for argument in self.spec.call_arguments)
        call = (
            f"{'glm' if self.settings else 'lm'}(formula = {self.formula}{family}, by = {', '.join(self.by)})"
        )
        table = self.coef.to_string(max_rows=_GROUPS_PRINTED, max_cols=12, float_format="{:.4g}".format)
        count = f"{len(self):,} group{'s' * (len(self) > 1)}"
        note = f"\nSee .reasons for what is wrong with {len(self._reasons):,} of them.\n" * bool(
            self._reasons
        )
        return f"\nCall:\n{call}\n\nCoefficients of {count}:\n{table}\n{note}"


def _labelled(frame: ModelFrame, values: Floats) -> tuple[Floats, pd.Index]:
    """Values for all of a frame's rows, cut to those that a fit reports, with their labels."""
    rows = frame.subset_rows if frame.na_action == "exclude" else frame.rows
    return take(values, rows), take(frame.index, rows)
