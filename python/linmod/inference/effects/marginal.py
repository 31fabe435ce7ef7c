"""Average marginal effects, as R's marginaleffects."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from linmod.data.text import listing
from linmod.data.values import level_label
from linmod.design import ModelFrame
from linmod.errors import (
    LinmodError,
    RankWarning,
    SeparationWarning,
    check_level,
    check_option,
    described,
    lists_keywords,
    warn,
)
from linmod.inference.effects.absorbed_levels import AbsorbedLevels, sloped_columns
from linmod.inference.effects.averages import Average, Averages, logged
from linmod.inference.effects.comparisons import Change, Predictors
from linmod.inference.effects.limits import Limits
from linmod.inference.effects.population import read_population, read_rows
from linmod.inference.effects.scenario import Scenario
from linmod.inference.effects.wald_table import wald_blocks, wald_columns
from linmod.model import labelling
from linmod.model.abilities import AbsorbedEffects, require
from linmod.model.covariance import Covariance
from linmod.model.fit import Fit, model_of
from linmod.model.mean import chosen_mean
from linmod.model.protocol import Request
from linmod.plot.comparisons import draw_differences
from linmod.report.base import Block, Report

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from linmod._native import Floats
    from linmod.model.options import Clusters, CovarianceChoice

SLOPES = {"dydx": "dY/dX", "eyex": "eY/eX", "eydx": "eY/dX", "dyex": "dY/eX"}
MAX_GRID = 10_000
MAX_ENTRIES = 50_000_000
_OWN_COLUMNS = ("term", "contrast", "estimate", "std_error", "statistic", "df", "p_value", "lower", "upper")


class Effect(NamedTuple):
    """One change's effect, by outcome and group."""

    estimate: Floats
    gradient: Floats
    """For a ratio, that of its logarithm."""
    design: Floats
    """As in `Average`."""
    apart: Floats
    """The error that the parameters have no part in: that of absorbed effects."""


@np.errstate(all="ignore")
def effects_of(
    changes: Sequence[Change],
    rows: Scenario,
    averages: Callable[[ModelFrame], Averages],
    ratio: bool = False,
    relative: bool = False,
) -> list[Effect]:
    """The effect of each change on these rows. A `relative` slope is by the column's logarithm."""
    own, found = averages(rows.frame), []
    known: dict[tuple[str, Any], Average] = {}

    def means_at(name: str, value: Any) -> Average:
        key = ("", None) if value is None else (name, value)
        if key not in known:
            known[key] = (own if value is None else averages(rows.at_value(name, value).frame)).means()
        return known[key]

    def add(value: Floats, gradient: Floats, design: Floats, by_row: Any) -> None:
        apart = np.zeros(value.shape)
        if own.levels and np.any(by_row):
            moved, apart[0] = own.levels(by_row, own.mean.predictors[0].centre)
            gradient = gradient + moved
        found.append(Effect(value, gradient, design, apart))

    for change in changes:
        if change.is_slope:
            slopes = rows.slopes(change.name, relative)
            if not (slopes.variables or slopes.offsets):
                warn(
                    f"{change.term} acts only in steps, so its slope is 0; "
                    f"variables={{{change.term!r}: (low, high)}} compares two of its values"
                )
            value, gradient, design, _, by_row, drift = own.slope(slopes)
            if design.size and not relative:  # estimability is judged for a change of a typical size
                typical = rows.typical_numbers(change.name)
                size, spread = np.nanmax(np.abs(typical)), np.nanmax(typical) - np.nanmin(typical)
                step = min(size, 1e3 * spread) or size or 1.0
                design, drift = design * step, drift * step
            add(np.where(drift > 1, np.nan, value), gradient, design, by_row)
            continue
        low = means_at(change.name, change.low)
        if change.low is None:
            high = averages(rows.raised(change.name, change.high).frame).means()
        else:
            high = means_at(change.name, change.high)
        if ratio:
            above, below = high.value + high.common, low.value + low.common
            value = above / below
            gradient = high.gradient / above[..., None] - low.gradient / below[..., None]
            group = 0 if own.population.groups is None else own.population.groups
            by_row = high.by_row / above[0, group] - low.by_row / below[0, group] if own.levels else 0.0
        else:
            value = high.value - low.value + (high.common - low.common)
            gradient, by_row = high.gradient - low.gradient, high.by_row - low.by_row
        add(value, gradient, high.design - low.design, by_row)
    return found


