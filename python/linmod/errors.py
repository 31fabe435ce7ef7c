"""The errors and warnings that linmod raises, and the checks that every layer shares."""

from __future__ import annotations

import datetime
import functools
import importlib
import inspect
import numbers
import os
import sys
import warnings
from collections.abc import Callable, Collection
from types import FrameType, ModuleType
from typing import Any, TypeVar, cast

import numpy as np

_PACKAGE = os.path.dirname(__file__) + os.sep
_Public = TypeVar("_Public", bound=Callable[..., Any])


class LinmodError(ValueError):
    """A formula, data set or option that cannot be used; the message names the cause."""


class KeywordError(LinmodError, TypeError):
    """A keyword that the call does not take."""


class MemoryLimitError(LinmodError, MemoryError):
    """Work that needs more memory than there is."""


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
    # Decorators such as `np.errstate` put other packages' frames between ours, so the outermost counts.
    level, depth = 1, 1
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        depth += 1
        if frame.f_code.co_filename.startswith(_PACKAGE):
            level = depth
        elif (
            frame.f_code.co_name == "<module>"
        ):  # a script that `python -m linmod.statsmodels` may be running
            break
        frame = frame.f_back
    warnings.warn(message, category, stacklevel=level)


def described(value: Any) -> str:
    """An argument as a message shows it: a short value itself; anything else may be data, so its type."""
    if value is None or isinstance(value, str | numbers.Number | np.generic | datetime.date):
        text = repr(value)
        return text if len(text) <= 80 else f"{text[:77]}..."
    return f"<a {type(value).__name__}>"


def check_option(name: str, value: Any, valid: Collection[Any]) -> None:
    """Refuse an option's value unless it is among `valid`, which the message lists."""
    if not (value in valid if isinstance(value, (str, int)) else any(value is option for option in valid)):
        raise LinmodError(
            f"{name}={described(value)} is not valid; choose from {', '.join(map(repr, valid))}"
        )


# Keywords from R and statsmodels that differ from ours by more than their case and dots.
_KEYWORD_HABITS = {
    "re_form": "random=False to leave the groups out",
    "allow_new_levels": "unseen='mean'",
    "ddf": "df=",
    "lmer_df": "df=",
    "se_fit": "se=",
    "family": "glm, or glmer for a formula with random terms",
    "groups": "formula='y ~ x + (1 | group)' in lmer or glmer",
    "re_formula": "formula='y ~ x + (x | group)' in lmer or glmer",
}


def lists_keywords(public: _Public) -> _Public:
    """Make a function, or each public method of a class, answer an unknown keyword with the valid ones."""
    if isinstance(public, type):
        for name, member in list(vars(public).items()):
            if inspect.isfunction(member) and not name.startswith("_"):
                setattr(public, name, lists_keywords(member))
        return cast(_Public, public)

    @functools.wraps(public)
    def call(*arguments: Any, **keywords: Any) -> Any:
        try:
            return public(*arguments, **keywords)
        except TypeError:
            parameters = inspect.signature(public).parameters.values()
            valid = [p.name for p in parameters if p.kind != p.VAR_POSITIONAL and p.name != "self"]
            unknown = [name for name in keywords if name not in valid]
            if not unknown or any(p.kind == p.VAR_KEYWORD for p in parameters):
                raise
        habit = unknown[0].lower().replace(".", "_")
        instead = _KEYWORD_HABITS.get(habit, f"{habit}=")
        advice = f"; use {instead}" if "=" not in instead or instead.partition("=")[0] in valid else ""
        raise KeywordError(
            f"{public.__name__}() has no keyword {unknown[0]!r}{advice}; "
            f"it takes {', '.join(valid) or 'none'}"
        )

    return cast(_Public, call)


def check_level(level: float) -> None:
    """Refuse a confidence or significance level that is not a probability."""
    if not (isinstance(level, (float, numbers.Real)) and 0 < level < 1):
        raise LinmodError(f"level={described(level)} is not valid; give a number between 0 and 1")


def check_range(values: Any, what: str) -> None:
    """Refuse the data if these values, which were worked out from it, have overflowed."""
    if not np.isfinite(values).all():
        raise LinmodError(f"{what} are too large or too small for float64 arithmetic; rescale them")


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"this needs {module.partition('.')[0]}, which is not installed: "
            f'run pip install ".[{extra}]" in a clone of linmod'
        ) from error
