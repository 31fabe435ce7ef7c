"""The generalised linear model."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from linmod import _native, families
from linmod.data.text import listing
from linmod.design import ModelFrame, Spec
from linmod.design.observations import Observations
from linmod.errors import ConvergenceWarning, LinmodError, check_option, lists_keywords, warn
from linmod.families import Family
from linmod.model import problems as findings
from linmod.model import statistics
from linmod.model.covariance import Covariance
from linmod.model.fit import Fit
from linmod.model.parameters import GlmOutcome, Solution
from linmod.model.rows import GlmRows
from linmod.report.summary import GlmSummary

if TYPE_CHECKING:
    from linmod._native import Floats, GlmOptions, Rows

MAX_ITER = 200


class Settings(NamedTuple):
    """How a GLM is to be fitted."""

    family: Family
    firth: bool = False
    max_iter: int = MAX_ITER

    def for_engine(self, spec: Spec, start: Any = None) -> GlmOptions:
        """These settings, checked."""
        family, firth, max_iter = self
        if spec.parsed.response is None:
            raise LinmodError("the formula needs a response, as in y ~ x")
        if firth is not False:
            check_option("firth", firth, (False, True, np.False_, np.True_))
            if firth and (family.name != "binomial" or family.link in ("log", "identity")):
                raise LinmodError(
                    "firth=True needs the binomial family with a logit, probit, cloglog or cauchit link"
                )
        if max_iter is not MAX_ITER and not (
            isinstance(max_iter, numbers.Integral) and 1 <= max_iter <= 10**6
        ):
            raise LinmodError(f"max_iter={max_iter!r} is not valid; give a whole number from 1 to a million")
        start = None if start is None else _read_start(spec, start)
        return (
            family.model,
            family.estimates_theta,
            family.dispersion is not None,
            bool(firth),
            start,
            int(max_iter),
        )

    def interval_method(self, method: str | None, robust: bool) -> str:
        """How confidence intervals are to be found: by the profile likelihood, wherever that applies."""
        check_option("method", method, (None, "profile", "wald"))
        if method == "profile" and (robust or self.firth):
            raise LinmodError(
                f"{'a robust covariance' if robust else 'a Firth fit'} has only method='wald' intervals"
            )
        return "wald" if method == "wald" or robust or self.firth else "profile"


def _read_start(spec: Spec, start: Any) -> list[float]:
    """Starting values in the coefficients' order, or by their names; NaN, as for an aliased one, is 0."""
    if isinstance(start, Mapping) or (isinstance(start, pd.Series) and start.index.inferred_type == "string"):
        if unknown := [name for name in start.keys() if name not in spec.names]:  # noqa: SIM118
            raise LinmodError(f"start names {listing(unknown)}; the coefficients are {listing(spec.names)}")
        start = [start.get(name, 0.0) for name in spec.names]
    values = np.asarray(start)
    if values.shape != (len(spec.names),) or values.dtype.kind not in "iuf" or np.isinf(values).any():
        raise LinmodError(f"start needs {len(spec.names)} finite numbers, for {listing(spec.names)}")
    return np.nan_to_num(values).tolist()


def response_error(observations: Observations, family: Family, error: _native.ResponseError) -> LinmodError:
    """The engine's refusal of a response, in the user's terms."""
    where = observations.locate(error.args[0], family)
    return LinmodError(
        f"the response {observations.spec.response} is {where}, but the {family.name} family needs it "
        f"to be {family.requirement}"
    )


def fit_generalised(observations: Observations, settings: Settings, start: Any = None) -> GlmFit:
    """Maximum likelihood on `observations`, with no warnings."""
    options = settings.for_engine(observations.spec, start)
    table, elsewhere = observations.engine("fitting")
    try:
        solution, outcome = _native.glm(table, options, elsewhere)
    except _native.ResponseError as error:
        raise response_error(observations, settings.family, error) from None
    return GlmFit(observations, Solution(**solution), GlmOutcome(**outcome), settings)