@lists_keywords
class MarginalEffects(Report):
    """The result of `marginal_effects`.

    Attributes
    ----------
    table : pandas.DataFrame
        `term` and `contrast`; `outcome`, where the model has several; the columns of `at` and `by`; and
        `estimate`, `std_error`, `statistic`, `p_value`, `lower` and `upper`. Where each effect has its own
        degrees of freedom, they are in `df`.
    level : float
        The confidence level.
    """

    def __init__(
        self,
        labels: dict[str, Any],
        estimate: Floats,
        directions: Floats,
        apart: Floats,
        covariance: Covariance,
        level: float,
        ratio: bool,
        subject: str,
    ) -> None:
        self.level, self._covariance, self._ratio, self._subject = level, covariance, ratio, subject
        with np.errstate(all="ignore"):
            columns = wald_columns(
                np.log(estimate) if ratio else estimate, directions, covariance, level, apart=apart
            )
            self._directions = directions * estimate[:, None] if ratio else directions
            if ratio:
                columns |= {"estimate": estimate, "std_error": estimate * columns["std_error"]}
                columns |= {end: np.exp(columns[end]) for end in ("lower", "upper")}
        self._labels, self._has_apart = list(labels), bool(apart.any())
        self.table: pd.DataFrame = labelling.frame(labels | columns)

    def vcov(self) -> Floats:
        """The covariance of the estimates, from which any difference between two of them has its error.

        Returns
        -------
        numpy.ndarray
            A row and a column for each row of `table`.

        Examples
        --------
        >>> from linmod import datasets, lm, marginal_effects
        >>> fit = lm("mpg ~ wt * am", datasets.load("mtcars"))
        >>> marginal_effects(fit, "wt", by="am").vcov().diagonal().round(3).tolist()
        [0.617, 1.47]
        """
        if self._has_apart:
            raise LinmodError("these effects rest on absorbed ones, whose covariances are not known")
        known = self.table["std_error"].notna().to_numpy()
        matrix = np.full((len(known), len(known)), np.nan)
        matrix[np.ix_(known, known)] = self._covariance.matrix(self._directions[known])
        return matrix

    def _texts(self) -> dict[str, list[str]]:
        return {name: list(map(level_label, self.table[name].tolist())) for name in self._labels}

    def plot(self, *, ax: Axes | None = None) -> Figure:
        """Draw the effects with their intervals; ratios, on a logarithmic axis.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw; by default, on a new figure.

        Returns
        -------
        matplotlib.figure.Figure
            The figure that was drawn on.

        Examples
        --------
        >>> from linmod import datasets, glm, marginal_effects
        >>> fit = glm("am ~ wt + hp", datasets.load("mtcars"), "binomial")
        >>> figure = marginal_effects(fit).plot()
        """
        texts = self._texts()
        pairs = zip(texts.pop("term"), texts.pop("contrast"), strict=True)
        labels = [term if contrast == SLOPES["dydx"] else f"{term}: {contrast}" for term, contrast in pairs]
        for name, values in texts.items():
            labels = [f"{label}, {name} = {value}" for label, value in zip(labels, values, strict=True)]
        return draw_differences(
            labels,
            *self.table[["estimate", "lower", "upper"]].to_numpy().T,
            title=f"{100 * self.level:g}% intervals",
            xlabel=f"{'ratio of' if self._ratio else 'effect on'} {self._subject}",
            ratios=self._ratio,
            ax=ax,
        )

    def _blocks(self) -> Iterator[Block]:
        labels = {name.title() if name in _OWN_COLUMNS else name: one for name, one in self._texts().items()}
        yield from wald_blocks(labels, self.table, self._covariance, self.level)
        if self._ratio:
            yield f"Ratios of the average {self._subject}. Tests and intervals are on the log scale."
        else:
            yield f"Average effects on {self._subject}."


