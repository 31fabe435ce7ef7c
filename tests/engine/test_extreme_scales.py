"""A distant origin, an outlier, an atypical sample or a narrow storage type does not change the answer."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import linmod
from linmod import LinmodError, LinmodWarning, RankWarning, SeparationWarning, glm, lm

LINKS = ["logit", "probit", "cloglog", "cauchit"]


def least_squares(X, y):
    """Coefficients and standard errors by NumPy's Householder QR."""
    r = np.linalg.qr(np.column_stack([X, y]), mode="r")
    inverse = np.linalg.inv(r[:-1, :-1])
    sigma = abs(r[-1, -1]) / np.sqrt(len(y) - len(inverse))
    return inverse @ r[:-1, -1], np.linalg.norm(inverse, axis=1) * sigma


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("origin", [-45, 0, 2000, 1.7e9])
@pytest.mark.parametrize("terms", ["age * g", "g / age", "0 + g + g:age"])
@pytest.mark.parametrize("levels", ["ae", "abcde"])
def test_a_level_that_its_slope_separates_is_found(levels, terms, origin, link):
    count = len(levels)
    data = {
        "g": np.repeat(list(levels), 4),
        "age": np.tile([30.0, 40, 50, 60], count) + origin,
        "y": [0, 1, 0, 1] * (count - 1) + [0, 0, 1, 1],
    }
    with pytest.warns(SeparationWarning):
        fit = glm(f"y ~ {terms}", data, "binomial", link=link)
    alone = glm("y ~ x", {"x": [0, 1, 2, 3], "y": [0, 1, 0, 1]}, "binomial", link=link)
    assert fit.converged and fit.separated == ["ge", "age:ge" if terms == "age * g" else "ge:age"]
    assert_allclose(fit.deviance, (count - 1) * alone.deviance, rtol=1e-9)


def logistic_rows(n):
    rng = np.random.default_rng(0)
    x = rng.normal(size=n)
    return pd.DataFrame({"x": x, "y": 1.0 * (rng.random(n) < special.expit(x)), "z": rng.normal(size=n)})


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("outlier", [1e12, 1e15, -1e18, 9.97e36, 1e99])
@pytest.mark.parametrize(("n", "row"), [(30, 0), (1000, 0), (20_000, 300), (40_000, 0)])
def test_an_outlier_that_is_fitted_perfectly_counts_for_nothing(n, row, outlier, link):
    data = logistic_rows(n)
    data.loc[row, ["x", "y"]] = outlier, float(outlier > 0)
    fit, without = (glm("y ~ x + z", rows, "binomial", link=link) for rows in (data, data.drop(row)))
    assert_allclose([*fit.coef, *fit.se, fit.deviance], [*without.coef, *without.se, without.deviance], 1e-6)


@pytest.mark.parametrize("outlier", [1e15, 1e18, 1e30])
@pytest.mark.parametrize("terms", ["x * g", "x * h", "x * I(z > 0)"])
def test_an_outlier_that_is_in_two_columns_aliases_neither(terms, outlier):
    data = logistic_rows(1000).assign(g=np.resize(list("ba"), 1000), h=np.resize(list("bacdef"), 1000))
    data.loc[0, ["x", "y", "z"]] = outlier, 1, 1
    fit, without = (glm(f"y ~ {terms}", rows, "binomial") for rows in (data, data[1:]))
    assert_allclose([*fit.coef, *fit.se], [*without.coef, *without.se], rtol=1e-6)


@pytest.mark.parametrize("outlier", [1e12, 1e18])
def test_such_an_outlier_leaves_the_profile_intervals_alone(outlier):
    data = logistic_rows(1000)
    data.loc[0, ["x", "y"]] = outlier, 1
    fit, without = (glm("y ~ x + z", rows, "binomial") for rows in (data, data[1:]))
    assert_allclose(fit.confint(), without.confint(), rtol=0, atol=1e-7)


def test_several_outliers_of_different_sizes():
    data = logistic_rows(1000)
    data.loc[:2, "x"], data.loc[:2, "y"] = [1e30, -1e18, 1e9], [1, 0, 1]
    without = glm("y ~ x", data[3:], "binomial")
    assert_allclose(glm("y ~ x", data, "binomial").coef, without.coef, rtol=1e-7)


def test_an_outlier_against_the_trend_holds_its_own_slope_at_zero_and_no_other():
    data = logistic_rows(1000)
    data["z"] += data["y"]
    data.loc[0, ["x", "y"]], data.loc[1, ["z", "y"]] = (1e18, 1), (1e18, 0)
    fit, without = glm("y ~ x + z", data, "binomial"), glm("y ~ x", data[2:], "binomial")
    assert_allclose([*fit.coef, fit.deviance], [*without.coef, 0, without.deviance], rtol=1e-7, atol=1e-15)


