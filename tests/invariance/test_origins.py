"""After a fit with a timestamp in a product, what does not depend on the origin keeps its digits."""

import numpy as np
import pytest
from invariance.problems import random_problem
from numpy.testing import assert_allclose, assert_array_equal

import linmod
from linmod import anova, drop1, lm, lmer

pytestmark = pytest.mark.filterwarnings("ignore::linmod.LinmodWarning")

ORIGIN = 1.7e9


def far(data, column):
    return data.assign(**{column: data[column] + ORIGIN})


def both(kind, seed, column):
    problem = random_problem(kind, seed)
    return problem.fit(far(problem.data, column)), problem.fit()


def assert_same_tests(found, expected, tolerance):
    assert_array_equal(found.table["df"], expected.table["df"])
    assert_allclose(found.table["statistic"], expected.table["statistic"], rtol=tolerance, atol=tolerance)


WALD = [("absorbed lm", 33), ("absorbed poisson", 49), ("instruments", 7), ("logit glmer", 73), ("lmer", 89)]


@pytest.mark.parametrize("type", [1, 2])
@pytest.mark.parametrize(("kind", "seed"), [*WALD, ("huber", 79), ("lm", 48)])
def test_the_tests_of_terms_keep_their_digits(kind, seed, type):
    assert_same_tests(*(anova(fit, type=type) for fit in both(kind, seed, "x")), 1e-9)


@pytest.mark.parametrize("kind", ["lm", "logit", "absorbed lm"])
def test_so_do_those_under_a_robust_covariance(kind):
    fits = both(kind, {"lm": 48, "logit": 4, "absorbed lm": 33}[kind], "x")
    clusters = np.arange(len(fits[0].residuals())) % 30
    assert_same_tests(*(anova(fit, type=2, vcov="HC1") for fit in fits), 1e-9)
    assert_same_tests(*(anova(fit.with_vcov(cluster=clusters), type=2) for fit in fits), 1e-9)


def test_so_does_manova():
    data = random_problem("lm", 48).data
    found, expected = (lm("cbind(y, w) ~ t * x * h", rows) for rows in (far(data, "x"), data))
    assert_same_tests(anova(found, type=2), anova(expected, type=2), 1e-9)


def test_a_supplied_covariance_is_of_the_fits_own_coefficients():
    data = random_problem("lm", 48).data
    fit = lm("y ~ x * h", data.assign(x=data["x"] + 1e6))
    expected = anova(fit, type=2, vcov="HC1").table["statistic"]
    for found in (anova(fit, type=2, vcov=fit.vcov("HC1")), anova(fit.with_vcov(fit.vcov("HC1")), type=2)):
        assert_allclose(found.table["statistic"], expected, rtol=1e-2)


@pytest.mark.parametrize(
    ("fit", "formula"),
    [
        (lm, "y ~ t + t:g"),
        (lm, "y ~ 0 + t * g"),
        (lm, "y ~ t * x + t:g + x:g"),
        (lm, "y ~ t * g | u[[t]] + v"),
        (lm, "y ~ z + t + t:e | e ~ x"),
        (lmer, "y ~ t * g + (t || u)"),
        (lmer, "y ~ t * g + (0 + t | u)"),
    ],
)
def test_a_model_that_depends_on_the_origin_is_tested_as_it_is(fit, formula):
    model = fit(formula, far(random_problem("instruments", 56).data, "t")).model
    assert model.nearby() is None


def test_data_that_was_edited_after_the_fit_is_not_tested():
    rng = np.random.default_rng(0)
    data = {name: rng.normal(size=400_000) for name in "yxt"}
    data["t"] += ORIGIN
    fit = lm("y ~ t * x", data)
    expected = anova(fit, type=2)
    data["y"] += data["x"]
    assert_same_tests(anova(fit, type=2), expected, 1e-4)


ALIASED = [("absorbed lm", 79, "x"), ("absorbed lm", 364, "t"), ("lmer", 17, "x"), ("huber", 8, "t")]
ALIASED += [
    ("huber", 277, "x"),
    ("instruments", 18, "x"),
    ("instruments", 56, "x"),
    ("instruments", 120, "t"),
]


@pytest.mark.parametrize(("kind", "seed", "column"), ALIASED)
def test_terms_beside_aliased_columns_keep_their_degrees_of_freedom(kind, seed, column, tmp_path):
    fit, near = both(kind, seed, column)
    assert_same_tests(anova(fit, type=2), anova(near, type=2), 1e-9)
    fit.save(tmp_path / "fit.json")
    assert_same_tests(anova(linmod.load(tmp_path / "fit.json"), type=2), anova(near, type=2), 1e-9)


def test_so_do_dropped_terms():
    assert_same_tests(*map(drop1, both("huber", 277, "x")), 1e-5)


def test_so_do_those_of_a_separated_fit():
    fit = random_problem("poisson", 19).fit()
    assert_array_equal(anova(fit, type=2, test="Wald").table["df"], anova(fit, type=2).table["df"])


@pytest.mark.parametrize(("kind", "seed"), [("absorbed lm", 364), ("instruments", 120)])
def test_a_dependence_names_no_column_that_is_not_part_of_it(kind, seed):
    found, expected = (fit.model.parameters.null_space != 0 for fit in both(kind, seed, "t"))
    products = ["t" in name.split(":") or name == "x" for name in random_problem(kind, seed).fit().coef.index]
    assert_array_equal(found[products], expected[products])


@pytest.mark.parametrize("seed", [49, 71])
def test_a_mixed_models_rows_of_leverage_one_are_the_same(seed):
    found, expected = (fit.influence() for fit in both("lmer", seed, "t"))
    assert expected.isna().any(axis=None)
    assert_array_equal(found.isna(), expected.isna())


@pytest.mark.parametrize(("kind", "seed"), [("median", 37), ("quartile of counts", 13), ("huber", 79)])
def test_the_sandwiches_of_quantiles_and_m_estimates_keep_their_digits(kind, seed):
    fits = both(kind, seed, "x")
    clusters = np.arange(fits[0].nobs) % 23
    for choice in [("HC1",), ("HC1", clusters), ("HC3", clusters), ("HAC",)]:
        found, expected = (fit.with_vcov(*choice).se.filter(like="x") for fit in fits)
        assert_allclose(found, expected, rtol=1e-9)


@pytest.mark.parametrize("column", ["t", "x"])
@pytest.mark.parametrize("type", ["HC1", "CR2"])
def test_a_level_that_is_fitted_exactly_has_no_robust_errors(column, type):
    for fit in both("gaussian", 148, column):
        errors = fit.with_vcov(type, np.arange(fit.nobs) % 23).se
        assert list(errors.index[errors == 0]) == ["(Intercept)", "t", "x"]
