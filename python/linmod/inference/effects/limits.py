"""Which functions of separated coefficients have a limit.

The likelihood nears its supremum along every path that takes certain margins, such as a separated row's
linear predictor, to infinity. By Farkas' lemma, another linear function then goes to infinity as well exactly
if it is a positive combination of those margins. Otherwise the path decides its value, which is arbitrary.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from linmod.design import ModelFrame
from linmod.design.observations import take
from linmod.model.estimates import beyond
from linmod.model.mean import LinearPredictor, MeanFunction
from linmod.model.parameters import Mask, Parameters, outside
from linmod.model.protocol import Model

if TYPE_CHECKING:
    from linmod._native import Floats, Rows

FAR = 100.0
"""A margin at which exponential tails have ended."""
LARGE = 10.0
"""A stand-in beyond this shows which way its margin goes."""
# A mean or derivative beyond these is what `FAR` leaves of zero or of infinity.
_TRACE, _HUGE = 1e-11, 1e22
# About how many multiplications the proofs for one set of functions may take.
_MOST_WORK = 2e9

Signs = Callable[["Floats"], "Floats"]
"""From weights by predictor and row, where each row's combination goes: 1, -1, 0 if nowhere, or else NaN."""


def pushed(values: Floats, signs: Floats, far: float = FAR) -> Floats:
    """The values, with those that have a sign at least `far` out on that side."""
    return np.where(signs == 0, values, signs * np.maximum(signs * values, far))


class Margins:
    """The combinations of a row's predictors that its means depend on; here, each predictor by itself."""

    def __init__(self, far: float = FAR) -> None:
        self.far = far

    def required(self, eta: Floats, y: Floats, moved: Mask) -> Iterator[Floats]:
        """Weights by predictor and row, of margins that must rise for ever if separation moves them at all.

        The rows are the fit's own, and the predictors those of the response's mean, with which are `moved`.
        """
        return (own[:, None] * np.sign(eta) for own in np.eye(len(eta)))

    def settled(self, eta: Floats, signs: Signs) -> Floats:
        """Predictors that give the means' limits; NaN where there are none."""
        return pushed(eta, np.array([signs(own[:, None]) for own in np.eye(len(eta))]), self.far)


class HasMargins(ABC):
    """A model whose margins are not simply its linear predictors."""

    @abstractmethod
    def margins(self, mode: str) -> Margins:
        """Those of one of its `mean_functions`."""


class Moves(NamedTuple):
    """How the separating directions move some rows' predictors, in the units of `Parameters.divergent`."""

    mixed: Floats
    """By predictor and row, under one mix of the directions. Rows that agree in this agree in them all."""
    of: Callable[[int, Rows], Floats]
    """Those of one predictor, by row and direction."""

    @staticmethod
    def _mix(count: int) -> Floats:
        return np.cos(np.arange(count))

    @classmethod
    def of_array(cls, moves: Floats) -> Moves:
        """From those by predictor, row and direction."""
        moved = np.array(list(map(beyond, moves)))
        return cls(moves @ cls._mix(moves.shape[2]) * moved, lambda k, rows: moves[k, rows])

    @classmethod
    def of_frame(cls, predictors: Sequence[LinearPredictor], frame: ModelFrame, divergent: Floats) -> Moves:
        """Those of the frame's `rows`."""
        places, mix = take(np.arange(frame.n), frame.rows), cls._mix(divergent.shape[1])[:, None]
        mixed = np.zeros((len(predictors), len(places)))
        for own, one in zip(mixed, predictors, strict=True):
            directions, table = one.by_column(divergent), one.rows(frame).table()
            own[:] = table.multiply(0 * one.centre, directions @ mix)[:, 0] * outside(table, directions)

        def of(k: int, rows: Rows) -> Floats:
            one = predictors[k]
            table = one.rows(frame.on_rows(places[rows])).table()
            return table.multiply(0 * one.centre, one.by_column(divergent))

        return cls(np.nan_to_num(mixed), of)

    def distinct(self, weights: Floats) -> tuple[Floats, Rows, Rows]:
        """The different moves of a combination; a row that has each; and which of them each row has."""
        weights = np.broadcast_to(weights, self.mixed.shape)
        _, first, which = np.unique((weights * self.mixed).sum(axis=0), True, True)
        rows, used = np.sort(first), np.flatnonzero(weights.any(axis=1)).tolist() or [0]
        moves = sum((weights[k, rows, None] * self.of(k, rows) for k in used), np.zeros(1))
        return np.nan_to_num(moves), rows, np.searchsorted(rows, first)[which]


