"""Dropping and adding single terms, and stepwise selection by AIC."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar, cast, get_args

import numpy as np
import pandas as pd

from linmod import formula as formulas
from linmod.data.text import listing
from linmod.design import Spec, Term
from linmod.design.observations import Observations
from linmod.design.terms import code_terms
from linmod.errors import LinmodError, check_option, described, lists_keywords, warn
from linmod.formula import Formula
from linmod.inference.anova.comparison import choose_test
from linmod.inference.anova.random_terms import REFITTED
from linmod.inference.anova.submodels import Submodels, Variables, without
from linmod.inference.anova.table import (
    AnovaTable,
    chi_squared_p,
    f_test,
    numeric_table,
    per_df,
    term_index,
    wrap_formula,
)
from linmod.inference.anova.wald import f_tests
from linmod.inference.arguments import check_classical
from linmod.model.abilities import (
    Deviances,
    Likelihood,
    RandomEffects,
    require,
)
from linmod.model.fit import Fit, as_fit, model_of
from linmod.report.numbers import format_number, round_to

if TYPE_CHECKING:
    from linmod._native import Floats


Scope: TypeAlias = str | Sequence[str]
TermTest: TypeAlias = Literal["F", "Chisq", "LRT", "LR", "Rao", "none"]
_Fit = TypeVar("_Fit", bound=Fit)
_OWN_F_HEADERS = {"df_error": "DenDF", "statistic": "F value", "p_value": "Pr(>F)"}


def _scope_formula(model: Likelihood, scope: Any) -> Formula:
    """A formula, in which `.` stands for the fit's terms, or a list of terms."""
    if isinstance(scope, list | tuple) and all(isinstance(term, str) for term in scope):
        scope = " + ".join(scope) or "1"
    if not isinstance(scope, str):
        raise LinmodError(
            f"scope must be a formula such as '~ a * b' or a list of terms, not {described(scope)}"
        )
    text = scope if "~" in scope else f"~ {scope}"
    found, own = formulas.update(model.spec.parsed, text), model.spec.parsed.random
    new = [term for term in found.random if term.label not in (one.label for one in own)]
    if new or (found.random and not found.terms and "." not in text):
        raise LinmodError(
            f"scope is for fixed terms, and {(new or found.random)[0].label} is a random one; ranova(fit) "
            "tests those of a fit, and anova(small, large) a new one"
        )
    return found


def _sets(terms: Iterable[Sequence[str]]) -> dict[Variables, tuple[str, ...]]:
    return {frozenset(term): tuple(term) for term in terms}


def _own_terms(model: Likelihood, scope: Any) -> set[Variables]:
    """The terms that `scope` names, all of which must be in the fit."""
    named, own = _sets(_scope_formula(model, scope).terms), _sets(term.variables for term in model.spec.terms)
    if unknown := [":".join(term) for key, term in named.items() if key not in own]:
        known = listing(term.label for term in model.spec.terms) or "none"
        raise LinmodError(f"scope has {listing(unknown)}, which the model lacks; its terms are {known}")
    return set(named)


def _widen(model: Likelihood, upper: Formula) -> tuple[Likelihood, Observations]:
    """The fit, and its rows with the variables of `upper` too.

    Models can be compared only on the same rows, so where those variables have missing values the fit is
    made again on the complete ones.
    """
    own = model.spec.parsed
    if _sets(upper.terms).keys() <= _sets(own.terms).keys():
        return model, model.observations
    both = replace(own, variables=own.variables | upper.variables).keep([*own.terms, *upper.terms])
    observations = model.observations.rebuild(both)
    if observations.n_missing == model.observations.n_missing:
        return model, observations
    wide, kept = observations.spec, _sets(own.terms)
    spec = wide.keep_terms(term.label for term in wide.terms if frozenset(term.variables) in kept)
    complete = model.refit(observations.with_spec(spec))
    warn(
        f"every model is fitted to the {complete.nobs:,} rows with no missing value in the whole scope, "
        f"in place of the fit's {model.nobs:,}"
    )
    return complete, observations


