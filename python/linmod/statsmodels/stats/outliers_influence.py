"""Influence of single rows, and variance inflation."""

from __future__ import annotations

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linmod.data.arrays import read_named
from linmod.data.matrices import matrix_columns
from linmod.design import from_arrays
from linmod.design.frame import read_numbers
from linmod.design.observations import InMemory
from linmod.diagnostics.influence import measures
from linmod.errors import LinmodError, described
from linmod.estimators.linear import LinearEstimator
from linmod.model import labelling, statistics
from linmod.model.abilities import LeastSquares
from linmod.model.covariance import lengths
from linmod.model.rows import FittedRows
from linmod.statsmodels.base.covariance import classical
from linmod.statsmodels.base.members import Matrix
from linmod.statsmodels.base.prediction import check_alpha
from linmod.statsmodels.base.results import Results
from linmod.statsmodels.graphics import influence as plots
from linmod.statsmodels.stats.adjustment import adjusted
from linmod.statsmodels.unsupported import NotSupportedError, Partial, differs, missing_from

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from linmod._native import Floats

__getattr__ = missing_from(__name__)


def variance_inflation_factor(exog: Any, exog_idx: int, *, standardize: bool = True) -> np.float64:
    """How many times the other columns inflate the variance of one column's coefficient.

    With `standardize` the columns are centred, so `exog` need not hold a constant, whose own factor is 1.
    """
    columns = [read_numbers(read_named(column, "exog"), "exog") for column in matrix_columns(exog)[0]]
    if not (isinstance(exog_idx, int | np.integer) and -len(columns) <= exog_idx < len(columns)):
        raise LinmodError(
            f"exog_idx={described(exog_idx)} is not the position of one of the {len(columns)} columns"
        )
    own = columns.pop(exog_idx)
    if standardize and not np.ptp(own):
        return np.float64(1)
    if standardize or any(column[0] == column[-1] != 0 and not np.ptp(column) for column in columns):
        columns.insert(0, np.ones(len(own)))
    if not columns:
        return np.float64(1)
    fit = LinearEstimator().fit(
        InMemory(from_arrays(pd.DataFrame(dict(enumerate(columns)), copy=False), own))
    )
    return np.float64(
        1 + (fit.norms.explained_norm / fit.norms.residual_norm) ** 2 if fit.norms.residual_norm else math.inf
    )


class _Influence(Partial):
    """Measures for each row of positive weight."""

    hat_matrix_diag: Floats
    resid_studentized: Floats

    def __init__(self, results: Results) -> None:
        if not isinstance(results, Results):
            raise LinmodError(f"{type(self).__name__} needs a fitted model, not a {type(results).__name__}")
        self.results: Any = results
        self._solution = results._fit.parameters
        self.nobs, self.k_vars = self._solution.nobs, self._solution.rank

    @property
    def _rows(self) -> FittedRows:
        return self.results._rows

    def _times(self, matrix: Floats) -> Floats:
        """The orthonormal rows, before their weights, times `matrix`."""
        table = self._rows.frame.table(self._rows.positions)
        return table.multiply(self._solution.centre, self._solution.centred_root @ matrix)

    @cached_property
    def _left(self) -> Floats:
        """1 - leverage; NaN for a row that has a coefficient to itself."""
        return np.where(self.hat_matrix_diag < 1 - 1e-11, 1 - self.hat_matrix_diag, np.nan)

    def _with_p_values(self, cooks: Floats) -> tuple[Floats, Floats]:
        return cooks, statistics.f_test(np.asarray(cooks), self.k_vars, self.results.df_resid)

    @property
    def _labels(self) -> Any:
        labels = self.results._data.row_labels
        return None if labels is None else self._rows.active(labels)

    def plot_influence(
        self,
        external: bool | None = None,
        alpha: float = 0.05,
        criterion: str = "cooks",
        size: float = 48,
        plot_alpha: float = 0.75,
        ax: Any = None,
        **kwargs: Any,
    ) -> Figure:
        """Studentised residuals against leverage, sized by "cooks" or "dffits"; extreme rows are named."""
        return plots.bubbles(self, external, alpha, criterion, size, plot_alpha, ax, kwargs)

    def plot_index(
        self,
        y_var: str = "cooks",
        threshold: float | None = None,
        title: str | None = None,
        ax: Any = None,
        idx: int | None = None,
        **kwds: Any,
    ) -> Figure:
        """One measure against the rows' positions, with those beyond `threshold` named."""
        return plots.by_position(self, y_var, threshold, title, ax, idx, kwds)

    def _frame(self, dfbetas: Floats, **columns: Floats) -> pd.DataFrame:
        names = [*(f"dfb_{name}" for name in self.results._data.xnames), *columns]
        return pd.DataFrame(np.column_stack([dfbetas, *columns.values()]), self._labels, names)


