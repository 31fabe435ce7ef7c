"""Plots of a least-squares fit against its columns, each of which is given by its name or position."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linmod.errors import LinmodError, check_option, import_extra
from linmod.model import statistics
from linmod.plot.canvas import literal, name_axes, open_axes
from linmod.statsmodels.base.data import ModelData
from linmod.statsmodels.base.model import formula_input
from linmod.statsmodels.base.prediction import check_alpha
from linmod.statsmodels.graphics.influence import name_points
from linmod.statsmodels.regression.linear_model import OLS, WLS
from linmod.statsmodels.regression.linear_results import CorrelatedResults, RegressionResults
from linmod.statsmodels.unsupported import NotSupportedError, differs, missing_from, refuse

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from linmod._native import Floats

__getattr__ = missing_from(__name__)


def _check(results: Any) -> None:
    if not isinstance(results, RegressionResults) or isinstance(results, CorrelatedResults):
        raise NotSupportedError(f"this plot of a {type(results).__name__}", "it takes fits of OLS and WLS")


def _column(results: RegressionResults, which: Any) -> tuple[int, str, Floats]:
    _check(results)
    names = results._xnames
    if isinstance(which, int | np.integer):
        check_option("exog_idx", int(which), range(-len(names), len(names)))
    else:
        check_option("exog_idx", which, names)
        which = names.index(which)
    return which % len(names), names[which], results._data.values("exog")[:, which]


def plot_fit(
    results: RegressionResults,
    exog_idx: int | str,
    y_true: Any = None,
    ax: Any = None,
    vlines: bool = True,
    **kwargs: Any,
) -> Figure:
    """The response and the fitted values against one column, with `vlines` for the prediction intervals."""
    _, name, x = _column(results, exog_idx)
    order, response = np.argsort(x), results._data.ynames
    figure, (ax,) = open_axes(ax)
    ax.plot(x[order], results._rows.y[order], "bo", label=literal(response))
    if y_true is not None:
        ax.plot(x[order], np.asarray(y_true)[order], "b-", label="True values")
    ax.plot(x[order], results._rows.fitted[order], "D", **{"color": "r", "label": "fitted"} | kwargs)
    if vlines:
        ax.vlines(x, *results.get_prediction().conf_int(obs=True).T, linewidth=1, color="k", alpha=0.7)
    name_axes(ax, name, response, f"Fitted values versus {name}")
    ax.legend(loc="upper left")
    return figure


def _added_variable(ax: Any, y: Floats, x: Floats, others: Floats, weights: Any, **style: Any) -> Any:
    """Draw what `others` leave of `y` against what they leave of `x`, and return those two."""
    if others.size:
        x, y = (WLS(values, others, weights).fit().resid for values in (x, y))
    ax.plot(x, y, "o", **style)
    ax.axline((0, 0), slope=WLS(y, x, weights).fit().params[0], color="k")
    return x, y


def _partial_regression(results: RegressionResults, which: Any, ax: Any) -> None:
    j, name, x = _column(results, which)
    weights = results._data.values("weights")
    if np.ptp(weights):
        differs("the partial regressions use the fit's weights", "they leave them out")
    _added_variable(ax, results._rows.y, x, np.delete(results._data.values("exog"), j, axis=1), weights)
    name_axes(ax, f"e({name} | X)", f"e({results._data.ynames} | X)")


def plot_partregress(
    endog: Any,
    exog_i: Any,
    exog_others: Any,
    data: Any = None,
    title_kwargs: dict[str, Any] | None = None,
    obs_labels: Any = True,
    label_kwargs: dict[str, Any] | None = None,
    ax: Any = None,
    ret_coords: bool = False,
    eval_env: Any = None,
    **kwargs: Any,
) -> Figure | tuple[Figure, tuple[Floats, Floats]]:
    """The response against one predictor, each less what the others explain of it.

    All three are arrays, or else terms of a formula on `data`, which adds a constant.
    """
    refuse(
        "plot_partregress", {"result_object": kwargs.pop("result_object", None) or False}, result_object=False
    )
    if isinstance(endog, str) and isinstance(exog_i, str) and isinstance(exog_others, str | list):
        terms = [exog_others] if isinstance(exog_others, str) else exog_others
        text = " + ".join([f"{endog} ~ {'1' if terms else '0'}", *terms, exog_i])
        model = OLS(formula_input(text, data, None, sys._getframe(1), eval_env), None, "drop")
        if exog_i not in model.exog_names:
            raise NotSupportedError(f"exog_i={exog_i!r}, which is not one numeric column,")
        read, j, names = model.data, model.exog_names.index(exog_i), (exog_i, endog)
    elif any(isinstance(one, str) for one in (endog, exog_i, exog_others)):
        raise NotSupportedError("plot_partregress of both names and arrays")
    else:
        columns = np.column_stack([exog_i, exog_others] if np.size(exog_others) else [exog_i])
        read, j = ModelData(endog, columns, "none", False, {}), 0
        names = getattr(exog_i, "name", None) or "x", read.ynames
    figure, (ax,) = open_axes(ax)
    matrix = read.values("exog")
    x, y = _added_variable(
        ax, read.values("endog"), matrix[:, j], np.delete(matrix, j, axis=1), None, **kwargs
    )
    if obs_labels is not False:
        labels = read.row_labels if obs_labels is True else pd.Index(obs_labels)
        if labels is not None and len(labels) != len(x):
            raise LinmodError(f"obs_labels has {len(labels):,} labels, but there are {len(x):,} rows")
        name_points(ax, x, y, labels, np.ones(len(x), dtype=bool), **label_kwargs or {})
    name_axes(ax, *(f"e({name} | X)" for name in names))
    ax.set_title("Partial Regression Plot", **title_kwargs or {})
    return (figure, (x, y)) if ret_coords else figure


def _component(results: RegressionResults, which: Any, ax: Any) -> None:
    j, name, x = _column(results, which)
    slope = results._params[j]
    ax.plot(x, slope * x + results._rows.response_residuals, "o")
    ends = np.array([x.min(), x.max()])
    ax.plot(ends, slope * ends)
    name_axes(ax, name, f"Residual + {name}*beta_{j}")


def plot_ccpr(results: RegressionResults, exog_idx: int | str, ax: Any = None) -> Figure:
    """A column's part of the fit plus the residuals, against that column."""
    _column(results, exog_idx)
    figure, (ax,) = open_axes(ax)
    _component(results, exog_idx, ax)
    ax.set_title("Component and component plus residual plot")
    return figure


