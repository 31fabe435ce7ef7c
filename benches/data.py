"""Seeded data for the benchmarks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd


@dataclass
class Problem:
    """A frame with the response `y`, and the model to fit to it."""

    frame: pd.DataFrame
    numerics: list[str]
    factors: list[str]
    family: str = "gaussian"
    link: str | None = None

    @property
    def formula(self) -> str:
        return "y ~ " + " + ".join(self.numerics + self.factors)

    def matrix(self) -> np.ndarray:
        """The numeric columns after a column of ones, in row-major order."""
        return np.ascontiguousarray(np.column_stack([np.ones(len(self.frame)), self.frame[self.numerics]]))


def factor(rng: np.random.Generator, n: int, levels: int) -> pd.Categorical:
    """Levels whose shares fall as the root of their rank, in no particular order; each occurs."""
    shares = rng.permutation(np.arange(1, levels + 1) ** -0.5)
    codes = rng.choice(levels, n, p=shares / shares.sum())
    codes[rng.choice(n, levels, replace=False)] = np.arange(levels)
    return pd.Categorical.from_codes(codes, [f"L{level:04}" for level in range(levels)])


def problem(
    n: int,
    p: int,
    levels: Sequence[int] = (),
    family: str = "gaussian",
    link: str | None = None,
    seed: int = 1,
) -> Problem:
    """`p` correlated predictors with unlike scales and nonzero means, and a factor for each of `levels`."""
    rng = np.random.default_rng(seed)
    shared, eta, columns = rng.standard_normal(n), np.zeros(n), {}
    for j in range(p):
        standard = 0.6 * shared + 0.8 * rng.standard_normal(n)
        eta += standard * rng.normal(0, 0.5 / np.sqrt(p))
        columns[f"x{j}"] = (standard + rng.uniform(-3, 3)) * 10 ** rng.uniform(-1, 2)
    for j, count in enumerate(levels):
        columns[f"f{j}"] = values = factor(rng, n, count)
        eta += rng.normal(0, 0.2, count)[values.codes]
    mean = np.exp(eta)
    draw = {
        "gaussian": lambda: eta + rng.standard_normal(n),
        "binomial": lambda: rng.random(n) < mean / (1 + mean),
        "poisson": lambda: rng.poisson(mean),
        "negative_binomial": lambda: rng.poisson(mean * rng.gamma(2, 0.5, n)),
        "gamma": lambda: mean * rng.gamma(2, 0.5, n),
        "inverse_gaussian": lambda: rng.wald(mean, 4),
        "tweedie": lambda: rng.gamma(2 * rng.poisson(mean), 0.5),
    }
    frame = pd.DataFrame({"y": draw[family]().astype(float), **columns})
    return Problem(frame, list(columns)[:p], list(columns)[p:], family, link)


def grouped(groups: int, size: int, p: int) -> Problem:
    """A problem whose rows fall into equal groups, shuffled, under the key `g`."""
    made = problem(groups * size, p)
    made.frame["g"] = np.random.default_rng(2).permutation(np.repeat(np.arange(groups), size))
    return made
