"""`lm` and `glm` as scikit-learn estimators.

`X` is an array, whose columns are named `x0`, `x1`, ..., or a frame. `formula` is one-sided, as in
`"~ age + region + offset(log(exposure))"`; without one, every column enters beside an intercept.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linmod import families
from linmod.data.arrays import IN_PLACE, library_of
from linmod.data.masks import unmasked
from linmod.design import Source, Spec, build, open_source
from linmod.design.observations import InMemory
from linmod.errors import LinmodError, check_option, described, import_extra
from linmod.estimators.glm import MAX_ITER, GlmEstimator, GlmFit
from linmod.estimators.linear import LinearEstimator, LinearFit
from linmod.families import FamilyChoice, Link, LinkName
from linmod.fitting import fit_observations
from linmod.formula import Formula, parse, quote_name
from linmod.model import prediction
from linmod.model.options import Contrasts, Unseen
from linmod.model.prediction import Target
from linmod.model.protocol import Estimator

import_extra("sklearn", "sklearn")
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin  # noqa: E402
from sklearn.metrics import accuracy_score  # noqa: E402
from sklearn.utils import assert_all_finite, check_array, check_consistent_length, column_or_1d  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from typing_extensions import Self

    from linmod._native import Floats
    from linmod.model.fit import Fit

__all__ = ["GLMClassifier", "GLMRegressor", "LinearModel"]

_CERTAIN = 1e-10


@lru_cache(maxsize=64)
def _array_names(count: int) -> tuple[str, ...]:
    return tuple(f"x{j}" for j in range(count))


@lru_cache(maxsize=64)
def _with_response(text: str, response: str, columns: tuple[str, ...]) -> tuple[Formula, str]:
    """The two-sided formula, and the name that it gives the target: one that nothing else has."""
    text = text if "~" in text else f"~ {text}"
    right = parse(text)
    if right.response is not None:
        raise LinmodError(
            f"the formula must be one-sided, as in '~ x + z', since y is given to fit; not {text!r}"
        )
    while response in columns or response in right.names:
        response += "_"
    formula = parse(f"{quote_name(response)} {text}")
    return formula.expand(columns) if formula.has_dot else formula, response


def _is_plain(values: Any, ndim: int) -> bool:
    """Whether the engine reads `values` as they are. scikit-learn's checks cost more than a small fit."""
    return type(values) is np.ndarray and values.ndim == ndim and values.dtype in IN_PLACE and values.size > 0


def _has_names(X: Any) -> bool:
    if isinstance(X, pd.DataFrame):
        return X.columns.inferred_type == "string"
    return library_of(X) in ("polars", "pyarrow") and hasattr(X, "columns")


def _read_target(y: Any, **checks: Any) -> Any:
    """`y` as a one-dimensional array, matched to the rows by position as everywhere in scikit-learn."""
    if y is None:
        raise LinmodError("the estimator requires y to be passed, but the target y is None")
    if isinstance(y, pd.Series) and isinstance(y.dtype, np.dtype):
        y = y.to_numpy()
    if _is_plain(y, 1) and np.isfinite(y).all():
        return y
    return column_or_1d(check_array(unmasked(y), ensure_2d=False, input_name="y", **checks), warn=True)


def _read_weights(weights: Any, n: int) -> Floats | None:
    if weights is None:
        return None
    try:
        weights = np.asarray(unmasked(weights), dtype=np.float64)
    except (ValueError, TypeError):
        raise LinmodError("sample_weight must be numbers, one for each row of X") from None
    if weights.shape not in ((), (n,)):
        raise LinmodError(f"sample_weight has the shape {weights.shape}, but X has {n:,} rows")
    if not weights.any():
        raise LinmodError("sample_weight is zero in every row")
    return weights if weights.ndim else np.full(n, weights)


def _column_positions(spec: Spec, columns: Sequence[str]) -> list[int] | None:
    """For each coefficient after the intercept, the column of `X` that only it comes from, if all do."""
    position = {name: j for j, name in enumerate(columns)}
    taken: dict[str, int] = {}
    for term in spec.terms:
        read = {name for label in term.variables for name in spec.variables[label].columns}
        name = min(read, default="")
        if len(read) != 1 or term.width(spec.variables) != 1 or name in taken or name not in position:
            return None
        taken[name] = position[name]
    return list(taken.values())


