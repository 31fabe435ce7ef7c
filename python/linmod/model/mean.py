"""The response's mean at any parameters, with its derivatives: for marginal effects and marginal means."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from linmod.errors import check_option

if TYPE_CHECKING:
    from linmod._native import Floats
    from linmod.design import ModelFrame, Spec
    from linmod.families import Family
    from linmod.model.protocol import Model


class LinearPredictor(NamedTuple):
    """For a row `x` of a design, `centre[-1] + (x - centre[:-1]) @ loadings @ centred_coef`, and any offset.

    `centred_coef` is that of the model's `Parameters`, which the rows of a `Covariance`'s basis go with.
    """

    centre: Floats
    loadings: Floats | None = None
    """A row for each of the design's columns and a column for each parameter.

    None stands for the model's one predictor, whose values come from `Model.predict_rows`. They may then
    include effects that are not parameters, such as the levels' of a grouping factor.
    """
    part: int | None = None
    """Which of the design's `parts` has the columns; None for the design itself."""
    offset: float = 1.0
    """The multiple of that design's offset that is added."""

    def design(self, spec: Spec) -> Spec:
        """Its own design, within the model's."""
        return spec if self.part is None else spec.parts[self.part]

    def rows(self, frame: ModelFrame) -> ModelFrame:
        """The frame's rows under that design."""
        return frame if self.part is None else frame.part(self.part)

    def by_column(self, values: Floats) -> Floats:
        """Values with a row for each parameter, as values with a row for each column."""
        return values if self.loadings is None else self.loadings @ values

    def by_parameter(self, functions: Floats) -> Floats:
        """Linear functions of the columns' coefficients, along the last axis, as those of the parameters."""
        return functions if self.loadings is None else functions @ self.loadings


@dataclass(frozen=True, eq=False)
class MeanFunction:
    """How the means of a row's m outcomes follow from its k linear predictors."""

    predictors: Sequence[LinearPredictor]
    evaluate: Callable[[Floats], tuple[Floats, Floats]] | None = None
    """From the k x n predictors, the m x n means and their m x k x n derivatives by the predictors.

    None where the means are the predictors themselves.
    """
    outcomes: tuple[str, ...] = ()
    """The outcomes' names, where there are several."""
    unit: Callable[[Floats], Floats] | None = None
    """The change in each predictor that changes a mean by about itself, where that is not about 1."""
    bend: Callable[[Floats, Floats], Floats] | None = None
    """Of one predictor, the second derivatives from what `evaluate` gives, where they are that simple."""

    @classmethod
    def of_link(cls, predictor: LinearPredictor, family: Family) -> MeanFunction:
        """That of one predictor under a family's link."""
        if family.link == "identity":
            return cls([predictor])
        is_power = isinstance(family.link, float) or family.link in ("inverse", "1/mu^2", "sqrt")
        unit = np.abs if is_power else None
        return cls([predictor], partial(_inverse_link, family), unit=unit, bend=_BENDS.get(family.link))

    def at(self, eta: Floats) -> tuple[Floats, Floats]:
        """What `evaluate` gives, or would."""
        if self.evaluate is not None:
            return self.evaluate(eta)
        return eta, np.broadcast_to(np.eye(len(eta))[:, :, None], (len(eta), *eta.shape))

    def curvature(self, eta: Floats, direction: Floats, found: tuple[Floats, Floats]) -> Floats:
        """How fast the derivatives change as the predictors move along `direction`; `found` is `at(eta)`.

        Without a `bend`, that is by central differences, to about ten digits.
        """
        if self.bend is not None:
            return self.bend(*found) * direction
        size = np.abs(direction if self.unit is None else direction / self.unit(eta)).max(axis=0)
        step = 1e-5 / np.where(size > 0, size, 1.0)
        return (self.at(eta + step * direction)[1] - self.at(eta - step * direction)[1]) / (2 * step)


def _inverse_link(family: Family, eta: Floats) -> tuple[Floats, Floats]:
    means = family.evaluate("mean", eta[0])
    return means[None], (means if family.link == "log" else family.evaluate("slope", eta[0]))[None, None]


_BENDS: dict[str | float, Callable[[Floats, Floats], Floats]] = {
    "log": lambda means, slopes: slopes,
    "logit": lambda means, slopes: slopes * (1 - 2 * means),
}


def chosen_mean(model: Model, mode: str | None) -> tuple[str, MeanFunction]:
    """The mean function that `mode=` names, with its name; by default, the response's."""
    functions = model.mean_functions()
    mode = next(iter(functions)) if mode is None else mode
    check_option("mode", mode, functions)
    return mode, functions[mode]