def _outermost(terms: Sequence[Term]) -> list[Term]:
    """The terms that no other contains, which can go without breaking marginality."""
    larger = [frozenset(term.variables) for term in terms if len(term.variables) > 1]
    return [term for term in terms if not any(map(frozenset(term.variables).__lt__, larger))]


def _adds(spec: Spec, upper: Formula, envelope: Spec) -> Sequence[Term]:
    """The terms of `upper` whose margins in it are all in the model, coded as they would be there."""
    own = _sets(term.variables for term in spec.terms)
    absent = {key: term for key, term in _sets(upper.terms).items() if key not in own}
    ready = [term for key, term in absent.items() if len(key) == 1 or not any(map(key.__gt__, absent))]
    coded = code_terms([*own.values(), *ready], envelope.variables, spec.has_constant)
    return coded[len(own) :]


def _misfit(model: Likelihood, deviance: Any) -> Any:
    """Minus twice the log-likelihood of a model with this deviance, up to a constant."""
    if not (model.family.name == "gaussian" and model.estimates_dispersion):
        return deviance / model.dispersion
    with np.errstate(divide="ignore"):
        return model.nobs * np.log(deviance / model.nobs)


def _weigh(
    models: Submodels, terms: Sequence[Term], drops: Sequence[Term], adds: Sequence[Term], k: float
) -> dict[str, Floats]:
    """For the model of `terms` and then for each move from it: df, change in deviance, deviance and AIC.

    As in R's `extractAIC`, a linear model's AIC leaves out what all models on its rows share, and an
    estimated theta is not counted.
    """
    model = models.model
    df, change = models.changes(terms, drops, adds).T
    direction = np.array([0] + [-1] * len(drops) + [1] * len(adds))
    rank, deviance = df[0] + model.absorbed_rank + direction * df, change[0] - direction * change
    if isinstance(model, Deviances):  # any other's is minus twice a log-likelihood, and may be negative
        deviance = np.maximum(deviance, 0.0)
    misfit = _misfit(model, deviance)
    if not model.is_least_squares:
        counted = model.rank + model.absorbed_rank + len(model.nuisance)
        with np.errstate(invalid="ignore"):
            misfit += model.statistics["aic"] - 2 * counted - misfit[0]
    if isinstance(model, RandomEffects):  # its variances are parameters too
        misfit += (k - 2) * (model.n_parameters - model.rank)
    df[0] = change[0] = np.nan
    return {"df": df, "change": change, "deviance": deviance, "aic": misfit + k * rank}


def _table(
    model: Likelihood, columns: dict[str, Floats], labels: list[str]
) -> tuple[pd.DataFrame, dict[str, str]]:
    if model.is_least_squares:
        names = {"change": "sum_sq", "deviance": "rss"}
        columns = {names.get(name, name): values for name, values in columns.items()}
        headers = {"df": "Df", "sum_sq": "Sum of Sq", "rss": "RSS", "aic": "AIC"}
    else:
        columns = {name: values for name, values in columns.items() if name != "change"}
        headers = {"df": "Df", "deviance": "Deviance"} | (
            {"aic": "AIC"} if model.family.has_likelihood else {}
        )
    return numeric_table(columns, term_index(["<none>", *labels])), headers


def _own_f_tests(
    model: Likelihood, observations: Observations, moved: Sequence[Term], adding: bool
) -> Floats:
    """Each term's `f_tests`, in the fit that has it."""
    if not adding:
        return f_tests(model, [[term] for term in moved])
    specs = (_moved(model.spec, observations.spec, term, True) for term in moved)
    larger = (model.refit(observations.with_spec(spec)) for spec in specs)
    return np.vstack(
        [
            f_tests(fit, [[own for own in fit.spec.terms if set(own.variables) == set(term.variables)]])
            for fit, term in zip(larger, moved, strict=True)
        ]
    )


