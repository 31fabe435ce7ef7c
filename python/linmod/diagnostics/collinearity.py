"""Measures of collinearity, from a fit's triangular factor alone."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from linmod.errors import LinmodError, check_option, lists_keywords, warn
from linmod.inference.anova.term_hypotheses import information_factor
from linmod.model import labelling
from linmod.model.abilities import Factored, RandomEffects, require
from linmod.model.fit import Fit, model_of
from linmod.model.protocol import Model

if TYPE_CHECKING:
    from linmod._native import Floats


def _factor_and_root(model: Model) -> tuple[Floats, Floats]:
    """The triangular factor and its inverse. A mixed model's come from its fixed effects' covariance."""
    if isinstance(model, Factored):
        return model.parameters.centred_r[:-1, :-1], model.parameters.centred_root
    basis, kept = model.classical_covariance().basis, ~model.parameters.aliased
    if model.parameters.separated.any() or not np.isfinite(basis).all():
        raise LinmodError("vif of a mixed model needs a standard error for every coefficient")
    factor, root = np.zeros((2, len(kept), len(kept)))
    factor[kept] = information_factor(model, basis)
    root[np.ix_(kept, kept)] = np.linalg.inv(factor[np.ix_(kept, kept)])
    return factor, root


def _standardised(model: Model) -> tuple[Floats, Floats]:
    """The predictors' factor and its inverse, once each is centred (given an intercept) and of length 1."""
    first = int(model.spec.intercept)
    factor, root = (matrix[first:, first:] for matrix in _factor_and_root(model))
    lengths = np.hypot.reduce(factor, axis=0, initial=0.0)
    lengths[lengths == 0] = 1
    return factor / lengths, root * lengths[:, None]


def _log_volume(columns: Floats) -> float:
    """Half the log determinant of the columns' cross-products."""
    return float(np.log(np.abs(np.diagonal(np.linalg.qr(columns, mode="r")))).sum())


def inflation(model: Model) -> tuple[Floats, np.ndarray]:
    """Each term's generalised variance inflation factor and number of columns."""
    factor, inverse = _standardised(model)
    first = int(model.spec.intercept)
    widths = np.bincount(np.array(model.spec.assign, dtype=np.int64), minlength=1)[1:]
    dependent = np.count_nonzero(model.parameters.null_space[first:], axis=1)
    infinite = model.parameters.without_error[first:]
    return _inflation(factor, inverse, widths, dependent, infinite), widths


def inflation_among(model: Model, kept: np.ndarray) -> Floats:
    """The factors that the `kept` terms, none aliased or separated, would have without the others."""
    assign = np.array(model.spec.assign[int(model.spec.intercept) :]) - 1
    factor = np.asarray(np.linalg.qr(_standardised(model)[0][:, kept[assign]], mode="r"))
    none = np.zeros(len(factor), dtype=bool)
    return _inflation(factor, np.linalg.inv(factor), np.bincount(assign)[kept], none, none)


def _inflation(
    factor: Floats, inverse: Floats, widths: np.ndarray, dependent: np.ndarray, infinite: np.ndarray
) -> Floats:
    single = np.einsum("ij,ij->i", inverse, inverse)
    values = np.empty(len(widths))
    for term, (width, end) in enumerate(zip(widths.tolist(), widths.cumsum().tolist(), strict=True)):
        own = slice(end - width, end)
        if dependent[own].any():
            values[term] = math.inf
        elif infinite[own].any():
            values[term] = math.nan
        elif width == 1:
            values[term] = single[end - 1]
        else:  # Fox and Monette's (1992) ratio of determinants equals det(C_jj) det((C^-1)_jj).
            with np.errstate(over="ignore"):
                values[term] = np.exp(2 * (_log_volume(factor[:end, own]) + _log_volume(inverse[own].T)))
    return values


def adjusted(values: Floats, widths: np.ndarray) -> Floats:
    """`GVIF^(1/(2*Df))`: the factor by which each term's standard errors grow, whatever its width."""
    return values ** (0.5 / widths)


@lists_keywords
def vif(fit: Fit) -> pd.DataFrame:
    """Each term's variance inflation factor, as `car::vif`.

    It describes the design, with its weights (for a GLM, the working weights), so `with_vcov` does not
    change it. It is infinite for a term in an exact linear dependence, and NaN for a separated one.

    Parameters
    ----------
    fit : Fit
        The fitted model.

    Returns
    -------
    pandas.DataFrame
        By term: `vif`, which for several columns is the generalised factor; `df`; `tolerance`, its
        reciprocal; and `adjusted_gvif`, car's `GVIF^(1/(2*Df))`, which compares terms of unlike size.

    References
    ----------
    Fox, J. and Monette, G. (1992). "Generalized collinearity diagnostics". *Journal of the American
    Statistical Association* 87, 178-183.

    Examples
    --------
    >>> from linmod import datasets, lm, vif
    >>> fit = lm("mpg ~ wt + hp + disp", datasets.load("mtcars"))
    >>> vif(fit)["vif"].round(2).to_dict()
    {'wt': 4.84, 'hp': 2.74, 'disp': 7.32}
    """
    given = model_of(fit, "vif")
    model = given if isinstance(given, RandomEffects) else require(given, Factored, "vif")
    if not model.spec.has_constant:
        warn("the model has no intercept, so its variance inflation factors are of uncentred predictors")
    values, widths = inflation(model)
    terms = pd.Index([term.label for term in model.spec.terms], name="term")
    columns = {"vif": values, "df": widths, "tolerance": 1 / values}
    return labelling.frame(columns | {"adjusted_gvif": adjusted(values, widths)}, terms)


@lists_keywords
def condition_number(fit: Fit, scale: bool = True) -> float:
    """The ratio of the design's largest singular value to its smallest, as R's `kappa(exact=TRUE)`.

    Parameters
    ----------
    fit : Fit
        The fitted model.
    scale : bool
        Whether to standardise the predictors, so that orthogonal ones give 1. They are centred only if
        there is an intercept. False takes the model matrix as it is.

    Returns
    -------
    float
        The ratio; infinite under aliasing or separation.

    References
    ----------
    Belsley, D. A., Kuh, E. and Welsch, R. E. (1980). *Regression Diagnostics*. Wiley.

    Examples
    --------
    >>> from linmod import condition_number, datasets, lm
    >>> fit = lm("mpg ~ wt + hp + disp", datasets.load("mtcars"))
    >>> round(condition_number(fit), 2)
    5.47
    """
    model = require(model_of(fit, "condition_number"), Factored, "condition_number")
    check_option("scale", scale, (True, False))
    if model.parameters.without_error.any():
        return math.inf
    factor, inverse = _standardised(model) if scale else (model.parameters.r[:-1, :-1], model.parameters.root)
    # Two largest singular values are accurate where a smallest one would be rounding noise.
    return (
        math.prod(np.linalg.svd((factor, inverse), compute_uv=False)[:, 0].tolist()) if factor.size else 1.0
    )
