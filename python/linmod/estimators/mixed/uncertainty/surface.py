"""A mixed model's criterion as a function of all its parameters, which is what a profile explores."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from linmod import _native
from linmod.model.parameters import uncentred

if TYPE_CHECKING:
    from linmod._native import Floats
    from linmod.estimators.mixed.fitting.integral import Integral
    from linmod.estimators.mixed.generalised import GlmerModel
    from linmod.estimators.mixed.linear import LmerModel


class Surface(ABC):
    """Its arguments are each block's root, in the fit's `unit`, and some free parameters of natural size."""

    roots: list[Floats]
    free: Floats
    """With `roots`, where the minimum is."""
    sigma_power: float | None = None
    """Any residual standard deviation is proportional to this power of `exp(free[-1])`."""

    @abstractmethod
    def evaluate(self, roots: Sequence[Floats], free: Floats) -> tuple[float, list[Floats], Floats] | None:
        """The criterion, and its derivatives by each root and by `free`; None where there is no value."""


def _by_roots(by_covariances: Sequence[Floats], roots: Sequence[Floats]) -> list[Floats]:
    return [2 * gradient @ root for gradient, root in zip(by_covariances, roots, strict=True)]


class LinearSurface(Surface):
    """The fixed effects are profiled out. The free parameter is the logarithm of sigma over its estimate."""

    sigma_power = 1.0

    def __init__(self, model: LmerModel) -> None:
        self.products, self.reml = model.reduced.products, model.estimator.reml
        self.roots, self.free = model.effects.roots, np.zeros(1)
        self.variance = (model.effects.unit / model.reduced.size) ** 2
        self.df = model.nobs - self.reml * model.rank

    def evaluate(self, roots: Sequence[Floats], free: Floats) -> tuple[float, list[Floats], Floats] | None:
        if abs(free[0]) > 100:
            return None
        ratio = math.exp(free[0])
        relative, variance = [root / ratio for root in roots], self.variance * ratio * ratio
        if (found := self.products.evaluate(relative, self.reml, variance)) is None:
            return None
        slopes = _by_roots(found["gradient"], relative)
        by_sigma = 2 * (self.df - found["rss"] / variance) - sum(map(np.vdot, slopes, relative))
        return found["criterion"], [slope / ratio for slope in slopes], np.array([by_sigma])


class GeneralisedSurface(Surface):
    """The free parameters are the engine's. Each changes the coefficients along a column of `moves`."""

    def __init__(self, model: GlmerModel, integral: Integral) -> None:
        self.laplace = integral.laplace
        found = self.laplace.fit(integral.terms.widths, integral.size, integral.free)
        self.roots, self.free = found["roots"], found["free"]
        self.moves = uncentred(integral.vectors, integral.start.centre)
        if model.family.name == "gamma":
            self.sigma_power = -0.5

    def evaluate(self, roots: Sequence[Floats], free: Floats) -> tuple[float, list[Floats], Floats] | None:
        if (found := self.laplace.evaluate(roots, free)) is None:
            return None
        return found["criterion"], _by_roots(found["gradient"], roots), found["free"]


class HeldCoefficient:
    """A linear model's least criterion when a coefficient is some standard errors from its estimate.

    That is the fit of the other columns to the response less the held part, whose cross-products are
    combinations of the model's own. The model must be a fit by maximum likelihood.
    """

    def __init__(self, model: LmerModel, column: int) -> None:
        reduced, effects = model.reduced, model.effects
        self.widths, self.parts = reduced.terms.widths, reduced.products.__getnewargs__()
        found = reduced.products.evaluate(effects.roots, False)
        assert found is not None
        row = uncentred(reduced.vectors, reduced.start.centre)[column]
        size = math.hypot(*row)
        row = row / size
        spread = math.hypot(*(row @ model.fixed_root)) * effects.unit
        self.error, self.step = spread * size, np.append(row * (spread / reduced.size), 0)
        self.residual = found["residual"][:, 0]
        self.others = np.zeros((len(row) + 1, len(row) - 1))
        self.others[:-1] = np.linalg.qr(row[:, None], mode="complete")[0][:, 1:]
        self.least = found["criterion"]

    def rise(self, side: int, distance: float) -> float:
        """How far that is above the least criterion of all."""
        own, cross, cells, border, totals, count = self.parts
        mix = np.column_stack([self.others, self.residual - side * distance * self.step])
        border = [np.tensordot(mix, stack, (0, 0)) for stack in border]
        held = _native.Products(own, cross, cells, border, mix.T @ totals @ mix, count)
        return held.fit(self.widths, False)["criterion"] - self.least
