"""The analysis of variance or deviance of one fit, of types I, II and III."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from linmod.data.text import listing
from linmod.design import Spec
from linmod.design.observations import take
from linmod.errors import LinmodError, check_option, lists_keywords, warn
from linmod.inference.anova.comparison import choose_test, compare, deviance_tests
from linmod.inference.anova.manova import compare_responses, manova
from linmod.inference.anova.random_terms import REFITTED, compare_mixed
from linmod.inference.anova.submodels import (
    Submodels,
    factor_and_tolerance,
    term_columns,
    term_labels,
    without_noise,
)
from linmod.inference.anova.sum_coding import sum_coded, to_sum_coding
from linmod.inference.anova.sums_of_squares import adjusted_for, hypothesis_sum, term_sums
from linmod.inference.anova.table import (
    AnovaTable,
    AnovaType,
    anova_type,
    chi_squared_p,
    f_test,
    numeric_table,
    per_df,
    term_index,
    terms_heading,
)
from linmod.inference.anova.term_hypotheses import coefficient_hypotheses
from linmod.inference.anova.wald import wald_table
from linmod.inference.anova.wald_comparison import compare_by_wald
from linmod.inference.arguments import check_classical, check_squares, is_replaced
from linmod.inference.means.scales import link_name
from linmod.model.abilities import Deviances, LeastSquares, Likelihood, RandomEffects, require
from linmod.model.fit import Fit, model_of
from linmod.model.protocol import Model, Request
from linmod.model.responses import SeveralResponses

if TYPE_CHECKING:
    from linmod._native import Floats
    from linmod.model.options import Clusters, CovarianceChoice

_TESTS = (None, "Chisq", "LRT", "LR", "F", "Rao", "Wald")


@lists_keywords
def anova(
    fit: Fit,
    *others: Fit,
    type: AnovaType = 1,
    test: Literal["F", "Chisq", "LRT", "LR", "Rao", "Wald", "Pillai", "Wilks", "Hotelling-Lawley", "Roy"]
    | None = None,
    vcov: CovarianceChoice | None = None,
    cluster: Clusters = None,
) -> AnovaTable:
    """Test each term of a fit, or each of several nested fits against the one before it.

    The tests are of sums of squares for a linear model, and of deviances for any other with a
    likelihood. They are Wald tests for a model with none, and under a robust covariance.

    A linear model of several responses gets MANOVA. Its table has all four statistics, and the chosen
    one's approximate F as `statistic`.

    Fits from `rq` at several quantiles get the test that their slopes are equal.

    A mixed model's terms get Wald tests: F on the fit's own kind of degrees of freedom for `lmer`, and
    chi-squared for `glmer`. Several fits, of which `lm` or `glm` may be the smallest, get likelihood
    ratios. REML fits whose fixed effects differ are refitted by maximum likelihood, and a note says so.

    Parameters
    ----------
    fit : Fit
        The fitted model, or the first of several.
    *others : Fit
        Fits of the same data, each nested in its neighbour or the other way round.
    type : {1, 2, 3}
        1 enters the terms in order, as R's `anova`. As in car's `Anova`, 2 tests each after all that do
        not contain it, and 3 after all others, under sum-to-zero contrasts whatever the fit's. Roman
        numerals work too.
    test : {"F", "Chisq", "LRT", "LR", "Rao", "Wald", "Pillai", "Wilks", "Hotelling-Lawley", "Roy"}, optional
        For a GLM: the F test, the likelihood ratio (three spellings), the score test, or Wald's. The
        default is R's. For `lmer`, `"LRT"` tests terms by likelihood ratios, and `"F"` compares fits
        that differ in their fixed terms by the larger one's F test. The last four are for several
        responses, where the default is Pillai's.
    vcov : str or array, optional
        Another covariance than the fit's own, such as `"HC3"`, as in `Fit.vcov`.
    cluster : str, array or list, optional
        The clusters of a cluster-robust covariance, as in `Fit.vcov`.

    Returns
    -------
    AnovaTable
        A row for each term or fit, with `df`, `statistic` and `p_value` among the columns of `.table`.

    References
    ----------
    Chambers, J. M. and Hastie, T. J., editors (1992). *Statistical Models in S*. Wadsworth &
    Brooks/Cole.

    Fox, J. and Weisberg, S. (2019). *An R Companion to Applied Regression*, 3rd edition. Sage.

    Examples
    --------
    >>> from linmod import anova, datasets, lm
    >>> fit = lm("mpg ~ wt + factor(cyl)", datasets.load("mtcars"))
    >>> anova(fit, type=2).table["statistic"].dropna().round(2).to_dict()
    {'wt': 18.08, 'factor(cyl)': 7.29}
    """
    model, *rest = models = [model_of(each, "anova", several=True) for each in (fit, *others)]
    for each in models:
        check_squares(each)
    number, request = anova_type(type), Request(vcov, cluster)
    if (own := model.own_anova(rest)) is not None:
        if number != 1 or test not in (None, "F", "Wald") or not request.is_default:
            raise LinmodError("these fits have one F test, so it takes no type=, test=, vcov= or cluster=")
        return own
    if rest:
        if number != 1:
            raise LinmodError("type= is for the terms of one fit; leave it out to compare fits")
        if all(each.compares_by_wald for each in models):
            return compare_by_wald(models, test, request)
        if not (cluster is None and (vcov is None or (isinstance(vcov, str) and vcov == "classical"))):
            raise LinmodError("vcov= and cluster= are for the terms of one fit; see also linear_hypothesis")
        for each in models if vcov is None else ():
            check_classical(each, "a comparison of fits")
        if any(each.spec.responses for each in models):
            use = "a comparison with a fit of several responses"
            return compare_responses([require(each, SeveralResponses, use) for each in models], test)
        fits = [require(each, Likelihood, "a comparison of fits") for each in models]
        return (compare_mixed if any(isinstance(each, RandomEffects) for each in fits) else compare)(
            fits, test
        )
    if number < 3:
        return _of_terms(_near_origins(model, number, request), number, None, test, request)
    model, coding = _for_type_three(model)
    table = _of_terms(model, 3, coding, test, request)
    table.notes += _tested_at_zero(model.spec)
    return table


def _near_origins(model: Model, type: int, request: Request) -> Model:
    """The fit for tests of types I and II, which do not depend on the variables' origins."""
    if not request.is_default:
        near = model.nearby() if isinstance(request.type, str | None) else None
    elif type == 1 and model.chosen is None and isinstance(model, LeastSquares):
        near = None  # its sums need no coefficient
    else:
        near = model.nearby_as_chosen()
    return model if near is None else near.model


