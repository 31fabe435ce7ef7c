"""How a pass over lazy data knows that it read what the first pass did.

Equal digests prove it, and cost nothing. But a query may return its rows in any order and in any batches, and
round a computed column differently each time, so there are also sums, which are compared up to rounding: of
each column's squares, and of its products with other columns, which change when values move to other rows.
They are compared about the columns' means, so that a large origin hides nothing.
"""

from __future__ import annotations

import hashlib
import math
import operator
import zlib
from collections.abc import Collection
from dataclasses import dataclass
from decimal import Context, Decimal, localcontext
from typing import NamedTuple

import numpy as np
import pandas as pd

from linmod import _native
from linmod.data.keys import Key
from linmod.data.values import NANOS, Array, Factor, Matrix, Time, as_numbers, split_seconds, take
from linmod.design.variables import Evaluation

# The relative error allowed in a sum for the order of its terms.
_ORDER = Decimal("1e-13")
# The most and the least error allowed in a value, relative to its column's size. Integers and levels have
# none, but a time may be a mean. The errors of n rows are independent, so they add up as the root of n.
_ROUNDING, _ROUNDING_FLOAT32 = (1e-10, 1e-14), (1e-5, 5e-7)
_ROUNDING_TIME, _EXACT = (1e-10, 0.0), (0.0, 0.0)
# Between those, this much of its standard deviation. That leaves room for rows that share one error, as
# they do a group's mean.
_OF_SPREAD = Decimal("0.02")
# Enough digits that sums of products keep a column's spread beside any origin.
_DIGITS = Context(prec=200)
# Batches' digests travel with each task, so only this many are kept.
_MAX_BATCHES = 4096


def _hashes(key: Key) -> Array:
    """A grouping variable as numbers that come from its values."""
    hashes = pd.util.hash_pandas_object(key.levels, index=False).to_numpy()
    return np.append((hashes >> np.uint64(32)) - 2.0**31, math.pi).take(key.codes)


class _Centred(NamedTuple):
    """A column of numbers as origin + unit * values, in which form its products can be summed in float64."""

    values: Array
    rounding: tuple[float, float]
    origin: Decimal = Decimal(0)
    unit: Decimal = Decimal(1)


def _less(column: Array | Factor | Time, origin: int) -> Array:
    """A column of integers or times less `origin`, rounded only afterwards."""
    if isinstance(column, Factor):
        return np.array([float(int(level) - origin) for level in column.levels]).take(column.codes)
    if isinstance(column, Time):
        split = column.values if column.nanos is None else split_seconds(column)
        return split.real - origin + split.imag / NANOS
    first = int(column[0])  # which, unlike a rounded mean, is sure to be an int64
    return (column.astype(np.int64, copy=False) - first - (origin - first)).astype(np.float64)


def _coded(column: Array | Factor | Time) -> Array | Factor | Time:
    """A level's number comes from its label, since codes differ between batches."""
    if isinstance(column, Factor) and column.origin != "integer":
        hashes = [zlib.crc32(level.encode(errors="surrogatepass")) - 2**31 for level in column.levels]
        return np.array([*hashes, 3], dtype=np.int64).take(column.codes)
    return column


def _plain(column: Array | Factor | Time) -> _Centred:
    """A column's numbers as they are."""
    rounding = _ROUNDING_TIME if isinstance(column, Time) else _EXACT
    if isinstance(column, np.ndarray) and column.dtype.kind == "f":
        rounding = _ROUNDING if column.dtype == np.float64 else _ROUNDING_FLOAT32
    return _Centred(as_numbers(column), rounding)


def _centred(column: Array | Factor | Time, plain: _Centred, total: float, square: float) -> _Centred:
    """The `plain` column, which has this sum and sum of squares, at a better origin and unit if need be."""
    (values, rounding, _, _), origin, unit = plain, 0.0, 1.0
    if not 1e-280 < square < 1e280 and values.any():
        # A used row may hold NaN, as under is.na(x), and squares may need more range than float64 has.
        values = np.nan_to_num(values, nan=math.pi, posinf=math.e, neginf=-math.e)
        unit, rounding = math.ldexp(0.5, math.frexp(np.abs(values).max())[1]), max(rounding, _ROUNDING)
        values /= unit
        total, square = _native.chained_sums([values])[0, :2]
    if total * total > 0.99 * len(values) * square:  # the mean is over ten standard deviations
        origin = total / len(values)
        if rounding in (_EXACT, _ROUNDING_TIME):
            values = _less(column, origin := round(origin))
        else:
            values, origin = values - origin, origin * unit
    return plain if values is plain.values else _Centred(values, rounding, Decimal(origin), Decimal(unit))


def _digest(evaluation: Evaluation) -> int:
    """A checksum of all that a fit takes from a batch, each value in its place."""
    others = [array for array in (evaluation.weights, evaluation.keep) if array is not None]
    others += map(_hashes, evaluation.grouping_keys.values())
    scan = (
        _native.scan(
            evaluation.source.n, [a.view(np.uint8) if a.dtype == bool else a for a in others], [], [], None
        )
        if others
        else None
    )
    levels = [value.levels for value in evaluation.values.values() if isinstance(value, Factor)]
    text = ascii((evaluation.scanned[-1], scan and scan.digest, levels))
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "big")


