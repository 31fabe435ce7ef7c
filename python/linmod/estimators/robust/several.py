"""Several quantiles of the same rows, each fitted on its own."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, cast

import numpy as np
import pandas as pd

from linmod.design.observations import Observations
from linmod.design.record import each, require, typed
from linmod.errors import LinmodError, described
from linmod.estimators.robust.quantile import QuantileEstimator, check_tau, is_list
from linmod.estimators.robust.summary import RqSummaries
from linmod.grouped import GroupedFit
from linmod.grouped.estimates import GroupEstimates
from linmod.grouped.members import Members
from linmod.grouped.model import GroupedModel
from linmod.model.abilities import Record, SeveralFits
from linmod.model.covariance import Covariance
from linmod.model.fit import Fit, as_fit
from linmod.model.parameters import Mask
from linmod.model.problems import Problem
from linmod.model.protocol import Model, Nearby, Request
from linmod.model.results import Results
from linmod.report.layout import Grid
from linmod.report.numbers import format_numbers
from linmod.saving.parameters import read_covariance, write_covariance

if TYPE_CHECKING:
    from typing_extensions import Self

    from linmod.estimators.robust.functions import RqFit
    from linmod.model.options import (
        Clusters,
        CovarianceChoice,
        Interval,
        IntervalMethod,
        ResidualType,
        Scale,
        UnseenGroup,
    )

MAX_QUANTILES = 10_000


def estimator_for(tau: Any) -> QuantileEstimator | SeveralEstimator:
    """That of one quantile, or of a list of them."""
    return SeveralEstimator(tau) if is_list(tau) else QuantileEstimator(tau)


class SeveralEstimator(Record):
    """The quantiles to fit, in rising order."""

    name = "rqs"
    options = ("tau",)

    def __init__(self, tau: Sequence[float]) -> None:
        if not 0 < len(tau) <= MAX_QUANTILES:
            raise LinmodError(f"tau lists {len(tau):,} quantiles; give from 1 to {MAX_QUANTILES:,}")
        self.each = [QuantileEstimator(one) for one in sorted(set(map(check_tau, tau)))]

    def changed(self, **options: Any) -> SeveralEstimator:
        return SeveralEstimator(np.atleast_1d(options["tau"]).tolist()) if options else self

    @property
    def function(self) -> str:
        return "rq"

    @property
    def arguments(self) -> list[str]:
        return [f"tau = [{', '.join(f'{one.tau:.15g}' for one in self.each)}]"]

    def without_estimates(self, observations: Observations, nobs: int) -> SeveralModel:
        return SeveralModel(self, [one.without_estimates(observations, nobs) for one in self.each])

    def fit(self, observations: Observations) -> SeveralModel:
        return SeveralModel(self, [one.fit(observations) for one in self.each])

    def settings(self) -> dict[str, Any]:
        return {"tau": [one.tau for one in self.each]}

    def write(self, model: SeveralModel) -> dict[str, Any]:
        members = model.members
        return {
            "quantiles": [one.estimator.write(one) for one in members],
            "covariances": [None if one.chosen is None else write_covariance(one.chosen) for one in members],
        }

    def read(self, record: dict[str, Any], observations: Observations, nobs: int) -> SeveralModel:
        saved, covariances = each(record["quantiles"], dict), typed(record["covariances"], list)
        require(len(saved) == len(covariances) == len(self.each), "the fits do not match the quantiles")
        members = [one.read(own, observations, nobs) for one, own in zip(self.each, saved, strict=True)]
        for member, own in zip(members, covariances, strict=True):
            member.chosen = None if own is None else read_covariance(typed(own, dict), len(member.names))
        return SeveralModel(self, members)


class SeveralModel(SeveralFits):
    """It has its members' design and rank, but no estimates of its own to test or predict from."""

    estimator: SeveralEstimator

    def __init__(self, estimator: SeveralEstimator, members: list[Any]) -> None:
        self.members, self.converged = members, all(one.converged for one in members)
        super().__init__(estimator, members[0].observations, members[0].parameters)

    @property
    def observations(self) -> Observations:
        return self.members[0].observations

    @observations.setter
    def observations(self, observations: Observations) -> None:
        """A group that is given copies of its rows passes them on."""
        self.members = [copy.copy(one) for one in self.members]
        for one in self.members:
            one.observations = observations

    def join_group(self, hidden: Mask, remark: str | None) -> None:
        super().join_group(hidden, remark)
        for one in self.members:
            one.join_group(hidden, remark)

    def each_fit(self) -> Iterator[tuple[str, Model]]:
        return ((f"tau = {one.estimator.tau:g}", one) for one in self.members)

    def _refusal(self) -> LinmodError:
        return LinmodError(f"this takes one quantile's fit, such as fits[{self.members[0].estimator.tau:g}]")

    def own_anova(self, others: Sequence[Model]) -> Any:
        from linmod.estimators.robust.equal_slopes import equal_slopes

        if others or not self.parameters.is_known:
            raise self._refusal()
        return equal_slopes(self.members)

    def classical_covariance(self) -> Covariance:
        raise self._refusal()

    def robust_covariance(self, request: Request) -> Covariance:
        raise self._refusal()

    def predict_rows(self, frame: Any, with_errors: bool = False) -> Any:
        raise self._refusal()

    def rows(self, need: str = "this") -> Any:
        raise self._refusal()

    def measure(self) -> dict[str, Any]:
        return {"nobs": self.nobs}

    def problems(self) -> list[Problem]:
        return list(dict.fromkeys(problem for one in self.members for problem in one.problems()))

    def under(self, request: Request) -> Self:
        other = copy.copy(self)
        other.members = [one.under(request) for one in self.members]
        other.request = other.members[0].request
        return other

    def without_covariance(self) -> Self:
        other = copy.copy(self)
        other.members = [one.without_covariance() for one in self.members]
        return other

    def nearby_as_chosen(self) -> Nearby | None:
        found = [near for one in self.members if (near := one.nearby_as_chosen())]
        if len(found) < len(self.members):
            return None
        return Nearby(found[0].origins, SeveralModel(self.estimator, [near.model for near in found]))

    def keep_nearby(self, near: Nearby) -> None:
        for one, other in zip(self.members, near.model.members, strict=True):
            one.keep_nearby(Nearby(near.origins, other, one.chosen))

    def refit(self, observations: Observations, **options: Any) -> Self:
        model: Any = self.estimator.changed(**options).fit(observations)
        return model if self.members[0].chosen is None else model.under(self.request)


