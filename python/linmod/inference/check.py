"""A model's assumptions, each tested and put in plain words."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from linmod.errors import LinmodError, check_level
from linmod.inference.arguments import is_linear
from linmod.inference.collinearity import inflation
from linmod.inference.normality import MAX_SHAPIRO, shapiro_test
from linmod.inference.projection import Projection
from linmod.inference.residual_tests import (
    durbin_watson_statistic,
    scaled_residuals,
    serial_correlation,
    variance_trend,
)
from linmod.models import statistics
from linmod.models.fit import Fit
from linmod.models.solution import outside
from linmod.report.base import Block, Report
from linmod.report.layout import LINE_WIDTH
from linmod.report.numbers import format_pvalue

_MAX_VIF = 10
_MAX_SEPARATED = 0.1
# Past this many multiplications (rows times columns squared), independence is judged by bounds alone.
_MAX_SERIAL_WORK = 2e10


class _Outcome(NamedTuple):
    """A row of the table. `ok` is None where there was nothing to test."""

    ok: bool | None
    verdict: str
    advice: str = ""
    test: str = ""
    statistic: float = math.nan
    p_value: float = math.nan


@dataclass(repr=False, eq=False)
class Checks(Report):
    """`table` has a row for each assumption: `ok`, `verdict`, `advice`, `test`, `statistic` and `p_value`."""

    formula: str
    table: pd.DataFrame
    notes: list[str]

    @property
    def problems(self) -> list[str]:
        """The assumptions that the data speak against."""
        return self.table.index[~self.table["ok"].fillna(True)].tolist()

    def _blocks(self) -> Iterator[Block]:
        yield f"Checks of {self.formula}\n"
        for assumption, ok, verdict, advice in self.table[["ok", "verdict", "advice"]].itertuples():
            status = "-" if pd.isna(ok) else "ok" if ok else "PROBLEM"
            yield f"{assumption:<15}{status:<8}{verdict}"
            if advice:
                yield textwrap.indent(textwrap.fill(advice, LINE_WIDTH - 23), " " * 23)
        for note in self.notes:
            yield "\n" + textwrap.fill(f"Warning: {note}", LINE_WIDTH)


class _Checker:
    """The checks of one fit. Each raises a `LinmodError` with the reason if it cannot be made."""

    def __init__(self, fit: Fit, level: float) -> None:
        self.fit, self.level = fit, level
        self.design = Projection(fit, "check")
        self.rows = self.design.rows

    def _residuals(self) -> np.ndarray:
        """The residuals, if they can be tested. Separated rows have none, which matters if they are many."""
        if self.fit._divergent.size:
            table = self.rows.frame.table(self.rows.positions)
            if outside(table, self.fit._divergent).mean() > _MAX_SEPARATED:
                raise LinmodError("separation leaves too many rows without a residual")
        return scaled_residuals(self.fit, self.rows)

    def _judge(
        self, test: str, statistic: float, p_value: float, good: str, bad: str, advice: str
    ) -> _Outcome:
        ok, text = p_value >= self.level, format_pvalue(p_value, 2)
        evidence = f"({test} p {'< ' + text[1:] if text.startswith('<') else '= ' + text})"
        return _Outcome(
            ok, f"{good if ok else bad} {evidence}", "" if ok else advice, test, statistic, p_value
        )

    def linearity(self) -> _Outcome:
        """Ramsey's RESET: would the linear predictor's square and cube help? For a GLM, by their score."""
        fit, rows, design = self.fit, self.rows, self.design
        residuals = self._residuals()
        residuals = np.copysign(residuals, rows.counted(rows.scores))
        predictor = rows.counted(fit.solution.centred_predictor(rows.table))
        if fit.spec.intercept:
            predictor = predictor - predictor.mean()
        predictor = predictor / (np.abs(predictor).max() or 1.0)
        root, square = np.sqrt(design.weights), predictor * predictor
        directions: list[np.ndarray] = []
        for power in (square, square * predictor):
            left = root * design.residuals(power)
            for direction in directions:
                left -= (left @ direction) * direction
            if left @ left > 1e-14 * (design.weights @ power**2):
                directions.append(left / math.sqrt(left @ left))
        added, df = len(directions), design.df - len(directions)
        if not added or df < 1:
            raise LinmodError("the model leaves no curvature to test" if df else "too few rows")
        explained = sum(float(direction @ residuals) ** 2 for direction in directions)
        statistic = explained / added / (max(float(residuals @ residuals) - explained, 1e-300) / df)
        other = "a transformed response (see box_cox)" if is_linear(fit) else "another link"
        return self._judge(
            "RESET",
            statistic,
            float(statistics.f_test(statistic, added, df)),
            "no curve in the residuals",
            "the residuals curve",
            f"Try poly(), ns() or log() of a predictor, an interaction, or {other}.",
        )

    def normality(self) -> _Outcome:
        residuals = self._residuals()
        centred = residuals - residuals.mean()
        square = centred * centred
        if not (variance := square.mean()):
            raise LinmodError("the residuals are all equal")
        n = len(residuals)
        skewness, excess = square @ centred / n / variance**1.5, square @ square / n / variance**2 - 3
        if n <= MAX_SHAPIRO:
            found = shapiro_test(residuals)
            test, statistic, p_value = "Shapiro-Wilk", found.statistic, found.p_value
        else:
            test, statistic = "Jarque-Bera", n * (skewness**2 / 6 + excess**2 / 24)
            p_value = math.exp(-statistic / 2)
        shape = f"skewed {'right' if skewness > 0 else 'left'}"
        if 4 * skewness**2 < excess**2:
            shape = f"{'heavy' if excess > 0 else 'light'}-tailed"
        advice = "Try box_cox(fit), or a glm with another family."
        if self.design.df >= 100:
            advice += " With this many rows it harms prediction intervals more than tests."
        return self._judge(
            test, statistic, p_value, "the residuals look normal", f"the residuals are {shape}", advice
        )

    def equal_variance(self) -> _Outcome:
        self._residuals()
        found = variance_trend(self.fit, self.rows)
        remedy = "weights or a log response" if is_linear(self.fit) else "another family"
        return self._judge(
            "Breusch-Pagan",
            found.statistic,
            found.p_value,
            "the spread is even",
            "the variance is unequal",
            f'Try robust errors, with summary(vcov="HC3"), or {remedy}.',
        )

    def overdispersion(self) -> _Outcome:
        """Farrington's (1996) form of Pearson's statistic, whose level holds for small counts too.

        For a variance `a mu + b mu^2` and weight w, each row's `r^2 - skewness r` has mean 1 and variance
        `2 (1 + b / w)`. A single binary trial has none, and so cannot show overdispersion.
        """
        from scipy.special import chdtrc

        fit, rows, family = self.fit, self.rows, self.fit.family
        self._residuals()
        pearson, mean = rows.counted(rows.pearson_residuals), rows.counted(rows.fitted)
        ratio = float(pearson @ pearson) / fit.df_residual
        if family.dispersion is None:
            return _Outcome(True, f"allowed for: the dispersion is estimated as {ratio:.3g}", statistic=ratio)
        a, b, remedy = {
            "binomial": (1, -1, 'family="quasibinomial"'),
            "poisson": (1, 0, 'family="negative_binomial" or "quasipoisson"'),
            "exponential": (0, 1, 'family="gamma"'),
        }.get(family.name) or (1, 1 / family.model[1], 'robust errors, with summary(vcov="HC3")')
        weights = np.ones(fit.nobs) if rows.weights is None else rows.counted(rows.weights)
        binary = family.is_binomial and np.isin(rows.counted(rows.y), (0, 1)).all()
        variance = np.maximum(weights * mean * (a + b * mean), 1e-300)
        total = float(pearson @ (pearson - (a + 2 * b * mean) / np.sqrt(variance)))
        information = float(np.sum(1 + b / weights))
        if binary or information <= 0:
            raise LinmodError("a binary response cannot show it")
        df = information * fit.df_residual / fit.nobs
        return self._judge(
            "Pearson",
            ratio,
            float(chdtrc(df, max(0.0, total - fit.nobs + information))),
            f"the variance is {ratio:.3g} times the family's",
            f"overdispersed, by a factor of {ratio:.3g}",
            f"The standard errors are too small. Try {remedy}.",
        )

    def independence(self) -> _Outcome:
        from scipy.special import ndtr

        fit, residuals = self.fit, self._residuals()
        if fit.nobs * fit.rank**2 <= _MAX_SERIAL_WORK:
            found = serial_correlation(fit, self.design, "two-sided")
            statistic, p_value = found.statistic, found.p_value
        else:  # whatever the design, the statistic's mean is within 2 (rank + 1) / df of 2
            statistic = durbin_watson_statistic(residuals)
            distance = max(0.0, abs(statistic - 2) - 2 * (fit.rank + 1) / fit.df_residual)
            p_value = 2 * float(ndtr(-distance * fit.df_residual / (2 * math.sqrt(fit.nobs))))
        return self._judge(
            "Durbin-Watson",
            statistic,
            p_value,
            "neighbouring rows are unrelated",
            "neighbouring rows are correlated",
            "If the rows are in order of time or group, add that to the model or use summary(cluster=...). "
            "Sorting the rows can also cause this.",
        )

    def collinearity(self) -> _Outcome:
        values, widths = inflation(self.fit)
        if len(values) < 2 and not np.isinf(values).any():
            return _Outcome(True, "there are no two terms to compete")
        if np.isnan(values).all():
            raise LinmodError("separation leaves no term with a finite estimate")
        values = values ** (1 / widths)
        labels, largest = [term.label for term in self.fit.spec.terms], float(np.nanmax(values))
        if largest <= _MAX_VIF:
            return _Outcome(True, f"the largest VIF is {largest:.3g}", "", "VIF", largest)
        terms = _first_few([labels[j] for j in np.argsort(-values, kind="stable") if values[j] > _MAX_VIF])
        verdict = (
            f"VIF up to {largest:.3g} in {terms}" if largest < math.inf else f"exact dependence in {terms}"
        )
        advice = (
            "Drop or combine terms, or centre those in powers and interactions. Predictions are not harmed."
        )
        return _Outcome(False, verdict, advice, "VIF", largest)

    def influence(self) -> _Outcome:
        """An influential row has a Cook's distance past the median of F, as in R's `influence.measures`."""
        from scipy.special import fdtri

        fit, test = self.fit, "Cook's distance"
        self._residuals()
        if not fit.rank:
            raise LinmodError("there is no coefficient to influence")
        table = fit.influence()
        distance, pinned = table["cooks_d"].to_numpy(), np.flatnonzero(table["hat"].to_numpy() == 1)
        largest = float(np.nanmax(distance, initial=0.0))
        found = np.flatnonzero(distance > fdtri(fit.rank, fit.df_residual, 0.5))
        advice = "Check the data there, and see how the fit changes without them; plot(which=5) shows them."
        if len(found):
            names = _first_few(table.index[found[np.argsort(-distance[found])]].tolist())
            return _Outcome(False, f"{test} up to {largest:.2g} in rows {names}", advice, test, largest)
        if len(pinned):
            names = _first_few(table.index[pinned].tolist())
            advice = (
                "Each alone decides a coefficient, as the only row of a level does. Try merging rare levels."
            )
            return _Outcome(False, f"leverage 1 in rows {names}", advice, test, largest)
        return _Outcome(True, f"no row dominates (largest {test} {largest:.2g})", "", test, largest)


def _first_few(names: list[object]) -> str:
    return ", ".join(map(str, names[:3])) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def _attempt(run: Callable[[], _Outcome]) -> _Outcome:
    try:
        return run()
    except LinmodError as reason:
        return _Outcome(None, f"not tested: {reason}")


def check(fit: Fit, level: float) -> Checks:
    """The report of `Fit.check`."""
    check_level(level)
    checker, family = _Checker(fit, level), fit.family
    chosen = {"linearity": checker.linearity}
    if family.name == "gaussian":
        chosen["normality"] = checker.normality
    if family.dispersion is None:
        chosen["equal variance"] = checker.equal_variance
    if family.dispersion is not None or family.name.startswith("quasi"):
        chosen["overdispersion"] = checker.overdispersion
    chosen |= {name: getattr(checker, name) for name in ("independence", "collinearity", "influence")}
    table = pd.DataFrame(
        [_attempt(run) for run in chosen.values()], pd.Index(list(chosen), name="assumption")
    )
    table["ok"] = table["ok"].astype("boolean")
    return Checks(fit.formula, table, [finding.message for finding in fit.findings() if finding.noted])