class OLSInfluence(_Influence):
    """What leaving out each row would change in a least-squares fit, in closed form.

    As in statsmodels, the measures made from the residuals are Series if the fit has labels, except from
    `get_influence()`, which passes `labelled=False`.
    """

    def __init__(self, results: Results, *, labelled: bool = True) -> None:
        super().__init__(results)
        if not isinstance(results._fit, LeastSquares):
            raise LinmodError("OLSInfluence needs a least-squares fit; use get_influence()")
        if labelled and (results._data.values("weights") != 1).any():
            differs("these measures of influence use the weights", "they do not")
        self._index = self._labels if labelled and results._labelled else None
        self.hat_matrix_diag, cooks, standard, student, dffits = measures(results._fit, self._rows)[:5]
        self._resid = self._rows.active(self._rows.pearson_residuals).copy()
        self.resid, self._cooks, self._dffits = map(self._by_row, (self._resid.copy(), cooks, dffits))
        self.resid_studentized = self.resid_studentized_internal = self._by_row(standard)
        self.resid_studentized_external = self._by_row(student)
        self.scale = self.results.mse_resid

    def _by_row(self, values: Floats) -> Any:
        return values if self._index is None else labelling.series(values, self._index)

    @property
    def cooks_distance(self) -> tuple[Floats, Floats]:
        """Cook's distances, and their upper tails in the F distribution."""
        return self._with_p_values(self._cooks.copy())

    @property
    def hat_diag_factor(self) -> Floats:
        """Leverage over one less it."""
        return self.hat_matrix_diag / self._left

    @property
    def dffits(self) -> tuple[Floats, float]:
        """The scaled change in each row's own fit, and the usual threshold."""
        return self._dffits.copy(), 2 * math.sqrt(self.k_vars / self.nobs)

    @property
    def dffits_internal(self) -> tuple[Floats, float]:
        """`dffits` on the scale of the whole fit."""
        return self.resid_studentized * np.sqrt(self.hat_diag_factor), self.dffits[1]

    @property
    def resid_press(self) -> Floats:
        """Each row's residual from the fit without it."""
        return self.resid / self._left

    @property
    def ess_press(self) -> np.float64:
        """The sum of the squares of `resid_press`."""
        return np.square(self._resid / self._left).sum()

    @property
    def influence(self) -> Floats:
        """The change in each row's own fit."""
        return self.resid * self.hat_diag_factor

    @property
    def resid_var(self) -> Floats:
        """The variance of each residual."""
        return self.scale * (1 - self.hat_matrix_diag)

    @property
    def resid_std(self) -> Floats:
        """The standard deviation of each residual."""
        return np.sqrt(self.resid_var)

    @property
    def sigma2_not_obsi(self) -> Floats:
        """The residual variance without each row."""
        df = self.results.df_resid - 1
        return np.maximum(self.results.ssr - self._resid**2 / self._left, 0) / (df if df > 0 else np.nan)

    @property
    def cov_ratio(self) -> Floats:
        """The determinant of the covariance without each row, over that with it."""
        return (self.sigma2_not_obsi / (self.scale or np.nan)) ** self.k_vars / self._left

    @cached_property
    def dfbeta(self) -> Floats:
        """The coefficients less those without each row."""
        return (
            self._times(self.results._root.T) * (self._rows.active(self._rows.scores) / self._left)[:, None]
        )

    @property
    def params_not_obsi(self) -> Floats:
        """The coefficients without each row."""
        return self.results._params - self.dfbeta

    @property
    def dfbetas(self) -> Floats:
        """`dfbeta` over the standard errors without each row."""
        unit = lengths(self.results._root)
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.dfbeta / np.outer(np.sqrt(self.sigma2_not_obsi), unit)

    def summary_frame(self) -> pd.DataFrame:
        """The main measures, one row for each observation."""
        return self._frame(
            self.dfbetas,
            cooks_d=self._cooks,
            standard_resid=self.resid_studentized,
            hat_diag=self.hat_matrix_diag,
            dffits_internal=self.dffits_internal[0],
            student_resid=self.resid_studentized_external,
            dffits=self._dffits,
        )


