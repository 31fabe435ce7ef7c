"""statsmodels' `cov_type` and `cov_kwds`, as the `Covariance` that they ask for.

Its `df` is infinite unless clusters set it; results then use their own residual degrees of freedom.
"""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linmod.data.keys import Key
from linmod.data.masks import unmasked
from linmod.design.observations import InMemory, take
from linmod.errors import LinmodError, check_option, described
from linmod.model.abilities import Deviances, LeastSquares
from linmod.model.covariance import Covariance
from linmod.model.covariance.autocorrelated import driscoll_kraay
from linmod.model.covariance.dense import jackknife, of_scores
from linmod.model.covariance.sandwich import (
    Clusterings,
    Sandwich,
    Timeline,
    bartlett,
    correction,
    for_few_clusters,
    observed_bread,
    sandwich,
    without_gaps,
)
from linmod.statsmodels.base.data import ModelData, rows_of, warn_if_reordered
from linmod.statsmodels.unsupported import NotSupportedError, choose, differs, refuse

if TYPE_CHECKING:
    from linmod._native import Floats, Rows

FIXED_SCALE = "fixed scale"
_HC = ("HC0", "HC1", "HC2", "HC3")


def classical(fit: Deviances, scale: float, observed: bool = False) -> Covariance:
    """The model's own covariance, from the expected information or the `observed`. `scale` is a root."""
    covariance = Covariance(fit.parameters.centred_root, scale)
    if not observed or fit.family.is_canonical:
        return covariance
    bread = observed_bread(fit, fit.rows("the observed information"))
    assert bread is not None
    values, axes = np.linalg.eigh(bread)
    return replace(covariance, half=axes * np.sqrt(np.maximum(values, 0)))


def robust(fit: Deviances, data: ModelData, cov_type: Any, keywords: Mapping[str, Any] | None) -> Covariance:
    """The covariance of any `cov_type` other than "nonrobust"."""
    options, name = dict(keywords or {}), str(cov_type).upper().replace("NW-", "HAC-")
    if name in ("FIXED SCALE", "FIXED_SCALE"):
        scale = options.pop("scale", 1.0)
        if not (isinstance(scale, numbers.Real) and float(scale) > 0):
            raise LinmodError(f"scale={described(scale)} is not valid; give a positive number")
        _refuse_others(cov_type, options)
        return replace(classical(fit, math.sqrt(scale)), label=FIXED_SCALE)
    if "freq_weights" in data.extras and (name in ("HC2", "HC3") or name.startswith("HAC")):
        raise NotSupportedError(f"cov_type={name!r} with freq_weights", "use HC0 or HC1, or repeat the rows")
    by_groups = name.startswith(("CLUSTER", "HAC-")) and options.pop("df_correction", True) is not False
    if name in ("CLUSTER-CRV3", "CLUSTER-JK"):
        covariance = _jackknife(fit, data, name == "CLUSTER-JK", options)
    elif name in ("HAC-PANEL", "HAC-GROUPSUM"):
        covariance = (_within_units if name == "HAC-PANEL" else _of_period_totals)(fit, data, options)
    else:
        wanted = _sandwich(cov_type, data, options, fit.nobs, isinstance(fit, LeastSquares))
        if "freq_weights" in data.extras:
            active = data.used(data.design.weights) > 0
            wanted = wanted._replace(frequencies=data.values("freq_weights")[active])
        covariance = sandwich(fit, wanted._replace(observed=True, indefinite=True), math.inf)
    _refuse_others(cov_type, options)
    return covariance if by_groups or covariance.df == math.inf else replace(covariance, df=math.inf)


def robust_of_scores(
    scores: Floats, data: ModelData, cov_type: Any, keywords: Mapping[str, Any] | None
) -> Covariance:
    """`robust` for a model of several predictors, from rows' `scores` by parameters of unit information."""
    options = dict(keywords or {})
    by_groups = options.pop("df_correction", True) is not False
    if str(cov_type).upper() in ("HC2", "HC3"):
        raise NotSupportedError(f"cov_type={described(cov_type)} for this model", "use HC0 or HC1")
    wanted = _sandwich(cov_type, data, options, len(scores), False)
    _refuse_others(cov_type, options)
    clusters = [without_gaps(data.used(codes)) for codes in wanted.cluster or ()]
    covariance = of_scores(scores, wanted._replace(cluster=clusters))
    return covariance if by_groups else replace(covariance, df=math.inf)


