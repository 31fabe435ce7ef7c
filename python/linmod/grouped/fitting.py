"""Fitting each group, and saying what is wrong with which."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import TypeVar

from linmod import _native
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

_T = TypeVar("_T")
# About the seconds for which a fit holds the GIL, and how many fits are timed against that.
_IN_PYTHON, _TIMED = 4e-4, 3
# Larger or slower groups are fitted on the calling thread, where Ctrl-C reaches them at once.
_MOST_ROWS, _MOST_SECONDS = 10_000, 0.2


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


def _overlapped(task: Callable[[int], _T], count: int, may_share: bool) -> Generator[_T, None, None]:
    """The task's results for 0, 1, ... in order. If it proves slow enough, threads share the rest."""
    times = []
    for k in range(min(count, _TIMED)):
        start = time.perf_counter()
        result = task(k)
        times.append(time.perf_counter() - start)
        yield result
    rest = range(len(times), count)
    threads = min(_native.threads(), int(min(times, default=0) / _IN_PYTHON), len(rest))
    if threads < 2 or not may_share or max(times) > _MOST_SECONDS:
        yield from map(task, rest)
        return
    pool = ThreadPoolExecutor(threads)
    try:
        yield from pool.map(task, rest)
    finally:
        pool.shutdown(cancel_futures=True)


def _one_by_one(estimator: Estimator, rows: GroupedRows) -> tuple[list[Model], dict[int, str]]:
    """Each group's model, and why some have none. What stops every group is an error of the whole call."""
    sizes = rows.active.sizes().tolist()

    def fit(group: int) -> Model | LinmodError | None:
        try:
            return estimator.fit(InMemory(rows.view(group))) if sizes[group] else None
        except LinmodError as error:
            return error

    models, errors, first_refusal = [], {}, None
    with closing(_overlapped(fit, len(sizes), max(sizes, default=0) <= _MOST_ROWS)) as results:
        for group, nobs in enumerate(with_progress(sizes, "fitting", "groups")):
            found = next(results)
            if not isinstance(found, Model):
                errors[group] = "there are no usable rows" if found is None else str(found)
                first_refusal = first_refusal or found
                found = without_estimates(estimator, InMemory(rows.view(group)), nobs, errors[group])
            models.append(found)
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
