"""Least squares on one set of rows or on every group, and the saved form of the result."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import pandas as pd

from linmod import _native
from linmod.design import Spec
from linmod.design.observations import Observations
from linmod.design.record import each, typed
from linmod.estimators.linear.model import LinearModel, Norms
from linmod.estimators.linear.summary import MAX_DF_LISTED
from linmod.grouped.estimates import GroupEstimates
from linmod.grouped.rows import GroupedRows
from linmod.grouped.vectorised import Vectorised, VectorisedModel
from linmod.model import layers
from linmod.model.abilities import Record
from linmod.model.parameters import Solution
from linmod.model.problems import Problem
from linmod.model.protocol import KINDS, Estimator
from linmod.saving import values
from linmod.saving.parameters import read_solution, write_solution

if TYPE_CHECKING:
    from linmod._native import Floats, GroupFits, Rows, Triangles


class LinearEstimator(Vectorised, Record):
    """Least squares has no settings."""

    name = "lm"
    scans_rows = True

    def for_design(self, spec: Spec) -> Estimator:
        if spec.parsed.sections or not spec.responses:
            return super().for_design(spec)
        layers.register("mlm")
        several: Any = KINDS["mlm"]
        return several(spec.responses)

    def fit(self, observations: Observations) -> LinearModel:
        solution, norms = _native.lm(*observations.engine("fitting"))
        return LinearModel(self, observations, Solution(**solution), Norms(**norms))

    def without_estimates(self, observations: Observations, nobs: int) -> LinearModel:
        solution = Solution.unknown(nobs, len(observations.spec.names))
        return LinearModel(self, observations, solution, Norms(math.nan, math.nan, math.nan))

    # All the groups at once.

    def fit_all(self, rows: GroupedRows) -> GroupFits:
        return rows.active.lm(rows.observations.engine("fitting")[0])

    def triangles(self, rows: GroupedRows, wanted: Rows) -> Triangles:
        return rows.active.lm_triangles(rows.frame.fitting_table(None), wanted)

    def totals(self, model: LinearModel) -> dict[str, float]:
        return model.norms._asdict()

    def measure_all(self, totals: dict[str, Floats], estimates: GroupEstimates) -> dict[str, Any]:
        return Norms(**totals).measure(estimates.nobs, estimates.rank, estimates.spec.intercept)

    def scales(self, totals: dict[str, Floats], estimates: GroupEstimates) -> Floats:
        return Norms(**totals).sigma(estimates.df_residual)

    def are_perfect(self, totals: dict[str, Floats]) -> Any:
        return totals["residual_norm"] == 0

    def all_problems(self, found: GroupFits, estimates: GroupEstimates) -> dict[int, list[Problem]]:
        constant = (found["totals"]["explained_norm"] == 0) & (not estimates.spec.has_offset)
        return estimates.degenerate(self.are_perfect(found["totals"]), constant)

    # Saving.

    def write(self, model: LinearModel) -> dict[str, Any]:
        return {
            **write_solution(model.parameters),
            **{name: values.write_number(value) for name, value in model.norms._asdict().items()},
            "effects": values.write_vector(model.parameters.centred_r[:-1, -1]),
            "residuals": _write_residuals(model),
        }

    def write_all(self, model: VectorisedModel, triangles: Triangles) -> tuple[dict[str, Any], Any]:
        quartiles, weighted = model.residual_quartiles()
        fields = {"effects": triangles["centred_r"][:, :-1, -1], "values": quartiles, "weighted": weighted}
        return model.stack.totals | fields, model.estimates.df_residual > MAX_DF_LISTED

    def read(self, record: dict[str, Any], observations: Observations, nobs: int) -> LinearModel:
        solution = read_solution(record, nobs, len(observations.spec.names))
        norms = Norms(**{name: values.read_number(record[name]) for name in Norms._fields})
        solution.centred_r[:-1, -1] = values.read_vector(record["effects"], len(solution.coef))
        solution.centred_r[-1, -1] = norms.residual_norm
        model = LinearModel(self, observations, solution, norms)
        if (shown := record["residuals"]) is not None:
            labels = None if shown["rows"] is None else list(map(str, each(shown["rows"], int)))
            model.saved_residuals = {
                "residuals": values.read_vector(shown["values"], 5 if labels is None else len(labels)),
                "residual_labels": labels,
                "weighted": typed(shown["weighted"], bool),
            }
        return model


def _write_residuals(model: LinearModel) -> dict[str, Any] | None:
    """What the summary shows of them. Labels are data, unless they are just the rows' numbers."""
    shown = model.residual_fields()
    if shown["residuals"] is None:
        return None
    rows = shown.get("residual_labels")
    if rows is not None and model.observations.in_memory:
        frame = model.observations.frame("saving")
        if frame.index.name is not None or not pd.api.types.is_integer_dtype(frame.index):
            rows = range(frame.n) if frame.rows is None else frame.rows
    return {
        "values": values.write_vector(shown["residuals"]),
        "rows": None if rows is None else list(map(int, rows)),
        "weighted": shown["weighted"],
    }
