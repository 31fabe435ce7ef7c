"""What the models whose mean is their linear predictor share, and their results."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from linmod.statsmodels.base.members import Vector, labelled_or_array
from linmod.statsmodels.base.model import Model
from linmod.statsmodels.base.results import Results
from linmod.statsmodels.unsupported import refuse

if TYPE_CHECKING:
    from linmod._native import Floats


class MeanModel(Model):
    """A model of `exog @ params`."""

    def predict(self, params: Any, exog: Any = None) -> Floats:
        """The means of the model's rows, or of rows of a model matrix."""
        return self.data.predictor(self.data.read_params(params), exog)


class MeanResults(Results):
    """A fit of such a model."""

    @labelled_or_array
    def fittedvalues(self) -> Vector:
        """The fitted means."""
        return self._by_row(self._rows.fitted)

    @labelled_or_array
    def resid(self) -> Vector:
        """The response less the fitted mean."""
        return self._by_row(self._rows.response_residuals)

    def predict(self, exog: Any = None, transform: bool = True, **kwargs: Any) -> Vector:
        """The means for new data or, without `transform` or a formula, for new rows of the model matrix."""
        refuse("predict", kwargs)
        rows = self._to_predict(exog, transform, {})
        return rows.labelled(rows.eta.copy())
