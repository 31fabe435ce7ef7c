"""Whatever the numbers, every call gives a result or a `LinmodError`: no panic, hang or stray warning."""

import contextlib

import numpy as np
import pandas as pd
import pytest

from linmod import LinmodError, families, glm, lm

pytestmark = pytest.mark.filterwarnings("ignore::linmod.LinmodWarning")

EXTREMES = (0.0, -0.0, 5e-324, 1e-310, 1e-300, 1e-160, 1e-17, 1e17, 1e160, 1e300, 1.7e308, -1.7e308, np.nan)
FORMULAS = ("y ~ x", "y ~ x + z + g", "y ~ 0 + x", "y ~ x * g", "y ~ 1", "y ~ 0", "y ~ x:z + offset(o)")
MODELS = [
    *[families.Binomial(link) for link in ("logit", "probit", "cloglog", "cauchit", "log", "identity")],
    *[
        families.resolve(name, link)
        for name in (
            "gaussian",
            "poisson",
            "gamma",
            "inverse_gaussian",
            "negative_binomial",
            families.Tweedie(1.5),
        )
        for link in ("identity", "log", "inverse", "sqrt", "1/mu^2")
    ],
]
CALLS = (
    lambda fit, data: (repr(fit), str(fit.summary()), fit.glance(), fit.tidy(), fit.vcov(), fit.fitted),
    lambda fit, data: [fit.residuals(type) for type in ("response", "pearson", "deviance", "working")],
    lambda fit, data: fit.tidy(conf_int=True, exponentiate=True),
    lambda fit, data: (fit.vcov("HC3"), str(fit.summary(cluster="g"))),
    lambda fit, data: fit.influence(dfbetas=True),
    lambda fit, data: (fit.predict(data, interval="confidence", se=True), fit.predict(interval="prediction")),
)


def hostile(rng, values):
    """`values` as they are, or scaled, constant or peppered with extremes."""
    extreme = rng.choice(EXTREMES)
    with np.errstate(all="ignore"):
        choices = (
            values * extreme,
            np.full_like(values, extreme),
            np.full_like(values, values[0]),
            np.where(rng.random(len(values)) < 0.2, rng.choice(EXTREMES, len(values)), values),
            values * 10.0 ** rng.integers(-40, 40, len(values)),
        )
    return choices[rng.integers(len(choices))] if rng.random() < 0.35 else values


def exercise(seed):
    """Fit one random problem and use the fit in every way; False if the problem was refused."""
    rng = np.random.default_rng(seed)
    n, family = rng.choice([1, 2, 3, 6, 20, 300]), MODELS[rng.integers(len(MODELS))] if seed % 3 else None
    y = rng.integers(2, size=n) if family and family.is_binomial else rng.poisson(2, n) + rng.integers(2)
    columns = {"y": y, "x": rng.normal(size=n), "z": rng.random(n), "w": rng.random(n), "o": rng.random(n)}
    data = pd.DataFrame({name: hostile(rng, values.astype(float)) for name, values in columns.items()})
    data["g"], formula = np.resize(["a", "b", "c"], n), str(rng.choice(FORMULAS))
    firth = family in MODELS[:4] and seed % 2 == 0
    try:
        fit = (
            glm(formula, data, family, weights="w", firth=firth) if family else lm(formula, data, weights="w")
        )
    except LinmodError:
        return False
    for call in CALLS:
        with contextlib.suppress(LinmodError):
            call(fit, data)
    return True


@pytest.mark.parametrize("first", range(0, 400, 100))
def test_hostile_numbers_give_a_result_or_a_clear_error(first):
    assert sum(map(exercise, range(first, first + 100))) > 40
