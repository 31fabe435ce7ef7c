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

import linmod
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


@pytest.mark.parametrize("form", [np.ascontiguousarray, np.asfortranarray, sparse.csr_array])
def test_alpha_by_cross_validation_is_the_paths_best(form):
    model = LinearModel(alpha="cv", l1_ratio=1, cv=KFold(4)).fit(form(X), DATA.normal)
    best = lasso("normal ~ a + b + c + g", DATA, folds=np.arange(80) // 20, contrasts="treatment").best()
    assert model.alpha_ == pytest.approx(best.lam)
    assert_allclose([model.intercept_, *model.coef_], best.coef, atol=1e-9)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("case", fixture("penalised")["classes"], ids=lambda case: str(case["l1_ratio"]))
def test_penalised_classes_are_glmnets(case, form):
    model = GLMClassifier(alpha=0.02, l1_ratio=case["l1_ratio"]).fit(form(X), DATA["class"], DATA.w)
    assert_allclose(np.column_stack([model.intercept_, model.coef_]), case["coef"], rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("alpha", [0, 0.05])
def test_several_classes_are_scikit_learns(alpha, form):
    y = DATA["fold"].map({1: "d", 2: "b", 3: "c", 4: "a"})
    ours = GLMClassifier(alpha=alpha, l1_ratio=0, standardize=False).fit(form(X), y)
    theirs = linear_model.LogisticRegression(C=1 / (80 * alpha) if alpha else np.inf, **TIGHT).fit(X, y)
    assert_allclose(ours.coef_, theirs.coef_, rtol=1e-6, atol=1e-8)
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-7)
    assert_allclose(ours.predict_proba(form(X)), theirs.predict_proba(X), atol=1e-8)
    assert (ours.predict(X) == theirs.predict(X)).all() and ours.score(X, y) == theirs.score(X, y)


@pytest.mark.parametrize("alpha", [0, "cv"])
def test_several_classes_with_a_formula(alpha):
    model = GLMClassifier("~ a + g", alpha=alpha, unseen="mean" if alpha else "nan").fit(DATA, DATA["class"])
    new = pd.DataFrame({"a": [1, np.nan, 1], "g": ["q", "q", "new"]})
    assert np.isnan(model.predict(new)).tolist() == [False, True, not alpha]
    if alpha:
        assert_allclose(model.decision_function(new)[2], model.intercept_ + model.coef_[:, 0])
    else:
        assert_allclose(
            model.predict_proba(new)[0], linmod.multinom("`class` ~ a + g", DATA).predict(new[:1]).iloc[0]
        )


def test_sparse_classes_that_are_predicted_perfectly_are_named():
    with pytest.warns(linmod.SeparationWarning, match="predicted perfectly"):
        model = GLMClassifier().fit(sparse.csr_array(X), X[:, 0] > 0)
    assert model.alpha_ == 1e-6 and (model.predict(X) == (X[:, 0] > 0)).all()


def test_a_class_of_no_weight_has_no_probability():
    model = GLMClassifier().fit(X, DATA["fold"], DATA["fold"] != 2)
    kept = GLMClassifier().fit(X[DATA["fold"] != 2], DATA["fold"][DATA["fold"] != 2])
    assert_allclose(model.predict_proba(X), np.insert(kept.predict_proba(X), 1, 0, axis=1), atol=1e-9)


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


@pytest.mark.parametrize("alpha", [0, 0.01])
def test_a_sparse_column_of_times_has_its_slope(alpha):
    times = X + 1.7e9 * (np.arange(X.shape[1]) == 0)
    dense, model = (
        LinearModel(alpha=alpha).fit(form(times), DATA["normal"]) for form in (np.array, sparse.csr_array)
    )
    assert_allclose(model.coef_, dense.coef_, rtol=1e-7)
    assert_allclose(model.predict(sparse.csr_array(times)), dense.predict(times), atol=1e-5)


@pytest.mark.parametrize(
    ("estimator", "y"),
    [(GLMClassifier(), "binary"), (GLMClassifier(), "class"), (GLMRegressor(family="poisson"), "count")],
)
def test_one_sparse_column_that_separates_is_named(estimator, y):
    y = DATA[y]
    wider = np.column_stack([X[:, :2], (y == y.min()) & (DATA.index % 2 == 0)])
    with pytest.warns(linmod.SeparationWarning, match="keeps 'x2' finite"):
        model = estimator.fit(sparse.csr_array(wider), y)
    assert model.alpha_ == 0
    with pytest.warns(linmod.SeparationWarning):
        assert_allclose(model.coef_[..., :2].copy(), estimator.fit(wider, y).coef_[..., :2], atol=1e-6)


def test_what_sparse_input_lacks_is_explained():
    with pytest.raises(AttributeError, match="sparse input"):
        _ = LinearModel().fit(sparse.csr_array(X), DATA["normal"]).model_
    with pytest.raises(LinmodError, match="formula=None"):
        LinearModel("~ x0").fit(sparse.csr_array(X), DATA["normal"])
    with pytest.raises(LinmodError, match="sparse input is fitted as under a penalty"):
        GLMClassifier(link="cauchit").fit(sparse.csr_array(X), DATA["binary"])


@pytest.mark.parametrize("cv", [1, "all", 500, [(np.arange(40), np.arange(500, 540))]])
def test_splits_that_cannot_be_made_are_named(cv):
    with pytest.raises(LinmodError, match="cv cannot split the 80 rows"):
        LinearModel(alpha="cv", cv=cv).fit(X, DATA["normal"])