class Sums(NamedTuple):
    """Totals over the rows that are fitted, with a row for each column that the model reads."""

    totals: Array
    """As decimals: its products with itself, the first column and the one before; its sum; and the sum of
    the squares that float64 added up, which bounds the error from their order."""
    rounding: Array
    """The most and the least relative error allowed in each of its values."""

    @classmethod
    def of(cls, evaluation: Evaluation, rows: Array | None) -> Sums:
        """The sums over these rows of a batch."""
        columns: list[Array | Factor | Time] = []
        for column in (*evaluation.scope.columns.values(), *map(_hashes, evaluation.grouping_keys.values())):
            used = column if rows is None else take(column, rows)
            columns += map(_coded, used.columns if isinstance(used, Matrix) else [used])
        totals = []
        with np.errstate(all="ignore"), localcontext(_DIGITS):
            plain = list(map(_plain, columns))
            sums = _native.chained_sums([one.values for one in plain])
            centred = list(map(_centred, columns, plain, sums[:, 0], sums[:, 1]))
            if any(map(operator.is_not, centred, plain)):
                sums = _native.chained_sums([one.values for one in centred])
            # The sums of unit * values, and of the whole columns.
            moved = [one.unit * Decimal(total) for one, total in zip(centred, sums[:, 0], strict=True)]
            whole = [one.origin * len(one.values) + own for one, own in zip(centred, moved, strict=True)]
            for j, one in enumerate(centred):
                products = [
                    one.unit * centred[k].unit * Decimal(inner)
                    + one.origin * whole[k]
                    + centred[k].origin * moved[j]
                    for k, inner in zip((j, 0, max(j - 1, 0)), sums[j, 1:], strict=True)
                ]
                totals.append([*products, whole[j], one.unit**2 * Decimal(sums[j, 1])])
        rounding = np.array([one.rounding for one in centred]).reshape(-1, 2)
        return cls(np.array(totals, dtype=object).reshape(-1, 5), rounding)

    def merge(self, other: Sums) -> Sums:
        """The sums over both sets of rows."""
        with localcontext(_DIGITS):
            return Sums(self.totals + other.totals, np.maximum(self.rounding, other.rounding))

    def matches(self, other: Sums, n: int) -> bool:
        """Whether these sums over `n` rows differ from the others by no more than rounding."""
        own = np.arange(len(self.totals))
        partners = np.column_stack([own, np.zeros_like(own), np.maximum(own - 1, 0)])

        def about_means(totals: Array) -> Array:
            return totals[:, :3] - totals[:, 3:4] * totals[partners, 3] / n

        def both_ways(a: Array, b: Array) -> Array:
            return a[:, None] * b[partners] + b[:, None] * a[partners]

        with localcontext(_DIGITS):
            most, least = np.vectorize(Decimal, [object])(np.maximum(self.rounding, other.rounding)).T
            products, others, root_n = about_means(self.totals), about_means(other.totals), Decimal(n).sqrt()
            size = np.sqrt(self.totals[:, 0]) / root_n
            spread = np.sqrt(np.maximum(abs(products[:, 0]), abs(others[:, 0])))
            error = np.clip(_OF_SPREAD * spread / root_n, least * size, most * size)
            summed = np.sqrt(np.maximum(self.totals[:, 4], other.totals[:, 4]))
            # No sum of products exceeds the product of the two norms.
            allowed = both_ways(error, spread) + _ORDER * both_ways(summed, summed)
            moved = abs(self.totals[:, 3] - other.totals[:, 3]) > (error + _ORDER * summed) * root_n
            return not (moved.any() or (abs(products - others) > allowed).any())


@dataclass(frozen=True, eq=False)
class Tally:
    """What identifies the rows that are fitted."""

    rows: int
    digest: int
    batches: frozenset[int]
    """The digests of the batches, unless there are too many."""
    sums: Sums | None
    """None if some batch was not summed."""

    @classmethod
    def of(cls, evaluation: Evaluation, rows: Array | None, known: Collection[int] | None) -> Tally:
        """The tally of these rows of a batch, with no sums if its digest is `known`, or if that is None."""
        count, digest = evaluation.source.n if rows is None else len(rows), _digest(evaluation)
        summed = count and known is not None and digest not in known
        return cls(count, digest, frozenset([digest]), Sums.of(evaluation, rows) if summed else None)

    def merge(self, other: Tally) -> Tally:
        """The tally of both sets of rows."""
        if not (self.rows and other.rows):
            return self if self.rows else other
        batches = self.batches | other.batches
        return Tally(
            self.rows + other.rows,
            (self.digest + other.digest) % 2**64,
            batches if self.batches and other.batches and len(batches) <= _MAX_BATCHES else frozenset(),
            self.sums and other.sums and self.sums.merge(other.sums),
        )

    def matches(self, later: Tally) -> bool | None:
        """Whether `later` is of the same rows, up to order and rounding; None if only its sums could tell."""
        if self.rows != later.rows:
            return False
        if self.digest == later.digest or self.sums is None:
            return self.digest == later.digest
        return later.sums and self.sums.matches(later.sums, self.rows)
