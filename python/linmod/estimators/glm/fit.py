"""`glm`, and the members that only its result has."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from linmod import families
from linmod.errors import lists_keywords
from linmod.estimators.glm.estimator import MAX_ITER, GlmEstimator
from linmod.estimators.glm.model import GlmModel
from linmod.families import Family
from linmod.fitting import fit_formula, fit_matrix
from linmod.model.fit import Fit


class GlmFit(Fit, kind="glm"):
    """A generalised linear model, as `glm` and `glm_fit` return it."""

    model: GlmModel

    @property
    def null_deviance(self) -> float:
        """The deviance with only the intercept, if there is one, and the offset."""
        return self.model.null_deviance

    @property
    def df_null(self) -> int:
        """The degrees of freedom of `null_deviance`."""
        return self.model.statistics["df_null"]

    @property
    def dispersion(self) -> float:
        """The family's fixed dispersion, or Pearson's statistic over `df_residual`."""
        return self.model.statistics["dispersion"]

    @property
    def converged(self) -> bool:
        """Whether the iteration reached the likelihood's maximum or, under separation, its limit."""
        return self.model.converged

    @property
    def iterations(self) -> int:
        """The number of steps taken on the whole data."""
        return self.model.iterations

    @property
    def separated(self) -> list[str]:
        """The coefficients that have no finite estimate."""
        return [self.model.names[j] for j in np.flatnonzero(self.model.parameters.separated)]

    @property
    def theta(self) -> float | None:
        """The negative binomial's theta, estimated or given; None for other families."""
        return self.family.theta if isinstance(self.family, families.NegativeBinomial) else None

    @property
    def theta_se(self) -> float | None:
        """The standard error of an estimated theta."""
        return self.model.outcome.theta_se if self.model.nuisance else None


@lists_keywords
def glm(
    formula: str,
    data: Any,
    family: str | Family = "gaussian",
    *,
    link: str | float | None = None,
    start: Any = None,
    firth: bool = False,
    max_iter: int = MAX_ITER,
    weights: Any = None,
    offset: Any = None,
    subset: Any = None,
    contrasts: Any = None,
    na_action: str = "omit",
    by: str | Sequence[str] | None = None,
    env: Mapping[str, Any] | None = None,
) -> Any:
    """Fit a generalised linear model by maximum likelihood, as R's `glm`; the result is a `GlmFit`.

    `family` is a name, such as `"binomial"`, `"poisson"` or `"gamma"`, or an object from `linmod.families`.
    `start` gives starting coefficients, which are seldom needed. `firth=True` gives bias-reduced binomial
    estimates, finite even under separation. The other arguments are those of `lm`.
    """
    families.check_order("glm", data)
    return fit_formula(
        GlmEstimator(families.resolve(family, link), firth, max_iter, start),
        formula,
        data,
        by,
        weights=weights,
        offset=offset,
        subset=subset,
        contrasts=contrasts,
        na_action=na_action,
        env=env,
    )


@lists_keywords
def glm_fit(
    X: Any,
    y: Any,
    family: str | Family = "gaussian",
    *,
    link: str | float | None = None,
    start: Any = None,
    firth: bool = False,
    max_iter: int = MAX_ITER,
    weights: Any = None,
    offset: Any = None,
    names: Sequence[str] | None = None,
) -> Any:
    """`glm` on a model matrix that is used as given; a first column of ones is the intercept."""
    estimator = GlmEstimator(families.resolve(family, link), firth, max_iter, start)
    return fit_matrix(estimator, X, y, weights=weights, offset=offset, names=names)
