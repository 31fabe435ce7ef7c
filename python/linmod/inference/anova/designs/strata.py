"""Error strata: what each term of `Error()` adds to the space of those before it.

A term is a block of columns, one for each level of a grouping, with one entry in each row. No such block is
ever written out. A projection on one is a mean by level. On several, the largest is eliminated by its means,
and the equations for the others fall into independent sets, such as one for each subject.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from linmod.data.memory import check_memory
from linmod.errors import LinmodError
from linmod.inference.anova.designs.cells import Codes

if TYPE_CHECKING:
    from linmod._native import Floats

MAX_LINKED = 3_000
_QR_ROWS = 1024


class Block:
    """A column for each level in `codes`, holding `values` (None for ones) scaled to unit length.

    `slope` names the values, so that blocks with the same ones can be told to nest.
    """

    def __init__(self, codes: Codes, values: Floats | None = None, slope: tuple[Any, ...] = ()) -> None:
        self.codes, self.slope = codes, slope
        if values is not None:
            values = values / (np.abs(values).max() or 1.0)
        sizes = np.sqrt(np.bincount(codes, None if values is None else values * values))
        self.width, self.rank = len(sizes), int(np.count_nonzero(sizes))
        self.entries = (1 / np.where(sizes > 0, sizes, np.inf))[codes] * (1.0 if values is None else values)

    def spans(self, other: Block) -> bool:
        """Whether each of its levels lies within one of `other`'s, which then adds nothing."""
        if self.slope != other.slope or self.width < other.width:
            return False
        above = np.empty(self.width, dtype=other.codes.dtype)
        above[self.codes] = other.codes
        return bool((above[self.codes] == other.codes).all())

    def coordinates(self, data: Floats) -> Floats:
        """The product of each row of `data` with each of the columns."""
        return np.array([np.bincount(self.codes, row * self.entries, self.width) for row in data])

    def subtract(self, data: Floats, coordinates: Floats) -> None:
        """Take those combinations of the columns from `data`."""
        for row, own in zip(data, coordinates, strict=True):
            row -= own.take(self.codes) * self.entries


class Stratum(NamedTuple):
    """One stratum, and the data's part in it."""

    name: str
    dimension: int
    factor: Floats
    """A few rows with the same sums of squares and products as that part, and a column for each variable."""
    is_outermost: bool
    """Whether its grouping lies within no earlier one, so that its variance is that of the grand mean too."""


def _factor(part: Floats) -> Floats:
    """The triangular factor of `part.T`, from those of pieces that stay in cache."""
    k, whole = len(part), part.shape[1] // _QR_ROWS * _QR_ROWS
    if whole > _QR_ROWS > 4 * k:
        pieces = np.linalg.qr(part[:, :whole].reshape(k, -1, _QR_ROWS).transpose(1, 2, 0), mode="r")
        part = np.hstack([np.reshape(pieces, (-1, k)).T, part[:, whole:]])
    return np.asarray(np.linalg.qr(part.T, mode="r"))


def _pseudo_inverse(matrix: Any, sets: Codes) -> tuple[Callable[[Floats], Floats], int]:
    """The solver and rank of a semidefinite system whose entries are at most 1 and link no two `sets`."""
    sizes, order = np.bincount(sets), np.argsort(sets, kind="stable")
    starts = np.cumsum(sizes) - sizes
    place = np.empty(len(sets), dtype=np.intp)
    place[order] = np.arange(len(sets)) - starts[sets[order]]
    entries, solvers, rank = matrix.tocoo(), [], 0
    for size in np.unique(sizes[sizes > 0]).tolist():
        alike = np.flatnonzero(sizes == size)
        check_memory(3 * len(alike) * size, size, "this Error() term", "lmer takes such designs")
        own, dense = sizes[sets[entries.row]] == size, np.zeros((len(alike), size, size))
        row, column = entries.row[own], entries.col[own]
        dense[alike.searchsorted(sets[row]), place[row], place[column]] = entries.data[own]
        values, axes = np.linalg.eigh(dense)
        rank += int(np.count_nonzero(kept := values > 1e-10))
        root = axes / np.sqrt(np.where(kept, values, np.inf))[:, None]
        solvers.append((order[starts[alike, None] + np.arange(size)], root))

    def solve(right: Floats) -> Floats:
        found = np.empty(right.shape[::-1])
        for members, root in solvers:
            found[members] = root @ (root.transpose(0, 2, 1) @ right.T[members])
        return found.T

    return solve, rank


def _remove_crossed(data: Floats, blocks: Sequence[Block], name: str) -> int:
    """Take from `data` its projection on several blocks, and return their rank."""
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    largest, *others = sorted(blocks, key=lambda block: -block.width)
    ends = np.cumsum([block.width for block in others])
    n, width = data.shape[1], int(ends[-1])
    levels = np.column_stack(
        [block.codes + (end - block.width) for block, end in zip(others, ends, strict=True)]
    )
    entries, owners = np.column_stack([block.entries for block in others]), largest.codes.repeat(len(others))
    links = sparse.coo_matrix(
        (np.ones(levels.size), (levels.ravel(), width + owners)), (width + largest.width,) * 2
    )
    sets = connected_components(links, directed=False)[1][:width]
    if (linked := np.bincount(sets).max()) > MAX_LINKED:
        raise LinmodError(
            f"in Error(), {name} and the terms before it link {linked:,} levels besides the largest's, "
            f"and the limit is {MAX_LINKED:,}; lmer takes such designs"
        )
    rest = sparse.csr_matrix((entries.ravel(), levels.ravel(), np.arange(n + 1) * len(others)), (n, width))
    products = (entries * largest.entries[:, None]).ravel()
    cross = sparse.csr_matrix((products, (owners, levels.ravel())), (largest.width, width))
    solve, rank = _pseudo_inverse(rest.T @ rest - cross.T @ cross, sets)
    largest.subtract(data, largest.coordinates(data))
    for _ in range(2):  # the second time removes what the equations' rounding left
        data -= (rest @ solve((rest.T @ data.T).T).T).T
        largest.subtract(data, largest.coordinates(data))
    return largest.rank + rank


def split(data: Floats, terms: Sequence[tuple[str, Sequence[Block]]], intercept: bool) -> Iterator[Stratum]:
    """The strata of `terms`, then `Within`, leaving out empty ones and the mean's. It overwrites `data`.

    `data` has a row for each variable.
    """
    n, rank = data.shape[1], int(intercept)
    spanning: list[Block] = []
    if intercept:
        data -= data.mean(axis=1, keepdims=True)
    for name, blocks in terms:
        outermost = not (blocks[0].slope or any(blocks[0].spans(old) for old in spanning))
        for block in blocks:
            if not any(old.spans(block) for old in spanning):
                spanning = [*(old for old in spanning if not block.spans(old)), block]
        if intercept and all(block.slope for block in spanning):
            spanning.append(Block(np.zeros(n, dtype=np.intp)))
        if any(block.rank == n for block in spanning):
            yield from [Stratum(name, n - rank, _factor(data), outermost)] * (rank < n)
            return
        if len(spanning) == 1:
            spanning[0].subtract(data, part := spanning[0].coordinates(data))
            reached = spanning[0].rank
        else:
            part = data.copy()
            reached = _remove_crossed(data, spanning, name)
            part -= data
        if reached > rank:
            yield Stratum(name, reached - rank, _factor(part), outermost)
        rank = reached
    if rank < n:
        yield Stratum("Within", n - rank, _factor(data), False)
