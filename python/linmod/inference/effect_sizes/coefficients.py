"""Standardised coefficients: those of the same model of standardised variables."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from linmod.design import ModelFrame
from linmod.design.observations import InMemory, take
from linmod.errors import LinmodError, check_level, lists_keywords
from linmod.formula.nodes import Call, Chain, Literal, Name, Node, Unary
from linmod.inference.anova.table import numeric_table, term_index
from linmod.inference.effect_sizes.report import EffectSizes
from linmod.model.abilities import SeveralFits
from linmod.model.covariance import lengths
from linmod.model.fit import Fit, model_of

if TYPE_CHECKING:
    from linmod._native import Floats, Rows


def _mean_and_sd(values: Floats, weights: Floats | None) -> tuple[float, float]:
    """With weights, the variance is unbiased whatever their units. A constant has the deviation 1."""
    shares = np.full(len(values), 1 / len(values)) if weights is None else weights / weights.sum()
    deviations = values - values[0]
    deviations -= (mean := (shares * deviations).sum())
    size = float(lengths(deviations * np.sqrt(shares)))
    return values[0] + mean, size / np.sqrt(1 - np.square(shares).sum()) if size else 1.0


def _product(node: Node, columns: Mapping[str, Floats]) -> tuple[Any, float] | None:
    """If `node` only multiplies these columns and numbers, as `I(x^2 / 100)` does: its value and degree."""
    if isinstance(node, Name):
        return (columns[node.name], 1) if node.name in columns else None
    if isinstance(node, Literal):
        return None if isinstance(node.value, str) else (float(node.value), 0)
    if isinstance(node, Unary) and node.operator == "(":
        return _product(node.operand, columns)
    if isinstance(node, Call) and node.function == "I" and len(node.arguments) == 1:
        return _product(node.arguments[0][1], columns)
    if not isinstance(node, Chain) or (found := _product(node.first, columns)) is None:
        return None
    value, degree = found
    for operator, operand in node.rest:
        if (found := _product(operand, columns)) is None:
            return None
        if operator == "*":
            value, degree = value * found[0], degree + found[1]
        elif operator == "/" and not found[1]:
            value = value / found[0]
        elif operator in ("^", "**") and not found[1] and found[0].is_integer() and found[0] > 0:
            value, degree = value ** found[0], degree * found[0]
        else:
            return None
    return value, degree


def _is_raw_polynomial(node: Node, columns: Sequence[Floats]) -> bool:
    """Whether the columns of a `poly` are the powers of its first."""
    if not (isinstance(node, Call) and node.function == "poly"):
        return False
    powers = (columns[0] ** k for k in range(1, len(columns) + 1))
    return all(np.allclose(own, power, 1e-9, 0) for own, power in zip(columns, powers, strict=True))


def _standardised(frame: ModelFrame, rows: Rows | None, response: bool) -> ModelFrame:
    """`frame` with each variable that is one column of numbers at mean 0 and deviation 1 on `rows`."""
    weights = None if frame.weights is None else take(frame.weights, rows)
    if frame.trials is not None and weights is not None:  # only the user's weights count
        weights = weights / take(frame.trials, rows)

    def scaled(column: Any) -> tuple[Floats, float]:
        values = column.astype(np.float64, copy=False)
        mean, sd = _mean_and_sd(take(values, rows), weights)
        return (values - mean) / sd, sd

    frame, arrays = copy.copy(frame), dict(frame.arrays)
    numeric = {label: one for label, one in frame.spec.all_variables.items() if one.contrast is None}
    for label, variable in numeric.items():
        if variable.width == 1 or _is_raw_polynomial(
            variable.node, [take(one, rows) for one in arrays[label]]
        ):
            first = scaled(arrays[label][0])[0]
            arrays[label] = [first**k for k in range(1, variable.width + 1)]
    plain = {
        one.node.name: arrays[label][0]
        for label, one in numeric.items()
        if isinstance(one.node, Name) and one.width == 1
    }
    for label, variable in numeric.items():
        if (found := _product(variable.node, plain)) is not None and found[1] > 1:
            arrays[label] = (found[0],)
    frame.replace_arrays(arrays)
    frame.borrowed = None
    if response:
        frame.y, sd = scaled(frame.y)
        frame.offset = None if frame.offset is None else (frame.offset - take(frame.offset, rows).mean()) / sd
    return frame


@lists_keywords
def standardized_coef(fit: Fit, *, level: float = 0.95) -> EffectSizes:
    """The coefficients in standard deviations, as effectsize's `standardize_parameters`.

    The model is fitted again, under the same covariance, with each numeric variable at mean 0 and standard
    deviation 1. So is the response, where it has normal errors and the identity link. An interaction, a raw
    polynomial, and `I(x^2)` beside `x` are made from the standardised variables. Any other expression, such
    as `log(x)`, is a variable of its own. Factors, and bases such as `poly(x, 2)`, stay as they are.

    Parameters
    ----------
    fit : Fit
        The fitted model, with its rows in memory.
    level : float, default 0.95
        The intervals' confidence level.

    Returns
    -------
    EffectSizes
        `.table` has `estimate`, `std_error`, `lower` and `upper`, by coefficient. The intervals are Wald's,
        and take the standard deviations as known.

    Notes
    -----
    Means and standard deviations are over the fit's rows, with its weights. An interaction, a raw polynomial,
    and `I(x^2)` or `I(x * z)` beside `x` and `z` are made from the standardised variables. Any other
    expression, such as `log(x)` or `I(x / 1000)`, is a variable of its own. The intervals are Wald's, under
    the fit's covariance. A penalised fit is refused.

    References
    ----------
    Aiken, L. S. and West, S. G. (1991). *Multiple Regression: Testing and Interpreting Interactions*. Sage.

    Examples
    --------
    >>> from linmod import datasets, lm, standardized_coef
    >>> fit = lm("mpg ~ wt + hp", datasets.load("mtcars"))
    >>> standardized_coef(fit).table.loc[["wt", "hp"]].round(2)
          estimate  std_error  lower  upper
    term
    wt       -0.63        0.1  -0.84  -0.42
    hp       -0.36        0.1  -0.57  -0.15
    """
    model = model_of(fit, "standardized_coef")
    if isinstance(model, SeveralFits):
        raise LinmodError("standardized_coef takes one fit, and this holds several; fit[key] is one of them")
    check_level(level)
    if not model.has_covariance:
        raise LinmodError(
            "standardized_coef fits the model again in other units, which would change what its penalty "
            "means; "
            "write the formula with scale(x) for each predictor"
        )
    frame = model.observations.frame("standardized_coef")
    response = model.family.is_normal and frame.y is not None
    refitted = model.refit(InMemory(_standardised(frame, model.observations.active, response)))
    if not refitted.converged:
        refitted.warn()
    tests = refitted.tests()
    lower, upper = tests.wald_bounds(level).T
    columns = {"estimate": tests.estimate, "std_error": tests.std_error, "lower": lower, "upper": upper}
    notes = [] if response else ["The response is not standardised."]
    notes += filter(None, [refitted.covariance().note])
    shown = {"Std. Coef.": ("estimate",), "SE": ("std_error",), "interval": ("lower", "upper")}
    table = numeric_table(columns, term_index(refitted.names))
    return EffectSizes(table, level, notes, "Standardised coefficients", [shown])
