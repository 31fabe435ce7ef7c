"""Dropping and adding single terms, and stepwise selection by AIC."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from linmod import formula as formulas
from linmod.design import Spec, Term
from linmod.design.terms import code_terms
from linmod.design.text import listing
from linmod.errors import LinmodError, check_option
from linmod.formula import Formula
from linmod.inference.anova_table import AnovaTable, chi_squared_p, f_test, per_df, wrap_formula
from linmod.inference.comparison import choose_test
from linmod.inference.projection import check_fit
from linmod.inference.submodels import Submodels, Variables, dispersion, unpenalised
from linmod.inference.sums_of_squares import Floats
from linmod.models.fit import Fit
from linmod.models.generalised import GlmFit
from linmod.models.linear import LinearFit
from linmod.models.observations import Observations
from linmod.report.numbers import format_number, round_to

# The terms of the smaller model, and the one that the larger has besides.
Move = tuple[Sequence[Term], Sequence[Term]]


def _scope_formula(fit: Fit, scope: Any) -> Formula:
    """A formula, in which `.` stands for the fit's terms, or a list of terms."""
    if isinstance(scope, list | tuple) and all(isinstance(term, str) for term in scope):
        scope = " + ".join(scope) or "1"
    if not isinstance(scope, str):
        raise LinmodError(f"scope must be a formula such as '~ a * b' or a list of terms, not {scope!r}")
    return formulas.update(fit.spec.parsed, scope if "~" in scope else f"~ {scope}")


def _sets(terms: Iterable[Sequence[str]]) -> dict[Variables, tuple[str, ...]]:
    return {frozenset(term): tuple(term) for term in terms}


def _own_terms(fit: Fit, scope: Any) -> set[Variables]:
    """The terms that `scope` names, all of which must be in the fit."""
    named, own = _sets(_scope_formula(fit, scope).terms), _sets(term.variables for term in fit.spec.terms)
    if unknown := [":".join(term) for key, term in named.items() if key not in own]:
        known = listing(term.label for term in fit.spec.terms) or "none"
        raise LinmodError(f"scope has {listing(unknown)}, which the model lacks; its terms are {known}")
    return set(named)


def _widen(fit: Fit, upper: Formula) -> Observations:
    """The fit's rows with the variables of `upper` too."""
    own = fit.spec.parsed
    if _sets(upper.terms).keys() <= _sets(own.terms).keys():
        return fit.observations
    both = replace(own, variables=own.variables | upper.variables).keep([*own.terms, *upper.terms])
    observations = fit.observations.rebuild(both)
    if lost := observations.n_missing - fit.observations.n_missing:
        extra = listing(label for label in upper.variables if label not in own.variables)
        raise LinmodError(
            f"the scope's variables ({extra}) would change the rows in use by {abs(lost):,} through missing "
            "values; fit the model to the rows that are complete for the whole scope"
        )
    return observations


def _outermost(terms: Sequence[Term]) -> list[Term]:
    """The terms that no other contains, which can go without breaking marginality."""
    larger = [frozenset(term.variables) for term in terms if len(term.variables) > 1]
    return [term for term in terms if not any(map(frozenset(term.variables).__lt__, larger))]


def _drops(terms: Sequence[Term], dropped: Iterable[Term]) -> list[Move]:
    return [([other for other in terms if other is not term], [term]) for term in dropped]


def _adds(spec: Spec, upper: Formula, envelope: Spec) -> list[Move]:
    """The terms of `upper` whose margins in it are all in the model, coded as they would be there."""
    own = _sets(term.variables for term in spec.terms)
    absent = {key: term for key, term in _sets(upper.terms).items() if key not in own}
    ready = [term for key, term in absent.items() if len(key) == 1 or not any(map(key.__gt__, absent))]
    coded = code_terms([*own.values(), *ready], envelope.variables, spec.intercept)
    return [(spec.terms, [term]) for term in coded[len(own) :]]


def _misfit(fit: Fit, deviance: Any) -> Any:
    """Minus twice the log-likelihood of a model with this deviance, up to a constant."""
    if fit.family.name != "gaussian":
        return deviance / dispersion(fit)
    with np.errstate(divide="ignore"):
        return fit.nobs * np.log(deviance / fit.nobs)


def _criterion(fit: Fit, rank: int, deviance: float, k: float) -> float:
    """R's `extractAIC`. A linear model's leaves out the terms that all models on its rows share."""
    if isinstance(fit, GlmFit):  # R does not count an estimated theta here
        return fit.aic + (k - 2) * rank - 2 * fit.settings.family.estimates_theta
    return float(_misfit(fit, deviance)) + k * rank