def _single_terms(
    original: Likelihood,
    observations: Observations,
    moved: Sequence[Term],
    adding: bool,
    test: str | None,
    k: float,
) -> AnovaTable:
    check_option("test", test, (None, *get_args(TermTest)))
    model, terms = original.at_maximum(), original.spec.terms
    heading = (
        f"Single term {'additions' if adding else 'deletions'}\n\nModel:\n{wrap_formula(model.spec.formula)}"
    )
    if not model.is_maximised:
        check_option(f"for a fit from {model.estimator.name}, test", test, (None, "F"))
        found = np.vstack([np.full(4, np.nan), _own_f_tests(model, observations, moved, adding)])
        headers = {"df": "Df", **_OWN_F_HEADERS}
        index = term_index(["<none>", *(term.label for term in moved)])
        table = numeric_table(dict(zip(headers, found.T, strict=True)), index)
        return AnovaTable(table, heading, headers, notes=["The F tests are by Wald's method."])
    models = Submodels(model, observations if adding else None)
    linear, shown = model.is_least_squares, test not in (None, "none")
    own_f = test in (None, "F", "none") and model.tests_terms_by_wald and original.covariance().df_vary
    shown |= test is None and own_f
    own_f |= test in (None, "F", "none") and model.compares_by_wald
    test = "F" if own_f else choose_test(model, test if shown else "F" if linear else "Chisq")
    notes = [REFITTED] * original.is_restricted
    columns = _weigh(models, terms, () if adding else moved, moved if adding else (), k)
    df, change, deviance = columns["df"], columns["change"], columns["deviance"]
    if own_f:
        found = np.vstack([np.full(4, np.nan), _own_f_tests(original, observations, moved, adding)])
        _, columns["df_error"], statistic, p_value = found.T
        test_headers = _OWN_F_HEADERS
        method = "Wald" if model.compares_by_wald else original.covariance().method
        notes += [f"The F tests are by {method}'s method."] * shown
    elif test == "F":
        df_error, error = (model.df_residual - df, deviance) if adding else (model.df_residual, deviance[0])
        variance = per_df(np.where(error > 0, error, np.nan), df_error)
        statistic, p_value = f_test(change, df, variance, df_error)
        test_headers = {"statistic": "F value", "p_value": "Pr(>F)"}
    else:
        unit = not model.estimates_dispersion and model.dispersion == 1
        if test == "Rao":
            scores = [math.nan, *(models.score(without(terms, term), term) for term in moved)]
            statistic, name = np.array(scores) / model.dispersion, "Rao score" if unit else "scaled Rao sc."
        else:
            misfit = _misfit(model, deviance)
            misfit[np.isinf(misfit)] = np.nan
            statistic = np.append(np.nan, np.abs(misfit[1:] - misfit[0]))
            name = "LRT" if unit else "scaled dev."
        p_value = chi_squared_p(statistic, df)
        test_headers = ({} if linear else {"statistic": name}) | {"p_value": "Pr(>Chi)"}
    columns |= {"statistic": statistic, "p_value": p_value}
    table, headers = _table(model, columns, [term.label for term in moved])
    return AnovaTable(table, heading, headers | test_headers if shown else headers, notes=notes)


def _check_penalty(k: float) -> None:
    if not (isinstance(k, numbers.Real) and 0 <= k < math.inf):
        raise LinmodError(
            f"k={described(k)} is not valid; give the penalty for each coefficient: 2 for AIC, log(n) for BIC"
        )


@lists_keywords
def drop1(fit: Fit, scope: Scope | None = None, *, test: TermTest | None = None, k: float = 2) -> AnovaTable:
    """Test and score the fit without each term in turn, as R's `drop1`.

    Parameters
    ----------
    fit : Fit
        The fitted model.
    scope : str or list of str, optional
        The terms to drop, as a formula or a list. By default, all that no other term contains.
    test : {"F", "Chisq", "LRT", "LR", "Rao", "none"}, optional
        The test to print. `.table` always has one: by default F for a linear model, and otherwise the
        likelihood ratio. `lmer` prints its F, on the fit's own kind of degrees of freedom; its AIC and
        likelihood ratio are by maximum likelihood. Random terms stay as they are.
    k : float
        The penalty for each coefficient: 2 for AIC, `log(n)` for BIC.

    Returns
    -------
    AnovaTable
        A row for the fit itself, `<none>`, and one for each term, with `aic`, `statistic` and `p_value`.

    References
    ----------
    Chambers, J. M. and Hastie, T. J., editors (1992). *Statistical Models in S*. Wadsworth &
    Brooks/Cole.

    Examples
    --------
    >>> from linmod import datasets, drop1, lm
    >>> fit = lm("mpg ~ wt + hp", datasets.load("mtcars"))
    >>> drop1(fit).table["aic"].round(1).to_dict()
    {'<none>': 63.8, 'wt': 88.4, 'hp': 73.2}
    """
    model = require(model_of(fit, "drop1"), Likelihood, "drop1")
    check_classical(model, "drop1")
    _check_penalty(k)
    terms = model.spec.terms
    named = None if scope is None else _own_terms(model, scope)
    dropped = _outermost(terms) if named is None else [t for t in terms if frozenset(t.variables) in named]
    return _single_terms(model, model.observations, dropped, False, test, k)


