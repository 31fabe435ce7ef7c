"""What all results have: coefficients in statsmodels' order, their covariance, and tests of them."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linmod.data import shortcuts
from linmod.design.observations import Observations
from linmod.errors import LinmodError, warn
from linmod.model import labelling, statistics
from linmod.model.covariance import Covariance, JointTest
from linmod.model.covariance.supplied import supplied
from linmod.model.parameters import Parameters
from linmod.model.rows import FittedRows
from linmod.statsmodels.base.covariance import classical, robust
from linmod.statsmodels.base.data import REMOVED, ModelData
from linmod.statsmodels.base.members import Matrix, Vector, labelled_or_array
from linmod.statsmodels.base.model import Model
from linmod.statsmodels.base.prediction import NewRows, interval, standard_errors
from linmod.statsmodels.base.wrapper import ResultsWrapper
from linmod.statsmodels.iolib.smpickle import load_pickle, save_pickle
from linmod.statsmodels.iolib.summary import numbered
from linmod.statsmodels.iolib.summary2 import Summary
from linmod.statsmodels.stats.contrast import (
    ContrastResults,
    MultiCompResult,
    WaldTestResults,
    independent,
    read_constraints,
)
from linmod.statsmodels.unsupported import Guarded, NotSupportedError, choose, differs, refuse

if TYPE_CHECKING:
    from linmod._native import Floats

# With this many clusters, a z test at 5% is a t test at 5.6%.
_MANY = 50


def without_rows(fit: Any) -> Any:
    """A copy of one of linmod's models that has only its estimates."""
    bare = copy.copy(fit)
    bare.observations = Observations(fit.spec, fit.observations.n_missing, REMOVED)
    return bare


