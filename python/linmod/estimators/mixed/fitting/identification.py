"""Variances that the data cannot determine, where a search would end at an arbitrary value."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np

from linmod.design import Spec
from linmod.errors import LinmodError, RankWarning
from linmod.estimators.mixed.fitting.terms import RandomTerms
from linmod.model.problems import Problem

if TYPE_CHECKING:
    from linmod._native import Factor, Floats, Products
    from linmod.data.values import Array

_ROUNDING = 1e-12


def check_not_absorbed(spec: Spec, terms: RandomTerms, products: Products, rank: int) -> None:
    """Refuse an effect that the fixed columns, which are orthonormal, hold for every level: REML loses it."""
    for position, span, block in terms.blocks:
        if terms.groupings[position].levels > rank:
            continue
        own, _, _, border, _, _ = products.__getnewargs__()
        whole, shared = own[position][span, span].sum(axis=-1), border[position][:-1, span]
        left = whole - np.einsum("jal,jbl->ab", shared, shared)  # Z'(I - H)Z, summed over the levels
        if np.linalg.eigvalsh(left)[0] < 100 * _ROUNDING * whole[0, 0]:
            group = spec.groupings[terms.groupings[position].place].label
            term = spec.parsed.random[block.part].label
            raise LinmodError(
                f"the fixed effects already give each level of {group} its own effect, which leaves nothing "
                f"for {term} to explain; make {group} fixed or random, not both"
            )


def check_varies_within(spec: Spec, terms: RandomTerms, factors: Sequence[Factor], y: Floats) -> None:
    """Refuse groups that are each all successes or all failures. Laplace's maximum is then an artefact."""
    for grouping, (levels, codes, columns) in zip(terms.groupings, factors, strict=True):
        if not any(column is None for column in columns):
            continue
        successes, failures = np.zeros((2, levels), dtype=bool)
        successes[codes[y > 0]] = failures[codes[y < 1]] = True
        if not (successes & failures).any():
            group = spec.groupings[grouping.place].label
            raise LinmodError(
                f"no level of {group} has both successes and failures, so the variance between them has no "
                f"finite estimate; leave out its random term, and use one row for each level of {group}"
            )


def confounded(spec: Spec, terms: RandomTerms, products: Products) -> list[Problem]:
    """The problem of variances that can be traded for each other without changing the rows' covariance.

    That covariance is a sum with a matrix for each parameter, so this is when those matrices are dependent.
    """
    groupings = terms.groupings
    if len({one.levels for one in groupings}) == sum(terms.widths):  # one effect each, on different groups
        return []
    own, cross = products.__getnewargs__()[:2]
    if len(own) == 1 and _is_dominant(own[0][..., 0].tolist()):
        return []  # the first level alone tells them apart

    entries: list[list[tuple[int, int, int]]] = [[] for _ in groupings]
    for position, span, block in terms.blocks:
        entries[position] += [
            (i, j, block.part) for i in range(span.start, span.stop) for j in range(span.start, i + 1)
        ]
    indices = [np.array(one).T for one in entries]
    table = {(a, a): _overlaps(own[a], indices[a], indices[a]) for a in range(len(own))}
    for (a, b), cells in zip(combinations(range(len(own)), 2), cross, strict=True):
        table[b, a] = _overlaps(cells, indices[b], indices[a])
        table[a, b] = table[b, a].T
    gram = np.block([[table[a, b] for b in range(len(own))] for a in range(len(own))])
    sizes = np.sqrt(gram.diagonal())
    if not (np.isfinite(gram).all() and sizes.all()):
        return []
    values, axes = np.linalg.eigh(gram / sizes / sizes[:, None])
    involved = (np.abs(axes[:, values < _ROUNDING]) > 1e-4).any(axis=1)
    if not involved.any():
        return []
    parts = np.unique(np.concatenate([one[2] for one in indices])[involved])
    labels = " and ".join(spec.parsed.random[part].label for part in parts)
    cause = "a slope varies too little within the groups" if len(parts) == 1 else "these terms overlap"
    message = f"the variances of {labels} cannot all be told apart, because {cause}"
    advice = "Other values fit as well as those shown. The fixed effects and their tests are not affected."
    return [Problem(RankWarning, message, advice, noted=True)]


def _is_dominant(gram: list[list[float]]) -> bool:
    """Whether each column's cosines with the others add up to less than one, so that none depends on them."""
    sizes = [math.sqrt(row[i]) for i, row in enumerate(gram)]
    return min(sizes) > 0 and all(
        sum(abs(entry) / other for entry, other in zip(row, sizes, strict=True)) < 1.999 * size
        for row, size in zip(gram, sizes, strict=True)
    )


def _overlaps(cells: Floats, left: Array, right: Array) -> Floats:
    """The inner products of the matrices `Z_i Z_j' + Z_j Z_i'` of two groupings, from `Z'Z` between them."""
    flat = cells.reshape(-1, cells.shape[-1])
    sums = (flat @ flat.T).reshape(cells.shape[:2] * 2)
    i, j, k, m = left[0][:, None], left[1][:, None], right[0], right[1]
    return sums[i, k, j, m] + sums[i, m, j, k]
