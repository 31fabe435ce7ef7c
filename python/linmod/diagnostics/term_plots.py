"""The numbers behind the plots of one term or coefficient at a time."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from linmod.data.text import listing, suggestion
from linmod.design.observations import take
from linmod.diagnostics.plots import check_label_count, read_predictor
from linmod.diagnostics.terms import Terms, has_working_residuals, with_working_residuals
from linmod.errors import LinmodError, check_level, check_option, described
from linmod.inference.side_by_side.coefficients import texts
from linmod.model.abilities import Factored, require
from linmod.model.protocol import Model
from linmod.model.rows import FittedRows
from linmod.plot.panels import MAX_PANELS, Panel, draw_panels

if TYPE_CHECKING:
    from collections.abc import Sequence

    from matplotlib.figure import Figure

    from linmod._native import Floats, Rows

_CORNERS = 200


def _chosen(wanted: Any, names: Sequence[Sequence[str]], what: str) -> list[int]:
    """The places of the panels that go by the `wanted` names; by default all. Each has its own name first."""
    found = list(range(len(names))) if wanted is None else []
    for name in () if wanted is None else texts(wanted, "terms"):
        exact = [k for k, own in enumerate(names) if name == own[0]]
        if not (places := exact or [k for k, own in enumerate(names) if name in own]):
            known = [own[0] for own in names]
            hint = suggestion(name, known) or f"; it has {listing(known) or 'none'}"
            raise LinmodError(f"the model has no {what} {described(name)} to draw{hint}")
        found += (k for k in places if k not in found)
    if not found:
        raise LinmodError(f"there is no {what} to draw, besides any intercept")
    if len(found) > MAX_PANELS:
        raise LinmodError(
            f"there are {len(found):,} {what}s, and a figure holds {MAX_PANELS}; choose some with terms="
        )
    return found


def _corners(x: Floats, cells: int) -> Rows:
    """In order of x, a row from each of `cells` equal steps that has any, and the two ends."""
    low, high = int(np.nanargmin(x)), int(np.nanargmax(x))
    known = np.flatnonzero(np.isfinite(x))
    chosen = np.full(cells + 1, low)
    chosen[np.rint((x[known] - x[low]) / (x[high] - x[low] or 1.0) * cells).astype(np.intp)] = known
    rows = np.append(chosen, [low, high])
    return rows[np.unique(x[rows], return_index=True)[1]]


def _axis(terms: Terms, rows: FittedRows, k: int, values: Floats) -> dict[str, Any]:
    """What a term is drawn against: its levels, or the one column that it is made from, or else itself."""
    model, spec, term = terms.model, terms.spec, terms.spec.terms[k]
    variables = [spec.variables[label] for label in term.variables]
    if len(variables) == 1:
        (variable,) = variables
        own = take(rows.frame.arrays[variable.label][0], rows.positions).astype(np.float64, copy=False)
        if variable.levels:
            return {"x": own, "xlabel": term.label, "levels": variable.levels}
        if len(variable.columns) == 1 and variable.label not in spec.numeric_columns:
            across = read_predictor(model, rows, variable.columns[0], as_factor=False)
            if across.levels is None:
                return {"x": across.numbers * across.unit, "xlabel": across.name, "dates": across.is_date}
        if variable.width == 1:
            return {"x": own, "xlabel": term.label}
    return {"x": values, "xlabel": f"Fitted {term.label}"}


def plot_terms(
    given: Model, wanted: Any, *, residuals: bool, smooth: bool, interval: str | None, level: float, ax: Any
) -> Figure:
    """The figure of `Fit.plot_terms`."""
    check_option("interval", interval, ("confidence", None))
    check_level(level)
    each, rows = Terms.of_each(given, "plot_terms"), given.rows("plot_terms")
    places, positions = [(terms, k) for terms in each for k in range(len(terms.labels))], rows.positions
    names = []
    for terms, k in places:
        first, *others = (term := terms.spec.terms[k]).variables
        names.append((terms.labels[k], term.label, *(() if others else terms.spec.variables[first].columns)))
    chosen = [places[place] for place in _chosen(wanted, names, "term")]
    frame = given.observations.frame("plot_terms")  # that of `rows` may have swept or instrumented columns
    values = {terms: terms.values(terms.table(frame, positions)) for terms in dict(chosen)}
    working = rows.active(rows.working_residuals) if residuals and has_working_residuals(given) else None
    panels = []
    for terms, k in chosen:
        spec, own, band = terms.spec, values[terms][:, k], None
        term, axis = spec.terms[k], _axis(terms, rows, k, own)
        corners = _corners(axis["x"], len(axis["levels"]) - 1 if "levels" in axis else _CORNERS)
        # Rows that share a value of an interaction do not share an error.
        if interval is not None and given.has_covariance and axis["x"] is not own:
            table = terms.table(frame, corners if positions is None else positions[corners])
            half = terms.band(table, k, level)[1]
            band = own[corners] - half, own[corners] + half
        within = [other.label for other in spec.terms if set(term.variables) < set(other.variables)]
        panels.append(
            Panel(
                **axis,
                y=None if working is None else own + working,
                ylabel=f"Partial for {terms.labels[k]}",
                grid=axis["x"][corners],
                curve=own[corners],
                band=band,
                title=f"without {', '.join(within)}" if within else "",
            )
        )
    # Robust steps would discard the rarer outcome of a binary or count response as outliers.
    return draw_panels(panels, smoothing=3 * given.family.is_normal if smooth else None, ax=ax)


def plot_added(given: Model, wanted: Any, *, labels: int, ax: Any) -> Figure:
    """The figure of `Fit.plot_added`.

    With C the inverse of X'WX, column j less its regression on the others is X C[:, j] / C[j, j]. The
    response's residual is that times the coefficient, plus the fit's own residual. So nothing is refitted.
    """
    model = require(with_working_residuals(given, "plot_added"), Factored, "plot_added")
    check_label_count(labels)
    spec, solution, rows = model.spec, model.parameters, model.rows("plot_added")
    usable = [j for j in np.flatnonzero(~solution.without_error).tolist() if spec.assign[j]]
    names = [(spec.names[j], spec.terms[spec.assign[j] - 1].label) for j in usable]
    columns = [usable[k] for k in _chosen(wanted, names, "coefficient")]
    errors = solution.unit_se[columns]
    directions = solution.centred_root @ (solution.root[columns].T / errors) / errors
    added = rows.frame.table(rows.positions).multiply(solution.centre, directions)
    residuals, response = rows.active(rows.working_residuals), spec.response or "y"
    if not model.family.is_normal:  # a working residual is wild where its weight is small
        root = np.sqrt(rows.active(rows.working_weights))
        added, residuals = added * root[:, None], np.where(root > 0, residuals, 0) * root
    panels = []
    for j, x in zip(columns, added.T, strict=True):
        ends = np.array([x.min(), x.max()])
        panels.append(
            Panel(
                x=x,
                y=residuals + solution.coef[j] * x,
                xlabel=f"{spec.names[j]} | others",
                ylabel=f"{response} | others",
                grid=ends,
                curve=solution.coef[j] * ends,
                sizes=np.abs(x / np.ptp(ends) * residuals) if labels else None,
            )
        )
    return draw_panels(panels, names=take(rows.frame.index, rows.positions), named=labels, ax=ax)
