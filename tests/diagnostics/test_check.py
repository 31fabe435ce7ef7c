"""The verdicts of `check` on data whose faults are known."""

import importlib
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from support import B, D

from linmod import LinmodWarning, SeparationWarning, anova, box_cox, datasets, glm, lm, vif

MTCARS = datasets.load("mtcars")


def sample(n=300, seed=0):
    rng = np.random.default_rng(seed)
    return rng, pd.DataFrame({"x": rng.uniform(1, 5, n), "z": rng.normal(size=n), "e": rng.normal(size=n)})


def found(fit, test):
    return fit.check().tests.query("test == @test").set_index("subject")


def test_check_finds_the_unequal_variance_of_fev():
    report = lm("FEV ~ Age", datasets.load("fev")).check()
    assert "equal variance" in report.problems
    assert "equal variance PROBLEM the variance rises with the fit (score test p < 2e-16)\n" in str(report)
    assert 'summary(vcov="HC3")' in report.table.loc["equal variance", "advice"]


@pytest.mark.parametrize("n", [300, 6000])
@pytest.mark.parametrize(
    ("problem", "plant"),
    [
        (None, lambda d: d),
        ("linearity", lambda d: d.eval("y = y + x ** 2 / 2")),
        ("normality", lambda d: d.assign(y=d.x + np.abs(d.e))),
        ("equal variance", lambda d: d.eval("y = x + e * (1 + x / 2)")),
        ("independence", lambda d: d.assign(y=d.y + np.roll(d.e, 1))),
        ("collinearity", lambda d: d.eval("z = x + z / 10")),
        ("influence", lambda d: d.assign(z=d.z.mask(d.index == 7, 500), y=d.y + d.z.mask(d.index == 7, 0))),
    ],
)
def test_check_finds_the_fault_that_was_planted(problem, plant, n):
    problems = lm("y ~ x + z", plant(sample(n)[1].eval("y = x + e"))).check(0.001).problems
    assert problem in problems if problem else not problems


@pytest.mark.parametrize("mean", [0.1, 5])
def test_overdispersion_check_keeps_its_level_and_finds_real_excess(mean):
    rng, data = sample(1000)

    def p_value(counts):
        return glm("y ~ x", data.assign(y=counts), "poisson").check().table.loc["overdispersion", "p_value"]

    assert 1 <= sum(p_value(rng.poisson(mean * np.exp(data.x / 3 - 1))) < 0.05 for _ in range(100)) <= 12
    assert p_value(rng.poisson(mean * rng.gamma(0.2, 5, 1000))) < 0.001


def test_the_advised_family_passes_the_overdispersion_check():
    rng, data = sample()
    data["y"] = rng.poisson(np.exp(data.x / 2) * rng.gamma(2, 0.5, 300))
    assert glm("y ~ x", data, "poisson").check().table.loc["overdispersion", "p_value"] < 1e-10
    assert glm("y ~ x", data, "negative_binomial").check().table.loc["overdispersion", "ok"]


def test_overdispersion_is_tested_for_grouped_but_not_binary_trials():
    rng, data = sample()
    data["k"] = rng.binomial(10, rng.beta(2, 2, 300))
    assert "overdispersion" in glm("cbind(k, 10 - k) ~ x", data, "binomial").check().problems
    assert "overdispersion" not in glm("cbind(k, 10 - k) ~ x", data, "quasibinomial").check().problems
    assert (
        "binary response" in glm("k > 5 ~ x", data, "binomial").check().table.loc["overdispersion", "verdict"]
    )


def test_independence_by_bounds_is_close_and_conservative(monkeypatch):
    fit = lm("e ~ x + z", sample(6000)[1])
    exact = fit.check().table.loc["independence", "p_value"]
    monkeypatch.setattr(
        importlib.import_module("linmod.diagnostics.check.independence"), "_MAX_SERIAL_WORK", 0
    )
    bounded = fit.check().table.loc["independence", "p_value"]
    # The bounds give away at most 2 (rank + 1) / sqrt(n) standard deviations.
    assert 0 < stats.norm.isf(exact / 2) - stats.norm.isf(bounded / 2) < 8 / np.sqrt(6000)


def test_separation_spoils_the_checks_only_when_it_takes_many_rows():
    rng, data = sample()
    data["y"] = rng.poisson(np.exp(data.x / 3)) * (data.index >= 5)
    data["rare"] = data.index < 5
    with pytest.warns(SeparationWarning):
        few, many = (glm("y ~ x + z + rare", rows, "poisson") for rows in (data, data.head(20)))
    without = glm("y ~ x + z", data[5:], "poisson")
    assert_allclose(vif(few)["vif"], [*vif(without)["vif"], np.nan], rtol=1e-6)
    assert_allclose(few.check().table["p_value"], without.check().table["p_value"], rtol=1e-5)
    assert "not tested: separation" in many.check().table.loc["independence", "verdict"]
    assert "no finite estimate" in " ".join(str(many.check()).split())


