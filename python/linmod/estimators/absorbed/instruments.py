"""Two-stage least squares, and the tests of its instruments.

The sweep's columns are the exogenous ones, the instruments, the instrumented ones and the response, in that
order. So the first rows of its factor are every column's coordinates on the instruments, and all else follows
from those.
"""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from linmod.data.text import listing
from linmod.design import ModelFrame, Spec, Term
from linmod.design.observations import Observations
from linmod.errors import LinmodError, LinmodWarning
from linmod.estimators.absorbed.factors import Kept
from linmod.estimators.absorbed.linear import LeastSquaresModel, sweep_out
from linmod.estimators.absorbed.regression import Auxiliary, Design
from linmod.estimators.absorbed.summary import AbsorbedSummary
from linmod.estimators.absorbed.sweep import with_terms
from linmod.model import problems, statistics
from linmod.model.abilities import Instruments
from linmod.model.covariance import Covariance, lengths
from linmod.model.protocol import OWN, CoefficientTests, Estimator, Request
from linmod.report.first_stage import FirstStage

if TYPE_CHECKING:
    from typing_extensions import Self

    from linmod._native import Floats, Rows

# Staiger and Stock's (1997) rule for the first stage's F.
WEAK = 10
# What asked for a covariance that a summary is given, so that the first stage can be put under the same.
_REQUESTS: weakref.WeakKeyDictionary[Covariance, Request] = weakref.WeakKeyDictionary()


def _terms(spec: Spec) -> list[list[Term]]:
    """The exogenous terms, the instruments, and the terms that are instrumented."""
    inside = [term for term in spec.terms if frozenset(term.variables) in spec.parsed.endogenous]
    exogenous = [term for term in spec.terms if term not in inside]
    known = {frozenset(term.variables) for term in exogenous}
    return [
        exogenous,
        [term for term in spec.parts[-1].terms if frozenset(term.variables) not in known],
        inside,
    ]


def _taken_as_exogenous(spec: Spec) -> list[problems.Problem]:
    """The problem of a term such as `I(price^2)` or `price:g` before the bar, where `price` is
    instrumented.
    """
    exogenous, _, inside = _terms(spec)

    def columns(term: Term) -> set[str]:
        return {column for label in term.variables for column in spec.variables[label].columns}

    for term, other in itertools.product(exogenous, inside):
        if columns(other) and columns(other) <= columns(term):
            message = f"{term.label} is taken as exogenous, though {other.label} is instrumented"
            advice = "If it depends on that, it needs instruments too; move it after the last bar."
            return [problems.Problem(LinmodWarning, message, advice, noted=True)]
    return []


def fit_instrumented(
    estimator: Estimator, observations: Observations, frame: ModelFrame, kept: Kept
) -> Instrumented:
    """Two-stage least squares on the rows that are `kept`, once they are pruned."""
    spec, (exogenous, excluded, inside) = observations.spec, _terms(observations.spec)
    terms = [*exogenous, *excluded, *inside]
    ranks, sweep = sweep_out(frame, kept, with_terms(spec, terms, spec.parsed.has_constant))
    numbers, r = np.array(sweep.spec.assign[sweep.first :], dtype=np.int64), sweep.r
    wanted = [0] * spec.intercept + [terms.index(term) + 1 for term in spec.terms]
    own = np.concatenate([np.flatnonzero(numbers == number) for number in wanted])
    start, end = numbers.searchsorted([len(exogenous) + 1, len(exogenous) + len(excluded) + 1]).tolist()
    useful, mix = np.flatnonzero(r.diagonal()[:end]), np.eye(len(r))[:, own]
    instrumented = np.flatnonzero(own >= end)
    mix[:, instrumented] = sweep.axes(useful) @ r[np.ix_(useful, own[instrumented])]

    # A column that depends on the others is aliased, as in any fit. One that the instruments leave so is not
    # identified.
    plain = sweep.solve(r[:, own], r[:, -1], len(kept))
    ordered = sweep.solve(r[:, np.sort(own)], r[:, -1], len(kept))
    needed = np.sort(own)[~ordered.aliased & (np.sort(own) >= end)]
    names, count = [sweep.spec.names[sweep.first + j] for j in needed], int(np.count_nonzero(useful >= start))
    if count < len(needed):
        lost = ""
        if idle := end - start - count:
            lost = f"; {idle} more {'adds' if idle == 1 else 'add'} nothing to the other columns and effects"
        raise LinmodError(
            f"too few instruments: {count} for {len(needed)} instrumented column{'s' * (len(needed) > 1)} "
            f"({listing(names)}){lost}"
        )
    # The cosines of the angles between the instruments and the instrumented columns, both given the
    # exogenous.
    if (
        len(needed)
        and np.linalg.svd(np.linalg.qr(r[start:, needed])[0][: end - start], compute_uv=False)[-1] < 1e-9
    ):
        raise LinmodError(
            f"the instruments do not identify {listing(names)}: they are unrelated to "
            + ("it" if len(needed) == 1 else "some combination of those")
        )
    coordinates = r[:, own]
    coordinates[end:] = 0
    # So that rounding does not hide the same dependence among the projections.
    for tie, columns in itertools.product(plain.null_space.T, (mix, coordinates)):
        last = np.flatnonzero(tie)[-1]
        columns[:, last] = -columns[:, :last] @ tie[:last] / tie[last]
    model = Instrumented.of(estimator, observations, frame, Design(kept, ranks, sweep, mix, coordinates), own)
    model.exogenous, model.excluded, model.endogenous = (
        useful[useful < start],
        useful[useful >= start],
        needed,
    )
    model.residual = np.eye(len(r))[-1] - np.eye(len(r))[:, own] @ model.parameters.centred_coef
    model.first_stages = model.regress_on_instruments(OWN)
    return model


