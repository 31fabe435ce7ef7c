"""Random problems near separation, and the linear programme that says which estimates are infinite."""

import numpy as np
import pandas as pd
from scipy import linalg, optimize, sparse, special

from linmod import model_matrix

FORMULAS = ("x", "x + z", "g", "x + g", "g * h", "x * g", "0 + g + z", "x * z + g + h", "x + I(x^2) + h")
MODELS = [("binomial", link) for link in ("logit", "logit", "logit", "probit", "cloglog", "cauchit", "log")]
MODELS += [("poisson", "log"), ("quasipoisson", "log"), ("negative_binomial", "log")]


def random_problem(seed, sizes=(8, 15, 30, 80, 300)):
    """`glm`'s arguments for strong effects, ties, rare levels, outliers in x, weights and offsets."""
    rng = np.random.default_rng(seed)
    n, (family, link) = rng.choice(sizes), MODELS[rng.integers(len(MODELS))]
    x = [rng.normal(size=n), rng.integers(-2, 3, n), rng.standard_t(1.5, n)][rng.integers(3)].round(2)
    g, h = rng.choice(4, n, p=[0.5, 0.3, 0.2 - 1 / n, 1 / n]), rng.integers(2, size=n)
    g[:2] = h[:2] = [0, 1]
    z, strength = rng.normal(size=n).round(2), rng.choice([0.5, 2, 8, 50])
    eta = strength * (rng.normal() * x + 0.3 * rng.normal() * z + 0.5 * rng.normal(size=(4, 2))[g, h])
    trials = rng.integers(1, 4, n) if rng.random() < 0.3 else np.ones(n, dtype=int)
    if family == "binomial":
        y = rng.binomial(trials, special.expit(eta)) / trials
    else:
        y = rng.poisson(np.exp(np.minimum(eta - 1, 3)))
    if rng.random() < 0.15:
        x[rng.integers(n)] = rng.choice([-300, 300])
    x = x * rng.choice([1, 1, 2.0**-20, 2.0**20])
    data = pd.DataFrame(
        {"y": y, "x": x, "z": z, "g": np.array(list("abcd"))[g], "h": np.array(list("uv"))[h]}
    )
    offset = rng.uniform(-2, 0, n) if rng.random() < 0.25 else None
    formula = f"y ~ {FORMULAS[rng.integers(len(FORMULAS))]}"
    return {
        "formula": formula,
        "data": data,
        "family": family,
        "link": link,
        "weights": trials,
        "offset": offset,
    }


def infinite_terms(fit, data, contrasts=None):
    """The coefficients that the rows which no direction separates leave undetermined.

    The programme maximises the sum of `t`, where `0 <= t <= 1` and `t` is at most how far the direction
    moves its row towards the response. At the optimum `t` is 1 in every row that can be separated.
    """
    frame = model_matrix(fit.formula, data, contrasts=contrasts).loc[:, fit.coef.notna()]
    y = data["y"].to_numpy()
    pull = 1.0 * ((y == 1) & fit.family.is_binomial & (fit.family.link != "log")) - (y == 0)
    rows = np.unique(np.column_stack([frame, pull]), axis=0)
    X, pull = rows[:, :-1], rows[:, -1]
    X = X / [np.median(np.abs(column[column != 0])) for column in X.T]
    X /= np.maximum(np.abs(X).max(axis=1, keepdims=True), 1e-300)
    free, (p, m) = pull != 0, (X.shape[1], np.count_nonzero(pull))
    if m == 0:
        return []
    solved = optimize.linprog(
        np.r_[np.zeros(p), -np.ones(m)],
        A_ub=sparse.hstack([-pull[free, None] * X[free], sparse.eye(m)]),
        b_ub=np.zeros(m),
        A_eq=sparse.hstack([X[~free], sparse.csr_matrix((len(X) - m, m))]),
        b_eq=np.zeros(len(X) - m),
        bounds=[(None, None)] * p + [(0, 1)] * m,
    )
    assert solved.success
    free[free] = solved.x[p:] > 0.5
    null_space = linalg.null_space(np.linalg.qr(np.vstack([X[~free], np.zeros(p)]), mode="r"), 1e-11)
    return list(frame.columns[np.linalg.norm(null_space, axis=1) > 1e-9])
