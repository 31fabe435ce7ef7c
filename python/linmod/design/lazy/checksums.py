"""How a pass over lazy data knows that it read what the first pass did.

Equal digests prove it, and cost nothing. But a query may return its rows in any order and in any batches, and
round a computed column differently each time, so there are also sums, which are compared up to rounding: of
each column's squares, and of its products with other columns, which change when values move to other rows.
"""

from __future__ import annotations

import hashlib
import math
import zlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from linmod import _native
from linmod.data.keys import Key
from linmod.data.values import Array, Column, Factor, arrays_of, take
from linmod.design.variables import Evaluation

# The relative error allowed in a sum for the order of its terms.
_ORDER = 1e-13
# The relative error allowed in each value. Those of n rows are independent, so they add up as the root of n.
_ROUNDING, _ROUNDING_FLOAT32 = 1e-10, 1e-5
# BLAS multiplies this many values on one thread, and so leaves the other cores to the reader.
_BLOCK = 4096
# Batches' digests travel with each task, so only this many are kept.
_MAX_BATCHES = 4096


def _numbers(column: Column) -> Iterator[Array]:
    """A column as numbers. A level's number comes from its label, since codes differ between batches."""
    if isinstance(column, Factor):
        hashes = [zlib.crc32(level.encode(errors="surrogatepass")) - 2**31 for level in column.levels]
        yield np.array([*hashes, math.pi]).take(column.codes)
    else:
        yield from arrays_of(column)


def _hashes(key: Key) -> Array:
    """A grouping variable as numbers that come from its values."""
    hashes = pd.util.hash_pandas_object(key.levels, index=False).to_numpy()
    return np.append((hashes >> np.uint64(32)) - 2.0**31, math.pi).take(key.codes)


def _dot(a: Array, b: Array) -> Any:
    whole = len(a) - len(a) % _BLOCK
    blocks = a[:whole].reshape(-1, 1, _BLOCK) @ b[:whole].reshape(-1, _BLOCK, 1)
    return blocks.sum() + a[whole:] @ b[whole:]


def _with_square(values: Array) -> tuple[Array, Any]:
    """The values in a form whose products can be summed, and their sum of squares."""
    values = np.ascontiguousarray(values, dtype=np.float64)
    square = _dot(values, values)
    if 1e-280 < square < 1e280 or not values.any():
        return values, square
    # A used row may hold NaN, as under is.na(x), and squares may need more range than float64 has.
    size = np.abs(values[np.isfinite(values)]).max(initial=0) or 1.0
    values = np.nan_to_num(values, nan=math.pi, posinf=math.e, neginf=-math.e)
    values = values if 1e-130 < size < 1e130 else values.astype(np.longdouble)
    return values, _dot(values, values)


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

    products: Array
    """Its products with itself, the first column and the one before. Before the first is a column of ones."""
    rounding: Array
    """The relative error allowed in each of its values."""

    @classmethod
    def of(cls, evaluation: Evaluation, rows: Array | None) -> Sums:
        """The sums over these rows of a batch."""
        products, rounding = [], []
        first = previous = None
        with np.errstate(all="ignore"):
            for column in (
                *evaluation.scope.columns.values(),
                *map(_hashes, evaluation.grouping_keys.values()),
            ):
                for stored in _numbers(column if rows is None else take(column, rows)):
                    values, square = _with_square(stored)
                    if first is None or previous is None:
                        first = values
                        products.append([square, square, values.sum()])
                    else:
                        products.append([square, _dot(values, first), _dot(values, previous)])
                    rounding.append(_ROUNDING_FLOAT32 if stored.dtype == np.float32 else _ROUNDING)
                    previous = values
        return cls(np.array(products, dtype=np.longdouble).reshape(-1, 3), np.array(rounding))

    def merge(self, other: Sums) -> Sums:
        """The sums over both sets of rows."""
        return Sums(self.products + other.products, np.maximum(self.rounding, other.rounding))

    def matches(self, other: Sums, n: int) -> bool:
        """Whether these sums over `n` rows differ from the others by no more than rounding."""
        own = np.arange(len(self.products))
        partners = np.column_stack([own, np.zeros_like(own), own - 1])  # -1 is the column of ones
        norms, rounding = np.sqrt(np.append(self.products[:, 0], n)), np.append(self.rounding, 0)
        allowed = _ORDER + (rounding[own, None] + rounding[partners]) / math.sqrt(n)
        with np.errstate(invalid="ignore"):  # no sum of products exceeds the product of the two norms
            return not (
                abs(self.products - other.products) > allowed * norms[own, None] * norms[partners]
            ).any()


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
