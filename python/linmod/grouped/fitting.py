"""Fitting each group, and saying what is wrong with which."""

from __future__ import annotations

from collections.abc import Sequence

from linmod.data.batches import with_progress
from linmod.design import ModelFrame
from linmod.design.observations import InMemory, Observations
from linmod.errors import LinmodError
from linmod.grouped.estimates import GroupEstimates
from linmod.grouped.keys import Grouping
from linmod.grouped.members import Members, without_estimates
from linmod.grouped.model import GroupedModel, warn_by_category
from linmod.grouped.rows import GroupedRows
from linmod.grouped.vectorised import Vectorised, VectorisedModel, fit_at_once
from linmod.model.protocol import Estimator, Model


def fit_groups(estimator: Estimator, frame: ModelFrame) -> GroupedModel:
    """Fit each group of a frame that has keys, and warn of what is wrong."""
    frame.spec.check_response()
    assert frame.keys is not None
    grouping, codes = Grouping.of_rows(frame.keys, frame.subset_rows)
    frame.keys = None
    rows = GroupedRows(InMemory(frame), frame, codes, len(grouping))
    model: GroupedModel
    if isinstance(estimator, Vectorised):
        model, problems = fit_at_once(estimator, rows, grouping)
    else:
        models, errors = _one_by_one(estimator, rows)
        estimates = GroupEstimates.of_models(frame.spec, models, errors)
        estimates.hide_ties(rows)
        own = {group: one.problems() for group, one in enumerate(models) if group not in errors}
        problems = estimates.explained(rows, {group: found for group, found in own.items() if found})
        model = GroupedModel(estimator, rows.observations, grouping, estimates, {}, Members(models, rows))
    model.reasons.update({group: "; ".join(one.message for one in own) for group, own in problems.items()})
    for group, member in enumerate(model.members.models):
        member.join_group(model.estimates.hidden[group], model.reasons.get(group))
    warn_by_category(grouping, problems, "; .reasons has every group's reason")
    return model


def _one_by_one(estimator: Estimator, rows: GroupedRows) -> tuple[list[Model], dict[int, str]]:
    """Each group's model, and why some have none. What stops every group is an error of the whole call."""
    models, errors, first_refusal = [], {}, None
    for group, nobs in enumerate(with_progress(rows.active.sizes().tolist(), "fitting", "groups")):
        observations = InMemory(rows.view(group))
        try:
            if nobs:
                models.append(estimator.fit(observations))
                continue
            errors[group] = "there are no usable rows"
        except LinmodError as error:
            errors[group], first_refusal = str(error), first_refusal or error
        models.append(without_estimates(estimator, observations, nobs, errors[group]))
    if first_refusal and len(errors) == len(models):
        raise first_refusal
    return models, errors


def assemble(
    estimator: Estimator, observations: Observations, grouping: Grouping, models: Sequence[Model]
) -> GroupedModel:
    """The grouped model of members that a file held."""
    reasons = {group: model.remark for group, model in enumerate(models) if model.remark is not None}
    errors = {group: reasons[group] for group, model in enumerate(models) if not model.parameters.is_known}
    estimates = GroupEstimates.of_models(observations.spec, models, errors)
    parts = (observations, grouping, estimates, reasons, Members(models))
    if isinstance(estimator, Vectorised) and all(model.chosen is None for model in models):
        return VectorisedModel(estimator, *parts, estimator.stack(models))
    return GroupedModel(estimator, *parts)