@pytest.mark.parametrize("family", ["poisson", *map(linmod.families.Tweedie, (1.1, 1.5, 1.9))], ids=str)
@pytest.mark.parametrize("outlier", [1e6, 1e18])
def test_an_outlier_whose_response_is_zero(outlier, family):
    rng = np.random.default_rng(0)
    x = rng.normal(size=500)
    y = rng.poisson(np.exp(-x))
    fit = glm("y ~ x", {"x": np.r_[outlier, x], "y": np.r_[0, y]}, family)
    assert_allclose(fit.coef, glm("y ~ x", {"x": x, "y": y}, family).coef, rtol=1e-7)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
@pytest.mark.parametrize("outlier", [1e6, 1e15])
def test_an_outlier_does_not_hold_firths_estimate_at_zero(outlier, link):
    data = logistic_rows(1000)
    data.loc[0, ["x", "y"]] = outlier, 1
    fit, without = (glm("y ~ x", rows, "binomial", link=link, firth=True) for rows in (data, data[1:]))
    assert_allclose(fit.coef, without.coef, rtol=1e-7)


def test_an_outlier_does_not_hide_separation():
    x = np.r_[np.arange(20.0), 1e18]
    with pytest.warns(SeparationWarning):
        fit = glm("y ~ x", {"x": x, "y": x > 7}, "binomial")
    assert fit.converged and fit.deviance == 0 and fit.separated == ["(Intercept)", "x"]


@pytest.mark.parametrize("decay", [5, 20, 50, 200])
def test_a_column_of_which_the_sample_sees_only_the_tail(decay):
    t = np.arange(10**6)
    k = np.where(t >= 480_000, np.exp(-abs(t - 480_000) / decay), 0)
    data = {"k": k, "y": k + np.sin(t)}
    expected = least_squares(np.c_[np.ones_like(k), k], data["y"])
    for fit in (lm("y ~ k", data), glm("y ~ k", data)):
        assert_allclose([fit.coef, fit.se], expected, rtol=1e-8)
    reverse = lm("k ~ y", data)
    assert_allclose(
        [reverse.coef, reverse.se], least_squares(np.c_[np.ones_like(k), data["y"]], k), rtol=1e-8
    )


@pytest.mark.parametrize(
    "terms", ["lat * lon", "lat * lon * g", "I(lat + 0) + lon + lat:lon", "lat + I(lat^2)"]
)
def test_float32_values_far_from_zero_fit_as_in_float64(terms):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 1000))
    values = {"lat": 40.7 + 0.02 * a, "lon": -74 + 0.02 * b, "y": a * b + rng.normal(size=1000)}
    narrow, g = pd.DataFrame(values, dtype="float32"), np.resize(list("abcde"), 1000)
    fit, wide = (lm(f"y ~ {terms}", data.assign(g=g)) for data in (narrow, narrow.astype(float)))
    assert_allclose([fit.coef, fit.se], [wide.coef, wide.se], rtol=1e-9)
    if terms == "lat * lon":
        lat, lon = narrow["lat"].astype(float) - 40.7, narrow["lon"].astype(float) + 74
        coef, se = least_squares(np.c_[np.ones(1000), lat, lon, lat * lon], narrow["y"])
        assert_allclose(fit.coef.iloc[3] / fit.se.iloc[3], coef[3] / se[3], rtol=1e-9)


def test_whole_float32_numbers_near_their_last_digit_are_not_constant():
    steps = np.resize([0, 1, 2], 30)
    fit = lm("y ~ x", {"x": np.float32(1e7 + steps), "y": 2.0 * steps + np.repeat([-1, 1], 15)})
    assert_allclose(fit.coef["x"], 2)


def test_a_total_that_was_rounded_to_float32_is_aliased_with_its_parts():
    a, b, z, y = np.random.default_rng(0).normal(5, 1, size=(4, 200)).astype("float32")
    with pytest.warns(RankWarning, match="total depends on 'a', 'b'"):
        fit = lm("y ~ (a + b + total) * z", {"a": a, "b": b, "total": a + b, "z": z, "y": y})
    assert list(fit.coef.index[fit.coef.isna()]) == ["total", "total:z"]


@pytest.mark.parametrize("origin", [0, 2000, 1.7e9])
@pytest.mark.parametrize("contrasts", ["treatment", "sum"])
@pytest.mark.parametrize("terms", ["t * g", "g / t", "0 + g * t", "0 + t * g"])
def test_a_level_seen_at_one_time_is_predicted_only_then(terms, contrasts, origin, tmp_path):
    data = {"g": list("aaabb"), "t": origin + np.array([0, 100, 200, 100, 100]), "y": [1, 2.1, 2.9, 5, 5.2]}
    with pytest.warns(RankWarning):
        fit = lm(f"y ~ {terms}", data, contrasts=contrasts)
    fit.save(tmp_path / "fit.json")
    for model in (fit, linmod.load(tmp_path / "fit.json")):
        with pytest.warns(LinmodWarning):
            predicted = model.predict({"g": list("bbba"), "t": origin + np.array([160, 101, 100, 160])})
        assert_allclose(predicted, [np.nan, np.nan, 5.1, 2.57], rtol=1e-7)