def _panels(count: int, grid: Sequence[int] | None, fig: Any, title: str) -> tuple[Figure, list[Any]]:
    rows, columns = grid or ((count + 1) // 2, 1 + (count > 1))
    if rows * columns < count:
        raise LinmodError(f"grid has {rows * columns} places, but there are {count} panels")
    if fig is None:
        fig = import_extra("matplotlib.pyplot", "plot").figure(
            figsize=(max(6.4, 4 * columns), max(4.8, 2.8 * rows))
        )
    fig.suptitle(literal(title))
    return fig, [fig.add_subplot(rows, columns, place + 1) for place in range(count)]


def _grid(draw: Callable[..., None], title: str, results: Any, wanted: Any, grid: Any, fig: Any) -> Figure:
    wanted = [wanted] if isinstance(wanted, str | int | np.integer) else list(wanted)
    figure, axes = _panels(len(wanted), grid, fig, title)
    for which, ax in zip(wanted, axes, strict=True):
        draw(results, which, ax)
    figure.tight_layout()
    return figure


def plot_partregress_grid(
    results: RegressionResults, exog_idx: Any = None, grid: Any = None, fig: Any = None
) -> Figure:
    """A partial regression plot for each column, or for those in `exog_idx`."""
    _check(results)
    wanted = range(results._data.width) if exog_idx is None else exog_idx
    return _grid(_partial_regression, "Partial Regression Plot", results, wanted, grid, fig)


def plot_ccpr_grid(
    results: RegressionResults, exog_idx: Any = None, grid: Any = None, fig: Any = None
) -> Figure:
    """`plot_ccpr` for each column but the constant, or for those in `exog_idx`."""
    _check(results)
    if exog_idx is None:
        exog_idx = [j for j in range(results._data.width) if j != results._data.const_idx]
    return _grid(_component, "Component-Component Plus Residual Plot", results, exog_idx, grid, fig)


def plot_regress_exog(results: RegressionResults, exog_idx: int | str, fig: Any = None) -> Figure:
    """Four panels for one column: the fit, the residuals, the partial regression and the component."""
    _, name, x = _column(results, exog_idx)
    figure, axes = _panels(4, None, fig, f"Regression Plots for {name}")
    plot_fit(results, exog_idx, ax=axes[0])
    axes[1].plot(x, results._rows.response_residuals, "o")
    axes[1].axhline(0, color="black")
    name_axes(axes[1], name, "resid")
    _partial_regression(results, exog_idx, axes[2])
    _component(results, exog_idx, axes[3])
    titles = ("Y and Fitted vs. X", f"Residuals versus {name}", "Partial regression plot", "CCPR Plot")
    for ax, title in zip(axes, titles, strict=True):
        ax.set_title(literal(title))
    figure.tight_layout()
    return figure


def abline_plot(
    intercept: float | None = None,
    slope: float | None = None,
    horiz: float | None = None,
    vert: float | None = None,
    model_results: Any = None,
    ax: Any = None,
    **kwargs: Any,
) -> Figure:
    """A line from its intercept and slope, or from a fit of just those; and lines at `horiz` and `vert`."""
    if model_results is not None:
        if np.size(model_results.params) != 2:
            raise LinmodError("model_results must have two coefficients, the intercept and then the slope")
        intercept, slope = np.asarray(model_results.params)
    if intercept is None or slope is None:
        raise LinmodError("abline_plot needs intercept= and slope=, or model_results=")
    figure, (axes,) = open_axes(ax)
    if ax is None and model_results is not None:
        x = model_results.model.exog[:, 1]
        ends = np.array([x.min(), x.max()])
        axes.set(xlim=ends, ylim=np.sort(intercept + slope * ends) if slope else None)
    middle = np.mean(axes.get_xlim())  # a point of the line counts towards the limits, so it must be in view
    axes.axline((float(middle), intercept + slope * middle), slope=slope, **kwargs)
    if horiz is not None:
        axes.axhline(horiz)
    if vert is not None:
        axes.axvline(vert)
    return figure


def influence_plot(
    results: Any,
    external: bool = True,
    alpha: float = 0.05,
    criterion: str = "cooks",
    size: float = 48,
    plot_alpha: float = 0.75,
    ax: Any = None,
    **kwargs: Any,
) -> Figure:
    """Studentised residuals against leverage, sized by "cooks" or "dffits", with the extreme rows named."""
    return results.get_influence().plot_influence(external, alpha, criterion, size, plot_alpha, ax, **kwargs)


def plot_leverage_resid2(
    results: RegressionResults, alpha: float = 0.05, ax: Any = None, **kwargs: Any
) -> Figure:
    """Leverage against the squared standardised residuals, with the extreme rows named."""
    _check(results)
    measures = results.get_influence()
    residuals, leverage = np.asarray(measures.resid), measures.hat_matrix_diag
    squares = np.square((residuals - residuals.mean()) / (residuals.std() or 1))
    figure, (ax,) = open_axes(ax)
    ax.plot(squares, leverage, "o", **kwargs)
    extreme = squares > statistics.critical_value(check_alpha(alpha), np.inf) ** 2
    name_points(
        ax,
        squares,
        leverage,
        measures._labels,
        extreme | (leverage > 2 * (results.df_model + 1) / results.nobs),
    )
    name_axes(ax, "Normalized residuals**2", "Leverage", "Leverage vs. Normalized residuals squared")
    return figure
