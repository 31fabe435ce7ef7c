"""What the estimators share: reading `X`, fitting with or without a penalty, and the linear predictor."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import assert_all_finite, check_consistent_length
from sklearn.utils.validation import check_is_fitted, validate_data

from linmod.data.errors import within
from linmod.data.masks import unmasked
from linmod.design import ModelFrame, Source, Spec, build, open_source
from linmod.design.observations import InMemory
from linmod.errors import LinmodError, check_option, described
from linmod.estimators.penalised import PenalisedEstimator, PenalisedFit
from linmod.estimators.penalised.coefficients import Coefficients, fit_frame, fit_sparse
from linmod.estimators.penalised.folds import NO_FOLDS, Folds
from linmod.estimators.penalised.penalty import check_number
from linmod.families import Family
from linmod.fitting import fit_observations
from linmod.model import prediction
from linmod.model.fit import Fit
from linmod.model.options import Contrasts, UnseenGroup
from linmod.model.prediction import Target
from linmod.model.protocol import Estimator
from linmod.sklearn.inputs import (
    array_names,
    column_positions,
    has_names,
    is_plain,
    read_folds,
    read_weights,
    with_response,
)

if TYPE_CHECKING:
    from linmod._native import Floats, Rows


def check_alpha(alpha: Any) -> float:
    """A penalty's strength."""
    if isinstance(alpha, str):
        raise LinmodError(
            f"alpha={described(alpha)} is not valid; give a number that is not negative, or 'cv'"
        )
    return check_number("alpha", alpha)


