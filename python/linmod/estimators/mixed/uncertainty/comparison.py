"""The random terms' side of comparing mixed models: what they span, and the next simpler ones."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from linmod.design import INTERCEPT, Spec
from linmod.design.observations import Observations
from linmod.estimators.mixed.fitting.terms import Block, RandomTerms

if TYPE_CHECKING:
    from linmod._native import Floats


def variance_labels(spec: Spec, terms: RandomTerms) -> set[tuple[frozenset[str], frozenset[str]]]:
    """Each variance and covariance, by its grouping factor's variables and its effects' names."""
    found = set()
    for position, _, block in terms.blocks:
        factor = frozenset(node.label for node in spec.parsed.groupings[terms.groupings[position].place])
        names = [spec.parts[block.part].names[j] for j in block.columns]
        found |= {(factor, frozenset(pair)) for pair in itertools.combinations_with_replacement(names, 2)}
    return found


def covariance_products(observations: Observations, terms: RandomTerms, values: Floats) -> Floats:
    """`Z E Z' values` for each symmetric unit matrix E of each block, as rows."""
    frame, rows, found = observations.frame("a comparison of fits"), observations.active, []
    for position, span, _ in terms.blocks:
        grouping = terms.groupings[position]
        codes = grouping.codes(frame, rows)
        columns = [1.0 if column is None else column for column in grouping.columns(frame, rows)[span]]
        sums = [np.bincount(codes, column * values)[codes] for column in columns]
        pairs = itertools.combinations_with_replacement(range(len(columns)), 2)
        found += [columns[a] * sums[b] + columns[b] * sums[a] for a, b in pairs]
    return np.array(found)


def simpler_terms(spec: Spec, terms: RandomTerms) -> Iterator[tuple[str, RandomTerms]]:
    """The random terms less each slope that no other contains, or less a term that has no such slope."""
    for number, (term, part) in enumerate(zip(spec.parsed.random, spec.parts, strict=True)):
        own = [block for _, _, block in terms.blocks if block.part == number]
        sets = [frozenset(one.variables) for one in part.terms]
        labels = {
            i: one.label for i, one in enumerate(part.terms, 1) if not any(map(sets[i - 1].__lt__, sets))
        }
        has_factor = any(variable.levels for variable in part.variables.values())
        if part.intercept and part.terms and not (term.correlated or has_factor):
            labels = {0: INTERCEPT} | labels  # it is then a term of its own
        if len(part.names) == 1:
            yield term.label, _with_blocks(terms, number, [])
            continue
        for dropped, label in labels.items():
            kept = [j for j, owner in enumerate(part.assign) if owner != dropped]
            mixes = np.eye(len(part.names))[:, kept]
            if term.correlated and not kept and all(one.levels for one in part.variables.values()):
                kept, mixes = [0], np.ones((len(mixes), 1))  # the levels' columns add up to an intercept
            if term.correlated and kept:
                blocks = [_narrowed(own[0], kept, mixes)]
            else:
                blocks = [block for block in own if block.columns[0] in kept]
            yield f"{label} in {term.label}" if blocks else term.label, _with_blocks(terms, number, blocks)


def _narrowed(block: Block, kept: list[int], mixes: Floats) -> Block:
    """The block of these combinations of the term's own columns. A first column of ones stays that."""
    axes, factor = np.linalg.qr(np.linalg.solve(block.to_effects, mixes))
    return block._replace(columns=tuple(kept), vectors=block.vectors @ (axes * np.sign(factor.diagonal())))


def _with_blocks(terms: RandomTerms, part: int, blocks: list[Block]) -> RandomTerms:
    """`terms` with these blocks in place of those of one part."""
    groupings = []
    for one in terms.groupings:
        others = [block for block in one.blocks if block.part != part]
        if own := others + blocks * (len(others) < len(one.blocks)):
            groupings.append(one._replace(blocks=tuple(own)))
    return RandomTerms(tuple(sorted(groupings, key=lambda one: -one.levels * one.width)))
