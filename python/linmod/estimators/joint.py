"""What the kinds with several linear predictors for each row share: their fit, model and saved form.

Such a kind has one vector of estimates: its coefficients and then any shape, such as log theta. All are on
the user's own columns, so every centre is zero.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from linmod import _native
from linmod.data.text import listing
from linmod.design import ModelFrame, Spec
from linmod.design.observations import InMemory, Observations, T, take
from linmod.design.record import require, typed
from linmod.errors import ConvergenceWarning, LinmodError, RankWarning, SeparationWarning
from linmod.model import problems, statistics
from linmod.model.abilities import JointScores, Likelihood, Record
from linmod.model.covariance import Covariance
from linmod.model.estimates import beyond
from linmod.model.mean import LinearPredictor, MeanFunction
from linmod.model.parameters import Mask, Parameters
from linmod.model.prediction import Predictions
from linmod.model.problems import Problem
from linmod.model.rows import FittedRows
from linmod.saving import values
from linmod.saving.parameters import read_mask

if TYPE_CHECKING:
    from linmod._native import Floats, Loss, Rows, Table

MAX_PARAMETERS = 5000
SHAPE = -1
"""As a predictor's `part`: a shape, which is the same in every row."""
ONES = _native.Layout([[]])

Tables: TypeAlias = "Callable[[ModelFrame, Rows | None], list[Table]]"
"""Gives the engine a frame's rows under each of a model's designs. It must pickle."""


@dataclass(eq=False, kw_only=True)
class Maximum:
    """The estimates at a likelihood's maximum or limit. `Parameters` describes the fields that it shares."""

    coef: Floats
    root: Floats
    """The inverse of the observed information is `root @ root.T`."""
    aliased: Mask
    null_space: Floats
    divergent: Floats
    loglik: float
    iterations: int
    converged: bool
    bounds: Sequence[Sequence[float]] = ()
    """The profile interval of each estimate that was asked for."""


class Fitting:
    """The rows of one fit, in memory or in batches."""

    def __init__(self, observations: Observations) -> None:
        self.observations = observations
        self.frame: ModelFrame
        """All the rows, or a sample of the batches'."""
        if isinstance(observations, InMemory):
            self.frame = observations.frame_to_fit("fitting")
        else:
            observations.engine("fitting")
            self.frame = vars(observations)["sample"]

    def fold(self, task: Callable[[ModelFrame, Rows | None], T], merge: Callable[[T, T], T]) -> T:
        """As `Observations.fold`."""
        observations = self.observations
        return (
            observations.fold(task, merge)
            if observations.in_batches
            else task(self.frame, observations.active)
        )

    def maximise(
        self,
        loss: Loss,
        tables: Tables,
        predictors: Sequence[tuple[int, float]],
        count: int,
        profiled: Sequence[int] = (),
        rise: float = 0.0,
    ) -> Maximum:
        """Fit the `count` rows of `tables`. Each predictor is a table's number and a start for its intercept.

        The intervals of the `profiled` estimates end where the log-likelihood has fallen by `rise`.
        """

        def fold(design: int | None, request: bytes) -> bytes:
            return self.fold(partial(_fold_batch, tables, design, request), _merge)

        remote = (count, fold) if self.observations.in_batches else None
        return Maximum(
            **_native.maximise(
                loss, tables(self.frame, self.observations.active), predictors, remote, profiled, rise
            )
        )


def _fold_batch(
    tables: Tables, design: int | None, request: bytes, frame: ModelFrame, rows: Rows | None
) -> bytes:
    own = tables(frame, rows)
    return _native.fold_designs(own, request) if design is None else own[design].fold(request)


def _merge(earlier: bytes, later: bytes) -> bytes:
    return _native.merge([earlier, later])


def constant_table(frame: ModelFrame, rows: Rows | None) -> Table:
    """The design of a threshold or a shape."""
    return _native.Table(ONES, frame.n, (), (), rows)


