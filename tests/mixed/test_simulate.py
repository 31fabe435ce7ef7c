"""Simulated responses have the moments that the fit implies, on the data's own rows."""

import numpy as np
import pandas as pd
import pytest

from linmod import LinmodError, LinmodWarning, families, glm, glmer, lm, lm_fit, lmer

DRAWS = 2000


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(3)
    g, x = np.repeat(np.arange(12), 5), np.tile(np.arange(5.0), 12)
    effects = rng.normal(size=(2, 12))[:, g]
    eta = 1 + 0.1 * x + 0.5 * effects[0]
    columns = {"g": g, "h": rng.integers(4, size=60), "x": x, "year": x + 2000, "o": rng.normal(0, 0.2, 60)}
    columns["w"] = w = rng.integers(1, 6, 60)
    columns["y"] = 3 * effects[0] + x * effects[1] + columns["h"] + rng.normal(size=60)
    columns["count"], columns["amount"] = rng.poisson(np.exp(eta)), rng.gamma(8, np.exp(eta) / 8)
    columns["wins"] = rng.binomial(w, 1 / (1 + np.exp(1 - eta)))
    return pd.DataFrame(columns, index=[f"r{i}" for i in range(60)])


def assert_moments(draws, mean, variance):
    """Each row's mean and variance, and their averages over the rows, to five standard errors."""
    z = (draws.to_numpy() - np.asarray(mean)[:, None]) / np.sqrt(np.asarray(variance))[:, None]
    for values in (z, z * z - 1):
        for part in (*values, values.mean(axis=0)):
            assert abs(part.mean()) <= 5 * part.std() / np.sqrt(len(part)) + 1e-12


def test_a_linear_model_takes_weights_as_precisions(data):
    fit = lm("y ~ x + offset(10 * o)", data, weights="w")
    assert_moments(fit.simulate(DRAWS, 1), fit.fitted, fit.sigma**2 / data.w)


@pytest.mark.parametrize(
    ("response", "family", "power"),
    [
        ("amount", "gaussian", 0),
        ("count", "poisson", 1),
        ("amount", "gamma", 2),
        ("amount", "exponential", 2),
        ("amount", "inverse_gaussian", 3),
        ("count", families.Tweedie(1), 1),
        ("count", families.Tweedie(1.4), 1.4),
    ],
)
def test_the_variance_is_a_power_of_the_mean(data, response, family, power):
    fit = glm(f"{response} ~ x + offset(o)", data, family, link="log", weights="w")
    dispersion = fit.glance()["dispersion"][0]
    assert_moments(fit.simulate(DRAWS, 2), fit.fitted, dispersion * fit.fitted**power / data.w)


def test_a_tweedie_response_has_exact_zeros(data):
    fit = glm("count ~ 1", data, families.Tweedie(1.5))
    chance = np.exp(-2 * np.sqrt(data["count"].mean()) / fit.glance()["dispersion"][0])
    assert (fit.simulate(DRAWS, 1) == 0).to_numpy().mean() == pytest.approx(chance, rel=0.06)


def test_the_negative_binomial_uses_the_estimated_theta(data):
    fit = glm("count ~ x", data, "negative_binomial", weights="w")
    assert_moments(fit.simulate(DRAWS, 3), fit.fitted, (fit.fitted + fit.fitted**2 / fit.theta) / data.w)


def test_binomial_draws_are_on_the_scale_of_the_response(data):
    counts = glm("cbind(wins, w - wins) ~ x", data, "binomial")
    draws, p = counts.simulate(DRAWS, 4), counts.fitted
    assert_moments(draws, data.w * p, data.w * p * (1 - p))
    assert (draws % 1 == 0).all(axis=None)
    shares = glm("I(wins / w) ~ x", data, "binomial", weights="w").simulate(5, 4)
    pd.testing.assert_frame_equal(shares.mul(data.w, axis=0), draws.iloc[:, :5])


