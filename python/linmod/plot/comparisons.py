"""Plots of group means and of their differences."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from linmod.plot.canvas import ACCENT, GUIDE, INK, literal, name_axes, name_levels, name_traces, open_axes

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def draw_differences(
    labels: Sequence[object],
    estimate: ArrayLike,
    lower: ArrayLike,
    upper: ArrayLike,
    *,
    title: str = "",
    xlabel: str = "",
    ax: Any = None,
) -> Figure:
    """Intervals for differences, from the top down; those that leave out zero stand out in colour."""
    count = len(labels)
    figure, (axes,) = open_axes(ax, size=(6.4, min(20.0, max(3.0, 1.2 + 0.22 * count))))
    rows = np.arange(count)
    colors = np.where((np.asarray(lower) > 0) | (np.asarray(upper) < 0), ACCENT, INK).tolist()
    axes.axvline(0, color=GUIDE, linestyle="--", linewidth=0.9)
    axes.hlines(rows, lower, upper, colors=colors, linewidth=1.3)
    axes.scatter(estimate, rows, c=colors, s=18 if count <= 100 else 3, zorder=3)
    named = rows[:: max(1, -(-count // 120))]
    axes.set_yticks(named, [literal(labels[row]) for row in named], fontsize="small")
    axes.set_ylim(count - 0.4, -0.6)
    name_axes(axes, xlabel, "", title)
    return figure


def draw_means(
    labels: Sequence[object],
    estimate: ArrayLike,
    lower: ArrayLike,
    upper: ArrayLike,
    *,
    letters: Sequence[str] | None = None,
    xlabel: str = "",
    ylabel: str = "",
    ax: Any = None,
) -> Figure:
    """Group means with their intervals, and above each the `letters` that it shares with groups like it."""
    figure, (axes,) = open_axes(ax, size=(min(20.0, max(6.4, 0.3 * len(labels))), 4.4))
    places = np.arange(len(labels))
    axes.vlines(places, lower, upper, color=INK, linewidth=1.3)
    axes.plot(places, estimate, "o", color=INK)
    if letters is not None:
        tops = np.where(np.isfinite(np.asarray(upper, dtype=float)), upper, estimate)
        upright = len(labels) * max(map(len, letters), default=0) > 60
        for place, top, text in zip(places, tops, letters, strict=True):
            axes.annotate(
                literal(text),
                (place, top),
                xytext=(0, 4),
                textcoords="offset points",
                ha="center",
                va="bottom",
                rotation=90 if upright else 0,
                color=ACCENT,
            )
        axes.margins(y=0.2 if upright else 0.1)
    name_levels(axes, labels)
    name_axes(axes, xlabel, ylabel)
    return figure


def draw_interaction(
    levels: Sequence[object],
    traces: Sequence[object],
    estimate: ArrayLike,
    lower: ArrayLike,
    upper: ArrayLike,
    *,
    places: NDArray[np.float64] | None = None,
    xlabel: str = "",
    ylabel: str = "",
    legend_title: str = "",
    ax: Any = None,
) -> Figure:
    """Means across one predictor's `levels`, a line for each of the `traces`; arrays are [trace, level].

    A numeric predictor's levels stand at their `places`, and a factor's in equal steps.
    """
    figure, (axes,) = open_axes(ax)
    x = np.arange(len(levels)) if places is None else places
    order, gap = np.argsort(x), np.diff(np.sort(x)).min(initial=np.ptp(x) or 1.0)
    lines = []
    for i, (means, low, high) in enumerate(np.stack([estimate, lower, upper], axis=1)[..., order]):
        # Traces step aside so that their intervals do not hide each other.
        aside = x[order] + 0.25 * gap * ((i + 0.5) / len(traces) - 0.5)
        lines += axes.plot(aside, means, marker="os^Dv<>"[i % 7])
        axes.vlines(aside, low, high, color=lines[-1].get_color())
    name_traces(axes, lines, traces, legend_title)
    if places is None:
        name_levels(axes, levels)
    name_axes(axes, xlabel, ylabel)
    return figure
