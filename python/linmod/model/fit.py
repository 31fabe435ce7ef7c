"""A fitted model as users hold it: the documented members of every kind."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, cast

import numpy as np
import pandas as pd

from linmod import formula as formulas
from linmod.data import shortcuts
from linmod.errors import LinmodError, check_level, check_option, lists_keywords
from linmod.model import labelling, simulation
from linmod.model.abilities import AbsorbedEffects, Instruments, Likelihood, one_response_only, require
from linmod.model.layers import above
from linmod.model.options import Clusters, CovarianceChoice, FormulaOptions, Interval, IntervalMethod
from linmod.model.protocol import Model, Request
from linmod.model.results import Results
from linmod.report.tables import named_vector

if TYPE_CHECKING:
    from collections.abc import Sequence

    from matplotlib.figure import Figure
    from typing_extensions import Self

    from linmod._native import Floats
    from linmod.diagnostics.check import Checks
    from linmod.report.first_stage import FirstStage
    from linmod.report.summary import CoefficientSummary

_CLASSES: dict[str, type[Fit]] = {}


@lists_keywords
class Fit(Results):
    """A fitted model. One from `lm_fit` or `glm_fit` gives NumPy arrays in place of Series and matrices.

    A kind of model with members of its own derives from it, as in `class LinearFit(Fit, kind="lm")`.

    Attributes
    ----------
    model : linmod.protocol.Model
        What the members are computed from. It is the way in for the author of a new kind of model.

    Examples
    --------
    >>> from linmod import datasets, lm
    >>> fit = lm("mpg ~ wt", datasets.load("mtcars"))
    >>> fit.nobs, fit.formula
    (32, 'mpg ~ wt')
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
        """The fit's statistics.

        Returns
        -------
        pandas.DataFrame
            One row, whose columns depend on the kind of model.

        Examples
        --------
        >>> from linmod import datasets, lm
        >>> fit = lm("mpg ~ wt", datasets.load("mtcars"))
        >>> fit.glance()[["r_squared", "sigma", "nobs"]].round(3)
           r_squared  sigma  nobs
        0      0.753  3.046    32
        """
        return labelling.frame({name: np.array([value]) for name, value in self.model.statistics.items()})

    # Coefficients.

    def _by_coefficient(self, values: Floats) -> Any:
        model = self.model
        return labelling.series(values, model.index) if model.spec.matrix_columns is None else values

    @property
    def coef(self) -> pd.Series:
        """The coefficients, under R's names and in R's order; NaN where aliased."""
        return self._by_coefficient(self.model.parameters.shown)

    @property
    def se(self) -> pd.Series:
        """The coefficients' standard errors: the classical ones, unless `with_vcov` chose others."""
        model = self.model
        return self._by_coefficient(model.std_error(model.covariance()))

    def vcov(self, type: CovarianceChoice | None = None, cluster: Clusters = None) -> pd.DataFrame:
        """The covariance of the coefficients.

        Parameters
        ----------
        type : {"classical", "HC0", "HC1", "HC2", "HC3", "CR2", "HAC", "bootstrap"} or matrix, optional
            A covariance in place of the fit's own, as in `with_vcov`.
        cluster : str, array or list of those, optional
            Each row's cluster, as in `with_vcov`.

        Returns
        -------
        pandas.DataFrame
            NaN for a coefficient that has no error. `.attrs["clusters"]` counts any clusters, so that tests
            from this matrix have their degrees of freedom. A fit on a matrix gives an array.

        References
        ----------
        MacKinnon and White (1985). Some heteroskedasticity-consistent covariance matrix estimators with
        improved finite sample properties. Journal of Econometrics 29, 305-325.

        Zeileis, Köll and Graham (2020). Various versatile variances: an object-oriented implementation of
        clustered covariances in R. Journal of Statistical Software 95(1).

        Examples
        --------
        >>> from linmod import datasets, lm
        >>> fit = lm("mpg ~ wt", datasets.load("mtcars"))
        >>> fit.vcov().round(3)
                     (Intercept)     wt
        (Intercept)        3.525 -1.006
        wt                -1.006  0.313
        """
        model = self.model
        covariance = model.covariance(Request(type, cluster))
        matrix = model.vcov(covariance)
        if model.spec.matrix_columns is not None:
            return matrix
        index = model.index
        labelled = shortcuts.matrix(matrix, index, index.view())
        if covariance.clusters:
            labelled.attrs["clusters"] = covariance.clusters
        return labelled

    def confint(
        self,
        level: float = 0.95,
        method: IntervalMethod | None = None,
        *,
        vcov: CovarianceChoice | None = None,
        cluster: Clusters = None,
    ) -> pd.DataFrame:
        """Confidence intervals for the coefficients.

        Parameters
        ----------
        level : float, default 0.95
            The intervals' confidence level.
        method : {"profile", "wald"}, optional
            A GLM's intervals are from the profile likelihood, unless this is `"wald"`, the covariance is
            robust or the fit is Firth's. For least squares the two are the same. A mixed model's are Wald's,
            on its degrees of freedom, unless this is `"profile"`.
        vcov : str or matrix, optional
            A covariance in place of the fit's own: `type` in `with_vcov`.
        cluster : str, array or list of those, optional
            Each row's cluster, as in `with_vcov`.

        Returns
        -------
        pandas.DataFrame
            `lower` and `upper`, by coefficient. A fit on a matrix gives an array.

        Notes
        -----
        A profile's bounds are found by root-finding rather than interpolation. One that the likelihood never
        reaches is infinite, and one that could not be found is NaN, with a warning.

        References
        ----------
        Venzon and Moolgavkar (1988). A method for computing profile-likelihood-based confidence intervals.
        Applied Statistics 37, 87-94.

        Examples
        --------
        >>> from linmod import datasets, lm
        >>> fit = lm("mpg ~ wt", datasets.load("mtcars"))
        >>> fit.confint().round(2)
                     lower  upper
        (Intercept)  33.45  41.12
        wt           -6.49  -4.20
        """
        check_level(level)
        model = self.model
        bounds = model.tests(Request(vcov, cluster), level, method).bounds
        if model.spec.matrix_columns is not None:
            return bounds
        return labelling.matrix(bounds, model.index, ("lower", "upper"))

    def absorbed(self) -> pd.DataFrame:
        """The effects of the levels of the factors that follow the formula's bar.

        With several factors only their sums are determined. The first factor carries the intercept, and each
        later one has the effect 0 at its first level, in every set of levels that the rows connect.

        Returns
        -------
        pandas.DataFrame
            `factor`, `level` and `estimate`. Slopes have a `factor` such as `firm[t]`. A level whose effect
            is infinite is left out.

        Examples
        --------
        >>> from linmod import datasets, lm
        >>> lm("mpg ~ wt | cyl", datasets.load("mtcars")).absorbed().round(2)
          factor level  estimate
        0    cyl     4     33.99
        1    cyl     6     29.74
        2    cyl     8     27.92
        """
        return require(self.model, AbsorbedEffects, "absorbed").level_table()

    @property
    def first_stage(self) -> FirstStage:
        """Of two-stage least squares: the tests of the instruments, under the fit's own covariance."""
        if not isinstance(self.model, Instruments):
            raise AttributeError  # so that `hasattr` works, and `__getattr__` says why
        return self.model.first_stage

    def summary(self, vcov: CovarianceChoice | None = None, cluster: Clusters = None) -> CoefficientSummary:
        """The report that R's `summary` prints.

        Parameters
        ----------
        vcov : str or matrix, optional
            A covariance in place of the fit's own: `type` in `with_vcov`.
        cluster : str, array or list of those, optional
            Each row's cluster, as in `with_vcov`.

        Returns
        -------
        CoefficientSummary
            It prints as R's does, and holds its numbers; `table` has the coefficients.

        Examples
        --------
        >>> from linmod import datasets, lm
        >>> fit = lm("mpg ~ wt", datasets.load("mtcars"))
        >>> print(fit.summary())
        <BLANKLINE>
        Call:
        lm(formula = mpg ~ wt)
        ...
        F-statistic: 91.38 on 1 and 30 DF,  p-value: 1.294e-10
        """
        return self.model.summary(self.model.covariance(Request(vcov, cluster)))

    def update(
        self, formula: str = ". ~ .", data: Any = None, *, quiet: bool = False, **changes: Any
    ) -> Self:
        """Fit again with another formula, data or option, under the same choice of covariance.

        Parameters
        ----------
        formula : str, default ". ~ ."
            The new formula, in which a dot stands for that side of the old one.
        data : data frame or dict, optional
            Other rows to fit.
        quiet : bool, default False
            Whether to leave out the new fit's warnings.
        **changes
            Keywords of the function that made this fit, such as `weights` or `family`.

        Returns
        -------
        Fit
            A new fit of the same class.

        Examples
        --------
        >>> from linmod import datasets, lm
        >>> fit = lm("mpg ~ wt", datasets.load("mtcars"))
        >>> fit.update(". ~ . + hp").formula
        'mpg ~ wt + hp'
        """
        model, estimator = self.model, self.model.estimator
        if model.spec.matrix_columns is not None:
            raise LinmodError(
                f"update needs a fit from a formula; call {estimator.name}_fit with the new columns"
            )
        own = {name: changes.pop(name) for name in estimator.options if name in changes}
        for name in changes:
            check_option("the keyword", name, (*FormulaOptions.__annotations__, *estimator.options))
        changed = estimator.changed(**own)
        parsed = changed.prepared(formulas.update(model.spec.parsed, formula))
        changes["binomial"] = changed.family.is_binomial
        if data is not None:
            if not model.observations.in_memory:
                why = model.observations.why_absent
                raise LinmodError(f"update cannot take new data because {why}; fit it afresh")
            if model.request.has_arrays:
                raise LinmodError(
                    "the clusters, times or units were given as an array for the old rows; call with_vcov() "
                    "to drop them, then update, and then give those of the new rows"
                )
            changes["data"] = data
        other = model.refit(model.observations.rebuild(parsed, **changes), **own)
        if not quiet:
            other.warn()
        return self.__class__(other) if other.estimator.name == estimator.name else cast(Any, as_fit(other))

    def simulate(
        self, draws: int = 1, seed: int | np.random.Generator | None = None, *, conditional: bool = False
    ) -> pd.DataFrame:
        """New responses for the fit's own rows, from the distribution that it estimated.

        A row of weight `w` varies as the mean of `w` responses, and is NaN if `w` is zero. A binomial draw
        is a share of the trials, or the number of successes if the response was a `cbind`.

        Parameters
        ----------
        draws : int, default 1
            How many responses to draw for each row.
        seed : int or numpy.random.Generator, optional
            The same number gives the same draws, and asking for more leaves the first ones as they were.
        conditional : bool, default False
            Whether a mixed model holds its groups at their estimated effects, in place of drawing new ones.

        Returns
        -------
        pandas.DataFrame
            `sim_1`, `sim_2` and so on, on the data's index. A fit on a matrix gives an array.

        Notes
        -----
        A binomial's trials must be whole. Quasi families have no distribution and are refused, as are Tweedie
        powers above 2 other than 3.

        Examples
        --------
        >>> from linmod import datasets, lm
        >>> fit = lm("mpg ~ wt", datasets.load("mtcars"))
        >>> fit.simulate(3, seed=1).columns.tolist()
        ['sim_1', 'sim_2', 'sim_3']
        """
        return simulation.simulate(self.model, draws, seed, conditional)

    def __repr__(self) -> str:
        model, table = self.model, "No coefficients"
        if model.names:
            table = f"Coefficients:\n{named_vector(model.names, model.parameters.shown, 4)}"
        return f"\nCall:\n{model.call}\n\n{table}\n"

    # Diagnostics.

    def influence(self, dfbetas: bool = False, *, dfbeta: bool = False) -> pd.DataFrame:
        """How much each row of positive weight bears on the fit.

        Parameters
        ----------
        dfbetas : bool, default False
            Whether to add a column `dfbetas_<name>` for each coefficient: how far the row moves it, in
            standard errors.
        dfbeta : bool, default False
            Whether to add `dfbeta_<name>`: the same in the coefficient's own units.

        Returns
        -------
        pandas.DataFrame
            `hat`, `cooks_d`, `std_resid`, `student_resid`, `dffits`, `covratio`, and `sigma` without the
            row, on the data's index.

        References
        ----------
        Belsley, Kuh and Welsch (1980). Regression Diagnostics. Wiley.

        Cook and Weisberg (1982). Residuals and Influence in Regression. Chapman and Hall.

        Examples
        --------
        >>> from linmod import datasets, lm
        >>> fit = lm("mpg ~ wt", datasets.load("mtcars"))
        >>> fit.influence()["cooks_d"].idxmax()
        'Chrysler Imperial'
        """
        return self.model.reading(lambda model: above("influence")(model, dfbetas, dfbeta))

    def check(self, level: float = 0.05) -> Checks:
        """Test each of the model's assumptions.

        Parameters
        ----------
        level : float, default 0.05
            The tests' significance level.

        Returns
        -------
        Checks
            It prints a one-line verdict on each assumption.

        Notes
        -----
        `level` is the chance that a correct model gets any problem at all. It is divided equally among the
        assumptions, and each one's part among its tests. The p-values are those of the tests made alone, and
        `.tests` has the `threshold` that each is held to.

        - Linearity: F tests of each numeric predictor's square (as `car::residualPlots`) and cube, and RESET:
          the linear predictor's square and cube. With a fixed dispersion, the score test must agree.
        - Normality, for the Gaussian family: Shapiro-Wilk, or Jarque-Bera past 5000 rows.
        - Equal variance, for an estimated dispersion: the score test against the fit (as `car::ncvTest`); for
          the Gaussian, Gamma and inverse Gaussian families, Breusch-Pagan against the predictors too.
        - Overdispersion, for a fixed dispersion: Pearson's statistic, with Farrington's correction for small
          counts.
        - Excess zeros, for Poisson, negative binomial: the zeros observed against those expected.
        - Independence: two-sided Durbin-Watson, with the rows in the data's order.
        - Collinearity: a `vif` over 10, or for several columns an `adjusted_gvif` over √10, that is also more
          than chance gives unrelated predictors. What a predictor's own powers and interactions add does not
          count.
        - Influence: Bonferroni's test of the largest studentised residual (as `car::outlierTest`, but with a
          tail bound for counts); and a significant residual whose Cook's distance is over the median of F. A
          quasi family has only the second.

        An assumption that cannot be tested shows `-` and the reason. So it is for overdispersion of a binary
        response, and for independence where the rows are sorted by the response, in either direction,
        throughout or within blocks. A binary response sorted within blocks is recognised only if a predictor
        marks the blocks. Separated rows are left out of every check. With few rows for each coefficient,
        normality and variance are judged on standardised residuals.

        For a mixed model:

        - Convergence, singular fit, levels: read off the fit, so they take no part of `level`; a grouping
          factor needs five levels.
        - Linearity: Wald tests of the squares, and RESET of the fixed part; each takes one more fit.
        - Normality, equal variance: as above, with each row's fitted value made from the other rows.
        - Overdispersion, excess zeros: as above, allowing for the error of each group's mean.
        - Normal effects: Shapiro-Wilk of each effect's standardised modes. For `glmer`, only if the data
          leave at most a fifth of every level's variance unknown, since the modes are otherwise not normal
          under the model.
        - Collinearity, outliers: `vif` from the fixed effects' covariance; Bonferroni's test of the largest
          residual.

        Examples
        --------
        >>> from linmod import datasets, lm
        >>> fit = lm("mpg ~ wt", datasets.load("mtcars"))
        >>> report = fit.check(level=0.01)
        """
        return self.model.reading(lambda model: above("check")(model, level))

    def plot(self, which: int | Sequence[int] = (1, 2, 3, 5), *, ax: Any = None, labels: int = 3) -> Figure:
        """Draw R's diagnostic panels.

        Parameters
        ----------
        which : int or sequence of int, default (1, 2, 3, 5)
            The panels: 1 residuals against fitted values, 2 normal quantiles, 3 scale and location, 4 Cook's
            distance, 5 residuals against leverage, and 6 Cook's distance against leverage.
        ax : matplotlib Axes or sequence of those, optional
            Where to draw, one for each panel. By default, a new figure.
        labels : int, default 3
            How many of the most extreme rows to name.

        Returns
        -------
        matplotlib.figure.Figure
            The figure that holds the panels.

        References
        ----------
        Cook and Weisberg (1982). Residuals and Influence in Regression. Chapman and Hall.

        Examples
        --------
        >>> from linmod import datasets, lm
        >>> fit = lm("mpg ~ wt", datasets.load("mtcars"))
        >>> fit.plot().savefig("diagnostics.png")
        """
        return above("plot_diagnostics")(self.model, which, ax=ax, labels=labels)

    def plot_fit(
        self,
        x: str | None = None,
        *,
        interval: Interval | None = "confidence",
        level: float = 0.95,
        residuals: bool = False,
        partial: bool = True,
        ax: Any = None,
    ) -> Figure:
        """Draw the data against one predictor, with the fitted line.

        Parameters
        ----------
        x : str, optional
            The predictor's column, by default the first numeric one.
        interval : {"confidence", "prediction"} or None, default "confidence"
            The band about the line.
        level : float, default 0.95
            The intervals' confidence level.
        residuals : bool, default False
            Whether to join each point to the line.
        partial : bool, default True
            Whether, where the line holds other predictors fixed, the points are moved to those values too.
            They are then partial residuals. Otherwise they are the responses as observed.
        ax : matplotlib Axes, optional
            Where to draw. By default, a new figure.

        Returns
        -------
        matplotlib.figure.Figure
            The figure that holds the plot.

        Examples
        --------
        >>> from linmod import datasets, lm
        >>> fit = lm("mpg ~ wt", datasets.load("mtcars"))
        >>> fit.plot_fit("wt").savefig("economy.png")
        """
        return above("plot_fit")(
            self, x, interval=interval, level=level, residuals=residuals, partial=partial, ax=ax
        )

    def plot_terms(
        self,
        terms: str | Sequence[str] | None = None,
        *,
        residuals: bool = True,
        smooth: bool = True,
        interval: Literal["confidence"] | None = "confidence",
        level: float = 0.95,
        ax: Any = None,
    ) -> Figure:
        """Draw each term against its predictor, with the partial residuals: component-plus-residual plots.

        Parameters
        ----------
        terms : str or sequence of str, optional
            The terms, or the columns that they are made from. By default, all.
        residuals : bool, default True
            Whether to draw the partial residuals. A categorical or two-part model has none.
        smooth : bool, default True
            Whether to draw a dashed lowess curve through them. It leaves the term where the form is wrong.
        interval : {"confidence"} or None, default "confidence"
            The band about each term.
        level : float, default 0.95
            The band's confidence level.
        ax : matplotlib Axes or sequence of those, optional
            Where to draw, one for each panel. By default, a new figure.

        Returns
        -------
        matplotlib.figure.Figure
            The figure that holds the panels.

        References
        ----------
        Larsen and McCleary (1972). The use of partial residual plots in regression analysis. Technometrics
        14, 781-790.

        Examples
        --------
        >>> from linmod import datasets, lm
        >>> fit = lm("mpg ~ wt + hp", datasets.load("mtcars"))
        >>> fit.plot_terms().savefig("terms.png")
        """
        draw = above("plot_terms")
        return draw(
            self.model, terms, residuals=residuals, smooth=smooth, interval=interval, level=level, ax=ax
        )

    def plot_added(
        self, terms: str | Sequence[str] | None = None, *, labels: int = 2, ax: Any = None
    ) -> Figure:
        """Draw added-variable plots: the response against each column, both adjusted for all the others.

        The line's slope is the column's coefficient.

        Parameters
        ----------
        terms : str or sequence of str, optional
            The coefficients or terms. By default, all but the intercept.
        labels : int, default 2
            How many rows to name in each panel, of those that pull most on its line.
        ax : matplotlib Axes or sequence of those, optional
            Where to draw, one for each panel. By default, a new figure.

        Returns
        -------
        matplotlib.figure.Figure
            The figure that holds the panels.

        References
        ----------
        Cook and Weisberg (1982). Residuals and Influence in Regression. Chapman and Hall.

        Examples
        --------
        >>> from linmod import datasets, lm
        >>> fit = lm("mpg ~ wt + hp", datasets.load("mtcars"))
        >>> fit.plot_added().savefig("added.png")
        """
        return above("plot_added")(self.model, terms, labels=labels, ax=ax)


def as_fit(model: Model) -> Fit:
    """`model` behind the documented members of its kind."""
    return (_CLASSES.get(model.estimator.name) or _CLASSES.get(model.estimator.function, Fit))(model)


def model_of(fit: object, use: str, several: bool = False) -> Model:
    """The model behind a function's argument, which must be one fit, of one response unless `several`."""
    if not isinstance(fit, Fit):
        advice = "; unpack it with *" if isinstance(fit, list | tuple) else ""
        if isinstance(fit, Results):
            advice = "; fits[key] is one group's"
        raise LinmodError(f"{use} takes one fit from lm or the like, not a {type(fit).__name__}{advice}")
    if fit.model.spec.responses and not several:
        raise one_response_only(fit.model, use)
    return fit.model
