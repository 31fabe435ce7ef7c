"""Curvature in each numeric predictor, and in the linear predictor as a whole.

Each is the F test of added columns, which for a GLM is their score test on the working residuals.
RESET is Ramsey's (1969) test of the linear predictor's square and cube together. A mixed model is
fitted again with the columns, which then have Wald's test.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from linmod import _native
from linmod.design import ModelFrame, Term, Variable
from linmod.design.observations import InMemory, take
from linmod.diagnostics.check.advice import suggest, transformation
from linmod.diagnostics.check.evidence import Evidence, Test, first_few
from linmod.diagnostics.check.residuals import Residuals
from linmod.errors import LinmodError
from linmod.formula import Name
from linmod.model import statistics
from linmod.model.protocol import Model

if TYPE_CHECKING:
    from linmod._native import Floats

# The claims on the level of all the squares, of all the cubes and of RESET.
_SQUARES, _CUBES, _RESET = 3.0, 1.0, 2.0
# A power adds nothing if the design leaves less than this share of its length.
_SPANNED = 1e-6


def _f_test(found: Residuals, explained: Any, added: int) -> tuple[Any, Any]:
    """The test of `added` columns that explain this much of the scaled residuals.

    Sparse counts are fitted so closely that F's denominator is far too small, so where the family fixes the
    dispersion the test must also hold against that.
    """
    from scipy.special import chdtrc

    total, df = statistics.dot(found.scaled, found.scaled), found.df - added
    with np.errstate(over="ignore"):
        statistic = explained / added / (np.maximum(total - explained, 1e-300) / df)
    p_value = statistics.f_test(statistic, added, df)
    if dispersion := found.family.dispersion or float(found.family.is_binomial and found.binary):
        score = explained / total * statistics.dot(found.pearson, found.pearson) / dispersion
        p_value = np.maximum(p_value, chdtrc(added, score))
    return statistic, p_value


def _predictors(found: Residuals) -> dict[str, Any]:
    """Each numeric variable's values; for a basis such as `poly(x, 2)`, the curve that was fitted with it."""
    model, values = found.model, {}
    terms = {term.variables: number for number, term in enumerate(model.spec.terms, 1)}
    for label, variable in model.spec.variables.items():
        if variable.kind != "numeric":
            continue
        if variable.width == 1:
            values[label] = found.columns(label)[0]
        elif (label,) in terms:
            coef = model.parameters.coef[np.array(model.spec.assign) == terms[label,]]
            values[label] = sum(b * column for b, column in zip(coef, found.columns(label), strict=True))
    return values


def _standardised(values: Any, centred: bool) -> Floats:
    """The values at an origin and a size at which their powers lose no digits."""
    low, high, _ = _native.extent(values)
    if centred and (low > 0 or high < 0 or values.dtype != np.float64):
        values = np.subtract(values, middle := values.mean(dtype=np.float64), dtype=np.float64)
        low, high = low - middle, high - middle
    largest = max(high, -low) or 1.0
    return values if 1e-20 < largest < 1e20 else values / largest


def _with_powers(found: Residuals, columns: list[Any], powers: Sequence[int]) -> ModelFrame:
    """The fit's frame, with these powers of each column after its own terms."""
    design, spec, frame = found.design, found.model.spec, found.rows.frame
    # The design holds what centring adds to a square only if it has a constant.
    centred = spec.intercept or any(all(term.full) for term in spec.terms)
    nodes = {node.label: node for node in (Name(f"~{j}") for j in range(len(columns)))}
    arrays = {
        label: (design.scatter(_standardised(column, centred)),)
        for label, column in zip(nodes, columns, strict=True)
    }
    variables = {label: Variable(label, node, ()) for label, node in nodes.items()}
    terms = [Term(f"{label}^{k}", (label,) * k, (False,) * k) for label in arrays for k in powers]
    extended = frame.with_spec(spec)
    extended.borrowed = None
    extended.replace_arrays({**frame.arrays, **arrays})
    parsed = replace(spec.parsed, variables={**spec.parsed.variables, **nodes})
    wider = replace(spec, parsed=parsed, variables=spec.variables | variables, terms=(*spec.terms, *terms))
    return extended.with_spec(wider)


def _beyond_design(found: Residuals, columns: list[Any]) -> tuple[Floats, Floats, Floats]:
    """The direction that each column's square adds to the design, then that of its cube; and the residuals.

    All are read off the triangular factor of the design extended by the powers, which is one pass of the
    engine. A power that adds nothing has the direction zero.
    """
    design, spec, extended = found.design, found.model.spec, _with_powers(found, columns, (2, 3))
    response, weights = found.scaled, None
    if found.rows.weights is not None or not found.model.family.is_normal:
        root = np.sqrt(design.weights / design.weights.max())
        response = np.divide(response, root, out=np.zeros_like(root), where=root > 0)
        if (
            not found.model.family.is_normal
        ):  # under a falling link, the working residuals have the other sign
            response = np.copysign(response, design.select(found.rows.scores))
        weights = design.scatter(root * root)
    table = extended.table(design.positions, design.scatter(response), weights, None)
    r, width = _native.triangle(table)[0], len(spec.assign)
    powers, lengths = r[width:, width:-1], np.hypot.reduce(r[:, width:-1], axis=0)
    squares, cubes = _directions(powers[:, ::2], lengths[::2]), powers[:, 1::2]
    cubes = _directions(cubes - squares * (squares * cubes).sum(axis=0), lengths[1::2])
    return squares, cubes, r[width:, -1]


