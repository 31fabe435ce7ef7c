"""Whatever the numbers, a fit is refused clearly or can be used: no panic, hang or stray warning."""

import contextlib
import os

import numpy as np
import pandas as pd
import pytest
from every_kind import KINDS, rows
from numpy.testing import assert_allclose

from linmod import LinmodError, families, glm, lm

pytestmark = pytest.mark.filterwarnings("ignore::linmod.LinmodWarning")

SEEDS = int(os.environ.get("LINMOD_TEST_HOSTILE", 24))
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


def use(fit, data):
    """Make every call, each of which must work unless the fit is of a kind that it does not apply to."""
    used = data.dropna(subset=[name for name in "yxzwo" if name in fit.formula.replace("offset", "") + "w"])
    counted, converged = used[used["w"] > 0], getattr(fit, "converged", True)
    assert fit.nobs == len(counted)
    assert repr(fit) and str(fit.summary()) and len(fit.glance())
    assert len(fit.tidy()) == len(fit.vcov()) == len(fit.coef)
    for type in ("response", "pearson", "deviance", "working"):
        assert len(fit.residuals(type)) == len(used)
    assert len(fit.influence(dfbetas=True)) == len(counted)
    if converged:
        assert np.isfinite(fit.coef).sum() == fit.rank
    predicted = fit.predict(data, interval="confidence", se=True).iloc[:, 0][counted.index].dropna()
    assert_allclose(predicted, fit.fitted[predicted.index], rtol=1e-9)

    is_normal = fit.family.name == "gaussian" and fit.family.link == "identity"
    # A robust covariance needs the squares of the values as well.
    sizes = counted.drop(columns="g").abs().to_numpy()
    has_squares = not ((sizes > 1e150) | (sizes > 0) & (sizes < 1e-150)).any()
    conditional = (
        (converged, lambda: fit.tidy(conf_int=True, exponentiate=True)),
        (has_squares, lambda: fit.vcov("HC3")),
        (has_squares and counted["g"].nunique() > 1, lambda: str(fit.summary(cluster="g"))),
        (is_normal, lambda: fit.predict(interval="prediction")),
    )
    for must_work, call in conditional:
        with contextlib.nullcontext() if must_work else contextlib.suppress(LinmodError):
            call()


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
    use(fit, data)
    return True


@pytest.mark.parametrize("first", range(0, 400, 100))
def test_hostile_numbers_give_a_result_or_a_clear_error(first):
    assert sum(map(exercise, range(first, first + 100))) > 40


def exercise_kind(name, seed):
    """The same for any kind, with any of its columns spoiled, and few rows or few levels."""
    kind, rng = KINDS[name], np.random.default_rng([seed, *name.encode()])
    n = rng.choice([1, 2, 5, 12] if seed % 3 == 0 else [60, 60, 200])
    data = rows(n, seed, units=rng.choice([1, 2, 6, 6, 6, 6]))
    data["o"] = 0.1 * data["z"]
    for column in rng.choice(["y", "count", "grade", "x", "z", "e", "w", "o"], 5, replace=False):
        data[column] = hostile(rng, data[column].to_numpy())
    options = {"offset": "o"} if seed % 4 == 1 and name != "multinom" else {}
    options |= {"by": "site"} if seed % 4 == 2 and kind.takes_by else {}
    try:
        fit = kind.fit(data, weights="w", **options)
    except LinmodError:
        return False
    assert repr(fit) and len(fit.tidy()) and len(fit.glance())
    if "by" not in options or fit.coef.notna().any(axis=None):
        assert len(fit.residuals()) == len(fit.fitted)
    assert "by" in options or str(fit.summary())
    for call in (lambda: kind.tables(fit, data), lambda: fit.with_vcov(cluster="unit").tidy()):
        with contextlib.suppress(LinmodError):
            call()
    return True


@pytest.mark.parametrize("name", KINDS)
def test_every_kind_gives_a_result_or_a_clear_error(name):
    assert sum(exercise_kind(name, seed) for seed in range(SEEDS)) > SEEDS / 10


@pytest.mark.parametrize(
    ("name", "column", "unit"),
    [
        ("rq", "w", 1e-315),
        ("elastic_net", "w", 1e-315),
        ("elastic_net", "y", 1e-200),
        ("instruments", "z", 1e-310),
    ],
)
def test_units_that_underflow_are_refused(name, column, unit):
    data = rows(100)
    with pytest.raises(LinmodError, match="too small for float64"):
        KINDS[name].fit(data.assign(**{column: data[column] * unit}), weights="w")
