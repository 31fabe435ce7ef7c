"""The generalised linear mixed model, by Laplace's approximation or adaptive quadrature."""

from __future__ import annotations

import math
import numbers
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from linmod import _native, families
from linmod.design.observations import Observations
from linmod.design.record import require, typed
from linmod.errors import LinmodError, LinmodWarning, SeparationWarning, described
from linmod.estimators.mixed import record
from linmod.estimators.mixed.estimator import MixedEstimator
from linmod.estimators.mixed.fitting.columns import inverse_root, mixed
from linmod.estimators.mixed.fitting.integral import Integral
from linmod.estimators.mixed.fitting.progress import ShowingTime
from linmod.estimators.mixed.fitting.terms import RandomTerms
from linmod.estimators.mixed.model import Effects, MixedModel
from linmod.estimators.mixed.uncertainty import profile
from linmod.estimators.mixed.uncertainty.surface import GeneralisedSurface
from linmod.families import Family
from linmod.model import criteria, problems
from linmod.model.covariance import Covariance
from linmod.model.parameters import Parameters
from linmod.saving import values
from linmod.saving.parameters import read_parameters

if TYPE_CHECKING:
    from linmod._native import Floats

MAX_NODES = 100
_FAMILIES = ("binomial", "poisson", "negative_binomial", "gamma", "exponential")
# The variance of the latent variable whose sign a binary response is.
_LATENT = {"logit": math.pi**2 / 3, "probit": 1.0, "cloglog": math.pi**2 / 6}
_NOT_WHOLE = [
    problems.Problem(
        LinmodWarning,
        f"{what} are not all whole",
        f"Errors and tests take them to vary as counts of that size do; {advice}.",
    )
    for what, advice in (
        ("the counts", "for a rate, give the count with offset(log(exposure))"),
        ("the numbers of successes (response times weight)", "for shares, give the trials as weights"),
    )
]
_NEARLY_SEPARATED = problems.Problem(
    SeparationWarning,
    "the groups' effects predict the response almost perfectly, so the estimates are not reliable",
    "Their variance may have no finite estimate, and the likelihood's approximation is poor where it is so "
    "large. Use fewer random effects or, if there is one, see whether nagq=50 and nagq=100 agree.",
    noted=True,
)


class GlmerEstimator(MixedEstimator):
    """With more than one node, by quadrature."""

    name = "glmer"
    options = ("family", "link", "nagq")
    residual_type = "deviance"

    def __init__(self, family: Family, nagq: int = 1) -> None:
        if family.name not in _FAMILIES:
            advice = (
                "use lmer"
                if family.name == "gaussian"
                else "it has binomial, poisson, negative_binomial and gamma"
            )
            if family.name.startswith("quasi"):
                advice = "for overdispersion, use negative_binomial or a random term with a level to a row"
            raise LinmodError(f"glmer does not fit the {family.name} family; {advice}")
        if isinstance(nagq, bool) or not (isinstance(nagq, numbers.Integral) and 1 <= nagq <= MAX_NODES):
            raise LinmodError(
                f"nagq={described(nagq)} is not valid; give a whole number from 1 to {MAX_NODES}"
            )
        self.family = family
        self.nagq: int = int(nagq)

    def changed(self, **options: Any) -> GlmerEstimator:
        family = families.resolve(options.get("family", self.family), options.get("link"))
        return GlmerEstimator(family, options.get("nagq", self.nagq))

    @property
    def title(self) -> str:
        quadrature = f"Adaptive Gauss-Hermite Quadrature, nAGQ = {self.nagq}"
        method = quadrature if self.nagq > 1 else "Laplace Approximation"
        return f"Generalized linear mixed model fit by maximum likelihood ({method})"

    @property
    def arguments(self) -> list[str]:
        return [f"family = {self.family!r}", *[f"nagq = {self.nagq}"] * (self.nagq > 1)]

    @property
    def kind(self) -> str:
        return ", ".join([repr(self.family), *self.arguments[1:]])

    def fit(self, observations: Observations) -> GlmerModel:
        self.check_formula(observations.spec.parsed)
        integral = Integral.of(observations, self.family, self.nagq)
        start, vectors, laplace = integral.start, integral.vectors, integral.laplace
        with ShowingTime("fitting"):
            found = laplace.fit(integral.terms.widths, integral.size, integral.free)
            hessian = laplace.hessian(found["roots"], found["free"]) / 2
        change = vectors @ found["free"][: vectors.shape[1]]
        parameters = start.moved(change)
        centred = parameters.centred_coef
        effects = Effects(
            terms=integral.terms,
            products=found["products"],
            roots=found["roots"],
            unit=1.0,
            modes=[modes[0] for modes in found["modes"]],
            shifts=[mixed(integral.loadings.T, own) for own in found["effects"]],
            criterion=found["criterion"] + integral.constant,
            converged=found["converged"],
            fixed_spread=math.hypot(*(integral.spread @ centred)),
        )
        basis = vectors @ _fixed_root(hessian, integral.terms.n_parameters, vectors.shape[1])
        basis = np.concatenate([basis, integral.unbounded], axis=1)  # what rests on those has no error anyway
        response = Response(found["extra"], integral.mean, integral.fractional)
        return GlmerModel(self, observations, parameters, effects, basis, response)

    def settings(self) -> dict[str, Any]:
        return {**values.write_family(self.family), "nagq": self.nagq}

    @classmethod
    def from_settings(cls, settings: dict[str, Any]) -> GlmerEstimator:
        return cls(values.read_family(settings), values.read_count(settings["nagq"]))

    def write(self, model: GlmerModel) -> dict[str, Any]:
        return {
            **record.write_model(model, with_columns=False),
            "basis": values.write_columns(model.basis),
            "extra": values.write_number(model.response.extra),
            "mean": values.write_number(model.response.mean),
            "fractional": model.response.fractional,
        }

    def read(self, saved: dict[str, Any], observations: Observations, nobs: int) -> GlmerModel:
        parameters = read_parameters(saved, nobs, p := len(observations.spec.names))
        effects = record.read_effects(saved, observations.spec, nobs, 0)
        extra, mean = (values.read_number(saved[name]) for name in ("extra", "mean"))
        basis = values.read_matrix(saved["basis"], p)
        require(basis.shape[1] <= p and not extra <= 0, "a size or shape is out of range")
        response = Response(extra, mean, typed(saved["fractional"], bool))
        model = GlmerModel(self, observations, parameters, effects, basis, response)
        model.saved_quartiles = record.read_quartiles(saved)
        return model