def _directions(left: Floats, lengths: Floats) -> Floats:
    """The columns of `left` at length 1; zero for those that are nothing beside their whole `lengths`."""
    sizes = np.hypot.reduce(left, axis=0)
    return left / np.where(sizes > _SPANNED * lengths, sizes, np.inf)


def _tests(found: Residuals) -> list[Test]:
    """Each predictor's square, the part of its cube that the square leaves, and then RESET."""
    predictors = _predictors(found)
    squares, cubes, residuals = _beyond_design(found, [*predictors.values(), found.predictor])
    labels, tests = list(predictors), []
    for name, weight, own in (("square", _SQUARES, squares[:, :-1]), ("cube", _CUBES, cubes[:, :-1])):
        new = np.flatnonzero(own.any(axis=0))
        statistic, p_value = _f_test(found, (residuals @ own)[new] ** 2, 1)
        for j, f, p in zip(new.tolist(), statistic.tolist(), p_value.tolist(), strict=True):
            tests.append(Test(name, f, p, weight / len(new), labels[j]))
    both = np.array([squares[:, -1], cubes[:, -1]])
    if 0 < (added := int(both.any(axis=1).sum())) < found.df:
        statistic, p_value = _f_test(found, np.square(both @ residuals).sum(), added)
        tests.append(Test("RESET", float(statistic), float(p_value), _RESET))
    return tests


def _wald_test(found: Residuals, wider: Model, columns: np.ndarray, groups: int) -> tuple[float, float]:
    """The F test of those of these added columns that have an estimate; NaN if none has.

    Where the fit gives z tests, a column may still vary only between as few as `groups` levels.
    """
    covariance, parameters = wider.classical_covariance(), wider.parameters
    if not (len(columns := columns[~parameters.without_error[columns]]) and wider.converged):
        return math.nan, math.nan
    test = covariance.joint_test(parameters.coef[columns], parameters.directions(covariance.basis)[columns])
    df = test.df_error if found.family.is_normal else max(groups - test.df - 2, 1)
    statistic = test.chi_squared / test.df
    if found.family.dispersion is not None:  # or overdispersion would pass for a curve
        statistic /= max(1.0, statistics.dot(found.pearson, found.pearson) / found.df)
    return statistic, float(statistics.f_test(statistic, test.df, df))


def _fewest_levels(found: Residuals, column: Any) -> int:
    """How many independent values a column has: the levels of a grouping that fixes it, or else the rows."""
    counts = [found.n]
    for place, grouping in enumerate(found.model.spec.groupings):
        codes, own = (
            take(found.rows.frame.grouping_codes(place), found.design.positions),
            np.zeros(len(grouping)),
        )
        own[codes] = column
        if (own[codes] == column).all():
            counts.append(int(np.count_nonzero(np.bincount(codes))))
    return min(counts)


def _refitted_tests(found: Residuals) -> list[Test]:
    """The predictors' squares in one fit, and RESET in another.

    RESET is of the fixed part alone, since the groups' effects are themselves made from the response.
    """
    model, predictors, tests = found.model, _predictors(found), []
    if not predictors:
        return []
    fixed = model.parameters.centred_predictor(found.rows.frame.table(found.design.positions))
    width, estimator = len(model.names), model.estimator.changed()
    wider = estimator.fit(InMemory(_with_powers(found, list(predictors.values()), (2,))))
    for j, (label, column) in enumerate(predictors.items(), width):
        result = _wald_test(found, wider, np.array([j]), _fewest_levels(found, column))
        tests.append(Test("square", *result, _SQUARES / len(predictors), label))
    wider = estimator.fit(InMemory(_with_powers(found, [fixed], (2, 3))))
    result = _wald_test(found, wider, np.arange(width, width + 2), _fewest_levels(found, fixed))
    return [test for test in (*tests, Test("RESET", *result, _RESET)) if not math.isnan(test.p_value)]


def _remedies(found: Residuals, label: str) -> list[str]:
    """Ways to let the model bend in this variable."""
    spec = found.model.spec
    variable = spec.variables[label]
    if spec.matrix_columns is not None:
        return [f"adding powers of {label} as columns"]
    if not isinstance(variable.node, Name):
        return [f"a more flexible curve in place of {label}"]
    values = found.columns(label)[0]
    if len(np.unique(values[:1000])) < 5:
        return [f"factor({label})"]
    return [f"poly({label}, 3)", f"ns({label}, 3)", f"log({label})" if values.min() > 0 else ""]


def linearity(found: Residuals) -> Evidence:
    """Would a power of a predictor, or of the linear predictor, improve the fit?"""
    found.require()
    if not (tests := _refitted_tests(found) if found.mixed else _tests(found)):
        raise LinmodError("the model leaves no curvature to test")

    def passed(nearest: Test) -> str:
        cited = nearest._replace(name="smallest").cited if len(tests) > 1 else nearest.cited
        return f"no evidence of a curve {cited}"

    def failed(failures: list[Test]) -> tuple[Test, str, str]:
        other = transformation(found) if found.model.family.is_normal else "another link"
        if not (named := [test for test in failures if test.subject]):
            several = len(found.model.spec.variables) > 1
            advice = suggest(["an interaction" if several else "a more flexible curve", other])
            return failures[0], f"the residuals curve with the fit {failures[0].cited}", advice
        labels = list(dict.fromkeys(test.subject for test in named))
        verdict = f"the residuals curve in {first_few(labels)} {named[0].cited}"
        return named[0], verdict, suggest([*_remedies(found, labels[0]), other])

    return Evidence(tests, passed, failed)
