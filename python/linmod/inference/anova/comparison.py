"""Several fits side by side: tests of nested models, and information criteria."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linmod.design.observations import take
from linmod.errors import LinmodError, check_option
from linmod.inference.anova.submodels import (
    regress,
    score_statistic,
    without_noise,
)
from linmod.inference.anova.table import (
    AnovaTable,
    chi_squared_p,
    f_test,
    numeric_table,
    per_df,
    wrap_formula,
)
from linmod.model import labelling
from linmod.model.abilities import Deviances, LeastSquares, Likelihood, require
from linmod.model.fit import Fit, model_of
from linmod.report.base import Block
from linmod.report.layout import Grid
from linmod.report.numbers import format_numbers

if TYPE_CHECKING:
    from linmod._native import Floats


def choose_test(model: Likelihood, test: str | None) -> str:
    """`"Chisq"`, `"F"` or `"Rao"`. R's default is F wherever the dispersion is estimated."""
    valid = ("F", "Chisq", "LRT", "LR", "Rao")
    check_option("test", test, (None, *valid[: 4 if isinstance(model, LeastSquares) else 5]))
    if test == "F":
        require(model, Deviances, "an F test")
    if test is None:
        return "F" if model.estimates_dispersion else "Chisq"
    return "Chisq" if test in ("LRT", "LR") else test


def deviance_tests(
    largest: Likelihood, test: str, df: Floats, deviance: Floats, score: Floats | None
) -> tuple[dict[str, Floats], dict[str, str]]:
    """The columns that test changes in deviance against the largest model's dispersion, and their headers."""
    if test == "F":
        df_error = largest.df_residual if largest.estimates_dispersion else math.inf
        statistic, p_value = f_test(deviance, df, largest.dispersion, df_error)
        return {"statistic": statistic, "p_value": p_value}, {"statistic": "F", "p_value": "Pr(>F)"}
    statistic = np.where(df == 0, np.nan, np.abs(deviance if score is None else score) / largest.dispersion)
    columns, headers = (
        {"statistic": statistic, "p_value": chi_squared_p(statistic, df)},
        {"p_value": "Pr(>Chi)"},
    )
    return (columns, headers) if score is None else ({"score": score} | columns, {"score": "Rao"} | headers)


def _on_active(model: Likelihood, values: Any, default: float = math.nan) -> Any:
    """A full-length column of the fit's frame on its active rows."""
    return np.full(model.nobs, default) if values is None else take(values, model.observations.active)


def _same(first: Floats, second: Floats) -> bool:
    return np.array_equal(first, second) or np.allclose(first, second, rtol=1e-14, atol=0)


def _same_weights(first: Likelihood, other: Likelihood, order: Any) -> bool:
    return _same(
        _on_active(first, first.observations.frame("a comparison of fits").weights, 1.0),
        _on_active(other, other.observations.frame("a comparison of fits").weights, 1.0)[order],
    )


def _match_rows(first: Likelihood, other: Likelihood, names: str) -> Any:
    """What puts `other`'s rows in the order of `first`'s; an error unless they are the same data."""
    advice = (
        "; fit both to the rows that are complete for the larger model"
        if first.observations.n_missing or other.observations.n_missing
        else ""
    )
    if first.nobs != other.nobs:
        raise LinmodError(
            f"{names} were fitted to different rows ({first.nobs:,} and {other.nobs:,} of them){advice}"
        )
    responses = f"{names} have different responses ({first.spec.response} and {other.spec.response})"
    if not (first.observations.in_memory and other.observations.in_memory):
        if first.spec.response != other.spec.response:
            raise LinmodError(responses)
        totals = [model.null_deviance for model in (first, other)]
        alike = [(model.family, model.spec.intercept, model.spec.has_offset) for model in (first, other)]
        if alike[0] == alike[1] and not first.spec.has_offset and not math.isclose(*totals, rel_tol=1e-8):
            raise LinmodError(f"{names} were fitted to different rows or weights")
        return slice(None)

    frames = (
        first.observations.frame("a comparison of fits"),
        other.observations.frame("a comparison of fits"),
    )
    labels, other_labels = _on_active(first, frames[0].index), _on_active(other, frames[1].index)
    y, other_y = _on_active(first, frames[0].y), _on_active(other, frames[1].y)
    order: Any = slice(None)
    if not labels.equals(other_labels):
        found = other_labels.get_indexer(labels) if other_labels.is_unique else np.array([-1])
        # A whole frame with its index reset no longer says which rows it holds, but its values do.
        renumbered = any(
            each.equals(pd.RangeIndex(frame.n))
            for each, frame in zip((labels, other_labels), frames, strict=True)
        )
        if renumbered and np.array_equal(y, other_y):
            return order
        if (found < 0).any():
            lacking = labels[found.argmin()]
            raise LinmodError(
                f"{names} were fitted to different rows (only the first has row {lacking}){advice}"
            )
        order = found
    if not _same(y, other_y[order]):
        same_name = first.spec.response == other.spec.response
        raise LinmodError(
            f"{names} were fitted to different rows or values of {first.spec.response}"
            if same_name
            else responses
        )
    # A binomial response is a proportion, and its numbers of trials are among the weights.
    if first.family.is_binomial and other.family.is_binomial and not _same_weights(first, other, order):
        raise LinmodError(f"{names} have different weights or numbers of trials")
    return order


