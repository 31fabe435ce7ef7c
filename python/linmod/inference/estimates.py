"""Linear functions of a fit's coefficients, with their covariance and whether the data determine them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from linmod.errors import LinmodError
from linmod.models.fit import Fit

if TYPE_CHECKING:
    from linmod._native import Floats


def covariance_root(fit: Fit, vcov: str = "classical", cluster: Any = None) -> Floats:
    """A matrix S such that S S' is the covariance of the coefficients of the centred columns."""
    scale, meat = fit.sandwich(vcov, cluster)
    root = fit.solution.centred_root * (scale or np.nan)
    if meat is None or np.isnan(scale):
        return root
    if not meat.any():  # a perfect fit
        return root * np.nan
    values, axes = np.linalg.eigh(meat)
    return root @ (axes * np.sqrt(np.where(values > 1e-13 * values.max(initial=0.0), values, 0.0)))


class Estimates:
    """`functions @ coef` is `common + varying`, and has the covariance `spread @ spread.T`."""

    def __init__(self, fit: Fit, functions: Floats, root: Floats) -> None:
        solution = fit.solution
        constant = functions[:, :1].sum(axis=1)  # the centres are zero unless that column is the intercept
        centred = functions - np.outer(constant, solution.centre[:-1])
        self.common = constant * solution.centre[-1]
        self.varying = centred @ solution.centred_coef
        self.spread = centred @ root
        self.aliasing = functions @ solution.null_space
        """A function, or a difference of two, is estimable if no entry of its row exceeds one in size."""
        self.divergence = functions @ fit._divergent
        """The same for being finite under separation."""

    @property
    def values(self) -> Floats:
        """The estimates, whether or not they are estimable."""
        return self.common + self.varying

    def wald(self, target: Floats | float = 0.0, given: int = 0) -> float:
        """Wald's chi-squared for the functions being `target`, less that of the first `given` of them."""
        if beyond(self.divergence).any() or np.isnan(self.spread).any():
            return np.nan
        sizes = np.abs(self.spread).max(axis=1)
        sizes[sizes == 0] = 1.0
        factor = np.asarray(np.linalg.qr((self.spread / sizes[:, None]).T, mode="r"))
        if len(factor) < len(sizes) or np.abs(factor.diagonal()).min() < 1e-13:
            raise LinmodError(
                f"the covariance cannot test {len(sizes)} restrictions at once; a clustered one needs more "
                "clusters than restrictions"
            )
        effects = np.linalg.solve(factor.T, (self.common - target + self.varying) / sizes)[given:]
        return float(effects @ effects)


def beyond(rows: Floats) -> NDArray[np.bool_]:
    """Which rows of `Estimates.aliasing` or `.divergence` fail their test."""
    return np.abs(rows).max(axis=1, initial=0.0) > 1
