"""The parts of a saved model that any kind may have: its parameters, its factor and its covariance."""

from __future__ import annotations

from typing import Any

import numpy as np

from linmod.design.record import each, require, typed
from linmod.model.covariance import Covariance
from linmod.model.covariance.bias_reduced import BiasReduced, tabulated
from linmod.model.parameters import Mask, Parameters, Solution
from linmod.saving import values


def read_mask(saved: Any, p: int) -> Mask:
    """A list of positions below `p`."""
    mask = np.zeros(p, dtype=bool)
    mask[values.read_positions(saved, p)] = True
    return mask


def write_parameters(parameters: Parameters) -> dict[str, Any]:
    """The fields that hold any model's coefficients."""
    return {
        "coef": values.write_vector(parameters.coef),
        "aliased": parameters.aliased.nonzero()[0].tolist(),
        "centre": values.write_vector(parameters.centre),
        "centred_coef": values.write_vector(parameters.centred_coef),
        "null_space": values.write_columns(parameters.null_space),
        "divergent": values.write_columns(parameters.divergent),
    }


def read_parameters(saved: dict[str, Any], nobs: int, p: int) -> Parameters:
    """What `write_parameters` wrote of `p` coefficients."""
    aliased, null_space = read_mask(saved["aliased"], p), values.read_columns(saved["null_space"], p)
    rank, divergent = p - int(aliased.sum()), values.read_columns(saved["divergent"], p)
    finite = rank - divergent.shape[1]  # `nobs` may leave out the separated rows
    require(null_space.shape[1] == p - rank and nobs >= max(finite, 1), "the rank does not match the sizes")
    return Parameters(
        nobs=nobs,
        rank=rank,
        coef=values.read_vector(saved["coef"], p),
        aliased=aliased,
        centre=values.read_vector(saved["centre"], p + 1),
        centred_coef=values.read_vector(saved["centred_coef"], p),
        null_space=null_space,
        divergent=divergent,
    )


def write_solution(solution: Solution) -> dict[str, Any]:
    """Those fields, and the factor of the design without the response."""
    return {
        **write_parameters(solution),
        "unit_se": values.write_vector(solution.unit_se),
        "r": values.write_triangle(solution.centred_r[:-1, :-1]),
        "r_inverse": values.write_triangle(solution.centred_root),
    }


def read_solution(saved: dict[str, Any], nobs: int, p: int) -> Solution:
    """What `write_solution` wrote."""
    parameters, triangle = read_parameters(saved, nobs, p), values.read_triangle(saved["r"], p)
    r = np.zeros((p + 1, p + 1))
    r[:p, :p] = triangle
    unit_se, root = values.read_vector(saved["unit_se"], p), values.read_triangle(saved["r_inverse"], p)
    return Solution(**vars(parameters), unit_se=unit_se, centred_r=r, centred_root=root)


def write_covariance(covariance: Covariance) -> dict[str, Any]:
    """Any covariance."""
    half, signs = covariance.half, covariance.signs
    moments = {}
    if isinstance(covariance, BiasReduced):
        moments = {"mean": covariance.mean, "variation": tabulated(covariance)}
    return {
        **{name: values.write_columns(matrix) for name, matrix in moments.items()},
        "label": covariance.label,
        "basis": values.write_columns(covariance.basis),
        "half": None if half is None else values.write_columns(half),
        "signs": None if signs is None else values.write_vector(signs),
        "clusters": list(covariance.clusters),
        **{name: values.write_number(getattr(covariance, name)) for name in ("scale", "df", "noise")},
    }


def read_covariance(saved: dict[str, Any], p: int) -> Covariance:
    """What `write_covariance` wrote for `p` coefficients."""
    basis, half, signs = values.read_matrix(saved["basis"], p), None, None
    if saved["half"] is not None:
        half = values.read_matrix(saved["half"], basis.shape[1])
        signs = None if saved["signs"] is None else values.read_vector(saved["signs"], half.shape[1])
    scale, df, noise = (values.read_number(saved[name]) for name in ("scale", "df", "noise"))
    label, clusters = typed(saved["label"], str), tuple(each(saved["clusters"], int))
    parts = (basis, scale, df, label, half, signs, noise, clusters)
    if "variation" not in saved:
        return Covariance(*parts)
    rank = basis.shape[1]
    entries = rank * (rank + 1) // 2
    mean, variation = values.read_matrix(saved["mean"], rank), values.read_matrix(saved["variation"], entries)
    require(rank > 0 and mean.shape[1] == rank and variation.shape[1] == entries, "a matrix is not square")
    require(bool(np.isfinite(mean).all() and np.isfinite(variation).all()), "CR2's moments are not finite")
    return BiasReduced(*parts, mean=mean, variation=variation)
