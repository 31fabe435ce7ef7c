"""What a table for a paper holds, whatever its format, and how its numbers are rounded."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple


class Cell(NamedTuple):
    """A `number` is ours, and is set in type. Any other text may be the user's, and is shown as it is."""

    text: str = ""
    number: bool = False
    stars: str = ""
    beside: str = ""
    """More numbers, which follow the stars."""

    @property
    def plain(self) -> str:
        return f"{self.text}{self.stars} {self.beside}" if self.beside else self.text + self.stars


class Row(NamedTuple):
    """A row without a label continues the one above. One without cells heads those that are `indented`."""

    label: str
    cells: Sequence[Cell] = ()
    indented: bool = False
    ruled: bool = False
    """Whether a line is drawn above it."""
    continued: bool = False
    """Whether the next row continues it, so that its cells stand on the last line of a long label."""


class Sheet(NamedTuple):
    """A whole table, with a header for each column of cells."""

    title: str
    headers: Sequence[str]
    rows: Sequence[Row]
    notes: Sequence[str]

    def column(self, j: int) -> list[Cell]:
        return [row.cells[j] if row.cells else Cell() for row in self.rows]


def runs(sizes: Sequence[float], room: float) -> Iterator[range]:
    """Consecutive places whose sizes fit the room together, or else one place alone."""
    start, used = 0, 0.0
    for place, size in enumerate(sizes):
        if place > start and used + size > room:
            yield range(start, place)
            start, used = place, 0.0
        used += size
    yield range(start, len(sizes))


def rounded(value: float, precision: float, digits: int | None) -> str:
    """`value` to `digits` decimals. By default to three, or to two digits of a `precision` that needs more.

    Three decimals would change a precision under 0.005 by more than a tenth.
    """
    if not math.isfinite(value):
        return "NA" if math.isnan(value) else "Inf" if value > 0 else "-Inf"
    if digits is None:
        size = abs(value)
        precision = max(precision if 0 < precision < math.inf else size, 1e-12 * size) or 1.0
        needed = 1 - math.floor(math.log10(precision))
        digits = needed if precision < 0.005 else 3 if precision < 1000 else 0
        if size >= 1e9 or (digits > 6 and 0 < size < 1e-4):
            return f"{value:.{max(2, math.floor(math.log10(size)) + needed)}e}"
    text = f"{value:.{digits}f}"
    return text if text.strip("-0.") else text.lstrip("-")