class Results(Guarded, ResultsWrapper):
    """A fitted model. Each member is computed when it is first asked for."""

    _settable = ("use_t",)
    _instead = "give cov_type, use_t and scale to fit, and keep values of your own beside the results"

    model: Model
    cov_type: str
    cov_kwds: dict[str, Any]
    use_t: bool
    """Whether tests use t rather than the normal distribution. It may be set."""
    summary: Callable[..., Any]
    _fit: Any
    _data: ModelData
    _labelled: bool
    _whole: Results
    """Those that these are the `_results` of, if any."""
    _degrees: Mapping[str, float]
    """The degrees of freedom, where they are not those of the model's rank."""
    _usual_t = False
    """Whether tests use t under the classical covariance."""
    _own_errors = False
    """Whether even the classical `_covariance` is other than the scale times the inverse cross-products."""
    _observed = False
    """Whether that covariance is from the observed information, where it differs from the expected."""

    def __init__(
        self,
        model: Model,
        fit: Any,
        cov_type: str,
        cov_kwds: Mapping[str, Any] | None,
        use_t: bool | None,
    ) -> None:
        own, data, options = self.__dict__, model.data, dict(cov_kwds) if cov_kwds else {}
        own["model"], own["cov_type"], own["cov_kwds"] = model, cov_type, options
        own["_fit"], own["_data"], own["_labelled"] = fit, data, data.labelled
        own["_degrees"] = model._degrees or {}
        if cov_type == "nonrobust":
            if options:
                refuse("cov_type='nonrobust'", options)
            own["use_t"] = self._usual_t if use_t is None else bool(use_t)
        else:
            own["_covariance"] = self._robust(cov_type, options)
            options["description"] = self._covariance.note
            use_t = options.get("use_t") if use_t is None else use_t
            own["use_t"] = bool(use_t)
            if use_t is None and (fewest := min(self._covariance.clusters, default=_MANY)) < _MANY:
                warn(
                    f"as in statsmodels, these are z tests, whose p-values are too small with only {fewest} "
                    f"clusters; use_t=True gives t tests on {fewest - 1} degrees of freedom"
                )

    @property
    def _results(self) -> Results:
        """The same results with arrays for members, which statsmodels' own functions ask for."""
        plain = copy.copy(self)
        plain._labelled, plain._whole = False, self
        return plain

    if not TYPE_CHECKING:

        def __setattr__(self, name: str, value: Any) -> None:
            """In statsmodels, `use_t` takes effect only when it is set on `_results`."""
            super().__setattr__(name, value)
            if name == "use_t" and "_whole" in self.__dict__:
                self._whole.use_t = value

    def _robust(self, cov_type: str, options: Mapping[str, Any]) -> Covariance:
        return robust(self._fit, self._data, cov_type, options)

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

    # Saving.

    def remove_data(self) -> None:
        """Drop the rows from the results and their model. Tests, summaries and new predictions remain."""
        self._keep_statistics()
        kept, predicting = ("params", "bse", "tvalues"), self._predicting
        for name, value in list(self.__dict__.items()):
            by_row = isinstance(value, np.ndarray) and not name.startswith("_") and name not in kept
            if by_row or name in ("_rows", "_null"):
                del self.__dict__[name]
        self.__dict__["cov_kwds"] = {name: v for name, v in self.cov_kwds.items() if np.isscalar(v)}
        self._predicting = without_rows(predicting)
        self._fit = without_rows(self._fit)
        self.model._remove_data()

    def _keep_statistics(self) -> None:
        """Compute and cache all that needs the rows and is not itself by row."""
        self.summary()
        self.cov_params()

    def save(self, fname: Any, remove_data: bool = False) -> None:
        """Pickle the results to a path or an open file, with their columns unless `remove_data`."""
        if remove_data:
            self.remove_data()
        save_pickle(self, fname)

    @classmethod
    def load(cls, fname: Any) -> Results:
        """The results that `save` wrote. A pickle can run any code, so load only files that you trust."""
        return load_pickle(fname)

    # Sizes.

    @property
    def df_model(self) -> float:
        """The model's degrees of freedom."""
        return self._degrees.get("df_model", self.model._df_model)

    @property
    def df_resid(self) -> float:
        """The residual degrees of freedom."""
        return self._degrees.get("df_resid", self.model._df_resid)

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
        raise AttributeError

    @property
    def _sizes(self) -> tuple[float, float]:
        """How many parameters and observations the criteria count."""
        return self._fit.rank, self.df_resid + self._fit.rank

    @property
    def _criteria(self) -> dict[str, Any]:
        return statistics.criteria(self.llf, *self._sizes)

    def info_criteria(self, crit: str, dk_params: float = 0) -> np.float64:
        """The criterion "aic", "bic", "aicc" or "hqic", counting `dk_params` more parameters."""
        choose("crit", str(crit).lower(), ("aic", "bic", "aicc", "hqic"))
        count, nobs = self._sizes[0] + dk_params, np.float64(self._sizes[1])
        with np.errstate(all="ignore"):
            each = {
                "bic": np.log(nobs),
                "aicc": 2 * nobs / (nobs - count - 1),
                "hqic": 2 * np.log(np.log(nobs)),
            }
        return each.get(crit.lower(), 2) * count - 2 * self.llf

    @property
    def aic(self) -> np.float64:
        """Akaike's criterion. Unlike R's, it counts only the coefficients as parameters."""
        return self._criteria["aic"]

    @property
    def bic(self) -> np.float64:
        """The Bayesian criterion, from the log-likelihood, with the parameters counted as for `aic`."""
        return self._criteria["bic"]

    # Coefficients.

    @property
    def _basis(self) -> Floats | None:
        """What turns the engine's coefficients into the caller's; None if they are the same."""
        return self._data.basis

    def _outward(self, values: Floats) -> Floats:
        """The engine's coefficients in the caller's order and, of many solutions, the shortest."""
        basis, null_space = self._basis, self._fit.parameters.null_space
        values = values if basis is None else basis.dot(values)
        if null_space.size:
            null_space = null_space if basis is None else basis @ null_space
            axes = np.linalg.qr(null_space / np.abs(null_space).max(axis=0))[0]
            axes[~null_space.any(axis=1)] = 0
            values = values - axes @ (axes.T @ values)
        return values

    @property
    def _estimates(self) -> Floats:
        """The parameters as they were fitted."""
        return self._outward(self._fit.parameters.coef)

    @property
    def _xnames(self) -> list[Any]:
        return self.model.exog_names

    def _index(self) -> pd.Index:
        return self._data.column_index()

    @cached_property
    def _predicting(self) -> Any:
        """The model whose design gives the linear predictor."""
        return self._fit

    @property
    def _params(self) -> Floats:
        """The coefficients, with any edit that the caller has made to `params` as an array."""
        edited = self.__dict__.get("params")
        return self._estimates if edited is None else edited.ravel("F")

    def _to_predict(self, exog: Any, transform: bool, given: dict[str, Any]) -> NewRows:
        rows = NewRows(self._predicting, self._data, exog, transform, given)
        if "params" in self.__dict__ and (edit := (self._params - self._estimates)[: self._data.width]).any():
            rows.move(edit if self._data.basis is None else np.linalg.solve(self._data.basis, edit))
        return rows

    @cached_property
    def _root(self) -> Floats:
        return self._outward(self._fit.parameters.root)

    @cached_property
    def _separated(self) -> Any:
        """Which parameters have no standard error."""
        return self._divergent

    @property
    def _divergent(self) -> Any:
        """Which coefficients have no finite estimate."""
        divergent, basis = self._fit.parameters.divergent, self._basis
        return (divergent if basis is None else basis @ divergent).any(axis=1)

    @property
    def _finite_root(self) -> Floats:
        lacking = self._separated
        return np.where(lacking[:, None], np.nan, self._root) if np.count_nonzero(lacking) else self._root

    @cached_property
    def _errors(self) -> Floats:
        return self._covariance.errors(self._finite_root)

    @property
    def _bse(self) -> Floats:
        """The standard errors as a new array. The engine has the classical ones of a full-rank fit."""
        solution, basis = self._fit.parameters, self._data.basis
        if self.cov_type != "nonrobust" or self._observed or self._own_errors or solution.null_space.size:
            return self._errors.copy()
        errors = solution.unit_se * self._root_scale
        return errors if basis is None else np.abs(basis.dot(errors))

    def _matrix(self, covariance: Covariance) -> Floats:
        return covariance.matrix(self._finite_root)

    def _by_column(self, values: Floats) -> Any:
        return labelling.series(values, self._index()) if self._labelled else values

    def _by_columns(self, values: Floats) -> Any:
        return pd.DataFrame(values, self._index(), self._index()) if self._labelled else values

    def _by_row(self, values: Floats) -> Any:
        return self._data.by_row(values) if self._labelled else values.copy()

    @labelled_or_array
    def params(self) -> Vector:
        """The coefficients."""
        return self._by_column(self._estimates.copy())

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
        return shortcuts.matrix(bounds, self._index(), pd.RangeIndex(2)) if self._labelled else bounds

    def _under(self, cov_p: Any) -> Results:
        """The same estimates under the caller's covariance, if there is one, which is read by position."""
        if cov_p is None:
            return self
        parameters = Parameters.of(self._params, 0)
        parameters.aliased = self._separated
        covariance = supplied(
            np.asarray(cov_p), list(map(str, self._xnames)), parameters, self._covariance.df
        )
        other = copy.copy(self)
        other._covariance, other._root = covariance, covariance.basis
        return other

    def cov_params(
        self,
        r_matrix: Any = None,
        column: Any = None,
        scale: Any = None,
        cov_p: Any = None,
        other: Any = None,
    ) -> Matrix:
        """The covariance of the coefficients, of those at the positions `column`, or of `r_matrix @ params`.

        With `other`, it is that of `r_matrix @ params` with `other @ params`. `cov_p` is a covariance in
        place of the fit's, and `scale` multiplies `normalized_cov_params` to give one.
        """
        if (other is not None and r_matrix is None) or (column is not None and r_matrix is not None):
            raise LinmodError("give either column=, or r_matrix= and perhaps other=")
        if cov_p is None and scale is not None:
            cov_p = np.asarray(self.normalized_cov_params) * scale
        under, width = self._under(cov_p), len(self._estimates)
        if r_matrix is None:
            matrix = under._matrix(under._covariance)
            if column is None:
                return self._by_columns(matrix)
            return matrix[column, column] if np.ndim(column) == 0 else matrix[np.ix_(column, column)]
        sides = [np.asarray(rows, dtype=float) for rows in (r_matrix, other) if rows is not None]
        if any(rows.ndim not in (1, 2) or rows.shape[-1] != width for rows in sides):
            raise LinmodError(f"r_matrix needs {width} columns, one for each coefficient")
        first, last = len(np.atleast_2d(sides[0])), len(np.atleast_2d(sides[-1]))
        matrix = under._covariance.matrix(under._directions(np.vstack(sides)))[:first, -last:]
        return matrix.reshape(sides[0].shape[:-1] + sides[-1].shape[:-1])[()]

    @property
    def normalized_cov_params(self) -> Matrix:
        """The classical covariance at unit scale."""
        return self._by_columns(self._matrix(classical(self._fit, 1.0, self._observed)))

    # Tests.

    def _directions(self, rows: Floats) -> Floats:
        directions = rows @ self._root
        directions[rows[:, self._separated].any(axis=1)] = np.nan
        return directions

    def t_test(self, r_matrix: Any, cov_p: Any = None, use_t: bool | None = None) -> ContrastResults:
        """Test each of some constraints, given as text such as `"a = b, c = 1"`, a matrix R, or `(R, q)`."""
        (rows, targets), under = read_constraints(r_matrix, self._xnames), self._under(cov_p)
        errors = standard_errors(under._covariance, under._directions(rows))
        df = self.df_resid_inference if (self.use_t if use_t is None else use_t) else math.inf
        return ContrastResults.of_each(rows @ self._params, targets, errors, df)

    def t_test_pairwise(
        self, term_name: str, method: Any = "hs", alpha: float = 0.05, factor_labels: Any = None
    ) -> MultiCompResult:
        """Compare every two levels of a factor, with p-values adjusted by one `method` or a list of them."""
        levels, rows = self._data.model_spec.level_rows(term_name)
        if len(self._estimates) != self._data.width:
            before = self.model._before
            rows = np.pad(rows, ((0, 0), (before, len(self._estimates) - before - self._data.width)))
        return MultiCompResult(self.t_test, term_name, levels, rows, method, alpha, factor_labels)

    def _wald(self, rows: Floats, targets: Any = 0.0, given: int = 0) -> JointTest:
        """Wald's test of `rows @ params == targets`, beyond the first `given` rows of a full-rank set."""
        gaps, directions = independent(rows @ self._params - targets, self._directions(rows))
        test = self._covariance.joint_test(gaps, directions, given)
        if test.refusal:
            warn(f"the test is NaN: {test.refusal}")
        return test

    def wald_test(
        self,
        r_matrix: Any,
        cov_p: Any = None,
        invcov: None = None,
        use_f: bool | None = None,
        df_constraints: None = None,
        scalar: bool = True,
    ) -> ContrastResults:
        """Test constraints jointly, by F if `use_f` (by default, if `use_t`) and otherwise by chi-squared."""
        given = {"invcov": invcov, "df_constraints": df_constraints, "scalar": scalar}
        refuse("wald_test", given, invcov=None, df_constraints=None, scalar=True)
        statistic, df = self._under(cov_p)._wald(*read_constraints(r_matrix, self._xnames))[:2]
        by_f = self.use_t if use_f is None else use_f
        return ContrastResults.joint(statistic, df, self.df_resid_inference if by_f else math.inf)

    def f_test(self, r_matrix: Any, cov_p: Any = None, invcov: None = None) -> ContrastResults:
        """Test constraints jointly by F."""
        return self.wald_test(r_matrix, cov_p, invcov, True)

    def wald_test_terms(
        self,
        skip_single: bool = False,
        extra_constraints: Sequence[tuple[str, Any]] | None = None,
        combine_terms: Sequence[str] | None = None,
        scalar: bool = True,
    ) -> WaldTestResults:
        """Test that each term's coefficients are zero; with `skip_single`, only terms of several columns.

        Each of `combine_terms` adds a test of all the terms whose names contain it, and each of
        `extra_constraints` is a name with a hypothesis.
        """
        refuse("wald_test_terms", {"scalar": scalar}, scalar=True)
        data, identity = self._data, np.eye(len(self._estimates))
        if data.info is None:
            terms = {name: identity[[j]] for j, name in enumerate(self._xnames)}
        else:
            columns = identity[self.model._before :]
            terms = {
                name: columns[own] for name, own in data.info.term_name_slices.items() if len(columns[own])
            }
        hypotheses = {name: rows for name, rows in terms.items() if not skip_single or len(rows) > 1}
        tests = [(name, self.wald_test(rows)) for name, rows in hypotheses.items()]
        for part in combine_terms or ():
            if not (parts := [rows for name, rows in terms.items() if part in str(name)]):
                raise LinmodError(f"no term's name contains {part!r}")
            tests.append((part, self.wald_test(np.vstack(parts))))
        tests += [(name, self.wald_test(rows)) for name, rows in extra_constraints or ()]
        return WaldTestResults(tests, self.use_t)

    # For summaries.

    def _names(self, yname: Any, xname: Sequence[str] | None) -> tuple[str, list[str]]:
        if xname is not None and len(xname) != len(self._xnames):
            raise LinmodError(f"xname has {len(xname)} names, but there are {len(self._xnames)} coefficients")
        names = self._xnames if xname is None else xname
        return str(self._data.ynames if yname is None else yname), [str(name) for name in names]

    def _size_facts(self) -> list[tuple[str, str]]:
        sizes = {
            "No. Observations:": self._fit.nobs,
            "Df Residuals:": self.df_resid,
            "Df Model:": self.df_model,
        }
        return [(label, f"{size:6.0f}") for label, size in sizes.items()]

    def _problems(self) -> list[str]:
        return [f"Warning: {problem.message}." for problem in self._fit.problems() if problem.noted]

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
        raise NotSupportedError(f"{type(self).__name__}.summary2")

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
        headed = [j for j, table in enumerate(tables) if "Coef." in table]
        return Summary(usual if title is None else title, tables, float_format, numbered(notes), headed)