def _is_nested(small: Likelihood, large: Likelihood, order: Any) -> bool:
    """Whether `large` can fit every mean that `small` can. `order` puts small's rows in large's order."""
    terms = [{frozenset(term.variables) for term in model.spec.terms} for model in (small, large)]
    listed = terms[0] <= terms[1] and small.spec.intercept <= large.spec.intercept
    if not (small.observations.in_memory and large.observations.in_memory):
        offsets = [[node.label for node in model.spec.offsets] for model in (small, large)]
        return listed and offsets[0] == offsets[1]
    own, other = (
        small.observations.frame("a comparison of fits"),
        large.observations.frame("a comparison of fits"),
    )
    shift = _on_active(small, own.offset, 0.0)[order] - _on_active(large, other.offset, 0.0)
    if (
        listed
        and not shift.any()
        and set(small.spec.terms) <= set(large.spec.terms)
        and all(
            variable.contrast == large.spec.variables[label].contrast
            and np.array_equal(_on_active(small, a)[order], _on_active(large, b))
            for label, variable in small.spec.variables.items()
            for a, b in zip(own.arrays[label], other.arrays[label], strict=False)
        )
    ):
        return True
    # A random mix of the small design's orthonormal directions is in the large one's span only if all are.
    solution = small.parameters
    basis = small.classical_covariance().basis
    mix = basis @ np.random.default_rng(0).uniform(1, 2, (basis.shape[1], 1))
    probe = _on_active(small, own.table(None).multiply(solution.centre, mix)[:, 0])[order]
    probe = sum((part / np.abs(part).max() for part in (probe, shift) if part.any()), np.zeros(len(shift)))
    explained, residual = regress(large, probe, None)
    return residual <= 1e-14 * explained


def check_nested(fits: Sequence[Likelihood]) -> None:
    """Refuse fits unless each and the next are of the same data, and one is a special case of the other."""
    kinds = [model.estimator.kind for model in fits]
    for (i, first), (j, second) in itertools.pairwise(enumerate(fits)):
        names = f"models {i + 1} and {j + 1}"
        if kinds[i] != kinds[j]:
            raise LinmodError(
                f"{names} are of different kinds ({kinds[i]} and {kinds[j]}); compare them with aic"
            )
        order = _match_rows(first, second, names)
        in_memory = first.observations.in_memory and second.observations.in_memory
        if in_memory and not _same_weights(first, second, order):
            raise LinmodError(f"{names} have different weights")
        if first.rank < second.rank:
            first, second, order = second, first, order if isinstance(order, slice) else np.argsort(order)
        if not _is_nested(second, first, order):
            raise LinmodError(
                f"{names} are not nested: {second.spec.formula} is not a special case of "
                f"{first.spec.formula}; compare them with aic"
            )


