"""A call that can be made again later, on statsmodels, with the arguments and the names that it had."""

from __future__ import annotations

import importlib
import re
from collections.abc import Callable
from functools import lru_cache, partial
from types import FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from linmod.data.frames import SMALL
from linmod.statsmodels.base.model import Model
from linmod.statsmodels.formula.caller import scopes_of

_WORD = re.compile(r"[^\W\d]\w*")
# Quoted text, which is skipped, or a name that is neither an attribute nor a keyword.
_VARIABLE = re.compile(r"""'[^']*'|"[^"]*"|(?<![\w.])([^\W\d]\w*)\b(?!\s*=[^=])""")
# As a module's name, it marks a call as statsmodels' own, which is never sent to linmod.
_THEIRS = "statsmodels.switched"


def is_theirs(frame: FrameType) -> bool:
    """Whether this code is part of statsmodels, which relies on its own classes' private members."""
    name = frame.f_globals.get("__name__")
    return type(name) is str and name.startswith("statsmodels.") and ".tests." not in name


def snapshot(value: Any, borrowed: bool = False) -> Any:
    """`value`, safe from later edits. A model notices an edit to a large table, or to what it `borrowed`."""
    kind = type(value)
    if kind is np.ndarray:
        return value.copy() if value.size < SMALL or (value.ndim == 1 and not borrowed) else value
    if kind is pd.DataFrame or kind is pd.Series:
        whole = value.size < SMALL or (kind is pd.Series and not borrowed)
        return value.copy(deep=whole and not _COPY_ON_WRITE)
    if kind is dict:
        return {name: snapshot(one) for name, one in value.items()}
    return value.copy() if kind is list else value


_COPY_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3


@lru_cache(maxsize=256)
def _words(text: str) -> frozenset[str]:
    return frozenset(_WORD.findall(text))


def _texts(values: Any) -> list[str]:
    """The text among some arguments, and in those that are dicts."""
    spread = (one for value in values for one in (value.values() if type(value) is dict else [value]))
    return [one for one in spread if type(one) is str]


class _Later(NamedTuple):
    """An argument that is put together only if it is needed."""

    get: Callable[[], Any]


def _make(call_: Callable[..., Any], arguments_: Any, keywords_: Any) -> Any:
    return call_(*arguments_, **keywords_)


class Call(NamedTuple):
    """The arguments of a call and, if it has a formula, the caller's values for the names in that."""

    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    names: dict[str, Any] | None = None

    @classmethod
    def with_formula(cls, arguments: tuple[Any, ...], keywords: dict[str, Any], frame: FrameType) -> Call:
        """A call from `frame`, some of whose arguments are text that names its variables and functions."""
        depth = keywords.get("eval_env")
        if depth is not None and (type(depth) is not int or depth < 0):
            return cls(arguments, keywords)
        words: set[str] = set()
        for value in (*arguments, *keywords.values()):
            if (kind := type(value)) is str:
                words |= _words(value)
            elif kind is dict or kind is list:
                texts = value.values() if kind is dict else value[:99]
                words.update(*(_words(text) for text in texts if type(text) is str))
        scopes = scopes_of(frame, depth).mappings[::-1]
        names = {word: scope[word] for scope in scopes for word in words if word in scope}
        return cls(arguments, {name: value for name, value in keywords.items() if name != "eval_env"}, names)

    def kept(self, made: Any) -> Call:
        """The same call, whatever the caller edits later. A model that it `made` has copies of its own."""
        data = made.data if isinstance(made, Model) else None

        def keep(value: Any) -> Any:
            if (kind := type(value)) is str or value is None:
                return value
            if data is None:
                return snapshot(value)
            if kind is pd.DataFrame and (again := data.as_read(value)) is not None:
                return _Later(again)
            return snapshot(value, data.info is None and any(value is one for one in data.given))

        arguments, keywords = self.converted(keep)
        return Call(tuple(arguments), keywords, self.names and snapshot(self.names))

    def to_pickle(self) -> Call | None:
        """The same call with only the columns and variables that its text names; None if it cannot be cut."""
        arguments, keywords = self.converted(lambda one: one.get() if type(one) is _Later else one)
        if self.names is None and "eval_env" not in keywords:
            return Call(tuple(arguments), keywords)
        data = arguments[1] if len(arguments) > 1 else keywords.get("data")
        if (
            self.names is None
            or not isinstance(data, pd.DataFrame | dict)
            or callable(keywords.get("subset"))
        ):
            return None
        formulas = [*arguments[:1], *(one for name, one in keywords.items() if name.endswith("formula"))]
        text = " ".join(_texts([*arguments, *keywords.values()]))

        def cut(value: Any) -> Any:
            if isinstance(value, ModuleType):
                return _Later(partial(importlib.import_module, value.__name__))
            if not isinstance(value, pd.DataFrame | dict):
                return value
            named = [bool(re.search(rf"(?<!\w){re.escape(str(name))}(?!\w)", text)) for name in value]
            if isinstance(value, pd.DataFrame):
                return value.loc[:, named]
            return {name: value[name] for name, is_named in zip(value, named, strict=True) if is_named}

        used = {name for one in _texts(formulas) for name in _VARIABLE.findall(one) if name not in data}
        names = {name: cut(value) for name, value in self.names.items() if name in used}
        arguments, keywords = Call(tuple(arguments), keywords).converted(lambda v: cut(v) if v is data else v)
        return Call(tuple(arguments), keywords, names)

    def converted(self, convert: Callable[[Any], Any]) -> tuple[list[Any], dict[str, Any]]:
        return list(map(convert, self.arguments)), {name: convert(one) for name, one in self.keywords.items()}

    def on_statsmodels(self, function: Callable[..., Any], convert: Callable[[Any], Any]) -> Any:
        """Call `function` from a frame that has the caller's names, which is where patsy looks for them."""
        names = {name: one.get() if type(one) is _Later else one for name, one in (self.names or {}).items()}
        make = FunctionType(_make.__code__, {**names, "__name__": _THEIRS})
        return make(function, *self.converted(lambda one: one.get() if type(one) is _Later else convert(one)))
