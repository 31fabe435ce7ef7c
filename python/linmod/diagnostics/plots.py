"""The numbers behind a fit's plots."""

from __future__ import annotations

import numbers
import textwrap
import warnings
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from linmod.data.text import listing, suggestion
from linmod.data.values import Time, as_numbers, level_label
from linmod.design.observations import take
from linmod.diagnostics.effects import standardised
from linmod.diagnostics.influence import influence
from linmod.diagnostics.terms import absorbs, one_fit
from linmod.errors import LinmodError, LinmodWarning, check_option, described
from linmod.families import Family
from linmod.inference.arguments import column_name
from linmod.model.abilities import Deviances, RandomEffects, require
from linmod.model.fit import Fit, as_fit
from linmod.model.protocol import Model
from linmod.model.rows import FittedRows
from linmod.plot.diagnostics import PANELS, Diagnostics, draw_diagnostics
from linmod.plot.scatter import Trace, draw_fit

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from linmod._native import Floats

_MAX_LABELS = 1000
# One for each colour of matplotlib's cycle.
_MAX_TRACES = 10
_SECONDS = {"date": 86400.0, "datetime": 1.0}


def check_label_count(labels: int) -> None:
    """Refuse a number of rows to name that is none, or is too many."""
    if not (isinstance(labels, numbers.Integral) and 0 <= labels <= _MAX_LABELS):
        raise LinmodError(
            f"labels={described(labels)} is not valid; give how many rows to name, from 0 to {_MAX_LABELS}"
        )


def plot_diagnostics(given: Model, which: Any, *, ax: Any, labels: int) -> Figure:
    """The figure of `Fit.plot`."""
    model = given if isinstance(given, RandomEffects) else require(given, Deviances, "plot")
    effects = model.level_effects() if isinstance(model, RandomEffects) else []
    panels = [which] if isinstance(which, pd.Series | pd.DataFrame) else np.ravel(which).tolist()
    for panel in panels or [which]:
        check_option("which", panel, list(PANELS)[: None if effects else -1])
    check_label_count(labels)
    rows, generalised = model.rows("plot"), not model.family.is_normal
    table = influence(model, False)
    if len(table) > model.nobs:  # the rows that na_action="exclude" keeps in place
        table = table[table["hat"].notna()]
    leverage, std_deviance = table["hat"].to_numpy(), table["std_resid"].to_numpy()
    residuals = rows.active(rows.pearson_residuals if generalised else rows.response_residuals)
    std_pearson = std_deviance
    if generalised:
        std_pearson = residuals / np.where(
            np.isnan(std_deviance), np.nan, model.scale * np.sqrt(1 - leverage)
        )
    shown = Diagnostics(
        labels=table.index,
        fitted=rows.active(rows.predictor),
        residuals=residuals,
        std_resid=std_pearson,
        qq_resid=std_deviance,
        leverage=leverage,
        cooks_d=table["cooks_d"].to_numpy(),
        rank=model.rank,
        generalised=generalised,
        labelled=labels,
        effects={f"{one.term} by {one.group}": standardised(one) for one in effects},
    )
    return draw_diagnostics(
        shown, list(dict.fromkeys(panels)), title=textwrap.shorten(model.spec.formula, 70), ax=ax
    )


class _Predictor(NamedTuple):
    """A column of the data on the fitted rows, as numbers: codes into `levels` if it has any, or times."""

    name: str
    numbers: Floats
    kind: str
    levels: pd.Index | None = None

    @property
    def is_date(self) -> bool:
        return self.levels is None and self.kind in _SECONDS

    @property
    def unit(self) -> float:
        """What turns its numbers into places on an axis, where dates count days."""
        return _SECONDS[self.kind] / _SECONDS["date"] if self.is_date else 1.0

    def values(self, numbers: Floats) -> Any:
        """Numbers back in the column's own type."""
        if self.levels is not None:
            return self.levels.take(numbers.astype(int)).array
        if self.kind in _SECONDS:
            return pd.to_datetime(numbers * _SECONDS[self.kind], unit="s").array
        return pd.to_timedelta(numbers, unit="s").array if self.kind == "duration" else numbers

    def typical(self) -> float:
        """The mean, or the commonest level."""
        known = self.numbers[np.isfinite(self.numbers)]
        return float(known.mean() if self.levels is None else np.bincount(known.astype(int)).argmax())

    def describe(self, number: float) -> str:
        """One of its numbers, for a title or legend."""
        value = self.values(np.array([number]))[0]
        if self.levels is not None:
            return level_label(value)
        return f"{value:.4g}" if self.kind == "number" else str(value.round("s"))


def read_predictor(model: Model, rows: FittedRows, name: str, as_factor: bool = True) -> _Predictor:
    """A column on the rows of positive weight."""
    frame, kind = rows.frame, model.spec.learned.kinds[name]
    # A numeric column counts as a factor if the formula makes a level of each of its values.
    most = max((len(v.levels) for v in model.spec.variables.values() if name in v.columns), default=0)
    if not (coded := kind in ("text", "factor", "ordered", "logical")):
        column = frame.source.column(name)
        values = take(column.values if isinstance(column, Time) else as_numbers(column), rows.positions)
        coded = as_factor and most > 0 and len(pd.unique(values)) <= most
    if not coded:
        return _Predictor(name, values, kind)
    codes, levels = frame.source.key(name, name, rows.positions)
    codes = take(codes, rows.positions)
    return _Predictor(name, np.where(codes < 0, np.nan, codes), kind, levels)


