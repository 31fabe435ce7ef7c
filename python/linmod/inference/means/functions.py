"""`emmeans` and `emtrends`: from their arguments to a grid of means or slopes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from linmod.errors import LinmodError, check_level, check_option, lists_keywords
from linmod.inference.arguments import HasMeans, column_name, means_model
from linmod.inference.means.differences import Means
from linmod.inference.means.marginal_means import MarginalMeans
from linmod.inference.means.reference_grid import (
    WEIGHTS,
    ReferenceGrid,
    Weighting,
    read_names,
    refuse_left_side,
)
from linmod.inference.means.scales import check_invertible
from linmod.model.fit import Fit
from linmod.model.mean import chosen_mean
from linmod.model.protocol import Model

if TYPE_CHECKING:
    from linmod.model.options import Clusters, CovarianceChoice


@lists_keywords
def emmeans(
    fit: Fit | HasMeans,
    term: str | Sequence[str],
    by: str | Sequence[str] | None = None,
    *,
    at: Mapping[str, Any] | None = None,
    weights: Weighting = "equal",
    type: Literal["link", "response"] = "link",
    mode: str | None = None,
    offset: float | None = None,
    level: float = 0.95,
    vcov: CovarianceChoice | None = None,
    cluster: Clusters = None,
) -> MarginalMeans:
    """The model's mean for each level of `term`, averaged over the other factors' levels.

    A mean that the data do not determine is NaN.

    Parameters
    ----------
    fit : Fit or report
        The fitted model, or the result of `aov` or `ez_anova`.
    term : str or list of str
        A predictor, several (`"a:b"` or a list), `"1"` for none, or `"a | b"` for `by="b"`.
    by : str or list of str, optional
        Predictors whose levels make separate families for comparisons.
    at : dict, optional
        Values for covariates, as in `{"x": [1, 2]}`, or some of a factor's levels. Other covariates are
        held at their means.
    weights : {"equal", "proportional", "outer", "cells"}
        For the levels that are averaged over: equal, or their frequencies in the data, which are joint,
        each factor's own, or those within the level of `term`.
    type : {"link", "response"}
        `"response"` undoes the link, and a logarithm, square root, reciprocal or `scale` of the response.
    mode : str, optional
        Which mean, where a model has several, such as `"prob"` or `"latent"`. Outcomes are one more
        predictor, under the response's name, which joins `by` unless it is named.
    offset : float, optional
        The model's whole offset; 0 gives rates per unit of exposure. By default the fit's `offset=` is
        held at its mean, and an `offset()` term is taken at its columns' means.
    level : float
        The confidence level.
    vcov : str or array, optional
        Another covariance than the fit's own, such as `"HC3"`, as in `Fit.vcov`.
    cluster : str, array or list, optional
        The clusters of a cluster-robust covariance, as in `Fit.vcov`.

    Returns
    -------
    MarginalMeans
        The means with their intervals, and methods that compare them.

    Notes
    -----
    A covariate that has only two values is treated as a factor. A factor that is nested in another is
    averaged over the levels that exist. A separated mean is its limit, which may be infinite, or NaN if it
    has none, with a `SeparationWarning`. It has no test, but counts in the family that is adjusted for, and
    shares a letter with every other. The report notes when a compared predictor interacts with one that is
    not shown.

    `type="response"` undoes `log`, `log2`, `log10`, `log1p`, `sqrt` or the reciprocal of the response or of
    the response plus a number, and `scale` of any of those. A reciprocal's interval that reaches 0 has no
    end.

    The report states the offset. A loaded or lazy fit has no rows to average, and needs it given. G clusters
    give G - 1 degrees of freedom; where the covariance gives each test its own, each mean and contrast has
    its own `df`.

    References
    ----------
    Searle, S. R., Speed, F. M. and Milliken, G. A. (1980). "Population marginal means in the linear
    model: an alternative to least squares means". *The American Statistician* 34, 216-221.

    Lenth, R. V. (2016). "Least-squares means: the R package lsmeans". *Journal of Statistical Software*
    69(1).

    Examples
    --------
    >>> from linmod import datasets, emmeans, lm
    >>> fit = lm("mpg ~ factor(cyl) + wt", datasets.load("mtcars"))
    >>> emmeans(fit, "cyl").table.round(2)
         estimate  std_error    df  lower  upper
    cyl
    4       23.68       1.04  28.0  21.54  25.81
    6       19.42       0.97  28.0  17.44  21.41
    8       17.61       0.90  28.0  15.76  19.46
    """
    model = means_model(fit, "emmeans")
    check_option("type", type, ("link", "response"))
    check_level(level)
    mode = chosen_mean(model, mode)[0] if type == "response" else mode
    grid, families = _grid(model, term, by, at, weights, mode, offset=offset)
    if type == "response" and grid.is_plain:
        check_invertible(model)
    return MarginalMeans(model, Means(grid, families, vcov, cluster), level, type == "response")


@lists_keywords
def emtrends(
    fit: Fit | HasMeans,
    term: str | Sequence[str],
    var: str,
    *,
    by: str | Sequence[str] | None = None,
    at: Mapping[str, Any] | None = None,
    weights: Weighting = "equal",
    mode: str | None = None,
    level: float = 0.95,
    vcov: CovarianceChoice | None = None,
    cluster: Clusters = None,
) -> MarginalMeans:
    """The slope of the linear predictor in a numeric predictor, for each level of `term`.

    Parameters
    ----------
    fit : Fit or report
        The fitted model, or the result of `aov` or `ez_anova`.
    term : str or list of str
        A predictor, several (`"a:b"` or a list), `"1"` for none, or `"a | b"` for `by="b"`.
    var : str
        The numeric column. A curve's slope is taken at its mean, or where `at` says.
    by : str or list of str, optional
        Predictors whose levels make separate families for comparisons.
    at : dict, optional
        Values for covariates, as in `{"x": [1, 2]}`, or some of a factor's levels. Other covariates are
        held at their means.
    weights : {"equal", "proportional", "outer", "cells"}
        For the levels that are averaged over: equal, or their frequencies in the data, which are joint,
        each factor's own, or those within the level of `term`.
    mode : str, optional
        Which mean's slope, where a model has several, as in `emmeans`.
    level : float
        The confidence level.
    vcov : str or array, optional
        Another covariance than the fit's own, such as `"HC3"`, as in `Fit.vcov`.
    cluster : str, array or list, optional
        The clusters of a cluster-robust covariance, as in `Fit.vcov`.

    Returns
    -------
    MarginalMeans
        The slopes with their intervals, and methods that compare them.

    References
    ----------
    Lenth, R. V. (2016). "Least-squares means: the R package lsmeans". *Journal of Statistical Software*
    69(1).

    Examples
    --------
    >>> from linmod import datasets, emtrends, lm
    >>> fit = lm("mpg ~ factor(cyl) * wt", datasets.load("mtcars"))
    >>> emtrends(fit, "cyl", "wt").table["estimate"].round(2).to_dict()
    {'4': -5.65, '6': -2.78, '8': -2.19}
    """
    model = means_model(fit, "emtrends")
    check_level(level)
    grid, families = _grid(model, term, by, at, weights, mode, column_name(var, "var"))
    return MarginalMeans(model, Means(grid, families, vcov, cluster), level, trend=var)


def _grid(
    model: Model,
    term: Any,
    by: Any,
    at: Any,
    weights: str,
    mode: str | None,
    trend: str | None = None,
    offset: float | None = None,
) -> tuple[ReferenceGrid, int]:
    """The grid of `term` and `by`, and how many predictors `by` names."""
    check_option("weights", weights, WEIGHTS)
    if (
        isinstance(term, str)
        and "|" in term
        and term not in (*model.spec.data_columns, *model.spec.variables)
    ):
        refuse_left_side(term)
        if by is not None:
            raise LinmodError(f"give by= or the part of {term!r} after '|', not both")
        term, by = (part.strip() for part in term.rsplit("|", 1))
    names, families = read_names(term, model.spec), read_names(by, model.spec)
    grid = ReferenceGrid(model, names + families, at, weights, trend, offset, mode)
    return grid, len(grid.shown) - len(names)