@lists_keywords
def add1(fit: Fit, scope: Scope, *, test: TermTest | None = None, k: float = 2) -> AnovaTable:
    """Test and score the fit with each further term in turn, as R's `add1`.

    If a candidate has missing values, all the models are fitted to the complete rows, with a warning.

    Parameters
    ----------
    fit : Fit
        The fitted model.
    scope : str or list of str
        The candidates, as a list or a formula in which `.` is the fit's terms. Only those whose margins
        are already in the fit are tried.
    test : {"F", "Chisq", "LRT", "LR", "Rao", "none"}, optional
        The test to print. `.table` always has one: by default F for a linear model, and otherwise the
        likelihood ratio. `lmer` prints its F, on the fit's own kind of degrees of freedom; its AIC and
        likelihood ratio are by maximum likelihood. Random terms stay as they are.
    k : float
        The penalty for each coefficient: 2 for AIC, `log(n)` for BIC.

    Returns
    -------
    AnovaTable
        A row for the fit itself, `<none>`, and one for each term, with `aic`, `statistic` and `p_value`.

    References
    ----------
    Chambers, J. M. and Hastie, T. J., editors (1992). *Statistical Models in S*. Wadsworth &
    Brooks/Cole.

    Examples
    --------
    >>> from linmod import add1, datasets, lm
    >>> fit = lm("mpg ~ wt", datasets.load("mtcars"))
    >>> add1(fit, "~ . + hp + drat").table["aic"].round(1).to_dict()
    {'<none>': 73.2, 'hp': 63.8, 'drat': 74.2}
    """
    model = require(model_of(fit, "add1"), Likelihood, "add1")
    check_classical(model, "add1")
    _check_penalty(k)
    upper = _scope_formula(model, scope)
    model, observations = _widen(model, upper)
    if not (added := _adds(model.spec, upper, observations.spec)):
        raise LinmodError(f"scope has no term to add to {model.spec.formula}")
    return _single_terms(model, observations, added, True, test, k)


def _moved(spec: Spec, envelope: Spec, term: Term, adding: bool) -> Spec:
    """The design with one term more or less, ordered and coded as by `update`."""
    terms = [other.variables for other in without(spec.terms, term)] + [term.variables] * adding
    parsed = replace(spec.parsed, variables=envelope.parsed.variables).keep(terms)
    parsed = replace(parsed, variables=envelope.parsed.variables).keep(parsed.terms)
    variables = {label: envelope.variables[label] for label in parsed.variables}
    coded = code_terms(parsed.terms, variables, spec.has_constant)
    return replace(envelope, parsed=parsed, variables=variables, terms=coded, given_names=None)


