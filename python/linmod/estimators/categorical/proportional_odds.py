"""Likelihood-ratio tests that a cumulative link model's slopes are the same at every threshold."""

from __future__ import annotations

import math

import numpy as np

from linmod.errors import ConvergenceWarning, LinmodError, warn
from linmod.estimators.categorical.cumulative import OrdinalModel
from linmod.inference.anova.table import AnovaTable, chi_squared_p, numeric_table, term_index, wrap_formula
from linmod.inference.arguments import check_classical

_HEADERS = {"df": "Df", "loglik": "logLik", "aic": "AIC", "statistic": "LRT", "p_value": "Pr(>Chi)"}


def proportional_odds(model: OrdinalModel) -> AnovaTable:
    """Each term, with its margins, is given its own slopes at each threshold; and then all terms are."""
    spec = model.spec
    check_classical(model, "the test of proportional odds")
    if np.count_nonzero(model.totals) < 3 or not spec.terms:
        raise LinmodError(
            "the test of proportional odds needs a term, and a response with three classes or more"
        )
    freed = {
        term.label: [other.label for other in spec.terms if set(other.variables) <= set(term.variables)]
        for term in spec.terms
    }
    freed["<all>"] = list(freed)
    own = model.n_parameters, model.maximum.loglik
    fits: dict[tuple[str, ...], tuple[int, float]] = {(): own}
    for label, terms in freed.items():
        if tuple(terms) not in fits:
            found = model.estimator.maximise(model.observations, spec.keep_terms(terms, recode=False))[0]
            if not found.converged:
                warn(f"the test of {label} is NaN, as its model did not converge", ConvergenceWarning)
            fits[tuple(terms)] = (
                int(np.count_nonzero(~found.aliased)),
                found.loglik if found.converged else math.nan,
            )
    rank, loglik = np.array([own, *(fits[tuple(terms)] for terms in freed.values())], dtype=float).T
    df, statistic = rank - rank[0], np.maximum(2 * (loglik - loglik[0]), 0)
    aic = model.statistics["aic"] + 2 * df - statistic
    df[0] = statistic[0] = np.nan
    columns = dict(zip(_HEADERS, (df, loglik, aic, statistic, chi_squared_p(statistic, df)), strict=True))
    heading = f"Tests of nominal effects\n\nformula: {wrap_formula(spec.formula)}"
    return AnovaTable(numeric_table(columns, term_index(["<none>", *freed])), heading, _HEADERS)
