"""Correlation between neighbouring rows, where their order does not come from the response itself."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from linmod.diagnostics.check.evidence import Evidence, Test, no_evidence_of
from linmod.diagnostics.check.residuals import Independent
from linmod.diagnostics.durbin_watson import durbin_watson_statistic, serial_correlation
from linmod.errors import LinmodError
from linmod.model.statistics import dot

if TYPE_CHECKING:
    from linmod._native import Floats

# Past this many multiplications (rows times columns squared), independence is judged by bounds alone.
_MAX_SERIAL_WORK = 2e10
# So it is on this many rows, if the bounds are within a tenth of the statistic's standard deviation.
_LONG = 100_000
# The rows that are looked at first, since nearly every unsorted response shows it among them.
_PREVIEW = 2000


def _sawtooth(steps: Floats) -> bool:
    """Whether these are the steps of ascending blocks: the falls are few, single, and larger than the rises.

    Of m steps in random order half are falls, with variance m / 12. A series that trends has small falls,
    and one that wanders has them in runs.
    """
    falling, rising = steps < 0, steps > 0
    falls, rises = np.count_nonzero(falling), np.count_nonzero(rising)
    moves = falls + rises
    return bool(
        falls < min(0.36 * moves, moves / 2 - 3 * math.sqrt(moves / 12))
        and np.count_nonzero(falling[1:] & falling[:-1]) <= falls / 20
        and -dot(steps, falling) * rises >= 1.5 * dot(steps, rising) * falls
    )


def _blocks(columns: list[Any], factors: list[Any], rows: int) -> Iterator[Any]:
    """Ways to cut the first rows into blocks: whether each row is in the same one as the row before."""
    yield np.ones(rows - 1, dtype=bool)
    for together in [*([column] for column in columns), *[factors] * (len(factors) > 1)]:
        same = np.logical_and.reduce([column[1:rows] == column[: rows - 1] for column in together])
        if np.count_nonzero(same) >= max(8, rows / 4):
            yield same


def _sorted_by(values: Floats, numbers: list[Any], factors: list[Any]) -> bool:
    """Whether `values` ascend or descend, throughout or within blocks, and no predictor accounts for it."""
    n, columns = len(values), numbers + factors
    for sign in (1, -1):
        for rows in sorted({min(n, _PREVIEW), n}):
            steps = sign * np.diff(values[:rows])
            ordered = (same for same in _blocks(columns, factors, rows) if not (steps[same] < 0).any())
            inside = next((same for same in ordered if rows < n or steps[same].any()), None)
            if inside is None and not _sawtooth(steps):
                break
        else:
            # A predictor such as time that moves one way at each rise explains the order just as well.
            rising = np.flatnonzero(steps > 0 if inside is None else inside & (steps > 0))
            moves = (column[rising + 1].astype(np.float64) - column[rising] for column in numbers)
            if len(rising) < n / 2 or not any(abs(np.sign(move).mean()) > 0.98 for move in moves):
                return True
    return False


def _sorted_by_response(found: Independent) -> bool:
    """Whether the rows are in the order of the response, of its count of successes, or of its rate."""
    numbers: list[Any] = []
    factors: list[Any] = []
    for label, variable in found.model.spec.variables.items():
        (numbers if variable.kind == "numeric" else factors).append(found.columns(label)[0])
    keys = [found.y]
    if found.family.is_binomial and found.rows.weights is not None:
        keys.append(np.round(found.y * found.weights, 6))
    if found.family.link == "log" and found.rows.offset is not None:
        offset = found.design.select(found.rows.offset)
        # Single precision, so that rounding does not part equal rates.
        keys.append((found.y / found.y.max() * np.exp(offset.min() - offset)).astype(np.float32))
    return any(_sorted_by(key, numbers, factors) for key in keys)


def independence(found: Independent) -> Evidence:
    """The two-sided Durbin-Watson test, with the rows in the data's order."""
    from scipy.special import ndtr, ndtri

    residuals, n, rank = found.scaled, found.n, found.n - found.df
    if _sorted_by_response(found):
        raise LinmodError("the rows are sorted by the response, which itself makes neighbours alike")
    if n * rank**2 <= _MAX_SERIAL_WORK and n < max(_LONG, 100 * (rank + 1) ** 2):
        serial = serial_correlation(found.model, found.design, residuals, "two-sided")
        statistic, p_value = serial.statistic, serial.p_value
    else:  # whatever the design, the statistic's mean is within 2 (rank + 1) / df of 2
        statistic = durbin_watson_statistic(residuals)
        distance = max(0.0, abs(statistic - 2) - 2 * (rank + 1) / found.df)
        p_value = 2 * float(ndtr(-distance * found.df / (2 * math.sqrt(n))))
    if found.family.name != "gaussian":
        # Among skewed residuals two large neighbours can make the whole statistic. The squared products of
        # neighbours then show a larger variance than normal theory gives.
        squares = residuals * residuals
        inflation = n * float(squares[1:] @ squares[:-1]) / float(squares.sum()) ** 2
        p_value = 2 * float(ndtr(ndtri(max(p_value, 1e-300) / 2) / math.sqrt(max(inflation, 1.0))))
    test = Test("Durbin-Watson", statistic, p_value)
    advice = "If the rows are in order of time or group, add that to the model or use summary(cluster=...)."
    return Evidence(
        [test],
        no_evidence_of("serial correlation"),
        lambda _: (test, f"neighbouring rows are correlated {test.cited}", advice),
    )
