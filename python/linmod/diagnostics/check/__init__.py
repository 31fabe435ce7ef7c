"""A model's assumptions, each tested and put in plain words.

Each check gives `Evidence`, or raises a `LinmodError` with the reason why it cannot be made. The level is
divided equally among the assumptions that were tested, and each one's part among its tests, so by
Bonferroni's inequality a correct model has any problem reported with a chance of at most the level.
"""

from __future__ import annotations

from collections.abc import Callable

from linmod.diagnostics.check.collinearity import collinearity
from linmod.diagnostics.check.counts import excess_zeros, overdispersion
from linmod.diagnostics.check.evidence import Evidence
from linmod.diagnostics.check.independence import independence
from linmod.diagnostics.check.linearity import linearity
from linmod.diagnostics.check.outliers import influence
from linmod.diagnostics.check.report import Checks, judge
from linmod.diagnostics.check.residuals import Residuals
from linmod.diagnostics.check.spread import equal_variance, normality
from linmod.errors import LinmodError, check_level
from linmod.model.abilities import Deviances, require
from linmod.model.protocol import Model


def _assumptions(model: Deviances) -> dict[str, Callable[[Residuals], Evidence]]:
    """The checks that apply to the fit's family."""
    family = model.family
    chosen: dict[str, Callable[[Residuals], Evidence]] = {"linearity": linearity}
    if family.name == "gaussian":
        chosen["normality"] = normality
    if family.dispersion is None:
        chosen["equal variance"] = equal_variance
    if family.dispersion is not None or family.name.startswith("quasi"):
        chosen["overdispersion"] = overdispersion
    if family.name in ("poisson", "negative_binomial"):
        chosen["excess zeros"] = excess_zeros
    return chosen | {"independence": independence, "collinearity": collinearity, "influence": influence}


def check(given: Model, level: float) -> Checks:
    """The report of `Fit.check`."""
    check_level(level)
    model = require(given, Deviances, "check")
    residuals = Residuals(model)
    found: dict[str, Evidence | LinmodError] = {}
    for name, run in _assumptions(model).items():
        try:
            found[name] = run(residuals)
        except LinmodError as reason:
            found[name] = reason
    notes = [problem.text for problem in model.problems() if problem.noted]
    if model.chosen is not None:
        notes.append(
            "these checks are of the model's own variance, while the fit's tests already use another "
            f"covariance ({model.chosen.label})"
        )
    return judge(model.spec.formula, found, level, notes)
