"""The linear mixed model. All of it follows from the rows' cross-products."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from linmod.design.observations import Observations
from linmod.design.record import require
from linmod.errors import LinmodError, check_option
from linmod.estimators.mixed import record
from linmod.estimators.mixed.estimator import MixedEstimator
from linmod.estimators.mixed.fitting.columns import inverse_root, mixed
from linmod.estimators.mixed.fitting.identification import check_not_absorbed
from linmod.estimators.mixed.fitting.progress import ShowingTime
from linmod.estimators.mixed.fitting.reduced import Reduced
from linmod.estimators.mixed.fitting.terms import RandomTerms
from linmod.estimators.mixed.model import Effects, MixedModel
from linmod.estimators.mixed.uncertainty import kenward_roger, profile
from linmod.estimators.mixed.uncertainty.degrees import Satterthwaite
from linmod.estimators.mixed.uncertainty.surface import LinearSurface
from linmod.families import Family
from linmod.model.covariance import Covariance
from linmod.model.parameters import Parameters
from linmod.saving import values
from linmod.saving.parameters import read_parameters

if TYPE_CHECKING:
    from linmod._native import Floats, Products

DF_METHODS = ("satterthwaite", "kenward-roger")
_SCALES = ("size", "mean_weight", "log_weights")


class LmerEstimator(MixedEstimator):
    """By restricted or full maximum likelihood."""

    name = "lmer"
    options = ("reml", "df")
    reports_df = True

    def __init__(self, reml: bool = True, df: str = "satterthwaite") -> None:
        if not isinstance(reml, np.bool_):
            if isinstance(reml, str | Family):
                raise LinmodError("lmer's third argument is reml, True or False; for a family, use glmer")
            check_option("reml", reml, (True, False))
        check_option("df", df.lower() if isinstance(df, str) else df, DF_METHODS)
        self.reml, self.df = bool(reml), df.lower()
        self.df_method = self.df.title()
        if self.df == "kenward-roger" and not reml:
            raise LinmodError("Kenward and Roger's method is for REML fits; leave out reml=False")

    def changed(self, **options: Any) -> LmerEstimator:
        reml = options.get("reml", self.reml)
        return LmerEstimator(reml, options.get("df", self.df if reml else DF_METHODS[0]))

    @property
    def title(self) -> str:
        return f"Linear mixed model fit by {'REML' if self.reml else 'maximum likelihood'}"

    @property
    def arguments(self) -> list[str]:
        return ["reml = False"] * (not self.reml) + [f"df = {self.df!r}"] * (self.df != DF_METHODS[0])

    def fit(self, observations: Observations) -> LmerModel:
        self.check_formula(observations.spec.parsed)
        return self.fit_reduced(observations, Reduced.of(observations))

    def fit_reduced(self, observations: Observations, reduced: Reduced) -> LmerModel:
        """The model of rows that have been read already."""
        if self.reml:
            check_not_absorbed(observations.spec, reduced.terms, reduced.products, reduced.start.rank)
        if self.df == "kenward-roger":
            kenward_roger.check_size(reduced.products, reduced.terms)
        with ShowingTime("fitting"):
            found = reduced.products.fit(reduced.terms.widths, self.reml)
        start, size = reduced.start, reduced.size
        residual = found["residual"][:, 0] * size
        change = reduced.vectors @ -residual[:-1]
        parameters = start.moved(change)
        centred = parameters.centred_coef
        mixes = np.zeros((len(centred) + 1, len(residual)))
        mixes[:-1, :-1], mixes[-1] = reduced.loadings.T, residual
        stacks = [mixed(mixes, own) for own in found["effects"]]
        effects = Effects(
            terms=reduced.terms,
            products=reduced.products,
            roots=found["roots"],
            unit=size * math.sqrt(found["variance"]),
            modes=[stack[-1] for stack in stacks],
            shifts=[stack[:-1] for stack in stacks],
            criterion=found["criterion"] + reduced.constant(self.reml),
            converged=found["converged"],
            fixed_spread=math.hypot(*(reduced.spread @ centred)),
        )
        return LmerModel(self, observations, parameters, effects, reduced, found["fixed_root"])

    def settings(self) -> dict[str, Any]:
        return {"reml": self.reml, "df": self.df}

    def write(self, model: LmerModel) -> dict[str, Any]:
        reduced = model.reduced
        return {
            **record.write_model(model, with_columns=True),
            **{
                name: values.write_array(getattr(reduced, name)) for name in ("vectors", "loadings", "spread")
            },
            **{name: values.write_number(getattr(reduced, name)) for name in _SCALES},
            "start": values.write_array(np.stack([reduced.start.coef, reduced.start.centred_coef])),
            "fixed_root": values.write_array(model.fixed_root),
        }

    def read(self, saved: dict[str, Any], observations: Observations, nobs: int) -> LmerModel:
        spec = observations.spec
        parameters = read_parameters(saved, nobs, p := len(spec.names))
        effects = record.read_effects(saved, spec, nobs, (rank := parameters.rank) + 1)
        coef, centred = values.read_array(saved["start"], 2, p)
        reduced = Reduced(
            terms=effects.terms,
            products=effects.products,
            start=replace(parameters, coef=coef, centred_coef=centred),
            vectors=values.read_array(saved["vectors"], p, rank),
            loadings=values.read_array(saved["loadings"], rank, p),
            spread=values.read_array(saved["spread"], p - spec.intercept, p),
            **{name: values.read_number(saved[name]) for name in _SCALES},
        )
        scales = (reduced.size, reduced.mean_weight, effects.unit)
        require(all(0 < one < math.inf for one in scales) and nobs > rank, "a scale or count is out of range")
        root = values.read_array(saved["fixed_root"], rank, rank)
        require(np.linalg.slogdet(root)[0], "the fixed effects' covariance is singular")
        model = LmerModel(self, observations, parameters, effects, reduced, root)
        model.saved_quartiles = record.read_quartiles(saved)
        return model


class LmerModel(MixedModel):
    """`fixed_root` is a root of the covariance of the engine's coefficients, over its residual variance."""

    estimator: LmerEstimator

    def __init__(
        self,
        estimator: LmerEstimator,
        observations: Observations,
        parameters: Parameters,
        effects: Effects,
        reduced: Reduced,
        fixed_root: Floats,
    ) -> None:
        super().__init__(estimator, observations, parameters, effects)
        self.reduced, self.fixed_root = reduced, fixed_root

    @property
    def scale(self) -> float:
        return self.effects.unit * math.sqrt(self.reduced.mean_weight)

    @property
    def residual_spread(self) -> float:
        return self.effects.unit

    @property
    def robust_df(self) -> float:
        return math.inf

    @cached_property
    def plain_covariance(self) -> Satterthwaite:
        effects, reduced, reml = self.effects, self.reduced, self.estimator.reml
        basis = reduced.vectors @ self.fixed_root / math.sqrt(reduced.mean_weight)
        root, df = self.fixed_root * (effects.unit / reduced.size), self.nobs - reml * self.rank
        find = partial(_variation, reduced.products, effects.roots, reml, root, df)
        return Satterthwaite(
            basis, self.scale, float(self.nobs - self.rank), find_errors=find, design=reduced.vectors
        )

    @cached_property
    def _adjusted_covariance(self) -> Covariance:
        root, centred = self.fixed_root, self.reduced.vectors @ self.fixed_root
        return kenward_roger.adjusted(self.plain_covariance, self.effects, root, centred, self.nobs)

    def classical_covariance(self) -> Covariance:
        return self._adjusted_covariance if self.estimator.df == "kenward-roger" else self.plain_covariance

    @property
    def is_restricted(self) -> bool:
        return self.estimator.reml

    def criterion_without_groups(self) -> float:
        reml, zeros = self.estimator.reml, [np.zeros_like(root) for root in self.effects.roots]
        found = self.reduced.products.evaluate(zeros, reml)
        return math.nan if found is None else found["criterion"] + self.reduced.constant(reml)

    def criterion_under(self, terms: RandomTerms) -> tuple[float, bool]:
        reduced, reml = Reduced.of(self.observations, terms), self.estimator.reml
        found = reduced.products.fit(terms.widths, reml)
        return found["criterion"] + reduced.constant(reml), found["converged"]

    def surface(self) -> LinearSurface:
        return LinearSurface(self)

    def profile_bounds(self, level: float) -> Floats:
        return profile.linear_bounds(self, level)

    def at_maximum(self) -> LmerModel:
        if not self.estimator.reml:
            return self
        return self.estimator.changed(reml=False).fit_reduced(self.observations, self.reduced)

    def nested(self, observations: Observations) -> LmerModel:
        return self.estimator.changed(reml=False).fit(observations)


def _variation(products: Products, roots: list[Floats], reml: bool, root: Floats, df: int) -> Floats:
    """`Satterthwaite.variation`: from the relative variances, and from the residual one given those."""
    with ShowingTime("degrees of freedom"):
        hessian, slopes = products.sensitivity(roots, reml)
    inverse = np.linalg.inv(root)
    relative = mixed(inverse_root(hessian / 2).T, inverse @ np.array(slopes) @ inverse.T)
    return np.concatenate([relative, math.sqrt(2 / df) * np.eye(len(root))[None]])
