"""Counts whose zeros have a part of their own: zero-inflated and hurdle models."""

from linmod.estimators.counts.fit import HurdleFit, ZeroInflatedFit, hurdle, zero_inflated

__all__ = ["HurdleFit", "ZeroInflatedFit", "hurdle", "zero_inflated"]
