"""A fit's quantities for each row, as arrays over the rows it used, each computed when first wanted."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from linmod.design import ModelFrame
from linmod.design.observations import Observations, take
from linmod.model.parameters import MOST_BLUR, Mask, Solution, outside

if TYPE_CHECKING:
    from linmod._native import Floats, Rows, Table

RESIDUAL_TYPES = ("response", "pearson", "deviance", "working")


class Predictor(Protocol):
    """What the rows need of a fit, or of one fit for each group of them. `Solution` says what each is."""

    @property
    def nobs(self) -> int: ...
    @property
    def level(self) -> float | Floats: ...
    @property
    def blur(self) -> float: ...
    def centred_fitted(self, table: Table) -> Floats: ...
    def spread(self, table: Table) -> Floats: ...


class Evaluator(Protocol):
    """What the rows need of a `Family`."""

    @property
    def is_normal(self) -> bool: ...
    def evaluate(self, quantity: str, eta: Floats, y: Floats) -> Floats: ...


class FittedRows:
    """The rows of a linear model, those of zero weight included. Do not write to its arrays.

    `perfect` says, of all the rows or of each, whether its fit leaves no residual.
    """

    _centred: Floats | None = None
    _least_blur = 0.0

    def __init__(
        self, frame: ModelFrame, positions: Rows | None, solution: Predictor, perfect: bool | Mask
    ) -> None:
        self.frame, self.solution, self.perfect = frame, solution, perfect
        self.positions = positions
        """Where in the data the rows of positive weight are; None when that is every row."""
        self.table = frame.table()
        self.y: Floats = take(frame.y, frame.rows)
        self.offset: Floats | None = take(frame.offset, frame.rows)
        self.weights: Floats | None = take(frame.weights, frame.rows)
        """The prior weights, if there are any."""

    def active(self, values: Floats) -> Floats:
        """`values` without the rows of zero weight."""
        return (
            values if self.weights is None or len(values) == self.solution.nobs else values[self.weights > 0]
        )

    def label(self, values: Any, active: bool = False) -> tuple[Any, pd.Index]:
        """`values` with their rows' labels; under `na_action="exclude"`, with NaN for the incomplete rows."""
        return label_rows(self.frame, values, self.positions if active else self.frame.rows)

    def residuals(self, type: str) -> Floats:
        """Those of one of the `RESIDUAL_TYPES`."""
        return getattr(self, f"{type}_residuals")

    @np.errstate(all="ignore")
    def weighted(self, values: Floats, power: float = 1.0) -> Floats:
        """`values` times this power of the prior weights, and zero in every row of zero weight."""
        if self.weights is None:
            return values
        return np.multiply(values, self.weights**power, out=np.zeros_like(values), where=self.weights > 0)

    @cached_property
    def centred(self) -> Floats:
        """The linear predictor without the offset, less a constant that would cost digits."""
        return self.solution.centred_fitted(self.table) if self._centred is None else self._centred

    @cached_property
    @np.errstate(all="ignore")
    def predictor(self) -> Floats:
        """The linear predictor, offset included."""
        predictor = self.centred + self.solution.level
        return predictor if self.offset is None else np.add(predictor, self.offset, out=predictor)

    @cached_property
    def fitted(self) -> Floats:
        return self.predictor

    @cached_property
    @np.errstate(all="ignore")
    def response_residuals(self) -> Floats:
        residuals = (self.y if self.offset is None else self.y - self.offset) - self.solution.level
        residuals -= self.centred
        return self._exact(residuals)

    def _exact(self, residuals: Floats) -> Floats:
        """A perfect fit's residuals are zero, not the rounding that arithmetic leaves."""
        if np.count_nonzero(self.perfect):
            np.copyto(residuals, 0, where=self.perfect & (self.weights is None or self.weights > 0))
        return residuals

    @cached_property
    def working_residuals(self) -> Floats:
        return self.response_residuals

    @cached_property
    def pearson_residuals(self) -> Floats:
        return self.weighted(self.response_residuals, 0.5)

    @cached_property
    def deviance_residuals(self) -> Floats:
        return self.pearson_residuals

    @cached_property
    def working_weights(self) -> Floats:
        return np.ones(len(self.y)) if self.weights is None else self.weights

    @cached_property
    def observed_weights(self) -> Floats:
        """Each row's weight in the observed information, as `working_weights` is in the expected."""
        return self.working_weights

    @cached_property
    def scores(self) -> Floats:
        """The working weights times the working residuals."""
        return self.weighted(self.response_residuals)

    @cached_property
    @np.errstate(all="ignore")
    def leverage(self) -> Floats:
        """The diagonal of the hat matrix; exactly 1 in a row that is fitted by a coefficient of its own."""
        solution = self.solution
        if (
            type(solution) is Solution
            and "centred" not in vars(self)
            and solution.rank == len(solution.coef) > 0
        ):
            # The residuals are nearly always wanted next, and cost little in the same pass.
            both = self.table.norms_and_products(
                solution.centre, solution.centred_root, solution.centred_coef.tolist()
            )
            leverage, self._centred = both
        else:
            leverage = solution.spread(self.table)
        if self.weights is not None or type(self) is not FittedRows:  # or else they are all 1
            leverage *= self.working_weights
        return self.rounded_to_one(leverage)

    @property
    def blur(self) -> float:
        """How far rounding may have moved a leverage."""
        return max(self.solution.blur, self._least_blur)

    def rounded_to_one(self, leverages: Floats, least: float = 1e-11) -> Floats:
        """Those of rows or of a cluster's axes, overwritten with 1 where only rounding keeps them from it."""
        if np.count_nonzero(leverages > 1 - MOST_BLUR):
            leverages[leverages > 1 - max(least, self.blur)] = 1
        return leverages

    def solved_scores(self, firth: bool) -> Floats:
        """The active rows' terms in the equations that the estimates solve, which may be Firth's."""
        return self.active(self.scores)


