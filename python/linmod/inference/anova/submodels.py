"""The deviances of models made of some of a design's terms, on the rows of one fit."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from linmod import _native
from linmod.design import INTERCEPT, Spec, Term
from linmod.design.observations import Observations
from linmod.errors import ConvergenceWarning, warn
from linmod.inference.anova.sums_of_squares import TOLERANCE, enter, hypothesis_sum
from linmod.inference.arguments import check_squares
from linmod.model.abilities import Deviances, LeastSquares, Likelihood, require

if TYPE_CHECKING:
    from linmod._native import Floats


Variables = frozenset[str]


def term_columns(spec: Spec) -> dict[Variables, list[int]]:
    """The columns of each term, which is known by its variables; the intercept has none."""
    keys = [frozenset(), *(frozenset(term.variables) for term in spec.terms)]
    columns: dict[Variables, list[int]] = {}
    for column, number in enumerate(spec.assign):
        columns.setdefault(keys[number], []).append(column)
    return columns


def term_labels(spec: Spec) -> dict[Variables, str]:
    """The name of each of the `term_columns`."""
    return {frozenset(): INTERCEPT} | {frozenset(term.variables): term.label for term in spec.terms}


def factor_and_tolerance(model: LeastSquares) -> tuple[Floats, float]:
    """The fit's triangular factor, for entering columns after the intercept, and the tolerance for rank."""
    if model.rank == len(model.spec.assign):
        return model.parameters.centred_r, 0.0
    # The first row holds the means, which the intercept takes out whatever their size. Shrunk, they add to a
    # column's length only the allowance for the rounding of values far from zero.
    r = model.parameters.r.copy()
    r[0] *= 1e-5 if model.spec.intercept else 1.0
    return r, TOLERANCE


def without_noise(ss: Any, model: Likelihood) -> Any:
    """Sums of squares or deviances, with zero for those that are only rounding error."""
    size = model.null_deviance * 1e-28 if isinstance(model, LeastSquares) else abs(model.deviance) * 1e-13
    return np.where(np.abs(ss) <= size, 0.0, ss)


def regress(model: Likelihood, response: Floats, weights: Floats | None) -> list[float]:
    """The explained and residual sums of squares, about zero, of other values on a fit's active rows."""
    rows = model.rows("this test")

    def spread(values: Floats | None) -> Floats | None:
        if values is None or rows.positions is None:
            return values
        whole = np.zeros(rows.frame.n)
        whole[rows.positions] = values
        return whole

    found, norms = _native.lm(rows.frame.table(rows.positions, spread(response), spread(weights), None))
    effects = found["centred_r"][:-1, -1].copy()
    effects[:1] += found["centred_r"][0, 0] * found["centre"][-1]
    return [float(effects @ effects), norms["residual_norm"] ** 2]


def score_statistic(small: Likelihood, large: Likelihood, order: Any = ...) -> float:
    """Rao's statistic at unit dispersion: what the large design explains of the small fit's residuals.

    `order` puts the small fit's rows in the order of the large one's.
    """
    rows = require(small, Deviances, "the score test").rows("the score test")
    residuals, weights = (
        rows.active(values)[order] for values in (rows.working_residuals, rows.working_weights)
    )
    return regress(large, residuals, weights)[0]


class Size(NamedTuple):
    """A model's rank and deviance."""

    rank: int
    deviance: float


def _coding(term: Term) -> frozenset[tuple[str, bool]]:
    """What decides a term's columns, whatever the order of its variables."""
    return frozenset(zip(term.variables, term.full, strict=True))


