"""The scikit-learn estimators under a penalty and on sparse input, against scikit-learn's own."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from optimality import violations
from scipy import sparse
from sklearn import linear_model
from sklearn.model_selection import KFold, TimeSeriesSplit, cross_val_score
from support import fixture

from linmod import LinmodError, lasso
from linmod.sklearn import GLMClassifier, GLMRegressor, LinearModel

DATA = pd.DataFrame(fixture("penalised")["data"])
X = pd.get_dummies(DATA[["a", "b", "c", "g"]], drop_first=True, dtype=float).to_numpy()
TIGHT = {"solver": "newton-cholesky", "tol": 1e-12}
PLAIN = {"alpha": 0.05, "standardize": False}


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix, sparse.coo_array])
@pytest.mark.parametrize(
    ("ours", "theirs", "y"),
    [
        (LinearModel(), linear_model.LinearRegression(), "normal"),
        (LinearModel(**PLAIN), linear_model.ElasticNet(0.05, tol=1e-14, max_iter=10**5), "normal"),
        (LinearModel(**PLAIN, l1_ratio=0), linear_model.Ridge(0.05 * DATA.w.sum()), "normal"),
        (
            GLMRegressor(family="poisson", **PLAIN, l1_ratio=0),
            linear_model.PoissonRegressor(alpha=0.05, **TIGHT),
            "count",
        ),
        (
            GLMClassifier(**PLAIN, l1_ratio=0),
            linear_model.LogisticRegression(C=20 / DATA.w.sum(), **TIGHT),
            "binary",
        ),
    ],
)
def test_alpha_maps_to_scikit_learns(ours, theirs, y, form):
    ours.fit(form(X), DATA[y], DATA.w)
    theirs.fit(X, DATA[y], DATA.w)
    assert_allclose(ours.coef_, theirs.coef_, rtol=1e-7, atol=1e-9)
    for new in (X, sparse.csc_array(X)):
        assert_allclose(ours.predict(new), theirs.predict(X), rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_alpha_by_cross_validation_is_the_paths_best(form):
    model = LinearModel(alpha="cv", l1_ratio=1, cv=KFold(4)).fit(form(X), DATA.normal)
    best = lasso("normal ~ a + b + c + g", DATA, folds=np.arange(80) // 20, contrasts="treatment").best()
    assert model.alpha_ == pytest.approx(best.lam)
    assert_allclose([model.intercept_, *model.coef_], best.coef, atol=1e-9)


def test_a_large_sparse_matrix_stays_sparse():
    rng, (n, p) = np.random.default_rng(0), (1500, 100_000)
    entries = rng.integers(n, size=15_000), (p * rng.random(15_000) ** 6).astype(int)
    wide = sparse.coo_array((np.ones(15_000), entries), (n, p))
    y = wide @ (np.arange(p) < 5) + rng.normal(size=n) > 2
    tracemalloc.start()
    model = GLMClassifier(alpha=0.01).fit(wide, y)
    model.predict_proba(wide)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    used = np.flatnonzero(model.coef_[0])
    assert peak < 50e6 and len(used) > 400
    coef = np.append(model.intercept_, model.coef_[0, used])
    assert violations(wide.tocsc()[:, used].toarray(), y, coef, [0.01], 0.5, "binomial")[0] < 1.1e-9


def test_a_factor_with_rare_levels_cross_validates():
    data = DATA.assign(zone=[f"z{k // 2}" for k in range(80)])
    model = GLMRegressor("~ a + zone + offset(o)", "poisson", alpha=0.5, l1_ratio=0, unseen="mean")
    assert np.isfinite(cross_val_score(model, data, data["count"], cv=4)).all()


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (LinearModel(alpha=-1), "not negative"),
        (LinearModel(alpha="auto"), "or 'cv'"),
        (LinearModel(alpha=1, l1_ratio=2), "from 0 to 1"),
        (LinearModel(alpha="cv", cv=TimeSeriesSplit()), "each row once"),
        (GLMClassifier(alpha=1, firth=True), "firth"),
        (GLMRegressor(family="gamma", alpha=1), "greater than 0"),
    ],
)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_bad_settings_are_named(estimator, message, form):
    with pytest.raises(LinmodError, match=message):
        estimator.fit(form(X), DATA.binary)
