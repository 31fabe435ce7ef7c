"""What linear and generalised linear fits have in common."""

from __future__ import annotations

import math
import os
from abc import ABC, abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from linmod import formula as formulas
from linmod.design import ModelFrame, Spec
from linmod.design.observations import InMemory, Observations
from linmod.diagnostics.influence import influence
from linmod.errors import LinmodError, check_level, check_option, lists_keywords, warn
from linmod.families import Family
from linmod.model import labelling, prediction, statistics
from linmod.model.covariance import Covariance, sandwich
from linmod.model.parameters import Mask, Solution, outside, uncentred_root
from linmod.model.problems import Finding
from linmod.model.rows import FittedRows
from linmod.report.tables import named_vector

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from linmod._native import Floats, Rows
    from linmod.report.base import Report

RESIDUAL_TYPES = ("response", "pearson", "deviance", "working")
_FRAME_OPTIONS = ("weights", "offset", "subset", "contrasts", "na_action", "env")


@lists_keywords
class Fit(ABC):
    """A fitted model. One from `lm_fit` or `glm_fit` gives NumPy arrays in place of Series and matrices."""

    family: Family
    _cluster_type: ClassVar[str]
    _default_residuals: ClassVar[str]
    _own_options: ClassVar[tuple[str, ...]] = ()
    _hidden: Mask | None = None
    """Coefficients that are shown as NaN besides the aliased ones."""
    _remark: str | None = None
    """For one group of several, what is wrong with it."""

    def __init__(self, observations: Observations, solution: Solution) -> None:
        self.observations, self.solution = observations, solution
        self.spec: Spec = observations.spec

    # What the two kinds of fit supply.

    @property
    @abstractmethod
    def _scale(self) -> float:
        """The root of the dispersion."""

    @property
    @abstractmethod
    def _test_df(self) -> float:
        """The degrees of freedom of a t test; infinite where the dispersion is known."""

    @property
    def _robust_df(self) -> float:
        """The same under a robust covariance without clusters."""
        return self._test_df

    @property
    @abstractmethod
    def _deviance_over_dispersion(self) -> float: ...

    @property
    def _divergent(self) -> Floats:
        return np.empty((len(self.solution.coef), 0))

    @property
    def _withheld(self) -> bool:
        """Whether this is one group of several that did not converge, and so predicts nothing."""
        return False

    @abstractmethod
    def _statistics(self) -> dict[str, Any]: ...

    @abstractmethod
    def _fitted_rows(self, frame: ModelFrame, positions: Rows | None) -> FittedRows: ...

    @abstractmethod
    def _call(self) -> str: ...

    @abstractmethod
    def _interval(
        self, level: float, method: str | None, std_error: Floats, covariance: Covariance
    ) -> Floats: ...

    @abstractmethod
    def _fit_again(self, observations: Observations, **changes: Any) -> Fit: ...

    @abstractmethod
    def findings(self) -> list[Finding]:
        """What the fit warned of when it was made."""

    @abstractmethod
    def summary(self, vcov: str = "classical", cluster: Any = None) -> Report:
        """R's printed report. `vcov` and `cluster` choose the standard errors, as in `vcov()`."""

    # Sizes and statistics.

    @property
    def formula(self) -> str:
        """The formula as R prints it, with `.` expanded."""
        return self.spec.formula

    @property
    def nobs(self) -> int:
        """The number of rows used, those of zero weight aside."""
        return self.solution.nobs

    @property
    def rank(self) -> int:
        """The number of coefficients that are not aliased."""
        return self.solution.rank

    @property
    def df_residual(self) -> int:
        """The residual degrees of freedom."""
        return self.solution.nobs - self.solution.rank

    @property
    def n_parameters(self) -> int:
        """The number of parameters that AIC and BIC count."""
        return self.rank + self.family.extra_parameters

    @cached_property
    def _glance(self) -> dict[str, Any]:
        return {name: np.asarray(value).item() for name, value in self._statistics().items()}

    @property
    def deviance(self) -> float:
        """The residual deviance; for a linear model, the residual sum of squares."""
        return self._glance["deviance"]

    @property
    def loglik(self) -> float:
        """The log-likelihood; NaN where the family has none or the fit is perfect."""
        return self._glance["loglik"]

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return self._glance["aic"]

    @property
    def bic(self) -> float:
        """The Bayesian information criterion."""
        return self._glance["bic"]

    def glance(self) -> pd.DataFrame:
        """The fit's statistics, as one row."""
        return labelling.frame({name: np.array([value]) for name, value in self._glance.items()})

    # Coefficients.

    @property
    def _arrays(self) -> bool:
        return self.spec.matrix_columns is not None

    @property
    def _without_estimate(self) -> Mask:
        return self.solution.aliased if self._hidden is None else self.solution.aliased | self._hidden

    @property
    def _without_error(self) -> Mask:
        divergent = self._divergent
        return self._without_estimate | divergent.any(axis=1) if divergent.size else self._without_estimate

    @property
    def _coef(self) -> Floats:
        return self._masked(self.solution.coef.copy(), errors=False)

    def _masked(self, values: Floats, errors: bool) -> Floats:
        if self.solution.rank < len(values) or self._hidden is not None or (errors and self._divergent.size):
            values[self._without_error if errors else self._without_estimate] = np.nan
        return values

    def _by_coefficient(self, values: Floats) -> Any:
        return values if self._arrays else labelling.series(values, labelling.coefficient_index(self.spec))

    @property
    def coef(self) -> Any:
        """The coefficients, under R's names and in R's order; NaN where aliased."""
        return self._by_coefficient(self._coef)

    @property
    def se(self) -> Any:
        """The coefficients' classical standard errors."""
        return self._by_coefficient(self._std_error(self.covariance()))

    def covariance(self, type: str = "classical", cluster: Any = None) -> Covariance:
        """The covariance that `vcov()` multiplies out, with its label and degrees of freedom."""
        check_option("type", type, sandwich.TYPES)
        if type == "classical" and cluster is None:
            return Covariance(self.solution.centred_root, self._scale, self._test_df)
        wanted = sandwich.Sandwich(self._cluster_type if type == "classical" else type, cluster)
        return sandwich.sandwich(self, wanted, self._robust_df)

    @np.errstate(all="ignore")
    def _directions(self, covariance: Covariance) -> Floats:
        """The coefficients themselves, as `Covariance.errors` takes functions."""
        directions = uncentred_root(covariance.basis, self.solution.centre)
        directions[self._without_error] = np.nan
        return directions

    @np.errstate(all="ignore")
    def _std_error(self, covariance: Covariance) -> Floats:
        if covariance.half is not None:
            return covariance.errors(self._directions(covariance))
        return self._masked(self.solution.unit_se * covariance.scale, errors=True)

    def vcov(self, type: str = "classical", cluster: Any = None) -> Any:
        """The coefficients' covariance: `"classical"`, or `"HC0"` to `"HC3"` as in R's sandwich.

        `cluster` is a column's name, an array, or a list of those for multiway clustering. With no `type`,
        clusters take `vcovCL`'s: HC1 for a linear model and HC0 for a GLM.
        """
        covariance = self.covariance(type, cluster)
        matrix = covariance.matrix(self._directions(covariance))
        matrix[self._without_error] = matrix[:, self._without_error] = np.nan
        if self._arrays:
            return matrix
        names = labelling.coefficient_index(self.spec)
        return pd.DataFrame(matrix, names, names.view(), copy=False)

    def _tests(self, covariance: Covariance) -> dict[str, Floats]:
        estimate, std_error = self._coef, self._std_error(covariance)
        statistic, p_value = statistics.wald_test(estimate, std_error, covariance.df)
        return {"estimate": estimate, "std_error": std_error, "statistic": statistic, "p_value": p_value}

    def tidy(
        self,
        conf_int: bool = False,
        level: float = 0.95,
        exponentiate: bool = False,
        *,
        method: str | None = None,
        vcov: str = "classical",
        cluster: Any = None,
    ) -> pd.DataFrame:
        """One row for each coefficient: `term`, `estimate`, `std_error`, `statistic` and `p_value`.

        `conf_int` adds `lower` and `upper`, as `confint` finds them. `exponentiate` turns the estimates and
        bounds into odds or rate ratios; the standard errors stay on the link scale.
        """
        check_level(level)
        covariance = self.covariance(vcov, cluster)
        columns = self._tests(covariance)
        if conf_int:
            bounds = self._interval(level, method, columns["std_error"], covariance)
            columns["lower"], columns["upper"] = bounds.T
        if exponentiate:
            columns = statistics.exponentiated(columns)
        return labelling.frame({"term": labelling.coefficient_index(self.spec).values.copy(), **columns})

    def confint(
        self, level: float = 0.95, method: str | None = None, *, vcov: str = "classical", cluster: Any = None
    ) -> Any:
        """Confidence intervals for the coefficients, as `lower` and `upper`.

        A GLM's are from the profile likelihood unless `method="wald"`, or the covariance is robust or the fit
        is Firth's, where they are Wald's.
        """
        check_level(level)
        covariance = self.covariance(vcov, cluster)
        bounds = self._interval(level, method, self._std_error(covariance), covariance)
        if self._arrays:
            return bounds
        return labelling.matrix(bounds, labelling.coefficient_index(self.spec), ("lower", "upper"))

    @np.errstate(all="ignore")
    def _wald_interval(self, level: float, std_error: Floats, df: float) -> Floats:
        return self._coef[:, None] + np.outer(std_error * statistics.critical_value(level, df), [-1, 1])

    # Rows.

    @property
    def frame(self) -> ModelFrame:
        """The columns that the model was fitted to; an error says why if they are not in memory."""
        return self.observations.frame("this")

    def rows(self, need: str = "this") -> FittedRows:
        """Row-by-row quantities as plain arrays. `need` names their use, in case the rows are not at hand."""
        frame = self.observations.frame(need)
        assert isinstance(self.observations, InMemory)
        return self._fitted_rows(frame, self.observations.active)

    def _by_row(self, values: Floats, index: pd.Index) -> Any:
        return values if self._arrays else labelling.series(values, index)

    @property
    def fitted(self) -> Any:
        """The fitted means, on the data's index."""
        rows = self.rows("fitted")
        return self._by_row(*rows.label(rows.fitted))

    def residuals(self, type: str | None = None) -> Any:
        """Of type `"response"` (`lm`'s default), `"deviance"` (`glm`'s), `"pearson"` or `"working"`."""
        type = self._default_residuals if type is None else type
        check_option("type", type, RESIDUAL_TYPES)
        rows = self.rows("residuals")
        return self._by_row(*rows.label(getattr(rows, f"{type}_residuals")))

    def influence(self, dfbetas: bool = False) -> pd.DataFrame:
        """`hat`, `cooks_d`, `std_resid`, `student_resid` and `dffits` for each row of positive weight.

        `dfbetas` adds a column `dfbetas_<name>` for each coefficient.
        """
        return influence(self, dfbetas)

    def predict(
        self,
        newdata: Any = None,
        type: str = "response",
        interval: str | None = None,
        se: bool = False,
        level: float = 0.95,
        unseen: str = "raise",
        *,
        offset: Any = None,
        weights: Any = None,
    ) -> Any:
        """The prediction for each row of `newdata`, or of the fit; NaN in a row with a missing value.

        `type="link"` gives the linear predictor. With `interval` (`"confidence"` or `"prediction"`) or `se`,
        the result is a DataFrame of `fit`, then `lower` and `upper`, then `se`. `unseen="nan"` predicts NaN
        for an unknown level. An `offset`, or a prediction interval's `weights`, that the fit named is read
        from `newdata`; one that was an array must be given.
        """
        prediction.check_request(self.family, newdata, type, interval, level, unseen, offset, weights)
        if newdata is None:
            rows = self.rows("predict without newdata")
            table, eta, weights = rows.table, rows.predictor, rows.weights
        else:
            frame = self.spec.encode(newdata, unseen=unseen, offset=offset)
            table = frame.table()
            eta = prediction.linear_predictor(self, frame, table)
            weights = prediction.read_weights(frame, interval, weights)
        if self._withheld:
            eta = np.full_like(eta, np.nan)
        if interval is None and not se:
            values = prediction.on_scale(self.family, eta, type)
            return self._by_row(*(rows.label(values) if newdata is None else (values, frame.index)))
        spread = self.solution.spread(table)
        if self._divergent.size:  # separation makes the variance infinite
            spread[outside(table, self._divergent)] = np.nan
        values, names = prediction.with_uncertainty(
            self.family, eta, spread, self._scale, self._test_df, type, interval, level, weights, se
        )
        values, index = rows.label(values) if newdata is None else (values, frame.index)
        return labelling.matrix(values, index, names)

    # Other fits.

    def refit(self, spec: Spec) -> Fit:
        """The same rows, weights and family under a design derived from `spec`'s, with no warnings.

        An estimated theta is held where it is, and Firth's adjustment is left off, as likelihood ratios need.
        """
        return self._fit_again(self.observations.with_spec(spec), nested=True)

    def update(self, formula: str = ". ~ .", data: Any = None, *, quiet: bool = False, **changes: Any) -> Fit:
        """Fit again with a changed formula, such as `". ~ . + z"`, other `data`, or other options."""
        if self._arrays:
            raise LinmodError(
                "update needs a fit from a formula; call lm_fit or glm_fit with the new columns"
            )
        own = {name: changes.pop(name) for name in self._own_options if name in changes}
        for name in changes:
            check_option("the keyword", name, (*_FRAME_OPTIONS, *self._own_options))
        parsed = formulas.update(self.spec.parsed, formula)
        changes["binomial"] = self._family_after(own).is_binomial
        if data is not None:
            if not self.observations.in_memory:
                why = self.observations.why_absent
                raise LinmodError(f"update cannot take new data because {why}; fit it afresh")
            changes["data"] = data
        observations = self.observations.rebuild(parsed, **changes)
        fit = self._fit_again(observations, **own)
        return fit if quiet else fit.announced()

    def _family_after(self, changes: dict[str, Any]) -> Family:
        return self.family

    def announced(self) -> Any:
        """This fit, after warning of its `findings`."""
        for finding in self.findings():
            warn(finding.message, finding.category)
        return self

    # Printing.

    def _call_text(self, function: str, *arguments: str) -> str:
        shown = ["X", "y"] if self._arrays else [f"formula = {self.formula}"]
        return (
            f"{function}{'_fit' * self._arrays}({', '.join([*shown, *arguments, *self.spec.call_arguments])})"
        )

    def _summary_fields(self, covariance: Covariance) -> dict[str, Any]:
        notes = [f"Warning: {finding.message}" for finding in self.findings() if finding.noted]
        if self._hidden is not None and self._hidden.any():
            notes = [f"Some estimates of this group are left out: {self._remark}."]
        if covariance.note:
            notes.append(covariance.note)
        sizes = {"df_residual": self.df_residual, "dropped": self.observations.n_missing}
        name = "z" if math.isinf(covariance.df) else "t"
        return {
            "call": self._call(),
            "names": self.spec.names,
            "statistic_name": name,
            "notes": notes,
            **sizes,
            **self._tests(covariance),
        }

    def __repr__(self) -> str:
        table = (
            f"Coefficients:\n{named_vector(self.spec.names, self._coef, 4)}"
            if self.spec.names
            else "No coefficients"
        )
        return f"\nCall:\n{self._call()}\n\n{table}\n"

    # The layers above, imported when called so that this one does not depend on them.

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, without its data, to a JSON file that `linmod.load` reads."""
        from linmod.saving import save

        save(self, path)

    def check(self, level: float = 0.05) -> Report:
        """Test each of the model's assumptions at this significance level, with a one-line verdict."""
        from linmod.diagnostics.check import check

        return check(self, level)

    def plot(self, which: Any = (1, 2, 3, 5), *, ax: Any = None, labels: int = 3) -> Figure:
        """R's diagnostic panels, numbered 1 to 6, with the `labels` most extreme rows named."""
        from linmod.diagnostics.plots import plot_diagnostics

        return plot_diagnostics(self, which, ax=ax, labels=labels)

    def plot_fit(
        self,
        x: str | None = None,
        *,
        interval: str | None = "confidence",
        level: float = 0.95,
        residuals: bool = False,
        ax: Any = None,
    ) -> Figure:
        """The data against the predictor `x`, with the fitted line, its band and perhaps the residuals."""
        from linmod.diagnostics.plots import plot_fit

        return plot_fit(self, x, interval=interval, level=level, residuals=residuals, ax=ax)
