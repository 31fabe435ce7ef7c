"""What is wrong with a fit, in words, for its warnings and for the notes under its summary."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from linmod.data.text import listing
from linmod.design import Spec
from linmod.errors import ConvergenceWarning, LinmodWarning, RankWarning, SeparationWarning

if TYPE_CHECKING:
    from linmod._native import Floats
    from linmod.families import Family
    from linmod.model.parameters import GlmOutcome


class Finding(NamedTuple):
    """One thing to tell the user."""

    category: type[LinmodWarning]
    message: str
    noted: bool = False
    """Whether the summary repeats it, since R's layout would not show it."""


class Keywords(NamedTuple):
    """How the caller's interface spells the options that advice names."""

    max_iter: str = "max_iter="
    start: str = "start="
    firth: str = "firth=True"


_OWN_KEYWORDS = Keywords()


def dependencies(spec: Spec, null_space: Floats) -> str:
    """Which columns are aliased, and with what."""
    causes = []
    for vector in null_space.T[:5]:
        *others, column = (spec.names[j] for j in np.flatnonzero(vector))
        if others == list(spec.names[:1]) and spec.intercept:
            causes.append(f"{column} is constant")
        else:
            causes.append(f"{column} depends on {listing(others)}" if others else f"{column} is always 0")
    count = null_space.shape[1]
    more = f"; and {count - 5} more" if count > 5 else ""
    return "; ".join(causes) + more


def aliasing(spec: Spec, null_space: Floats) -> str:
    """How many coefficients are not defined, and why."""
    count = null_space.shape[1]
    subject = f"{count} coefficient{' is' if count == 1 else 's are'}"
    return f"{subject} not defined (NaN): {dependencies(spec, null_space)}"


def degenerate(spec: Spec, null_space: Floats, nobs: int, perfect: bool, constant: bool) -> list[Finding]:
    """At most one finding, for aliased columns and for residuals that leave no variance to estimate."""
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
    return [Finding(category, "; and ".join(parts))] if parts else []


def of_iteration(
    spec: Spec, family: Family, outcome: GlmOutcome, keywords: Keywords = _OWN_KEYWORDS
) -> list[Finding]:
    """Separation, failure to converge, and responses that the likelihood does not describe."""
    findings = []
    if outcome.divergent.shape[1]:
        names = listing((spec.names[j] for j in np.flatnonzero(outcome.divergent.any(axis=1))), 10)
        cause = (
            "some responses are predicted perfectly" if family.is_binomial else "some group has only zeros"
        )
        remedy = f" {keywords.firth} gives finite estimates." if family.is_binomial else ""
        message = (
            f"separation: {cause}, so there is no finite estimate of {names}. The values shown only stand "
            "for infinite ones, and their standard errors and tests are NaN. The deviance and "
            f"likelihood-ratio tests remain valid.{remedy}"
        )
        findings.append(Finding(SeparationWarning, message, True))
    if outcome.status == "not converged":
        message = (
            f"the fit did not converge in {outcome.iterations} iterations, so its estimates are not "
            "reliable. The likelihood may have no maximum under this link; otherwise raise "
            f"{keywords.max_iter} or give {keywords.start}."
        )
        findings.append(Finding(ConvergenceWarning, message, True))
    elif outcome.status == "boundary":
        message = (
            f"the maximum is on the boundary: under the {family.link} link some fitted mean is at the edge "
            "of its range, where standard errors and tests are not reliable."
        )
        findings.append(Finding(ConvergenceWarning, message, True))
    elif outcome.theta_se is not None and math.isnan(outcome.theta_se):
        message = (
            "theta has no finite estimate, because the counts are not overdispersed; use the poisson family."
        )
        findings.append(Finding(ConvergenceWarning, message, True))
    if family.has_likelihood and (outcome.fractional or outcome.loglik == -math.inf):
        effect = "rounds them, as R's does" if outcome.fractional else "is zero and AIC infinite, as in R"
        what = "the numbers of successes (response times weight)" if outcome.fractional else "the counts"
        message = (
            f"{what} are not all whole, so the likelihood {effect}; the quasi{family.name} family needs none"
        )
        findings.append(Finding(LinmodWarning, message))
    return findings
