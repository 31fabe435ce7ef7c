"""Tables of Wald tests of a fit's terms, which need only its estimates and a covariance."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from linmod.design import Term
from linmod.inference.anova.submodels import term_columns
from linmod.inference.anova.table import (
    AnovaTable,
    Variation,
    chi_squared_p,
    f_test,
    numeric_table,
    per_df,
    term_index,
    terms_heading,
)
from linmod.inference.anova.term_hypotheses import (
    Hypothesis,
    across_predictors,
    against_first_levels,
    coefficient_hypotheses,
    free_of_units,
    have_one_unit,
    last_functions,
    partial_hypotheses,
    sequential_hypotheses,
)
from linmod.model.abilities import AbsorbedEffects, Likelihood, Scores
from linmod.model.covariance import Covariance
from linmod.model.estimates import Estimates
from linmod.model.protocol import Model

if TYPE_CHECKING:
    from linmod._native import Floats


def is_absorbed_least_squares(model: Model) -> bool:
    """Whether it is the linear model that has a dummy for each absorbed level, with no instruments."""
    return isinstance(model, AbsorbedEffects) and isinstance(model, Likelihood) and model.family.is_normal


class _OfLeastSquares(AnovaTable):
    """Classical F tests of least squares, which are ratios of sums of squares although none is shown."""

    def _variation(self) -> Variation:
        rows = self.table.iloc[:-1].drop(index="(Intercept)", errors="ignore")
        df, df_error = rows["df"].to_numpy(), np.full(len(rows), self.table["df"].iloc[-1])
        sums = rows["statistic"].to_numpy() * df
        return Variation(rows.index, sums, df, df_error, df_error, math.nan, math.nan)


def wald_table(model: Model, type: int, coding: Floats | None, covariance: Covariance) -> AnovaTable:
    """Each term's test. Type III needs the `coding` that sums to zero."""
    df_vary = covariance.df_vary
    if model.term_loadings():
        hypotheses = across_predictors(model, type, coding)
    elif type == 1 or (df_vary and len(model.spec.terms) == 1 and model.rank > 1):  # the types then agree
        hypotheses = sequential_hypotheses(model)
    elif type == 2 and (df_vary or model.parameters.aliased.any()):
        hypotheses = partial_hypotheses(model)
    else:
        hypotheses = coefficient_hypotheses(model, coding)
        if df_vary:
            own = zip(model.spec.terms, list(hypotheses)[model.spec.intercept :], strict=True)
            hypotheses = (
                Hypothesis(t.label, against_first_levels(model.spec, t, h.functions), 0) for t, h in own
            )
    table = (_on_own_df if df_vary else _on_common_df)(model, type, hypotheses, covariance)
    table.notes += [covariance.note] * bool(
        covariance.clusters or (type == 1 and not df_vary and covariance.note)
    )
    return table


def _tests(
    model: Model, hypotheses: Iterable[Hypothesis], covariance: Covariance
) -> tuple[list[str], Floats]:
    """The labels, and rows of the statistics, their df, their denominators' df and F's scales."""
    labels = []
    tests: list[tuple[float, ...]] = []
    for label, functions, given in hypotheses:
        labels.append(label)
        if len(functions) == given:
            tests.append((math.nan, 0, math.nan, 1))
        else:
            test = Estimates(model, functions, covariance).wald(0.0, given, f"the test of {label}")
            tests.append((test.chi_squared, test.df, test.df_error, test.f_scale))
    return labels, np.array(tests, dtype=float).reshape(-1, 4).T


def _on_common_df(
    model: Model, type: int, hypotheses: Iterable[Hypothesis], covariance: Covariance
) -> AnovaTable:
    """In the layout of car's `Anova`."""
    labels, (statistic, df, _, _) = _tests(model, hypotheses, covariance)
    headers = {"df": "Df", "statistic": "Chisq", "p_value": "Pr(>Chisq)"}
    if model.tests_jointly_by_f(covariance):
        labels, df = [*labels, "Residuals"], np.append(df, covariance.df)
        statistic, p_value = f_test(np.append(statistic, np.nan), df, 1.0, covariance.df)
        headers |= {"statistic": "F", "p_value": "Pr(>F)"}
    else:
        p_value = chi_squared_p(statistic, df)
    table = numeric_table({"df": df, "statistic": statistic, "p_value": p_value}, term_index(labels))
    title = "Analysis of Deviance Table" + " (Type I Wald tests)" * (type == 1)
    of_sums = is_absorbed_least_squares(model) and covariance.is_classical and headers["statistic"] == "F"
    return (_OfLeastSquares if of_sums else AnovaTable)(table, terms_heading(model, title, type), headers)


def _own_hypothesis(model: Model, terms: Sequence[Term], functions: Floats) -> Hypothesis:
    """That of some terms, in functions whose joint degrees of freedom no predictor's units can change."""
    if len(functions) > 1:
        columns = term_columns(model.spec)
        if not have_one_unit(model.spec, [j for term in terms for j in columns[frozenset(term.variables)]]):
            functions = free_of_units(model, functions) @ functions
    return Hypothesis(" + ".join(term.label for term in terms), functions, 0)


def f_tests(model: Model, sets: Iterable[Sequence[Term]]) -> Floats:
    """For each set of terms, after all the others: a row of df, the denominator's df, F and its p-value."""
    own = (_own_hypothesis(model, terms, last_functions(model, terms)) for terms in sets)
    chi_squared, df, df_error, scale = _tests(model, own, model.covariance())[1]
    return np.column_stack([df, df_error, *f_test(chi_squared * scale, df, 1.0, df_error)])


def _on_own_df(
    model: Model, type: int, hypotheses: Iterable[Hypothesis], covariance: Covariance
) -> AnovaTable:
    """In lmerTest's layout. Only a term's own functions are tested, since the df depend on them."""
    terms = {term.label: term for term in model.spec.terms}
    own = (_own_hypothesis(model, [terms[label]], rows[given:]) for label, rows, given in hypotheses)
    labels, (chi_squared, df, df_error, scale) = _tests(model, own, covariance)
    statistic, p_value = f_test(chi_squared * scale, df, 1.0, df_error)
    mean_sq = per_df(chi_squared, df) * model.scale**2
    columns = {
        "sum_sq": ("Sum Sq", mean_sq * df),
        "mean_sq": ("Mean Sq", mean_sq),
        "df": ("NumDF", df),
        "df_error": ("DenDF", df_error),
        "statistic": ("F value", statistic),
        "p_value": ("Pr(>F)", p_value),
    }
    if isinstance(model, Scores):  # a sandwich has no sums of squares
        del columns["sum_sq"], columns["mean_sq"]
    return AnovaTable(
        numeric_table({name: values for name, (_, values) in columns.items()}, term_index(labels)),
        f"Type {'I' * type} Analysis of Variance Table with {covariance.method}'s method",
        {name: header for name, (header, _) in columns.items()},
    )
