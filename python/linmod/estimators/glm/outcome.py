"""What the iteration finds besides the coefficients: its statistics, and what they show to be wrong."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from linmod.design import Spec
from linmod.errors import ConvergenceWarning
from linmod.families import Family
from linmod.model import problems, statistics
from linmod.model.problems import Problem

if TYPE_CHECKING:
    from linmod._native import Floats

STATUSES = ("converged", "boundary", "not converged")


def takes_firth(family: Family) -> bool:
    """Whether Firth's adjustment is offered: where it keeps every mean off the edge of its range."""
    if family.name == "poisson":
        return family.link in ("log", "sqrt")
    return family.name == "binomial" and family.link not in ("log", "identity")


class Keywords(NamedTuple):
    """How the caller's interface spells the options that advice names."""

    max_iter: str = "max_iter="
    start: str = "start="
    firth: str = "firth=True"


_OWN_KEYWORDS = Keywords()


@dataclass(eq=False, kw_only=True)
class Outcome:
    """Each number is one fit's, or an array with one for each group."""

    deviance: Any
    null_deviance: Any
    pearson: Any
    loglik: Any
    fractional: Any
    """Whether some binomial count of successes or trials is not whole."""
    iterations: Any
    theta: Any
    """NaN unless it was estimated."""
    theta_se: Any
    status: str = "converged"

    @np.errstate(all="ignore")
    def dispersion(self, family: Family, df_residual: Any) -> Any:
        """The family's fixed dispersion, or Pearson's estimate."""
        estimated = statistics.where_positive(df_residual, np.divide(self.pearson, df_residual))
        return estimated if family.dispersion is None else np.full_like(estimated, family.dispersion)

    @np.errstate(all="ignore")
    def measure(
        self, family: Family, nobs: Any, rank: Any, intercept: bool, converged: Any
    ) -> dict[str, Any]:
        """The columns of `glance`."""
        # With a dispersion to estimate, a perfect fit's likelihood has no maximum.
        loglik = np.where(family.has_likelihood & (self.loglik != np.inf), self.loglik, np.nan)
        return {
            "null_deviance": self.null_deviance,
            "df_null": nobs - intercept * (nobs > 0),
            **statistics.criteria(loglik, rank + family.extra_parameters, nobs),
            "deviance": self.deviance,
            "df_residual": nobs - rank,
            "dispersion": self.dispersion(family, nobs - rank),
            "nobs": nobs,
            **({"theta": self.theta} if family.estimates_theta else {}),
            "converged": converged,
        }

    def leaves_no_variance(self, family: Family, df_residual: Any) -> Any:
        """Whether there is a dispersion to estimate, and nothing to estimate it from."""
        return ((self.deviance == 0) | (df_residual == 0)) & (family.dispersion is None)

    def problems(
        self, spec: Spec, family: Family, divergent: Floats, keywords: Keywords = _OWN_KEYWORDS
    ) -> list[Problem]:
        """One fit's separation, failure to converge, and responses that its likelihood does not describe."""
        remedy = f"{keywords.firth} gives finite estimates." if divergent.size and takes_firth(family) else ""
        found = problems.separation(spec, family, divergent, remedy)
        if self.status == "not converged":
            message = (
                f"the fit did not converge in {int(self.iterations)} iterations, "
                "so its estimates are not reliable"
            )
            advice = (
                f"The likelihood may have no maximum under this link; otherwise raise {keywords.max_iter} or "
                f"give {keywords.start}."
            )
            found.append(Problem(ConvergenceWarning, message, advice, noted=True))
        elif self.status == "boundary":
            message = (
                f"the maximum is on the boundary: under the {family.link} link some fitted mean is at the "
                "edge of its range, where standard errors and tests are not reliable"
            )
            found.append(Problem(ConvergenceWarning, message, noted=True))
        elif not math.isnan(self.theta) and math.isnan(self.theta_se):
            found.append(problems.NOT_OVERDISPERSED)
        return found + problems.not_whole(family, self.fractional == 1, self.loglik)
