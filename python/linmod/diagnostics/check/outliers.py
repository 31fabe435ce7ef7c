"""Rows that the rest of the data do not predict, and those of them that move the fit."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from linmod.diagnostics.check.evidence import Evidence, Test, first_few
from linmod.diagnostics.check.residuals import Residuals
from linmod.errors import LinmodError
from linmod.model.statistics import dot

if TYPE_CHECKING:
    from linmod._native import Floats

# The most rows whose tail is worked out, of those with the largest residuals or distances.
_CANDIDATES = 200


def _largest(values: Floats) -> np.ndarray:
    """The positions of the largest values, in falling order."""
    if len(values) < 500 * _CANDIDATES:
        rows = np.argpartition(values, -min(_CANDIDATES, len(values)))[-_CANDIDATES:]
    else:  # none of them is below the least of a sample's largest
        rows = np.flatnonzero(~(values < np.partition(values[::32], -_CANDIDATES)[-_CANDIDATES]))
        rows = rows[np.argpartition(values[rows], -_CANDIDATES)[-_CANDIDATES:]]
    return rows[np.argsort(-values[rows], kind="stable")]


def _tail(found: Residuals, fall: Floats, deviance: float) -> tuple[Floats, Floats]:
    """The size of the studentised residual, and its two-sided chance, of rows whose removal lowers the
    deviance by `fall`. Both are in units of the dispersion.
    """
    from scipy.special import stdtr

    without = np.maximum(deviance - fall, 1e-13 * deviance) / (found.df - 1)
    if found.family.name in ("gaussian", "gamma", "inverse_gaussian"):
        size = np.sqrt(fall / without)
        return size, 2 * stdtr(found.df - 1, -size)
    # A small count's tail is far heavier than the normal; Chernoff's bound exp(-t^2 / 2) holds for any.
    # Where the other rows are overdispersed, the row is judged beside them.
    square = fall / np.maximum(without, 1.0)
    return np.sqrt(square), np.exp(-square / 2)


def influence(found: Residuals) -> Evidence:
    """Bonferroni's test of the largest studentised residual, and the same weighted towards high leverage.

    The second gives each row a part of the level in proportion to `h / (1 - h)`, and counts only where Cook's
    distance is past the median of F. A quasi family has no distribution, and so has only the second. A
    mixed model, most of whose leverage is on a row's own group, has only the first.
    """
    from scipy.special import fdtri

    found.require()
    if not (rank := found.n - found.df):
        raise LinmodError("there is no coefficient to influence")
    scale, leverage = found.model.scale, found.leverage
    pinned = np.flatnonzero(leverage == 1)
    # In place, since on many rows fresh memory costs more than the arithmetic.
    odds, fall, distance = 1 - leverage, found.deviance / scale, found.pearson / scale
    odds[pinned] = np.inf
    np.divide(leverage, odds, out=odds)
    deviance = dot(fall, fall)
    fall *= fall
    distance *= distance
    distance *= odds
    fall += distance
    distance *= 1 + odds
    distance /= rank

    far = _largest(fall)
    size, chance = _tail(found, fall[far], deviance)
    far_p = np.minimum(chance * (found.n - len(pinned)), 1.0)
    heavy = _largest(distance)
    largest = float(distance[heavy[0]])
    heavy = heavy[distance[heavy] > fdtri(rank, found.df, 0.5)]
    heavy_p = np.minimum(_tail(found, fall[heavy], deviance)[1] * odds.sum() / odds[heavy], 1.0)
    order = np.argsort(heavy_p, kind="stable")
    heavy, heavy_p = heavy[order], heavy_p[order]

    def row(positions: np.ndarray) -> str:
        return str(found.row_labels(positions[:1])[0])

    outlier = Test("Bonferroni", float(size[0]), float(far_p[0]), subject=row(far))
    cook = Test("Cook's distance", largest, 1.0, matters=False)
    if len(heavy):
        cook = Test(cook.name, float(distance[heavy[0]]), float(heavy_p[0]), subject=row(heavy))
    tests = [outlier] if found.mixed else [outlier, cook] if found.family.has_likelihood else [cook]

    def passed(_: Test) -> str:
        if found.mixed:
            return f"no evidence of an outlier {outlier.cited}"
        where = f" in row {row(_largest(distance))}" if len(heavy) else ""
        alone = f"; leverage 1 in {_rows(found, pinned)}" if len(pinned) else ""
        return f"no evidence of an outlier (largest Cook's distance {largest:.2g}{where}){alone}"

    def failed(failures: list[Test]) -> tuple[Test, str, str]:
        advice = "Check the data there, and see how the fit changes without it; plot(which=5) shows it."
        is_outlier = any(test.name == outlier.name for test in failures)
        if is_outlier and found.family.is_normal and not found.mixed:
            advice += " If the data are right, rlm gives outliers less weight, and rq fits the median."
        threshold = failures[0].threshold  # the two tests have equal weights
        if is_outlier:
            rows = far[far_p < threshold]
            verdict = f"{_rows(found, rows)} {'is an outlier' if len(rows) == 1 else 'are outliers'}"
            pull = f", with Cook's distance up to {largest:.2g}" if np.isin(rows, heavy).any() else ""
            return outlier, f"{verdict} {outlier.cited}{'' if found.mixed else pull}", advice
        rows = heavy[heavy_p < threshold]
        return cook, f"Cook's distance up to {distance[rows].max():.2g} in {_rows(found, rows)}", advice

    return Evidence(tests, passed, failed, tests[0])


def _rows(found: Residuals, rows: np.ndarray) -> str:
    if len(rows) == _CANDIDATES:
        return f"rows {first_few(found.row_labels(rows[:3]))} and many more"
    return f"row{'s' * (len(rows) > 1)} {first_few(found.row_labels(rows))}"
