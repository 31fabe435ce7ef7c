"""Each term's part of the linear predictor, and the partial residuals about it."""

from __future__ import annotations

import copy
import operator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from linmod.data.arrays import library_of
from linmod.design import ModelFrame
from linmod.errors import LinmodError, check_option
from linmod.model import labelling, prediction, statistics
from linmod.model.abilities import LeastSquares, RandomEffects, SeveralFits
from linmod.model.parameters import outside
from linmod.model.protocol import Fitted, Model
from linmod.model.rows import label_rows

if TYPE_CHECKING:
    import pandas as pd

    from linmod._native import Floats, Rows, Table

_MANY_ROWS = 2000


def with_one_predictor(model: Fitted, use: str) -> Model:
    """`model`, if its coefficients are those of its design's columns and no others."""
    if not isinstance(model, Model):
        raise LinmodError(f"{use} takes one fit; fits[key] is one group's")
    if isinstance(model, SeveralFits):
        raise LinmodError(f"{use} takes one fit, and this holds several; fit[key] is one of them")
    if not model.parameters.is_known:
        raise LinmodError(f"{use} needs estimates, but {model.observations.why_absent}")
    if model.names != model.spec.names:
        raise LinmodError(
            f"{use} needs a model that has one linear predictor, and a fit from "
            f"{model.estimator.name} does not"
        )
    return model


def absorbs(model: Model) -> bool:
    """Whether it has effects that are neither columns nor random, so that its `rows` have swept columns."""
    return bool(model.spec.groupings) and not isinstance(model, RandomEffects)


class _ColumnSums:
    """Those of a batch's centred columns. It is a class so that it pickles."""

    def __init__(self, centre: Floats) -> None:
        self.centre = centre

    def __call__(self, frame: ModelFrame, rows: Rows | None) -> Floats:
        n = len(table := frame.table(rows))
        return table.group_sums(self.centre, np.ones(n), np.zeros(n, dtype=np.int64), 1)[0]


class Terms:
    """A model's terms, each less its unweighted mean over the rows that count if there is a constant."""

    def __init__(self, given: Fitted, use: str) -> None:
        self.model = model = with_one_predictor(given, use)
        spec, parameters = model.spec, model.parameters
        self.labels = tuple(term.label for term in spec.terms)
        self.members = np.equal.outer(np.array(spec.assign, dtype=int), np.arange(1, len(spec.terms) + 1))
        """Which columns belong to each term."""
        self.means, self.constant = np.zeros(len(spec.names)), float(parameters.level)
        """The means are those of the centred columns."""
        self.centre = parameters.centre
        if absorbs(model) and not spec.intercept:  # the effects take the intercept's place
            model.observations.check_in_memory(use)
            sums = model.observations.fold(_ColumnSums(np.zeros(len(self.centre))), operator.add)
            self.centre = np.append(sums / model.nobs, 0.0)
            self.constant = float(self.centre[:-1] @ parameters.coef)
        elif spec.intercept:
            if isinstance(model, LeastSquares) and not (spec.weights or spec.weights_array):
                first = model.parameters.centred_r[0, :-1]  # the intercept's row holds the columns' sums
                self.means = first / first[0]
            else:
                if not model.observations.in_batches:
                    model.observations.check_in_memory(use)
                self.means = (
                    model.observations.fold(_ColumnSums(parameters.centre), operator.add) / model.nobs
                )
            self.constant += float(self.means @ parameters.centred_coef)

    def _by_columns(self, rows: Floats) -> Floats:
        """Weights of the centred columns, with the intercept's set to take the columns' means away."""
        if self.model.spec.intercept:
            rows[0] = -self.means @ rows
        return rows

    def values(self, table: Table) -> Floats:
        """A column for each term."""
        parameters = self.model.parameters
        weights = self._by_columns(self.members * parameters.centred_coef[:, None])
        return table.multiply(self.centre, weights)

    def errors(self, table: Table, k: int) -> tuple[Floats, float | Floats]:
        """The standard errors of one term, with their degrees of freedom."""
        parameters, own = self.model.parameters, self.members[:, k]
        covariance = copy.copy(self.model.covariance())
        root = covariance.basis[own]
        if covariance.half is None and not covariance.df_vary and len(table) > _MANY_ROWS:
            # Any root will do, so take the narrowest.
            root = np.asarray(np.linalg.qr(root.T, mode="r")).T
        covariance.basis = np.zeros((len(own), root.shape[1]))
        covariance.basis[own] = root
        self._by_columns(covariance.basis)
        errors = covariance.row_errors(table, self.centre)
        if parameters.separated[own].any():
            errors[:] = np.nan
        return errors, covariance.row_df(table, self.centre)

    def band(self, table: Table, k: int, level: float) -> tuple[Floats, Floats]:
        """Those errors, and half the width of the confidence intervals."""
        errors, df = self.errors(table, k)
        return errors, errors * statistics.critical_value(level, df)


def predict_terms(
    given: Fitted, newdata: Any, interval: str | None, se: bool, level: float, unseen: str
) -> Any:
    """The frame of `predict(type="terms")`."""
    check_option("interval", interval, (None, "confidence"))
    terms = Terms(given, "predict(type='terms')")
    model, null_space = terms.model, terms.model.parameters.null_space
    if newdata is None:
        frame = model.observations.frame("predict without newdata")
        if absorbs(model):  # it may have dropped rows
            frame = frame.on_rows(kept) if (kept := model.rows().frame.rows) is not None else frame
    else:
        if (spec := model.spec).has_offset:  # an offset is no term, so new rows need not have one
            parsed = replace(spec.parsed, offsets=())
            spec = replace(spec, parsed=parsed, offset_column=None, offset_array=False)
        frame = spec.encode(newdata, unseen="raise" if unseen == "mean" else unseen, groupings=False)
    table, names = frame.table(), terms.labels
    values = terms.values(table)
    if null_space.size and len(rows := np.flatnonzero(outside(table, null_space))):
        values[rows] = np.nan
        if newdata is not None:
            prediction.warn_undetermined(frame, rows)
    if (se or interval) and names:
        bands = [
            terms.band(table, k, level) if interval else terms.errors(table, k) for k in range(len(names))
        ]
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
    found.attrs["constant"] = terms.constant
    return found


def partial_residuals(given: Fitted) -> pd.DataFrame:
    """The frame of `residuals("partial")`."""
    terms = Terms(given, "residuals('partial')")
    rows = terms.model.rows("residuals")
    values = terms.values(terms.model.observations.frame("residuals").table(rows.frame.rows))
    values += rows.working_residuals[:, None]
    return labelling.matrix(*rows.label(values), terms.labels)