def _population(model: Model) -> dict[str, Any]:
    """The keywords of `predict` for a typical group."""
    return {"random": False} if isinstance(model, RandomEffects) else {}


def _predict(
    model: Model, rows: FittedRows, columns: dict[str, Any], interval: Any, level: float
) -> tuple[Floats, tuple[Floats, Floats] | None]:
    """The curve and its band, at the mean weight and offset; a gap where the model says nothing."""
    newdata = pd.DataFrame(columns)
    if model.spec.matrix_columns is not None:
        newdata = newdata.reindex(columns=model.spec.matrix_columns, fill_value=1.0)
    offset = weight = None
    if model.spec.offset_array:
        offset = float(np.mean(take(rows.frame.align(rows.frame.options.offset, "offset"), rows.positions)))
    if rows.weights is not None:
        weight = float(rows.active(rows.weights).mean())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", LinmodWarning)
        found = as_fit(model).predict(
            newdata,
            interval=interval,
            level=level,
            unseen="nan",
            offset=offset,
            weights=weight,
            **_population(model),
        )
    if interval is None:
        return np.asarray(found), None
    return found["fit"].to_numpy(), (found["lower"].to_numpy(), found["upper"].to_numpy())


@np.errstate(all="ignore")
def _moved(family: Family, y: Floats, fitted: Floats, held: Floats) -> Floats:
    """Each response as it would be about the mean `held` in place of its own, and with that expectation.

    Under a log link the residual is scaled with the mean, so that counts stay positive and zeros stay 0.
    """
    return y * np.where(y == 0, 1, held / fitted) if family.link == "log" else y - fitted + held


def plot_fit(
    fit: Fit, x: str | None, *, interval: str | None, level: float, residuals: bool, partial: bool, ax: Any
) -> Figure:
    """The figure of `Fit.plot_fit`."""
    model = one_fit(fit.model, "plot_fit")
    rows = model.rows("plot_fit")
    if absorbs(model):
        raise LinmodError("plot_fit would need a curve for each absorbed level; use plot_terms or plot_added")
    if not model.has_covariance and interval == "confidence":  # the default, which such a fit does not have
        interval = None
    parts = model.spec.parts if interval == "prediction" else ()  # random slopes widen that band
    names = (name for spec in (model.spec, *parts) for name in spec.data_columns)
    predictors = {name: read_predictor(model, rows, name) for name in dict.fromkeys(names)}
    in_terms = list(
        dict.fromkeys(name for variable in model.spec.variables.values() for name in variable.columns)
    )
    if not in_terms:
        raise LinmodError("plot_fit needs a model with a predictor to plot against")
    if x is None:
        x = next((name for name in in_terms if predictors[name].levels is None), in_terms[0])
    if (x := column_name(x, "x")) not in predictors:
        hint = suggestion(x, predictors) or f"; it has {listing(predictors)}"
        raise LinmodError(f"the model has no predictor {x!r}{hint}")
    across = predictors.pop(x)
    few = (p for p in predictors.values() if p.levels is not None and len(p.levels) <= _MAX_TRACES)
    groups = next(few, None)
    held = {p.name: p.typical() for p in predictors.values() if p is not groups}
    y, fitted = rows.active(rows.y), rows.active(rows.fitted)
    settings = [f"{name} = {predictors[name].describe(at)}" for name, at in held.items()]
    if isinstance(model, RandomEffects):
        settings.append("random effects of 0")
        fixed_part = model.parameters.centred_predictor(rows.table) - rows.centred + rows.predictor
        fitted = rows.active(model.family.evaluate("mean", fixed_part))
    partial = partial and (bool(held) or model.spec.offset_array)
    unit, traces = across.unit, []

    def along(places: Floats, fixed: dict[str, float]) -> dict[str, Any]:
        others = {name: predictors[name].values(np.full(len(places), at)) for name, at in fixed.items()}
        return {across.name: across.values(places), **others}

    for code in range(1 if groups is None or groups.levels is None else len(groups.levels)):
        members = np.isfinite(across.numbers) & (groups is None or groups.numbers == code)
        if not len(places := across.numbers[members]):
            continue
        grid = np.linspace(places.min(), places.max(), 200) if across.levels is None else np.unique(places)
        fixed = held if groups is None else {**held, groups.name: code}
        curve, band = _predict(model, rows, along(grid, fixed), interval, level)
        points, means = y[members], fitted[members]
        if partial:
            means = _predict(model, rows, along(places, fixed), None, level)[0]
            points = _moved(model.family, points, fitted[members], means)
        traces.append(
            Trace(
                name="" if groups is None else groups.describe(code),
                x=places * unit,
                y=points,
                grid=grid * unit,
                curve=curve,
                band=band,
                fitted=means if residuals else None,
            )
        )
    return draw_fit(
        traces,
        xlabel=x,
        ylabel=(model.spec.response or "y") + " (partial residuals)" * partial,
        title=textwrap.shorten(f"At {', '.join(settings)}", 70) if settings else "",
        legend_title="" if groups is None else groups.name,
        levels=None if across.levels is None else [level_label(value) for value in across.levels],
        dates=across.is_date,
        ax=ax,
    )
