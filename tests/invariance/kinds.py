"""The kinds of model that must be invariant. A new kind joins the suite with one entry in `KINDS`."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from linmod import glm, glmer, hurdle, lm, lmer, multinom, ordinal, rlm, rq, zero_inflated


class Kind(NamedTuple):
    fit: Callable
    """Takes a formula and data, and the keywords `weights`, `contrasts` and `by`."""
    draw: Callable
    """Responses, from a generator and linear predictors. Each must be a multiple of 1/64."""
    has_dispersion: bool = False
    """Whether the units of the response and of the weights are arbitrary."""
    limits: tuple[int, ...] = ()
    """The responses that only an infinite predictor fits exactly, so that they can be separated."""
    random: tuple[str, ...] = ()
    """Random terms, or parts after a bar, in the grouping factors u and v. A problem takes one."""
    reads_batches: bool = True
    several_predictors: bool = False


def _normal(rng, eta):
    return np.round(64 * rng.normal(eta)) / 64


def _heavy_tailed(rng, eta):
    return np.round(64 * (eta + rng.standard_t(3, len(eta)))) / 64


def _positive(rng, eta):
    return np.ceil(64 * rng.gamma(4, np.exp(eta) / 4)) / 64


def _binary(rng, eta):
    return rng.binomial(1, special.expit(eta))


def _counts(rng, eta):
    return rng.poisson(np.exp(eta))


def _classes(rng, eta):
    classes = np.searchsorted([-0.8, 0.8], eta + rng.logistic(size=len(eta)))
    classes[-3:] = [0, 1, 2]
    return classes


def _extra_zeros(rng, eta):
    return rng.poisson(np.exp(eta + 2)) * (rng.random(len(eta)) > 0.3)


# Not `||`, since effects that are uncorrelated at one origin are not at another.
RANDOM = ("(1 | u)", "(t | u)", "(1 | u) + (1 | v)", "(x | u) + (1 | v)", "(1 | v / u)")
_GLMER = {"random": RANDOM, "reads_batches": False}
_ABSORBED = {"random": ("| u", "| u + v", "| u[t] + v", "| v^h + u[t, x]"), "reads_batches": False}
_INSTRUMENTED = {"random": ("| e ~ z", "| u + v | e ~ z + z:h", "| u[t] | e ~ z"), "reads_batches": False}
_ROBUST = {"has_dispersion": True, "reads_batches": False}

KINDS = {
    "lm": Kind(lm, _normal, has_dispersion=True),
    "gaussian": Kind(glm, _normal, has_dispersion=True),
    "gamma": Kind(partial(glm, family="gamma", link="log"), _positive, has_dispersion=True),
    "logit": Kind(partial(glm, family="binomial"), _binary, limits=(0, 1)),
    "probit": Kind(partial(glm, family="binomial", link="probit"), _binary, limits=(0, 1)),
    "cloglog": Kind(partial(glm, family="binomial", link="cloglog"), _binary, limits=(0, 1)),
    "poisson": Kind(partial(glm, family="poisson"), _counts, limits=(0,)),
    "quasipoisson": Kind(partial(glm, family="quasipoisson"), _counts, has_dispersion=True, limits=(0,)),
    "lmer": Kind(lmer, _normal, has_dispersion=True, random=RANDOM),
    "logit glmer": Kind(partial(glmer, family="binomial"), _binary, limits=(0, 1), **_GLMER),
    "poisson glmer": Kind(partial(glmer, family="poisson"), _counts, limits=(0,), **_GLMER),
    "huber": Kind(rlm, _heavy_tailed, **_ROBUST),
    "bisquare": Kind(partial(rlm, psi="bisquare"), _heavy_tailed, **_ROBUST),
    "median": Kind(rq, _heavy_tailed, **_ROBUST),
    "quartile of counts": Kind(partial(rq, tau=0.75), _counts, **_ROBUST),
    "multinom": Kind(multinom, _classes, limits=(0, 2), several_predictors=True),
    "ordinal": Kind(ordinal, _classes, limits=(0, 2), several_predictors=True),
    "ordinal cloglog": Kind(
        partial(ordinal, link="cloglog"), _classes, limits=(0, 2), several_predictors=True
    ),
    "zero_inflated": Kind(partial(zero_inflated, zero="~ t"), _extra_zeros, several_predictors=True),
    "hurdle": Kind(partial(hurdle, zero="~ t + g"), _extra_zeros, limits=(0,), several_predictors=True),
    "absorbed lm": Kind(lm, _normal, has_dispersion=True, **_ABSORBED),
    "absorbed poisson": Kind(partial(glm, family="poisson"), _counts, limits=(0,), **_ABSORBED),
    "absorbed logit": Kind(partial(glm, family="binomial"), _binary, limits=(0, 1), **_ABSORBED),
    "instruments": Kind(lm, _normal, has_dispersion=True, **_INSTRUMENTED),
}