def check_size(name: str, count: int) -> None:
    """Refuse a model with this many parameters, if that is too many."""
    if count > MAX_PARAMETERS:
        raise LinmodError(
            f"this model has {count:,} coefficients, and {name} takes at most {MAX_PARAMETERS:,}; "
            "merge rare levels, or leave out terms"
        )


def predictor_on(first: int, width: int, size: int, part: int | None = None) -> LinearPredictor:
    """The predictor whose coefficients are `width` of the `size` estimates, from `first` on."""
    return LinearPredictor(np.zeros(width + 1), np.eye(width, size, first), part)


def times(predictor: LinearPredictor, frame: ModelFrame, matrix: Floats) -> Floats:
    """For each of the frame's `rows`, the predictor without its offset under each column of estimates."""
    by_column = predictor.by_column(matrix)
    if predictor.part == SHAPE:
        return np.tile(by_column, (frame.n if frame.rows is None else len(frame.rows), 1))
    return predictor.rows(frame).table().multiply(predictor.centre, by_column)


def predictor_values(predictors: Sequence[LinearPredictor], frame: ModelFrame, coef: Floats) -> Floats:
    """A row for each predictor, and a column for each of the frame's `rows`."""
    eta = np.empty((len(predictors), frame.n if frame.rows is None else len(frame.rows)))
    for own, predictor in zip(eta, predictors, strict=True):
        own[:] = times(predictor, frame, coef[:, None])[:, 0]
        if (
            predictor.part != SHAPE
            and predictor.offset
            and (offset := predictor.rows(frame).offset) is not None
        ):
            own += predictor.offset * take(offset, frame.rows)
    return eta


class Quantity(NamedTuple):
    """Something to predict. It is a `MeanFunction`, but its predictors may end with a shape."""

    predictors: Sequence[LinearPredictor]
    evaluate: Callable[[Floats], tuple[Floats, Floats]] | None = None
    outcomes: tuple[str, ...] = ()
    link: str = "identity"
    """The scale on which its intervals are symmetric: that, "log" or "logit"."""
    means: Callable[[Floats], Floats] | None = None
    """The first of what `evaluate` gives, if that alone is much quicker."""


def _at_shape(evaluate: Any, shape: float, eta: Floats) -> tuple[Floats, Floats]:
    means, slopes = evaluate(np.vstack([eta, np.full(eta.shape[1], shape)]))
    return means, slopes[:, :-1]


class JointEstimator(Record):
    """An estimator whose models are `JointModel`s."""

    @abstractmethod
    def predictors(self, spec: Spec) -> list[LinearPredictor]:
        """Those that `row_losses` takes."""

    @abstractmethod
    def row_losses(self, frame: ModelFrame, eta: Floats) -> Floats:
        """For each of the frame's `rows`, minus its log-likelihood at unit weight, then that's gradient."""

    @abstractmethod
    def model(self, observations: Observations, maximum: Maximum, nobs: int, totals: Floats) -> JointModel:
        """One of its models."""

    @abstractmethod
    def sizes(self, spec: Spec) -> tuple[int, int]:
        """How many estimates and how many `totals` a model has."""

    def write(self, model: JointModel) -> dict[str, Any]:
        found = model.maximum
        return {
            "coef": values.write_vector(found.coef),
            "aliased": found.aliased.nonzero()[0].tolist(),
            **{
                name: values.write_columns(getattr(found, name))
                for name in ("root", "null_space", "divergent")
            },
            "loglik": values.write_number(found.loglik),
            "iterations": found.iterations,
            "converged": found.converged,
            "totals": values.write_vector(model.totals),
        }

    def read(self, record: dict[str, Any], observations: Observations, nobs: int) -> JointModel:
        size, totals = self.sizes(observations.spec)
        maximum = Maximum(
            coef=values.read_vector(record["coef"], size),
            root=values.read_matrix(record["root"], size),
            aliased=read_mask(record["aliased"], size),
            null_space=values.read_columns(record["null_space"], size),
            divergent=values.read_columns(record["divergent"], size),
            loglik=values.read_number(record["loglik"]),
            iterations=values.read_count(record["iterations"]),
            converged=typed(record["converged"], bool),
        )
        require(maximum.null_space.shape[1] == maximum.aliased.sum(), "the rank does not match the sizes")
        found = values.read_vector(record["totals"], totals)
        require((found >= 0).all() and 0 < sum(found.tolist()) < math.inf, "a total is out of range")
        return self.model(observations, maximum, nobs, found)


