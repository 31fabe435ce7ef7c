# mypy: disable-error-code="override"
"""A linear model of several responses as users hold it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from linmod.data.arrays import library_of
from linmod.design.observations import take
from linmod.errors import check_level, check_option, lists_keywords
from linmod.estimators.linear.fit import LinearFit
from linmod.estimators.linear.responses.model import ResponsesModel
from linmod.estimators.linear.summary import LmSummary
from linmod.model import labelling, prediction
from linmod.model.fit import Fit
from linmod.model.options import Clusters, CovarianceChoice, Interval, IntervalMethod, ResidualType
from linmod.model.protocol import Request
from linmod.model.rows import RESIDUAL_TYPES, label_rows
from linmod.report.base import Block, Report
from linmod.report.layout import Grid
from linmod.report.numbers import format_numbers

if TYPE_CHECKING:
    from linmod._native import Floats

_RESPONSES_PRINTED = 20


def side_by_side(results: Mapping[str, Any]) -> Any:
    """Each response's Series or frame, of pandas or Polars, under its name."""
    first = next(iter(results.values()))
    if library_of(first) != "polars":
        return pd.concat(results, axis=1, names=["response", None] if first.ndim == 2 else None)
    import polars as pl

    if isinstance(first, pl.Series):
        return pl.DataFrame(dict(results))
    return pl.DataFrame({f"{name}_{part.name}": part for name, frame in results.items() for part in frame})


class ResponseSummaries(Report):
    """The summary of each response's fit; `summary["a"]` is one.

    Attributes
    ----------
    table : pandas.DataFrame
        The coefficients and their tests, by response and term.
    """

    def __init__(self, parts: dict[str, LmSummary]) -> None:
        self._parts = parts

    def __getitem__(self, response: str) -> LmSummary:
        check_option("the response", response, self._parts)
        return self._parts[response]

    def __iter__(self) -> Iterator[str]:
        return iter(self._parts)

    @property
    def table(self) -> pd.DataFrame:
        """The coefficients and their tests, by response and term."""
        return pd.concat({name: part.table for name, part in self._parts.items()}, names=["response", "term"])

    def _blocks(self) -> Iterator[Block]:
        for name, part in self._parts.items():
            yield f"Response {name} :"
            yield from part._blocks()
            yield ""


