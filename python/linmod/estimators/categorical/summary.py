"""The printed summaries of the models of classes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from linmod.report.base import Block
from linmod.report.layout import Grid
from linmod.report.numbers import format_number
from linmod.report.summary import (
    DIGITS,
    CoefficientSummary,
    closing_blocks,
    coefficient_blocks,
    part_of,
)
from linmod.report.tables import coefficient_grid, frame_grid


@dataclass(repr=False, eq=False, kw_only=True)
class MultinomSummary(CoefficientSummary):
    """A multinomial logit's summary, as R's nnet prints it; `table` holds the coefficients and their tests.

    `classes` are those but the baseline, and `columns` the design's.
    """

    classes: Sequence[str]
    columns: Sequence[str]

    def _blocks(self) -> Iterator[Block]:
        yield f"Call:\n{self.call}"
        for title, values in (("Coefficients", self.estimate), ("Std. Errors", self.std_error)):
            matrix = values.reshape(len(self.classes), len(self.columns))
            yield f"\n{title}:"
            yield frame_grid(pd.DataFrame(matrix, list(self.classes), list(self.columns)))
        yield f"\nResidual Deviance: {format_number(self.statistics['deviance'])} "
        yield f"AIC: {format_number(self.statistics['aic'])} "
        yield from closing_blocks(self)


@dataclass(repr=False, eq=False, kw_only=True)
class OrdinalSummary(CoefficientSummary):
    """A cumulative link model's summary, as R's ordinal prints it; `table` holds the coefficients.

    The first `thresholds` of those are the thresholds. `cases` is the sum of the weights.
    """

    link: str
    thresholds: int
    cases: float
    iterations: int

    def _blocks(self) -> Iterator[Block]:
        k = self.thresholds
        shown = {
            "link": self.link,
            "threshold": "flexible",
            "nobs": format_number(self.cases),
            "logLik": f"{self.statistics['loglik']:.2f}",
            "AIC": f"{self.statistics['aic']:.2f}",
            "niter": str(self.iterations),
        }
        yield f"Call:\n{self.call}\n"
        yield Grid([""], list(shown), [[text] for text in shown.values()], left=True)
        if len(self.names) > k:
            yield ""
            yield from coefficient_blocks(part_of(self, slice(k, None)))
        yield "\nThreshold coefficients:"
        values = np.column_stack([self.estimate, self.std_error, self.statistic])[:k]
        headers = ["Estimate", "Std. Error", f"{self.statistic_name} value"]
        yield coefficient_grid(self.names[:k], headers, values, digits=DIGITS, nan="NaN")
        yield from closing_blocks(self)
