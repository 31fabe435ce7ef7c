"""Random designs against the NumPy reference, at sizes around the engine's tiles, samples and panels."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import irls, least_squares
from scipy import linalg, special

from linmod import glm, glm_fit, lm, lm_fit, model_matrix

pytestmark = pytest.mark.filterwarnings("ignore::linmod.RankWarning")

ROWS = (255, 256, 257, 511, 513, 1500, 4097, 8193, 20_000)
TERMS = (
    "x",
    "z",
    "i",
    "f",
    "rare",
    "g",
    "k",
    "nested",
    "g:h",
    "g:k",
    "x:g",
    "z:k",
    "x:z",
    "I(x - 2 * z)",
    "g:h:z",
)
RESPONSES = {
    ("binomial", "logit"): lambda rng, eta: rng.binomial(40, special.expit(eta)) / 40,
    ("binomial", "probit"): lambda rng, eta: rng.binomial(40, special.ndtr(eta / 2)) / 40,
    ("poisson", "log"): lambda rng, eta: rng.poisson(30 * np.exp(eta)),
    ("poisson", "sqrt"): lambda rng, eta: rng.poisson((8 + eta) ** 2),
    ("gamma", "log"): lambda rng, eta: np.exp(eta) * rng.gamma(30, size=len(eta)),
    ("inverse_gaussian", "1/mu^2"): lambda rng, eta: rng.wald((4 + eta) ** -0.5, 100),
}


def random_design(rng):
    """A frame and formula with many levels, nested factors, empty cells, narrow types and a rare column."""
    n, levels = rng.choice(ROWS), rng.choice([7, 12, 47, 49, 60])
    k, g = rng.integers(levels, size=n), rng.choice(4, n, p=[0.6, 0.25, 0.1, 0.05])
    data = pd.DataFrame(
        {
            "x": rng.normal(rng.choice([0, 50]), size=n),
            "z": rng.normal(size=n),
            "i": rng.integers(-9, 99, n).astype(rng.choice(["int8", "int32", "int64"])),
            "f": rng.normal(size=n).astype(np.float32),
            "rare": np.where(np.isin(np.arange(n), rng.choice(n, 3)), 1e4, 0),
            "g": pd.Categorical(g),
            "h": pd.Categorical(np.where(g == 3, 0, rng.integers(3, size=n))),
            "k": pd.Categorical(k),
            "nested": pd.Categorical(k // 3),
            "w": rng.integers(1, 5, n) if rng.random() < 0.5 else 1,
            "o": rng.uniform(-0.02, 0.02, n),
        }
    )
    if rng.random() < 0.4:
        data = data.sort_values(rng.choice(["k", "x", "rare"]), ignore_index=True)
    terms = [
        term for term in rng.choice(TERMS, rng.integers(1, 6), replace=False) if n > 1000 or ":k" not in term
    ]
    return data, " + ".join([rng.choice(["1", "1", "0 + g"]), *terms])


def independent(X):
    """Which columns do not depend on earlier ones, by Gram-Schmidt on the triangular factor."""
    r = np.linalg.qr(X / np.maximum(np.linalg.norm(X, axis=0), 1e-300), mode="r")
    basis, kept = np.zeros((len(r), 0)), []
    for column in r.T:
        for _ in range(2):
            column = column - basis @ (basis.T @ column)
        kept.append(linalg.norm(column) > 1e-9)
        if kept[-1]:
            basis = np.column_stack([basis, column / linalg.norm(column)])
    return np.array(kept)


def check(fit, kept, expected, tolerance):
    (coef, se), ours = expected, np.asarray(fit.coef)
    assert_array_equal(~np.isnan(ours), kept)
    assert_allclose((ours[kept] - coef) / (se + np.abs(coef)), 0, atol=tolerance)
    assert_allclose(np.asarray(fit.se)[kept], se, rtol=tolerance)


@pytest.mark.parametrize("seed", range(50))
def test_lm_equals_the_reference(seed):
    rng = np.random.default_rng(seed)
    data, terms = random_design(rng)
    data["y"] = data["x"] + data["k"].cat.codes + rng.normal(size=len(data))
    contrasts = rng.choice(["treatment", "treatment", "sum", "helmert"]).item()
    X = model_matrix(f"~ {terms}", data, contrasts=contrasts).to_numpy()
    kept, y = independent(X), (data["y"] - data["o"]).to_numpy()
    fit = lm(f"y ~ {terms}", data, weights="w", offset="o", contrasts=contrasts)
    expected = least_squares(X[:, kept], y, data["w"].to_numpy())
    check(fit, kept, expected, 1e-9)
    assert_allclose(fit.residuals(), y - X[:, kept] @ expected[0], atol=1e-8)


@pytest.mark.parametrize("seed", range(36))
def test_glm_equals_the_reference(seed):
    rng = np.random.default_rng(seed)
    (data, terms), (family, link) = random_design(rng), list(RESPONSES)[seed % len(RESPONSES)]
    data["y"] = RESPONSES[family, link](rng, 0.3 * np.tanh(data["z"] + data["g"].cat.codes).to_numpy())
    data["w"] *= 40 if family == "binomial" else 1
    X = model_matrix(f"~ {terms}", data).to_numpy()
    kept, columns = independent(X), data[["y", "w", "o"]].to_numpy().T
    fit = glm(f"y ~ {terms}", data, family, link=link, weights="w", offset="o")
    check(fit, kept, irls(X[:, kept], columns[0], family, link, *columns[1:], tolerance=1e-11), 1e-8)


@pytest.mark.parametrize("p", [1, 2, 7, 8, 9, 23, 47, 48, 49, 97, 200])
@pytest.mark.parametrize("layout", ["C", "F", "float32", "strided"])
def test_matrices_of_any_width_and_layout(p, layout):
    rng = np.random.default_rng(p)
    X = rng.normal(size=(700 + p, p)) + rng.normal(size=(700 + p, 1))
    X[:, 0] = 1 if p % 2 else X[:, 0]
    X = {
        "C": X,
        "F": np.asfortranarray(X),
        "float32": X.astype(np.float32),
        "strided": X.repeat(2, 1)[::-1, ::2],
    }[layout]
    y, kept = rng.poisson(5, len(X)), np.ones(p, dtype=bool)
    check(lm_fit(X, y), kept, least_squares(X.astype(float), y), 1e-10)
    if p % 2:
        check(glm_fit(X, y, "poisson"), kept, irls(X.astype(float), y, "poisson", tolerance=1e-12), 1e-8)


@pytest.mark.parametrize(("family", "link"), RESPONSES)
@pytest.mark.parametrize("order", ["z", "y", "g"])
def test_long_sorted_tables_whose_sample_is_untypical(family, link, order):
    rng, n = np.random.default_rng(1), 140_000
    data = pd.DataFrame(
        {"z": rng.normal(size=n), "g": pd.Categorical(rng.choice(3, n, p=[0.9, 0.0995, 0.0005]))}
    )
    data["y"] = RESPONSES[family, link](rng, np.tanh(data["z"] + data["g"].cat.codes).to_numpy())
    data = data.sort_values(order)
    X, weights = model_matrix("~ z + g", data).to_numpy(), np.full(n, 40.0)
    expected = irls(X, data["y"], family, link, weights, tolerance=1e-11)
    check(glm("y ~ z + g", data, family, link=link, weights=weights), np.ones(4, dtype=bool), expected, 1e-8)
