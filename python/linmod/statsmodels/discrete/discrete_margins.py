"""statsmodels' marginal effects: linmod's, with each column taken for a predictor of its own."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linmod.data.text import listing
from linmod.design import ModelFrame, build
from linmod.errors import LinmodError, check_option, warn
from linmod.inference.effects.averages import Averages, logged
from linmod.inference.effects.comparisons import Change
from linmod.inference.effects.marginal import effects_of
from linmod.inference.effects.population import Population
from linmod.inference.effects.scenario import Scenario
from linmod.model import statistics
from linmod.model.mean import LinearPredictor, MeanFunction
from linmod.model.parameters import Parameters
from linmod.statsmodels.base.prediction import interval, standard_errors
from linmod.statsmodels.iolib.summary import Summary, coefficient_table, stacked_table
from linmod.statsmodels.iolib.table import SimpleTable
from linmod.statsmodels.unsupported import NotSupportedError, Partial, differs

if TYPE_CHECKING:
    from linmod._native import Floats
    from linmod.statsmodels.base.data import ModelData

_HEADERS = {"dydx": "dy/dx", "eyex": "d(lny)/d(lnx)", "dyex": "dy/d(lnx)", "eydx": "d(lny)/dx"}


def _at_exog(x: Floats, offset: Any, atexog: Any) -> tuple[Floats, Any]:
    """The rows with some columns, by position, at given values; or other rows, at the mean offset."""
    try:
        if isinstance(atexog, Mapping) and all(isinstance(key, Integral) for key in atexog):
            for column, value in atexog.items():
                x[:, column] = value
        else:
            x, offset = np.array(atexog, dtype=np.float64, ndmin=2) + np.zeros(x.shape[1]), np.mean(offset)
        if x.ndim == 2 and len(x) and np.isfinite(x).all():
            return x, offset
    except (IndexError, TypeError, ValueError):
        pass
    raise LinmodError(
        f"atexog is a dict from columns' positions to numbers, or rows of {x.shape[-1]} numbers"
    )


def _as_predictors(x: Floats, offset: Any) -> Scenario:
    columns = {f"x{j}": column for j, column in enumerate(x.T)}
    frame = build(f"~ 0 + {' + '.join(columns)}", columns, offset=np.broadcast_to(offset, len(x)))
    return Scenario(frame, frame)


def _warn_of_shared_columns(data: ModelData) -> None:
    """Each column is varied alone, which cannot happen to x in `x + I(x**2)` or in `x * g`."""
    if data.info is None:
        return
    variables = data.info.spec.variables
    uses: Counter[str] = Counter()
    for term in data.info.formula_terms:
        own = [variables[label] for label in term.variables]
        several = any(variable.contrast is None and variable.width > 1 for variable in own)
        uses.update(dict.fromkeys((name for variable in own for name in variable.columns), 1 + several))
    if shared := [name for name, count in uses.items() if count > 1]:
        warn(
            "as in statsmodels, each marginal effect holds the other columns fixed, so none is the whole "
            f"effect of {listing(sorted(shared))}, on which several columns depend"
        )


class DiscreteMargins(Partial):
    """The marginal effect of each column but the constant.

    The offset, with the logarithm of the exposure, is treated as one more column: it takes each row's own
    value, its mean, its median or zero.
    """

    margeff: Floats
    margeff_se: Floats
    margeff_cov: Floats

    def __init__(
        self,
        results: Any,
        at: str,
        method: str,
        dummy: bool,
        atexog: Any = None,
        count: bool = False,
    ) -> None:
        check_option("at", at, ("overall", "mean", "median", "zero"))
        check_option("method", method, _HEADERS)
        if (dummy or count) and method.endswith("ex"):
            raise LinmodError(
                f"method={method!r} needs continuous columns, so it cannot go with dummy=True or count=True"
            )
        if results._data.design.weights is not None:
            raise NotSupportedError("get_margeff with weights or trials, which it would ignore,")
        _warn_of_shared_columns(results._data)
        self.results, self.margeff_options = results, {"at": at, "method": method}
        data, params, family = results._data, results._params, results._fit.family
        x, offset = data.values("exog"), 0.0 if data.design.offset is None else data.used(data.design.offset)
        varying, binary = np.ptp(x, axis=0) > 0, ((x == 0) | (x == 1)).all(axis=0)
        counts = varying & ~binary & ((x >= 0) & (x % 1 == 0)).all(axis=0) if count else np.zeros_like(binary)
        if atexog is not None:
            x, offset = _at_exog(x, offset, atexog)
        if at == "zero":
            x, offset = x[:1] * ~varying, 0.0
        elif at != "overall":
            middle: Any = np.mean if at == "mean" else np.median
            x, offset = middle(x, axis=0)[None], middle(offset)
        # Under the log link, a relative change in the mean is the same at any offset.
        if np.any(offset) and not (family.link == "log" and method.startswith("ey")):
            differs("these marginal effects include the offset and exposure", "they are left out")
        mean, rows, parameters = self._mean(), _as_predictors(x, offset), Parameters.of(params, len(x))
        mean = logged(mean) if method.startswith("ey") else mean

        def averages(frame: ModelFrame) -> Averages:
            return Averages(mean, parameters, frame, Population())

        names = {j: f"x{j}" for j in np.flatnonzero(varying).tolist()}
        changes = {
            j: Change(name, name, *(0, 1) * bool(dummy and binary[j]))
            for j, name in names.items()
            if not counts[j]
        }
        found = dict(
            zip(
                changes,
                effects_of([*changes.values()], rows, averages, relative=method.endswith("ex")),
                strict=True,
            )
        )
        for j in np.flatnonzero(counts).tolist():  # half the change from one less to one more
            (whole,) = effects_of([Change("", names[j], None, 2.0)], rows.raised(names[j], -1.0), averages)
            found[j] = whole._replace(estimate=whole.estimate / 2, gradient=whole.gradient / 2)
        shape = (len(names), len(mean.outcomes)) if mean.outcomes else (len(names),)
        effects = np.array([found[j].estimate for j in names]).reshape(shape)
        jacobian = np.array([found[j].gradient for j in names]).reshape(*shape, len(params))
        jacobian = jacobian.reshape(effects.size, len(params), order="F")
        self._names = [name for name, kept in zip(results._data.xnames, varying, strict=True) if kept]
        self._outcomes, directions = mean.outcomes, results._directions(jacobian)
        self.margeff, self.margeff_cov = effects, results._covariance.matrix(directions)
        self.margeff_se = standard_errors(results._covariance, directions).reshape(shape, order="F")
        self.tvalues, self.pvalues = statistics.wald_test(self.margeff, self.margeff_se, np.inf)

    def _mean(self) -> MeanFunction:
        """The mean as a function of the columns as they are, and of the results' `_params`."""
        results, width = self.results, self.results._data.width
        predictor = LinearPredictor(np.zeros(width + 1), np.eye(width, len(results._params)))
        return MeanFunction.of_link(predictor, results._fit.family)

    def conf_int(self, alpha: float = 0.05) -> Floats:
        """An interval for each effect."""
        return interval(self.margeff, self.margeff_se, alpha, np.inf)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """The effects with their tests and intervals, under statsmodels' headers, misprint included."""
        columns = [one.ravel("F") for one in (self.margeff, self.margeff_se, self.tvalues, self.pvalues)]
        values, index = (
            np.column_stack([*columns, interval(columns[0], columns[1], alpha, np.inf)]),
            pd.Index(self._names),
        )
        if self._outcomes:
            index = pd.MultiIndex.from_product([self._outcomes, self._names], names=["endog", "exog"])
        first = _HEADERS[self.margeff_options["method"]]
        return pd.DataFrame(
            values, index, [first, "Std. Err.", "z", "Pr(>|z|)", "Conf. Int. Low", "Cont. Int. Hi."]
        )

    def summary(self, alpha: float = 0.05) -> Summary:
        """The printed report."""
        model, options, table = self.results.model, self.margeff_options, self.summary_frame(alpha)
        facts: list[list[Any]] = [
            ["Dep. Variable:", str(model.endog_names)],
            ["Method:", options["method"]],
            ["At:", options["at"]],
        ]
        top = SimpleTable(facts, "lr", (18, 18), title=f"{type(model).__name__} Marginal Effects")
        if self._outcomes:
            return Summary([top, stacked_table(table.droplevel(0), self._outcomes, alpha, table.columns[0])])
        return Summary([top, coefficient_table(table, alpha, table.columns[0])])