@lists_keywords
class MultiResponseFit(Fit, kind="mlm"):
    """A linear model of several responses, as `lm("cbind(a, b) ~ x", data)` returns it.

    `fit["a"]` is one response's own `LinearFit`, which goes into every function. `anova(fit)` is MANOVA.
    `coef`, `se`, `fitted`, `residuals` and `predict` have a column for each response, `glance` a row for
    each, and `tidy` a first column that names it. `vcov` and `confint` name a coefficient `response:term`.

    Examples
    --------
    >>> from linmod import datasets, lm
    >>> fit = lm("cbind(mpg, hp) ~ wt", datasets.load("mtcars"))
    >>> fit.coef.round(2)
                   mpg     hp
    (Intercept)  37.29  -1.82
    wt           -5.34  46.16
    >>> round(fit["hp"].r_squared, 3)
    0.434
    """

    model: ResponsesModel
    __iter__ = None  # or Python would try fit[0], fit[1], ...

    @property
    def responses(self) -> list[str]:
        """The responses' names."""
        return list(self.model.spec.responses)

    def __getitem__(self, response: str) -> LinearFit:
        names = self.model.spec.responses
        check_option("the response", response, names)
        return LinearFit(self.model.member(names.index(response)))

    def _by_response(self, values: Floats, index: pd.Index) -> pd.DataFrame:
        return labelling.matrix(values, index, self.model.spec.responses)

    def _statistic(self, name: str) -> pd.Series:
        index = labelling.coefficient_index(self.model.spec.responses)
        return labelling.series(self.model.measure_each()[name], index)

    def _stacked_names(self) -> pd.Index:
        return pd.Index([f"{response}:{term}" for response in self.responses for term in self.model.names])

    def _in_front_of(self, columns: dict[str, Any], repeats: int) -> dict[str, Any]:
        names = labelling.coefficient_index(self.model.spec.responses).array
        return {"response": names.take(np.arange(len(names)).repeat(repeats)), **columns}

    @property
    def coef(self) -> pd.DataFrame:
        """The coefficients, with a column for each response; NaN where aliased."""
        return self._by_response(self.model.shown, self.model.index)

    @property
    def se(self) -> pd.DataFrame:
        """Their standard errors."""
        return self._by_response(self.model.tests().std_error.T, self.model.index)

    @property
    def sigma(self) -> pd.Series:
        """Each response's residual standard error."""
        return self._statistic("sigma")

    @property
    def r_squared(self) -> pd.Series:
        """The share of each response's variation that the model explains."""
        return self._statistic("r_squared")

    @property
    def deviance(self) -> pd.Series:
        """Each response's residual sum of squares."""
        return self._statistic("deviance")

    @property
    def residual_covariance(self) -> pd.DataFrame:
        """The estimated covariance of the responses' errors."""
        model = self.model
        sigma, index = model.norms.sigma(model.df_residual), labelling.coefficient_index(model.spec.responses)
        return self._by_response(model.residual_products().correlation * sigma * sigma[:, None], index)

    def glance(self) -> pd.DataFrame:
        """Each response's statistics.

        Returns
        -------
        pandas.DataFrame
            A row for each response: its name, and the columns of a linear model's `glance`.
        """
        return labelling.frame(self._in_front_of(self.model.measure_each(), 1))

    def vcov(self, type: CovarianceChoice | None = None, cluster: Clusters = None) -> pd.DataFrame:
        """The covariance of all the coefficients, response by response.

        Parameters
        ----------
        type : str, optional
            A covariance in place of the fit's own, as in `with_vcov`.
        cluster : str, array or list of those, optional
            Each row's cluster, as in `with_vcov`.

        Returns
        -------
        pandas.DataFrame
            By `response:term`.
        """
        matrix, names = self.model.joint_vcov(Request(type, cluster)), self._stacked_names()
        return pd.DataFrame(matrix, names, names.view(), copy=False)

    def confint(
        self,
        level: float = 0.95,
        method: IntervalMethod | None = None,
        *,
        vcov: CovarianceChoice | None = None,
        cluster: Clusters = None,
    ) -> pd.DataFrame:
        check_level(level)
        check_option("method", method, (None, "profile", "wald"))
        bounds: Any = self.model.tests(Request(vcov, cluster), level).bounds
        return labelling.matrix(bounds.reshape(-1, 2), self._stacked_names(), ("lower", "upper"))

    def summary(self, vcov: CovarianceChoice | None = None, cluster: Clusters = None) -> ResponseSummaries:
        """Each response's summary in turn, as R prints them.

        Parameters
        ----------
        vcov : str, optional
            A covariance in place of the fit's own: `type` in `with_vcov`.
        cluster : str, array or list of those, optional
            Each row's cluster, as in `with_vcov`.

        Returns
        -------
        ResponseSummaries
            `table` has all the coefficients, and `summary["a"]` is one response's.
        """
        request = Request(vcov, cluster)
        model = self.model if request.is_default else self.model.under(request)
        return ResponseSummaries(dict(zip(self.responses, model.summaries(), strict=True)))

    @property
    def fitted(self) -> pd.DataFrame:
        """The fitted values, on the data's index."""
        self.model.observations.check_in_memory("fitted")
        return self.predict()

    def residuals(self, type: ResidualType | Literal["partial"] | None = None) -> pd.DataFrame:
        """The residuals of each row that was used.

        Parameters
        ----------
        type : {"response", "pearson", "deviance", "working", "partial"}, default "response"
            The second and third are times the root of the weight.

        Returns
        -------
        pandas.DataFrame
            On the data's index, with a column for each response, or its terms' partial residuals.
        """
        check_option("type", "response" if type is None else type, (*RESIDUAL_TYPES, "partial"))
        if type == "partial":
            return side_by_side({name: LinearFit(one).residuals(type) for name, one in self.model.each_fit()})
        model = self.model if (near := self.model.nearby_to_predict()) is None else near.model
        frame = model.observations.frame("residuals")
        values = model.residual_matrix(frame, type in ("pearson", "deviance"))
        return self._by_response(*label_rows(frame, values, frame.rows))

    def predict(
        self,
        newdata: Any = None,
        type: str = "response",
        interval: Interval | None = None,
        se: bool = False,
        level: float = 0.95,
        unseen: str = "raise",
        *,
        offset: Any = None,
        weights: Any = None,
    ) -> pd.DataFrame:
        """Each response's prediction for each row; NaN in a row with a missing value.

        Parameters
        ----------
        newdata : data frame or dict, optional
            The predictors. By default, the rows of the fit.
        type, interval, se, level, unseen, offset, weights : optional
            As for one response. Each interval is that response's own.

        Returns
        -------
        DataFrame
            A column for each response or, with `interval` or `se`, a group of columns under its name. For a
            Polars frame it is Polars', and those columns are named like `a_lower`.
        """
        model, near = self.model, self.model.nearby_to_predict()
        if interval is not None or se or weights is not None or type not in ("response", "link"):
            arguments: Any = (newdata, type, interval, se, level, unseen)
            members = model.members() if newdata is None else (one for _, one in model.each_fit())
            each = (LinearFit(one).predict(*arguments, offset=offset, weights=weights) for one in members)
            return side_by_side(dict(zip(self.responses, each, strict=True)))
        prediction.check_request(model.family, newdata, "response", None, level, offset, None)
        check_option("unseen", unseen, ("raise", "nan"))
        found = model.member(0).predictions(newdata, prediction.Target(unseen, offset))
        frame, model = found.frame, model if near is None else near.model
        values = frame.table().multiply(model.parameters.centre, model.solutions.centred_coef)
        values += model.solutions.level
        if frame.offset is not None:
            values += take(frame.offset, frame.rows)[:, None]
        values[np.isnan(found.eta)] = np.nan
        if newdata is None:
            return self._by_response(*label_rows(frame, values, frame.rows))
        found.warn()
        if library_of(newdata) == "polars":
            return labelling.for_polars(values, model.spec.responses)
        return self._by_response(values, frame.index)

    def __repr__(self) -> str:
        model, names = self.model, self.responses
        columns = [format_numbers(column, 4) for column in model.shown.T[:_RESPONSES_PRINTED]]
        table = f"Coefficients:\n{Grid(model.names, names[:_RESPONSES_PRINTED], columns)}"
        if (more := len(names) - _RESPONSES_PRINTED) > 0:
            table += f"\n... and {more:,} more responses"
        return f"\nCall:\n{model.call}\n\n{table if model.names else 'No coefficients'}\n"
