"""The random part of a saved model: sums for each level, and no row. See docs/saved-format.md."""

from __future__ import annotations

from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np

from linmod import _native
from linmod.data.memory import check_memory
from linmod.design import Spec
from linmod.design.record import each, require, typed
from linmod.estimators.mixed.fitting.terms import MAX_EFFECTS, Block, Grouping, RandomTerms
from linmod.estimators.mixed.model import Effects, MixedModel
from linmod.saving.parameters import write_parameters
from linmod.saving.values import (
    read_array,
    read_number,
    read_positions,
    write_array,
    write_number,
    write_vector,
)

if TYPE_CHECKING:
    from linmod._native import Floats

_NUMBERS = ("unit", "criterion", "fixed_spread")


def write_model(model: MixedModel, with_columns: bool) -> dict[str, Any]:
    """What both kinds save. `with_columns` adds the products with the fixed columns, which a refit needs."""
    effects, quartiles = model.effects, model.residual_quartiles()
    own, cross, cells, border, totals, _ = effects.products.__getnewargs__()
    roots = iter(effects.roots)
    groupings = [
        {
            "grouping": grouping.place,
            "present": None if grouping.present is None else grouping.present.tolist(),
            "blocks": [_write_block(block, next(roots)) for block in grouping.blocks],
            "modes": write_array(effects.modes[position]),
            "shifts": write_array(effects.shifts[position]),
            "own": write_array(own[position][np.triu_indices(grouping.width)]),
            "border": write_array(border[position]) if with_columns else [],
        }
        for position, grouping in enumerate(effects.terms.groupings)
    ]
    return {
        **write_parameters(model.parameters),
        **{name: write_number(getattr(effects, name)) for name in _NUMBERS},
        "converged": bool(effects.converged),
        "residuals": None if quartiles is None else write_vector(quartiles),
        "random": groupings,
        "pairs": [
            {"cells": [levels.tolist() for levels in met], "cross": write_array(sums)}
            for met, sums in zip(cells, cross, strict=True)
        ],
        "totals": write_array(totals) if with_columns else [],
    }


def _write_block(block: Block, root: Floats) -> dict[str, Any]:
    arrays = {"centre": block.centre, "vectors": block.vectors, "root": root}
    return {
        "part": block.part,
        "positions": list(block.columns),
        **{name: write_array(values) for name, values in arrays.items()},
    }


def read_effects(saved: dict[str, Any], spec: Spec, nobs: int, columns: int) -> Effects:
    """What `write_model` wrote, where the products are with this many `columns` besides the random ones."""
    entries, p = each(saved["random"], dict), len(spec.names)
    terms = RandomTerms(tuple(_read_grouping(entry, spec) for entry in entries))
    _check_terms(terms, spec)
    blocks = [block for entry in entries for block in entry["blocks"]]
    roots = [read_array(block["root"], k, k) for block, k in zip(blocks, terms.widths, strict=True)]

    def stacks(name: str, *first: int) -> list[Floats]:
        both = zip(entries, terms.groupings, strict=True)
        return [read_array(entry[name], *first, one.width, one.levels) for entry, one in both]

    own = [_read_symmetric(entry["own"], one) for entry, one in zip(entries, terms.groupings, strict=True)]
    cross, cells = [], []
    for entry, pair in zip(each(saved["pairs"], dict), combinations(terms.groupings, 2), strict=True):
        sides = zip(each(entry["cells"], list), pair, strict=True)
        cells.append([read_positions(levels, one.levels).astype(np.uint32) for levels, one in sides])
        cross.append(read_array(entry["cross"], pair[1].width, pair[0].width, len(cells[-1][0])))
    totals = read_array(saved["totals"], columns, columns)
    products = _native.Products(own, cross, cells, stacks("border", columns), totals, nobs)
    check_memory(products.memory() // 8, 1, "the factor of its random effects", "use a larger machine")
    return Effects(
        terms=terms,
        products=products,
        roots=roots,
        modes=stacks("modes"),
        shifts=stacks("shifts", p),
        converged=typed(saved["converged"], bool),
        **{name: read_number(saved[name]) for name in _NUMBERS},
    )


def read_quartiles(saved: dict[str, Any]) -> Floats | None:
    """The model's `residual_quartiles`."""
    return None if saved["residuals"] is None else read_array(saved["residuals"], 5)


def _read_grouping(saved: dict[str, Any], spec: Spec) -> Grouping:
    (place,) = read_positions([saved["grouping"]], len(spec.groupings)).tolist()
    present, levels = None, len(spec.groupings[place])
    if saved["present"] is not None:
        present = read_positions(saved["present"], levels)
        require(len(present) and (np.diff(present) > 0).all(), "a group's levels are not in order")
        levels = len(present)
    blocks = tuple(_read_block(block, spec) for block in each(saved["blocks"], dict))
    return Grouping(place, present, levels, blocks)


def _read_block(saved: dict[str, Any], spec: Spec) -> Block:
    (part,) = read_positions([saved["part"]], len(spec.parts)).tolist()
    k = len(spec.parts[part].names)
    columns = tuple(read_positions(saved["positions"], k).tolist())
    require(columns, "a block has no effects")
    centre, vectors = read_array(saved["centre"], k + 1), read_array(saved["vectors"], k, len(columns))
    return Block(part, columns, centre, vectors)


def _check_terms(terms: RandomTerms, spec: Spec) -> None:
    """Each grouping factor must be there once, with each effect of its terms once."""
    found = [(terms.groupings[f].place, block.part, j) for f, _, block in terms.blocks for j in block.columns]
    wanted = [
        (term.grouping, number, j)
        for number, (term, part) in enumerate(zip(spec.parsed.random, spec.parts, strict=True))
        for j in range(len(part.names))
    ]
    require(
        wanted
        and sorted(found) == sorted(wanted)
        and len(terms.groupings) == len(spec.groupings)
        and all(0 < one.width <= MAX_EFFECTS for one in terms.groupings),
        "the random effects are not those of the formula",
    )


def _read_symmetric(saved: Any, grouping: Grouping) -> Floats:
    rows, columns = np.triu_indices(grouping.width)
    upper = read_array(saved, len(rows), grouping.levels)
    whole = np.empty((grouping.width, grouping.width, grouping.levels))
    whole[rows, columns] = whole[columns, rows] = upper
    return whole
