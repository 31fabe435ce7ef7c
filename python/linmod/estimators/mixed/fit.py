"""The members that only a mixed model has."""

from __future__ import annotations

from itertools import compress
from typing import TYPE_CHECKING, Any

import pandas as pd

from linmod.errors import check_level, lists_keywords
from linmod.estimators.mixed.generalised import GlmerModel
from linmod.estimators.mixed.linear import LmerModel
from linmod.estimators.mixed.model import MixedModel
from linmod.estimators.mixed.reports import tables
from linmod.estimators.mixed.reports.summary import MixedSummary, brief
from linmod.estimators.mixed.uncertainty import profile
from linmod.estimators.mixed.uncertainty.bootstrap import Bootstrap, bootstrap
from linmod.model.fit import Fit
from linmod.model.layers import above
from linmod.model.options import Clusters, CovarianceChoice

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    import numpy as np
    from matplotlib.figure import Figure
    from typing_extensions import Self


@lists_keywords
class MixedFit(Fit):
    """A model with random effects. Its coefficients are the fixed effects.

    `fitted` and `residuals` include the groups' effects. `loglik`, `aic` and `bic` are restricted ones for a
    REML fit, and `deviance` is minus twice `loglik`. `glance` also has the marginal and conditional R
    squared: the share of the variance that the fixed effects explain, without and with the random ones.

    References
    ----------
    Nakagawa, Johnson and Schielzeth (2017). The coefficient of determination R2 and intra-class correlation
    coefficient from generalized linear mixed-effects models revisited and expanded. Journal of the Royal
    Society Interface 14, 20170213.

    Examples
    --------
    >>> from linmod import datasets, lmer
    >>> fit = lmer("Reaction ~ Days + (Days | Subject)", datasets.load("sleepstudy"))
    >>> round(fit.sigma, 2), fit.singular
    (25.59, False)
    """

    model: MixedModel

    if TYPE_CHECKING:

        def summary(self, vcov: CovarianceChoice | None = None, cluster: Clusters = None) -> MixedSummary: ...

    def __repr__(self) -> str:
        return brief(self.model) if self.model.parameters.is_known else super().__repr__()

    @property
    def variances(self) -> pd.DataFrame:
        """How much the random effects vary, as `VarCorr` gives in R.

        The columns are `group`, `term`, `term2` and `estimate`, which is a standard deviation or, with
        `term2`, a correlation. `Residual` is last, where the family has one.

        Examples
        --------
        >>> from linmod import datasets, lmer
        >>> fit = lmer("Reaction ~ Days + (Days | Subject)", datasets.load("sleepstudy"))
        >>> fit.variances["estimate"].round(2).tolist()
        [24.74, 5.92, 0.07, 25.59]
        """
        return tables.variances(self.model)

    def confint_variances(self, level: float = 0.95) -> pd.DataFrame:
        """Profile intervals for the standard deviations and correlations of `variances`.

        The profile is of the criterion that the fit minimised, so a REML fit's is of the restricted
        likelihood. lme4 profiles the full one, as a fit with `reml=False` does here.

        Parameters
        ----------
        level : float, default 0.95
            The intervals' confidence level.

        Returns
        -------
        pandas.DataFrame
            `variances`, with `lower` and `upper`. A bound is exactly 0, -1 or 1 if the data allow that value.

        References
        ----------
        Bates, Mächler, Bolker and Walker (2015). Fitting linear mixed-effects models using lme4. Journal of
        Statistical Software 67(1).

        Examples
        --------
        >>> from linmod import datasets, lmer
        >>> fit = lmer("Reaction ~ Days + (1 | Subject)", datasets.load("sleepstudy"), reml=False)
        >>> fit.confint_variances()[["group", "estimate", "lower", "upper"]].round(1)
              group  estimate  lower  upper
        0   Subject      36.0   26.0   52.9
        1  Residual      30.9   27.8   34.6
        """
        check_level(level)
        lower, upper = profile.variance_bounds(self.model, level).T
        return self.variances.assign(lower=lower, upper=upper)

    def bootstrap(
        self,
        draws: int = 1000,
        seed: int | np.random.Generator | None = None,
        statistic: Callable[[Self], Any] | None = None,
    ) -> Bootstrap:
        """The parametric bootstrap: fit the model again to each response of `simulate`, on all the threads.

        Parameters
        ----------
        draws : int, default 1000
            How many responses to simulate, each with new random effects.
        seed : int or numpy.random.Generator, optional
            The same number gives the same result, on any number of threads.
        statistic : callable, optional
            A function of a fit that returns a number, or a Series, dict or list of numbers. It is called on
            this fit and then on each refit in turn, in the caller's thread. By default the quantities are the
            coefficients, the `variances` and any estimated theta.

        Returns
        -------
        Bootstrap
            Its `draws` are a DataFrame, and `confint()` gives percentile intervals.

        Notes
        -----
        A refit that fails is left out and counted, with a warning; if most fail, that is an error. Singular
        and separated refits are kept, so under separation read the percentiles and not the standard error. It
        refuses a negative binomial with both weights and an estimated theta.

        References
        ----------
        Davison and Hinkley (1997). Bootstrap Methods and their Application. Cambridge University Press.

        Examples
        --------
        >>> from linmod import datasets, lmer
        >>> fit = lmer("Reaction ~ Days + (1 | Subject)", datasets.load("sleepstudy"))
        >>> found = fit.bootstrap(200, seed=1, statistic=lambda refit: {"icc": refit.icc})
        >>> found.draws.shape, found.failed
        ((200, 1), 0)
        """
        return bootstrap(self.model, draws, seed, statistic)

    def ranef(self) -> pd.DataFrame:
        """Each level's random effects: how far it is from the fixed effects.

        Returns
        -------
        pandas.DataFrame
            `group`, `level`, `term`, `estimate` and `std_error`. These are the mode and the standard
            deviation of the effect given the data, with the fixed effects and variances at their estimates.

        Examples
        --------
        >>> from linmod import datasets, lmer
        >>> fit = lmer("Reaction ~ Days + (Days | Subject)", datasets.load("sleepstudy"))
        >>> fit.ranef().head(2).round(1)
             group level         term  estimate  std_error
        0  Subject   308  (Intercept)       2.3       12.1
        1  Subject   309  (Intercept)     -40.4       12.1
        """
        return tables.random_effects(tables.level_effects(self.model))

    def plot_ranef(self, group: str | None = None, *, level: float = 0.95, ax: Any = None) -> Figure:
        """Draw the random effects in rising order with their intervals, a panel for each term.

        Up to 50 levels are named. Beyond 500, evenly spaced ranks stand for the rest.

        Parameters
        ----------
        group : str, optional
            One grouping factor, as `variances` names it. By default, all.
        level : float, default 0.95
            The intervals' level; they are normal, with the errors of `ranef`.
        ax : matplotlib Axes or sequence of those, optional
            Where to draw, one for each panel. By default, a new figure.

        Returns
        -------
        matplotlib.figure.Figure
            The figure that holds the panels.

        Examples
        --------
        >>> from linmod import datasets, lmer
        >>> fit = lmer("Reaction ~ Days + (Days | Subject)", datasets.load("sleepstudy"))
        >>> fit.plot_ranef().savefig("subjects.png")
        """
        return above("plot_ranef")(self.model, group, level=level, ax=ax)

    def plot(self, which: int | Sequence[int] = (1, 2, 3, 7), *, ax: Any = None, labels: int = 3) -> Figure:
        """Draw diagnostic panels, of the residuals within groups and of the random effects.

        Parameters
        ----------
        which : int or sequence of int, default (1, 2, 3, 7)
            The panels: 1 residuals against fitted values, 2 normal quantiles, 3 scale and location, 4 Cook's
            distance, 5 residuals against leverage, 6 Cook's distance against leverage, and 7 the random
            effects' normal quantiles.
        ax : matplotlib Axes or sequence of those, optional
            Where to draw, one for each panel. By default, a new figure.
        labels : int, default 3
            How many of the most extreme rows to name.

        Returns
        -------
        matplotlib.figure.Figure
            The figure that holds the panels.

        Examples
        --------
        >>> from linmod import datasets, lmer
        >>> fit = lmer("Reaction ~ Days + (Days | Subject)", datasets.load("sleepstudy"))
        >>> fit.plot().savefig("diagnostics.png")
        """
        return super().plot(which, ax=ax, labels=labels)

    @property
    def sigma(self) -> float:
        """The residual standard deviation: for the Gamma relative to the mean, and 1 for counts."""
        return self.model.scale

    @property
    def singular(self) -> bool:
        """Whether a variance is zero, or effects are perfectly correlated. The summary names the term."""
        return bool(self.model.singular_terms)

    @property
    def converged(self) -> bool:
        """Whether the conditions for a maximum of the likelihood hold."""
        return self.model.converged

    @property
    def icc(self) -> float:
        """The intraclass correlation: the groups' share of the variance that the fixed effects leave."""
        return self.model.statistics["icc"]


class LmerFit(MixedFit, kind="lmer"):
    """A linear mixed model, as `lmer` returns it.

    Examples
    --------
    >>> from linmod import datasets, lmer
    >>> fit = lmer("Reaction ~ Days + (Days | Subject)", datasets.load("sleepstudy"))
    >>> fit.tidy()["df"].round(1).tolist()
    [17.0, 17.0]
    """

    model: LmerModel


class GlmerFit(MixedFit, kind="glmer"):
    """A generalised linear mixed model, as `glmer` returns it.

    Examples
    --------
    >>> from linmod import datasets, glmer
    >>> cbpp = datasets.load("cbpp")
    >>> fit = glmer("cbind(incidence, size - incidence) ~ period + (1 | herd)", cbpp, "binomial")
    >>> round(fit.aic, 1)
    194.1
    """

    model: GlmerModel

    @property
    def separated(self) -> list[str]:
        """The coefficients that have no finite estimate."""
        return list(compress(self.model.names, self.model.parameters.separated))

    @property
    def theta(self) -> float | None:
        """The negative binomial's theta, if it was estimated."""
        return self.model.statistics.get("theta")
