"""Small mixed models on which other software goes wrong."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from support import fixture

from linmod import datasets, emmeans, glmer, lmer

R = fixture("mixed_hard_cases")
D = pd.DataFrame(R["data"])


def assert_matches(fit, r):
    assert fit.converged and -2 * fit.loglik == pytest.approx(r["criterion"], abs=1e-6)
    assert_allclose(fit.coef, r["coef"], rtol=1e-5)
    assert_allclose(fit.se, r["se"], rtol=1e-5)
    expected = r.get("spreads") or [r["sd"]]
    assert_allclose(fit.variances.estimate[: len(expected)], expected, rtol=1e-5)


def test_a_false_boundary_is_passed_for_the_true_one():
    fit = lmer("y ~ x + (1 + x | g)", R["trap"]["data"])
    assert_matches(fit, R["trap"]["best"])
    assert -2 * fit.loglik < R["trap"]["usual"] - 0.3
    assert fit.singular and fit.variances.estimate[2] == -1


@pytest.mark.parametrize("origin", [0, 2000, 1e9])
def test_a_random_slope_is_the_same_from_any_origin(origin):
    fit, r = lmer("y ~ x + (1 + x | g)", D.assign(x=D.x + origin)), R["slopes"]
    assert -2 * fit.loglik == pytest.approx(r["criterion"], abs=1e-6)
    slope = fit.tidy().iloc[1]
    assert_allclose([slope.estimate, slope.std_error, slope.df], [r["coef"][1], r["se"][1], 6], rtol=1e-5)


@pytest.mark.parametrize("unit", [1e-150, 1e-6, 1e150])
def test_errors_and_degrees_of_freedom_are_the_same_in_any_unit(unit):
    fit = lmer("y ~ x + (1 + x | g)", D.assign(y=D.y * unit))
    assert_allclose(fit.se / unit, R["slopes"]["se"], rtol=1e-5)
    assert_allclose(fit.tidy().df, 6, rtol=1e-5)  # the design is balanced, and has seven groups


def test_groups_with_one_mean_have_a_variance_of_exactly_zero():
    y = D.y - D.groupby("g").y.transform("mean") + 5
    fit = lmer("y ~ 1 + (1 | g)", D.assign(y=y))
    assert fit.variances.estimate[0] == 0 and fit.singular and fit.converged
    assert_allclose([fit.coef.iloc[0], fit.se.iloc[0]], [5, y.sem()], rtol=1e-12)
    assert "(1 | g)" in str(fit.summary()).split("Fixed effects")[1]


@pytest.mark.parametrize("unit", [1, 1e-6, 1e6])
def test_kenward_roger_allows_for_weights_in_any_unit(unit):
    table = lmer("y ~ x + (1 | g)", D, df="kenward-roger", weights=D.w * unit).tidy()
    assert_allclose(table.std_error, R["kenward_roger"]["se"], rtol=1e-5)
    assert_allclose(table.df, R["kenward_roger"]["df"], rtol=1e-5)


def test_quadrature_gives_the_whole_likelihood():
    fit, r = glmer("count ~ 1 + (1 | g)", D, "poisson", nagq=25), R["quadrature"]
    assert -2 * fit.loglik == pytest.approx(r["criterion"], abs=1e-6)
    assert_allclose([fit.coef.iloc[0], fit.variances.estimate[0]], [r["intercept"], r["sd"]], rtol=1e-5)


def test_the_gamma_s_shape_is_estimated_with_the_variance():
    assert_matches(glmer("time ~ x + (1 | g)", D, "gamma", link="log"), R["gamma"])


def test_a_double_bar_gives_a_factor_s_columns_a_variance_each():
    assert_matches(lmer("y ~ f + (1 + f || g)", D.assign(f=pd.Categorical(D.x >= 2))), R["uncorrelated"])


def test_a_new_level_s_prediction_interval_has_the_variance_between_groups():
    fit, r = lmer("y ~ x + (1 + x | g)", D), R["slopes"]
    found = fit.predict({"x": [2, 2], "g": [5, 99]}, unseen="mean", interval="prediction").to_numpy()
    assert_allclose(found[:, 0], [R["at_group"], r["coef"][0] + 2 * r["coef"][1]], rtol=1e-6)
    intercept, slope, correlation, residual = r["spreads"]
    between = intercept**2 + 4 * slope**2 + 4 * correlation * intercept * slope
    assert found[1, 2] - found[1, 0] > stats.norm.ppf(0.975) * np.sqrt(between + residual**2)


def test_binary_errors_allow_for_the_estimated_variance_from_any_origin():
    assert_matches(glmer("hit ~ x + (1 | g)", D, "binomial"), R["binary"])
    fit = glmer("hit ~ I(x + 2000) + (1 | g)", D, "binomial")
    assert_allclose(
        [fit.coef.iloc[1], fit.se.iloc[1]], [R["binary"]["coef"][1], R["binary"]["se"][1]], rtol=1e-5
    )


def test_whole_plots_are_compared_with_their_own_error():
    oats = datasets.load("oats")
    plots = oats.groupby(["B", "V"], observed=True).Y.mean().unstack().to_numpy()
    residuals = plots - plots.mean(axis=0) - plots.mean(axis=1)[:, None] + plots.mean()
    pairs = emmeans(lmer("Y ~ N * V + (1 | B / V)", oats), "V").pairs().table
    assert_allclose(pairs.std_error, np.sqrt((residuals**2).sum() / 10 * 2 / 6), rtol=1e-6)
    assert_allclose(pairs.df, 10, rtol=1e-6)
    assert pairs.p_value.iloc[2] == pytest.approx(0.2458, abs=5e-5)
