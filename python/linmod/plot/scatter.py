"""Plots of the data themselves: with a fitted curve, and in pairs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from linmod.plot.canvas import (
    ACCENT,
    GUIDE,
    INK,
    MAX_POINTS,
    draw_points,
    grid_cells,
    literal,
    name_axes,
    name_levels,
    name_traces,
    one_per_cell,
    open_axes,
    visible_rows,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, kw_only=True)
class Trace:
    """One group's observations `x`, `y`, and the model's `curve` over `grid`.

    `band` holds the curve's lower and upper limits. Given `fitted`, a segment joins each point to it.
    """

    name: str
    x: NDArray[np.float64]
    y: NDArray[np.float64]
    grid: NDArray[np.float64]
    curve: NDArray[np.float64]
    band: tuple[NDArray[np.float64], NDArray[np.float64]] | None = None
    fitted: NDArray[np.float64] | None = None


def draw_fit(
    traces: Sequence[Trace],
    *,
    xlabel: str,
    ylabel: str,
    title: str = "",
    legend_title: str = "",
    levels: Sequence[object] | None = None,
    dates: bool = False,
    ax: Any = None,
) -> Figure:
    """Data with fitted curves. x is a number, a code of one of the `levels`, or days since 1970 (`dates`)."""
    figure, (axes,) = open_axes(ax)
    lines = []
    for i, trace in enumerate(traces):
        point_color, color = (INK, ACCENT) if len(traces) == 1 else (f"C{i}", f"C{i}")
        aside = 0.0 if levels is None else 0.6 * ((i + 0.5) / len(traces) - 0.5)
        x, grid = trace.x + aside, trace.grid + aside
        if trace.fitted is not None:
            rows = visible_rows(x, trace.y, cells=120)
            axes.vlines(x[rows], trace.y[rows], trace.fitted[rows], color=GUIDE, linewidth=0.7, zorder=1)
        draw_points(axes, x, trace.y, point_color)
        if levels is None:
            lines += axes.plot(grid, trace.curve, color=color, linewidth=1.6, zorder=4)
            if trace.band is not None:
                axes.fill_between(grid, *trace.band, color=color, alpha=0.2, linewidth=0, zorder=3)
        else:
            lines += axes.plot(
                grid, trace.curve, "_", color=color, markersize=18, markeredgewidth=2, zorder=4
            )
            if trace.band is not None:
                axes.vlines(grid, *trace.band, color=color, alpha=0.25, linewidth=12, zorder=3)
    if levels is not None:
        name_levels(axes, levels)
    if dates:
        axes.xaxis_date()
        axes.tick_params("x", labelrotation=30)
    if len(traces) > 1:
        name_traces(axes, lines, [trace.name for trace in traces], legend_title)
    name_axes(axes, xlabel, ylabel, title)
    return figure


def draw_pairs(names: Sequence[object], columns: Sequence[NDArray[np.float64]], *, ax: Any = None) -> Figure:
    """Every column against every other, with the names on the diagonal and the scales around the edge."""
    count = len(names)
    side = min(2.0, max(1.0, 11 / count))
    margins = (0.65, 0.65, 0.16, 0.16, 0.08 * side, 0.08 * side)
    figure, panels = open_axes(ax, count**2, columns=count, size=(side, side), margins=margins)
    cells = int(60 * side)
    large = len(columns[0]) > MAX_POINTS
    codes = [grid_cells(column, cells) for column in columns] if large else []
    for i, j in combinations(range(count), 2):
        rows = one_per_cell(codes[i], codes[j], cells) if large else slice(None)
        x, y = columns[j][rows], columns[i][rows]
        size = 3 if len(columns[0]) <= 2000 else 1
        panels[i * count + j].plot(x, y, "o", color=INK, markersize=size, markeredgewidth=0, alpha=0.7)
        panels[j * count + i].plot(y, x, "o", color=INK, markersize=size, markeredgewidth=0, alpha=0.7)
    limits = [_limits(column) for column in columns]
    for place, panel in enumerate(panels):
        i, j = divmod(place, count)
        panel.set(xlim=limits[j], ylim=limits[i])
        panel.locator_params(nbins=3)
        panel.tick_params(labelsize="x-small")
        panel.xaxis.set_visible(i == count - 1)
        panel.yaxis.set_visible(j == 0)
        if i == j:
            panel.text(0.5, 0.5, literal(names[i]), transform=panel.transAxes, ha="center", va="center")
    return figure


def _limits(column: NDArray[np.float64]) -> tuple[float, float]:
    """The finite values' range, with a margin."""
    finite = column[np.isfinite(column)]
    low, high = (finite.min(), finite.max()) if len(finite) else (0.0, 0.0)
    margin = 0.07 * (high - low or abs(low) or 1.0)
    return low - margin, high + margin
