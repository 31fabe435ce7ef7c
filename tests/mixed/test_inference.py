"""Tests of mixed models' terms, means and random terms, against lmerTest, pbkrtest, emmeans and car."""

import functools
import math
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import fixture

import linmod
from linmod import LinmodError, LinmodWarning, anova, glm, glmer, lm, ranova

R = fixture("mixed_inference")
DATA = pd.DataFrame(R["data"])
METHODS = ["satterthwaite", "kenward-roger"]
FULL, CROSSED, SMALL = "y ~ a * b + x + (1 | g)", "y ~ a + b + (1 | g) + (1 | h)", "y ~ x + (1 | g)"
SLOPES = "y ~ a + b + x + (x | g)"
F_TEST = ["df", "df_error", "statistic", "p_value"]


@functools.cache
def lmer(formula, df="satterthwaite", reml=True):
    return linmod.lmer(formula, DATA, df=df, reml=reml)


@functools.cache
def counts(formula="count ~ b + x + (1 | g) + (1 | h)"):
    return glmer(formula, DATA, "poisson")


def agree(found, expected, rtol=2e-5):
    """R's optimiser and its numerical derivatives are good to about five digits."""
    assert_allclose(np.asarray(found, dtype=float), np.array(expected, dtype=float), rtol=rtol, atol=1e-7)


@pytest.mark.parametrize("df", METHODS)
@pytest.mark.parametrize("formula", R["terms"])
def test_coefficients_and_terms_are_tested_as_in_lmertest(formula, df):
    fit, expected = lmer(formula, df), R["terms"][formula][df]
    agree(fit.tidy()[["estimate", "std_error", "df", "statistic", "p_value"]], expected["coefficients"])
    for type, table in enumerate(expected["anova"], 1):
        # Without an intercept, lmerTest's type III tests the first factor at the second one's first level.
        first = int(type == 3 and "0 +" in formula)
        agree(anova(fit, type=type).table[first:], table[first:])
    agree(linmod.drop1(fit).table[F_TEST][1:], np.array(expected["drop1"])[:, 2:])


def test_the_heading_names_the_method():
    assert str(anova(lmer(FULL), type=3)).startswith(
        "Type III Analysis of Variance Table with Satterthwaite's"
    )
    assert "with Kenward-Roger's method" in str(anova(lmer(FULL, "kenward-roger"), test="F"))


def test_the_adjusted_covariance_is_pbkrtests_after_pickling_too():
    fit = linmod.lmer("y ~ a + b + (x | g) + (1 | h)", DATA, df="kenward-roger")
    agree(pickle.loads(pickle.dumps(fit)).vcov(), R["adjusted"])
    agree(pickle.loads(pickle.dumps(fit.with_vcov())).vcov(), R["adjusted"])


def test_kenward_roger_works_on_a_singular_fit():
    fit = lmer("flat ~ a + x + (1 | g)", "kenward-roger")
    assert fit.singular
    agree(fit.tidy()[["estimate", "std_error", "df", "statistic", "p_value"]], R["singular"])


@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e6])
def test_kenward_roger_with_weights_is_the_papers_formula_in_any_unit(unit):
    weights = 2.0 ** (np.arange(len(DATA)) % 4)
    fit = linmod.lmer(SMALL, DATA, weights=weights * unit, df="kenward-roger")
    x = np.column_stack([np.ones(len(DATA)), DATA.x])
    parts = [np.equal.outer(DATA.g.to_numpy(), DATA.g.to_numpy()), np.diag(1 / weights)]
    between, within = fit.variances["estimate"] ** 2
    inverse = np.linalg.inv(between * parts[0] + within / unit * parts[1])
    phi = np.linalg.inv(x.T @ inverse @ x)
    spread = inverse @ x @ phi
    rest = inverse - spread @ x.T @ inverse
    w = np.linalg.inv([[np.trace(rest @ i @ rest @ j) / 2 for i in parts] for j in parts])
    extra = sum(w[i, j] * spread.T @ parts[i] @ rest @ parts[j] @ spread for i in (0, 1) for j in (0, 1))
    slopes = np.array([np.diag(spread.T @ part @ spread) for part in parts])
    assert_allclose(fit.vcov(), phi + 2 * extra, rtol=1e-9)
    assert_allclose(fit.tidy()["df"], 2 * np.diag(phi) ** 2 / (slopes * (w @ slopes)).sum(axis=0), rtol=1e-9)


