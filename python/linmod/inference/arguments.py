"""Checks of the arguments that many tests share."""

from __future__ import annotations

from typing import Any

from linmod.errors import LinmodError, check_option
from linmod.model.abilities import Deviances, require
from linmod.model.fit import model_of
from linmod.model.protocol import Model


def normal_model(fit: Any, use: str) -> Deviances:
    """The model behind an argument that must have independent normal errors, as least squares has."""
    model = require(model_of(fit, use), Deviances, use)
    if not model.family.is_normal:
        raise LinmodError(f"{use} is for linear models, but this fit's family is {model.family!r}")
    return model


def check_classical(model: Model, use: str) -> None:
    """Refuse a fit from `with_vcov`, where the tests are of deviances and so could not use its covariance."""
    if model.chosen is not None:
        raise LinmodError(
            f"{use} rests on the model's own variance, but this fit has another covariance "
            f"({model.chosen.label}); use anova(fit) or linear_hypothesis, or fit.with_vcov() to go back"
        )


def check_squares(model: Model) -> None:
    """Refuse a response in such units that its sums of squares would overflow, or lose their digits."""
    if 0 < model.scale < 1e-140 or model.scale > 1e140:
        raise LinmodError(
            f"the sums of squares of {model.spec.response} are beyond the range of float64; rescale it"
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
