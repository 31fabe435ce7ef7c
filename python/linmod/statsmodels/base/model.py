"""What every model does: read its data, from arrays or a formula, and know its sizes."""

from __future__ import annotations

import numbers
import sys
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pandas as pd

from linmod import _native, families
from linmod.design.observations import InMemory
from linmod.errors import LinmodError, RankWarning, SeparationWarning, check_option, described, warn
from linmod.estimators.glm import MAX_ITER, GlmEstimator
from linmod.estimators.glm.model import GlmModel
from linmod.estimators.glm.outcome import Keywords
from linmod.estimators.linear import LinearEstimator
from linmod.estimators.linear.model import LinearModel
from linmod.model import problems
from linmod.statsmodels.base.data import FormulaInput, ModelData, Subset
from linmod.statsmodels.formula.caller import scopes_of
from linmod.statsmodels.tools.sm_exceptions import PerfectSeparationError
from linmod.statsmodels.unsupported import Guarded, NotSupportedError, differs, refuse

if TYPE_CHECKING:
    from linmod._native import Floats

# They all look for the same maximum, which linmod's one solver finds.
_OPTIMISERS = ("newton", "bfgs", "lbfgs", "nm", "cg", "ncg", "powell", "basinhopping", "minimize")
_TOLERANCES = ("tol", "atol", "rtol", "gtol", "pgtol", "xtol", "ftol")
_KEYWORDS = Keywords("maxiter=", "start_params=", "linmod.glm with firth=True")
_Model = TypeVar("_Model", bound="Model")


class Model(Guarded):
    """A regression model that has read its data and is ready to `fit`."""

    data: ModelData
    _hasconst: bool | None = None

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
        kept = None
        if subset is not None:
            if not isinstance(data, pd.DataFrame):
                raise LinmodError("subset= needs the data as a pandas DataFrame")
            subset = subset(data) if callable(subset) else subset
            kept = Subset(data.index, pd.Series(np.arange(len(data)), data.index).loc[subset].to_numpy())
            data = data.iloc[kept.positions]
        asked = FormulaInput(formula, data, scopes_of(sys._getframe(1), kwargs.pop("eval_env", None)), kept)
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
        """The rank less one, as in statsmodels, whether or not there is a constant."""
        return self.rank - 1.0

    @property
    def df_resid(self) -> float:
        """The number of rows of positive weight less the rank."""
        return float(self._count - self.rank)

    @cached_property
    def rank(self) -> int:
        """The rank of the model matrix."""
        return LinearEstimator().fit(InMemory(self.data.design)).rank

    @cached_property
    def _count(self) -> int:
        """The number of rows of positive weight."""
        active = InMemory(self.data.design).active
        return self.data.design.n if active is None else len(active)

    @cached_property
    def k_constant(self) -> int:
        """1 if the columns hold a constant, or add up to one as a full set of indicators does; else 0."""
        if self._hasconst is not None or self.data.const_idx is not None:
            return int(self._hasconst is None or bool(self._hasconst))
        frame = self.data.design
        frame.verify()
        residual = _native.lm(frame.table(frame.rows, np.ones(frame.n), None, None))[1]["residual_norm"]
        return int(residual < 1e-10 * np.sqrt(frame.n))

    def _announce(self, fit: LinearModel | GlmModel) -> None:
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
        for name in _TOLERANCES:
            value = options.pop(name, None)
            if value is not None and not (isinstance(value, numbers.Real) and float(value) >= 0):
                raise LinmodError(f"{name}={described(value)} is not valid; give a small positive number")
        refuse(f"{type(self).__name__}.fit", options, full_output=True, callback=None)
        if start_params is not None:
            start_params = np.asarray(start_params)
            if self.data.basis is not None and start_params.shape == (self.data.width,):
                start_params = np.linalg.solve(self.data.basis, start_params)
        estimator = GlmEstimator(family, False, MAX_ITER if maxiter is None else maxiter, start_params)
        fit = estimator.fit(InMemory(self.data.design))
        self._announce(fit)
        for problem in noted_problems(fit):
            if problem.category is SeparationWarning and self.raise_on_perfect_prediction:
                raise PerfectSeparationError(problem.text)
            warn(problem.text, problem.category)
        if disp:
            print(f"{'Converged' if fit.converged else 'Did not converge'} in {fit.iterations} iterations.")
        return fit


def noted_problems(fit: GlmModel) -> list[problems.Problem]:
    """Separation and failure to converge, with advice in statsmodels' keywords."""
    found = fit.outcome.problems(fit.spec, fit.family, fit.parameters.divergent, _KEYWORDS)
    return [problem for problem in found if problem.noted]


def check_method(method: Any, *more: str) -> None:
    """Refuse a `method=` that is not one of statsmodels' ways to the maximum."""
    if method != "newton":
        check_option("method", method.lower() if isinstance(method, str) else method, (*more, *_OPTIMISERS))
