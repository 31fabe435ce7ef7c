"""What leaving out each row would change, in closed form; for a GLM, by one step, as in R.

A mixed model's variances keep their ratios, and Cook's distance is that of its fixed effects (Christensen,
Pearson and Johnson, 1992).
"""

from __future__ import annotations

import numpy as np
import pandas as pd

from linmod.model import labelling
from linmod.model.abilities import Deviances, RandomEffects, require
from linmod.model.covariance import lengths
from linmod.model.protocol import Model

COLUMNS = ("hat", "cooks_d", "std_resid", "student_resid", "dffits", "covratio", "sigma")


def influence(given: Model, dfbetas: bool, dfbeta: bool = False) -> pd.DataFrame:
    """The table of `Fit.influence`."""
    model = given if isinstance(given, RandomEffects) else require(given, Deviances, "influence")
    rows, df = model.rows("influence"), model.nobs - model.rank
    prefixes = ["dfbetas"] * bool(dfbetas) + ["dfbeta"] * bool(dfbeta)
    names = [*COLUMNS, *(f"{prefix}_{name}" for prefix in prefixes for name in model.spec.names)]
    table = np.empty((len(names), model.nobs))
    hat, cooks, standard, student, dffits, covratio, without = table[: len(COLUMNS)]
    hat[:] = rows.active(rows.leverage)
    deviance, pearson = rows.active(rows.deviance_residuals), rows.active(rows.pearson_residuals)
    with np.errstate(all="ignore"):
        # 1 / (sqrt(1 - h) * scale); a row of leverage 1 has no residual to judge.
        inflation = np.sqrt(1 - hat)
        inflation *= model.scale
        inflation[inflation == 0] = np.nan
        np.divide(deviance, inflation, out=standard)
        odds = hat / (1 - hat)
        np.square(standard if pearson is deviance else pearson / inflation, out=cooks)
        # The residual standard deviation without the row, over the fit's own scale.
        np.subtract(model.scaled_deviance, np.square(standard), out=without)
        without[without < 1e-13 * model.scaled_deviance] = 0
        np.sqrt(without / (df - 1 if df > 1 else np.nan), out=without)
        # The determinant of the covariance changes with the variance, and with the information that is lost.
        np.multiply(without, np.sqrt(np.divide(df, model.scaled_deviance)), out=covratio)
        covratio **= 2 * model.rank
        covratio /= 1 - hat
        if pearson is deviance:
            student[:] = standard
        else:
            np.copysign(np.sqrt(np.square(standard) * (1 - hat) + cooks * hat), deviance, out=student)
        if model.family.name not in ("binomial", "poisson"):  # as in R, even where the dispersion is fixed
            student /= without
        if isinstance(model, RandomEffects):
            basis, directions = model.fixed_directions(rows)
            own = np.einsum("ij,ij->i", directions, directions) * rows.active(rows.working_weights)
            cooks *= own / (1 - hat)
            covratio *= 1 - hat + own
        else:
            cooks *= odds
        cooks /= model.rank
        np.divide(standard, without, out=dffits)
        if prefixes:
            if isinstance(model, RandomEffects):
                root = model.parameters.directions(basis)
                unit_se = lengths(root)
                moves = (root / unit_se[:, None]) @ directions.T
            else:
                solution = model.parameters
                changes = solution.centred_root @ (solution.root.T / solution.unit_se)
                changes[:, solution.aliased] = 0
                moves = rows.frame.table(rows.positions).multiply(solution.centre, changes).T
                unit_se = solution.unit_se
            moves[model.parameters.without_error] = np.nan
            pull, first = np.sqrt(rows.active(rows.working_weights) / (1 - hat)), len(COLUMNS)
            if dfbetas:
                np.multiply(moves, dffits * pull, out=table[first : first + len(moves)])
            if dfbeta:
                moves *= deviance * pull / np.sqrt(1 - hat)
                np.multiply(moves, unit_se[:, None], out=table[len(table) - len(moves) :])
                table[len(table) - len(moves) :, hat == 1] = np.nan
        dffits *= np.sqrt(odds, out=odds)
        without *= model.scale
    values, index = rows.label(table.T, active=True)
    return labelling.matrix(values, index, tuple(names))