@lists_keywords
def step(
    fit: _Fit,
    scope: Scope | Mapping[str, Scope] | None = None,
    *,
    direction: Literal["both", "backward", "forward"] = "both",
    k: float = 2,
    trace: bool = True,
    steps: int = 1000,
) -> _Fit:
    """Drop or add one term at a time while AIC falls, as R's `step`.

    Every model is fitted to the rows of `fit`, less (with a warning) any in which a variable of `scope`
    is missing. The p-values of a model that is chosen in this way are too small.

    A mixed model keeps its random terms. A REML fit is scored by maximum likelihood, and the chosen model
    is fitted by REML again.

    Parameters
    ----------
    fit : Fit
        The model to start from.
    scope : str, list of str or dict, optional
        The largest model, such as `"~ .^2"`, or a dict of `"lower"` and `"upper"` formulas. Without it,
        terms are only dropped.
    direction : {"both", "backward", "forward"}
        Whether terms may be dropped, added, or both.
    k : float
        The penalty for each coefficient: 2 for AIC, `log(n)` for BIC.
    trace : bool
        Whether to print each step.
    steps : int
        The most steps to take.

    Returns
    -------
    Fit
        The chosen model, of the same class as `fit` and with the same choice of covariance.

    References
    ----------
    Venables, W. N. and Ripley, B. D. (2002). *Modern Applied Statistics with S*, 4th edition. Springer.

    Examples
    --------
    >>> from linmod import datasets, lm, step
    >>> fit = lm("mpg ~ .", datasets.load("mtcars"))
    >>> step(fit, trace=False).formula
    'mpg ~ wt + qsec + am'
    """
    model = require(model_of(fit, "step"), Likelihood, "step")
    _check_penalty(k)
    check_option("direction", direction, ("both", "backward", "forward"))
    check_option("trace", trace, (False, True))
    if not (isinstance(steps, numbers.Integral) and steps >= 0):
        raise LinmodError(f"steps={described(steps)} is not valid; give a whole number")
    bounds: Mapping[str, Any] = scope if isinstance(scope, Mapping) else {"upper": scope}
    for name in bounds:
        check_option("scope's key", name, ("lower", "upper"))
    lower = set() if bounds.get("lower") is None else _own_terms(model, bounds["lower"])
    upper = None if bounds.get("upper") is None else _scope_formula(model, bounds["upper"])
    if upper is None and direction == "forward":
        raise LinmodError("direction='forward' needs a scope with terms to add, such as scope='~ a + b'")
    upper = None if direction == "backward" else upper
    if not model.is_maximised:
        raise LinmodError(
            f"step needs fits that maximise a likelihood, and a fit from {model.estimator.name} does not; "
            "use drop1 or anova"
        )
    if math.isnan(model.statistics["aic"]):
        reason = (
            "the fit is perfect"
            if model.family.has_likelihood
            else f"the {model.family.name} family has none"
        )
        raise LinmodError(f"step needs a likelihood for AIC, and {reason}; use drop1 or anova")

    model, observations = (model, model.observations) if upper is None else _widen(model, upper)
    models, spec = Submodels(model.at_maximum(), observations), model.spec
    title, previous = "Start", math.inf
    if trace and model.is_restricted:
        print(f"{REFITTED}\n")
    for remaining in range(steps, -1, -1):
        free = [term for term in _outermost(spec.terms) if frozenset(term.variables) not in lower]
        drops = free if remaining and direction != "forward" else []
        adds = _adds(spec, upper, observations.spec) if remaining and upper is not None else ()
        columns = _weigh(models, spec.terms, drops, adds, k)
        current = float(columns["aic"][0])
        if trace:
            print(f"{title}:  AIC={format_number(round_to(current, 2))}\n{wrap_formula(spec.formula)}\n")
        if not (drops or adds) or not -math.inf < current < previous + 1e-7:
            break
        if not (best := _best_move(model, columns, drops, adds, trace)):
            break
        spec = _moved(spec, observations.spec, [*drops, *adds][best - 1], best > len(drops))
        models.move_to(spec.terms, model)
        title, previous = "\nStep", current
    if spec is not model.spec:
        model = model.refit(observations.with_spec(spec))
        model.warn()
    return fit if model is fit.model else cast(_Fit, as_fit(model))


def _best_move(
    model: Likelihood, columns: dict[str, Floats], drops: Sequence[Term], adds: Sequence[Term], trace: bool
) -> int:
    """The row of `columns` to move to; 0 is to stay."""
    if len(idle := np.flatnonzero(columns["df"][: len(drops) + 1] == 0)):
        return int(idle[-1])  # a term that adds nothing to the rank goes first, and silently
    order = np.argsort(columns["aic"], kind="stable")
    order = order[columns["df"][order] != 0]
    if trace:
        labels = [f"- {term.label}" for term in drops] + [f"+ {term.label}" for term in adds]
        table, headers = _table(model, columns, labels)
        print(AnovaTable(table.iloc[order], "", headers))
    return int(order[0])
