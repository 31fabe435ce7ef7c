"""What evaluating a formula takes from the data, so that it can be replayed on new rows."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from linmod.data.values import (
    Value,
)
from linmod.errors import LinmodError


@dataclass
class Learned:
    """Everything that evaluating a formula took from the data and from `env`, so that it can be replayed."""

    kinds: dict[str, str] = field(default_factory=dict)
    """The type of each column that was read."""
    state: dict[str, list[list[Any]]] = field(default_factory=dict)
    """By a call's label, each thing that it learned, in order."""
    constants: dict[str, Value] = field(default_factory=dict)
    functions: dict[str, Callable[..., Any] | None] = field(default_factory=dict)
    """Functions from `env`; None for one that a loaded model has not been given again."""
    entangled: set[str] = field(default_factory=set)
    """The calls of those whose value in a row depends on other rows."""
    zones: dict[str, str] = field(default_factory=dict)
    """The time zone of each column that had one."""
    rounded: bool = False
    """Whether operators and functions take every number as float64, as in the oldest saved models."""

    def copy(self) -> Learned:
        """One that can go on learning without changing this."""
        other = Learned(**{name: copy.copy(value) for name, value in vars(self).items()})
        other.state = {label: list(steps) for label, steps in self.state.items()}
        return other


class Pending(Exception):
    """A transform needs a summary of every batch before it can be evaluated."""


def remember(state: dict[str, list[list[Any]]], label: str, result: list[Any]) -> None:
    """Add the next thing that the call `label` has learned."""
    if not all(isinstance(item, str) or (item is not None and math.isfinite(item)) for item in result):
        raise LinmodError("its summary of the rows is not a finite number")
    state.setdefault(label, []).append(result)
