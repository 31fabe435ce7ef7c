"""The row-by-row quantities that the checks share, each computed once."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from linmod.design.observations import take
from linmod.diagnostics.projection import Projection, Selection, scaled_residuals
from linmod.errors import LinmodError
from linmod.model.abilities import Deviances, RandomEffects
from linmod.model.protocol import Model

if TYPE_CHECKING:
    from linmod._native import Floats

_MAX_SEPARATED = 0.1


class Residuals:
    """A fit on its rows that have a residual: those of positive weight that are not separated."""

    def __init__(self, model: Model, design: Selection) -> None:
        self.model, self.family, self.design = model, model.family, design
        self.rows, self.n, self.df = design.rows, design.n, design.df
        self.mixed = isinstance(model, RandomEffects)

    @cached_property
    def scaled(self) -> Floats:
        """The Pearson residuals over the largest. An error says why if they cannot be tested."""
        if self.n < (1 - _MAX_SEPARATED) * self.model.nobs:
            raise LinmodError("separation leaves too many rows without a residual")
        return scaled_residuals(self.design)

    def require(self) -> None:
        """Refuse residuals that cannot be tested."""
        _ = self.scaled

    @cached_property
    def y(self) -> Floats:
        return self.design.select(self.rows.y)

    @cached_property
    def mean(self) -> Floats:
        return self.design.select(self.rows.fitted)

    @cached_property
    def pearson(self) -> Floats:
        return self.design.select(self.rows.pearson_residuals)

    @cached_property
    def deviance(self) -> Floats:
        """The deviance residuals."""
        return self.design.select(self.rows.deviance_residuals)

    @cached_property
    def leverage(self) -> Floats:
        return self.design.select(self.rows.leverage)

    @cached_property
    def weights(self) -> Floats:
        """The prior weights."""
        return np.ones(self.n) if self.rows.weights is None else self.design.select(self.rows.weights)

    @cached_property
    def predictor(self) -> Floats:
        """The linear predictor without the offset, less a constant that would cost digits."""
        return self.design.select(self.rows.centred)

    @cached_property
    def binary(self) -> bool:
        """Whether every response is 0 or 1."""
        return bool(((self.y == 0) | (self.y == 1)).all())

    def columns(self, label: str) -> list[Any]:
        """A variable's columns, or a factor's codes."""
        return [take(array, self.design.positions) for array in self.rows.frame.arrays[label]]

    def row_labels(self, rows: Any) -> list[Any]:
        """The data's labels for these of the rows."""
        positions = self.design.positions
        return self.rows.frame.index[rows if positions is None else positions[rows]].tolist()


class Independent(Residuals):
    """Those of a model without random effects."""

    model: Deviances
    design: Projection

    def __init__(self, model: Deviances) -> None:
        super().__init__(model, Projection(model, "check"))
        _ = self.leverage  # whose pass also gives the residuals


class Conditional(Residuals):
    """Those about each group's own effects, which take up the sum of the leverages in degrees of freedom."""

    model: RandomEffects

    def __init__(self, model: RandomEffects) -> None:
        design = Selection(model, "check")
        design.df = design.n - float(design.select(design.rows.leverage).sum())
        super().__init__(model, design)


def whole(values: Floats) -> bool:
    """Whether all are whole numbers, up to rounding."""
    return bool((np.abs(values - np.rint(values)) <= 1e-9 * np.abs(values)).all())
