"""More variance, or more zeros, than a family with a fixed dispersion allows."""

from __future__ import annotations

import math

import numpy as np

from linmod.diagnostics.check.advice import robust_errors, suggest
from linmod.diagnostics.check.evidence import Evidence, Test
from linmod.diagnostics.check.residuals import Independent, Residuals, whole
from linmod.errors import LinmodError
from linmod.model.statistics import dot


def overdispersion(found: Residuals) -> Evidence:
    """Farrington's (1996) form of Pearson's statistic, whose level holds for small counts too.

    For a variance `a mu + b mu^2` and weight w, each row's `r^2 - skewness r` has mean 1 and variance
    `2 (1 + b / w)`. A single binary trial has none, and so cannot show overdispersion.
    """
    from scipy.special import chdtrc

    found.require()
    family, pearson, mean, weights = found.family, found.pearson, found.mean, found.weights
    ratio = dot(pearson, pearson) / found.df
    if family.dispersion is None:
        verdict = f"allowed for: the dispersion is estimated as {ratio:.3g}"
        test = Test("", ratio, math.nan, matters=False)
        return Evidence([test], lambda _: verdict, lambda _: (test, verdict, ""))
    a, b, remedy = {
        "binomial": (1, -1, 'family="quasibinomial"'),
        "poisson": (1, 0, 'family="negative_binomial" or "quasipoisson"'),
        "exponential": (0, 1, 'family="gamma"'),
    }.get(family.name) or (1, 1 / family.model[1], "")
    if found.mixed and family.name != "exponential":
        wider = 'family="negative_binomial"' if family.name == "poisson" else ""
        remedy = " or ".join(filter(None, [wider, "a random term with a level for each row"]))
    variance = np.maximum(weights * mean * (a + b * mean), 1e-300)
    total = dot(pearson, pearson - (a + 2 * b * mean) / np.sqrt(variance))
    information = float(np.sum(1 + b / weights))
    if (family.is_binomial and found.binary) or information <= 0:
        raise LinmodError("a binary response cannot show it")
    df = information * found.df / found.n
    test = Test("Pearson", ratio, float(chdtrc(df, max(0.0, total - found.n + information))))
    if found.mixed:  # shrunken modes bias the skewness term upwards, so the plain statistic must agree
        test = test._replace(p_value=max(test.p_value, float(chdtrc(found.df, ratio * found.df))))
    return Evidence(
        [test],
        lambda _: f"no evidence of it: the variance is {ratio:.3g} times the family's {test.cited}",
        lambda _: (
            test,
            f"overdispersed, by a factor of {ratio:.3g} {test.cited}",
            "The standard errors are too small. " + suggest([remedy or robust_errors(found)]),
        ),
    )


def excess_zeros(found: Residuals) -> Evidence:
    """The number of zeros against the number that the fit expects.

    The difference has the variance `sum p0 (1 - p0)`, less the part that estimating the parameters takes up.
    Its tail is taken from a Poisson count of that variance, which holds when few zeros are expected too.
    """
    from scipy.special import gammainc

    found.require()
    design, y, mean, weights = found.design, found.y, found.mean, found.weights
    if not whole(y * weights):
        raise LinmodError("the response is not a count")
    if (weights != 1).any() and whole(y):
        raise LinmodError("with weights on whole counts, the chance of a zero is not defined")
    theta = found.family.model[1] if found.family.name == "negative_binomial" else None
    logarithm = -mean if theta is None else -theta * np.log1p(mean / theta)
    if found.mixed:
        # A group's mean is known only to within a share h of the row's variance. Taking it for a Gamma
        # variable makes the count negative binomial, with this much more variance.
        more = mean / (theta or math.inf) * (1 + found.leverage) + found.leverage
        logarithm = -mean * np.divide(np.log1p(more), more, out=np.ones(found.n), where=more > 0)
    chance = np.exp(weights * logarithm)
    # The derivative of a zero's chance in the linear predictor is that chance times a zero's score.
    score = found.family.evaluate("score", design.select(found.rows.predictor), np.zeros(found.n))
    variance = dot(chance, 1 - chance)
    if isinstance(found, Independent):
        effects = found.design.effects(chance * weights * score)
        variance -= dot(effects, effects)
    if theta is not None and (theta_se := getattr(found.model, "theta_se", None)) and math.isfinite(theta_se):
        # The error of theta is itself rough, so it may take no more than most of the variance.
        slope = dot(chance * weights, logarithm / theta + mean / (theta + mean))
        variance = max(variance - (slope * theta_se) ** 2, variance / 10)
    observed, expected, variance = int(np.count_nonzero(y == 0)), float(chance.sum()), max(variance, 1e-300)
    count = observed - expected + variance
    test = Test("zeros", observed, float(gammainc(count, variance)) if observed and count > 0 else 1.0)
    counts = f"{observed:,} zeros against {expected:,.1f} expected {test._replace(name='score test').cited}"

    def failed(_: list[Test]) -> tuple[Test, str, str]:
        wider = 'family="negative_binomial"' if theta is None else ""
        return (
            test,
            counts,
            suggest(
                [
                    wider,
                    "a binomial glmer of which rows are zero" if found.mixed else "zero_inflated, hurdle",
                    robust_errors(found),
                ]
            ),
        )

    return Evidence([test], lambda _: f"no evidence of them: {counts}", failed)
