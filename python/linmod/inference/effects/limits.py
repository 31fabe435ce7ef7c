"""Which functions of separated coefficients have a limit.

The likelihood nears its supremum along every path that takes certain margins, such as a separated row's
linear predictor, to infinity. By Farkas' lemma, another linear function then goes to infinity as well exactly
if it is a positive combination of those margins. Otherwise the path decides its value, which is arbitrary.
"""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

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
        rows, which = _firsts((weights * self.mixed).sum(axis=0))
        used = np.flatnonzero(weights.any(axis=1)).tolist() or [0]
        # By columns, as NumPy is slow to reduce many short rows.
        first, *others = (np.multiply(weights[k, rows, None], self.of(k, rows), order="F") for k in used)
        moves = sum(others, first)
        return moves if np.isfinite(moves).all() else np.nan_to_num(moves), rows, which


def _firsts(keys: NDArray[Any]) -> tuple[Rows, Rows]:
    """Where each different key first occurs, and which of those each key is."""
    which = pd.factorize(keys, use_na_sentinel=False)[0]
    return np.flatnonzero(np.diff(np.maximum.accumulate(which), prepend=-1)), which


def _some(rows: Floats, places: Rows) -> Floats:
    """Those at these increasing places, still held by columns."""
    return rows if len(places) == len(rows) else rows.T.take(places, axis=1).T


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
    """The different rows among them that move at all."""
    whole = np.hstack([part.T for part in parts]).T
    whole = _some(np.asfortranarray(whole), np.flatnonzero(beyond(whole)))
    return _some(whole, _firsts(_hashes(whole))[0])


def _hashes(rows: Floats) -> NDArray[np.uint64]:
    """One for each row. Sorting the rows themselves would take most of the time of an effect."""
    found = np.zeros(len(rows), np.uint64)
    for column in rows.T:
        found ^= (column + 0.0).view(np.uint64)
        for _ in range(2):
            found ^= found >> np.uint64(32)
            found *= np.uint64(0x9E3779B97F4A7C15)
    return found


def _projection(cone: Floats, function: Floats, slack: float) -> tuple[Floats, Floats]:
    """The rows whose positive combination is nearest to a function, and what that leaves of it.

    This is Lawson and Hanson's method. SciPy's `nnls` can stop short where many rows are dependent.
    """
    basis, shares, gap = cone[:0], np.zeros(0), function
    for _ in range(10 * len(function)):
        if (size := np.abs(gap).max()) <= slack or (pulls := cone @ gap).max() <= 1e-9 * size:
            break
        basis, shares = np.vstack([basis, cone[pulls.argmax()]]), np.append(shares, 0.0)
        while (falling := (best := np.linalg.lstsq(basis.T, function, rcond=None)[0]) < 0).any():
            steps = np.where(falling, shares / np.where(falling, shares - best, 1.0), np.inf)
            kept = np.arange(len(steps)) != steps.argmin()
            basis, shares = basis[kept], (shares + steps.min() * (best - shares))[kept].clip(0)
        shares, gap = best, function - best @ basis
    return basis, gap


