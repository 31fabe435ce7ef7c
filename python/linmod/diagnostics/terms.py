"""Each term's part of the linear predictor, and the partial residuals about it."""

from __future__ import annotations

import copy
import operator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from linmod.data.arrays import library_of
from linmod.design import ModelFrame, Spec
from linmod.errors import LinmodError, check_option
from linmod.model import labelling, prediction, statistics
from linmod.model.abilities import LeastSquares, RandomEffects, SeveralFits, one_response_only
from linmod.model.parameters import outside
from linmod.model.protocol import Fitted, Model
from linmod.model.rows import label_rows

if TYPE_CHECKING:
    import pandas as pd

    from linmod._native import Floats, Rows, Table

_MANY_ROWS = 2000


def one_fit(model: Fitted, use: str) -> Model:
    """`model`, if it is one fit that has estimates."""
    if not isinstance(model, Model):
        raise LinmodError(f"{use} takes one fit; fits[key] is one group's")
    if model.spec.responses:
        raise one_response_only(model, use)
    if isinstance(model, SeveralFits):
        raise LinmodError(f"{use} takes one fit, and this holds several; fit[key] is one of them")
    if not model.parameters.is_known:
        raise LinmodError(f"{use} needs estimates, but {model.observations.why_absent}")
    return model


def has_working_residuals(model: Model) -> bool:
    """Whether its coefficients are those of its design's columns and no others."""
    return model.names == model.spec.names


def with_working_residuals(given: Fitted, use: str) -> Model:
    """`given`, if it is one such fit."""
    if not has_working_residuals(model := one_fit(given, use)):
        raise LinmodError(
            f"{use} needs each row's residual on the scale of the linear predictor, which a fit from "
            f"{model.estimator.name} does not have; plot_terms() and predict(type='terms') give the terms "
            "alone"
        )
    return model


def absorbs(model: Model) -> bool:
    """Whether it has effects that are neither columns nor random, so that its `rows` have swept columns."""
    return bool(model.spec.groupings) and not isinstance(model, RandomEffects)


def _under(frame: ModelFrame, part: int | None) -> ModelFrame:
    return frame if part is None else frame.part(part)


def _column_sums(centre: Floats, part: int | None, frame: ModelFrame, rows: Rows | None) -> Floats:
    n = len(table := _under(frame, part).table(rows))
    return table.group_sums(centre, np.ones(n), np.zeros(n, dtype=np.int64), 1)[0]


def _loadings(model: Model, prefix: str) -> Floats:
    """For each of a design's columns, a row that marks its coefficient; none for an absent intercept."""
    places: dict[str, list[int]] = {}  # two coefficients may share a name, as level 1 of x and x1 do
    for j, name in enumerate(model.names):
        places.setdefault(name, []).append(j)
    names = model.designs()[prefix].names
    loadings = np.zeros((len(names), len(model.names)))
    for row, name in zip(loadings, names, strict=True):
        if left := places.get(prefix + name):
            row[left.pop(0)] = 1
    return loadings


class Terms:
    """One linear predictor's terms, each less its unweighted mean over the rows if there is a constant.

    `prefix` is a key of the model's `designs`.
    """

    def __init__(self, model: Model, use: str, prefix: str = "") -> None:
        self.model, self.spec, parameters = model, (spec := model.designs()[prefix]), model.parameters
        self.part = None if spec is model.spec else model.spec.parts.index(spec)
        self.prefix, self.labels = prefix, tuple(prefix + term.label for term in spec.terms)
        self.members = np.equal.outer(np.array(spec.assign, dtype=int), np.arange(1, len(spec.terms) + 1))
        """Which columns belong to each term."""
        self.means, self.constant = np.zeros(len(spec.names)), float(parameters.level)
        """The means are those of the centred columns."""
        self.centre, self.loadings = parameters.centre, None
        if not has_working_residuals(model):
            self.centre, self.loadings = np.zeros(len(spec.names) + 1), _loadings(model, prefix)
        self.coef = self._by_column(parameters.centred_coef)

        def means(centre: Floats) -> Floats:
            if not model.observations.in_batches:
                model.observations.check_in_memory(use)
            return (
                model.observations.fold(partial(_column_sums, centre, self.part), operator.add) / model.nobs
            )

        if absorbs(model) and not spec.intercept:  # the effects take the intercept's place
            model.observations.check_in_memory(use)
            self.centre = np.append(means(np.zeros(len(self.centre))), 0.0)
            self.constant = float(self.centre[:-1] @ parameters.coef)
        elif spec.intercept:
            if isinstance(model, LeastSquares) and not (spec.weights or spec.weights_array):
                first = model.parameters.centred_r[0, :-1]  # the intercept's row holds the columns' sums
                self.means = first / first[0]
            else:
                self.means = means(self.centre)
            self.constant += float(self.means @ self.coef)

    @classmethod
    def of_each(cls, given: Fitted, use: str) -> list[Terms]:
        """Those of each of a model's linear predictors."""
        model = one_fit(given, use)
        return [cls(model, use, prefix) for prefix in model.designs()]

    def table(self, frame: ModelFrame, rows: Rows | None) -> Table:
        """These rows of its design."""
        return _under(frame, self.part).table(rows)

    def _by_column(self, values: Floats) -> Floats:
        """Values with a row for each parameter, as values with a row for each column."""
        return values if self.loadings is None else self.loadings @ values

    def _less_means(self, rows: Floats) -> Floats:
        """Weights of the centred columns, with the intercept's set to take the columns' means away."""
        if self.spec.intercept:
            rows[0] = -self.means[1:] @ rows[1:]
        return rows

    def values(self, table: Table) -> Floats:
        """A column for each term."""
        return table.multiply(self.centre, self._less_means(self.members * self.coef[:, None]))

    def undetermined(self, table: Table) -> Rows:
        """The rows whose terms the fit does not determine."""
        if not (null_space := self.model.parameters.null_space).size:
            return prediction.NO_ROWS
        if self.loadings is not None:  # thresholds may have the intercept's share
            null_space = self._less_means(self.loadings @ null_space)
        return np.flatnonzero(outside(table, null_space))

    def errors(self, table: Table, k: int) -> tuple[Floats, float | Floats]:
        """The standard errors of one term, with their degrees of freedom."""
        own, covariance = self.members[:, k], copy.copy(self.model.covariance())
        root = self._by_column(covariance.basis)[own]
        if covariance.half is None and not covariance.df_vary and len(table) > _MANY_ROWS:
            # Any root will do, so take the narrowest.
            root = np.asarray(np.linalg.qr(root.T, mode="r")).T
        covariance.basis = np.zeros((len(own), root.shape[1]))
        covariance.basis[own] = root
        self._less_means(covariance.basis)
        errors = covariance.row_errors(table, self.centre)
        if self._by_column(self.model.parameters.separated.astype(np.float64))[own].any():
            errors[:] = np.nan
        return errors, covariance.row_df(table, self.centre)

    def band(self, table: Table, k: int, level: float) -> tuple[Floats, Floats]:
        """Those errors, and half the width of the confidence intervals."""
        errors, df = self.errors(table, k)
        return errors, errors * statistics.critical_value(level, df)


