"""Statistics of residuals."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from linmod.diagnostics import normality
from linmod.diagnostics.durbin_watson import durbin_watson_statistic
from linmod.errors import LinmodError
from linmod.inference.samples import read_sample, unit_deviations
from linmod.statsmodels.unsupported import missing_from, refuse

__getattr__ = missing_from(__name__)

MIN_OMNIBUS = 8


def read_residuals(resids: Any, axis: int = 0) -> np.ndarray:
    """One series of numbers with none missing."""
    refuse("a test of residuals", {"axis": axis}, axis=0)
    name, values = read_sample(resids, "resids")
    if not len(values) or np.isnan(values).any():
        raise LinmodError(f"{name} must have values, and none of them missing")
    return values


def durbin_watson(resids: Any, axis: int = 0) -> np.float64:
    """The Durbin-Watson statistic, which is near 2 if successive residuals are uncorrelated."""
    values = read_residuals(resids, axis)
    largest = np.abs(values).max()
    return np.float64(durbin_watson_statistic(values / largest) if largest else math.nan)


def jarque_bera(resids: Any, axis: int = 0) -> tuple[float, float, float, float]:
    """Jarque and Bera's test of normality: the statistic, its p-value, the skewness and the kurtosis."""
    return normality.jarque_bera(read_residuals(resids, axis)) or (math.nan,) * 4


class NormaltestResult(NamedTuple):
    """A test's statistic and its p-value."""

    statistic: float
    pvalue: float


def omni_normtest(resids: Any, axis: int = 0) -> NormaltestResult:
    """D'Agostino and Pearson's test of normality: the statistic and its p-value."""
    from scipy.stats import normaltest

    deviations = unit_deviations(read_residuals(resids, axis))
    if deviations is None or len(deviations) < MIN_OMNIBUS:
        raise LinmodError(f"omni_normtest needs {MIN_OMNIBUS} or more values that are not all the same")
    return NormaltestResult(*normaltest(deviations))
