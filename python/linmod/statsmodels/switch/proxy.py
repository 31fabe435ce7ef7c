"""linmod's objects as a script under the switch holds them, with statsmodels' behind them."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import io
import pkgutil
import sys
import warnings
from collections.abc import Callable, Iterator
from types import MethodType
from typing import Any, NamedTuple

import numpy as np

from linmod.errors import LinmodError
from linmod.statsmodels.base.model import Model
from linmod.statsmodels.base.results import Results
from linmod.statsmodels.formula.coding import DesignInfo
from linmod.statsmodels.iolib.smpickle import save_pickle
from linmod.statsmodels.switch import namesakes, tally
from linmod.statsmodels.switch.calls import Call, is_theirs
from linmod.statsmodels.unsupported import NotSupportedError, Partial

_NOTHING: Any = object()
_NUMERIC = frozenset({int, float, bool, str, type(None), np.ndarray})


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """For a call that is repeated, whose messages and warnings have been given already."""
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


class Recipe(NamedTuple):
    """How to get one of statsmodels' objects: take a member of the `owner`'s, and make any `call` of it."""

    owner: Proxy | None
    name: str
    """Without an owner, a module and a name in it, with a colon between."""
    call: Call | None = None

    def __call__(self) -> Any:
        owner, name, call = self
        found = pkgutil.resolve_name(name) if owner is None else getattr(owner._pair.theirs(), name)
        return found if call is None else call.on_statsmodels(found, to_theirs)


class Pair:
    """One of linmod's objects, and statsmodels' own once that has been needed.

    `ours` is None after a change that only statsmodels' could take. `make` is None after unpickling,
    unless the pickle could hold its `Recipe`.
    """

    def __init__(self, ours: Any, make: Recipe | None, parent: Proxy | None = None) -> None:
        self.ours, self.make, self.parent, self.name = ours, make, parent, type(ours).__name__
        self.made, self.first = _NOTHING, ours
        self.settings: dict[str, Any] = {}
        """What the caller has assigned."""
        self.members: dict[str, Any] = {}
        """The proxies that were handed out as attributes, and the caller's own notes."""
        self.last_fit: Call | None = None
        self.design = vars(ours.data).get("design") if isinstance(ours, Model) else None

    def theirs(self) -> Any:
        """statsmodels' object, from the same calls."""
        if self.made is _NOTHING:
            if self.make is None:
                raise NotSupportedError(f"going back to statsmodels from a {self.name} that was unpickled")
            if self.design is not None:
                self.design.verify()
            with _quietly():
                made = self.make()
            for name, value in self.settings.items():
                setattr(made, name, to_theirs(value))
            self.made = made
        if self.design is not None and self.ours is not None:
            self._pass_on_edits()
        return self.made

    def member(self, name: str) -> Any:
        """A member of statsmodels' object. Its models have some only once they have been fitted."""
        theirs = self.theirs()
        if self.last_fit is not None and getattr(theirs, name, None) is None:
            with _quietly():
                self.last_fit.on_statsmodels(theirs.fit, to_theirs)
            self.last_fit = None
        return getattr(theirs, name)

    def _pass_on_edits(self) -> None:
        """Those that a caller can make in place, to a model's names and arrays."""
        ours, theirs = self.ours.data, self.made.data
        if "xnames" in vars(ours) and len(theirs.xnames) >= ours.width and not self.ours._before:
            theirs.xnames[: ours.width] = ours.xnames
        if isinstance(vars(ours).get("ynames"), str) and isinstance(theirs.ynames, str):
            theirs.ynames = ours.ynames
        for name in ours.edited():
            np.copyto(getattr(self.made, name), ours.lend(name))

    def recipe_to_pickle(self) -> Recipe | None:
        """That of a model or its results, whose pickles have the rows anyway unless those were removed."""
        model, make = self.first.model if isinstance(self.first, Results) else self.first, self.make
        if make is None or self.ours is None or not isinstance(model, Model) or model.data.is_removed:
            return None
        try:
            model.data.design.verify()
        except LinmodError:  # the call's arrays are no longer the model's
            return None
        sources: list[Any] = [make.owner, *(make.call.arguments if make.call else ())]
        if any(is_proxy(one) and one._pair.recipe_to_pickle() is None for one in sources):
            return None
        call = make.call and make.call.to_pickle()
        return None if make.call and not call else make._replace(call=call)

    def could_have(self, name: str) -> bool:
        """Whether statsmodels' object may have a member that linmod's lacks."""
        if self.make is None or name.startswith(("__", "_repr_", "_ipython_")) or name == "_typ":
            return False
        if not isinstance(self.first, Results):
            return True
        kinds: tuple[type, type] = type(self.first), type(self.first.model)
        possible = namesakes.possible_members(*kinds)
        return possible is None or name in possible


