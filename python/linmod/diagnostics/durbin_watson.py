"""The Durbin-Watson test of serial correlation."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from linmod.diagnostics.projection import Projection, scaled_residuals
from linmod.errors import LinmodError, check_option, lists_keywords
from linmod.inference.arguments import Alternative, normal_model, read_alternative, sided_p_value
from linmod.model.abilities import Deviances
from linmod.model.fit import Fit
from linmod.model.statistics import dot
from linmod.report.base import HypothesisTest

if TYPE_CHECKING:
    from linmod._native import Floats

_MAX_EXACT = 3000
_AUTOCORRELATION = {"greater": "greater than", "less": "less than", "two-sided": "not"}


def _chance_negative(weights: Floats) -> float:
    """P(sum of weights times squared standard normals < 0), to full relative accuracy however small.

    This is the inversion integral of M(s) / -s up the vertical line through its saddle point, where M is the
    moment generating function: there the integrand falls off without cancellation.
    """
    if weights.min() >= 0:
        return 0.0
    weights = weights / -weights.min()
    # M is finite for s in (-1/2, 0). Any point there is valid, so a coarse search will do.
    places = -0.5 / (1 + np.exp(np.linspace(-8, 8, 49)))
    heights = -0.5 * np.log1p(-2 * np.outer(places, weights)).sum(axis=1) - np.log(-places)
    saddle = places[heights.argmin()]
    tilted = 2 * weights / (1 - 2 * saddle * weights)
    width = 1 / math.sqrt(tilted @ tilted / 2 + saddle**-2)
    step = 0.1
    u = np.arange(0, 6 + 70 / len(weights), step)
    t = width * np.sinh(u)
    angles = np.outer(t, tilted)
    size = np.exp(-0.25 * np.log1p(angles**2).sum(axis=1)) / np.hypot(1, t / saddle)
    values = size * np.cos(0.5 * np.arctan(angles).sum(axis=1) - np.arctan(t / saddle)) * np.cosh(u)
    return math.exp(heights.min()) * width * step * float(values.sum() - values[0] / 2) / math.pi


def _exact_tails(design: Projection, statistic: float) -> tuple[float, float]:
    """P(DW < statistic) and its complement, from the eigenvalues of differencing on the residual space."""
    complement = np.linalg.qr(design.basis(0, design.n), mode="complete")[0][:, design.n - design.df :]
    differences = np.diff(complement, axis=0)
    weights = np.linalg.eigvalsh(differences.T @ differences) - statistic
    if np.abs(weights).max() < 1e-10:  # the design leaves the statistic only one value
        return 1.0, 1.0
    if weights.sum() > 0:
        return (below := _chance_negative(weights)), 1 - below
    return 1 - (above := _chance_negative(-weights)), above


def _normal_tails(design: Projection, statistic: float) -> tuple[float, float]:
    """The same chances under the normal law with the statistic's exact mean and variance.

    With A the matrix of the squared differences, these need only Z'AZ and the squared norm of AZ.
    """
    from scipy.special import ndtr

    n, df = design.n, design.df
    rank = n - df
    products, norm = np.zeros((rank, rank)), 0.0
    step = max(2048, 100_000 // max(rank, 1))
    for start in range(0, n - 1, step):
        # One difference more than the block's own joins it to the next.
        differences = np.diff(design.basis(start, min(n, start + step + 2)), axis=0)
        own, second = differences[:step], np.diff(differences, axis=0)
        products += own.T @ own
        norm += np.einsum("ij,ij->", second, second)
        norm += (start == 0) * own[0] @ own[0] + (start + step >= n - 1) * own[-1] @ own[-1]
    trace = 2 * (n - 1) - np.trace(products)
    trace_of_square = 2 * (3 * n - 4) - 2 * norm + np.sum(products**2)
    z = (statistic - trace / df) / math.sqrt(2 * (trace_of_square - trace**2 / df) / (df * (df + 2)))
    return float(ndtr(z)), float(ndtr(-z))


def durbin_watson_statistic(residuals: Floats) -> float:
    """The squared successive differences over the squared residuals: near 2 if these are uncorrelated."""
    differences = np.diff(residuals)
    return dot(differences, differences) / dot(residuals, residuals)


def serial_correlation(
    model: Deviances, design: Projection, residuals: Floats, alternative: str, exact: bool | None = None
) -> HypothesisTest:
    """The Durbin-Watson test of any fit's scaled residuals."""
    statistic = durbin_watson_statistic(residuals)
    if exact and design.n > _MAX_EXACT:
        raise LinmodError(f"exact=True takes at most {_MAX_EXACT} rows, not {design.n}")
    tails = _exact_tails if (design.n < 100 if exact is None else exact) else _normal_tails
    below, above = tails(design, statistic)
    return HypothesisTest(
        method="Durbin-Watson test",
        data_name=model.spec.formula,
        statistic_name="DW",
        statistic=statistic,
        p_value=sided_p_value(alternative, less=above, greater=below),
        alternative=f"true autocorrelation is {_AUTOCORRELATION[alternative]} 0",
    )


@lists_keywords
def durbin_watson(
    fit: Fit, alternative: Alternative = "greater", *, exact: bool | None = None
) -> HypothesisTest:
    """Test whether a linear model's successive residuals are correlated, as `lmtest::dwtest`.

    The rows are taken in the data's order. A weighted fit is tested on its weighted residuals.

    Parameters
    ----------
    fit : Fit
        A linear model.
    alternative : {"greater", "less", "two-sided"}
        The sign of the autocorrelation under the alternative.
    exact : bool, optional
        Whether the p-value is exact, which takes up to 3000 rows, or from a normal approximation. By
        default it is exact under 100 rows.

    Returns
    -------
    HypothesisTest
        The `statistic`, which is near 2 for uncorrelated errors, and its `p_value`.

    References
    ----------
    Durbin, J. and Watson, G. S. (1950). "Testing for serial correlation in least squares regression: I".
    *Biometrika* 37, 409-428.

    Examples
    --------
    >>> from linmod import datasets, durbin_watson, lm
    >>> fit = lm("dist ~ speed", datasets.load("cars"))
    >>> round(durbin_watson(fit).p_value, 4)
    0.0952
    """
    model = normal_model(fit, "durbin_watson")
    check_option("exact", exact, (None, True, False))
    design = Projection(model, "durbin_watson")
    return serial_correlation(model, design, scaled_residuals(design), read_alternative(alternative), exact)
