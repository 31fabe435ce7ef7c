"""The fits along a path as users hold them, for all the rows or for each group."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linmod.data import shortcuts
from linmod.design.observations import InMemory, Observations
from linmod.errors import LinmodError, lists_keywords
from linmod.estimators.penalised.engine import Solutions
from linmod.estimators.penalised.estimator import PenalisedEstimator
from linmod.estimators.penalised.fit import PenalisedFit
from linmod.estimators.penalised.model import PenalisedModel, separation, unconverged
from linmod.estimators.penalised.penalty import check_number
from linmod.grouped.estimates import GroupEstimates
from linmod.grouped.fit import GroupedFit
from linmod.grouped.members import Members
from linmod.grouped.model import GroupedModel, warn_by_category
from linmod.model import labelling
from linmod.model.problems import Problem
from linmod.report.base import Block, Report
from linmod.report.tables import frame_grid

if TYPE_CHECKING:
    from typing import Literal

    from matplotlib.figure import Figure

    from linmod._native import Floats

_ROWS_PRINTED = 12


@dataclass(eq=False)
class Path:
    """The solutions for some rows, and what it takes to make a fit of one or to solve at another lambda."""

    estimator: PenalisedEstimator
    observations: Observations
    solutions: Solutions

    def __post_init__(self) -> None:
        self.separated = self.estimator.separated(self.observations, self.solutions.lambdas[0])

    def model(self, place: int) -> PenalisedModel:
        separated = self.separated
        if place and not self.solutions.lambdas[place]:
            separated = self.estimator.separated(self.observations, 0)
        return self.estimator.model(self.observations, self.solutions, place, separated)

    def at(self, lam: float) -> PenalisedModel:
        if len(places := np.flatnonzero(self.solutions.lambdas == lam)):
            return self.model(places[0])
        return self.estimator.changed(lam=lam).fit(self.observations)

    def cross_validated(self, use: str) -> Solutions:
        if not len(self.solutions.fold_weights):
            raise LinmodError(f"{use} needs cross-validation; fit the path with folds=, such as folds=10")
        return self.solutions

    def best(self, rule: str) -> PenalisedModel:
        return self.model(self.cross_validated("best").best(rule))

    def problems(self) -> list[Problem]:
        solutions, found = self.solutions, separation(self.separated)
        for what, met in (("the fit", solutions.converged), ("some fold's fit", solutions.folds_converged)):
            if not (found or met.all()):
                failed = solutions.lambdas[~met]
                where = (
                    f"at {len(failed):,} lambda{'s' * (len(failed) > 1)}, the largest {failed[0]:.4g}, {what}"
                )
                found.append(unconverged(where, self.estimator.family))
        return found


def _needs_a_lambda(path: object, name: str) -> AttributeError:
    advice = f"; choose a lambda first, as in path.at(0.1).{name} or path.best().{name}"
    return AttributeError(
        f"a {type(path).__name__} has no member {name!r}" + advice * (name in dir(PenalisedFit))
    )


@lists_keywords
class PenalisedPath(Report):
    """The fits at a sequence of lambdas, as `elastic_net`, `lasso` and `ridge` return them.

    Examples
    --------
    >>> from linmod import datasets, lasso
    >>> path = lasso("mpg ~ wt + hp + qsec", datasets.load("mtcars"), folds=4)
    >>> path.path.shape, path.cv.columns.tolist()
    ((100, 4), ['deviance', 'std_error', 'nonzero'])
    """

    def __init__(self, path: Path) -> None:
        self._path = path

    if not TYPE_CHECKING:  # or type checkers would accept any name

        def __getattr__(self, name: str) -> Any:
            raise _needs_a_lambda(self, name)

    @property
    def formula(self) -> str:
        """The formula as R prints it, with `.` expanded."""
        return self._path.observations.spec.formula

    @property
    def nobs(self) -> int:
        """The number of rows used, those of zero weight aside."""
        return self._path.solutions.nobs

    @property
    def lambdas(self) -> Floats:
        """The lambdas, largest first."""
        return self._path.solutions.lambdas.copy()

    def _index(self) -> pd.Index:
        return pd.Index(self.lambdas, name="lambda", copy=False)

    def _nonzero(self) -> Any:
        coef = self._path.solutions.centred_coef
        return np.count_nonzero(coef[:, self._path.observations.spec.intercept :], axis=1)

    @property
    def path(self) -> pd.DataFrame:
        """The coefficients in the data's units: a row for each lambda, and a column for each coefficient."""
        names = labelling.coefficient_index(self._path.observations.spec.names)
        return shortcuts.matrix(self._path.solutions.coef(), self._index(), names)

    @property
    @np.errstate(all="ignore")
    def table(self) -> pd.DataFrame:
        """By lambda: how many coefficients are `nonzero`, the `deviance`, and the share `explained`."""
        solutions = self._path.solutions
        columns = {"nonzero": self._nonzero(), "deviance": solutions.deviance.copy()}
        columns |= {"explained": 1 - solutions.deviance / solutions.null_deviance}
        return labelling.frame({**columns, "converged": solutions.converged.copy()}, self._index())

    @property
    def cv(self) -> pd.DataFrame:
        """By lambda: the mean held-out `deviance`, its `std_error`, and the `nonzero` coefficients."""
        mean, error = self._path.cross_validated("cv").curve
        columns = {"deviance": mean.copy(), "std_error": error.copy(), "nonzero": self._nonzero()}
        return labelling.frame(columns, self._index())

    def at(self, lam: float) -> PenalisedFit:
        """The fit at exactly this lambda. One that is not on the path is solved for, from the data.

        Parameters
        ----------
        lam : float
            Any number that is not negative.

        Returns
        -------
        PenalisedFit
            It predicts and saves, but has no standard errors or tests.

        Examples
        --------
        >>> from linmod import datasets, lasso
        >>> lasso("mpg ~ wt + qsec", datasets.load("mtcars")).at(3).coef.round(2).to_dict()
        {'(Intercept)': 27.26, 'wt': -2.23, 'qsec': 0.0}
        """
        model = self._path.at(check_number("lambda", lam))
        model.warn()
        return PenalisedFit(model)

    def best(self, rule: Literal["min", "1se"] = "min") -> PenalisedFit:
        """The fit to all the rows at the lambda that cross-validation chooses.

        Parameters
        ----------
        rule : {"min", "1se"}, default "min"
            The lambda of the least held-out deviance, or the largest within one standard error of that.

        Returns
        -------
        PenalisedFit
            Its `lam` is that lambda.

        Examples
        --------
        >>> from linmod import datasets, lasso
        >>> path = lasso("mpg ~ .", datasets.load("mtcars"), folds=4)
        >>> path.best("1se").lam > path.best().lam
        True
        """
        model = self._path.best(rule)
        model.warn()
        return PenalisedFit(model)

    def plot(self, *, ax: Any = None, labels: int = 8) -> Figure:
        """Draw the coefficients against lambda and, with folds, the cross-validation curve.

        Parameters
        ----------
        ax : matplotlib Axes or sequence of those, optional
            Where to draw, one for each panel. By default, a new figure.
        labels : int, default 8
            How many of the largest coefficients to name.

        Returns
        -------
        matplotlib.figure.Figure
            The figure that holds the panels.

        Examples
        --------
        >>> from linmod import datasets, lasso
        >>> lasso("mpg ~ .", datasets.load("mtcars"), folds=4).plot().savefig("path.png")
        """
        from linmod.plot.paths import Curve, draw_paths

        solutions, spec, curve = self._path.solutions, self._path.observations.spec, None
        if len(solutions.fold_weights):
            chosen = {rule: solutions.lambdas[solutions.best(rule)] for rule in ("min", "1se")}
            curve = Curve(*solutions.curve, chosen)
        first, count = int(spec.intercept), int(check_number("labels", labels))
        coef = solutions.centred_coef[:, first:]
        return draw_paths(solutions.lambdas, coef, spec.names[first:], curve, labels=count, ax=ax)

    def _blocks(self) -> Iterator[Block]:
        path, table = self._path, self.table
        spec, solutions = path.observations.spec, path.solutions
        formula = spec.formula if len(spec.formula) < 400 else f"{spec.formula[:200]} ..."
        arguments = ", ".join([f"formula = {formula}", *path.estimator.arguments, *spec.call_arguments])
        yield f"\nCall:\nelastic_net({arguments})\n"
        shown = np.unique(np.linspace(0, len(table) - 1, _ROWS_PRINTED).round().astype(int))
        yield f"{len(shown)} of {len(table):,} lambdas:"
        yield frame_grid(
            table.iloc[shown].reset_index()[["lambda", "nonzero", "explained"]], 4, row_names=False
        )
        if folds := len(solutions.fold_weights):
            chosen = self.cv.iloc[[solutions.best("min"), solutions.best("1se")]].reset_index()
            yield f"\nHeld-out deviance, in {folds:,} folds:"
            yield frame_grid(chosen.set_axis(["min", "1se"]), 4)
        yield ""


