"""What leaving out each row would change, in closed form; for a GLM, by one step, as in R.

A mixed model's variances keep their ratios, and Cook's distance is that of its fixed effects (Christensen,
Pearson and Johnson, 1992).
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from linmod import _native
from linmod.model import labelling
from linmod.model.abilities import Deviances, RandomEffects, require
from linmod.model.covariance import lengths
from linmod.model.protocol import Model
from linmod.model.rows import FittedRows

if TYPE_CHECKING:
    from linmod._native import Floats

COLUMNS = ("hat", "cooks_d", "std_resid", "student_resid", "dffits", "covratio", "sigma")


def measures(model: Deviances | RandomEffects, rows: FittedRows) -> Floats:
    """The `COLUMNS` as rows, before a mixed model's are put right."""
    own = tuple(map(rows.active, (rows.leverage, rows.deviance_residuals, rows.pearson_residuals)))
    rescales = model.family.name not in ("binomial", "poisson")  # as in R, even where the dispersion is fixed
    return _native.influence(own, model.scale, model.scaled_deviance, model.rank, rescales)


def influence(given: Model, dfbetas: bool, dfbeta: bool = False) -> pd.DataFrame:
    """The table of `Fit.influence`."""
    model = given if isinstance(given, RandomEffects) else require(given, Deviances, "influence")
    rows = model.rows("influence")
    prefixes = ["dfbetas"] * bool(dfbetas) + ["dfbeta"] * bool(dfbeta)
    names = [*COLUMNS, *(f"{prefix}_{name}" for prefix in prefixes for name in model.spec.names)]
    table = measures(model, rows)
    hat, cooks, standard, _, _, covratio, without = table
    with np.errstate(all="ignore"):
        if isinstance(model, RandomEffects):  # only the fixed effects' part of the leverage counts
            basis, directions = model.fixed_directions(rows)
            own = np.einsum("ij,ij->i", directions, directions) * rows.active(rows.working_weights)
            cooks *= np.divide(own, hat, out=np.zeros_like(own), where=hat > 0)
            covratio *= 1 - hat + own
        if prefixes:
            table = np.concatenate([table, np.empty((len(names) - len(table), model.nobs))])
            if isinstance(model, RandomEffects):
                root = model.parameters.directions(basis)
                unit_se = lengths(root)
                moves = (root / unit_se[:, None]) @ directions.T
            else:
                solution = model.parameters
                changes = solution.centred_root @ (solution.root.T / solution.unit_se)
                if solution.null_space.size:
                    changes[:, solution.aliased] = 0
                moves = rows.frame.table(rows.positions).multiply(solution.centre, changes).T
                unit_se = solution.unit_se
            model.parameters.masked(moves, errors=True)
            rest, first = np.where(hat == 1, np.nan, 1 - hat), len(COLUMNS)
            pull = np.sqrt(rows.active(rows.working_weights) / rest)
            if dfbetas:
                np.multiply(
                    moves, standard / without * model.scale * pull, out=table[first : first + len(moves)]
                )
            if dfbeta:
                moves *= rows.active(rows.deviance_residuals) * pull / np.sqrt(rest)
                np.multiply(moves, unit_se[:, None], out=table[len(table) - len(moves) :])
    values, index = rows.label(table.T, active=True)
    return labelling.matrix(values, index, tuple(names))
