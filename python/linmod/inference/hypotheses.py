"""Tests of linear restrictions on a fit's coefficients."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from linmod.errors import LinmodError, check_option, lists_keywords
from linmod.formula.nodes import format_number
from linmod.inference.anova.manova import hypothesis_table
from linmod.inference.anova.sums_of_squares import enter
from linmod.inference.anova.table import TableTest, chi_squared_p, f_test, wrap_formula
from linmod.inference.anova.term_hypotheses import free_of_units, have_one_unit
from linmod.inference.arguments import is_replaced
from linmod.inference.hypothesis_parser import parse_hypotheses
from linmod.model.abilities import LeastSquares
from linmod.model.covariance import Covariance
from linmod.model.estimates import Estimates, beyond
from linmod.model.fit import Fit, model_of
from linmod.model.protocol import Request
from linmod.model.responses import SeveralResponses

if TYPE_CHECKING:
    from linmod._native import Floats
    from linmod.model.options import Clusters, CovarianceChoice


def _read(hypothesis: Any, rhs: Any, names: Sequence[str]) -> tuple[Floats, Floats]:
    """The matrix L and right side c of L b = c."""
    texts = [hypothesis] if isinstance(hypothesis, str) else hypothesis
    listed = isinstance(texts, list | tuple | np.ndarray | pd.Index) and len(texts) > 0
    if listed and all(isinstance(text, str) for text in texts):
        if rhs is not None:
            raise LinmodError("rhs= goes with a matrix; in text, write the right side after '='")
        return parse_hypotheses(list(texts), names)
    if isinstance(hypothesis, pd.Series):
        hypothesis = hypothesis.to_frame().T
    if isinstance(hypothesis, pd.DataFrame) and hypothesis.columns.inferred_type == "string":
        for name in hypothesis.columns:
            check_option("the hypothesis's column", name, names)
        hypothesis = hypothesis.reindex(columns=names, fill_value=0)
    try:
        matrix = np.atleast_2d(np.asarray(hypothesis, dtype=float))
        target = np.broadcast_to(np.asarray(0 if rhs is None else rhs, dtype=float), len(matrix))
    except (TypeError, ValueError):
        matrix = target = np.empty(0)
    if matrix.shape[1:] != (len(names),) or not (matrix.size and np.isfinite([*matrix.flat, *target]).all()):
        raise LinmodError(
            f"a hypothesis is text such as 'a = b', a list of those, or a matrix of finite numbers with "
            f"{len(names)} columns, one for each coefficient, and one value of rhs for each row"
        )
    return matrix, target


def _equation(weights: Floats, target: float, names: Sequence[str]) -> str:
    """A restriction as car prints it."""
    text = ""
    for j in map(int, np.flatnonzero(weights)):
        size = "" if abs(weights[j]) == 1 else f"{format_number(abs(weights[j]))} "
        text += (" - " if weights[j] < 0 else "  + " if size else " + ") + size + names[j]
    return f"{text.strip().removeprefix('+ ')} = {format_number(target + 0.0)}"


def _independent(estimates: Estimates, target: Floats, equations: Sequence[str]) -> list[int]:
    """The restrictions that do not follow from earlier ones; an error if one contradicts them."""
    each = [[i] for i in range(len(target))]
    gaps = estimates.values - target
    sizes = np.abs(estimates.values) + np.abs(target)
    scale = (sizes / np.maximum(np.abs(estimates.spread).max(axis=1), 1e-300)).max() or 1.0
    alone, with_gaps = (
        enter(np.column_stack([rows.T, np.zeros(rows.shape[1])]), each, 1e-12).df
        for rows in (estimates.spread, np.column_stack([estimates.spread, gaps / scale]))
    )
    for equation, new, differs in zip(equations, alone, with_gaps, strict=True):
        if differs and not new:
            raise LinmodError(f"the restriction {equation} contradicts the others")
    return [i for i, new in enumerate(alone) if new]


@lists_keywords
def linear_hypothesis(
    fit: Fit,
    hypothesis: Any,
    rhs: Any = None,
    *,
    test: Literal["F", "Chisq", "Pillai", "Wilks", "Hotelling-Lawley", "Roy"] | None = None,
    vcov: CovarianceChoice | None = None,
    cluster: Clusters = None,
) -> TableTest:
    """Wald's test of linear restrictions on the coefficients, as car's `linearHypothesis`.

    Parameters
    ----------
    fit : Fit
        The fitted model.
    hypothesis : str, list of str or array
        An equation such as `"2*a - b = 1"`, where a bare name means `= 0`; a list of those; or a matrix
        L for `L @ coef = rhs`.
    rhs : float or array, optional
        The right side for a matrix; 0 by default.
    test : {"F", "Chisq", "Pillai", "Wilks", "Hotelling-Lawley", "Roy"}, optional
        By default F for a linear model, and chi-squared for a GLM unless it is clustered. The F of
        `lmer` is Satterthwaite's or Kenward and Roger's, as the fit's own tests are. With several
        responses the restrictions are tested in all at once, by default by Pillai's trace.
    vcov : str or array, optional
        Another covariance than the fit's own, such as `"HC3"`, as in `Fit.vcov`.
    cluster : str, array or list, optional
        The clusters of a cluster-robust covariance, as in `Fit.vcov`.

    Returns
    -------
    TableTest
        The test's `statistic`, `df` and `p_value`.

    References
    ----------
    Fox, J. and Weisberg, S. (2019). *An R Companion to Applied Regression*, 3rd edition. Sage.

    Examples
    --------
    >>> from linmod import datasets, linear_hypothesis, lm
    >>> fit = lm("mpg ~ wt + hp", datasets.load("mtcars"))
    >>> round(linear_hypothesis(fit, "wt = -3").p_value, 4)
    0.1759
    """
    model = whole = model_of(fit, "linear_hypothesis", several=True)
    if isinstance(whole, SeveralResponses):
        model = whole.member(0)  # whose design says which restrictions can be tested
    else:
        check_option("test", test, (None, "F", "Chisq"))
    names = model.names
    matrix, target = _read(hypothesis, rhs, names)
    equations = [_equation(row, value, names) for row, value in zip(matrix, target, strict=True)]
    if not (sizes := np.abs(matrix).max(axis=1)).all():
        raise LinmodError(f"row {sizes.argmin()} of the hypothesis involves no coefficient")
    matrix, target = matrix / sizes[:, None], target / sizes
    unscaled = Estimates(model, matrix, Covariance(model.classical_covariance().basis))
    if (unknown := beyond(unscaled.aliasing)).any():
        raise LinmodError(
            f"{equations[unknown.argmax()]} cannot be tested: the fit has aliased coefficients, "
            "and the data do not determine that combination"
        )
    # An infinite estimate has no spread to judge by, and leaves the test undefined in any case.
    infinite = beyond(unscaled.divergence).any()
    kept = list(range(len(target))) if infinite else _independent(unscaled, target, equations)
    request = Request(vcov, cluster)
    matrix, target = matrix[kept], target[kept]
    if isinstance(whole, SeveralResponses):
        whole = whole if request.is_default else whole.under(request)
        return hypothesis_table(whole, matrix, target, [equations[i] for i in kept], test)
    covariance = model.covariance(request)
    if covariance.df_vary and len(kept) > 1 and not infinite:
        # The joint degrees of freedom are of the rows as they were written, if those share their units.
        involved = np.flatnonzero(matrix.any(axis=0)).tolist()
        same = names == model.spec.names and have_one_unit(model.spec, involved)
        change = np.diag(sizes[kept] / sizes.max()) if same else free_of_units(model, matrix)
        matrix, target = change @ matrix, change @ target
    found = Estimates(model, matrix, covariance).wald(target)

    wald, df, robust = found.chi_squared, len(kept), is_replaced(model, request, covariance)
    test = test or ("F" if model.tests_jointly_by_f(covariance) else "Chisq")
    df_error = found.df_error if math.isfinite(found.df_error) else model.df_residual
    statistic, p_value = (
        f_test(wald * found.f_scale, df, 1.0, df_error) if test == "F" else (wald, chi_squared_p(wald, df))
    )
    columns = {"df_residual": ("Res.Df", df_error + df, df_error), "df": ("Df", math.nan, df)}
    if isinstance(model, LeastSquares) and not robust:
        ss = wald * model.dispersion
        columns = {
            "df_residual": columns["df_residual"],
            "rss": ("RSS", model.deviance + ss, model.deviance),
            "df": columns["df"],
            "sum_sq": ("Sum of Sq", math.nan, ss),
        }
    columns["statistic"] = (test, math.nan, float(statistic))
    columns["p_value"] = (f"Pr(>{test})", math.nan, float(p_value))
    lines = ["", "Linear hypothesis test:", *(equations[i] for i in kept), "", "Model 1: restricted model"]
    lines += [f"Model 2: {wrap_formula(model.spec.formula)}", ""]
    lines += ["Note: Coefficient covariance matrix supplied."] * robust
    lines += [covariance.note] * bool(covariance.clusters) + [""] * robust
    return TableTest(
        pd.DataFrame({name: column[1:] for name, column in columns.items()}, [1, 2], dtype=float),
        "\n".join(lines),
        {name: column[0] for name, column in columns.items()},
        statistic=float(statistic),
        df=(df, df_error) if test == "F" else df,
        p_value=float(p_value),
    )
