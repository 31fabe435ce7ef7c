"""`zero_inflated` and `hurdle`, and the members that only their results have."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, overload

from linmod import families
from linmod.errors import lists_keywords
from linmod.estimators.counts.estimator import HurdleEstimator, ZeroInflatedEstimator, split_parts
from linmod.estimators.counts.model import CountModel
from linmod.estimators.joint_results import JointFit, JointResults
from linmod.families import Family
from linmod.fitting import fit_formula
from linmod.grouped import GroupedFit
from linmod.model.options import Clusters, Contrasts, CovarianceChoice, FormulaOptions, Keys, NaAction

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

    from linmod.estimators.counts.summary import CountSummary

CountFamily: TypeAlias = Literal["poisson", "negative_binomial", "negbin"] | Family


class CountFit(JointFit):
    """A model of counts whose zeros have a part of their own."""

    model: CountModel

    if TYPE_CHECKING:

        def summary(self, vcov: CovarianceChoice | None = None, cluster: Clusters = None) -> CountSummary: ...

    def update(
        self, formula: str = ". ~ .", data: Any = None, *, quiet: bool = False, **changes: Any
    ) -> Self:
        count, zero = split_parts(formula, changes.get("zero", "~ 1"))
        return super().update(
            count, data, quiet=quiet, **changes | ({} if count == formula else {"zero": zero})
        )

    @property
    def theta(self) -> float | None:
        """The negative binomial's theta, which is infinite without overdispersion; None for the Poisson."""
        return self.model.theta if self.model.estimator.dispersed else None

    @property
    def theta_se(self) -> float | None:
        """Its classical standard error."""
        return self.model.theta * self.model.log_theta_se() if self.model.estimator.dispersed else None


class ZeroInflatedFit(CountFit, kind="zero_inflated"):
    """A zero-inflated model, as `zero_inflated` returns it.

    Examples
    --------
    >>> from linmod import datasets, zero_inflated
    >>> zero_inflated("incidence ~ log(size)", datasets.load("cbpp")).converged
    True
    """


class GroupedZeroInflatedFit(JointResults, GroupedFit[ZeroInflatedFit], kind="zero_inflated"):
    """A fit from `zero_inflated` for each group."""


class HurdleFit(CountFit, kind="hurdle"):
    """A hurdle model, as `hurdle` returns it.

    Examples
    --------
    >>> from linmod import datasets, hurdle
    >>> hurdle("incidence ~ log(size)", datasets.load("cbpp")).converged
    True
    """


class GroupedHurdleFit(JointResults, GroupedFit[HurdleFit], kind="hurdle"):
    """A fit from `hurdle` for each group."""


