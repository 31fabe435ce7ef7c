"""Fitting the zero-inflated and hurdle models."""

from __future__ import annotations

import math
import re
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from linmod import families
from linmod import formula as formulas
from linmod.design import ModelFrame, Spec
from linmod.design.observations import Observations, take
from linmod.errors import LinmodError, check_option, check_range, described
from linmod.estimators.counts import distributions
from linmod.estimators.counts.model import CountModel
from linmod.estimators.joint import (
    SHAPE,
    Fitting,
    JointEstimator,
    Maximum,
    check_size,
    constant_table,
    logit,
    predictor_on,
)
from linmod.families import Family
from linmod.formula import Formula
from linmod.model.mean import LinearPredictor

if TYPE_CHECKING:
    from linmod._native import Floats, Rows, Table

_FAMILIES = {
    "poisson": families.Poisson(),
    **dict.fromkeys(["negative_binomial", "negbin"], families.NegativeBinomial()),
}
_QUOTED_OR_MARK = re.compile(r"""`[^`]*`|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[()|]""")


def split_parts(formula: str, zero: str) -> tuple[str, str]:
    """The two parts' formulas, where the first may hold both with a bar between them."""
    depth = 0
    for mark in _QUOTED_OR_MARK.finditer(formula) if isinstance(formula, str) and "|" in formula else ():
        depth += {"(": 1, ")": -1}.get(mark[0], 0)
        if mark[0] == "|" and not depth:
            if zero != "~ 1":
                raise LinmodError("the zero part is given twice: after the formula's bar, and by zero=")
            return formula[: mark.start()], f"~ {formula[mark.end() :].strip()}"
    return formula, zero


class _Totals(NamedTuple):
    """Sums over the rows, weighted from `weight` on."""

    rows: int
    positives: int
    weight: float
    zeros: float
    counts: float
    log_factorials: float
    zero_offsets: float
    largest: float
    log_exposure: float
    """The logarithm of the sum of the exponentials of the positive counts' offsets."""

    @classmethod
    def of(cls, frame: ModelFrame, rows: Rows | None) -> _Totals:
        with np.errstate(all="ignore"):  # as a decorator, it could not be sent to a Dask worker
            return cls._of(frame, rows)

    @classmethod
    def _of(cls, frame: ModelFrame, rows: Rows | None) -> _Totals:
        y, weights = take(frame.y, rows), take(frame.weights, rows)
        largest = float(y.max())
        if not (y.min() >= 0 and largest < 2**53 and np.array_equal(whole := y.astype(np.int64), y)):
            row = take(np.arange(frame.n), rows)[((y < 0) | (y >= 2**53) | (y != np.floor(y))).argmax()]
            raise LinmodError(
                f"the response {frame.spec.response} must be counts, whole numbers from 0 up, and is not in "
                f"{frame.row_name(int(row))}; for amounts with zeros, use glm with families.Tweedie"
            )
        if largest < 4096:
            each = np.bincount(whole, weights)
            counts, each = (seen := each.nonzero()[0]), each[seen]
        else:
            counts, codes = np.unique(whole, return_inverse=True)
            each = np.bincount(codes, weights)
        weight, zeros, offsets = (
            float(each.sum()),
            0.0 if counts[0] else float(each[0]),
            frame.part_offsets[0],
        )
        exposure = math.log(each[counts > 0].sum()) if largest else -math.inf
        if frame.offset is not None and largest:
            logs = (take(frame.offset, rows) + (0 if weights is None else np.log(weights)))[y > 0]
            exposure = logs.max() + math.log(np.exp(logs - logs.max()).sum())
        return cls(
            len(y),
            int(np.count_nonzero(whole)),
            weight,
            zeros,
            float((each * counts.astype(np.float64)).sum()),
            float((each * np.array([math.lgamma(count + 1) for count in counts.tolist()])).sum()),
            0.0 if offsets is None else weight * float(np.average(take(offsets, rows), weights=weights)),
            largest,
            exposure,
        )

    def merge(self, later: _Totals) -> _Totals:
        sums: list[Any] = [a + b for a, b in zip(self[:-2], later[:-2], strict=True)]
        return _Totals._make([*sums, max(self.largest, later.largest), np.logaddexp(self[-1], later[-1])])

    @property
    def log_mean(self) -> float:
        """That of the positive counts, at no offset."""
        return math.log(self.counts) - self.log_exposure

    def log_odds(self, share: float) -> float:
        """The zero part's intercept for about this probability."""
        return logit(min(max(share, 0.01), 0.99)) - self.zero_offsets / self.weight


def _both_parts(frame: ModelFrame, rows: Rows | None) -> list[Table]:
    return [frame.table(rows), frame.part(0).table(rows), constant_table(frame, rows)]


def _positive_counts(frame: ModelFrame, rows: Rows | None) -> list[Table]:
    positive = take(frame.y, rows) > 0
    rows = positive.nonzero()[0] if rows is None else rows[positive]
    return [frame.table(rows), constant_table(frame, rows)]


def _crossings(frame: ModelFrame, rows: Rows | None) -> list[Table]:
    return [frame.part(0).table(rows, np.asarray(frame.y) > 0)]


