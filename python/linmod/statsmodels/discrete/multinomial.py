"""The multinomial logit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linmod.data.values import level_label
from linmod.errors import LinmodError
from linmod.estimators.categorical.multinomial import MultinomEstimator
from linmod.estimators.joint_derivatives import probabilities
from linmod.model.mean import MeanFunction
from linmod.statsmodels.base.data import ClassData, read_vector
from linmod.statsmodels.base.joint import JointModel, JointResults, against_shares
from linmod.statsmodels.base.members import Matrix, Vector, labelled_or_array
from linmod.statsmodels.base.prediction import interval
from linmod.statsmodels.discrete.discrete_margins import DiscreteMargins
from linmod.statsmodels.iolib.summary import stacked_table
from linmod.statsmodels.iolib.table import SimpleTable
from linmod.statsmodels.unsupported import NotSupportedError, choose, refuse

if TYPE_CHECKING:
    from linmod._native import Floats


class MultinomialResults(JointResults):
    """A fitted multinomial logit. `params` has a column for each class but the first.

    Tests take the parameters class by class, under names such as `y1_x`.
    """

    model: MNLogit

    @property
    def _xnames(self) -> list[Any]:
        return [f"y{level}_{name}" for level in self.model._levels[1:] for name in self._data.xnames]

    def _index(self) -> pd.Index:
        names = [self._data.ynames, None]
        return pd.MultiIndex.from_product([self.model._levels[1:], self._data.xnames], names=names)

    def _by_column(self, values: Floats) -> Any:
        values = values.reshape(self.J - 1, self.K).T
        return pd.DataFrame(values, self._data.column_index()) if self._labelled else values

    def conf_int(self, alpha: float = 0.05) -> Matrix:
        """Wald intervals, by class and then by column."""
        bounds = interval(self._params, self._bse, alpha, self._test_df)
        return (
            pd.DataFrame(bounds, self._index(), ["lower", "upper"])
            if self._labelled
            else bounds.reshape(-1, self.K, 2)
        )

    @property
    def J(self) -> int:
        """The number of classes."""
        return self.model.J

    @property
    def K(self) -> int:
        """The number of columns."""
        return self.model.K

    llr = property(against_shares, doc="The likelihood ratio against the model with only constants.")

    def predict(self, exog: Any = None, transform: bool = True, which: str = "mean", **kwargs: Any) -> Matrix:
        """Each class's probability or, with `which="linear"`, the log odds against the first."""
        refuse("predict", kwargs)
        return self._predict(exog, transform, which=which)

    @property
    def fittedvalues(self) -> Matrix:
        """The log odds of each class but the first."""
        values = self.predict(which="linear")[:, 1:]
        return pd.DataFrame(values, self._data.row_labels) if self._labelled else values

    @property
    def resid_response(self) -> Floats:
        """The classes' indicators less their probabilities."""
        return self.model.wendog - self.predict()

    @labelled_or_array
    def resid_misclassified(self) -> Vector:
        """1 where the likeliest class is not the row's own, and otherwise 0."""
        return self._by_row(1.0 * (self.predict().argmax(axis=1) != self._rows.y))

    def pred_table(self) -> Floats:
        """How many rows have each class (down) and each likeliest class (across)."""
        cells = self._rows.y.astype(np.intp) * self.J + self.predict().argmax(axis=1)
        return np.bincount(cells, minlength=self.J**2).reshape(self.J, self.J).astype(float)

    def get_margeff(
        self,
        at: str = "overall",
        method: str = "dydx",
        atexog: Any = None,
        dummy: bool = False,
        count: bool = False,
    ) -> DiscreteMargins:
        """The effect of each column on each class's probability. The options are those for `Logit`."""
        return _Margins(self, at, method, dummy, atexog, count)

    def _names(self, yname: Any, xname: Sequence[str] | None) -> tuple[str, list[str]]:
        names = self._data.xnames if xname is None else xname
        return super()._names(yname, [*names] * (self.J - 1))

    def _table(self, coefficients: pd.DataFrame, yname: str, alpha: float) -> SimpleTable:
        return stacked_table(coefficients, [f"{yname}={level}" for level in self.model._levels[1:]], alpha)

    def _summary2(self, yname: str, coefficients: pd.DataFrame) -> tuple[str, list[pd.DataFrame], list[str]]:
        title, (facts, _), notes = super()._summary2(yname, coefficients)
        tables = [facts]
        for j, level in enumerate(self.model._levels[1:]):
            own = coefficients[j * self.K : (j + 1) * self.K].rename(columns={"z": "t", "P>|z|": "P>|t|"})
            own.insert(0, f"{yname} = {level}", own.index)
            tables.append(own)
        return title, tables, notes


