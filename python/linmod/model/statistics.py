"""The statistics of a fit as formulas, which take one fit's numbers or arrays of many fits'."""

from __future__ import annotations

import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from linmod import _native

_PER_THREAD = 4000


def where_positive(test: Any, value: Any) -> Any:
    """`value` where `test` is positive, and NaN elsewhere."""
    return np.where(test > 0, value, np.nan)


def dot(a: Any, b: Any) -> float:
    """That of two columns. On long ones BLAS would leave threads spinning, and so slow the engine's."""
    return float(np.vdot(a, b)) if len(a) < _PER_THREAD else _native.dot(a, b)


def largest(values: Any) -> float:
    """The greatest size in a column of floats; infinity unless all are finite."""
    low, high, finite = _native.extent(values)
    return max(high, -low, 0.0) if finite else math.inf


def _threaded(function: np.ufunc, *arguments: Any) -> Any:
    """A ufunc, which releases the GIL, shared among threads where its last argument has enough values."""
    size = arguments[-1].size if isinstance(arguments[-1], np.ndarray) else 1
    if size < 2 * _PER_THREAD or (threads := min(_native.threads(), size // _PER_THREAD)) < 2:
        return function(*arguments)
    arrays = np.broadcast_arrays(*arguments)
    flat, found = [array.ravel() for array in arrays], np.empty(arrays[0].size)
    # Each thread takes the next piece, since values differ in cost and cores in speed.
    step = max(_PER_THREAD // 2, len(found) // (64 * threads))
    starts = iter(range(0, len(found), step))

    def work() -> None:
        try:
            for start in starts:
                function(*(array[start : start + step] for array in flat), out=found[start : start + step])
        finally:
            list(starts)  # after Ctrl-C, the other threads find nothing left

    with ThreadPoolExecutor(threads - 1) as pool:
        futures = [pool.submit(work) for _ in range(threads - 1)]
        work()
        for future in futures:
            future.result()
    return found.reshape(arrays[0].shape)


def is_normal(df: Any) -> bool:
    """Whether tests on these degrees of freedom are z tests."""
    return isinstance(df, float) and df == math.inf


def wald_test(estimate: Any, std_error: Any, df: Any) -> tuple[Any, Any]:
    """The statistic and two-sided p-value: t with `df`, or z if that is infinite. NaN if the error is 0."""
    from scipy import special

    with np.errstate(all="ignore"):
        statistic = where_positive(std_error, estimate / std_error)
    below = -np.abs(statistic)
    return statistic, 2 * (special.ndtr(below) if is_normal(df) else _threaded(special.stdtr, df, below))


def critical_value(level: float, df: Any) -> Any:
    """The multiple of a standard error in a two-sided interval: t with `df`, or z if that is infinite."""
    from scipy import special

    return -(special.ndtri((1 - level) / 2) if is_normal(df) else special.stdtrit(df, (1 - level) / 2))


def exponentiated(columns: dict[str, Any]) -> dict[str, Any]:
    """The columns of `tidy` with the estimates and bounds as ratios."""
    with np.errstate(over="ignore"):
        ratios = {name: np.exp(columns[name]) for name in ("estimate", "lower", "upper") if name in columns}
    return columns | ratios


def f_test(statistic: Any, df: Any, df_residual: Any) -> Any:
    """The upper tail of the F distribution."""
    from scipy import special

    return _threaded(special.fdtrc, df, df_residual, statistic)


def criteria(loglik: Any, parameters: Any, nobs: Any) -> dict[str, Any]:
    """The log-likelihood with AIC and BIC."""
    bic = np.log(np.maximum(nobs, 1)) * parameters - 2 * loglik  # a group may have no rows
    return {"loglik": loglik, "aic": 2 * (parameters - loglik), "bic": bic}


def quartiles(values: Any) -> Any:
    """R's type 7 quantiles. NumPy's vectorised sort beats its selection of several ranks."""
    ordered, found, last = np.sort(values), [], len(values) - 1
    for k in range(5):
        place, quarters = divmod(k * last, 4)
        below = ordered.item(place)
        found.append(below + quarters / 4 * (ordered.item(place + 1) - below) if quarters else below)
    return np.array(found)