class Base(BaseEstimator):
    formula: str | None
    contrasts: Contrasts | None
    unseen: UnseenGroup
    env: Mapping[str, Any] | None
    model_: Fit
    n_features_in_: int
    # An estimator that was pickled without these has no penalty.
    alpha: float | Literal["cv"] = 0.0
    l1_ratio: float = 0.5
    standardize: bool = True
    cv: Any = 5
    _coefficients: Coefficients | None = None
    """What stands for `model_` where no kind of fit does: for sparse input, and for penalised classes."""

    if not TYPE_CHECKING:

        @cached_property  # so that a fit's own takes its place
        def model_(self) -> Fit:
            """The linmod fit, for its summary, tests and diagnostics."""
            check_is_fitted(self)
            raise AttributeError(
                "a fit to sparse input, or a penalised one of more than two classes, has no model_; "
                "it has coef_, intercept_ and alpha_"
            )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.formula is not None
        tags.input_tags.sparse = self.formula is None
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "intercept_")

    @property
    def _family(self) -> Family:
        return self.model_.family if self._coefficients is None else self._coefficients.family

    def _by_predictor(self) -> tuple[Spec | None, Floats]:
        """The design, unless the input was sparse, and a row of coefficients for each linear predictor."""
        if self._coefficients is not None:
            return self._coefficients.spec, self._coefficients.coef
        model = self.model_.model
        return model.spec, model.parameters.coef[None, :]

    def _intercepts(self) -> Floats:
        spec, coef = self._by_predictor()
        return coef[:, 0].copy() if spec is None or spec.intercept else np.zeros(len(coef))

    @property
    def coef_(self) -> Floats:
        """A coefficient for each column of `X`, in its order: 0 where it is aliased or in no term.

        Where terms and columns do not pair off, as with a factor or an interaction, it is the model's
        coefficients after the intercept. scikit-learn's selectors, which would misread those, get an error.
        """
        check_is_fitted(self)
        spec, coef = self._by_predictor()
        coef = coef[:, int(spec is None or spec.intercept) :].copy()
        if spec is None:
            pass
        elif (positions := column_positions(spec, self._column_names(self.n_features_in_))) is not None:
            coef, own = np.zeros((len(coef), self.n_features_in_)), coef
            coef[:, positions] = own
        elif sys._getframe(1).f_globals.get("__name__", "").startswith("sklearn.feature_selection"):
            raise LinmodError(
                "selecting features by coef_ needs one coefficient for each column of X, which the terms of "
                f"{spec.formula} do not give; encode the columns first, or use permutation_importance"
            )
        return coef if isinstance(self, ClassifierMixin) else coef[0]

    def _column_names(self, count: int) -> Any:
        return getattr(self, "feature_names_in_", array_names(count))

    def _source(self, X: Any, reset: bool) -> Source:
        """`X` by column, without a copy."""
        named = has_names(X) or (self.formula is not None and isinstance(X, Mapping))
        if named and (reset or hasattr(self, "feature_names_in_")):
            source = open_source(X, snapshot=reset)
            if reset:
                self.feature_names_in_ = np.array(source.names(), dtype=object)
                self.n_features_in_ = len(self.feature_names_in_)
            elif self.formula is None and source.names() != self.feature_names_in_.tolist():
                validate_data(self, X, reset=False, skip_check_array=True)
            return source
        plain = is_plain(X, 2) and not hasattr(self, "feature_names_in_")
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

    def _frame(self, X: Any, y: Any, name: Any, sample_weight: Any, **options: Any) -> ModelFrame:
        source = self._source(X, reset=True)
        if len(y) != source.n:
            check_consistent_length(X, y)
        formula, response = with_response(
            "~ ." if self.formula is None else self.formula,
            name if name and isinstance(name, str) else "y",
            tuple(source.names()),
        )
        try:
            return build(
                formula,
                source,
                weights=read_weights(sample_weight, source.n),
                contrasts=self.contrasts,
                na_action="fail" if self.formula is None else "omit",
                env={**(self.env or {}), response: y},
                **options,
            )
        except LinmodError:
            self._require_finite(source)
            raise

    def _unpenalised(self, X: Any, y: Floats, name: Any, sample_weight: Any, estimator: Estimator) -> Fit:
        frame = self._frame(X, y, name, sample_weight, binomial=estimator.family.is_binomial)
        return fit_observations(estimator, InMemory(frame))

    def _fit(
        self, X: Any, y: Any, name: Any, sample_weight: Any, estimator: Estimator, classes: int | None = None
    ) -> None:
        """Fit with `estimator`, or under the penalty with its family. `y` counts any number of `classes`."""
        check_option("unseen", self.unseen, ("raise", "nan", "mean"))
        if not isinstance(self.formula, str | None):
            raise LinmodError(f"formula must be text, as in '~ x + z', not a {type(self.formula).__name__}")
        for learned in ("model_", "alpha_", "intercept_", "_coefficients"):
            self.__dict__.pop(learned, None)
        lam = None if isinstance(self.alpha, str) and self.alpha == "cv" else check_alpha(self.alpha)
        y, family, is_sparse = y.astype(np.float64), estimator.family, issparse(X) and self.formula is None
        check_number("l1_ratio", self.l1_ratio, 1)
        if issparse(X) and not is_sparse:
            raise LinmodError("a formula needs a frame or a dense array; sparse input takes formula=None")
        if lam == 0 and not is_sparse:
            self.model_, self.alpha_ = self._unpenalised(X, y, name, sample_weight, estimator), 0.0
            return
        try:
            penalty = PenalisedEstimator(family, self.l1_ratio, lam, None, self.standardize)
        except LinmodError as error:
            raise error if lam != 0 else within("sparse input is fitted as under a penalty", error) from None

        def folds(rows: Rows | None) -> Folds:
            return (
                NO_FOLDS
                if lam is not None
                else read_folds(self.cv, y, rows, isinstance(self, ClassifierMixin))
            )

        found: PenalisedFit | Coefficients
        if is_sparse:
            X = validate_data(self, X, accept_sparse=["csc"], dtype=np.float64)
            check_consistent_length(X, y)
            found = fit_sparse(penalty, X, y, read_weights(sample_weight, len(y)), folds, classes)
        else:
            frame = self._frame(
                X, y, name, sample_weight, binomial=family.is_binomial, free_terms=frozenset()
            )
            found = fit_frame(penalty, frame, folds, classes)
        self.alpha_ = found.lam
        if isinstance(found, Fit):
            self.model_ = found
        else:
            self._coefficients = found

    def _predictor(self, X: Any) -> Floats:
        """The linear predictor, any offset included; for more than two classes, a column for each."""
        if not hasattr(self, "intercept_"):
            check_is_fitted(self)
        own = self._coefficients
        if (issparse(X) and self.formula is None) or (own is not None and own.spec is None):
            X = validate_data(self, X, reset=False, accept_sparse=["csr", "csc"], dtype=np.float64)
            eta = X @ np.atleast_2d(self.coef_).T + self._intercepts()
            return eta[:, 0] if eta.shape[1] == 1 else eta
        source = self._source(X, reset=False)
        eta = self._from_model(source) if own is None else own.predictors(source, self.unseen)
        if not np.isfinite(eta).all():
            self._require_finite(source)
        return eta

    def _from_model(self, source: Source) -> Floats:
        found = self.model_.model.predictions(source, Target(self.unseen))
        found.warn()
        return found.eta

    def _mean(self, X: Any) -> Floats:
        eta = self._predictor(X)
        return prediction.on_scale(self._family, eta)

    def _scored(self, X: Any) -> Floats:
        """The predictor for a score. Scores that left rows out could not be compared."""
        eta = self._predictor(X)
        if len(unknown := np.flatnonzero(np.isnan(eta.reshape(len(eta), -1)).any(axis=1))):
            raise LinmodError(
                f"{len(unknown):,} of the rows cannot be scored, the first at position {unknown[0]}: they "
                "have a missing value, an unseen level or predictors that the fit does not determine"
            )
        return eta


class Iterative(Base):
    @property
    def n_iter_(self) -> int:
        """The number of steps that the fit took."""
        fit: Any = self._coefficients or self.model_
        return fit.iterations
