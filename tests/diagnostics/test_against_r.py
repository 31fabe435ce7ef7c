"""Whole fits beside R's stats, car, sandwich, lmtest and MASS."""

import re
import warnings
from contextlib import nullcontext
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import fixture

from linmod import (
    LinmodWarning,
    RankWarning,
    box_cox,
    breusch_pagan,
    condition_number,
    durbin_watson,
    glm,
    lm,
    vif,
)

R = fixture("diagnostics")
DATA = pd.DataFrame(R["data"], index=range(1, 121))


def having(key):
    return pytest.mark.parametrize("name", [name for name, case in R["models"].items() if case.get(key)])


@cache
def fitted(name):
    case = R["models"][name]
    arguments = (case["formula"], DATA.head(case["rows"]))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RankWarning)
        if case["family"]:
            return glm(*arguments, case["family"], weights=case["weights"]), case
        return lm(*arguments, weights=case["weights"]), case


def after_call(text):
    """A summary without the two things that are ours: the call and the count of iterations."""
    return re.sub(r"iterations: \d+", "iterations:", re.sub(r"^\nCall:\n.*\n\n", "", text))


@having("summary")
def test_printed_summary_equals_rs(name):
    fit, case = fitted(name)
    assert after_call(str(fit.summary())) == after_call(case["summary"])


def test_negative_binomial_summary_equals_glm_nbs():
    summary = glm("count ~ x + g", DATA, "negative_binomial").summary()
    assert after_call(str(summary)) == after_call(R["texts"]["nb"])


@having("influence")
def test_influence_measures_equal_rs(name):
    fit, case = fitted(name)
    table = fit.influence(dfbetas=True).drop(
        columns=["covratio", "sigma", *(f"dfbetas_{term}" for term in fit.coef.index[fit.coef.isna()])]
    )
    expected = np.array(case["influence"], dtype=float)
    # R reports no change in the coefficients where leaving the row out would leave one undefined.
    expected[expected[:, 0] == 1, 5:] = np.nan
    assert_allclose(table, expected, rtol=1e-7, atol=1e-10)


def variances(covariance):
    kept = covariance.dropna(how="all").dropna(how="all", axis=1).to_numpy()
    return [*np.diag(kept), kept[0, 1]]


@having("robust")
def test_robust_covariances_equal_sandwichs(name):
    fit, case = fitted(name)
    for kind, expected in case["robust"].items():
        assert_allclose(variances(fit.vcov(kind)), expected, rtol=1e-7, err_msg=kind)


@having("clustered")
def test_clustered_covariances_equal_sandwichs(name):
    fit, case = fitted(name)
    with pytest.warns(LinmodWarning, match="negative eigenvalues") if case["repaired"] else nullcontext():
        assert_allclose(variances(fit.vcov(cluster=["firm", "year"])), case["two_way"], rtol=1e-7)
    for kind, expected in case["clustered"].items():
        assert_allclose(variances(fit.vcov(kind, cluster="firm")), expected, rtol=1e-7, err_msg=kind)


@having("vif")
def test_variance_inflation_equals_cars(name):
    fit, case = fitted(name)
    if fit.model.spec.intercept:
        table = vif(fit)
    else:
        with pytest.warns(LinmodWarning, match="no intercept"):
            table = vif(fit)
    assert table["vif"].to_dict() == pytest.approx(case["vif"], rel=1e-8)
    assert_allclose(table["tolerance"] * table["vif"], 1)
    assert table["df"].sum() == fit.rank - fit.model.spec.intercept


@having("kappa")
def test_condition_numbers_equal_rs_exact_kappa(name):
    fit, case = fitted(name)
    assert condition_number(fit, scale=False) == pytest.approx(case["kappa"], rel=1e-8)
    if fit.model.spec.intercept:
        assert condition_number(fit) == pytest.approx(case["scaled_kappa"], rel=1e-8)


def outcome(test):
    return [test.statistic, test.p_value]


@having("bp")
def test_breusch_pagan_equals_lmtests(name):
    fit, case = fitted(name)
    assert_allclose([outcome(breusch_pagan(fit, s)) for s in (True, False)], case["bp"], rtol=1e-8)


@having("dw")
def test_durbin_watson_equals_lmtests(name):
    fit, case = fitted(name)
    for alternative, expected in case["dw"].items():
        assert_allclose(outcome(durbin_watson(fit, alternative)), expected, rtol=1e-8)
    assert_allclose(outcome(durbin_watson(fit, exact=False)), case["dw_normal"], rtol=1e-8)


def test_residual_tests_print_as_lmtests():
    fit = lm("y ~ x + z", DATA)
    assert str(breusch_pagan(fit)) == R["texts"]["bp"]
    assert str(durbin_watson(fit, "two-sided")) == R["texts"]["dw"]


@having("box_cox")
def test_box_cox_finds_the_maximum_of_mass_profile(name):
    fit, case = fitted(name)
    found = box_cox(fit, range(-2, 3))
    assert_allclose([found.estimate, *found.conf_int], case["box_cox"], atol=1e-6)
    if not case["weights"]:
        assert_allclose(found.table["loglik"], case["profile"], rtol=1e-9)


@having("reset")
def test_linearity_check_is_the_f_test_of_added_powers(name):
    fit, case = fitted(name)
    row = fit.check().tests.set_index("test").loc["RESET"]
    assert row["statistic"] == pytest.approx(case["reset"][0], rel=1e-6)
    if fit.family.dispersion is None:  # with a fixed dispersion the score test must agree too
        assert row["p_value"] == pytest.approx(case["reset"][1], rel=1e-6)
