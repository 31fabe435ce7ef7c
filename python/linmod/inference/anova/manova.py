"""Multivariate analysis of variance: tests of hypotheses about several responses at once."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from linmod.errors import LinmodError, check_option
from linmod.inference.anova.nesting import check_nested
from linmod.inference.anova.submodels import term_columns, term_labels
from linmod.inference.anova.table import (
    AnovaTable,
    TableTest,
    Variation,
    numeric_table,
    term_index,
    wrap_formula,
)
from linmod.inference.anova.term_hypotheses import coefficient_hypotheses, partial_hypotheses
from linmod.model.covariance import lengths
from linmod.model.responses import SeveralResponses

if TYPE_CHECKING:
    from linmod._native import Floats

TESTS = {"Pillai": "pillai", "Wilks": "wilks", "Hotelling-Lawley": "hotelling_lawley", "Roy": "roy"}
"""Each test's name, and its column in a table."""
_COLUMNS = (*TESTS.values(), "statistic", "num_df", "den_df", "p_value")
_F_HEADERS = {"statistic": "approx F", "num_df": "num Df", "den_df": "den Df", "p_value": "Pr(>F)"}
# A response depends on the others if they leave less than this share of its residuals' sum of squares.
_DEPENDENT = 1e-11


class MultivariateTest(NamedTuple):
    """One of the four statistics, with its approximation by F."""

    value: float
    statistic: float
    num_df: float
    den_df: float
    p_value: float


def four_tests(roots: Floats, p: int, q: int, df: int) -> dict[str, MultivariateTest]:
    """From the min(p, q) eigenvalues of `E^-1 H`, for p responses, q restrictions and `df` residual df.

    The approximations are Pillai's, Rao's for Wilks' lambda, Pillai and Samson's, and Roy's upper bound.
    """
    from scipy.special import fdtrc

    s, wider = min(p, q), max(p, q)
    pillai, rest = float((roots / (1 + roots)).sum()), float((1 / (1 + roots)).sum())
    log_wilks, trace, largest = -float(np.log1p(roots).sum()), float(roots.sum()), float(roots.max())
    power = math.sqrt((p * p * q * q - 4) / (p * p + q * q - 5)) if p * p + q * q > 5 else 1.0
    rao_df = (df - (p - q + 1) / 2) * power - (p * q - 2) / 2
    # Each statistic, the ratio of explained to residual variation that it implies, and F's two df.
    forms = (
        (pillai, pillai / rest, p * q, s * (df - p + s)),
        (math.exp(log_wilks), float(np.expm1(-log_wilks / power)), p * q, rao_df),
        (trace, trace / s, p * q, s * (df - p - 1) + 2),
        (largest, largest, wider, df - wider + q),
    )
    found = {}
    for name, (value, ratio, above, below) in zip(TESTS, forms, strict=True):
        statistic = ratio * below / above if below > 0 else math.nan
        found[name] = MultivariateTest(value, statistic, above, below, float(fdtrc(above, below, statistic)))
    return found


class _Error:
    """The residuals of a fit's responses, or of some `combinations` of them, as a yardstick."""

    def __init__(self, model: SeveralResponses, combinations: Floats | None = None) -> None:
        names, self.df = model.spec.responses, model.df_residual
        if model.chosen is not None:
            raise LinmodError(
                f"MANOVA rests on the classical covariance, but this fit has another ({model.chosen.label}); "
                f"use anova(fit[{names[0]!r}]) for one response, or fit.with_vcov() to go back"
            )
        self.count = len(names) if combinations is None else combinations.shape[1]
        if self.df < self.count:
            raise LinmodError(
                f"MANOVA needs at least as many residual degrees of freedom as responses, but there are "
                f"{self.df:,} for {self.count:,}; test fewer responses, or each on its own"
            )
        self.norms, correlation = model.residual_products()
        if combinations is not None:
            weights = combinations * self.norms[:, None]
            self.norms = lengths(weights.T)
            weights = weights / np.where(self.norms > 0, self.norms, 1)
            correlation, names = weights.T @ correlation @ weights, ()
        spread, axes = np.linalg.eigh(correlation)
        if not spread[0] > _DEPENDENT:
            cause = names[int(np.abs(axes[:, 0]).argmax())] if names else "a combination of the responses"
            raise LinmodError(
                f"MANOVA is not defined, as the predictors and the other responses determine {cause} "
                "exactly; leave it out"
            )
        self.whitening = axes / np.sqrt(spread)

    def tests(self, effects: Floats) -> dict[str, MultivariateTest]:
        """Of the hypothesis whose sums of squares and products are `effects.T @ effects`."""
        roots = np.linalg.svd(effects / self.norms @ self.whitening, compute_uv=False) ** 2
        return four_tests(roots, self.count, len(effects), self.df)


def _effects(model: SeveralResponses, functions: Floats, gaps: Floats) -> Floats:
    """The `gaps` of independent linear functions, made orthonormal under the design, in order."""
    design = model.parameters
    directions = (functions - functions[:, :1] * design.centre[:-1]) @ design.centred_root
    sizes = lengths(directions)[:, None]
    factor: Any = np.linalg.qr((directions / sizes).T, mode="r")
    return np.linalg.solve(factor.T, gaps / sizes).astype(np.float64, copy=False)


def multivariate_tests(
    model: SeveralResponses,
    functions: Floats,
    combinations: Floats | None = None,
    target: Floats | float = 0.0,
) -> dict[str, MultivariateTest]:
    """The four tests of `functions @ coef @ combinations = target`, for independent, estimable functions."""
    error, values = _Error(model, combinations), model.combinations(functions)
    gaps = (values if combinations is None else values @ combinations) - target
    return error.tests(_effects(model, functions, gaps))


