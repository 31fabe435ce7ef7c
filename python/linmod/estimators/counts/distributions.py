"""The two kinds' distributions, from their predictors: the log mean, the zero part's log odds, any log theta.

Each function of `eta` that gives a pair is a `Quantity.evaluate`.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from linmod import _native
from linmod.estimators.joint import outcome_probabilities

if TYPE_CHECKING:
    from linmod._native import Floats, Loss

BINARY: Loss = ("classes", 2, 0)


def loss(zeros: str, dispersed: bool) -> Loss:
    """The engine's description, of `zeros` that are "inflated" or "truncated"."""
    return f"{zeros} {'negative_binomial' if dispersed else 'poisson'}", 0, 0


def row_losses(hurdle: bool, y: Floats, eta: Floats) -> Floats:
    """Minus each count's log-probability without its factorial, and then the gradient of that."""
    y, eta, dispersed = np.ascontiguousarray(y), np.ascontiguousarray(eta), len(eta) == 3
    if not hurdle:
        return _native.row_losses(loss("inflated", dispersed), [y], list(eta), False)
    counted = _native.row_losses(loss("truncated", dispersed), [np.maximum(y, 1)], list(eta[::2]), False)
    crossed = _native.row_losses(BINARY, [(y > 0).astype(np.float64)], [eta[1]], False)
    counted[y == 0] = 0
    counted[:, 0] += crossed[:, 0]
    return np.insert(counted, 2, crossed[:, 1], axis=1)


def probabilities(hurdle: bool, counts: list[int], eta: Floats) -> tuple[Floats, Floats]:
    """Those of these counts."""
    losses = np.stack([row_losses(hurdle, np.full(eta.shape[1], float(y)), eta) for y in counts])
    losses[:, :, 0] += np.array([math.lgamma(y + 1) for y in counts])[:, None]
    return outcome_probabilities(losses)


def expit(x: Floats) -> Floats:
    """The inverse of the log odds."""
    return np.exp(-np.logaddexp(0, -x))


def exponential(eta: Floats) -> tuple[Floats, Floats]:
    """Of one predictor."""
    return (means := np.exp(eta)), means[None]


def logistic(eta: Floats) -> tuple[Floats, Floats]:
    """Of one predictor."""
    return (means := expit(eta)), (means * expit(-eta))[None]


def log_zero(eta: Floats) -> tuple[Floats, list[Floats]]:
    """The count part's log-probability of zero, and its derivatives by the log mean and any log theta."""
    if len(eta) == 2:
        return (log := -np.exp(eta[0])), [log]
    theta = np.exp(eta[2])
    log, slope = -theta * np.logaddexp(0, eta[0] - eta[2]), -theta * expit(eta[0] - eta[2])
    return log, [slope, log - slope]


def multiple(hurdle: bool, power: int, eta: Floats) -> tuple[Floats, Floats]:
    """The mean's ratio to the count part's, times this power of the count part's."""
    slopes, sign = np.zeros_like(eta), 1 if hurdle else -1
    log, slopes[0], slopes[1] = (
        power * eta[0] - np.logaddexp(0, -sign * eta[1]),
        power,
        sign * expit(-sign * eta[1]),
    )
    if hurdle:
        zero, by_zero = log_zero(eta)
        positive = -np.expm1(zero)
        log -= np.log(positive)
        slopes[::2] += np.exp(zero) / positive * np.array(by_zero)
    return (means := np.exp(log))[None], (means * slopes)[None]


def moments(hurdle: bool, eta: Floats) -> tuple[Floats, Floats]:
    """The mean and the variance. The positive counts' probabilities are a multiple of the count part's."""
    mean, count = multiple(hurdle, 1, eta)[0][0], np.exp(eta[0])
    return mean, mean * (1 + (count - mean) + (np.exp(eta[0] - eta[2]) if len(eta) == 3 else 0))


def draw(hurdle: bool, eta: Floats, rng: np.random.Generator) -> Floats:
    """A count for each row."""
    from scipy import stats

    n, mean = eta.shape[1], np.exp(eta[0])
    counted = rng.random(n) < expit(eta[1] if hurdle else -eta[1])
    # The upper tail is inverted, and for a hurdle only its part beyond zero.
    tail = (1 - rng.random(n)) * (-np.expm1(log_zero(eta)[0]) if hurdle else 1)
    if len(eta) == 2 or eta[2].min() > 20:
        counts = stats.poisson.isf(tail, mean)
    else:
        counts = stats.nbinom.isf(tail, np.exp(eta[2]), expit(eta[2] - eta[0]))
    return np.where(counted, np.fmax(counts, int(hurdle)), 0)
