"""A generalised mixed model's likelihood, which the engine integrates over the random effects."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from linmod import _native
from linmod.design.observations import InMemory, Observations, take
from linmod.errors import LinmodError
from linmod.estimators.mixed.fitting.columns import LeastSquares
from linmod.estimators.mixed.fitting.identification import check_varies_within
from linmod.estimators.mixed.fitting.terms import RandomTerms
from linmod.families import Family
from linmod.model import criteria
from linmod.model.parameters import Solution, outside, uncentred

if TYPE_CHECKING:
    from linmod._native import Floats, Laplace

MAX_COUNT = 1e8
"""The largest mean count. Beyond it, rounding in the likelihood reaches the standard errors."""


@dataclass(eq=False, kw_only=True)
class Integral:
    """The likelihood of some rows, as a function of the roots and the engine's free parameters.

    Those are a change along `vectors` from the estimates without random effects, then any theta or shape.
    """

    terms: RandomTerms
    laplace: Laplace
    start: Solution
    vectors: Floats
    unbounded: Floats
    """The other directions, which move only rows that separation predicts perfectly."""
    loadings: Floats
    """The centred columns in terms of `vectors`."""
    spread: Floats
    """A root of the columns' covariance."""
    size: float
    """A change in the linear predictor that alters the mean by about its own size."""
    free: list[float]
    constant: float
    """What minus twice the log-likelihood has besides the engine's criterion."""
    mean: float
    """The mean response."""
    fractional: bool

    @classmethod
    def of(
        cls,
        observations: Observations,
        family: Family,
        nodes: int,
        terms: RandomTerms | None = None,
        fixed: LeastSquares | None = None,
    ) -> Integral:
        """That of these rows, under their formula's random terms unless others are given.

        `fixed` may come from the same rows under another response.
        """
        observations.check_in_memory("glmer")
        try:
            table = observations.engine("fitting")[0]
            fields, outcome = _native.glm(table, family.engine_options(False, None, 200))
        except _native.ResponseError as error:
            raise observations.response_error(family, error) from None
        start, fixed = Solution(**fields), fixed or LeastSquares.of(observations)
        terms, spread = terms or RandomTerms.learn(observations, fixed), fixed.spread
        _check(observations, terms, family, nodes, start.nobs)
        frame, rows = observations.frame("fitting"), observations.active

        # A row that separation predicts perfectly says nothing of anything else.
        every_direction = uncentred(fixed.vectors(), fixed.solution.centre - start.centre)
        informative = ~outside(table, start.divergent) if start.divergent.size else None
        if informative is not None and informative.any():
            rows = np.flatnonzero(informative) if rows is None else rows[informative]
            fixed, table = LeastSquares.of(InMemory(frame.on_rows(rows))), frame.fitting_table(rows)
        y, weights, base = take(frame.y, rows), take(frame.weights, rows), start.centred_predictor(table)
        base += start.level if frame.offset is None else start.level + take(frame.offset, rows)
        mean = float(y.sum() / len(y) if weights is None else np.average(y, weights=weights))
        if family.name in ("poisson", "negative_binomial") and mean > MAX_COUNT:
            raise LinmodError(
                f"the counts in {frame.spec.response} average more than {MAX_COUNT:,.0f}, which is glmer's "
                "limit; counts so large are as good as continuous, so use the gamma family with link='log'"
            )
        size = (
            1.0
            if family.link in ("logit", "probit", "cloglog", "cauchit", "log")
            else 0.5 * float(np.abs(base).mean())
        )
        scale, shift = size * math.sqrt(len(y)), fixed.solution.centre - start.centre
        vectors, loadings = uncentred(fixed.vectors(), shift) * scale, fixed.loadings() / scale
        loadings += loadings[:, :1] * shift[:-1]
        if informative is not None and not informative.any():
            vectors, loadings = vectors[:, :0], loadings[:0]
        unbounded = vectors[:, :0]
        if informative is not None:  # of the changes that do the same to the others, move those rows least
            left, sizes, right = np.linalg.svd(loadings @ every_direction)
            vectors = every_direction @ (right[: len(sizes)].T / sizes) @ left.T
            unbounded = every_direction @ right[len(sizes) :].T * scale

        free, extra, constant = [0.0] * len(loadings), None, -2 * outcome["loglik"] - outcome["deviance"]
        fractional = bool(outcome["fractional"] or outcome["loglik"] == -math.inf)
        if family.estimates_theta:
            extra, constant = ("theta", mean + 1), 0.0
            free.append(max(math.asinh(math.sqrt((mean + 1) / outcome["theta"] / 2)), 0.3))
        elif family.name == "gamma":
            if not outcome["deviance"]:
                raise LinmodError(f"the fixed effects fit {frame.spec.response} exactly, or it is constant")
            extra, constant = ("shape", 0.0), 2 * float(np.log(y).sum())
            free.append(math.log(2 * len(y) / outcome["deviance"]))
            size *= min(1.0, math.sqrt(outcome["deviance"] / (len(y) if weights is None else weights.sum())))
        elif fractional:
            constant = criteria.saturated(observations, family)
        factors = terms.factors(frame, rows)
        if family.is_binomial and 0 < mean < 1 and (informative is None or informative.any()):
            check_varies_within(frame.spec, terms, factors, y)
        laplace = _native.Laplace(
            table,
            centre=start.centre,
            vectors=vectors,
            base=base,
            y=y,
            weights=weights,
            factors=factors,
            named=family.model,
            extra=extra,
            nodes=nodes,
        )
        return cls(
            terms=terms,
            laplace=laplace,
            start=start,
            vectors=vectors,
            unbounded=unbounded,
            loadings=loadings,
            spread=spread,
            size=size,
            free=free,
            constant=constant,
            mean=mean,
            fractional=fractional,
        )


def _check(observations: Observations, terms: RandomTerms, family: Family, nodes: int, nobs: int) -> None:
    if nodes > 1 and terms.widths != [1]:
        raise LinmodError(
            f"nagq={nodes} needs a single random effect for each group, as in (1 | g); use nagq=1"
        )
    if family.name == "gamma":
        terms.check_replicated(observations.spec, nobs)
