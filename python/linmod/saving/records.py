"""A model as the fields of the saved format's version 1, and back."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from linmod import families
from linmod.data.text import listing
from linmod.design import Spec
from linmod.design.observations import Observations
from linmod.design.record import each, require, typed
from linmod.errors import LinmodError
from linmod.estimators.glm.model import GlmFit, Settings
from linmod.estimators.linear.model import LinearFit, Norms
from linmod.formula import Node, names_in
from linmod.formula.nodes import Call, Name, walk
from linmod.grouped.estimates import GroupEstimates
from linmod.grouped.fit import GroupedFit
from linmod.grouped.keys import Grouping
from linmod.grouped.members import SavedMembers, without_estimates
from linmod.model.fit import Fit
from linmod.model.parameters import GlmOutcome, Mask, Solution
from linmod.saving import values

_WHY_ABSENT = "this model was loaded from a file, which holds no data"
_NORMS = ("residual_norm", "explained_norm", "log_weights")
_TOTALS = ("deviance", "null_deviance", "pearson", "loglik")


def write(model: Fit | GroupedFit) -> dict[str, Any]:
    """The fields that describe `model`."""
    settings = model.settings if isinstance(model, GlmFit | GroupedFit) else None
    fits, by = [model], None
    if isinstance(model, GroupedFit):
        fits = [model.members.shared(group) for group in range(len(model))]
        by = [values.write_key(name, key) for name, key in model.grouping.keys.items()]
    glm = settings and {
        "family": settings.family.name,
        "arguments": settings.family.arguments,
        "firth": bool(settings.firth),
        "max_iter": int(settings.max_iter),
    }
    design = _without_row_choices(model.spec).to_dict()
    return {"glm": glm, "design": design, "by": by, "fits": [_write_fit(fit) for fit in fits]}  # type: ignore[arg-type]


def _parts(nodes: Iterable[Node]) -> list[Node]:
    return [part for node in nodes for part in walk(node)]


def _predictors(spec: Spec) -> list[Node]:
    return [*(variable.node for variable in spec.variables.values()), *spec.offsets]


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
    learned = spec.learned
    kept: dict[str, Any] = {
        field: {label: value for label, value in getattr(learned, field).items() if label in labels}
        for field in ("state", "constants", "functions")
    }
    return replace(spec, learned=replace(learned, **kept, entangled=learned.entangled & labels))


def _write_fit(fit: Fit) -> dict[str, Any]:
    found, p = fit.solution, len(fit.spec.names)
    saved = {"nobs": fit.nobs, "n_missing": fit.observations.n_missing, "reason": fit._remark}
    if math.isnan(found.centre[-1]):
        return {**saved, "estimates": None}
    estimates = {
        "coef": values.write_vector(found.coef),
        "unit_se": values.write_vector(found.unit_se),
        "aliased": found.aliased.nonzero()[0].tolist(),
        "hidden": [] if fit._hidden is None else fit._hidden.nonzero()[0].tolist(),
        "centre": values.write_vector(found.centre),
        "centred_coef": values.write_vector(found.centred_coef),
        "r": values.write_triangle(found.centred_r[:p, :p]),
        "r_inverse": values.write_triangle(found.centred_root),
        "null_space": values.write_columns(found.null_space),
    }
    if isinstance(fit, GlmFit):
        outcome = fit.outcome
        own: dict[str, Any] = {
            **{name: values.write_number(getattr(outcome, name)) for name in _TOTALS},
            "fractional": bool(outcome.fractional),
            "iterations": outcome.iterations,
            "status": outcome.status,
            "divergent": values.write_columns(outcome.divergent),
            "theta": None
            if outcome.theta is None
            else values.write_vector(np.array([outcome.theta, outcome.theta_se])),
        }
    else:
        assert isinstance(fit, LinearFit)
        own = dict(zip(_NORMS, map(values.write_number, fit.norms), strict=True))
        own |= {"effects": values.write_vector(found.centred_r[:p, p]), "residuals": _write_residuals(fit)}
    return {**saved, "estimates": estimates | own}


def _write_residuals(fit: LinearFit) -> dict[str, Any] | None:
    """What the summary shows of them. Labels are data, unless they are just the rows' numbers."""
    shown = fit.residual_fields()
    if shown["residuals"] is None:
        return None
    rows = shown.get("residual_labels")
    if rows is not None and fit.observations.in_memory:
        frame = fit.frame
        if frame.index.name is not None or not pd.api.types.is_integer_dtype(frame.index):
            rows = range(frame.n) if frame.rows is None else frame.rows
    return {
        "values": values.write_vector(shown["residuals"]),
        "rows": None if rows is None else list(map(int, rows)),
        "weighted": shown["weighted"],
    }


def read(saved: dict[str, Any], env: Mapping[str, Any]) -> Fit | GroupedFit:
    """The model that `write` described, or an error if `saved` is anything else."""
    try:
        model = _read(saved, env)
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