class _Estimator(BaseEstimator):
    formula: str | None
    contrasts: Contrasts | None
    unseen: Unseen
    env: Mapping[str, Any] | None
    model_: Fit
    n_features_in_: int

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.formula is not None
        return tags

    @property
    def coef_(self) -> Floats:
        """A coefficient for each column of `X`, in its order: 0 where it is aliased or in no term.

        Where terms and columns do not pair off, as with a factor or an interaction, it is the model's
        coefficients after the intercept. scikit-learn's selectors, which would misread those, get an error.
        """
        check_is_fitted(self, "model_")
        model, columns = self.model_.model, self._column_names(self.n_features_in_)
        coef = model.parameters.coef[int(model.spec.intercept) :].copy()
        if (positions := _column_positions(model.spec, columns)) is not None:
            coef, own = np.zeros(len(columns)), coef
            coef[positions] = own
        elif sys._getframe(1).f_globals.get("__name__", "").startswith("sklearn.feature_selection"):
            raise LinmodError(
                "selecting features by coef_ needs one coefficient for each column of X, which the terms of "
                f"{model.spec.formula} do not give; encode the columns first, or use permutation_importance"
            )
        return coef[None, :] if isinstance(self, ClassifierMixin) else coef

    def _column_names(self, count: int) -> Any:
        return getattr(self, "feature_names_in_", _array_names(count))

    def _source(self, X: Any, reset: bool) -> Source:
        """`X` by column, without a copy."""
        named = _has_names(X) or (self.formula is not None and isinstance(X, Mapping))
        if named and (reset or hasattr(self, "feature_names_in_")):
            source = open_source(X, snapshot=reset)
            if reset:
                self.feature_names_in_ = np.array(source.names(), dtype=object)
                self.n_features_in_ = len(self.feature_names_in_)
            elif self.formula is None and source.names() != self.feature_names_in_.tolist():
                validate_data(self, X, reset=False, skip_check_array=True)
            return source
        plain = _is_plain(X, 2) and not hasattr(self, "feature_names_in_")
        if plain and reset:
            self.n_features_in_ = X.shape[1]
        elif not (plain and X.shape[1] == self.n_features_in_):
            dtype = "numeric" if self.formula is None else None
            X = validate_data(self, unmasked(X), reset=reset, dtype=dtype, ensure_all_finite=False)
        names = self._column_names(X.shape[1])
        return open_source(
            dict(zip(names, X.T.astype(np.float64) if X.dtype == bool else X.T, strict=True)), snapshot=reset
        )

    def _require_finite(self, source: Source) -> None:
        """Without a formula, a missing value is refused in scikit-learn's own words."""
        if self.formula is None:
            for name in source.names():
                if isinstance(column := source.column(name), np.ndarray):
                    assert_all_finite(column, input_name="X")

    def _fit(self, X: Any, y: Any, name: Any, sample_weight: Any, estimator: Estimator) -> float:
        """Set `model_`, and return its intercept."""
        check_option("unseen", self.unseen, ("raise", "nan"))
        if not isinstance(self.formula, str | None):
            raise LinmodError(f"formula must be text, as in '~ x + z', not a {type(self.formula).__name__}")
        source = self._source(X, reset=True)
        if len(y) != source.n:
            check_consistent_length(X, y)
        formula, response = _with_response(
            "~ ." if self.formula is None else self.formula,
            name if name and isinstance(name, str) else "y",
            tuple(source.names()),
        )
        try:
            frame = build(
                formula,
                source,
                weights=_read_weights(sample_weight, source.n),
                contrasts=self.contrasts,
                na_action="fail" if self.formula is None else "omit",
                env={**(self.env or {}), response: y.astype(np.float64)},
                binomial=estimator.family.is_binomial,
            )
        except LinmodError:
            self._require_finite(source)
            raise
        self.model_ = fit = fit_observations(estimator, InMemory(frame))
        return float(fit.model.parameters.coef[0]) if frame.spec.intercept else 0.0

    def _predictor(self, X: Any) -> Floats:
        """The linear predictor, any offset included."""
        if not hasattr(self, "model_"):
            check_is_fitted(self, "model_")
        source = self._source(X, reset=False)
        found = self.model_.model.predictions(source, Target(self.unseen))
        found.warn()
        if not np.isfinite(eta := found.eta).all():
            self._require_finite(source)
        return eta

    def _mean(self, X: Any) -> Floats:
        eta = self._predictor(X)
        return prediction.on_scale(self.model_.family, eta)

    def _scored(self, X: Any) -> Floats:
        """The predictor for a score. Scores that left rows out could not be compared."""
        eta = self._predictor(X)
        if len(unknown := np.flatnonzero(np.isnan(eta))):
            raise LinmodError(
                f"{len(unknown):,} of the rows cannot be scored, the first at position {unknown[0]}: they "
                "have a missing value, an unseen level or predictors that the fit does not determine"
            )
        return eta


class _Iterative(_Estimator):
    model_: GlmFit

    @property
    def n_iter_(self) -> int:
        """The number of steps that the fit took."""
        return self.model_.iterations


