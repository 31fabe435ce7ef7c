"""The plot of a profile log-likelihood."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from linmod.plot.canvas import ACCENT, GUIDE, INK, name_axes, open_axes

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def draw_profile(
    grid: NDArray[np.float64],
    loglik: NDArray[np.float64],
    *,
    estimate: float,
    interval: tuple[float, float],
    cutoff: float,
    level: float,
    xlabel: str,
    ax: Any = None,
) -> Figure:
    """The profile with its maximum, and the `interval` in which it lies above `cutoff`."""
    figure, (axes,) = open_axes(ax)
    axes.plot(grid, loglik, color=INK)
    axes.axhline(cutoff, color=GUIDE, linestyle="--", linewidth=0.9)
    axes.annotate(
        f"{100 * level:g}%", (grid[0], cutoff), xytext=(0, -3), textcoords="offset points", va="top"
    )
    axes.axvspan(*np.clip(interval, grid[0], grid[-1]), color=ACCENT, alpha=0.12, linewidth=0)
    if grid[0] <= estimate <= grid[-1]:
        axes.axvline(estimate, color=ACCENT, linewidth=1)
    name_axes(axes, xlabel, "Log-likelihood")
    return figure