def test_new_effects_give_the_marginal_covariance(data):
    fit = lmer("y ~ year + offset(o) + (year | g) + (1 | h)", data, weights="w")
    first, slope, correlation, crossed, sigma = fit.variances.estimate
    z = np.column_stack([np.full(60, first), data.year * slope])
    same_g, same_h = (np.equal.outer(*[data[name].to_numpy()] * 2) for name in "gh")
    covariance = same_g * (z @ [[1, correlation], [correlation, 1]] @ z.T) + same_h * crossed**2
    covariance += np.diag(sigma**2 / data.w)
    errors = fit.simulate(DRAWS, 5).sub(fit.predict(random=False), axis=0)
    white = np.linalg.solve(np.linalg.cholesky(covariance), errors)
    assert np.abs(white @ white.T / DRAWS - np.eye(60)).max() < 5 * np.sqrt(2 / DRAWS)
    assert_moments(fit.simulate(DRAWS, 5, conditional=True), fit.fitted, sigma**2 / data.w)


def test_counts_with_new_effects_are_poisson_lognormal(data):
    fit = glmer("count ~ x + offset(o) + (1 | g)", data, "poisson")
    variance = fit.variances.estimate[0] ** 2
    mean = fit.predict(random=False) * np.exp(variance / 2)
    assert_moments(fit.simulate(DRAWS, 6), mean, mean + mean**2 * np.expm1(variance))


def test_a_mixed_gamma_model_uses_its_shape(data):
    fit = glmer("amount ~ x + (1 | g)", data, "gamma", link="log")
    assert_moments(fit.simulate(DRAWS, 7, conditional=True), fit.fitted, (fit.sigma * fit.fitted) ** 2)


def test_an_impossible_mean_gives_nan_and_a_warning(data):
    fit = glmer("amount ~ 1 + (1 | g)", data, "gamma", link="identity")
    with pytest.warns(LinmodWarning, match="outside the range of the gamma"):
        draws = fit.simulate(300, 1)
    assert draws.isna().any(axis=None)
    assert not (draws <= 0).any(axis=None)


@pytest.mark.parametrize(("function", "formula"), [(lm, "y ~ x"), (lmer, "y ~ x + (1 | g)")])
def test_rows_are_those_of_the_fitted_values(data, function, formula):
    holed = data.assign(x=data.x.mask(data.index == "r7"), w=data.w.mask(data.g == 0, 0))
    for action in ("omit", "exclude"):
        fit = function(formula, holed, weights="w", na_action=action)
        draws = fit.simulate(2, 1)
        assert draws.index.equals(fit.fitted.index)
        expected = function(formula, holed.dropna().query("w > 0"), weights="w").simulate(2, 1)
        pd.testing.assert_frame_equal(draws.dropna(), expected)


def test_a_seed_fixes_each_draw_however_many_there_are(data):
    fit = lmer("y ~ x + (x | g)", data)
    pd.testing.assert_frame_equal(fit.simulate(2, 9), fit.simulate(7, 9)[["sim_1", "sim_2"]])
    assert fit.simulate(2, np.random.default_rng(1)).equals(fit.simulate(2, np.random.default_rng(1)))
    assert not fit.simulate().equals(fit.simulate())


def test_a_fit_on_a_matrix_gives_an_array(data):
    draws = lm_fit(np.column_stack([np.ones(60), data.x]), data.y.to_numpy()).simulate(3, 1)
    assert isinstance(draws, np.ndarray)
    np.testing.assert_allclose(draws, lm("y ~ x", data).simulate(3, 1))


def test_what_cannot_be_drawn_is_refused(data):
    fit = lm("y ~ x", data)
    for options in ({"draws": 0}, {"draws": 2.5}, {"draws": True}, {"seed": -1}, {"seed": "a"}):
        with pytest.raises(LinmodError, match="is not valid"):
            fit.simulate(**options)
    with pytest.raises(LinmodError, match="only a mean and a variance"):
        glm("count ~ x", data, "quasipoisson").simulate()
    with pytest.raises(LinmodError, match="Tweedie power"):
        glm("amount ~ x", data, families.Tweedie(2.5)).simulate()
    with pytest.warns(LinmodWarning, match="not all whole"):
        fractional = glm("I(g > 5) ~ 1", data, "binomial", weights=np.full(60, 1.5))
    with pytest.raises(LinmodError, match="whole number of trials"):
        fractional.simulate()
    with pytest.raises(LinmodError, match="GB of memory"):
        lm("y ~ 1", {"y": np.arange(1e6)}).simulate(10**7)
