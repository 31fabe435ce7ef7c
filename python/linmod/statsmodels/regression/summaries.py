"""What the two summaries of a least-squares fit say."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import pandas as pd

from linmod.statsmodels.base.covariance import FIXED_SCALE
from linmod.statsmodels.iolib import summary, summary2
from linmod.statsmodels.stats.stattools import MIN_OMNIBUS, durbin_watson, jarque_bera, omni_normtest

if TYPE_CHECKING:
    from linmod.statsmodels.regression.linear_results import RegressionResults

_ILL_CONDITIONED = 1000
_CLASSICAL = "Standard errors take the model's assumptions about the errors' variance to hold."


def _notes(results: RegressionResults) -> list[str]:
    notes = ["The model has no constant, so R-squared is measured about zero."] * (not results.k_constant)
    if results._covariance.label == FIXED_SCALE:
        notes.append(f"Standard errors take the scale to be {results.scale:g}.")
    else:
        notes.append(results._covariance.note or _CLASSICAL)
    if results.model.rank < results._data.width:
        notes.append("The design is singular: the data do not determine every coefficient.")
    elif results.condition_number > _ILL_CONDITIONED:
        notes.append(
            f"A condition number of {results.condition_number:.3g} points to nearly collinear columns, "
            "or to unlike scales."
        )
    return notes


def residual_facts(results: RegressionResults) -> dict[str, float]:
    """The tests of the residuals, by their labels."""
    residuals = results._rows.active(results._rows.pearson_residuals)
    usable = len(residuals) >= MIN_OMNIBUS and results.ssr > 0
    omnibus = omni_normtest(residuals) if usable else (math.nan, math.nan)
    statistic, p_value, skew, kurtosis = jarque_bera(residuals)
    return {
        "Omnibus:": omnibus[0],
        "Prob(Omnibus):": omnibus[1],
        "Skew:": skew,
        "Kurtosis:": kurtosis,
        "Durbin-Watson:": durbin_watson(residuals),
        "Jarque-Bera (JB):": statistic,
        "Prob(JB):": p_value,
    }


def first(
    results: RegressionResults, yname: str, names: list[str], title: str | None, alpha: float, slim: bool
) -> summary.Summary:
    """The report of `summary()`."""
    model, about = type(results.model).__name__, "" if results.k_constant else " (uncentered)"
    left = [
        ("Dep. Variable:", yname),
        ("Model:", model),
        ("Method:", "Least Squares"),
        *summary.date_and_time(),
        ("No. Observations:", f"{results.nobs:6.0f}"),
        ("Df Residuals:", f"{results.df_resid:6.0f}"),
        ("Df Model:", f"{results.df_model:6.0f}"),
        ("Covariance Type:", results.cov_type),
    ]
    right = [
        (f"R-squared{about}:", f"{results.rsquared:#8.3f}"),
        (f"Adj. R-squared{about}:", f"{results.rsquared_adj:#8.3f}"),
        ("F-statistic:", f"{results.fvalue:#8.4g}"),
        ("Prob (F-statistic):", f"{results.f_pvalue:#6.3g}"),
        ("Log-Likelihood:", f"{results.llf:#8.5g}"),
        ("AIC:", f"{results.aic:#8.4g}"),
        ("BIC:", f"{results.bic:#8.4g}"),
    ]
    if slim:
        left, right = [left[j] for j in (0, 1, 5, 8)], right[0 if results.k_constant else 2 : 4]
    tables = [
        summary.facts_table(left, right, f"{model} Regression Results" if title is None else title),
        summary.coefficient_table(results._coefficients(names, alpha), alpha),
    ]
    if not slim:
        facts = [*results._residual_facts.items(), ("Cond. No.", results.condition_number)]
        formats = ["#6.3f"] * 4 + ["#8.3f"] * 2 + ["#8.3g"] * 2
        cells = [(label, format(value, spec)) for (label, value), spec in zip(facts, formats, strict=True)]
        tables.append(summary.facts_table(cells[:4], cells[4:]))
    return summary.Summary(tables, _notes(results))


def second(
    results: RegressionResults, yname: str, coefficients: pd.DataFrame
) -> tuple[str, list[pd.DataFrame], list[str]]:
    """The title, tables and notes of `summary2()`."""
    model, about = type(results.model).__name__, "" if results.k_constant else " (uncentered)"
    facts = [
        ("Model:", model),
        ("Dependent Variable:", yname),
        summary2.now(),
        ("No. Observations:", f"{results.nobs:.0f}"),
        ("Df Model:", f"{results.df_model:.0f}"),
        ("Df Residuals:", f"{results.df_resid:.0f}"),
        (f"R-squared{about}:", f"{results.rsquared:.3f}"),
        (f"Adj. R-squared{about}:", f"{results.rsquared_adj:.3f}"),
        ("AIC:", f"{results.aic:.4f}"),
        ("BIC:", f"{results.bic:.4f}"),
        ("Log-Likelihood:", f"{results.llf:#.5g}"),
        ("F-statistic:", f"{results.fvalue:#.4g}"),
        ("Prob (F-statistic):", f"{results.f_pvalue:#.3g}"),
        ("Scale:", f"{results.scale:#.5g}"),
    ]
    residuals = [(label, f"{value:.3f}") for label, value in results._residual_facts.items()]
    residuals.append(("Condition No.:", f"{results.condition_number:.0f}"))
    tables = [summary2.facts_frame(facts), coefficients, summary2.facts_frame(residuals)]
    kind = {"OLS": "Ordinary", "GLS": "Generalized"}.get(model, "Weighted")
    return f"Results: {kind} least squares", tables, _notes(results)
