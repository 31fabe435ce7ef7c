"""What only a mixed model is checked for: its optimum, and the distribution of its random effects."""

from __future__ import annotations

import numpy as np

from linmod.diagnostics.check.evidence import Evidence, Finding, Test, first_few
from linmod.diagnostics.check.residuals import Conditional
from linmod.diagnostics.check.spread import normal_sample
from linmod.diagnostics.effects import standardised
from linmod.errors import LinmodError

# A variance from fewer levels than this has a standard error of over 80% of itself.
MIN_LEVELS = 5
# A generalised model's modes follow its effects only if at most this share of their variance is unknown.
_MAX_UNKNOWN = 0.2


def convergence(found: Conditional) -> Finding:
    """Did the fit reach a maximum?"""
    if found.model.converged:
        return Finding("the fit is at a maximum of the likelihood")
    return Finding("the fit is not at a maximum", "Do not rely on it. Try fewer random effects.")


def singular_fit(found: Conditional) -> Finding:
    """Is a variance or a correlation on its boundary?"""
    if not (causes := found.model.singularities()):
        return Finding("no variance is 0, and no correlation is perfect")
    return Finding(
        "; ".join(causes),
        "The estimates are valid, but the data do not show that part of the variation. Keep a term that the "
        "design calls for; otherwise drop it, or its correlations with ||.",
    )


def few_levels(found: Conditional) -> Finding:
    """Has each grouping factor enough levels to estimate a variance from?"""
    counts = found.model.group_counts()
    if not (few := [f"{name} has {count}" for name, count in counts.items() if count < MIN_LEVELS]):
        return Finding(f"every grouping factor has {min(counts.values()):,} levels or more")
    return Finding(
        f"too few for a variance: {first_few(few)}",
        "Make it a fixed effect, unless a predictor varies only between its levels.",
    )


def normal_effects(found: Conditional) -> Evidence:
    """Are each effect's modes, over their own standard deviations, a normal sample?

    The modes of a finer grouping are correlated, as each level of a coarser one takes up part of their sum.
    """
    counts, shapes, tests = found.model.group_counts(), {}, []
    for effect in found.model.level_effects():
        values, count = standardised(effect), len(effect.levels)
        values = values[~np.isnan(values)]
        if len(values) < MIN_LEVELS or not np.ptp(values):
            continue
        if not found.family.is_normal and np.square(effect.std_error / effect.sd).max() > _MAX_UNKNOWN:
            continue
        coarser = sum(other for other in counts.values() if other < count)
        subject = f"{effect.term} by {effect.group}"
        test, shapes[subject] = normal_sample(values, max(1 - coarser / count, 0.5))
        tests.append(test._replace(subject=subject))
    if not tests:
        raise LinmodError("the data say too little of each level's effect")

    def passed(nearest: Test) -> str:
        cited = nearest._replace(name="smallest").cited if len(tests) > 1 else nearest.cited
        return f"no evidence of non-normality {cited}"

    def failed(failures: list[Test]) -> tuple[Test, str, str]:
        test = failures[0]
        return (
            test,
            f"{test.subject} is {shapes[test.subject]} {test.cited}",
            "Look in plot_ranef() for an odd level, or for a missing predictor of the groups. It harms "
            "intervals for new groups more than tests of the fixed effects.",
        )

    return Evidence(tests, passed, failed)
