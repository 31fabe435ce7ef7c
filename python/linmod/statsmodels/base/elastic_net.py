"""`fit_regularized`: statsmodels' penalties as linmod's elastic net takes them, and what comes back."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from linmod import _native
from linmod.design import ModelFrame, from_arrays
from linmod.design.observations import InMemory, take
from linmod.design.terms import Term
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
    deviance: float
    """NaN once `coef` has been changed."""


def read_alpha(alpha: Any, width: int, options: Mapping[str, Any]) -> Floats:
    """Each coefficient's penalty. The `options` of `fit_regularized` that are left may only tune a search."""
    check_tuning("fit_regularized", {name: options[name] for name in options.keys() - _TUNING})
    each = read_vector(alpha, "alpha", 1 if np.size(alpha) == 1 else width)
    if not ((each >= 0) & (each < math.inf)).all():
        raise LinmodError("alpha must be finite and not negative")
    return np.broadcast_to(each, width)


def _with_columns(frame: ModelFrame, columns: Floats) -> ModelFrame:
    """The same frame with these columns on the rows that it uses."""
    used = slice(None) if frame.rows is None else frame.rows
    whole, subset = np.zeros((frame.n, columns.shape[1]), order="F"), np.zeros(frame.n, dtype=bool)
    whole[used], subset[used] = columns, True
    return from_arrays(whole, frame.y, weights=frame.weights, offset=frame.offset, subset=subset)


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
    if basis is not None and alpha[0] and (value := 1 / np.abs(basis[:, 0]).max()) != 1:
        units[0] = value  # the constant is penalised in its own units
        frame = _with_columns(frame, frame.table().matrix() * units)
    if frame.spec.intercept and alpha[0]:
        # The engine never penalises an intercept, but does a term with no variables, which is ones too.
        terms = (Term(frame.spec.names[0], (), ()), *frame.spec.terms)
        frame = frame.with_spec(replace(frame.spec, intercept=False, terms=terms, given_names=None))
    largest = float(alpha.max())
    settings = engine.Settings(
        frame.spec.intercept, l1_ratio, False, alpha / (largest or 1.0), np.array([largest]), NO_FOLDS.size
    )
    found = engine.solve(InMemory(frame), family, settings, NO_FOLDS)
    if not found.converged[0]:
        warn("the penalised fit did not converge; the free coefficients may be infinite", ConvergenceWarning)
    return Minimum(found.coef(0) * units + 0.0, bool(found.converged[0]), found.steps, found.deviance[0])


def refitted(estimator: LinearEstimator | GlmEstimator, frame: ModelFrame, found: Minimum) -> Any:
    """The ordinary fit of the columns that the penalty kept, with 0 for the others' coefficients."""
    kept = found.coef != 0
    fit = estimator.fit(InMemory(_with_columns(frame, frame.table().matrix() * kept)))
    solution = fit.parameters  # the columns of zeros need no blame for being dependent
    solution.null_space = solution.null_space[:, solution.null_space[kept].any(axis=0)]
    solution.unit_se[~kept] = 0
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
    parameters, y, offset = (
        Parameters.of(found.coef, len(frame.table())),
        take(frame.y, frame.rows),
        frame.offset,
    )
    eta = parameters.centred_predictor(frame.table())
    eta = eta if offset is None else eta + take(offset, frame.rows)
    weights = np.ones(frame.n)
    weights[slice(None) if frame.rows is None else frame.rows] = family.evaluate("fisher", eta, y) + 1e-300
    # Least squares under the working weights factors the information.
    factor = Solution(**_native.lm(frame.table(weights=weights))[0]).r[:-1, :-1][:, kept]
    triangle, width = np.asarray(np.linalg.qr(factor, mode="r")), len(kept)
    if (np.abs(triangle.diagonal()) <= 1e-10 * np.linalg.norm(factor, axis=0)).any():
        raise LinmodError("the columns that the penalty keeps depend on each other; leave one out")
    r, root = np.zeros((width + 1, width + 1)), np.zeros((width, width))
    r[np.ix_(kept, kept)], root[np.ix_(kept, kept)] = triangle, np.linalg.inv(triangle)
    parameters.rank, parameters.aliased = len(triangle), ~kept
    solution = Solution(
        **vars(parameters), unit_se=np.linalg.norm(root, axis=1), centred_r=r, centred_root=root
    )
    outcome = Outcome(
        **dict.fromkeys(("null_deviance", "pearson", "loglik", "theta", "theta_se"), math.nan),
        deviance=family.evaluate("deviance", eta, y).sum() if math.isnan(found.deviance) else found.deviance,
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

    def __init__(self, model: Any, family: Family, found: Minimum, labelled: bool = True) -> None:
        fit = penalised.PenalisedModel(
            PenalisedEstimator(family, 1.0),
            InMemory(model.data.design),
            Parameters.of(found.coef, model._count),
            penalised.Outcome(math.nan, math.nan, found.converged, found.steps, ()),
        )
        labelled = labelled and model.data.labelled
        self.__dict__.update(model=model, converged=found.converged, _fit=fit, _labelled=labelled)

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
