"""With a timestamp in a product, results are R's at an origin of 0: in memory, in batches and from a file."""

import json
import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from invariance.problems import random_problem
from invariance.test_origins import assert_same_tests, both, far
from numpy.testing import assert_allclose, assert_array_equal
from support import ROOT, fixture

from linmod import LinmodError, anova, glm, lm, lmer, load, multinom, ridge, rq

pytestmark = pytest.mark.filterwarnings("ignore::linmod.LinmodWarning")

R = fixture("origins")
NEAR, NEAR_NEW = pd.DataFrame(R["data"]), pd.DataFrame(R["new"])
DATA, NEW = far(NEAR, "t"), far(NEAR_NEW, "t")
FITS = {
    "lm": partial(lm, "y ~ t * g + t * x"),
    "glm": partial(glm, "count ~ t * g + t * x", family="poisson"),
}
each_fit = pytest.mark.parametrize("name", FITS)


@pytest.fixture
def reloaded(tmp_path):
    def save_and_load(fit):
        fit.save(tmp_path / "fit.json")
        return load(tmp_path / "fit.json")

    return save_and_load


def lazily(data, library):
    module = pytest.importorskip(library)
    if library == "polars":
        return module.DataFrame(data.to_dict("list")).lazy()
    if library == "dask.dataframe":
        return module.from_pandas(data, npartitions=3)
    table = pytest.importorskip("pyarrow").Table.from_pandas(data)
    return module.dataset([table[:50], table[50:]])


def assert_has_the_tests_of_r(fit, name, **choice):
    assert_allclose(anova(fit, type=2, **choice).table["statistic"].dropna(), R[name]["wald_HC1"], rtol=1e-11)


def assert_predicts_as_r(fit, name):
    assert_allclose(fit.predict(NEW), R[name]["predict"], rtol=1e-12)


@each_fit
def test_predictions_and_residuals(name):
    fit = FITS[name](DATA)
    assert_predicts_as_r(fit, name)
    assert_allclose(fit.predict(NEW, se=True)["se"], R[name]["se"], rtol=1e-11)
    assert_allclose(fit.residuals(), R[name]["residuals"], rtol=0, atol=1e-11)
    assert_array_equal(fit.fitted, fit.predict(DATA))
    assert_predicts_as_r(pickle.loads(pickle.dumps(fit)), name)


@each_fit
@pytest.mark.parametrize("library", [None, "polars", "pyarrow.dataset", "dask.dataframe"])
def test_sandwiches_and_their_tests_of_terms(name, library):
    fit = FITS[name](DATA if library is None else lazily(DATA, library))
    for label, choice in {"HC1": ["HC1"], "HC3": ["HC3"], "clustered": ["HC1", "u"]}.items():
        assert_allclose(fit.with_vcov(*choice).se.filter(regex="^t"), R[name][label], rtol=1e-11)
    assert_has_the_tests_of_r(fit, name, vcov="HC1")
    assert_has_the_tests_of_r(fit.with_vcov("HC3").with_vcov("HC1"), name)


def test_lazy_data_too_short_for_a_sample():
    found, expected = lm("y ~ t * x", lazily(DATA[:20], "polars")), lm("y ~ t * x", NEAR[:20])
    assert_same_tests(anova(found, type=2), anova(expected, type=2), 1e-12)


@pytest.mark.parametrize(("kind", "seed"), [("lmer", 89), ("multinom", 25), ("hurdle", 25)])
def test_other_kinds_on_lazy_data(kind, seed):
    problem = random_problem(kind, seed)
    found = problem.fit(lazily(far(problem.data, "x"), "polars"))
    assert_same_tests(*(anova(fit, type=2, test="Wald") for fit in (found, problem.fit())), 1e-9)


def test_lazy_data_that_is_gone_leaves_the_first_fits_tests(tmp_path):
    polars = pytest.importorskip("polars")
    lazily(DATA, "polars").sink_parquet(path := tmp_path / "data.parquet")
    fit = FITS["lm"](polars.scan_parquet(path))
    path.unlink()
    assert_same_tests(anova(fit, type=2), anova(FITS["lm"](NEAR), type=2), 1e-4)


