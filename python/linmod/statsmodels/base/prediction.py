"""Rows to predict, and predictions with their standard errors."""

from __future__ import annotations

import copy
from collections.abc import Container
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linmod.data.arrays import read_named
from linmod.data.errors import AdvisedError
from linmod.data.masks import unmasked
from linmod.data.matrices import matrix_columns
from linmod.data.text import listing
from linmod.design import ModelFrame, Source, Spec
from linmod.design.frame import read_numbers
from linmod.errors import LinmodError, check_option, described, warn
from linmod.families import Family
from linmod.model import labelling, prediction, statistics
from linmod.model.abilities import Deviances
from linmod.model.covariance import Covariance
from linmod.model.estimates import beyond
from linmod.model.parameters import outside, uncentred
from linmod.statsmodels.base.data import PANDAS, ModelData, read_extra, rows_of, total_offset
from linmod.statsmodels.unsupported import Partial, differs, readvised

if TYPE_CHECKING:
    from linmod._native import Floats

OBSERVED = ("mean", "mean_se", "mean_ci_lower", "mean_ci_upper", "obs_ci_lower", "obs_ci_upper")
"""The headers of predictions that have intervals for new observations."""


def check_alpha(alpha: Any) -> float:
    """The confidence level that goes with `alpha`."""
    if not (isinstance(alpha, float | np.floating) and 0 < alpha < 1):
        raise LinmodError(f"alpha={described(alpha)} is not valid; give a number between 0 and 1")
    return 1 - float(alpha)


def interval(centre: Any, std_error: Any, alpha: float, df: float) -> Floats:
    """Lower and upper bounds as two columns, from t with `df` or the normal where that is infinite."""
    half = std_error * statistics.critical_value(check_alpha(alpha), df)
    return np.column_stack([centre - half, centre + half])


def standard_errors(covariance: Covariance, directions: Floats) -> Floats:
    """`covariance.errors`, with a warning where a variance is negative though no coefficient's is."""
    errors = covariance.errors(directions)
    if covariance.signs is not None and np.isnan(errors[np.isfinite(directions).all(axis=1)]).any():
        warn(
            f"some variances are negative under this covariance ({covariance.label}), so their errors are "
            "NaN; one-way clustering, or Bartlett's lag weights, avoid that"
        )
    return errors


def _as_matrix(data: ModelData, exog: Any) -> tuple[Floats, Any]:
    """New rows of the model matrix in the fit's column order, and `exog` in the shape it was read in."""
    names, exog = data.xnames, unmasked(exog)
    if np.ndim(exog) < 2 and len(names) > 1:
        exog = exog.to_frame().T if isinstance(exog, pd.Series) else np.reshape(exog, (1, -1))
    given = list(exog.columns) if isinstance(exog, pd.DataFrame) and exog.columns.is_unique else names
    if given != names and set(given) == set(names):
        differs(
            "exog has the model's columns in another order and is matched by their names",
            "it is matched by position",
        )
        exog = exog[names]
    columns = matrix_columns(exog if np.ndim(exog) else [exog])[0]
    if len(columns) != len(names):
        raise LinmodError(
            f"exog has {len(columns)} columns, but the model has {len(names)} ({listing(map(str, names))})"
            + "; add_constant(..., has_constant='add') adds a constant to any rows"
            * (len(columns) == len(names) - 1 and data.const_idx is not None)
        )
    matrix = np.column_stack([read_numbers(read_named(column, "exog"), "exog") for column in columns])
    return matrix if data.basis is None else matrix @ data.basis, exog


def new_matrix(data: ModelData, exog: Any, transform: bool) -> tuple[Floats, pd.Index | None]:
    """New data as rows of the model matrix, with their labels."""
    if transform and data.info is not None:
        frame = _encoded(data.info.spec, exog)
        return frame.table().matrix(), frame.index
    matrix, exog = _as_matrix(data, exog)
    matrix = matrix if data.basis is None else matrix @ np.linalg.inv(data.basis)
    return matrix, exog.index if isinstance(exog, PANDAS) else None


