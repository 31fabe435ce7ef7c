"""`glm`, and the members that only its result has."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from linmod import families
from linmod.errors import lists_keywords
from linmod.estimators.glm.estimator import MAX_ITER, GlmEstimator
from linmod.estimators.glm.model import GlmModel
from linmod.families import FamilyChoice, Link
from linmod.fitting import fit_formula, fit_matrix
from linmod.formula import parse
from linmod.grouped import GroupedFit
from linmod.model.fit import Fit
from linmod.model.options import Clusters, Contrasts, CovarianceChoice, FormulaOptions, Keys, NaAction

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from linmod.estimators.glm.summary import GlmSummary
    from linmod.model.on_matrix import OnMatrix


class GlmFit(Fit, kind="glm"):
    """A generalised linear model, as `glm` and `glm_fit` return it.

    Examples
    --------
    >>> from linmod import datasets, glm
    >>> fit = glm("am ~ wt", datasets.load("mtcars"), "binomial")
    >>> fit.converged, round(fit.deviance, 3)
    (True, 19.176)
    """

    model: GlmModel

    if TYPE_CHECKING:

        def summary(self, vcov: CovarianceChoice | None = None, cluster: Clusters = None) -> GlmSummary: ...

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


if TYPE_CHECKING:

    class GlmFitOnMatrix(OnMatrix, GlmFit):
        """A `GlmFit` whose members are arrays."""


class GlmKeywords(FormulaOptions, total=False):
    """The keywords of `glm`, `by` aside."""

    link: Link | None
    start: Any
    firth: bool
    max_iter: int


@overload
def glm(
    formula: str, data: Any, family: FamilyChoice = ..., *, by: None = None, **options: Unpack[GlmKeywords]
) -> GlmFit: ...
@overload
def glm(
    formula: str, data: Any, family: FamilyChoice = ..., *, by: Keys, **options: Unpack[GlmKeywords]
) -> GroupedFit[GlmFit]: ...
@lists_keywords
def glm(
    formula: str,
    data: Any,
    family: FamilyChoice = "gaussian",
    *,
    link: Link | None = None,
    start: Any = None,
    firth: bool = False,
    max_iter: int = MAX_ITER,
    weights: Any = None,
    offset: Any = None,
    subset: Any = None,
    contrasts: Contrasts | None = None,
    na_action: NaAction = "omit",
    by: Keys | None = None,
    env: Mapping[str, Any] | None = None,
) -> GlmFit | GroupedFit[GlmFit]:
    """Fit a generalised linear model by maximum likelihood, as R's `glm` does.

    The link of the response's mean is `X @ coef + offset`, and the coefficients minimise the deviance.

    Parameters
    ----------
    formula : str
        In R's notation, such as `"y ~ x + log(z) * group"`. Factors after a bar are absorbed, as in
        `"y ~ x | firm + year"`.
    data : data frame or dict
        A pandas or Polars frame, an Arrow table or stream, or a dict of arrays. Beyond memory: a Polars
        LazyFrame, a PyArrow dataset or a Dask frame.
    family : str or Family, default "gaussian"
        A name, such as `"binomial"`, `"poisson"` or `"gamma"`, or an object from `linmod.families`.
    link : str or float, optional
        In place of the family's own: a name, or a number for that power of the mean.
    start : array or dict, optional
        Starting coefficients, in order or by name. They are seldom needed.
    firth : bool, default False
        Whether to give bias-reduced binomial or Poisson estimates, which are finite even under separation.
    max_iter : int, default 200
        The most steps to take.
    weights : str or array, optional
        Prior weights, as a column's name or an array. For a binomial share, the numbers of trials.
    offset : str or array, optional
        Added to the linear predictor.
    subset : str or array, optional
        The rows to use, as a condition such as `"age > 18"` or a mask.
    contrasts : str or dict, optional
        A coding such as `"sum"` for every factor, or a dict from factors to codings or matrices.
    na_action : {"omit", "exclude", "fail"}, default "omit"
        Whether a row with a missing value is dropped, dropped but kept as NaN in row-wise results, or an
        error.
    by : str or list of str, optional
        Key columns, to fit each group on its own.
    env : dict, optional
        Other values and functions that the formula may use.

    Returns
    -------
    GlmFit or GroupedFit
        The fit or, with `by`, one for each group.

    Notes
    -----
    Under some links the likelihood can have several local maxima on small, badly fitting data: cauchit, the
    Gaussian's inverse, and the identity for skewed families among them. The fit and its profile follow one.

    Firth's estimates are those of R's `brglm2` with `type = "AS_mean"`, with Wald intervals. Poisson counts
    need the log or square-root link. Under the cauchit link the equations can have several solutions, and on
    data with outliers the fit may not converge.

    References
    ----------
    McCullagh and Nelder (1989). Generalized Linear Models, 2nd edition. Chapman and Hall.

    Firth (1993). Bias reduction of maximum likelihood estimates. Biometrika 80, 27-38.

    Examples
    --------
    >>> from linmod import datasets, glm
    >>> fit = glm("am ~ wt", datasets.load("mtcars"), "binomial")
    >>> fit.coef.round(3).to_dict()
    {'(Intercept)': 12.04, 'wt': -4.024}
    """
    families.check_order("glm", data)
    return fit_formula(
        GlmEstimator(families.resolve(family, link), firth, max_iter, start),
        parse(formula, sections=True),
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
    family: FamilyChoice = "gaussian",
    *,
    link: Link | None = None,
    start: Any = None,
    firth: bool = False,
    max_iter: int = MAX_ITER,
    weights: Any = None,
    offset: Any = None,
    names: Sequence[str] | None = None,
) -> GlmFitOnMatrix:
    """Fit a generalised linear model to a model matrix, as R's `glm.fit` does.

    Parameters
    ----------
    X : matrix
        The model matrix, used as given. A first column of ones is the intercept.
    y : array
        The response.
    family, link, start, firth, max_iter : optional
        As for `glm`.
    weights, offset : array, optional
        As for `glm`.
    names : list of str, optional
        The coefficients' names.

    Returns
    -------
    GlmFit
        It gives NumPy arrays in place of Series and matrices.

    References
    ----------
    McCullagh and Nelder (1989). Generalized Linear Models, 2nd edition. Chapman and Hall.

    Examples
    --------
    >>> import numpy as np
    >>> from linmod import glm_fit
    >>> X = np.array([[1.0, 0], [1, 0], [1, 1], [1, 1]])
    >>> np.exp(glm_fit(X, [1, 3, 5, 7], "poisson").coef).round(3).tolist()
    [2.0, 3.0]
    """
    estimator = GlmEstimator(families.resolve(family, link), firth, max_iter, start)
    return fit_matrix(estimator, X, y, weights=weights, offset=offset, names=names)
