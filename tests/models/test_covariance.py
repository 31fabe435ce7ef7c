"""Robust and clustered covariances: their degrees of freedom, exact zeros, and very unequal variances."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import D, fixture

from linmod import LinmodError, LinmodWarning, anova, datasets, glm, linear_hypothesis, lm

R, CARS = fixture("covariance"), datasets.load("mtcars")
MODELS = {
    "lm": lambda data, **options: lm("mpg ~ wt + hp", data, **options),
    "poisson": lambda data, **options: glm("gear ~ wt + hp", data, "poisson", **options),
    "gamma": lambda data, **options: glm("mpg ~ wt + hp", data, "gamma", **options),
}


def test_three_clusters_give_two_degrees_of_freedom_as_in_fixest():
    fit = lm("mpg ~ wt", CARS)
    assert fit.tidy(cluster="cyl").p_value[1] == pytest.approx(0.030804, abs=5e-7)
    text = str(fit.summary(cluster="cyl"))
    assert "clustered by cyl; 3 clusters" in text and "on 1 and 2 DF,  p-value: 0.0308" in text


@pytest.mark.parametrize("name", MODELS)
def test_clustered_tests_and_intervals_have_one_degree_of_freedom_less_than_the_clusters(name):
    fit, case = MODELS[name](CARS), R[name]
    expected = np.hstack([case["table"], case["bounds"]])
    assert_allclose(fit.tidy(conf_int=True, cluster="carb").iloc[:, 1:], expected, rtol=1e-6)
    assert_allclose(fit.confint(cluster="carb"), case["bounds"], rtol=1e-6)
    test = linear_hypothesis(fit, ["wt", "hp"], cluster="carb")
    assert_allclose([test.statistic, test.p_value, *test.df], [case["f"], case["p"], 2, 5], rtol=1e-6)
    terms = anova(fit, type=2, cluster="carb")
    assert_allclose(terms.table.p_value[:2], expected[1:, 3], rtol=1e-6)
    assert all("6 clusters" in str(report) for report in (test, terms, fit.summary(cluster="carb")))
    both = pd.concat([CARS.assign(k=1), CARS[CARS.carb < 6].assign(k=2)], ignore_index=True)
    groups = MODELS[name](both, by="k").tidy(conf_int=True, cluster="carb").iloc[:, 2:]
    assert_allclose(groups[:3], expected, rtol=1e-6)
    fewer = MODELS[name](CARS[CARS.carb < 6]).tidy(conf_int=True, cluster="carb")
    assert_allclose(groups[3:], fewer.iloc[:, 1:], rtol=1e-9)


def test_several_clusterings_take_the_fewest_clusters_among_the_rows_that_count():
    data = CARS.assign(w=(CARS.carb < 6) * 1.0, row=range(32))
    fit = lm("mpg ~ wt", data, weights="w")
    assert linear_hypothesis(fit, "wt", cluster=["row", "carb"]).df == (1, 3)


@pytest.mark.parametrize("origin", [0, 2000, 1.7e9])
@pytest.mark.parametrize("levels", [3, 7])
@pytest.mark.parametrize("options", [{}, {"vcov": "HC0"}, {"vcov": "HC3"}, {"cluster": ["g", "row"]}])
def test_clusters_that_are_a_predictors_levels_leave_errors_of_zero(origin, levels, options):
    rng, n = np.random.default_rng(0), 30 * levels
    data = pd.DataFrame({"g": [f"g{j % levels}" for j in range(n)], "y": rng.normal(size=n) + origin})
    fit = lm("y ~ g", data.assign(row=range(n)))
    with pytest.warns(LinmodWarning, match="standard errors are 0.*clusters are the levels of a predictor"):
        tidy = fit.tidy(**{"cluster": "g", **options})
    assert (tidy.std_error == 0).all() and tidy.statistic.isna().all() and tidy.p_value.isna().all()


@pytest.mark.parametrize(
    ("family", "link"),
    [("poisson", None), ("poisson", "sqrt"), ("gamma", "log"), ("negative_binomial", None)],
)
@pytest.mark.parametrize("n", [60, 200_000])
def test_a_glm_clustered_by_its_only_predictor_has_errors_of_zero(family, link, n):
    rng = np.random.default_rng(1)
    data = {"g": rng.choice(list("abcdef"), n), "y": 1 + rng.negative_binomial(2, 0.2, n)}
    with pytest.warns(LinmodWarning, match="6 standard errors are 0"):
        assert (glm("y ~ g", data, family, link=link).tidy(cluster="g").std_error == 0).all()


@pytest.mark.parametrize("kind", ["HC0", "HC1", "HC2", "HC3"])
@pytest.mark.parametrize("by", [None, "k"])
def test_only_what_rests_on_constant_groups_has_an_error_of_zero(kind, by):
    y = [0.1] * 5 + [0.7] * 5 + [1.0, 4, 2, 8, 5]
    fit = lm("y ~ g", {"y": y, "g": np.repeat(list("abc"), 5), "k": [1] * 15}, by=by)
    with pytest.warns(LinmodWarning, match="2 standard errors are 0.*constant"):
        tidy = fit.tidy(vcov=kind)
    factor = {"HC0": 1, "HC1": 15 / 12, "HC2": 5 / 4, "HC3": 25 / 16}[kind]
    assert_allclose(tidy.std_error, [0, 0, np.sqrt(30 * factor) / 5], rtol=1e-12)
    assert tidy.p_value.isna().tolist() == [True, True, False]


def test_a_hypothesis_about_a_constant_group_has_no_test():
    fit = lm("y ~ g", {"y": [1.0, 4, 2, 8, 5] + [0.7] * 5, "g": np.repeat(list("ab"), 5)})
    for hypothesis in ("(Intercept) + gb", ["(Intercept)", "gb"]):
        with pytest.warns(LinmodWarning, match="no positive variance"):
            assert np.isnan(linear_hypothesis(fit, hypothesis, vcov="HC1").p_value)


@pytest.mark.parametrize("levels", [3, 6])
@pytest.mark.parametrize("wild", [0, 1, 2])
@pytest.mark.parametrize("cluster", [None, "row", ["row", "twin"]])
def test_small_variances_keep_their_digits_beside_a_huge_one(levels, wild, cluster):
    n, sds = 100, np.where(np.arange(levels) == wild, 1e8, 1)
    y = np.random.default_rng(0).normal(size=(levels, n)) * sds[:, None]
    rows = np.arange(y.size)
    data = {"y": y.ravel(), "g": np.repeat(list("abcdef")[:levels], n), "row": rows, "twin": rows}
    variances = y.var(axis=1) / n * (1 if cluster is None else y.size / (y.size - 1))
    for formula, expected in (
        ("y ~ g", variances + variances[0] * (np.arange(levels) > 0)),
        ("y ~ 0 + g", variances),
    ):
        errors = lm(formula, data).tidy(vcov="HC0", cluster=cluster).std_error
        assert_allclose(errors, np.sqrt(expected), rtol=1e-6)


def test_a_negative_variance_is_repaired_with_a_warning():
    data = {
        "i": [1, 2, 3] * 3,
        "t": np.repeat([1, 2, 3], 3),
        "x": range(1, 10),
        "y": [6, 9, 3, 8, 7, 1, 4, 8, 5],
    }
    fit = lm("y ~ x", data)
    with pytest.warns(LinmodWarning, match="negative eigenvalues"):
        assert_allclose(fit.vcov(cluster=["i", "t"]), R["repaired"], rtol=1e-10)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("seed", range(4))
def test_the_repair_is_free_of_origins_units_order_and_reference_levels(seed, family):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"i": np.tile(range(12), 5), "t": np.repeat(list("abcde"), 12)})
    data = data.assign(x=rng.integers(20, size=60), z=rng.normal(size=60), y=rng.poisson(4, 60))

    def errors(formula, frame):
        with pytest.warns(LinmodWarning, match="negative eigenvalues"):
            fit = glm(formula, frame, family).with_vcov(cluster=["i", "t"])
        return fit.predict(frame, se=True)["se"]

    expected = errors("y ~ x + z + t", data)
    for formula, frame in (
        ("y ~ x + z + t", data.assign(x=data.x + 1.7e9, z=data.z * 1e-9)),
        ("y ~ t + z + x", data.assign(t=pd.Categorical(data.t, list("dbeac")))),
        ("y ~ 0 + t + I(x + z) + z", data),
    ):
        assert_allclose(errors(formula, frame), expected, rtol=1e-7)


def test_a_repaired_test_holds_its_size():
    """Setting the negative eigenvalues to 0 rejects about a fifth of the time here."""
    rng, ways, p_values = np.random.default_rng(0), np.divmod(np.arange(25), 5), []
    while len(p_values) < 150:
        fit = lm("y ~ x", {"x": rng.normal(size=25), "y": rng.normal(size=25)})
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            p_values += [fit.tidy(cluster=ways).p_value[1]] * len(caught)
    assert np.mean(np.less(p_values, 0.05)) < 0.08


def test_the_repair_keeps_small_variances_beside_a_huge_one():
    rng = np.random.default_rng(3)
    calm = pd.DataFrame({"i": [1, 2, 3] * 3, "t": np.repeat([1, 2, 3], 3), "x": range(1, 10), "g": "a"})
    calm["y"] = [6, 9, 3, 8, 7, 1, 4, 8, 5]
    wild = pd.DataFrame({"i": range(4, 13), "t": range(4, 13), "x": range(9), "g": "b"})
    found = []
    for sd in (1, 1e7):
        data = pd.concat([calm, wild.assign(y=rng.normal(size=9) * sd)], ignore_index=True)
        with pytest.warns(LinmodWarning, match="negative eigenvalues"):
            found.append(lm("y ~ 0 + g + g:x", data).with_vcov(cluster=["i", "t"]).se[["ga", "ga:x"]])
    assert_allclose(*found, rtol=1e-6)


def test_too_few_clusters_leave_every_joint_test_undefined():
    fit = lm("y ~ x + a", D)
    with pytest.warns(LinmodWarning, match="the test of a is NaN: 2 clusters cannot test 2 restrictions"):
        table = anova(fit, type=2, cluster="b").table
    assert np.isnan(table.p_value["a"]) and 0 < table.p_value["x"] < 1
    with pytest.warns(LinmodWarning, match="2 clusters cannot test 2"):
        assert np.isnan(linear_hypothesis(fit, ["aq", "ar"], vcov="HC3", cluster="b").statistic)
    summary = fit.summary(cluster="b")
    assert np.isnan(summary.f_statistic) and "2 clusters cannot test 3" in str(summary)


def test_many_clusterings_are_refused_at_once():
    with pytest.raises(LinmodError, match="25 clusterings, and the limit is 8"):
        lm("mpg ~ wt", CARS).vcov(cluster=["cyl"] * 25)


@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_a_firth_fit_clustered_by_its_own_factor_has_no_error(family):
    y = np.random.default_rng(0).poisson(3, 80)
    data = {"y": y if family == "poisson" else y > 2, "g": np.repeat(list("abcd"), 20)}
    with pytest.warns(LinmodWarning, match="fits each cluster's total exactly"):
        assert glm("y ~ g", data, family, firth=True).tidy(cluster="g").p_value.isna().all()
