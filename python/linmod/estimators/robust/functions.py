"""`rlm` and `rq`, and the members that only their results have."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, overload

import pandas as pd

from linmod.data.frames import is_lazy
from linmod.errors import LinmodError, lists_keywords
from linmod.estimators.robust.m_estimate import MAX_ITER, MEstimator, MModel
from linmod.estimators.robust.quantile import QuantileModel
from linmod.estimators.robust.several import GroupedRqFits, RqFits, estimator_for
from linmod.fitting import fit_formula
from linmod.grouped import GroupedFit
from linmod.model import labelling
from linmod.model.fit import Fit
from linmod.model.options import Array, Clusters, Contrasts, CovarianceChoice, FormulaOptions, Keys, NaAction

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from linmod.estimators.robust.summary import RlmSummary, RqSummary

PsiChoice: TypeAlias = Literal["huber", "bisquare"]


class RlmFit(Fit, kind="rlm"):
    """An M-estimate of a linear model, as `rlm` returns it.

    Examples
    --------
    >>> from linmod import datasets, rlm
    >>> fit = rlm("dist ~ speed", datasets.load("cars"))
    >>> round(fit.sigma, 2), int((fit.robust_weights < 0.5).sum())
    (13.28, 2)
    """

    model: MModel

    if TYPE_CHECKING:

        def summary(self, vcov: CovarianceChoice | None = None, cluster: Clusters = None) -> RlmSummary: ...

    @property
    def sigma(self) -> float:
        """The scale: the median absolute residual, over 0.6745."""
        return self.model.scale

    @property
    def robust_weights(self) -> pd.Series:
        """How much each row counts, from 1 down to 0 for the worst outliers: `w` in R's fit."""
        rows = self.model.rows("robust_weights")
        return labelling.series(*rows.label(self.model.robust_weights(rows)))

    @property
    def converged(self) -> bool:
        """Whether the iteration reached a root of the equations."""
        return self.model.converged

    @property
    def iterations(self) -> int:
        """The number of reweighted fits."""
        return self.model.outcome.iterations


class RqFit(Fit, kind="rq"):
    """The regression of one quantile, as `rq` returns it.

    Examples
    --------
    >>> from linmod import datasets, rq
    >>> fit = rq("dist ~ speed", datasets.load("cars"))
    >>> fit.tau, round(fit.objective, 1), fit.unique
    (0.5, 281.9, True)
    """

    model: QuantileModel

    if TYPE_CHECKING:

        def summary(self, vcov: CovarianceChoice | None = None, cluster: Clusters = None) -> RqSummary: ...

    @property
    def tau(self) -> float:
        """The quantile's level."""
        return self.model.tau

    @property
    def objective(self) -> float:
        """The least weighted sum of the check losses."""
        return self.model.outcome.objective

    @property
    def unique(self) -> bool:
        """Whether no other coefficients have that `objective`."""
        return self.model.outcome.unique

    @property
    def converged(self) -> bool:
        """Whether the minimum was proved."""
        return self.model.converged


def _check_in_memory(name: str, data: Any) -> None:
    if is_lazy(data):
        raise LinmodError(f"{name} ranks the residuals, so it needs the rows in memory; collect the data")


class RlmKeywords(FormulaOptions, total=False):
    """The keywords of `rlm`, `by` aside."""

    k: float | None
    max_iter: int


