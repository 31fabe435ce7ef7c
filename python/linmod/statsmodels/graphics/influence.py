"""Plots of the measures of influence."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from linmod.errors import LinmodError
from linmod.model import statistics
from linmod.plot.canvas import literal, name_axes, open_axes
from linmod.statsmodels.base.prediction import check_alpha
from linmod.statsmodels.unsupported import NotSupportedError, choose

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from linmod._native import Floats

# Past this many, the names would hide the points and take minutes to draw.
_MOST_NAMED = 200


def name_points(ax: Any, x: Floats, y: Floats, labels: Any, chosen: Any, **style: Any) -> None:
    """Write the labels or positions of the `chosen` points; of very many, only the furthest out."""
    rows = np.flatnonzero(chosen)
    if len(rows) > _MOST_NAMED:
        rows = rows[np.argsort(-np.abs(y[rows] - np.nanmedian(y)))[:_MOST_NAMED]]
    for row in rows.tolist():
        text = literal(row if labels is None else labels[row])
        ax.annotate(text, (x[row], y[row]), xytext=(3, 3), textcoords="offset points", **style)


def bubbles(
    measures: Any,
    external: bool | None,
    alpha: float,
    criterion: str,
    size: float,
    opacity: float,
    ax: Any,
    style: dict[str, Any],
) -> Figure:
    """`plot_influence`."""
    choose("criterion", str(criterion).lower()[:3], ("coo", "dff"))
    if (external or criterion.lower().startswith("dff")) and not hasattr(measures, "dffits"):
        raise NotSupportedError("external residuals or DFFITS, other than of least squares,")
    external = hasattr(measures, "dffits") if external is None else external
    residuals = np.asarray(measures.resid_studentized_external if external else measures.resid_studentized)
    sizes = np.abs(
        np.asarray((measures.cooks_distance if criterion.lower()[0] == "c" else measures.dffits)[0])
    )
    leverage, low, high = measures.hat_matrix_diag, np.nanmin(sizes), np.nanmax(sizes)
    figure, (ax,) = open_axes(ax)
    ax.scatter(
        leverage, residuals, s=64 + (sizes - low) / (high - low or 1) * (size**2 - 64), alpha=opacity, **style
    )
    limit = statistics.critical_value(check_alpha(alpha), measures.results.df_resid)
    extreme = (np.abs(residuals) > limit) | (leverage > 2 * (measures.results.df_model + 1) / measures.nobs)
    name_points(ax, leverage, residuals, measures._labels, extreme)
    name_axes(ax, "Leverage", "Studentized Residuals", "Influence Plot")
    return figure


def by_position(
    measures: Any,
    name: str,
    threshold: float | None,
    title: str | None,
    ax: Any,
    column: int | None,
    style: dict[str, Any],
) -> Figure:
    """`plot_index`."""
    if name.startswith("dfbeta"):
        if not isinstance(column, int | np.integer):
            raise LinmodError("dfbeta needs the position of a coefficient, as idx=")
        values, label = measures.dfbetas[:, column], f"DFBETA for {measures.results._xnames[column]}"
    elif name.startswith("cook"):
        values, label = measures.cooks_distance[0], "Cook's distance"
    elif name.startswith(("hat", "lever")):
        values, label = measures.hat_matrix_diag, "Leverage"
    elif name.startswith("resid_stu"):
        values, label = measures.resid_studentized, "Studentized Residuals"
    else:
        values, label = getattr(measures, name), name
    values = np.asarray(values) if column is None or np.ndim(values) == 1 else np.asarray(values)[:, column]
    figure, (ax,) = open_axes(ax)
    positions = np.arange(len(values), dtype=float)
    ax.scatter(positions, values, **style)
    name_points(
        ax, positions, values, measures._labels, np.abs(values) > (-1 if threshold is None else threshold)
    )
    name_axes(ax, "Observation", label, "Index Plot" if title is None else title)
    return figure
