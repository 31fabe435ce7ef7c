"""A mixed model fitted again to other responses, with nothing made again that does not depend on them."""

from __future__ import annotations

import copy
import math
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from linmod import _native
from linmod.design import ModelFrame
from linmod.design.observations import InMemory, take
from linmod.errors import LinmodError
from linmod.estimators.mixed.fitting.columns import LeastSquares
from linmod.estimators.mixed.fitting.integral import Integral
from linmod.estimators.mixed.generalised import GlmerModel
from linmod.estimators.mixed.linear import LmerModel
from linmod.estimators.mixed.model import MixedModel
from linmod.formula import Formula
from linmod.model.parameters import uncentred

if TYPE_CHECKING:
    from linmod._native import Floats, Products


class Estimates(NamedTuple):
    """A refit's, without their errors."""

    coef: Floats
    roots: list[Floats]
    unit: float
    extra: float
    """The residual standard deviation, or else theta; NaN where there is neither."""
    converged: bool


class Simulated(InMemory):
    """Rows whose response is not the data's. It stays so under another formula, for `update`."""

    def __init__(self, frame: ModelFrame, y: Floats) -> None:
        frame = copy.copy(frame)
        frame.y, frame.borrowed = y, None
        super().__init__(frame)

    def rebuild(self, formula: Formula, **changes: Any) -> InMemory:
        other = super().rebuild(formula, **changes)
        if "data" in changes:
            return other
        y, frame = self.frame("update").y, other.frame("update")
        assert y is not None
        if other.spec.response != self.spec.response or np.isnan(take(y, other.active)).any():
            raise LinmodError(
                "a fit to simulated responses cannot be updated to another response or more rows"
            )
        return Simulated(frame, y)


class Refits(ABC):
    """Each `y` has a value for each row of positive weight. Any number of threads may call at once."""

    def __init__(self, model: MixedModel) -> None:
        self.frame, self.rows = model.observations.frame("bootstrap"), model.observations.active

    def on_all_rows(self, y: Floats) -> Floats:
        """`y` as a frame holds it: zero in a row of zero weight, and NaN in one that is not used."""
        if self.rows is None:
            return y
        padded = np.full(self.frame.n, np.nan)
        padded[slice(None) if self.frame.rows is None else self.frame.rows] = 0
        padded[self.rows] = y
        return padded

    def observations(self, y: Floats) -> Simulated:
        """The fit's rows with this response."""
        return Simulated(self.frame, self.on_all_rows(y))

    @abstractmethod
    def estimates(self, y: Floats) -> Estimates:
        """The least work that gives the estimates."""

    @abstractmethod
    def whole(self, y: Floats) -> MixedModel:
        """The fit with all its members."""


class LinearRefits(Refits):
    """Only the cross-products are made again."""

    def __init__(self, model: LmerModel) -> None:
        super().__init__(model)
        self.estimator, self.reduced = model.estimator, (reduced := model.reduced)
        self.columns = np.column_stack([reduced.vectors, reduced.start.centred_coef / -reduced.size])
        self.moves = uncentred(reduced.vectors, reduced.start.centre) * -reduced.size
        self.factors, weights = reduced.terms.factors(self.frame, self.rows), self.frame.weights
        self.weights = None if weights is None else take(weights, self.rows) / reduced.mean_weight

    def _products(self, y: Floats) -> Products:
        table, centre = self.frame.table(self.rows, self.on_all_rows(y)), self.reduced.start.centre
        response = (centre[-1], 1 / self.reduced.size)
        return _native.Products.of_rows(table, centre, self.columns, response, self.weights, self.factors)

    def estimates(self, y: Floats) -> Estimates:
        reduced = self.reduced
        found = self._products(y).fit(reduced.terms.widths, self.estimator.reml)
        coef = reduced.start.coef + self.moves @ found["residual"][:-1, 0]
        unit = reduced.size * math.sqrt(found["variance"])
        return Estimates(
            coef, found["roots"], unit, unit * math.sqrt(reduced.mean_weight), found["converged"]
        )

    def whole(self, y: Floats) -> LmerModel:
        reduced = replace(self.reduced, products=self._products(y))
        return self.estimator.fit_reduced(self.observations(y), reduced)


class GeneralisedRefits(Refits):
    """Each starts from its own fit without random effects, which is what finds separation."""

    def __init__(self, model: GlmerModel) -> None:
        super().__init__(model)
        self.estimator, weights = model.estimator, take(self.frame.weights, self.rows)
        if self.estimator.family.estimates_theta and weights is not None and (weights != 1).any():
            raise LinmodError(
                "bootstrap cannot estimate theta from weighted rows, whose draws are means of several "
                "counts; give an exposure as an offset, or fix theta with families.NegativeBinomial(theta)"
            )
        self.terms, self.fixed = model.effects.terms, LeastSquares.of(model.observations)

    def estimates(self, y: Floats) -> Estimates:
        family = self.estimator.family
        integral = Integral.of(self.observations(y), family, self.estimator.nagq, self.terms, self.fixed)
        found = integral.laplace.fit(integral.terms.widths, integral.size, integral.free)
        coef = integral.start.moved(integral.vectors @ found["free"][: integral.vectors.shape[1]]).coef
        extra = found["extra"] ** -0.5 if family.name == "gamma" else found["extra"]
        return Estimates(coef, found["roots"], 1.0, extra, found["converged"])

    def whole(self, y: Floats) -> GlmerModel:
        return self.estimator.fit(self.observations(y))


def refits_of(model: MixedModel) -> Refits:
    """Those of either kind."""
    if isinstance(model, LmerModel):
        return LinearRefits(model)
    assert isinstance(model, GlmerModel)
    return GeneralisedRefits(model)
