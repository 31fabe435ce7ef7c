"""Least squares and IRLS in plain NumPy and SciPy, sharing nothing with the engine.

The tests compare with them on random designs, and the benchmarks time them as the pure-Python baseline.
Both need a model matrix of full rank and positive weights.
"""

import numpy as np
from scipy import linalg, special

# The link, its inverse, and the inverse's derivative.
LINKS = {
    "identity": (lambda mu: mu, lambda eta: eta, np.ones_like),
    "log": (np.log, np.exp, np.exp),
    "logit": (special.logit, special.expit, lambda eta: special.expit(eta) * special.expit(-eta)),
    "probit": (special.ndtri, special.ndtr, lambda eta: np.exp(-eta * eta / 2) / np.sqrt(2 * np.pi)),
    "cloglog": (
        lambda mu: np.log(-np.log1p(-mu)),
        lambda eta: -np.expm1(-np.exp(eta)),
        lambda eta: np.exp(eta - np.exp(eta)),
    ),
    "inverse": (np.reciprocal, np.reciprocal, lambda eta: -1 / eta**2),
    "1/mu^2": (lambda mu: mu**-2, lambda eta: eta**-0.5, lambda eta: -0.5 * eta**-1.5),
    "sqrt": (np.sqrt, np.square, lambda eta: 2 * eta),
}
# The variance function, the starting mean, the default link, and whether the dispersion is estimated.
FAMILIES = {
    "gaussian": (np.ones_like, lambda y: y, "identity", True),
    "binomial": (lambda mu: mu * (1 - mu), lambda y: (y + 0.5) / 2, "logit", False),
    "poisson": (lambda mu: mu, lambda y: y + 0.1, "log", False),
    "gamma": (np.square, lambda y: y, "inverse", True),
    "inverse_gaussian": (lambda mu: mu**3, lambda y: y, "1/mu^2", True),
}


def _solve(X, y, weights):
    """By Householder QR of `[X | y]`: coefficients, their errors at unit variance, and the residual norm."""
    p, stacked = X.shape[1], np.column_stack([X, y]).astype(np.float64, copy=False)
    if weights is not None:
        stacked *= np.sqrt(weights)[:, None]
    r = np.linalg.qr(stacked, mode="r")
    root = linalg.solve_triangular(r[:p, :p], np.eye(p))
    return linalg.solve_triangular(r[:p, :p], r[:p, p]), np.linalg.norm(root, axis=1), abs(r[p, p])


def least_squares(X, y, weights=None):
    """The coefficients and their standard errors."""
    coef, unit_se, residual_norm = _solve(X, y, weights)
    return coef, unit_se * residual_norm / np.sqrt(len(y) - len(coef))


def irls(X, y, family, link=None, weights=None, offset=0.0, tolerance=1e-9, max_iter=100):
    """Coefficients and standard errors, by Fisher scoring until no predictor moves by `tolerance`."""
    variance, start, default_link, estimated = FAMILIES[family]
    apply, mean, slope = LINKS[link or default_link]
    y = np.asarray(y, dtype=np.float64)
    eta = apply(start(y))
    for _ in range(max_iter):
        mu, derivative = mean(eta), slope(eta)
        working = derivative**2 / variance(mu) * (1.0 if weights is None else weights)
        coef, unit_se, residual_norm = _solve(X, eta - offset + (y - mu) / derivative, working)
        previous, eta = eta, X @ coef + offset
        if np.abs(eta - previous).max() <= tolerance * np.abs(eta).max():
            return coef, unit_se * (residual_norm / np.sqrt(len(y) - len(coef)) if estimated else 1.0)
    raise ArithmeticError(f"Fisher scoring did not converge in {max_iter} steps")
