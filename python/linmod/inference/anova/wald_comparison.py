"""Wald tests of nested fits against each other, for the kinds that have no likelihood ratio."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linmod.errors import LinmodError, check_option, warn
from linmod.inference.anova.nesting import check_nested, match_rows
from linmod.inference.anova.table import AnovaTable, f_test, numeric_table, wrap_formula
from linmod.model.covariance import Covariance, JointTest
from linmod.model.protocol import Request

if TYPE_CHECKING:
    from linmod._native import Floats


def _restrict(small: Any, large: Any, covariance: Covariance) -> JointTest:
    """Test, under the large fit's covariance, that its predictor is one that the small design can give."""
    own, other = (model.rows("a comparison of fits") for model in (small, large))
    order, solution = match_rows(large, small, "the models"), large.parameters
    table, weights = other.frame.table(other.positions), other.active(other.working_weights)
    kept, codes = ~solution.aliased, np.zeros(large.nobs, np.int64)

    def coordinates(values: Floats) -> Floats:
        """Those of a vector over the rows, in the large design's orthonormal basis."""
        sums = table.group_sums(solution.centre, weights * values, codes, 1)[0]
        return sums @ solution.centred_root[:, kept]

    # The design's own columns, since those of `rows` may be projections on other instruments.
    narrow, inner = small.observations.frame("a comparison of fits").table(own.positions), small.parameters
    shared = np.empty((large.rank, small.rank))
    for j, vector in enumerate(inner.centred_root[:, ~inner.aliased].T):
        shared[:, j] = coordinates(narrow.multiply(inner.centre, vector[:, None])[order, 0])
    beyond = np.linalg.qr(shared, mode="complete")[0][:, small.rank :].T
    change = own.active(own.response_residuals)[order] - other.active(other.response_residuals)
    directions = beyond @ solution.centred_r[:-1, :-1][kept] @ covariance.basis
    test = covariance.joint_test(beyond @ coordinates(change), directions)
    if test.refusal:
        warn(f"the test of {small.spec.formula} is NaN: {test.refusal}")
    return test


def compare_by_wald(fits: Sequence[Any], test: str | None, request: Request) -> AnovaTable:
    """Each of some nested `Factored` fits against the one before it, in the layout of lmtest's `waldtest`."""
    check_option("test", test, (None, "F", "Wald"))
    if len({model.absorbed_rank for model in fits}) > 1:
        raise LinmodError("a Wald test is of coefficients, so the fits must have the same absorbed factors")
    check_nested(fits)
    pairs = [sorted(pair, key=lambda model: model.rank) for pair in itertools.pairwise(fits)]
    tests: list[tuple[float, ...]] = [(math.nan,) * 3]
    notes: dict[str, None] = {}
    for small, large in pairs:
        covariance = large.covariance(request)
        tests.append(_restrict(small, large, covariance)[:3])
        notes[covariance.note] = None
    chi_squared, count, df_error = np.array(tests, dtype=float).T
    statistic, p_value = f_test(chi_squared, count, 1.0, df_error)
    df_residual = np.array([model.df_residual for model in fits], dtype=float)
    df = 0.0 - np.diff(df_residual, prepend=np.nan)
    columns = {"df_residual": df_residual, "df": df, "statistic": statistic, "p_value": p_value}
    models = "\n".join(f"Model {i}: {wrap_formula(model.spec.formula)}" for i, model in enumerate(fits, 1))
    return AnovaTable(
        numeric_table(columns, pd.RangeIndex(1, len(fits) + 1)),
        f"Wald test\n\n{models}",
        dict(zip(columns, ("Res.Df", "Df", "F", "Pr(>F)"), strict=True)),
        notes=[note for note in notes if note],
    )