def _of_terms(
    model: Model, type: int, coding: Floats | None, test: str | None, request: Request
) -> AnovaTable:
    """By sums of squares or likelihood ratios where the model and covariance allow, or else by Wald's."""
    if isinstance(model, SeveralResponses):
        return manova(model if request.is_default else model.under(request), type, coding, test)
    check_option("test", test, (None, "F") if isinstance(model, LeastSquares) else _TESTS)
    covariance = model.covariance(request)
    replaced = is_replaced(model, request, covariance)
    if isinstance(model, LeastSquares):
        return wald_table(model, type, coding, covariance) if replaced else _variance(model, type, coding)
    by_wald = replaced or model.tests_terms_by_wald or not isinstance(model, Likelihood)
    own_f = test == "F" and model.tests_terms_by_wald and model.tests_jointly_by_f(covariance)
    if test == "Wald" or own_f or (test is None and by_wald):
        return wald_table(model, type, coding, covariance)
    if replaced:
        check_option("with a robust covariance, test", test, (None, "Wald"))
    likelihood = require(model, Likelihood, f"test={test!r}")
    if type == 1:
        table = _sequential_deviance(likelihood.at_maximum(), choose_test(likelihood, test))
    else:
        table = _partial_deviance(likelihood.at_maximum(), type, choose_test(likelihood, test or "Chisq"))
    table.notes += [REFITTED] * likelihood.is_restricted
    return table


