"""A mixed model's criterion from its definition, with dense matrices, sharing nothing with the engine."""

import re

import numpy as np
from mixed_designs import MEANS, codes, columns
from scipy import special, stats

_LOG_FAILURE = {
    "logit": lambda eta: special.log_expit(-eta),
    "probit": lambda eta: special.log_ndtr(-eta),
    "cloglog": lambda eta: -np.exp(eta),
}


def spreads(fit):
    """Standard deviations and correlations, by the names that the R scripts give them."""
    table = fit.variances
    rows = table[table.group != "Residual"].itertuples(index=False)
    return {" ".join(part for part in row[:3] if isinstance(part, str)): row.estimate for row in rows}


def estimates(fit):
    """A fit's estimates as the R scripts give them, where `sigma` is also the negative binomial's theta."""
    return {"coef": fit.coef, "spreads": spreads(fit), "sigma": getattr(fit, "theta", None) or fit.sigma}


def _loadings(design, found):
    """The matrix that turns independent standard normal variables into the random part of the predictor."""
    blocks = []
    for effects, group in re.findall(r"\(([^(|]*) \|+ ([gh:]+)\)", design.formula):
        z, level = columns(design.rows, effects), codes(design.rows, group)
        sd = np.array([found[f"{group} {name}"] for name in z])
        upper = np.nan_to_num([[found.get(f"{group} {a} {b}") or 0.0 for b in z] for a in z])
        values, axes = np.linalg.eigh((upper + upper.T + np.eye(len(sd))) * np.outer(sd, sd))
        own = z.to_numpy() @ (axes * np.sqrt(np.maximum(values, 0)))
        blocks += [own * (level == one)[:, None] for one in range(level.max() + 1)]
    return np.hstack(blocks)


def _log_density(design, sigma):
    y, mean = design.rows.y.to_numpy(), MEANS[design.link]
    if design.family == "binomial":
        n, log_failure = design.rows.n.to_numpy(), _LOG_FAILURE[design.link]
        return lambda eta: np.log(special.comb(n, y)) + y * np.log(mean(eta)) + (n - y) * log_failure(eta)
    if design.family == "gamma":
        return lambda eta: stats.gamma.logpdf(y, sigma**-2, scale=mean(eta) * sigma**2)
    if design.family == "poisson" or sigma > 1e7:
        return lambda eta: stats.poisson.logpmf(y, mean(eta))
    return lambda eta: stats.nbinom.logpmf(y, sigma, sigma / (sigma + mean(eta)))


def criterion(design, estimates):
    """Minus twice the (restricted) log-likelihood at these estimates; for counts, Laplace's."""
    rows, fixed = design.rows, design.formula.split(" ~ ")[1].split(" + (")[0]
    x = columns(rows, fixed.removesuffix(" + offset(o)")).to_numpy()
    base = x @ np.asarray(estimates["coef"]) + rows.o.to_numpy() * ("offset" in fixed)
    z, sigma = _loadings(design, estimates["spreads"]), estimates["sigma"]
    if design.family == "gaussian":
        v, residual = z @ z.T + np.diag(sigma**2 / rows.w), rows.y.to_numpy() - base
        found = np.linalg.slogdet(2 * np.pi * v)[1] + residual @ np.linalg.solve(v, residual)
        return found + design.reml * np.linalg.slogdet(x.T @ np.linalg.solve(v, x) / (2 * np.pi))[1]

    density, u, h = _log_density(design, sigma), np.zeros(z.shape[1]), 0.01
    for _ in range(200):  # Newton's method for the modes, with five-point differences
        around = density(base + z @ u + h * np.arange(-2, 3)[:, None])
        slope, curvature = [1, -8, 0, 8, -1] @ around / (12 * h), [1, -16, 30, -16, 1] @ around / (12 * h * h)
        information = np.eye(len(u)) + z.T @ (curvature[:, None] * z)
        step = np.linalg.solve(information, z.T @ slope - u)
        if (move := np.abs(z @ step).max()) < 1e-8:
            break
        u += step / max(1, move)
    return u @ u - 2 * around[2].sum() + np.linalg.slogdet(information)[1]
