"""New responses for a fit's own rows, from the distribution that it estimated."""

from __future__ import annotations

import math
import numbers
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linmod.data.memory import check_memory
from linmod.design.observations import take
from linmod.errors import LinmodError, check_option, described, warn
from linmod.model.protocol import Model

if TYPE_CHECKING:
    from linmod._native import Floats
    from linmod.families import Family

MAX_DRAWS = 10**7
# NumPy's Poisson counts are 64-bit integers, so it refuses a mean near their limit.
_LARGEST_COUNT = 1e18
# Each family as the power of the mean that its variance is proportional to.
_POWERS = {"gaussian": 0.0, "poisson": 1.0, "gamma": 2.0, "exponential": 2.0, "inverse_gaussian": 3.0}


def check_draws(draws: Any) -> int:
    """The number of draws, if it is valid."""
    if isinstance(draws, bool) or not (isinstance(draws, numbers.Integral) and 1 <= int(draws) <= MAX_DRAWS):
        raise LinmodError(
            f"draws={described(draws)} is not valid; give a whole number from 1 to {MAX_DRAWS:,}"
        )
    return int(draws)


def entropy(seed: Any) -> Any:
    """What each draw's stream of random numbers is made from."""
    if isinstance(seed, np.random.Generator):
        return seed.integers(2**32, size=4).tolist()
    if isinstance(seed, bool) or not (
        seed is None or (isinstance(seed, numbers.Integral) and int(seed) >= 0)
    ):
        raise LinmodError(
            f"seed={described(seed)} is not valid; give a whole number from 0 up, or a NumPy Generator"
        )
    return np.random.SeedSequence(None if seed is None else int(seed)).entropy


def _variance_power(family: Family, use: str) -> float | None:
    """None for the binomial and the negative binomial, whose variance is no power of the mean."""
    if family.name in ("binomial", "negative_binomial"):
        return None
    power = family.arguments.get("power", _POWERS.get(family.name))
    if power is None:
        raise LinmodError(
            f"{use} needs a distribution, and the {family.name} family has only a mean and a variance; "
            "for overdispersion, use negative_binomial or a random term with a level to a row"
        )
    if power > 2 and power != 3:
        raise LinmodError(f"{use} takes a Tweedie power of 0, from 1 to 2, or 3, and not {power:g}")
    return power


def _counts(rng: np.random.Generator, mean: Floats) -> Floats:
    """Poisson counts; NaN where the mean is NaN or too large."""
    usable = mean < _LARGEST_COUNT
    return np.where(usable, rng.poisson(np.where(usable, mean, 0)), np.nan)


def _tweedie(rng: np.random.Generator, mean: Floats, dispersion: Floats, power: float) -> Floats:
    """Responses whose variance is `dispersion * mean**power`, for a power from 1 up."""
    if power == 1:
        return _counts(rng, mean / dispersion) * dispersion
    if power == 2:  # a small shape can underflow to zero, which is no Gamma response
        return np.maximum(rng.standard_gamma(1 / dispersion) * dispersion * mean, np.finfo(float).tiny)
    if power == 3:
        return mean * rng.wald(1.0, 1 / (dispersion * mean))
    # The sum of a Poisson number of Gamma amounts.
    amounts = _counts(rng, mean ** (2 - power) / (dispersion * (2 - power)))
    size = dispersion * (power - 1) * mean ** (power - 1)
    return rng.standard_gamma(amounts * ((2 - power) / (power - 1))) * size


class Responses:
    """Draws for the rows of positive weight, on the scale of the fitted means.

    A row of weight `w` is the mean of `w` responses. Each draw has a stream of random numbers to itself,
    so it is the same whichever others are made, and on whichever thread.
    """

    def __init__(self, model: Model, seed: Any, conditional: bool = False, use: str = "simulate") -> None:
        self.family, self.entropy = model.family, entropy(seed)
        self.power = _variance_power(model.family, use)
        self.rows = rows = model.rows(use)
        self.scale = 1.0 if self.power is None else model.scale
        if not math.isfinite(self.scale):
            raise LinmodError(f"{use} needs the residual variance, and this fit has no estimate of it")
        self.predictor = model.predictor_draws(rows, conditional)
        self.weights = np.ones(model.nobs) if rows.weights is None else rows.active(rows.weights)
        if self.family.is_binomial:
            self.trials = np.rint(self.weights).astype(np.int64)
            if not np.allclose(self.trials, self.weights, rtol=1e-9, atol=0):
                raise LinmodError(f"{use} needs a whole number of trials in each row, which the weights give")

    @np.errstate(all="ignore")
    def draw(self, number: int) -> Floats:
        """One response for each row; NaN where new effects put the mean outside the family's range."""
        rng = np.random.default_rng(np.random.SeedSequence(self.entropy, spawn_key=(number,)))
        family, weights, eta = self.family, self.weights, self.predictor(rng)
        mean = eta if family.is_normal else family.evaluate("mean", eta)
        if self.power == 0:
            return mean + self.scale * rng.standard_normal(len(mean)) / np.sqrt(weights)
        possible = (mean >= 0) & (mean <= 1 if family.is_binomial else mean < np.inf)
        mean = np.where(possible, mean, 0.5)
        if family.is_binomial:
            y = rng.binomial(self.trials, mean) / self.trials
        elif self.power is None:
            theta = family.arguments["theta"]
            y = _counts(rng, rng.standard_gamma(theta * weights) * (mean / theta)) / weights
        else:
            y = _tweedie(rng, mean, self.scale**2 / weights, self.power) if self.scale else mean
        return np.where(possible, y, np.nan)


def simulate(model: Model, draws: int, seed: Any, conditional: bool = False) -> Any:
    """`Fit.simulate`."""
    check_option("conditional", conditional, (True, False))
    draws, responses = check_draws(draws), Responses(model, seed, conditional)
    rows, frame = responses.rows, responses.rows.frame
    padded = frame.rows is not None and frame.na_action == "exclude"  # which takes a second copy
    check_memory(frame.n * (1 + padded), draws, "a simulation", "ask for fewer draws at a time")
    values = np.full((draws, len(rows.y)), np.nan)
    places = slice(None) if rows.weights is None else rows.weights > 0
    trials = take(frame.trials, frame.rows)
    lost = 0
    for number, row in enumerate(values):
        y = responses.draw(number)
        lost += int(np.isnan(y).sum())
        if trials is not None:  # successes, by way of the whole count so that they are whole
            y = np.rint(y * responses.trials) / (responses.weights / trials[places])
            row[trials == 0] = 0
        row[places] = y
    if lost:
        warn(
            f"{lost:,} of the simulated responses are NaN, as their means are outside the range of the "
            f"{model.family.name} family"
        )
    labelled, index = rows.label(values.T)
    if model.spec.matrix_columns is not None:
        return labelled
    return pd.DataFrame(labelled, index, [f"sim_{number + 1}" for number in range(draws)], copy=False)