class _ByQuantile(Results):
    """The members that put one quantile's results beside another's."""

    model: Any

    @property
    def tau(self) -> list[float]:
        """The quantiles' levels, in rising order."""
        return [one.tau for one in self.model.estimator.each]

    def _at(self, place: int) -> Results:
        raise NotImplementedError

    def _each(self, get: Callable[[Any], Any]) -> dict[float, Any]:
        return {tau: get(self._at(place)) for place, tau in enumerate(self.tau)}

    def _beside(self, get: Callable[[Any], Any]) -> Any:
        found = self._each(get)
        if isinstance(found[self.tau[0]], pd.Series | pd.DataFrame):
            return pd.concat(found, axis=1, names=["tau"])
        import polars as pl

        columns: dict[str, pl.Series] = {}
        for tau, part in found.items():
            named = {"": part} if isinstance(part, pl.Series) else {f"_{one.name}": one for one in part}
            columns |= {f"{tau:.15g}{suffix}": column for suffix, column in named.items()}
        return pl.DataFrame(columns)

    @property
    def coef(self) -> pd.DataFrame:
        """The coefficients, with a column for each quantile."""
        return self._beside(lambda fit: fit.coef)

    @property
    def se(self) -> pd.DataFrame:
        """Their standard errors."""
        return self._beside(lambda fit: fit.se)

    @property
    def fitted(self) -> pd.DataFrame:
        """The fitted quantiles, on the data's index."""
        return self._beside(lambda fit: fit.fitted)

    # These have the parameters of one fit's methods, and inherit their help.

    def residuals(self, type: ResidualType | Literal["partial"] | None = None) -> pd.DataFrame:
        return self._beside(lambda fit: fit.residuals(type))

    def predict(
        self,
        newdata: Any = None,
        type: Scale | Literal["terms"] = "response",
        interval: Interval | None = None,
        se: bool = False,
        level: float = 0.95,
        unseen: UnseenGroup = "raise",
        *,
        random: bool = True,
        offset: Any = None,
        weights: Any = None,
    ) -> pd.DataFrame:
        return self._beside(
            lambda fit: fit.predict(
                newdata,
                type=type,
                interval=interval,
                se=se,
                level=level,
                unseen=unseen,
                random=random,
                offset=offset,
                weights=weights,
            )
        )

    def glance(self) -> pd.DataFrame:
        tables = self._each(lambda fit: fit.glance()).items()  # a group that has no fit lacks its tau
        return pd.concat([table.assign(tau=tau) for tau, table in tables], ignore_index=True)

    def tidy(
        self,
        conf_int: bool = False,
        level: float = 0.95,
        exponentiate: bool = False,
        *,
        method: IntervalMethod | None = None,
        vcov: CovarianceChoice | None = None,
        cluster: Clusters = None,
    ) -> pd.DataFrame:
        tables = self._each(
            lambda fit: fit.tidy(conf_int, level, exponentiate, method=method, vcov=vcov, cluster=cluster)
        )
        return pd.concat(tables, names=["tau"]).reset_index("tau").reset_index(drop=True)

    def confint(
        self,
        level: float = 0.95,
        method: IntervalMethod | None = None,
        *,
        vcov: CovarianceChoice | None = None,
        cluster: Clusters = None,
    ) -> pd.DataFrame:
        bounds = self._each(lambda fit: fit.confint(level, method, vcov=vcov, cluster=cluster))
        return pd.concat(bounds, names=["tau"])

    def vcov(self, type: CovarianceChoice | None = None, cluster: Clusters = None) -> pd.DataFrame:
        return pd.concat(self._each(lambda fit: fit.vcov(type, cluster)), names=["tau"])