@overload
def rlm(
    formula: str, data: Any, psi: PsiChoice = ..., *, by: None = None, **options: Unpack[RlmKeywords]
) -> RlmFit: ...
@overload
def rlm(
    formula: str, data: Any, psi: PsiChoice = ..., *, by: Keys, **options: Unpack[RlmKeywords]
) -> GroupedFit[RlmFit]: ...
@lists_keywords
def rlm(
    formula: str,
    data: Any,
    psi: PsiChoice = "huber",
    *,
    k: float | None = None,
    max_iter: int = MAX_ITER,
    weights: Any = None,
    offset: Any = None,
    subset: Any = None,
    contrasts: Contrasts | None = None,
    na_action: NaAction = "omit",
    by: Keys | None = None,
    env: Mapping[str, Any] | None = None,
) -> RlmFit | GroupedFit[RlmFit]:
    """Fit a linear model that gives outliers in the response less weight, as R's `MASS::rlm` does.

    The coefficients solve `X.T @ psi(r / s) = 0`, for the residuals `r` and `s = median(abs(r)) / 0.6745`.
    The iteration starts from least squares, so outliers in the predictors can still capture the fit.

    Parameters
    ----------
    formula : str
        In R's notation, such as `"y ~ x + log(z) * group"`.
    data : data frame or dict
        A pandas or Polars frame, an Arrow table or stream, or a dict of arrays, in memory.
    psi : {"huber", "bisquare"}, default "huber"
        Huber's caps a residual's pull at `k` scales. Tukey's bisquare lets it fall to nothing there.
    k : float, optional
        By default 1.345 for Huber's and 4.685 for the bisquare: 95% efficient under normal errors.
    max_iter : int, default 1000
        The most steps to take.
    weights : str or array, optional
        Precisions, as a column's name or an array. A row of zero weight counts for nothing.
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
    RlmFit or GroupedFit
        The fit or, with `by`, one for each group.

    References
    ----------
    Huber (1981). Robust Statistics. Wiley.

    Venables and Ripley (2002). Modern Applied Statistics with S, 4th edition. Springer.

    Examples
    --------
    >>> from linmod import datasets, rlm
    >>> rlm("dist ~ speed", datasets.load("cars")).coef.round(2).to_dict()
    {'(Intercept)': -16.53, 'speed': 3.77}
    """
    _check_in_memory("rlm", data)
    return fit_formula(
        MEstimator(psi, k, max_iter),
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
def rq(
    formula: str, data: Any, tau: float = ..., *, by: None = None, **options: Unpack[FormulaOptions]
) -> RqFit: ...
@overload
def rq(
    formula: str,
    data: Any,
    tau: Sequence[float] | Array,
    *,
    by: None = None,
    **options: Unpack[FormulaOptions],
) -> RqFits: ...
@overload
def rq(
    formula: str, data: Any, tau: float = ..., *, by: Keys, **options: Unpack[FormulaOptions]
) -> GroupedFit[RqFit]: ...
@overload
def rq(
    formula: str, data: Any, tau: Sequence[float] | Array, *, by: Keys, **options: Unpack[FormulaOptions]
) -> GroupedRqFits: ...
@lists_keywords
def rq(
    formula: str,
    data: Any,
    tau: float | Sequence[float] | Array = 0.5,
    *,
    weights: Any = None,
    offset: Any = None,
    subset: Any = None,
    contrasts: Contrasts | None = None,
    na_action: NaAction = "omit",
    by: Keys | None = None,
    env: Mapping[str, Any] | None = None,
) -> RqFit | RqFits | GroupedFit[RqFit] | GroupedRqFits:
    """Fit a linear model for a quantile of the response, as R's `quantreg::rq` does.

    The coefficients are the exact minimum of `sum(weights * r * (tau - (r < 0)))`, for the residuals `r`.
    If others fit as well, a warning says so. The errors are quantreg's `nid`, which let the response's
    spread vary; `with_vcov("bootstrap")` gives the bootstrap's.

    Parameters
    ----------
    formula : str
        In R's notation, such as `"y ~ x + log(z) * group"`.
    data : data frame or dict
        A pandas or Polars frame, an Arrow table or stream, or a dict of arrays, in memory.
    tau : float or list of float, default 0.5
        The quantile's level, between 0 and 1, or several of them.
    weights : str or array, optional
        What each row's loss is multiplied by, as a column's name or an array.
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
    RqFit, RqFits, GroupedFit or GroupedRqFits
        The fit; or one for each quantile in a list of `tau`, for each group of `by`, or for each of both.

    References
    ----------
    Koenker (2005). Quantile Regression. Cambridge University Press.

    Portnoy and Koenker (1997). The Gaussian hare and the Laplacian tortoise. Statistical Science 12, 279-300.

    Examples
    --------
    >>> from linmod import datasets, rq
    >>> rq("dist ~ speed", datasets.load("cars")).coef.round(2).to_dict()
    {'(Intercept)': -11.6, 'speed': 3.4}
    """
    _check_in_memory("rq", data)
    return fit_formula(
        estimator_for(tau),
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