def _scores(estimator: JointEstimator, coef: Floats, root: Floats, frame: ModelFrame) -> Floats:
    predictors = estimator.predictors(frame.spec)
    slopes = -estimator.row_losses(frame, predictor_values(predictors, frame, coef))[:, 1:]
    if frame.weights is not None:
        slopes *= take(frame.weights, frame.rows)[:, None]
    scores = np.zeros((len(slopes), root.shape[1]))
    for slope, predictor in zip(slopes.T, predictors, strict=True):
        scores += slope[:, None] * times(predictor, frame, root)
    return scores


def _one_predictor(name: str, need: str) -> LinmodError:
    return LinmodError(
        f"{need} needs one fitted value and one residual for each row, and a fit from {name} has a whole "
        "distribution there; plot_terms, marginal_effects and emmeans show what a predictor does"
    )


class _NoPredictor(NamedTuple):
    """Lets `FittedRows` give the frame, response and weights, and nothing that rests on one predictor."""

    nobs: int
    name: str
    need: str
    level: float = 0.0
    blur: float = 0.0

    def centred_fitted(self, table: Table) -> Floats:
        raise _one_predictor(self.name, self.need)

    def spread(self, table: Table) -> Floats:
        raise _one_predictor(self.name, self.need)


class JointModel(Likelihood, JointScores):
    """A maximum of such a likelihood, with the `totals` of the response that its kind keeps."""

    estimator: JointEstimator
    types: tuple[str, ...]
    """What `predict` takes."""

    def __init__(
        self,
        estimator: JointEstimator,
        observations: Observations,
        maximum: Maximum,
        nobs: int,
        totals: Floats,
    ) -> None:
        self.maximum, self.totals, self.converged = maximum, totals, maximum.converged
        p = len(estimator.parameter_names(observations.spec))
        coef, divergent = maximum.coef[:p], maximum.divergent[:p]
        parameters = Parameters(
            nobs=nobs,
            rank=p - maximum.null_space.shape[1],
            coef=coef,
            aliased=maximum.aliased[:p],
            centre=np.zeros(p + 1),
            centred_coef=coef,
            null_space=maximum.null_space[:p],
            divergent=divergent[:, divergent.any(axis=0)] if divergent.size else divergent,
        )
        super().__init__(estimator, observations, parameters)

    # What a kind supplies.

    @abstractmethod
    def quantity(self, type: str, at: Any = None) -> Quantity:
        """One of the `types`, or of the `modes`."""

    @property
    @abstractmethod
    def modes(self) -> tuple[str, ...]:
        """The quantities that are its `mean_functions`."""

    @abstractmethod
    def row_residuals(self, frame: ModelFrame, type: str) -> Floats:
        """Those of the frame's `rows`: one for each, or a column for each outcome."""

    @abstractmethod
    def sampler(self, frame: ModelFrame) -> Callable[[np.random.Generator], Any]:
        """What draws a response for each of the frame's `rows`."""

    @abstractmethod
    def why_separated(self) -> str:
        """What makes some estimates infinite."""

    # What follows.

    @cached_property
    def root(self) -> Floats:
        """The maximum's, without the columns that are zero."""
        return self.maximum.root[:, self.maximum.root.any(axis=0)]

    def eta(self, frame: ModelFrame, predictors: Sequence[LinearPredictor] = ()) -> Floats:
        """These predictors, or else the estimator's, on the frame's `rows`."""
        predictors = predictors or self.estimator.predictors(self.spec)
        if self.maximum.divergent.size:  # only then do the undetermined ones change
            return self.eta_and_unknown(frame, predictors)[0]
        return predictor_values(predictors, frame, self.maximum.coef)

    def eta_and_unknown(
        self, frame: ModelFrame, predictors: Sequence[LinearPredictor]
    ) -> tuple[Floats, Mask | None]:
        """Their values and, if the fit is rank-deficient, which of those it does not determine."""
        found = self.maximum
        eta = predictor_values(predictors, frame, found.coef)
        if not found.null_space.size:
            return eta, None
        unknown = np.array([beyond(times(one, frame, found.null_space)) for one in predictors])
        if found.divergent.size:
            # Where one's limit leaves another undetermined, that one must not be so large as to outweigh it.
            eta[unknown] = 0
        return eta, unknown

    def classical_covariance(self) -> Covariance:
        return Covariance(self.root[: len(self.parameters.coef)])

    def scorer(self) -> Callable[[ModelFrame], Floats]:
        return partial(_scores, self.estimator, self.maximum.coef, self.root)

    @property
    def deviance(self) -> float:
        return -2 * self.maximum.loglik

    @property
    def sample_size(self) -> float:
        """What BIC takes the logarithm of."""
        return self.nobs

    def measure(self) -> dict[str, Any]:
        return {
            **statistics.criteria(self.maximum.loglik, self.n_parameters, self.sample_size),
            "deviance": self.deviance,
            "df_residual": self.df_residual,
            "nobs": self.nobs,
            "converged": self.converged,
        }

    def mean_functions(self) -> dict[str, MeanFunction]:
        found, p = {}, len(self.parameters.coef)
        for mode in self.modes:
            predictors, evaluate, outcomes = self.quantity(mode)[:3]
            if predictors[-1].part == SHAPE:
                predictors, evaluate = predictors[:-1], partial(_at_shape, evaluate, self.maximum.coef[-1])
            own = [one._replace(loadings=np.asarray(one.loadings)[:, :p]) for one in predictors]
            found[mode] = MeanFunction(own, evaluate, outcomes)
        return found

    def rows(self, need: str = "this") -> FittedRows:
        predictor = _NoPredictor(self.nobs, self.estimator.name, need)
        return FittedRows(self.observations.frame(need), self.observations.active, predictor, False)

    def predict_rows(self, frame: ModelFrame, with_errors: bool = False) -> Predictions:
        raise _one_predictor(self.estimator.name, "this")

    def _aliasing(self) -> str:
        null_space, causes = self.maximum.null_space, dict[str, None]()
        for predictor in self.estimator.predictors(self.spec):
            if predictor.part != SHAPE:
                own = predictor.by_column(null_space)
                causes[problems.dependencies(predictor.design(self.spec), own[:, own.any(axis=0)])] = None
        return problems.not_defined(null_space.shape[1], "; ".join(filter(None, causes)))

    def problems(self) -> list[Problem]:
        found, parameters = [], self.parameters
        if parameters.divergent.size:
            names = listing((self.names[j] for j in np.flatnonzero(parameters.separated)), 10)
            message = f"separation: {self.why_separated()}, so there is no finite estimate of {names}"
            advice = (
                "The values shown only stand for infinite ones, and their standard errors and tests are NaN. "
                "The likelihood and the other estimates remain valid."
            )
            found.append(Problem(SeparationWarning, message, advice, noted=True))
        if not self.converged:
            message = (
                f"the fit did not converge in {self.maximum.iterations} iterations, so its estimates are not "
                "reliable"
            )
            advice = "The data may not determine every coefficient; try fewer terms."
            found.append(Problem(ConvergenceWarning, message, advice, noted=True))
        if parameters.null_space.size:
            found.append(Problem(RankWarning, self._aliasing()))
        return found


def outcome_probabilities(losses: Floats) -> tuple[Floats, Floats]:
    """What `Quantity.evaluate` gives, from each outcome's `row_losses`."""
    with np.errstate(invalid="ignore"):
        probabilities = np.exp(-losses[:, :, 0])
        slopes = losses[:, :, 1:].transpose(0, 2, 1) * -probabilities[:, None]
    return probabilities, np.where(probabilities[:, None] == 0, 0.0, slopes)


def logit(share: float) -> float:
    """The log odds."""
    return math.log(share / (1 - share))
