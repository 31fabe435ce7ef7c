"""`multinom` and `ordinal`, and the members that only their results have."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, overload

from linmod.errors import lists_keywords
from linmod.estimators.categorical.cumulative import OrdinalEstimator, OrdinalModel
from linmod.estimators.categorical.multinomial import MultinomEstimator, MultinomModel
from linmod.estimators.joint_results import JointFit, JointResults
from linmod.fitting import fit_formula
from linmod.grouped import GroupedFit
from linmod.model.options import Clusters, Contrasts, CovarianceChoice, FormulaOptions, Keys, NaAction

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from linmod.estimators.categorical.summary import MultinomSummary, OrdinalSummary
    from linmod.inference.anova.table import AnovaTable

OrdinalLink: TypeAlias = Literal["logit", "probit", "cloglog"]


class MultinomFit(JointFit, kind="multinom"):
    """A multinomial logit, as `multinom` returns it.

    Examples
    --------
    >>> from linmod import datasets, multinom
    >>> fit = multinom("gear ~ mpg", datasets.load("mtcars"))
    >>> fit.classes, fit.baseline
    (['3', '4', '5'], '3')
    """

    model: MultinomModel

    if TYPE_CHECKING:

        def summary(
            self, vcov: CovarianceChoice | None = None, cluster: Clusters = None
        ) -> MultinomSummary: ...

    @property
    def classes(self) -> list[str]:
        """The response's classes."""
        return list(self.model.spec.outcomes)

    @property
    def baseline(self) -> str:
        """The class that the others are compared with."""
        return self.classes[self.model.estimator.place(self.model.spec)]


class OrdinalFit(JointFit, kind="ordinal"):
    """A cumulative link model, as `ordinal` returns it.

    Examples
    --------
    >>> from linmod import datasets, ordinal
    >>> ordinal("gear ~ mpg", datasets.load("mtcars")).classes
    ['3', '4', '5']
    """

    model: OrdinalModel

    if TYPE_CHECKING:

        def summary(
            self, vcov: CovarianceChoice | None = None, cluster: Clusters = None
        ) -> OrdinalSummary: ...

    @property
    def classes(self) -> list[str]:
        """The response's classes, from the lowest."""
        return list(self.model.spec.outcomes)

    def proportional_odds(self) -> AnovaTable:
        """Test that the slopes are the same at every threshold, as `nominal_test` of R's ordinal does.

        Returns
        -------
        AnovaTable
            Likelihood-ratio tests against slopes that differ: those of each term with its margins, and in the
            last row, `<all>`, those of every term. A small p-value speaks for `multinom`.

        References
        ----------
        Peterson and Harrell (1990). Partial proportional odds models for ordinal response variables. Applied
        Statistics 39, 205-217.

        Examples
        --------
        >>> from linmod import datasets, ordinal
        >>> fit = ordinal("gear ~ mpg", datasets.load("mtcars"))
        >>> fit.proportional_odds().table.index.tolist()
        ['<none>', 'mpg', '<all>']
        """
        from linmod.estimators.categorical.proportional_odds import proportional_odds

        return proportional_odds(self.model)


class GroupedMultinomFit(JointResults, GroupedFit[MultinomFit], kind="multinom"):
    """A fit from `multinom` for each group."""


class GroupedOrdinalFit(JointResults, GroupedFit[OrdinalFit], kind="ordinal"):
    """A fit from `ordinal` for each group."""


@overload
def multinom(
    formula: str, data: Any, *, baseline: Any = ..., by: None = None, **options: Unpack[FormulaOptions]
) -> MultinomFit: ...
@overload
def multinom(
    formula: str, data: Any, *, baseline: Any = ..., by: Keys, **options: Unpack[FormulaOptions]
) -> GroupedFit[MultinomFit]: ...
@lists_keywords
def multinom(
    formula: str,
    data: Any,
    *,
    baseline: Any = None,
    weights: Any = None,
    offset: Any = None,
    subset: Any = None,
    contrasts: Contrasts | None = None,
    na_action: NaAction = "omit",
    by: Keys | None = None,
    env: Mapping[str, Any] | None = None,
) -> MultinomFit | GroupedFit[MultinomFit]:
    """Fit a multinomial logit to unordered classes by maximum likelihood, as R's `nnet::multinom` does.

    The log odds of each class against the baseline is `X @ coef`, with coefficients of its own. They are
    named `class:term`.

    Parameters
    ----------
    formula : str
        The response is text, a category or numbers that stand for classes, or else a column of counts for
        each class, as in `"cbind(a, b, c) ~ x"`.
    data : data frame or dict
        As for `glm`, so it may be lazy or a Dask frame.
    baseline : str or number, optional
        The class that the others are compared with. By default, the first.
    weights : str or array, optional
        How many cases each row stands for.
    offset : str or array, optional
        An error, since one value cannot say which classes it favours.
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
    MultinomFit or GroupedFit
        The fit or, with `by`, one for each group.

    References
    ----------
    Agresti (2013). Categorical Data Analysis, 3rd edition. Wiley.

    Examples
    --------
    >>> from linmod import datasets, multinom
    >>> multinom("gear ~ mpg", datasets.load("mtcars")).coef.index.tolist()
    ['4:(Intercept)', '4:mpg', '5:(Intercept)', '5:mpg']
    """
    return fit_formula(
        MultinomEstimator(baseline),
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


@overload
def ordinal(
    formula: str, data: Any, link: OrdinalLink = ..., *, by: None = None, **options: Unpack[FormulaOptions]
) -> OrdinalFit: ...
@overload
def ordinal(
    formula: str, data: Any, link: OrdinalLink = ..., *, by: Keys, **options: Unpack[FormulaOptions]
) -> GroupedFit[OrdinalFit]: ...
@lists_keywords
def ordinal(
    formula: str,
    data: Any,
    link: OrdinalLink = "logit",
    *,
    weights: Any = None,
    offset: Any = None,
    subset: Any = None,
    contrasts: Contrasts | None = None,
    na_action: NaAction = "omit",
    by: Keys | None = None,
    env: Mapping[str, Any] | None = None,
) -> OrdinalFit | GroupedFit[OrdinalFit]:
    """Fit a cumulative link model to ordered classes by maximum likelihood, as R's `ordinal::clm` does.

    The link of `P(y <= j)` is `threshold_j - X @ slopes`, so a positive slope favours the higher classes. The
    coefficients are the thresholds, named `low|high`, and then the slopes.

    Parameters
    ----------
    formula : str
        The response is numbers, an ordered category or a Polars `Enum`. Text needs its order, as in
        `"ordered(y, levels=c('low', 'high')) ~ x"`. The thresholds take the place of the intercept.
    data : data frame or dict
        As for `glm`, so it may be lazy or a Dask frame.
    link : {"logit", "probit", "cloglog"}, default "logit"
        The first gives proportional odds, and the last proportional hazards.
    weights : str or array, optional
        How many cases each row stands for.
    offset : str or array, optional
        Added to `X @ slopes`.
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
    OrdinalFit or GroupedFit
        The fit or, with `by`, one for each group.

    References
    ----------
    McCullagh (1980). Regression models for ordinal data. Journal of the Royal Statistical Society B 42,
    109-142.

    Examples
    --------
    >>> from linmod import datasets, ordinal
    >>> ordinal("gear ~ mpg", datasets.load("mtcars")).coef.index.tolist()
    ['3|4', '4|5', 'mpg']
    """
    return fit_formula(
        OrdinalEstimator(link),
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
