"""The errors and warnings that linmod raises, and the checks that every layer shares."""

from __future__ import annotations

import importlib
import numbers
import os
import sys
import warnings
from collections.abc import Collection
from types import FrameType, ModuleType
from typing import Any

_PACKAGE = os.path.dirname(__file__) + os.sep


class LinmodError(ValueError):
    """A formula, data set or option that cannot be used; the message names the cause."""


class LinmodWarning(UserWarning):
    """A result that needs a second look."""


class RankWarning(LinmodWarning):
    """Some coefficient or prediction is not determined by the data."""


class SeparationWarning(LinmodWarning):
    """Some coefficient's maximum-likelihood estimate is infinite."""


class ConvergenceWarning(LinmodWarning):
    """An iterative fit stopped short of an interior optimum."""


def warn(message: str, category: type[Warning] = LinmodWarning) -> None:
    """Warn at the user's own line, however deep in the package the cause was found."""
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
        level += 1
    warnings.warn(message, category, stacklevel=level)


def check_option(name: str, value: Any, valid: Collection[Any]) -> None:
    """Refuse an option's value unless it is among `valid`, which the message lists."""
    if not any(value is option or (isinstance(value, str | int) and value == option) for option in valid):
        raise LinmodError(f"{name}={value!r} is not valid; choose from {', '.join(map(repr, valid))}")


def check_level(level: float) -> None:
    """Refuse a confidence or significance level that is not a probability."""
    if not (isinstance(level, numbers.Real) and 0 < level < 1):
        raise LinmodError(f"level={level!r} is not valid; give a number between 0 and 1")


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"this needs {module.partition('.')[0]}, which is not installed: "
            f'run pip install ".[{extra}]" in a clone of linmod'
        ) from error
