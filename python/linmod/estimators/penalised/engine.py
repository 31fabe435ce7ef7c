"""Handing rows to the engine, in memory or in batches, and what comes back."""

from __future__ import annotations

import operator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from linmod import _native
from linmod.design import ModelFrame
from linmod.design.observations import Observations, take
from linmod.errors import check_option
from linmod.estimators.penalised.folds import Folds
from linmod.estimators.penalised.penalty import has_edge
from linmod.families import Family

if TYPE_CHECKING:
    from linmod._native import Floats, Rows
    from linmod.model.parameters import Mask

# The most values in the folds' matrices of cross-products together, and the most columns in one.
_MOST_PRODUCTS, _MOST_TALL = 2**25, 3000
# A GLM's path would read lazy data hundreds of times, so up to this many values are held in memory instead.
MOST_GATHERED = 2**24


class Settings(NamedTuple):
    """What the engine is to fit. Its first column is always the ones, with or without an intercept."""

    intercept: bool
    l1_ratio: float
    standardize: bool
    factors: Floats
    lambdas: Floats | None
    folds: int


def uncentred(centred_coef: Floats, centre: Floats) -> Floats:
    """A copy of some linear predictors' coefficients, for the columns as they are."""
    coef = centred_coef.copy()
    if centre.any():
        by_predictor = coef.reshape(-1, len(centre))
        by_predictor[:, 0] -= (by_predictor * centre).sum(axis=1)
    return coef


@dataclass(eq=False)
class Solutions:
    """The fits along a path, with a row or an entry for each lambda."""

    nobs: int
    lambdas: Floats
    centre: Floats
    centred_coef: Floats
    """For the columns less their `centre`; with several classes, one class after another."""
    deviance: Floats
    null_deviance: float
    converged: Mask
    folds_converged: Mask
    steps: int
    held_out: Floats
    """By fold and lambda, the deviance of the fold's rows under the fit to the others."""
    fold_weights: Floats

    def coef(self, places: int | slice = slice(None)) -> Floats:
        """The coefficients in the data's units, at one lambda or several."""
        return uncentred(self.centred_coef[places], self.centre)

    @cached_property
    @np.errstate(all="ignore")
    def curve(self) -> tuple[Floats, Floats]:
        """The held-out deviance per unit of weight, and its standard error from the spread of the folds."""
        shares, means = self.fold_weights / self.fold_weights.sum(), self.held_out.T / self.fold_weights
        mean = (means * shares).sum(axis=1)
        unit = np.where(mean > 0, mean, 1.0)  # so that the squares cannot overflow
        variance = (np.square((means - mean[:, None]) / unit[:, None]) * shares).sum(axis=1)
        return mean, unit * np.sqrt(variance / (len(shares) - 1))

    def best(self, rule: str) -> int:
        """The place of the largest lambda whose held-out deviance is least, or within an error of that."""
        check_option("rule", rule, ("min", "1se"))
        mean, error = self.curve
        least = int(mean.argmin())
        return int(
            np.argmax(mean <= mean[least] + (error[least] if rule == "1se" else 0) + 1e-12 * mean[least])
        )


def _is_tall(rows: int, width: int, arrays: int, folds: int, in_batches: bool) -> bool:
    """Whether cross-products are quicker than columns. Lazy data has them for as long as they fit."""
    if width > _MOST_TALL or max(folds, 1) * width * width > _MOST_PRODUCTS:
        return False
    return in_batches or width <= 150 or (rows >= width and (width <= 600 or 2 * arrays > width))


def _pass(folds: Folds, request: bytes, frame: ModelFrame, rows: Rows | None) -> bytes:
    return _native.path_pass(frame.fitting_table(rows), folds.of_batch(frame, rows), request)


def _merge(earlier: bytes, later: bytes) -> bytes:
    return _native.merge([earlier, later])