def varying_part(predictor: LinearPredictor, frame: ModelFrame, coef: Floats) -> Floats:
    """A predictor without its constant and any levels' effects, on a frame of its own design."""
    eta = frame.table().multiply(predictor.centre, predictor.by_column(coef)[:, None])[:, 0]
    if predictor.offset and (offset := frame.offset) is not None:
        eta += predictor.offset * take(offset, frame.rows)
    return eta


def _required(
    margins: Margins,
    predictors: Sequence[LinearPredictor],
    parameters: Parameters,
    frame: ModelFrame,
    rows: Rows | None,
) -> Floats:
    """The moves of the margins that some of the fit's rows send to infinity."""
    frame, found = frame if rows is None else frame.on_rows(rows), [parameters.divergent[:0]]
    if (moves := Moves.of_frame(predictors, frame, parameters.divergent)).mixed.any():
        coef = parameters.centred_coef
        eta = np.array([varying_part(one, one.rows(frame), coef) + one.centre[-1] for one in predictors])
        required = margins.required(eta, take(frame.y, frame.rows), moves.mixed != 0)
        found += [moves.distinct(weights)[0] for weights in required]
    return _merged(*found)


def _merged(*parts: Floats) -> Floats:
    whole = np.vstack(parts)
    return np.unique(whole[beyond(whole)] + 0.0, axis=0)


def _as_keys(rows: Floats) -> Floats:
    return np.ascontiguousarray(rows + 0.0).view(f"V{8 * rows.shape[1]}")[:, 0]


def _standardised(cone: Floats, functions: Floats) -> tuple[Floats, Floats, float]:
    """Both on axes that make the cone's columns orthonormal, and the relative rounding of a row there.

    A distant origin leaves the separating directions all but parallel.
    """
    count, width = cone.shape
    r = np.asarray(np.linalg.qr(np.vstack([cone, np.zeros((width, width))]), "r"))
    free = np.flatnonzero(np.abs(r.diagonal()) < np.sqrt(count))  # no margin needs these directions
    r[free, free] = 1e7
    change = np.linalg.inv(r)
    return cone @ change, functions @ change, 0.02 * np.sqrt(count) / np.abs(r.diagonal()).min()


def _projection(cone: Floats, function: Floats, slack: float) -> tuple[Floats, Floats]:
    """The rows whose positive combination is nearest to a function, and what that leaves of it.

    This is Lawson and Hanson's method. SciPy's `nnls` can stop short where many rows are dependent.
    """
    basis, shares, gap = cone[:0], np.zeros(0), function
    for _ in range(10 * len(function)):
        pulls = cone @ gap
        if np.abs(gap).max() <= slack or pulls.max() <= 1e-9 * np.abs(gap).max():
            break
        basis, shares = np.vstack([basis, cone[pulls.argmax()]]), np.append(shares, 0.0)
        while (falling := (best := np.linalg.lstsq(basis.T, function, rcond=None)[0]) < 0).any():
            steps = np.where(falling, shares / np.where(falling, shares - best, 1.0), np.inf)
            kept = np.arange(len(steps)) != steps.argmin()
            basis, shares = basis[kept], (shares + steps.min() * (best - shares))[kept].clip(0)
        shares, gap = best, function - best @ basis
    return basis, gap