def _weigh(
    models: Submodels, terms: Sequence[Term], drops: Sequence[Move], adds: Sequence[Move], k: float
) -> dict[str, Floats]:
    """For the model of `terms` and then for each move from it: df, change in deviance, deviance and AIC."""
    fit, here = models.fit, models.change(terms, ())[0]
    changes = np.array([(0, 0), *(models.change(*move)[1] for move in (*drops, *adds))], dtype=float)
    direction = np.array([0] + [-1] * len(drops) + [1] * len(adds))
    deviance = np.maximum(here.deviance - direction * changes[:, 1], 0.0)
    aic = k * (here.rank + direction * changes[:, 0]) + _misfit(fit, deviance)
    if not isinstance(fit, LinearFit):
        with np.errstate(invalid="ignore"):
            aic += _criterion(fit, *here, k) - aic[0]
    changes[0] = np.nan
    return {"df": changes[:, 0], "change": changes[:, 1], "deviance": deviance, "aic": aic}


def _table(fit: Fit, columns: dict[str, Floats], labels: list[str]) -> tuple[pd.DataFrame, dict[str, str]]:
    table = pd.DataFrame(columns, pd.Index(["<none>", *labels], name="term"))
    if isinstance(fit, LinearFit):
        table = table.rename(columns={"change": "sum_sq", "deviance": "rss"})
        return table, {"df": "Df", "sum_sq": "Sum of Sq", "rss": "RSS", "aic": "AIC"}
    headers = {"df": "Df", "deviance": "Deviance"} | ({"aic": "AIC"} if fit.family.has_likelihood else {})
    return table.drop(columns="change"), headers


def _single_terms(
    models: Submodels, moves: list[Move], adding: bool, test: str | None, k: float
) -> AnovaTable:
    fit = models.fit
    linear, shown = isinstance(fit, LinearFit), test not in (None, "none")
    test = choose_test(fit, test if shown else "F" if linear else "Chisq")
    columns = _weigh(models, fit.spec.terms, *(((), moves) if adding else (moves, ())), k)
    df, change, deviance = columns["df"], columns["change"], columns["deviance"]
    if test == "F":
        df_error, error = (fit.df_residual - df, deviance) if adding else (fit.df_residual, deviance[0])
        statistic, p_value = f_test(
            change, df, per_df(np.where(error > 0, error, np.nan), df_error), df_error
        )
        test_headers = {"statistic": "F value", "p_value": "Pr(>F)"}
    else:
        unit = fit.family.dispersion == 1
        if test == "Rao":
            statistic = np.array([math.nan, *(models.score(*move) for move in moves)]) / dispersion(fit)
            name = "Rao score" if unit else "scaled Rao sc."
        else:
            misfit = _misfit(
                fit, np.where(deviance > 0, deviance, np.nan) if fit.family.name == "gaussian" else deviance
            )
            statistic, name = (
                np.append(np.nan, np.abs(misfit[1:] - misfit[0])),
                "LRT" if unit else "scaled dev.",
            )
        p_value = chi_squared_p(statistic, df)
        test_headers = ({} if linear else {"statistic": name}) | {"p_value": "Pr(>Chi)"}
    columns |= {"statistic": statistic, "p_value": p_value}
    table, headers = _table(fit, columns, [extra[0].label for _, extra in moves])
    heading = f"Single term {'additions' if adding else 'deletions'}\n\nModel:\n{wrap_formula(fit.formula)}"
    return AnovaTable(table, heading, headers | test_headers if shown else headers)


def _check_penalty(k: float) -> None:
    if not (isinstance(k, numbers.Real) and 0 <= k < math.inf):
        raise LinmodError(
            f"k={k!r} is not valid; give the penalty for each coefficient: 2 for AIC, log(n) for BIC"
        )


def drop1(fit: Fit, scope: Any = None, *, test: str | None = None, k: float = 2) -> AnovaTable:
    """The fit without each term in turn: those in `scope`, or else all that no other term contains.

    `test` (`"F"`, `"Chisq"` or `"Rao"`) is printed if it is given. `.table` always has a `statistic` and
    `p_value`: by default F for a linear model and the likelihood ratio for a GLM. `k` is AIC's penalty.
    """
    check_fit(fit, "drop1")
    _check_penalty(k)
    terms = fit.spec.terms
    named = None if scope is None else _own_terms(fit, scope)
    dropped = _outermost(terms) if named is None else [t for t in terms if frozenset(t.variables) in named]
    return _single_terms(Submodels(unpenalised(fit)), _drops(terms, dropped), False, test, k)


