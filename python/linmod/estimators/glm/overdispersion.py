"""The negative binomial's `alpha = 1 / theta` as a parameter beside the coefficients, under the log link."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from linmod.model.covariance.sandwich import observed_bread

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
    width, alpha, bread = len(solution.coef), 1 / outcome.theta, observed_bread(model, rows)
    assert bread is not None
    root = np.zeros((width + 1, width + 1))
    root[:-1, :-1] = np.linalg.cholesky(bread)
    if not math.isnan(outcome.theta_se):
        mixed = rows.weighted(mixed_derivatives(rows.y, rows.fitted, alpha))
        sums = rows.table.group_sums(solution.centre, mixed, np.zeros(len(mixed), np.int64), 1)[0]
        cross = sums @ solution.centred_root
        follow = bread @ cross  # how the coefficients' maximum moves with alpha
        information = (outcome.theta**2 / outcome.theta_se) ** 2 - cross @ follow
        root[:, -1] = np.append(follow, 1) / math.sqrt(information if information > 0 else math.nan)
    return root
