"""The regression of one quantile, with the local sandwich errors of Hendricks and Koenker (1992)."""

from __future__ import annotations

import copy
import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np

from linmod import _native
from linmod.design.observations import Observations, take
from linmod.design.record import typed
from linmod.errors import ConvergenceWarning, LinmodError, LinmodWarning, described
from linmod.estimators.robust.model import RobustModel, table_of, weights_of
from linmod.estimators.robust.summary import RqSummary
from linmod.model import problems, statistics
from linmod.model.abilities import Record
from linmod.model.covariance import Covariance
from linmod.model.parameters import Solution
from linmod.model.prediction import PLAIN, Predictions, Target
from linmod.model.problems import Problem
from linmod.model.protocol import Model, Request
from linmod.model.rows import FittedRows
from linmod.saving import values
from linmod.saving.parameters import read_solution, write_solution

if TYPE_CHECKING:
    from linmod._native import Floats, Rows

_NORMAL = NormalDist()
_Z = _NORMAL.inv_cdf(0.975)
# Nearer to 0 or 1, the loss's slope on one side is lost in the rounding of the other's.
_LEAST_TAU = 1e-6


def check_tau(tau: Any) -> float:
    """One quantile's level, if it is valid."""
    if isinstance(tau, bool) or not (
        isinstance(tau, numbers.Real) and _LEAST_TAU <= float(tau) <= 1 - _LEAST_TAU
    ):
        raise LinmodError(
            f"tau={described(tau)} is not valid; give a number from 0.000001 to 0.999999, such as 0.5 for "
            "the median, or a list of those"
        )
    return float(tau)


def is_list(tau: Any) -> bool:
    """Whether it stands for several quantiles, even if it holds one."""
    return isinstance(tau, list | tuple) or len(getattr(tau, "shape", ())) > 0


def bandwidth(tau: float, n: int) -> float:
    """Hall and Sheather's (1988), halved until `tau` plus or minus it is still a quantile."""
    z = _NORMAL.inv_cdf(tau)
    width = (1.5 * (_Z * _NORMAL.pdf(z)) ** 2 / (2 * z * z + 1) / max(n, 1)) ** (1 / 3)
    while width >= min(tau, 1 - tau):
        width /= 2
    return width


@dataclass(eq=False, kw_only=True)
class Outcome:
    """What a fit finds besides the coefficients."""

    objective: float
    unique: bool
    converged: bool
    log_weights: float
    sparsity: float = math.nan
    """The mean reciprocal of the rows' densities at the quantile; NaN if they were not estimated."""
    half: Floats | None = None
    """The `half` of the classical covariance, whose scale is the sparsity times `sqrt(tau * (1 - tau))`."""
    crossed: int = 0
    """In how many rows the neighbouring quantiles meet or cross."""
    pooled: bool = False
    """Whether those rows took the others' density, since some coefficient rests on them."""


