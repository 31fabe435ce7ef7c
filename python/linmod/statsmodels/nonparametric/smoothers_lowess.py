"""Cleveland's robust locally linear smoother."""

from __future__ import annotations

import numbers
from typing import TYPE_CHECKING, Any

import numpy as np

from linmod.errors import LinmodError, check_option, described
from linmod.inference.samples import read_sample
from linmod.plot.lowess import smooth
from linmod.statsmodels.unsupported import missing_from

if TYPE_CHECKING:
    from linmod._native import Floats

__getattr__ = missing_from(__name__)


def lowess(
    endog: Any,
    exog: Any,
    frac: float = 2 / 3,
    it: int = 3,
    delta: float = 0.0,
    xvals: Any = None,
    is_sorted: bool = False,
    missing: str = "drop",
    return_sorted: bool = True,
) -> Floats:
    """Fit a line at each point to the nearest `frac` of them, and `it` times more with outliers played down.

    Points within `delta` of the last fit are interpolated. The result has the sorted `exog` and the curve as
    its columns; without `return_sorted`, or at `xvals`, it is only the curve, in the order given.
    """
    check_option("missing", missing, ("none", "drop", "raise"))
    y, x = read_sample(endog, "endog")[1], read_sample(exog, "exog")[1]
    if len(x) != len(y):
        raise LinmodError(f"endog has {len(y):,} values, but exog has {len(x):,}")
    for name, value, most in (("frac", frac, 1), ("it", it, 1000), ("delta", delta, np.inf)):
        if not (isinstance(value, numbers.Real) and 0 <= float(value) <= most):
            raise LinmodError(f"{name}={described(value)} is not valid; give a number from 0 to {most}")
    usable = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
    if len(usable) < len(x) and missing != "drop":
        raise LinmodError("endog or exog has a missing value; missing='drop' leaves such rows out")
    order = usable[np.argsort(x[usable], kind="stable")]
    places = x if xvals is None else read_sample(xvals, "xvals")[1]
    wanted = order if xvals is None else np.argsort(places)[: np.count_nonzero(~np.isnan(places))]
    curve = np.full(len(places), np.nan)
    if len(order):
        at = None if xvals is None else places[wanted]
        curve[wanted] = smooth(x[order], y[order], int(frac * len(order) + 1e-10), int(it), delta, at)
    return np.column_stack([x[order], curve[order]]) if return_sorted and xvals is None else curve