@overload
def zero_inflated(
    formula: str,
    data: Any,
    family: CountFamily = ...,
    zero: str = ...,
    *,
    by: None = None,
    **options: Unpack[FormulaOptions],
) -> ZeroInflatedFit: ...
@overload
def zero_inflated(
    formula: str,
    data: Any,
    family: CountFamily = ...,
    zero: str = ...,
    *,
    by: Keys,
    **options: Unpack[FormulaOptions],
) -> GroupedFit[ZeroInflatedFit]: ...
@lists_keywords
def zero_inflated(
    formula: str,
    data: Any,
    family: CountFamily = "poisson",
    zero: str = "~ 1",
    *,
    weights: Any = None,
    offset: Any = None,
    subset: Any = None,
    contrasts: Contrasts | None = None,
    na_action: NaAction = "omit",
    by: Keys | None = None,
    env: Mapping[str, Any] | None = None,
) -> ZeroInflatedFit | GroupedFit[ZeroInflatedFit]:
    """Fit counts with extra zeros by maximum likelihood, as R's `pscl::zeroinfl` does.

    A row is an extra zero with some probability, and otherwise a count that may be zero too. The `count_`
    coefficients give the log of that count's mean, and the `zero_` ones the log odds of an extra zero.

    Parameters
    ----------
    formula : str
        The counts, and the count part's terms. `"y ~ x | z"` is short for `"y ~ x"` with `zero="~ z"`.
    data : data frame or dict
        As for `glm`, so it may be lazy or a Dask frame.
    family : {"poisson", "negative_binomial"}, default "poisson"
        The count part's distribution. A negative binomial's theta is estimated.
    zero : str, default "~ 1"
        The terms for the log odds of an extra zero.
    weights : str or array, optional
        How many cases each row stands for.
    offset : str or array, optional
        Added to the count part's log mean. The zero part takes an `offset()` in its formula.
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
    ZeroInflatedFit or GroupedFit
        The fit or, with `by`, one for each group.

    References
    ----------
    Lambert (1992). Zero-inflated Poisson regression, with an application to defects in manufacturing.
    Technometrics 34, 1-14.

    Zeileis, Kleiber and Jackman (2008). Regression models for count data in R. Journal of Statistical
    Software 27(8).

    Examples
    --------
    >>> from linmod import datasets, zero_inflated
    >>> zero_inflated("incidence ~ log(size)", datasets.load("cbpp")).coef.index.tolist()
    ['count_(Intercept)', 'count_log(size)', 'zero_(Intercept)']
    """
    families.check_order("zero_inflated", data)
    formula, zero = split_parts(formula, zero)
    return fit_formula(
        ZeroInflatedEstimator(family, zero),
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
def hurdle(
    formula: str,
    data: Any,
    family: CountFamily = ...,
    zero: str = ...,
    *,
    by: None = None,
    **options: Unpack[FormulaOptions],
) -> HurdleFit: ...
@overload
def hurdle(
    formula: str,
    data: Any,
    family: CountFamily = ...,
    zero: str = ...,
    *,
    by: Keys,
    **options: Unpack[FormulaOptions],
) -> GroupedFit[HurdleFit]: ...
@lists_keywords
def hurdle(
    formula: str,
    data: Any,
    family: CountFamily = "poisson",
    zero: str = "~ 1",
    *,
    weights: Any = None,
    offset: Any = None,
    subset: Any = None,
    contrasts: Contrasts | None = None,
    na_action: NaAction = "omit",
    by: Keys | None = None,
    env: Mapping[str, Any] | None = None,
) -> HurdleFit | GroupedFit[HurdleFit]:
    """Fit whether a count is zero and, if not, its size, by maximum likelihood, as R's `pscl::hurdle` does.

    The `zero_` coefficients give the log odds of a positive count. The `count_` ones give the log mean of a
    distribution that, without its zeros, is that of the positive counts.

    Parameters
    ----------
    formula : str
        The counts, and the count part's terms. `"y ~ x | z"` is short for `"y ~ x"` with `zero="~ z"`.
    data : data frame or dict
        As for `glm`, so it may be lazy or a Dask frame.
    family : {"poisson", "negative_binomial"}, default "poisson"
        The count part's distribution. A negative binomial's theta is estimated.
    zero : str, default "~ 1"
        The terms for the log odds of a positive count.
    weights : str or array, optional
        How many cases each row stands for.
    offset : str or array, optional
        Added to the count part's log mean. The zero part takes an `offset()` in its formula.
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
    HurdleFit or GroupedFit
        The fit or, with `by`, one for each group.

    References
    ----------
    Mullahy (1986). Specification and testing of some modified count data models. Journal of Econometrics 33,
    341-365.

    Zeileis, Kleiber and Jackman (2008). Regression models for count data in R. Journal of Statistical
    Software 27(8).

    Examples
    --------
    >>> from linmod import datasets, hurdle
    >>> hurdle("incidence ~ log(size)", datasets.load("cbpp")).coef.index.tolist()
    ['count_(Intercept)', 'count_log(size)', 'zero_(Intercept)']
    """
    families.check_order("hurdle", data)
    formula, zero = split_parts(formula, zero)
    return fit_formula(
        HurdleEstimator(family, zero),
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
