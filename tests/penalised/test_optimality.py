"""Every point of a path meets the optimality conditions, whichever way the engine reaches it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from optimality import violations
from reference import FAMILIES, LINKS

import linmod
from linmod import elastic_net, lasso, ridge
from linmod.estimators.penalised import engine

# The manual's promise, and a little for the rounding of this check.
TOLERANCE = 1.1e-9
MODELS = [
    ("gaussian", "identity"),
    ("binomial", "logit"),
    ("poisson", "log"),
    ("gaussian", "identity"),
    ("binomial", "probit"),
    ("gamma", "log"),
    ("gamma", "inverse"),
    ("inverse_gaussian", "1/mu^2"),
    ("poisson", "sqrt"),
    ("poisson", "identity"),
    ("binomial", "cloglog"),
]


@pytest.fixture(params=["sums", "columns"])
def route(request, monkeypatch):
    if request.param == "columns":
        monkeypatch.setattr(engine, "_MOST_TALL", 0)


def draw(rng, eta, family, link):
    if family != "gaussian" and link in ("inverse", "1/mu^2", "sqrt", "identity"):
        eta = 4 * (1 + 4 * (link == "identity")) + np.tanh(eta)
    mu = LINKS[link or FAMILIES[family][2]][1](eta)
    if family in ("gamma", "inverse_gaussian"):
        return rng.gamma(5, mu / 5)
    return {"gaussian": rng.normal, "poisson": rng.poisson, "binomial": lambda p: rng.binomial(1, p)}[family](
        mu
    )


def columns(rng, n, p, correlation):
    X = np.sqrt(1 - correlation) * rng.normal(size=(n, p)) + np.sqrt(correlation) * rng.normal(size=(n, 1))
    return pd.DataFrame(X).add_prefix("x"), X[:, :3] @ [0.6, -0.5, 0.3]


@pytest.mark.parametrize("seed", range(33))
def test_random_problems(route, seed):
    rng, (family, link) = np.random.default_rng(seed), MODELS[seed % len(MODELS)]
    is_bounded = family != "gaussian" and link in ("inverse", "1/mu^2", "sqrt", "identity")
    n = 300 if is_bounded else rng.choice([30, 80, 300])
    X, eta = columns(rng, n, rng.choice([3, 8, 40]), rng.choice([0, 0.5, 0.95]))
    X = X * 10.0 ** rng.integers(-2, 3, X.shape[1]) + rng.choice([0, 3], X.shape[1])
    g, h = rng.choice(list("abcdef"), n), rng.choice(list("uv"), n)
    data = X.assign(y=draw(rng, eta + 0.3 * (g == "b"), family, link), g=g, h=h)
    intercept = is_bounded or rng.random() < 0.8
    options = {
        "weights": rng.choice([0, 1, 2.5], n, p=[0.1, 0.6, 0.3]) if rng.random() < 0.5 else np.ones(n),
        "offset": rng.uniform(0, 0.3, n) * (rng.random() < 0.5),
        "standardize": bool(rng.random() < 0.7),
    }
    l1_ratio, given = [1, 0.5, 0][seed % 3], {"x0": rng.choice([0, 0.3]), "g": 2}
    formula = f"y ~ {int(intercept)} + {' + '.join(X)} + g + h + x1:g"
    path = elastic_net(formula, data, family, l1_ratio, link=link, penalty_factor=given, **options)
    levels = pd.get_dummies(data[["g", "h"]], prefix_sep="", dtype=float)
    X = pd.concat([X, levels, levels.filter(like="g").mul(X.x1, axis=0).add_prefix("x1:")], axis=1)
    X = X[path.path.columns[int(intercept) :]]
    factors = np.array([given.get(name if name == "x0" else name[0], 1) for name in X])
    options |= {"factors": factors, "intercept": intercept}
    assert violations(X, data.y, path.path, path.lambdas, l1_ratio, family, link, **options).max() < TOLERANCE


@pytest.mark.parametrize(
    ("family", "l1_ratio"), [("gaussian", 1), ("gaussian", 0.2), ("binomial", 1), ("poisson", 0)]
)
@pytest.mark.parametrize("correlation", [0, 0.8])
def test_more_columns_than_rows(family, l1_ratio, correlation):
    rng = np.random.default_rng(1)
    X, eta = columns(rng, 60, 700, correlation)
    y = draw(rng, 2 * eta, family, None)
    path = elastic_net("y ~ .", X.assign(y=y), family, l1_ratio)
    assert violations(X, y, path.path, path.lambdas, l1_ratio, family).max() < TOLERANCE
    lam = path.lambdas[-5] * 1.01
    assert violations(X, y, path.at(lam).coef, [lam], l1_ratio, family).max() < TOLERANCE


@pytest.mark.parametrize(("family", "l1_ratio"), [("poisson", 1), ("gaussian", 1), ("binomial", 0.1)])
def test_factors_with_many_levels(family, l1_ratio):
    rng, n = np.random.default_rng(2), 3000
    zone, make, x = rng.integers(700, size=n), rng.integers(20, size=n), rng.normal(size=n)
    y = draw(rng, 0.5 * np.sin(zone) + 0.3 * np.cos(make) + 0.2 * x, family, None)
    data = pd.DataFrame({"y": y, "x": x, "zone": pd.Categorical(zone), "make": pd.Categorical(make)})
    lambdas = np.geomspace(0.2, 1e-4, 15)
    path = elastic_net("y ~ x + zone + make", data, family, l1_ratio, lambdas)
    X = pd.get_dummies(data.drop(columns="y"), prefix_sep="", dtype=float)
    assert path.path.columns[1:].tolist() == X.columns.tolist()
    assert violations(X, y, path.path, lambdas, l1_ratio, family).max() < TOLERANCE


def test_long_data_and_any_number_of_threads(route):
    rng = np.random.default_rng(3)
    X, eta = columns(rng, 20_000, 15, 0.5)
    data, before, paths = X.assign(y=draw(rng, eta, "binomial", None)), linmod.get_threads(), []
    try:
        for threads in (1, 3):
            linmod.set_threads(threads)
            paths.append(lasso("y ~ .", data, "binomial", np.geomspace(0.1, 1e-3, 8), folds=3))
    finally:
        linmod.set_threads(before)
    assert violations(X, data.y, paths[0].path, paths[0].lambdas, 1, "binomial").max() < TOLERANCE
    assert_array_equal(paths[0].path, paths[1].path)
    assert_array_equal(paths[0].cv, paths[1].cv)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("l1_ratio", [1, 0.3])
def test_cross_validation_is_a_refit_without_each_fold(route, family, l1_ratio):
    rng, n = np.random.default_rng(4), 90
    X, eta = columns(rng, n, 5, 0.3)
    data = X.assign(y=draw(rng, eta, family, None), g=rng.choice(list("abcde"), n), w=rng.uniform(0.5, 2, n))
    data = data.assign(fold=rng.choice(list("pqrs"), n), o=rng.uniform(0, 1, n))
    data.loc[data.index[data.fold == "p"][:3], "g"] = "only in one fold"
    options = {"weights": "w", "offset": "o", "lambdas": [0.3, 0.05, 0.002], "l1_ratio": l1_ratio}
    path = elastic_net("y ~ . - w - o", data, family, folds="fold", **options)
    means, sizes = [], []
    for _, held in data.groupby("fold"):
        others = elastic_net(path.formula, data.drop(held.index), family, **options)
        fits = [others.at(lam) for lam in path.lambdas]
        etas = [fit.predict(held, type="link", unseen="mean").to_numpy() for fit in fits]
        losses = [fits[0].family.evaluate("deviance", eta, held.y.to_numpy(float)) for eta in etas]
        means.append(np.average(losses, axis=1, weights=held.w))
        sizes.append(held.w.sum())
    mean = np.average(means, axis=0, weights=sizes)
    assert_allclose(path.cv.deviance, mean, rtol=1e-8)
    assert_allclose(
        path.cv.std_error**2, np.average((means - mean) ** 2, axis=0, weights=sizes) / 3, rtol=1e-7
    )


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_duplicates_share_equally_and_constants_get_nothing(route, family):
    rng = np.random.default_rng(5)
    X, eta = columns(rng, 80, 4, 0.3)
    data = X.assign(y=draw(rng, 2 * eta, family, None))
    alone = lasso("y ~ .", data, family)
    found = lasso("y ~ .", data.assign(twin=X.x0, flipped=5 - 2 * X.x0, flat=0.1), family).path
    for share in (found.x0, found.twin, -2 * found.flipped):
        assert_allclose(share, alone.path.x0 / 3, atol=1e-8)
    assert not found.flat.any()


@pytest.mark.parametrize("standardize", [True, False])
def test_a_balanced_design_does_not_depend_on_the_order_of_levels_or_terms(route, standardize):
    rng = np.random.default_rng(6)
    data = pd.DataFrame([(g, h) for g in "abcdef" for h in "wxyz"] * 3, columns=["g", "h"])
    data["y"] = rng.normal(size=72) + np.tile(rng.normal(size=24), 3)
    path = lasso("y ~ g * h", data, standardize=standardize)
    other = data.assign(g=pd.Categorical(data.g, list("dbface")), h=pd.Categorical(data.h, list("zxwy")))
    reordered = lasso("y ~ h * g", other[::-1], standardize=standardize).path
    reordered.columns = [":".join(sorted(name.split(":"))) for name in reordered]
    assert_allclose(reordered[path.path.columns], path.path, atol=1e-8)
    assert_allclose(path.at(path.lambdas[50] * (1 + 1e-12)).coef, path.path.iloc[50], atol=1e-8)


def test_no_penalty_is_the_ordinary_fit_or_the_shortest(route):
    rng = np.random.default_rng(7)
    X, eta = columns(rng, 50, 4, 0.5)
    data = X.assign(y=draw(rng, eta, "poisson", None))
    assert_allclose(ridge("y ~ .", data, "poisson").at(0).coef, linmod.glm("y ~ .", data, "poisson").coef)
    X, y = columns(rng, 10, 25, 0)
    Z = (X - X.mean()) / X.std(ddof=0)
    assert_allclose(
        lasso("y ~ .", X.assign(y=y), lambdas=0).at(0).coef[1:] * X.std(ddof=0), np.linalg.pinv(Z, 1e-10) @ y
    )
