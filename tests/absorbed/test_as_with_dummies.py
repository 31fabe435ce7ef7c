"""On random designs, disconnected and nested ones among them, absorbing is the same as fitting dummies."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, sparse

import linmod
from linmod import glm, lm

pytestmark = pytest.mark.filterwarnings("ignore::linmod.LinmodWarning")

# The absorbed factors, and the same as terms.
FACTORS = [
    ("a", "a"),
    ("a + b", "a + b"),
    ("b + a + c", "a + b + c"),
    ("a + b^c", "a + b:c"),
    ("a[t]", "a + a:t"),
    ("a[t] + b", "a + b + a:t"),
    ("a + c[t, u] + b[[t]]", "a + c + c:t + c:u + b:t"),
    ("a[[t]]", "a:t"),
    ("a + b + c + a^c", "a * c + b"),
]


def design(seed, n=None):
    rng = np.random.default_rng(seed)
    n = n or rng.integers(60, 120)
    a, b, c = (rng.integers(size, size=n) for size in (rng.integers(4, n // 5), rng.integers(3, 9), 3))
    b = [b, 2 * b + a % 2, a // 3, np.where(rng.random(n) < 0.9, a // 2, b)][seed % 4]
    data = pd.DataFrame(rng.normal(size=(n, 4)), columns=list("xtuo")).assign(
        a=a.astype(str),
        b=b.astype(str),
        c=c.astype(str),
        g=rng.choice(list("pqr"), n),
        w=rng.integers(seed % 5 > 0, 5, n),
    )
    eta = (data.x + (data.g == "q") + np.sin(a) + np.cos(b) + data.o) / 3
    new = pd.concat(
        [data, data.assign(b=rng.permutation(data.b), t=data.t + (rng.random(n) < 0.5))], ignore_index=True
    )
    return rng, data, eta, new


def assert_same(fit, dummies, new, rtol=1e-8):
    names = fit.coef.index[fit.coef.index != "(Intercept)"]
    assert_allclose(fit.coef[names], dummies.coef[names], rtol=rtol, atol=1e-10)
    assert_allclose(fit.se[names], dummies.se[names], rtol=rtol)
    assert_allclose(fit.predict(new, unseen="nan"), dummies.predict(new, unseen="nan"), rtol=rtol, atol=1e-8)
    assert_allclose(fit.residuals(), dummies.residuals()[fit.fitted.index], atol=1e-7)
    assert fit.df_residual == dummies.df_residual
    assert fit.deviance == pytest.approx(dummies.deviance, rel=rtol)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(("absorbed", "terms"), FACTORS)
def test_least_squares(absorbed, terms, seed):
    rng, data, eta, new = design(seed)
    data["y"] = rng.normal(eta)
    options = {"weights": "w", "offset": "o"} if seed % 3 else {}
    fit = lm(f"y ~ x + g | {absorbed}", data, **options)
    dummies = lm(f"y ~ {terms} + x + g", data, **options)
    assert_same(fit, dummies, new)
    if fit.nobs == dummies.nobs:
        assert_allclose(
            [fit.aic, fit.r_squared, fit.adj_r_squared],
            [dummies.aic, dummies.r_squared, dummies.adj_r_squared],
        )
        for vcov, cluster in [("HC1", None), ("HC3", None), ("CR2", "a"), ("CR2", "c"), ("HC3", "a")][
            seed % 2 :: 2
        ]:
            found, expected = (
                one.tidy(vcov=vcov, cluster=cluster).set_index("term").loc[["x", "gq"]]
                for one in (fit, dummies)
            )
            assert_allclose(found, expected, rtol=1e-6)


FAMILIES = [
    ("poisson", "log", lambda rng, eta: 1 + rng.poisson(np.exp(eta + 1))),
    ("quasipoisson", "sqrt", lambda rng, eta: 3 + rng.poisson(np.exp(eta + 2))),
    ("poisson", "identity", lambda rng, eta: 3 + rng.poisson(np.exp(eta + 2))),
    ("quasibinomial", "logit", lambda rng, eta: rng.beta(np.exp(eta) + 2, 3)),
    ("quasibinomial", "probit", lambda rng, eta: rng.beta(np.exp(eta) + 2, 3)),
    ("quasibinomial", "cloglog", lambda rng, eta: rng.beta(np.exp(eta) + 2, 3)),
    ("gamma", "inverse", lambda rng, eta: rng.gamma(8, np.exp(eta))),
    ("gamma", "log", lambda rng, eta: rng.gamma(2, np.exp(eta))),
    ("inverse_gaussian", "1/mu^2", lambda rng, eta: rng.gamma(30, np.exp(eta))),
    ("gaussian", "log", lambda rng, eta: rng.normal(np.exp(eta + 2))),
    ("gaussian", "identity", lambda rng, eta: rng.normal(eta)),
    (linmod.families.Tweedie(1.5), "log", lambda rng, eta: rng.gamma(2, np.exp(eta))),
]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("family", "link", "draw"), FAMILIES)
def test_every_family(family, link, draw, seed):
    rng, data, eta, new = design(seed)
    data["y"], (absorbed, terms) = draw(rng, eta), FACTORS[[1, 2, 3, 7][seed]]
    options = {"link": link, "weights": "w", "offset": "o" if link == "log" else None}
    fit = glm(f"y ~ x + g | {absorbed}", data, family, **options)
    assert_same(fit, glm(f"y ~ {terms} + x + g", data, family, **options), new, rtol=1e-7)


def test_theta_is_that_of_the_model_with_dummies():
    rng, data, eta, new = design(4, 400)
    data = data[data.groupby("a").a.transform("size") > 1]
    data["y"] = 1 + rng.poisson(rng.gamma(2, np.exp(eta[data.index] + 1)))
    fit, dummies = (glm(formula, data, "negative_binomial") for formula in ("y ~ x | a + b", "y ~ x + a + b"))
    assert_same(fit, dummies, new, rtol=1e-7)
    assert_allclose(
        [fit.theta, fit.theta_se, fit.aic, fit.null_deviance],
        [dummies.theta, dummies.theta_se, dummies.aic, dummies.null_deviance],
        rtol=1e-6,
    )


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_the_rows_that_are_dropped_are_those_that_dummies_fit_perfectly(family, seed):
    rng, data, eta, _ = design(seed, 150)
    data["y"] = rng.logistic(eta) > 0.5 if family == "binomial" else rng.poisson(np.exp(eta - 1))
    absorbed, terms = FACTORS[[1, 2, 3, 5][seed // 3]]
    fit, dummies = glm(f"y ~ x | {absorbed}", data, family), glm(f"y ~ {terms} + x", data, family)
    assert_allclose([fit.coef["x"], fit.se["x"]], [dummies.coef["x"], dummies.se["x"]], rtol=1e-6)
    dropped = ~data.index.isin(fit.fitted.index)
    exact, at_a_limit = (dummies.fitted - data.y).abs() < 1e-9, data.y.isin([0, family == "binomial"])
    assert exact[dropped].all() and dropped[exact & at_a_limit].all()


@pytest.mark.parametrize("columns", ["x + t + u", "x * g + t * u + o"])
def test_clustered_errors_of_many_rows_and_columns_are_those_of_the_demeaned_data(columns):
    rng, data, eta, _ = design(0, 40_000)
    data = data.assign(y=rng.normal(eta), a=rng.integers(500, size=len(data)))
    matrix = linmod.model_matrix(f"~ y + {columns}", data).iloc[:, 1:]
    within = (matrix - matrix.groupby(data.a).transform("mean")).set_axis(
        ["y", *map("x{}".format, range(matrix.shape[1] - 1))], axis=1
    )
    expected = lm("y ~ .", within).with_vcov(cluster=data.a).se[1:]
    assert_allclose(lm(f"y ~ {columns} | a", data).with_vcov(cluster="a").se, expected, rtol=1e-9)


def test_the_effects_add_up_to_the_predictions():
    rng, data, eta, _ = design(1)
    data = data.assign(y=rng.normal(eta), t=data.t + 2000, x=data.x - 50)
    fit = lm("y ~ x | c + a[t] + b^c", data)
    effects = {name: part.set_index("level").estimate for name, part in fit.absorbed().groupby("factor")}
    total = data.c.map(effects["c"]) + data.a.map(effects["a"]) + data.a.map(effects["a[t]"]) * data.t
    total += (data.b + ":" + data.c).map(effects["b^c"]) + data.x * fit.coef["x"]
    assert_allclose(total, fit.predict(data), atol=1e-8)


@pytest.mark.parametrize("graph", ["mixed", "ring", "restless ring", "later pair"])
def test_large_panels_equal_a_sparse_direct_solution_for_any_number_of_threads(graph):
    rng, (workers, firms, years) = np.random.default_rng(0), (9000, 900, 8)
    worker, year = np.divmod(np.arange(workers * years), years)
    moves = rng.integers(-2, 3, (workers, years)) * (
        rng.random((workers, years)) < (0.05 if graph == "ring" else 1)
    )
    firm = (rng.integers(firms, size=(workers, 1)) + moves.cumsum(axis=1)).ravel() % firms
    if graph in ("mixed", "later pair"):
        firm, worker = rng.integers(firms, size=len(firm)), worker if graph == "mixed" else worker // 4
        year = year if graph == "mixed" else firm + rng.integers(2, size=len(firm))
    x = rng.normal(size=len(firm)) + np.sin(firm / 100)
    data = pd.DataFrame(
        {"worker": worker, "firm": firm, "year": year, "x": x, "y": rng.normal(x + firm / 50 + year)}
    )
    fits = []
    try:
        for threads in (1, 3):
            linmod.set_threads(threads)
            fits.append(lm("y ~ x | worker + firm + year", data))
    finally:
        linmod.set_threads(None)
    assert fits[0].coef.equals(fits[1].coef) and fits[0].residuals().equals(fits[1].residuals())
    first, *others = (
        sparse.csr_array((np.ones(len(x)), (np.arange(len(x)), codes))) for codes in (worker, firm, year)
    )
    rest = sparse.hstack([sparse.csr_array(x[:, None]), *(one[:, 1:] for one in others)]).tocsr()
    means = sparse.diags_array(1 / np.bincount(worker)) @ first.T
    y, reduced = (
        data.y - first @ (means @ data.y),
        (rest.T @ rest - (rest.T @ first) @ (means @ rest)).toarray(),
    )
    coef = linalg.lstsq(reduced, rest.T @ y, cond=1e-12, lapack_driver="gelsy")[0]
    assert fits[0].coef["x"] == pytest.approx(coef[0], rel=1e-10)
    assert_allclose(fits[0].residuals(), y - rest @ coef + first @ (means @ (rest @ coef)), atol=1e-7)


@pytest.mark.parametrize("origin", [2000, 1.7e9])
@pytest.mark.parametrize(
    ("family", "link"),
    [("poisson", "log"), ("negative_binomial", "log"), ("gamma", "log"), ("poisson", "sqrt")],
)
def test_slopes_in_a_far_variable_equal_those_with_dummies(family, link, origin):
    rng, n = np.random.default_rng(5), 600
    t, g, a = rng.integers(60, size=n), rng.integers(3, size=n), rng.integers(10, size=n)
    data = pd.DataFrame({"t": t + origin, "g": np.array(list("pqr"))[g], "a": a})
    data = data.assign(o=rng.uniform(0, 0.3, n), w=rng.integers(1, 4, n))
    data["y"] = 1 + rng.poisson(np.exp(1.5 + t * g / 200 + a / 20 + data["o"]) * rng.gamma(4, 1 / 4, n))
    absorbed, dummies = (
        glm(f"y ~ t * g + offset(o) {rest}", data, family, link=link, weights="w")
        for rest in ("| a", "+ factor(a)")
    )
    slopes = ["t", "t:gq", "t:gr"]
    assert_allclose(absorbed.coef[slopes], dummies.coef[slopes], rtol=1e-6)
    assert_allclose(absorbed.se[slopes], dummies.se[slopes], rtol=1e-6)
    assert_allclose(absorbed.deviance, dummies.deviance, rtol=1e-8)


@pytest.mark.parametrize("origin", [0, 2000, 1.7e9])
def test_an_instrumented_product_with_a_far_variable_is_as_accurate_as_any(origin):
    rng, n = np.random.default_rng(6), 2000
    t, a, (z, e, y) = rng.integers(20, size=n), rng.integers(8, size=n), rng.normal(size=(3, n))
    e += z + y / 2
    known = np.column_stack([np.eye(8)[a], t])
    x, instruments = (np.column_stack([known, one, one * t]) for one in (e, z))
    solver = np.linalg.pinv(instruments @ linalg.lstsq(instruments, x)[0])
    residuals = y - x @ solver @ y
    data = pd.DataFrame({"t": t + origin, "a": a, "z": z, "e": e, "y": y})
    fit = lm("y ~ t | a | e + e:t ~ z + z:t", data).with_vcov("HC0")
    assert fit.coef["t:e"] == pytest.approx(solver[-1] @ y, rel=1e-7)
    assert fit.se["t:e"] == pytest.approx(np.linalg.norm(solver[-1] * residuals), rel=1e-6)
    assert_allclose(fit.residuals(), residuals, atol=1e-6)