def test_check_says_what_it_could_not_test():
    with pytest.warns(LinmodWarning):
        table = lm("I(2 * x) ~ x", B).check().table
    assert table["ok"].isna().sum() == 5
    assert (
        table.loc["normality", "verdict"] == "not tested: the fit is perfect, so it has no residuals to test"
    )
    assert "no curvature" in lm("y ~ a", D).check().table.loc["linearity", "verdict"]


def test_a_curve_that_the_fitted_values_hide_is_found_and_named():
    y = [9, 4, 2, 0, 1, 5, 9, 29, 25, 21, 20, 21, 24, 30]
    data = {"x": [*range(-3, 4)] * 2, "g": ["a"] * 7 + ["b"] * 7, "y": y}
    row = lm("y ~ x + g", data).check().table.loc["linearity"]
    assert row["verdict"] == "the residuals curve in x (square p = 2.4e-10)"


@pytest.mark.parametrize("weights", [None, "hp", "carb - 1"])
def test_curvature_tests_are_those_of_the_added_square(weights):
    fit = lm("mpg ~ wt * factor(am) + log(disp) + vs", MTCARS, weights=weights)
    added = {
        v: anova(fit, fit.update(f". ~ . + I({v}^2)")).table["p_value"].iloc[1] for v in ("wt", "log(disp)")
    }
    assert found(fit, "square")["p_value"].to_dict() == pytest.approx(added, rel=1e-8)


@pytest.mark.parametrize(
    ("formula", "shape", "term"),
    [
        ("y ~ x + z", "z ** 3 - 3 * z", "z"),
        ("y ~ x + poly(z, 2)", "z ** 3", "poly(z, 2)"),
        ("y ~ x + z + I(z^2)", "z ** 3", "z"),
        ("y ~ x + I(z + 1.7e9)", "z ** 2", "I(z + 1.7e+09)"),
    ],
)
def test_the_term_that_curves_is_named(formula, shape, term):
    verdict = (
        lm(formula, sample()[1].eval(f"y = 30 * x + {shape} + e")).check().table.loc["linearity", "verdict"]
    )
    assert verdict.startswith(f"the residuals curve in {term}")


def test_a_curve_in_a_glm_is_named():
    rng, data = sample()
    data["y"] = rng.poisson(np.exp(data.x / 2 - data.z**2 / 3))
    assert "curve in z (" in glm("y ~ x + z", data, "poisson").check().table.loc["linearity", "verdict"]


def test_variance_against_the_fit_is_the_score_test():
    fit = lm("dist ~ speed", datasets.load("cars"))
    # car::ncvTest
    assert_allclose(
        found(fit, "score test").iloc[0][["statistic", "p_value"]].tolist(), [4.650233, 0.03104933], 1e-6
    )


def test_an_outlier_of_low_leverage_has_bonferronis_p_value():
    data = sample(60)[1].eval("y = x + e")
    data.loc[23, ["x", "z", "y"]] = 3, 0, 9
    fit = lm("y ~ x + z", data.set_axis(range(1, 61)))
    row, influence = fit.check().table.loc["influence"], fit.influence().loc[24]
    assert influence["cooks_d"] < 0.5
    assert row["verdict"].startswith("row 24 is an outlier")
    assert row["p_value"] == pytest.approx(120 * stats.t.sf(influence["student_resid"], 56), rel=1e-8)


def test_cooks_distance_is_that_of_influence():
    fit = glm("carb ~ wt + qsec", MTCARS, "poisson")
    assert found(fit, "Cook's distance")["statistic"].item() == pytest.approx(
        fit.influence()["cooks_d"].max()
    )


@pytest.mark.parametrize(
    ("family", "n"), [("gaussian", 10), ("gaussian", 100), ("poisson", 40), ("binomial", 80)]
)
def test_a_correct_model_seldom_gets_any_problem(family, n):
    rng, alarms = np.random.default_rng(n), 0
    for _ in range(150):
        x, z, e = rng.normal(size=(3, n))
        y = {"gaussian": x + e, "poisson": rng.poisson(np.exp(x / 2)), "binomial": 1 * (x / 2 > e)}[family]
        alarms += bool(glm("y ~ x + z", {"x": x, "z": z, "y": y}, family).check(0.1).problems)
    assert alarms <= 15


def test_the_thresholds_add_up_to_the_level_and_a_pass_claims_no_more_than_it_knows():
    report = lm("y ~ x + z", sample()[1].eval("y = x + e")).check(0.02)
    assert report.tests["threshold"].sum() == pytest.approx(0.02)
    assert report.table["verdict"].str.startswith("no evidence of").all()


