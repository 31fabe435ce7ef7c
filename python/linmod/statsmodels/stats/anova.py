"""Analysis of variance tables in statsmodels' layout."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from linmod.design import open_source
from linmod.errors import LinmodError, check_option, warn
from linmod.inference.anova.comparison import compare
from linmod.inference.anova.designs.ez import within_tests
from linmod.inference.anova.designs.wide import Roles, cross, read_wide
from linmod.inference.anova.submodels import factor_and_tolerance, without_noise
from linmod.inference.anova.sums_of_squares import adjusted_for, term_sums
from linmod.inference.anova.table import anova_type, f_test, per_df
from linmod.inference.anova.terms import check_full_rank
from linmod.statsmodels.iolib.summary2 import Summary
from linmod.statsmodels.regression.linear_results import CorrelatedResults, RegressionResults
from linmod.statsmodels.unsupported import NotSupportedError, Partial, differs, missing_from, refuse

__getattr__ = missing_from(__name__)


def anova_lm(
    *models: RegressionResults, typ: int | str = 1, test: str = "F", robust: str | None = None, **kwargs: Any
) -> pd.DataFrame:
    """Test each term of a least-squares fit from a formula, or each of several fits against the one before.

    `typ` is 1, 2 or 3; type 3 is that of sum-to-zero contrasts, whatever the fit's were. In types 2 and 3,
    `robust` ("hc0" to "hc3") or the fit's own `cov_type` gives Wald tests.
    """
    if "type" in kwargs:
        raise NotSupportedError("the argument type= of anova_lm, which statsmodels ignores,", "write typ=")
    refuse("anova_lm", kwargs | {"test": test}, test="F", scale=None)
    for model in models or [None]:
        if not isinstance(model, RegressionResults) or isinstance(model, CorrelatedResults):
            raise NotSupportedError(f"anova_lm of a {type(model).__name__}", "it takes fits of OLS and WLS")
    kind, results = anova_type(typ), models[0]
    if len(models) > 1 and kind > 1:
        raise LinmodError("typ= is for the terms of one fit; leave it out to compare fits")
    if robust is not None:
        check_option("robust", str(robust).lower(), ("hc0", "hc1", "hc2", "hc3"))
        if kind == 1:
            raise LinmodError("robust= needs typ=2 or typ=3 on one fit")
        results = results.get_robustcov_results(robust)
    if kind == 1 and any(model.cov_type != "nonrobust" for model in models):
        warn("sequential sums of squares do not use a fit's robust covariance; typ=2 and typ=3 do")
    return _between(models) if len(models) > 1 else _by_term(results, kind)


def _between(models: tuple[RegressionResults, ...]) -> pd.DataFrame:
    table = compare([model._fit for model in models], "F").table
    if len(models) > 2:
        differs(
            "every p-value has the degrees of freedom of the largest model, whose variance is in every F",
            "each has those of its own row",
        )
    names = {"df_residual": "df_resid", "rss": "ssr", "df": "df_diff", "sum_sq": "ss_diff"}
    names |= {"statistic": "F", "p_value": "Pr(>F)"}
    return table[list(names)].rename(columns=names).fillna({"df_diff": 0.0}).reset_index(drop=True)


def _sum_coded(results: RegressionResults) -> RegressionResults:
    """The fit under sum-to-zero contrasts, if its own would make a main effect mean something else."""
    fit = results._fit
    uncentred = {
        label
        for term in fit.spec.terms
        for label, full in zip(term.variables, term.full, strict=True)
        if len(term.variables) > 1 and not full and _is_treatment(fit.spec.variables[label])
    }
    if not uncentred:
        return results
    differs(
        "these type III tests are of sum-to-zero contrasts",
        "the fit's treatment contrasts make each main effect a test at the baseline levels; "
        "write C(x, Sum) to agree",
    )
    contrasts = {label: "sum" for label, variable in fit.spec.variables.items() if _is_treatment(variable)}
    refit = fit.nested(fit.observations.with_spec(fit.spec.with_contrasts(contrasts)))
    return RegressionResults(results.model, refit, results.cov_type, results.cov_kwds, results.use_t)


def _is_treatment(variable: Any) -> bool:
    return variable.contrast is not None and variable.contrast.name == "treatment"


def _by_term(results: RegressionResults, kind: int) -> pd.DataFrame:
    fit, terms = results._fit, results._data.model_spec.formula_terms
    positions = np.arange(results._data.width)
    columns = {term.variables: positions[term.columns].tolist() for term in terms}
    if kind == 1 and (results._data.values("weights") != 1).any():
        differs("these sums of squares are weighted", "only the residuals' is")
    if kind == 1 or (kind == 2 and results.cov_type == "nonrobust"):
        factor, tolerance = factor_and_tolerance(fit)
        ss, df = term_sums(factor, columns, kind, tolerance)
        ss = without_noise(ss, fit)
    else:
        check_full_rank(fit, "these tests are", "use typ=2 without a robust covariance")
        tested, identity = _sum_coded(results) if kind == 3 else results, np.eye(len(positions))

        def wald(term: frozenset[str]) -> float:
            """What the term adds to the statistic of the terms that it is not adjusted for."""
            others = columns.keys() - {term, *adjusted_for(term, columns, kind)}
            given = sorted(j for other in others for j in columns[other])
            return tested._wald(identity[given + columns[term]], given=len(given)).chi_squared

        ss = np.array([wald(term) if term or kind == 3 else 0.0 for term in columns]) * results.mse_resid
        df = np.array([len(own) for own in columns.values()], dtype=float)
    shown = [j for j, term in enumerate(terms) if term.variables or kind == 3]
    ss, df = np.append(ss[shown], results.ssr), np.append(df[shown], results.df_resid)
    df_error = results.df_resid if kind == 1 else results.df_resid_inference
    statistic, p_value = f_test(np.append(ss[:-1], math.nan), df, results.mse_resid or math.nan, df_error)
    sums = {"df": df, "sum_sq": ss, "mean_sq": per_df(ss, df)} if kind == 1 else {"sum_sq": ss, "df": df}
    return pd.DataFrame(
        sums | {"F": statistic, "PR(>F)": p_value}, [*(terms[j].name for j in shown), "Residual"]
    )


class AnovaResults(Partial):
    """A repeated-measures table, in `anova_table`."""

    def __init__(self, anova_table: pd.DataFrame) -> None:
        self.anova_table = anova_table

    def summary(self) -> Summary:
        """The printed report."""
        return Summary("Anova", [self.anova_table], "%.4f", [], headed=[0])

    def __repr__(self) -> str:
        return str(self.summary())


def _aggregated(data: pd.DataFrame, depvar: str, factors: list[str], how: Any) -> Any:
    """Columns with a row for each cell, in sorted order. Means of complete cells need none of pandas'
    grouping.
    """
    if (how is np.mean or how == "mean") and data[depvar].dtype == np.float64:
        source = open_source(data, factors)
        keys, y = [source.key(data[name], "within") for name in factors], data[depvar].to_numpy()
        shape = [len(key.levels) for key in keys]
        if 0 < math.prod(shape) <= len(y) and min(key.codes.min() for key in keys) >= 0:
            cells = cross(keys, len(y))
            counts, sums = np.bincount(cells, minlength=math.prod(shape)), np.bincount(cells, y)
            if counts.all() and not np.isnan(sums).any():
                places = zip(factors, keys, np.indices(shape).reshape(len(shape), -1), strict=True)
                columns = {name: key.levels.values.take(place) for name, key, place in places}
                return columns | {depvar: sums / counts}
    return data.groupby(factors, as_index=False, observed=True)[depvar].agg(how)


class AnovaRM(Partial):
    """Repeated-measures ANOVA, for one row of each `subject` in each cell of the factors `within`.

    Several rows in a cell need an `aggregate_func`, such as "mean".
    """

    def __init__(
        self,
        data: pd.DataFrame,
        depvar: str,
        subject: str,
        within: Any = None,
        between: None = None,
        aggregate_func: Any = None,
    ) -> None:
        if between is not None:
            raise NotSupportedError("the argument between= of AnovaRM", "use linmod.ez_anova")
        if not isinstance(data, pd.DataFrame) or within is None or not len(within):
            raise LinmodError("AnovaRM needs a pandas DataFrame, and the names of the factors as within=")
        within = [within] if isinstance(within, str) else list(within)
        for name in (depvar, subject, *within):
            check_option("the column", name, list(data.columns))
        self.depvar, self.subject, self.within = depvar, subject, within
        factors = [subject, *within]
        if aggregate_func is not None:
            data = _aggregated(data, depvar, factors, aggregate_func)
        elif len(data) > math.prod(data[name].nunique() for name in factors):
            raise LinmodError("some subject has several rows in a cell; give aggregate_func, such as 'mean'")
        self._data, self._roles = data, Roles(str(depvar), str(subject), [], list(map(str, within)), [])
        columns = {str(name): data[name] for name in (depvar, *factors)}
        self._wide = read_wide(open_source(columns, list(columns)), self._roles, drop_incomplete=False)

    @cached_property
    def data(self) -> pd.DataFrame:
        """The data, with one row for each subject and cell."""
        return pd.DataFrame(self._data)

    def fit(self) -> AnovaResults:
        """The F test of each factor and interaction, with no correction for sphericity."""
        effects, values = within_tests(self._roles, self._wide)
        return AnovaResults(pd.DataFrame(values, effects, ["F Value", "Num DF", "Den DF", "Pr > F"]))
