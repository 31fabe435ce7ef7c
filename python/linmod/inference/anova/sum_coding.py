"""A fit's coefficients re-expressed under contrasts that sum to zero, as type III tests need."""

from __future__ import annotations

import itertools
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np

from linmod.design import Spec, Variable

if TYPE_CHECKING:
    from linmod._native import Floats


def sum_coded(spec: Spec) -> Spec:
    """The same model with every contrast centred. Any such contrasts give the same type III tests."""
    centred = {
        label: variable.contrast_matrix - variable.contrast_matrix.mean(axis=0)
        for label, variable in spec.variables.items()
        if variable.levels and variable.contrast_matrix.sum(axis=0).any()
    }
    return spec.with_contrasts(centred)


def _pieces(variable: Variable, full: bool, centred: bool) -> dict[bool, Floats]:
    """A variable's columns as combinations of its centred contrasts (True) and of a constant (False)."""
    if not variable.levels or (centred and not full):
        return {True: np.eye(variable.width)}
    contrasts = variable.contrast_matrix
    means = contrasts.mean(axis=0)
    if not full:
        return {True: np.eye(variable.width), False: means[None]}
    inverse = np.linalg.pinv(np.column_stack([np.ones(len(contrasts)), contrasts - means]))
    return {True: inverse[1:], False: inverse[:1]}


def _coordinates(spec: Spec, centred: bool) -> dict[frozenset[str], list[tuple[int, Floats]]]:
    """The model's columns in products of centred contrasts: for each, blocks and their first column."""
    place = {label: i for i, label in enumerate(spec.variables)}
    blocks: dict[frozenset[str], list[tuple[int, Floats]]] = {frozenset(): [(0, np.eye(1))] * spec.intercept}
    start = int(spec.intercept)
    for term in spec.terms:
        pieces = [
            _pieces(spec.variables[v], full, centred)
            for v, full in zip(term.variables, term.full, strict=True)
        ]
        for choice in itertools.product(*pieces):
            factors = [piece[kept] for piece, kept in zip(pieces, choice, strict=True)]
            # Rows take the variables in one order for all terms; columns take the term's own.
            block = reduce(np.multiply.outer, factors, np.ones(()))
            order = sorted(range(len(factors)), key=lambda i: -place[term.variables[i]])
            block = block.transpose([2 * i for i in order] + list(range(2 * len(factors) - 1, 0, -2)))
            product = frozenset(itertools.compress(term.variables, choice))
            blocks.setdefault(product, []).append((start, block.reshape(-1, term.width(spec.variables))))
        start += term.width(spec.variables)
    if spec.has_constant and not spec.intercept:  # it is absorbed
        del blocks[frozenset()]
    return blocks


def to_sum_coding(spec: Spec) -> Floats | None:
    """The matrix G for which G b are the coefficients of `sum_coded(spec)`.

    None if that is another model, which happens when an interaction's margins are missing.
    """
    p = len(spec.assign)
    coded, centred = _coordinates(spec, False), _coordinates(spec, True)
    heights = {product: len(blocks[0][1]) for product, blocks in coded.items() if blocks}
    tops = dict(zip(heights, itertools.accumulate(heights.values(), initial=0), strict=False))
    own, target = np.zeros((2, sum(heights.values()), p))
    for matrix, products in ((own, coded), (target, centred)):
        for product, blocks in products.items():
            for start, block in blocks:
                matrix[tops[product] : tops[product] + len(block), start : start + block.shape[1]] = block
    if np.array_equal(target, np.eye(p)):
        return own
    change = np.linalg.lstsq(target, own, rcond=None)[0].astype(np.float64)
    change[np.abs(change) < 1e-13] = 0.0
    return change if np.allclose(target @ change, own, rtol=0, atol=1e-10) else None
