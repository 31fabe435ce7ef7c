"""The estimators of a numeric response."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import check_consistent_length

from linmod import families
from linmod.errors import LinmodError
from linmod.estimators.glm import MAX_ITER, GlmEstimator, GlmFit
from linmod.estimators.linear import LinearEstimator, LinearFit
from linmod.estimators.penalised import PenalisedFit
from linmod.families import FamilyChoice, Link
from linmod.model.options import Contrasts, UnseenGroup
from linmod.model.protocol import Estimator
from linmod.sklearn.base import Base, Iterative
from linmod.sklearn.inputs import (
    read_target,
    read_weights,
)

if TYPE_CHECKING:
    from typing_extensions import Self

    from linmod._native import Floats


class _Regressor(RegressorMixin, Base):
    def _estimator(self) -> Estimator:
        return LinearEstimator()

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model, which becomes `model_`.

        Parameters
        ----------
        X : data frame or matrix
            The predictors, with any column that an offset reads.
        y : array
            The response, matched to the rows by position.
        sample_weight : array, optional
            The `weights` of `lm` and `glm`.

        Returns
        -------
        self
            This estimator.
        """
        self._fit(
            X, read_target(y, dtype=np.float64), getattr(y, "name", None), sample_weight, self._estimator()
        )
        self.intercept_ = float(self._intercepts()[0])
        return self

    def predict(self, X: Any) -> Floats:
        """Predict the response.

        Parameters
        ----------
        X : data frame or matrix
            The predictors, with any column that an offset reads.

        Returns
        -------
        numpy.ndarray
            Each row's mean.
        """
        return self._mean(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the deviance about the mean of `y` that is explained.

        Parameters
        ----------
        X : data frame or matrix
            The predictors, with any column that an offset reads.
        y : array
            The response, matched to the rows by position.
        sample_weight : array, optional
            Each row's weight in the score.

        Returns
        -------
        float
            D squared, which for normal errors is R squared.
        """
        eta, family = self._scored(X), self._family
        y = np.ascontiguousarray(read_target(y, dtype=np.float64), dtype=np.float64)
        if len(y) != len(eta):
            check_consistent_length(eta, y)
        weights = read_weights(sample_weight, len(y))
        flat = np.repeat(family.apply_link([np.average(y, weights=weights)]), len(y))
        left, total = (
            np.average(family.evaluate("deviance", one, y), weights=weights) for one in (eta, flat)
        )
        if y.min() == y.max():
            return float(left == 0)  # as r2_score does
        if not np.isfinite(total):
            raise LinmodError(f"the {family.name} family needs y to be {family.requirement}")
        return float(1 - left / total)


class LinearModel(_Regressor):
    """Least squares, with or without a penalty.

    Parameters
    ----------
    formula : str, optional
        One-sided. By default every column enters beside an intercept, and a missing value is an error. With
        a formula, its row is left out of the fit and predicted as NaN.
    alpha : float or "cv", default 0
        The `lambda` of `elastic_net`, or `"cv"` for the one of least held-out deviance. 0 is no penalty.
    l1_ratio : float, default 0.5
        The lasso's share of the penalty, from 0 (ridge) to 1 (lasso).
    standardize : bool, default True
        Whether the penalty is on standardised columns. Without it, `alpha` is that of `ElasticNet`.
    cv : int, splitter or list of splits, default 5
        For `alpha="cv"`, as in scikit-learn. It must hold out each row once.
    contrasts : str or dict, optional
        As for `lm`.
    unseen : {"raise", "nan", "mean"}, default "raise"
        What a prediction for an unknown level gives. `"mean"` is the effect 0, and needs a penalty.
    env : dict, optional
        As for `lm`.

    Attributes
    ----------
    model_ : LinearFit or PenalisedFit
        The full fit. There is none for sparse input.
    alpha_ : float
        The penalty that was given or chosen.
    intercept_ : float
        0 if there is none.

    References
    ----------
    Chambers and Hastie (1992). Statistical Models in S. Wadsworth and Brooks/Cole.

    Examples
    --------
    >>> from linmod import datasets
    >>> from linmod.sklearn import LinearModel
    >>> cars = datasets.load("mtcars")
    >>> model = LinearModel().fit(cars[["wt"]], cars["mpg"])
    >>> model.coef_.round(3).tolist()
    [-5.344]
    """

    model_: LinearFit | PenalisedFit

    def __init__(
        self,
        formula: str | None = None,
        *,
        alpha: float | Literal["cv"] = 0.0,
        l1_ratio: float = 0.5,
        standardize: bool = True,
        cv: Any = 5,
        contrasts: Contrasts | None = None,
        unseen: UnseenGroup = "raise",
        env: Mapping[str, Any] | None = None,
    ) -> None:
        self.formula, self.contrasts, self.unseen, self.env = formula, contrasts, unseen, env
        self.alpha, self.l1_ratio, self.standardize, self.cv = alpha, l1_ratio, standardize, cv


class GLMRegressor(_Regressor, Iterative):
    """A generalised linear model, with or without a penalty.

    Parameters
    ----------
    formula : str, optional
        One-sided. By default every column enters beside an intercept, and a missing value is an error. With
        a formula, its row is left out of the fit and predicted as NaN.
    family, link, max_iter : optional
        As for `glm`.
    alpha : float or "cv", default 0
        The `lambda` of `elastic_net`, or `"cv"` for the one of least held-out deviance. 0 is no penalty.
    l1_ratio : float, default 0.5
        The lasso's share of the penalty, from 0 (ridge) to 1 (lasso).
    standardize : bool, default True
        Whether the penalty is on standardised columns. Without it, `alpha` is that of `ElasticNet`.
    cv : int, splitter or list of splits, default 5
        For `alpha="cv"`, as in scikit-learn. It must hold out each row once.
    contrasts : str or dict, optional
        As for `lm`.
    unseen : {"raise", "nan", "mean"}, default "raise"
        What a prediction for an unknown level gives. `"mean"` is the effect 0, and needs a penalty.
    env : dict, optional
        As for `lm`.

    Attributes
    ----------
    model_ : GlmFit or PenalisedFit
        The full fit. There is none for sparse input.
    alpha_ : float
        The penalty that was given or chosen.
    intercept_ : float
        0 if there is none.

    References
    ----------
    McCullagh and Nelder (1989). Generalized Linear Models, 2nd edition. Chapman and Hall.

    Examples
    --------
    >>> from linmod import datasets
    >>> from linmod.sklearn import GLMRegressor
    >>> cars = datasets.load("mtcars")
    >>> model = GLMRegressor("~ log(wt)", "poisson").fit(cars[["wt"]], cars["carb"])
    >>> model.model_.formula
    'carb ~ log(wt)'
    """

    model_: GlmFit | PenalisedFit

    def __init__(
        self,
        formula: str | None = None,
        family: FamilyChoice = "gaussian",
        link: Link | None = None,
        *,
        alpha: float | Literal["cv"] = 0.0,
        l1_ratio: float = 0.5,
        standardize: bool = True,
        cv: Any = 5,
        max_iter: int = MAX_ITER,
        contrasts: Contrasts | None = None,
        unseen: UnseenGroup = "raise",
        env: Mapping[str, Any] | None = None,
    ) -> None:
        self.formula, self.family, self.link, self.max_iter = formula, family, link, max_iter
        self.contrasts, self.unseen, self.env = contrasts, unseen, env
        self.alpha, self.l1_ratio, self.standardize, self.cv = alpha, l1_ratio, standardize, cv

    def _estimator(self) -> Estimator:
        return GlmEstimator(families.resolve(self.family, self.link), False, self.max_iter)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        gaussian = self.family in ("gaussian", families.Gaussian) or isinstance(
            self.family, families.Gaussian
        )
        tags.target_tags.positive_only = not gaussian
        return tags
