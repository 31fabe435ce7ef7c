"""R's six diagnostic panels for a fitted model, and a seventh for random effects."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from linmod.plot.canvas import ACCENT, GUIDE, INK, draw_points, label_extremes, literal, name_axes, open_axes
from linmod.plot.lowess import lowess

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_DASHED: dict[str, Any] = {"color": GUIDE, "linestyle": "--", "linewidth": 0.9}
# One for each colour of matplotlib's cycle.
_MAX_LEGEND = 10


@dataclass(frozen=True, kw_only=True)
class Diagnostics:
    """What the panels show, with one value for each row of non-zero weight.

    For a `generalised` model, `fitted` is the linear predictor, `residuals` and `std_resid` are Pearson's,
    and `qq_resid` is the standardised deviance residual. The `labelled` most extreme points of each panel
    are named from `labels`. `effects` has the standardised modes of any random effects; with those, Cook's
    distance does not follow from the residual and the leverage, and so has no contours.
    """

    labels: Sequence[object]
    fitted: NDArray[np.float64]
    residuals: NDArray[np.float64]
    std_resid: NDArray[np.float64]
    qq_resid: NDArray[np.float64]
    leverage: NDArray[np.float64]
    cooks_d: NDArray[np.float64]
    rank: int
    generalised: bool
    labelled: int
    effects: Mapping[str, NDArray[np.float64]] = field(default_factory=dict)

    @property
    def fitted_name(self) -> str:
        """The axis label for `fitted`."""
        return "Linear predictor" if self.generalised else "Fitted values"

    @property
    def std_name(self) -> str:
        """The axis label for `std_resid`."""
        return "Std. Pearson residuals" if self.generalised else "Standardized residuals"


def _smoothed_cloud(
    ax: Axes, model: Diagnostics, x: NDArray[np.float64], y: NDArray[np.float64], size: NDArray[np.float64]
) -> None:
    draw_points(ax, x, y)
    # Robust steps would discard the rarer outcome of a binary or count response as outliers.
    ax.plot(*lowess(x, y, 0 if model.generalised else 3), color=ACCENT, linewidth=1.3)
    label_extremes(ax, model.labels, model.labelled, x, y, size)


def _residuals_vs_fitted(ax: Axes, model: Diagnostics) -> None:
    ax.axhline(0, color=GUIDE, linestyle=":", linewidth=0.9)
    _smoothed_cloud(ax, model, model.fitted, model.residuals, np.abs(model.residuals))
    ylabel = "Pearson residuals" if model.generalised else "Residuals"
    name_axes(ax, model.fitted_name, ylabel, "Residuals vs Fitted")


def _plotting_positions(n: int) -> NDArray[np.float64]:
    shift = 3 / 8 if n <= 10 else 1 / 2
    return (np.arange(1, n + 1) - shift) / (n + 1 - 2 * shift)


def _effect_quantiles(ax: Axes, model: Diagnostics) -> None:
    from scipy.special import ndtri

    shown = {name: np.sort(own[~np.isnan(own)]) for name, own in model.effects.items()}
    shown = {name: own for name, own in shown.items() if len(own)}
    for i, values in enumerate(shown.values()):
        draw_points(ax, ndtri(_plotting_positions(len(values))), values, f"C{i}" if len(shown) > 1 else INK)
    if shown:
        names = [f" {literal(name)}" for name in shown][:_MAX_LEGEND]
        ax.legend(ax.lines[: len(names)], names, loc="upper left", frameon=False, fontsize="x-small")
        ax.axline((0, 0), slope=1, **_DASHED)
    else:
        ax.text(0.5, 0.5, "Every variance is 0", ha="center", color=GUIDE, transform=ax.transAxes)
    name_axes(ax, "Theoretical quantiles", "Standardized effects", "Q-Q Random Effects")


def _quantile_quantile(ax: Axes, model: Diagnostics) -> None:
    """Against the normal; for a generalised model, the absolute values against the half-normal."""
    from scipy.special import ndtri

    def quantile(chance: NDArray[np.float64]) -> NDArray[np.float64]:
        return ndtri((1 + chance) / 2 if model.generalised else chance)

    observed = np.abs(model.qq_resid) if model.generalised else model.qq_resid
    order = np.argsort(observed)[: np.count_nonzero(~np.isnan(observed))]
    n = len(order)
    expected = np.full(len(observed), np.nan)
    expected[order] = quantile(_plotting_positions(n))
    draw_points(ax, expected, observed)
    if n > 1:
        quartiles = np.array([0.25, 0.75])
        (x1, x3), (y1, y3) = quantile(quartiles), np.quantile(observed[order], quartiles)
        ax.axline((x1, y1), (x3, y3), **_DASHED)
    label_extremes(ax, model.labels, model.labelled, expected, observed, np.abs(observed))
    ylabel = "|Std. deviance residuals|" if model.generalised else model.std_name
    name_axes(ax, "Theoretical quantiles", ylabel, "Q-Q Residuals")


def _scale_location(ax: Axes, model: Diagnostics) -> None:
    root = np.sqrt(np.abs(model.std_resid))
    ax.update_datalim([(0, 0)], updatex=False)
    _smoothed_cloud(ax, model, model.fitted, root, root)
    ax.set_ylim(bottom=0)
    name_axes(ax, model.fitted_name, f"√|{model.std_name}|", "Scale-Location")


def _cooks_distance(ax: Axes, model: Diagnostics) -> None:
    position = np.arange(1, len(model.cooks_d) + 1, dtype=np.float64)
    # Of the spikes that share a sliver of the axis, only the tallest shows.
    starts = np.arange(0, len(position), -(-len(position) // 2000))
    ax.vlines(position[starts], 0, np.fmax.reduceat(model.cooks_d, starts), color=INK, linewidth=0.9)
    ax.set_ylim(bottom=0)
    label_extremes(ax, model.labels, model.labelled, position, model.cooks_d, model.cooks_d)
    name_axes(ax, "Observation number", "Cook's distance", "Cook's distance")


def _edge_label(ax: Axes, text: str, x: float, y: float) -> None:
    ax.annotate(
        text, (x, y), xytext=(-2, -2), textcoords="offset points", ha="right", va="top", color=GUIDE, size=7
    )


def _residuals_vs_leverage(ax: Axes, model: Diagnostics) -> None:
    ax.axhline(0, color=GUIDE, linestyle=":", linewidth=0.9)
    if np.ptp(model.leverage) <= 1e-10 * model.leverage.mean():
        # A balanced design gives every row the same leverage, so its cells take that axis.
        scaled = (model.fitted - model.fitted.min()) / (np.ptp(model.fitted) or 1.0)
        cell = np.unique(scaled.round(9), return_inverse=True)[1].astype(np.float64) + 1
        _smoothed_cloud(ax, model, cell, model.std_resid, model.cooks_d)
        ax.locator_params("x", integer=True)
        name_axes(
            ax, "Cells, in order of fitted value", model.std_name, "Constant Leverage: Residuals vs Cells"
        )
        return
    ax.update_datalim([(0, 0)])
    _smoothed_cloud(ax, model, model.leverage, model.std_resid, model.cooks_d)
    name_axes(ax, "Leverage", model.std_name, "Residuals vs Leverage")
    if model.effects:
        return
    ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim())
    end = min(ax.get_xlim()[1], 1.0)
    leverage = np.linspace(0, end, 201)[1:]
    for distance in (0.5, 1.0):
        # Cook's distance is r^2 h / (p (1 - h)).
        bound = np.sqrt(distance * model.rank * (1 - leverage) / leverage)
        for sign in (1, -1):
            (contour,) = ax.plot(leverage, sign * bound, **_DASHED)
            _edge_label(ax, f"{distance:g}", end, sign * bound[-1])
    ax.legend([contour], ["Cook's distance"], loc="lower left", frameon=False, fontsize="x-small")


def _cooks_vs_leverage(ax: Axes, model: Diagnostics) -> None:
    odds = model.leverage / np.where(np.isnan(model.cooks_d), np.nan, 1 - model.leverage)
    ax.update_datalim([(0, 0)])
    _smoothed_cloud(ax, model, odds, model.cooks_d, model.cooks_d)
    right, top = ax.get_xlim()[1], ax.get_ylim()[1]
    ax.set(xlim=(0, right), ylim=(0, top))
    # On these axes, rows with one size of standardised residual r lie on a ray of slope r^2 / p.
    largest = np.nanmax(np.abs(model.std_resid), initial=1.0)
    step = math.ceil(largest / 3) / 2
    for residual in np.arange(step, largest + step, step) if model.rank and not model.effects else ():
        slope = residual**2 / model.rank
        end = min(right, top / slope)
        ax.plot([0, end], [0, slope * end], **_DASHED)
        _edge_label(ax, f"{residual:g}", end, min(top, slope * end))
    name_axes(ax, "Leverage h / (1 - h)", "Cook's distance", "Cook's distance vs Leverage")


PANELS = {
    1: _residuals_vs_fitted,
    2: _quantile_quantile,
    3: _scale_location,
    4: _cooks_distance,
    5: _residuals_vs_leverage,
    6: _cooks_vs_leverage,
    7: _effect_quantiles,
}


def draw_diagnostics(model: Diagnostics, which: Sequence[int], *, title: str = "", ax: Any = None) -> Figure:
    """The panels numbered in `which`, as in R; `title` heads a new figure."""
    columns = 2 if len(which) == 4 else min(3, len(which))
    figure, axes = open_axes(
        ax, len(which), columns=columns, size=(4.6, 3.7), margins=(0.95, 0.55, 0.2, 0.6, 0.9, 0.8)
    )
    for number, panel in zip(which, axes, strict=True):
        panel.locator_params("x", nbins=6)
        PANELS[number](panel, model)
        if ax is None:  # short tick labels fit the margins, and a title at a set height need not measure them
            panel.ticklabel_format(scilimits=(-3, 5))
            panel.set_title(panel.get_title(), fontsize="medium", y=1.0)
    if ax is None:
        figure.suptitle(literal(title), fontsize="medium", y=1 - 0.1 / figure.get_figheight())
    return figure