class _Margins(DiscreteMargins):
    def _mean(self) -> MeanFunction:
        # A predictor's loadings pick one class's coefficients, in whatever order the columns are.
        mean = self.results._fit.mean_functions()["prob"]
        return replace(
            mean, outcomes=tuple(f"{self.results._data.ynames}={level}" for level in mean.outcomes)
        )


def _from_indicators(endog: Any) -> Any:
    """Each row's class, from a column of 0 and 1 for each class."""
    table = pd.DataFrame(endog)
    try:
        values = table.to_numpy(float, na_value=np.nan)
    except (TypeError, ValueError):
        raise LinmodError(
            "an endog of several columns must hold 0 and 1, with a column for each class"
        ) from None
    missing, ones = np.isnan(values).any(axis=1), values == 1
    is_one_class = (ones.sum(axis=1) == 1) & (ones | (values == 0)).all(axis=1)
    if not ((is_one_class | missing).all() and table.columns.is_unique):
        raise NotSupportedError("an endog with other than one 1 in each row, under distinct columns,")
    classes = pd.Categorical.from_codes(np.where(missing, -1, ones.argmax(axis=1)), table.columns)
    return pd.Series(classes, endog.index) if isinstance(endog, pd.DataFrame) else classes


class MNLogit(JointModel[MultinomialResults]):
    """A model of unordered classes, of which the first is the baseline. No constant is added to `exog`.

    `endog` has each row's class, or a column of 0 and 1 for each class.
    """

    _results, _estimator = MultinomialResults, MultinomEstimator()

    def __init__(self, endog: Any, exog: Any, check_rank: bool = True, **kwargs: Any) -> None:
        missing, self._hasconst = kwargs.pop("missing", "none"), kwargs.pop("hasconst", None)
        refuse("MNLogit", kwargs)
        if isinstance(endog, pd.DataFrame | np.ndarray) and endog.ndim == 2 and endog.shape[1] > 1:
            endog = _from_indicators(endog)
        self.__dict__["data"] = data = ClassData(endog, exog, missing, False, {})
        self._levels = [level_label(level) for level in data.classes.tolist()]
        self._frame = data.design.with_spec(replace(data.design.spec, outcomes=tuple(self._levels)))
        self._loss = "classes", self.J, 0

    @cached_property
    def _basis(self) -> Floats:  # type: ignore[override]
        each = np.eye(self.K) if self.data.basis is None else self.data.basis
        return np.asarray(np.kron(np.eye(self.J - 1), each), float)

    @property
    def J(self) -> int:
        """The number of classes."""
        return len(self._levels)

    @property
    def K(self) -> int:
        """The number of columns."""
        return self.data.width

    @property
    def _df_model(self) -> float:
        return (self.rank - 1.0) * (self.J - 1)

    @property
    def _df_resid(self) -> float:
        return float(self._count - self.rank * (self.J - 1))

    @property
    def wendog(self) -> Floats:
        """An indicator of each class."""
        return 1.0 * (self.data.values("endog")[:, None] == np.arange(self.J))

    def loglikeobs(self, params: Any) -> Floats:
        """Each row's log-likelihood, in the column of its class."""
        return self.wendog * super().loglikeobs(params)[:, None]

    def predict(self, params: Any, exog: Any = None, which: str = "mean") -> Floats:
        """Each class's probability or, with `which="linear"`, the log odds against the first."""
        choose("which", which, ("mean", "linear"))
        each = read_vector(params, "params", self.K * (self.J - 1)).reshape(-1, self.K)
        eta = np.array([self.data.predictor(own, exog) for own in each])
        if which == "linear":
            return np.column_stack([np.zeros(eta.shape[1]), *eta])
        return probabilities(self._loss, range(self.J), eta)