def _encoded(spec: Spec, exog: Any) -> ModelFrame:
    column = isinstance(exog, pd.Series) and exog.name in spec.data_columns
    if isinstance(exog, pd.Series) and not column and exog.name is not None:  # a row, which keeps its label
        exog = pd.DataFrame([exog.tolist()], [exog.name], exog.index)
    try:
        return spec.encode(exog.to_frame() if column else exog)
    except AdvisedError as error:
        raise readvised(error) from None


def labelled(values: Floats, index: pd.Index | None) -> Any:
    """Predictions, on their rows' labels if those have any."""
    if index is None:
        return values
    return labelling.series(values, index) if values.ndim == 1 else pd.DataFrame(values, index)


def check_given(data: ModelData, given: Container[str]) -> None:
    """Refuse new rows that lack an offset or an exposure which the model has."""
    for name, neutral in (("offset", 0), ("exposure", 1)):
        if name in data.extras and name not in given:
            raise LinmodError(
                f"the model was fitted with {name}=, so new rows need their own: pass {name}=, or "
                f"{name}={neutral} to predict without it, as statsmodels silently does"
            )


class NewRows:
    """Rows to predict: those of the fit, new data under a formula, or new rows of the model matrix."""

    def __init__(
        self, fit: Deviances, data: ModelData, exog: Any, transform: bool, given: dict[str, Any]
    ) -> None:
        self.solution = solution = fit.parameters
        self._divergent = fit.parameters.divergent
        self.matrix: Floats | None = None
        self.index: pd.Index | None
        self.is_new = exog is not None
        given = {name: value for name, value in given.items() if value is not None}
        self.given = set(given)
        if exog is None:
            rows = fit.rows("predict without exog")
            self.table, self.index, self.eta = rows.table, data.row_labels, rows.predictor
            self.source: Source = rows_of(self.index, len(self.eta))
            if given:
                held = {name: data.used(values) for name, values in data.extras.items()}
                before, after = total_offset(held), total_offset(held | self._read(given))
                self.eta = self.eta + (after if before is None else after - before)
            return
        if transform and data.info is not None:
            frame = _encoded(fit.spec, exog)
            self.table, self.index, self.source = frame.table(), frame.index, frame.source
            found = fit.predict_rows(frame)
            found.warn()
            self.eta = found.eta
            given = {name: data.column_of[name] for name in data.column_of if "weights" not in name} | given
        else:
            self.matrix, exog = _as_matrix(data, exog)
            self.index = exog.index if isinstance(exog, PANDAS) else None
            self.source, self.eta = rows_of(self.index, len(self.matrix)), self.matrix @ solution.coef
            if (undetermined := beyond(self.matrix @ solution.null_space)).any():
                self.eta[undetermined] = np.nan
                prediction.warn_undetermined(self.source, np.flatnonzero(undetermined))
            prediction.warn_separated(self.source, np.flatnonzero(self.separated & ~undetermined))
        check_given(data, given)
        if given:
            self.eta += total_offset(self._read(given))

    def _read(self, given: dict[str, Any]) -> dict[str, Floats]:
        return {name: read_extra(values, name, self.source) for name, values in given.items()}

    def labelled(self, values: Floats) -> Any:
        """What `predict` returns: a Series for new rows that have labels, and otherwise an array."""
        return labelled(values, self.index if self.is_new else None)

    def move(self, change: Any) -> None:
        """Predict from coefficients that differ from the fit's by `change`."""
        if self.matrix is None:
            self.eta = (
                self.eta + self.table.multiply(np.zeros_like(self.solution.centre), change[:, None])[:, 0]
            )
        else:
            self.eta = self.eta + self.matrix @ change

    def errors(self, covariance: Covariance) -> Floats:
        """The standard error of each linear predictor."""
        solution = self.solution
        if self.matrix is not None:
            errors = standard_errors(covariance, self.matrix @ uncentred(covariance.basis, solution.centre))
        elif covariance.half is None:
            errors = np.sqrt(solution.spread(self.table)) * covariance.scale
        else:
            errors = standard_errors(covariance, self.table.multiply(solution.centre, covariance.basis))
        errors[np.isnan(self.eta) | self.separated] = np.nan
        return errors

    @property
    def separated(self) -> Any:
        """Which rows rest on a coefficient that has no finite estimate."""
        if not self._divergent.size:
            return False
        return (
            outside(self.table, self._divergent)
            if self.matrix is None
            else beyond(self.matrix @ self._divergent)
        )


