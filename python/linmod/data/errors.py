"""Errors whose advice names a keyword, so that an interface with other keywords can give its own."""

from __future__ import annotations

from linmod.errors import LinmodError


class AdvisedError(LinmodError):
    """A refusal in two parts: its cause, and then advice that begins with its own punctuation."""

    def __init__(self, cause: str, advice: str) -> None:
        super().__init__(cause, advice)
        self.cause, self.advice = cause, advice

    def __str__(self) -> str:
        return self.cause + self.advice


class MissingValueError(AdvisedError):
    """A missing value where none is allowed."""


class UnknownFunctionError(AdvisedError):
    """A call of a function that formulas do not have."""


class UnseenLevelError(AdvisedError):
    """A level in new data that the fit has not seen."""


def within(place: str, error: LinmodError) -> LinmodError:
    """`error` with the place where it arose in front, and its advice still apart."""
    if isinstance(error, AdvisedError):
        return type(error)(f"{place}: {error.cause}", error.advice)
    return LinmodError(f"{place}: {error}")
