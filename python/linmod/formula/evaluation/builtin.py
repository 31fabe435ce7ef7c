"""The table of functions that a formula may call, and R's matching of arguments to their parameters."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any, TypeVar

from linmod.errors import LinmodError
from linmod.formula.nodes import Call, Node

Function = TypeVar("Function", bound=Callable[..., Any])


class Builtin:
    """A function of a context and then arguments: positional-only ones are data, and the rest are options."""

    def __init__(self, function: Callable[..., Any], on_constants: bool) -> None:
        self.function = function
        # False where the data must be columns even inside an option, as in knots = quantile(x, 0.5).
        self.on_constants = on_constants

    @cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.function).parameters.values())[1:]

    @lru_cache(maxsize=1024)  # noqa: B019 (built-ins live as long as the process)
    def bind(self, call: Call) -> tuple[list[Node], dict[str, Node]]:
        """The data and the options of `call`: keywords are matched first, by any unique prefix."""
        named = [p for p in self._parameters if p.kind is not p.VAR_POSITIONAL]
        variadic = len(named) < len(self._parameters)
        bound: dict[str, Node] = {}
        loose = []
        for keyword, argument in call.arguments:
            key = (keyword or "").replace(".", "_").lower()
            names = [p.name for p in named if p.name.rstrip("_") == key]
            if not names and key and not variadic:
                names = [p.name for p in named if p.name.startswith(key)]
            if keyword is None or (not names and call.function in ("c", "cbind")):
                loose.append(argument)
            elif len(names) != 1 or names[0] in bound:
                valid = ", ".join(p.name.rstrip("_").replace("_", ".") for p in named) or "none"
                problem = "twice" if len(names) == 1 else f"(its arguments: {valid})"
                raise LinmodError(f"{call.function}() does not take {keyword}= {problem}")
            else:
                bound[names[0]] = argument
        data: list[Node] = []
        for parameter in self._parameters:
            if parameter.kind is parameter.VAR_POSITIONAL:
                data, loose = data + loose, []
                continue
            if parameter.name not in bound and loose and parameter.kind is not parameter.KEYWORD_ONLY:
                bound[parameter.name] = loose.pop(0)
            if parameter.name not in bound and parameter.default is parameter.empty:
                raise LinmodError(f"{call.function}() needs its argument {parameter.name}")
            if parameter.kind is parameter.POSITIONAL_ONLY:
                data.append(bound.pop(parameter.name))
        if loose:
            raise LinmodError(f"{call.function}() has too many arguments")
        return data, bound


BUILTINS: dict[str, Builtin] = {}


def builtin(*names: str, on_constants: bool = False) -> Callable[[Function], Function]:
    """Make a function callable in formulas under each of `names`."""

    def register(function: Function) -> Function:
        BUILTINS.update(dict.fromkeys(names, Builtin(function, on_constants)))
        return function

    return register
