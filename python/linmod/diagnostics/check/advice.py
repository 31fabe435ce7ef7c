"""Remedies, each offered only where the fit and its data allow it."""

from __future__ import annotations

from collections.abc import Iterable

from linmod.diagnostics.check.residuals import Residuals, whole


def suggest(remedies: Iterable[str]) -> str:
    """One sentence of the remedies that are not empty."""
    *others, last = filter(None, remedies)
    return f"Try {', '.join(others)}{',' * (len(others) > 1)}{' or ' * bool(others)}{last}."


def transformation(found: Residuals) -> str:
    """Box-Cox or the like, which needs normal errors, a positive response and no offset."""
    model = found.model
    if not (model.family.is_normal and not model.spec.has_offset and found.y.min() > 0):
        return ""
    return "transforming the response" if found.mixed else "box_cox(fit)"


def other_family(found: Residuals) -> str:
    """A family, other than the fit's, whose range holds the response."""
    y = found.y
    if y.min() < 0:
        return ""
    if found.binary:
        names = ["binomial"]
    elif found.family.is_binomial:
        names = []
    elif whole(y):
        names = ["negative_binomial", "quasipoisson"]
    else:
        names = ["gamma", "inverse_gaussian"] if y.min() > 0 else ["quasipoisson"]
    if found.mixed:
        names = [name for name in names[:1] if name != "quasipoisson"]
    model = "glmer" if found.mixed else "glm"
    return next((f'a {model} with family="{name}"' for name in names if name != found.family.name), "")


def robust_errors(found: Residuals) -> str:
    """HC3, or HC1 where a leverage of 1 leaves that undefined."""
    if found.mixed:
        return ""
    return f'robust errors with summary(vcov="{"HC1" if found.rows.leverage.max() == 1 else "HC3"}")'