class PredictionResults(Partial):
    """Predicted means, or linear predictors, with their standard errors."""

    predicted: Floats
    predicted_mean: Floats
    se: Floats
    se_mean: Floats
    _caution = ""
    """What to warn of if intervals for new observations are asked for."""

    def __init__(
        self,
        rows: NewRows,
        errors: Floats,
        family: Family | None,
        df: float,
        row_labels: Any,
        headers: tuple[str, ...],
        var_resid: Any = None,
    ) -> None:
        eta = rows.eta
        if row_labels is None:
            row_labels = rows.index
        elif len(row_labels) != len(eta):
            raise LinmodError(
                f"row_labels has {len(row_labels):,} labels, but {len(eta):,} rows are predicted"
            )
        self._eta, self._eta_se, self._family = eta, errors, family
        self._df, self._headers = df, headers
        self.row_labels, self.var_resid = row_labels, var_resid
        self.predicted = self.predicted_mean = eta.copy() if family is None else family.evaluate("mean", eta)
        slope = 1.0 if family is None else np.abs(family.evaluate("slope", eta))
        self.se = self.se_mean = self._eta_se * slope
        self.var_pred = self.var_pred_mean = self.se**2

    @property
    def linpred(self) -> PredictionResults:
        """The same predictions on the scale of the link."""
        other = copy.copy(self)
        other._family, other.predicted, other.se = None, self._eta.copy(), self._eta_se.copy()
        other.predicted_mean, other.se_mean = other.predicted, other.se
        other.var_pred = other.var_pred_mean = other.se**2
        return other

    @property
    def tvalues(self) -> Floats:
        """Each prediction over its standard error."""
        return statistics.wald_test(self.predicted, self.se, self._df)[0]

    @property
    def se_obs(self) -> Floats:
        """The standard error of a new observation about its prediction."""
        if self.var_resid is None:
            raise LinmodError("only a least-squares model has intervals for new observations")
        if self._caution:
            warn(self._caution)
        return np.sqrt(self.var_pred + self.var_resid)

    def _bounds(self, alpha: float) -> Floats:
        bounds = interval(self._eta, self._eta_se, alpha, self._df)
        if self._family is None:
            return bounds
        return np.column_stack(prediction.mean_bounds(self._family, self._eta, *bounds.T))

    def conf_int(self, obs: bool = False, alpha: float = 0.05, *, method: str = "endpoint") -> Floats:
        """Intervals for the means or, with `obs`, for new observations.

        `method="delta"` makes them symmetric about the mean, rather than on the scale of the link.
        """
        check_option("obs", obs, (False, True))
        check_option("method", method, ("endpoint", "delta"))
        if obs or method == "delta":
            return interval(self.predicted, self.se_obs if obs else self.se, alpha, self._df)
        return self._bounds(alpha)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """The predictions, their standard errors and their intervals."""
        columns = [self.predicted, self.se, self._bounds(alpha)]
        if self.var_resid is not None:
            columns.append(self.conf_int(True, alpha))
        return pd.DataFrame(np.column_stack(columns), self.row_labels, list(self._headers))
