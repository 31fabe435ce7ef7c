"""The one helper that statsmodels' examples import from its `compat`."""

from collections.abc import Iterable
from typing import Any

from linmod.statsmodels.unsupported import missing_from

__getattr__ = missing_from(__name__)


def lzip(*iterables: Iterable[Any]) -> list[tuple[Any, ...]]:
    """`zip` as a list."""
    return list(zip(*iterables, strict=False))
