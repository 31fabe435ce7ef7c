"""What every plot shares: figures and axes, colours, literal text, and clouds of very many points."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from linmod.errors import LinmodError, import_extra
from linmod.report.layout import wrapped

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

INK = "#1f3b57"
ACCENT = "#d1352b"
GUIDE = "#8a8a8a"
# Past this many points, those that would land on the same spot are drawn once.
MAX_POINTS = 10_000


def literal(text: object) -> str:
    """Text that matplotlib shows as it is, and does not read as mathematics between dollar signs."""
    return str(text).replace("$", r"\$")


def folded(text: object, width: int, most: int) -> str:
    """Literal text on at most this many lines. A longer one keeps its end, where names tend to differ."""
    whole = " ".join(str(text).split())
    lines = wrapped(whole, width)
    if len(lines) > most:
        kept = width // 2
        lines = [*lines[: most - 1], f"{lines[most - 1][: width - kept - 1]}…{whole[-kept:]}"]
    return literal("\n".join(lines))


def text_size(texts: Sequence[str], size: str, weight: str = "normal") -> tuple[float, float]:
    """In inches, the width of the longest line of any of these literal texts, and the height of a line."""
    import_extra("matplotlib.pyplot", "plot")
    from matplotlib.backends.backend_agg import RendererAgg
    from matplotlib.font_manager import FontProperties

    font, renderer = FontProperties(size=size, weight=weight), RendererAgg(1, 1, 100)
    lines = {line.replace(r"\$", "$") for text in texts for line in text.split("\n")}
    widths = (renderer.get_text_width_height_descent(line, font, False)[0] for line in lines)
    # At another resolution, hinting makes text a little wider or narrower.
    return 1.06 * max(widths, default=0) / 100, 1.2 * font.get_size_in_points() / 72


def _show_once(figure: Figure, **_: Any) -> dict[str, Any]:
    """A notebook shows a cell's result and then every open figure, so close the one that is the result."""
    pyplot = import_extra("matplotlib.pyplot", "plot")
    if "inline" in pyplot.get_backend():
        pyplot.close(figure)
    return {}


