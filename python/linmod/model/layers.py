"""The one route from a fit's convenience methods, such as `fit.check()`, to the layers above this one.

Those layers import this one, so it cannot import them. It looks each function up when it is first called,
which also spares a program that only fits and predicts from loading them.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

ABOVE = {
    "absorbing": "linmod.estimators.absorbed",
    "save": "linmod.saving",
    "check": "linmod.diagnostics.check",
    "influence": "linmod.diagnostics.influence",
    "plot_diagnostics": "linmod.diagnostics.plots",
    "plot_ranef": "linmod.diagnostics.effects",
    "plot_fit": "linmod.diagnostics.plots",
    **dict.fromkeys(["predict_terms", "partial_residuals"], "linmod.diagnostics.terms"),
    **dict.fromkeys(["plot_terms", "plot_added"], "linmod.diagnostics.term_plots"),
}

# The kinds that are not imported with the package, by their estimators' names.
LATE_KINDS = {
    **dict.fromkeys(
        ["lm with absorbed effects", "glm with absorbed effects", "lm with instruments"],
        "linmod.estimators.absorbed",
    ),
    "mlm": "linmod.estimators.linear.responses",
    **dict.fromkeys(["lmer", "glmer"], "linmod.estimators.mixed"),
    **dict.fromkeys(["rlm", "rq", "rqs"], "linmod.estimators.robust"),
    "elastic_net": "linmod.estimators.penalised",
    **dict.fromkeys(["multinom", "ordinal"], "linmod.estimators.categorical"),
    **dict.fromkeys(["zero_inflated", "hurdle"], "linmod.estimators.counts"),
}


def register(kind: str) -> None:
    """Import one of the `LATE_KINDS`, if that is what this is."""
    if kind in LATE_KINDS:
        importlib.import_module(LATE_KINDS[kind])


def above(function: str) -> Callable[..., Any]:
    """One of the functions in `ABOVE`."""
    return getattr(importlib.import_module(ABOVE[function]), function)
