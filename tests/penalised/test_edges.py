"""Minima that put some mean at the edge of its range meet the conditions of a constrained minimum."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import lsq_linear

from linmod import elastic_net, lasso

# By family and link: the slope of half the deviance, the distance from the edge, and the way inside.
MODELS = {
    ("poisson", "identity"): lambda eta, y: (1 - y / eta, eta, 1),
    ("poisson", "sqrt"): lambda eta, y: (2 * (eta - y / eta), eta, 1),
    ("binomial", "log"): lambda eta, y: (np.where(y, -1, 1 / np.expm1(-eta)), -eta, -1),
    ("binomial", "identity"): lambda eta, y: (1 / (1 - y - eta), np.minimum(eta, 1 - eta), 1 - 2 * y),
    ("inverse_gaussian", "inverse"): lambda eta, y: (y * eta - 1, eta, 1),
}


@pytest.mark.parametrize(("family", "link"), MODELS)
@pytest.mark.parametrize(("n", "p", "l1_ratio"), [(150, 4, 1), (60, 8, 0), (25, 30, 0.5)])
def test_the_gradient_is_balanced_by_the_rows_at_the_edge(family, link, n, p, l1_ratio):
    rng = np.random.default_rng(n)
    X = np.column_stack([rng.normal(size=(n, p)), np.arange(n) % 5 == 0])
    signal, w = 2 * X[:, 0] - 4 * X[:, -1], rng.uniform(0.5, 2, n)
    y = rng.poisson(np.exp(signal.clip(max=3))) if family == "poisson" else rng.gamma(3, np.exp(signal))
    y = (y > 3) * 1.0 if family == "binomial" else y
    path = elastic_net(
        "y ~ .", pd.DataFrame(X).add_prefix("x").assign(y=y), family, l1_ratio, link=link, weights=w
    )
    assert path.table.converged.all()
    w /= w.sum()
    sd = np.sqrt(w @ (X - w @ X) ** 2)
    Z = np.column_stack([np.ones(n), (X - w @ X) / sd])
    for lam, coef in path.path.iloc[9::10].iterrows():
        b = np.append(0, coef.to_numpy()[1:] * sd)
        slope, distance, inwards = MODELS[family, link](coef.iloc[0] + X @ coef.iloc[1:], y)
        assert distance.min() > 0
        gradient = (w * slope) @ Z + lam * ((1 - l1_ratio) * b + l1_ratio * np.sign(b))
        # It must be a sum of pushes from the edge, and of subgradients of the coefficients at zero.
        pushes, zeros = (Z.T * inwards)[:, distance < 1e-8], np.eye(len(b))[:, 1:][:, b[1:] == 0]
        counts, most = [pushes.shape[1], zeros.shape[1]], lam * l1_ratio + 1e-15
        if sum(counts):
            bounds = np.repeat([0, -most], counts), np.repeat([np.inf, most], counts)
            gradient = lsq_linear(np.hstack([pushes, zeros]), gradient, bounds, "bvls", tol=1e-14).fun
        assert np.abs(gradient).max() < 1e-8 * np.sqrt(w @ slope**2)
    assert distance.min() < 1e-8 or family == "inverse_gaussian" or link == "sqrt"


def test_a_group_of_zeros_has_the_mean_zero_and_a_finite_score():
    data = {"y": [0, 0, 0, 0, 1, 2, 4, 5], "g": list("aaaabbbb")}
    path = lasso("y ~ g", data, "poisson", [0.01, 0], [0, 1] * 4, link="identity", contrasts="treatment")
    assert_allclose(path.at(0.01).coef, [0, 3 / 1.01], atol=1e-8)
    assert np.isfinite(path.cv.deviance).all()