@pytest.mark.parametrize("df", METHODS)
def test_a_split_plot_has_its_strata_s_degrees_of_freedom(df):
    fit = linmod.lmer("Y ~ N * V + (1 | B / V)", linmod.datasets.load("oats"), df=df)
    assert_allclose(anova(fit, type=3).table["df_error"], [45, 10, 45], rtol=1e-6)


def test_kenward_roger_refuses_a_large_crossed_model():
    rng = np.random.default_rng(0)
    data = {"y": rng.normal(size=60_000), "g": np.arange(60_000) // 2, "h": rng.integers(50, size=60_000)}
    with pytest.raises(LinmodError, match="link 30,050 of the 30,050 random effects"):
        linmod.lmer("y ~ 1 + (1 | g) + (1 | h)", data, df="kenward-roger")


@pytest.mark.parametrize("df", METHODS)
def test_a_linear_hypothesis_is_lmertests(df):
    test = linmod.linear_hypothesis(lmer(CROSSED, df), R["rows"])
    agree([*test.df, test.statistic, test.p_value], R["contest"][df][0][2:])


@pytest.mark.parametrize("df", METHODS)
def test_joint_tests_do_not_depend_on_units_origins_or_contrasts(df):
    def tests(data, **options):
        fit = linmod.lmer("y ~ a * x + b + poly(z, 2, raw=TRUE) + (1 | g)", data, df=df, **options)
        joint = linmod.linear_hypothesis(fit, np.eye(len(fit.coef))[[3, 7]] if data is not moved else ["x"])
        return [anova(fit, type=type).table for type in (1, 2, 3)], joint

    moved = DATA.assign(x=DATA.x + 50, z=DATA.z - 7)
    tables, joint = tests(DATA)
    scaled, scaled_joint = tests(DATA.assign(x=DATA.x * 1e4, z=DATA.z / 100))
    assert_allclose(scaled, tables, rtol=1e-6)
    assert_allclose(scaled_joint.df, joint.df, rtol=1e-6)
    assert_allclose(tests(moved)[0][:2], tables[:2], rtol=1e-6)
    assert_allclose(tests(DATA, contrasts="sum")[0][2], tables[2], rtol=1e-6)


@pytest.mark.parametrize("df", METHODS)
def test_means_and_their_differences_are_those_of_emmeans(df):
    expected, means = R["means"][df], linmod.emmeans(lmer(FULL, df), "a", by="b")
    agree(means.table.iloc[:, :5], expected["means"])
    agree(means.pairs().table[["estimate", "std_error", "df", "statistic", "p_value"]], expected["pairs"])
    tukey = linmod.tukey_hsd(lmer(CROSSED, df), "a").table
    agree(tukey[["estimate", "p_value"]], np.array(expected["tukey"])[:, [0, -1]])
    agree(
        linmod.emtrends(lmer("y ~ a * x + (x | g)", df), "a", var="x").table.iloc[:, :5], expected["trends"]
    )


def test_a_glmers_means_on_the_response_scale_are_those_of_emmeans():
    means = linmod.emmeans(counts(), "b", type="response")
    agree(
        means.table[["estimate", "std_error", "lower", "upper"]],
        np.array(R["response"])[:, [0, 1, 3, 4]],
        1e-4,
    )
    agree(means.pairs().table[["estimate", "p_value"]], np.array(R["ratios"])[:, [0, -1]], 1e-3)


@pytest.mark.parametrize("type", [2, 3])
def test_a_glmers_terms_have_cars_wald_tests(type):
    table = anova(counts("count ~ a * b + x + (1 | g)"), type=type).table
    agree(table[["statistic", "df"]], np.array(R["wald"][type - 2])[:, :2], 1e-4)


def test_likelihood_ratios_of_terms_are_lme4s():
    columns = ["df", "aic", "statistic", "p_value"]
    agree(linmod.drop1(counts()).table[columns], R["glmer_drop1"])
    agree(anova(counts(), type=2, test="LRT").table["statistic"], [row[2] for row in R["glmer_drop1"][1:]])
    found = linmod.drop1(lmer(SLOPES), test="LRT", k=math.log(len(DATA)))
    agree(found.table[columns], R["lmer_drop1"])
    assert "maximum likelihood" in str(found)
    assert "maximum likelihood" in str(anova(lmer(SLOPES), test="LRT"))


def test_adding_a_term_tests_what_dropping_it_does():
    added = linmod.add1(lmer("y ~ b + x + (x | g)", "kenward-roger"), "~ . + a + z").table
    agree(added.loc["a", F_TEST], R["terms"][SLOPES]["kenward-roger"]["drop1"][0][2:])


def test_step_keeps_the_random_terms_and_ends_with_reml(capsys):
    chosen = linmod.step(lmer("y ~ z + x + a + (1 | g)", "kenward-roger"), "~ . + b")
    assert "maximum likelihood" in capsys.readouterr().out
    assert chosen.formula.endswith("(1 | g)")
    assert_allclose(chosen.se, lmer(chosen.formula, "kenward-roger").se)
    for table in linmod.drop1(chosen).table, linmod.add1(chosen, "~ z + x + a + b").table:
        assert table["aic"].idxmin() == "<none>"


def test_reml_fits_with_other_fixed_effects_are_refitted_and_sorted():
    found = anova(lmer(SLOPES), lmer(SMALL), lmer("y ~ b + x + (1 | g)"))
    agree(found.table, R["refitted"])
    assert list(found.table.index) == [2, 3, 1]
    assert "refits by maximum likelihood" in str(found)


@pytest.mark.parametrize("contrasts", ["treatment", "helmert"])
def test_random_terms_are_compared_by_reml_whatever_the_coding(contrasts):
    found = anova(linmod.lmer("y ~ a + b + (1 | g)", DATA, contrasts=contrasts), lmer(CROSSED))
    agree(found.table, R["restricted"])
    assert "REML likelihoods" in str(found)
    assert "boundary" in str(found)


def test_a_fit_without_random_terms_is_the_smallest_mixed_model():
    agree(anova(lm("y ~ x", DATA), lmer(SMALL)).table["loglik"], R["against_lm"]["reml"])
    agree(anova(lmer(SMALL), lm("y ~ 1", DATA)).table, R["against_lm"]["ml"])
    agree(anova(counts(), glm("count ~ b + x", DATA, "poisson")).table, R["against_glm"])


@pytest.mark.parametrize(("family", "response"), [("gamma", "time"), ("negative_binomial", "count")])
def test_the_model_without_groups_has_its_own_best_shape(family, response):
    fit = glmer(f"{response} ~ x + (1 | g)", DATA, family, link="log")
    found = anova(glm(f"{response} ~ x", DATA, family, link="log"), fit).table
    agree(found[["npar", "loglik"]].T, [[3, 4], R[family]], 1e-7)
    agree(ranova(fit).table["loglik"][::-1], R[family], 1e-7)


def test_a_variance_of_zero_gains_nothing_under_weights():
    data = DATA.assign(time=np.exp(DATA["flat"] / 4), w=1 + DATA.g % 3)
    for fit in (
        linmod.lmer("flat ~ x + (1 | g)", data, weights="w"),
        glmer("time ~ x + (1 | g)", data, "gamma", link="log", weights="w"),
    ):
        assert fit.singular
        assert np.ptp(ranova(fit).table["loglik"]) < 1e-8


def test_two_fits_have_kenward_and_rogers_f():
    found = anova(lmer(SMALL, "kenward-roger"), lmer(FULL, "kenward-roger"), test="F")
    agree(found.table.loc[2], R["modcomp"])
    with pytest.raises(LinmodError, match="only by whole fixed terms"):
        anova(lmer(SMALL), lmer(SLOPES), test="F")


@pytest.mark.parametrize(
    ("small", "large"),
    [("(1 | g)", "(0 + factor(k) | g)"), ("(1 | g / k)", "(factor(k) | g)"), ("(x || g)", "(I(x + 9) | g)")],
)
def test_nesting_is_of_covariances_however_they_are_written(small, large):
    shuffled = linmod.lmer(f"y ~ x + {large}", DATA.sample(frac=1, random_state=0))
    found = anova(lmer(f"y ~ x + {small}"), shuffled).table
    assert found.loc[2, "statistic"] == pytest.approx(2 * (shuffled.loglik - lmer(f"y ~ x + {small}").loglik))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: lmer("y ~ x + (x | h)"), "not nested"),
        (lambda: lmer("y ~ b + (1 | g)"), "not nested"),
        (lambda: lmer("y ~ 1 + (x | g)"), "not nested"),
        (lambda: lm("y ~ x + a + b", DATA), "not nested"),
        (lambda: linmod.lmer(FULL, DATA.assign(g=DATA.h)), "not nested"),
        (lambda: linmod.lmer(FULL, DATA[1:]), "different rows"),
        (lambda: linmod.lmer(FULL, DATA, weights=DATA.k + 1), "different weights"),
        (counts, "different kinds"),
    ],
)
def test_fits_that_cannot_be_compared_are_refused(other, message):
    with pytest.raises(LinmodError, match=message):
        anova(lmer(SMALL), other())


