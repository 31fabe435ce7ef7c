"""Marginal effects, with standard errors by the delta method."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linmod.data.text import listing
from linmod.errors import LinmodError, check_option, warn
from linmod.families import Family
from linmod.model import statistics
from linmod.statsmodels.base.prediction import interval, standard_errors
from linmod.statsmodels.iolib.summary import Summary, coefficient_table
from linmod.statsmodels.iolib.table import SimpleTable
from linmod.statsmodels.unsupported import NotSupportedError, Partial, differs

if TYPE_CHECKING:
    from linmod._native import Floats
    from linmod.statsmodels.base.data import ModelData
    from linmod.statsmodels.base.likelihood import LikelihoodResults

_HEADERS = {"dydx": "dy/dx", "eyex": "d(lny)/d(lnx)", "dyex": "dy/d(lnx)", "eydx": "d(lny)/dx"}


def _slope(family: Family, eta: Floats, logged: bool) -> Floats:
    """The derivative of the mean, or of its logarithm, by the linear predictor."""
    slope = family.evaluate("slope", eta)
    return slope / family.evaluate("mean", eta) if logged else slope


def _derivatives(
    family: Family, x: Floats, offset: Any, params: Floats, method: str
) -> tuple[Floats, Floats]:
    """Each column's mean derivative over the rows of `x`, and its Jacobian by the coefficients."""
    eta, logged = x @ params + offset, method.startswith("ey")
    step = 1e-5 * (1.0 if family.is_binomial or family.link == "log" else np.abs(eta) + (eta == 0))
    slope = _slope(family, eta, logged)
    curvature = (_slope(family, eta + step, logged) - _slope(family, eta - step, logged)) / (2 * step)
    sizes = x if method.endswith("ex") else np.ones((len(x), 1))
    mean = np.broadcast_to(slope @ sizes / len(x), len(params))
    return mean * params, np.diag(mean) + params[:, None] * ((sizes * curvature[:, None]).T @ x / len(x))


def _change(
    family: Family, x: Floats, offset: Any, params: Floats, column: int, logged: bool
) -> tuple[float, Floats]:
    """The mean change as one column goes from 0 to 1, and its gradient by the coefficients."""
    effect, gradient = 0.0, np.zeros(len(params))
    without = x @ params + offset - x[:, column] * params[column]
    for value, sign in ((1, 1), (0, -1)):
        eta = without + value * params[column]
        mean, slope = family.evaluate("mean", eta), _slope(family, eta, logged)
        part = slope @ x / len(x)
        part[column] = value * slope.mean()
        effect += sign * (np.log(mean) if logged else mean).mean()
        gradient += sign * part
    return effect, gradient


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

    def __init__(self, results: LikelihoodResults, at: str, method: str, dummy: bool) -> None:
        check_option("at", at, ("overall", "mean", "median", "zero"))
        check_option("method", method, _HEADERS)
        if dummy and method.endswith("ex"):
            raise LinmodError(f"method={method!r} needs continuous columns, so it cannot go with dummy=True")
        if results._data.design.weights is not None:
            raise NotSupportedError("get_margeff with weights or trials, which it would ignore,")
        _warn_of_shared_columns(results._data)
        self.results, self.margeff_options = results, {"at": at, "method": method}
        data, params, family = results._data, results._params, results._fit.family
        x, offset = data.values("exog"), 0.0 if data.design.offset is None else data.used(data.design.offset)
        varying, binary = np.ptp(x, axis=0) > 0, ((x == 0) | (x == 1)).all(axis=0)
        if at == "zero":
            x, offset = x[:1] * ~varying, 0.0
        elif at != "overall":
            middle: Any = np.mean if at == "mean" else np.median
            x, offset = middle(x, axis=0)[None], middle(offset)
        # Under the log link, a relative change in the mean is the same at any offset.
        if np.any(offset) and not (family.link == "log" and method.startswith("ey")):
            differs("these marginal effects include the offset and exposure", "they are left out")
        effects, jacobian = _derivatives(family, x, offset, params, method)
        for column in map(int, np.flatnonzero(binary & varying & dummy)):
            effects[column], jacobian[column] = _change(family, x, offset, params, column, method == "eydx")
        jacobian = jacobian[varying]
        self._names = [name for name, kept in zip(results._data.xnames, varying, strict=True) if kept]
        self.margeff, self.margeff_cov = effects[varying], results.cov_params(jacobian)
        self.margeff_se = standard_errors(results._covariance, results._directions(jacobian))
        self.tvalues, self.pvalues = statistics.wald_test(self.margeff, self.margeff_se, np.inf)

    def conf_int(self, alpha: float = 0.05) -> Floats:
        """An interval for each effect."""
        return interval(self.margeff, self.margeff_se, alpha, np.inf)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """The effects with their tests and intervals, under statsmodels' headers, misprint included."""
        values = np.column_stack(
            [self.margeff, self.margeff_se, self.tvalues, self.pvalues, self.conf_int(alpha)]
        )
        first = _HEADERS[self.margeff_options["method"]]
        return pd.DataFrame(
            values, self._names, [first, "Std. Err.", "z", "Pr(>|z|)", "Conf. Int. Low", "Cont. Int. Hi."]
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
        return Summary([top, coefficient_table(table, alpha, table.columns[0])])