def compare(fits: Sequence[Likelihood], test: str | None) -> AnovaTable:
    """Each of some nested fits against the one before it."""
    test = choose_test(fits[0], test)
    check_nested(fits)
    if nuisance := fits[0].nuisance:
        check_option(f"with {' and '.join(nuisance)} estimated, test", test, ("Chisq",))
        return _compare_likelihoods(fits)
    fits = [model.at_maximum() for model in fits]
    largest = max(fits, key=lambda model: model.rank)
    df_residual, residual = np.array([(model.df_residual, model.deviance) for model in fits]).T
    df = 0.0 - np.diff(df_residual, prepend=np.nan)
    change = np.where(df == 0, 0.0, without_noise(-np.diff(residual, prepend=np.nan), largest))
    change = np.where(change * df < 0, 0.0, change)
    score = None
    if test == "Rao":
        pairs = (sorted(pair, key=lambda model: model.rank) for pair in itertools.pairwise(fits))
        score = np.sign(df) * [math.nan, *(_aligned_score(*pair) for pair in pairs)]
    tests, test_headers = deviance_tests(largest, test, df, change, score)
    if isinstance(largest, LeastSquares):
        title, headers = (
            "Variance",
            {"df_residual": "Res.Df", "rss": "RSS", "df": "Df", "sum_sq": "Sum of Sq"},
        )
    else:
        title = "Deviance"
        headers = {
            "df_residual": "Resid. Df",
            "residual_deviance": "Resid. Dev",
            "df": "Df",
            "deviance": "Deviance",
        }
    columns = dict(zip(headers, (df_residual, residual, df, change), strict=True))
    table = numeric_table(columns | {"mean_sq": per_df(change, df)} | tests, pd.RangeIndex(1, len(fits) + 1))
    width = len(str(len(fits)))
    models = "\n".join(
        f"Model {i:{width}}: {wrap_formula(model.spec.formula)}" for i, model in enumerate(fits, 1)
    )
    return AnovaTable(table, f"Analysis of {title} Table\n\n{models}", headers | test_headers)


def _aligned_score(small: Likelihood, large: Likelihood) -> float:
    return score_statistic(small, large, _match_rows(large, small, "the models"))


class _LikelihoodRatios(AnovaTable):
    def _blocks(self) -> Any:
        labels = [str(i) for i in self.table.index]
        tests = ["", *(f"{a} vs {b}" for a, b in itertools.pairwise(labels))]
        shown = {"Model": list(self._labels or ())}
        for name, header in self._headers.items():
            shown |= {"  Test": tests} if name == "df" else {}
            shown[header] = format_numbers(self.table[name] * (2 if name == "loglik" else 1), nan="")
        blocks: list[Block] = [self._heading, Grid(labels, list(shown), list(shown.values()))]
        return blocks


def _compare_likelihoods(fits: Sequence[Likelihood]) -> AnovaTable:
    """Each fit has its own `nuisance`, so their deviances cannot be compared, but their likelihoods can."""
    fits = sorted(fits, key=lambda model: model.rank)
    nuisance = [list(model.nuisance.values()) for model in fits]
    df_residual, loglik = np.array([(f.df_residual, f.statistics["loglik"]) for f in fits]).T
    df, statistic = -np.diff(df_residual, prepend=np.nan), 2 * np.diff(loglik, prepend=np.nan)
    headers = {
        **{name: name for name in fits[0].nuisance},
        "df_residual": "Resid. df",
        "loglik": "   2 x log-lik.",
        "df": "   df",
        "statistic": "LR stat.",
        "p_value": "Pr(Chi)",
    }
    values = np.column_stack([nuisance, df_residual, loglik, df, statistic, chi_squared_p(statistic, df)])
    kind = fits[0].family.name.replace("_", " ").title()
    return _LikelihoodRatios(
        pd.DataFrame(values, pd.RangeIndex(1, len(fits) + 1), list(headers)),
        f"Likelihood ratio tests of {kind} Models\n\nResponse: {fits[0].spec.response}",
        headers,
        [model.spec.parsed.right.label for model in fits],
    )


def _criteria(name: str, given: Sequence[Fit], named: dict[str, Fit]) -> pd.DataFrame:
    use = name.lower()
    if not (fits := [require(model_of(fit, use), Likelihood, use) for fit in (*given, *named.values())]):
        raise LinmodError(f"{use} needs at least one fit")
    labels = [model.spec.formula for model in fits[: len(fits) - len(named)]] + list(named)
    if len(set(labels)) < len(labels):
        labels = [
            label if i >= len(fits) - len(named) else f"{i + 1}: {label}" for i, label in enumerate(labels)
        ]
    for label, model in zip(labels[1:], fits[1:], strict=True):
        _match_rows(fits[0], model, f"the models {labels[0]!r} and {label!r}")
    values = np.array([model.statistics[use] for model in fits])
    return labelling.frame(
        {"df": np.array([model.n_parameters for model in fits]), name: values}, pd.Index(labels)
    )


def aic(*fits: Fit, **named: Fit) -> pd.DataFrame:
    """`df` and `AIC` for fits of one response on the same rows. A keyword, or the formula, names a row."""
    return _criteria("AIC", fits, named)


def bic(*fits: Fit, **named: Fit) -> pd.DataFrame:
    """`df` and `BIC` for fits of one response on the same rows. A keyword, or the formula, names a row."""
    return _criteria("BIC", fits, named)
