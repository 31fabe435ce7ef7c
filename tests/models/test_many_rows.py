"""Leverage and clustered errors where the engine takes its paths for long tables, against dense formulas."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import linmod
from linmod import glm, lm
from linmod.model.covariance import sandwich

RNG, N = np.random.default_rng(0), 6000
DATA = pd.DataFrame({"x": RNG.normal(size=N), "z": RNG.normal(size=N), "w": RNG.integers(4, size=N) / 2})
DATA["a"], DATA["b"] = (pd.Categorical(RNG.integers(1, k, size=N), range(k)) for k in (40, 7))
DATA.loc[0, ["a", "w"]] = 0, 1  # a reference level of one row
DATA["y"], DATA["c"] = RNG.poisson(3, N), RNG.choice(list("pqr"), N)
DATA.loc[0, "y"], DATA.loc[5::97, "z"] = 3, np.nan
DATA["id"] = np.where(np.arange(N) < 2500, -1, RNG.integers(1500, size=N) * 10**9)


def dense(fit):
    """The weighted rows made orthonormal, their factor and their Pearson residuals."""
    rows = fit.model.rows()
    x = rows.frame.table(rows.positions).matrix()[:, ~fit.model.parameters.aliased]
    return *np.linalg.qr(x * np.sqrt(rows.active(rows.working_weights))[:, None]), rows


@pytest.mark.filterwarnings("ignore::linmod.RankWarning")
@pytest.mark.parametrize(
    "terms",
    [
        "x * z * c + I(2 * x)",
        "x + z + c + a + b",
        "0 + a + b",
        "x + I(2 * x) + a + b * I(z + 1000)",
        "a + b:I(x * 1e-150)",
    ],
)
def test_leverage_with_large_factors_is_the_hat_matrixs_diagonal(terms):
    fit = lm(f"y ~ {terms}", DATA, weights="w")
    hat = fit.influence()["hat"]
    assert_allclose(hat, (dense(fit)[0] ** 2).sum(axis=1), rtol=1e-9)
    assert (hat[0] == 1) == ("a" in terms)


def test_a_missing_level_has_no_interval_and_spoils_no_other_rows():
    fit = lm("y ~ x + a + b", DATA)
    new = DATA.assign(a=DATA.a.where(DATA.index != 3))
    errors = fit.predict(new, se=True)["se"]
    assert list(np.flatnonzero(errors.isna())) == [3]
    assert_allclose(errors[4:30], fit.predict(new[4:30], se=True)["se"], rtol=1e-11)


@pytest.mark.parametrize("at_once", [True, False])
@pytest.mark.parametrize("terms", ["x", "x * c + z + b + b:z"])
@pytest.mark.parametrize(("type", "power"), [("HC0", 0), ("HC2", 0.5), ("HC3", 1)])
def test_many_clusters_give_the_dense_formulas_errors(type, power, terms, at_once, monkeypatch):
    if not at_once:
        monkeypatch.setattr(sandwich, "MOST_VALUES", 5000)
        monkeypatch.setattr(sandwich, "_MOST_PER_ROW", 0)
    fit = glm(f"y ~ {terms}", DATA, "poisson", weights="w")
    q, r, rows = dense(fit)
    residuals, ids, totals = rows.active(rows.pearson_residuals), DATA.id.to_numpy()[rows.positions], []
    for own in pd.Series(ids).groupby(ids).indices.values():
        left, sizes, right = np.linalg.svd(q[own], full_matrices=False)
        totals.append(residuals[own] @ left * sizes * (1 - sizes**2) ** -power @ right)
    root = np.linalg.solve(r, np.transpose(totals)) * (1 if power else (1 - 1 / len(totals)) ** -0.5)
    assert_allclose(fit.with_vcov(type, "id").se, np.linalg.norm(root, axis=1), rtol=1e-9)


@pytest.mark.parametrize("type", ["HC1", "HC3"])
def test_clustered_errors_are_identical_for_any_number_of_threads(type):
    data = pd.concat([DATA] * 30, ignore_index=True).assign(id=RNG.integers(30_000, size=30 * N))
    fit, found = lm("y ~ x + z + w + b", data), []
    try:
        for count in (1, 2, 5):
            linmod.set_threads(count)
            found.append(fit.vcov(type, "id").to_numpy().tobytes())
    finally:
        linmod.set_threads(None)
    assert len(set(found)) == 1
