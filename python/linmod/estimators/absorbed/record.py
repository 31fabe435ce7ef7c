"""The saved form of the absorbed effects and of the first stage. docs/saved-format.md gives the fields."""

from __future__ import annotations

from typing import Any, TypeVar

import numpy as np

from linmod.design import Spec
from linmod.design.observations import Observations
from linmod.design.record import each, require, typed
from linmod.estimators.absorbed.effects import PROBES, Direction, Effects
from linmod.estimators.absorbed.factors import Factor, slope_names
from linmod.estimators.absorbed.model import AbsorbedModel, Counts
from linmod.model.protocol import Estimator
from linmod.report.first_stage import COEFFICIENT, STAGE, TEST, FirstStage
from linmod.saving import values
from linmod.saving.parameters import read_solution, write_solution

_Model = TypeVar("_Model", bound=AbsorbedModel)


def _write_factor(factor: Factor) -> dict[str, Any]:
    return {
        "place": factor.place,
        "present": None if factor.present is None else factor.present.tolist(),
        "centres": values.write_array(factor.centres),
        "scales": values.write_vector(factor.scales),
    }


def _read_factor(saved: dict[str, Any], spec: Spec) -> Factor:
    place, present = int(values.read_positions([saved["place"]], len(spec.groupings))[0]), saved["present"]
    if present is not None:
        present = values.read_positions(present, len(spec.groupings[place]))
        require(len(present) and (np.diff(present) > 0).all(), "a factor's levels are out of order")
    levels, width = len(spec.groupings[place] if present is None else present), len(slope_names(spec, place))
    centres, scales = (
        values.read_array(saved["centres"], levels + 1, width),
        values.read_vector(saved["scales"], width),
    )
    return Factor(place, levels, spec.parsed.absorbed[place].intercept, present, centres, scales)


def write(model: AbsorbedModel) -> dict[str, Any]:
    """The fields that every fit of this folder has."""
    effects = model.effects
    return {
        **write_solution(model.parameters),
        "counts": model.counts._asdict() | {"levels": list(model.counts.levels)},
        "factors": list(map(_write_factor, effects.factors)),
        "effects_centre": values.write_vector(effects.centre),
        "directions": [list(map(values.write_vector, one)) for one in (effects.estimate, *effects.probes)],
        **({} if effects.references is None else {"references": values.write_vector(effects.references)}),
    }


def read(
    kind: type[_Model], estimator: Estimator, saved: dict[str, Any], observations: Observations, nobs: int
) -> _Model:
    """The model that `write` described, without what only its own class has."""
    spec, p, counted = observations.spec, len(observations.spec.names), typed(saved["counts"], dict)
    sizes = {
        name: values.read_count(counted[name]) for name in ("rank", "singletons", "at_limits", "separated")
    }
    counts = Counts(is_exact=typed(counted["is_exact"], bool), levels=each(counted["levels"], int), **sizes)
    factors = [_read_factor(one, spec) for one in each(saved["factors"], dict)]
    places = [*range(len(spec.parsed.absorbed))]
    require(
        sorted(one.place for one in factors) == places and len(counts.levels) == len(places),
        "a factor is absent",
    )
    require(
        spec.parsed.sections and len(spec.groupings) == len(places), "the kind does not match the formula"
    )
    size = sum(factor.size for factor in factors)
    estimate, *probes = (
        Direction(values.read_vector(coef, p), values.read_vector(effects, size))
        for coef, effects in each(saved["directions"], list)
    )
    require(len(probes) <= PROBES, "there are too many directions")
    model = kind(estimator, observations, read_solution(saved, nobs, p), counts, None)
    centre = values.read_vector(saved["effects_centre"], p + 1)
    references = values.read_vector(saved["references"], size) if "references" in saved else None
    model.effects = Effects(factors, centre, estimate, probes, references)
    return model


def write_first_stage(report: FirstStage) -> dict[str, Any]:
    """Its numbers, as lists of names and rows, since JSON keeps no order of keys."""
    tables = {"stages": report.stages, "estimates": report.estimates, "tests": report.others}
    rows = {
        name: [[key, values.write_array(np.array(row, float))] for key, row in own.items()]
        for name, own in tables.items()
    }
    return {"label": report.label, "instruments": list(report.instruments), **rows}


def read_first_stage(saved: dict[str, Any]) -> FirstStage:
    """What `write_first_stage` wrote."""
    instruments = each(saved["instruments"], str)

    def rows(name: str, *shape: int) -> dict[str, Any]:
        return {typed(key, str): values.read_array(row, *shape) for key, row in each(saved[name], list)}

    stages, estimates = rows("stages", len(STAGE)), rows("estimates", len(instruments), len(COEFFICIENT))
    require(list(stages) == list(estimates) and saved["tests"], "the first stages do not match")
    return FirstStage(typed(saved["label"], str), stages, instruments, estimates, rows("tests", len(TEST)))
