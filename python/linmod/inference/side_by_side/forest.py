"""`plot_coef`: the coefficients of one or several fits, with their intervals."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from linmod.errors import LinmodError, check_level, check_option, lists_keywords
from linmod.inference.side_by_side import coefficients
from linmod.inference.side_by_side.coefficients import Fits
from linmod.model.options import IntervalMethod
from linmod.plot.forest import Intervals, draw_forest

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# There is a colour for each fit, and room for each interval.
_MAX_FITS, _MAX_ROWS = 10, 150


@lists_keywords
def plot_coef(
    *fits: Fits,
    names: Sequence[str] | None = None,
    level: float = 0.95,
    method: IntervalMethod | None = None,
    exponentiate: bool = False,
    intercept: bool = False,
    references: bool | None = None,
    terms: str | Sequence[str] | None = None,
    omit: str | Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    ax: Any = None,
) -> Figure:
    """Draw a forest plot: each coefficient with its confidence interval, for one fit or several.

    Parameters
    ----------
    *fits : Fit, GroupedFit, or a list or dict of fits
        Up to ten, of any kinds. A dict's keys, or the groups, name them in the legend.
    names : sequence of str, optional
        The fits' names; by default "Model 1" and so on.
    level : float, default 0.95
        The intervals' confidence level.
    method : {"profile", "wald"}, optional
        How intervals are found, as in `Fit.confint`.
    exponentiate : bool, default False
        Whether to draw odds or rate ratios, on a logarithmic axis.
    intercept : bool, default False
        Whether to draw intercepts and thresholds too. They are drawn anyway if there is nothing else.
    references : bool, optional
        Whether each factor has a heading and a row for its reference level. By default, only if the fits'
        references differ.
    terms, omit : str or sequence of str, optional
        The coefficients or terms to draw, in that order; and those to leave out.
    labels : dict, optional
        What to show in place of the name of a coefficient or a variable, as in `model_table`.
    ax : matplotlib Axes, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    matplotlib.figure.Figure
        The figure that holds the plot.

    References
    ----------
    Kastellec and Leoni (2007). Using graphs instead of tables in political science. Perspectives on Politics
    5, 755-771.

    Examples
    --------
    >>> from linmod import datasets, glm, plot_coef
    >>> fit = glm("am ~ wt + hp", datasets.load("mtcars"), "binomial")
    >>> plot_coef(fit, exponentiate=True).savefig("odds.png")
    """
    columns = coefficients.named_columns(fits, names, "plot_coef")
    check_level(level)
    check_option("exponentiate", exponentiate, (False, True))
    rows, references = coefficients.matched_rows(columns, terms, omit, references)
    if not intercept and terms is None:
        rows = [entry for entry in rows if entry.pieces] or rows
    if not rows:
        raise LinmodError("plot_coef has no coefficient to draw")
    if len(columns) > _MAX_FITS:
        raise LinmodError(f"plot_coef draws at most {_MAX_FITS} fits, not {len(columns)}")
    if len(rows) > _MAX_ROWS:
        raise LinmodError(
            f"there are {len(rows):,} coefficients, and a figure holds {_MAX_ROWS}; choose some with terms= "
            "or omit="
        )
    lines = list(coefficients.with_headings(rows, coefficients.checked_labels(labels), references))
    series = []
    for fit, (name, model) in enumerate(columns):
        found, absent = coefficients.numbers(model, level, method, exponentiate), coefficients.absent(model)
        places = {i: e.places[fit] for i, (_, e, _) in enumerate(lines) if e and fit in e.places}
        drawn = {i: j for i, j in places.items() if j is not None}
        estimate, lower, upper = (found[key][list(drawn.values())] for key in ("estimate", "lower", "upper"))
        estimate[[j in absent for j in drawn.values()]] = np.nan
        words = {i: absent[j] for i, j in drawn.items() if j in absent}
        baselines = [i for i in places if i not in drawn]
        series.append(Intervals(name, np.array(list(drawn)), estimate, lower, upper, baselines, words))
    kinds = {coefficients.ratio_name(model) for _, model in columns}
    what = (kinds.pop() if len(kinds) == 1 else "ratio") if exponentiate else "estimate"
    bounded = any(not np.isnan(one.lower).all() for one in series)
    return draw_forest(
        [label for label, _, _ in lines],
        [entry is None for _, entry, _ in lines],
        series,
        xlabel=what.capitalize() + f", with its {100 * level:g}% interval" * bounded,
        ratios=bool(exponentiate),
        ax=ax,
    )