class QuantileEstimator(Record):
    """The quantile to fit. Without `errors`, the two neighbouring fits that those need are left out."""

    name = "rq"
    options = ("tau",)

    def __init__(self, tau: float = 0.5, errors: bool = True) -> None:
        self.tau, self.errors = check_tau(tau), errors

    def changed(self, **options: Any) -> QuantileEstimator:
        if is_list(tau := options.get("tau", self.tau)):
            raise LinmodError("update keeps a fit to one quantile; call rq for a list of tau")
        return QuantileEstimator(tau, self.errors)

    @property
    def arguments(self) -> list[str]:
        return [f"tau = {self.tau:.15g}"]

    @property
    def kind(self) -> str:
        return f"rq with {self.arguments[0]}"

    def fit(self, observations: Observations) -> QuantileModel:
        table = table_of(observations, self.name)
        fields, found = _native.rq(table, self.tau, bandwidth(self.tau, len(table)) if self.errors else None)
        solution, weights = Solution(**fields), weights_of(observations)
        exact, root, meat, bread = found.pop("exact"), found.pop("bread", None), found.pop("meat", None), None
        if root is not None:
            # With the density-weighted products H, the covariance is tau (1 - tau) H^-1 (X' W^2 X) H^-1.
            turned = solution.centred_r[:-1, :-1] @ root
            bread = turned @ turned.T
            half = bread if meat is None else bread @ (solution.centred_root.T @ meat[:-1, :-1])
            found["half"] = half if weights is None else half * math.sqrt(weights.mean())
        log_weights = 0.0 if weights is None else float(np.log(weights).sum())
        model = QuantileModel(self, observations, solution, Outcome(**found, log_weights=log_weights))
        model.exact, model.unit_bread = exact, bread
        return model

    # Saving.

    def settings(self) -> dict[str, Any]:
        return {"tau": self.tau}

    def write(self, model: QuantileModel) -> dict[str, Any]:
        outcome = model.outcome
        return {
            **write_solution(model.parameters),
            **vars(outcome),
            **{name: values.write_number(getattr(outcome, name)) for name in _NUMBERS},
            "half": None if outcome.half is None else values.write_columns(outcome.half),
        }

    def read(self, record: dict[str, Any], observations: Observations, nobs: int) -> QuantileModel:
        p = len(observations.spec.names)
        fields: dict[str, Any] = {name: values.read_number(record[name]) for name in _NUMBERS}
        fields |= {name: typed(record[name], bool) for name in ("unique", "converged", "pooled")}
        half = None if record["half"] is None else values.read_matrix(record["half"], p)
        outcome = Outcome(**fields, half=half, crossed=values.read_count(record["crossed"]))
        values.check_sizes(outcome.objective)
        return QuantileModel(self, observations, read_solution(record, nobs, p), outcome)


_NUMBERS = ("objective", "log_weights", "sparsity")


