"""Plots of group means and of their differences."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from linmod.plot.canvas import (
    ACCENT,
    GUIDE,
    INK,
    folded,
    literal,
    name_axes,
    name_levels,
    name_traces,
    open_axes,
)
from linmod.plot.forest import Intervals, interval_limits, ratio_ticks
from linmod.report.layout import wrapped

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def _name_axes(axes: Axes, xlabel: str, ylabel: str, title: str = "") -> None:
    name_axes(axes, "\n".join(wrapped(xlabel, 44)), "\n".join(wrapped(ylabel, 44)), title)


def _shortened(level: object) -> str:
    text = str(level)
    return text if len(text) <= 48 else f"{text[:23]}…{text[-24:]}"


def _size(levels: Sequence[str], traces: Sequence[object] = (), title: str = "") -> tuple[float, float]:
    """A figure's size in inches, with room for slanted `levels` below and a legend of `traces` beside."""
    longest = max(map(len, levels), default=0)
    slant = 0.06 * longest * (len(levels) * (2 + longest) > 60)
    names = [folded(name, 24, 3).split("\n") for name in traces]
    widest = max((len(line) for name in (*names, wrapped(title, 24)) for line in name), default=0)
    legend = -(-len(names) // 20) * (0.5 + 0.075 * widest)
    height = 0.19 * (3 + min(len(names), 20) * max(map(len, names), default=0))
    return min(20.0, max(6.4, 0.3 * len(levels))) + legend + slant / 2, max(4.4, height) + slant


def draw_differences(
    labels: Sequence[object],
    estimate: ArrayLike,
    lower: ArrayLike,
    upper: ArrayLike,
    *,
    title: str = "",
    xlabel: str = "",
    ratios: bool = False,
    ax: Any = None,
) -> Figure:
    """Intervals from the top down; those that leave out no effect stand out in colour.

    Ratios are on a logarithmic axis. An interval without an end runs to the edge, and has an arrow there.
    """
    count, null = len(labels), float(ratios)
    rows, (middle, low, high) = np.arange(count), np.array([estimate, lower, upper], dtype=np.float64)
    named = rows[:: max(1, -(-count // 120))]
    texts = [folded(labels[row], 48, 3 if count <= 40 else 1) for row in named]
    pitch = 0.07 + 0.15 * max(text.count("\n") + 1 for text in texts)
    width = max(6.4, 4.4 + 0.075 * max(len(line) for text in texts for line in text.split("\n")))
    figure, (axes,) = open_axes(ax, size=(width, min(22.0, max(3.0, 1.2 + pitch * count))))
    left, right = interval_limits([Intervals("", rows, middle, low, high, (), {})], ratios)
    if ratios:
        axes.set_xscale("log")
    axes.set(xlim=(left, right), ylim=(count - 0.4, -0.6))
    colors = np.where((low > null) | (high < null), ACCENT, INK)
    axes.axvline(null, color=GUIDE, linestyle="--", linewidth=0.9)
    axes.hlines(rows, low.clip(left, right), high.clip(left, right), colors=colors.tolist(), linewidth=1.3)
    axes.scatter(middle, rows, c=colors.tolist(), s=18 if count <= 100 else 3, zorder=3)
    for edge, past, arrow in ((left, low < left, "<"), (right, high > right, ">")):
        if past.any():
            marks = axes.scatter([edge] * past.sum(), rows[past], c=colors[past].tolist(), s=16, marker=arrow)
            marks.set_clip_on(False)
    axes.set_yticks(named, texts, fontsize="small")
    if ratios:
        ratio_ticks(axes, left, right)
    else:
        axes.locator_params("x", nbins=6)
        axes.ticklabel_format(axis="x", scilimits=(-3, 5))
    _name_axes(axes, xlabel, "", title)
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
    names = list(map(_shortened, labels))
    figure, (axes,) = open_axes(ax, size=_size(names))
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
    name_levels(axes, names)
    _name_axes(axes, xlabel, ylabel)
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
    names = list(map(_shortened, levels)) if places is None else []
    figure, (axes,) = open_axes(ax, size=_size(names, traces, legend_title))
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
        name_levels(axes, names)
    _name_axes(axes, xlabel, ylabel)
    return figure


def draw_curves(
    x: NDArray[Any],
    traces: Sequence[object],
    *values: NDArray[np.float64],
    xlabel: str = "",
    ylabel: str = "",
    legend_title: str = "",
    ax: Any = None,
) -> Figure:
    """A curve in its band for each of the `traces`. `values` are the means and both ends, as [trace, x]."""
    several = len(traces) > 1
    figure, (axes,) = open_axes(ax, size=_size([], traces, legend_title) if several else _size([]))
    order, lines = np.argsort(x), []
    for i, (means, low, high) in enumerate(np.stack(values, axis=1)[..., order]):
        color, style = f"C{i}" if several else INK, ("-", "--", ":", "-.")[i // 10 % 4]
        axes.fill_between(x[order], low, high, color=color, alpha=min(0.2, 1 / len(traces)), linewidth=0)
        lines += axes.plot(x[order], means, color=color, linestyle=style)
    if several:
        name_traces(axes, lines, traces, legend_title)
    if x.dtype.kind == "M":
        axes.tick_params("x", rotation=30)
    _name_axes(axes, xlabel, ylabel)
    return figure