def _refuse_others(cov_type: Any, options: dict[str, Any]) -> None:
    options.pop("use_t", None)
    options.pop("description", None)
    if options:
        refuse(f"cov_type={described(cov_type)}", options)


def _sandwich(cov_type: Any, data: ModelData, options: dict[str, Any], nobs: int, linear: bool) -> Sandwich:
    name = str(cov_type).upper()
    if name in _HC:
        if name != "HC0" and not linear:
            differs(
                f"these standard errors have {name}'s small-sample correction",
                "this model gets HC0 whatever is asked for",
            )
        return Sandwich(name)
    if name == "CLUSTER":
        codes = Clusterings(group_codes(one, data) for one in _clusterings(options.pop("groups", None)))
        corrected = bool(options.pop("use_correction", True))
        return Sandwich("HC1" if corrected else "HC0", codes, corrected)
    if name == "HAC":
        weights = _lag_weights(options, nobs)
        return Sandwich("HC1" if options.pop("use_correction", False) else "HC0", lag_weights=weights)
    raise NotSupportedError(
        f"cov_type={described(cov_type)}",
        "choose from 'nonrobust', 'HC0' to 'HC3', 'cluster', 'cluster-crv3', 'cluster-jk', 'HAC', "
        "'hac-panel', 'hac-groupsum' and 'fixed scale'",
    )


def _lags(options: dict[str, Any]) -> int:
    lags = options.pop("maxlags", None)
    if not isinstance(lags, int | np.integer) or lags < 0:
        raise LinmodError("this cov_type needs a number of lags, as in cov_kwds={'maxlags': 4}")
    return int(lags)


def _lag_weights(options: dict[str, Any], nobs: int) -> Floats:
    weights, kernel = bartlett(_lags(options), nobs - 1), options.pop("kernel", "bartlett")
    choose("kernel", kernel, ("bartlett", "uniform"))
    return weights if kernel == "bartlett" else np.ones_like(weights)


def _jackknife(fit: Deviances, data: ModelData, centred: bool, options: dict[str, Any]) -> Covariance:
    groups = _clusterings(options.pop("groups", None))
    if not isinstance(fit, LeastSquares) or len(groups) > 1:
        raise NotSupportedError("the jackknife, other than of least squares with one clustering,")
    found = jackknife(fit, group_codes(groups[0], data), centred)
    corrected = options.pop("use_correction", True)
    return found if corrected else replace(found, scale=found.scale * for_few_clusters(found.clusters[0]))


def _correction(fit: Deviances, kind: Any, count: int) -> float:
    """What `use_correction` multiplies a panel's covariance by, for a `count` of units or of periods."""
    check_option("use_correction", kind, ("hac", "cluster", "c", "clu", False, None))
    if not kind or fit.df_residual < 1:
        return 1.0
    if kind != "hac" and count < 2:
        raise LinmodError("use_correction='cluster' needs at least two units")
    return (fit.nobs if kind == "hac" else (fit.nobs - 1) * count / (count - 1)) / fit.df_residual


def _within_units(fit: Deviances, data: ModelData, options: dict[str, Any]) -> Covariance:
    """A unit's rows are consecutive periods. Without `groups`, a unit starts wherever time goes back."""
    groups, time = options.pop("groups", None), options.pop("time", None)
    if groups is None and time is None:
        raise LinmodError("cov_type='hac-panel' needs each row's unit or time, as groups= or time=")
    codes = group_codes(time, data, "time") if groups is None else group_codes(groups, data)
    codes = take(codes, InMemory(data.design).active)
    units = np.cumsum(np.diff(codes, prepend=0) < 0) if groups is None else codes
    count = len(np.unique(units))
    if count <= np.count_nonzero(np.diff(units)):
        differs("a unit's rows are taken together though others lie between", "each run of rows is a unit")
    weights, order = _lag_weights(options, fit.nobs), np.argsort(units, kind="stable")
    timeline = Timeline(order, np.arange(fit.nobs) + units[order] * len(weights))
    found = sandwich(fit, Sandwich("HC0", lag_weights=weights, observed=True, timeline=timeline), math.inf)
    size = _correction(fit, options.pop("use_correction", "hac"), count)
    label = f"{found.label}, within units"
    return replace(found, scale=found.scale * math.sqrt(size), df=count - 1 or math.inf, label=label)


