"""The members that a fit and a grouped fit share."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from linmod.data.arrays import library_of
from linmod.design.observations import take
from linmod.errors import check_level, check_option, lists_keywords
from linmod.families import Family
from linmod.model import labelling, prediction, statistics
from linmod.model.habits import unknown_member
from linmod.model.layers import above
from linmod.model.protocol import Fitted, Request
from linmod.model.rows import RESIDUAL_TYPES, label_rows

if TYPE_CHECKING:
    from typing_extensions import Self

    from linmod._native import Floats


@lists_keywords
class Results:
    """What a fitting function returns, with or without `by=`."""

    def __init__(self, model: Fitted) -> None:
        self.model = model

    if not TYPE_CHECKING:  # or type checkers would accept any name

        def __getattr__(self, name: str) -> Any:
            raise unknown_member(self, name)

    @property
    def formula(self) -> str:
        """The formula as R prints it, with `.` expanded."""
        return self.model.spec.formula

    @property
    def family(self) -> Family:
        """The response's distribution and link."""
        return self.model.family

    def with_vcov(self, type: Any = "classical", cluster: Any = None, *, df: float | None = None) -> Self:
        """The same fit under another covariance, which all its tests, intervals and means then use."""
        return self.__class__(self.model.under(Request(type, cluster, df)))

    def _in_front_of(self, columns: dict[str, Any], repeats: int) -> dict[str, Any]:
        """A table's columns, after any that say which group each run of `repeats` rows is about."""
        return columns

    def _by_row(self, values: Floats, index: pd.Index) -> Any:
        return labelling.series(values, index) if self.model.spec.matrix_columns is None else values

    def tidy(
        self,
        conf_int: bool = False,
        level: float = 0.95,
        exponentiate: bool = False,
        *,
        method: Literal["profile", "wald"] | None = None,
        vcov: Any = None,
        cluster: Any = None,
    ) -> pd.DataFrame:
        """One row for each coefficient: `term`, `estimate`, `std_error`, `statistic` and `p_value`.

        `conf_int` adds `lower` and `upper`, as `confint` finds them. `exponentiate` turns the estimates and
        bounds into odds or rate ratios; the standard errors stay on the link scale. A grouped fit's keys come
        first.
        """
        check_level(level)
        check_option("method", method, (None, "profile", "wald"))
        model = self.model
        tests = model.tests(Request(vcov, cluster), level if conf_int else None, method)
        columns, terms = tests.columns(), model.index.array
        if exponentiate:
            columns = statistics.exponentiated(columns)
        if tests.estimate.ndim == 1:
            return labelling.frame({"term": terms.copy(), **columns})
        places = np.tile(np.arange(len(terms)), len(tests.estimate))
        long = {"term": terms.take(places), **{name: values.ravel() for name, values in columns.items()}}
        return labelling.frame(self._in_front_of(long, len(terms)))

    @property
    def fitted(self) -> Any:
        """The fitted means, on the data's index."""
        self.model.observations.check_in_memory("fitted")
        return self.predict()

    def residuals(self, type: Literal["response", "pearson", "deviance", "working"] | None = None) -> Any:
        """Of type `"response"` (`lm`'s default), `"deviance"` (`glm`'s), `"pearson"` or `"working"`."""
        chosen = self.model.estimator.residual_type if type is None else type
        check_option("type", chosen, RESIDUAL_TYPES)
        return self._by_row(*self.model.residuals(chosen))

    def predict(
        self,
        newdata: Any = None,
        type: Literal["response", "link"] = "response",
        interval: Literal["confidence", "prediction"] | None = None,
        se: bool = False,
        level: float = 0.95,
        unseen: Literal["raise", "nan"] = "raise",
        *,
        offset: Any = None,
        weights: Any = None,
    ) -> Any:
        """The prediction for each row of `newdata`, or of the fit; NaN in a row with a missing value.

        `type="link"` gives the linear predictor. With `interval` (`"confidence"` or `"prediction"`) or `se`,
        the result is a DataFrame of `fit`, then `lower` and `upper`, then `se`. `unseen="nan"` predicts NaN
        for an unknown level or group. An `offset`, or a prediction interval's `weights`, that the fit named
        is read from `newdata`; one that was an array must be given. A Polars frame gets a Polars result.
        """
        family = self.model.family
        prediction.check_request(family, newdata, type, interval, level, offset, weights)
        if unseen != "raise":
            check_option("unseen", unseen, ("raise", "nan"))
        found = self.model.predictions(newdata, unseen, offset)
        return self._predicted(found, newdata, type, interval, se, level, weights)

    def _predicted(
        self,
        found: prediction.Predictions,
        newdata: Any,
        type: str,
        interval: str | None,
        se: bool,
        level: float,
        weights: Any,
    ) -> Any:
        """The result of `predict`, from the linear predictor."""
        frame, family, names = found.frame, self.model.family, None
        if newdata is None:
            weights = take(frame.weights, frame.rows)
        else:
            found.warn()
            if interval == "prediction" or weights is not None:
                weights = frame.spec.read_weights(frame.source, weights)
        if interval is None and not se:
            values = prediction.on_scale(family, found.eta, type)
        else:
            values, names = prediction.with_uncertainty(family, found, type, interval, level, weights, se)
        if newdata is None:
            values, index = label_rows(frame, values, frame.rows)
        elif newdata.__class__ is not pd.DataFrame and library_of(newdata) == "polars":
            return labelling.for_polars(values, names)
        else:
            index = frame.index
        return self._by_row(values, index) if names is None else labelling.matrix(values, index, names)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, without its data, to a JSON file that `linmod.load` reads."""
        above("save")(self, path)
