"""The optimality conditions of a penalised fit, from their definition and in plain NumPy."""

import numpy as np
from reference import FAMILIES, LINKS


def violations(
    X, y, coef, lambdas, l1_ratio, family="gaussian", link=None, *, weights=None, offset=0.0, factors=1.0,
    standardize=True, intercept=True,
):  # fmt: skip
    """At each lambda, the worst subgradient on standardised columns, over the root mean square score.

    `X` has no column of ones; with an intercept, that is the first column of `coef`.
    """
    variance, _, usual, _ = FAMILIES[family]
    _, mean, slope = LINKS[link or usual]
    w = np.ones(len(y)) if weights is None else np.asarray(weights, float)
    w, X, y, coef = w / w.sum(), np.asarray(X, float), np.asarray(y, float), np.atleast_2d(coef)
    w, X, y, offset = (one[w > 0] for one in (w, X, y, offset + np.zeros(len(y))))
    centred = X - w @ X
    sd = np.sqrt(w @ centred**2) * (np.ptp(X, axis=0) > 0)
    unit = sd if standardize else np.ones_like(sd)
    size = sd if intercept else np.sqrt(w @ X**2)
    found = []
    for lam, row in zip(lambdas, coef, strict=True):
        b = row[int(intercept) :]
        eta = X @ b + offset + row[0] * intercept
        mu = mean(eta)
        score = (y - mu) * slope(eta) / np.where(y == mu, 1, variance(mu))
        if link == "cloglog":  # whose mean rounds to 1 long before its slope is 0
            score = np.where(y == 1, slope(eta) / mu, -np.exp(eta))
        gradient = -(w * score) @ (centred if intercept else X) + lam * factors * (1 - l1_ratio) * unit**2 * b
        l1 = lam * factors * l1_ratio * unit
        excess = np.where(b == 0, np.maximum(np.abs(gradient) - l1, 0), np.abs(gradient + l1 * np.sign(b)))
        worst = max((excess[size > 0] / size[size > 0]).max(initial=0), abs(w @ score) * intercept)
        found.append(worst / np.sqrt(w @ score**2))
    return np.array(found)
