"""Koenker and Bassett's (1982) Wald test that the slopes are the same at several quantiles."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from linmod.errors import LinmodError, warn
from linmod.inference.anova.nesting import match_rows
from linmod.inference.anova.table import AnovaTable, numeric_table, wrap_formula
from linmod.model import statistics

if TYPE_CHECKING:
    from linmod.estimators.robust.quantile import QuantileModel

MAX_DIFFERENCES = 2000
_HEADERS = {"df": "Df", "df_residual": "Resid Df", "statistic": "F value", "p_value": "Pr(>F)"}


def _check_alike(fits: Sequence[QuantileModel]) -> None:
    first = fits[0]
    for other in fits[1:]:
        if other.observations is first.observations:
            continue
        own, its = (one.parameters.centred_r[1:-1, 1:-1] for one in (first, other))
        match_rows(first, other, "the quantiles")
        if other.names != first.names or (np.abs(own - its) > 1e-7 * np.abs(own).max(0, initial=0)).any():
            raise LinmodError("fits at different tau can be compared only if they have the same terms")


def equal_slopes(fits: Sequence[QuantileModel]) -> AnovaTable:
    """The test of fits to the same design and rows, in the layout of quantreg's `anova`."""
    fits = sorted(fits, key=lambda one: one.tau)
    first, taus = fits[0], np.array([one.tau for one in fits])
    slopes = np.flatnonzero(~first.parameters.aliased)[1:]
    if len(fits) < 2 or not (np.diff(taus).all() and first.spec.intercept and len(slopes)):
        raise LinmodError("the test of equal slopes needs distinct quantiles, an intercept and a slope")
    if any(one.chosen is not None for one in fits):
        raise LinmodError("the test of equal slopes has only the nid covariance; call with_vcov() first")
    _check_alike(fits)
    count, statistic = len(slopes) * (len(fits) - 1), math.nan
    if count > MAX_DIFFERENCES:
        raise LinmodError(f"these slopes have {count:,} differences, and the limit is {MAX_DIFFERENCES:,}")
    roots = [own.half[slopes] * own.sparsity for one in fits if (own := one.outcome).half is not None]
    if len(roots) < len(fits):
        warn("the test is NaN, as some quantile has no nid errors")
    else:
        # Across quantiles, the scores have the covariance of a Brownian bridge.
        bridge = np.linalg.cholesky(np.minimum.outer(taus, taus) - np.outer(taus, taus))
        halves = [np.kron(row, own) for row, own in zip(bridge, roots, strict=True)]
        sizes = [one.parameters.centred_r[slopes, :-1] @ one.parameters.centred_coef for one in fits]
        root = np.linalg.qr(np.vstack(list(np.diff(halves, axis=0))).T, mode="r")
        effects = np.linalg.solve(np.asarray(root).T, np.diff(sizes, axis=0).ravel())
        statistic = float(effects @ effects) / count
    df = (count, first.nobs * len(fits) - count)
    values = np.array([*df, statistic, statistics.f_test(statistic, *df)], dtype=float)[:, None]
    heading = (
        f"Quantile Regression Analysis of Deviance Table\n\nModel: {wrap_formula(first.spec.formula)}\n"
        f"Joint Test of Equality of Slopes: tau in {{  {' '.join(f'{tau:g}' for tau in taus)}  }}\n"
    )
    return AnovaTable(
        numeric_table(dict(zip(_HEADERS, values, strict=True)), pd.RangeIndex(1, 2)), heading, _HEADERS
    )
