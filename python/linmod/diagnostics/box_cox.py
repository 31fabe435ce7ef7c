"""The Box-Cox profile likelihood for a power of the response."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linmod.diagnostics.projection import Projection
from linmod.errors import LinmodError, check_level, lists_keywords
from linmod.inference.arguments import normal_model
from linmod.inference.samples import read_sample
from linmod.model import labelling, statistics
from linmod.model.abilities import Deviances
from linmod.model.fit import Fit
from linmod.plot.profile import draw_profile
from linmod.report.base import Block, Report
from linmod.report.numbers import format_number
from linmod.report.tables import named_vector

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from linmod._native import Floats

# The estimate and its interval are sought no farther out than this power.
_FARTHEST = 100.0
_MAX_LAMBDAS = 10_000
_DEFAULT_LAMBDAS = np.arange(-20, 21) / 10
_LADDER = np.array([-100.0, -16, -4, -1, 0, 1, 4, 16, 100])
_NODES, _FINE = 20, 1025


@dataclass(repr=False, eq=False, kw_only=True)
@lists_keywords
class BoxCox(Report):
    """The result of `box_cox`.

    Attributes
    ----------
    formula : str
        The model's formula.
    table : pandas.DataFrame
        The profile: `lambda` and `loglik`.
    estimate : float
        The best power; infinite if it lies beyond ±100, as for a response that hardly varies.
    conf_int : tuple of float
        Its confidence interval.
    level : float
        The confidence level.
    cutoff : float
        The log-likelihood at the interval's ends.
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

    def plot(self, *, ax: Axes | None = None) -> Figure:
        """Draw the profile, with its maximum and interval.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw; by default, on a new figure.

        Returns
        -------
        matplotlib.figure.Figure
            The figure that was drawn on.

        Examples
        --------
        >>> from linmod import box_cox, datasets, lm
        >>> fit = lm("dist ~ speed", datasets.load("cars"))
        >>> figure = box_cox(fit).plot()
        """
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


def _profile(model: Deviances) -> tuple[Callable[[Floats], Floats], float]:
    """The residual sums of squares of any powers, and the largest size of power whose squares stay finite."""
    design = Projection(model, "box_cox")
    rows, response = design.rows, model.spec.response or "y"
    y = rows.active(rows.y)
    if y.min() <= 0:
        row = int(y.argmin() if rows.positions is None else rows.positions[y.argmin()])
        raise LinmodError(
            f"box_cox needs a positive response, but {response} is {y.min():g} in {rows.frame.row_name(row)}"
        )
    if model.spec.has_offset:
        raise LinmodError(
            "box_cox cannot take an offset, which is in the units of the untransformed response"
        )
    if model.df_residual < 2 or y.min() == y.max():
        raise LinmodError(f"box_cox needs {response} to vary, with 2 residual degrees of freedom or more")
    # Relative to the geometric mean, the transformation's Jacobian is 1.
    logs = np.log(y)
    logs -= logs.sum() / len(logs)

    def rss(powers: Floats) -> Floats:
        powers = np.where(np.abs(powers) < 1e-30, 1e-30, powers)  # the logarithm is the limit at zero

        def transformed(own: slice) -> Floats:
            values = np.multiply.outer(powers, logs[own])
            return np.expm1(values, out=values)

        return np.maximum(design.residual_ss(transformed) / powers**2, 1e-300)

    return rss, min(_FARTHEST, 300 / float(np.abs(logs).max()))


@cache
def _interpolation() -> tuple[Floats, Floats, Floats]:
    """Chebyshev nodes on 0..1, and what takes values there to their polynomial's values on a fine grid
    and to its last coefficients, which measure its error.
    """
    from numpy.polynomial.chebyshev import chebpts2, chebvander

    nodes, fine = chebpts2(_NODES), np.linspace(-1, 1, _FINE)
    coefficients = np.linalg.inv(chebvander(nodes, _NODES - 1)).astype(np.float64)
    return (nodes + 1) / 2, chebvander(fine, _NODES - 1) @ coefficients, coefficients[-2:]


def _around(powers: Floats, values: Floats, ratio: float) -> tuple[float, float]:
    """The nearest powers either side of all whose values are within `ratio` of the least."""
    inside = (values <= ratio * values.min()).nonzero()[0]
    return float(powers[max(inside[0] - 1, 0)]), float(powers[min(inside[-1] + 1, len(powers) - 1)])


