"""A closer approximation by F to the Hotelling-Lawley trace than R's."""

from __future__ import annotations

import math

from linmod.inference.anova.manova import MultivariateTest


def mckeon(test: MultivariateTest, p: int, q: int, df: int) -> MultivariateTest:
    """The Hotelling-Lawley test under McKeon's (1974) approximation, which SAS uses where it exists."""
    from scipy.special import fdtrc

    if (spare := df - p - 1) <= 0:
        return test
    # The reciprocal of his B, which is 0 rather than infinite where `spare` is 2.
    share = (spare + 1) * (spare - 2) / ((p + spare) * (q + spare))
    below = 4 + (p * q + 2) * share / (1 - share)
    statistic = test.value * spare * below / (p * q * (below - 2)) if below > 2 else math.nan
    return MultivariateTest(test.value, statistic, p * q, below, float(fdtrc(p * q, below, statistic)))
