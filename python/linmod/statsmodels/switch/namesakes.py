"""Which of statsmodels' classes each of linmod's stands for, and the settings that cross between them."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import pkgutil
import sys
from collections.abc import Iterator
from functools import cache
from types import CodeType, ModuleType
from typing import Any

from linmod.statsmodels.unsupported import NotSupportedError

THEIRS: dict[type, type] = {}
"""The class of the same name, in the module of the same name."""
OURS: dict[type, type] = {}
# They compute nothing, and statsmodels' own take proxies and any other object alike.
_LEFT_ALONE = ("linmod.statsmodels.compat", "linmod.statsmodels.iolib.smpickle")


def is_installed() -> bool:
    """Whether there is a statsmodels to fall back on."""
    stands_in = sys.modules.get("statsmodels") is sys.modules["linmod.statsmodels"]
    return not stands_in and importlib.util.find_spec("statsmodels") is not None


def our_modules() -> dict[str, ModuleType]:
    """By the names that they have in statsmodels."""
    found = pkgutil.walk_packages(sys.modules["linmod.statsmodels"].__path__, "linmod.statsmodels.")
    names = [one.name for one in found if one.name.split(".")[2] not in ("__main__", "datasets", "switch")]
    return {name.removeprefix("linmod."): importlib.import_module(name) for name in names}


def match() -> dict[Any, Any]:
    """linmod's class or function for each of statsmodels' that has one. It fills `OURS` and `THEIRS`."""
    for name in ("statsmodels.api", "statsmodels.base.covtype", "statsmodels.base.elastic_net"):
        importlib.import_module(name)
    pairs: dict[Any, Any] = {}
    for name, module in our_modules().items():
        try:
            theirs = vars(importlib.import_module(name))
        except ModuleNotFoundError:  # a module that is only ours, or that this version lacks
            continue
        for member, ours in vars(module).items():
            defined = inspect.isclass(ours) or (
                inspect.isfunction(ours) and ours.__module__ not in _LEFT_ALONE
            )
            real = theirs.get(member)
            if (
                defined
                and ours.__module__.startswith("linmod.")
                and not member.startswith("_")
                and callable(real)
            ):
                pairs[real] = ours
    for real, ours in pairs.items():
        if inspect.isclass(real) and inspect.isclass(ours):
            OURS[real] = ours
            if real.__name__ == ours.__name__:
                THEIRS[ours] = real
    namesake.cache_clear()
    possible_members.cache_clear()
    return pairs


def setting(value: Any) -> Any:
    """linmod's form of one of statsmodels' families, links or norms."""
    ours: Any = OURS.get(type(value))
    if not hasattr(ours, "_arguments"):
        raise NotSupportedError(f"statsmodels' {type(value).__name__} as an argument")
    given = {name: getattr(value, name) for name in ours._arguments}
    if "link" in given:
        given["link"] = setting(given["link"])
    return ours(**given)


@cache
def namesake(ours: type) -> type | None:
    """The class that a caller would have had in place of this one. Results come inside a wrapper."""
    found = next((THEIRS[kind] for kind in ours.__mro__ if kind in THEIRS), None)
    if found is None:
        return None
    wrappers = (getattr(sys.modules[one.__module__], f"{one.__name__}Wrapper", None) for one in found.__mro__)
    return next(filter(None, wrappers), found)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


@cache
def possible_members(results: type, model: type) -> frozenset[str] | None:
    """All that statsmodels' results could have, so that `hasattr` need not fit again only to find nothing.

    That is their classes' members, and each name in the code that makes them. None if the class is unknown.
    """
    theirs = next((THEIRS[kind] for kind in results.__mro__ if kind in THEIRS), None)
    if theirs is None or model not in THEIRS:
        return None
    kinds = {*theirs.__mro__, *theirs.__subclasses__(), namesake(results)}
    members = [one for kind in kinds for one in vars(kind).values()]
    members += [one for kind in THEIRS[model].__mro__ for name, one in vars(kind).items() if "fit" in name]
    members += vars(sys.modules["statsmodels.base.covtype"]).values()
    found = {name for kind in kinds for name in vars(kind)}
    for member in members:
        if isinstance(code := getattr(getattr(member, "fget", member), "__code__", None), CodeType):
            found.update(_names_in(code))
    return frozenset(found)
