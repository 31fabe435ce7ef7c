"""How a member is handed out, so that a caller's edit to it has the effect that it has in statsmodels."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np


class labelled_or_array:
    """A member that is a new pandas object every time or, without labels, always the same array."""

    def __init__(self, compute: Callable[[Any], Any]) -> None:
        self.compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, results: Any, owner: type | None = None) -> Any:
        if results is None:
            return self
        value = self.compute(results)
        if type(value) is np.ndarray:
            results.__dict__[self.compute.__name__] = value
        return value
