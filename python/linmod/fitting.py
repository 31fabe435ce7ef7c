"""What every fitting function does: read a formula and data, and hand the rows to its estimator."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from linmod.data.frames import is_lazy
from linmod.design import build, from_arrays
from linmod.design.observations import InMemory, Observations
from linmod.errors import LinmodError
from linmod.formula import Formula, parse
from linmod.grouped import fit_groups, key_names
from linmod.grouped.fit import as_grouped_fit
from linmod.model.fit import Fit, as_fit
from linmod.model.protocol import Estimator


def fit_formula(
    estimator: Estimator,
    formula: str | Formula,
    data: Any,
    by: str | Sequence[str] | None = None,
    **options: Any,
) -> Any:
    """Fit `formula` to `data`, or to each of its groups, and warn of what is wrong. `options` are `lm`'s.

    The result is the kind's `Fit`, or a `GroupedFit` of those; the caller's annotation says which kind.
    """
    options["binomial"] = estimator.family.is_binomial
    if estimator.outcomes:
        options["outcomes"] = estimator.outcomes
    formula = estimator.prepared(parse(formula))
    if by is not None:
        frame = build(formula, data, by=key_names(by), **options)
        return as_grouped_fit(fit_groups(estimator.for_design(frame.spec), frame))
    if is_lazy(data):
        from linmod.design.lazy import Kept, observe

        with Kept() as kept:
            return fit_observations(estimator, observe(formula, data, kept=kept, **options))
    frame = build(formula, data, must_scan=not estimator.scans_rows, **options)
    if frame.unscanned is not None:
        try:
            model = estimator.fit(InMemory(frame))
        except LinmodError:
            model = None  # the usual route leaves out the rows that are missing, or names the cause
        if model is not None and frame.finish_scan():
            model.warn()
            return as_fit(model)
        frame = build(formula, data, **options)
    return fit_observations(estimator, InMemory(frame))


def fit_matrix(estimator: Estimator, X: Any, y: Any, **options: Any) -> Any:
    """The same for a model matrix that is used as given. `options` are `lm_fit`'s."""
    frame = from_arrays(X, y, binomial=estimator.family.is_binomial, **options)
    return fit_observations(estimator, InMemory(frame))


def fit_observations(estimator: Estimator, observations: Observations) -> Fit:
    """The same for rows that have been read."""
    observations.spec.check_response()
    model = estimator.for_design(observations.spec).fit(observations)
    model.warn()
    return as_fit(model)
