"""The table of functions that a formula may call, and R's matching of arguments to their parameters."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any, TypeVar

from linmod.data.errors import UnknownFunctionError
from linmod.data.text import suggestion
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


# Functions that R's packages and patsy put in formulas, and what to write here.
_HABITS = {
    "rcs": "a restricted cubic spline with k knots is ns(x, df = k - 1), or give ns its knots=",
    "cr nsk naturalSpline": "a natural cubic spline is ns(x, df = 4)",
    "s pspline ps smooth.spline": "smooths are not penalised here; ns(x, df = 4) is a spline of fixed df",
    "lo loess": "there is no local regression; ns(x, df = 4) is a smooth curve of fixed df",
    "te ti t2": "a tensor product of splines of fixed df is ns(x, df = 4) * ns(z, df = 4)",
    "lspline lsp": "a linear spline is bs(x, degree = 1, knots = c(...))",
    "bSpline": "a B-spline is bs(x, df = 5)",
    "cc harmonic": "for a cycle, write sin(2 * pi * x / period) + cos(2 * pi * x / period)",
    "pol": "a polynomial is poly(x, 2), with raw = TRUE for plain powers",
    "strata strat": "for an intercept in each stratum write factor(g), and for a fit in each pass by='g'",
    "Error": "for error strata, call linmod.aov; or linmod.ez_anova with within=",
    "cluster": "for clustered errors, fit without it and call fit.tidy(cluster='g')",
    "Surv": "there are no survival models; for event rates, fit event ~ x + offset(log(time)) with "
    "family='poisson'",
    "i catg": "a factor is factor(g), and relevel(factor(g), ref = 'a') sets its baseline",
    "ln": "the natural logarithm is log(x)",
    "logit": "the logit is qlogis(p)",
    "lag lead diff shift": "a term depends on its own row alone, so add such a column to the data first",
}
_INSTEAD = {name: advice for names, advice in _HABITS.items() for name in names.split()}


def unknown_function(name: str) -> UnknownFunctionError:
    """The error for a call of a function that formulas do not have."""
    # Among so many short names, a loose match is nearly always some unrelated function.
    hint = f"; {_INSTEAD[name]}" if name in _INSTEAD else suggestion(name, BUILTINS, likeness=0.81)
    return UnknownFunctionError(
        f"there is no function {name!r} in formulas{hint}", " (pass your own with env=)"
    )