def _fixed_root(information: Floats, first: int, count: int) -> Floats:
    """A root of the covariance of `count` parameters from the `first` on, the others being estimated too."""
    own, others = slice(first, first + count), [*range(first), *range(first + count, len(information))]
    if np.isfinite(information).all():
        across = information.take(others, axis=1)
        shared = across[own] @ inverse_root(across.take(others, axis=0))
        sizes, axes = np.linalg.eigh(information[own, own] - shared @ shared.T)
        if (sizes > 0).all():
            return axes / np.sqrt(sizes)
    return np.full((count, count), np.nan)


@dataclass(eq=False)
class Response:
    """What the fit found of the response's own distribution."""

    extra: float
    """The negative binomial's estimated theta, or the Gamma's shape; NaN where there is neither."""
    mean: float
    fractional: bool
    """Whether some count is not whole."""


class GlmerModel(MixedModel):
    """Its `family` has the estimated theta in it. The errors allow for the estimated variances."""

    estimator: GlmerEstimator

    def __init__(
        self,
        estimator: GlmerEstimator,
        observations: Observations,
        parameters: Parameters,
        effects: Effects,
        basis: Floats,
        response: Response,
    ) -> None:
        super().__init__(estimator, observations, parameters, effects)
        self.basis, self.response = basis, response
        if self.family.estimates_theta:
            self.family = families.NegativeBinomial(response.extra, self.family.link, dispersion=1.0)

    @property
    def scale(self) -> float:
        return self.response.extra**-0.5 if self.family.name == "gamma" else 1.0

    @property
    def residual_spread(self) -> float:
        """Nakagawa, Johnson and Schielzeth's (2017): latent if binomial, else at the mean response."""
        family = self.family
        if family.link in _LATENT:
            return math.sqrt(_LATENT[family.link])
        eta = family.apply_link([self.response.mean])
        with np.errstate(all="ignore"):
            ratio = np.sqrt(family.evaluate("variance", eta)) / np.abs(family.evaluate("slope", eta))
        spread = self.scale * float(ratio[0])
        return math.sqrt(math.log1p(spread * spread)) if family.link == "log" else spread

    @property
    def plain_covariance(self) -> Covariance:
        return Covariance(self.basis / self.scale, self.scale)

    def classical_covariance(self) -> Covariance:
        return self.plain_covariance

    def surface(self) -> GeneralisedSurface:
        self.observations.check_in_memory("a profile interval")
        estimator = self.estimator
        return GeneralisedSurface(self, Integral.of(self.observations, estimator.family, estimator.nagq))

    def profile_bounds(self, level: float) -> Floats:
        return profile.generalised_bounds(self, self.surface(), level)

    def criterion_without_groups(self) -> float:
        family, table = self.estimator.family, self.observations.engine("a test of a random term")[0]
        outcome = _native.glm(table, family.engine_options(False, None, 200))[1]
        return criteria.unrounded(self.observations, family, outcome["deviance"], outcome["loglik"])

    def criterion_under(self, terms: RandomTerms) -> tuple[float, bool]:
        integral = Integral.of(self.observations, self.estimator.family, self.estimator.nagq, terms)
        found = integral.laplace.fit(terms.widths, integral.size, integral.free)
        return found["criterion"] + integral.constant, found["converged"]

    def measure(self) -> dict[str, Any]:
        theta = {"theta": self.response.extra} if self.estimator.family.estimates_theta else {}
        return super().measure() | theta

    def problems(self) -> list[problems.Problem]:
        found = problems.separation(self.spec, self.family, self.parameters.divergent)
        if self.response.fractional:
            found.append(_NOT_WHOLE[self.family.is_binomial])
        # The variance is mean * (1 + mean / theta), and the search ends far beyond this if theta is infinite.
        if self.estimator.family.estimates_theta and self.response.extra > 1e8 * (self.response.mean + 1):
            found.append(problems.NOT_OVERDISPERSED)
        if self.family.link in _LATENT and self.effects.spread > 5 * self.residual_spread:
            found.append(_NEARLY_SEPARATED)
        return found + super().problems()
