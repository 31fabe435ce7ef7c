"""Diagnostics on hard inputs."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from support import B, D

from linmod import (
    LinmodError,
    RankWarning,
    box_cox,
    breusch_pagan,
    condition_number,
    durbin_watson,
    glm,
    lm,
    lm_fit,
    vif,
)
from linmod.diagnostics.durbin_watson import _chance_negative


def sample(n=300, seed=0):
    rng = np.random.default_rng(seed)
    return rng, pd.DataFrame({"x": rng.uniform(1, 5, n), "z": rng.normal(size=n), "e": rng.normal(size=n)})


def everything(fit):
    found = box_cox(fit)
    tests = (breusch_pagan(fit).p_value, durbin_watson(fit).p_value, *fit.check().table["p_value"].dropna())
    return [*vif(fit)["vif"], condition_number(fit), *tests, found.estimate, *found.conf_int]


@pytest.mark.parametrize("change", ["x = x * 1e170", "x = x * 1e-170", "x = x + 1.7e9", "y = y * 1e150"])
def test_units_and_origin_do_not_matter(change):
    assert_allclose(everything(lm("y ~ x + z", B.eval(change))), everything(lm("y ~ x + z", B)), rtol=1e-5)


def test_array_fits_get_the_same_diagnostics():
    arrays = lm_fit(np.column_stack([np.ones(8), B.x, B.z]), B.y.to_numpy())
    assert_allclose(everything(arrays), everything(lm("y ~ x + z", B)), rtol=1e-6)


def test_orthogonal_predictors_have_no_collinearity():
    fit = lm("y ~ poly(x, 3)", D)
    assert condition_number(fit) == pytest.approx(1)
    assert vif(fit)["vif"].tolist() == pytest.approx([1])


def test_exactly_dependent_terms_have_infinite_inflation():
    with pytest.warns(RankWarning):
        fit = lm("y ~ x + z + I(2 * x)", B)
    assert vif(fit)["vif"].tolist() == pytest.approx([np.inf, 1 / (1 - B.x.corr(B.z) ** 2), np.inf])
    assert condition_number(fit) == np.inf
    assert fit.check().table.loc["collinearity", "verdict"] == "exact dependence in x, I(2 * x)"


def test_breusch_pagan_sees_that_weights_account_for_the_variance():
    _, data = sample()
    data = data.eval("y = x + x * e")
    assert breusch_pagan(lm("y ~ x", data)).p_value < 1e-6
    p_values = [breusch_pagan(lm("y ~ x", data, weights=unit / data.x**2)).p_value for unit in (1, 100)]
    assert p_values[0] == pytest.approx(p_values[1])
    assert p_values[0] > 0.05


def test_breusch_pagan_gives_the_variance_a_constant_even_if_the_model_has_none():
    fit = lm("y ~ 0 + x", B)
    assert breusch_pagan(fit).statistic == pytest.approx(8 * (fit.residuals() ** 2).corr(B.x) ** 2)


@pytest.mark.parametrize(
    ("above", "below", "ratio"), [(1, 1, 0.3), (3, 2, 1e-6), (40, 40, 0.01), (90, 1, 0.01)]
)
def test_quadratic_form_tail_is_accurate_however_small(above, below, ratio):
    weights = np.r_[np.ones(above), np.full(below, -ratio)]
    assert _chance_negative(weights) == pytest.approx(
        stats.f.cdf(ratio * below / above, above, below), 1e-9, 0
    )


@pytest.mark.parametrize("n", [2048, 2049, 2050, 2051, 4100])
def test_durbin_watson_moments_are_exact_across_blocks(n):
    rng = np.random.default_rng(n)
    x, y = np.column_stack([np.ones(n), rng.normal(size=(n, 59))]), rng.normal(size=n)
    z = np.linalg.qr(x)[0]
    az = -np.diff(np.diff(z, axis=0), axis=0, prepend=0, append=0)
    p, q = 2 * (n - 1) - np.sum(z * az), 2 * (3 * n - 4) - 2 * np.sum(az**2) + np.sum((z.T @ az) ** 2)
    df = n - 60
    test = durbin_watson(lm_fit(x, y))
    spread = np.sqrt(2 * (q - p * p / df) / df / (df + 2))
    assert test.p_value == pytest.approx(stats.norm.cdf(test.statistic, p / df, spread), rel=1e-9)


def test_box_cox_looks_beyond_its_grid():
    _, data = sample()
    found = box_cox(lm("y ~ x", data.eval("y = (x + e / 10) ** (1 / 3)")))
    assert 2 < found.conf_int[0] < 3 < found.conf_int[1] < 3.5


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: box_cox(lm("z ~ x", B)), "z is -2 in row 4"),
        (lambda: box_cox(lm("y ~ x + offset(z)", B)), "offset"),
        (lambda: box_cox(lm("y ~ x", B), [0, np.nan]), "lambdas"),
        (lambda: breusch_pagan(lm("y ~ 1", B)), "no predictor"),
        (lambda: breusch_pagan(glm("y ~ x", D, "poisson")), "for linear models"),
        (lambda: durbin_watson(lm("y ~ x", B.head(3))), "2 degrees of freedom"),
        (lambda: durbin_watson(lm("y ~ x", B), "up"), "'two-sided', 'less', 'greater'"),
        (lambda: vif(B), "not a DataFrame"),
        (lambda: lm("y ~ x", B).check(5), "level"),
    ],
)
def test_what_cannot_be_tested_is_refused_by_name(call, message):
    with pytest.raises(LinmodError, match=message):
        call()


@pytest.mark.parametrize(
    ("n", "power", "noise"), [(8, 1, 0.5), (40, 0.37, 1e-7), (40, -3, 0.1), (60, 7, 0.02), (9000, 0.5, 0.2)]
)
def test_box_cox_finds_the_top_and_ends_of_its_own_profile(n, power, noise):
    rng = np.random.default_rng(n)
    x, w = rng.uniform(2, 5, (2, n))
    y = (x + noise * rng.normal(size=n)) ** (1 / power)
    found = box_cox(lm("y ~ x", {"x": x, "y": y}, weights=w))

    def loglik(power):
        scaled = np.expm1(power * (np.log(y) - np.log(y).mean())) / power
        return -n / 2 * np.log(lm("y ~ x", {"x": x, "y": scaled}, weights=w).rss)

    top, step = loglik(found.estimate), 1e-4 * np.ptp(found.conf_int)
    assert top - found.cutoff == pytest.approx(1.920729410347062, abs=1e-6)
    assert top >= max(loglik(found.estimate - step), loglik(found.estimate + step)) - 1e-7
    assert [loglik(end) for end in found.conf_int] == pytest.approx([found.cutoff] * 2, abs=1e-5)


def test_box_cox_of_a_response_that_hardly_varies_still_has_its_profile():
    found = box_cox(lm("I(y + 10000) ~ x", D))
    assert found.conf_int[0] == found.estimate == -np.inf and found.conf_int[1] > 1
    assert np.isfinite(found.table["loglik"]).all() and "-Inf" in str(found)
