"""Absorbed effects and instruments on AER's panels, against fixest, estimatr and AER."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from support import fixture

from linmod import glm, lm

pytestmark = pytest.mark.filterwarnings("ignore:the instruments are weak")
R = fixture("absorbed")
ROADS, SMOKING = pd.DataFrame(R["roads"]), pd.DataFrame(R["smoking"])
COVARIANCES = {
    "classical": {},
    "HC1": {"type": "HC1"},
    "state": {"cluster": "state"},
    "region": {"cluster": "region"},
    "twoway": {"cluster": ["state", "year"]},
    "HAC": {"type": "HAC", "lags": 2, "time": "year", "unit": "state"},
    "DK": {"type": "DK", "lags": 2, "time": "year"},
}


def fitted(case, data):
    return lm(case["formula"], data, weights="pop" if case["weighted"] else None)


@pytest.mark.parametrize("name", COVARIANCES)
@pytest.mark.parametrize("case", R["absorbed"], ids=lambda case: case["formula"])
def test_estimates_and_errors_are_fixests(case, name):
    fit = fitted(case, ROADS).with_vcov(**COVARIANCES[name])
    assert fit.nobs == case["nobs"]
    assert_allclose(fit.coef, case["coef"], rtol=1e-9)
    assert_allclose(fit.se, case["se"][name], rtol=1e-8)
    assert_allclose(fit.tidy().p_value, case["p"][name], rtol=1e-6)
    assert_allclose(
        fit.glance()[["r_squared", "adj_r_squared", "within_r_squared"]].iloc[0], case["r2"], rtol=1e-9
    )


def test_slopes_are_counted_even_where_their_factor_is_nested_in_the_clusters():
    fit = lm("rate ~ tax + unemp | state[t]", ROADS)
    assert_allclose(fit.coef, R["slopes"]["coef"], rtol=1e-9)
    assert_allclose(fit.with_vcov(cluster="state").se, R["slopes"]["clustered"], rtol=1e-8)


def test_the_effects_have_fixests_references():
    effects = lm("rate ~ tax + unemp | state + year", ROADS).absorbed()
    assert effects.columns.tolist() == ["factor", "level", "estimate"]
    assert effects.factor.unique().tolist() == ["state", "year"]
    for factor, expected in R["effects"].items():
        found = effects[effects.factor == factor].set_index("level").estimate
        assert_allclose(found[list(expected)], list(expected.values()), atol=1e-8)


def test_poisson_counts_with_an_offset_are_fixests():
    fit, expected = (
        glm("deaths ~ tax + unemp + offset(log(pop)) | state + year", ROADS, "poisson"),
        R["counts"],
    )
    assert_allclose(fit.coef, expected["coef"], rtol=1e-9)
    assert fit.loglik == pytest.approx(expected["loglik"], rel=1e-11)
    assert_allclose(fit.with_vcov("HC1").se, expected["HC1"], rtol=1e-7)
    assert_allclose(fit.with_vcov(cluster="state").se, expected["state"], rtol=1e-7)


@pytest.mark.parametrize("name", R["estimatr"])
def test_errors_that_allow_for_leverage_are_estimatrs(name):
    kind = name.rpartition("_")[2]
    if name.startswith("iv"):
        fit = lm("packs ~ income | price ~ sales + excise", SMOKING)
    else:
        fit = lm("rate ~ tax + unemp | state + year", ROADS, weights="pop" if "weighted" in name else None)
    table = fit.tidy(vcov=kind, cluster="state" if kind == "CR2" else None)
    assert_allclose(table.std_error, R["estimatr"][name]["se"], rtol=1e-8)
    assert_allclose(table.get("df", fit.df_residual), R["estimatr"][name]["df"], rtol=1e-7)


@pytest.mark.parametrize("case", R["instrumented"], ids=lambda case: case["formula"])
def test_two_stages_and_their_tests_are_fixests_and_aers(case):
    fit, terms = fitted(case, SMOKING), case["terms"]
    assert_allclose(fit.coef[terms], case["coef"], rtol=1e-8)
    assert_allclose(fit.se[terms], case["se"], rtol=1e-8)
    clustered = fit.with_vcov(cluster="state")
    assert_allclose(clustered.se[terms], case["clustered"], rtol=1e-8)
    assert_allclose(clustered.first_stage.table.statistic, case["first_clustered"], rtol=1e-8)

    columns, robust = ["df", "df_error", "statistic", "p_value"], fit.with_vcov("HC1").first_stage
    found = pd.concat([fit.first_stage.table, fit.first_stage.tests])[columns]
    expected = {name: np.array(case[name], dtype=float) for name in ("tests", "robust_tests")}
    for *_, sargan in expected.values():  # AER's is n R^2, where n counts what the effects have used up
        sargan[2] *= (fit.df_residual + fit.rank) / fit.nobs
        sargan[3] = stats.chi2.sf(sargan[2], sargan[0])
    assert_allclose(found, expected["tests"], rtol=1e-6)
    assert_allclose(fit.glance()[["wu_hausman", "sargan"]].iloc[0], found.statistic[-2:])
    found = pd.concat([robust.table, robust.tests.loc[["Wu-Hausman (robust)", "Sargan"]]])[columns]
    assert_allclose(found, expected["robust_tests"], rtol=1e-6)


def test_hansens_j_is_estimatrs():
    fit = lm("packs ~ income | price ~ sales + excise", SMOKING).with_vcov("HC1")
    assert fit.first_stage.tests.statistic["Hansen's J"] == pytest.approx(R["hansen"], rel=1e-8)
