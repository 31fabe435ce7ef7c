"""The linear predictor of a fit's own rows under new random effects."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from linmod._native import Floats
    from linmod.estimators.mixed.model import MixedModel
    from linmod.model.rows import FittedRows


class NewEffects:
    """Each call draws every level's effects afresh, and gives the rows of positive weight their predictor."""

    def __init__(self, model: MixedModel, rows: FittedRows) -> None:
        effects, parameters = model.effects, model.parameters
        fixed = parameters.centred_predictor(rows.table) + parameters.level
        self.fixed = rows.active(fixed if rows.offset is None else fixed + rows.offset)
        factors = effects.terms.factors(rows.frame, rows.positions)
        self.blocks = []
        for (position, span, _), root in zip(effects.terms.blocks, effects.roots, strict=True):
            levels, codes, columns = factors[position]
            self.blocks.append((root * effects.unit, levels, codes.astype(np.intp), columns[span]))

    def __call__(self, rng: np.random.Generator) -> Floats:
        eta = self.fixed.copy()
        for root, levels, codes, columns in self.blocks:
            for effects, column in zip(root @ rng.standard_normal((len(root), levels)), columns, strict=True):
                eta += effects[codes] if column is None else effects[codes] * column
        return eta
