"""The estimator of classes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.multiclass import check_classification_targets

from linmod import families
from linmod.errors import LinmodError, described
from linmod.estimators.glm import MAX_ITER, GlmEstimator
from linmod.families import LinkName
from linmod.model.options import Contrasts, UnseenGroup
from linmod.sklearn.base import Iterative
from linmod.sklearn.inputs import (
    read_target,
)

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from typing_extensions import Self

    from linmod._native import Floats

_CERTAIN = 1e-10


class GLMClassifier(ClassifierMixin, Iterative):
    """A binomial model of two classes, with or without a penalty.

    Parameters
    ----------
    formula : str, optional
        One-sided. By default every column enters beside an intercept, and a missing value is an error. With
        a formula, its row is left out of the fit and predicted as NaN.
    link, firth, max_iter : optional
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
    model_ : GlmFit
        The full fit, of the probability of `classes_[1]`.
    classes_ : numpy.ndarray
        The two labels, in order.
    alpha_ : float
        The penalty that was given or chosen.
    intercept_ : numpy.ndarray
        One number; 0 if there is no intercept.

    References
    ----------
    McCullagh and Nelder (1989). Generalized Linear Models, 2nd edition. Chapman and Hall.

    Firth (1993). Bias reduction of maximum likelihood estimates. Biometrika 80, 27-38.

    Examples
    --------
    >>> from linmod import datasets
    >>> from linmod.sklearn import GLMClassifier
    >>> cars = datasets.load("mtcars")
    >>> model = GLMClassifier().fit(cars[["wt"]], cars["am"])
    >>> model.coef_.round(3).tolist()
    [[-4.024]]
    """

    def __init__(
        self,
        formula: str | None = None,
        link: LinkName = "logit",
        *,
        alpha: float | Literal["cv"] = 0.0,
        l1_ratio: float = 0.5,
        standardize: bool = True,
        cv: Any = 5,
        firth: bool = False,
        max_iter: int = MAX_ITER,
        contrasts: Contrasts | None = None,
        unseen: UnseenGroup = "raise",
        env: Mapping[str, Any] | None = None,
    ) -> None:
        self.formula, self.link, self.firth, self.max_iter = formula, link, firth, max_iter
        self.contrasts, self.unseen, self.env = contrasts, unseen, env
        self.alpha, self.l1_ratio, self.standardize, self.cv = alpha, l1_ratio, standardize, cv

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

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
        labels = read_target(y, dtype=None)
        classes = np.sort(pd.unique(labels)) if labels.dtype.kind in "biuf" else None
        if classes is None or (classes % 1).any():
            check_classification_targets(labels)
            classes = np.unique(labels)
        if len(classes) > 2:
            raise LinmodError(f"Only binary classification is supported, but y has {len(classes):,} classes")
        if len(classes) < 2:
            raise LinmodError(f"y has one class, {described(classes.tolist()[0])}; a classifier needs two")
        estimator = GlmEstimator(families.Binomial(self.link), self.firth, self.max_iter)
        if self.firth and (self.alpha != 0 or issparse(X)):
            raise LinmodError("firth=True is a penalty of its own, so it takes no alpha, nor sparse input")
        self._fit(X, labels == classes[1], getattr(y, "name", None), sample_weight, estimator)
        self.classes_, self.intercept_ = classes, self._intercepts()
        return self

    def _predictor(self, X: Any) -> Floats:
        """Under separation, a size beyond near certainty only stands for infinity, and ranks no rows."""
        eta = super()._predictor(X)
        if self._coefficients is None and self.model_.model.parameters.divergent.size:
            eta.clip(*self._family.apply_link([_CERTAIN, 1 - _CERTAIN]), out=eta)
        return eta

    def decision_function(self, X: Any) -> Floats:
        """How far each row leans towards `classes_[1]`.

        Parameters
        ----------
        X : data frame or matrix
            The predictors, with any column that an offset reads.

        Returns
        -------
        numpy.ndarray
            The linear predictor less that of even odds, which is 0 under the symmetric links.
        """
        return self._predictor(X) - self._family.apply_link([0.5])

    def predict_proba(self, X: Any) -> Floats:
        """Predict the probabilities of the classes.

        Parameters
        ----------
        X : data frame or matrix
            The predictors, with any column that an offset reads.

        Returns
        -------
        numpy.ndarray
            A column for each of `classes_`.
        """
        success = self._mean(X).clip(0, 1)  # the log and identity links can leave that range on new rows
        return np.column_stack([1 - success, success])

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict the class.

        Parameters
        ----------
        X : data frame or matrix
            The predictors, with any column that an offset reads.

        Returns
        -------
        numpy.ndarray
            The likelier class; where that is unknown, NaN among numbers and None among other labels.
        """
        decision = self.decision_function(X)
        labels = self.classes_.take(decision > 0)
        if not (unknown := np.isnan(decision)).any():
            return labels
        return np.where(unknown, np.nan if labels.dtype.kind in "iuf" else None, labels)  # type: ignore[arg-type]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of `predict`.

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
            The share of rows whose class is predicted correctly.
        """
        predicted = self.classes_.take(self._scored(X) > self._family.apply_link([0.5]))
        return float(accuracy_score(y, predicted, sample_weight=sample_weight))
