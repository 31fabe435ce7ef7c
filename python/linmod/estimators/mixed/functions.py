"""`lmer` and `glmer`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, overload

from linmod import families
from linmod.errors import lists_keywords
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
    """Fit a linear mixed model, as `lmer` does in R's lme4 and lmerTest."""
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
    """Fit a generalised linear mixed model, as `glmer` does in R's lme4."""
    families.check_order("glmer", data)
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
