"""A sign of life from a long search, whose number of steps is not known beforehand."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

from linmod import _native
from linmod.data.batches import progress


class ShowingTime:
    """Shows how long the engine has worked within a block, wherever a pass over lazy data shows a bar."""

    stack: ExitStack | None = None
    bar: Any = None

    def __init__(self, title: str) -> None:
        self.title = title

    def __enter__(self) -> None:
        self.earlier = _native.set_tick(self.tick)

    def tick(self) -> None:
        """The engine calls this only in long work, so a quick fit never makes a bar."""
        if self.stack is None:
            self.stack = ExitStack()
            self.bar = self.stack.enter_context(progress(self.title, "", layout="{desc}: {elapsed}"))
        if self.bar is not None:
            self.bar.update()

    def __exit__(self, *raised: object) -> None:
        _native.set_tick(self.earlier)
        if self.stack is not None:
            self.stack.close()
