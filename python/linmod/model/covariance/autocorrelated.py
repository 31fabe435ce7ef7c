"""Covariances for errors that are correlated over time: Newey and West's, and Driscoll and Kraay's."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linmod.errors import LinmodError, warn
from linmod.model.covariance import Covariance
from linmod.model.covariance.keys import ActiveRows, active_codes, on_active_rows
from linmod.model.covariance.sandwich import (
    Clusterings,
    Sandwich,
    Timeline,
    bartlett,
    correction,
    lagged_products,
)

if TYPE_CHECKING:
    from linmod._native import Floats, Rows
    from linmod.design import ModelFrame
    from linmod.model.abilities import Sandwiches

MAX_LAGS = 100_000


def _ticks(levels: pd.Index) -> tuple[Any, bool]:
    """Distinct times as numbers, and whether those count something, such as years, months or days."""
    if isinstance(levels, pd.PeriodIndex):
        return np.array([period.ordinal for period in levels]), True
    if levels.inferred_type in ("date", "datetime") or levels.dtype.kind == "M":
        try:
            levels = pd.DatetimeIndex(levels)
        except ValueError:
            raise LinmodError(
                "time mixes time zones, or its dates are out of pandas' range; give them all one zone, or "
                "give each row's period as a whole number"
            ) from None
    if isinstance(levels, pd.DatetimeIndex):
        local = levels.tz_localize(None)  # a day is a day, even when the clocks change
        if (local - local.normalize()).nunique() > 1:
            return (levels - levels[0]).to_numpy().astype(np.int64), False
        if local.day.nunique() == 1 or local.is_month_end.all():
            return (12 * local.year + local.month).to_numpy(np.int64), True
        return (local - local[0]).days.to_numpy(np.int64), True
    if levels.dtype.kind == "m":
        return levels.to_numpy().astype(np.int64), False
    if levels.dtype.kind in "iu":
        return levels.to_numpy(np.int64), True
    if levels.dtype.kind != "f" or not np.isfinite(numbers := levels.to_numpy(np.float64)).all():
        raise LinmodError("time must be finite numbers, dates or periods; text and factors have no distances")
    whole = (numbers == np.round(numbers)).all() and np.abs(numbers).max() < 2**53
    return (numbers.astype(np.int64), True) if whole else (numbers, False)


def _check_not_digits(ticks: Rows) -> None:
    """Warn of dates written as 202012 or 20201231, which jump where a year or a month ends."""
    for form, pattern in (("YYYYMM", "%Y%m"), ("YYYYMMDD", "%Y%m%d")):
        year = 10 ** (len(form) - 4)
        # Within one year, or one month, the digits do count the periods.
        if not 1700 * year < ticks[0] < ticks[-1] < 2200 * year or ticks[0] // 100 == ticks[-1] // 100:
            continue
        dates = pd.to_datetime(ticks.astype(str), format=pattern, errors="coerce")
        if dates.notna().all() and (np.diff(ticks) % year).any():  # so they do when whole years apart
            warn(
                f"time looks like dates written as {form}, but is taken as numbers, which have false gaps; "
                f"convert it with pd.to_datetime(..., format='{pattern}')"
            )


def periods(frame: ModelFrame, time: Any) -> Floats:
    """How many steps each row is after the first time; NaN where its time is missing."""
    codes, levels = frame.groups(time, "time")
    if len(levels) < 2:
        raise LinmodError("time needs at least two values")
    ticks, counts = _ticks(levels)
    if counts and levels.dtype.kind in "iuf":
        _check_not_digits(ticks)
    gaps = np.diff(ticks)
    steps = gaps / (np.gcd.reduce(gaps) if counts else gaps.min())
    if not (np.abs(steps - np.round(steps)).max() < 0.02 and steps.min() > 0 and steps.sum() < 2**31):
        raise LinmodError("time is not on a regular grid; give each row's period as a whole number")
    return np.concatenate([[0], np.round(steps).cumsum(), [np.nan]])[codes]


def _lag_weights(lags: int | None, moments: Rows) -> tuple[int, Floats]:
    """By default the lags are the fourth root of the number of periods, rounded down."""
    lags = math.isqrt(math.isqrt(len(np.unique(moments)))) if lags is None else int(lags)
    return lags, bartlett(lags, int(np.ptp(moments)))


def _check_reach(lags: int, gaps: Rows) -> None:
    if lags and not (gaps <= lags).any():
        warn(
            f"no two rows of a series are within lags={lags} steps of time, so no correlation is allowed for"
        )


def _check_span(lags: int, moments: Rows) -> None:
    """The scores of one series add up to zero, and so does its covariance as all the weights near 1."""
    if lags > (span := int(np.ptp(moments))):
        warn(
            f"lags={lags} is more than the {span:,} steps from the first period to the last, so the errors "
            "shrink towards 0; lags counts periods, and should be a small share of them"
        )


def newey_west(model: Sandwiches, lags: int | None, time: Any, unit: Any) -> Covariance:
    """Rows of one unit may be correlated. Without `time`, the rows used are consecutive periods."""
    rows, timeline = ActiveRows.of(model, "HAC"), None
    moments = (
        np.arange(model.nobs) if time is None else on_active_rows(rows, periods(rows.frame, time), "time")
    )
    lags, weights = _lag_weights(lags, moments)
    if unit is None:
        _check_span(lags, moments)
    if time is not None:
        if unit is not None:  # the units follow one another, further apart than any lag reaches
            moments += active_codes(rows, unit, "unit") * (moments.max() + lags + 1)
        order = np.argsort(moments, kind="stable")
        timeline, gaps = Timeline(order, moments[order]), np.diff(moments[order])
        if not gaps.all():
            first = int(gaps.argmin())
            pair = rows.in_data[order[first : first + 2]]
            same = "time; in a panel, give unit=" if unit is None else "unit and time"
            raise LinmodError(f"{' and '.join(map(rows.frame.row_name, pair.tolist()))} have the same {same}")
        _check_reach(lags, gaps)
    found = model.sandwich(Sandwich(model.cluster_type, lag_weights=weights, timeline=timeline))
    return replace(found, label=f"Newey-West up to lag {lags}{', within units' * (unit is not None)}")


def driscoll_kraay(model: Sandwiches, lags: int | None, time: Any) -> Covariance:
    """Newey and West's estimator on each period's total score, with the factors of clustering by period."""
    rows = ActiveRows.of(model, "DK")
    numbers = periods(rows.frame, time)
    moments, codes = np.unique(on_active_rows(rows, numbers, "time"), return_inverse=True)
    if (count := len(moments)) < 2:
        raise LinmodError("time needs at least two values in the rows used")
    lags, weights = _lag_weights(lags, moments)
    _check_reach(lags, np.diff(moments))
    _check_span(lags, moments)
    found = model.sandwich(Sandwich("HC0", Clusterings([numbers])))
    found = replace(found, label=f"Driscoll-Kraay up to lag {lags}; {count} periods")
    if found.half is None:
        return found
    totals = model.score_totals(codes, count, found.scale)
    axes, factor = np.linalg.qr(totals)  # so that small variances keep their digits
    inner = lagged_products(axes, count, weights, moments)
    values, turned = np.linalg.eigh(inner + inner.T)
    size = count / (count - 1) * correction(model.cluster_type, model.nobs - 1, model.df_residual)
    return replace(found, half=factor.T @ (turned * np.sqrt(np.maximum(values, 0) * size)))
