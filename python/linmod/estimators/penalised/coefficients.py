"""The fit at one lambda, given or cross-validated, as scikit-learn's estimators need it.

Sparse input has no design, and a multinomial has several linear predictors, so those give bare coefficients.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from linmod import _native
from linmod.design import ModelFrame, Source, Spec
from linmod.design.observations import InMemory, take
from linmod.errors import LinmodError, SeparationWarning, warn
from linmod.estimators.penalised import engine
from linmod.estimators.penalised.engine import Solutions
from linmod.estimators.penalised.estimator import PenalisedEstimator
from linmod.estimators.penalised.fit import PenalisedFit
from linmod.estimators.penalised.folds import Folds
from linmod.estimators.penalised.model import separation, unconverged, without_new_levels
from linmod.estimators.penalised.penalty import has_edge
from linmod.families import Family

if TYPE_CHECKING:
    from linmod._native import Floats, Rows

_SLIGHT = 1e-6


@dataclass(eq=False)
class Coefficients:
    """A row for each linear predictor. Without a design, the columns are the ones and then those of `X`."""

    spec: Spec | None
    family: Family
    lam: float
    iterations: int
    centre: Floats
    centred_coef: Floats

    @property
    def coef(self) -> Floats:
        """In the data's units."""
        return engine.uncentred(self.centred_coef, self.centre)

    def predictors(self, source: Source, unseen: str) -> Floats:
        """A column for each linear predictor, on new rows."""
        assert self.spec is not None
        frame, centre = self.spec.encode(source, unseen=unseen), np.append(self.centre, 0.0)
        eta = frame.table().multiply(centre, self.centred_coef.T)
        for own, coef in zip(eta.T, self.centred_coef, strict=True) if frame.new_levels else ():
            without_new_levels(frame, centre, coef, own)
        return eta


def _lambdas(estimator: PenalisedEstimator) -> Floats | None:
    return None if estimator.lam is None else np.array([estimator.lam])


def _chosen(estimator: PenalisedEstimator, solutions: Solutions) -> int:
    place = solutions.best("min") if estimator.lam is None else 0
    if not solutions.folds_converged[place]:
        unconverged("some fold's fit", estimator.family).warn()
    return place


def _coefficients(
    estimator: PenalisedEstimator, spec: Spec | None, solutions: Solutions, place: int
) -> Coefficients:
    if not solutions.converged[place]:
        unconverged("the fit", estimator.family).warn()
    lam, coef = (
        float(solutions.lambdas[place]),
        solutions.centred_coef[place].reshape(-1, len(solutions.centre)),
    )
    coef = coef.copy()
    if len(coef) > 1:
        # Adding one number to a column in every class changes no probability. Of the shifts that leave the
        # penalty least, which for the lasso lie between the two middle values, this leaves the least squares.
        shift, ordered = coef.mean(axis=0), np.sort(coef, axis=0)
        if lam:
            first, middle = (
                int(spec is None or spec.intercept),
                ordered[[(len(coef) - 1) // 2, len(coef) // 2]],
            )
            shift[first:] = shift.clip(*middle)[first:] if estimator.l1_ratio == 1 else 0
        coef -= shift
        if spec is None or spec.intercept:
            coef[:, 0] -= engine.uncentred(coef, solutions.centre)[:, 0].mean()
    return Coefficients(spec, estimator.family, lam, solutions.steps, solutions.centre, coef)


def fit_frame(
    estimator: PenalisedEstimator,
    frame: ModelFrame,
    folds: Callable[[Rows | None], Folds],
    classes: int | None,
) -> PenalisedFit | Coefficients:
    """The fit to a design's rows. `folds` gives those of the rows that count."""
    observations = InMemory(frame)
    if classes is not None and frame.spec.has_offset:
        raise LinmodError("more than two classes take no offset, as one value cannot say which it favours")
    solutions = estimator.solve(observations, _lambdas(estimator), folds(observations.active), classes)
    place = _chosen(estimator, solutions)
    if classes is not None:
        return _coefficients(estimator, frame.spec, solutions, place)
    model = estimator.model(observations, solutions, place, ())
    model.warn()
    return PenalisedFit(model)


def fit_sparse(
    estimator: PenalisedEstimator,
    X: Any,
    y: Floats,
    weights: Floats | None,
    folds: Callable[[Rows | None], Folds],
    classes: int | None,
) -> Coefficients:
    """The fit to the columns of a SciPy CSC matrix, beside an intercept."""
    if weights is not None and not (weights.min() >= 0 and weights.max() < np.inf):
        raise LinmodError("weights must be finite and not negative; a weight of 0 leaves a row out")
    rows = None if weights is None or weights.all() else np.flatnonzero(weights)
    X, own, family = take(X, rows), folds(rows), estimator.family
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    y, weights = take(y, rows), take(weights, rows)
    # Without a penalty, some estimates may be infinite. The way from a slight penalty's minimum shows which.
    is_checked = estimator.lam == 0 and not family.is_normal
    used = estimator.changed(l1_ratio=0, standardize=True) if is_checked else estimator
    lambdas = np.array([_SLIGHT, 0]) if is_checked else _lambdas(estimator)
    settings = used.for_engine(np.ones(X.shape[1] + 1), True, lambdas, own)
    try:
        solutions = engine.solve_sparse(X, y, weights, family, settings, own, classes)
    except _native.ResponseError:
        raise LinmodError(f"the {family.name} family needs y to be {family.requirement}") from None
    if not is_checked:
        return _coefficients(estimator, None, solutions, _chosen(estimator, solutions))
    if family.is_binomial and solutions.deviance[1] < 1e-8 * solutions.null_deviance:
        # Where the iteration stops on its way to infinity is arbitrary; a slight penalty's minimum is not.
        warn(
            "separation: the classes are predicted perfectly, so there are no finite estimates. The values "
            f"shown are those under a ridge penalty of {_SLIGHT:g}; give alpha to choose another",
            SeparationWarning,
        )
        return _coefficients(used, None, solutions, 0)
    for problem in separation(_running_off(X, y, family, solutions)):
        problem.warn()
    return _coefficients(used, None, solutions, 1)


def _running_off(X: Any, y: Floats, family: Family, solutions: Solutions) -> tuple[str, ...]:
    """The columns of the step between two fits, if it goes far towards some rows' limits and moves no
    other.
    """
    if has_edge(family) or not (family.is_binomial or family.link == "log"):
        return ()
    step = np.diff(solutions.coef(), axis=0).reshape(-1, X.shape[1] + 1)
    moved = X @ step[:, 1:].T + step[:, 0]
    if len(step) > 1:  # what each row's class gains on each other
        gains = moved[np.arange(len(y)), y.astype(np.intp), None] - moved
        step -= np.median(step, axis=0)
    else:
        towards = (family.is_binomial & (y == 1)).astype(np.float64) - (y == 0)
        gains = np.where(towards, towards * moved[:, 0], -np.abs(moved[:, 0]))
    if gains.max() < 0.3 or gains.min() < -0.01 * gains.max():
        return ()
    ranges = (X.max(axis=0) - X.min(axis=0)).toarray().ravel()
    sizes = np.abs(step[:, 1:]).max(axis=0) * ranges
    return tuple(f"x{j}" for j in np.flatnonzero(sizes > 0.01 * sizes.max()))
