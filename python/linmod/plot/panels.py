"""A panel for each term or coefficient: partial residuals about a term, and added-variable plots."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from linmod.plot.canvas import ACCENT, GUIDE, draw_points, folded, label_extremes, open_axes
from linmod.plot.lowess import lowess

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_PANELS = 36
_SMOOTH = "#1b8a5a"
_MAX_NAMED_LEVELS = 15


@dataclass(frozen=True, kw_only=True)
class Panel:
    """Points `x`, `y` about a `curve` over `grid`. x is a number, a code of `levels`, or days (`dates`)."""

    xlabel: str
    ylabel: str
    x: NDArray[np.float64]
    y: NDArray[np.float64] | None
    grid: NDArray[np.float64]
    curve: NDArray[np.float64]
    band: tuple[NDArray[np.float64], NDArray[np.float64]] | None = None
    levels: Sequence[str] | None = None
    dates: bool = False
    title: str = ""
    sizes: NDArray[np.float64] | None = None
    """How extreme each point is, where the most extreme are to be named."""


def _level_names(levels: Sequence[str]) -> tuple[range, list[str], bool]:
    """The levels that are named, their names, and whether those must be slanted to fit."""
    places = range(0, len(levels), -(-len(levels) // _MAX_NAMED_LEVELS))
    texts = [folded(levels[place], 18, 1) for place in places]
    return places, texts, len(texts) * (2 + max(map(len, texts))) > 34


def _draw_levels(ax: Axes, panel: Panel, levels: Sequence[str]) -> None:
    if panel.y is not None:
        # Multiples of the golden ratio spread the points evenly, and the same way each time.
        draw_points(ax, panel.x + 0.5 * (np.arange(len(panel.x)) * 0.6180339887 % 1 - 0.5), panel.y)
    if panel.band is not None:
        low, high = panel.band
        ax.bar(panel.grid, high - low, 0.7, low, color=ACCENT, alpha=0.2, linewidth=0, zorder=3)
        ax.use_sticky_edges = False
    ax.hlines(panel.curve, panel.grid - 0.35, panel.grid + 0.35, color=ACCENT, linewidth=1.8, zorder=4)
    places, texts, crowded = _level_names(levels)
    slant: dict[str, Any] = {"rotation": 50, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    ax.set_xticks(places, texts, **slant)
    ax.set_xlim(-0.5, len(levels) - 0.5)


def _draw_curve(ax: Axes, panel: Panel, smoothing: int | None) -> None:
    if panel.y is not None:
        draw_points(ax, panel.x, panel.y)
    ax.plot(panel.grid, panel.curve, color=ACCENT, linewidth=1.6, zorder=4)
    if panel.band is not None:
        ax.fill_between(panel.grid, *panel.band, color=ACCENT, alpha=0.2, linewidth=0, zorder=3)
    if panel.y is not None and smoothing is not None and len(panel.grid) > 2:
        ax.plot(*lowess(panel.x, panel.y, smoothing), color=_SMOOTH, linestyle="--", linewidth=1.5, zorder=5)
    if panel.dates:
        from matplotlib import dates

        ax.xaxis.set_major_locator(locator := dates.AutoDateLocator(minticks=3, maxticks=6))
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
    else:
        ax.locator_params("x", nbins=5)
        ax.ticklabel_format(axis="x", scilimits=(-3, 5))


def draw_panels(
    panels: Sequence[Panel],
    *,
    smoothing: int | None = None,
    names: Sequence[object] = (),
    named: int = 0,
    ax: Any = None,
) -> Figure:
    """`smoothing` is the number of robust steps of a lowess curve, if there is to be one."""
    count = len(panels)
    columns = 2 if count == 4 else min(count, 3 if count <= 9 else 4 if count <= 16 else 5)
    labels = [(folded(panel.xlabel, 34, 3), folded(panel.ylabel, 28, 3)) for panel in panels]
    # Solving the layout takes longer than drawing, and only long names need it.
    short = not any("\n" in x + y for x, y in labels) and not any(
        _level_names(panel.levels)[2] for panel in panels if panel.levels
    )
    size = (5.2, 4.0) if count == 1 else (3.7, 3.0) if short else (3.9, 3.5)
    margins = (0.85, 0.55, 0.25, 0.35, 0.95, 0.85) if short else None
    figure, axes = open_axes(ax, count, columns=columns, size=size, margins=margins)
    for own, panel, (xlabel, ylabel) in zip(axes, panels, labels, strict=True):
        if panel.levels is None:
            _draw_curve(own, panel, smoothing)
        else:
            _draw_levels(own, panel, panel.levels)
        own.locator_params("y", nbins=5)
        own.ticklabel_format(axis="y", scilimits=(-3, 5))
        own.tick_params(labelsize="small")
        own.set(xlabel=xlabel, ylabel=ylabel)
        own.set_title(folded(panel.title, 30, 1), loc="right", fontsize="small", color=GUIDE, y=1.0)
        if panel.sizes is not None and panel.y is not None:
            label_extremes(own, names, named, panel.x, panel.y, panel.sizes)
    return figure
