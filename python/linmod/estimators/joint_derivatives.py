"""A likelihood with several linear predictors, and its derivatives, at any estimates."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from linmod import _native
from linmod.design.observations import take
from linmod.estimators.joint import predictor_values, times

if TYPE_CHECKING:
    from linmod._native import Floats, Loss
    from linmod.design import ModelFrame
    from linmod.model.mean import LinearPredictor


class Derivatives:
    """Those of a frame's rows, which have one response and no weights."""

    def __init__(
        self, loss: Loss, predictors: Sequence[LinearPredictor], frame: ModelFrame, coef: Floats
    ) -> None:
        frame.verify()
        self.loss, self.predictors, self.frame = loss, predictors, frame
        self.eta = predictor_values(predictors, frame, coef)

    def _losses(self, hessian: bool) -> Floats:
        y = np.ascontiguousarray(take(self.frame.y, self.frame.rows))
        return _native.row_losses(self.loss, [y], list(self.eta), hessian)

    def logliks(self) -> Floats:
        """Each row's log-likelihood, without any factorial."""
        return -self._losses(False)[:, 0]

    def scores(self, directions: Floats) -> Floats:
        """Each row's derivative along each column of `directions`."""
        slopes = zip(self._losses(False)[:, 1:].T, self.predictors, strict=True)
        return -np.sum([slope[:, None] * times(one, self.frame, directions) for slope, one in slopes], axis=0)

    def hessian(self, directions: Floats) -> Floats:
        """The whole log-likelihood's second derivatives along them."""
        k = len(self.predictors)
        curvatures = self._losses(True)[:, 1 + k :].reshape(-1, k, k)
        rows = np.stack([times(one, self.frame, directions) for one in self.predictors], axis=1)
        return -np.asarray(np.tensordot(rows, curvatures @ rows, ((0, 1), (0, 1))), np.float64)


def probabilities(loss: Loss, outcomes: Sequence[float], eta: Floats) -> Floats:
    """For each column of the predictors `eta`, the likelihood of each of the `outcomes`, less factorials."""
    rows = list(np.ascontiguousarray(eta))
    each = [_native.row_losses(loss, [np.full(eta.shape[1], float(y))], rows, False)[:, 0] for y in outcomes]
    return np.where(np.isnan(eta).any(axis=0, keepdims=True).T, np.nan, np.exp(-np.column_stack(each)))