def add1(fit: Fit, scope: Any, *, test: str | None = None, k: float = 2) -> AnovaTable:
    """The fit with each term of `scope` whose margins it already has. The options are those of `drop1`."""
    check_fit(fit, "add1")
    _check_penalty(k)
    upper = _scope_formula(fit, scope)
    observations = _widen(fit, upper)
    if not (moves := _adds(fit.spec, upper, observations.spec)):
        raise LinmodError(f"scope has no term to add to {fit.formula}")
    return _single_terms(Submodels(unpenalised(fit), observations), moves, True, test, k)


def _moved(spec: Spec, envelope: Spec, term: Term, adding: bool) -> Spec:
    """The design with one term more or less, ordered and coded as by `update`."""
    terms = [other.variables for other in spec.terms if other is not term] + [term.variables] * adding
    parsed = replace(spec.parsed, variables=envelope.parsed.variables).keep(terms)
    parsed = replace(parsed, variables=envelope.parsed.variables).keep(parsed.terms)
    variables = {label: envelope.variables[label] for label in parsed.variables}
    coded = code_terms(parsed.terms, variables, spec.intercept)
    return replace(envelope, parsed=parsed, variables=variables, terms=coded, given_names=None)


def step(
    fit: Fit,
    scope: Any = None,
    *,
    direction: str = "both",
    k: float = 2,
    trace: bool = True,
    steps: int = 1000,
) -> Any:
    """The fit that is reached by dropping or adding one term at a time while AIC falls, as R's `step`.

    `scope` is the largest model, such as `"~ .^2"`, or a dict of `"lower"` and `"upper"` formulas; without it,
    terms are only dropped. `direction` is `"both"`, `"backward"` or `"forward"`. `k=log(n)` selects by BIC.
    `trace` prints each step. Every model, the result included, is fitted to the rows of `fit`.
    """
    check_fit(fit, "step")
    _check_penalty(k)
    check_option("direction", direction, ("both", "backward", "forward"))
    check_option("trace", trace, (False, True))
    if not (isinstance(steps, numbers.Integral) and steps >= 0):
        raise LinmodError(f"steps={steps!r} is not valid; give a whole number")
    bounds = scope if isinstance(scope, Mapping) else {"upper": scope}
    for name in bounds:
        check_option("scope's key", name, ("lower", "upper"))
    lower = set() if bounds.get("lower") is None else _own_terms(fit, bounds["lower"])
    upper = None if bounds.get("upper") is None else _scope_formula(fit, bounds["upper"])
    if upper is None and direction == "forward":
        raise LinmodError("direction='forward' needs a scope with terms to add, such as scope='~ a + b'")
    upper = None if direction == "backward" else upper
    if math.isnan(fit.aic):
        reason = (
            "the fit is perfect" if fit.family.has_likelihood else f"the {fit.family.name} family has none"
        )
        raise LinmodError(f"step needs a likelihood for AIC, and {reason}; use drop1 or anova")

    observations = fit.observations if upper is None else _widen(fit, upper)
    models, spec = Submodels(unpenalised(fit), observations), fit.spec
    title, previous = "Start", math.inf
    for remaining in range(steps, -1, -1):
        current = _criterion(models.fit, *models.change(spec.terms, ())[0], k)
        if trace:
            print(f"{title}:  AIC={format_number(round_to(current, 2))}\n{wrap_formula(spec.formula)}\n")
        if not remaining or not -math.inf < current < previous + 1e-7:
            break
        free = [term for term in _outermost(spec.terms) if frozenset(term.variables) not in lower]
        drops = [] if direction == "forward" else _drops(spec.terms, free)
        adds = [] if upper is None else _adds(spec, upper, observations.spec)
        if (best := _best_move(models, spec.terms, drops, adds, k, trace)) is None:
            break
        spec = _moved(spec, observations.spec, [*drops, *adds][best][1][0], best >= len(drops))
        models.move_to(spec.terms, fit)
        title, previous = "\nStep", current
    return fit if spec is fit.spec else fit._fit_again(observations.with_spec(spec)).announced()


def _best_move(
    models: Submodels, terms: Sequence[Term], drops: list[Move], adds: list[Move], k: float, trace: bool
) -> int | None:
    """Its position among the drops and then the adds; None if no move lowers AIC."""
    if not drops and not adds:
        return None
    columns = _weigh(models, terms, drops, adds, k)
    if len(idle := np.flatnonzero(columns["df"][1 : len(drops) + 1] == 0)):
        return int(idle[-1])  # a term that adds nothing to the rank goes first, and silently
    order = np.argsort(columns["aic"], kind="stable")
    order = order[columns["df"][order] != 0]
    if trace:
        labels = [
            f"{sign} {extra[0].label}" for sign, moves in (("-", drops), ("+", adds)) for _, extra in moves
        ]
        table, headers = _table(models.fit, columns, labels)
        print(AnovaTable(table.iloc[order], "", headers))
    return int(order[0]) - 1 if order[0] else None
