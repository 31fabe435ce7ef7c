"""Checks of the arguments that many tests share."""

from __future__ import annotations

from typing import Any

from linmod.errors import LinmodError, check_option
from linmod.model.fit import Fit


def is_linear(fit: Fit) -> bool:
    """Whether the fit is by least squares."""
    return fit.family.name == "gaussian" and fit.family.link == "identity"


def check_fit(fit: Any, function: str, *, linear: bool = False) -> None:
    """Refuse anything but one fitted model; with `linear`, anything but least squares."""
    if not isinstance(fit, Fit):
        advice = "; unpack it with *" if isinstance(fit, list | tuple) else ""
        raise LinmodError(f"{function} takes one fit from lm or glm, not a {type(fit).__name__}{advice}")
    if linear and not is_linear(fit):
        raise LinmodError(f"{function} is for linear models, but this fit's family is {fit.family!r}")


def check_squares(fit: Fit) -> None:
    """Refuse a response in such units that its sums of squares would overflow, or lose their digits."""
    if 0 < fit._scale < 1e-140 or fit._scale > 1e140:
        raise LinmodError(
            f"the sums of squares of {fit.spec.response} are beyond the range of float64; rescale it"
        )


def read_alternative(alternative: str) -> str:
    """Check an `alternative=` option, taking R's spelling `two.sided` too."""
    alternative = "two-sided" if alternative == "two.sided" else alternative
    check_option("alternative", alternative, ("two-sided", "less", "greater"))
    return alternative


def sided_p_value(alternative: str, less: float, greater: float) -> float:
    """The p-value for an alternative, from those of the two one-sided tests."""
    if alternative == "two-sided":
        return float(min(2 * min(less, greater), 1.0))
    return float(less if alternative == "less" else greater)