def _read_grid(at: Any, predictors: Predictors) -> dict[str, list[Any]]:
    if at is not None and not isinstance(at, Mapping):
        raise LinmodError(f"at must be a dict from predictors to values, not {described(at)}")
    grid = {}
    for name, given in (at or {}).items():
        predictors.resolve(name)
        grid[name] = list(given) if pd.api.types.is_list_like(given) else [given]
        if not grid[name] or not all(map(pd.api.types.is_scalar, grid[name])):
            raise LinmodError(f"at must give {name} a value or a list of values, not {described(given)}")
    if (size := math.prod(map(len, grid.values()))) > MAX_GRID:
        raise LinmodError(f"at has {size:,} combinations of values, and the limit is {MAX_GRID:,}")
    return grid


def _label_columns(axes: Sequence[dict[str, pd.Index]]) -> dict[str, Any]:
    """Columns for every combination of the axes' entries, the last varying fastest."""
    axes = [axis for axis in axes if axis]
    shape = [len(next(iter(axis.values()))) for axis in axes]
    columns: dict[str, Any] = {}
    for axis, places in zip(axes, np.indices(shape).reshape(len(shape), -1), strict=True):
        for name, values in axis.items():
            while name in columns or name in _OWN_COLUMNS[2:]:
                name += "_"
            columns[name] = (values.to_numpy() if isinstance(values.dtype, np.dtype) else values.array).take(
                places
            )
    return columns


def _resting_on(designs: Floats, space: Floats) -> Any:
    """Which effects, by change, point of the grid and group, have a part in `space`."""
    return space.size > 0 and np.expand_dims((np.abs(designs @ space) > 1).any(axis=(2, 4)), 2)


