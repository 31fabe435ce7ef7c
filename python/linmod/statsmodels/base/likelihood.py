"""What the results of a GLM and of a discrete model share."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linmod.estimators.glm.model import GlmModel
from linmod.statsmodels.base.derivatives import PredictorModel, check_exposure
from linmod.statsmodels.base.members import Vector
from linmod.statsmodels.base.model import noted_problems
from linmod.statsmodels.base.prediction import NewRows, PredictionResults
from linmod.statsmodels.base.results import Results
from linmod.statsmodels.discrete.discrete_margins import DiscreteMargins
from linmod.statsmodels.iolib.summary import Facts, Summary, coefficient_table, facts_table
from linmod.statsmodels.iolib.summary2 import facts_frame
from linmod.statsmodels.unsupported import choose, differs, refuse

if TYPE_CHECKING:
    from linmod._native import Floats

PREDICTED = ("predicted", "se", "ci_lower", "ci_upper")


class LikelihoodResults(Results):
    """A maximum-likelihood fit."""

    model: PredictorModel
    scale: float
    _fit: GlmModel

    @property
    def nobs(self) -> int:
        """The number of rows of positive weight."""
        return self._fit.nobs

    @property
    def converged(self) -> bool:
        """Whether the iteration reached the likelihood's maximum or, under separation, its limit."""
        return self._fit.converged

    @property
    def _root_scale(self) -> float:
        return self.scale**0.5

    @property
    def _bse(self) -> Floats:
        return self._errors.copy() if self._fit.parameters.divergent.size else super()._bse

    @cached_property
    def _null(self) -> Any:
        """The fit of a constant and the offset, whether or not the model has a constant."""
        return self._fit.nested(
            self._fit.observations.with_spec(self._fit.spec.keep_terms([], intercept=True))
        )

    @cached_property
    def _null_deviance(self) -> np.float64:
        is_known = self._fit.spec.intercept and not np.isnan(self._fit.null_deviance)
        return np.float64(self._fit.null_deviance if is_known else self._null.deviance)

    def _new_rows(self, exog: Any, transform: bool, offset: Any, exposure: Any, which: Any) -> NewRows:
        choose("which", which, ("mean", "linear"))
        check_exposure(exposure, self._fit.family)
        return self._to_predict(exog, transform, {"offset": offset, "exposure": exposure})

    def _predict(
        self, exog: Any, transform: bool, exposure: Any, offset: Any, which: str, *more: Any
    ) -> Vector:
        """A model with an offset or an exposure needs one for new rows too, unless it was a column's name."""
        rows = self._new_rows(exog, transform, offset, exposure, "mean")
        return rows.labelled(self.model._predicted(self._params, rows.eta, which, *more))

    def _prediction(
        self, rows: NewRows, which: str, row_labels: Any, headers: tuple[str, ...] = PREDICTED
    ) -> PredictionResults:
        if not rows.is_new and (
            forgotten := sorted({"offset", "exposure"} & self._data.extras.keys() - rows.given)
        ):
            differs(
                f"predictions of the fit's own rows include their {' and '.join(forgotten)}",
                "get_prediction() leaves that out, though predict() does not",
            )
        errors, family = rows.errors(self._covariance), None if which == "linear" else self._fit.family
        return PredictionResults(rows, errors, family, self._prediction_df, row_labels, headers)

    def get_margeff(
        self,
        at: str = "overall",
        method: str = "dydx",
        atexog: Any = None,
        dummy: bool = False,
        count: bool = False,
    ) -> DiscreteMargins:
        """The effect of each column on the mean, averaged over the rows or `at` "mean", "median" or "zero".

        `method` is "dydx", or "eyex", "dyex" or "eydx" for elasticities. With `dummy`, a column of 0 and 1
        gives the change between the two; with `count`, one of whole numbers gives half that from one less to
        one more. `atexog` is a dict from columns' positions to their values, or other rows.
        """
        return DiscreteMargins(self, at, method, dummy, atexog, count)

    def _notes(self) -> list[str]:
        notes = [f"Warning: {problem.text}" for problem in noted_problems(self._fit)]
        return notes + [self._covariance.note] * bool(self._covariance.clusters)

    def _facts(self, yname: str) -> tuple[str, Facts, Facts]:
        """The title of `summary`, and the two sides of its first table."""
        raise NotImplementedError

    def _facts2(self, yname: str) -> tuple[str, Facts]:
        """The title of `summary2`, and its first table."""
        raise NotImplementedError

    def summary(
        self,
        yname: str | None = None,
        xname: Sequence[str] | None = None,
        title: str | None = None,
        alpha: float = 0.05,
        yname_list: None = None,
    ) -> Summary:
        """The printed report."""
        refuse("summary", {"yname_list": yname_list}, yname_list=None)
        yname, names = self._names(yname, xname)
        usual, left, right = self._facts(yname)
        top = facts_table(left, right, usual if title is None else title)
        return Summary([top, coefficient_table(self._coefficients(names, alpha), alpha)], self._notes())

    def _summary2(self, yname: str, coefficients: pd.DataFrame) -> tuple[str, list[pd.DataFrame], list[str]]:
        title, facts = self._facts2(yname)
        return title, [facts_frame(facts), coefficients], self._notes()