def _without_offsets(spec: Spec) -> Spec:
    """An offset is no term, so new rows need not have one."""
    if not any(one.has_offset for one in (spec, *spec.parts)):
        return spec
    parts = tuple(map(_without_offsets, spec.parts))
    parsed = replace(spec.parsed, offsets=(), parts=tuple(part.parsed for part in parts))
    return replace(spec, parsed=parsed, parts=parts, offset_column=None, offset_array=False)


def predict_terms(
    given: Fitted, newdata: Any, interval: str | None, se: bool, level: float, unseen: str
) -> Any:
    """The frame of `predict(type="terms")`."""
    check_option("interval", interval, (None, "confidence"))
    each = Terms.of_each(given, "predict(type='terms')")
    model = each[0].model
    if newdata is None:
        frame = model.observations.frame("predict without newdata")
        if absorbs(model):  # it may have dropped rows
            frame = frame.on_rows(kept) if (kept := model.rows().frame.rows) is not None else frame
    else:
        rule, has_parts = "raise" if unseen == "mean" else unseen, any(own.part is not None for own in each)
        frame = _without_offsets(model.spec).encode(newdata, unseen=rule, groupings=has_parts)
    blocks, bands, undetermined = [], [], prediction.NO_ROWS
    for terms in each:
        table = terms.table(frame, frame.rows)
        blocks.append(terms.values(table))
        if len(rows := terms.undetermined(table)):
            blocks[-1][rows], undetermined = np.nan, np.union1d(undetermined, rows)
        for k in range(len(terms.labels) if se or interval else 0):
            bands.append(terms.band(table, k, level) if interval else terms.errors(table, k))
    if newdata is not None and len(undetermined):
        prediction.warn_undetermined(frame, undetermined)
    values = blocks[0] if len(each) == 1 else np.hstack(blocks)
    names = tuple(label for terms in each for label in terms.labels)
    if bands:
        more = {}
        if interval:
            half = np.array([half for _, half in bands]).T
            more = {"lower": values - half, "upper": values + half}
        if se:
            more["se"] = np.where(np.isnan(values), np.nan, np.array([errors for errors, _ in bands]).T)
        names += tuple(f"{prefix}_{name}" for prefix in more for name in names)
        values = np.concatenate([block.T for block in (values, *more.values())]).T
    if newdata is not None and library_of(newdata) == "polars":
        return labelling.for_polars(values, names)
    found = labelling.matrix(*label_rows(frame, values, frame.rows), names)
    constants = {terms.prefix[:-1]: terms.constant for terms in each}
    found.attrs["constant"] = constants.get("", constants) if len(each) == 1 else constants
    return found


def partial_residuals(given: Fitted) -> pd.DataFrame:
    """The frame of `residuals("partial")`."""
    model = with_working_residuals(given, use := "residuals('partial')")
    terms, rows = Terms(model, use), model.rows("residuals")
    values = terms.values(model.observations.frame("residuals").table(rows.frame.rows))
    values += rows.working_residuals[:, None]
    return labelling.matrix(*rows.label(values), terms.labels)
