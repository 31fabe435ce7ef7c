"""The four fitting functions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from linmod import families
from linmod.design import build, from_arrays, is_lazy
from linmod.design.observations import InMemory, Observations
from linmod.errors import lists_keywords
from linmod.estimators.glm.model import MAX_ITER, GlmFit, Settings, fit_generalised
from linmod.estimators.linear.model import LinearFit, fit_linear
from linmod.families import Family
from linmod.grouped.fit import fit_groups
from linmod.grouped.keys import key_names


def _observe(formula: str, data: Any, **options: Any) -> Observations:
    if is_lazy(data):
        from linmod.design.lazy import observe

        return observe(formula, data, **options)
    return InMemory(build(formula, data, **options))


@lists_keywords
def lm(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    offset: Any = None,
    subset: Any = None,
    contrasts: Any = None,
    na_action: str = "omit",
    by: str | Sequence[str] | None = None,
    env: Mapping[str, Any] | None = None,
) -> Any:
    """Fit a linear model by least squares, as R's `lm`; the result is a `LinearFit`.

    `data` is a pandas or Polars frame, an Arrow table or a dict of arrays; or, beyond memory, a Polars
    LazyFrame, a PyArrow dataset or a Dask frame. `weights`, `offset` and `subset` are each a column's name or
    an array. `contrasts` is a name such as `"sum"`, or a dict from factors to names or matrices. `na_action`
    is `"omit"`, `"exclude"` (row-wise results keep a NaN for each dropped row) or `"fail"`. `by` names key
    columns, to fit each group on its own and return a `GroupedFit`. `env` holds the other names that the
    formula may use.
    """
    options = {
        "weights": weights,
        "offset": offset,
        "subset": subset,
        "contrasts": contrasts,
        "na_action": na_action,
        "env": env,
    }
    if by is not None:
        return fit_groups(build(formula, data, by=key_names(by), **options))
    return fit_linear(_observe(formula, data, **options)).announced()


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
    settings = Settings(families.resolve(family, link), firth, max_iter)
    options = {
        "weights": weights,
        "offset": offset,
        "subset": subset,
        "contrasts": contrasts,
        "na_action": na_action,
        "env": env,
        "binomial": settings.family.is_binomial,
    }
    if by is not None:
        return fit_groups(build(formula, data, by=key_names(by), **options), settings, start)
    return fit_generalised(_observe(formula, data, **options), settings, start).announced()


@lists_keywords
def lm_fit(
    X: Any, y: Any, *, weights: Any = None, offset: Any = None, names: Sequence[str] | None = None
) -> LinearFit:
    """`lm` on a model matrix that is used as given; a first column of ones is the intercept."""
    return fit_linear(InMemory(from_arrays(X, y, weights=weights, offset=offset, names=names))).announced()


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
) -> GlmFit:
    """`glm` on a model matrix that is used as given; a first column of ones is the intercept."""
    settings = Settings(families.resolve(family, link), firth, max_iter)
    frame = from_arrays(
        X, y, weights=weights, offset=offset, names=names, binomial=settings.family.is_binomial
    )
    return fit_generalised(InMemory(frame), settings, start).announced()
