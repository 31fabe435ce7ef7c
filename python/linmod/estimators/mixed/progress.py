"""A sign of life from a long search, whose number of steps is not known beforehand."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from linmod import _native
from linmod.data.batches import progress


@contextmanager
def showing_time(title: str) -> Iterator[None]:
    """Show how long the engine has worked within this block, wherever a pass over lazy data shows a bar."""
    with ExitStack() as stack:
        # The engine ticks only in long work, so a quick fit never makes a bar.
        bars: list[Any] = []

        def tick() -> None:
            if not bars:
                bars.append(stack.enter_context(progress(title, "", layout="{desc}: {elapsed}")))
            if bars[0] is not None:
                bars[0].update()

        stack.callback(_native.set_tick, _native.set_tick(tick))
        yield
