"""A fitted linear model: its statistics and its summary."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from linmod.design.observations import Observations, take
from linmod.errors import check_option
from linmod.estimators.linear.summary import MAX_DF_LISTED, LmSummary, summarise
from linmod.model import problems, statistics
from linmod.model.abilities import LeastSquares
from linmod.model.covariance import Covariance, JointTest
from linmod.model.parameters import Solution
from linmod.model.protocol import CoefficientTests, Estimator

if TYPE_CHECKING:
    from linmod._native import Floats


class Norms(NamedTuple):
    """The roots of the two sums of squares, which cannot overflow, and the sum of the weights' logarithms.

    Each is one number, or an array with one for each group.
    """

    residual_norm: Any
    explained_norm: Any
    log_weights: Any

    @np.errstate(all="ignore")
    def sigma(self, df_residual: Any) -> Any:
        """The residual standard error."""
        return statistics.where_positive(df_residual, self.residual_norm / np.sqrt(df_residual))

    @np.errstate(all="ignore")
    def measure(self, nobs: Any, rank: Any, intercept: bool) -> dict[str, Any]:
        """The columns of `glance`."""
        residual, explained, known = (
            np.asarray(self.residual_norm),
            self.explained_norm,
            statistics.where_positive,
        )
        df, df_residual, total = rank - intercept * (rank > 0), nobs - rank, np.hypot(residual, explained)
        statistic = known(residual * df * df_residual, (explained / residual) ** 2 * df_residual / df)
        spread = np.log(np.divide(2 * np.pi, nobs)) + 2 * np.log(residual) + 1
        return {
            "r_squared": (explained / total) ** 2,
            "adj_r_squared": known(
                df_residual, 1 - (residual / total) ** 2 * (nobs - intercept) / df_residual
            ),
            "sigma": self.sigma(df_residual),
            "statistic": statistic,
            "p_value": statistics.f_test(statistic, df, df_residual),
            "df": df,
            **statistics.criteria(known(residual, (self.log_weights - nobs * spread) / 2), rank + 1, nobs),
            "deviance": residual**2,
            "df_residual": df_residual,
            "nobs": nobs,
        }


class LinearModel(LeastSquares):
    """Least squares."""

    saved_residuals: dict[str, Any] | None = None
    """What `residual_fields` gave when the rows were at hand."""

    def __init__(
        self, estimator: Estimator, observations: Observations, solution: Solution, norms: Norms
    ) -> None:
        super().__init__(estimator, observations, solution)
        self.norms = norms

    @property
    def scale(self) -> float:
        df = self.df_residual
        return self.norms.residual_norm / math.sqrt(df) if df else math.nan

    @property
    def is_perfect(self) -> bool:
        return self.norms.residual_norm == 0

    @property
    def n_parameters(self) -> int:
        return self.rank + 1

    @property
    def deviance(self) -> float:
        return self.norms.residual_norm * self.norms.residual_norm

    @property
    def explained(self) -> float:
        """The explained sum of squares."""
        return self.norms.explained_norm * self.norms.explained_norm

    @property
    def null_deviance(self) -> float:
        return self.explained + self.deviance

    def nested(self, observations: Observations) -> LinearModel:
        return cast(LinearModel, self.estimator.fit(observations))

    def measure(self) -> dict[str, Any]:
        found = self.norms.measure(self.nobs, self.rank, self.spec.intercept)
        return found if self.chosen is None else found | self._overall(self.chosen, found)[0]

    def _overall(
        self, covariance: Covariance, classical: dict[str, Any]
    ) -> tuple[dict[str, float], JointTest]:
        """The F test of all the slopes, and the Wald test behind it."""
        df, test = classical["df"], JointTest(math.nan, 0, covariance.df)
        if df and not math.isnan(classical["statistic"]):
            # The rows of R that belong to the slopes are orthonormal functions of them.
            solution = self.parameters
            r = solution.centred_r[np.flatnonzero(~solution.aliased)[int(self.spec.intercept) :]]
            with np.errstate(all="ignore"):
                test = covariance.joint_test(r[:, -1], r[:, :-1] @ covariance.basis)
        statistic = test.chi_squared * test.f_scale / df if df else math.nan
        return {
            "statistic": statistic,
            "p_value": float(statistics.f_test(statistic, df, test.df_error)),
        }, test

    def bounds(
        self, tests: CoefficientTests, covariance: Covariance, level: float, method: str | None
    ) -> Floats:
        check_option("method", method, (None, "profile", "wald"))  # for least squares they are the same
        return tests.wald_bounds(level)

    def problems(self) -> list[problems.Problem]:
        solution, perfect = self.parameters, self.norms.residual_norm == 0
        if not perfect and solution.rank == len(solution.coef):
            return []
        constant = self.norms.explained_norm == 0 and not self.spec.has_offset
        return problems.degenerate(self.spec, solution.null_space, self.nobs, perfect, constant)

    def residual_fields(self) -> dict[str, Any]:
        """What the summary shows of the residuals: their quartiles or, where there are few, all of them."""
        if not self.observations.in_memory:
            return self.saved_residuals or {"residuals": None}
        rows = self.rows("summary")
        residuals = rows.pearson_residuals
        fields = {"weighted": rows.weights is not None and bool(np.ptp(rows.weights))}
        if self.df_residual > MAX_DF_LISTED:
            return {**fields, "residuals": statistics.quartiles(residuals)}
        labels = take(rows.frame.index, rows.frame.rows)
        return {**fields, "residuals": residuals, "residual_labels": [str(label) for label in labels]}

    def summary(self, covariance: Covariance) -> LmSummary:
        fields = self.summary_fields(covariance)
        found = (
            self.statistics
            if self.chosen is None
            else self.norms.measure(self.nobs, self.rank, self.spec.intercept)
        )
        overall, test = found, JointTest(math.nan, 0, covariance.df)
        if not covariance.is_classical:
            overall, test = self._overall(covariance, found)
        fields["notes"] += [f"The F test is NaN: {test.refusal}."] * bool(test.refusal)
        df_error = test.df_error if test.df_error > 0 else covariance.df
        return summarise(fields | self.residual_fields(), found | overall, df_error)
