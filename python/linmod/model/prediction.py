"""Predictions, with standard errors and intervals, for one model or for each row's own group's."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from linmod.design import ModelFrame, Source, new_rows
from linmod.design.observations import take
from linmod.errors import LinmodError, RankWarning, SeparationWarning, check_level, check_option, warn
from linmod.model import statistics
from linmod.model.parameters import outside

if TYPE_CHECKING:
    from linmod._native import Floats, Rows
    from linmod.families import Family
    from linmod.model.protocol import Model

NO_ROWS: Rows = np.empty(0, dtype=np.int64)
_MANY_QUANTILES = 5000
_RANK_DEFICIENT = "the fit is rank-deficient, and its data say nothing about that combination of predictors"


class Target(NamedTuple):
    """What is to be predicted of some rows."""

    unseen: str = "raise"
    offset: Any = None
    random: bool = True
    """Whether with the effects of the rows' levels, where the model has random effects."""
    new_response: bool = False
    """Whether a response's own variance is wanted, to which the random effects add if they are left out."""
    with_errors: bool = False
    """Whether `uncertainty` will be asked for, so that one pass over the rows can serve it too."""


PLAIN = Target()


class Uncertainty(NamedTuple):
    """How far predictions can be trusted. Each part is one number, or one for each row."""

    std_error: Floats
    """That of the linear predictor."""
    df: float | Floats
    scale: float | Floats
    """The standard deviation of a new response of unit weight about its mean."""
    between: Floats | None = None
    """That of the effects of a new response's groups, where the prediction leaves those out."""
    between_df: float | Floats = math.inf
    scale_df: float | Floats | None = None
    """The degrees of freedom of `scale`, where they are not `df`."""

    def of_new_response(self, weights: Floats | None) -> tuple[Floats, float | Floats]:
        """The standard deviation of a new response about its prediction, with its degrees of freedom."""
        unit = np.where(self.scale > 0, self.scale, 1.0)  # so that the squares cannot overflow
        estimated = np.square(self.std_error / unit)
        residual = np.square(self.scale / unit) / (1 if weights is None else weights)
        total, df = estimated + residual, self.df
        between: float | Floats = 0.0
        if self.between is not None:
            total += (between := np.square(self.between / unit))
        if self.scale_df is not None:
            # Satterthwaite's. The first two parts both rise with the groups' variance, so their errors add.
            shared = (estimated / np.sqrt(df) + between / np.sqrt(self.between_df)) / total
            df = 1 / (np.square(shared) + np.square(1 - (estimated + between) / total) / self.scale_df)
        return np.sqrt(total) * unit, df


class Predictions(ABC):
    """The linear predictor `eta` of a frame's `rows`; NaN where the fit does not determine it."""

    frame: ModelFrame
    eta: Floats
    undetermined = NO_ROWS
    """The places in `eta` that are NaN for that reason, rather than for a missing value."""

    @abstractmethod
    def separated(self) -> Rows:
        """The places in `eta`, in order, that rest on a coefficient which is infinite."""

    @abstractmethod
    def uncertainty(self) -> Uncertainty:
        """Under the fit's own covariance."""

    def why_undetermined(self, row: int) -> str:
        """The reason for one of the `undetermined` rows."""
        return _RANK_DEFICIENT

    def warn(self) -> None:
        """Say which new rows' predictions cannot be taken at their face."""
        if len(rows := self.undetermined):
            warn_undetermined(self.frame, rows, self.why_undetermined(int(rows[0])))
        if len(rows := self.separated()):
            warn_separated(self.frame, rows[~np.isnan(self.eta[rows])])


def _name(frame: ModelFrame | Source, rows: Rows) -> str:
    return frame.row_name(int(rows[0])) + f" and {len(rows) - 1:,} more" * (len(rows) > 1)


def warn_undetermined(frame: ModelFrame | Source, rows: Rows, why: str = _RANK_DEFICIENT) -> None:
    """Say that the predictions at these positions are NaN."""
    warn(f"the prediction for {_name(frame, rows)} is NaN: {why}", RankWarning)


def warn_separated(frame: ModelFrame | Source, rows: Rows) -> None:
    """Say that the predictions at these positions, if any, rest on a coefficient that is infinite."""
    if len(rows):
        warn(
            f"the prediction for {_name(frame, rows)} rests on a coefficient that separation leaves "
            "without a finite estimate, so it is a limit or arbitrary, and has no standard error",
            SeparationWarning,
        )


