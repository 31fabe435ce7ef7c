"""The estimators that `lm` and `glm` hand a formula with a bar to, and their saved form."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING, Any, cast

from linmod.design import ModelFrame, Spec
from linmod.design.observations import InMemory, Observations
from linmod.design.record import require, typed
from linmod.errors import LinmodError
from linmod.estimators.absorbed import record
from linmod.estimators.absorbed.factors import Kept, Keys, find_factors
from linmod.estimators.absorbed.generalised import AbsorbedGlm, fit_generalised
from linmod.estimators.absorbed.instruments import Instrumented, fit_instrumented
from linmod.estimators.absorbed.linear import AbsorbedLinear, LeastSquaresModel, Norms, fit_linear
from linmod.estimators.absorbed.model import AbsorbedModel
from linmod.estimators.absorbed.sweep import with_terms
from linmod.model.abilities import Record
from linmod.model.protocol import KINDS, Estimator
from linmod.saving import values

if TYPE_CHECKING:
    from linmod.estimators.glm.estimator import GlmEstimator


def absorbing(base: Estimator, spec: Spec) -> Estimator:
    """The relative of `lm`'s or `glm`'s estimator that fits a design whose formula has sections."""
    assert spec.parsed.sections is not None
    if base.name not in ("lm", "glm"):
        raise spec.parsed.sections.refusal(bool(spec.parsed.random))
    if spec.responses:
        raise LinmodError("absorbed factors and instruments go with one response; fit each on its own")
    if base.name == "lm":
        return (TwoStages if spec.parsed.endogenous else AbsorbingLm)(cast(Record, base))
    if spec.parsed.endogenous:
        raise LinmodError(
            "instruments are for lm; two-stage least squares is not consistent for other families"
        )
    return AbsorbingGlm(cast("GlmEstimator", base))


class Absorbing(Record):
    """It has the settings of its `base`, the estimator for a formula without bars."""

    def __init__(self, base: Record) -> None:
        self.base, self.family = base, base.family

    def changed(self, **options: Any) -> Absorbing:
        return type(self)(cast(Record, self.base.changed(**options)))

    def for_design(self, spec: Spec) -> Estimator:
        return self.base.for_design(spec)

    @property
    def arguments(self) -> list[str]:
        return self.base.arguments

    @property
    def kind(self) -> str:
        return self.base.kind

    @abstractmethod
    def fit_rows(self, observations: Observations, frame: ModelFrame, kept: Kept) -> AbsorbedModel:
        """The model of the rows that are `kept`, which it prunes."""

    def fit(self, observations: Observations) -> AbsorbedModel:
        observations.check_in_memory("a formula with absorbed factors or instruments")
        frame = cast(InMemory, observations).frame_to_fit("fitting")
        if (
            frame.is_share and frame.subset_rows is not None
        ):  # so that nothing costs more than the group's rows do
            observations = InMemory(frame := frame.take(frame.subset_rows, frame.rows))
        keys = Keys.of(find_factors(frame, observations.active), frame)
        return self.fit_rows(observations, frame, Kept(keys, observations.active))

    def settings(self) -> dict[str, Any]:
        return self.base.settings()

    @classmethod
    def from_settings(cls, settings: dict[str, Any]) -> Absorbing:
        return cls(cast(type[Record], KINDS[cls.name.partition(" ")[0]]).from_settings(settings))


class AbsorbingLm(Absorbing):
    name = "lm with absorbed effects"

    def fit_rows(self, observations: Observations, frame: ModelFrame, kept: Kept) -> LeastSquaresModel:
        return fit_linear(self, observations, frame, kept)

    def write(self, model: Any) -> dict[str, Any]:
        effects = values.write_vector(model.parameters.centred_r[:-1, -1])
        return {
            **record.write(model),
            "effects": effects,
            "norms": list(map(values.write_number, model.norms)),
        }

    def read(self, record: dict[str, Any], observations: Observations, nobs: int) -> LeastSquaresModel:
        return self.read_as(AbsorbedLinear, record, observations, nobs)

    def read_as(
        self, kind: type[LeastSquaresModel], saved: dict[str, Any], observations: Observations, nobs: int
    ) -> Any:
        require(
            bool(observations.spec.parsed.endogenous) == (kind is Instrumented),
            "the kind does not match the formula",
        )
        model = record.read(kind, self, saved, observations, nobs)
        model.parameters.centred_r[:-1, -1] = values.read_vector(saved["effects"], len(model.names))
        model.norms = Norms(*values.read_vector(saved["norms"], len(Norms._fields)).tolist())
        values.check_sizes(*model.norms[:3])
        return model


class TwoStages(AbsorbingLm):
    name = "lm with instruments"

    @property
    def kind(self) -> str:
        return self.name

    def fit_rows(self, observations: Observations, frame: ModelFrame, kept: Kept) -> Instrumented:
        return fit_instrumented(self, observations, frame, kept)

    def write(self, model: Any) -> dict[str, Any]:
        return {**super().write(model), "first_stage": record.write_first_stage(model.first_stage)}

    def read(self, saved: dict[str, Any], observations: Observations, nobs: int) -> Instrumented:
        model = self.read_as(Instrumented, saved, observations, nobs)
        model.first_stage = model.first_stages = record.read_first_stage(typed(saved["first_stage"], dict))
        return model


class AbsorbingGlm(Absorbing):
    name = "glm with absorbed effects"
    options = ("family", "link", "start", "firth", "max_iter")
    residual_type = "deviance"
    base: GlmEstimator

    def fit_rows(self, observations: Observations, frame: ModelFrame, kept: Kept) -> AbsorbedGlm:
        if self.base.firth or self.base.start is not None:
            option = "firth=True" if self.base.firth else "start="
            raise LinmodError(
                f"{option} needs a coefficient for every level; make the factors terms, as in + factor(g)"
            )
        return fit_generalised(self, observations, frame, kept)

    def write(self, model: AbsorbedGlm) -> dict[str, Any]:
        return {**record.write(model), "means": self.base.write(model.means)}

    def read(self, saved: dict[str, Any], observations: Observations, nobs: int) -> AbsorbedGlm:
        bare = Observations(with_terms(observations.spec, (), False), 0, observations.why_absent)
        means = self.base.read(typed(saved["means"], dict), bare, nobs)
        return record.read(AbsorbedGlm, self, saved, observations, nobs).with_means(means)
