"""`elastic_net`, `lasso` and `ridge`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, overload

from linmod import families
from linmod.errors import lists_keywords
from linmod.estimators.penalised.estimator import PenalisedEstimator
from linmod.estimators.penalised.fitting import fit_path
from linmod.estimators.penalised.path import GroupedPath, PenalisedPath
from linmod.families import FamilyChoice, Link
from linmod.model.options import Contrasts, FormulaOptions, Keys, NaAction

if TYPE_CHECKING:
    from typing_extensions import Unpack


class PathKeywords(FormulaOptions, total=False):
    """The keywords of `lasso` and `ridge`, `by` aside."""

    link: Link | None


@overload
def elastic_net(
    formula: str,
    data: Any,
    family: FamilyChoice = ...,
    l1_ratio: float = ...,
    lambdas: Any = ...,
    folds: Any = ...,
    penalty_factor: Mapping[str, float] | None = ...,
    standardize: bool = ...,
    seed: int = ...,
    *,
    by: None = None,
    **options: Unpack[PathKeywords],
) -> PenalisedPath: ...
@overload
def elastic_net(
    formula: str,
    data: Any,
    family: FamilyChoice = ...,
    l1_ratio: float = ...,
    lambdas: Any = ...,
    folds: Any = ...,
    penalty_factor: Mapping[str, float] | None = ...,
    standardize: bool = ...,
    seed: int = ...,
    *,
    by: Keys,
    **options: Unpack[PathKeywords],
) -> GroupedPath: ...
@lists_keywords
def elastic_net(
    formula: str,
    data: Any,
    family: FamilyChoice = "gaussian",
    l1_ratio: float = 0.5,
    lambdas: Any = None,
    folds: Any = None,
    penalty_factor: Mapping[str, float] | None = None,
    standardize: bool = True,
    seed: int = 0,
    *,
    link: Link | None = None,
    weights: Any = None,
    offset: Any = None,
    subset: Any = None,
    contrasts: Contrasts | None = None,
    na_action: NaAction = "omit",
    by: Keys | None = None,
    env: Mapping[str, Any] | None = None,
) -> PenalisedPath | GroupedPath:
    """Fit a linear or generalised linear model under an elastic-net penalty, along a path of lambdas.

    The coefficients minimise `deviance / (2 n) + lambda * sum(factor * (l1_ratio * |b| + (1 - l1_ratio) *
    b**2 / 2))`, where `n` is the sum of the weights and `b` is a coefficient times its column's standard
    deviation. The intercept is not penalised.

    Parameters
    ----------
    formula : str
        In R's notation, such as `"y ~ ."`. There may be more columns than rows.
    data : data frame or dict
        In memory or lazy, as for `lm`.
    family : str or Family, default "gaussian"
        As for `glm`. The loss must be convex, as it is under every family's usual link.
    l1_ratio : float, default 0.5
        The lasso's share of the penalty, from 0 (ridge) to 1 (lasso). It is glmnet's `alpha`.
    lambdas : float or sequence of float, optional
        The penalties, which are sorted from the largest. By default, 100 that span the whole path.
    folds : int, str or array, optional
        To cross-validate: a number of random folds, or each row's fold as a column's name or an array.
    penalty_factor : dict, optional
        By term, what its penalty is multiplied by; 0 leaves it free. Others have 1.
    standardize : bool, default True
        Whether the penalty is on the scale of each column's standard deviation, or in the data's units.
    seed : int, default 0
        What chooses the random folds.
    link : str or float, optional
        In place of the family's own.
    weights, offset, subset : str or array, optional
        As for `glm`.
    contrasts : str or dict, optional
        A coding for every factor or for some; `"treatment"` gives glmnet's. By default a penalised factor
        has a column for every level, so that the fit does not depend on a reference.
    na_action, by, env : optional
        As for `glm`.

    Returns
    -------
    PenalisedPath or GroupedPath
        The path or, with `by`, one for each group. Its `at` and `best` give fits.

    References
    ----------
    Zou and Hastie (2005). Regularization and variable selection via the elastic net. Journal of the Royal
    Statistical Society B 67, 301-320.

    Examples
    --------
    >>> from linmod import datasets, elastic_net
    >>> path = elastic_net("am ~ wt + hp + qsec", datasets.load("mtcars"), "binomial")
    >>> path.at(0.3).selected
    ['wt']
    """
    families.check_order("elastic_net", data)
    family = families.resolve(family, link)
    estimator = PenalisedEstimator(family, l1_ratio, None, penalty_factor, standardize)
    options = {"weights": weights, "offset": offset, "subset": subset, "contrasts": contrasts, "env": env}
    return fit_path(estimator, formula, data, lambdas, folds, seed, by, na_action=na_action, **options)


@overload
def lasso(
    formula: str,
    data: Any,
    family: FamilyChoice = ...,
    lambdas: Any = ...,
    folds: Any = ...,
    penalty_factor: Mapping[str, float] | None = ...,
    standardize: bool = ...,
    seed: int = ...,
    *,
    by: None = None,
    **options: Unpack[PathKeywords],
) -> PenalisedPath: ...
@overload
def lasso(
    formula: str,
    data: Any,
    family: FamilyChoice = ...,
    lambdas: Any = ...,
    folds: Any = ...,
    penalty_factor: Mapping[str, float] | None = ...,
    standardize: bool = ...,
    seed: int = ...,
    *,
    by: Keys,
    **options: Unpack[PathKeywords],
) -> GroupedPath: ...
@lists_keywords
def lasso(
    formula: str,
    data: Any,
    family: FamilyChoice = "gaussian",
    lambdas: Any = None,
    folds: Any = None,
    penalty_factor: Mapping[str, float] | None = None,
    standardize: bool = True,
    seed: int = 0,
    *,
    link: Link | None = None,
    weights: Any = None,
    offset: Any = None,
    subset: Any = None,
    contrasts: Contrasts | None = None,
    na_action: NaAction = "omit",
    by: Keys | None = None,
    env: Mapping[str, Any] | None = None,
) -> PenalisedPath | GroupedPath:
    """Fit the lasso, which sets some coefficients to zero: `elastic_net` with `l1_ratio=1`.

    Parameters
    ----------
    formula : str
        In R's notation, such as `"y ~ ."`.
    data : data frame or dict
        In memory or lazy, as for `lm`.
    family, lambdas, folds, penalty_factor, standardize, seed : optional
        As for `elastic_net`.
    link, weights, offset, subset, contrasts, na_action, by, env : optional
        As for `elastic_net`.

    Returns
    -------
    PenalisedPath or GroupedPath
        The path or, with `by`, one for each group. Its `at` and `best` give fits.

    References
    ----------
    Tibshirani (1996). Regression shrinkage and selection via the lasso. Journal of the Royal Statistical
    Society B 58, 267-288.

    Examples
    --------
    >>> from linmod import datasets, lasso
    >>> lasso("mpg ~ .", datasets.load("mtcars")).at(1.5).selected
    ['cyl', 'hp', 'wt']
    """
    families.check_order("lasso", data)
    family = families.resolve(family, link)
    estimator = PenalisedEstimator(family, 1.0, None, penalty_factor, standardize)
    options = {"weights": weights, "offset": offset, "subset": subset, "contrasts": contrasts, "env": env}
    return fit_path(estimator, formula, data, lambdas, folds, seed, by, na_action=na_action, **options)


@overload
def ridge(
    formula: str,
    data: Any,
    family: FamilyChoice = ...,
    lambdas: Any = ...,
    folds: Any = ...,
    penalty_factor: Mapping[str, float] | None = ...,
    standardize: bool = ...,
    seed: int = ...,
    *,
    by: None = None,
    **options: Unpack[PathKeywords],
) -> PenalisedPath: ...
@overload
def ridge(
    formula: str,
    data: Any,
    family: FamilyChoice = ...,
    lambdas: Any = ...,
    folds: Any = ...,
    penalty_factor: Mapping[str, float] | None = ...,
    standardize: bool = ...,
    seed: int = ...,
    *,
    by: Keys,
    **options: Unpack[PathKeywords],
) -> GroupedPath: ...
@lists_keywords
def ridge(
    formula: str,
    data: Any,
    family: FamilyChoice = "gaussian",
    lambdas: Any = None,
    folds: Any = None,
    penalty_factor: Mapping[str, float] | None = None,
    standardize: bool = True,
    seed: int = 0,
    *,
    link: Link | None = None,
    weights: Any = None,
    offset: Any = None,
    subset: Any = None,
    contrasts: Contrasts | None = None,
    na_action: NaAction = "omit",
    by: Keys | None = None,
    env: Mapping[str, Any] | None = None,
) -> PenalisedPath | GroupedPath:
    """Fit ridge regression, which shrinks every coefficient: `elastic_net` with `l1_ratio=0`.

    Parameters
    ----------
    formula : str
        In R's notation, such as `"y ~ ."`.
    data : data frame or dict
        In memory or lazy, as for `lm`.
    family, lambdas, folds, penalty_factor, standardize, seed : optional
        As for `elastic_net`.
    link, weights, offset, subset, contrasts, na_action, by, env : optional
        As for `elastic_net`.

    Returns
    -------
    PenalisedPath or GroupedPath
        The path or, with `by`, one for each group. Its `at` and `best` give fits.

    References
    ----------
    Hoerl and Kennard (1970). Ridge regression: biased estimation for nonorthogonal problems. Technometrics
    12, 55-67.

    Examples
    --------
    >>> from linmod import datasets, ridge
    >>> ridge("mpg ~ wt", datasets.load("mtcars")).at(1).coef.round(3).to_dict()
    {'(Intercept)': 28.688, 'wt': -2.672}
    """
    families.check_order("ridge", data)
    family = families.resolve(family, link)
    estimator = PenalisedEstimator(family, 0.0, None, penalty_factor, standardize)
    options = {"weights": weights, "offset": offset, "subset": subset, "contrasts": contrasts, "env": env}
    return fit_path(estimator, formula, data, lambdas, folds, seed, by, na_action=na_action, **options)