class GlmRows(FittedRows):
    """The rows of a generalised linear model."""

    # The factor is that of the weights before the last step.
    _least_blur = 1e-7

    def __init__(
        self,
        frame: ModelFrame,
        positions: Rows | None,
        solution: Predictor,
        perfect: bool | Mask,
        family: Evaluator,
    ) -> None:
        super().__init__(frame, positions, solution, perfect)
        self.family = family

    def _unit(self, quantity: str) -> Floats:
        return self.family.evaluate(quantity, self.predictor, np.ascontiguousarray(self.y))

    @cached_property
    def _separated(self) -> Mask | None:
        solution = self.solution
        if isinstance(solution, Solution) and solution.divergent.size:
            return outside(self.table, solution.divergent)
        return None

    def _in_limit(self, quantity: str) -> Floats:
        """A weight or score, with 0 for the trace of it in separated rows, whose `z` may be huge."""
        values = self.weighted(self._unit(quantity))
        return values if self._separated is None else np.where(self._separated, 0.0, values)

    def _over(self, divisor: Floats) -> Floats:
        """The response residuals over `divisor`, which may vanish together with them."""
        residuals = self.response_residuals
        with np.errstate(all="ignore"):
            return np.divide(residuals, divisor, out=np.zeros_like(residuals), where=residuals != 0)

    @cached_property
    def fitted(self) -> Floats:
        return self._unit("mean")

    @cached_property
    @np.errstate(all="ignore")
    def response_residuals(self) -> Floats:
        return self._exact(self.y - self.fitted)

    @cached_property
    def working_residuals(self) -> Floats:
        return self._over(self._unit("slope"))

    @cached_property
    def pearson_residuals(self) -> Floats:
        with np.errstate(invalid="ignore"):  # a row of zero weight may have an impossible mean
            return self.weighted(self._over(np.sqrt(self._unit("variance"))), 0.5)

    @cached_property
    def deviance_residuals(self) -> Floats:
        sizes = np.sqrt(np.maximum(self.weighted(self._unit("deviance")), 0))
        return self._exact(np.copysign(sizes, self.response_residuals))

    @cached_property
    def working_weights(self) -> Floats:
        return self._in_limit("fisher")

    @cached_property
    def observed_weights(self) -> Floats:
        return self._in_limit("observed")

    @cached_property
    def scores(self) -> Floats:
        return self._exact(self._in_limit("score"))

    def solved_scores(self, firth: bool) -> Floats:
        return self.active(self.scores + self.leverage * self._unit("bend") / 2 if firth else self.scores)


def fitted_rows(
    frame: ModelFrame, positions: Rows | None, solution: Any, perfect: bool | Mask, family: Evaluator
) -> FittedRows:
    """The rows of a model of this family."""
    if family.is_normal:
        return FittedRows(frame, positions, solution, perfect)
    return GlmRows(frame, positions, solution, perfect, family)


def label_rows(frame: ModelFrame, values: Any, rows: Rows | None) -> tuple[Any, pd.Index]:
    """The `values` of these rows and their labels; `na_action="exclude"` adds NaN for incomplete rows."""
    if rows is None:
        return values, frame.index
    if frame.na_action != "exclude":
        return values, frame.index[rows]
    padded = np.full((frame.n, *values.shape[1:]), np.nan)
    padded[rows] = values
    shown = frame.subset_rows
    if rows is not frame.rows:  # a row of zero weight is absent rather than missing
        everything = np.arange(frame.n)
        absent = np.setdiff1d(take(everything, frame.rows), rows, assume_unique=True)
        shown = np.setdiff1d(take(everything, shown), absent, assume_unique=True)
    return take(padded, shown), take(frame.index, shown)


class DenseRows(NamedTuple):
    """The rows of positive weight as plain arrays, for a kind that does its arithmetic in NumPy."""

    x: Floats
    """The model matrix."""
    y: Floats
    weights: Floats
    offset: Floats

    @classmethod
    def of(cls, observations: Observations) -> DenseRows:
        """Those of rows in memory; weights are 1 and the offset is 0 where there are none."""
        frame, rows = observations.frame("this kind of model"), observations.active
        y = take(frame.y, rows)
        weights = np.ones(len(y)) if frame.weights is None else take(frame.weights, rows)
        offset = np.zeros(len(y)) if frame.offset is None else take(frame.offset, rows)
        return cls(frame.table(rows).matrix(), y, weights, offset)
