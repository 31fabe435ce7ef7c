"""What the models with several linear predictors share, and their results."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

import numpy as np

from linmod.design import ModelFrame
from linmod.design.observations import InMemory
from linmod.errors import RankWarning
from linmod.estimators import joint
from linmod.estimators.joint_derivatives import Derivatives
from linmod.model.covariance import Covariance
from linmod.statsmodels.base.covariance import robust_of_scores
from linmod.statsmodels.base.data import read_vector
from linmod.statsmodels.base.derivatives import PredictorModel
from linmod.statsmodels.base.members import Matrix, Vector
from linmod.statsmodels.base.model import check_method, check_tuning
from linmod.statsmodels.base.prediction import check_given, labelled, new_matrix
from linmod.statsmodels.base.results import Results
from linmod.statsmodels.discrete.summaries import AgainstNull
from linmod.statsmodels.iolib.summary import Summary, coefficient_table, facts_table
from linmod.statsmodels.iolib.summary2 import facts_frame
from linmod.statsmodels.iolib.table import SimpleTable
from linmod.statsmodels.unsupported import refuse

if TYPE_CHECKING:
    import pandas as pd

    from linmod._native import Floats, Loss

_Results = TypeVar("_Results", bound="JointResults")


class JointModel(PredictorModel, Generic[_Results]):
    """A model whose `_estimator` fits `_frame`. `_basis` takes the estimates to statsmodels' order."""

    _results: ClassVar[type[Any]]
    _estimator: joint.JointEstimator
    _frame: ModelFrame
    _loss: Loss
    _basis: Floats

    def fit(
        self,
        start_params: Any = None,
        method: str = "newton",
        maxiter: int | None = None,
        full_output: Any = True,
        disp: Any = True,
        callback: None = None,
        cov_type: str = "nonrobust",
        cov_kwds: Mapping[str, Any] | None = None,
        use_t: bool | None = None,
        **kwargs: Any,
    ) -> _Results:
        """Fit the model, to full precision whatever the `method`, `maxiter` and `start_params`.

        `cov_type` is "nonrobust", "HC0", "HC1", "cluster" or "HAC". `disp` prints whether it converged.
        """
        check_method(method)
        check_tuning(f"{type(self).__name__}.fit", kwargs | {"callback": callback}, maxiter)
        self.data.refuse_edits()
        self.data.design.verify()
        fit: Any = self._estimator.fit(InMemory(self._frame))
        found = fit.problems()
        if not fit.parameters.null_space.size:
            self.__dict__["rank"] = self.data.width
        for j, problem in enumerate(found):
            if problem.category is RankWarning:
                found[j] = problem._replace(message=_SINGULAR, advice="")
        self._report(found, fit.converged, fit.maximum.iterations, disp, kwargs)
        return self._results(self, fit, cov_type, cov_kwds, use_t)

    def _remove_data(self) -> None:
        super()._remove_data()
        self.__dict__.pop("_frame", None)

    # At any parameters.

    def _inward(self, params: Any) -> tuple[Floats, Floats]:
        """The engine's estimates at these parameters, and their derivatives by them."""
        inverse: Any = np.linalg.inv(self._basis)
        return inverse @ read_vector(params, "params", len(inverse)), inverse

    def _derivatives(self, coef: Floats) -> Derivatives:
        self.data.design.verify()
        return Derivatives(self._loss, self._estimator.predictors(self._frame.spec), self._frame, coef)

    def loglikeobs(self, params: Any) -> Floats:
        """Each row's log-likelihood."""
        return self._derivatives(self._inward(params)[0]).logliks()

    def loglike(self, params: Any) -> np.float64:
        """The log-likelihood."""
        return self.loglikeobs(params).sum()

    def score_obs(self, params: Any) -> Floats:
        """The gradient of each row's log-likelihood."""
        coef, directions = self._inward(params)
        return self._derivatives(coef).scores(directions)

    def score(self, params: Any) -> Floats:
        """The gradient of the log-likelihood."""
        return self.score_obs(params).sum(axis=0)

    def hessian(self, params: Any) -> Floats:
        """The second derivatives of the log-likelihood."""
        coef, directions = self._inward(params)
        return self._derivatives(coef).hessian(directions)

    def loglike_and_score(self, params: Any) -> tuple[np.float64, Floats]:
        """Both."""
        return self.loglike(params), self.score(params)


_SINGULAR = "the design is singular. Of the many coefficients that fit equally well, the smallest are shown"


class JointResults(AgainstNull, Results):
    """A fit of such a model. Its covariance is from the observed information."""

    model: JointModel[Any]
    _fit: joint.JointModel
    _own_errors = True

    @property
    def _basis(self) -> Floats:
        return self.model._basis

    @cached_property
    def _root(self) -> Floats:
        return self._outward(self._fit.root)

    @property
    def _finite_root(self) -> Floats:
        """Where nothing is finite the root has no column, so one is added to hold the NaN."""
        return super()._finite_root if self._root.size else np.full((len(self._root), 1), np.nan)

    def _directions(self, rows: Floats) -> Floats:
        return super()._directions(rows) if self._root.size else np.full((len(rows), 1), np.nan)

    @cached_property
    def _covariance(self) -> Covariance:
        return self._fit.classical_covariance()

    def _robust(self, cov_type: str, options: Mapping[str, Any]) -> Covariance:
        found = robust_of_scores(self._fit.scorer()(self.model._frame), self._data, cov_type, options)
        return replace(found, basis=self._fit.root)

    @property
    def normalized_cov_params(self) -> Matrix:
        """The classical covariance."""
        return self._by_columns(self._matrix(self._fit.classical_covariance()))

    @property
    def nobs(self) -> int:
        """The number of rows."""
        return self._fit.nobs

    @property
    def _steps(self) -> int:
        return self._fit.maximum.iterations

    @property
    def _sizes(self) -> tuple[float, float]:
        return self._fit.rank, self.nobs

    @property
    def llf(self) -> np.float64:
        """The log-likelihood."""
        return np.float64(self._fit.maximum.loglik)

    def _predict(self, exog: Any, transform: bool, **given: Any) -> Vector:
        """The model's `predict` at the estimates, of new data or of the fit's own rows."""
        predict: Any = self.model.predict  # type: ignore[attr-defined]
        if exog is None:
            return predict(self._params, **given)
        check_given(self._data, [name for name, value in given.items() if value is not None])
        matrix, index = new_matrix(self._data, exog, transform)
        return labelled(predict(self._params, matrix, **given), index)

    def _table(self, coefficients: pd.DataFrame, yname: str, alpha: float) -> SimpleTable:
        return coefficient_table(coefficients, alpha)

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
        table = self._table(self._coefficients(names, alpha), yname, alpha)
        return Summary([facts_table(left, right, title or usual), table], self._notes())

    def _notes(self) -> list[str]:
        return self._problems() + [self._covariance.note] * bool(self._covariance.clusters)

    def _summary2(self, yname: str, coefficients: pd.DataFrame) -> tuple[str, list[pd.DataFrame], list[str]]:
        title, facts = self._facts2(yname)
        return title, [facts_frame(facts), coefficients], self._notes()


def against_shares(results: JointResults) -> np.float64:
    """The likelihood ratio of a model of classes against the one that has only their shares."""
    totals = results._fit.totals
    return 2 * (results.llf - totals @ np.log(totals / totals.sum()))