def _copies(family: Family, folds: Folds, frame: ModelFrame, rows: Rows | None) -> list[list[Any]]:
    _native.check_response(frame.fitting_table(rows), family.model)  # here, an error can name the batch's row
    held = [*frame.numerics, *frame.codes, frame.y, frame.weights, frame.offset]
    return [[*(one if one is None else take(one, rows).copy() for one in held), folds.of_batch(frame, rows)]]


def _gathered(observations: Observations, family: Family, folds: Folds) -> tuple[_native.Table, Any]:
    """The model's variables and the folds of lazy data, in memory."""
    spec, batches = observations.spec, observations.fold(partial(_copies, family, folds), operator.add)
    whole: list[Any] = [None if own[0] is None else np.concatenate(own) for own in zip(*batches, strict=True)]
    *held, y, weights, offset, codes = whole
    count = sum(one.width for one in spec.variables.values() if one.contrast is None)
    return _native.Table(spec.layout, len(y), held[:count], held[count:], None, y, weights, offset), codes


def solve(
    observations: Observations, family: Family, settings: Settings, folds: Folds, classes: int | None = None
) -> Solutions:
    """The path for these rows. With `classes`, it is a multinomial's, whose response numbers them."""
    spec, own = observations.spec, observations
    if not spec.intercept:
        own = observations.with_spec(replace(spec, intercept=True, given_names=None))
        settings = settings._replace(factors=np.concatenate([[0.0], settings.factors]))
    table, remote = own.engine("a fit at another lambda")
    rows, width, codes = len(table) if remote is None else remote[0], len(settings.factors), folds.codes
    # A factor is one array. Counting them would be slow on wide data, where it makes no difference.
    held = width if width > _MOST_TALL else sum(len(one.basis) for one in spec.variables.values())
    is_tall = classes is None and _is_tall(rows, width, held, folds.size, remote is not None)
    is_too_long = remote is not None and rows * (held + 3) > MOST_GATHERED
    if is_tall and not (family.is_normal or is_too_long) and has_edge(family):
        is_tall = False  # holding a mean at its edge takes a multiplier for each row
    try:
        if remote and not (is_tall and (family.is_normal or is_too_long)):
            (table, codes), remote = _gathered(own, family, folds), None
        if is_tall:
            batches = remote and (lambda request: own.fold(partial(_pass, folds, request), _merge))
            found = _native.tall_path(table, family.model, settings, codes, remote, batches)
        else:
            found = _native.wide_path(table, family.model, settings, codes, None, classes)
    except _native.ResponseError as error:
        raise observations.response_error(family, error) from None
    return _solutions(found, rows, spec.intercept)


def _solutions(found: dict[str, Any], rows: int, intercept: bool) -> Solutions:
    if not intercept:
        count, width = len(found["lambdas"]), len(found["centre"])
        found["centred_coef"] = found["centred_coef"].reshape(count, -1, width)[:, :, 1:].reshape(count, -1)
        found["centre"] = found["centre"][1:]
    return Solutions(rows, **found)


def solve_sparse(
    X: Any,
    y: Floats,
    weights: Floats | None,
    family: Family,
    settings: Settings,
    folds: Folds,
    classes: int | None,
) -> Solutions:
    """The same for the columns of a SciPy CSC matrix in canonical form, beside an intercept."""
    table = _native.Table(_native.Layout([[]]), len(y), [], [], None, y, weights)
    # A column with no zero, such as a time, may be far from zero for its spread. Centring it stores no more.
    values, counts = np.ascontiguousarray(X.data, np.float64), np.diff(X.indptr)
    centre = np.zeros(X.shape[1] + 1)
    if len(full := np.flatnonzero(counts == len(y))):
        centre[full + 1] = values[X.indptr[full] + len(y) // 2]
        values = values - np.repeat(centre[1:], counts)
    sparse = (
        np.ascontiguousarray(X.indptr, np.int64),
        np.ascontiguousarray(X.indices, np.int32),
        values,
    )
    found = _native.wide_path(table, family.model, settings, folds.codes, sparse, classes)
    return _solutions({**found, "centre": found["centre"] + centre}, len(y), True)
