"""Seeded random small designs for mixed models, many of them unbalanced or nearly singular."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

import linmod

# Each random part is a list of terms: a grouping factor, a bar, and the columns of the effects.
_INTERCEPT = [("g", "|", "1")]
_SIMPLE = [
    _INTERCEPT,
    [("g", "|", "1 + x")],
    [("g", "||", "1 + x")],
    [("g", "|", "1"), ("g:h", "|", "1")],
    [("g", "|", "1"), ("h", "|", "1")],
]
_RICH = [
    [("g", "|", "1 + x")],
    [("g", "|", "0 + x")],
    [("g", "|", "1 + x + z")],
    [("g", "||", "1 + x + z")],
    [("g", "|", "1 + f")],
    [("g", "|", "0 + f")],
    [("g", "|", "1 + x"), ("h", "|", "1")],
    [("g", "|", "1 + x"), ("h", "|", "1 + z")],
    [("g", "|", "1 + x"), ("g:h", "|", "1")],
    [("g", "|", "1"), ("h", "|", "1"), ("g:h", "|", "1")],
]
# Family, link, nodes and reference. Away from a canonical link, lme4's curvature is not Laplace's.
_GENERALISED = [
    *[("binomial", "logit", 1, "lme4"), ("poisson", "log", 1, "lme4")] * 2,
    ("binomial", "logit", 15, "lme4"),
    ("poisson", "log", 9, "lme4"),
    ("binomial", "probit", 1, "glmmTMB"),
    ("binomial", "cloglog", 1, "glmmTMB"),
    ("negative_binomial", "log", 1, "glmmTMB"),
    ("gamma", "log", 1, "glmmTMB"),
]
MEANS = {
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda eta: -np.expm1(-np.exp(eta)),
    "log": np.exp,
}


class Design(NamedTuple):
    """A model, and the rows to fit it to."""

    case: int
    formula: str
    family: str
    link: str
    nagq: int
    reml: bool
    reference: str
    rows: pd.DataFrame


def columns(rows: pd.DataFrame, terms: str) -> pd.DataFrame:
    """The model matrix of a sum of 0 or 1, x, z and f, under R's names."""
    found = {}
    for term in terms.split(" + "):
        if term == "1":
            found["(Intercept)"] = np.ones(len(rows))
        elif term == "f":
            levels = sorted(set(rows.f))[terms.startswith("1") :]
            found |= {f"f{level}": (rows.f == level).to_numpy(float) for level in levels}
        elif term != "0":
            found[term] = rows[term].to_numpy()
    return pd.DataFrame(found)


def codes(rows: pd.DataFrame, group: str) -> np.ndarray:
    """Each row's level of a grouping factor."""
    return rows.groupby(group.split(":")).ngroup().to_numpy()


def _predictors(rng: np.random.Generator, least: int) -> pd.DataFrame:
    levels, usual = rng.choice([3, 4, 5, 6, 8, 12, 20]), least + rng.integers(0, 6)
    sizes = np.full(levels, usual) if rng.random() < 0.3 else rng.geometric(1 / usual, levels)
    sizes[0] += max(0, max(least * levels, 14) - sizes.sum())
    g = np.repeat(np.arange(levels), sizes)
    n = len(g)
    x = rng.normal(size=n) + rng.choice([0, 0, 1]) * rng.normal(size=levels)[g] + rng.choice([0, 0, 2])
    return pd.DataFrame(
        {
            "g": [f"g{level:02}" for level in g],
            "h": [f"h{level}" for level in rng.permutation(n) % rng.integers(2, 6)],
            "f": rng.permutation(np.resize(list("abc")[: rng.integers(2, 4)], n)),
            "x": x.round(2),
            "z": (rng.normal(size=n) + rng.choice([0, 0.8]) * x).round(2),
            "o": rng.normal(0, 0.3, n).round(2),
            "w": 1.0,
            "n": 1,
        }
    )


def draw(case: int) -> Design:
    """The design of this number. One in four is a generalised model."""
    rng = np.random.default_rng([14, case])
    linear = case % 4 != 3
    family, link, nagq, reference = (
        ("gaussian", "identity", 1, "lme4") if linear else _GENERALISED[case // 4 % 10]
    )
    choices = _SIMPLE + _RICH if linear else [_INTERCEPT] if nagq > 1 else _SIMPLE
    random = choices[rng.integers(len(choices))]
    wide = any("f" in effects or "x + z" in effects or ":" in group for group, _, effects in random)
    rows = _predictors(rng, 5 if wide or not linear else 3)
    fixed = ["1", "1 + x", "1 + x", "1 + x + f", "1 + x + z"][rng.integers(5)]

    x = columns(rows, fixed).to_numpy()
    eta = x @ rng.normal(0, 1 if linear else 0.3, x.shape[1])
    for group, _, effects in random:
        z, level = columns(rows, effects).to_numpy(), codes(rows, group)
        k = z.shape[1]
        root = rng.normal(size=(k, k)) * rng.choice(
            [0, 0.1, 0.5, 1, 1, 3] if linear else [0, 0.2, 0.4, 0.6], k
        )
        eta += (z * (rng.normal(size=(level.max() + 1, k)) @ root.T)[level]).sum(axis=1)
    if rng.random() < 0.2:
        fixed, eta = fixed + " + offset(o)", eta + rows.o.to_numpy()

    n, response = len(rows), "y"
    if linear:
        if rng.random() < 0.3:
            rows["w"] = np.exp(rng.normal(size=n)).round(2) + 0.01
        rows["y"] = (eta + rng.normal(size=n) / np.sqrt(rows.w)).round(3)
    elif family == "binomial":
        if rng.random() < 0.6:
            rows["n"], response = rng.integers(1, 12, n), "cbind(y, n - y)"
        rows["y"] = rng.binomial(rows.n, MEANS[link](np.clip(eta, -5, 5)))
    else:
        mean, shape = np.exp(np.minimum(eta + 1, 7)), rng.choice([1, 3, 10])
        varied = mean if family == "poisson" else rng.gamma(shape, mean / shape)
        rows["y"] = varied.round(3) + 0.001 if family == "gamma" else rng.poisson(varied)
    bars = " + ".join(f"({effects} {bar} {group})" for group, bar, effects in random)
    reml = linear and bool(rng.random() < 0.65)
    return Design(case, f"{response} ~ {fixed} + {bars}", family, link, nagq, reml, reference, rows)


def fit(design: Design) -> linmod.LmerFit | linmod.GlmerFit:
    """Linmod's fit of it."""
    if design.family == "gaussian":
        return linmod.lmer(design.formula, design.rows, reml=design.reml, weights="w")
    return linmod.glmer(design.formula, design.rows, design.family, link=design.link, nagq=design.nagq)


def write(designs: list[Design], folder: Path) -> None:
    """Write the two files that `tests/r/mixed_designs.R` reads."""
    pd.DataFrame(designs).drop(columns="rows").to_csv(folder / "cases.csv", index=False)
    pd.concat([one.rows.assign(case=one.case) for one in designs]).to_csv(folder / "rows.csv", index=False)
