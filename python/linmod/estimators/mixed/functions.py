"""`lmer` and `glmer`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, overload

from linmod import families
from linmod.data.frames import is_lazy
from linmod.errors import LinmodError, lists_keywords
from linmod.estimators.mixed.estimator import MixedEstimator
from linmod.estimators.mixed.fit import GlmerFit, LmerFit
from linmod.estimators.mixed.generalised import GlmerEstimator
from linmod.estimators.mixed.linear import LmerEstimator
from linmod.families import FamilyChoice, Link
from linmod.fitting import fit_formula
from linmod.formula import parse
from linmod.grouped import GroupedFit
from linmod.model.options import Contrasts, FormulaOptions, Keys, NaAction

if TYPE_CHECKING:
    from collections.abc import Mapping

    from typing_extensions import Unpack

DfMethod = Literal["satterthwaite", "kenward-roger"]


def _fit(estimator: MixedEstimator, formula: str, data: Any, by: Keys | None, **options: Any) -> Any:
    parsed = parse(formula, random=True)
    estimator.check_formula(parsed)
    return fit_formula(estimator, parsed, data, by, **options)


@overload
def lmer(
    formula: str,
    data: Any,
    reml: bool = ...,
    df: DfMethod = ...,
    *,
    by: None = None,
    **options: Unpack[FormulaOptions],
) -> LmerFit: ...
@overload
def lmer(
    formula: str,
    data: Any,
    reml: bool = ...,
    df: DfMethod = ...,
    *,
    by: Keys,
    **options: Unpack[FormulaOptions],
) -> GroupedFit[LmerFit]: ...
@lists_keywords
def lmer(
    formula: str,
    data: Any,
    reml: bool = True,
    df: DfMethod = "satterthwaite",
    *,
    weights: Any = None,
    offset: Any = None,
    subset: Any = None,
    contrasts: Contrasts | None = None,
    na_action: NaAction = "omit",
    by: Keys | None = None,
    env: Mapping[str, Any] | None = None,
) -> LmerFit | GroupedFit[LmerFit]:
    """Fit a linear mixed model, as `lmer` does in R's lme4 and lmerTest.

    The response is `X @ coef`, plus normal effects that are drawn for each group, plus normal errors. Use it
    where rows are not independent: repeated measures, split plots and nested samples.

    Parameters
    ----------
    formula : str
        With at least one random term. `(1 | g)` gives each level of `g` an intercept, `(x | g)` a slope too,
        and `(x || g)` makes the two uncorrelated. `(1 | a / b)` is for `b` nested in `a`.
    data : data frame or dict
        A pandas or Polars frame, an Arrow table or stream, or a dict of arrays. Beyond memory: a Polars
        LazyFrame, a PyArrow dataset or a Dask frame.
    reml : bool, default True
        Whether to maximise the restricted likelihood, whose variances allow for the estimated fixed effects.
    df : {"satterthwaite", "kenward-roger"}, default "satterthwaite"
        How every test and interval finds its degrees of freedom. The second needs REML, and also corrects
        the standard errors, which matters with few and unbalanced groups.
    weights : str or array, optional
        The errors' precisions, as a column's name or an array. A row of zero weight counts for nothing.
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
    LmerFit or GroupedFit
        The fit or, with `by`, one for each group.

    References
    ----------
    Bates, Mächler, Bolker and Walker (2015). Fitting linear mixed-effects models using lme4. Journal of
    Statistical Software 67(1).

    Kuznetsova, Brockhoff and Christensen (2017). lmerTest package: tests in linear mixed effects models.
    Journal of Statistical Software 82(13).

    Kenward and Roger (1997). Small sample inference for fixed effects from restricted maximum likelihood.
    Biometrics 53, 983-997.

    Examples
    --------
    >>> from linmod import datasets, lmer
    >>> fit = lmer("Reaction ~ Days + (Days | Subject)", datasets.load("sleepstudy"))
    >>> fit.coef.round(2).to_dict()
    {'(Intercept)': 251.41, 'Days': 10.47}
    """
    return _fit(
        LmerEstimator(reml, df),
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
def glmer(
    formula: str,
    data: Any,
    family: FamilyChoice,
    *,
    link: Link | None = ...,
    nagq: int = ...,
    by: None = None,
    **options: Unpack[FormulaOptions],
) -> GlmerFit: ...
@overload
def glmer(
    formula: str,
    data: Any,
    family: FamilyChoice,
    *,
    link: Link | None = ...,
    nagq: int = ...,
    by: Keys,
    **options: Unpack[FormulaOptions],
) -> GroupedFit[GlmerFit]: ...
@lists_keywords
def glmer(
    formula: str,
    data: Any,
    family: FamilyChoice,
    *,
    link: Link | None = None,
    nagq: int = 1,
    weights: Any = None,
    offset: Any = None,
    subset: Any = None,
    contrasts: Contrasts | None = None,
    na_action: NaAction = "omit",
    by: Keys | None = None,
    env: Mapping[str, Any] | None = None,
) -> GlmerFit | GroupedFit[GlmerFit]:
    """Fit a generalised linear mixed model, as `glmer` does in R's lme4.

    It is a GLM whose linear predictor also has normal effects that are drawn for each group. The fixed
    effects are therefore those within a group, and their tests are Wald's z tests.

    Parameters
    ----------
    formula : str
        With at least one random term, as in `lmer`. A binomial response is as in `glm`.
    data : data frame or dict
        A pandas or Polars frame, an Arrow table, or a dict of arrays.
    family : str or Family
        `"binomial"`, `"poisson"`, `"negative_binomial"` or `"gamma"`, or one of those from `linmod.families`.
    link : str or float, optional
        In place of the family's usual link.
    nagq : int, default 1
        The number of nodes, up to 100, with which the effects are integrated out. One is Laplace's
        approximation. More are more accurate, and need a model with a single effect, such as `(1 | g)`.
    weights : str or array, optional
        Prior weights or, for a proportion, the numbers of trials.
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
    GlmerFit or GroupedFit
        The fit or, with `by`, one for each group.

    References
    ----------
    Bates, Mächler, Bolker and Walker (2015). Fitting linear mixed-effects models using lme4. Journal of
    Statistical Software 67(1).

    Liu and Pierce (1994). A note on Gauss-Hermite quadrature. Biometrika 81, 624-629.

    Examples
    --------
    >>> from linmod import datasets, glmer
    >>> cbpp = datasets.load("cbpp")
    >>> fit = glmer("cbind(incidence, size - incidence) ~ period + (1 | herd)", cbpp, "binomial")
    >>> fit.coef.round(2).tolist()
    [-1.4, -0.99, -1.13, -1.58]
    """
    families.check_order("glmer", data)
    if is_lazy(data):
        raise LinmodError(
            "glmer goes through the rows hundreds of times, so it needs them in memory and cannot take "
            f"lazy data (this {type(data).__name__}); collect the columns that it uses first"
        )
    return _fit(
        GlmerEstimator(families.resolve(family, link), nagq),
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