@lists_keywords
def marginal_effects(
    fit: Fit,
    variables: str | Sequence[str] | Mapping[str, Any] | None = None,
    by: str | Sequence[str] | None = None,
    at: Mapping[str, Any] | None = None,
    *,
    scale: Literal["difference", "ratio"] = "difference",
    slope: Literal["dydx", "eyex", "eydx", "dyex"] = "dydx",
    mode: str | None = None,
    newdata: Any = None,
    offset: Any = None,
    weights: Any = True,
    random: bool = True,
    level: float = 0.95,
    vcov: CovarianceChoice | None = None,
    cluster: Clusters = None,
) -> MarginalEffects:
    """Each predictor's effect on the response's mean, averaged over the rows.

    A numeric predictor has a slope. A factor, or a column of 0 and 1, has the change from its first level
    to each other. Every term and offset that reads a predictor moves with it. Errors are the delta method's.

    Parameters
    ----------
    fit : Fit
        The fitted model.
    variables : str, list of str or dict, optional
        The predictors; by default all. In a dict, each has a pair of values to go between. A numeric one
        may instead have an amount to add or `"slope"`, and a factor `"reference"`, `"sequential"` or
        `"pairwise"`.
    by : str or list of str, optional
        Columns of the data, within whose groups the effects are averaged.
    at : dict, optional
        Values to give every row, as in `{"age": [30, 60]}`; there are effects for each combination. The other
        predictors stay as they are.
    scale : {"difference", "ratio"}
        Whether two average means are subtracted or divided, as for a risk difference or a risk ratio. In a
        ratio, a numeric predictor rises by 1.
    slope : {"dydx", "eyex", "eydx", "dyex"}
        `ey` takes the logarithm of the mean, and `ex` that of a numeric predictor, so `"eyex"` is an
        elasticity.
    mode : str, optional
        What the effects are on, where a model has more than one mean, such as `"count"` or `"zero"`.
    newdata : data frame or dict, optional
        Other rows to average over. A fit that was loaded, or is of lazy data, needs them.
    offset : str or array, optional
        The offset of `newdata`, where the fit's was an array.
    weights : bool, str or array, default True
        Each row's weight in the average. True is the fit's own, with a binomial's trials, and is equal
        weights for `newdata`; False is equal weights.
    random : bool, default True
        Whether a mixed model's rows keep their groups' effects, which are held at their estimates.
    level : float
        The confidence level.
    vcov : str or array, optional
        Another covariance than the fit's own, such as `"HC3"`, as in `Fit.vcov`.
    cluster : str, array or list, optional
        The clusters of a cluster-robust covariance, as in `Fit.vcov`.

    Returns
    -------
    MarginalEffects
        The effects, with tests and intervals on the fit's degrees of freedom. One that the data do not
        determine is NaN, with a warning.

    Notes
    -----
    `weights` may also be a column's name or an array. With a `slope` that starts with `ey`, a factor's
    contrast is the average difference of the logarithms.

    References
    ----------
    Arel-Bundock, V., Greifer, N. and Heiss, A. (2024). "How to interpret statistical models using
    marginaleffects for R and Python". *Journal of Statistical Software* 111(9).

    Examples
    --------
    >>> from linmod import datasets, glm, marginal_effects
    >>> fit = glm("am ~ wt + vs", datasets.load("mtcars"), "binomial")
    >>> marginal_effects(fit).table[["term", "contrast", "estimate", "std_error"]].round(3)
      term contrast  estimate  std_error
    0   wt    dY/dX    -0.405      0.078
    1   vs    1 - 0    -0.249      0.090
    """
    model = model_of(fit, "marginal_effects")
    check_option("scale", scale, ("difference", "ratio"))
    check_option("slope", slope, ("dydx",) if scale == "ratio" else SLOPES)
    check_option("random", random, (True, False) if model.spec.parsed.random else (True,))
    check_level(level)
    mode, mean = chosen_mean(model, mode)
    covariance, parameters = model.covariance_if_any(Request(vcov, cluster)), model.parameters
    names: list[Any] = [] if by is None else list(by) if isinstance(by, list | tuple) else [by]
    if not all(isinstance(name, str) for name in names):
        raise LinmodError(f"by takes the names of columns, not {described(by)}")
    names = [name for name in dict.fromkeys(names) if not (isinstance(at, Mapping) and name in at)]

    whole = read_rows(model, newdata, random, offset)
    fitted = read_rows(model, None, random) if newdata is not None and model.observations.in_memory else whole
    frame, population, groups = read_population(whole, weights, names)
    rows = Scenario(frame, fitted)
    designs = [one.design(model.spec) for one in mean.predictors]
    predictors = Predictors(rows, rows if fitted is frame else Scenario(fitted, fitted), designs)
    changes, grid = predictors.changes(variables, scale == "ratio"), _read_grid(at, predictors)
    points = list(itertools.product(*grid.values()))
    shape = (len(changes), len(points), max(len(mean.outcomes), 1), population.size)
    if math.prod(shape) * len(parameters.centred_coef) > MAX_ENTRIES:
        raise LinmodError(
            f"that is {math.prod(shape):,} effects of {len(parameters.centred_coef):,} coefficients each, "
            f"and the limit on their product is {MAX_ENTRIES:,}; ask for fewer variables, groups or values"
        )

    levels = None
    if model.spec.parsed.absorbed and (mean.evaluate or scale == "ratio" or slope[0] == "e"):
        if newdata is not None:
            raise LinmodError("these effects rest on absorbed ones, so their errors need the fit's own rows")
        levels = AbsorbedLevels(
            require(model, AbsorbedEffects, "this"), covariance, frame, population, math.prod(shape)
        )

    # Linear effects need no row's limit: they are finite, or rest on a separating direction.
    is_linear = mean.evaluate is None or (slope[0] == "e" and bool(mean.bend) and model.family.link == "log")
    separation = Limits.of(model, mode)
    limits = None if is_linear or levels else separation

    def averages(frame: ModelFrame) -> Averages:
        predict = (lambda one: model.predict_rows(one).eta) if frame.memberships else None
        return Averages(
            logged(mean) if slope[0] == "e" else mean, parameters, frame, population, predict, levels, limits
        )

    found = []
    for point in points:
        own = rows
        for name, value in zip(grid, point, strict=True):
            own = own.at_value(predictors.resolve(name), value)
        found.append(effects_of(changes, own, averages, scale == "ratio", slope[2] == "e"))
    estimate, gradient, design, apart = (
        np.array([[one[k] for one in row] for row in found]).swapaxes(0, 1) for k in range(4)
    )

    def terms(marked: Any) -> str:
        each: Any = np.broadcast_to(marked, shape).any(axis=(1, 2, 3))
        return listing(dict.fromkeys(change.term for change in itertools.compress(changes, each)))

    resting, arbitrary = _resting_on(design, parameters.divergent), np.zeros(estimate.shape, dtype=bool)
    if limits:
        arbitrary = ~np.isfinite(estimate) & ~np.isnan(design).any(axis=(2, 4))[:, :, None]
    if (unknown := _resting_on(design, parameters.null_space) | (~np.isfinite(estimate) & ~arbitrary)).any():
        estimate[unknown] = np.nan
        if parameters.null_space.size:
            warn(
                f"some effects of {terms(unknown)} are NaN: the fit is rank-deficient in that direction",
                RankWarning,
            )
        else:
            warn(f"some effects of {terms(unknown)} are NaN: the mean or its slope is not finite in some row")
    moving = parameters.divergent.size > 0 and np.isnan(gradient).any(axis=-1)
    if limits:
        moving |= (estimate == 0) & ~gradient.any(axis=-1)  # every row is at a limit
    elif separation:
        arbitrary |= resting
    if (infinite := (resting | moving | arbitrary) & ~unknown).any():
        gradient[infinite] = estimate[arbitrary] = np.nan
        warn(
            f"some effects of {terms(infinite)} rest on a coefficient that separation leaves without a "
            "finite estimate, so they have no standard error, and are NaN unless they have a finite limit",
            SeparationWarning,
        )
    if sloped := sloped_columns(model.spec):
        is_set = levels is not None and not sloped.isdisjoint(map(predictors.resolve, grid))
        if (lacking := np.array([is_set or change.name in sloped for change in changes])).any():
            gradient[lacking], named = np.nan, terms(lacking[:, None, None, None])
            warn(f"the effects of {named} have no error: they rest on absorbed slopes")
    if scale == "ratio" and (negative := (estimate <= 0) & ~infinite).any():
        warn(f"some ratios of {terms(negative)} are not positive, so they have no test or interval")

    sign = "/" if scale == "ratio" else "-"
    contrasts = [SLOPES[slope] if change.is_slope else change.label(sign) for change in changes]
    labels = _label_columns(
        [
            {"term": pd.Index([change.term for change in changes]), "contrast": pd.Index(contrasts)},
            {"outcome": pd.Index(mean.outcomes)} if mean.outcomes else {},
            *({name: pd.Index(values)} for name, values in grid.items()),
            groups,
        ]
    )
    with np.errstate(all="ignore"):
        directions = gradient.swapaxes(1, 2).reshape(estimate.size, -1) @ covariance.basis
    subject = f"{model.spec.response or 'y'}" + f" ({mode})" * (mode != "response")
    subject = f"log({subject})" if slope[0] == "e" else subject
    return MarginalEffects(
        labels,
        estimate.swapaxes(1, 2).ravel(),
        directions,
        apart.swapaxes(1, 2).ravel(),
        covariance,
        level,
        scale == "ratio",
        subject,
    )
