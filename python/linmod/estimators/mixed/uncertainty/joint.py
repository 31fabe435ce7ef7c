"""The joint covariance of a linear mixed model's fixed effects and variances, by observed information."""

from __future__ import annotations

import itertools
import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from linmod._native import Floats
    from linmod.estimators.mixed.linear import LmerModel

_STEP = 1e-4


class Joint(NamedTuple):
    """How the estimates move along independent errors of unit variance, which are on the last axis."""

    fixed: Floats
    """The centred coefficients."""
    blocks: list[Floats]
    """Each block's covariance over the residual variance; NaN for one that is singular."""


def joint(model: LmerModel) -> Joint:
    """With the residual variance profiled out, and singular directions held where they are.

    A block of root T is varied as `T (I + E) T'`, which is linear in the symmetric E and stays positive. The
    fixed effects have their usual errors, and besides follow the variances.
    """
    effects, reduced, roots = model.effects, model.reduced, model.effects.roots
    changes = []
    for number, root in enumerate(roots):
        for i, j in itertools.combinations_with_replacement(np.flatnonzero(root.any(axis=0)), 2):
            change = np.zeros_like(root)
            change[i, j] = change[j, i] = 1
            changes.append((number, change))
    moves = [roots[number] @ change @ roots[number].T for number, change in changes]

    def slopes(number: int, change: Floats) -> Floats:
        moved = list(roots)
        moved[number] = roots[number] @ np.linalg.cholesky(np.eye(len(change)) + change)
        if (found := reduced.products.evaluate(moved, model.estimator.reml)) is None:
            return np.full(len(changes) + model.rank, np.nan)
        gradient = [
            np.vdot(found["gradient"][own], move) for (own, _), move in zip(changes, moves, strict=True)
        ]
        return np.concatenate([gradient, found["residual"][:-1, 0]])

    count = len(changes)
    rates = [(slopes(k, _STEP * change) - slopes(k, -_STEP * change)) / (2 * _STEP) for k, change in changes]
    hessian, follow = np.split(np.reshape(rates, (count, count + model.rank)), [count], axis=1)
    values, axes = np.linalg.eigh(np.nan_to_num(hessian + hessian.T) / 4)
    is_peak = bool((values > 0).all())
    root = axes / np.sqrt(values) if is_peak else np.zeros_like(axes)
    usual = model.plain_covariance
    fixed = np.hstack(
        [usual.basis * usual.scale, -reduced.size * reduced.vectors @ np.nan_to_num(follow).T @ root]
    )
    blocks = [np.zeros((*one.shape, fixed.shape[1])) for one in roots]
    for (number, _), move, errors in zip(changes, moves, root, strict=True):
        to_effects = effects.terms.blocks[number][2].to_effects
        blocks[number][..., model.rank :] += (to_effects @ move @ to_effects.T)[..., None] * errors
    for block, one in zip(blocks, roots, strict=True):
        block *= 1.0 if is_peak and one.any(axis=0).all() else math.nan
    return Joint(fixed, blocks)