def open_axes(
    ax: Any,
    count: int = 1,
    *,
    columns: int = 1,
    size: tuple[float, float] = (6.4, 4.4),
    margins: tuple[float, float, float, float, float, float] | None = None,
) -> tuple[Figure, list[Axes]]:
    """The user's `count` axes and their figure, or a new pyplot figure with panels of `size` inches each.

    Solving a layout takes longer than drawing, so a figure whose labels have a known size gives its `margins`
    in inches: left, bottom, right, top, and between columns and rows.
    """
    pyplot = import_extra("matplotlib.pyplot", "plot")
    if ax is not None:
        axes = list(np.ravel(ax))
        if len(axes) != count or not all(isinstance(one, pyplot.Axes) for one in axes):
            raise LinmodError(f"ax must hold {count} matplotlib Axes, one for each panel")
        return axes[0].figure.figure, axes
    rows = -(-count // columns)
    width, height = size[0] * columns, size[1] * rows
    figure = pyplot.figure(figsize=(width, height), layout="none" if margins else "constrained")
    if margins:
        left, bottom, right, top, across, down = margins
        figure.subplots_adjust(
            left / width,
            bottom / height,
            1 - right / width,
            1 - top / height,
            across * columns / (width - left - right - across * (columns - 1)),
            down * rows / (height - bottom - top - down * (rows - 1)),
        )
    figure._repr_mimebundle_ = partial(_show_once, figure)
    grid = figure.add_gridspec(rows, columns)
    return figure, [figure.add_subplot(grid[i]) for i in range(count)]


def name_axes(ax: Axes, xlabel: object, ylabel: object, title: object = "") -> None:
    """Label the axes with literal text."""
    ax.set_xlabel(literal(xlabel))
    ax.set_ylabel(literal(ylabel))
    if title:
        ax.set_title(literal(title), fontsize="medium")


def name_levels(ax: Axes, levels: Sequence[object]) -> None:
    """Put a factor's levels at 0, 1, ... along the x axis, slanted if they would collide."""
    places = range(0, len(levels), max(1, -(-len(levels) // 80)))
    texts = [literal(levels[place]) for place in places]
    crowded = len(texts) * (2 + max(map(len, texts), default=0)) > 60
    slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    ax.set_xticks(places, texts, **slant)
    ax.set_xlim(-0.5, len(levels) - 0.5)


def name_traces(ax: Axes, lines: Sequence[Any], names: Sequence[object], title: str) -> None:
    """A legend of literal names beside the axes, where it hides no data."""
    legend = ax.legend(
        lines,
        # A name that starts with "_" would be left out.
        [" " + folded(name, 24, 3).replace("\n", "\n ") for name in names],
        loc="upper left",
        bbox_to_anchor=(1, 1),
        ncols=-(-len(names) // 20),
        frameon=False,
        fontsize="small",
    )
    legend.set_title(folded(title, 24, 4))


def grid_cells(values: NDArray[np.float64], cells: int) -> NDArray[np.intp]:
    """Which of `cells` equal steps of their range the values fall in; `cells` itself where not finite."""
    finite = np.isfinite(values)
    low, high = values.min(where=finite, initial=np.inf), values.max(where=finite, initial=-np.inf)
    scaled = (values - low) / (high - low) * (cells - 1) if high > low else 0.0
    return np.where(finite, scaled, cells).astype(np.intp)


def one_per_cell(across: NDArray[np.intp], up: NDArray[np.intp], cells: int) -> NDArray[np.intp]:
    """One row for each occupied cell of the grid: the same picture, every outlier included."""
    chosen = np.full((cells + 1, cells + 1), -1)
    chosen[across, up] = np.arange(len(across))
    inside = chosen[:-1, :-1]
    return inside[inside >= 0]


def visible_rows(x: NDArray[np.float64], y: NDArray[np.float64], cells: int = 300) -> NDArray[np.intp]:
    """The rows worth drawing: all of a small cloud, and of a large one those that can be told apart."""
    if len(x) <= MAX_POINTS:
        return np.arange(len(x))
    return one_per_cell(grid_cells(x, cells), grid_cells(y, cells), cells)


def draw_points(ax: Axes, x: NDArray[np.float64], y: NDArray[np.float64], color: str = INK) -> None:
    """A scatter of any size: open circles, or dots for a large one."""
    rows = visible_rows(x, y)
    size, face, alpha = (4.5, "none", 0.8) if len(x) <= 2000 else (1.5, color, 0.3)
    ax.plot(
        x[rows],
        y[rows],
        "o",
        color=color,
        markersize=size,
        markerfacecolor=face,
        markeredgewidth=0.7,
        alpha=alpha,
    )


def _extremes(size: NDArray[np.float64], count: int) -> NDArray[np.intp]:
    """The rows of the `count` largest finite sizes."""
    rows = np.flatnonzero(np.isfinite(size))
    return rows if len(rows) <= count else rows[np.argpartition(-size[rows], count)[:count]]


def label_extremes(
    ax: Axes,
    names: Sequence[object],
    count: int,
    x: NDArray[np.float64],
    y: NDArray[np.float64],
    size: NDArray[np.float64],
) -> None:
    """Name the points of largest `size` on the side facing the middle, stacking names that would collide."""
    (left, right), (bottom, top) = ax.get_xlim(), ax.get_ylim()
    width, height = np.array(ax.bbox.size) * 72 / ax.figure.dpi
    # Where each name starts and ends, and how high it is, in points.
    taken: list[tuple[float, float, float]] = []
    for row in sorted(_extremes(size, count), key=lambda row: -y[row]):
        name = folded(names[row], 24, 1)
        across, up = (x[row] - left) / (right - left) * width, (y[row] - bottom) / (top - bottom) * height
        side = -1 if across > width / 2 else 1
        start, end = sorted((across, across + side * (4 + 4.5 * len(name))))
        level = min([up, *(other - 7 for first, last, other in taken if first < end and start < last)])
        taken.append((start, end, level))
        ax.annotate(
            name,
            (x[row], y[row]),
            xytext=(4 * side, level - up),
            textcoords="offset points",
            ha="left" if side > 0 else "right",
            va="center",
            fontsize="x-small",
        )
