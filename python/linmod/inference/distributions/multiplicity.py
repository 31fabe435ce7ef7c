"""P-values and critical values for a family of t or z statistics."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias, get_args

import numpy as np

from linmod.inference.distributions.studentized_range import range_isf, range_quantiles, range_sf

if TYPE_CHECKING:
    from linmod._native import Floats


# Those that suit any family. Tukey's is for all pairs, and Dunnett's for differences from a control.
Adjustment: TypeAlias = Literal[
    "holm", "bonferroni", "fdr", "BH", "BY", "hochberg", "sidak", "scheffe", "none"
]
ADJUSTMENTS = get_args(Adjustment)


def adjust_p_values(p: Floats, method: str, tests: int = 0) -> Floats:
    """R's `p.adjust`, and Sidak's two rules. NaNs stay NaN, and count only to make up a family of `tests`."""
    order = np.argsort(p, kind="stable")[: np.count_nonzero(~np.isnan(p))]
    ranked, m = p[order], max(len(order), tests)
    rank = np.arange(1, len(order) + 1)
    if method == "bonferroni":
        ranked = m * ranked
    elif method == "sidak":
        with np.errstate(divide="ignore"):
            ranked = -np.expm1(m * np.log1p(-ranked))
    elif method == "holm-sidak":
        with np.errstate(divide="ignore"):
            ranked = np.maximum.accumulate(-np.expm1((m + 1 - rank) * np.log1p(-ranked)))
    elif method == "holm":
        ranked = np.maximum.accumulate((m + 1 - rank) * ranked)
    elif method != "none":
        harmonic = (1 / np.arange(1, m + 1)).sum()
        factor = {"hochberg": m + 1 - rank, "BY": m / rank * harmonic}.get(method, m / rank)
        ranked = np.minimum.accumulate((factor * ranked)[::-1])[::-1]
    adjusted = np.full(len(p), np.nan)
    adjusted[order] = np.minimum(ranked, 1.0)
    return adjusted


def one_factor(correlation: Floats) -> tuple[float, ...]:
    """Loadings whose products are these correlations if the means are independent, and else are nearest to
    them on the log scale, after Hsu (1992).
    """
    m = len(correlation)
    logs = np.log(np.clip(np.abs(correlation), 1e-12, 1.0)).sum(axis=1)
    fitted = (logs - logs.sum() / (2 * m - 2)) / (m - 2) if m > 2 else logs / 2
    return tuple(np.minimum(np.exp(fitted), 0.9995).round(12).tolist())


class Multiplicity(NamedTuple):
    """A way to adjust a family of `tests` tests, on `df` degrees of freedom."""

    method: str
    df: float | Floats
    """One number, or one for each test."""
    tests: int = 1
    means: int = 2
    """How many means take part in the tests; in general, one more than their rank."""
    loadings: tuple[float, ...] | None = None
    """For Dunnett's method, the result of `one_factor`."""
    side: int = 0
    """1 or -1 where only positive or only negative values count; not for Tukey's or Scheffe's method."""

    def p_values(self, statistic: Floats) -> Floats:
        """The adjusted p-values."""
        from scipy.special import chdtrc, fdtrc, stdtr

        df, rank = self.df, max(self.means - 1, 1)
        size, one_sided = self.side * statistic if self.side else np.abs(statistic), bool(self.side)
        if self.method in ("tukey", "dunnett"):
            return range_sf(math.sqrt(2) * size, self.means, df, self.loadings, one_sided)
        if self.method == "scheffe":
            return np.where(np.isinf(df), chdtrc(rank, statistic**2), fdtrc(rank, df, statistic**2 / rank))
        return adjust_p_values((2 - one_sided) * stdtr(df, -size), self.method, self.tests)

    def critical_value(self, level: float) -> float | Floats:
        """Standard errors from an estimate to its interval's end. Stepwise methods take Bonferroni's."""
        from scipy.special import chdtri, fdtri, stdtrit

        alpha, df, tests, rank = 1 - level, self.df, max(self.tests, 1), max(self.means - 1, 1)
        if self.method in ("tukey", "dunnett"):
            if isinstance(df, np.ndarray):
                return range_quantiles(alpha, self.means, df, self.loadings, bool(self.side)) / math.sqrt(2)
            return range_isf(alpha, self.means, df, self.loadings, bool(self.side)) / math.sqrt(2)
        if self.method == "scheffe":
            return np.sqrt(np.where(np.isinf(df), chdtri(rank, alpha), rank * fdtri(rank, df, level)))
        if self.method == "sidak":
            alpha = -math.expm1(math.log(level) / tests)
        elif self.method != "none":
            alpha /= tests
        return -stdtrit(df, alpha if self.side else alpha / 2)