class CountEstimator(JointEstimator):
    """How counts with a zero part are to be fitted."""

    options, residual_type = ("family", "zero"), "pearson"
    is_hurdle: ClassVar[bool]

    def __init__(self, family: Any = "poisson", zero: str = "~ 1") -> None:
        if isinstance(family, Family) and family not in _FAMILIES.values():
            raise LinmodError(
                f"{self.name} takes the Poisson or negative binomial family, with no link or theta given"
            )
        name = family.name if isinstance(family, Family) else family
        check_option("family", name, _FAMILIES)
        if not isinstance(zero, str):
            raise LinmodError(f"zero={described(zero)} is not valid; give a one-sided formula, such as '~ x'")
        self.family, self.zero = _FAMILIES[name], zero if "~" in zero else f"~ {zero}"
        self.dispersed = self.family.estimates_theta

    def changed(self, **options: Any) -> CountEstimator:
        other = type(self)(options.get("family", self.family), options.get("zero", self.zero))
        if "zero" in options and formulas.parse(other.zero).has_dot:
            other.zero = formulas.update(self.zero, other.zero).as_typed.strip()
        return other

    @property
    def arguments(self) -> list[str]:
        return [f"family = {self.family.name!r}", f"zero = {formulas.parse(self.zero).text}"]

    @property
    def kind(self) -> str:
        return f"{self.name} {self.family.name}"

    def settings(self) -> dict[str, Any]:
        return {"family": self.family.name, "zero": self.zero}

    def prepared(self, formula: Formula) -> Formula:
        return formula.with_parts([self.zero])

    def parameter_names(self, spec: Spec) -> tuple[str, ...]:
        return (*[f"count_{name}" for name in spec.names], *[f"zero_{name}" for name in spec.parts[0].names])

    def sizes(self, spec: Spec) -> tuple[int, int]:
        return len(spec.names) + len(spec.parts[0].names) + self.dispersed, 1

    def predictors(self, spec: Spec) -> list[LinearPredictor]:
        p, q, size = len(spec.names), len(spec.parts[0].names), self.sizes(spec)[0]
        shape = [predictor_on(p + q, 1, size, SHAPE)] * self.dispersed
        return [predictor_on(0, p, size), predictor_on(p, q, size, 0), *shape]

    def row_losses(self, frame: ModelFrame, eta: Floats) -> Floats:
        return distributions.row_losses(self.is_hurdle, take(frame.y, frame.rows), eta)

    def model(self, observations: Observations, maximum: Maximum, nobs: int, totals: Floats) -> CountModel:
        return CountModel(self, observations, maximum, nobs, totals)

    def fit(self, observations: Observations) -> CountModel:
        spec, fitting = observations.spec, Fitting(observations)
        check_size(self.name, self.sizes(spec)[0])
        totals = fitting.fold(_Totals.of, _Totals.merge)
        if not totals.positives:
            raise LinmodError(
                f"the response {spec.response} is 0 in every row used, so no count can be modelled"
            )
        check_range(totals, "the weights or offsets")
        maximum = (self._hurdle if self.is_hurdle else self._inflated)(fitting, totals)
        maximum.loglik -= totals.log_factorials
        return self.model(observations, maximum, totals.rows, np.array([totals.largest]))

    def _inflated(self, fitting: Fitting, totals: _Totals) -> Maximum:
        starts = [(0, totals.log_mean), (1, totals.log_odds(0.6 * totals.zeros / totals.weight)), (2, 0.0)]
        loss = distributions.loss("inflated", self.dispersed)
        return fitting.maximise(loss, _both_parts, starts[: 2 + self.dispersed], totals.rows)

    def _hurdle(self, fitting: Fitting, totals: _Totals) -> Maximum:
        """The two parts share no parameter, so each has a maximum of its own."""
        loss, k = distributions.loss("truncated", self.dispersed), 1 + self.dispersed
        count = fitting.maximise(
            loss, _positive_counts, [(0, totals.log_mean), (1, 0.0)][:k], totals.positives
        )
        start = totals.log_odds(1 - totals.zeros / totals.weight)
        zero = fitting.maximise(distributions.BINARY, _crossings, [(0, start)], totals.rows)
        p, q = len(fitting.frame.spec.names), len(zero.coef)

        def joined(name: str) -> Any:
            first, second = getattr(count, name), getattr(zero, name)
            if first.ndim == 1:
                return np.concatenate([first[:p], second, first[p:]])
            both, width = np.zeros((len(first) + q, first.shape[1] + second.shape[1])), first.shape[1]
            both[:p, :width], both[p + q :, :width], both[p : p + q, width:] = first[:p], first[p:], second
            return both

        return Maximum(
            **{name: joined(name) for name in ("coef", "root", "aliased", "null_space", "divergent")},
            loglik=count.loglik + zero.loglik,
            iterations=max(count.iterations, zero.iterations),
            converged=count.converged and zero.converged,
        )


class ZeroInflatedEstimator(CountEstimator):
    """A row is an extra zero with some probability, and otherwise a count."""

    name, is_hurdle = "zero_inflated", False


class HurdleEstimator(CountEstimator):
    """A row is positive with some probability, and then a count that cannot be zero."""

    name, is_hurdle = "hurdle", True
