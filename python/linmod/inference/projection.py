"""Other columns regressed on a fit's design, through the factor that the fit already has."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from linmod.errors import LinmodError
from linmod.models.fit import Fit

if TYPE_CHECKING:
    from linmod._native import Floats


def check_fit(fit: Any, function: str, *, linear: bool = False) -> None:
    """Refuse anything but one fitted model; with `linear`, anything but least squares."""
    if not isinstance(fit, Fit):
        raise LinmodError(f"{function} takes one fit from lm or glm, not a {type(fit).__name__}")
    if linear and not is_linear(fit):
        raise LinmodError(f"{function} is for linear models, but this fit's family is {fit.family!r}")


def is_linear(fit: Fit) -> bool:
    """Whether the fit is by least squares."""
    return fit.family.name == "gaussian" and fit.family.link == "identity"


class Projection:
    """A fit's design on its rows of positive weight, under its (working) weights W.

    The columns of `Z = sqrt(W) (X - centre) root` are orthonormal, so projecting needs no new factorisation.
    """

    def __init__(self, fit: Fit, need: str) -> None:
        self.rows = rows = fit.rows(need)
        self.weights = rows.counted(rows.working_weights)
        self._centre = fit.solution.centre
        root = fit.solution.centred_root  # with a zero column for each aliased or infinite coefficient
        self._root = np.ascontiguousarray(root[:, np.flatnonzero(root.any(axis=0))])
        self.n, self.df = fit.nobs, fit.nobs - self._root.shape[1]
        self._table = rows.frame.table(rows.positions)
        self._one_group = np.zeros(self.n, dtype=np.int64)

    def basis(self, start: int, stop: int) -> Floats:
        """These rows of Z."""
        positions = self.rows.positions
        chosen = np.arange(start, stop, dtype=np.int64) if positions is None else positions[start:stop]
        block = self.rows.frame.table(chosen).multiply(self._centre, self._root)
        return block * np.sqrt(self.weights[start:stop, None])

    def _effects(self, weighted: Floats) -> Floats:
        return self._table.group_sums(self._centre, weighted, self._one_group, 1)[0] @ self._root

    def residuals(self, values: Floats) -> Floats:
        """What the design leaves of `values`."""
        coefficients = self._root @ self._effects(self.weights * values)
        return values - self._table.multiply(self._centre, coefficients[:, None])[:, 0]

    def residual_ss(self, values: Floats) -> float:
        """The weighted sum of squares of those residuals; in one pass, unless the subtraction cancels."""
        weighted = self.weights * values
        effects, total = self._effects(weighted), float(weighted @ values)
        left = total - float(effects @ effects)
        return left if left > 1e-3 * total else float(self.weights @ self.residuals(values) ** 2)
