"""Tables of Wald tests of a fit's terms, which need only its estimates and a covariance."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from linmod.design import INTERCEPT
from linmod.inference.anova.table import (
    AnovaTable,
    chi_squared_p,
    f_test,
    numeric_table,
    term_index,
    terms_heading,
)
from linmod.inference.anova.term_hypotheses import (
    Hypothesis,
    coefficient_hypotheses,
    partial_hypotheses,
    sequential_hypotheses,
)
from linmod.model.covariance import Covariance
from linmod.model.estimates import Estimates
from linmod.model.protocol import Model

if TYPE_CHECKING:
    from linmod._native import Floats


def wald_table(model: Model, type: int, coding: Floats | None, covariance: Covariance) -> AnovaTable:
    """Each term's test. Type III needs the `coding` that sums to zero."""
    with np.errstate(all="ignore"):
        df_vary = isinstance(covariance.degrees(covariance.basis[:1]), np.ndarray)
    if type == 1:
        hypotheses = sequential_hypotheses(model)
    elif type == 2 and (df_vary or model.parameters.aliased.any()):
        hypotheses = partial_hypotheses(model)
    else:
        hypotheses = coefficient_hypotheses(model, coding)
    table = (_on_own_df if df_vary else _on_common_df)(model, type, hypotheses, covariance)
    table.notes += [covariance.note] * bool(
        covariance.clusters or (type == 1 and not df_vary and covariance.note)
    )
    return table


def _tests(
    model: Model, hypotheses: Iterable[Hypothesis], covariance: Covariance
) -> tuple[list[str], Floats]:
    """The labels, and rows of the statistics, their degrees of freedom and their denominators'."""
    labels, tests = [], []
    for label, functions, given in hypotheses:
        labels.append(label)
        if len(functions) == given:
            tests.append((math.nan, 0, math.nan))
        else:
            tests.append(Estimates(model, functions, covariance).wald(0.0, given, f"the test of {label}")[:3])
    return labels, np.array(tests, dtype=float).reshape(-1, 3).T


def _on_common_df(
    model: Model, type: int, hypotheses: Iterable[Hypothesis], covariance: Covariance
) -> AnovaTable:
    """In the layout of car's `Anova`."""
    labels, (statistic, df, _) = _tests(model, hypotheses, covariance)
    headers = {"df": "Df", "statistic": "Chisq", "p_value": "Pr(>Chisq)"}
    if model.tests_jointly_by_f(covariance):
        labels, df = [*labels, "Residuals"], np.append(df, covariance.df)
        statistic, p_value = f_test(np.append(statistic, np.nan), df, 1.0, covariance.df)
        headers |= {"statistic": "F", "p_value": "Pr(>F)"}
    else:
        p_value = chi_squared_p(statistic, df)
    table = numeric_table({"df": df, "statistic": statistic, "p_value": p_value}, term_index(labels))
    title = "Analysis of Deviance Table" + " (Type I Wald tests)" * (type == 1)
    return AnovaTable(table, terms_heading(model, title, type), headers)


def _on_own_df(
    model: Model, type: int, hypotheses: Iterable[Hypothesis], covariance: Covariance
) -> AnovaTable:
    """In lmerTest's layout. Only a term's own functions are tested, since the df depend on them."""
    own = (Hypothesis(label, rows[given:], 0) for label, rows, given in hypotheses if label != INTERCEPT)
    labels, (chi_squared, df, df_error) = _tests(model, own, covariance)
    statistic, p_value = f_test(chi_squared, df, 1.0, df_error)
    mean_sq = statistic * model.scale**2
    columns = {
        "sum_sq": ("Sum Sq", mean_sq * df),
        "mean_sq": ("Mean Sq", mean_sq),
        "df": ("NumDF", df),
        "df_error": ("DenDF", df_error),
        "statistic": ("F value", statistic),
        "p_value": ("Pr(>F)", p_value),
    }
    return AnovaTable(
        numeric_table({name: values for name, (_, values) in columns.items()}, term_index(labels)),
        f"Type {'I' * type} Analysis of Variance Table with {covariance.label}'s method",
        {name: header for name, (header, _) in columns.items()},
    )
