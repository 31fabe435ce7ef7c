"""The generalised linear model."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from linmod.errors import LinmodError, check_option, described, warn
from linmod.estimators.glm import GlmEstimator
from linmod.estimators.glm.model import GlmModel
from linmod.statsmodels.base import elastic_net
from linmod.statsmodels.base.data import ModelData, read_vector
from linmod.statsmodels.base.derivatives import PredictorModel, check_exposure
from linmod.statsmodels.base.likelihood import PREDICTED, LikelihoodResults
from linmod.statsmodels.base.members import Vector, labelled_or_array
from linmod.statsmodels.base.model import check_method, noted_problems
from linmod.statsmodels.base.prediction import PredictionResults
from linmod.statsmodels.genmod import families
from linmod.statsmodels.iolib.summary import Facts, date_and_time
from linmod.statsmodels.iolib.summary2 import now
from linmod.statsmodels.stats.outliers_influence import GLMInfluence
from linmod.statsmodels.unsupported import NotSupportedError, Partial, choose, differs, missing_from, refuse

if TYPE_CHECKING:
    from scipy.stats.distributions import rv_frozen

    from linmod._native import Floats

__getattr__ = missing_from(__name__)

_MEANS = ("mean", "mean_se", "mean_ci_lower", "mean_ci_upper")


class GLM(PredictorModel):
    """A generalised linear model, Gaussian unless `family` says otherwise. No constant is added to `exog`.

    A row of `freq_weights` f stands for f equal rows, and one of `var_weights` w for the mean of w rows.
    """

    family: families.Family
    _scale: str | float | None = None
    """What the last fit was given as its scale, which the likelihood then uses too."""

    def __init__(
        self,
        endog: Any,
        exog: Any,
        family: families.Family | None = None,
        offset: Any = None,
        exposure: Any = None,
        freq_weights: Any = None,
        var_weights: Any = None,
        missing: str = "none",
        hasconst: bool | None = None,
        **kwargs: Any,
    ) -> None:
        refuse("GLM", kwargs)
        self.__dict__.update(_hasconst=hasconst, family=families.Gaussian() if family is None else family)
        if not isinstance(self.family, families.Family):
            raise NotSupportedError(
                f"family={described(family)}",
                "give an instance from its own families, such as sm.families.Poisson()",
            )
        check_exposure(exposure, self.family._engine)
        given = {
            "offset": offset,
            "exposure": exposure,
            "freq_weights": freq_weights,
            "var_weights": var_weights,
        }
        self.__dict__["data"] = ModelData(endog, exog, missing, self.family._engine.is_binomial, given)

    @property
    def freq_weights(self) -> Floats:
        """The frequency weights on the rows used."""
        return self.data.lend("freq_weights")

    @property
    def var_weights(self) -> Floats:
        """The variance weights on the rows used."""
        return self.data.lend("var_weights")

    @property
    def nobs(self) -> int:
        """The number of rows of positive weight."""
        return self._count

    @cached_property
    def wnobs(self) -> float:
        """The number of observations that the rows stand for."""
        if "freq_weights" not in self.data.extras:
            return self._count
        return self.data.values("freq_weights")[self.data.used(self.data.design.weights) > 0].sum()

    @property
    def _df_model(self) -> int:
        return self.rank - 1

    @property
    def _df_resid(self) -> float:
        return self.wnobs - self.rank

    @property
    def n_trials(self) -> Floats:
        """Successes plus failures where the response has both, and otherwise 1."""
        trials = self.data.used(self.data.design.trials)
        return np.ones(len(self.data.values("endog"))) if trials is None else trials.copy()

    # At any coefficients.

    def predict(
        self, params: Any, exog: Any = None, exposure: Any = None, offset: Any = None, which: str = "mean"
    ) -> Floats:
        """The "mean", "linear" predictor or "var_unscaled" of the model's rows, or of a matrix's."""
        check_exposure(exposure, self.family._engine)
        params = self.data.read_params(params)
        return self._predicted(params, self._eta(params, exog, offset, exposure), which)

    def _predicted(self, params: Floats, eta: Floats, which: str) -> Floats:
        choose("which", which, ("mean", "linear", "var_unscaled"))
        if which == "linear":
            return eta.copy()
        return self.family._engine.evaluate("mean" if which == "mean" else "variance", eta)

    def estimate_scale(self, mu: Any) -> float:
        """The dispersion at these means, by the rule that `fit` was last given."""
        rule = (self.family._engine.dispersion or "x2") if self._scale is None else self._scale
        if not isinstance(rule, str):
            return float(rule)
        y, weights = self.data.values("endog"), self.data.used(self.data.design.weights)
        mu = read_vector(mu, "mu", len(y))
        units = (
            (y - mu) ** 2 / self.family.variance(mu)
            if rule.lower() == "x2"
            else self.family._deviances(y, mu)
        )
        return float(np.sum(units if weights is None else (units * weights)[weights > 0]) / self.df_resid)

    def _at(self, quantity: str, params: Any, scale: float | None) -> Floats:
        params = self.data.read_params(params)
        scale = self.estimate_scale(self.predict(params)) if scale is None else scale
        return self._unit(self.family._engine, quantity, params) / scale

    def loglike_mu(self, mu: Any, scale: float = 1.0) -> np.float64:
        """The log-likelihood of these means."""
        data, y = self.data, self.data.values("endog")
        kept = (
            np.ones(len(y), dtype=bool) if data.design.weights is None else data.used(data.design.weights) > 0
        )
        deviances = self.family._deviances(y, read_vector(mu, "mu", len(y)))[kept]
        rows = self.family._loglik(
            y[kept], deviances, data.values("var_weights")[kept], scale, self.n_trials[kept]
        )
        return rows @ data.values("freq_weights")[kept]

    def loglike(self, params: Any, scale: float | None = None) -> np.float64:
        """The log-likelihood. Here and in its derivatives, `scale` is by default `estimate_scale`'s."""
        mu = self.predict(params)
        return self.loglike_mu(mu, self.estimate_scale(mu) if scale is None else scale)

    def score_factor(self, params: Any, scale: float | None = None) -> Floats:
        """The derivative of each row's log-likelihood by its linear predictor."""
        return self._at("score", params, scale)

    def score_obs(self, params: Any, scale: float | None = None) -> Floats:
        """The gradient of each row's log-likelihood."""
        return self._times_rows(self.score_factor(params, scale))

    def score(self, params: Any, scale: float | None = None) -> Floats:
        """The gradient of the log-likelihood."""
        return self.score_obs(params, scale).sum(axis=0)

    def hessian_factor(self, params: Any, scale: float | None = None, observed: bool = True) -> Floats:
        """Each row's weight in the information, observed or else expected."""
        return self._at("observed" if observed else "fisher", params, scale)

    def hessian(self, params: Any, scale: float | None = None, observed: bool | None = None) -> Floats:
        """The second derivatives of the log-likelihood or, unless `observed`, their expectation."""
        return -self._products(self.hessian_factor(params, scale, observed is None or observed))

    def information(self, params: Any, scale: float | None = None) -> Floats:
        """The expected `hessian`, whose sign it keeps, as in statsmodels."""
        return self.hessian(params, scale, False)

    def get_distribution(
        self,
        params: Any,
        scale: float | None = None,
        exog: Any = None,
        exposure: Any = None,
        offset: Any = None,
        var_weights: Any = 1.0,
        n_trials: Any = 1.0,
    ) -> rv_frozen:
        """The distribution of each row's response, as a frozen one of `scipy.stats`."""
        mu = self.predict(params, exog, exposure, offset)
        return self.family.get_distribution(mu, 1.0 if scale is None else scale, var_weights, n_trials)

    def _remove_data(self) -> None:
        self.__dict__["wnobs"] = self.wnobs
        super()._remove_data()

    def fit(
        self,
        start_params: Any = None,
        maxiter: int | None = None,
        method: str = "IRLS",
        tol: float | None = None,
        scale: str | float | None = None,
        cov_type: str = "nonrobust",
        cov_kwds: Mapping[str, Any] | None = None,
        use_t: bool | None = None,
        full_output: Any = True,
        disp: Any = False,
        max_start_irls: int = 3,
        **kwargs: Any,
    ) -> GLMResults:
        """Fit the model, to full precision whatever `tol` allows.

        `scale` is "X2", "dev" or a number. A `method` other than "IRLS" takes the covariance from the
        observed information. `cov_type` is "nonrobust", or a robust one, as for `OLS`.
        """
        check_method(method, "irls")
        if isinstance(scale, str):
            check_option("scale", scale.lower(), ("x2", "dev"))
        elif scale is not None and not (isinstance(scale, numbers.Real) and scale > 0):
            raise LinmodError(f"scale={described(scale)} is not valid; give 'X2', 'dev' or a positive number")
        fit = self._maximise(self.family._engine, start_params, maxiter, disp, kwargs | {"tol": tol})
        self.__dict__["_scale"] = scale
        return GLMResults(self, fit, method, scale, cov_type, cov_kwds, use_t)

    def fit_regularized(
        self,
        method: str = "elastic_net",
        alpha: Any = 0.0,
        start_params: Any = None,
        refit: bool = False,
        opt_method: str = "bfgs",
        L1_wt: float = 1.0,
        **kwargs: Any,
    ) -> elastic_net.RegularizedResults | GLMResults:
        """Minimise half the deviance per row plus `alpha * (L1_wt * |b| + (1 - L1_wt) * b**2 / 2)`.

        `alpha` is one number, which penalises the constant too, or one for each coefficient. With `refit`,
        the columns that remain are fitted again without a penalty.
        """
        choose("method", method, ("elastic_net", "l1_slsqp") if L1_wt == 1 else ("elastic_net",))
        family, frame = self.family._engine, self.data.design
        if L1_wt == 0 and family.dispersion is None:
            raise NotSupportedError("a ridge fit of a family whose scale is estimated", "use linmod.ridge")
        each = elastic_net.read_alpha(alpha, self.data.width, kwargs)
        if frame.weights is not None:
            each = each * self._count / self.data.used(frame.weights).sum()
        found = elastic_net.minimise(self.data, frame, family, each, L1_wt)
        if not (refit and L1_wt and found.coef.any()):
            return elastic_net.RegularizedResults(self, family, found)
        fit = elastic_net.refitted(GlmEstimator(family), frame, found)
        self._report(noted_problems(fit), fit.converged, fit.iterations, False, {})
        results = elastic_net.of_refit(GLMResults(self, fit, "IRLS", None, "nonrobust", None, None), 1)
        if family.dispersion is None:
            results.__dict__["scale"] = np.float64(fit.outcome.pearson / results.df_resid)
        return results