def test_likelihoods_by_different_approximations_are_not_compared():
    with pytest.raises(LinmodError, match="different kinds"):
        anova(counts(), glmer("count ~ x + (1 | g)", DATA, "poisson", nagq=5))


@pytest.mark.parametrize("formula", R["ranova"])
def test_each_random_term_is_tested_as_in_lmertest(formula):
    table, expected = ranova(lmer(formula)).table, R["ranova"][formula]
    assert list(table.index) == expected["labels"]
    agree(table, expected["values"])


def test_uncorrelated_effects_are_tested_one_at_a_time():
    table = ranova(lmer("y ~ x + (x || g)")).table
    assert list(table.index) == ["<none>", "(Intercept) in (x || g)", "x in (x || g)"]
    agree(table["loglik"], R["uncorrelated"])


def test_a_glmers_random_terms_are_tested():
    agree(ranova(counts()).table["loglik"], R["glmer_ranova"])


def test_a_random_slopes_test_keeps_the_fits_rows():
    data = DATA.assign(x=DATA.x.where(DATA.index > 5))
    smaller = linmod.lmer("y ~ b + (1 | g)", data.dropna())
    assert ranova(linmod.lmer("y ~ b + (x | g)", data)).table["loglik"].iloc[1] == pytest.approx(
        smaller.loglik
    )