class _Regressor(RegressorMixin, _Estimator):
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
        self.intercept_ = self._fit(
            X, _read_target(y, dtype=np.float64), getattr(y, "name", None), sample_weight, self._estimator()
        )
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
        eta, family = self._scored(X), self.model_.family
        y = np.ascontiguousarray(_read_target(y, dtype=np.float64), dtype=np.float64)
        if len(y) != len(eta):
            check_consistent_length(eta, y)
        weights = _read_weights(sample_weight, len(y))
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
    """Least squares.

    Parameters
    ----------
    formula : str, optional
        One-sided. By default every column enters beside an intercept, and a missing value is an error. With
        a formula, its row is left out of the fit and predicted as NaN.
    contrasts : str or dict, optional
        As for `lm`.
    unseen : {"raise", "nan"}, default "raise"
        What a prediction for an unknown level gives.
    env : dict, optional
        As for `lm`.

    Attributes
    ----------
    model_ : LinearFit
        The full fit.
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

    model_: LinearFit

    def __init__(
        self,
        formula: str | None = None,
        *,
        contrasts: Contrasts | None = None,
        unseen: Unseen = "raise",
        env: Mapping[str, Any] | None = None,
    ) -> None:
        self.formula, self.contrasts, self.unseen, self.env = formula, contrasts, unseen, env


class GLMRegressor(_Regressor, _Iterative):
    """A generalised linear model with no penalty.

    Parameters
    ----------
    formula : str, optional
        One-sided. By default every column enters beside an intercept, and a missing value is an error. With
        a formula, its row is left out of the fit and predicted as NaN.
    family, link, max_iter : optional
        As for `glm`.
    contrasts : str or dict, optional
        As for `lm`.
    unseen : {"raise", "nan"}, default "raise"
        What a prediction for an unknown level gives.
    env : dict, optional
        As for `lm`.

    Attributes
    ----------
    model_ : GlmFit
        The full fit.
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

    def __init__(
        self,
        formula: str | None = None,
        family: FamilyChoice = "gaussian",
        link: Link | None = None,
        *,
        max_iter: int = MAX_ITER,
        contrasts: Contrasts | None = None,
        unseen: Unseen = "raise",
        env: Mapping[str, Any] | None = None,
    ) -> None:
        self.formula, self.family, self.link, self.max_iter = formula, family, link, max_iter
        self.contrasts, self.unseen, self.env = contrasts, unseen, env

    def _estimator(self) -> Estimator:
        return GlmEstimator(families.resolve(self.family, self.link), False, self.max_iter)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        gaussian = self.family in ("gaussian", families.Gaussian) or isinstance(
            self.family, families.Gaussian
        )
        tags.target_tags.positive_only = not gaussian
        return tags


class GLMClassifier(ClassifierMixin, _Iterative):
    """A binomial model of two classes, with no penalty.

    Parameters
    ----------
    formula : str, optional
        One-sided. By default every column enters beside an intercept, and a missing value is an error. With
        a formula, its row is left out of the fit and predicted as NaN.
    link, firth, max_iter : optional
        As for `glm`.
    contrasts : str or dict, optional
        As for `lm`.
    unseen : {"raise", "nan"}, default "raise"
        What a prediction for an unknown level gives.
    env : dict, optional
        As for `lm`.

    Attributes
    ----------
    model_ : GlmFit
        The full fit, of the probability of `classes_[1]`.
    classes_ : numpy.ndarray
        The two labels, in order.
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
        firth: bool = False,
        max_iter: int = MAX_ITER,
        contrasts: Contrasts | None = None,
        unseen: Unseen = "raise",
        env: Mapping[str, Any] | None = None,
    ) -> None:
        self.formula, self.link, self.firth, self.max_iter = formula, link, firth, max_iter
        self.contrasts, self.unseen, self.env = contrasts, unseen, env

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
        labels = _read_target(y, dtype=None)
        classes = np.sort(pd.unique(labels)) if labels.dtype.kind in "biuf" else None
        if classes is None or (classes % 1).any():
            check_classification_targets(labels)
            classes = np.unique(labels)
        if len(classes) > 2:
            raise LinmodError(f"Only binary classification is supported, but y has {len(classes):,} classes")
        if len(classes) < 2:
            raise LinmodError(f"y has one class, {described(classes.tolist()[0])}; a classifier needs two")
        estimator = GlmEstimator(families.Binomial(self.link), self.firth, self.max_iter)
        intercept = self._fit(X, labels == classes[1], getattr(y, "name", None), sample_weight, estimator)
        self.classes_, self.intercept_ = classes, np.array([intercept])
        return self

    def _predictor(self, X: Any) -> Floats:
        """Under separation, a size beyond near certainty only stands for infinity, and ranks no rows."""
        eta = super()._predictor(X)
        if self.model_.separated:
            eta.clip(*self.model_.family.apply_link([_CERTAIN, 1 - _CERTAIN]), out=eta)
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
        return self._predictor(X) - self.model_.family.apply_link([0.5])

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
        predicted = self.classes_.take(self._scored(X) > self.model_.family.apply_link([0.5]))
        return float(accuracy_score(y, predicted, sample_weight=sample_weight))
