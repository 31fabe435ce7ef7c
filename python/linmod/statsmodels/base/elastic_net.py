"""`fit_regularized`: statsmodels' penalties as linmod's elastic net takes them, and what comes back."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from linmod.design import ModelFrame, from_arrays
from linmod.design.observations import InMemory, take
from linmod.errors import ConvergenceWarning, LinmodError, warn
from linmod.estimators.glm import GlmEstimator
from linmod.estimators.glm.model import GlmModel
from linmod.estimators.glm.outcome import Outcome
from linmod.estimators.linear import LinearEstimator
from linmod.estimators.penalised import PenalisedEstimator, engine, penalty
from linmod.estimators.penalised import model as penalised
from linmod.estimators.penalised.folds import NO_FOLDS
from linmod.families import Family
from linmod.model import labelling
from linmod.model.parameters import Parameters, Solution
from linmod.statsmodels.base.data import ModelData, read_vector
from linmod.statsmodels.base.members import Vector, labelled_or_array
from linmod.statsmodels.base.model import check_tuning
from linmod.statsmodels.base.prediction import NewRows
from linmod.statsmodels.base.wrapper import ResultsWrapper
from linmod.statsmodels.unsupported import Guarded, NotSupportedError, differs, missing_from, refuse

if TYPE_CHECKING:
    from linmod._native import Floats

__getattr__ = missing_from(__name__)

# They steer statsmodels' search, or say which of its nearly zero coefficients are zero. Here those are exact.
_TUNING = frozenset(
    """abstol auto_trim_tol check_step cnvrg_tol feastol maxiter qc_tol qc_verbose refinement reltol
    zero_tol""".split()  # noqa: SIM905
)


class Minimum(NamedTuple):
    """Where a penalised deviance is least."""

    coef: Floats
    """In the order of the engine's design."""
    converged: bool
    steps: int


def read_alpha(alpha: Any, width: int, options: Mapping[str, Any]) -> Floats:
    """Each coefficient's penalty. The `options` of `fit_regularized` that are left may only tune a search."""
    check_tuning("fit_regularized", {name: options[name] for name in options.keys() - _TUNING})
    each = read_vector(alpha, "alpha", 1 if np.size(alpha) == 1 else width)
    if not ((each >= 0) & (each < math.inf)).all():
        raise LinmodError("alpha must be finite and not negative")
    return np.broadcast_to(each, width)


def _with_columns(frame: ModelFrame, used: Floats, y: Any = None, weights: Any = None) -> ModelFrame:
    """The rows of `frame` with other columns and, if they are given, another response and other weights."""

    def whole(values: Any) -> Any:
        if frame.rows is None:
            return values
        padded = np.full((frame.n, *values.shape[1:]), np.nan)
        padded[frame.rows] = values
        return padded

    if y is None:
        own: dict[str, Any] = {"weights": frame.weights, "offset": frame.offset}
        return from_arrays(whole(used), frame.y, subset=whole(np.ones(len(used))) == 1, **own)
    return from_arrays(used, y, weights=weights)


def minimise(data: ModelData, frame: ModelFrame, family: Family, alpha: Floats, l1_wt: Any) -> Minimum:
    """Of half the mean deviance plus each coefficient's `alpha` times its penalty, on unscaled columns.

    `frame` has the columns of `data.design`, perhaps whitened.
    """
    l1_ratio, basis = penalty.check_number("L1_wt", l1_wt, 1), data.basis
    try:
        penalty.check_convex(family)
    except LinmodError:
        raise NotSupportedError(f"fit_regularized with {family!r}", "its loss is not convex") from None
    frame.verify()
    units = np.ones(len(alpha))
    if basis is not None:
        alpha = alpha[np.abs(basis).argmax(axis=0)]
    if data.const_idx is not None and alpha[0]:
        # The engine never penalises an intercept, so the constant goes in as a column that is not of ones.
        units[0] = -1.0 if basis is None else -1 / np.abs(basis[:, 0]).max()
        frame = _with_columns(frame, frame.table().matrix() * units)
    largest = float(alpha.max())
    settings = engine.Settings(
        frame.spec.intercept, l1_ratio, False, alpha / (largest or 1.0), np.array([largest]), NO_FOLDS.size
    )
    found = engine.solve(InMemory(frame), family, settings, NO_FOLDS)
    if not found.converged[0]:
        warn("the penalised fit did not converge; the free coefficients may be infinite", ConvergenceWarning)
    return Minimum(found.coef(0) * units + 0.0, bool(found.converged[0]), found.steps)


