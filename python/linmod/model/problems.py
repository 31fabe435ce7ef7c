"""What is wrong with a fit, in words, for its warnings and for the notes under its summary."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from linmod.data.text import listing
from linmod.design import Spec
from linmod.errors import ConvergenceWarning, LinmodError, LinmodWarning, RankWarning, SeparationWarning, warn

if TYPE_CHECKING:
    from collections.abc import Sequence

    from linmod._native import Floats, Rows
    from linmod.families import Family


class Problem(NamedTuple):
    """One thing to tell the user."""

    category: type[Warning]
    message: str
    advice: str = ""
    """Further sentences, which the list of many groups' problems leaves out."""
    noted: bool = False
    """Whether the summary repeats it, since R's layout would not show it."""

    @property
    def text(self) -> str:
        """The message with its advice."""
        return f"{self.message}. {self.advice}" if self.advice else self.message + "." * self.noted

    def warn(self) -> None:
        warn(self.text, self.category)


def dependencies(spec: Spec, null_space: Floats) -> str:
    """Which columns are aliased, and with what."""
    causes = []
    for vector in null_space.T[:5]:
        *others, column = (spec.names[j] for j in np.flatnonzero(vector))
        if others == list(spec.names[:1]) and spec.intercept:
            causes.append(f"{column} is constant")
        else:
            factors = [term.node.label for term in spec.parsed.absorbed]
            alone = f"is absorbed by {listing(factors)}" if factors else "is always 0"
            partly = " and the absorbed factors" * bool(factors)
            causes.append(f"{column} depends on {listing(others)}{partly}" if others else f"{column} {alone}")
    count = null_space.shape[1]
    more = f"; and {count - 5} more" if count > 5 else ""
    return "; ".join(causes) + more


def aliasing(spec: Spec, null_space: Floats) -> str:
    """How many of a design's coefficients are not defined, and why."""
    return not_defined(null_space.shape[1], dependencies(spec, null_space))


def not_defined(count: int, causes: str) -> str:
    """The same, from the causes in words."""
    subject = f"{count} coefficient{' is' if count == 1 else 's are'}"
    return f"{subject} not defined (NaN): {causes}"


def degenerate(spec: Spec, null_space: Floats, nobs: int, perfect: bool, constant: bool) -> list[Problem]:
    """At most one problem, for aliased columns and for residuals that leave no variance to estimate."""
    parts = [aliasing(spec, null_space)] if null_space.shape[1] else []
    exhausted = perfect and nobs <= len(spec.names) - null_space.shape[1]
    if exhausted:
        parts.append(
            f"{nobs} row{'s' * (nobs > 1)} for {len(spec.names)} coefficient{'s' * (len(spec.names) > 1)} "
            "leave no residual degrees of freedom, so standard errors and tests are NaN"
        )
    elif perfect:
        cause = f"the response {spec.response} is constant" if constant else "the fit is perfect"
        parts.append(f"{cause}, so the residuals are 0 and the tests are NaN")
    category = RankWarning if exhausted or null_space.shape[1] else LinmodWarning
    return [Problem(category, "; and ".join(parts))] if parts else []


NOT_OVERDISPERSED = Problem(
    ConvergenceWarning,
    "theta has no finite estimate, because the counts are not overdispersed; use the poisson family",
    noted=True,
)


def separation(spec: Spec, family: Family, divergent: Floats, remedy: str = "") -> list[Problem]:
    """The problem of these infinite coefficients, if there are any."""
    if not divergent.size:
        return []
    names = listing((spec.names[j] for j in np.flatnonzero(divergent.any(axis=1))), 10)
    cause = "some responses are predicted perfectly" if family.is_binomial else "some group has only zeros"
    advice = (
        "The values shown only stand for infinite ones, and their standard errors and tests are NaN. The "
        f"deviance and likelihood-ratio tests remain valid. {remedy}"
    )
    message = f"separation: {cause}, so there is no finite estimate of {names}"
    return [Problem(SeparationWarning, message, advice.rstrip(), noted=True)]


def not_whole(family: Family, fractional: bool, loglik: float) -> list[Problem]:
    """The problem of counts that the likelihood does not describe, if there are any."""
    if not (family.has_likelihood and (fractional or loglik == -np.inf)):
        return []
    effect = "rounds them, as R's does" if fractional else "is zero and AIC infinite, as in R"
    what = "the numbers of successes (response times weight)" if fractional else "the counts"
    message = (
        f"{what} are not all whole, so the likelihood {effect}; the quasi{family.name} family needs none"
    )
    return [Problem(LinmodWarning, message)]


def check_profile(converged: bool) -> None:
    """Refuse the profile intervals of a fit that is not at its maximum."""
    if not converged:
        raise LinmodError("the fit did not converge, so its likelihood cannot be profiled; use method='wald'")


def warn_of_lost_bounds(names: Sequence[str], bounds: Floats, profiled: Rows) -> None:
    """Name those of the `profiled` coefficients that lack a bound."""
    if lost := [names[j] for j in profiled if np.isnan(bounds[j]).any()]:
        message = f"the profile of {listing(lost)} could not be followed to its end, which is NaN"
        warn(message, ConvergenceWarning)
