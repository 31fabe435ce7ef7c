"""The variables and functions that a formula takes from the code that called it.

Names are looked up and nothing is evaluated. Unasked, a formula may call only NumPy's and SciPy's numeric
functions; the caller's own, which could do anything, come within reach when `eval_env=` is given. Python's
built-in names, its standard library and objects' attributes never do.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import FrameType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from linmod.design import Source
from linmod.errors import LinmodError, described
from linmod.formula import names_in
from linmod.formula.evaluation.builtin import BUILTINS
from linmod.formula.nodes import Call
from linmod.statsmodels.formula.translation import SUBSCRIPT
from linmod.statsmodels.unsupported import NotUnderstoodError


class Scopes(NamedTuple):
    """Where to look for names, and whether the caller has offered the functions there."""

    mappings: Sequence[Mapping[str, Any]]
    offered: bool


_ALWAYS_BUILT_IN = frozenset({"C", "I", "Q", "[", "Treatment", "Sum", "Helmert", "Poly", "Diff"})
_NUMERIC_MODULES = ("scipy.stats", "scipy.special")
_NOT_TRANSFORMS = sys.stdlib_module_names | {"patsy", "formulaic"}
_ABSENT: Any = object()


def scopes_of(frame: FrameType, eval_env: Any) -> Scopes:
    """Where to look for names. `eval_env` is a depth where `frame` is 1, is -1 for none, or is a dict."""
    if isinstance(eval_env, Mapping):
        return Scopes((eval_env,), True)
    if not isinstance(eval_env, int | None) or (eval_env or 0) < -1:
        raise LinmodError(
            f"eval_env={described(eval_env)} is not valid; give a depth, -1 for no names, or a dict"
        )
    if eval_env == -1:
        return Scopes((), False)
    for _ in range(1, eval_env or 0):
        frame = frame.f_back or frame
    return Scopes((frame.f_locals, frame.f_globals), eval_env is not None)


def _find(scopes: Scopes, name: str) -> Any:
    for scope in scopes.mappings:
        if name in scope:
            return scope[name]
    return _ABSENT


def _member(scopes: Scopes, name: str) -> Any:
    subscript = re.fullmatch(SUBSCRIPT, name)
    head, column = subscript.group("frame", "column") if subscript else name.partition(".")[::2]
    owner = _find(scopes, head)
    is_table = isinstance(owner, pd.DataFrame) or (subscript and type(owner) is dict)
    if is_table and (column in owner or not hasattr(pd.DataFrame, column.partition(".")[0])):
        return owner.get(column, _ABSENT)
    if owner is _ABSENT or name in BUILTINS or getattr(owner, "__name__", "") in ("numpy", "math"):
        return _ABSENT
    raise NotUnderstoodError(
        f"the data has no column {name!r}, and a formula reads only the columns of {head}"
    )


def variables(scopes: Scopes, names: Iterable[str], source: Source) -> dict[str, Any]:
    """The caller's values for those `names` that are not columns, such as `df.x` and `df["x"]`."""
    found = {}
    for name in names:
        value = _find(scopes, name)
        if value is _ABSENT and not name.isidentifier() and source.raw(name) is None:
            value = _member(scopes, name)
        if value is not _ABSENT and not callable(value) and source.raw(name) is None:
            found[name] = value
    return found


@dataclass(frozen=True)
class _OnSeries:
    """A function that gets its columns as Series, as under patsy: `x.std()` is then pandas'."""

    function: Callable[..., Any]

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        def wrap(value: Any) -> Any:
            return pd.Series(value) if isinstance(value, np.ndarray) and value.ndim == 1 else value

        return self.function(*map(wrap, arguments), **{key: wrap(value) for key, value in keywords.items()})


def _function(scopes: Scopes, name: str) -> Callable[..., Any] | None:
    head, *path = name.split(".")
    if name in _ALWAYS_BUILT_IN or (path and name in BUILTINS):
        return None
    found = _find(scopes, head)
    for part in path:
        inside = isinstance(found, ModuleType) and found.__name__.partition(".")[0] in ("numpy", "scipy")
        found = getattr(found, part, None) if inside and not part.startswith("_") else None
    if isinstance(found, np.ufunc):
        return found
    module = str(getattr(found, "__module__", None) or type(found).__module__)
    allowed = module.startswith(_NUMERIC_MODULES) if path else module.partition(".")[0] not in _NOT_TRANSFORMS
    if not (allowed and callable(found)):
        return None
    if not (scopes.offered or module.startswith(_NUMERIC_MODULES)):
        raise LinmodError(
            f"the formula calls your function {name}, but formula text runs none of your code unless you "
            f"offer it: pass eval_env={{{name!r}: {name}}}, or eval_env=1 for every name in the "
            "calling code"
        )
    return _OnSeries(found)


def functions(scopes: Scopes, calls: Iterable[Call]) -> dict[str, Callable[..., Any]]:
    """The caller's functions among `calls`. Each must be applied to a variable, not just constants."""
    found = {}
    for call in calls:
        if (function := _function(scopes, call.function)) is not None:
            if not (names_in(call) or isinstance(function, np.ufunc)):
                raise NotUnderstoodError(
                    f"{call.label[:200]} uses no variable; a formula calls your functions only on its data"
                )
            found[call.function] = function
    return found
