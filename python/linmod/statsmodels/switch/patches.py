"""Putting linmod's fronts before statsmodels' constructors and functions, and taking them away again.

statsmodels' classes stay themselves, so `isinstance`, subclasses and pickles are as before: it is `__init__`
that turns a new instance into a proxy. Calls from within statsmodels always go to its own code.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import operator
import sys
import threading
from collections.abc import Callable
from typing import Any, cast

from linmod.statsmodels.switch import namesakes, tally
from linmod.statsmodels.switch.calls import Call, is_theirs
from linmod.statsmodels.switch.proxy import Pair, Recipe, attempt, dispatch, proxy_class, to_theirs
from linmod.statsmodels.unsupported import NotSupportedError

_CONSTRUCTED = frozenset(
    """OLS WLS GLS GLM Logit Probit Poisson NegativeBinomial NegativeBinomialP MNLogit OrderedModel
    ZeroInflatedPoisson RLM QuantReg MixedLM MANOVA AnovaRM MultiComparison OLSInfluence GLMInfluence
    MLEInfluence ProbPlot""".split()  # noqa: SIM905
)
# The functions that lie between a caller and the base class's `__init__`.
_CONSTRUCTING = ("__init__", "from_formula", "construct", "read_formula", "on_statsmodels", "_make")
_PACKAGE = sys.modules["linmod.statsmodels"]
_ABSENT: Any = object()
_undo: list[Callable[[], Any]] = []
_lock = threading.RLock()


def install() -> None:
    with _lock:
        if _undo:
            return
        tally.clear()
        try:
            (_patch if namesakes.is_installed() else _stand_in)()
        except BaseException:
            uninstall()
            raise


def uninstall() -> None:
    with _lock:
        while _undo:
            _undo.pop()()


def _stand_in() -> None:
    """With no statsmodels to fall back on, linmod's modules simply take its names."""
    tally.NOTES.append("statsmodels is not installed, so everything ran on linmod.")
    for name, module in {"statsmodels": _PACKAGE, **namesakes.our_modules()}.items():
        _undo.append(
            functools.partial(operator.setitem, cast(Any, sys.modules), name, None)
            if name in sys.modules
            else functools.partial(sys.modules.pop, name, None)
        )
        sys.modules[name] = module


def _set(owner: Any, name: str, value: Any) -> None:
    old = owner.__bases__ if name == "__bases__" else vars(owner).get(name, _ABSENT)
    setattr(owner, name, value)
    _undo.append(lambda: delattr(owner, name) if old is _ABSENT else setattr(owner, name, old))


def _patch() -> None:
    pairs = namesakes.match()
    classes = {real: ours for real, ours in pairs.items() if inspect.isclass(real) and inspect.isclass(ours)}
    originals = {real: (real.__init__, getattr(real, "from_formula", None)) for real in classes}
    for real, ours in classes.items():
        if issubclass(ours, Exception):  # so that a script's filters and handlers catch linmod's too
            _set(ours, "__bases__", (*ours.__bases__, real))
        elif real.__name__ in _CONSTRUCTED:
            _patch_class(real, ours, *originals[real])
    fronts = {real: _function(real, ours) for real, ours in pairs.items() if inspect.isfunction(real)}
    for name, module in list(sys.modules.items()):
        if name.startswith("statsmodels.") and module is not None:
            for member, value in list(vars(module).items()):
                if inspect.isfunction(value) and value in fronts:
                    _set(module, member, fronts[value])
                elif (
                    inspect.ismethod(value) and value.__name__ == "from_formula" and value.__self__ in classes
                ):
                    _set(module, member, cast(Any, value.__self__).from_formula)
    _count_other_models(importlib.import_module("statsmodels.base.model").Model)


def _function(real: Callable[..., Any], ours: Callable[..., Any]) -> Callable[..., Any]:
    has_formula = "eval_env" in inspect.signature(ours).parameters

    @functools.wraps(real)
    def front(*arguments: Any, **keywords: Any) -> Any:
        frame = sys._getframe(1)
        call = Call.with_formula(arguments, keywords, frame) if has_formula else Call(arguments, keywords)
        if not _undo or is_theirs(frame):
            return call.on_statsmodels(real, to_theirs) if has_formula else real(*arguments, **keywords)
        return dispatch(real.__name__, ours, Recipe(None, f"{real.__module__}:{real.__name__}"), call)

    return front


def _patch_class(real: Any, ours: Any, initialise: Any, from_formula: Any) -> None:
    label, path = real.__name__, f"{real.__module__}:{real.__name__}"

    @functools.wraps(initialise)
    def construct(self: Any, *arguments: Any, **keywords: Any) -> None:
        if type(self) is not real or is_theirs(sys._getframe(1)):
            initialise(self, *arguments, **keywords)
            return
        call = Call(arguments, keywords)
        try:
            made = attempt(label, ours, call)
        except NotSupportedError as error:
            tally.ON_STATSMODELS[label, error.what] += 1
        else:
            self.__dict__["_pair"] = Pair(made, Recipe(None, path, call.kept(made)))
            object.__setattr__(self, "__class__", proxy_class(ours))
            return
        call.on_statsmodels(functools.partial(initialise, self), to_theirs)

    _set(real, "__init__", construct)
    if not hasattr(ours, "from_formula"):
        return

    @functools.wraps(from_formula.__func__)
    def read_formula(cls: Any, *arguments: Any, **keywords: Any) -> Any:
        frame, theirs = sys._getframe(1), functools.partial(from_formula.__func__, cls)
        call = Call.with_formula(arguments, keywords, frame)
        if cls is not real or not _undo or is_theirs(frame):
            return call.on_statsmodels(theirs, to_theirs)
        return dispatch(
            f"{label}.from_formula", ours.from_formula, Recipe(None, f"{path}.from_formula"), call
        )

    _set(real, "from_formula", classmethod(read_formula))


def _count_other_models(base: Any) -> None:
    """Note each model that linmod has no front for, unless statsmodels makes it for its own ends."""
    initialise = base.__init__

    @functools.wraps(initialise)
    def construct(self: Any, *arguments: Any, **keywords: Any) -> None:
        if type(self) not in namesakes.OURS:
            frame: Any = sys._getframe(1)
            while frame.f_back and frame.f_code.co_name in _CONSTRUCTING:
                frame = frame.f_back
            if not is_theirs(frame):
                tally.ON_STATSMODELS[type(self).__name__, ""] += 1
        initialise(self, *arguments, **keywords)

    _set(base, "__init__", construct)