def _for_type_three(model: Model) -> tuple[Model, Floats]:
    """The fit to test, and the matrix that puts its coefficients in sum-to-zero coding."""
    check_full_rank(model, "type III tests are", "use type=2")
    if (coding := to_sum_coding(model.spec)) is not None:
        return model, coding
    warn(
        f"{model.spec.formula} leaves out an interaction's margins, so what it fits depends on its "
        "contrasts; these type III tests are of the model with sum-to-zero contrasts"
    )
    model = model.refit(model.observations.with_spec(sum_coded(model.spec)))
    check_full_rank(model, "type III tests are", "use type=2")
    return model, np.eye(len(model.spec.assign))


def check_full_rank(model: Model, what: str, remedy: str) -> None:
    """Refuse a fit with aliased coefficients, naming an empty cell if that is the cause."""
    if model.rank == len(model.names):
        return
    aliased = [name for name, flag in zip(model.names, model.parameters.aliased, strict=True) if flag]
    cause = next(_empty_cells(model), None) or f"the fit has aliased coefficients ({listing(aliased)})"
    raise LinmodError(f"{what} not defined, as {cause}; {remedy}")


def _empty_cells(model: Model) -> Iterator[str]:
    """In words, the first empty cell of each term that has an aliased coefficient."""
    if not model.observations.in_memory:
        return
    spec, frame, rows = model.spec, model.observations.frame("this"), model.observations.active
    aliased = model.parameters.aliased
    if loadings := model.term_loadings():
        aliased = np.asarray(loadings[0][:, aliased].any(axis=1))
    for number in sorted({spec.assign[j] for j in np.flatnonzero(aliased)} - {0}):
        factors = [v for v in map(spec.variables.__getitem__, spec.terms[number - 1].variables) if v.levels]
        seen = np.zeros([len(factor.levels) for factor in factors], dtype=bool)
        codes: list[Any] = [take(frame.arrays[factor.label][0], rows) for factor in factors]
        seen[tuple(codes)] = True
        if len(empty := np.argwhere(~seen)):
            cell = ", ".join(
                f"{f.label} = {f.levels[code]}" for f, code in zip(factors, empty[0], strict=True)
            )
            yield f"the cell {cell} is empty" + (f" (as are {len(empty) - 1} more)" if len(empty) > 1 else "")


def _tested_at_zero(spec: Spec) -> list[str]:
    """A note for each numeric variable that, by its interactions, holds other terms' type III tests at 0."""
    terms = {frozenset(term.variables): term.label for term in spec.terms}
    notes = []
    for label, variable in spec.variables.items():
        margins = [name for term, name in terms.items() if label not in term and term | {label} in terms]
        if variable.contrast is None and margins:
            tested = f"{', '.join(margins)} {'is' if len(margins) == 1 else 'are'} tested"
            notes.append(f"Note: {tested} at {label} = 0; centre {label} to test elsewhere, or use type=2.")
    return notes


def _variance(model: LeastSquares, type: int, coding: Floats | None) -> AnovaTable:
    if type > 1 and model.rank == len(model.spec.assign):
        root, effects = model.parameters.root, model.parameters.r[:-1, -1]
        labels, ss, df = [], [], []
        for label, rows, given in coefficient_hypotheses(model, coding):
            labels.append(label)
            ss.append(hypothesis_sum(_times(rows, root), effects, given))
            df.append(len(rows) - given)
    else:
        columns, names = term_columns(model.spec), term_labels(model.spec)
        r, tolerance = factor_and_tolerance(model)
        sums = term_sums(r, columns, type, tolerance)
        shown = [i for i, term in enumerate(columns) if term and (type > 1 or sums[1, i])]
        ss, df = sums[:, shown].tolist()
        labels = [names[term] for i, term in enumerate(columns) if i in shown]
    df_all = np.array([*df, model.df_residual], dtype=float)
    ss_all = np.append(without_noise(ss, model), model.deviance)
    if type > 1:
        ss_all[:-1][df_all[:-1] == 0] = np.nan
    statistic, p_value = f_test(np.append(ss_all[:-1], np.nan), df_all, model.dispersion, model.df_residual)
    table = _table([*labels, "Residuals"], df_all, "sum_sq", ss_all, statistic=statistic, p_value=p_value)
    if type == 1:
        title, headers = "Analysis of Variance Table", {"df": "Df", "sum_sq": "Sum Sq", "mean_sq": "Mean Sq"}
    else:
        title, headers = "Anova Table", {"sum_sq": "Sum Sq", "df": "Df"}
    headers |= {"statistic": "F value", "p_value": "Pr(>F)"}
    return AnovaTable(table, terms_heading(model, title, type), headers)