@pytest.mark.parametrize("ascending", [True, False])
@pytest.mark.parametrize(
    ("response", "family", "terms", "keys"),
    [
        ("y", "gaussian", "x", ["y"]),
        ("y", "gaussian", "x", ["g", "y"]),
        ("y", "gaussian", "x + factor(pair)", ["pair", "y"]),
        ("hit", "binomial", "x", ["hit"]),
        ("hit", "binomial", "x + factor(g)", ["g", "hit"]),
        ("count", "poisson", "x", ["g", "count"]),
        ("count", "poisson", "z + offset(log(x))", ["rate"]),
    ],
)
def test_independence_is_not_testable_on_rows_sorted_by_the_response(
    response, family, terms, keys, ascending
):
    rng, data = sample(120)
    data = data.eval("y = x + e").assign(g=data.index % 4, pair=data.index % 60, hit=1 * (data.e > 0))
    data = data.assign(count=rng.poisson(2 * data.x)).eval("rate = count / x")
    formula = f"{response} ~ {terms}"
    assert pd.notna(glm(formula, data, family).check().table.loc["independence", "ok"])
    row = glm(formula, data.sort_values(keys, ascending=ascending), family).check().table.loc["independence"]
    assert pd.isna(row["ok"]) and "sorted by the response" in row["verdict"]


@pytest.mark.parametrize("drift", [0, 1, 10])
def test_a_series_that_rises_with_time_is_still_tested(drift):
    t = np.arange(200)
    y = drift * t + np.random.default_rng(1).normal(size=200).cumsum()
    assert "independence" in lm("y ~ t", {"t": t, "y": y}).check().problems


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
def test_excess_zeros_are_counted_against_those_expected(family):
    rng, data = sample(500)
    data["y"] = rng.poisson(np.exp(1 + data.x / 3)) * (rng.random(500) < 0.8)
    fit = glm("y ~ x", data, family)
    law = (
        stats.nbinom(fit.theta, fit.theta / (fit.theta + fit.fitted))
        if fit.theta
        else stats.poisson(fit.fitted)
    )
    row = fit.check().table.loc["excess zeros"]
    assert not row["ok"]
    assert row["verdict"].startswith(f"{(data.y == 0).sum()} zeros against {law.pmf(0).sum():.1f} expected")


@pytest.mark.parametrize(
    ("formula", "positive"),
    [
        ("k ~ x", False),
        ("I(k + 0.5) ~ x", True),
        ("I(k - 2) ~ x", False),
        ("I(k + 0.5) ~ x + offset(z)", False),
    ],
)
def test_the_advice_can_be_followed(formula, positive):
    rng, data = sample()
    data["k"] = rng.poisson(np.exp(data.x)) * (data.e > 0)
    fit = lm(formula, data)
    advice = " ".join(fit.check().table["advice"])
    assert advice and ("box_cox" in advice) == positive
    if positive:
        assert np.isfinite(box_cox(fit).estimate)
    for family in re.findall(r'family="(\w+)"', advice):
        assert glm(formula, data, family, link="log").converged


def test_each_inflation_figure_has_one_name():
    fit = lm("mpg ~ wt * factor(cyl)", MTCARS)
    table = vif(fit)
    assert_allclose(table["adjusted_gvif"], table["vif"] ** (1 / (2 * table["df"])))
    verdict = fit.check().table.loc["collinearity", "verdict"]
    assert f"adjusted GVIF {table['adjusted_gvif'].max():.3g}" in verdict
    fit = lm("mpg ~ .", MTCARS)
    assert (
        fit.check()
        .table.loc["collinearity", "verdict"]
        .startswith(f"VIF up to {vif(fit)['vif'].max():.3g} in")
    )


@pytest.mark.parametrize("terms", ["x * z", "x + I(x^2) + z", "x * I(z > 0)", "x + I(x^2)"])
def test_the_collinearity_verdict_does_not_depend_on_a_predictors_origin(terms):
    data = sample()[1].eval("x = x + 2000")
    fit = lm(f"e ~ {terms}", data)
    assert vif(fit)["vif"].max() > 1000
    assert "collinearity" not in fit.check().problems
    assert (
        "collinearity"
        in lm(f"e ~ {terms} + w", data.assign(w=data.x + np.sin(data.index) / 9)).check().problems
    )


@pytest.mark.parametrize("size", [2, 3])
def test_a_factor_with_few_rows_in_each_level_is_no_sign_of_unequal_variance(size):
    data = sample(600)[1].assign(subject=np.arange(600) // size)
    assert lm("e ~ x + factor(subject)", data).check().problems == []
    assert "equal variance" in lm("I(9 * x + e * x^2 / 4) ~ x + factor(subject)", data).check().problems
