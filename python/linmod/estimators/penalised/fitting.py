"""From a formula and data, of any kind and in any groups, to a path."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from linmod.data.arrays import library_of
from linmod.data.frames import is_lazy, open_source
from linmod.design import ModelFrame, build
from linmod.design.observations import InMemory, Observations, take
from linmod.errors import LinmodError
from linmod.estimators.penalised.engine import MOST_GATHERED
from linmod.estimators.penalised.estimator import PenalisedEstimator
from linmod.estimators.penalised.folds import NO_FOLDS, Folds, check_count, check_seed, is_count, read_labels
from linmod.estimators.penalised.model import PenalisedModel
from linmod.estimators.penalised.path import GroupedPath, Path, PenalisedPath
from linmod.estimators.penalised.penalty import read_lambdas
from linmod.estimators.penalised.relearning import learns
from linmod.formula import Formula, Name, parse
from linmod.grouped import fit_groups, key_names
from linmod.model.problems import Problem
from linmod.model.protocol import Estimator

if TYPE_CHECKING:
    from linmod._native import Floats


class _PathEnd(PenalisedModel):
    """Stands for a group's whole path, where a model is wanted."""

    path: Path

    def problems(self) -> list[Problem]:
        return self.path.problems()


class _Paths(Estimator):
    """Fits the path of some of a frame's rows. `folds` is None, a count, or each row's code."""

    def __init__(self, estimator: PenalisedEstimator, lambdas: Floats | None, folds: Any, seed: int) -> None:
        self.estimator, self.lambdas, self.folds, self.seed = estimator, lambdas, folds, seed
        self.family = estimator.family

    def path(self, observations: Observations, count: int) -> Path:
        folds, rows = NO_FOLDS, observations.active
        if self.folds is not None and is_count(self.folds):
            folds = Folds.random(self.folds, self.seed, count if rows is None else len(rows))
        elif self.folds is not None:
            folds = Folds.given(take(self.folds, rows))
        return Path(self.estimator, observations, self.estimator.solve(observations, self.lambdas, folds))

    def fit(self, observations: Observations) -> _PathEnd:
        assert observations.active is not None
        path = self.path(observations, len(observations.active))
        first = path.model(0)
        end = _PathEnd(first.estimator, observations, first.parameters, first.outcome)
        end.path = path
        return end

    def without_estimates(self, observations: Observations, nobs: int) -> Any:
        return self.estimator.without_estimates(observations, nobs)


def _by_group(paths: _Paths, frame: ModelFrame) -> GroupedPath:
    model = fit_groups(paths, frame)
    model.estimator = paths.estimator
    members = enumerate(model.members.models)
    return GroupedPath(model, {group: one.path for group, one in members if isinstance(one, _PathEnd)})


def _without_folds(parsed: Formula, names: list[str], folds: str, by: Any) -> Formula:
    """A `.` does not take in the column of folds."""
    left_out = {folds, *(() if by is None else key_names(by))}
    return parsed.expand(name for name in names if name not in left_out)


def _in_memory(paths: _Paths, parsed: Formula, data: Any, by: Any, options: dict[str, Any]) -> ModelFrame:
    """The rows, whose folds `paths` is given as codes."""
    folds = paths.folds
    if isinstance(folds, str) and parsed.has_dot:
        data = open_source(data, parsed.names, snapshot=True)
        parsed = _without_folds(parsed, data.names(), folds, by)
    frame = build(parsed, data, by=None if by is None else key_names(by), **options)
    frame.spec.check_response()
    if not (folds is None or is_count(folds)):
        paths.folds = read_labels(frame, InMemory(frame).active, folds)
    return frame


def _collected(data: Any, columns: list[str]) -> Any:
    """Some columns of lazy data, in one reading."""
    if (library := library_of(data)) == "polars":
        return data.select(columns).collect()
    return data.to_table(columns=columns) if library == "pyarrow" else data[columns].compute()


def _in_batches(paths: _Paths, parsed: Formula, data: Any, options: dict[str, Any]) -> Path:
    from linmod.design.lazy import Kept

    with Kept() as kept:
        return _keeping_batches(paths, parsed, data, options, kept)


def _keeping_batches(paths: _Paths, parsed: Formula, data: Any, options: dict[str, Any], kept: Any) -> Path:
    from linmod.design.lazy import observe, reader_for

    given, folds = paths.folds, NO_FOLDS
    if isinstance(given, str):  # as a grouping factor, its levels are found along with the other factors'
        if parsed.has_dot:
            parsed = _without_folds(parsed, reader_for(data).empty().names(), given, None)
        parsed = replace(parsed, groupings=((Name(given),),))
    elif not (given is None or is_count(given)):
        raise LinmodError("for lazy data, folds must be a number or a column's name, not an array")
    observations = observe(parsed, data, kept=kept, **options)
    observations.spec.check_response()
    values = (observations.tally.rows + observations.n_missing) * len(observations.columns)
    if (
        given is not None
        and learns(observations.spec)
        and values <= MOST_GATHERED
        and options["subset"] is None
    ):
        # Each fold learns from its own rows. Beyond this size, leaving some out changes little.
        parsed = replace(observations.spec.parsed, groupings=())
        frame = _in_memory(paths, parsed, _collected(data, observations.columns), None, options)
        return paths.path(InMemory(frame), frame.n)
    if isinstance(given, str):
        folds = Folds(check_count(len(observations.spec.groupings[0]), observations.tally.rows))
    elif given is not None:
        folds = Folds(check_count(given, observations.tally.rows), None, paths.seed, observations.starts)
    return Path(paths.estimator, observations, paths.estimator.solve(observations, paths.lambdas, folds))


def fit_path(
    estimator: PenalisedEstimator,
    formula: str,
    data: Any,
    lambdas: Any,
    folds: Any,
    seed: int,
    by: Any,
    **options: Any,
) -> PenalisedPath | GroupedPath:
    """The path of `formula` on `data`, or on each of its groups, with its warnings. `options` are `lm`'s."""
    options |= {"binomial": estimator.family.is_binomial, "free_terms": estimator.free_terms}
    parsed = parse(formula)
    paths = _Paths(estimator, None if lambdas is None else read_lambdas(lambdas), folds, check_seed(seed))
    if parsed.parts or parsed.groupings:
        raise LinmodError("a penalised fit takes no part after a bar; add the factor as a term")
    if by is None and is_lazy(data):
        path = _in_batches(paths, parsed, data, options)
    else:
        frame = _in_memory(paths, parsed, data, by, options)
        if by is not None:
            return _by_group(paths, frame)
        path = paths.path(InMemory(frame), frame.n)
    for problem in path.problems():
        problem.warn()
    return PenalisedPath(path)
