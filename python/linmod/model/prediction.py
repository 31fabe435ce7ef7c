"""Predictions, with standard errors and intervals, from the frozen design."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linmod.design import ModelFrame, Source
from linmod.errors import LinmodError, RankWarning, SeparationWarning, check_level, check_option, warn
from linmod.model import statistics
from linmod.model.parameters import outside

if TYPE_CHECKING:
    from linmod._native import Floats, Table
    from linmod.families import Family
    from linmod.model.fit import Fit


def check_request(
    family: Family,
    newdata: Any,
    type: str,
    interval: str | None,
    level: float,
    unseen: str,
    offset: Any,
    weights: Any,
) -> None:
    """Refuse options that `predict` does not have, or that make no sense without `newdata`."""
    if type != "response":
        check_option("type", type, ("response", "link"))
    if interval is not None:
        check_option("interval", interval, (None, "confidence", "prediction"))
        check_level(level)
        if interval == "prediction" and family.model[::2] != ("gaussian", "identity"):
            raise LinmodError(
                "a prediction interval needs normal errors and the identity link; "
                "interval='confidence' gives one for the mean"
            )
    if unseen != "raise":
        check_option("unseen", unseen, ("raise", "nan"))
    if newdata is None and (offset is not None or weights is not None):
        raise LinmodError("offset= and weights= describe new rows, so they need newdata")


def read_weights(frame: ModelFrame, interval: str | None, weights: Any) -> Floats | None:
    """The new rows' weights. Only a prediction interval needs those that the fit named."""
    needed = interval == "prediction" or weights is not None
    return frame.spec.read_weights(frame.source, weights) if needed else None


def linear_predictor(fit: Fit, frame: ModelFrame, table: Table) -> Floats:
    """On new rows; NaN, with a warning, where the data of the fit do not determine it."""
    solution = fit.solution
    eta = solution.centred_predictor(table)
    eta += solution.centre[-1]
    if frame.offset is not None:
        with np.errstate(all="ignore"):
            eta += frame.offset
    if solution.null_space.size and (beyond := outside(table, solution.null_space)).any():
        eta[beyond] = np.nan
        warn_not_estimable(frame, np.flatnonzero(beyond))
    if fit._divergent.size:
        warn_separated(frame, np.flatnonzero(outside(table, fit._divergent) & ~np.isnan(eta)))
    return eta


def name_rows(frame: ModelFrame | Source, rows: Any) -> str:
    """The first of these positions as a message names it, and how many more there are."""
    return frame.row_name(int(rows[0])) + f" and {len(rows) - 1:,} more" * (len(rows) > 1)


def warn_separated(frame: ModelFrame | Source, rows: Any) -> None:
    """Say that the predictions at these positions, if any, rest on a coefficient that is infinite."""
    if len(rows):
        warn(
            f"the prediction for {name_rows(frame, rows)} rests on a coefficient that separation leaves "
            "without a finite estimate, so it is a limit or arbitrary, and has no standard error",
            SeparationWarning,
        )


def warn_not_estimable(frame: ModelFrame | Source, rows: Any) -> None:
    """Say that the predictions at these positions are NaN because of aliasing."""
    warn(
        f"the prediction for {name_rows(frame, rows)} is NaN: the fit is rank-deficient, "
        "and its data say nothing about that combination of predictors",
        RankWarning,
    )


def on_scale(family: Family, eta: Floats, type: str = "response") -> Floats:
    """The means of these linear predictors or, for `type="link"`, the predictors themselves."""
    return eta if type == "link" or family.link == "identity" else family.evaluate("mean", eta)


def mean_bounds(family: Family, eta: Floats, *ends: Floats) -> tuple[Floats, Floats]:
    """The lower and upper means of an interval about the linear predictor."""
    if isinstance(family.link, float) or family.link in ("inverse", "1/mu^2", "sqrt"):
        # A power of the mean cannot cross zero, where the mean is zero or infinite.
        ends = tuple(np.where(end * eta <= 0, np.copysign(5e-324, eta), end) for end in ends)
    first, second = (family.evaluate("mean", end) for end in ends)
    return np.minimum(first, second), np.maximum(first, second)


def _critical_values(level: float, df: Any) -> Any:
    if not isinstance(df, np.ndarray):
        return statistics.critical_value(level, df)
    codes, distinct = pd.factorize(df)  # a quantile of t is slow, and many rows share each
    return statistics.critical_value(level, distinct)[codes]


@np.errstate(all="ignore")
def with_uncertainty(
    family: Family,
    eta: Floats,
    spread: Floats,
    scale: Any,
    df: Any,
    type: str,
    interval: str | None,
    level: float,
    weights: Any,
    with_se: bool,
) -> tuple[Floats, tuple[str, ...]]:
    """A matrix and its columns' names: `fit`, then any interval's `lower` and `upper`, then perhaps `se`.

    The interval is symmetric on the link scale.
    `scale`, the root of the dispersion, and its `df` (infinite if it is known) may differ from row to row.
    """
    spread[np.isnan(eta)] = np.nan
    columns = {"fit": eta}
    if interval is not None:
        variance = spread
        if interval == "prediction":
            variance = spread + 1 / (1.0 if weights is None else weights)
        half = np.sqrt(variance) * (scale * _critical_values(level, df))
        columns |= {"lower": eta - half, "upper": eta + half}
    se = np.sqrt(spread, out=spread) * scale
    if type == "response" and family.link != "identity":
        if interval is not None:
            columns["lower"], columns["upper"] = mean_bounds(family, eta, columns["lower"], columns["upper"])
        columns["fit"] = family.evaluate("mean", eta)
        se *= np.abs(family.evaluate("slope", eta))
    if with_se:
        columns["se"] = se
    return np.stack(list(columns.values())).T, tuple(columns)