@lists_keywords
class GlmFit(Fit):
    """A generalised linear model, as `glm` and `glm_fit` return it."""

    _cluster_type = "HC0"
    _default_residuals = "deviance"
    _own_options = ("family", "link", "start", "firth", "max_iter")

    def __init__(
        self, observations: Observations, solution: Solution, outcome: GlmOutcome, settings: Settings
    ) -> None:
        super().__init__(observations, solution)
        self.outcome, self.settings = outcome, settings
        self.family = settings.family
        if outcome.theta is not None:
            self.family = families.NegativeBinomial(
                outcome.theta, self.family.link, dispersion=self.family.dispersion
            )

    @property
    def null_deviance(self) -> float:
        """The deviance with only the intercept, if there is one, and the offset."""
        return self.outcome.null_deviance

    @property
    def df_null(self) -> int:
        """The degrees of freedom of `null_deviance`."""
        return self.nobs - self.spec.intercept

    @property
    def dispersion(self) -> float:
        """The family's fixed dispersion, or Pearson's statistic over `df_residual`."""
        return self.family.dispersion or self._glance["dispersion"]

    @property
    def converged(self) -> bool:
        """Whether the iteration reached the likelihood's maximum or, under separation, its limit."""
        return self.outcome.status != "not converged"

    @property
    def _withheld(self) -> bool:
        return self._hidden is not None and not self.converged

    @property
    def iterations(self) -> int:
        """The number of steps taken on the whole data."""
        return self.outcome.iterations

    @property
    def separated(self) -> list[str]:
        """The coefficients that have no finite estimate."""
        return [self.spec.names[j] for j in np.flatnonzero(self._divergent.any(axis=1))]

    @property
    def theta(self) -> float | None:
        """The negative binomial's theta, estimated or given; None for other families."""
        return self.family.theta if isinstance(self.family, families.NegativeBinomial) else None

    @property
    def theta_se(self) -> float | None:
        """The standard error of an estimated theta."""
        return self.outcome.theta_se

    @property
    def n_parameters(self) -> int:
        """The number of parameters that AIC and BIC count."""
        return self.rank + self.settings.family.extra_parameters

    @cached_property
    def _scale(self) -> float:
        return math.sqrt(self.dispersion)

    @property
    def _test_df(self) -> float:
        return self.df_residual if self.family.dispersion is None else math.inf

    @property
    def _robust_df(self) -> float:
        return math.inf

    @property
    def _deviance_over_dispersion(self) -> float:
        return self.deviance / self.dispersion if self.dispersion else math.nan

    @property
    def _divergent(self) -> Floats:
        return self.outcome.divergent

    def _statistics(self) -> dict[str, Any]:
        found = statistics.generalised(
            self.outcome, self.settings.family, self.nobs, self.rank, self.spec.intercept
        )
        theta = {} if self.outcome.theta is None else {"theta": self.outcome.theta}
        return {**found, **theta, "converged": self.converged}

    def _fitted_rows(self, frame: ModelFrame, positions: Rows | None) -> GlmRows:
        return GlmRows(frame, positions, self.solution, self.outcome.deviance == 0, self.family)

    def _call(self) -> str:
        return self._call_text(
            "glm", f"family = {self.settings.family!r}", *["firth = True"] * self.settings.firth
        )

    def _interval(
        self, level: float, method: str | None, std_error: Floats, covariance: Covariance
    ) -> Floats:
        method = self.settings.interval_method(method, not covariance.is_classical)
        if method == "wald" or not self._scale > 0 or self._without_estimate.all():
            return self._wald_interval(
                level, std_error, math.inf if covariance.is_classical else covariance.df
            )
        if not self.converged:
            raise LinmodError(
                "the fit did not converge, so its likelihood cannot be profiled; use method='wald'"
            )
        table, elsewhere = self.observations.engine("a profile interval (unlike method='wald')")
        solution, separated = self.solution, np.asarray(self._divergent.any(axis=1))
        fitted = (self.family.model, solution.coef, solution.aliased, separated, self.deviance)
        rise = self.dispersion * statistics.critical_value(level, None) ** 2
        columns, bounds = np.flatnonzero(~self._without_estimate), np.full((len(solution.coef), 2), np.nan)
        bounds[columns] = _native.profile(table, fitted, columns.tolist(), rise, elsewhere)
        if lost := [self.spec.names[j] for j in columns if np.isnan(bounds[j]).any()]:
            warn(
                f"the profile of {listing(lost)} could not be followed to its end, which is NaN",
                ConvergenceWarning,
            )
        return bounds

    def _family_after(self, changes: dict[str, Any]) -> Family:
        return families.resolve(changes.get("family", self.settings.family), changes.get("link"))

    def _fit_again(self, observations: Observations, **changes: Any) -> GlmFit:
        if changes.get("nested"):
            return fit_generalised(
                observations, Settings(self.family, False, max(self.settings.max_iter, MAX_ITER))
            )
        _, firth, max_iter = self.settings
        settings = Settings(
            self._family_after(changes), changes.get("firth", firth), changes.get("max_iter", max_iter)
        )
        return fit_generalised(observations, settings, changes.get("start"))

    def findings(self) -> list[findings.Finding]:
        outcome, null_space = self.outcome, self.solution.null_space
        perfect = self.family.dispersion is None and (outcome.deviance == 0 or not self.df_residual)
        found = findings.of_iteration(self.spec, self.family, outcome)
        if perfect or null_space.size:
            constant = outcome.null_deviance == 0 and not self.spec.has_offset
            found += findings.degenerate(self.spec, null_space, self.nobs, perfect, constant)
        return found

    def summary(self, vcov: str = "classical", cluster: Any = None) -> GlmSummary:
        """R's printed report. `vcov` and `cluster` choose the standard errors, as in `vcov()`."""
        return GlmSummary(
            **self._summary_fields(self.covariance(vcov, cluster)),
            **{
                name: self._glance[name]
                for name in ("dispersion", "null_deviance", "df_null", "deviance", "aic", "loglik")
            },
            family=self.family.r_name,
            iterations=self.iterations,
            theta=self.outcome.theta,
            theta_se=math.nan if self.theta_se is None else self.theta_se,
        )