def _times(rows: Floats, matrix: Floats) -> Floats:
    """`rows @ matrix`, for rows that are mostly zero."""
    used = rows.any(axis=0)
    return rows[:, used] @ matrix[used]


def _table(labels: list[str], df: Any, name: str, sums: Any, **more: Any) -> pd.DataFrame:
    columns = {"df": df, name: sums, "mean_sq": per_df(sums, df), **more}
    return numeric_table(columns, term_index(labels))


def _sequential_deviance(model: Likelihood, test: str) -> AnovaTable:
    models, terms = Submodels(model), model.spec.terms
    steps = [(terms[:i], terms[i]) for i in range(len(terms))]
    df, deviance = np.array([(math.nan, math.nan), *(models.gain(*step) for step in steps)]).T
    nested = [models.size(terms[:i]) for i in range(len(terms) + 1)]
    score = np.array([math.nan, *(models.score(*step) for step in steps)]) if test == "Rao" else None
    tests, test_headers = deviance_tests(model, test, df, deviance, score)
    table = _table(
        ["NULL", *(term.label for term in terms)],
        df,
        "deviance",
        deviance,
        df_residual=[model.df_residual + model.rank - size.rank for size in nested],
        residual_deviance=[size.deviance for size in nested],
        **tests,
    )
    heading = (
        f"Analysis of Deviance Table\n\nModel: {model.family.r_name}, link: {link_name(model)}\n\n"
        f"Response: {model.spec.response}\n\nTerms added sequentially (first to last)\n\n"
    )
    headers = {
        "df": "Df",
        "deviance": "Deviance",
        "df_residual": "Resid. Df",
        "residual_deviance": "Resid. Dev",
    }
    return AnovaTable(table, heading, headers | test_headers)


def _partial_deviance(model: Likelihood, type: int, test: str) -> AnovaTable:
    if type == 3 and any(len(term.variables) > 1 for term in model.spec.terms):
        model = model.nested(model.observations.with_spec(sum_coded(model.spec)))
    models, terms = Submodels(model), model.spec.terms
    sets = [frozenset(term.variables) for term in terms]
    steps = []
    for term, variables in zip(terms, sets, strict=True):
        before = set(adjusted_for(variables, sets, type))
        steps.append(([other for other, key in zip(terms, sets, strict=True) if key in before], term))
    df, deviance = np.array([models.gain(*step) for step in steps], dtype=float).reshape(-1, 2).T
    deviance[df == 0] = np.nan
    labels, heading = [term.label for term in terms], terms_heading(model, "Analysis of Deviance Table", type)
    if test == "F":
        pearson = require(model, Deviances, "an F test").pearson
        labels, df = [*labels, "Residuals"], np.append(df, model.df_residual)
        variance = per_df(pearson or math.nan, model.df_residual)
        statistic, p_value = f_test(np.append(deviance, np.nan), df, variance, model.df_residual)
        deviance = np.append(deviance, pearson)
        heading += "\nError estimate based on Pearson residuals \n"
        headers = {
            "deviance": "Sum Sq",
            "df": "Df",
            "statistic": "F value" + "s" * (type == 3),
            "p_value": "Pr(>F)",
        }
    else:
        statistic = (
            np.array([models.score(*step) for step in steps]) if test == "Rao" else deviance
        ) / model.dispersion
        p_value = chi_squared_p(statistic, df)
        headers = {
            "statistic": "Rao score" if test == "Rao" else "LR Chisq",
            "df": "Df",
            "p_value": "Pr(>Chisq)",
        }
    return AnovaTable(
        _table(labels, df, "deviance", deviance, statistic=statistic, p_value=p_value), heading, headers
    )