def _of_kept(solution: Solution, kept: Any) -> Solution:
    """The solution for columns of which all but the `kept` were zeros, which need no blame for that."""
    solution.null_space = solution.null_space[:, solution.null_space[kept].any(axis=0)]
    solution.divergent = solution.divergent[:, solution.divergent[kept].any(axis=0)]
    solution.unit_se[~kept] = 0
    return solution


def refitted(estimator: LinearEstimator | GlmEstimator, frame: ModelFrame, found: Minimum) -> Any:
    """The ordinary fit of the columns that the penalty kept, with 0 for the others' coefficients."""
    kept = found.coef != 0
    fit = estimator.fit(InMemory(_with_columns(frame, frame.table().matrix() * kept)))
    _of_kept(fit.parameters, kept)
    return fit


def of_refit(results: Any, constant: int) -> Any:
    """The results of a `refitted` model, told of the columns that it left out."""
    fit, predicting = results._fit, copy.copy(results._fit)
    predicting.observations, predicting.spec = InMemory(results._data.design), results._data.design.spec
    results._degrees = {
        "df_model": fit.rank - constant,
        "df_resid": results.model.df_resid + results.model.rank - fit.rank,
    }
    results.__dict__.update(_predicting=predicting, regularized=True)
    if constant:
        differs(
            "df_model of this refit does not count the constant", "it does, unlike that of an ordinary fit"
        )
    return results


def at_minimum(frame: ModelFrame, family: Family, found: Minimum, kept: Any) -> GlmModel:
    """The model at penalised coefficients, with the information of the `kept` ones there."""
    x, y, offset = frame.table().matrix(), take(frame.y, frame.rows), take(frame.offset, frame.rows)
    linear = x @ found.coef
    eta = linear if offset is None else linear + offset
    weights = np.maximum(family.evaluate("fisher", eta, y), 1e-300)
    # Least squares of the linear predictor under the working weights has these coefficients and that factor.
    working = LinearEstimator().fit(InMemory(_with_columns(frame, x * kept, linear, weights)))
    solution = _of_kept(working.parameters, kept)
    solution.coef = found.coef
    outcome = Outcome(
        **dict.fromkeys(("null_deviance", "pearson", "loglik", "theta", "theta_se"), math.nan),
        deviance=family.evaluate("deviance", eta, y).sum(),
        fractional=False,
        iterations=found.steps,
        status="converged" if found.converged else "not converged",
    )
    return GlmModel(GlmEstimator(family), InMemory(frame), solution, outcome)


class RegularizedResults(Guarded, ResultsWrapper):
    """Penalised coefficients, which have no standard errors."""

    model: Any
    converged: bool
    _fit: Any
    _labelled: bool

    def __init__(self, model: Any, family: Family, found: Minimum) -> None:
        fit = penalised.PenalisedModel(
            PenalisedEstimator(family, 1.0),
            InMemory(model.data.design),
            Parameters.of(found.coef, model._count),
            penalised.Outcome(math.nan, math.nan, found.converged, found.steps, ()),
        )
        self.__dict__.update(model=model, converged=found.converged, _fit=fit, _labelled=model.data.labelled)

    @property
    def k_constant(self) -> int:
        """1 if the model has a constant, else 0."""
        return self.model.k_constant

    @labelled_or_array
    def params(self) -> Vector:
        """The coefficients."""
        data, coef = self.model.data, self._fit.parameters.coef
        values = coef.copy() if data.basis is None else data.basis @ coef
        return labelling.series(values, data.column_index()) if self._labelled else values

    @property
    def fittedvalues(self) -> Vector:
        """The fitted means."""
        means = self.model.predict(self.params)
        return self.model.data.by_row(means) if self._labelled else means

    def predict(self, exog: Any = None, transform: bool = True, **kwargs: Any) -> Vector:
        """The means for new data or, without `transform` or a formula, for new rows of the model matrix."""
        is_glm = hasattr(type(self.model), "_predicted")
        given = {name: kwargs.pop(name, None) for name in ("offset", "exposure") if is_glm}
        which = kwargs.pop("which", "mean") if is_glm else None
        refuse("predict", kwargs)
        rows = NewRows(self._fit, self.model.data, exog, transform, given)
        return rows.labelled(
            self.model._predicted(self.params, rows.eta, which) if is_glm else rows.eta.copy()
        )


RegularizedResultsWrapper = RegularizedResults
