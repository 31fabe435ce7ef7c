"""A fitted linear model of several responses: one factor of the design, and a few numbers for each."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from linmod.data.memory import check_memory
from linmod.data.text import listing
from linmod.design import ModelFrame, Spec
from linmod.design.observations import InMemory, Observations, take
from linmod.errors import LinmodWarning, warn
from linmod.estimators.linear.estimator import LinearEstimator
from linmod.estimators.linear.model import LinearModel, Norms
from linmod.estimators.linear.responses.covariance import joint_matrix
from linmod.estimators.linear.summary import MAX_DF_LISTED, LmSummary, summarise
from linmod.formula.nodes import Call, Name, Node
from linmod.model import problems, statistics
from linmod.model.abilities import one_response_only
from linmod.model.covariance import Covariance
from linmod.model.parameters import outside
from linmod.model.protocol import OWN, CoefficientTests, Estimator, Nearby, Request
from linmod.model.responses import ResidualProducts, SeveralResponses

if TYPE_CHECKING:
    from typing_extensions import Self

    from linmod._native import Floats, Rows

LINEAR = LinearEstimator()
# How many residuals are held at once while their products are summed.
_CHUNK = 1 << 21


@dataclass(eq=False)
class Solutions:
    """What differs between the responses' `Solution`s and `Norms`. The last axis runs over the responses."""

    level: Floats
    coef: Floats
    centred_coef: Floats
    effects: Floats
    """The response's column of the triangular factor, above the diagonal."""
    residual_norm: Floats
    explained_norm: Floats

    @classmethod
    def of(cls, members: Sequence[LinearModel]) -> Solutions:
        """Those of models that were made one by one."""
        return cls(*(np.array(values).T for values in zip(*map(cls._values, members), strict=True)))

    @staticmethod
    def _values(member: LinearModel) -> tuple[Any, ...]:
        own = member.parameters
        return own.level, own.coef, own.centred_coef, own.centred_r[:-1, -1], *member.norms[:2]

    def put(self, response: int, member: LinearModel) -> None:
        """Take one response's numbers from its own model."""
        for array, value in zip(vars(self).values(), self._values(member), strict=True):
            array[..., response] = value

    def residuals(self, centre: Floats, frame: ModelFrame, rows: Rows | None) -> Floats:
        """A row for each of `rows`."""
        values = np.array([take(column, rows) for column in frame.responses], dtype=np.float64).T
        if frame.offset is not None:
            values -= take(frame.offset, rows)[:, None]
        values -= self.level
        values -= frame.table(rows).multiply(centre, self.centred_coef)
        return values

    def scaled_products(self, centre: Floats, frame: ModelFrame, rows: Rows | None) -> Floats:
        """These rows' share of the residuals' correlations."""
        rows, count = np.arange(frame.n) if rows is None else rows, len(self.level)
        total, step = np.zeros((count, count)), max(_CHUNK // count, 256)
        for start in range(0, len(rows), step):
            part = rows[start : start + step]
            values = self.residuals(centre, frame, None if len(part) == frame.n else part)
            values /= np.where(self.residual_norm > 0, self.residual_norm, np.inf)
            if frame.weights is not None:
                values *= np.sqrt(frame.weights[part])[:, None]
            total += values.T @ values
        return total


def _response_node(spec: Spec, response: int) -> Node:
    node, names = spec.parsed.response, spec.responses
    written = isinstance(node, Call) and node.function == "cbind" and len(node.arguments) == len(names)
    return node.arguments[response][1] if written and isinstance(node, Call) else Name(names[response])


def response_spec(spec: Spec, response: int) -> Spec:
    """The design of one response, whose formula has that response alone where it can."""
    return spec.with_responses((), response, _response_node(spec, response))


def response_frame(frame: ModelFrame, spec: Spec) -> ModelFrame:
    """The rows of the one response that `spec` is for."""
    own = frame.with_spec(spec)
    own.responses = ()
    return own


def response_rows(observations: Observations, response: int, frame: ModelFrame | None = None) -> Observations:
    """The same wherever the rows are. A `frame` stands for rows in memory that were just found unedited."""
    spec = response_spec(observations.spec, response)
    if frame is not None:
        own = response_frame(frame, spec)
        own.borrowed = None
        return InMemory(own)
    if isinstance(observations, InMemory):
        return observations.viewed(lambda whole: response_frame(whole, spec))
    if observations.in_batches:
        return observations.with_spec(spec)
    return Observations(spec, observations.n_missing, observations.why_absent)


class ResponsesModel(SeveralResponses):
    """Least squares of several responses."""

    covariances: Sequence[Covariance | None] | None = None
    """What `with_vcov` chose for each response."""
    saved_residuals: Sequence[dict[str, Any] | None] | None = None
    saved_vcov: Floats | None = None
    """Of a loaded fit, that of all the coefficients under its `covariances`."""
    correlation: Floats | None = None

    def __init__(
        self, estimator: Estimator, observations: Observations, first: LinearModel, solutions: Solutions
    ) -> None:
        super().__init__(estimator, observations, first.parameters)
        self.solutions, self.log_weights = solutions, first.norms.log_weights

    @property
    def call(self) -> str:
        return LINEAR.name + super().call.removeprefix(self.estimator.name)

    # Each response's own model.

    def member(
        self, response: int, rows: Observations | None = None, near: LinearModel | None = None
    ) -> LinearModel:
        design, own = self.parameters, self.solutions
        norms = Norms(
            own.residual_norm[response].item(), own.explained_norm[response].item(), self.log_weights
        )
        r = design.centred_r.copy()
        r[:-1, -1], r[-1, -1] = own.effects[:, response], norms.residual_norm
        solution = replace(
            design,
            coef=own.coef[:, response].copy(),
            centred_coef=own.centred_coef[:, response].copy(),
            centre=np.concatenate([design.centre[:-1], own.level[response : response + 1]]),
            centred_r=r,
        )
        model = LinearModel(LINEAR, rows or response_rows(self.observations, response), solution, norms)
        model.remark = self.remark
        if self.covariances is not None:
            model.chosen, model.request = self.covariances[response], self.request
        if self.saved_residuals is not None:
            model.saved_residuals = self.saved_residuals[response]
        if known := self.known_nearby:
            near = near or known.model.member(response)
            known = Nearby(known.origins, near, near.chosen)
        model.known_nearby = known
        return model

    def members(self) -> Iterator[LinearModel]:
        """Every response's model, for use at once: the data is checked for edits only here."""
        frame = self.observations.frame("this") if self.observations.in_memory else None
        each = self.known_nearby.model.members() if self.known_nearby else [None] * len(self.spec.responses)
        return (
            self.member(j, response_rows(self.observations, j, frame), near) for j, near in enumerate(each)
        )

    def residual_matrix(self, frame: ModelFrame, weighted: bool) -> Floats:
        """The residuals of the frame's `rows`; if `weighted`, times the weights' roots."""
        design, weights = self.parameters, take(frame.weights, frame.rows)
        values = self.solutions.residuals(design.centre, frame, frame.rows)
        if weights is None and self.solutions.residual_norm.all():
            return values
        counted = np.ones(len(values), dtype=bool) if weights is None else weights > 0
        if (perfect := self.solutions.residual_norm == 0).any():
            values[np.ix_(counted, perfect)] = 0.0
        if design.null_space.size and not counted.all():
            values[outside(frame.table(), design.null_space)] = np.nan
        if weights is None or not weighted:
            return values
        return np.where(counted[:, None], values * np.sqrt(weights)[:, None], 0.0)

    def summaries(self) -> list[LmSummary]:
        """Each response's. Where they are short and alike in their notes, all are found at once."""
        few = self.nobs * len(self.spec.responses) < _CHUNK and self.df_residual > MAX_DF_LISTED
        is_plain = self.chosen is None and self.solutions.residual_norm.all()
        if not (few and is_plain and self.observations.in_memory):
            return [member.summary(member.covariance()) for member in self.members()]
        frame, summaries = self.observations.frame("summary"), []
        shared = self.summary_fields(Covariance(self.parameters.centred_root))
        shared["weighted"] = frame.weights is not None and bool(np.ptp(take(frame.weights, frame.rows)))
        found = self.norms.measure(self.nobs, self.rank, self.spec.intercept)
        for j, residuals in enumerate(self.residual_matrix(frame, True).T):
            fields, own = (
                {name: value[j] if isinstance(value, np.ndarray) else value for name, value in each.items()}
                for each in (shared, found)
            )
            alone = _response_node(self.spec, j).label
            fields["call"] = shared["call"].replace(f"= {self.spec.response}", f"= {alone}", 1)
            fields["notes"], fields["residuals"] = shared["notes"].copy(), statistics.quartiles(residuals)
            summaries.append(summarise(fields, own, self.df_residual))
        return summaries

    def _tests(self, covariance: Covariance) -> CoefficientTests:
        return self.tests()

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise one_response_only(self, "this")

    # Whatever asks for these would otherwise get the first response's.
    classical_covariance = predict_rows = rows = mean_functions = _refuse

    def under(self, request: Request) -> Self:
        if not isinstance(request.type, str | None):
            raise one_response_only(self, "a covariance matrix")
        if not request.is_classical:
            self.nearby()  # for all the members at once
        return self._with([member.under(request) for member in self.members()])

    def without_covariance(self) -> Self:
        return self._with([member.without_covariance() for member in self.members()])

    def _as_chosen(self, near: Self) -> Self:
        found: list[Any] = [member.nearby_as_chosen() for _, member in self.each_fit()]
        return near._with([one.model for one in found])

    def _with(self, members: Sequence[LinearModel]) -> Self:
        other = copy.copy(self)
        other.chosen, other.request = members[0].chosen, members[0].request
        other.saved_vcov = None
        other.covariances = None if other.chosen is None else [member.chosen for member in members]
        return other

    # All the responses at once. Arrays of tests and statistics have a row for each.

    def measure(self) -> dict[str, Any]:
        return {"nobs": self.nobs}

    @property
    def norms(self) -> Norms:
        return Norms(self.solutions.residual_norm, self.solutions.explained_norm, self.log_weights)

    def measure_each(self) -> dict[str, Any]:
        """The columns of `glance`."""
        if self.chosen is not None:
            each = [member.statistics for member in self.members()]
            return {name: np.array([own[name] for own in each]) for name in each[0]}
        found = self.norms.measure(self.nobs, self.rank, self.spec.intercept)
        return {name: np.full(len(self.spec.responses), values) for name, values in found.items()}

    @property
    def shown(self) -> Floats:
        """The coefficients as users see them, with a column for each response."""
        return self.parameters.masked(self.solutions.coef.copy(), errors=False)

    def is_classical(self, request: Request) -> bool:
        """Whether `request` comes to the classical covariance."""
        return request.is_classical or (request.is_default and self.chosen is None)

    @np.errstate(all="ignore")
    def tests(
        self, request: Request = OWN, level: float | None = None, method: str | None = None
    ) -> CoefficientTests:
        if self.is_classical(request):
            errors = np.outer(self.parameters.unit_se, self.norms.sigma(self.df_residual))
            tests = CoefficientTests(
                self.shown.T, self.parameters.masked(errors, errors=True).T, self.df_residual
            )
        else:
            each = [
                member.tests() for member in (self if request.is_default else self.under(request)).members()
            ]
            df = np.array([np.broadcast_to(own.df, len(self.names)) for own in each], dtype=float)
            errors = np.array([own.std_error for own in each])
            tests = CoefficientTests(self.shown.T, errors, df, None, each[0].df_vary)
        return tests if level is None else tests._replace(bounds=tests.wald_bounds(level))

    @np.errstate(all="ignore")
    def joint_vcov(self, request: Request) -> Floats:
        """The covariance of all the coefficients, response by response."""
        p, count = self.solutions.coef.shape
        check_memory(p * count, p * count, "this covariance matrix", "fit[name].vcov() is one response's")
        if self.is_classical(request) or (request.is_default and self.request.is_classical):
            root = self.parameters.directions(self.parameters.centred_root)
            errors = self.tests(request).std_error.ravel()
            unit = root / self.parameters.unit_se[:, None]
            return np.kron(self.residual_products().correlation, unit @ unit.T) * errors * errors[:, None]
        model = self if request.is_default else self.under(request)
        own = [member.vcov(member.covariance()) for member in model.members()]
        lacking = np.isnan([block.diagonal() for block in own]).ravel()
        if model.saved_vcov is not None:
            matrix = model.saved_vcov.copy()
        elif self.observations.in_memory and not lacking.all():
            matrix = joint_matrix(list(model.members()), model.request)
        else:
            matrix = np.full((p * count, p * count), np.nan)
            if not lacking.all():
                warn(
                    "a robust covariance between two responses needs the data's rows, but "
                    f"{self.observations.why_absent}; those entries are NaN"
                )
        for j, block in enumerate(own):
            matrix[j * p : (j + 1) * p, j * p : (j + 1) * p] = block
        matrix[lacking] = matrix[:, lacking] = np.nan
        return matrix

    @property
    def effects(self) -> Floats:
        effects = self.solutions.effects.copy()
        effects[:1] += self.parameters.centred_r[0, 0] * self.solutions.level
        return effects

    def combinations(self, functions: Floats) -> Floats:
        constant = functions[:, :1]  # the centres are zero unless that column is the intercept
        centred = functions - constant * self.parameters.centre[:-1]
        return centred @ self.solutions.centred_coef + constant * self.solutions.level

    def residual_products(self) -> ResidualProducts:
        if self.correlation is None:
            count = len(self.spec.responses)
            check_memory(count, count, "the responses' covariance", "fit fewer responses at a time")
            if not self.parameters.is_known:
                return ResidualProducts(self.solutions.residual_norm, np.full((count, count), np.nan))
            task = partial(self.solutions.scaled_products, self.parameters.centre)
            self.correlation = self.observations.fold(task, add)
        return ResidualProducts(self.solutions.residual_norm, self.correlation)

    def problems(self) -> list[problems.Problem]:
        null_space, exhausted = self.parameters.null_space, not self.df_residual
        found = problems.degenerate(self.spec, null_space, self.nobs, exhausted, False)
        if not exhausted and (perfect := self.solutions.residual_norm == 0).any():
            names = listing(np.array(self.spec.responses)[perfect].tolist())
            message = f"the fit of {names} is perfect, so the residuals are 0 and the tests are NaN"
            found.append(problems.Problem(LinmodWarning, message))
        return found
