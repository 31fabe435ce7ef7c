"""Cumulative link models of ordered classes."""

from __future__ import annotations

import itertools
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linmod.errors import LinmodError, warn
from linmod.estimators.categorical.cumulative import OrdinalEstimator
from linmod.estimators.joint_derivatives import probabilities
from linmod.statsmodels.base.data import ClassData, read_vector
from linmod.statsmodels.base.joint import JointModel, JointResults, against_shares
from linmod.statsmodels.base.members import Matrix, Vector
from linmod.statsmodels.iolib.summary import Facts, date_and_time
from linmod.statsmodels.unsupported import choose, missing_from, refuse

if TYPE_CHECKING:
    from linmod._native import Floats

__getattr__ = missing_from(__name__)


class OrderedResults(JointResults):
    """A fitted model of ordered classes."""

    model: OrderedModel

    def _index(self) -> pd.Index:
        return pd.Index(self._xnames)

    @cached_property
    def _estimates(self) -> Floats:
        values, first = self._outward(self._fit.parameters.coef), self.model.k_vars
        return np.concatenate([values[: first + 1], np.log(np.diff(values[first:]))])

    @cached_property
    def _root(self) -> Floats:
        slopes = self.model._slopes(self._estimates)
        return np.asarray(np.linalg.solve(slopes, self._outward(self._fit.root)), float)

    @cached_property
    def _separated(self) -> Any:
        divergent = self._basis @ self._fit.parameters.divergent
        divergent[self.model.k_vars + 1 :] = np.diff(divergent[self.model.k_vars :], axis=0)
        return (np.abs(divergent) > 1e-6 * np.abs(divergent).max(initial=0.0)).any(axis=1)

    llr = property(against_shares, doc="The likelihood ratio against the model with only thresholds.")

    def predict(
        self, exog: Any = None, transform: bool = True, offset: Any = None, which: str = "prob", **kwargs: Any
    ) -> Matrix:
        """Each class's probability; or with `which`, the "cumprob" up to each, or the "linpred"."""
        refuse("predict", kwargs)
        return self._predict(exog, transform, offset=offset, which=which)

    @property
    def resid_prob(self) -> Vector:
        """The probability of a class below the row's own, less that of one above."""
        sides = np.sign(self._rows.y[:, None] - np.arange(self.model.k_levels))
        return (self.predict() * sides).sum(axis=1)

    def pred_table(self) -> pd.DataFrame:
        """How many rows have each class (down) and each likeliest class (across), with the totals."""
        count = self.model.k_levels
        cells = self._rows.y.astype(np.intp) * count + self.predict().argmax(axis=1)
        table = pd.DataFrame(np.bincount(cells, minlength=count**2).reshape(count, count))
        table["All"] = table.sum(axis=1)
        table.loc["All"] = table.sum()
        return table.rename_axis(index="col_0", columns="row_0")

    def _facts(self, yname: str) -> tuple[str, Facts, Facts]:
        left = [("Dep. Variable:", yname), ("Model:", "OrderedModel"), ("Method:", "Maximum Likelihood")]
        right = [
            ("Log-Likelihood:", f"{self.llf:#8.5g}"),
            ("AIC:", f"{self.aic:#8.4g}"),
            ("BIC:", f"{self.bic:#8.4g}"),
        ]
        return "OrderedModel Results", [*left, *date_and_time(), *self._size_facts()], right


