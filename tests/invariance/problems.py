"""Random designs with interactions, and with the flaws that make rank and separation hard to judge."""

import os
import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from invariance.kinds import KINDS, Kind

from linmod import LinmodWarning

# LINMOD_TEST_SEEDS=100:400 runs those seeds instead.
SEEDS = range(*map(int, os.environ.get("LINMOD_TEST_SEEDS", "0:8").split(":")))
# Every model is the same for any origin of t or of x.
TERMS = (
    "t * g",
    "g / t + x",
    "t * x + g",
    "g * h + t + x",
    "x + g * h * t",
    "0 + g + g:t + x",
    "t * x * h + g",
    "(t + x) * g",
    "0 + g + t + x",
    "0 + t * g + x",
)
# The engine writes out a factor of up to four levels, and adds a larger one by cell.
LEVELS = (2, 4, 5, 8)
# A sample gives it scales from 8,192 rows on, a GLM's start from 32,768, and conditioning from 131,072.
LENGTHS = (40, 120, 9000, 60, 400, 40, 35_000, 120) * 3 + (40, 120, 60, 140_000)


class Problem(NamedTuple):
    kind: Kind
    formula: str
    contrasts: str
    data: pd.DataFrame
    """Its numbers have so few digits that float32 holds them, and that adding 1.7e9 rounds nothing."""
    new: pd.DataFrame
    """Some of the data's rows, then others that the data may not determine."""

    def fit(self, data: Any = None, **options: Any) -> Any:
        data = self.data if data is None else data
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", LinmodWarning)
            return self.kind.fit(self.formula, data, weights="w", contrasts=self.contrasts, **options)


OWN_ROWS = 40


def random_problem(name, seed):
    place, kind = list(KINDS).index(name), KINDS[name]
    rng = np.random.default_rng([seed, *name.encode()])
    n, levels = LENGTHS[(seed + 4 * place) % len(LENGTHS)], rng.choice(LEVELS)
    n = min(max(n, 200), 9000) if kind.random else n
    g, h = rng.integers(levels, size=n), rng.integers(2, size=n)
    t, x = rng.integers(60, size=n), np.round(16 * rng.normal(size=n)) / 16
    g[:levels], h[:2] = np.arange(levels), [0, 1]

    odd = rng.integers(levels)
    if rng.random() < 0.3:  # a rare level
        g[np.flatnonzero(g == odd)[rng.integers(1, 7) :]] = (odd + 1) % levels
    if rng.random() < 0.25:  # a level seen at one time only
        t[g == odd] = rng.integers(60)
    if rng.random() < 0.25:  # an empty cell
        h[g == odd] = h[odd]
    eta = rng.normal(0, 0.3, levels)[g] + (t / 60 - 0.5) * np.cos(g) + 0.3 * x + 0.2 * h
    if kind.random:
        u, v, effects = rng.integers(12, size=n), rng.integers(5, size=n), rng.normal(0, 0.5, (4, 12))
        eta += effects[0, u] + effects[1, u] * t / 60 + effects[2, u] * x / 2 + effects[3, v]
    y = kind.draw(rng, eta)
    if kind.limits and rng.random() < 0.6:  # a level that is separated, as a whole or by its slope
        cut = rng.choice([60, rng.choice(t[g == odd]), t[g == odd].max()])
        y[(g == odd) & (t < cut)] = kind.limits[0]
        y[(g == odd) & (t > cut)] = kind.limits[-1]

    names = {"g": np.array(list("abcdefgh")), "h": np.array(list("uv"))}
    columns = {"y": y, "t": t, "x": x, "w": rng.integers(1, 4, n), "g": names["g"][g], "h": names["h"][h]}
    data = pd.DataFrame(columns).astype(dict.fromkeys("ytxw", float))
    if kind.random:
        data = data.assign(u=u, v=names["g"][v])
    extra = kind.random[seed % len(kind.random)] if kind.random else ""
    if "~" in extra:
        data["z"] = np.round(16 * rng.normal(size=n)) / 16
        data["e"] = data["z"] + data["y"] / 4
    if rng.random() < 0.4:  # so that a sample of consecutive rows is not typical
        data = data.sort_values(["g", "t"], ignore_index=True)
    own = pd.concat([data[data["g"] == names["g"][odd]][:10], data.sample(OWN_ROWS, random_state=rng)])
    own = own[:OWN_ROWS]
    others = [own.assign(t=own["t"] + 1), own.assign(h=own["h"].map({"u": "v", "v": "u"}))]
    new = pd.concat([own, *others], ignore_index=True)
    formula = f"y ~ {rng.choice(TERMS)}{' +' * extra.startswith('(')} {extra}".strip()
    return Problem(kind, formula, str(rng.choice(["treatment"] * 3 + ["sum"])), data, new)