def test_ranova_needs_random_terms():
    with pytest.raises(LinmodError, match="needs a model that has random effects"):
        ranova(lm("y ~ x", DATA))


def test_levenes_test_refuses_rows_that_are_not_independent():
    with pytest.raises(LinmodError, match="needs independent rows"):
        linmod.levene_test(lmer("y ~ a + (1 | g)"))


def test_loaded_fits_are_tested_and_compared_without_their_rows(tmp_path):
    def loaded(formula):
        lmer(formula, "kenward-roger").save(tmp_path / "fit.json")
        return linmod.load(tmp_path / "fit.json")

    agree(anova(loaded(SLOPES), type=2).table, R["terms"][SLOPES]["kenward-roger"]["anova"][1])
    agree(anova(*map(loaded, [SMALL, "y ~ b + x + (1 | g)", SLOPES])).table, R["refitted"])
    with pytest.raises(LinmodError, match="not nested"):
        anova(loaded(SMALL), loaded("y ~ x + (x | h)"))
    with pytest.raises(LinmodError, match="a test of the random terms needs the data's rows"):
        ranova(loaded(SLOPES))


def test_aic_refits_reml_only_where_the_fixed_columns_differ():
    agree(linmod.aic(lmer("y ~ a + b + (1 | g)"), lmer(CROSSED))["AIC"], [row[1] for row in R["restricted"]])
    expected = np.array(R["refitted"], dtype=float)
    with pytest.warns(LinmodWarning, match="refits by maximum likelihood"):
        agree(linmod.bic(lmer(SMALL), lmer(SLOPES))["BIC"], expected[[0, 2], 2])
    with pytest.warns(LinmodWarning, match="refits by maximum likelihood"):
        agree(
            linmod.aic(lmer(SMALL), linmod.lmer(SMALL, DATA.assign(x=DATA.x * 9)))["AIC"], expected[[0, 0], 1]
        )


def test_inflation_factors_are_cars():
    agree(linmod.vif(lmer(FULL))["vif"], R["vif"]["lmer"])
    agree(linmod.vif(counts())["vif"], R["vif"]["glmer"])