def test_lazy_data_is_not_read_to_predict_or_save(reloaded, monkeypatch):
    fit = FITS["lm"](lazily(DATA, "polars"))
    monkeypatch.setattr(fit.model.observations, "fold", lambda *_: pytest.fail("the data was read"))
    assert_array_equal(reloaded(fit).predict(NEW), fit.predict(NEW))


@each_fit
def test_a_loaded_fit(name, reloaded):
    fit = FITS[name](DATA).with_vcov("HC1")
    loaded = reloaded(reloaded(fit))
    assert_has_the_tests_of_r(loaded, name)
    assert_array_equal(loaded.predict(NEW, se=True), fit.predict(NEW, se=True))
    assert_allclose(loaded.with_vcov("classical").predict(NEW, se=True)["se"], R[name]["se"], rtol=1e-11)


def test_a_file_with_a_nearby_fit_gives_what_r_does():
    fit = load(ROOT / "tests" / "fixtures" / "saved" / "version_2" / "nearby.json")
    assert_has_the_tests_of_r(fit, "lm")
    assert_predicts_as_r(fit, "lm")


def test_other_files_have_no_nearby_fit(tmp_path):
    for fit in (FITS["lm"](NEAR), lm("y ~ t + g", DATA), lm("y ~ t * x", DATA, by="g")):
        fit.save(path := tmp_path / "fit.json")
        assert not any("nearby" in one for one in json.loads(path.read_text())["fits"])


@pytest.mark.parametrize(("kind", "seed"), [("lm", 48), ("gamma", 29), ("median", 35), ("ordinal", 36)])
def test_the_bootstraps_tests_of_terms(kind, seed, reloaded):
    found, expected = (fit.with_vcov("bootstrap", draws=60) for fit in both(kind, seed, "x"))
    for fit in (found, reloaded(found)):
        assert_same_tests(anova(fit, type=2), anova(expected, type=2), 1e-10)


def test_predictions_of_mixed_absorbed_and_several_responses_models(reloaded):
    cases = [("lmer", lmer, "y ~ t * g + (1 | u)", 1e-7), ("absorbed", lm, "y ~ t * x | u[t]", 1e-12)]
    for name, function, formula, tolerance in [*cases, ("mlm", lm, "cbind(y, count) ~ t * g", 1e-12)]:
        fit = function(formula, DATA)
        assert_allclose(fit.predict(NEW), R[name], rtol=tolerance)  # lme4's search sets the first
        assert_allclose(fit.predict(NEW), function(formula, NEAR).predict(NEAR_NEW), rtol=1e-11)
        assert_allclose(fit.residuals(), function(formula, NEAR).residuals(), rtol=0, atol=1e-11)
        assert_array_equal(reloaded(fit).predict(NEW), fit.predict(NEW))


@pytest.mark.parametrize(
    "fit", [partial(lm, "cbind(y, count) ~ t * g"), partial(rq, "y ~ t * g", tau=[0.3, 0.6])]
)
def test_several_fits_under_a_sandwich(fit, reloaded):
    found, expected = (fit(data).with_vcov("HC1") for data in (DATA, NEAR))
    assert_allclose(found.predict(NEW, se=True), expected.predict(NEAR_NEW, se=True), rtol=1e-11)
    assert_array_equal(reloaded(found).predict(NEW, se=True), found.predict(NEW, se=True))


PREDICTED = [("lmer", 250), ("absorbed lm", 51), ("absorbed lm", 119), ("instruments", 25), ("multinom", 25)]


