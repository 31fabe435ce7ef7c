"""A Dask frame as a fold: each partition is reduced where it lives, and only the results travel."""

from __future__ import annotations

import sys
import uuid
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, TypeVar

from linmod.sources.readers import Batch, Reader, progress

T = TypeVar("T")
FAN_IN = 8
# The sample that travels to the client, once, is drawn from this many partitions at most.
SAMPLE_ROWS, SAMPLED_PARTITIONS = 2**15, 64


class _Opaque:
    """Holds a value that Dask should neither search for tasks nor hash."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _run(task: _Opaque, frame: Any, partition: int, sample_size: int) -> Any:
    return task.value(Batch(frame, 0, partition, sample_size)) if len(frame) else None


def _merge(merge: _Opaque, *results: Any) -> Any:
    present = [result for result in results if result is not None]
    return reduce(merge.value, present) if present else None


class DaskReader(Reader):
    """A Dask frame, on the current `distributed.Client` if there is one and the local scheduler otherwise."""

    def empty(self) -> Batch:
        return Batch(self.data._meta)

    def fold(
        self, columns: Sequence[str], task: Callable[[Batch], T], merge: Callable[[T, T], T], title: str
    ) -> T | None:
        from dask import delayed

        token = uuid.uuid4().hex
        # One copy of the task, which holds the design and the coefficients, is shared by all partitions.
        shared = delayed(_Opaque(task), name=f"linmod-task-{token}", traverse=False)
        wanted = set(columns)
        partitions = self.data[[label for label in self.data.columns if str(label) in wanted]].to_delayed()
        step = -(-len(partitions) // SAMPLED_PARTITIONS)
        share = SAMPLE_ROWS // len(partitions[::step])
        level = [
            delayed(_run)(
                shared,
                frame,
                number,
                0 if number % step else share,
                dask_key_name=(f"linmod-fold-{token}", number),
            )
            for number, frame in enumerate(partitions)
        ]
        while len(level) > 1:
            level = [
                delayed(_merge)(_Opaque(merge), *level[j : j + FAN_IN]) for j in range(0, len(level), FAN_IN)
            ]
        with progress(title, "partitions", len(partitions)) as bar:
            return level[0].compute() if bar is None else _compute_showing(level[0], bar)


def _current_client(distributed: Any) -> Any:
    try:
        return distributed.default_client()
    except ValueError:
        return None


def _compute_showing(result: Any, bar: Any) -> Any:
    from dask.callbacks import Callback

    distributed = sys.modules.get("distributed")
    if distributed is not None and (client := _current_client(distributed)) is not None:
        future = client.compute(result)
        distributed.progress(future, out=sys.stderr)
        return future.result()
    with Callback(posttask=lambda key, *_: bar.update("linmod-fold" in str(key))):
        return result.compute()
