"""A model as the fields of the saved format, and back."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, cast

import numpy as np

from linmod.data.text import listing
from linmod.design import Spec
from linmod.design.observations import Observations
from linmod.design.record import each, require, typed
from linmod.errors import LinmodError
from linmod.formula import Node, names_in
from linmod.formula.nodes import Call, Name, walk
from linmod.grouped.fitting import assemble
from linmod.grouped.keys import Grouping
from linmod.grouped.members import OnDemand, without_estimates
from linmod.grouped.model import GroupedModel
from linmod.grouped.vectorised import Vectorised, VectorisedModel
from linmod.model import abilities, layers
from linmod.model.abilities import Record, SeveralFits
from linmod.model.protocol import KINDS, Fitted, Model, Nearby
from linmod.saving import migration, stacked, values
from linmod.saving.parameters import read_covariance, read_mask, write_covariance

_WHY_ABSENT = "this model was loaded from a file, which holds no data"


def write(model: Fitted) -> dict[str, Any]:
    """The fields that describe `model`."""
    estimator, by = abilities.require(model.estimator, Record, "save"), None
    fits: Any
    if not isinstance(model, GroupedModel):
        fits = [_write_alone(estimator, cast(Model, model))]
    else:
        shared, count = model.members.shared, len(model.grouping)
        if isinstance(model, VectorisedModel) and model.observations.in_memory and count >= stacked.FEW:
            fits = stacked.write(model, lambda group: _write_member(estimator, shared(group)))
        else:
            fits = [_write_member(estimator, shared(group)) for group in range(count)]
        by = [values.write_key(name, key) for name, key in model.grouping.keys.items()]
    return {
        "kind": estimator.name,
        "settings": estimator.settings(),
        "design": _without_row_choices(model.spec).to_dict(),
        "by": by,
        "fits": fits,
    }


def _parts(nodes: Iterable[Node]) -> list[Node]:
    return [part for node in nodes for part in walk(node)]


def _predictors(spec: Spec) -> list[Node]:
    nodes = [variable.node for variable in spec.all_variables.values()]
    nodes += (node for one in (spec, *spec.parts) for node in one.offsets)
    return nodes + [node for grouping in spec.parsed.groupings for node in grouping]


def _without_row_choices(spec: Spec) -> Spec:
    """`spec` less what only `subset=` reads, which may be a list of people's names.

    So may a constant, other than a number, that only `weights=` reads. Such weights are saved as if they
    had been an array.
    """
    nodes = [*_predictors(spec), *filter(None, [spec.parsed.response])]
    if spec.weights is not None:
        own = set(names_in(spec.weights)).difference(*map(names_in, nodes))
        if not all(isinstance(spec.learned.constants.get(name, 0), Real) for name in own):
            spec = replace(spec, weights=None, weights_array=True)
    parts = _parts([*nodes, *filter(None, [spec.weights])])
    labels = {part.label for part in parts}
    labels |= {part.name for part in parts if isinstance(part, Name)}
    labels |= {part.function for part in parts if isinstance(part, Call)}
    if spec.weights is not None:
        labels |= {f"~weights {part.label}" for part in walk(spec.weights)}  # as `Scope.weights` has them
    learned = spec.learned
    kept: dict[str, Any] = {
        field: {label: value for label, value in getattr(learned, field).items() if label in labels}
        for field in ("state", "constants", "functions")
    }
    return replace(spec, learned=replace(learned, **kept, entangled=learned.entangled & labels))


def _write_member(estimator: Record, model: Model) -> dict[str, Any]:
    known, hidden = model.parameters.is_known, model.parameters.hidden
    return {
        "nobs": model.nobs,
        "n_missing": model.observations.n_missing,
        "reason": model.remark,
        "hidden": [] if hidden is None or not known else hidden.nonzero()[0].tolist(),
        "estimates": estimator.write(model) if known else None,
        "covariance": write_covariance(model.chosen) if known and model.chosen else None,
    }


def _write_alone(estimator: Record, model: Model) -> dict[str, Any]:
    record = _write_member(estimator, model)
    if (near := model.nearby_to_predict()) is not None:
        origins = {label: values.write_vector(np.array(own)) for label, own in near.origins.items()}
        fit = _write_member(estimator, near.model)
        if not _flaws(fit, near.model, record, model):  # or else the file would be refused
            record["nearby"] = {"origins": origins, "fit": fit}
    return record


def read(saved: dict[str, Any], env: Mapping[str, Any]) -> Model | GroupedModel:
    """The model that `write` described, or an error if `saved` is anything else."""
    try:
        model = _read(migration.current(saved), env)
    except LinmodError:
        raise
    except KeyError as error:
        raise LinmodError(f"the saved model is damaged: it lacks {error}") from None
    except (ValueError, TypeError, IndexError, ArithmeticError, RecursionError) as error:
        raise LinmodError(f"the saved model is damaged: {error}") from None
    called = {part.function for part in _parts(_predictors(model.spec)) if isinstance(part, Call)}
    if absent := [name for name, one in model.spec.learned.functions.items() if not one and name in called]:
        raise LinmodError(
            f"its formula calls {listing(absent)}, which came from env=, and a file holds no code; "
            f"supply the same function again with load(path, env={{{absent[0]!r}: ...}})"
        )
    return model


def _read(saved: dict[str, Any], env: Mapping[str, Any]) -> Model | GroupedModel:
    layers.register(name := typed(saved["kind"], str))
    kind = KINDS.get(name)
    if kind is None or not issubclass(kind, Record):
        raise LinmodError(
            f"its kind of model, {saved['kind'][:40]!r}, is not one that linmod has; import the module that "
            "defines it first, or upgrade linmod"
        )
    spec, estimator = Spec.from_dict(saved["design"], env), kind.from_settings(typed(saved["settings"], dict))
    fits, member = saved["fits"], partial(_read_member, spec=spec, estimator=estimator)
    if not isinstance(fits, stacked.Records):
        fits = each(fits, dict)
        if len(fits) >= stacked.FEW and isinstance(estimator, Vectorised):
            fits = stacked.Records.of(values.text(fits).encode()) or fits
    is_stacked = isinstance(estimator, Vectorised) and isinstance(fits, stacked.Records)
    plain, columns = stacked.read(cast(Vectorised, estimator), fits, member) if is_stacked else ([], {})
    # For now, the first of the plain groups stands for them all.
    standing = dict.fromkeys(plain, member(fits[plain[0]])) if plain else {}
    models = [standing.get(group) or member(fits[group]) for group in range(len(fits))]
    if saved["by"] is None:
        require(len(models) == 1, "there must be one fit where there are no keys")
        if (near := fits[0].get("nearby")) is not None:
            models[0].keep_nearby(_read_nearby(typed(near, dict), fits[0], models[0], spec, estimator))
        return models[0]
    keys = {typed(key["name"], str): values.read_key(key, len(models)) for key in each(saved["by"], dict)}
    require(
        keys and models and len(Grouping(keys).positions) == len(models), "the keys do not match the groups"
    )
    n_missing = sum(
        model.observations.n_missing for group, model in enumerate(models) if group not in standing
    )
    n_missing += sum(columns["n_missing"].tolist()) if plain else 0
    observations = Observations(spec, n_missing, _WHY_ABSENT)
    grouped = assemble(estimator, observations, Grouping(keys), models)
    if plain:
        stacked.fill(grouped, plain, columns)
        grouped.members = OnDemand(fits, member)
    return grouped


def _read_nearby(
    record: dict[str, Any], first: dict[str, Any], model: Model, spec: Spec, estimator: Record
) -> Nearby:
    near, origins = _read_member(typed(record["fit"], dict), spec, estimator), {}
    for label, saved in typed(record["origins"], dict).items():
        variable = model.spec.variables[label]
        origins[label] = values.read_vector(saved, variable.width).tolist()
        require(variable.contrast is None and np.isfinite(origins[label]).all(), "an origin is not a number")
    require(origins, "the nearby fit has no origins")
    same = near.parameters.is_known and np.array_equal(near.parameters.aliased, model.parameters.aliased)
    require(same and (near.chosen is None) == (model.chosen is None), "the nearby fit is of another model")
    flaws = _flaws(record["fit"], near, first, model)
    require(not flaws, f"the nearby fit has {' and '.join(flaws)}")
    return Nearby(origins, near, model.chosen)


def _flaws(record: dict[str, Any], near: Model, first: dict[str, Any], model: Model) -> list[str]:
    """What is wrong with a nearby fit alone. Both fits may be singular or hold NaN, as under separation."""
    if fields := set(_out_of_range(record)).difference(_out_of_range({**first, "nearby": None})):
        return [f"a number out of range in {name!r}" for name in sorted(fields)]
    return ["a singular matrix"] if _is_singular(near) and not _is_singular(model) else []


def _out_of_range(saved: Any, name: str = "") -> Iterator[str]:
    """The fields whose size is not finite, or has a square that overflows or underflows."""
    if isinstance(saved, list) and set(map(type, saved)) == {float}:
        saved = sum(map(abs, saved))
    if isinstance(saved, dict | list):
        for key, item in saved.items() if isinstance(saved, dict) else ((name, item) for item in saved):
            yield from _out_of_range(item, key)
    elif saved in values.SPECIAL.values() or (
        isinstance(saved, int | float) and saved and not 1e-150 < abs(saved) < 1e150
    ):
        yield name


@np.errstate(all="ignore")
def _is_singular(model: Model) -> bool:
    """Whether its covariance or its null space lacks the rank that its aliased columns imply."""
    if isinstance(model, SeveralFits):
        return any(_is_singular(one) for _, one in model.each_fit())
    aliased = model.parameters.aliased
    try:
        parts = model.classical_covariance().basis[~aliased], model.parameters.null_space[aliased]
        scaled = (rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in parts if len(rows))
        return any(not np.isfinite(rows).all() or np.linalg.matrix_rank(rows) < len(rows) for rows in scaled)
    except (np.linalg.LinAlgError, LinmodError):
        return True


def _read_member(record: dict[str, Any], spec: Spec, estimator: Record) -> Model:
    nobs, reason = values.read_count(record["nobs"]), record["reason"]
    observations = Observations(spec, values.read_count(record["n_missing"]), _WHY_ABSENT)
    if record["estimates"] is None:
        model = without_estimates(estimator, observations, nobs, typed(reason, str))
        model.join_group(model.parameters.aliased.copy(), reason)
        return model
    model = estimator.read(typed(record["estimates"], dict), observations, nobs)
    if reason is not None or record["hidden"] != []:
        model.join_group(read_mask(record["hidden"], len(model.names)), typed(reason, str))
    if record["covariance"] is not None:
        model.chosen = read_covariance(typed(record["covariance"], dict), len(model.names))
    return model
