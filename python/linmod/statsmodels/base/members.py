"""How a member is handed out, so that a caller's edit to it has the effect that it has in statsmodels."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np
import pandas as pd

# Arrays take their place for a model of arrays. With `Any` for those, pandas' members need no narrowing.
Vector: TypeAlias = "pd.Series | Any"
Matrix: TypeAlias = "pd.DataFrame | Any"
# A result that has its argument's shape. For one number it is a NumPy scalar, which has an array's members.
Numbers: TypeAlias = "np.ndarray[Any, np.dtype[np.float64]] | Any"
_Value = TypeVar("_Value")


class labelled_or_array(Generic[_Value]):
    """A member that is a new pandas object every time or, without labels, always the same array."""

    def __init__(self, compute: Callable[[Any], _Value]) -> None:
        self.compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, results: Any, owner: type | None = None) -> _Value:
        if results is None:
            return self  # type: ignore[return-value]
        value = self.compute(results)
        if type(value) is np.ndarray:
            results.__dict__[self.compute.__name__] = value
        return value
