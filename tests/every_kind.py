"""One table of every kind of model, for the tests that treat them all alike."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

import linmod
from linmod import glm, glmer, hurdle, lm, lmer, multinom, ordinal, rlm, rq, zero_inflated


def rows(n, seed=0, units=6):
    """A response for each kind. `unit` and `period` cross, `z` instruments `e`, and `site` makes groups."""
    rng, place = np.random.default_rng(seed), np.arange(n)
    x, z, shock, noise = rng.normal(size=(4, n))
    unit, period, g = place % units, rng.integers(4, size=n), rng.integers(2, size=n)
    eta = 0.4 * x + 0.3 * g + np.sin(2 * unit) * (0.7 + 0.3 * x) + 0.3 * np.cos(2 * period)
    return pd.DataFrame(
        {
            "y": eta + shock,
            "count": rng.negative_binomial(3, 1 / (1 + np.exp(eta))) * (rng.random(n) > 0.25) * 1.0,
            "grade": np.searchsorted([-0.7, 0.9], eta + rng.logistic(size=n)) * 1.0,
            "x": x,
            "z": z,
            "e": z + (shock + noise) / 2,
            "w": rng.integers(1, 4, n) * 1.0,
            "g": np.array(["a", "b"])[g],
            "unit": unit,
            "period": period,
            "site": np.where(place < n / 2, "north", "south"),
        }
    )


def _penalised(formula, data, family="gaussian", **options):
    """It follows a whole path, and cross-validates it."""
    return linmod.elastic_net(formula, data, family, folds="period", **options).best()


class Kind(NamedTuple):
    function: Callable
    formula: str
    reads_batches: bool = False
    has_intervals: bool = True
    has_sandwich: bool = True
    takes_by: bool = True

    def fit(self, data, **options):
        return self.function(self.formula, data, **options)

    def tables(self, fit, new):
        """What a fit gives without its rows."""
        interval = {"interval": "confidence"} if self.has_intervals else {}
        return {"tidy": fit.tidy(), "glance": fit.glance(), "predict": fit.predict(new, **interval)}


_PATH = {"reads_batches": True, "has_intervals": False, "has_sandwich": False}
KINDS = {
    "lm": Kind(lm, "y ~ x + g", reads_batches=True),
    "glm": Kind(partial(glm, family="poisson"), "count ~ x + g", reads_batches=True),
    "lmer": Kind(lmer, "y ~ x + g + (x | unit) + (1 | period)", reads_batches=True, has_sandwich=False),
    "glmer": Kind(partial(glmer, family="poisson"), "count ~ x + g + (1 | unit)", has_sandwich=False),
    "absorbed_lm": Kind(lm, "y ~ x + g | unit[z] + period", has_intervals=False),
    "absorbed_glm": Kind(
        partial(glm, family="poisson"), "count ~ x + g | unit + period", has_intervals=False
    ),
    "instruments": Kind(lm, "y ~ x + g | unit | e ~ z + I(z^2)", has_intervals=False),
    "elastic_net": Kind(_penalised, "y ~ x + z + g", **_PATH),
    "poisson_net": Kind(partial(_penalised, family="poisson"), "count ~ x + z + g", **_PATH),
    "multinom": Kind(multinom, "grade ~ x + g", reads_batches=True),
    "ordinal": Kind(ordinal, "grade ~ x + g", reads_batches=True),
    "zero_inflated": Kind(partial(zero_inflated, zero="~ z"), "count ~ x + g", reads_batches=True),
    "hurdle": Kind(
        partial(hurdle, family="negative_binomial", zero="~ z"), "count ~ x + g", reads_batches=True
    ),
    "rlm": Kind(rlm, "y ~ x + g"),
    "rq": Kind(partial(rq, tau=0.437), "y ~ x + g"),
    "quantiles": Kind(partial(rq, tau=[0.31, 0.73]), "y ~ x + g", takes_by=False),
    "responses": Kind(lm, "cbind(y, e) ~ x + g", reads_batches=True),
}


def numbers(tables):
    """All the numbers in some tables, as one vector."""
    frames = (pd.DataFrame(table).select_dtypes("number") for table in tables.values())
    return np.concatenate([frame.to_numpy(float).ravel() for frame in frames])


def forms(kind, data):
    """The kind's fit alone, and by group and with clustered errors where it has those."""
    fits = {"alone": kind.fit(data, weights="w")}
    if kind.takes_by:
        fits["grouped"] = kind.fit(data, weights="w", by="site")
    if kind.has_sandwich:
        fits["clustered"] = fits["alone"].with_vcov(cluster="unit")
    return fits
