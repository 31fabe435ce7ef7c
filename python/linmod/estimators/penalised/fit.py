"""The members that only a penalised fit has, and its summary."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from linmod.errors import lists_keywords
from linmod.estimators.penalised.model import PenalisedModel
from linmod.model.fit import Fit
from linmod.model.options import Clusters, CovarianceChoice
from linmod.report.base import Block, Report
from linmod.report.numbers import format_number
from linmod.report.tables import frame_grid


@dataclass(repr=False, eq=False, kw_only=True)
class PenalisedSummary(Report):
    """A penalised fit's summary. It prints the coefficients that are not zero.

    Attributes
    ----------
    call : str
        The call that made the fit.
    table : pandas.DataFrame
        Every coefficient's `estimate`, by term.
    statistics : dict
        The columns of `glance`.
    notes : list of str
        The closing notes.
    """

    call: str
    table: pd.DataFrame
    statistics: dict[str, float]
    notes: list[str]

    def _blocks(self) -> Iterator[Block]:
        shown, found = self.table[self.table["estimate"] != 0], self.statistics
        yield f"\nCall:\n{self.call}\n\nCoefficients ({len(self.table) - len(shown):,} more are zero):"
        yield frame_grid(shown.rename(columns={"estimate": "Estimate"}).rename_axis(None), 4)
        deviance, null = (format_number(found[name], 5) for name in ("deviance", "null_deviance"))
        yield f"\nDeviance: {deviance} on {found['nobs']:,} rows, against {null} with no penalised term"
        yield from (
            "The penalty biases the estimates, so they have no standard errors or tests.",
            *self.notes,
            "",
        )


@lists_keywords
class PenalisedFit(Fit, kind="elastic_net"):
    """A ridge, lasso or elastic-net fit at one lambda, from a path's `at` or `best`.

    It predicts and saves as any fit does. It has no standard errors, tests or intervals, so `tidy` gives only
    the estimates.

    Examples
    --------
    >>> from linmod import datasets, lasso
    >>> fit = lasso("mpg ~ wt + hp + qsec", datasets.load("mtcars")).at(2)
    >>> fit.lam, fit.selected
    (2.0, ['wt', 'hp'])
    """

    model: PenalisedModel

    @property
    def lam(self) -> float:
        """The lambda that it was fitted at."""
        return self.model.statistics["lambda"]

    @property
    def l1_ratio(self) -> float:
        """The lasso's share of the penalty."""
        return self.model.estimator.l1_ratio

    @property
    def selected(self) -> list[str]:
        """The coefficients, other than the intercept, that are not zero."""
        model = self.model
        return [model.names[j] for j in model.parameters.coef.nonzero()[0] if j >= model.spec.intercept]

    @property
    def deviance(self) -> float:
        """The deviance, without the penalty; for least squares, the residual sum of squares."""
        return self.model.statistics["deviance"]

    @property
    def null_deviance(self) -> float:
        """The deviance with every penalised coefficient at zero."""
        return self.model.statistics["null_deviance"]

    @property
    def converged(self) -> bool:
        """Whether it meets the optimality conditions."""
        return self.model.converged

    @property
    def iterations(self) -> int:
        """The number of Newton steps taken, along the whole path if the fit is from one."""
        return self.model.outcome.iterations

    def summary(self, vcov: CovarianceChoice | None = None, cluster: Clusters = None) -> PenalisedSummary:  # type: ignore[override]
        """The coefficients that are not zero, and the deviance.

        Parameters
        ----------
        vcov, cluster : None
            A penalised fit has no covariance, so either is an error.

        Returns
        -------
        PenalisedSummary
            Its `table` has every coefficient.

        Examples
        --------
        >>> from linmod import datasets, lasso
        >>> lasso("mpg ~ wt + qsec", datasets.load("mtcars")).at(3).summary().table.round(2)
                     estimate
        term
        (Intercept)     27.26
        wt              -2.23
        qsec             0.00
        """
        model = self.model
        if vcov is not None or cluster is not None or not model.parameters.is_known:
            model.covariance()
        table = pd.DataFrame({"estimate": model.parameters.shown}, pd.Index(model.names, name="term"))
        notes = [f"Warning: {problem.text}" for problem in model.problems()]
        return PenalisedSummary(call=model.call, table=table, statistics=model.statistics, notes=notes)
