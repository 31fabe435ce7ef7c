"""The Box-Cox profile likelihood for a power of the response."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linmod.errors import LinmodError, check_level
from linmod.inference.projection import Projection, check_fit
from linmod.inference.samples import read_sample
from linmod.models import labelling, statistics
from linmod.models.fit import Fit
from linmod.plot.profile import draw_profile
from linmod.report.base import Block, Report
from linmod.report.numbers import format_number
from linmod.report.tables import named_vector

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The estimate and its interval are sought no farther out than this power.
_FARTHEST = 100.0
_MAX_LAMBDAS = 10_000


@dataclass(repr=False, eq=False, kw_only=True)
class BoxCox(Report):
    """The best power as `estimate`, its `conf_int`, and the profile in `table` (`lambda`, `loglik`).

    The interval holds the powers whose log-likelihood is above `cutoff`.
    """

    formula: str
    table: pd.DataFrame
    estimate: float
    conf_int: tuple[float, float]
    level: float
    cutoff: float

    def _blocks(self) -> Iterator[Block]:
        yield f"\n\tBox-Cox transformation\n\ndata:  {self.formula}"
        yield f"power of the response, and {format_number(100 * self.level)} percent confidence interval:"
        yield named_vector(["lambda", "lower", "upper"], [self.estimate, *self.conf_int], 4)
        yield ""

    def plot(self, *, ax: Any = None) -> Figure:
        """The profile, with its maximum and interval."""
        return draw_profile(
            self.table["lambda"].to_numpy(),
            self.table["loglik"].to_numpy(),
            estimate=self.estimate,
            interval=self.conf_int,
            cutoff=self.cutoff,
            level=self.level,
            xlabel="λ",
            ax=ax,
        )


def _profile(fit: Fit) -> Callable[[float], float]:
    """The log-likelihood of a power, up to a constant."""
    design = Projection(fit, "box_cox")
    rows, response = design.rows, fit.spec.response or "y"
    y = rows.counted(rows.y)
    if y.min() <= 0:
        row = int(y.argmin() if rows.positions is None else rows.positions[y.argmin()])
        raise LinmodError(
            f"box_cox needs a positive response, but {response} is {y.min():g} in {rows.frame.row_name(row)}"
        )
    if fit.spec.has_offset:
        raise LinmodError(
            "box_cox cannot take an offset, which is in the units of the untransformed response"
        )
    if fit.df_residual < 2 or y.min() == y.max():
        raise LinmodError(f"box_cox needs {response} to vary, with 2 residual degrees of freedom or more")
    # Relative to the geometric mean, the transformation's Jacobian is 1.
    logs = np.log(y)
    logs -= logs.mean()
    low, high = float(logs.min()), float(logs.max())

    @cache
    def loglik(power: float) -> float:
        if max(power * low, power * high) > 300:  # its square would overflow
            return -math.inf
        left = design.residual_ss(np.expm1(power * logs)) / power**2 if power else design.residual_ss(logs)
        return -design.n / 2 * math.log(max(left, 1e-300))

    return loglik


def _descend(loglik: Callable[[float], float], start: float, step: float, floor: float) -> float:
    """The first power, in doubling steps from `start`, with a log-likelihood under `floor`, or infinity."""
    while abs(start + step) <= _FARTHEST:
        if loglik(start + step) < floor:
            return start + step
        step *= 2
    return math.copysign(math.inf, step)


def box_cox(fit: Fit, lambdas: Any = None, *, level: float = 0.95) -> BoxCox:
    """Which power of a linear model's positive response suits the model best, as `MASS::boxcox`.

    The transformation is `(y ** lambda - 1) / lambda`, and `log(y)` at zero. `lambdas` are the powers that
    `.table` and `.plot()` show, by default -2 to 2 in steps of 0.1; `.estimate` and `.conf_int` are not
    confined to them.
    """
    from scipy.optimize import brentq, minimize_scalar

    check_fit(fit, "box_cox", linear=True)
    check_level(level)
    grid = np.arange(-20, 21) / 10 if lambdas is None else np.unique(read_sample(lambdas, "lambdas")[1])
    if not (0 < len(grid) <= _MAX_LAMBDAS and np.abs(grid).max() < _FARTHEST):
        raise LinmodError(
            f"lambdas must be 1 to {_MAX_LAMBDAS} numbers between -{_FARTHEST:g} and {_FARTHEST:g}"
        )
    loglik = _profile(fit)
    heights = np.array([loglik(power) for power in grid.tolist()])
    best = float(grid[heights.argmax()]) if np.isfinite(heights).any() else 0.0
    bracket = [_descend(loglik, best, step, loglik(best) - 1e-9 * fit.nobs) for step in (-0.1, 0.1)]
    if math.isinf(sum(map(abs, bracket))):
        raise LinmodError(f"no power of {fit.spec.response} within ±{_FARTHEST:g} is better than the rest")
    with np.errstate(invalid="ignore"):  # the likelihood may be zero at an end
        found = minimize_scalar(lambda power: -loglik(power), bounds=bracket, options={"xatol": 1e-7})
    estimate = float(found.x) if -found.fun > loglik(best) else best
    cutoff = loglik(estimate) - float(statistics.critical_value(level, None)) ** 2 / 2

    def limit(step: float) -> float:
        beyond = _descend(loglik, estimate, step, cutoff)
        if math.isinf(beyond):
            return beyond
        # The signed root of the fall is nearly linear in the power, so its zero takes few steps.
        top = loglik(estimate)
        target = math.sqrt(top - cutoff)
        return brentq(
            lambda x: math.sqrt(np.clip(top - loglik(x), 0, 1e300)) - target, estimate, beyond, xtol=1e-9
        )

    return BoxCox(
        formula=fit.formula,
        table=labelling.frame({"lambda": grid, "loglik": heights}),
        estimate=estimate,
        conf_int=(limit(-0.1), limit(0.1)),
        level=level,
        cutoff=cutoff,
    )
