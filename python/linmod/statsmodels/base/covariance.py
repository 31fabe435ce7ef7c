"""statsmodels' `cov_type` options, as meats for a fit's orthonormal basis (see `models.covariance`)."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from linmod.errors import LinmodError, check_option
from linmod.models import sandwich
from linmod.models.fit import Fit
from linmod.models.linear import LinearFit
from linmod.models.rows import FittedRows
from linmod.statsmodels.base.data import ModelData, rows_of, warn_if_reordered
from linmod.statsmodels.unsupported import NotSupportedError, differs, refuse

if TYPE_CHECKING:
    from linmod._native import Floats, Rows

_HC = ("HC0", "HC1", "HC2", "HC3")
_BLOCK_ROWS = 1 << 14


class Covariance(NamedTuple):
    """The coefficients' covariance is `scale**2 * root @ meat @ root.T`; no meat stands for the identity."""

    scale: float
    meat: Floats | None = None
    note: str = "Standard errors take the model's assumptions about the errors' variance to hold."
    df: int | None = None
    """The degrees of freedom of tests, where they are not the residuals'."""


def observed_weights(fit: Fit, rows: FittedRows) -> Floats:
    """Each row's weight in the observed information, at unit dispersion."""
    return rows.weighted(fit.family.evaluate("observed", rows.predictor, np.ascontiguousarray(rows.y)))


def observed_bread(fit: Fit) -> Floats | None:
    """The inverse of the observed information; None under a canonical link, where it is the expected."""
    return (
        None
        if fit.family.is_canonical
        else sandwich.observed_bread(fit, fit.rows("the observed information"))
    )


def robust(fit: Fit, data: ModelData, cov_type: Any, keywords: Mapping[str, Any] | None) -> Covariance:
    """The covariance of any `cov_type` other than "nonrobust"."""
    options, name = dict(keywords or {}), str(cov_type)
    options.pop("use_t", None)
    if name.lower() in ("fixed scale", "fixed_scale"):
        scale = options.pop("scale", 1.0)
        if not (isinstance(scale, numbers.Real) and float(scale) > 0):
            raise LinmodError(f"scale={scale!r} is not valid; give a positive number")
        found = Covariance(float(scale) ** 0.5, None, f"Standard errors take the scale to be {scale:g}.")
    elif name.upper() in _HC:
        found = _heteroscedastic(fit, data, name.upper())
    elif name.lower() in ("cluster", "hac"):
        if name.lower() == "hac" and "freq_weights" in data.extras:
            raise NotSupportedError("cov_type='HAC' with freq_weights")
        found = _clustered(fit, data, options) if name.lower() == "cluster" else _serial(fit, options)
    else:
        raise NotSupportedError(
            f"cov_type={cov_type!r}",
            "choose from 'nonrobust', 'HC0' to 'HC3', 'cluster', 'HAC' and 'fixed scale'",
        )
    refuse(f"cov_type={cov_type!r}", options)
    if found.meat is not None and (bread := observed_bread(fit)) is not None:
        return found._replace(meat=bread @ found.meat @ bread)
    return found


def _heteroscedastic(fit: Fit, data: ModelData, name: str) -> Covariance:
    note = f"Standard errors allow for unequal variances ({name})."
    frequencies = data.extras.get("freq_weights")
    if frequencies is not None and name in ("HC2", "HC3"):
        raise NotSupportedError(f"cov_type={name!r} with freq_weights", "use HC0 or HC1")
    if name != "HC0" and not isinstance(fit, LinearFit):
        differs(
            f"these standard errors have {name}'s small-sample correction",
            "this model gets HC0 whatever is asked for",
        )
    if frequencies is None:
        return Covariance(*fit.sandwich(name), note)
    # A row that stands for f rows has f times the score of each, and so f times too much in the meat.
    rows = fit.rows("a robust covariance")
    frequencies = rows.counted(data.used(frequencies))
    scores, total = rows.counted(rows.scores) / np.sqrt(frequencies), frequencies.sum()
    half = sandwich._independent(fit, rows, scores)
    meat = half @ half.T
    return Covariance(1.0, meat * (total / (total - fit.rank) if name == "HC1" else 1), note)