class _Factor:
    """A linear fit's triangular factor, which holds every model made of its terms as they are coded."""

    def __init__(self, model: LeastSquares) -> None:
        self.model = model
        self.r, self.tolerance = factor_and_tolerance(model)
        blocks: list[list[int]] = [[] for _ in range(len(model.spec.terms) + 1)]
        for column, number in enumerate(model.spec.assign):
            blocks[number].append(column)
        self.intercept = blocks[0]
        self.blocks = dict(zip(map(_coding, model.spec.terms), blocks[1:], strict=True))

    def changes(self, terms: Sequence[Term], drops: Sequence[Term], adds: Sequence[Term]) -> Floats | None:
        """As `Submodels.changes`; None if a term is coded in another way than here."""
        try:
            own, dropped, added = ([self.blocks[_coding(t)] for t in part] for part in (terms, drops, adds))
        except KeyError:
            return None
        own_columns = sorted(itertools.chain(self.intercept, *own))
        here = enter(self.r, [own_columns], self.tolerance)
        rows = [(here.df[0], here.rss)]
        for block in dropped:
            if len(own_columns) == len(self.r) - 1 == self.model.rank:  # the inverse is at hand, and quicker
                directions = self.model.parameters.centred_root[block]
                rows.append((len(block), hypothesis_sum(directions, self.r[:-1, -1], 0)))
            else:
                start = bisect.bisect_left(own_columns, block[0])
                rows.append(self._gain(own_columns[:start] + own_columns[start + len(block) :], block))
        changes = np.array(rows + [self._gain(own_columns, block) for block in added], dtype=float)
        changes[:, 1] = without_noise(changes[:, 1], self.model)
        return changes

    def _gain(self, columns: list[int], block: list[int]) -> tuple[int, float]:
        entered = enter(self.r, [columns, block], self.tolerance)
        return entered.df[1], entered.sums[1]


class Submodels:
    """Models with the family and intercept of `fit`, and terms from `observations` (its own by default).

    Least squares is read off one triangular factor. Any other is fitted, once for each set of terms.
    """

    def __init__(self, model: Likelihood, observations: Observations | None = None) -> None:
        check_squares(model)
        self.model, self.observations = model, observations or model.observations
        self._start_from(model.spec.terms)
        self._factor = None
        if isinstance(model, LeastSquares):
            widest = model if self.observations is model.observations else model.nested(self.observations)
            self._factor = _Factor(require(widest, LeastSquares, "sums of squares"))

    def _start_from(self, terms: Sequence[Term]) -> None:
        self._key = frozenset(map(_coding, terms))
        self._sizes = {self._key: Size(self.model.rank, self.model.deviance)}

    def _fitted(self, terms: Sequence[Term]) -> Likelihood:
        if frozenset(map(_coding, terms)) == self._key:
            return self.model
        spec = self.observations.spec
        used = {label for term in terms for label in term.variables}
        variables = {label: variable for label, variable in spec.variables.items() if label in used}
        spec = replace(spec, variables=variables, terms=tuple(terms), given_names=None)
        model = self.model.nested(self.observations.with_spec(spec))
        if not model.converged:
            named = " + ".join(term.label for term in terms) or "no terms"
            warn(f"the model with {named} did not converge, so its deviance is too high", ConvergenceWarning)
        return model

    def size(self, terms: Sequence[Term]) -> Size:
        """The rank and deviance of the fit of these terms, coded as they are."""
        if (key := frozenset(map(_coding, terms))) not in self._sizes:
            model = self._fitted(terms)
            self._sizes[key] = Size(model.rank, model.deviance)
        return self._sizes[key]

    def gain(self, terms: Sequence[Term], extra: Term) -> Size:
        """What `extra` adds to the rank of the fit of `terms`, and takes from its deviance."""
        small, large = self.size(terms), self.size([*terms, extra])
        gain = max(float(without_noise(small.deviance - large.deviance, self.model)), 0.0)
        return Size(large.rank - small.rank, gain if large.rank > small.rank else 0.0)

    def score(self, terms: Sequence[Term], extra: Term) -> float:
        """The score statistic for adding `extra` to `terms`."""
        return score_statistic(self._fitted(terms), self._fitted([*terms, extra]))

    def changes(self, terms: Sequence[Term], drops: Sequence[Term] = (), adds: Sequence[Term] = ()) -> Floats:
        """Rows of (rank, deviance): the model of `terms`, then the difference that each single term makes."""
        if self._factor and (changes := self._factor.changes(terms, drops, adds)) is not None:
            return changes
        gains = [self.gain(without(terms, term), term) for term in drops]
        return np.array([self.size(terms), *gains, *(self.gain(terms, term) for term in adds)], dtype=float)

    def move_to(self, terms: Sequence[Term], original: Likelihood) -> None:
        """Take the dispersion from the model of `terms`, and whatever `nuisance` the `original` estimated."""
        if not isinstance(original, LeastSquares):
            self.model = self._fitted(terms)
            if original.nuisance:
                self.model = original.refit(self.model.observations)
            self._start_from(terms)


def without(terms: Sequence[Term], term: Term) -> list[Term]:
    """All of `terms` but this one."""
    return [other for other in terms if other is not term]
