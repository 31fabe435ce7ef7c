"""The plot of a penalised path and its cross-validation curve."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from linmod.plot.canvas import ACCENT, GUIDE, INK, name_axes, name_traces, open_axes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Past this many paths, those that stay nearest zero are left out; they would only thicken the axis.
_MOST_PATHS = 1000


class Curve(NamedTuple):
    """The held-out deviance at each lambda, and the lambda that each rule chooses."""

    mean: NDArray[np.float64]
    error: NDArray[np.float64]
    chosen: Mapping[str, float]


def draw_paths(
    lambdas: NDArray[np.float64],
    coef: NDArray[np.float64],
    names: Sequence[str],
    curve: Curve | None,
    *,
    labels: int,
    ax: Any = None,
) -> Figure:
    """Each column of `coef` against lambda, the largest in colour and named, and below them any curve."""
    figure, panels = open_axes(ax, 1 if curve is None else 2, size=(7.0, 3.6))
    sizes = np.abs(coef).max(axis=0)
    order = np.argsort(-sizes, kind="stable")[: min(np.count_nonzero(sizes), _MOST_PATHS)]
    marker = "o" if len(lambdas) == 1 else None
    if len(order) > labels:
        panels[0].plot(lambdas, coef[:, order[labels:]], color=GUIDE, linewidth=0.6, marker=marker)
    if lines := [panels[0].plot(lambdas, coef[:, j], marker=marker)[0] for j in order[:labels]]:
        name_traces(panels[0], lines, [names[j] for j in order[:labels]], "")
    name_axes(panels[0], "Lambda", "Coefficient")
    if curve is not None:
        finite = np.isfinite(curve.mean)
        style: dict[str, Any] = {"color": ACCENT, "ecolor": GUIDE, "elinewidth": 0.6, "markersize": 3}
        panels[1].errorbar(lambdas[finite], curve.mean[finite], curve.error[finite], fmt="o", **style)
        rules: dict[str, Any] = dict(zip(curve.chosen, ("--", ":"), strict=True))
        for panel in panels:
            marks = [panel.axvline(curve.chosen[rule], color=INK, ls=rules[rule], lw=0.9) for rule in rules]
        name_traces(panels[1], marks, list(rules), "")
        name_axes(panels[1], "Lambda", "Held-out deviance")
    for panel in panels:
        if lambdas[-1] > 0:
            panel.set_xscale("log")
        elif len(lambdas) > 1:
            panel.set_xscale("symlog", linthresh=lambdas[-2])
    return figure
