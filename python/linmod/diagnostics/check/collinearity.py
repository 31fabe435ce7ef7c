"""Terms that the other terms nearly determine."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from linmod.design import Spec, Term
from linmod.diagnostics.check.evidence import Evidence, Test, first_few
from linmod.diagnostics.check.residuals import Residuals
from linmod.diagnostics.collinearity import adjusted, inflation, inflation_among
from linmod.errors import LinmodError
from linmod.model import statistics

if TYPE_CHECKING:
    from linmod._native import Floats

# The square of the largest adjusted GVIF that passes, which for one column is its VIF.
_MAX_VIF = 10


def _chance(gvif: float, width: int, others: int, df: float) -> float:
    """How often a term unrelated to the `others` columns is this inflated, given `df` residual df.

    1 / GVIF is Wilks' lambda for the term's regression on them; this is Rao's F, exact up to two columns.
    """
    if math.isinf(gvif):
        return 0.0
    cells = width * others
    root = math.sqrt((cells**2 - 4) / (width**2 + others**2 - 5)) if cells > 2 else 1.0
    df_error = (df + width - (width - others + 1) / 2) * root - cells / 2 + 1
    if cells <= 0 or df_error <= 0:
        return 1.0
    return float(statistics.f_test(max(gvif ** (1 / root) - 1, 0.0) * df_error / cells, cells, df_error))


def _basic(spec: Spec) -> np.ndarray:
    """Which terms are neither an interaction of another term nor a second function of one column."""
    seen: list[set[str]] = []
    basic = []
    for term in spec.terms:
        reads = [spec.variables[label] for label in term.variables]
        names = {v.columns[0] if len(v.columns) == 1 else v.label for v in reads}
        basic.append(not any(other <= names for other in seen))
        seen.append(names)
    return np.array(basic)


def _tests(found: Residuals, terms: Sequence[Term], values: Floats, widths: np.ndarray) -> list[Test]:
    """A test of each term that has a figure, the most inflated first."""
    sizes = adjusted(values, widths)
    columns = min(int(widths.sum()), round(found.n - found.df) - found.model.spec.intercept)
    # Unequal weights leave fewer rows in effect: Kish's (sum w)^2 / sum w^2.
    weights = found.design.weights / found.design.weights.max(initial=1e-300)
    df = found.df * float(weights.sum() ** 2 / max(statistics.dot(weights, weights), 1.0)) / max(found.n, 1)
    tests = []
    for j in np.argsort(-sizes, kind="stable")[: np.count_nonzero(~np.isnan(sizes))].tolist():
        width = int(widths[j])
        name, figure = ("VIF", values[j]) if width == 1 else ("adjusted GVIF", sizes[j])
        p_value = _chance(float(values[j]), width, columns - width, df)
        large = bool(sizes[j] ** 2 > _MAX_VIF)
        tests.append(Test(name, float(figure), p_value, subject=terms[j].label, matters=large))
    return tests


def collinearity(found: Residuals) -> Evidence:
    """Is any term's inflation both large, and more than few rows would give to unrelated predictors?

    A predictor's powers and interactions inflate it by an amount that depends on its origin, and do no harm.
    So the figures shown are those of `vif`, but the verdict is that of the model without such terms.
    """
    spec = found.model.spec
    values, widths = inflation(found.model)
    exact = np.isinf(values).any()
    if len(values) < 2 and not exact:
        none, verdict = Test("", math.nan, math.nan, matters=False), "there are no two terms to compete"
        return Evidence([none], lambda _: verdict, lambda _: (none, verdict, ""))
    if np.isnan(values).all():
        raise LinmodError("separation leaves no term with a finite estimate")
    shown = tests = _tests(found, spec.terms, values, widths)
    worst = shown[0]
    if worst.matters and not exact and not (basic := _basic(spec)).all():
        kept = basic & ~np.isnan(values)
        tests = [worst._replace(matters=False)]
        if kept.sum() > 1:
            terms = list(compress(spec.terms, kept))
            alone = {
                t.subject: t for t in _tests(found, terms, inflation_among(found.model, kept), widths[kept])
            }
            tests = [alone[t.subject]._replace(statistic=t.statistic) for t in shown if t.subject in alone]

    def passed(_: Test) -> str:
        cause = "as few rows can give" if any(t.matters for t in tests) else "from powers or interactions"
        figure = f"largest {worst.name} {worst.statistic:.3g}" + f", {cause}" * worst.matters
        return f"no evidence of collinearity ({figure})"

    def failed(failures: list[Test]) -> tuple[Test, str, str]:
        labels = {test.subject for test in failures}
        failures = [test for test in tests if test.subject in labels]
        first, terms = failures[0], first_few([test.subject for test in failures])
        verdict = f"{first.name} up to {first.statistic:.3g} in {terms}"
        if exact:
            verdict = f"exact dependence in {terms}"
        return first, verdict, "Drop or combine terms. Predictions are not harmed."

    return Evidence(tests, passed, failed, worst)
