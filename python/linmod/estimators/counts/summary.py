"""The printed summary of a zero-inflated or hurdle model."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from linmod.report.base import Block
from linmod.report.layout import Grid
from linmod.report.numbers import format_number, round_to, signif
from linmod.report.summary import (
    DIGITS,
    NO_ROWS,
    QUARTILES,
    CoefficientSummary,
    closing_blocks,
    coefficient_blocks,
    part_of,
)
from linmod.report.tables import named_vector


@dataclass(repr=False, eq=False, kw_only=True)
class CountSummary(CoefficientSummary):
    """Such a model's summary, as R's pscl prints it; `table` holds the coefficients.

    The first `count_columns` of those are the count part's. `residuals` are the quartiles of Pearson's, or
    None when the rows are not at hand. `log_theta` is a negative binomial's estimate, error, statistic and
    p-value.
    """

    hurdle: bool
    count_columns: int
    residuals: NDArray[np.float64] | None
    log_theta: tuple[float, ...] | None
    iterations: int
    parameters: int

    def _tables(self) -> list[Block]:
        count, zero = part_of(self, slice(self.count_columns)), part_of(self, slice(self.count_columns, None))
        for part in (count, zero):
            part.names = [name.partition("_")[2] for name in part.names]
        if self.log_theta:
            count.names = [*count.names, "Log(theta)"]
            for name, value in zip(
                ("estimate", "std_error", "statistic", "p_value"), self.log_theta, strict=True
            ):
                setattr(count, name, np.append(getattr(count, name), value))
        family = "truncated " * self.hurdle + ("negbin" if self.log_theta else "poisson")
        title = "Zero hurdle" if self.hurdle else "Zero-inflation"
        blocks = [
            *coefficient_blocks(count, f"Count model coefficients ({family} with log link)"),
            *[""] * (not self.hurdle),
            *coefficient_blocks(zero, f"{title} model coefficients (binomial with logit link)"),
        ]
        # One legend serves both tables.
        legend = max((block.legend for block in blocks if isinstance(block, Grid)), default="")
        plain = [replace(block, legend="") if isinstance(block, Grid) else block for block in blocks]
        return plain + [f"---\n{legend}"] * bool(legend)

    def _blocks(self) -> Iterator[Block]:
        yield f"\nCall:\n{self.call}\n\nPearson residuals:"
        yield NO_ROWS if self.residuals is None else named_vector(QUARTILES, self.residuals, DIGITS)
        yield ""
        yield from self._tables()
        yield ""
        if self.log_theta:
            theta = format_number(round_to(self.statistics["theta"], DIGITS))
            yield f"Theta{': count' * self.hurdle} = {theta}"
        yield f"Number of Newton iterations: {self.iterations}"
        loglik = format_number(signif(self.statistics["loglik"], DIGITS))
        yield f"Log-likelihood: {loglik} on {self.parameters} Df"
        yield from closing_blocks(self)
