"""Terms that the other terms nearly determine."""

from __future__ import annotations

import math

import numpy as np

from linmod.errors import LinmodError
from linmod.inference.check.evidence import Evidence, Test, first_few
from linmod.inference.check.residuals import Residuals
from linmod.inference.collinearity import adjusted, inflation
from linmod.models import statistics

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


def collinearity(found: Residuals) -> Evidence:
    """Is any term's inflation both large, and more than few rows would give to unrelated predictors?"""
    spec = found.fit.spec
    values, widths = inflation(found.fit)
    if len(values) < 2 and not np.isinf(values).any():
        none, verdict = Test("", math.nan, math.nan, matters=False), "there are no two terms to compete"
        return Evidence([none], lambda _: verdict, lambda _: (none, verdict, ""))
    if np.isnan(values).all():
        raise LinmodError("separation leaves no term with a finite estimate")
    sizes, columns = adjusted(values, widths), found.n - found.df - spec.intercept
    # Unequal weights leave fewer rows in effect: Kish's (sum w)^2 / sum w^2.
    weights = found.design.weights / found.design.weights.max(initial=1e-300)
    df = found.df * float(weights.sum() ** 2 / max(weights @ weights, 1.0)) / max(found.n, 1)
    tests = []
    for j in np.argsort(-sizes, kind="stable")[: np.count_nonzero(~np.isnan(sizes))].tolist():
        width = int(widths[j])
        name, figure = ("VIF", values[j]) if width == 1 else ("adjusted GVIF", sizes[j])
        p_value = _chance(float(values[j]), width, columns - width, df)
        large = bool(sizes[j] ** 2 > _MAX_VIF)
        tests.append(Test(name, float(figure), p_value, subject=spec.terms[j].label, matters=large))
    worst = tests[0]

    def passed(_: Test) -> str:
        fault = "more than chance gives so few rows" if worst.matters else "collinearity"
        return f"no evidence of {fault} (largest {worst.name} {worst.statistic:.3g})"

    def failed(failures: list[Test]) -> tuple[Test, str, str]:
        labels = {test.subject for test in failures}
        failures = [test for test in tests if test.subject in labels]
        shown, terms = failures[0], first_few([test.subject for test in failures])
        verdict = f"{shown.name} up to {shown.statistic:.3g} in {terms}"
        if math.isinf(shown.statistic):
            verdict = f"exact dependence in {terms}"
        reads = [name for term in spec.terms for v in term.variables for name in spec.variables[v].columns]
        centre = ", or centre those in powers and interactions" * (len(set(reads)) < len(reads))
        return shown, verdict, f"Drop or combine terms{centre}. Predictions are not harmed."

    return Evidence(tests, passed, failed, worst)