@pytest.mark.parametrize(("kind", "seed"), [*PREDICTED, ("zero_inflated", 21)])
@pytest.mark.parametrize("column", ["t", "x"])
def test_predictions_are_those_near_the_origin(kind, seed, column, reloaded):
    (fit, near), new = both(kind, seed, column), random_problem(kind, seed).new
    for one in (fit, reloaded(fit)):
        assert_allclose(one.predict(far(new, column)), near.predict(new), rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize(
    ("kind", "seed", "type", "tolerance"), [("gaussian", 148, "HC1", 1e-11), ("poisson", 172, "HC3", 1e-6)]
)
def test_sandwiches_beside_a_leverage_near_one(kind, seed, type, tolerance):
    found, expected = (fit.with_vcov(type).se.filter(like="x") for fit in both(kind, seed, "x"))
    assert np.isfinite(expected).any()
    assert_allclose(found, expected, rtol=tolerance)


def test_a_product_of_two_distant_variables():
    data, new = (rows.assign(t=rows["t"] + 1e6, x=rows["x"] + 1e5) for rows in (NEAR, NEAR_NEW))
    assert_allclose(lm("y ~ t * x", data).predict(new), lm("y ~ t * x", NEAR).predict(NEAR_NEW), rtol=1e-12)


def borrowed():
    """Columns so long that a fit does not copy them."""
    rng = np.random.default_rng(0)
    data = {name: rng.normal(size=400_000) for name in "yzxt"}
    data["t"] += 1.7e9
    return data


def test_clusters_that_are_edited_later_do_not_reach_predictions():
    data = borrowed()
    data |= {"y": np.digitize(data["y"], [-0.5, 0.5]), "u": np.arange(len(data["y"])) % 50}
    fit, same = (multinom("y ~ t * x", data).with_vcov("HC1", "u") for _ in range(2))
    expected = same.predict(NEW, se=True)
    data["u"] %= 7
    assert_array_equal(fit.predict(NEW, se=True), expected)


def test_an_edit_is_noticed_after_the_nearby_fit_is_made():
    data = borrowed()
    fit = lm("y ~ t * x", data)
    expected = fit.predict(NEW)
    data["t"] += 1
    assert_array_equal(fit.predict(NEW), expected)
    for use in (fit.residuals, fit.predict, partial(fit.with_vcov, "HC1")):
        with pytest.raises(LinmodError, match="edited in place"):
            use()


def test_a_fit_with_several_roots_predicts_from_the_one_that_it_reports():
    problem = random_problem("bisquare", 161)
    fit = problem.fit(data := far(problem.data, "t"))
    columns = fit.model.spec.encode(data).table().matrix()
    assert_allclose(fit.predict(data), columns @ fit.coef.fillna(0), rtol=0, atol=1e-4)


def test_a_penalised_fit_depends_on_the_origin_and_so_predicts_from_its_own_coefficients():
    fit = ridge("y ~ t * x", DATA, lambdas=[1.0]).at(1.0)
    columns = np.column_stack([np.ones(len(NEW)), NEW["t"], NEW["x"], NEW["t"] * NEW["x"]])
    assert_allclose(fit.predict(NEW), columns @ fit.coef, rtol=1e-5, atol=1e-5)


def test_the_classical_covariance_on_other_degrees_of_freedom():
    found, expected = (rq("y ~ t * g", data).with_vcov("classical", df=5) for data in (DATA, NEAR))
    assert_allclose(found.predict(NEW, se=True), expected.predict(NEAR_NEW, se=True), rtol=1e-11)


@pytest.mark.parametrize("formula", ["y ~ t * x", "cbind(y, z) ~ t * x", "cbind(y, z) ~ t + x"])
@pytest.mark.parametrize("used_before", [False, True])
def test_new_rows_are_predicted_after_an_edit(formula, used_before):
    data, new = borrowed(), {"t": [1.7e9 + 1], "x": [0.5]}
    expected, fit = lm(formula, data), lm(formula, data)
    point, with_errors = expected.predict(new), expected.predict(new, se=True)
    if used_before:
        fit.predict(new)
    data["t"] += 1
    tolerance = 0 if used_before else 1e-6  # it is too late for a nearby fit
    assert_allclose(fit.predict(new), point, rtol=tolerance)
    assert_allclose(fit.predict(new, se=True), with_errors, rtol=tolerance)
    for use in (fit.residuals, fit.predict, partial(fit.predict, se=True), partial(fit.with_vcov, "HC1")):
        with pytest.raises(LinmodError, match="edited in place"):
            use()
