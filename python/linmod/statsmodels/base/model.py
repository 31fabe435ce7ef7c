"""What every model does: read its data, from arrays or a formula, and know its sizes."""

from __future__ import annotations

import numbers
import sys
from collections.abc import Mapping
from functools import cached_property
from types import FrameType, MappingProxyType
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pandas as pd

from linmod import families
from linmod.design.observations import InMemory
from linmod.errors import (
    ConvergenceWarning,
    LinmodError,
    RankWarning,
    SeparationWarning,
    check_option,
    described,
    warn,
)
from linmod.estimators.glm import MAX_ITER, GlmEstimator
from linmod.estimators.glm.model import GlmModel
from linmod.estimators.glm.outcome import Keywords
from linmod.estimators.linear import LinearEstimator
from linmod.estimators.linear.model import LinearModel
from linmod.model import problems, protocol
from linmod.statsmodels.base.data import FormulaInput, ModelData, Subset
from linmod.statsmodels.formula.caller import scopes_of
from linmod.statsmodels.tools.sm_exceptions import PerfectSeparationError
from linmod.statsmodels.unsupported import Guarded, NotSupportedError, differs, refuse

if TYPE_CHECKING:
    from linmod._native import Floats

# They all look for the same maximum, which linmod's one solver finds.
_OPTIMISERS = ("newton", "bfgs", "lbfgs", "nm", "cg", "ncg", "powell", "basinhopping", "minimize")
_TOLERANCES = ("tol", "atol", "rtol", "gtol", "pgtol", "xtol", "ftol", "xatol", "fatol", "avextol", "acc")
# These only steer statsmodels' search, or choose what it keeps of it.
_TUNING = frozenset(
    """T attach_wls epsilon factr full_output interval loglike_and_score m max_start_irls maxcor maxfev maxfun
    method_kwargs min_method minimizer niter niter_success norm optim_hessian optim_kwds_prelim
    ridge_factor rng seed skip_hessian start_direc stepsize stepwise tol_criterion warn_convergence
    wls_method""".split()  # noqa: SIM905
)
_KEYWORDS = Keywords("maxiter=", "start_params=", "linmod.glm with firth=True")
_Model = TypeVar("_Model", bound="Model")


def formula_input(formula: str, data: Any, subset: Any, frame: FrameType, eval_env: Any) -> FormulaInput:
    """The arguments of a `from_formula` that was called from `frame`."""
    kept = None
    if subset is not None:
        if not isinstance(data, pd.DataFrame):
            raise LinmodError("subset= needs the data as a pandas DataFrame")
        subset = subset(data) if callable(subset) else subset
        kept = Subset(data.index, pd.Series(np.arange(len(data)), data.index).loc[subset].to_numpy())
        data = data.iloc[kept.positions]
    return FormulaInput(formula, data, scopes_of(frame, eval_env), kept)


class Model(Guarded):
    """A regression model that has read its data and is ready to `fit`."""

    data: ModelData
    _hasconst: bool | None = None
    _solved: LinearModel | None = None
    _before = 0
    """How many parameters come before the columns' coefficients."""
    _degrees: Mapping[str, float] = MappingProxyType({})
    """The degrees of freedom that the caller has set."""

    @classmethod
    def from_formula(
        cls: type[_Model],
        formula: str,
        data: Any,
        subset: Any = None,
        drop_cols: None = None,
        *args: Any,
        **kwargs: Any,
    ) -> _Model:
        """The model of a formula. Rows with a missing value are dropped unless `missing="raise"`.

        `subset` is a mask or a list of row labels. Names that are not columns are looked up in the calling
        code, or in `eval_env` if that is a dict; the text itself is never executed.
        """
        if drop_cols is not None:
            raise NotSupportedError("the argument drop_cols= of from_formula")
        asked = formula_input(formula, data, subset, sys._getframe(1), kwargs.pop("eval_env", None))
        kwargs.setdefault("missing", "drop")
        make: Any = cls
        return make(asked, None, *args, **kwargs)

    @property
    def formula(self) -> str:
        """The formula as it was given."""
        return self.data.formula

    @property
    def endog(self) -> Floats:
        """The response on the rows used."""
        return self.data.endog

    @property
    def exog(self) -> Floats:
        """The model matrix on the rows used."""
        return self.data.exog

    @property
    def endog_names(self) -> str | list[str]:
        """The response's name."""
        return self.data.ynames

    @property
    def exog_names(self) -> list[Any]:
        """The coefficients' names."""
        return self.data.xnames

    @property
    def df_model(self) -> float:
        """The model's degrees of freedom: but for least squares, the rank less one, constant or none."""
        return self._degrees.get("df_model", self._df_model)

    @property
    def df_resid(self) -> float:
        """The residual degrees of freedom."""
        return self._degrees.get("df_resid", self._df_resid)

    @property
    def _df_model(self) -> float:
        return self.rank - 1.0

    @property
    def _df_resid(self) -> float:
        return float(self._count - self.rank)

    @cached_property
    def rank(self) -> int:
        """The rank of the model matrix."""
        return self._least_squares().rank

    def _least_squares(self) -> LinearModel:
        """The rows' fit, which is made once unless they are borrowed and so may have been edited."""
        design = self.data.design
        fit = self._solved or LinearEstimator().fit(InMemory(design))
        if design.borrowed is None:
            self.__dict__["_solved"] = fit
        return fit

    @cached_property
    def _count(self) -> int:
        """The number of rows of positive weight."""
        active = InMemory(self.data.design).active
        return self.data.design.n if active is None else len(active)

    @cached_property
    def k_constant(self) -> int:
        """1 if the columns hold a constant, or add up to one as a full set of indicators does; else 0."""
        return self.data.k_constant if self._hasconst is None else int(bool(self._hasconst))

    def _warn_of(self, fit: protocol.Model) -> None:
        """`_announce`, and the problems that are this kind's own."""
        self._announce(fit)
        for problem in fit.problems():
            if problem.noted:
                warn(problem.message, problem.category)

    def _remove_data(self) -> None:
        self.__dict__.update(rank=self.rank, _count=self._count, k_constant=self.k_constant)
        self.__dict__.pop("_solved", None)
        self.data.remove()

    def _announce(self, fit: protocol.Model) -> None:
        """Keep the fit's sizes, and warn of what is wrong with it."""
        solution, frame = fit.parameters, self.data.design
        if self.data._lent:
            self.data.refuse_edits()
        own = self.__dict__
        own["rank"], own["_count"] = solution.rank, solution.nobs
        if frame.weights is not None and (zeros := len(self.data.used(frame.weights)) - solution.nobs):
            differs(
                f"{zeros:,} rows have weight 0 and are not counted",
                "they add to nobs and to the degrees of freedom",
            )
        if solution.null_space.size:
            causes = problems.dependencies(fit.spec, solution.null_space)
            warn(
                f"the design is singular: {causes}. Of the many coefficients that fit equally well, the "
                "smallest are shown, and those of these columns mean nothing on their own",
                RankWarning,
            )
        if fit.is_perfect and fit.family.dispersion is None:
            warn("the fit is perfect, so there is no variance to estimate and the tests are NaN")