class Proxy:
    """It passes for an instance of statsmodels' class, and asks linmod's object first."""

    _pair: Pair

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        ours: type = type(self._pair.first)
        return namesakes.namesake(ours) or type(self)

    def __getattr__(self, name: str) -> Any:
        pair = self._pair
        if name.startswith("__"):
            raise AttributeError(name)
        if name in pair.members:
            return pair.members[name]
        why = ""
        if pair.make is not None and is_theirs(frame := sys._getframe(1)):
            if pair.made is _NOTHING:
                tally.ON_STATSMODELS[pair.name, f"made again for {frame.f_code.co_name}"] += 1
            return getattr(pair.theirs(), name)
        if pair.ours is not None and not (
            name.startswith("_") and name != "_results" and pair.make is not None
        ):
            try:
                value = getattr(pair.ours, name)
            except NotSupportedError as error:
                if not pair.could_have(name):
                    raise
                why = "" if isinstance(error, AttributeError) else error.what
            else:
                if type(value) is not DesignInfo or pair.make is None:  # patsy takes only its own
                    return _member(self, name, value)
        elif not pair.could_have(name):
            raise AttributeError(f"{pair.name!r} object has no attribute {name!r}")
        value = pair.member(name)
        tally.ON_STATSMODELS[f"{pair.name}.{name}", why] += 1
        return value

    def __setattr__(self, name: str, value: Any) -> None:
        pair = self._pair
        if pair.make is not None and is_theirs(sys._getframe(1)):
            setattr(pair.theirs(), name, value)
            return
        if pair.ours is not None:
            try:
                setattr(pair.ours, name, to_ours(value))
                if name.startswith("_") and pair.make is not None:
                    raise NotSupportedError(f"setting {name}")
            except NotSupportedError:
                if not (pair.could_have(name) or hasattr(pair.ours, name)):
                    pair.members[name] = value
                    return
                _leave(self, f"setting {pair.name}.{name}")
        pair.settings[name] = value
        if pair.made is not _NOTHING:
            setattr(pair.made, name, to_theirs(value))

    def __dir__(self) -> list[str]:
        return sorted({*dir(self._pair.first), *dir(self.__class__), *self._pair.members})

    def __repr__(self) -> str:
        return repr(self._pair.made if self._pair.ours is None else self._pair.ours)

    def __str__(self) -> str:
        return str(self._pair.made if self._pair.ours is None else self._pair.ours)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        """linmod's object, and the calls that made it without the columns that they did not use."""
        pair = self._pair
        notes = {name: value for name, value in pair.members.items() if not is_proxy(value)}
        if pair.ours is None or (make := pair.recipe_to_pickle()) is None:
            return _unpickled, (pair.made if pair.ours is None else pair.ours, notes)
        return _unpickled, (
            pair.ours,
            notes,
            make,
            pair.settings,
            pair.last_fit and pair.last_fit.to_pickle(),
        )

    def __copy__(self) -> Any:
        return _copied(self, copy.copy)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return _copied(self, copy.deepcopy)


def _copied(proxy: Proxy, how: Callable[[Any], Any]) -> Any:
    pair = proxy._pair
    if pair.ours is None:
        return how(pair.made)
    other = wrap(how(pair.ours), pair.make and Recipe(None, f"copy:{how.__name__}", Call((proxy,), {})))
    other._pair.members.update((name, one) for name, one in pair.members.items() if not is_proxy(one))
    return other


def _unpickled(
    value: Any,
    notes: dict[str, Any],
    make: Recipe | None = None,
    settings: Any = (),
    last_fit: Call | None = None,
) -> Any:
    if not namesakes.THEIRS and namesakes.is_installed():  # as in a worker, where the switch may be off
        namesakes.match()
    if is_proxy(found := wrap(value, make, make and make.owner)):
        found._pair.members.update(notes)
        found._pair.settings, found._pair.last_fit = dict(settings), last_fit
    return found


def _leave(proxy: Proxy, why: str) -> None:
    """From now on use only statsmodels' object, and so for the object that this is a part of."""
    pair = proxy._pair
    pair.theirs()
    tally.ON_STATSMODELS[f"{pair.name} from then on", why] += 1
    pair.ours = None
    pair.members = {name: value for name, value in pair.members.items() if not is_proxy(value)}
    if (whole := pair.parent) is not None and any(one is proxy for one in whole._pair.members.values()):
        _leave(whole, why)


def is_proxy(value: Any) -> bool:
    return issubclass(type(value), Proxy)