def _of_period_totals(fit: Deviances, data: ModelData, options: dict[str, Any]) -> Covariance:
    """Driscoll and Kraay's. Tests have one degree of freedom less than the fullest period has rows."""
    if (time := options.pop("time", None)) is None:
        raise LinmodError(
            "cov_type='hac-groupsum' needs each row's period, as in cov_kwds={'time': df['year']}"
        )
    codes, levels = _key(time, data, "time")
    found = driscoll_kraay(fit, _lags(options), np.asarray(levels)[codes])
    count = found.clusters[0]
    size = _correction(fit, options.pop("use_correction", "cluster"), count)
    size /= count / (count - 1) * correction(fit.cluster_type, fit.nobs - 1, fit.df_residual or math.nan)
    bread, half = observed_bread(fit, fit.rows("the observed information")), found.half
    half = half if bread is None or half is None else bread @ half
    units = int(np.bincount(take(codes, InMemory(data.design).active)).max())
    return replace(found, half=half, scale=found.scale * math.sqrt(size), df=units - 1 or math.inf)


def _columns(groups: Any) -> list[Any]:
    if isinstance(groups, pd.DataFrame):
        return [column for _, column in groups.items()]
    groups = unmasked(groups)
    return list(np.asarray(groups).T) if np.ndim(groups) == 2 else [groups]


def _clusterings(groups: Any) -> list[Any]:
    """The one or two columns of `groups`, which is a vector, a table, or a list of those."""
    if isinstance(groups, str) or not hasattr(groups, "__len__"):
        raise LinmodError(
            "cov_type='cluster' needs each row's cluster, as in cov_kwds={'groups': df['firm']}"
        )
    listed = isinstance(groups, list | tuple) and len(groups) <= 2 and all(map(np.ndim, groups))
    columns = [column for part in (groups if listed else [groups]) for column in _columns(part)]
    if len(columns) not in (1, 2):
        raise LinmodError(f"groups has {len(columns)} columns; give one, or two for two-way clustering")
    return columns


def group_codes(groups: Any, data: ModelData, what: str = "groups") -> Rows:
    """Codes on all the rows, from groups for all of them or for only the rows used."""
    return _key(groups, data, what).codes


def _key(groups: Any, data: ModelData, what: str) -> Key:
    if isinstance(groups, str) or not hasattr(groups, "__len__"):
        raise LinmodError(f"{what} must have a value for each row")
    frame, groups = data.design, data.in_subset(groups)
    n = frame.n if frame.rows is None or len(groups) >= frame.n else len(frame.rows)
    index = frame.index if n == frame.n else data.used(frame.index)
    if isinstance(groups, pd.Series) and data.labelled and index.isin(groups.index).all():
        source = rows_of(index, n)
        warn_if_reordered(groups, what, source)
    else:  # a Series whose labels are not the data's can only be matched by position
        source, groups = rows_of(None, n), groups.to_numpy() if isinstance(groups, pd.Series) else groups
    codes, levels = source.key(groups, what)
    whole = np.zeros(frame.n, dtype=np.int64)
    whole[slice(None) if n == frame.n else frame.rows] = codes
    if (lacking := data.used(whole) < 0).any():
        row = data.used(np.arange(frame.n))[lacking.argmax()]
        raise LinmodError(f"{what} is missing in {frame.row_name(int(row))}, which the fit uses")
    return Key(np.maximum(whole, 0), levels)
