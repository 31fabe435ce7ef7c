"""The shape and the spread of the residuals, where the dispersion is estimated."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from linmod.diagnostics.breusch_pagan import variance_trend
from linmod.diagnostics.check.advice import other_family, robust_errors, suggest, transformation
from linmod.diagnostics.check.evidence import Evidence, Test, no_evidence_of
from linmod.diagnostics.check.residuals import Residuals
from linmod.diagnostics.normality import MAX_SHAPIRO, jarque_bera, shapiro_p_value, shapiro_test
from linmod.errors import LinmodError
from linmod.model.statistics import dot, largest

if TYPE_CHECKING:
    from linmod._native import Floats


def _crowded(found: Residuals) -> bool:
    """Whether there are so many coefficients that the residuals are a poor stand-in for the errors.

    Their variances are 1 - h, and the squares within a level are correlated, which inflates a sum of them by
    n / df. That moves a test of all the coefficients by about `(rank / df) sqrt(rank / 2)` standard
    deviations.
    """
    rank = found.n - found.df
    return found.mixed or rank / found.df * math.sqrt(rank / 2) > 0.35


def _standardised(found: Residuals, residuals: Floats) -> Floats:
    """The residuals at equal variances. A row of leverage 1 has none, and takes the typical size."""
    free = found.leverage < 1
    residuals = residuals / np.sqrt(np.where(free, 1 - found.leverage, 1))
    return np.where(free, residuals, math.sqrt(np.square(residuals[free]).mean()))


def normal_sample(values: Floats, share: float) -> tuple[Test, str]:
    """Shapiro-Wilk, or Jarque-Bera on more values than that takes, and the values' shape in words.

    Correlated values are judged as a sample that is only this `share` as large.
    """
    if (moments := jarque_bera(values)) is None:
        raise LinmodError("the values are all equal")
    if len(values) <= MAX_SHAPIRO:
        shapiro = shapiro_test(values)
        size = max(round(share * len(values)), 3)
        p_value = shapiro.p_value if share == 1 else shapiro_p_value(1 - shapiro.statistic, size)
        test = Test("Shapiro-Wilk", shapiro.statistic, p_value)
    else:
        test = Test("Jarque-Bera", moments.statistic, moments.p_value**share)
    skewness, excess = moments.skewness, moments.kurtosis - 3
    if 4 * skewness**2 < excess**2:
        return test, f"{'heavy' if excess > 0 else 'light'}-tailed"
    return test, f"skewed {'right' if skewness > 0 else 'left'}"


def normality(found: Residuals) -> Evidence:
    """Are the residuals a normal sample? A row of leverage 1 has no residual."""
    residuals = found.scaled
    if _crowded(found):
        residuals = _standardised(found, residuals)
    if found.leverage.max() == 1:
        residuals = residuals[found.leverage < 1]
    if not np.ptp(residuals):
        raise LinmodError("the residuals are all equal")
    test, shape = normal_sample(residuals, found.df / found.n if found.mixed else 1.0)

    def failed(_: list[Test]) -> tuple[Test, str, str]:
        remedies = [transformation(found), other_family(found)]
        advice = suggest(remedies) if any(remedies) else "Look for outliers or a missing term in plot()."
        if found.df >= 100:
            advice += " With this many rows it harms prediction intervals more than tests."
        return test, f"the residuals are {shape} {test.cited}", advice

    return Evidence([test], no_evidence_of("non-normality"), failed)


def _against_fit(found: Residuals, residuals: Floats, inflation: float) -> tuple[list[Test], bool]:
    """Cook and Weisberg's (1983) score test of a variance that moves with the fit, and whether it rises.

    A squared normal residual of mean 1 has variance 2. For other families that variance is estimated, both
    pooled and row by row, and the larger is taken: either alone is too small when the squares are skewed.
    """
    from scipy.special import chdtrc

    fitted = found.predictor if found.rows.offset is None else found.design.select(found.rows.predictor)
    if found.mixed:  # a row's own error is part of its group's effect, so predict it from the other rows
        odds = np.divide(found.leverage, 1 - found.leverage, out=np.zeros(found.n), where=found.leverage < 1)
        fitted = fitted - odds * found.design.select(found.rows.working_residuals)
    fitted, spec = fitted - fitted.mean(), found.model.spec
    if not (size := largest(fitted)) or not (spec.terms or spec.has_offset or found.mixed):
        return [], False
    fitted /= size
    excess = residuals * residuals
    excess /= excess.mean()
    excess -= 1
    variance = 2 * dot(fitted, fitted)
    if found.family.name != "gaussian":
        variance = max(variance / 2 * dot(excess, excess) / found.n, dot(fitted**2, excess**2), 1e-20)
    variance *= inflation
    score = dot(fitted, excess)
    rising = (score > 0) == (found.mean[fitted.argmax()] >= found.mean[fitted.argmin()])
    return [Test("score test", score**2 / variance, float(chdtrc(1, score**2 / variance)))], bool(rising)


def equal_variance(found: Residuals) -> Evidence:
    """Does the variance, beyond what the family expects, move with the fit or with any of the predictors?"""
    from scipy.special import chdtrc

    residuals, name = found.scaled, found.family.name
    if found.family.is_binomial and found.binary:
        raise LinmodError("a binary response's variance follows from its mean")
    # These families' deviance residuals are near normal whatever the mean, as Breusch-Pagan's test needs.
    near_normal = name in ("gaussian", "gamma", "inverse_gaussian")
    if near_normal and name != "gaussian":
        residuals = found.deviance / np.abs(found.deviance).max()
    inflation = 1.0
    if _crowded(found):
        # A level of m rows has h = 1 / m and inflates its own part by m / (m - 1); this is their average.
        leverage = found.leverage[found.leverage < 1]
        inflation = 1 + float((leverage**2 / (1 - leverage)).sum() / max(leverage.sum(), 1.0))
        if found.mixed:
            inflation = found.n / found.df
        residuals = _standardised(found, residuals)
    tests, rising = _against_fit(found, residuals, inflation)
    if near_normal and tests and found.model.spec.terms:
        trend = variance_trend(found.model, found.design, residuals)
        statistic = trend.statistic / inflation
        tests.append(Test("Breusch-Pagan", statistic, float(chdtrc(trend.df, statistic))))
    if not tests:
        raise LinmodError("the model has no predictor for the variance to depend on")

    def failed(failures: list[Test]) -> tuple[Test, str, str]:
        shown, fault = failures[0], "differs with the predictors"
        if any(test.name == tests[0].name for test in failures):
            shown, fault = tests[0], f"{'rises' if rising else 'falls'} with the fit"
        family = other_family(found) if rising or name != "gaussian" else ""
        advice = suggest(
            [robust_errors(found), "a random slope" * found.mixed, "weights", transformation(found) or family]
        )
        return shown, f"the variance {fault} {shown.cited}", advice

    return Evidence(tests, no_evidence_of("unequal variance"), failed)
