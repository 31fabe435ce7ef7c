"""Lazy data as a fold: a task is run on each batch of some columns, and the results merge in row order."""

from __future__ import annotations

import copy
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, nullcontext
from importlib.util import find_spec
from typing import Any, TypeVar

from linmod.data.frames import Source, open_source
from linmod.data.values import Column, Factor, recode
from linmod.errors import LinmodError

T = TypeVar("T")
BATCH_ROWS = 2**18
# Seconds before a pass shows its progress.
PATIENCE = 2.0
# Before this release, `collect_batches` ends early and silently when a query fails.
OLDEST_POLARS = (1, 37)
# How Polars prints a query that only picks rows and columns from files. Any other is taken not to repeat.
_PLAIN_SCAN = re.compile(r"(simple π.*\s+)?(Parquet|Ipc|Csv) SCAN ")


class Batch(Source):
    """Some rows of the data, which messages name by their place in the whole."""

    categories: Mapping[str, tuple[str, ...]] | None = None

    def __init__(
        self, frame: Any, first_row: int = 0, partition: int | None = None, sample_size: int = BATCH_ROWS
    ) -> None:
        source = open_source(frame)
        super().__init__(source, source.n)
        self.first_row, self.partition = first_row, partition
        # The most rows that this batch may give to a sample.
        self.sample_size = sample_size

    def names(self) -> list[str]:
        return self.data.names()

    def raw(self, name: str) -> Any:
        return self.data.raw(name)

    def with_categories(self, categories: Mapping[str, tuple[str, ...]]) -> Batch:
        """These rows, with some columns on the categories of the whole data in place of their own."""
        other = copy.copy(self)
        other.categories = categories
        return other

    def without_columns(self) -> Batch:
        """These rows' place in the data, and nothing else."""
        other = copy.copy(self)
        other.data = Source(None, self.n)
        return other

    def column(self, name: str) -> Column | None:
        column = super().column(name)
        if self.categories and name in self.categories and isinstance(column, Factor):
            return recode(column, self.categories[name])
        return column

    def row_name(self, position: int) -> str:
        if self.partition is None:
            return f"row {self.first_row + position}"
        return f"{self.data.row_name(position)} of partition {self.partition}"


class Reader:
    """Data that is read anew on each pass."""

    repeatable = False
    """Whether data that has not changed always gives the same batches, to the last bit."""
    is_local = True
    """Whether a pass runs its task in this process, on one batch after another."""
    has_read = False

    def __init__(self, data: Any) -> None:
        self.data = data

    def empty(self) -> Batch:
        """No rows, but every column in its type."""
        raise NotImplementedError

    def frames(self, columns: Sequence[str]) -> Iterator[Any]:
        """The rows in order, as frames of a bounded size."""
        raise NotImplementedError

    def fold(
        self, columns: Sequence[str], task: Callable[[Batch], T], merge: Callable[[T, T], T], title: str
    ) -> T | None:
        """One pass over `columns`; None if there are no rows."""
        self.has_read = True
        with closing(self.frames(columns)) as frames, progress(title, "rows") as bar:  # type: ignore[type-var]
            return merged(map(task, _numbered(frames, bar)), merge)


def _numbered(frames: Iterable[Any], bar: Any) -> Iterator[Batch]:
    rows = 0
    for frame in frames:
        if (batch := Batch(frame, rows)).n:
            yield batch
            rows += batch.n
            if bar is not None:
                bar.update(batch.n)


def merged(results: Iterable[T], merge: Callable[[T, T], T]) -> T | None:
    """The batches' results as one; None if there are none."""
    # As in a binary counter, results of equally many batches merge: a tree, in logarithmic memory.
    stack: list[tuple[int, T]] = []
    for result in results:
        size = 1
        while stack and stack[-1][0] == size:
            size, result = 2 * size, merge(stack.pop()[1], result)
        stack.append((size, result))
    while len(stack) > 1:
        later = stack.pop()[1]
        stack.append((0, merge(stack.pop()[1], later)))
    return stack[0][1] if stack else None


def progress(
    title: str, unit: str, total: int | None = None, layout: str | None = None
) -> AbstractContextManager[Any]:
    """A tqdm bar that appears on a terminal once a pass has been running for a while; otherwise None."""
    if sys.stderr is None or not sys.stderr.isatty() or find_spec("tqdm") is None:
        return nullcontext()
    from tqdm import tqdm

    return tqdm(
        desc=title,
        total=total,
        unit=f" {unit}",
        unit_scale=total is None,
        delay=PATIENCE,
        leave=False,
        bar_format=layout,
    )


def with_progress(items: Sequence[T], title: str, unit: str) -> Iterator[T]:
    """`items`, with a `progress` bar that counts them."""
    with progress(title, unit, len(items)) as bar:
        for item in items:
            yield item
            if bar is not None:
                bar.update()


class PolarsReader(Reader):
    """A Polars LazyFrame, run by its streaming engine."""

    def __init__(self, data: Any) -> None:
        import polars as pl

        if tuple(map(int, re.findall(r"\d+", pl.__version__)[:2])) < OLDEST_POLARS:
            raise LinmodError(
                f"a LazyFrame needs Polars {'.'.join(map(str, OLDEST_POLARS))} or later, as {pl.__version__} "
                "can leave out rows that it fails to read; upgrade Polars, or collect the data first"
            )
        super().__init__(data)
        self.no_rows = data.collect_schema().to_frame()
        self.repeatable = bool(_PLAIN_SCAN.match(data.explain()))

    def empty(self) -> Batch:
        return Batch(self.no_rows)

    def frames(self, columns: Sequence[str]) -> Iterator[Any]:
        import polars as pl

        # By position, since Polars reads a name such as ^x$ as a pattern.
        positions = {name: j for j, name in enumerate(self.no_rows.columns)}
        query = self.data.select(pl.nth([positions[name] for name in columns]))
        # Left to itself, Polars cuts chunks by its thread count, and the rounding of sums would follow.
        yield from query.collect_batches(chunk_size=BATCH_ROWS)


class ArrowReader(Reader):
    """A PyArrow dataset."""

    repeatable = True

    def empty(self) -> Batch:
        return Batch(self.data.schema.empty_table())

    def frames(self, columns: Sequence[str]) -> Iterator[Any]:
        options = {
            "columns": list(columns),
            "batch_size": BATCH_ROWS,
            "batch_readahead": 2,
            "fragment_readahead": 1,
        }
        try:
            fragments = self.data.get_fragments()
        except ValueError:  # a dataset with a filter can only be scanned whole
            yield from self.data.to_batches(**options)
            return
        # A scanner reads far ahead of a slow consumer, so each row group gets one of its own.
        yield from _one_ahead(
            batch
            for fragment in fragments
            for piece in (
                fragment.split_by_row_group() if hasattr(fragment, "split_by_row_group") else [fragment]
            )
            for batch in piece.to_batches(schema=self.data.schema, **options)
        )


def _one_ahead(items: Iterable[T]) -> Iterator[T]:
    """`items`, each fetched on another thread while the one before is in use."""
    iterator = iter(items)
    with ThreadPoolExecutor(1) as pool:
        following = pool.submit(next, iterator, None)
        while (item := following.result()) is not None:
            following = pool.submit(next, iterator, None)
            yield item
