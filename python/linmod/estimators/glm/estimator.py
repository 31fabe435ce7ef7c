"""Iteratively reweighted least squares on one set of rows or on every group, and its saved form."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linmod import _native, families
from linmod.data.text import listing
from linmod.design import Spec
from linmod.design.observations import Observations
from linmod.design.record import require, typed
from linmod.errors import LinmodError, check_option, described
from linmod.estimators.glm.model import GlmModel
from linmod.estimators.glm.outcome import STATUSES, Outcome, takes_firth
from linmod.families import Family, GlmOptions
from linmod.grouped.estimates import GroupEstimates
from linmod.grouped.rows import GroupedRows
from linmod.grouped.vectorised import Vectorised, VectorisedModel
from linmod.model.abilities import Record
from linmod.model.parameters import Solution
from linmod.model.problems import Problem
from linmod.saving import values
from linmod.saving.parameters import read_solution, write_solution

if TYPE_CHECKING:
    from linmod._native import Floats, GroupFits, Rows, Triangles

MAX_ITER = 200
_TOTALS = ("deviance", "null_deviance", "pearson", "loglik")


class GlmEstimator(Vectorised, Record):
    """How a GLM is to be fitted."""

    name = "glm"
    scans_rows = True
    options = ("family", "link", "start", "firth", "max_iter")
    residual_type = "deviance"

    def __init__(
        self, family: Family, firth: bool = False, max_iter: int = MAX_ITER, start: Any = None
    ) -> None:
        if firth is not False:
            check_option("firth", firth, (False, True, np.False_, np.True_))
            if firth and not takes_firth(family):
                raise LinmodError(
                    "firth=True needs the binomial family with a logit, probit, cloglog or cauchit link, or "
                    "the poisson family with a log or sqrt link"
                )
        if max_iter is not MAX_ITER and not (
            isinstance(max_iter, numbers.Integral) and 1 <= max_iter <= 10**6
        ):
            raise LinmodError(
                f"max_iter={described(max_iter)} is not valid; give a whole number from 1 to a million"
            )
        self.family, self.firth, self.max_iter, self.start = family, bool(firth), int(max_iter), start

    def changed(self, **options: Any) -> GlmEstimator:
        family = families.resolve(options.get("family", self.family), options.get("link"))
        firth, max_iter = options.get("firth", self.firth), options.get("max_iter", self.max_iter)
        return GlmEstimator(family, firth, max_iter, options.get("start"))

    def at_maximum(self, family: Family) -> GlmEstimator:
        """The estimator for likelihood ratios: without Firth's adjustment, and with steps to spare."""
        return GlmEstimator(family, False, max(self.max_iter, MAX_ITER))

    @property
    def arguments(self) -> list[str]:
        return [f"family = {self.family!r}", *["firth = True"] * self.firth]

    @property
    def kind(self) -> str:
        return repr(self.family)

    def _for_engine(self, spec: Spec) -> GlmOptions:
        start = None if self.start is None else _read_start(spec, self.start)
        return self.family.engine_options(self.firth, start, self.max_iter)

    def fit(self, observations: Observations) -> GlmModel:
        table, remote = observations.engine("fitting")
        try:
            solution, outcome = _native.glm(table, self._for_engine(observations.spec), remote)
        except _native.ResponseError as error:
            raise observations.response_error(self.family, error) from None
        return GlmModel(self, observations, Solution(**solution), Outcome(**outcome))

    def without_estimates(self, observations: Observations, nobs: int) -> GlmModel:
        unknown = dict.fromkeys((*_TOTALS, "theta", "theta_se"), math.nan)
        outcome = Outcome(**unknown, fractional=False, iterations=0, status="not converged")
        return GlmModel(self, observations, Solution.unknown(nobs, len(observations.spec.names)), outcome)

    def profiles(self, method: str | None, robust: bool) -> bool:
        """Intervals are by the profile likelihood wherever that applies."""
        check_option("method", method, (None, "profile", "wald"))
        if method == "profile" and (robust or self.firth):
            raise LinmodError(
                f"{'a robust covariance' if robust else 'a Firth fit'} has only method='wald' intervals"
            )
        return not (robust or self.firth or method == "wald")

    def interval_df(self, df: float | Floats, robust: bool) -> float | Floats:
        """Classical Wald intervals use z, as R's do."""
        return df if robust else math.inf

    def robust_df(self, df: float | Floats) -> float:
        return math.inf

    # All the groups at once.

    def fit_all(self, rows: GroupedRows) -> GroupFits:
        try:
            return rows.active.glm(rows.observations.engine("fitting")[0], self._for_engine(rows.frame.spec))
        except _native.ResponseError as error:
            raise rows.observations.response_error(self.family, error) from None

    def triangles(self, rows: GroupedRows, wanted: Rows) -> Triangles:
        return rows.active.glm_triangles(
            rows.frame.fitting_table(None), wanted, self._for_engine(rows.frame.spec)
        )

    def totals(self, model: GlmModel) -> dict[str, float]:
        return {name: value for name, value in vars(model.outcome).items() if name != "status"}

    def measure_all(self, totals: dict[str, Any], estimates: GroupEstimates) -> dict[str, Any]:
        converged = np.ones(len(estimates), dtype=bool)
        converged[estimates.failed] = False
        sizes = estimates.nobs, estimates.rank, estimates.spec.intercept
        return Outcome(**totals).measure(self.family, *sizes, converged)

    def scales(self, totals: dict[str, Any], estimates: GroupEstimates) -> Floats:
        return np.sqrt(Outcome(**totals).dispersion(self.family, estimates.df_residual))

    def are_perfect(self, totals: dict[str, Floats]) -> Any:
        return totals["deviance"] == 0

    def all_problems(self, found: GroupFits, estimates: GroupEstimates) -> dict[int, list[Problem]]:
        totals: dict[str, Any] = found["totals"]
        every, spec, none = Outcome(**totals), estimates.spec, np.empty((0, 0))
        perfect = every.leaves_no_variance(self.family, estimates.df_residual)
        listed = estimates.degenerate(perfect, (every.null_deviance == 0) & (not spec.has_offset))
        suspect = (every.fractional == 1) | (every.loglik == -np.inf)
        suspect |= np.isnan(every.theta_se) & self.family.estimates_theta
        for group in {*found["statuses"], *estimates.divergent, *np.flatnonzero(suspect).tolist()}:
            own = {name: column[group] for name, column in totals.items()}
            outcome = Outcome(**own, status=found["statuses"].get(group, "converged"))
            if iteration := outcome.problems(spec, self.family, estimates.divergent.get(group, none)):
                listed[group] = iteration + listed.get(group, [])
        return listed

    # Saving.

    def settings(self) -> dict[str, Any]:
        return {**values.write_family(self.family), "firth": self.firth, "max_iter": self.max_iter}

    @classmethod
    def from_settings(cls, settings: dict[str, Any]) -> GlmEstimator:
        firth, max_iter = typed(settings["firth"], bool), values.read_count(settings["max_iter"])
        return cls(values.read_family(settings), firth, max_iter)

    def write(self, model: GlmModel) -> dict[str, Any]:
        outcome = model.outcome
        theta = np.array([outcome.theta, outcome.theta_se])
        return {
            **write_solution(model.parameters),
            **{name: values.write_number(getattr(outcome, name)) for name in _TOTALS},
            "fractional": bool(outcome.fractional),
            "iterations": int(outcome.iterations),
            "status": outcome.status,
            "theta": values.write_vector(theta) if model.nuisance else None,
        }

    def write_all(self, model: VectorisedModel, triangles: Triangles) -> tuple[dict[str, Any], Any]:
        totals = model.stack.totals
        fields: dict[str, Any] = {name: totals[name] for name in _TOTALS if np.isfinite(totals[name]).any()}
        fields["fractional"] = totals["fractional"] == 1
        fields["iterations"] = np.nan_to_num(totals["iterations"]).astype(np.int64)
        if self.family.estimates_theta:
            fields["theta"] = np.column_stack([totals["theta"], totals["theta_se"]])
        # A total that no group has, such as a quasi family's likelihood, must be NaN throughout.
        return fields, all(name in fields or np.isnan(totals[name]).all() for name in _TOTALS)

    def read(self, record: dict[str, Any], observations: Observations, nobs: int) -> GlmModel:
        require(record["status"] in STATUSES, "the status is unknown")
        theta = [math.nan] * 2 if record["theta"] is None else values.read_vector(record["theta"], 2).tolist()
        outcome = Outcome(
            **{name: values.read_number(record[name]) for name in _TOTALS},
            fractional=typed(record["fractional"], bool),
            iterations=values.read_count(record["iterations"]),
            theta=theta[0],
            theta_se=theta[1],
            status=record["status"],
        )
        return GlmModel(
            self, observations, read_solution(record, nobs, len(observations.spec.names)), outcome
        )


def _read_start(spec: Spec, start: Any) -> list[float]:
    """Starting values in the coefficients' order, or by their names; NaN, as for an aliased one, is 0."""
    if isinstance(start, Mapping) or (isinstance(start, pd.Series) and start.index.inferred_type == "string"):
        if unknown := [name for name in start.keys() if name not in spec.names]:  # noqa: SIM118
            raise LinmodError(f"start names {listing(unknown)}; the coefficients are {listing(spec.names)}")
        start = [start.get(name, 0.0) for name in spec.names]
    given = np.asarray(start)
    if given.shape != (len(spec.names),) or given.dtype.kind not in "iuf" or np.isinf(given).any():
        raise LinmodError(f"start needs {len(spec.names)} finite numbers, for {listing(spec.names)}")
    return np.nan_to_num(given).tolist()
