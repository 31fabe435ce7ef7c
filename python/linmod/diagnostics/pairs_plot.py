"""A data set's columns, plotted against each other."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linmod.data.values import Factor, as_numbers
from linmod.design import Source, open_source
from linmod.errors import LinmodError, described, lists_keywords
from linmod.plot.scatter import draw_pairs

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from linmod._native import Floats

_MAX_PAIRS = 25


def _as_coordinates(source: Source, name: str) -> Floats:
    """A column as numbers; a factor's levels count from 1, as in R."""
    if (column := source.column(name)) is None:
        raise source.unknown(name)
    if isinstance(column, Factor) and column.origin not in ("logical", "integer"):
        return np.where(column.codes < 0, np.nan, column.codes + 1.0)
    return as_numbers(column)


@lists_keywords
def plot_pairs(data: Any, columns: Sequence[str] | None = None, *, ax: Any = None) -> Figure:
    """Draw a scatter plot of each pair of columns, as R's `plot(data)`.

    Parameters
    ----------
    data : DataFrame or dict
        The data. A factor's levels are drawn at 1, 2 and so on.
    columns : list of str, optional
        From 2 to 25 columns; by default all.
    ax : array of matplotlib.axes.Axes, optional
        A square array to draw on; by default, a new figure's.

    Returns
    -------
    matplotlib.figure.Figure
        The figure that was drawn on.

    Examples
    --------
    >>> from linmod import datasets, plot_pairs
    >>> figure = plot_pairs(datasets.load("mtcars"), ["mpg", "wt", "hp"])
    """
    source = open_source(data)
    if isinstance(columns, pd.Series | pd.DataFrame):
        raise LinmodError(f"columns takes a list of names, not {described(columns)}")
    names = source.names() if columns is None else [str(name) for name in np.ravel(columns)]
    if not 2 <= len(names) <= _MAX_PAIRS:
        raise LinmodError(
            f"plot_pairs takes 2 to {_MAX_PAIRS} columns, not {len(names)}; choose with columns="
        )
    return draw_pairs(names, [_as_coordinates(source, name) for name in names], ax=ax)
