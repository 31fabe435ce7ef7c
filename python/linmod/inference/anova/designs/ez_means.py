"""The multivariate model of a repeated-measures design, from which afex takes its marginal means.

Each within-subject cell is a response of the between-subject model. The coefficients' covariance is then
`(X'X)^-1` times that of the residuals across the cells, so it assumes no sphericity.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linmod.data.combinations import level_labels
from linmod.design import Spec, build
from linmod.design.observations import InMemory
from linmod.errors import LinmodError
from linmod.formula import quote_name
from linmod.inference.anova.designs.cells import cell_means, number_cells
from linmod.inference.anova.designs.means import MeansModel
from linmod.inference.anova.designs.wide import Roles, Wide, cross
from linmod.model.covariance import Covariance
from linmod.model.parameters import Parameters

if TYPE_CHECKING:
    from linmod._native import Floats

MAX_COEFFICIENTS = 3_000


def _observations(roles: Roles, wide: Wide) -> InMemory:
    """The scores as long data again, under the design in which each covariate has a slope in each cell."""
    n, shape = len(wide.scores), wide.scores.shape[1:]
    cells = math.prod(shape)
    columns: dict[str, Any] = {roles.dv: wide.scores.ravel()}
    for name, key in zip(roles.between, wide.groups, strict=True):
        columns[name] = pd.Categorical.from_codes(key.codes.repeat(cells), level_labels(key.levels))
    for name, levels, codes in zip(roles.within, wide.occasions, np.indices(shape), strict=True):
        columns[name] = pd.Categorical.from_codes(np.tile(codes.ravel(), n), level_labels(levels))
    columns |= dict(zip(roles.covariates, wide.covariates.T.repeat(cells, axis=1), strict=True))
    terms = ["*".join(map(quote_name, roles.between))] * bool(roles.between) + [
        *map(quote_name, roles.covariates)
    ]
    subjects = [f"({' + '.join(terms)})" if len(terms) > 1 else terms[0]] if terms else []
    right = " * ".join([*subjects, *map(quote_name, roles.within)])
    return InMemory(build(f"{quote_name(roles.dv)} ~ {right}", columns))


def _against_first_levels(cells: Floats, shape: tuple[int, ...]) -> Floats:
    """Values by cell, along the first axis, as the coefficients of fully crossed treatment contrasts."""
    values = cells.reshape(*shape, -1).copy()
    for axis in range(len(shape)):
        own = np.moveaxis(values, axis, 0)
        own[1:] -= own[0]
    return values.reshape(cells.shape)


def _places(spec: Spec, roles: Roles, between: tuple[int, ...], within: tuple[int, ...]) -> list[int]:
    """Each model column's place among the between-subject coefficients (slopes last) times the within."""

    def cell(column: dict[str, int], names: list[str], shape: tuple[int, ...]) -> int:
        place = 0
        for name, size in zip(names, shape, strict=True):
            place = place * size + column.get(name, -1) + 1
        return place

    places = []
    for parts in spec.structure:
        column = {spec.variables[label].columns[0]: j for label, j in parts}
        slopes = [math.prod(between) + j for j, name in enumerate(roles.covariates) if name in column]
        first = slopes[0] if slopes else cell(column, roles.between, between)
        places.append(first * math.prod(within) + cell(column, roles.within, within))
    return places


def multivariate_model(roles: Roles, wide: Wide) -> MeansModel:
    """The estimates and their covariance, on the subjects' residual degrees of freedom."""
    between, within = tuple(len(key.levels) for key in wide.groups), wide.scores.shape[1:]
    (n, k), groups, cells = wide.covariates.shape, math.prod(between), math.prod(within)
    if (p := (groups + k) * cells) > MAX_COEFFICIENTS:
        raise LinmodError(
            f"marginal means of this design need {p:,} coefficients, and the limit is {MAX_COEFFICIENTS:,}"
        )
    level, origin = wide.scores.mean(), wide.covariates.mean(axis=0)
    data = np.hstack([wide.covariates - origin, wide.scores.reshape(n, cells) - level])
    cell = number_cells([key.codes for key in wide.groups], n)
    counts, filled = np.bincount(cell), np.unique(cross(wide.groups, n))
    means = cell_means(data, cell, counts)
    factor = np.asarray(np.linalg.qr(data - means[cell], mode="r"))
    inverse, df = np.linalg.inv(factor[:k, :k]), n - len(counts) - k

    # A row for each group's intercepts, then for each covariate's slopes.
    coef, root = np.zeros((groups + k, cells)), np.zeros((groups + k, len(counts) + k))
    coef[groups:], root[groups:, len(counts) :] = inverse @ factor[:k, k:], inverse
    coef[filled], root[filled, np.arange(len(counts))] = means[:, k:], 1 / np.sqrt(counts)
    undetermined = np.delete(np.eye(groups + k, groups), filled, axis=1) * 1e9
    for values in (coef, root, undetermined):
        values[filled] -= means[:, :k] @ values[groups:]
        values[:groups] = _against_first_levels(values[:groups], between) if values.size else 0
        values[0] -= origin @ values[groups:]

    errors = factor[k:, k:].T / math.sqrt(df)
    observations = _observations(roles, wide)
    places = _places(observations.spec, roles, between, within)
    parameters = Parameters.of(_against_first_levels(coef.T, within).T.ravel()[places], n)
    parameters.coef = parameters.coef + level * (np.arange(p) == 0)
    parameters.centre[-1] = level
    null_space: Any = np.kron(undetermined, _against_first_levels(np.eye(cells), within))
    parameters.null_space = null_space[places]
    parameters.rank -= parameters.null_space.shape[1]
    # The variance of one score is the mean of the cells', whose estimates are correlated.
    variance = errors @ errors.T
    size = float(variance.trace())
    spread = math.sqrt(size / cells), df / float(np.square(variance / size).sum()) if size else df
    basis: Any = np.kron(root, _against_first_levels(errors, within))[places]
    return MeansModel("ez_anova", observations, parameters, Covariance(basis, float(size > 0), df), spread)