def _read(saved: dict[str, Any], env: Mapping[str, Any]) -> Fit | GroupedFit:
    spec, settings = Spec.from_dict(saved["design"], env), None
    if (glm := saved["glm"]) is not None:
        require(glm["family"] in families.BY_NAME, "the family is unknown")
        family = families.BY_NAME[glm["family"]](**glm["arguments"])
        settings = Settings(family, typed(glm["firth"], bool), values.read_count(glm["max_iter"]))
    records = each(saved["fits"], dict)
    if "weights" not in saved["design"] and any(_was_weighted(record, settings) for record in records):
        spec = replace(spec, weights_array=True)
    fits = [_read_fit(record, spec, settings) for record in records]
    if saved["by"] is None:
        require(len(fits) == 1, "there must be one fit where there are no keys")
        return fits[0]
    keys = {typed(key["name"], str): values.read_key(key, len(fits)) for key in each(saved["by"], dict)}
    require(keys and fits and len(Grouping(keys).positions) == len(fits), "the keys do not match the groups")
    reasons = {group: fit._remark for group, fit in enumerate(fits) if fit._remark is not None}
    errors = {group: reasons[group] for group, record in enumerate(records) if record["estimates"] is None}
    estimates = GroupEstimates.of_fits(spec, settings and settings.family, fits, errors)
    estimates.hidden = np.array([fit._hidden for fit in fits])
    observations = Observations(spec, sum(fit.observations.n_missing for fit in fits), _WHY_ABSENT)
    return GroupedFit(observations, Grouping(keys), estimates, reasons, settings, SavedMembers(fits))


def _was_weighted(record: dict[str, Any], settings: Settings | None) -> bool:
    """Whether a normal model had weights, which its likelihood shows where its design does not say."""
    saved, nobs = record["estimates"], record["nobs"]
    if saved is None or (settings is not None and settings.family.name != "gaussian"):
        return False
    if settings is None:
        return saved["log_weights"] != 0 or bool(saved["residuals"] and saved["residuals"]["weighted"])
    loglik, deviance = (values.read_number(saved[name]) for name in ("loglik", "deviance"))
    return deviance > 0 and abs(2 * loglik / nobs + math.log(2 * math.pi * deviance / nobs) + 1) > 1e-9


def _read_mask(saved: Any, p: int) -> Mask:
    mask = np.zeros(p, dtype=bool)
    mask[values.read_positions(saved, p)] = True
    return mask


def _read_fit(record: dict[str, Any], spec: Spec, settings: Settings | None) -> Fit:
    p, saved, reason = len(spec.names), record["estimates"], record["reason"]
    nobs, n_missing = values.read_count(record["nobs"]), values.read_count(record["n_missing"])
    if saved is None:
        fit = without_estimates(spec, settings, nobs, n_missing, typed(reason, str))
        fit._hidden = np.ones(p, dtype=bool)
    else:
        observations, solution = Observations(spec, n_missing, _WHY_ABSENT), _read_solution(saved, nobs, p)
        if settings is None:
            fit = _read_linear(saved, observations, solution)
        else:
            fit = GlmFit(observations, solution, _read_outcome(saved, p), settings)
        fit._hidden = _read_mask(saved["hidden"], p)
    fit._remark = None if reason is None else typed(reason, str)
    return fit


def _read_solution(saved: dict[str, Any], nobs: int, p: int) -> Solution:
    aliased, null_space = _read_mask(saved["aliased"], p), values.read_columns(saved["null_space"], p)
    rank, triangle = p - int(aliased.sum()), values.read_triangle(saved["r"], p)
    require(null_space.shape[1] == p - rank and nobs >= max(rank, 1), "the rank does not match the sizes")
    r = np.zeros((p + 1, p + 1))
    r[:p, :p] = triangle
    return Solution(
        nobs=nobs,
        rank=rank,
        aliased=aliased,
        centre=values.read_vector(saved["centre"], p + 1),
        centred_r=r,
        centred_root=values.read_triangle(saved["r_inverse"], p),
        null_space=null_space,
        **{name: values.read_vector(saved[name], p) for name in ("coef", "unit_se", "centred_coef")},
    )


def _read_linear(saved: dict[str, Any], observations: Observations, solution: Solution) -> LinearFit:
    norms = Norms(*(values.read_number(saved[name]) for name in _NORMS))
    solution.centred_r[:-1, -1] = values.read_vector(saved["effects"], len(solution.coef))
    solution.centred_r[-1, -1] = norms.residual
    fit = LinearFit(observations, solution, norms)
    if (shown := saved["residuals"]) is not None:
        labels = None if shown["rows"] is None else list(map(str, each(shown["rows"], int)))
        fit.saved_residuals = {
            "residuals": values.read_vector(shown["values"], 5 if labels is None else len(labels)),
            "residual_labels": labels,
            "weighted": typed(shown["weighted"], bool),
        }
    return fit


def _read_outcome(saved: dict[str, Any], p: int) -> GlmOutcome:
    require(saved["status"] in ("converged", "boundary", "not converged"), "the status is unknown")
    theta, theta_se = (
        (None, None) if saved["theta"] is None else values.read_vector(saved["theta"], 2).tolist()
    )
    return GlmOutcome(
        **{name: values.read_number(saved[name]) for name in _TOTALS},
        fractional=typed(saved["fractional"], bool),
        iterations=values.read_count(saved["iterations"]),
        status=saved["status"],
        divergent=values.read_columns(saved["divergent"], p),
        theta=theta,
        theta_se=theta_se,
    )
