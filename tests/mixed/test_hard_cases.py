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


@pytest.mark.parametrize("lone", [False, True])
def test_a_large_poisson_fit_has_the_errors_of_its_likelihood(lone):
    """Slopes within the groups are far better determined than the level that they share."""
    rng, n, groups = np.random.default_rng(4), 30_000, 8
    u, g, x = np.arange(n) % groups, rng.integers(4, size=n), rng.normal(size=n)
    y = rng.poisson(np.exp(1 + 0.3 * x + 0.1 * g + rng.normal(0, 0.7, groups)[u]))
    g[0], y[0] = 4 if lone else g[0], 3  # a level with a single row
    fit = glmer("y ~ 0 + factor(g) + x + (1 | u)", {"y": y, "g": g, "x": x, "u": u}, "poisson")
    X = np.column_stack([np.eye(g.max() + 1)[g], x])
    by_group = np.eye(groups)[u].T

    def gradient(parameters):
        """Laplace's approximation needs only each group's totals, and complex steps differentiate it."""
        beta, variance = parameters[:-1], parameters[-1]
        rates = np.exp(X @ beta)
        counts, totals, by_beta = by_group @ y, by_group @ rates, (by_group * rates) @ X

        def criterion(totals, variance):
            b = np.log(counts / totals)
            for _ in range(20):
                b = b + (counts - totals * np.exp(b) - b / variance) / (totals * np.exp(b) + 1 / variance)
            fitted = totals * np.exp(b)
            return fitted - counts * b + b * b / variance / 2 + np.log(1 + variance * fitted) / 2

        by_variance = criterion(totals, variance + 1e-30j).imag.sum() * 1e30
        return np.append(criterion(totals + 1e-30j, variance).imag * 1e30 @ by_beta - y @ X, by_variance)

    best = np.append(fit.coef, fit.variances.estimate[0] ** 2)
    # The level that the columns share gets a step of its own.
    steps = 1e-4 * np.eye(len(best))
    steps[0, : X.shape[1] - 1] = 1e-4
    hessian = np.linalg.solve(steps, [(gradient(best + h) - gradient(best - h)) / 2 for h in steps])
    assert_allclose(fit.se, np.sqrt(np.linalg.inv(hessian).diagonal()[:-1]), rtol=2e-6)
