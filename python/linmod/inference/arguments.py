"""Checks of the arguments that many tests share."""

from __future__ import annotations

import numbers
from abc import ABC, abstractmethod
from typing import Literal, TypeAlias

from linmod.errors import LinmodError, check_option, described
from linmod.model.abilities import Deviances, require
from linmod.model.covariance import Covariance
from linmod.model.fit import model_of
from linmod.model.protocol import Model, Request

Alternative: TypeAlias = Literal["two-sided", "two.sided", "less", "greater"]


class HasMeans(ABC):
    """A report, such as that of `aov`, whose marginal means can be compared although it is not a fit."""

    @abstractmethod
    def _means_model(self) -> Model:
        """The estimates, with the covariance and degrees of freedom that the report's tests assume."""


def means_model(fit: object, use: str) -> Model:
    """The model behind an argument that is a fit or a report with means."""
    return fit._means_model() if isinstance(fit, HasMeans) else model_of(fit, use)


def normal_model(fit: object, use: str) -> Deviances:
    """The model behind an argument that must have independent normal errors, as least squares has."""
    model = require(model_of(fit, use), Deviances, use)
    if not model.family.is_normal:
        raise LinmodError(f"{use} is for linear models, but this fit's family is {model.family!r}")
    return model


def is_replaced(model: Model, request: Request, covariance: Covariance) -> bool:
    """Whether the user put `covariance` in place of the model's own, which may have any label."""
    return not covariance.is_classical and (model.chosen is not None or not request.is_default)


def column_name(value: object, role: str) -> str:
    """An argument that names a column; an error if it is something else, such as the column itself."""
    if not isinstance(value, str | numbers.Number):
        raise LinmodError(f"{role} takes a column's name, not {described(value)}")
    return str(value)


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
    if isinstance(alternative, str) and alternative == "two.sided":
        return "two-sided"
    check_option("alternative", alternative, ("two-sided", "less", "greater"))
    return alternative


def sided_p_value(alternative: str, less: float, greater: float) -> float:
    """The p-value for an alternative, from those of the two one-sided tests."""
    if alternative == "two-sided":
        return float(min(2 * min(less, greater), 1.0))
    return float(less if alternative == "less" else greater)
