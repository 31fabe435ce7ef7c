"""Random effects in rising order, each with its interval."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from linmod.plot.canvas import GUIDE, INK, literal, name_axes, open_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Up to this many levels are named, and up to this many have a bar of their own.
_MAX_NAMED, _MAX_BARS = 50, 500
_PALE = "#a9bbcc"


class Caterpillar(NamedTuple):
    """One panel. Each interval reaches `margin` to either side of its estimate."""

    group: str
    term: str
    levels: Any
    estimate: NDArray[np.float64]
    margin: NDArray[np.float64]


def _draw(ax: Axes, panel: Caterpillar, label: Callable[[Any], str]) -> None:
    order = np.argsort(panel.estimate, kind="stable")
    estimate, margin, n = panel.estimate[order], panel.margin[order], len(order)
    ranks, lower, upper = np.arange(1, n + 1), estimate - margin, estimate + margin
    ax.axvline(0, color=GUIDE, linestyle=":", linewidth=0.9)
    if n <= _MAX_NAMED:
        ax.hlines(ranks, lower, upper, color=INK, linewidth=0.9)
        ax.plot(estimate, ranks, "o", color=INK, markersize=4)
        names = [label(level) for level in panel.levels[order]]
        ax.set_yticks(ranks, [literal(name[:24] + "…" * (len(name) > 24)) for name in names], size="x-small")
        ax.set_ylim(0.3, n + 0.7)
        name_axes(ax, "Effect", panel.group, panel.term)
        return
    # Evenly spaced ranks stand for the rest, and the curve keeps each of the most extreme levels.
    bars = np.unique(np.linspace(0, n - 1, _MAX_BARS).round().astype(int))
    shown = np.union1d(bars, np.r_[:_MAX_NAMED, n - _MAX_NAMED : n])
    ax.hlines(ranks[bars], lower[bars], upper[bars], color=_PALE, linewidth=0.7)
    ax.plot(estimate[shown], ranks[shown], "o", color=INK, markersize=1.8)
    name_axes(ax, "Effect", f"{panel.group}: {n:,} levels, by rank", panel.term)


def draw_caterpillars(
    panels: Sequence[Caterpillar], label: Callable[[Any], str], *, ax: Any = None
) -> Figure:
    """The panels, each in its own order; `label` gives a level's name."""
    named = max((n for panel in panels if (n := len(panel.estimate)) <= _MAX_NAMED), default=0)
    columns = 2 if len(panels) == 4 else min(3, len(panels))
    figure, axes = open_axes(ax, len(panels), columns=columns, size=(4.2, max(3.4, 1 + 0.13 * named)))
    for own, panel in zip(axes, panels, strict=True):
        _draw(own, panel, label)
    return figure