@dataclass(repr=False, eq=False, kw_only=True)
class _Manova(AnovaTable):
    _responses: int
    _df_residual: int

    def _variation(self) -> Variation:
        """Partial eta squared is Pillai's trace over its largest possible value, whichever test is shown."""
        table = self.table[self.table["pillai"].notna() & (self.table.index != "(Intercept)")]
        p, q, trace = self._responses, np.abs(table["df"].to_numpy()), table["pillai"].to_numpy()
        most = np.minimum(p, q)
        df_error = most * (self._df_residual - p + most)
        return Variation(table.index, trace, p * q, most - trace, df_error, math.nan, math.nan)

    @classmethod
    def of(cls, table: pd.DataFrame, heading: str, headers: dict[str, str], error: _Error) -> _Manova:
        return cls(table, heading, headers | _F_HEADERS, _responses=error.count, _df_residual=error.df)


def _row(tests: dict[str, MultivariateTest] | None, test: str) -> list[float]:
    if tests is None:
        return [math.nan] * len(_COLUMNS)
    return [*(one.value for one in tests.values()), *tests[test][1:]]


def _chosen(test: str | None) -> str:
    check_option("with several responses, test", test, (None, *TESTS))
    return test or "Pillai"


def hypothesis_table(
    model: SeveralResponses, functions: Floats, target: Floats, equations: Sequence[str], test: str | None
) -> TableTest:
    """All four tests that every response's coefficients meet the `equations`, as car prints them."""
    test, found = _chosen(test), multivariate_tests(model, functions, None, target[:, None])
    values = np.array([(len(functions), *one) for one in found.values()]).T
    table = numeric_table(
        dict(zip(("df", *MultivariateTest._fields), values, strict=True)), pd.Index(list(found))
    )
    heading = "\n".join(["\nLinear hypothesis test, of every response:", *equations, "\nMultivariate Tests:"])
    _, statistic, num_df, den_df, p_value = found[test]
    headers = {"df": "Df", "value": "test stat"} | _F_HEADERS
    return TableTest(table, heading, headers, statistic=statistic, df=(num_df, den_df), p_value=p_value)


def _sequential(model: SeveralResponses) -> Iterable[tuple[str, Floats]]:
    """Type I: each term's own rows of the effects. One that adds nothing to the earlier ones is left out."""
    labels, effects = term_labels(model.spec), model.effects
    for term, columns in term_columns(model.spec).items():
        if own := [j for j in columns if not model.parameters.aliased[j]]:
            yield labels[term], effects[own]


def manova(model: SeveralResponses, type: int, coding: Floats | None, test: str | None) -> AnovaTable:
    """Each term's test. Type III needs the `coding` that sums to zero."""
    test, error = _chosen(test), _Error(model)
    if type == 1:
        terms = list(_sequential(model))
    else:
        aliased = model.parameters.aliased.any()
        hypotheses = partial_hypotheses(model.member(0)) if aliased else coefficient_hypotheses(model, coding)
        terms = [
            (label, _effects(model, rows, model.combinations(rows))[given:] if len(rows) else rows)
            for label, rows, given in hypotheses
        ]
    rows = [[len(own), *_row(error.tests(own) if len(own) else None, test)] for _, own in terms]
    rows.append([model.df_residual, *_row(None, test)])
    columns = dict(zip(("df", *_COLUMNS), np.array(rows).T, strict=True))
    table = numeric_table(columns, term_index([*(label for label, _ in terms), "Residuals"]))
    if type == 1:
        return _Manova.of(table, "Analysis of Variance Table\n", {"df": "Df", TESTS[test]: test}, error)
    heading = f"\nType {'I' * type} MANOVA Tests: {test} test statistic"
    return _Manova.of(table.iloc[:-1], heading, {"df": "Df", TESTS[test]: "test stat"}, error)


def compare_responses(models: Sequence[SeveralResponses], test: str | None) -> AnovaTable:
    """Each of some nested fits against the one before it, by the residuals of the largest."""
    test = _chosen(test)
    if len({model.spec.responses for model in models}) > 1:
        raise LinmodError("the fits have different responses, or the same in another order")
    check_nested([model.member(0) for model in models])
    error = _Error(max(models, key=lambda model: model.rank))
    products = []  # in units in which the largest fit's are the identity
    for norms, correlation in (model.residual_products() for model in models):
        turn = (norms / error.norms)[:, None] * error.whitening
        products.append(turn.T @ correlation @ turn)
    df = np.array([model.df_residual for model in models])
    rows = [_row(None, test)]
    for (before, after), change in zip(itertools.pairwise(products), np.diff(df).tolist(), strict=True):
        roots = np.linalg.eigvalsh((after - before) * np.sign(change))[::-1][: abs(change)].clip(0)
        rows.append(_row(four_tests(roots, error.count, abs(change), error.df) if change else None, test))
    # The generalised variance is the geometric mean of the residuals' variances along their principal axes.
    unit = np.log(error.norms).sum() - np.linalg.slogdet(error.whitening)[1]
    spread = np.exp((np.linalg.slogdet(products)[1] + 2 * unit) / error.count) / df
    columns = {"df_residual": df, "df": np.diff(df, prepend=np.nan), "generalized_variance": spread}
    columns |= dict(zip(_COLUMNS, np.array(rows).T, strict=True))
    headers = {"df_residual": "Res.Df", "df": "Df", "generalized_variance": "Gen.var.", TESTS[test]: test}
    listed = (f"Model {i}: {wrap_formula(model.spec.formula)}" for i, model in enumerate(models, 1))
    heading = "\n".join(["Analysis of Variance Table\n", *listed])
    return _Manova.of(numeric_table(columns, pd.RangeIndex(1, len(models) + 1)), heading, headers, error)
