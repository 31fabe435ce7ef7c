"""Tests of nested fits against each other."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from linmod.errors import LinmodError, check_option
from linmod.inference.anova.nesting import check_nested, match_rows
from linmod.inference.anova.submodels import (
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
from linmod.model.abilities import Deviances, Likelihood, require
from linmod.report.base import Block
from linmod.report.layout import Grid
from linmod.report.numbers import format_numbers

if TYPE_CHECKING:
    from linmod._native import Floats


def choose_test(model: Likelihood, test: str | None) -> str:
    """`"Chisq"`, `"F"` or `"Rao"`. R's default is F wherever the dispersion is estimated."""
    if model.compares_by_wald:
        raise LinmodError(
            f"a fit from {model.estimator.name} has only Wald's F tests, since ratios of its likelihood are "
            "not chi-squared; use test='F'"
        )
    valid = ("F", "Chisq", "LRT", "LR", "Rao")
    check_option("test", test, (None, *valid[: 4 if model.is_least_squares else 5]))
    if test == "F" and not model.estimates_dispersion:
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


def _size(model: Likelihood) -> int:
    return model.rank + model.absorbed_rank


def compare(fits: Sequence[Likelihood], test: str | None) -> AnovaTable:
    """Each of some nested fits against the one before it."""
    test = choose_test(fits[0], test)
    if len({model.nobs for model in fits}) > 1:
        fits = [model.with_all_rows() for model in fits]
    check_nested(fits)
    if nuisance := fits[0].nuisance:
        check_option(f"with {' and '.join(nuisance)} estimated, test", test, ("Chisq",))
        return _compare_likelihoods(fits)
    fits = [model.at_maximum() for model in fits]
    largest = max(fits, key=_size)
    df_residual, residual = np.array([(model.df_residual, model.deviance) for model in fits]).T
    df = 0.0 - np.diff(df_residual, prepend=np.nan)
    change = np.where(df == 0, 0.0, without_noise(-np.diff(residual, prepend=np.nan), largest))
    change = np.where(change * df < 0, 0.0, change)
    score = None
    if test == "Rao":
        pairs = (sorted(pair, key=_size) for pair in itertools.pairwise(fits))
        score = np.sign(df) * [math.nan, *(_aligned_score(*pair) for pair in pairs)]
    tests, test_headers = deviance_tests(largest, test, df, change, score)
    if largest.is_least_squares:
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
        f"Model {i:{width}}: {wrap_formula(model.whole_formula)}" for i, model in enumerate(fits, 1)
    )
    return AnovaTable(table, f"Analysis of {title} Table\n\n{models}", headers | test_headers)


def _aligned_score(small: Likelihood, large: Likelihood) -> float:
    return score_statistic(small, large, match_rows(large, small, "the models"))


class _LikelihoodRatios(AnovaTable):
    def _blocks(self) -> Iterator[Block]:
        labels = [str(i) for i in self.table.index]
        tests = ["", *(f"{a} vs {b}" for a, b in itertools.pairwise(labels))]
        shown = {"Model": list(self._labels or ())}
        for name, header in self._headers.items():
            shown |= {"  Test": tests} if name == "df" else {}
            shown[header] = format_numbers(self.table[name] * (2 if name == "loglik" else 1), nan="")
        yield self._heading
        yield Grid(labels, list(shown), list(shown.values()))


def _compare_likelihoods(fits: Sequence[Likelihood]) -> AnovaTable:
    """Each fit has its own `nuisance`, so their deviances cannot be compared, but their likelihoods can."""
    fits = sorted(fits, key=_size)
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
