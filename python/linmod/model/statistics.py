"""The statistics of a fit as formulas, which take one fit's numbers or arrays of many fits'."""

from __future__ import annotations

import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from linmod import _native

_PER_THREAD = 4000


def _where_positive(test: Any, value: Any) -> Any:
    return np.where(test > 0, value, np.nan)


def _threaded(function: np.ufunc, df: Any, values: Any) -> Any:
    """`function(df, values)`, shared among threads where there are enough values; ufuncs release the GIL."""
    if values.size < 2 * _PER_THREAD or (threads := min(_native.threads(), values.size // _PER_THREAD)) < 2:
        return function(df, values)
    pieces = (np.array_split(array.ravel(), threads) for array in np.broadcast_arrays(df, values))
    with ThreadPoolExecutor(threads) as pool:
        return np.concatenate(list(pool.map(function, *pieces))).reshape(values.shape)


def _is_normal(df: Any) -> bool:
    return df is None or (isinstance(df, float) and df == math.inf)


def wald_test(estimate: Any, std_error: Any, df: Any) -> tuple[Any, Any]:
    """The statistic and two-sided p-value: t with `df`, or z if that is infinite. NaN if the error is 0."""
    from scipy import special

    with np.errstate(all="ignore"):
        statistic = _where_positive(std_error, estimate / std_error)
    below = -np.abs(statistic)
    return statistic, 2 * (special.ndtr(below) if _is_normal(df) else _threaded(special.stdtr, df, below))


def critical_value(level: float, df: Any) -> Any:
    """The multiple of a standard error in a two-sided interval: t with `df`, or z if that is infinite."""
    from scipy import special

    return -(special.ndtri((1 - level) / 2) if _is_normal(df) else special.stdtrit(df, (1 - level) / 2))


def exponentiated(columns: dict[str, Any]) -> dict[str, Any]:
    """The columns of `tidy` with the estimates and bounds as ratios."""
    with np.errstate(over="ignore"):
        ratios = {name: np.exp(columns[name]) for name in ("estimate", "lower", "upper") if name in columns}
    return columns | ratios


def f_test(statistic: Any, df: Any, df_residual: Any) -> Any:
    """The upper tail of the F distribution."""
    from scipy import special

    return special.fdtrc(df, df_residual, statistic)


def criteria(loglik: Any, parameters: Any, nobs: Any) -> dict[str, Any]:
    """The log-likelihood with AIC and BIC."""
    bic = np.log(np.maximum(nobs, 1)) * parameters - 2 * loglik  # a group may have no rows
    return {"loglik": loglik, "aic": 2 * (parameters - loglik), "bic": bic}


def linear(
    residual: Any, explained: Any, log_weights: Any, nobs: Any, rank: Any, intercept: bool
) -> dict[str, Any]:
    """A linear model's `glance`, from the roots of its sums of squares, which cannot overflow."""
    residual, df, df_residual = np.asarray(residual), rank - intercept * (rank > 0), nobs - rank
    with np.errstate(all="ignore"):
        total = np.hypot(residual, explained)
        statistic = _where_positive(
            residual * df * df_residual, (explained / residual) ** 2 * df_residual / df
        )
        spread = np.log(np.divide(2 * np.pi, nobs)) + 2 * np.log(residual) + 1
        return {
            "r_squared": (explained / total) ** 2,
            "adj_r_squared": _where_positive(
                df_residual, 1 - (residual / total) ** 2 * (nobs - intercept) / df_residual
            ),
            "sigma": _where_positive(df_residual, residual / np.sqrt(df_residual)),
            "statistic": statistic,
            "p_value": f_test(statistic, df, df_residual),
            "df": df,
            **criteria(_where_positive(residual, (log_weights - nobs * spread) / 2), rank + 1, nobs),
            "deviance": residual**2,
            "df_residual": df_residual,
            "nobs": nobs,
        }


def generalised(outcome: Any, family: Any, nobs: Any, rank: Any, intercept: bool) -> dict[str, Any]:
    """A GLM's `glance`; `outcome` has the fields of a `GlmOutcome`."""
    df_residual = nobs - rank
    # With a dispersion to estimate, a perfect fit's likelihood has no maximum.
    loglik = np.where(family.has_likelihood & (outcome.loglik != np.inf), outcome.loglik, np.nan)
    with np.errstate(all="ignore"):
        estimated = _where_positive(df_residual, np.divide(outcome.pearson, df_residual))
        return {
            "null_deviance": outcome.null_deviance,
            "df_null": nobs - intercept * (nobs > 0),
            **criteria(loglik, rank + family.extra_parameters, nobs),
            "deviance": outcome.deviance,
            "df_residual": df_residual,
            "dispersion": estimated
            if family.dispersion is None
            else np.full_like(estimated, family.dispersion),
            "nobs": nobs,
        }