for _name in ("glance", "confint", "vcov"):  # `Results` lacks these, so their help is not inherited
    getattr(_ByQuantile, _name).__doc__ = getattr(Fit, _name).__doc__


class RqFits(_ByQuantile, Fit, kind="rqs"):
    """Several quantiles, as `rq` returns them for a list of `tau`. `fits[0.5]` is one of them, an `RqFit`.

    What is a Series for one quantile has a column for each. What is a table gains `tau` as its first
    column or as the first level of its index. `anova(fits)` tests whether the slopes are equal.

    Examples
    --------
    >>> from linmod import datasets, rq
    >>> fits = rq("dist ~ speed", datasets.load("cars"), tau=[0.25, 0.75])
    >>> fits.coef.loc["speed"].round(2).to_dict(), fits[0.75].tau
    ({0.25: 3.38, 0.75: 4.4}, 0.75)
    """

    model: SeveralModel

    def _at(self, place: int) -> Fit:
        return as_fit(self.model.members[place])

    def __len__(self) -> int:
        return len(self.model.members)

    def __iter__(self) -> Iterator[float]:
        return iter(self.tau)

    def __getitem__(self, tau: float) -> RqFit:
        place = int(np.abs(np.array(self.tau) - check_tau(tau)).argmin())
        if not math.isclose(self.tau[place], tau, rel_tol=1e-12):  # `arange` rounds
            raise LinmodError(f"tau={described(tau)} was not fitted; the quantiles are {self.tau}")
        return cast("RqFit", self._at(place))

    @property
    def unique(self) -> pd.Series:
        """For each quantile, whether no other coefficients fit as well."""
        return pd.Series(self._each(lambda fit: fit.unique)).rename_axis("tau")

    def summary(  # type: ignore[override]
        self, vcov: CovarianceChoice | None = None, cluster: Clusters = None
    ) -> RqSummaries:
        return RqSummaries(list(self._each(lambda fit: fit.summary(vcov, cluster)).values()))

    def __repr__(self) -> str:
        members = self.model.members
        columns = [format_numbers(one.parameters.shown, 4) for one in members]
        table = Grid(self.model.names, [f"tau= {tau:g}" for tau in self.tau], columns)
        return f"\nCall:\n{self.model.call}\n\nCoefficients:\n{table}\n"


class GroupedRqFits(_ByQuantile, GroupedFit[RqFits], kind="rqs"):
    """Several quantiles of each group, as `rq` returns them for a list of `tau` with `by=`.

    `fits[key]` is one group's `RqFits`. Tables are those of a `GroupedFit`, with `tau` as the first level of
    their columns or their index, or as their first column.

    Examples
    --------
    >>> from linmod import datasets, rq
    >>> fits = rq("mpg ~ wt", datasets.load("mtcars"), tau=[0.3, 0.7], by="am")
    >>> fits.coef[0.7].shape, fits[1][0.3].nobs
    ((2, 2), 13)
    """

    def _at(self, place: int) -> GroupedFit:
        whole = self.model
        models = [several.members[place] for several in whole.members.models]
        estimates = GroupEstimates.of_models(whole.spec, models, whole.estimates.errors)
        parts = (whole.grouping, estimates, whole.reasons, Members(models, whole.members.rows))
        return GroupedFit(GroupedModel(whole.estimator.each[place], whole.observations, *parts))
