# mypy: disable-error-code="override"
"""Several responses for each group. The tables join those of each response's grouped fit."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from linmod.design.observations import InMemory, Observations
from linmod.errors import lists_keywords
from linmod.estimators.linear.responses.fit import MultiResponseFit, side_by_side
from linmod.estimators.linear.responses.model import LINEAR, response_frame, response_spec
from linmod.grouped import GroupedFit
from linmod.grouped.estimates import GroupEstimates
from linmod.grouped.members import Members
from linmod.grouped.model import GroupedModel
from linmod.grouped.rows import GroupedRows
from linmod.model.options import Clusters, CovarianceChoice, IntervalMethod, ResidualType


@lists_keywords
class GroupedMultiResponseFit(GroupedFit[MultiResponseFit], kind="mlm"):
    """Several responses fitted to each group, as `lm("cbind(a, b) ~ x", data, by="g")` returns it.

    `fits[key]` is a group's `MultiResponseFit`. The members are those of a `GroupedFit`, in which `response`
    follows the keys; `fitted`, `residuals` and `predict` have a column for each response.

    Examples
    --------
    >>> from linmod import datasets, lm
    >>> fits = lm("cbind(mpg, hp) ~ wt", datasets.load("mtcars"), by="am")
    >>> fits.coef.loc[1].round(2)
              (Intercept)      wt
    response
    mpg             46.29   -9.08
    hp            -140.72  110.98
    """

    def _models(self) -> list[Any]:
        return [self.model.members.shared(group) for group in range(len(self))]

    @property
    def responses(self) -> list[str]:
        """The responses' names."""
        return list(self.model.members.shared(0).spec.responses)

    def _each(self, result: Callable[[Any], Any]) -> dict[str, Any]:
        """`result` of each response's grouped fit."""
        model, found, models = self.model, {}, self._models()
        whole = model.rows("this") if model.observations.in_memory else None
        for j, name in enumerate(self.responses):
            spec, rows = response_spec(models[0].spec, j), None
            if whole is None:
                observations = Observations(spec, model.observations.n_missing, model.observations.why_absent)
            else:
                frame = response_frame(whole.frame, spec)
                observations = InMemory(frame)
                rows = GroupedRows(observations, frame, whole.codes, whole.count)
            members = [one.member(j) for one in models]
            estimates = GroupEstimates.of_models(spec, members, model.estimates.errors)
            parts = (model.grouping, estimates, model.reasons, Members(members, rows))
            found[name] = result(GroupedFit(GroupedModel(LINEAR, observations, *parts)))
        return found

    def _stacked(self, result: Callable[[Any], pd.DataFrame], indexed: bool) -> pd.DataFrame:
        """Those tables, group by group, with the response after the keys: in the index, or as a column."""
        tables, keys = self._each(result), len(self.by)
        whole = pd.concat(tables, names=["response"])
        order = np.arange(len(whole)).reshape(len(tables), len(self), -1).transpose(1, 0, 2)
        whole = whole.take(order.ravel())
        if indexed:
            return whole.reorder_levels([*range(1, keys + 1), 0, *range(keys + 1, whole.index.nlevels)])
        whole.insert(keys, "response", whole.index.get_level_values(0), allow_duplicates=True)
        return whole.reset_index(drop=True)

    @property
    def coef(self) -> pd.DataFrame:
        """The coefficients, with a row for each group and response."""
        return self._stacked(lambda fits: fits.coef, True)

    @property
    def se(self) -> pd.DataFrame:
        """The standard errors, with a row for each group and response."""
        return self._stacked(lambda fits: fits.se, True)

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
        options = {"method": method, "vcov": vcov, "cluster": cluster}
        return self._stacked(lambda fits: fits.tidy(conf_int, level, exponentiate, **options), False)

    def confint(
        self,
        level: float = 0.95,
        method: IntervalMethod | None = None,
        *,
        vcov: CovarianceChoice | None = None,
        cluster: Clusters = None,
    ) -> pd.DataFrame:
        return self._stacked(lambda fits: fits.confint(level, method, vcov=vcov, cluster=cluster), True)

    def vcov(self, type: CovarianceChoice | None = None, cluster: Clusters = None) -> pd.DataFrame:
        return self._stacked(lambda fits: fits.vcov(type, cluster), True)

    def glance(self) -> pd.DataFrame:
        return self._stacked(lambda fits: fits.glance(), False)

    @property
    def fitted(self) -> pd.DataFrame:
        """The fitted values, on the data's index."""
        return side_by_side(self._each(lambda fits: fits.fitted))

    def residuals(self, type: ResidualType | None = None) -> pd.DataFrame:
        return side_by_side(self._each(lambda fits: fits.residuals(type)))

    def predict(self, newdata: Any = None, *arguments: Any, **options: Any) -> pd.DataFrame:
        """Each response's prediction for each row, by its group's fit.

        Parameters
        ----------
        newdata : data frame or dict, optional
            The predictors and the keys. By default, the rows of the fit.
        *arguments, **options
            As for one response.

        Returns
        -------
        DataFrame
            As `MultiResponseFit.predict` gives.
        """
        return side_by_side(self._each(lambda fits: fits.predict(newdata, *arguments, **options)))

    def __repr__(self) -> str:
        return super().__repr__().replace(f"\n{self.model.estimator.name}(", f"\n{LINEAR.name}(", 1)