class _Cone:
    """The positive combinations of some margins' moves, which are all different."""

    def __init__(self, margins: Floats) -> None:
        self.margins, self._index = margins, pd.Index(_hashes(margins))

    @cached_property
    def _standardised(self) -> tuple[Floats, Floats, float]:
        """The change to axes that make the columns orthonormal, the margins there, and a row's rounding.

        A distant origin leaves the separating directions all but parallel.
        """
        count, width = self.margins.shape
        r = np.asarray(np.linalg.qr(np.vstack([self.margins, np.zeros((width, width))]), "r"))
        free = np.flatnonzero(np.abs(r.diagonal()) < np.sqrt(count))  # no margin needs these directions
        r[free, free] = 1e7
        change = np.linalg.inv(r).T
        units = change @ self.margins.T
        units /= np.abs(units).max(axis=0)
        return change, units.T, 0.02 * np.sqrt(count) / np.abs(r.diagonal()).min()

    def lists(self, functions: Floats) -> Mask:
        """Which functions are margins themselves, as those of the fit's own rows are."""
        places = self._index.get_indexer(pd.Index(_hashes(functions)))
        return (self.margins.T.take(places, axis=1) == functions.T).all(axis=0)

    def holds(self, functions: Floats) -> Mask:
        """Which functions are proved to be in the cone.

        One is projected on it at a time. The margins that give it, or the plane that shuts it out, then
        decide as many of the others as they can.
        """
        change, units, rounding = self._standardised
        own, work = change @ functions.T, 0.0
        inside, left = np.zeros(len(functions), dtype=bool), np.arange(len(functions))
        slack = rounding * (np.abs(own).max(axis=0) + len(units) ** -0.5)
        while len(left) and work < _MOST_WORK:
            basis, gap = _projection(units, own[:, 0], slack[0])
            if np.abs(gap).max() <= slack[0] and len(basis):
                nearest = basis.T @ np.maximum(np.linalg.pinv(basis).T @ own, 0)
                inside[left] = decided = np.abs(own - nearest).max(axis=0) <= slack
                inside[left[0]] = True
            else:
                decided = gap @ own > slack * np.abs(gap).sum()
            work += (len(units) + len(left)) * units.shape[1] * (len(basis) + 10) + 1e5
            rest = 1 + np.flatnonzero(~decided[1:])
            own, slack, left = own.take(rest, axis=1), slack[rest], left[rest]
        return inside

    def signs(self, functions: Floats) -> Floats:
        """1 for a function that is in the cone, -1 for one whose negative is, and otherwise NaN."""
        found = np.full(len(functions), np.nan)
        for test, side in itertools.product((self.lists, self.holds), (1, -1)):
            if len(self.margins) and len(unknown := np.flatnonzero(np.isnan(found))):
                found[unknown[test(side * _some(functions, unknown))]] = side
        return found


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
    def _cone(self) -> _Cone | None:
        model, observations = self.model, self.model.observations
        # With absorbed effects, the separated rows were dropped, and the columns alone cannot tell them.
        if model.spec.parsed.absorbed or not (observations.in_memory or observations.in_batches):
            return None
        predictors = next(iter(model.mean_functions().values())).predictors
        required = partial(_required, self.margins, predictors, model.parameters)
        return _Cone(observations.fold(required, _merged))

    def signs(self, moves: Floats, stand_ins: Floats) -> Floats:
        """Where linear functions go, as in `Signs`, from their products with `divergent` and their values."""
        signs, moved = np.zeros(len(moves)), beyond(moves)
        if not moved.any():
            return signs
        if (cone := self._cone) is not None:
            signs[moved] = cone.signs(_some(moves, np.flatnonzero(moved)))
        elif moves.shape[1] == 1 and not self.model.spec.parsed.absorbed:
            # One direction leaves no choice of path, and a large stand-in shows which way it goes.
            signs[moved] = np.where(np.abs(stand_ins[moved]) > LARGE, np.sign(stand_ins[moved]), np.nan)
        else:
            signs[moved] = np.nan
        return signs

    def settled(self, eta: Floats, moves: Moves, together: bool = False) -> Floats:
        """The rows' predictors at the limit.

        Rows that are only wanted `together`, in one average, may all be NaN if one is.
        """

        def signs(weights: Floats) -> Floats:
            distinct, rows, which = moves.distinct(weights)
            return self.signs(distinct, np.nansum(weights * eta, axis=0)[rows])[which]

        moved = moves.mixed.any(axis=0) & ~np.isnan(eta).any(axis=0)
        if together and not isinstance(self.model, HasMargins) and moved.any():
            # The row that is least far out is the likeliest to lack a limit, which spares the other proofs.
            row = np.where(moved, np.abs(eta[0]), np.inf).argmin(axis=0, keepdims=True)
            if np.isnan(self.signs(moves.of(0, row), eta[0, row])).any():
                return np.full_like(eta, np.nan)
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