@functools.cache
def proxy_class(ours: type) -> type:
    """A proxy with this class's name and special methods, which Python looks up on the class."""

    def forwarded(name: str) -> Callable[..., Any]:
        def special(self: Proxy, *given: Any) -> Any:
            pair = self._pair
            try:
                return getattr(pair.made if pair.ours is None else pair.ours, name)(*given)
            except NotSupportedError as error:
                if pair.make is None:
                    raise
                tally.ON_STATSMODELS[pair.name, error.what] += 1
            return getattr(pair.theirs(), name)(*given)

        return special

    special = ("__len__", "__iter__", "__getitem__", "__call__")
    members: dict[str, Any] = {name: forwarded(name) for name in special if name in dir(ours)}
    members |= {name: forwarded(name) for name in ["_repr_html_"] if hasattr(ours, name)}
    return type(ours.__name__, (Proxy,), members | {"__doc__": ours.__doc__, "__module__": __name__})


def wrap(value: Any, make: Recipe | None, parent: Proxy | None = None) -> Any:
    """One of linmod's objects behind a proxy; anything else as it is."""
    if not isinstance(value, Partial):
        return value
    ours: type = type(value)
    proxy: Any = object.__new__(proxy_class(ours))
    proxy.__dict__["_pair"] = Pair(value, make, parent)
    return proxy


def _member(proxy: Proxy, name: str, value: Any) -> Any:
    pair = proxy._pair
    if type(value) is MethodType:
        if name == "save" and isinstance(pair.ours, Results):
            return functools.partial(_save, proxy)
        return _method(proxy, name, value)
    if not isinstance(value, Partial):
        return value
    if pair.parent is not None and value is pair.parent._pair.first:
        return pair.parent
    pair.members[name] = wrap(value, pair.make and Recipe(proxy, name), proxy)
    return pair.members[name]


def _save(proxy: Proxy, fname: Any, remove_data: bool = False) -> None:
    """`Results.save`, of the proxy, so that what is loaded still passes for statsmodels' results."""
    if remove_data:
        proxy.remove_data()
    save_pickle(proxy, fname)


def _method(proxy: Proxy, name: str, ours: Callable[..., Any]) -> Callable[..., Any]:
    pair = proxy._pair

    def method(*arguments: Any, **keywords: Any) -> Any:
        theirs = pair.make and Recipe(proxy, name)
        return dispatch(f"{pair.name}.{name}", ours, theirs, Call(arguments, keywords), proxy)

    method.__dict__["__wrapped__"], method.__doc__, method.__name__ = ours, ours.__doc__, name
    return method


def to_ours(value: Any) -> Any:
    """An argument as linmod takes it."""
    kind = type(value)
    if kind in _NUMERIC:
        return value
    if issubclass(kind, Proxy):
        if value._pair.ours is None:
            raise NotSupportedError(f"a {value._pair.name} that is statsmodels' own, as an argument,")
        return value._pair.ours
    if kind is list or kind is tuple:
        return value if not value or type(value[0]) in _NUMERIC else kind(map(to_ours, value))
    if any(base.__module__.startswith("statsmodels.") for base in kind.__mro__) and not isinstance(
        value, dict
    ):
        return namesakes.setting(value)
    return value


def to_theirs(value: Any) -> Any:
    """An argument as statsmodels takes it."""
    if is_proxy(value):
        return value._pair.theirs()
    if type(value) in (list, tuple) and any(map(is_proxy, value)):
        return type(value)(map(to_theirs, value))
    return value


def attempt(label: str, ours: Callable[..., Any], call: Call) -> Any:
    """Make the call on linmod. An argument that the signature lacks is not supported either."""
    arguments, keywords = call.converted(to_ours)
    if call.names is not None:
        keywords["eval_env"] = call.names
    try:
        value = ours(*arguments, **keywords)
    except TypeError:
        try:
            inspect.signature(ours).bind(*arguments, **keywords)
        except TypeError as error:
            raise NotSupportedError(f"a call that has {error}") from None
        raise
    tally.ON_LINMOD[label] += 1
    return value


def dispatch(
    label: str,
    ours: Callable[..., Any],
    theirs: Recipe | None,
    call: Call,
    owner: Proxy | None = None,
) -> Any:
    """Make the call on linmod or, if that does not support it, on the function that `theirs` gives."""
    try:
        value = attempt(label, ours, call)
    except NotSupportedError as error:
        if theirs is None:
            raise
        tally.ON_STATSMODELS[label, error.what] += 1
    else:
        if not isinstance(value, Partial):
            return value
        kept = call.kept(value)
        if owner is not None and label.endswith(".fit"):
            owner._pair.last_fit = kept
        return wrap(value, theirs and theirs._replace(call=kept), owner)
    return call.on_statsmodels(theirs(), to_theirs)