class MLEInfluence(_Influence):
    """What leaving out each row would change after one Newton step."""

    def __init__(self, results: Results, *, observed: bool = True) -> None:
        super().__init__(results)
        rows, half = self._rows, classical(results._fit, 1.0, observed).half
        self._bread = np.eye(results._data.width) if half is None else half @ half.T
        if half is None:
            self._spread = rows.active(self._solution.spread(rows.table))
        else:
            root = self._solution.centred_root @ half
            self._spread = rows.active(rows.table.squared_norms(self._solution.centre, root))
        self._weights = rows.active(self._row_weights(half is not None))
        self.hat_matrix_diag = self._spread * self._weights
        self.scale = self.results.scale
        with np.errstate(divide="ignore", invalid="ignore"):
            self.resid = rows.active(rows.pearson_residuals) / math.sqrt(self.scale)
            self.resid_studentized = self.resid / np.sqrt(self._left)

    def _row_weights(self, observed: bool) -> Floats:
        return self._rows.working_weights

    @property
    def _steps(self) -> Floats:
        """The multiple of each row's direction by which it moves the coefficients."""
        return self._rows.active(self._rows.scores) / self._left

    @cached_property
    def d_params(self) -> Floats:
        """The coefficients less those without each row."""
        return self._times(self._bread @ self.results._root.T) * self._steps[:, None]

    @property
    def params_one(self) -> Floats:
        """The coefficients without each row."""
        return self.results._params - self.d_params

    @property
    def dfbetas(self) -> Floats:
        """`d_params` over the standard errors."""
        return self.d_params / self.results._bse

    def _cooks(self) -> Floats:
        covariance = self.results._covariance
        scale, half, signs = covariance.scale, covariance.half, covariance.signs
        if half is None:
            return self._steps**2 * self._spread / scale**2 / self.k_vars
        meat = (half if signs is None else half * signs) @ half.T
        moves = self._times(self._bread) * (self._steps / scale)[:, None]
        return np.einsum("ij,ij->i", moves, moves @ np.linalg.pinv(meat, hermitian=True)) / self.k_vars

    @cached_property
    def cooks_distance(self) -> tuple[Floats, Floats]:
        """Cook's distances, and their upper tails in the F distribution."""
        return self._with_p_values(self._cooks())

    @property
    def d_fittedvalues(self) -> Floats:
        """The change in each row's own mean."""
        slope = self.results._fit.family.evaluate("slope", self._rows.active(self._rows.predictor))
        return self._steps * self._spread * slope

    @property
    def d_fittedvalues_scaled(self) -> Floats:
        """That change over the mean's standard error."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.d_fittedvalues / self._rows.active(self.results.get_prediction().se)

    def summary_frame(self) -> pd.DataFrame:
        """The main measures, one row for each observation."""
        return self._frame(
            self.dfbetas,
            cooks_d=self.cooks_distance[0],
            standard_resid=self.resid_studentized,
            hat_diag=self.hat_matrix_diag,
            dffits_internal=self.d_fittedvalues_scaled,
        )


class GLMInfluence(MLEInfluence):
    """What leaving out each row would change after one step of reweighted least squares."""

    def __init__(self, results: Results, *, observed: bool = True) -> None:
        if isinstance(results, Results) and "freq_weights" in results._data.extras:
            raise NotSupportedError("influence with freq_weights", "repeat the rows, or use var_weights")
        super().__init__(results, observed=observed)

    def _row_weights(self, observed: bool) -> Floats:
        return self._rows.observed_weights if observed else self._rows.working_weights

    @property
    def _steps(self) -> Floats:
        # Under a decreasing link, such as the inverse, a row above its mean lowers its linear predictor.
        signed = np.copysign(self.resid, self._rows.active(self._rows.scores))
        with np.errstate(invalid="ignore"):  # an observed weight can be negative
            return signed * np.sqrt(self._weights * self.scale) / self._left

    @property
    def d_linpred(self) -> Floats:
        """The change in each row's own linear predictor."""
        return self._steps * self._spread

    @property
    def d_linpred_scaled(self) -> Floats:
        """That change over the linear predictor's standard error."""
        return self.d_linpred / self._rows.active(self.results.get_prediction(which="linear").se)

    def _cooks(self) -> Floats:
        return self.resid_studentized**2 * self.hat_matrix_diag / self._left / self.k_vars


def outlier_test(
    model_results: Results,
    method: str = "bonf",
    alpha: float = 0.05,
    labels: Any = None,
    order: bool = False,
    cutoff: float | None = None,
) -> Matrix:
    """Test each studentised residual. `order` puts the largest first; `cutoff` bounds the adjusted p."""
    check_alpha(alpha)
    student = OLSInfluence(model_results, labelled=False).resid_studentized_external
    p_values = statistics.wald_test(student, 1.0, model_results.df_resid - 1)[1]
    values = np.column_stack([student, p_values, adjusted(p_values, method)])
    kept = np.argsort(-np.abs(student)) if order else np.arange(len(student))
    kept = kept if cutoff is None else kept[values[kept, 2] < cutoff]
    if (labels := model_results._data.row_labels if labels is None else pd.Index(labels)) is None:
        return values[kept]
    return pd.DataFrame(
        values[kept], model_results._rows.active(labels)[kept], ["student_resid", "unadj_p", f"{method}(p)"]
    )
