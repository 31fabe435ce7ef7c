"""Likelihood-ratio tests of mixed models: of nested fits against each other, and of each random term."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from linmod.errors import ConvergenceWarning, LinmodError, check_option, lists_keywords, warn
from linmod.inference.anova.nesting import check_nested
from linmod.inference.anova.table import (
    AnovaTable,
    chi_squared_p,
    numeric_table,
    term_index,
    wrap_formula,
)
from linmod.inference.anova.wald import f_tests
from linmod.model import statistics
from linmod.model.abilities import Likelihood, RandomEffects, require
from linmod.model.criteria import unrounded
from linmod.model.fit import Fit, model_of

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

REFITTED = "The likelihoods are of refits by maximum likelihood, as REML's cannot compare fixed effects."
_BOUNDARY = "A variance of 0 is on the boundary, so its p-value is too large: about twice, for one variance."


def mixed_criterion(model: Likelihood) -> float:
    """Minus twice the log-likelihood, on the terms of a mixed model's."""
    if isinstance(model, RandomEffects):
        return model.deviance
    return unrounded(model.observations, model.estimator.family, model.deviance, model.statistics["loglik"])


def _variance_count(model: Likelihood) -> int:
    labels = model.variance_labels() if isinstance(model, RandomEffects) else ()
    return sum(len(effects) == 1 for _, effects in labels)


def _gains(differences: ArrayLike) -> ArrayLike:
    """Falls in the criterion, with zero for those within the fits' tolerance."""
    return np.where(np.less(differences, 1e-9), 0.0, differences)


def compare_mixed(fits: Sequence[Likelihood], test: str | None) -> AnovaTable:
    """Nested fits, some or all of them mixed, from the smallest to the largest, in lme4's layout."""
    check_option("test", test, (None, "Chisq", "LRT", "LR", "F"))
    order = sorted(range(len(fits)), key=lambda i: fits[i].n_parameters)
    fits, numbers = [fits[i] for i in order], [i + 1 for i in order]
    check_nested(fits, numbers)
    models = "\n".join(
        f"Model {i}: {wrap_formula(m.spec.formula)}" for i, m in zip(numbers, fits, strict=True)
    )
    if test == "F":
        return _compare_by_f(fits, pd.Index(numbers), models)
    mixed = [model for model in fits if isinstance(model, RandomEffects)]
    same_fixed = fits[0].rank == fits[-1].rank
    if restricted := same_fixed and all(model.is_restricted for model in mixed):
        # A REML criterion depends on how the fixed effects are coded, but its gain from the groups does not.
        base = mixed[-1].criterion_without_groups()
        criteria = [base] * (len(fits) - len(mixed))
        criteria += [base + model.deviance - model.criterion_without_groups() for model in mixed]
        notes = ["The fixed effects are the same, so these are the REML likelihoods."]
    else:
        criteria = [mixed_criterion(model.at_maximum()) for model in fits]
        notes = [REFITTED] * any(model.is_restricted for model in mixed)
    npar, deviance = np.array([model.n_parameters for model in fits]), np.array(criteria)
    df, statistic = np.diff(npar, prepend=np.nan), _gains(-np.diff(deviance, prepend=np.nan))
    measures = statistics.criteria(-deviance / 2, npar, fits[0].nobs)
    columns = {
        "npar": ("npar", npar),
        "aic": ("AIC", measures["aic"]),
        "bic": ("BIC", measures["bic"]),
        "loglik": ("logLik", measures["loglik"]),
        "deviance": ("REMLcrit" if restricted else "deviance", deviance),
        "statistic": ("Chisq", statistic),
        "df": ("Df", df),
        "p_value": ("Pr(>Chisq)", chi_squared_p(statistic, df)),
    }
    notes += [_BOUNDARY] * (_variance_count(fits[0]) < _variance_count(fits[-1]))
    table = numeric_table({name: values for name, (_, values) in columns.items()}, pd.Index(numbers))
    headers = {name: header for name, (header, _) in columns.items()}
    return AnovaTable(table, f"Likelihood ratio tests\n\n{models}", headers, notes=notes)


