"""Eta squared and omega squared, and their partial forms, of the terms of an ANOVA table."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from linmod.errors import LinmodError, check_level, lists_keywords
from linmod.inference.anova.table import HasVariation, Variation, numeric_table
from linmod.inference.anova.terms import anova
from linmod.inference.arguments import Alternative, read_alternative
from linmod.inference.distributions.noncentral import f_limit
from linmod.inference.effect_sizes.report import EffectSizes
from linmod.model.fit import Fit

if TYPE_CHECKING:
    from linmod._native import Floats

_OF_TOTAL = {"eta_sq": "Eta2", "omega_sq": "Omega2"}
_PARTIAL = {"partial_eta_sq": "Eta2 (partial)", "partial_omega_sq": "Omega2 (partial)"}


def _limits(share: Floats, sums: Variation, chance: float) -> Floats:
    """From the noncentrality of the F statistic that would have `share` as its partial eta squared."""
    statistic = share / (1 - share) * sums.df_error / sums.df
    rows = zip(statistic.tolist(), sums.df.tolist(), sums.df_error.tolist(), strict=True)
    noncentrality = np.array([f_limit(*row, chance) for row in rows])
    return np.where(share == 1, 1.0, noncentrality / (noncentrality + sums.df_error))


@lists_keywords
def effect_sizes(
    table: HasVariation | Fit, *, level: float = 0.95, alternative: Alternative = "greater"
) -> EffectSizes:
    """Each term's share of the variation, with intervals, as R's effectsize package gives them.

    Eta squared is a term's sum of squares over the sum of all the table's. Partial eta squared is over its
    own and its error's. Omega squared and its partial form correct those for their bias, and are never below
    0. MANOVA, the F tests of a mixed model or beside absorbed factors, and a comparison of fits divide no
    total, and have only the partial shares.

    Parameters
    ----------
    table : report or Fit
        The result of `anova`, `aov`, `ez_anova` or `oneway_test`. A fit stands for its `anova`.
    level : float, default 0.95
        The intervals' confidence level.
    alternative : {"greater", "two-sided", "less"}, default "greater"
        As in effectsize, an interval is one-sided like the F test, and reaches up to 1, unless this says
        otherwise.

    Returns
    -------
    EffectSizes
        `.table` has, by term, `eta_sq`, `partial_eta_sq`, `omega_sq` and `partial_omega_sq`, and then their
        intervals, in columns such as `eta_sq_lower` and `eta_sq_upper`.

    References
    ----------
    Steiger, J. H. (2004). "Beyond the F test: effect size confidence intervals and tests of close fit in
    the analysis of variance and contrast analysis". *Psychological Methods* 9, 164-182.

    Olejnik, S. and Algina, J. (2003). "Generalized eta and omega squared statistics: measures of effect
    size for some common research designs". *Psychological Methods* 8, 434-447.

    Examples
    --------
    >>> from linmod import anova, datasets, effect_sizes, lm
    >>> fit = lm("mpg ~ factor(cyl) * factor(am)", datasets.load("mtcars"))
    >>> effect_sizes(anova(fit)).table["omega_sq"].round(3).tolist()
    [0.71, 0.024, 0.006]
    """
    check_level(level)
    side = read_alternative(alternative)
    table = anova(table) if isinstance(table, Fit) else table
    if not isinstance(table, HasVariation):
        raise LinmodError(
            f"effect_sizes takes the result of anova, aov, ez_anova or oneway_test, not a "
            f"{type(table).__name__}; for contrasts, use cohens_d"
        )
    sums, tail = table._variation(), (1 - level) / (2 if side == "two-sided" else 1)
    with np.errstate(all="ignore"):
        excess = sums.sum_sq - sums.df * sums.error_sq / sums.df_error
        rest = sums.error_sq * (1 + 1 / sums.df_error) if sums.rest is None else sums.rest
        columns = {
            "eta_sq": sums.sum_sq / sums.total,
            "partial_eta_sq": sums.sum_sq / (sums.sum_sq + sums.error_sq),
            "omega_sq": np.maximum(excess / (sums.total + sums.unit_variance), 0),
            "partial_omega_sq": np.maximum(excess / (sums.sum_sq + rest), 0),
        }
        for name, share in list(columns.items()):
            end = np.where(np.isnan(share + sums.error_sq), np.nan, 0.0)
            columns[f"{name}_lower"] = end + (0 if side == "less" else _limits(share, sums, 1 - tail))
            columns[f"{name}_upper"] = end + (1 if side == "greater" else _limits(share, sums, tail))
    notes = {"greater": ["One-sided intervals: the upper bound is fixed at 1."], "two-sided": []}.get(
        side, ["One-sided intervals: the lower bound is fixed at 0."]
    )
    shown: list[dict[str, tuple[str, ...]]] = []
    for headers in [_PARTIAL] if np.isnan(sums.total) else [_OF_TOTAL, _PARTIAL]:
        shown.append({})
        for name, header in headers.items():
            shown[-1] |= {header: (name,), name: (f"{name}_lower", f"{name}_upper")}
    return EffectSizes(numeric_table(columns, sums.index), level, notes, "Effect sizes for ANOVA", shown)
