"""M-estimates of a linear model, with the scale and the errors of Huber (1981)."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from linmod import _native
from linmod.design.observations import Observations, take
from linmod.design.record import typed
from linmod.errors import ConvergenceWarning, LinmodError, LinmodWarning, check_option, described
from linmod.estimators.robust.model import RobustModel, ScoredRows, table_of, weights_of
from linmod.estimators.robust.summary import RlmSummary
from linmod.model import problems, statistics
from linmod.model.abilities import Record
from linmod.model.covariance import Covariance, lengths
from linmod.model.parameters import Solution
from linmod.model.problems import Problem
from linmod.model.rows import FittedRows
from linmod.saving import values
from linmod.saving.parameters import read_solution, write_solution

if TYPE_CHECKING:
    from linmod._native import Floats

MAX_ITER = 1000
# The constants that make each estimate 95% as efficient as least squares under normal errors.
TUNING = {"huber": 1.345, "bisquare": 4.685}
# The median size of a normal error of unit variance, rounded as in MASS.
QUARTILE = 0.6745
_BLOCK_VALUES = 1 << 18


class Psi(NamedTuple):
    """The derivative of a loss, as a function of a residual `u` in units of the scale."""

    name: str
    k: float

    @np.errstate(all="ignore")
    def weight(self, u: Floats) -> Floats:
        """`psi(u) / u`."""
        if self.name == "huber":
            return np.minimum(self.k / np.abs(u), 1.0)
        return np.square(1 - np.minimum(np.square(u / self.k), 1.0))

    @np.errstate(all="ignore")
    def value(self, u: Floats) -> Floats:
        """`psi(u)`."""
        held = np.clip(u, -self.k, self.k)
        return held if self.name == "huber" else held * self.weight(held)

    @np.errstate(all="ignore")
    def slope(self, u: Floats) -> Floats:
        """`psi'(u)`."""
        if self.name == "huber":
            return (np.abs(u) <= self.k).astype(np.float64)
        square = np.minimum(np.square(u / self.k), 1.0)
        return (1 - square) * (1 - 5 * square)

    def spread(self, u: Floats, rank: int) -> float:
        """What stands for the errors' standard deviation in the covariance, over the scale.

        It is `K * sqrt(sum(psi^2) / (n - p)) / mean(psi')`, with `K = 1 + p var(psi') / (n mean(psi')^2)`.
        """
        psi, slope, n = self.value(u), self.slope(u), len(u)
        if n <= rank or not (mean := float(slope.sum()) / n) > 0:
            return math.nan
        slope -= mean
        # Not by BLAS, whose rounding depends on its threads.
        squares, variation = (float(np.einsum("i,i->", one, one)) for one in (psi, slope))
        return (
            (1 + rank * variation / (max(n - 1, 1) * n * mean * mean))
            * math.sqrt(squares / (n - rank))
            / mean
        )


@dataclass(eq=False, kw_only=True)
class Outcome:
    """What the iteration finds besides the coefficients."""

    scale: float
    spread: float
    """The classical covariance is its square times that of least squares at unit variance."""
    iterations: int
    converged: bool
    determined: bool
    """Whether the rows that keep some weight determine every coefficient."""
    loglik: float = math.nan
    """That of normal errors with these residuals, as in R; NaN if the scale is 0."""


class MEstimator(Record):
    """How an M-estimate is to be fitted. The scale is the median absolute residual over `quartile`."""

    name = "rlm"
    options = ("psi", "k", "max_iter")
    psi: Psi
    max_iter: int
    quartile: float

    def __init__(
        self, psi: str = "huber", k: float | None = None, max_iter: int = MAX_ITER, quartile: float = QUARTILE
    ) -> None:
        check_option("psi", psi, tuple(TUNING))
        if k is not None and (isinstance(k, bool) or not (isinstance(k, numbers.Real) and 0 < k < math.inf)):
            raise LinmodError(
                f"k={described(k)} is not valid; give a positive number, such as {TUNING[psi]} for {psi}"
            )
        if isinstance(max_iter, bool) or not (
            isinstance(max_iter, numbers.Integral) and 1 <= max_iter <= 10**6
        ):
            raise LinmodError(
                f"max_iter={described(max_iter)} is not valid; give a whole number from 1 to a million"
            )
        self.psi = Psi(psi, TUNING[psi] if k is None else float(k))
        self.max_iter, self.quartile = int(max_iter), quartile

    def changed(self, **options: Any) -> MEstimator:
        psi = options.get("psi", self.psi.name)
        k = options.get("k", self.psi.k if psi == self.psi.name else None)
        return MEstimator(psi, k, options.get("max_iter", self.max_iter), self.quartile)

    @property
    def arguments(self) -> list[str]:
        name, k = self.psi
        return [f"psi = {name}"] * (name != "huber") + [f"k = {k:g}"] * (k != TUNING[name])

    @property
    def kind(self) -> str:
        return f"rlm with psi = {self.psi.name} and k = {self.psi.k}"

    def fit(self, observations: Observations) -> MModel:
        table = table_of(observations, self.name)
        fields, found = _native.rlm(table, *self.psi, self.quartile, self.max_iter)
        solution, residuals, scale = Solution(**fields), found.pop("residuals"), found["scale"]
        spread = 0.0 if (n := solution.nobs) > solution.rank else math.nan
        if scale:
            found["loglik"] = -n * (math.log(lengths(residuals)) + (1 + math.log(math.tau / n)) / 2)
            if (weights := weights_of(observations)) is not None:
                found["loglik"] += float(np.log(weights).sum()) / 2
            with np.errstate(over="ignore"):
                residuals /= scale
            spread = scale * self.psi.spread(residuals, solution.rank)
        return MModel(self, observations, solution, Outcome(**found, spread=spread))

    # Saving.

    def settings(self) -> dict[str, Any]:
        return {"psi": self.psi.name, "k": self.psi.k, "max_iter": self.max_iter, "quartile": self.quartile}

    def write(self, model: MModel) -> dict[str, Any]:
        outcome, quartiles = model.outcome, model.quartiles()
        return {
            **write_solution(model.parameters),
            **vars(outcome),
            **{name: values.write_number(getattr(outcome, name)) for name in ("scale", "spread", "loglik")},
            "residuals": None if quartiles is None else values.write_vector(quartiles),
        }

    def read(self, record: dict[str, Any], observations: Observations, nobs: int) -> MModel:
        outcome = Outcome(
            scale=values.read_number(record["scale"]),
            spread=values.read_number(record["spread"]),
            iterations=values.read_count(record["iterations"]),
            converged=typed(record["converged"], bool),
            determined=typed(record["determined"], bool),
            loglik=values.read_number(record["loglik"]),
        )
        model = MModel(self, observations, read_solution(record, nobs, len(observations.spec.names)), outcome)
        if record["residuals"] is not None:
            model.saved_quartiles = values.read_vector(record["residuals"], 5)
        return model


class _Rows(ScoredRows):
    def __init__(self, model: MModel, need: str) -> None:
        super().__init__(model, need)
        self.model = model

    @cached_property
    def leverage(self) -> Floats:
        """That of the last reweighted least squares."""
        model = self.model
        weights = self.weighted(model.robust_weights(self))
        root = model.parameters.centred_root @ _inverse_root(model.information(self, weights))
        leverage = self.weighted(self.table.squared_norms(model.parameters.centre, root))
        leverage *= np.nan_to_num(model.robust_weights(self))
        return self.rounded_to_one(leverage)


def _inverse_root(matrix: Floats) -> Floats:
    """A root of the pseudo-inverse of a positive semidefinite matrix whose entries are at most about 1."""
    sizes, axes = np.linalg.eigh(matrix)
    return axes[:, sizes > 1e-12] / np.sqrt(sizes[sizes > 1e-12])


class MModel(RobustModel):
    """A root of `sum(sqrt(w) * psi(sqrt(w) * r / scale) * x) = 0`, with the scale of `sqrt(w) * r`."""

    estimator: MEstimator
    is_maximised = False
    saved_quartiles: Floats | None = None

    def __init__(
        self, estimator: MEstimator, observations: Observations, solution: Solution, outcome: Outcome
    ) -> None:
        super().__init__(estimator, observations, solution)
        self.outcome, self.converged = outcome, outcome.converged

    @property
    def scale(self) -> float:
        return self.outcome.scale if self.df_residual else math.nan

    @property
    def n_parameters(self) -> int:
        return self.rank + 1

    def classical_covariance(self) -> Covariance:
        solution = self.parameters
        return Covariance(
            solution.centred_root, self.outcome.spread, self.test_df, unit_errors=solution.unit_se
        )

    def measure(self) -> dict[str, Any]:
        return {
            "sigma": self.scale,
            **statistics.criteria(self.outcome.loglik, self.n_parameters, self.nobs),
            "df_residual": self.df_residual,
            "nobs": self.nobs,
            "converged": self.converged,
        }

    def table_rows(self) -> dict[str, float | int | bool | str]:
        return {"Psi": self.estimator.psi.name}

    def problems(self) -> list[Problem]:
        outcome = self.outcome
        found = problems.degenerate(
            self.spec, self.parameters.null_space, self.nobs, not self.df_residual, False
        )
        if not outcome.converged:
            message = f"the fit did not converge in {outcome.iterations} iterations, so it is not reliable"
            found.append(Problem(ConvergenceWarning, message, "Raise max_iter=, or use rq.", noted=True))
        if self.df_residual and not outcome.scale:
            message = "most rows are fitted exactly, so the scale is 0 and the tests are NaN"
            found.append(Problem(LinmodWarning, message, noted=True))
        elif not outcome.determined:
            message = (
                "every row that determines some coefficient is rejected as an outlier, so it is arbitrary"
            )
            found.append(Problem(LinmodWarning, message, "psi='huber' rejects no row.", noted=True))
        elif self.df_residual and math.isnan(outcome.spread):
            message = "k is so small that the loss has no curvature, so the errors are NaN"
            found.append(Problem(LinmodWarning, message, noted=True))
        return found

    # Rows.

    def rows(self, need: str = "this") -> FittedRows:
        return _Rows(self, need)

    @np.errstate(all="ignore")
    def standardised(self, rows: FittedRows) -> Floats:
        """The weighted residuals over the scale. Where that is 0, they are 0 or infinite."""
        residuals = rows.pearson_residuals
        if self.outcome.scale:
            return residuals / self.outcome.scale
        size = np.abs(rows.active(rows.weighted(rows.centred, 0.5))).max()
        rounding = 1e-11 * size + 1e-14 * np.abs(rows.weighted(rows.y, 0.5))
        return np.where(np.abs(residuals) <= rounding, 0.0, np.copysign(np.inf, residuals))

    def robust_weights(self, rows: FittedRows) -> Floats:
        """What each row's prior weight is multiplied by, from 0 to 1."""
        return self.estimator.psi.weight(self.standardised(rows))

    def scores_of(self, rows: FittedRows) -> Floats:
        return rows.weighted(self.estimator.psi.value(self.standardised(rows)) * self.outcome.scale, 0.5)

    def information(self, rows: FittedRows, weights: Floats) -> Floats:
        """The sum of `weights * z z'`, where a weight may be negative."""
        solution, weights = self.parameters, rows.active(weights)
        total = np.diag(solution.aliased.astype(np.float64))
        for block, z in self._orthonormal(rows):
            total += z.T @ (z * weights[block, None])
        return total

    def _orthonormal(self, rows: FittedRows) -> Iterator[tuple[slice, Floats]]:
        solution, positions = self.parameters, take(np.arange(rows.frame.n), rows.positions)
        step = max(_BLOCK_VALUES // len(solution.coef), 256)
        for block in (slice(start, start + step) for start in range(0, self.nobs, step)):
            yield block, rows.frame.table(positions[block]).multiply(solution.centre, solution.centred_root)

    def bread(self) -> Floats | None:
        rows = self.rows("a robust covariance")
        slopes = rows.weighted(self.estimator.psi.slope(self.standardised(rows)))
        root = _inverse_root(self.information(rows, slopes))
        return root @ root.T if root.shape[1] == len(root) else None

    # The summary.

    def quartiles(self) -> Floats | None:
        """Those of the weighted residuals."""
        if not self.observations.in_memory:
            return self.saved_quartiles
        rows = self.rows("summary")
        return statistics.quartiles(rows.active(rows.pearson_residuals))

    def summary(self, covariance: Covariance) -> RlmSummary:
        return RlmSummary(**self.summary_fields(covariance), residuals=self.quartiles(), sigma=self.scale)
