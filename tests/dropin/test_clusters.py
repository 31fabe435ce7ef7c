"""Clustered and robust covariances where there are few clusters, exact zeros or negative variances."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from support import D

import linmod
import linmod.statsmodels.api as sm
import linmod.statsmodels.formula.api as smf
from linmod import LinmodWarning

close = np.testing.assert_allclose
CARS = linmod.datasets.load("mtcars")


def clustered(model, groups, use_t=True):
    return model.fit(cov_type="cluster", cov_kwds={"groups": groups}, use_t=use_t)


def test_z_tests_on_few_clusters_are_pointed_out():
    model = smf.ols("mpg ~ wt", CARS)
    with pytest.warns(LinmodWarning, match="only 3 clusters; use_t=True"):
        assert not clustered(model, CARS.cyl, None).use_t
    assert not clustered(model, CARS.cyl, False).use_t
    results = clustered(model, CARS.cyl)
    close(results.pvalues["wt"], 0.030804, atol=5e-7)
    assert "3 clusters" in str(results.summary())
    assert "3 clusters" in str(clustered(smf.glm("mpg ~ wt", CARS), CARS.cyl).summary())


def test_a_prediction_has_the_clusters_degrees_of_freedom():
    with pytest.warns(LinmodWarning, match="the clusters' 2 degrees of freedom"):
        found = clustered(smf.ols("mpg ~ wt", CARS), CARS.cyl).get_prediction()
    close(found.conf_int()[:, 1], found.predicted + scipy.stats.t.isf(0.025, 2) * found.se)


def test_clustering_by_the_only_predictor_gives_no_tests(data):
    with pytest.warns(LinmodWarning, match="3 standard errors are 0"):
        results = clustered(smf.ols("y ~ g", data), data.g)
        assert (results.bse == 0).all()
    assert results.pvalues.isna().all()


def test_a_small_variance_keeps_its_digits_beside_a_large_one():
    noise = np.random.default_rng(0).normal(size=(3, 100)) * [[1], [1], [1e8]]
    data = pd.DataFrame({"y": noise.ravel(), "g": np.repeat(list("abc"), 100)})
    a, b, c = noise.var(axis=1) / 100
    close(smf.ols("y ~ g", data).fit(cov_type="HC0").bse, np.sqrt([a, a + b, a + c]), rtol=1e-6)


def test_a_negative_two_way_variance_is_repaired():
    data = pd.DataFrame({"y": [6, 9, 3, 8, 7, 1, 4, 8, 5], "x": range(1, 10)})
    with pytest.warns(LinmodWarning, match="negative eigenvalues"):
        results = clustered(smf.ols("y ~ x", data), [np.tile([1, 2, 3], 3), np.repeat([1, 2, 3], 3)])
    close(results.bse["x"], 0.2211, atol=5e-5)


def test_frequencies_count_in_the_small_sample_correction():
    model = smf.glm("y ~ x", D, family=sm.families.Poisson(), freq_weights=D.e)
    close(clustered(model, D.a).bse, [0.356546, 0.040863], atol=5e-7)


def test_two_clusterings_may_have_any_shape(data):
    model, firm, year = smf.ols("y ~ x", data), data.firm.to_numpy(), data.year.to_numpy()
    wanted = clustered(model, np.column_stack([firm, year])).bse
    for groups in ((firm[:, None], year), [firm, year[:, None]], [data[["firm"]], data.year.astype(str)]):
        close(clustered(model, groups).bse, wanted)


def test_a_redundant_constraint_changes_no_joint_test(data):
    results = clustered(smf.ols("y ~ x + z", data), data.firm)
    once, twice = results.f_test("x = 0, z = 0"), results.f_test("x = 0, z = 0, x + z = 0")
    close([twice.fvalue, twice.df_num], [once.fvalue, 2])