def _within(cone: Floats, functions: Floats) -> Mask:
    """Which functions are proved to be positive combinations of the rows of `cone`.

    One is projected on the cone at a time. The rows that give it, or the plane that shuts it out, then decide
    as many of the others as they can.
    """
    inside = np.isin(_as_keys(functions), _as_keys(cone))
    cone, functions, rounding = _standardised(cone, functions)
    left, slack = np.flatnonzero(~inside), rounding * (np.abs(functions).max(axis=1) + len(cone) ** -0.5)
    units, work = cone / np.abs(cone).max(axis=1, keepdims=True), 0.0
    while len(left) and work < _MOST_WORK:
        own = functions[left]
        basis, gap = _projection(units, own[0], slack[left[0]])
        if np.abs(gap).max() <= slack[left[0]] and len(basis):
            nearest = np.maximum(own @ np.linalg.pinv(basis), 0) @ basis
            inside[left] = decided = np.abs(own - nearest).max(axis=1) <= slack[left]
            inside[left[0]] = True
        else:
            decided = own @ gap > slack[left] * np.abs(gap).sum()
        work += (len(units) + len(left)) * units.shape[1] * (len(basis) + 10) + 1e5
        left = left[1:][~decided[1:]]
    return inside


class Limits:
    """Those of one of a separated model's `mean_functions`."""

    def __init__(self, model: Model, mode: str) -> None:
        self.model = model
        light_tails = model.family.link in ("logit", "probit", "cloglog", "log")
        self.margins = (
            model.margins(mode) if isinstance(model, HasMargins) else Margins(FAR if light_tails else 1e15)
        )

    @classmethod
    def of(cls, model: Model, mode: str) -> Limits | None:
        """None without separation. In a linear model, `divergent` only marks estimates that lack an error."""
        return (
            cls(model, mode) if model.parameters.divergent.size and model.family.link != "identity" else None
        )

    @cached_property
    def _cone(self) -> Floats | None:
        model, observations = self.model, self.model.observations
        # With absorbed effects, the separated rows were dropped, and the columns alone cannot tell them.
        if model.spec.parsed.absorbed or not (observations.in_memory or observations.in_batches):
            return None
        predictors = next(iter(model.mean_functions().values())).predictors
        return observations.fold(partial(_required, self.margins, predictors, model.parameters), _merged)

    def signs(self, moves: Floats, stand_ins: Floats) -> Floats:
        """Where linear functions go, as in `Signs`, from their products with `divergent` and their values."""
        signs, moved = np.zeros(len(moves)), beyond(moves)
        if not moved.any():
            return signs
        own, found = moves[moved], np.full(np.count_nonzero(moved), np.nan)
        if (cone := self._cone) is None:
            # One direction leaves no choice of path, and a large stand-in shows which way it goes.
            if own.shape[1] == 1 and not self.model.spec.parsed.absorbed:
                found = np.where(np.abs(stand_ins[moved]) > LARGE, np.sign(stand_ins[moved]), np.nan)
        elif len(cone):
            for side in (1, -1):
                unknown = np.flatnonzero(np.isnan(found))
                found[unknown[_within(cone, side * own[unknown])]] = side
        signs[moved] = found
        return signs

    def settled(self, eta: Floats, moves: Moves) -> Floats:
        """The rows' predictors at the limit."""

        def signs(weights: Floats) -> Floats:
            distinct, rows, which = moves.distinct(weights)
            return self.signs(distinct, np.nansum(weights * eta, axis=0)[rows])[which]

        moved = moves.mixed.any(axis=0) & ~np.isnan(eta).any(axis=0)
        return np.where(moved, self.margins.settled(eta, signs), eta) if moved.any() else eta


def at_limit(mean: MeanFunction, eta: Floats, moves: Moves) -> tuple[Floats, Floats]:
    """What `mean.at` gives for settled predictors, with exact zeros, and NaN for what is not finite there."""
    moved, lost = moves.mixed.any(axis=0), np.isnan(eta).any(axis=0)
    means, slopes = mean.at(np.where(lost, 0.0, eta))
    means, slopes = (np.where(moved & (np.abs(one) < _TRACE), 0.0, one) for one in (means, slopes))
    lost = lost | (moved & (np.abs(means) > _HUGE))
    # The logarithm of a mean of 0 falls for ever, though it has derivatives.
    parts = slopes * moves.mixed
    falling = np.abs(parts.sum(axis=1)) > 1e-4 * np.abs(parts).sum(axis=1)
    return np.where(lost | falling, np.nan, means), np.where(lost[:, None], np.nan, slopes)