def _search(
    rss: Callable[[Floats], Floats], low: float, high: float, ratio: float
) -> tuple[float, float, float, float]:
    """The least sum of squares between two powers, where it is, and where it has grown by `ratio`.

    The sum of squares is an entire function of the power, so a few values give all the others to rounding.
    """
    nodes, to_fine, to_error = _interpolation()
    while True:
        powers = low + (high - low) * nodes
        known = rss(powers)
        values = np.maximum(to_fine @ known, 1e-300)
        best = min(max(int(values.argmin()), 1), _FINE - 2)
        inside = (values <= ratio * values[best]).nonzero()[0]
        if len(inside) > 20 and np.abs(to_error @ known).max() < 1e-10 * values[best]:
            break
        narrower = _around(powers, known, ratio)
        if narrower[1] - narrower[0] > 0.8 * (high - low) or high - low < 1e-10:
            break
        low, high = narrower
    before, middle, after = values[best - 1 : best + 2].tolist()
    bend = before - 2 * middle + after
    shift = min(max((before - after) / (2 * bend), -1.0), 1.0) if bend > 0 else 0.0
    least = max(middle - bend * shift**2 / 2, middle / 2)

    def crossing(row: int, step: int) -> float:
        if not 0 <= row + step < _FINE:
            return float(row)
        # The root of the rise is nearly linear in the power.
        near, far = (math.sqrt(max(values[i] / least - 1, 0.0)) for i in (row, row + step))
        return row + step * (
            min(max((math.sqrt(ratio - 1) - near) / (far - near), 0.0), 1.0) if far > near else 0
        )

    places = (best + shift, crossing(int(inside[0]), -1), crossing(int(inside[-1]), 1))
    estimate, lower, upper = (low + (high - low) * place / (_FINE - 1) for place in places)
    return least, estimate, lower, upper


@lists_keywords
def box_cox(fit: Fit, lambdas: Any = None, *, level: float = 0.95) -> BoxCox:
    """Find the power of a positive response that suits a linear model best, as `MASS::boxcox`.

    The transformation is `(y ** lambda - 1) / lambda`, and `log(y)` at zero.

    Parameters
    ----------
    fit : Fit
        A linear model with no offset.
    lambdas : array_like, optional
        The powers that `.table` and `.plot()` show; by default -2 to 2 in steps of 0.1. The estimate and
        its interval are not confined to them.
    level : float
        The confidence level.

    Returns
    -------
    BoxCox
        The best power, its interval and the profile log-likelihood.

    References
    ----------
    Box, G. E. P. and Cox, D. R. (1964). "An analysis of transformations". *Journal of the Royal
    Statistical Society B* 26, 211-252.

    Examples
    --------
    >>> from linmod import box_cox, datasets, lm
    >>> fit = lm("dist ~ speed", datasets.load("cars"))
    >>> print(f"{box_cox(fit).estimate:.2f}")
    0.43
    """
    model = normal_model(fit, "box_cox")
    check_level(level)
    grid = _DEFAULT_LAMBDAS.copy() if lambdas is None else np.unique(read_sample(lambdas, "lambdas")[1])
    if not (0 < len(grid) <= _MAX_LAMBDAS and grid[0] > -_FARTHEST and grid[-1] < _FARTHEST):
        raise LinmodError(
            f"lambdas must be 1 to {_MAX_LAMBDAS} numbers between -{_FARTHEST:g} and {_FARTHEST:g}"
        )
    rss, reach = _profile(model)
    half_n, fall = model.nobs / 2, float(statistics.critical_value(level, math.inf)) ** 2 / 2
    ratio = math.exp(fall / half_n)
    powers = np.concatenate([grid, _LADDER]).clip(-reach, reach)
    values = rss(powers)
    heights = np.where(np.abs(grid) > reach, -np.inf, -half_n * np.log(values[: len(grid)]))
    order = powers.argsort()
    least, *found = _search(rss, *_around(powers[order], values[order], ratio), ratio)
    estimate, lower, upper = (x if abs(x) < 0.999 * reach else math.copysign(math.inf, x) for x in found)
    return BoxCox(
        formula=model.spec.formula,
        table=labelling.frame({"lambda": grid, "loglik": heights}),
        estimate=estimate,
        conf_int=(lower, upper),
        level=level,
        cutoff=-half_n * math.log(least) - fall,
    )
