"""Estimates and their intervals, from the top down, for one or several fits."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from linmod.plot.canvas import GUIDE, INK, folded, literal, name_traces, open_axes, text_size

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MARKERS = "osD^vP<>Xh"


class Intervals(NamedTuple):
    """One fit's estimates, at these `rows` of the plot."""

    name: str
    rows: NDArray[np.intp]
    estimate: NDArray[np.float64]
    lower: NDArray[np.float64]
    upper: NDArray[np.float64]
    references: Sequence[int]
    """The rows of its reference levels."""
    words: Mapping[int, str]
    """By row, why there is no estimate."""


def interval_limits(series: Sequence[Intervals], ratios: bool) -> tuple[float, float]:
    """The range of every finite value and of no effect, with a margin."""
    values = np.concatenate([array for one in series for array in (one.estimate, one.lower, one.upper)])
    with np.errstate(divide="ignore"):
        values = np.log10(values) if ratios else values
    values = values[np.isfinite(values)]
    low, high = values.min(initial=0.0), values.max(initial=0.0)
    margin = 0.06 * (high - low) or 1.0
    ends = np.array([low - margin, high + margin])
    left, right = 10 ** ends.clip(-150, 150) if ratios else ends
    return left, right


def ratio_ticks(ax: Axes, left: float, right: float) -> None:
    """Ratios as plain numbers, about evenly spaced."""
    from matplotlib import ticker

    decades = np.log10(right) - np.log10(left)
    if decades < 0.9:
        ticks = np.asarray(ticker.MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(left, right))
    else:
        step = int(np.ceil(decades / 7))
        powers = 10.0 ** (step * np.arange(np.log10(left) // step, np.log10(right) / step + 1))
        ticks = np.outer(powers, [1, 2, 5] if decades < 2.7 else [1, 3] if decades < 3.6 else [1]).ravel()
    ticks = ticks[(ticks >= left) & (ticks <= right)]
    ax.set_xticks(ticks, [f"{tick:.12g}" if decades < 0.9 else f"{tick:g}" for tick in ticks])
    ax.xaxis.set_minor_locator(ticker.NullLocator())


def draw_forest(
    labels: Sequence[str],
    headings: Sequence[bool],
    series: Sequence[Intervals],
    *,
    xlabel: str,
    ratios: bool,
    ax: Any = None,
) -> Figure:
    """A row for each label. An interval without an end runs to the edge, and has an arrow there."""
    texts = [folded(label, 40, 3) for label in labels]
    names = [folded(one.name, 24, 3) for one in series]
    several, bold = len(series) > 1, [text for text, heading in zip(texts, headings, strict=True) if heading]
    (across, line), (label, tall) = text_size(texts, "small"), text_size([literal(xlabel)], "medium")
    pitch = max(0.28, 0.11 * len(series) + 0.12, 1.2 * line * max(text.count("\n") + 1 for text in texts))
    before = max(across, text_size(bold, "small", "bold")[0]) + 0.25
    after = 0.35 + several * (text_size(names, "small")[0] + 3 * line)
    legend = several * 1.2 * line * sum(name.count("\n") + 1.3 for name in names)
    # Under the axes are the ticks' labels, the axis's own and any power of ten; above is room for a title.
    below, above = 0.25 + 2.2 * tall, 0.1 + 1.6 * tall
    size = before + max(4.4, label) + after, below + max(1.2, legend, pitch * len(labels)) + above
    figure, (axes,) = open_axes(ax, size=size, margins=(before, below, after, above, 0, 0))
    null, (left, right), handles = float(ratios), interval_limits(series, ratios), []
    if ratios:
        axes.set_xscale("log")
    axes.set(xlim=(left, right), ylim=(len(labels) - 0.5, -0.5))
    axes.axvline(null, color=GUIDE, linestyle="--", linewidth=0.9)
    if several:
        axes.barh(range(1, len(labels), 2), right - left, 1, left, color="#f2f2f2", zorder=0)
    for i, one in enumerate(series):
        color, aside = f"C{i}" if several else INK, 0.8 * ((i + 0.5) / len(series) - 0.5)
        y = one.rows + aside
        axes.hlines(y, one.lower.clip(left, right), one.upper.clip(left, right), color=color, linewidth=1.4)
        handles += axes.plot(one.estimate, y, _MARKERS[i], color=color, markersize=5)
        for edge, beyond, arrow in ((left, one.lower < left, "<"), (right, one.upper > right, ">")):
            if beyond.any():
                axes.plot([edge] * beyond.sum(), y[beyond], arrow, color=color, markersize=4, clip_on=False)
        if one.references:
            at = np.add(one.references, aside)
            axes.plot([null] * len(at), at, _MARKERS[i], color=color, markersize=5, markerfacecolor="white")
        for row, word in one.words.items():
            place = axes.get_yaxis_transform()
            box = {"facecolor": "white", "edgecolor": "none", "pad": 0.3}
            axes.text(
                0.97,
                row + aside,
                word,
                transform=place,
                ha="right",
                va="center",
                color=color,
                size=7,
                bbox=box,
            )
    axes.set_yticks(range(len(texts)), texts, fontsize="small")
    axes.tick_params("y", length=0)
    for text, heading in zip(axes.get_yticklabels(), headings, strict=True):
        if heading:
            text.set_fontweight("bold")
    if ratios:
        ratio_ticks(axes, left, right)
    else:
        axes.locator_params("x", nbins=6)
        axes.ticklabel_format(axis="x", scilimits=(-3, 5))
    axes.set_xlabel(literal(xlabel))
    if several:
        name_traces(axes, handles, [one.name for one in series], "")
    return figure