@lists_keywords
class GroupedPath(Mapping[Any, PenalisedPath]):
    """A path for each group, as `elastic_net`, `lasso` and `ridge` return them with `by=`.

    It maps each key to that group's `PenalisedPath`. Unless `lambdas` were given, each has its own.

    Examples
    --------
    >>> from linmod import datasets, lasso
    >>> paths = lasso("mpg ~ wt + hp", datasets.load("mtcars"), by="am")
    >>> paths[1].nobs, paths.at(1).coef.shape
    (13, (2, 3))
    """

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(self, model: GroupedModel, paths: dict[int, Path]) -> None:
        self._model, self._paths = model, paths

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            raise _needs_a_lambda(self, name)

    def __len__(self) -> int:
        return len(self._paths)

    def __iter__(self) -> Iterator[Any]:
        return (key for key, group in self._model.grouping.positions.items() if group in self._paths)

    def __getitem__(self, key: Any) -> PenalisedPath:
        if (group := self._model.grouping.position(key)) not in self._paths:
            raise KeyError(f"the group {key!r} has no path: {self._model.reasons[group]}")
        path = copy.copy(self._paths[group])
        path.observations = InMemory(self._model.rows("a group's path").extract(group))
        return PenalisedPath(path)

    def __repr__(self) -> str:
        return f"\nCall:\n{self._model.call}\n\nPaths of {len(self):,} groups; see .path, .at() and .best()\n"

    def _stacked(self, member: str) -> pd.DataFrame:
        tables = [getattr(PenalisedPath(path), member) for path in self._paths.values()]
        keys = self._model.grouping.index.take(list(self._paths))
        return pd.concat(tables, keys=keys, names=[*keys.names, "lambda"])

    @property
    def path(self) -> pd.DataFrame:
        """Every group's coefficients, indexed by the keys and then `lambda`."""
        return self._stacked("path")

    @property
    def cv(self) -> pd.DataFrame:
        """Every group's cross-validation curve, indexed by the keys and then `lambda`."""
        return self._stacked("cv")

    def _fits(self, choose: Callable[[Path], PenalisedModel], lam: float | None) -> GroupedFit[PenalisedFit]:
        base = self._model
        rows, models = base.rows("a fit for each group"), list(base.members.models)
        reasons, problems = dict(base.estimates.errors), {}
        for group, path in self._paths.items():
            models[group] = choose(path)
            if own := models[group].problems():
                problems[group], reasons[group] = own, own[0].message
        estimates = GroupEstimates.of_models(base.spec, models, base.estimates.errors)
        for group in self._paths:
            models[group].join_group(estimates.hidden[group], reasons.get(group))
        warn_by_category(base.grouping, problems, "; .reasons has every group's reason")
        parts = (
            base.observations,
            base.grouping,
            estimates,
            dict(sorted(reasons.items())),
            Members(models, rows),
        )
        return GroupedFit(GroupedModel(base.estimator.changed(lam=lam), *parts))

    def at(self, lam: float) -> GroupedFit[PenalisedFit]:
        """Every group's fit at exactly this lambda.

        Parameters
        ----------
        lam : float
            Any number that is not negative.

        Returns
        -------
        GroupedFit
            It predicts each row from its own group's fit.

        Examples
        --------
        >>> from linmod import datasets, lasso
        >>> lasso("mpg ~ wt + hp", datasets.load("mtcars"), by="am").at(1)[0].selected
        ['wt', 'hp']
        """
        lam = check_number("lambda", lam)
        return self._fits(lambda path: path.at(lam), lam)

    def best(self, rule: Literal["min", "1se"] = "min") -> GroupedFit[PenalisedFit]:
        """Every group's fit at the lambda that its own cross-validation chooses.

        Parameters
        ----------
        rule : {"min", "1se"}, default "min"
            As for one path.

        Returns
        -------
        GroupedFit
            Its `glance` has each group's lambda.

        Examples
        --------
        >>> from linmod import datasets, lasso
        >>> fits = lasso("mpg ~ wt + hp", datasets.load("mtcars"), folds=3, by="am").best()
        >>> fits.glance()["nobs"].tolist()
        [19, 13]
        """
        return self._fits(lambda path: path.best(rule), None)
