"""The covariances that SAS and Stata give these models, where ours are R's."""

from __future__ import annotations

import math
from statistics import NormalDist
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from linmod import _native
from linmod.estimators.robust.quantile import bandwidth
from linmod.model.covariance import Covariance
from linmod.model.covariance.sandwich import half_of, weighted_by
from linmod.model.statistics import quartiles

if TYPE_CHECKING:
    from linmod.estimators.robust.m_estimate import MModel
    from linmod.estimators.robust.quantile import QuantileModel

HUBER = ("H1", "H2", "H3")
# Each is a density on -1 to 1.
KERNELS = {
    "epa": lambda u: 0.75 * (1 - u * u),
    "biw": lambda u: 15 / 16 * np.square(1 - u * u),
    "cos": lambda u: 1 + np.cos(2 * np.pi * np.minimum(np.abs(u), 0.5)),
}


def huber(model: MModel, kind: str) -> Covariance:
    """One of the three in Huber (1981), section 7.6, for rows of equal weight.

    With m the mean of psi', `K = 1 + p var(psi') / (n m^2)`, `W = X' diag(psi') X` and s^2 the mean square of
    psi, they are `K^2 s^2 (X'X)^-1 / m^2`, `K s^2 W^-1 / m` and `s^2 W^-1 X'X W^-1 / K`.
    """
    rows, psi, root = model.rows("a covariance"), model.estimator.psi, model.parameters.centred_root
    if not (model.df_residual and model.scale):
        return Covariance(root, model.scale)
    slopes = psi.slope(u := model.standardised(rows))
    mean, size = slopes.mean(), model.scale * math.sqrt(np.square(psi.value(u)).sum() / model.df_residual)
    if not mean > 0:
        return Covariance(root, math.nan)
    k = 1 + model.rank / model.nobs * slopes.var() / mean**2
    if kind == "H1":
        return Covariance(root, k * size / mean)
    if (bread := model.bread()) is None:
        return Covariance(root, math.nan)
    if kind == "H2":
        return Covariance(root, size * math.sqrt(k / mean), half=np.asarray(np.linalg.cholesky(bread), float))
    return Covariance(root, size / math.sqrt(k), half=bread)


class KernelErrors(NamedTuple):
    """A quantile's covariance, and the estimate of the residuals' density at zero that is behind it."""

    covariance: Covariance
    width: float
    sparsity: float


def by_kernel(model: QuantileModel, kernel: str, robust: bool) -> KernelErrors:
    """For rows of equal weight: `(X'X)^-1 X' D X (X'X)^-1` times the squared sparsity.

    `D` is `tau^2` above the fit and `(1 - tau)^2` elsewhere or, unless `robust`, `tau (1 - tau)` throughout.
    """
    rows, tau, solution, inverse = (
        model.rows("a covariance"),
        model.tau,
        model.parameters,
        NormalDist().inv_cdf,
    )
    residuals, step = rows.response_residuals.copy(), bandwidth(tau, model.nobs)
    residuals[model.exact] = 0
    lower, upper = quartiles(residuals)[[1, 3]]
    width = min(rows.y.std(), (upper - lower) / 1.34) * (inverse(tau + step) - inverse(tau - step))
    if not width > 0:
        return KernelErrors(Covariance(solution.centred_root, math.nan), width, math.nan)
    if kernel == "gau":
        total = np.exp(-np.square(residuals / width) / 2).sum() / math.sqrt(2 * math.pi)
    else:
        total = KERNELS[kernel](residuals[np.abs(residuals) <= width] / width).sum()
    sparsity = model.nobs * width / total
    covariance = Covariance(solution.centred_root, sparsity * math.sqrt(tau * (1 - tau)))
    if robust and tau != 0.5:
        found = _native.lm(weighted_by(rows.frame, rows.positions, np.where(residuals > 0, tau, 1 - tau)))[0]
        half = half_of(found["centred_r"], found["centre"] - solution.centre, solution.centred_root)
        covariance = Covariance(solution.centred_root, sparsity, half=half)
    return KernelErrors(covariance, width, sparsity)
