"""What M-estimates and quantiles share: rows in memory, and sandwiches with a bread of their own."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from linmod import _native
from linmod.design.observations import Observations, take
from linmod.errors import LinmodError, check_option
from linmod.model.abilities import Likelihood, Scores
from linmod.model.covariance import Covariance
from linmod.model.protocol import Nearby, Request
from linmod.model.request import COVARIANCES
from linmod.model.rows import FittedRows

if TYPE_CHECKING:
    from linmod._native import Floats

# CR2's adjustment and degrees of freedom are derived for least squares.
_COVARIANCES = tuple(name for name in COVARIANCES if name != "CR2")


def table_of(observations: Observations, name: str) -> _native.Table:
    """The engine's view of the rows of positive weight, which must be in memory."""
    observations.check_in_memory(f"{name}, which ranks the residuals,")
    table, rows = observations.engine("fitting")[0], observations.active
    if rows is None or 4 * len(rows) > (frame := observations.frame("fitting")).n:
        return table
    # Reweighting takes a column as long as the data, which one group of many must not pay for.
    numerics, codes = ([column[rows] for column in held] for held in (frame.numerics, frame.codes))
    by_row = (take(column, rows) for column in (frame.y, frame.weights, frame.offset))
    return _native.Table(frame.spec.layout, len(rows), numerics, codes, None, *by_row)


def weights_of(observations: Observations) -> Floats | None:
    """Those of the same rows, if the fit has any."""
    if observations.spec.weights is None and not observations.spec.weights_array:
        return None
    return take(observations.frame("fitting").weights, observations.active)


class ScoredRows(FittedRows):
    """The rows of a linear model, with the scores of its own loss."""

    def __init__(self, model: RobustModel, need: str) -> None:
        observations = model.observations
        super().__init__(observations.frame(need), observations.active, model.parameters, model.is_perfect)
        self._score: Callable[[ScoredRows], Floats] = model.scores_of

    @cached_property
    def scores(self) -> Floats:
        return self._score(self)


class RobustModel(Scores, Likelihood):
    """Its factor is that of least squares, so `z = x @ root` is orthonormal under the prior weights."""

    tests_terms_by_wald = compares_by_wald = True

    @property
    def test_df(self) -> float:
        return self.df_residual

    @abstractmethod
    def scores_of(self, rows: FittedRows) -> Floats:
        """What multiplies each row in the estimating equations, in the response's units."""

    @abstractmethod
    def bread(self) -> Floats | None:
        """The inverse of minus the derivative of `sum(scores * z)`; None where there is none."""

    def rows(self, need: str = "this") -> FittedRows:
        return ScoredRows(self, need)

    def fit_nearby(self) -> Nearby | None:
        """Where the loss has several minima, rounding may lead the second fit to another."""
        if (near := super().fit_nearby()) is None:
            return None
        own, other = (rows.active(rows.response_residuals) for rows in (self.rows(), near.model.rows()))
        return near if np.abs(own - other).max() <= 1e-3 * np.abs(other).mean() else None

    def robust_covariance(self, request: Request) -> Covariance:
        check_option("type", request.type or "classical", _COVARIANCES)
        found = super().robust_covariance(request)
        if request.type == "bootstrap" or found.half is None:
            return found
        if (bread := self.bread()) is None:
            raise LinmodError(
                "a sandwich needs the loss's curvature in every direction, which this fit does not "
                "determine; with_vcov('bootstrap') does without it"
            )
        noise = found.noise and found.noise * float(np.linalg.norm(bread, 2))
        return replace(found, half=bread @ found.half, noise=noise)
