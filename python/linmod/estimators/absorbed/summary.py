"""The printed summary of a fit with absorbed factors or instruments."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from linmod.report.base import Block
from linmod.report.first_stage import FirstStage
from linmod.report.layout import LINE_WIDTH
from linmod.report.numbers import format_c, format_number, format_pvalue, signif
from linmod.report.summary import DIGITS, CoefficientSummary, coefficient_blocks, dropped_blocks, note_blocks


@dataclass(repr=False, eq=False, kw_only=True)
class AbsorbedSummary(CoefficientSummary):
    """It prints as that of `lm` or `glm` does, with the absorbed factors and the rows that they dropped.

    `statistics` has the columns of `glance`, and `levels` the number that is left of each factor.
    """

    levels: Mapping[str, int]
    singletons: int
    fitted_perfectly: int
    separated: int
    df_error: float
    first_stage: FirstStage | None = None

    def _absorbed(self) -> Iterator[Block]:
        listed = ", ".join(
            f"{name} ({count} level{'s' * (count > 1)})" for name, count in self.levels.items()
        )
        yield textwrap.fill(
            f"Absorbed effects: {listed}", LINE_WIDTH, subsequent_indent="  ", break_long_words=False
        )
        for count, what in (
            (self.singletons, "singleton{} dropped"),
            (self.fitted_perfectly, "observation{} dropped in perfectly fitted levels"),
            (self.separated, "observation{} dropped due to separation"),
        ):
            yield from [f"  ({count} {what.format('s' * (count > 1))})"] * bool(count)
        yield ""

    def _least_squares(self) -> Iterator[Block]:
        found = self.statistics
        sigma = format_number(signif(found["sigma"], DIGITS), nan="NaN")
        yield f"\nResidual standard error: {sigma} on {self.df_residual} degrees of freedom"
        yield from dropped_blocks(self)
        shares = [format_c(found[name], DIGITS) for name in ("r_squared", "adj_r_squared")]
        yield f"Multiple R-squared:  {shares[0]},\tAdjusted R-squared:  {shares[1]} "
        if "within_r_squared" in found:
            yield f"Within R-squared:  {format_c(found['within_r_squared'], DIGITS)}"
        if found["df"]:
            yield (
                f"F-statistic: {format_c(found['statistic'], DIGITS)} on {found['df']} and "
                f"{format_number(self.df_error)} DF,  p-value: {format_pvalue(found['p_value'], DIGITS)}"
            )

    def _generalised(self) -> Iterator[Block]:
        found = self.statistics
        dispersion, deviance, aic = (
            format_number(found[name], digits, nan="NA")
            for name, digits in (("dispersion", 7), ("deviance", DIGITS + 1), ("aic", DIGITS + 1))
        )
        yield f"\n(Dispersion parameter for {found['family']} family taken to be {dispersion})\n"
        yield f"Residual deviance: {deviance}  on {self.df_residual}  degrees of freedom"
        yield from dropped_blocks(self)
        yield f"AIC: {aic}\n\nNumber of Fisher Scoring iterations: {found['iterations']}"

    def _blocks(self) -> Iterator[Block]:
        yield f"\nCall:\n{self.call}\n"
        yield from self._absorbed() if self.levels else ()
        yield from coefficient_blocks(self)
        yield from self._generalised() if "family" in self.statistics else self._least_squares()
        if self.first_stage is not None:
            yield "\nTests of the instruments:"
            yield from self.first_stage.lines()
        yield ""
        yield from note_blocks(self)