class OrderedModel(JointModel[OrderedResults]):
    """`P(y <= j) = F(threshold_j - exog @ slopes - offset)`, where `distr`, "probit" or "logit", names F.

    The parameters are the slopes, the first threshold, and the logarithms of the steps to the others.
    `exog` has no constant, and a formula's intercept is left out.
    """

    _results = OrderedResults

    def __init__(self, endog: Any, exog: Any, offset: Any = None, distr: str = "probit", **kwds: Any) -> None:
        missing, hasconst = kwds.pop("missing", "none"), kwds.pop("hasconst", None)
        refuse("OrderedModel", kwds | {"hasconst": hasconst or None}, hasconst=None)
        choose("distr", distr, ("probit", "logit"))
        self.__dict__["data"] = data = ClassData(endog, exog, missing, False, {"offset": offset})
        if data.info is not None and data.const_idx is not None:
            data.drop_intercept()
        if data.const_idx is not None:
            raise LinmodError("exog must have no constant, since the thresholds take its place")
        if data.classes.inferred_type == "string" or data.classes.dtype == "category":
            self._check_order(endog)
        spec = data.design.spec
        spec = spec.keep_terms([term.label for term in spec.terms], intercept=True, recode=False)
        self._frame = data.design.with_spec(replace(spec, outcomes=tuple(map(str, self.labels))))
        self._estimator = estimator = OrdinalEstimator(distr)
        self._loss = estimator.loss(self._frame.spec)
        self._basis = np.roll(np.eye(self.k_vars + self.k_extra), self.k_vars, axis=0)

    def _check_order(self, endog: Any) -> None:
        if self.data.info is not None:
            endog = self.data.design.source.raw(self.data.ynames)
        if not getattr(getattr(endog, "dtype", None), "ordered", False):
            warn(
                "as in statsmodels, classes that have no order are taken as they are sorted; "
                "pd.Categorical(values, categories, ordered=True) gives them yours"
            )

    @property
    def labels(self) -> pd.Index:
        """The classes, in order."""
        return self.data.classes

    @property
    def k_vars(self) -> int:
        """The number of columns."""
        return self.data.width

    @property
    def k_levels(self) -> int:
        """The number of classes."""
        return len(self.labels)

    @property
    def k_extra(self) -> int:
        """The number of thresholds."""
        return self.k_levels - 1

    @property
    def exog_names(self) -> list[Any]:
        """The parameters' names."""
        return [
            *self.data.xnames,
            *(f"{low}/{high}" for low, high in itertools.pairwise(self.labels.tolist())),
        ]

    @property
    def _df_model(self) -> int:
        return self.rank

    @property
    def _df_resid(self) -> int:
        return self._count - self.rank - self.k_extra

    def transform_threshold_params(self, params: Any) -> Floats:
        """The thresholds that the last of `params` stand for, between minus and plus infinity."""
        first, *steps = np.asarray(params, dtype=float)[-self.k_extra :]
        return np.concatenate([[-np.inf], np.cumsum([first, *np.exp(steps)]), [np.inf]])

    def _slopes(self, params: Floats) -> Floats:
        """The derivatives of the slopes and the thresholds by the parameters."""
        slopes, first = np.eye(len(params)), self.k_vars
        slopes[first:, first:] = np.tri(self.k_extra) * np.append(1, np.exp(params[first + 1 :]))
        return slopes

    def _inward(self, params: Any) -> tuple[Floats, Floats]:
        params = read_vector(params, "params", len(self._basis))
        values = np.append(params[: self.k_vars], self.transform_threshold_params(params)[1:-1])
        return self._basis.T @ values, self._basis.T @ self._slopes(params)

    def hessian(self, params: Any) -> Floats:
        """The second derivatives of the log-likelihood."""
        logged = np.arange(len(self._basis)) > self.k_vars
        return super().hessian(params) + np.diag(self.score(params) * logged)

    def predict(self, params: Any, exog: Any = None, offset: Any = None, which: str = "prob") -> Floats:
        """Each class's probability; or with `which`, the "cumprob" up to each, or the "linpred"."""
        choose("which", which, ("prob", "cumprob", "cum", "linpred"))
        params = read_vector(params, "params", len(self._basis))
        eta = self._eta(params[: self.k_vars], exog, offset)
        if which == "linpred":
            return eta
        first, *others = self.transform_threshold_params(params)[1:-1]
        predictors = np.vstack([eta - first, *(np.full(len(eta), other - first) for other in others)])
        each = probabilities(self._loss, range(self.k_levels), predictors)
        return each if which == "prob" else each.cumsum(axis=1)
