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
from linmod.data.values import level_label
from linmod.design import Source, Spec
from linmod.design.observations import InMemory
from linmod.errors import LinmodError, described
from linmod.estimators.glm import MAX_ITER, GlmEstimator
from linmod.families import LinkName
from linmod.fitting import fit_observations
from linmod.model import prediction
from linmod.model.fit import Fit
from linmod.model.options import Contrasts, UnseenGroup
from linmod.model.protocol import Estimator
from linmod.sklearn.base import Iterative
from linmod.sklearn.inputs import read_target

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from typing_extensions import Self

    from linmod._native import Floats

_CERTAIN = 1e-10


class GLMClassifier(ClassifierMixin, Iterative):
    """A binomial model of two classes or a multinomial logit of more, with or without a penalty.

    Parameters
    ----------
    formula : str, optional
        One-sided. By default every column enters beside an intercept, and a missing value is an error. With
        a formula, its row is left out of the fit and predicted as NaN.
    link, firth, max_iter : optional
        As for `glm`. More than two classes take only the logit link, without `firth`.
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
    model_ : GlmFit, PenalisedFit or MultinomFit
        The full fit; for two classes, of the probability of `classes_[1]`. There is none for sparse input,
        or for more than two classes under a penalty.
    classes_ : numpy.ndarray
        The labels, in order.
    alpha_ : float
        The penalty that was given or chosen.
    intercept_ : numpy.ndarray
        One number for two classes, and otherwise one for each; 0 if there is no intercept.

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
        tags.classifier_tags.multi_class = self.link == "logit" and not self.firth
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
        if len(classes) < 2:
            raise LinmodError(f"y has one class, {described(classes.tolist()[0])}; a classifier needs two")
        estimator = GlmEstimator(families.Binomial(self.link), self.firth, self.max_iter)
        if self.firth and (self.alpha != 0 or issparse(X)):
            raise LinmodError("firth=True is a penalty of its own, so it takes no alpha, nor sparse input")
        self.classes_, name = classes, getattr(y, "name", None)
        if len(classes) == 2:
            self._fit(X, labels == classes[1], name, sample_weight, estimator)
        elif self.link != "logit" or self.firth:
            raise LinmodError(
                "Only binary classification is supported with firth=True or a link other than the logit, "
                f"but y has {len(classes):,} classes"
            )
        else:
            self._fit(X, classes.searchsorted(labels), name, sample_weight, estimator, len(classes))
        self.intercept_ = self._intercepts()
        return self

    def _unpenalised(self, X: Any, y: Floats, name: Any, sample_weight: Any, estimator: Estimator) -> Fit:
        if len(self.classes_) == 2:
            return super()._unpenalised(X, y, name, sample_weight, estimator)
        from linmod.estimators.categorical.multinomial import MultinomEstimator

        labels = pd.Categorical.from_codes(y.astype(np.intp), self._labels())
        frame = self._frame(X, labels, name, sample_weight, binomial=True, outcomes="nominal")
        return fit_observations(MultinomEstimator(), InMemory(frame))

    def _labels(self) -> list[str]:
        return list(map(level_label, self.classes_.tolist()))

    def _for_every_class(self, against_first: Floats, absent: float) -> Floats:
        """From a row for each class but the baseline, rows that add up to 0, as scikit-learn's do.

        A class that no row of the fit had is `absent` throughout.
        """
        rows = np.insert(against_first, 0, 0.0, axis=0)
        every = np.full((len(self.classes_), rows.shape[1]), absent)
        every[np.isin(self._labels(), self.model_.model.spec.outcomes)] = rows - rows.mean(axis=0)
        return every

    def _by_predictor(self) -> tuple[Spec | None, Floats]:
        spec, coef = super()._by_predictor()
        if spec is None or not spec.outcomes:
            return spec, coef
        coef = self._for_every_class(coef.reshape(len(spec.outcomes) - 1, -1), 0.0)
        if spec.intercept:
            coef[~np.isin(self._labels(), spec.outcomes), 0] = -np.inf
        return spec, coef

    def _from_model(self, source: Source) -> Floats:
        """Under separation, a size beyond near certainty only stands for infinity, and ranks no rows."""
        is_separated = self.model_.model.parameters.divergent.size
        if len(self.classes_) == 2:
            eta = super()._from_model(source)
            return eta.clip(*self._family.apply_link([_CERTAIN, 1 - _CERTAIN])) if is_separated else eta
        unseen = "raise" if self.unseen == "mean" else self.unseen
        eta = np.asarray(self.model_.predict(source, type="link", unseen=unseen)).reshape(source.n, -1).T
        eta = self._for_every_class(eta, -np.inf)
        return (np.maximum(eta - eta.max(axis=0), np.log(_CERTAIN)) if is_separated else eta).T

    def _classes(self, eta: Floats) -> NDArray[Any]:
        return self.classes_.take(
            eta.argmax(axis=1) if eta.ndim == 2 else eta > self._family.apply_link([0.5])
        )

    def decision_function(self, X: Any) -> Floats:
        """How far each row leans towards `classes_[1]` or, with more than two classes, towards each.

        Parameters
        ----------
        X : data frame or matrix
            The predictors, with any column that an offset reads.

        Returns
        -------
        numpy.ndarray
            The linear predictor less that of even odds, which is 0 under the symmetric links. With more than
            two classes, a column for each: its log probability, but for a constant of the row.
        """
        eta = self._predictor(X)
        return eta if eta.ndim == 2 else eta - self._family.apply_link([0.5])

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
        if (eta := self._predictor(X)).ndim == 2:
            odds = np.exp(eta - eta.max(axis=1, keepdims=True))
            return odds / odds.sum(axis=1, keepdims=True)
        # The log and identity links can leave that range on new rows.
        chances = np.empty((2, len(eta)))
        prediction.on_scale(self._family, eta).clip(0, 1, out=chances[1])
        np.subtract(1, chances[1], out=chances[0])
        return chances.T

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
        labels = self._classes(eta := self._predictor(X))
        if not (unknown := np.isnan(eta.reshape(len(eta), -1)).any(axis=1)).any():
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
        predicted = self._classes(self._scored(X))
        return float(accuracy_score(y, predicted, sample_weight=sample_weight))