class Instrumented(LeastSquaresModel, Instruments):
    """Its factor and its scores are those of the columns' projections on the instruments."""

    compares_by_wald = True
    # Which of the sweep's columns are of each sort, those that depend on others aside.
    exogenous: Any
    excluded: Any
    endogenous: Any
    residual: Floats
    """The combination of them all that is the residual."""
    first_stages: FirstStage
    """Under the fit's own covariance, without the tests that follow."""

    def _auxiliary(self, columns: Floats, response: Floats, kind: type[Auxiliary] = Auxiliary) -> Auxiliary:
        design = self.design._replace(mix=columns, coordinates=None)
        return kind(self.estimator, self.observations, design, response, self.absorbed_rank)

    def _name(self, column: int) -> str:
        return self.design.sweep.spec.names[self.design.sweep.first + column]

    @np.errstate(all="ignore")
    def regress_on_instruments(self, request: Request) -> FirstStage:
        """Each instrumented column's regression, and the F test of the instruments in it."""
        r, identity = self.design.sweep.r, np.eye(len(self.design.sweep.r))
        columns, count = identity[:, [*self.exogenous, *self.excluded]], len(self.excluded)
        rows, coefficients, label = {}, {}, "classical"
        for column in self.endogenous.tolist():
            stage = self._auxiliary(columns, identity[column])
            covariance = stage.covariance(_for_auxiliary(request))
            # Sanderson and Windmeijer's (2016) F is of what the other instrumented columns' projections
            # leave.
            others = self.endogenous[self.endogenous != column]
            units = lengths(r[np.ix_(self.excluded, others)].T)
            shares = np.linalg.lstsq(
                r[np.ix_(self.excluded, others)] / units, r[self.excluded, column], rcond=None
            )[0]
            rest = (
                self._auxiliary(columns, identity[column] - identity[:, others] @ (shares / units))
                if len(others)
                else stage
            )
            test = _test_of_last(stage, covariance, count)
            alone = (
                _test_of_last(rest, rest.covariance(_for_auxiliary(request)), count) if len(others) else test
            )
            explained, whole = lengths(r[self.excluded, column]), lengths(r[self.excluded[0] :, column])
            rows[self._name(column)] = (
                *test,
                float(explained / whole) ** 2,
                alone[0] * count / (count - len(others)),
            )
            df = covariance.coefficient_df(stage.parameters)
            tests = CoefficientTests(stage.parameters.shown, stage.std_error(covariance), df).columns()
            coefficients[self._name(column)] = np.array(list(tests.values())).T[-count:]
            label = covariance.label
        return FirstStage(label, rows, [*map(self._name, self.excluded)], coefficients, {})

    def _with_tests(self, stages: FirstStage, request: Request) -> FirstStage:
        """Wu and Hausman's test that instruments are needed, and Sargan's that they agree."""
        sweep, request = self.design.sweep, _for_auxiliary(request)
        r, identity = sweep.r, np.eye(len(sweep.r))
        controls = sweep.axes(self.endogenous[r.diagonal()[self.endogenous] != 0])
        both = self._auxiliary(
            np.hstack([identity[:, [*self.exogenous, *self.endogenous]], controls]), identity[-1]
        )
        tests = {"Wu-Hausman": _test_of_last(both, both.classical_covariance(), controls.shape[1])}
        if not request.is_default:
            tests["Wu-Hausman (robust)"] = _test_of_last(both, both.covariance(request), controls.shape[1])
        if spare := len(self.excluded) - len(self.endogenous):
            # The instruments' directions that the projections do not use, along which the residuals should be
            # zero.
            axes = np.linalg.qr(r[np.ix_(self.excluded, self.endogenous)], mode="complete")[0][:, -spare:]
            unused = sweep.axes(self.excluded) @ axes
            gaps = axes.T @ (r @ self.residual)[self.excluded] / (self.norms.residual or math.nan)
            # With n in place of what the effects leave of it, a panel of two periods would double this.
            tests["Sargan"] = _chi_squared((self.nobs - self.absorbed_rank) * float(gaps @ gaps), spare)
            if not request.is_default:
                scores = self._auxiliary(unused, self.residual, _ScoreTest)
                scores.residual = self.residual
                covariance = scores.covariance(
                    request._replace(type=_FOR_SCORES.get(request.type, request.type))
                )
                tests["Hansen's J"] = _chi_squared(
                    covariance.joint_test(scores.parameters.coef, covariance.basis).chi_squared, spare
                )
        return stages.with_tests(tests)

    @cached_property
    def first_stage(self) -> FirstStage:  # type: ignore[override]
        return self._with_tests(self.first_stages, self.request)

    def covariance(self, request: Request = OWN) -> Covariance:
        found = super().covariance(request)
        if not request.is_default:
            _REQUESTS[found] = request
        return found

    def under(self, request: Request) -> Self:
        other = super().under(request)
        if self.observations.in_memory:
            _REQUESTS.pop(other.covariance(), None)
            vars(other).pop("first_stage", None)
            other.first_stages = other.regress_on_instruments(other.request)
            for problem in other.weakness() if not self.weakness() else ():
                problem.warn()
        return other

    def weakness(self, stages: FirstStage | None = None) -> list[problems.Problem]:
        """The problem of weak instruments, if there is one."""
        least = {name: min(row[0], row[-1]) for name, row in (stages or self.first_stages).stages.items()}
        if not (weak := [f"{name} (F = {value:.3g})" for name, value in least.items() if value < WEAK]):
            return []
        message = f"the instruments are weak for {', '.join(weak[:5])}: the first stage's F is under {WEAK}"
        advice = (
            "The estimates are biased towards least squares, and their tests and intervals are not reliable."
        )
        return [problems.Problem(LinmodWarning, message, advice, noted=True)]

    def problems(self) -> list[problems.Problem]:
        return super().problems() + _taken_as_exogenous(self.spec) + self.weakness()

    def criteria(self) -> dict[str, Any]:
        found = {
            "first_stage_f": min((row[0] for row in self.first_stages.stages.values()), default=math.nan)
        }
        for name, row in (("wu_hausman", "Wu-Hausman"), ("sargan", "Sargan")):
            statistic, _, _, p_value = self.first_stage.others.get(row, [math.nan] * 4)
            found |= {name: statistic, f"{name}_p_value": p_value}
        return found

    def table_rows(self) -> dict[str, float | int | bool | str]:
        stages = self.first_stages.stages
        return super().table_rows() | {
            f"First-stage F: {name}": float(row[0]) for name, row in stages.items()
        }

    def summary(self, covariance: Covariance) -> AbsorbedSummary:
        summary, request = super().summary(covariance), _REQUESTS.get(covariance)
        if request is None or not self.observations.in_memory:
            summary.first_stage = self.first_stage
        else:
            summary.first_stage = self._with_tests(self.regress_on_instruments(request), request)
            summary.notes += [
                f"Warning: {one.text}" for one in self.weakness(summary.first_stage) if not self.weakness()
            ]
        return summary


