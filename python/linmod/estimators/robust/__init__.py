"""Regression that outliers in the response cannot drag far: M-estimates and quantiles."""

from linmod.estimators.robust.functions import RlmFit, RqFit, rlm, rq
from linmod.estimators.robust.m_estimate import MEstimator
from linmod.estimators.robust.quantile import QuantileEstimator
from linmod.estimators.robust.several import GroupedRqFits, RqFits

__all__ = ["GroupedRqFits", "MEstimator", "QuantileEstimator", "RlmFit", "RqFit", "RqFits", "rlm", "rq"]