def _cluster_codes(groups: Any, data: ModelData) -> Rows:
    """Codes on all the rows, from groups for all of them or for only the rows used."""
    frame = data.design
    n = frame.n if frame.rows is None or len(groups) == frame.n else len(frame.rows)
    index = frame.index if n == frame.n else data.used(frame.index)
    if isinstance(groups, pd.Series) and data.labelled and index.isin(groups.index).all():
        source = rows_of(index, n)
        warn_if_reordered(groups, "groups", source)
    else:  # a Series whose labels are not the data's can only be matched by position
        source, groups = rows_of(None, n), groups.to_numpy() if isinstance(groups, pd.Series) else groups
    codes = source.key(groups, "groups").codes
    whole = np.zeros(frame.n, dtype=np.int64)
    whole[slice(None) if n == frame.n else frame.rows] = codes
    if (lacking := data.used(whole) < 0).any():
        row = data.used(np.arange(frame.n))[lacking.argmax()]
        raise LinmodError(f"groups is missing in {frame.row_name(int(row))}, which the fit uses")
    return np.maximum(whole, 0)


def _clustered(fit: Fit, data: ModelData, options: dict[str, Any]) -> Covariance:
    groups = options.pop("groups", None)
    if isinstance(groups, str) or not hasattr(groups, "__len__"):
        raise LinmodError(
            "cov_type='cluster' needs each row's cluster, as in cov_kwds={'groups': df['firm']}"
        )
    if isinstance(groups, pd.DataFrame):
        columns = [column for _, column in groups.items()]
    elif isinstance(groups, list | tuple) and len(groups) == 2 and np.ndim(groups[0]) == 1:
        columns = list(groups)
    else:
        columns = list(np.asarray(groups).T) if np.ndim(groups) == 2 else [groups]
    if len(columns) not in (1, 2):
        raise LinmodError(f"groups has {len(columns)} columns; give one, or two for two-way clustering")
    clusterings = [_cluster_codes(column, data) for column in columns]
    if len(columns) == 2:
        clusterings.append(clusterings[0] * (clusterings[1].max() + 1) + clusterings[1])
    corrected, rows = options.pop("use_correction", True), fit.rows("a robust covariance")
    counts = [len(pd.unique(rows.counted(data.used(codes)))) for codes in clusterings]
    meat = np.zeros_like(fit.solution.centred_root)
    for codes, count, sign in zip(clusterings, counts, (1, 1, -1), strict=False):
        scale, part = fit.sandwich("HC1" if corrected else "HC0", codes)
        assert part is not None
        meat += sign * part * (1 if corrected else (count - 1) / count)
    df = min(counts) - 1 if options.pop("df_correction", True) is not False else None
    return Covariance(scale, meat, "Standard errors allow for correlation within clusters.", df)


def _serial(fit: Fit, options: dict[str, Any]) -> Covariance:
    """Newey and West's estimator, a block of rows at a time."""
    lags, kernel = options.pop("maxlags", None), options.pop("kernel", "bartlett")
    if not isinstance(lags, int | np.integer) or lags < 0:
        raise LinmodError("cov_type='HAC' needs a number of lags, as in cov_kwds={'maxlags': 4}")
    check_option("kernel", kernel, ("bartlett", "uniform"))
    rows, solution, n = fit.rows("a robust covariance"), fit.solution, fit.nobs
    positions = np.arange(n) if rows.positions is None else rows.positions
    scores = rows.counted(rows.scores)
    scale = float(np.abs(scores).max()) or 1.0
    half = np.zeros_like(solution.centred_root)
    for start in range(0, n, _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS + lags)
        z = rows.frame.table(positions[block]).multiply(solution.centre, solution.centred_root)
        z *= scores[block, None] / scale
        own = z[:_BLOCK_ROWS]
        ahead = own / 2
        for lag in range(1, min(lags + 1, len(z))):
            later = z[lag : lag + _BLOCK_ROWS]
            ahead[: len(later)] += later * (1 - lag / (lags + 1) if kernel == "bartlett" else 1)
        half += own.T @ ahead
    correction = n / (fit.df_residual or np.nan) if options.pop("use_correction", False) else 1
    note = f"Standard errors allow for unequal variances and autocorrelation up to lag {lags} (HAC)."
    return Covariance(scale, (half + half.T) * correction, note)
