"""Whole fits against lme4, lmerTest and glmmTMB."""

from functools import cache

import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import fixture

from linmod import datasets, glmer, lmer

R = fixture("mixed_examples")
CASES = R["cases"]
each_case = pytest.mark.parametrize("name", CASES)


@cache
def fitted(name):
    case = CASES[name]
    data = pd.DataFrame(R["data"][case["data"]]) if case["data"] in R["data"] else datasets.load(case["data"])
    if case["family"] == "gaussian":
        return lmer(case["formula"], data, reml=case["reml"], weights=case["weights"]), case
    return glmer(case["formula"], data, case["family"], link=case["link"]), case


@each_case
def test_likelihood(name):
    fit, r = fitted(name)
    assert_allclose([fit.loglik, fit.aic, fit.bic], [r["loglik"], r["aic"], r["bic"]], rtol=0, atol=1e-6)
    assert fit.converged and not fit.singular


@each_case
def test_fixed_effects(name):
    fit, r = fitted(name)
    table = fit.tidy()
    assert table.term.tolist() == r["names"]
    assert_allclose(table.estimate, r["coef"], rtol=1e-6, atol=1e-6)
    assert_allclose(table.std_error, r["se"], rtol=1e-5)
    assert_allclose(table.p_value, r["p"], rtol=1e-3)
    if r["df"]:
        assert_allclose(table.df, r["df"], rtol=1e-5)


@each_case
def test_variances(name):
    fit, r = fitted(name)
    expected = r["spreads"] if isinstance(r["spreads"], list) else [r["spreads"]]
    assert_allclose(fit.variances.estimate, expected + [r["sigma"]] * (name == "gamma"), rtol=1e-5)
    assert_allclose(fit.theta if name == "negative_binomial" else fit.sigma, r["sigma"], rtol=1e-5)


@each_case
def test_random_effects(name):
    fit, r = fitted(name)
    table = fit.ranef()
    table = table.set_index(table.group + " " + table.level + " " + table.term)
    assert sorted(table.index) == sorted(r["effects"]["name"])
    table = table.loc[r["effects"]["name"]]
    assert_allclose(table.estimate, r["effects"]["estimate"], rtol=1e-5, atol=1e-5)
    if r["effects"]["se"]:
        assert_allclose(table.std_error, r["effects"]["se"], rtol=1e-5)


@each_case
def test_fitted_values_and_residuals(name):
    fit, r = fitted(name)
    assert_allclose(fit.fitted.iloc[r["rows"]], r["fitted"], rtol=1e-5)
    for type, expected in r["residuals"].items():
        assert_allclose(fit.residuals(type).iloc[r["rows"]], expected, rtol=1e-5, atol=1e-5, err_msg=type)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if "shares" in case])
def test_shares_of_variance_match_the_performance_package(name):
    fit, r = fitted(name)
    shares = fit.glance()[["icc", "r_squared_marginal", "r_squared_conditional"]]
    assert_allclose(shares.iloc[0], r["shares"], rtol=1e-5, atol=1e-12)
