"""A model of one linear predictor at any coefficients: its predictions, likelihood and derivatives."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from linmod.errors import LinmodError
from linmod.families import Family
from linmod.statsmodels.base.data import read_extra, rows_of, total_offset
from linmod.statsmodels.base.model import LikelihoodModel

if TYPE_CHECKING:
    from linmod._native import Floats


def check_exposure(exposure: Any, family: Family) -> None:
    """Refuse an exposure unless the mean is proportional to it."""
    if exposure is not None and family.link != "log":
        raise LinmodError("exposure needs the log link; for another link, give offset")


class PredictorModel(LikelihoodModel):
    """A model that has a linear predictor, with any offset and exposure."""

    def _eta(self, params: Floats, exog: Any = None, offset: Any = None, exposure: Any = None) -> Floats:
        """The linear predictor. As in statsmodels, new rows have only the offset that is given with them."""
        data = self.data
        eta = data.predictor(params, exog)
        extras = {} if exog is not None else {name: data.used(values) for name, values in data.extras.items()}
        for name, values in (("offset", offset), ("exposure", exposure)):
            if values is not None:
                extras[name] = read_extra(values, name, rows_of(None, len(eta)))
        total = total_offset(extras)
        return eta if total is None else eta + total

    def _predicted(self, params: Floats, eta: Floats, which: str) -> Floats:
        """What `predict` gives for these linear predictors."""
        raise NotImplementedError

    def _unit(self, family: Family, quantity: str, params: Floats) -> Floats:
        """Each row's weight times one of the quantities of `Family.evaluate`."""
        values = family.evaluate(quantity, self._eta(params), self.data.values("endog"))
        weights = self.data.used(self.data.design.weights)
        return values if weights is None else np.where(weights > 0, values * weights, 0.0)

    def _times_rows(self, factors: Floats) -> Floats:
        return self.data.values("exog") * factors[:, None]

    def _products(self, weights: Floats) -> Floats:
        x = self.data.values("exog")
        return (x.T * weights) @ x
