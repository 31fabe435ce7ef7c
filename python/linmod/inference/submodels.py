"""The deviances of models made of some of a design's terms, on the rows of one fit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from linmod import _native
from linmod.design import INTERCEPT, Spec, Term
from linmod.errors import ConvergenceWarning, warn
from linmod.inference.sums_of_squares import TOLERANCE, Floats, enter
from linmod.models.fit import Fit
from linmod.models.generalised import GlmFit
from linmod.models.linear import LinearFit, fit_linear
from linmod.models.observations import Observations

Variables = frozenset[str]


def unpenalised(fit: Fit) -> Fit:
    """The maximum-likelihood fit, which likelihood ratios need even where the estimates were Firth's."""
    return fit.refit(fit.spec) if isinstance(fit, GlmFit) and fit.settings.firth else fit


def dispersion(fit: Fit) -> float:
    """What a change in deviance is measured against; NaN for a perfect fit."""
    return fit._scale**2 or np.nan


def null_deviance(fit: Fit) -> float:
    """The deviance of the model with no terms."""
    assert isinstance(fit, LinearFit | GlmFit)
    return fit.tss if isinstance(fit, LinearFit) else fit.null_deviance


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


def factor_and_tolerance(fit: LinearFit) -> tuple[Floats, float]:
    """The fit's triangular factor, for entering columns after the intercept, and the tolerance for rank."""
    if fit.rank == len(fit.spec.assign):
        return fit.solution.centred_r, 0.0
    # The first row holds the means, which the intercept takes out whatever their size. Shrunk, they add to a
    # column's length only the allowance for the rounding of values far from zero.
    r = fit.solution.r.copy()
    r[0] *= 1e-5 if fit.spec.intercept else 1.0
    return r, TOLERANCE


def without_noise(ss: Any, fit: Fit) -> Any:
    """Sums of squares or deviances, with zero for those that are only rounding error."""
    size = fit.tss * 1e-28 if isinstance(fit, LinearFit) else fit.deviance * 1e-13
    return np.where(np.abs(ss) <= size, 0.0, ss)


def regress(fit: Fit, response: Floats, weights: Floats | None) -> list[float]:
    """The explained and residual sums of squares, about zero, of other values on a fit's counted rows."""
    rows = fit.rows("this test")

    def spread(values: Floats | None) -> Floats | None:
        if values is None or rows.positions is None:
            return values
        whole = np.zeros(rows.frame.n)
        whole[rows.positions] = values
        return whole

    found, norms = _native.lm(rows.frame.table(rows.positions, spread(response), spread(weights), None))
    effects = found["centred_r"][:-1, -1].copy()
    effects[:1] += found["centred_r"][0, 0] * found["centre"][-1]
    return [float(effects @ effects), norms[0] ** 2]


def score_statistic(small: Fit, large: Fit, order: Any = ...) -> float:
    """Rao's statistic at unit dispersion: what the large design explains of the small fit's residuals.

    `order` puts the small fit's rows in the order of the large one's.
    """
    rows = small.rows("the score test")
    residuals, weights = (
        rows.counted(values)[order] for values in (rows.working_residuals, rows.working_weights)
    )
    return regress(large, residuals, weights)[0]


class Size(NamedTuple):
    """A model's rank and deviance."""

    rank: int
    deviance: float


def _coding(term: Term) -> frozenset[tuple[str, bool]]:
    return frozenset(zip(term.variables, term.full, strict=True))


class Submodels:
    """Models with the family and intercept of `fit`, and terms from `observations` (its own by default).

    A linear one is read off one triangular factor. A GLM is fitted, once for each set of terms.
    """

    def __init__(self, fit: Fit, observations: Observations | None = None) -> None:
        self.fit, self.observations = fit, observations or fit.observations
        self.codings: dict[Term, frozenset[tuple[str, bool]]] = {}
        self.fits = {self._key(fit.spec.terms): fit}

    def _key(self, terms: Sequence[Term]) -> frozenset[Any]:
        return frozenset(map(_coding, terms))

    @cached_property
    def _envelope(self) -> tuple[LinearFit, Floats, float, dict[Any, list[int]]]:
        own = self.observations is self.fit.observations
        fit = self.fit if own and isinstance(self.fit, LinearFit) else fit_linear(self.observations)
        columns: list[list[int]] = [[] for _ in range(len(fit.spec.terms) + 1)]
        for column, number in enumerate(fit.spec.assign):
            columns[number].append(column)
        return (
            fit,
            *factor_and_tolerance(fit),
            dict(zip(map(_coding, fit.spec.terms), columns[1:], strict=True)),
        )

    def fitted(self, terms: Sequence[Term]) -> Fit:
        """The fit of these terms, coded as they are."""
        if (key := self._key(terms)) not in self.fits:
            spec = self.observations.spec
            used = {label for term in terms for label in term.variables}
            variables = {label: variable for label, variable in spec.variables.items() if label in used}
            spec = replace(spec, variables=variables, terms=tuple(terms), given_names=None)
            self.fits[key] = fit = self.fit._fit_again(self.observations.with_spec(spec), nested=True)
            if isinstance(fit, GlmFit) and not fit.converged:
                named = " + ".join(term.label for term in terms) or "no terms"
                warn(
                    f"the model with {named} did not converge, so its deviance is too high",
                    ConvergenceWarning,
                )
        return self.fits[key]

    def change(self, terms: Sequence[Term], extra: Sequence[Term]) -> tuple[Size, Size]:
        """The model of `terms`, and what `extra` adds to its rank and takes from its deviance."""
        if isinstance(self.fit, LinearFit):
            fit, r, tolerance, columns = self._envelope
            blocks = [columns.get(self._coded(term)) for term in (*terms, *extra)]
            if None not in blocks:
                before, after = (
                    [column for block in part for column in block or ()]
                    for part in (blocks[: len(terms)], blocks[len(terms) :])
                )
                sums, df, rss = enter(r, [[0] * fit.spec.intercept + sorted(before), after], tolerance)
                gain, rss = without_noise([sums[1], rss], fit).tolist()
                return Size(df[0], rss + gain), Size(df[1], gain)
        small, large = self.fitted(terms), self.fitted([*terms, *extra])
        df = large.rank - small.rank
        gain = max(float(without_noise(small.deviance - large.deviance, small)), 0.0) if df else 0.0
        return Size(small.rank, small.deviance), Size(df, gain)

    def move_to(self, terms: Sequence[Term], original: Fit) -> None:
        """Take a GLM's dispersion from the model of `terms`, and its theta too if `original` estimated that."""
        if isinstance(original, GlmFit):
            self.fit = self.fitted(terms)
            if original.settings.family.estimates_theta:
                self.fit = original._fit_again(self.fit.observations)
                self.fits = {self._key(terms): self.fit}

    def _coded(self, term: Term) -> frozenset[tuple[str, bool]]:
        if term not in self.codings:
            self.codings[term] = _coding(term)
        return self.codings[term]

    def score(self, terms: Sequence[Term], extra: Sequence[Term]) -> float:
        """The score statistic for adding `extra` to `terms`."""
        return score_statistic(self.fitted(terms), self.fitted([*terms, *extra]))