class ModelPredictions(Predictions):
    """Those of a model whose linear predictor is the design's columns times its parameters."""

    _squares: Floats | None = None

    def __init__(self, model: Model, frame: ModelFrame, with_errors: bool = False) -> None:
        self.model, self.frame, parameters = model, frame, model.parameters
        self.table = table = frame.table()
        self._covariance = covariance = model.covariance() if with_errors else None
        if covariance is not None and (root := covariance.signed_root()).size:
            coef = parameters.centred_coef.tolist()
            self._squares, eta = table.norms_and_products(parameters.centre, root, coef)
        else:
            eta = parameters.centred_predictor(table)
        self.eta = eta
        eta += parameters.level
        if frame.offset is not None:
            with np.errstate(all="ignore"):
                eta += take(frame.offset, frame.rows)
        if frame.unchecked:
            new_rows.check_finite(frame, eta, parameters.centred_coef)
            self.table = table = frame.table()
        if parameters.null_space.size:
            self.undetermined = np.flatnonzero(outside(table, parameters.null_space))
            eta[self.undetermined] = np.nan
        if not model.converged and parameters.hidden is not None and parameters.hidden.all():
            eta[:] = np.nan  # as it is in the grouped fit that this is one group of

    def separated(self) -> Rows:
        divergent = self.model.parameters.divergent
        return np.flatnonzero(outside(self.table, divergent)) if divergent.size else NO_ROWS

    def uncertainty(self) -> Uncertainty:
        covariance, centre = self._covariance or self.model.covariance(), self.model.parameters.centre
        squares, self._squares = self._squares, None
        std_error = covariance.row_errors(self.table, centre, squares)
        return Uncertainty(std_error, covariance.row_df(self.table, centre), self.model.scale)


def check_request(
    family: Family,
    newdata: Any,
    type: str,
    interval: str | None,
    level: float,
    offset: Any,
    weights: Any,
) -> None:
    """Refuse options that `predict` does not have, or that make no sense without `newdata`."""
    check_option("type", type, ("response", "link", "terms"))
    if interval is not None:
        check_option("interval", interval, (None, "confidence", "prediction"))
        check_level(level)
        if interval == "prediction" and not family.is_normal:
            raise LinmodError(
                "a prediction interval needs normal errors and the identity link; "
                "interval='confidence' gives one for the mean"
            )
    if newdata is None and (offset is not None or weights is not None):
        raise LinmodError("offset= and weights= describe new rows, so they need newdata")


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


def _critical_values(level: float, df: float | Floats) -> Any:
    if not isinstance(df, np.ndarray):
        return statistics.critical_value(level, df)
    codes, distinct = pd.factorize(df, use_na_sentinel=False)  # a quantile of t is slow, and rows share them
    if len(distinct) < _MANY_QUANTILES:
        return statistics.critical_value(level, distinct)[codes]
    # Its logarithm is so smooth in 1 / df that a polynomial through a few values has all its digits.
    smooth, found = distinct >= 1, np.empty(len(distinct))
    found[~smooth] = statistics.critical_value(level, distinct[~smooth])
    if smooth.any():
        inverse = 1 / distinct[smooth]
        curve = np.polynomial.Chebyshev.interpolate(
            lambda at: np.log(statistics.critical_value(level, 1 / at)), 47, [0, inverse.max()]
        )
        found[smooth] = np.exp(curve.trim(1e-13)(inverse))
    return found[codes]


@np.errstate(all="ignore")
def with_uncertainty(
    family: Family,
    predictions: Predictions,
    type: str,
    interval: str | None,
    level: float,
    weights: Floats | None,
    with_se: bool,
) -> tuple[Floats, tuple[str, ...]]:
    """A matrix and its columns' names: `fit`, then any interval's `lower` and `upper`, then perhaps `se`.

    The interval is symmetric on the link scale.
    """
    eta, uncertainty = predictions.eta, predictions.uncertainty()
    se = uncertainty.std_error
    se[np.isnan(eta)] = se[predictions.separated()] = np.nan
    names = ("fit", *("lower", "upper") * (interval is not None), *("se",) * with_se)
    columns = np.empty((len(names), len(eta)))
    is_linked = type == "response" and family.link != "identity"
    columns[0] = family.evaluate("mean", eta) if is_linked else eta
    if interval is not None:
        half, df = uncertainty.of_new_response(weights) if interval == "prediction" else (se, uncertainty.df)
        half = np.multiply(half, _critical_values(level, df), out=columns[2])
        np.subtract(eta, half, out=columns[1])
        half += eta
        if is_linked:
            columns[1], columns[2] = mean_bounds(family, eta, columns[1], columns[2])
    if with_se:
        columns[-1] = se * np.abs(family.evaluate("slope", eta)) if is_linked else se
    return columns.T, names
