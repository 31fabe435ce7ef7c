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

from linmod.data.masks import unmasked
from linmod.errors import LinmodError, check_option, described
from linmod.model.abilities import Deviances, LeastSquares
from linmod.model.covariance import Covariance
from linmod.model.covariance.sandwich import Sandwich, bartlett, observed_bread, sandwich
from linmod.statsmodels.base.data import ModelData, rows_of, warn_if_reordered
from linmod.statsmodels.unsupported import NotSupportedError, differs, refuse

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
    options, name = dict(keywords or {}), str(cov_type).upper()
    options.pop("use_t", None)
    if name in ("FIXED SCALE", "FIXED_SCALE"):
        scale = options.pop("scale", 1.0)
        if not (isinstance(scale, numbers.Real) and float(scale) > 0):
            raise LinmodError(f"scale={described(scale)} is not valid; give a positive number")
        refuse(f"cov_type={described(cov_type)}", options)
        return replace(classical(fit, math.sqrt(scale)), label=FIXED_SCALE)
    if name in ("HC2", "HC3", "HAC") and "freq_weights" in data.extras:
        raise NotSupportedError(f"cov_type={name!r} with freq_weights", "use HC0 or HC1, or repeat the rows")
    cluster_df = True
    if name in _HC:
        wanted = Sandwich(name)
        if name != "HC0" and not isinstance(fit, LeastSquares):
            differs(
                f"these standard errors have {name}'s small-sample correction",
                "this model gets HC0 whatever is asked for",
            )
    elif name == "CLUSTER":
        codes = [_cluster_codes(one, data) for one in _clusterings(options.pop("groups", None))]
        corrected = bool(options.pop("use_correction", True))
        cluster_df = options.pop("df_correction", True) is not False
        wanted = Sandwich("HC1" if corrected else "HC0", codes if len(codes) > 1 else codes[0], corrected)
    elif name == "HAC":
        weights = _lag_weights(options.pop("maxlags", None), options.pop("kernel", "bartlett"), fit.nobs)
        wanted = Sandwich("HC1" if options.pop("use_correction", False) else "HC0", lag_weights=weights)
    else:
        raise NotSupportedError(
            f"cov_type={described(cov_type)}",
            "choose from 'nonrobust', 'HC0' to 'HC3', 'cluster', 'HAC' and 'fixed scale'",
        )
    refuse(f"cov_type={described(cov_type)}", options)
    if "freq_weights" in data.extras:
        active = data.used(data.design.weights) > 0
        wanted = wanted._replace(frequencies=data.values("freq_weights")[active])
    covariance = sandwich(fit, wanted._replace(observed=True, indefinite=True), math.inf)
    return covariance if cluster_df else replace(covariance, df=math.inf)


def _lag_weights(lags: Any, kernel: Any, nobs: int) -> Floats:
    if not isinstance(lags, int | np.integer) or lags < 0:
        raise LinmodError("cov_type='HAC' needs a number of lags, as in cov_kwds={'maxlags': 4}")
    check_option("kernel", kernel, ("bartlett", "uniform"))
    weights = bartlett(int(lags), nobs - 1)
    return weights if kernel == "bartlett" else np.ones_like(weights)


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


def _cluster_codes(groups: Any, data: ModelData) -> Rows:
    """Codes on all the rows, from groups for all of them or for only the rows used."""
    frame, groups = data.design, data.in_subset(groups)
    n = frame.n if frame.rows is None or len(groups) >= frame.n else len(frame.rows)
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
