"""What all results have: coefficients in statsmodels' order, their covariance, and tests of them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linmod.errors import LinmodError, warn
from linmod.model import labelling, statistics
from linmod.model.abilities import Deviances
from linmod.model.covariance import Covariance, JointTest
from linmod.model.rows import FittedRows
from linmod.statsmodels.base.covariance import classical, robust
from linmod.statsmodels.base.data import ModelData
from linmod.statsmodels.base.members import Matrix, Vector, labelled_or_array
from linmod.statsmodels.base.model import Model
from linmod.statsmodels.base.prediction import NewRows, interval, standard_errors
from linmod.statsmodels.iolib.summary import numbered
from linmod.statsmodels.iolib.summary2 import Summary
from linmod.statsmodels.stats.contrast import (
    ContrastResults,
    WaldTestResults,
    independent,
    read_constraints,
)
from linmod.statsmodels.unsupported import Guarded, differs, refuse

if TYPE_CHECKING:
    from linmod._native import Floats

# With this many clusters, a z test at 5% is a t test at 5.6%.
_MANY = 50


class Results(Guarded):
    """A fitted model. Each member is computed when it is first asked for."""

    _settable = ("use_t",)
    _instead = "give cov_type, use_t and scale to fit, and keep values of your own beside the results"

    model: Model
    cov_type: str
    cov_kwds: dict[str, Any]
    use_t: bool
    """Whether tests use t rather than the normal distribution. It may be set."""
    _fit: Any
    _data: ModelData
    _labelled: bool
    _usual_t = False
    """Whether tests use t under the classical covariance."""
    _observed = False
    """Whether that covariance is from the observed information, where it differs from the expected."""

    def __init__(
        self,
        model: Model,
        fit: Deviances,
        cov_type: str,
        cov_kwds: Mapping[str, Any] | None,
        use_t: bool | None,
    ) -> None:
        own, data, options = self.__dict__, model.data, dict(cov_kwds) if cov_kwds else {}
        own["model"], own["cov_type"], own["cov_kwds"] = model, cov_type, options
        own["_fit"], own["_data"], own["_labelled"] = fit, data, data.labelled
        if cov_type == "nonrobust":
            if options:
                refuse("cov_type='nonrobust'", options)
            own["use_t"] = self._usual_t if use_t is None else bool(use_t)
        else:
            own["_covariance"] = robust(fit, data, cov_type, options)
            use_t = options.get("use_t") if use_t is None else use_t
            own["use_t"] = bool(use_t)
            if use_t is None and (fewest := min(self._covariance.clusters, default=_MANY)) < _MANY:
                warn(
                    f"as in statsmodels, these are z tests, whose p-values are too small with only {fewest} "
                    f"clusters; use_t=True gives t tests on {fewest - 1} degrees of freedom"
                )

    @property
    def _root_scale(self) -> float:
        """The root of `scale`."""
        raise NotImplementedError

    @cached_property
    def _covariance(self) -> Covariance:
        return classical(self._fit, self._root_scale, self._observed)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != "_rows"}

    @cached_property
    def _rows(self) -> FittedRows:
        return self._fit.rows()

    # Sizes.

    @property
    def df_model(self) -> float:
        """The model's degrees of freedom."""
        return self.model.df_model

    @property
    def df_resid(self) -> float:
        """The residual degrees of freedom."""
        return self.model.df_resid

    @property
    def df_resid_inference(self) -> float:
        """The degrees of freedom of t and F tests: with clusters, one less than their number."""
        return self.df_resid if self._covariance.df == math.inf else self._covariance.df

    @property
    def _test_df(self) -> float:
        return self.df_resid_inference if self.use_t else math.inf

    @property
    def _prediction_df(self) -> float:
        if self.use_t and self._covariance.df != math.inf:
            differs(
                f"these intervals have the clusters' {self._covariance.df} degrees of freedom",
                "they have the residuals', though the tests do not",
            )
        return self._test_df

    @property
    def k_constant(self) -> int:
        """1 if the model has a constant, else 0."""
        return self.model.k_constant

    @property
    def llf(self) -> np.float64:
        """The log-likelihood."""
        raise NotImplementedError

    @property
    def _criteria(self) -> dict[str, Any]:
        return statistics.criteria(self.llf, self._fit.rank, self.df_resid + self._fit.rank)

    @property
    def aic(self) -> np.float64:
        """Akaike's criterion. Unlike R's, it counts only the coefficients as parameters."""
        return self._criteria["aic"]

    @property
    def bic(self) -> np.float64:
        """The Bayesian criterion, from the log-likelihood, with the parameters counted as for `aic`."""
        return self._criteria["bic"]

    # Coefficients.

    def _outward(self, values: Floats) -> Floats:
        """The engine's coefficients in the caller's order and, of many solutions, the shortest."""
        basis, null_space = self._data.basis, self._fit.parameters.null_space
        values = values if basis is None else basis.dot(values)
        if null_space.size:
            null_space = null_space if basis is None else basis @ null_space
            axes = np.linalg.qr(null_space / np.abs(null_space).max(axis=0))[0]
            axes[~null_space.any(axis=1)] = 0
            values = values - axes @ (axes.T @ values)
        return values

    @property
    def _params(self) -> Floats:
        """The coefficients, with any edit that the caller has made to `params` as an array."""
        edited = self.__dict__.get("params")
        return self._outward(self._fit.parameters.coef) if edited is None else edited

    def _to_predict(self, exog: Any, transform: bool, given: dict[str, Any]) -> NewRows:
        rows = NewRows(self._fit, self._data, exog, transform, given)
        if (edit := self._params - self._outward(self._fit.parameters.coef)).any():
            rows.move(edit if self._data.basis is None else np.linalg.solve(self._data.basis, edit))
        return rows

    @cached_property
    def _root(self) -> Floats:
        return self._outward(self._fit.parameters.root)

    @cached_property
    def _separated(self) -> Any:
        """Which coefficients have no finite estimate."""
        divergent, basis = self._fit.parameters.divergent, self._data.basis
        return (divergent if basis is None else basis @ divergent).any(axis=1)

    @property
    def _finite_root(self) -> Floats:
        return np.where(self._separated[:, None], np.nan, self._root)

    @cached_property
    def _errors(self) -> Floats:
        return self._covariance.errors(self._finite_root)

    @property
    def _bse(self) -> Floats:
        """The standard errors as a new array. The engine has the classical ones of a full-rank fit."""
        solution, basis = self._fit.parameters, self._data.basis
        if self.cov_type != "nonrobust" or self._observed or solution.null_space.size:
            return self._errors.copy()
        errors = solution.unit_se * self._root_scale
        return errors if basis is None else np.abs(basis.dot(errors))

    def _matrix(self, covariance: Covariance) -> Floats:
        return covariance.matrix(self._finite_root)

    def _by_column(self, values: Floats) -> Any:
        return labelling.series(values, self._data.column_index()) if self._labelled else values

    def _by_columns(self, values: Floats) -> Any:
        names = self._data.column_index
        return pd.DataFrame(values, names(), names()) if self._labelled else values

    def _by_row(self, values: Floats) -> Any:
        return self._data.by_row(values) if self._labelled else values.copy()

    @labelled_or_array
    def params(self) -> Vector:
        """The coefficients."""
        return self._by_column(self._outward(self._fit.parameters.coef).copy())

    @labelled_or_array
    def bse(self) -> Vector:
        """Their standard errors."""
        return self._by_column(self._bse)

    @labelled_or_array
    def tvalues(self) -> Vector:
        """Each coefficient over its standard error."""
        return self._by_column(statistics.wald_test(self._params, self._bse, math.inf)[0])

    @property
    def pvalues(self) -> Vector:
        """Two-sided p-values, from t if `use_t` and otherwise from the normal distribution."""
        return self._by_column(statistics.wald_test(self._params, self._bse, self._test_df)[1])

    def conf_int(self, alpha: float = 0.05) -> Matrix:
        """Wald intervals for the coefficients, in the columns 0 and 1."""
        bounds = interval(self._params, self._bse, alpha, self._test_df)
        return pd.DataFrame(bounds, self._data.column_index()) if self._labelled else bounds

    def cov_params(self, r_matrix: Any = None, **kwargs: Any) -> Matrix:
        """The covariance of the coefficients, or of `r_matrix @ params`."""
        refuse("cov_params", kwargs, column=None, scale=None, cov_p=None, other=None)
        if r_matrix is None:
            return self._by_columns(self._matrix(self._covariance))
        rows = np.asarray(r_matrix, dtype=float)
        if rows.ndim not in (1, 2) or rows.shape[-1] != self._data.width:
            raise LinmodError(f"r_matrix needs {self._data.width} columns, one for each coefficient")
        matrix = self._covariance.matrix(self._directions(np.atleast_2d(rows)))
        return matrix if rows.ndim == 2 else matrix[0, 0]

    @property
    def normalized_cov_params(self) -> Matrix:
        """The classical covariance at unit scale."""
        return self._by_columns(self._matrix(classical(self._fit, 1.0, self._observed)))

    # Tests.

    def _directions(self, rows: Floats) -> Floats:
        directions = rows @ self._root
        directions[rows[:, self._separated].any(axis=1)] = np.nan
        return directions

    def t_test(self, r_matrix: Any, cov_p: None = None, use_t: bool | None = None) -> ContrastResults:
        """Test each of some constraints, given as text such as `"a = b, c = 1"`, a matrix R, or `(R, q)`."""
        refuse("t_test", {"cov_p": cov_p}, cov_p=None)
        rows, targets = read_constraints(r_matrix, self._data.xnames)
        errors = standard_errors(self._covariance, self._directions(rows))
        df = self.df_resid_inference if (self.use_t if use_t is None else use_t) else math.inf
        return ContrastResults.of_each(rows @ self._params, targets, errors, df)

    def _wald(self, rows: Floats, targets: Any = 0.0, given: int = 0) -> JointTest:
        """Wald's test of `rows @ params == targets`, beyond the first `given` rows of a full-rank set."""
        gaps, directions = independent(rows @ self._params - targets, self._directions(rows))
        test = self._covariance.joint_test(gaps, directions, given)
        if test.refusal:
            warn(f"the test is NaN: {test.refusal}")
        return test

    def wald_test(
        self, r_matrix: Any, cov_p: None = None, invcov: None = None, use_f: bool | None = None, **kwargs: Any
    ) -> ContrastResults:
        """Test constraints jointly, by F if `use_f` (by default, if `use_t`) and otherwise by chi-squared."""
        defaults = {"cov_p": None, "invcov": None, "df_constraints": None, "scalar": True}
        refuse("wald_test", kwargs | {"cov_p": cov_p, "invcov": invcov}, **defaults)
        statistic, df = self._wald(*read_constraints(r_matrix, self._data.xnames))[:2]
        by_f = self.use_t if use_f is None else use_f
        return ContrastResults.joint(statistic, df, self.df_resid_inference if by_f else math.inf)

    def f_test(
        self, r_matrix: Any, cov_p: None = None, invcov: None = None, **kwargs: Any
    ) -> ContrastResults:
        """Test constraints jointly by F."""
        return self.wald_test(r_matrix, cov_p, invcov, True, **kwargs)

    def wald_test_terms(self, skip_single: bool = False, **kwargs: Any) -> WaldTestResults:
        """Test that each term's coefficients are zero; with `skip_single`, only terms of several columns."""
        refuse("wald_test_terms", kwargs, extra_constraints=None, combine_terms=None, scalar=True)
        data = self._data
        slices = {name: slice(j, j + 1) for j, name in enumerate(data.xnames)}
        identity = np.eye(data.width)
        tests = {
            name: self.wald_test(identity[columns])
            for name, columns in (slices if data.info is None else data.info.term_name_slices).items()
            if not skip_single or len(identity[columns]) > 1
        }
        return WaldTestResults(tests, self.use_t)

    # For summaries.

    def _names(self, yname: Any, xname: Sequence[str] | None) -> tuple[str, list[str]]:
        if xname is not None and len(xname) != self._data.width:
            raise LinmodError(f"xname has {len(xname)} names, but there are {self._data.width} coefficients")
        names = self._data.xnames if xname is None else xname
        return str(self._data.ynames if yname is None else yname), [str(name) for name in names]

    def _coefficients(self, names: Sequence[str], alpha: float) -> pd.DataFrame:
        errors, letter = self._bse, "t" if self.use_t else "z"
        tests = statistics.wald_test(self._params, errors, self._test_df)
        values = np.column_stack(
            [self._params, errors, *tests, interval(self._params, errors, alpha, self._test_df)]
        )
        headers = ["Coef.", "Std.Err.", letter, f"P>|{letter}|", f"[{alpha / 2}", f"{1 - alpha / 2}]"]
        return pd.DataFrame(values, list(names), headers)

    def _summary2(self, yname: str, coefficients: pd.DataFrame) -> tuple[str, list[pd.DataFrame], list[str]]:
        """The title, tables and notes of `summary2`."""
        raise NotImplementedError

    def summary2(
        self,
        yname: str | None = None,
        xname: Sequence[str] | None = None,
        title: str | None = None,
        alpha: float = 0.05,
        float_format: str = "%.4f",
    ) -> Summary:
        """The other printed report, whose tables are DataFrames."""
        yname, names = self._names(yname, xname)
        usual, tables, notes = self._summary2(yname, self._coefficients(names, alpha))
        return Summary(usual if title is None else title, tables, float_format, numbered(notes))