class FitHistory(Partial, dict[str, int]):
    """What is kept of the iteration, which is not its steps."""

    def __missing__(self, key: str) -> int:
        raise NotSupportedError(f"fit_history[{key!r}]")


class GLMResults(LikelihoodResults):
    """A fitted generalised linear model. Its tests are z tests unless `use_t`."""

    model: GLM
    family: families.Family
    method: str

    def __init__(
        self,
        model: GLM,
        fit: GlmModel,
        method: str,
        scale: str | float | None,
        cov_type: str,
        *inference: Any,
    ) -> None:
        self.__dict__.update(family=model.family, method="IRLS" if method.lower() == "irls" else method)
        scale = (fit.family.dispersion or "x2") if scale is None else scale
        if isinstance(scale, str):
            if scale.lower() == "x2" and model.data.design.trials is not None:
                differs("this scale is pearson_chi2 over df_resid", "it leaves out the numbers of trials")
            total = fit.outcome.pearson if scale.lower() == "x2" else fit.outcome.deviance
            scale = total / model.df_resid if model.df_resid > 0 else math.nan
        self.__dict__["scale"] = np.float64(scale)
        if self.method != "IRLS" and cov_type == "eim":
            cov_type = "nonrobust"
        elif self.method != "IRLS":
            self._observed = not fit.family.is_canonical
        super().__init__(model, fit, cov_type, *inference)

    @property
    def fit_history(self) -> dict[str, int]:
        """The number of steps, under "iteration"."""
        return FitHistory(iteration=self._fit.iterations)

    @property
    def deviance(self) -> np.float64:
        """The residual deviance."""
        return np.float64(self._fit.outcome.deviance)

    @property
    def null_deviance(self) -> np.float64:
        """The deviance with only a constant and the offset."""
        return self._null_deviance

    @property
    def pearson_chi2(self) -> np.float64:
        """The sum of the squared Pearson residuals."""
        return np.float64(self._fit.outcome.pearson)

    def _loglik(self, deviance: float, scale: float) -> np.float64:
        scale = 1.0 if self._fit.family.is_binomial else scale
        if not scale > 0:
            return np.float64(math.nan)
        rows, trials = self._rows, self._data.used(self._data.design.trials)
        y, precision = rows.active(rows.y), rows.active(self._data.values("var_weights")) / scale
        saturated = self.family._saturated(y, precision, 1.0 if trials is None else rows.active(trials))
        return np.sum(saturated * rows.active(self._data.values("freq_weights"))) - deviance / (2 * scale)

    @cached_property
    def llf(self) -> np.float64:
        """The log-likelihood at `scale`; for least squares, at the scale that maximises it."""
        least_squares = self._fit.family.is_normal
        return self._loglik(self.deviance, self.deviance / self.model.wnobs if least_squares else self.scale)

    @cached_property
    def llnull(self) -> np.float64:
        """The log-likelihood, at `scale`, with only a constant and the offset."""
        return self._loglik(self.null_deviance, self.scale)

    @property
    def bic_llf(self) -> np.float64:
        """The same as `bic`."""
        return self.bic

    @property
    def bic_deviance(self) -> np.float64:
        """The Bayesian criterion, from the deviance."""
        return self.deviance - self.df_resid * np.log(self.model.wnobs)

    def info_criteria(self, crit: str, scale: float | None = None, dk_params: float = 0) -> np.float64:  # type: ignore[override]
        """The criterion "aic", "bic" or, for an overdispersion of `scale`, "qaic"."""
        if str(crit).lower() != "qaic":
            return super().info_criteria(crit, dk_params)
        if scale is None or self._fit.family.dispersion is None:
            raise LinmodError(
                "qaic is for the binomial, Poisson and negative binomial families, and needs scale="
            )
        return 2 * (self._sizes[0] + dk_params - self.llf / scale)

    def pseudo_rsquared(self, kind: str = "cs") -> np.float64:
        """Cox and Snell's pseudo R squared, or with `kind="mcf"` McFadden's."""
        check_option("kind", str(kind).lower(), ("cs", "cox", "lr", "mcf", "mcfadden"))
        if kind.lower().startswith("mcf"):
            return 1 - self.llf / self.llnull
        return -np.expm1((self.llnull - self.llf) * 2 / self.nobs)

    # Rows.

    @property
    def mu(self) -> Floats:
        """The fitted means, as an array."""
        return self._rows.fitted.copy()

    @property
    def null(self) -> Floats:
        """The means with only a constant and the offset."""
        return self._null.rows().fitted

    @labelled_or_array
    def fittedvalues(self) -> Vector:
        """The fitted means."""
        return self._by_row(self._rows.fitted)

    @labelled_or_array
    def resid_response(self) -> Vector:
        """The response less the fitted mean; for successes and failures, as a count."""
        trials = self._data.used(self._data.design.trials)
        return self._by_row(self._rows.response_residuals * (1 if trials is None else trials))

    @labelled_or_array
    def resid_working(self) -> Vector:
        """The response residuals on the scale of the link."""
        return self._by_row(self._rows.working_residuals)

    def _per_observation(self, residuals: Floats) -> Floats:
        """The engine's weighted residuals without the frequencies, so that each is of one observation."""
        if "freq_weights" not in self._data.extras:
            return residuals
        frequencies = self._data.values("freq_weights")
        return residuals / np.sqrt(np.where(frequencies > 0, frequencies, 1))

    @labelled_or_array
    def resid_pearson(self) -> Vector:
        """The response residuals over their standard deviation at unit scale."""
        return self._by_row(self._per_observation(self._rows.pearson_residuals))

    @labelled_or_array
    def resid_deviance(self) -> Vector:
        """The signed root of each observation's deviance."""
        return self._by_row(self._per_observation(self._rows.deviance_residuals))

    @property
    def resid_anscombe_unscaled(self) -> Floats:
        """The response residuals after the transformation that removes skewness, at unit scale."""
        rows, trials = self._rows, self._data.used(self._data.design.trials)
        gaps = self.family._anscombe(rows.y) - self.family._anscombe(rows.fitted)
        weights = self._data.values("var_weights") * (1 if trials is None else trials)
        return gaps * np.sqrt(weights) / self.family.variance(rows.fitted) ** (1 / 6)

    @property
    def resid_anscombe_scaled(self) -> Floats:
        """Anscombe's residuals over the root of `scale`."""
        return self.resid_anscombe_unscaled / math.sqrt(self.scale)

    @property
    def resid_anscombe(self) -> Vector:
        """The same as `resid_anscombe_scaled`, on the data's index."""
        return self._by_row(self.resid_anscombe_scaled)

    def predict(
        self,
        exog: Any = None,
        transform: bool = True,
        exposure: Any = None,
        offset: Any = None,
        which: str = "mean",
        **kwargs: Any,
    ) -> Vector:
        """The "mean", "linear" predictor or "var_unscaled" of the fit's rows, or of new ones.

        A model with an offset or an exposure needs one for new rows too, unless it was a column's name.
        """
        refuse("predict", kwargs)
        return self._predict(exog, transform, exposure, offset, which)

    def get_distribution(
        self,
        exog: Any = None,
        exposure: Any = None,
        offset: Any = None,
        var_weights: Any = 1.0,
        n_trials: Any = 1.0,
    ) -> rv_frozen:
        """The distribution of each row's response, as a frozen one of `scipy.stats`."""
        if self._fit.family.dispersion is not None and self.scale != 1:
            warn("this family's distribution has no dispersion, so it is made using scale=1")
        return self.model.get_distribution(
            self._params, self.scale, exog, exposure, offset, var_weights, n_trials
        )

    def get_prediction(
        self,
        exog: Any = None,
        exposure: Any = None,
        offset: Any = None,
        transform: bool = True,
        which: str | None = None,
        average: bool = False,
        agg_weights: None = None,
        row_labels: Any = None,
    ) -> PredictionResults:
        """Predicted means, or with `which="linear"` linear predictors, with standard errors and intervals."""
        refuse(
            "get_prediction",
            {"average": average, "agg_weights": agg_weights},
            average=False,
            agg_weights=None,
        )
        rows = self._new_rows(exog, transform, offset, exposure, which or "mean")
        return self._prediction(rows, which or "mean", row_labels, PREDICTED if which else _MEANS)

    def get_influence(self, observed: bool = True) -> GLMInfluence:
        """One-step measures of influence, from the observed information or else the expected."""
        return GLMInfluence(self, observed=observed)

    def get_hat_matrix_diag(self, observed: bool = True) -> Floats:
        """Each row's leverage."""
        return self.get_influence(observed).hat_matrix_diag

    # Reports.

    def _facts(self, yname: str) -> tuple[str, Facts, Facts]:
        left = [
            ("Dep. Variable:", yname),
            ("Model:", "GLM"),
            ("Model Family:", type(self.family).__name__),
            ("Link Function:", type(self.family.link).__name__),
            ("Method:", self.method),
            *date_and_time(),
            ("No. Iterations:", str(self._fit.iterations)),
            ("Covariance Type:", self.cov_type),
        ]
        right = [
            ("No. Observations:", f"{self.nobs:6d}"),
            ("Df Residuals:", f"{self.df_resid:{'8.2f' if self.df_resid % 1 else '6.0f'}}"),
            ("Df Model:", f"{self.df_model:6d}"),
            ("Scale:", f"{self.scale:#8.5g}"),
            ("Log-Likelihood:", f"{self.llf:#8.5g}"),
            ("Deviance:", f"{self.deviance:#8.5g}"),
            ("Pearson chi2:", f"{self.pearson_chi2:#6.3g}"),
            ("Pseudo R-squ. (CS):", f"{self.pseudo_rsquared():#6.4g}"),
        ]
        return "Generalized Linear Model Regression Results", left, right

    def _facts2(self, yname: str) -> tuple[str, Facts]:
        facts = [
            ("Model:", "GLM"),
            ("Model Family:", type(self.family).__name__),
            ("Link Function:", type(self.family.link).__name__),
            ("Dependent Variable:", yname),
            now(),
            ("No. Observations:", str(self.nobs)),
            ("Df Model:", str(self.df_model)),
            ("Df Residuals:", str(int(self.df_resid))),
            ("Method:", self.method),
            ("AIC:", f"{self.aic:.4f}"),
            ("BIC:", f"{self.bic:.4f}"),
            ("Log-Likelihood:", f"{self.llf:#.5g}"),
            ("LL-Null:", f"{self.llnull:#.5g}"),
            ("Deviance:", f"{self.deviance:#.5g}"),
            ("Pearson chi2:", f"{self.pearson_chi2:#.3g}"),
            ("Scale:", f"{self.scale:#.5g}"),
        ]
        return "Results: Generalized linear model", facts


GLMResultsWrapper = GLMResults
