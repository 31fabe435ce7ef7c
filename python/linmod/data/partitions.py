"""A Dask frame as a fold: each partition is reduced where it lives, and only the results travel."""

from __future__ import annotations

import sys
import uuid
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from linmod.data.batches import Batch, Reader, progress

T = TypeVar("T")
FAN_IN = 8
# The sample that travels to the client, once, is drawn from this many partitions at most.
SAMPLE_ROWS, SAMPLED_PARTITIONS = 2**15, 64


class _Pass:
    """One pass's task. Dask takes it as a new, opaque value, and does not hash the design."""

    def __init__(self, task: Callable[[Batch], Any], partitions: int) -> None:
        self.task, self.token = task, uuid.uuid4().hex
        self.step = -(-partitions // SAMPLED_PARTITIONS)
        self.share = SAMPLE_ROWS // -(-partitions // self.step)

    def __dask_tokenize__(self) -> str:
        return self.token


def _boxed(results: list[Any]) -> pd.Series:
    """One result, or none, as what Dask expects a partition to be."""
    return pd.Series(np.fromiter(results, dtype=object, count=len(results)), dtype=object)


def _run(frame: Any, work: _Pass, partition_info: dict[str, Any]) -> pd.Series:
    number = partition_info["number"]
    sample_size = 0 if number % work.step else work.share
    return _boxed([work.task(Batch(frame, 0, number, sample_size))] if len(frame) else [])


def _merge(merge: Callable[[Any, Any], Any], *parts: pd.Series) -> pd.Series:
    present = [result for part in parts for result in part]
    return _boxed([reduce(merge, present)] if present else [])


class DaskReader(Reader):
    """A Dask frame, on the current `distributed.Client` if there is one and the local scheduler otherwise."""

    is_local = False

    def empty(self) -> Batch:
        from dask.dataframe.utils import make_meta

        return Batch(make_meta(self.data))

    def fold(
        self, columns: Sequence[str], task: Callable[[Batch], T], merge: Callable[[T, T], T], title: str
    ) -> T | None:
        from dask import delayed

        wanted = set(columns)
        data = self.data[[label for label in self.data.columns if str(label) in wanted]]
        # Dask fuses map_partitions with the reading, so that no partition is moved to be folded elsewhere.
        results = data.map_partitions(
            _run, _Pass(task, data.npartitions), meta=_boxed([]), enforce_metadata=False
        )
        level = leaves = results.to_delayed()
        while len(level) > 1:
            level = [delayed(_merge)(merge, *level[j : j + FAN_IN]) for j in range(0, len(level), FAN_IN)]
        with progress(title, "partitions", len(leaves)) as bar:
            root = level[0].compute() if bar is None else _compute_showing(level[0], leaves, bar)
        if (arrow := sys.modules.get("pyarrow")) is not None:
            # Arrow's allocator keeps what the reading freed, and that would mount up over a GLM's passes.
            arrow.default_memory_pool().release_unused()
        return next(iter(root), None)


def _current_client(distributed: Any) -> Any:
    try:
        return distributed.default_client()
    except ValueError:
        return None


def _compute_showing(root: Any, leaves: list[Any], bar: Any) -> Any:
    """The value of `root`, counting each of `leaves` on `bar` as it is done."""
    from dask.callbacks import Callback

    distributed = sys.modules.get("distributed")
    if distributed is None or (client := _current_client(distributed)) is None:
        keys = {leaf.key for leaf in leaves}
        with Callback(posttask=lambda key, *_: bar.update(key in keys)):
            return root.compute()
    result, *futures = client.compute([root, *leaves])
    for future in distributed.as_completed(futures):
        if future.status == "error":
            break
        bar.update()
    return result.result()
