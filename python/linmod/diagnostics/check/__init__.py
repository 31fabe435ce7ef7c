"""A model's assumptions, each tested and put in plain words.

Each check gives `Evidence`, or raises a `LinmodError` with the reason why it cannot be made. The level is
divided equally among the assumptions that were tested, and each one's part among its tests, so by
Bonferroni's inequality a correct model fails any test with a chance of at most the level.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from linmod.diagnostics.check.collinearity import collinearity
from linmod.diagnostics.check.counts import excess_zeros, overdispersion
from linmod.diagnostics.check.evidence import Evidence, Finding
from linmod.diagnostics.check.independence import independence
from linmod.diagnostics.check.linearity import linearity
from linmod.diagnostics.check.outliers import influence
from linmod.diagnostics.check.random_effects import convergence, few_levels, normal_effects, singular_fit
from linmod.diagnostics.check.report import Checks, judge
from linmod.diagnostics.check.residuals import Conditional, Independent
from linmod.diagnostics.check.spread import equal_variance, normality
from linmod.errors import LinmodError, check_level
from linmod.model.abilities import Deviances, RandomEffects, require
from linmod.model.protocol import Model

_Checks: TypeAlias = dict[str, Callable[[Any], Evidence | Finding]]


def _assumptions(model: Model) -> _Checks:
    """The checks that apply to the fit's family."""
    family = model.family
    chosen: _Checks = {"linearity": linearity}
    if family.name == "gaussian":
        chosen["normality"] = normality
    if family.dispersion is None:
        chosen["equal variance"] = equal_variance
    if family.dispersion is not None or family.name.startswith("quasi"):
        chosen["overdispersion"] = overdispersion
    if family.name in ("poisson", "negative_binomial"):
        chosen["excess zeros"] = excess_zeros
    if isinstance(model, RandomEffects):
        first: _Checks = {"convergence": convergence, "singular fit": singular_fit, "levels": few_levels}
        last: _Checks = {
            "normal effects": normal_effects,
            "collinearity": collinearity,
            "outliers": influence,
        }
        return first | chosen | last
    return chosen | {"independence": independence, "collinearity": collinearity, "influence": influence}


def check(model: Model, level: float) -> Checks:
    """The report of `Fit.check`."""
    check_level(level)
    residuals = (
        Conditional(model)
        if isinstance(model, RandomEffects)
        else Independent(require(model, Deviances, "check"))
    )
    found: dict[str, Evidence | Finding | LinmodError] = {}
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
