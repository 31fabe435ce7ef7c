"""Errors for what statsmodels has and this interface lacks, and warnings where the two differ."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Mapping
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn

import numpy as np

from linmod.data.errors import AdvisedError, MissingValueError, UnknownFunctionError, UnseenLevelError
from linmod.errors import LinmodError, check_option, warn

_ADVICE: dict[type[AdvisedError], str] = {
    MissingValueError: "; missing='drop' leaves such rows out",
    UnknownFunctionError: " (offer your own with eval_env=, or add a column)",
    UnseenLevelError: "",
}
NO_DATASETS = "the data sets are statsmodels' own, and it is not installed: run pip install statsmodels"


def readvised(error: AdvisedError) -> LinmodError:
    """One of linmod's errors, with its advice in this interface's keywords."""
    found = type(error)(error.cause, _ADVICE.get(type(error), error.advice))
    return NotUnderstoodError(str(found)) if isinstance(error, UnknownFunctionError) else found


def difference(ours: str, theirs: str) -> str:
    """The message for a result that is not the one that statsmodels gives."""
    return f"{ours}, which differs from statsmodels, where {theirs}"


def differs(ours: str, theirs: str) -> None:
    """Warn of a `difference`."""
    warn(difference(ours, theirs))


class NotSupportedError(LinmodError):
    """A name, argument or option of statsmodels that `linmod.statsmodels` does not have."""

    def __init__(self, what: str, advice: str = "") -> None:
        super().__init__(what, advice)

    @property
    def what(self) -> str:
        """What is not supported, in one line."""
        return self.args[0].partition("\n")[0].removesuffix(_ADVICE[UnknownFunctionError]).rstrip(",")

    def __str__(self) -> str:
        what, advice = self.args
        return f"{what} is not supported by linmod.statsmodels" + (f"; {advice}" if advice else "")


class NotUnderstoodError(NotSupportedError):
    """A formula or an option's value that statsmodels may know. Its message is given whole."""

    def __str__(self) -> str:
        return self.args[0]


def choose(name: str, value: Any, valid: Collection[Any]) -> None:
    """`check_option`, for an option that has further values in statsmodels."""
    try:
        check_option(name, value, valid)
    except LinmodError as error:
        raise NotUnderstoodError(str(error)) from None


class _Absent(NotSupportedError, AttributeError):
    """Also an `AttributeError`, so that `hasattr` and `import` work as usual."""


def their_datasets() -> Any:
    """The data sets of the installed statsmodels."""
    if (
        sys.modules.get("statsmodels") is sys.modules["linmod.statsmodels"]
    ):  # the switch, with nothing behind it
        raise ImportError(NO_DATASETS)
    try:
        import statsmodels.datasets
    except ImportError as error:
        raise ImportError(NO_DATASETS) from error
    return statsmodels.datasets


def missing_from(module: str) -> Callable[[str], Any]:
    """A `__getattr__` for `module`."""

    def absent(name: str) -> Any:
        is_top = module in ("linmod.statsmodels", "linmod.statsmodels.api")
        if name == "__version__" and is_top:
            return "0.15.0+linmod"  # the release whose conventions these are
        if name == "datasets" and is_top:
            try:
                return their_datasets()
            except ImportError:
                raise _Absent("datasets", NO_DATASETS) from None
        raise _Absent(f"{module.removeprefix('linmod.')}.{name}")

    return absent


class Partial:
    """An object that has only some of the members of its namesake, and names any other that is asked for."""

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> NoReturn:
            raise _Absent(f"{type(self).__name__}.{name}")


class Guarded(Partial):
    """One that also refuses an assignment that would have no effect, unless it repeats a number.

    Its own code writes public members to `__dict__`, which also keeps the check out of a small fit's time.
    """

    _settable: ClassVar[tuple[str, ...]] = ()
    _instead: ClassVar[str] = "make a new one with the arguments that you want"

    if not TYPE_CHECKING:

        def __setattr__(self, name: str, value: Any) -> None:
            if name in self._settable or name.startswith("_"):
                object.__setattr__(self, name, value)
            elif not (isinstance(value, Real) and np.array_equal(getattr(self, name, None), value)):
                raise _Absent(f"setting {type(self).__name__}.{name}", self._instead)


def refuse(where: str, given: Mapping[str, Any], **defaults: Any) -> None:
    """Refuse the keywords that are left over, unless they hold one of these harmless `defaults`."""
    for name, value in given.items():
        simple = value is None or isinstance(value, bool | int | float | str)
        if not (simple and name in defaults and value == defaults[name]):
            advice = "for weighted least squares use WLS" if (where, name) == ("OLS", "weights") else ""
            raise NotSupportedError(f"the argument {name}= of {where}", advice)