class QuantileModel(RobustModel):
    """Its likelihood is that of asymmetric Laplace errors, of which the fit is the maximum."""

    estimator: QuantileEstimator
    # The fit goes through some rows, so a few clusters' own scores understate their spread.
    cluster_type = "HC3"
    exact: Rows
    """Among the rows of positive weight, those that the fit passes through."""
    unit_bread: Floats | None = None
    """The inverse of the sum of `w * density * sparsity * z z'`."""

    def __init__(
        self, estimator: QuantileEstimator, observations: Observations, solution: Solution, outcome: Outcome
    ) -> None:
        super().__init__(estimator, observations, solution)
        self.outcome, self.converged, self.tau = outcome, outcome.converged, estimator.tau

    @property
    def is_perfect(self) -> bool:
        return self.outcome.objective == 0

    def classical_covariance(self) -> Covariance:
        scale = self.outcome.sparsity * math.sqrt(self.tau * (1 - self.tau))
        if self.is_perfect and self.df_residual:
            scale = 0.0
        return Covariance(self.parameters.centred_root, scale, self.test_df, half=self.outcome.half)

    def measure(self) -> dict[str, Any]:
        outcome, n, loglik = self.outcome, self.nobs, math.nan
        if outcome.objective:
            loglik = n * (math.log(self.tau * (1 - self.tau) * n) - 1 - math.log(outcome.objective))
        return {
            "tau": self.tau,
            "objective": outcome.objective,
            **statistics.criteria(loglik + outcome.log_weights, self.rank, n),
            "df_residual": self.df_residual,
            "nobs": n,
            "unique": outcome.unique,
        }

    def table_rows(self) -> dict[str, float | int | bool | str]:
        return {"Quantile": f"{self.tau:.15g}"}

    def problems(self) -> list[Problem]:
        outcome = self.outcome
        found = problems.degenerate(self.spec, self.parameters.null_space, self.nobs, self.is_perfect, False)
        if not outcome.converged:
            message = "rounding kept the minimum from being proved, so the estimates may not be exact"
            found.append(Problem(ConvergenceWarning, message, noted=True))
        if not outcome.unique:
            message = f"the solution at tau = {self.tau:g} is not unique: other coefficients fit as well"
            found.append(Problem(LinmodWarning, message, noted=True))
        tied = f"the quantiles on either side of tau = {self.tau:g} are the same"
        if outcome.pooled:
            message = f"{tied} in all the rows that determine some coefficient, so its error is only a guess"
            advice = (
                "Those rows were given the others' density. Heavy ties, a rare level or an outlier in a "
                "predictor cause this."
            )
            found.append(Problem(LinmodWarning, message, advice, noted=True))
        elif outcome.half is None and self.estimator.errors and self.rank and not self.is_perfect:
            message = f"{tied}, as with heavy ties or few rows, so the nid errors are NaN"
            found.append(
                Problem(LinmodWarning, message, "with_vcov('bootstrap') needs no density.", noted=True)
            )
        return found

    def nested(self, observations: Observations) -> QuantileModel:
        return QuantileEstimator(self.tau, errors=False).fit(observations)

    def own_anova(self, others: Sequence[Model]) -> Any:
        fits = [one for one in others if isinstance(one, QuantileModel)]
        if len(fits) < len(others) or all(one.tau == self.tau for one in fits):
            return None
        from linmod.estimators.robust.equal_slopes import equal_slopes

        return equal_slopes([self, *fits])

    def predictions(self, newdata: Any, target: Target = PLAIN) -> Predictions:
        if target.new_response:
            raise LinmodError(
                "one quantile gives no prediction interval; predict from rq with tau=[0.025, 0.975] for one, "
                "or use interval='confidence' for the quantile itself"
            )
        return super().predictions(newdata, target)

    # Sandwiches.

    def _unit(self, rows: FittedRows) -> float:
        """The mean loss, which gives the scores the response's units."""
        return self.outcome.objective / float(rows.working_weights.sum())

    def scores_of(self, rows: FittedRows) -> Floats:
        scores = rows.weighted(np.where(rows.response_residuals < 0, self.tau - 1, self.tau))
        # The loss has no slope at a residual of 0. Those rows take the least scores that solve the equations.
        solution = self.parameters
        exact = self.exact if rows.weights is None else np.flatnonzero(rows.weights > 0)[self.exact]
        scores[exact] = 0
        table, weights = rows.frame.table(rows.positions), rows.working_weights[exact]
        codes = np.zeros(self.nobs, np.int64)
        total = table.group_sums(solution.centre, rows.active(scores), codes, 1)[0] @ solution.centred_root
        places = take(np.arange(rows.frame.n), rows.frame.rows)[exact]
        z = rows.frame.table(places).multiply(solution.centre, solution.centred_root)
        root = np.sqrt(weights)
        scores[exact] = root * np.linalg.lstsq((z * root[:, None]).T, -total, rcond=None)[0]
        return scores * self._unit(rows)

    def bread(self) -> Floats | None:
        if self.unit_bread is None:
            return None
        return self.unit_bread * (self.outcome.sparsity / self._unit(self.rows("a robust covariance")))

    def robust_covariance(self, request: Request) -> Covariance:
        if request.type == "bootstrap" and self.estimator.errors:  # a resample's own errors are not wanted
            plain = copy.copy(self)
            plain.estimator = QuantileEstimator(self.tau, errors=False)
            return plain.robust_covariance(request)
        return super().robust_covariance(request)

    def summary(self, covariance: Covariance) -> RqSummary:
        fields, crossed = self.summary_fields(covariance), self.outcome.crossed
        if crossed and not (self.outcome.pooled or covariance.label.startswith("bootstrap")):
            fields["notes"].append(
                f"The neighbouring quantiles meet or cross in {crossed:,} row{'s' * (crossed > 1)}, where "
                "the errors take the density as 0."
            )
        return RqSummary(**fields, tau=self.tau)