def _compare_by_f(fits: Sequence[Likelihood], index: pd.Index, models: str) -> AnovaTable:
    """Each fit's F test of the terms that the one before it lacks."""
    rows = [(math.nan,) * 4]
    for small, large in itertools.pairwise(fits):
        covariance, own = large.covariance(), large.spec
        if not (
            large.tests_jointly_by_f(covariance)
            and small.n_parameters - small.rank == large.n_parameters - large.rank
            and set(small.spec.terms) < set(own.terms)
            and small.spec.intercept == own.intercept
            and [node.label for node in small.spec.offsets] == [node.label for node in own.offsets]
        ):
            raise LinmodError(
                "test='F' is for fits from lmer that differ only by whole fixed terms; "
                "leave it out, or use linear_hypothesis"
            )
        rows.append(f_tests(large, [[term for term in own.terms if term not in small.spec.terms]])[0])
    headers = {"df": "NumDF", "df_error": "DenDF", "statistic": "F value", "p_value": "Pr(>F)"}
    table = numeric_table(dict(zip(headers, np.array(rows).T, strict=True)), index)
    return AnovaTable(table, f"F tests with {covariance.method}'s method\n\n{models}", headers)


@lists_keywords
def ranova(fit: Fit) -> AnovaTable:
    """Test each random term of a mixed model by its likelihood ratio, as lmerTest's `ranova`.

    A term with slopes loses each in turn, with its correlations, and any other term is left out. A REML fit
    is compared by its REML likelihood. The p-values are the plain chi-squared ones, which are too large
    because a variance of 0 is on the boundary: about twice, for one variance.

    Parameters
    ----------
    fit : Fit
        A fit from `lmer` or `glmer`.

    Returns
    -------
    AnovaTable
        A row for the fit itself, `<none>`, and one for each simpler model, with `npar`, `loglik`, `aic`,
        `statistic`, `df` and `p_value`.

    References
    ----------
    Kuznetsova, A., Brockhoff, P. B. and Christensen, R. H. B. (2017). "lmerTest package: tests in linear
    mixed effects models". *Journal of Statistical Software* 82(13), 1-26.

    Examples
    --------
    >>> from linmod import datasets, lmer, ranova
    >>> fit = lmer("Reaction ~ Days + (Days | Subject)", datasets.load("sleepstudy"))
    >>> ranova(fit).table["statistic"].dropna().round(2).to_dict()
    {'Days in (Days | Subject)': 42.84}
    """
    model = require(model_of(fit, "ranova"), RandomEffects, "ranova")
    simpler = list(model.simpler_models())
    for one in simpler:
        if not one.converged:
            warn(
                f"the model without {one.label} did not converge, so its test is unreliable",
                ConvergenceWarning,
            )
    df = np.array([0, *(one.fewer for one in simpler)], dtype=float)
    npar, criteria = model.n_parameters - df, np.array([model.deviance, *(one.criterion for one in simpler)])
    df[0], statistic = math.nan, np.append(math.nan, _gains(criteria[1:] - criteria[0]))
    headers = {"npar": "npar", "loglik": "logLik", "aic": "AIC", "statistic": "LRT", "df": "Df"}
    headers["p_value"] = "Pr(>Chisq)"
    values = (npar, -criteria / 2, criteria + 2 * npar, statistic, df, chi_squared_p(statistic, df))
    labels = term_index(["<none>", *(one.label for one in simpler)])
    kind = "REML likelihood" if model.is_restricted else "Likelihood"
    heading = f"{kind} ratio tests of the random terms\n\nModel:\n{wrap_formula(model.spec.formula)}"
    table = numeric_table(dict(zip(headers, values, strict=True)), labels)
    return AnovaTable(table, heading, headers, notes=[_BOUNDARY])