class LikelihoodModel(Model):
    """A model that is fitted by maximum likelihood."""

    raise_on_perfect_prediction = False
    """Set it to make separation a `PerfectSeparationError` rather than a warning."""
    _settable = ("raise_on_perfect_prediction",)

    @property
    def offset(self) -> Floats | None:
        """The offset on the rows used."""
        return self.data.lend("offset") if "offset" in self.data.extras else None

    @property
    def exposure(self) -> Floats | None:
        """The logarithm of the exposure on the rows used, as statsmodels keeps it."""
        return self.data.lend("exposure") if "exposure" in self.data.extras else None

    def _maximise(
        self,
        family: families.Family,
        start_params: Any,
        maxiter: int | None,
        disp: Any,
        options: dict[str, Any],
    ) -> GlmModel:
        """The maximum-likelihood fit. `options` are the keywords of `fit` that have not been used."""
        check_tuning(f"{type(self).__name__}.fit", options, maxiter)
        if start_params is not None:
            start_params = np.asarray(start_params)
            if self.data.basis is not None and start_params.shape == (self.data.width,):
                start_params = np.linalg.solve(self.data.basis, start_params)
        estimator = GlmEstimator(family, False, MAX_ITER if maxiter is None else maxiter, start_params)
        fit = estimator.fit(InMemory(self.data.design))
        self._announce(fit)
        self._report(noted_problems(fit), fit.converged, fit.iterations, disp, options)
        return fit

    def _report(
        self, found: list[problems.Problem], converged: bool, steps: int, disp: Any, options: dict[str, Any]
    ) -> None:
        """Say how the search ended."""
        for problem in found:
            if problem.category is SeparationWarning and self.raise_on_perfect_prediction:
                raise PerfectSeparationError(problem.text)
            if problem.category is not ConvergenceWarning or options.get("warn_convergence", True):
                warn(problem.text, problem.category)
        if disp:
            converged = converged and not any(problem.category is SeparationWarning for problem in found)
            print(f"{'Converged' if converged else 'Did not converge'} in {steps} iterations.")


def check_tuning(where: str, options: Mapping[str, Any], maxiter: int | None = None) -> None:
    """Refuse any keyword that would do more than tune the search for the one maximum."""
    if maxiter == 0:
        raise NotSupportedError("maxiter=0", "loglike, score and hessian take any parameters")
    for name, value in options.items():
        if name in _TOLERANCES:
            if value is not None and not (isinstance(value, numbers.Real) and float(value) >= 0):
                raise LinmodError(f"{name}={described(value)} is not valid; give a small positive number")
        elif name not in _TUNING:
            refuse(where, {name: value}, callback=None, retall=False)


def noted_problems(fit: GlmModel) -> list[problems.Problem]:
    """Separation and failure to converge, with advice in statsmodels' keywords."""
    found = fit.outcome.problems(fit.spec, fit.family, fit.parameters.divergent, _KEYWORDS)
    return [problem for problem in found if problem.noted]


def check_method(method: Any, *more: str) -> None:
    """Refuse a `method=` that is not one of statsmodels' ways to the maximum."""
    if method != "newton":
        check_option("method", method.lower() if isinstance(method, str) else method, (*more, *_OPTIMISERS))