@pytest.mark.parametrize("terms", ["t * g", "t * x", "0 + g + t", "0 + t + g"])
def test_timestamps_in_an_interaction_converge(terms):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        data = pd.DataFrame({"t": rng.integers(60, size=200), "g": rng.choice(["a", "b"], 200)})
        data["x"], data["y"] = rng.normal(size=200), rng.random(200) < special.expit(data["t"] / 30 - 1)
        near, far = (glm(f"y ~ {terms}", rows, "binomial") for rows in (data, data.eval("t = t + 1.7e9")))
        assert far.converged
        assert_allclose(far.deviance, near.deviance, rtol=1e-10)


@pytest.mark.parametrize("fitter", [lm, glm])
@pytest.mark.parametrize(
    ("n", "huge"), [(3, slice(1)), (50, slice(1)), (50, slice(45)), (20_000, slice(300, 301))]
)
def test_weights_that_cancel_a_huge_value(n, huge, fitter):
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 10, n)
    x[huge] *= 1e18
    y = 3 + x * (2 + rng.normal(size=n))
    fit = fitter("y ~ x", {"x": x, "y": y}, weights=1 / x**2)
    assert_allclose([fit.coef, fit.se], least_squares(np.c_[1 / x, np.ones(n)], y / x), rtol=1e-8)


def test_heavy_rows_that_the_sample_misses():
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 2, 20_000) * 1e18
    x[300:320] = rng.uniform(1, 10, 20)
    y = 3 + x * (2 + rng.normal(size=len(x)))
    fit = lm("y ~ x", {"x": x, "y": y}, weights=1 / x**2)
    assert_allclose([fit.coef, fit.se], least_squares(np.c_[1 / x, np.ones(len(x))], y / x), rtol=1e-8)


@pytest.mark.parametrize("noise", [0, 1])
@pytest.mark.parametrize("unit", [1e200, 1e-200])
def test_a_coefficient_beyond_float64_is_an_error_that_names_it(unit, noise):
    dose, z, error = np.random.default_rng(0).normal(size=(3, 40))
    y = dose + z + noise * error
    with pytest.raises(LinmodError, match=r"coefficient of 'dose' .* too large or too small"):
        lm("y ~ dose + z", {"y": y * unit, "dose": dose / unit, "z": z})

    units = np.repeat([1, unit], 20)
    data = {"y": (y + error) * units, "dose": dose / units, "site": np.repeat(["near", "far"], 20)}
    with pytest.warns(LinmodWarning, match="coefficient of 'dose'"):
        fits = lm("y ~ dose", data, by="site")
    assert fits["far"].coef.isna().all() and fits["near"].coef.notna().all()


def test_a_glm_coefficient_beyond_float64_is_an_error_too():
    data = logistic_rows(100).eval("x = x * 1e-310")
    with pytest.raises(LinmodError, match="coefficient of 'x'"):
        glm("y ~ x", data, "binomial")


@pytest.mark.parametrize("unit", [1e200, 1e120, 1e-120, 1e-160, 1e-200])
@pytest.mark.parametrize("family", ["gaussian", "gamma", "quasipoisson", "inverse_gaussian"])
@pytest.mark.parametrize("link", ["log", None])
def test_a_glm_in_extreme_units_has_the_same_tests_or_is_refused(family, link, unit):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 50)
    y = rng.gamma(9, np.exp(x / 3))
    expected = glm("y ~ x", {"x": x, "y": y}, family, link=link).tidy()["statistic"][1]
    try:
        fit = glm("y ~ x", {"x": x, "y": y * unit}, family, link=link)
    except LinmodError as error:
        assert "too large or too small" in str(error)
        assert family == "inverse_gaussian" or abs(np.log10(unit)) > 150
    else:
        assert_allclose(fit.tidy()["statistic"][1], expected, rtol=1e-7)


@pytest.mark.parametrize("unit", [1e200, 1e-200])
def test_extreme_units_that_cancel_are_no_error(unit):
    x, y = np.random.default_rng(0).normal(size=(2, 40))
    fit, (coef, se) = lm("y ~ x", {"x": x * unit, "y": y * unit}), least_squares(np.c_[np.ones(40), x], y)
    assert_allclose([fit.coef / [unit, 1], fit.se / [unit, 1]], [coef, se], rtol=1e-12)
