"""The negative binomial's `alpha = 1 / theta` as a parameter beside the coefficients, under the log link."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from linmod import _native
from linmod.model.covariance.sandwich import half_of

if TYPE_CHECKING:
    from linmod._native import Floats
    from linmod.estimators.glm.model import GlmModel


def alpha_scores(y: Floats, mu: Floats, alpha: float) -> Floats:
    """The derivative of each row's log-likelihood by alpha."""
    from scipy.special import digamma

    theta = 1 / alpha
    by_theta = digamma(y + theta) - digamma(theta) - np.log1p(alpha * mu) + (mu - y) / (theta + mu)
    return -(theta**2) * by_theta


def alpha_curvatures(y: Floats, mu: Floats, alpha: float) -> Floats:
    """Its second derivative."""
    from scipy.special import polygamma

    theta = 1 / alpha
    by_theta = (
        polygamma(1, y + theta) - polygamma(1, theta) + (mu * mu + theta * y) / (theta * (theta + mu) ** 2)
    )
    return theta**4 * by_theta - 2 * theta * alpha_scores(y, mu, alpha)


def mixed_derivatives(y: Floats, mu: Floats, alpha: float) -> Floats:
    """The derivative by alpha and by the linear predictor."""
    return mu * (mu - y) / np.square(1 + alpha * mu)


def joint_root(model: GlmModel) -> Floats:
    """A root of the inverse observed information of the model's orthonormal coefficients, and then alpha.

    Where the counts are not overdispersed, alpha is on its boundary, and its row is zero.
    """
    rows, solution, outcome = model.rows("the observed information"), model.parameters, model.outcome
    width, alpha, frame = len(solution.coef), 1 / outcome.theta, rows.frame
    # Least squares of `ratio` under the observed weights has both kinds of second derivative in its factor,
    # since their product is `mixed_derivatives`.
    mu, lifted = rows.fitted, 1 + alpha * rows.y
    weights, ratio = rows.weighted(mu * lifted / np.square(1 + alpha * mu)), (mu - rows.y) / lifted
    if frame.rows is not None:
        whole = np.zeros((2, frame.n))
        whole[:, frame.rows] = weights, ratio
        weights, ratio = whole
    found = _native.lm(frame.table(rows.positions, ratio, weights, None))[0]
    r, shift = found["centred_r"], found["centre"] - np.append(solution.centre[:-1], 0)
    half = half_of(r, shift, solution.centred_root)
    bread = np.linalg.pinv(np.diag(solution.aliased * 1.0) + half @ half.T, hermitian=True)
    root = np.zeros((width + 1, width + 1))
    root[:-1, :-1] = np.linalg.cholesky(bread)
    if not math.isnan(outcome.theta_se):
        cross = half @ r[:-1, -1]
        follow = bread @ cross  # how the coefficients' maximum moves with alpha
        information = (outcome.theta**2 / outcome.theta_se) ** 2 - cross @ follow
        root[:, -1] = np.append(follow, 1) / math.sqrt(information if information > 0 else math.nan)
    return root