class _ScoreTest(Auxiliary):
    """It takes the residuals as they are, and allows only for how much the absorbed effects shrink them."""

    def counted_parameters(self, clusters: Sequence[Rows]) -> int:
        return max(super().counted_parameters(clusters) - self.rank, min(len(clusters), 1))


_FOR_SCORES: dict[Any, str] = dict.fromkeys([None, "classical", "HC0", "HC2", "HC3", "CR2"], "HC1")


def _for_auxiliary(request: Request) -> Request:
    """The bootstrap is replaced by the sandwich that it tends to. The user's matrix says nothing of other
    fits.
    """
    if not isinstance(request.type, str | None) or request.is_classical:
        return OWN
    return Request("HC1", request.cluster, request.df) if request.type == "bootstrap" else request


def _test_of_last(model: Auxiliary, covariance: Covariance, count: int) -> tuple[float, float, float, float]:
    """F, its two degrees of freedom and its p-value, for the last `count` columns."""
    solution = model.parameters
    r = solution.centred_r[
        np.flatnonzero(~solution.aliased & (np.arange(len(solution.coef)) >= len(solution.coef) - count))
    ]
    if len(r) and model.scale == 0 and r[:, -1].any():
        return math.inf, len(r), covariance.df, 0.0
    test = covariance.joint_test(r[:, -1], r[:, :-1] @ covariance.basis)
    statistic = test.chi_squared * test.f_scale / len(r) if len(r) else math.nan
    return statistic, len(r), test.df_error, float(statistics.f_test(statistic, len(r), test.df_error))


def _chi_squared(statistic: float, df: int) -> tuple[float, float, float, float]:
    from scipy.special import chdtrc

    return statistic, df, math.nan, float(chdtrc(df, statistic))
