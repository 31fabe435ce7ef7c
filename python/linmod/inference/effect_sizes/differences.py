"""Cohen's d: contrasts among means, in units of the response's standard deviation."""

from __future__ import annotations

import math
from numbers import Real
from typing import Any

import numpy as np

from linmod.errors import LinmodError, check_level, described, lists_keywords
from linmod.inference.anova.designs.means import MeansModel, satterthwaite
from linmod.inference.anova.table import numeric_table
from linmod.inference.anova.wald import is_absorbed_least_squares
from linmod.inference.distributions.noncentral import t_limit
from linmod.inference.effect_sizes.report import EffectSizes
from linmod.inference.means.marginal_means import Contrasts, MarginalMeans
from linmod.inference.means.tukey import TukeyHsd
from linmod.model import statistics
from linmod.model.abilities import Deviances, RandomEffects
from linmod.model.protocol import Model
from linmod.report.numbers import format_number


def _spread(model: Model) -> tuple[float, float]:
    """The standard deviation of one response about its mean, with its degrees of freedom."""
    if isinstance(model, MeansModel):
        return model.spread
    if model.family.is_normal and isinstance(model, RandomEffects):
        effects = model.level_effects()
        if all(one.term == "(Intercept)" for one in effects):
            # Satterthwaite's, as if each variance were estimated from its levels, or from the rows left over.
            df = [len(one.levels) - 1 for one in effects]
            df.append(max(model.df_residual - sum(df), 1))
            sd = math.hypot(*(parts := [*(one.sd for one in effects), model.scale]))
            return sd, float(satterthwaite(np.square(np.divide(parts, sd)), np.array(df, dtype=float)))
    elif model.family.is_normal and isinstance(model, Deviances):
        return model.scale, model.test_df
    elif is_absorbed_least_squares(model):
        return model.scale, model.df_residual
    raise LinmodError(
        f"this fit from {model.estimator.name} has no one standard deviation to measure d by; "
        "give one as sigma="
    )


def _positive(name: str, value: Any, may_be_infinite: bool) -> float:
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not (number > 0 and (may_be_infinite or number < math.inf)):
        raise LinmodError(f"{name}={described(value)} is not valid; give a positive number")
    return number


@lists_keywords
def cohens_d(
    contrasts: Contrasts | MarginalMeans | TukeyHsd,
    *,
    sigma: float | None = None,
    df: float | None = None,
    level: float = 0.95,
) -> EffectSizes:
    """Each contrast over the standard deviation of the response, as emmeans' `eff_size`.

    Where that deviation is the one that the contrast's t test rests on, as in `lm`, the interval is exact,
    from the noncentral t. Otherwise it is the estimate plus or minus a multiple of the standard error. Each
    interval is that contrast's own, with no adjustment for the others.

    Parameters
    ----------
    contrasts : Contrasts, MarginalMeans or TukeyHsd
        The result of `.pairs()`, `.contrast()`, `tukey_hsd` or `games_howell`. Means stand for their pairs.
    sigma : float, optional
        The standard deviation. By default the residual one; with repeated measures or random intercepts,
        that of one score, between subjects and within them together.
    df : float, optional
        The degrees of freedom of that standard deviation. By default the model's own, or infinite for a
        `sigma` that is given.
    level : float, default 0.95
        The intervals' confidence level.

    Returns
    -------
    EffectSizes
        `.table` has `estimate`, `std_error`, `df`, `lower` and `upper`, indexed as the contrasts are.

    Notes
    -----
    The standard deviation and the interval depend on the model.

    - `lm`, with or without absorbed factors, and `aov` or `ez_anova` with one error term: the residual one,
      with the exact interval.
    - Repeated measures, strata, and `lmer` with random intercepts: that of one score, with the interval from
      the standard error.
    - `games_howell`: the root of the groups' mean variance, with the same.
    - Any other needs `sigma`. Its interval is from the standard error, as it is under a robust covariance.

    References
    ----------
    Cohen, J. (1988). *Statistical Power Analysis for the Behavioral Sciences*, 2nd edition. Erlbaum.

    Cumming, G. and Finch, S. (2001). "A primer on the understanding, use, and calculation of confidence
    intervals that are based on central and noncentral distributions". *Educational and Psychological
    Measurement* 61, 532-574.

    Examples
    --------
    >>> from linmod import cohens_d, datasets, emmeans, lm
    >>> fit = lm("mpg ~ factor(am)", datasets.load("mtcars"))
    >>> cohens_d(emmeans(fit, "am").pairs()).table.round(2)
               estimate  std_error    df  lower  upper
    contrast
    am0 - am1     -1.48       0.41  30.0  -2.27  -0.67
    """
    check_level(level)
    contrasts = contrasts.pairs("none") if isinstance(contrasts, MarginalMeans) else contrasts
    if isinstance(contrasts, TukeyHsd):
        means, pairs = contrasts._means, contrasts._differences
        std_error, own_df = pairs.std_error, np.full(len(pairs.std_error), pairs.multiplicity.df, dtype=float)
    elif not isinstance(contrasts, Contrasts):
        raise LinmodError(
            f"cohens_d takes contrasts, as from emmeans(fit, 'g').pairs(), not a {type(contrasts).__name__}"
        )
    elif contrasts._ratio:
        raise LinmodError(
            "Cohen's d is of differences, and these are ratios; take the means with type='link'"
        )
    else:
        means = contrasts._parent._means
        std_error, own_df = (contrasts.table[name].to_numpy() for name in ("std_error", "df"))
    scale, scale_df = _spread(means.model) if sigma is None else (_positive("sigma", sigma, False), math.inf)
    scale_df = scale_df if df is None else _positive("df", df, True)
    covariance = means._estimates.covariance
    exact = (
        sigma is None
        and covariance.is_classical
        and not covariance.df_vary
        and scale_df == covariance.df < math.inf
    )

    with np.errstate(all="ignore"):
        d, unit = (
            contrasts.table["estimate"].to_numpy() / (scale or math.nan),
            std_error / (scale or math.nan),
        )
        std_error = np.hypot(unit, d / math.sqrt(2 * scale_df))
        if exact:
            tests, tail = (d / unit).tolist(), (1 - level) / 2
            lower, upper = (
                unit * [t_limit(t, scale_df, chance) for t in tests] for chance in (1 - tail, tail)
            )
        else:
            margin = std_error * statistics.critical_value(level, own_df)
            lower, upper = d - margin, d + margin
    columns = {"estimate": d, "std_error": std_error, "df": own_df, "lower": lower, "upper": upper}
    notes = [f"Standard deviation used: {format_number(scale, 4)}, on {format_number(scale_df, 3)} df"]
    shown = {"d": ("estimate",), "SE": ("std_error",), "interval": ("lower", "upper")}
    return EffectSizes(numeric_table(columns, contrasts.table.index), level, notes, "Cohen's d", [shown])
