"""A model for each group as users hold it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np
import pandas as pd

from linmod.data import shortcuts
from linmod.errors import check_level, lists_keywords
from linmod.grouped.model import GroupedModel
from linmod.model import labelling
from linmod.model.abilities import RandomEffects, require
from linmod.model.fit import Fit, as_fit
from linmod.model.options import Clusters, CovarianceChoice, IntervalMethod
from linmod.model.protocol import Request
from linmod.model.results import Results

if TYPE_CHECKING:
    import typing_extensions

    from linmod._native import Floats

    _Fit = typing_extensions.TypeVar("_Fit", bound=Fit, default=Fit, covariant=True)
else:  # a default needs Python 3.13
    _Fit = TypeVar("_Fit", bound=Fit, covariant=True)

_GROUPS_PRINTED = 10
_CLASSES: dict[str, type[GroupedFit]] = {}


@lists_keywords
class GroupedFit(Results, Mapping[Any, _Fit]):
    """One model fitted to each group, as a fitting function returns it with `by=`.

    It maps each key (a tuple, if there are several key columns) to that group's full fit, in sorted order.
    Every group has the same design, learned from all the rows, so a name means the same in each.

    Attributes
    ----------
    model : object
        What the members are computed from, for the author of a new kind of model.

    Notes
    -----
    In `predict`, keys match by value or else by label, as a factor's levels do, so `7`, `7.0` and `"7"` are
    one group. A key named like an output column appears with a prefix, as `by_term`.

    Robust errors and the first intervals of predictions fit the groups again, in parallel. A GLM's profile
    intervals, `vcov` and `with_vcov` take one group at a time, and so longer. A group that cannot have the
    covariance or interval, as with only one cluster, gets NaN and a warning; if none can, that is an error.

    A factor's reference level is the first of the levels that the most groups have, unless you chose one:
    with `relevel`, `levels=`, a contrast, or categories whose first is not the first in sorted order.

    A degenerate group changes no other group's result, beyond what its rows add to the shared design. Invalid
    data, such as an infinite value or a negative count, is still an error for the whole call. These are NaN
    in one group:

    - With no usable rows, no convergence, or a random term that cannot be estimated: every coefficient and
      prediction. `fits[key]` keeps the last step's fitted values and diagnostics, to show what went wrong.
    - With a constant numeric column: its coefficient. The intercept is the group's level at that value, as in
      R.
    - With a level absent, under treatment contrasts: that level's coefficients.
    - With a dependence that holds in all the groups' rows together: the later column's coefficient, as in R.
    - With the reference level absent, any level under other contrasts, or any other dependence: every
      coefficient involved, since it would measure something else than in other groups.
    - With separation: the coefficients that are infinite; `firth=True` gives finite ones.
    - With as many coefficients as rows, or a perfect fit: the tests, and the standard errors if no degrees of
      freedom are left.

    Otherwise a prediction is NaN, with a warning, only where the group's rows do not determine it.

    Examples
    --------
    >>> from linmod import datasets, lm
    >>> fits = lm("mpg ~ wt", datasets.load("mtcars"), by="am")
    >>> len(fits), fits[1].nobs
    (2, 13)
    """

    model: GroupedModel
    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init_subclass__(cls, kind: str | None = None) -> None:
        super().__init_subclass__()
        if kind is not None:
            _CLASSES[kind] = cls

    def __len__(self) -> int:
        return len(self.model.grouping)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.model.grouping.positions)

    def __contains__(self, key: object) -> bool:
        return self.model.grouping.find(key) is not None

    def __getitem__(self, key: Any) -> _Fit:
        return cast("_Fit", as_fit(self.model.standalone(self.model.grouping.position(key))))

    @property
    def by(self) -> list[str]:
        """The key columns."""
        return list(self.model.grouping.keys)

    @property
    def reasons(self) -> pd.Series:
        """What is wrong with each group that has anything wrong, by key."""
        reasons = self.model.reasons
        index = self.model.grouping.index.take(list(reasons))
        return pd.Series(list(reasons.values()), index, dtype=str, name="reason")

    def _in_front_of(self, columns: dict[str, Any], repeats: int) -> dict[str, Any]:
        return self.model.grouping.in_front_of(columns, repeats)

    def _by_group(self, values: Floats) -> pd.DataFrame:
        return shortcuts.matrix(values, self.model.grouping.index, self.model.index)

    def _by_group_and_term(self, values: Floats, columns: Any) -> pd.DataFrame:
        model, p = self.model, len(self.model.names)
        labels = self._in_front_of({"term": labelling.tiled(model.index, len(self))}, p)
        index = pd.MultiIndex.from_arrays(list(labels.values()), names=list(labels))
        return pd.DataFrame(values.reshape(len(index), len(columns)), index, columns, copy=False)

    @property
    def coef(self) -> pd.DataFrame:
        """The coefficients, with a row for each group."""
        return self._by_group(self.model.estimates.shown(self.model.estimates.coef))

    @property
    def se(self) -> pd.DataFrame:
        """The standard errors, with a row for each group."""
        return self._by_group(self.model.tests().std_error)

    def confint(
        self,
        level: float = 0.95,
        method: IntervalMethod | None = None,
        *,
        vcov: CovarianceChoice | None = None,
        cluster: Clusters = None,
    ) -> pd.DataFrame:
        """Confidence intervals for every group's coefficients.

        Parameters
        ----------
        level : float, default 0.95
            The intervals' confidence level.
        method : {"profile", "wald"}, optional
            A GLM's intervals are from the profile likelihood, unless this is `"wald"`, the covariance is
            robust or the fit is Firth's. For least squares the two are the same.
        vcov : str or matrix, optional
            A covariance in place of the fit's own: `type` in `with_vcov`.
        cluster : str, array or list of those, optional
            Each row's cluster, as in `with_vcov`.

        Returns
        -------
        pandas.DataFrame
            `lower` and `upper`, indexed by the keys and then `term`.

        References
        ----------
        Venzon and Moolgavkar (1988). A method for computing profile-likelihood-based confidence intervals.
        Applied Statistics 37, 87-94.

        Examples
        --------
        >>> from linmod import datasets, lm
        >>> fits = lm("mpg ~ wt", datasets.load("mtcars"), by="am")
        >>> fits.confint().loc[(1, "wt")].round(2).tolist()
        [-11.85, -6.32]
        """
        check_level(level)
        bounds = self.model.tests(Request(vcov, cluster), level, method).bounds
        assert bounds is not None
        return self._by_group_and_term(bounds, ["lower", "upper"])

    def vcov(self, type: CovarianceChoice | None = None, cluster: Clusters = None) -> pd.DataFrame:
        """The covariance of every group's coefficients.

        Parameters
        ----------
        type : {"classical", "HC0", "HC1", "HC2", "HC3", "CR2", "HAC", "bootstrap"}, optional
            A covariance in place of the fit's own, as in `with_vcov`.
        cluster : str, array or list of those, optional
            Each row's cluster, as in `with_vcov`.

        Returns
        -------
        pandas.DataFrame
            Indexed by the keys and then `term`, so that `.loc[key]` is one matrix.

        References
        ----------
        MacKinnon and White (1985). Some heteroskedasticity-consistent covariance matrix estimators with
        improved finite sample properties. Journal of Econometrics 29, 305-325.

        Zeileis, Köll and Graham (2020). Various versatile variances: an object-oriented implementation of
        clustered covariances in R. Journal of Statistical Software 95(1).

        Examples
        --------
        >>> from linmod import datasets, lm
        >>> fits = lm("mpg ~ wt", datasets.load("mtcars"), by="am")
        >>> fits.vcov().loc[1].shape
        (2, 2)
        """
        return self._by_group_and_term(self.model.matrices(Request(type, cluster)), self.model.index)

    def glance(self) -> pd.DataFrame:
        """Every group's statistics.

        Returns
        -------
        pandas.DataFrame
            A row for each group: its keys, its fit's statistics, and the `reason` if anything is wrong.

        Examples
        --------
        >>> from linmod import datasets, lm
        >>> fits = lm("mpg ~ wt", datasets.load("mtcars"), by="am")
        >>> fits.glance()["nobs"].tolist()
        [19, 13]
        """
        reasons = np.full(len(self), None)
        reasons[list(self.model.reasons)] = list(self.model.reasons.values())
        columns = {name: values.copy() for name, values in self.model.statistics.items()}
        return labelling.frame(self._in_front_of({**columns, "reason": pd.Series(reasons, dtype=object)}, 1))

    def _of_each(self, use: str, table: Callable[[Any], pd.DataFrame]) -> pd.DataFrame:
        """The tables of the groups that have a mixed model, one after another behind their keys."""
        model, groups = self.model, self.model.estimates.fitted
        members = (require(model.members.shared(group), RandomEffects, use) for group in groups.tolist())
        tables = [table(as_fit(member)) for member in members]
        stacked, repeats = pd.concat(tables, ignore_index=True), np.zeros(len(self), dtype=np.int64)
        repeats[groups] = [len(one) for one in tables]
        columns = {name: column.array for name, column in stacked.items()}
        return pd.DataFrame(model.grouping.in_front_of(columns, repeats))

    def ranef(self) -> pd.DataFrame:
        """The random effects of each group's mixed model.

        Returns
        -------
        pandas.DataFrame
            The keys, then the columns of `MixedFit.ranef`.

        Examples
        --------
        >>> from linmod import datasets, lmer
        >>> lmer("Y ~ N + (1 | B)", datasets.load("oats"), by="V").ranef().shape
        (18, 6)
        """
        return self._of_each("ranef", lambda fit: fit.ranef())

    @property
    def variances(self) -> pd.DataFrame:
        """Of mixed models: the keys, then the columns of `MixedFit.variances`."""
        if not self.model.spec.parsed.random:
            raise AttributeError("variances")
        return self._of_each("variances", lambda fit: fit.variances)

    def __repr__(self) -> str:
        table = self.coef.to_string(max_rows=_GROUPS_PRINTED, max_cols=12, float_format="{:.4g}".format)
        count, wrong = f"{len(self):,} group{'s' * (len(self) > 1)}", len(self.model.reasons)
        note = f"\nSee .reasons for what is wrong with {wrong:,} of them.\n" * bool(wrong)
        return f"\nCall:\n{self.model.call}\n\nCoefficients of {count}:\n{table}\n{note}"


def as_grouped_fit(model: GroupedModel) -> GroupedFit:
    """`model` behind the documented members of its kind, which are seldom any but the common ones."""
    return _CLASSES.get(model.estimator.name, GroupedFit)(model)
