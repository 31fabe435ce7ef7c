"""A fitted model as users hold it: the documented members of every kind."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from linmod import formula as formulas
from linmod.errors import LinmodError, check_level, check_option, lists_keywords
from linmod.model import labelling
from linmod.model.abilities import Likelihood, require
from linmod.model.layers import above
from linmod.model.protocol import Model, Request
from linmod.model.results import Results
from linmod.report.tables import named_vector

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from typing_extensions import Self

    from linmod._native import Floats
    from linmod.diagnostics.check import Checks
    from linmod.report.base import Report

_FRAME_OPTIONS = ("weights", "offset", "subset", "contrasts", "na_action", "env")
_CLASSES: dict[str, type[Fit]] = {}


@lists_keywords
class Fit(Results):
    """A fitted model. One from `lm_fit` or `glm_fit` gives NumPy arrays in place of Series and matrices.

    A kind of model with members of its own derives from it, as in `class LinearFit(Fit, kind="lm")`.
    """

    model: Model

    def __init_subclass__(cls, kind: str | None = None) -> None:
        super().__init_subclass__()
        if kind is not None:
            _CLASSES[kind] = cls

    # Sizes and statistics.

    @property
    def nobs(self) -> int:
        """The number of rows used, those of zero weight aside."""
        return self.model.nobs

    @property
    def rank(self) -> int:
        """The number of coefficients that are not aliased."""
        return self.model.rank

    @property
    def df_residual(self) -> int:
        """The residual degrees of freedom."""
        return self.model.df_residual

    @property
    def deviance(self) -> float:
        """The residual deviance; for a linear model, the residual sum of squares."""
        return require(self.model, Likelihood, "deviance").deviance

    @property
    def loglik(self) -> float:
        """The log-likelihood; NaN where the family has none or the fit is perfect."""
        return require(self.model, Likelihood, "loglik").statistics["loglik"]

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return require(self.model, Likelihood, "aic").statistics["aic"]

    @property
    def bic(self) -> float:
        """The Bayesian information criterion."""
        return require(self.model, Likelihood, "bic").statistics["bic"]

    def glance(self) -> pd.DataFrame:
        """The fit's statistics, as one row."""
        return labelling.frame({name: np.array([value]) for name, value in self.model.statistics.items()})

    # Coefficients.

    def _by_coefficient(self, values: Floats) -> Any:
        model = self.model
        return labelling.series(values, model.index) if model.spec.matrix_columns is None else values

    @property
    def coef(self) -> Any:
        """The coefficients, under R's names and in R's order; NaN where aliased."""
        return self._by_coefficient(self.model.parameters.shown)

    @property
    def se(self) -> Any:
        """The coefficients' standard errors: the classical ones, unless `with_vcov` chose others."""
        model = self.model
        return self._by_coefficient(model.std_error(model.covariance()))

    def vcov(self, type: Any = None, cluster: Any = None) -> Any:
        """The coefficients' covariance: `"classical"`, or `"HC0"` to `"HC3"` as in R's sandwich.

        `cluster` is a column's name, an array, or a list of those for multiway clustering. With no `type`,
        clusters take `vcovCL`'s: HC1 for a linear model and HC0 for a GLM.
        """
        model = self.model
        matrix = model.vcov(model.covariance(Request(type, cluster)))
        if model.spec.matrix_columns is not None:
            return matrix
        return pd.DataFrame(matrix, model.index, model.index, copy=False)

    def confint(
        self,
        level: float = 0.95,
        method: Literal["profile", "wald"] | None = None,
        *,
        vcov: Any = None,
        cluster: Any = None,
    ) -> Any:
        """Confidence intervals for the coefficients, as `lower` and `upper`.

        A GLM's are from the profile likelihood unless `method="wald"`, or the covariance is robust or the fit
        is Firth's, where they are Wald's.
        """
        check_level(level)
        model = self.model
        bounds = model.tests(Request(vcov, cluster), level, method).bounds
        if model.spec.matrix_columns is not None:
            return bounds
        return labelling.matrix(bounds, model.index, ("lower", "upper"))

    def summary(self, vcov: Any = None, cluster: Any = None) -> Report:
        """R's printed report. `vcov` and `cluster` choose the standard errors, as in `vcov()`."""
        return self.model.summary(self.model.covariance(Request(vcov, cluster)))

    def update(
        self, formula: str = ". ~ .", data: Any = None, *, quiet: bool = False, **changes: Any
    ) -> Self:
        """Fit again with a changed formula, such as `". ~ . + z"`, other `data`, or other options."""
        model, estimator = self.model, self.model.estimator
        if model.spec.matrix_columns is not None:
            raise LinmodError(
                f"update needs a fit from a formula; call {estimator.name}_fit with the new columns"
            )
        own = {name: changes.pop(name) for name in estimator.options if name in changes}
        for name in changes:
            check_option("the keyword", name, (*_FRAME_OPTIONS, *estimator.options))
        parsed = formulas.update(model.spec.parsed, formula)
        changes["binomial"] = estimator.changed(**own).family.is_binomial
        if data is not None:
            if not model.observations.in_memory:
                why = model.observations.why_absent
                raise LinmodError(f"update cannot take new data because {why}; fit it afresh")
            changes["data"] = data
        other = model.refit(model.observations.rebuild(parsed, **changes), **own)
        if not quiet:
            other.warn()
        return self.__class__(other)

    def __repr__(self) -> str:
        model, table = self.model, "No coefficients"
        if model.names:
            table = f"Coefficients:\n{named_vector(model.names, model.parameters.shown, 4)}"
        return f"\nCall:\n{model.call}\n\n{table}\n"

    # Diagnostics.

    def influence(self, dfbetas: bool = False) -> pd.DataFrame:
        """`hat`, `cooks_d`, `std_resid`, `student_resid` and `dffits` for each row of positive weight.

        `dfbetas` adds a column `dfbetas_<name>` for each coefficient.
        """
        return above("influence")(self.model, dfbetas)

    def check(self, level: float = 0.05) -> Checks:
        """Test each of the model's assumptions at this significance level, with a one-line verdict."""
        return above("check")(self.model, level)

    def plot(self, which: Any = (1, 2, 3, 5), *, ax: Any = None, labels: int = 3) -> Figure:
        """R's diagnostic panels, numbered 1 to 6, with the `labels` most extreme rows named."""
        return above("plot_diagnostics")(self.model, which, ax=ax, labels=labels)

    def plot_fit(
        self,
        x: str | None = None,
        *,
        interval: Literal["confidence", "prediction"] | None = "confidence",
        level: float = 0.95,
        residuals: bool = False,
        ax: Any = None,
    ) -> Figure:
        """The data against the predictor `x`, with the fitted line, its band and perhaps the residuals."""
        return above("plot_fit")(self, x, interval=interval, level=level, residuals=residuals, ax=ax)


def as_fit(model: Model) -> Fit:
    """`model` behind the documented members of its kind."""
    return _CLASSES.get(model.estimator.name, Fit)(model)


def model_of(fit: object, use: str) -> Model:
    """The model behind a function's argument, which must be one fit."""
    if not isinstance(fit, Fit):
        advice = "; unpack it with *" if isinstance(fit, list | tuple) else ""
        if isinstance(fit, Results):
            advice = "; fits[key] is one group's"
        raise LinmodError(f"{use} takes one fit from lm or the like, not a {type(fit).__name__}{advice}")
    return fit.model
