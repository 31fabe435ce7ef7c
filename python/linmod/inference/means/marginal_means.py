"""Estimated marginal means and slopes, and contrasts among them, as R's emmeans."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from linmod.data.values import level_label
from linmod.errors import LinmodError, check_level, check_option, lists_keywords
from linmod.inference.arguments import HasMeans, column_name, means_model
from linmod.inference.distributions.multiplicity import ADJUSTMENTS, Adjustment
from linmod.inference.means.contrast_sets import ALL_PAIRS, NamedSet, contrast_set
from linmod.inference.means.differences import Means, Tests
from linmod.inference.means.reference_grid import (
    WEIGHTS,
    ReferenceGrid,
    Weighting,
    read_names,
    refuse_left_side,
)
from linmod.inference.means.scales import check_invertible, logarithm, scale_of
from linmod.model import labelling
from linmod.model.fit import Fit
from linmod.model.protocol import Model
from linmod.plot.comparisons import draw_differences, draw_interaction, draw_means
from linmod.report.base import Block, Report
from linmod.report.means import means_grids
from linmod.report.numbers import format_number

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from linmod.model.options import Clusters, CovarianceChoice


def _index(columns: Mapping[str, Sequence[Any]]) -> pd.Index:
    if len(columns) == 1:
        ((name, values),) = columns.items()
        return pd.Index(values, name=name)
    return pd.MultiIndex.from_arrays(list(columns.values()), names=list(columns))


def _is_number(text: str) -> bool:
    return re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", text) is not None


def _linear_note(scale: str) -> str:
    return f"Results are given on the {scale} (not the response) scale. "


@lists_keywords
class MarginalMeans(Report):
    """The result of `emmeans` or `emtrends`.

    Attributes
    ----------
    table : pandas.DataFrame
        `estimate`, `std_error`, `df`, `lower` and `upper`, indexed by level and then by `by`.
    level : float
        The confidence level.
    """

    def __init__(
        self, model: Model, means: Means, level: float, back: bool = False, trend: str | None = None
    ) -> None:
        self.level, self._means, self._scale = level, means, None if trend else scale_of(model)
        self._estimate_name = f"{trend}.trend" if trend else "emmean"
        self._response = self._estimate_name if trend else str(model.spec.response)
        self._back = self._scale if back else None
        estimate, std_error, margin = means.estimate, means.std_error, means.margin(level)
        lower, upper = estimate - margin, estimate + margin
        if self._back:
            estimate, std_error, lower, upper = self._back.back(estimate, std_error, margin)
            counts = model.family.name.endswith("poisson")
            self._estimate_name = "prob" if model.family.is_binomial else "rate" if counts else "response"
        df = np.where(np.isnan(estimate), np.nan, means.df)
        self.table: pd.DataFrame = labelling.matrix(
            np.column_stack([estimate, std_error, df, lower, upper]),
            _index(means.levels() or {"1": ["overall"]}),
            ("estimate", "std_error", "df", "lower", "upper"),
        )

    def pairs(self, adjust: Adjustment | Literal["tukey"] = "tukey", *, reverse: bool = False) -> Contrasts:
        """Every mean less every later one, within each level of `by`.

        Parameters
        ----------
        adjust : str
            The adjustment for multiplicity: `"tukey"`, `"holm"`, `"bonferroni"`, `"fdr"` (or `"BH"`),
            `"BY"`, `"hochberg"`, `"sidak"`, `"scheffe"` or `"none"`.
        reverse : bool
            Whether to take each later mean less each earlier one.

        Returns
        -------
        Contrasts
            The differences; ratios, if the means were back-transformed from a log or logit scale.

        Examples
        --------
        >>> from linmod import datasets, emmeans, lm
        >>> fit = lm("mpg ~ factor(cyl) + wt", datasets.load("mtcars"))
        >>> emmeans(fit, "cyl").pairs().table["p_value"].round(4).to_dict()
        {'cyl4 - cyl6': 0.0127, 'cyl4 - cyl8': 0.0028, 'cyl6 - cyl8': 0.3871}
        """
        check_option("reverse", reverse, (False, True))
        return self._pairs(adjust, reverse)

    def _pairs(self, adjust: str, reverse: bool) -> Contrasts:
        families, (first, second), names = self._differences(adjust), self._means.pairs, self._names()
        if reverse:
            order = np.lexsort((first, second))
            first, second = second[order], first[order]
            families = [family.reversed(order) for family in families]
        sign = "/" if self._back and self._back.log_base else "-"
        labels = [
            f"{names[i]} {sign} {names[j]}" for i, j in zip(first.tolist(), second.tolist(), strict=True)
        ]
        return Contrasts(self, labels, families)

    def contrast(
        self,
        method: NamedSet | Mapping[str, Any] = "eff",
        *,
        ref: object = None,
        adjust: Adjustment | Literal["tukey", "dunnett"] | None = None,
    ) -> Contrasts:
        """Contrasts among the means within each level of `by`, as emmeans' `contrast`.

        Parameters
        ----------
        method : str or dict
            `"eff"` (each against their average), `"consec"` (each against the one before), `"poly"` (trends
            over equally spaced levels), `"pairwise"` (or `"tukey"`), `"revpairwise"`, `"trt.vs.ctrl"` (each
            against a control; also `"dunnett"` and `"trt.vs.ctrl1"`) or `"trt.vs.ctrlk"` (against the last).
            A dict leads from names to coefficients, which are a list or a dict by level.
        ref : str, number or tuple, optional
            The control's level; by default the first.
        adjust : str, optional
            As in `pairs`. `"tukey"` is only for all pairs and `"dunnett"` only for a control, where each is
            the default.

        Returns
        -------
        Contrasts
            The estimates, with adjusted intervals and p-values.

        References
        ----------
        Dunnett, C. W. (1955). "A multiple comparison procedure for comparing several treatments with a
        control". *Journal of the American Statistical Association* 50, 1096-1121.

        Examples
        --------
        >>> from linmod import datasets, emmeans, lm
        >>> fit = lm("mpg ~ factor(cyl) + wt", datasets.load("mtcars"))
        >>> emmeans(fit, "cyl").contrast("trt.vs.ctrl", ref=8).table["estimate"].round(2).to_dict()
        {'cyl4 - cyl8': 6.07, 'cyl6 - cyl8': 1.82}
        """
        named = method if isinstance(method, str) else None
        if ref is not None and named not in ("trt.vs.ctrl", "trt.vs.ctrl1", "trt.vs.ctrlk", "dunnett"):
            raise LinmodError("ref= names the control of method='trt.vs.ctrl'")
        if named in ALL_PAIRS:
            return self._pairs("tukey" if adjust is None else adjust, named == "revpairwise")
        means = self._means
        means.check_several()
        labels, matrix, usual = contrast_set(method, ref, means.labels(" "), self._names())
        chosen = usual if adjust is None else adjust
        check_option("adjust", chosen, ("dunnett",) * (usual == "dunnett") + ADJUSTMENTS)
        if self._back and self._back.log_base and isinstance(method, str):
            labels = [label.replace(" - ", " / ") for label in labels]
        families = [means.contrasts(family, matrix, chosen, self.level) for family in range(means.families)]
        return Contrasts(
            self, labels, families, np.abs(matrix.sum(axis=1)).max() < 1e-9 * np.abs(matrix).max()
        )

    def _names(self) -> list[str]:
        """The means of a family, as a contrast's label spells them."""
        levels, parts = self._means.levels(), []
        for axis in self._means.axes:
            texts = [level_label(value) for value in levels[axis.name][: self._means.size]]
            parts.append([axis.name + text for text in texts] if all(map(_is_number, texts)) else texts)
        names = (" ".join(cell) for cell in zip(*parts, strict=True))
        return [f"({name})" if re.search(r"[-+*/]", name) else name for name in names]

    def _differences(self, adjust: str) -> list[Tests]:
        check_option("adjust", adjust, ("tukey", *ADJUSTMENTS))
        return [self._means.differences(family, adjust, self.level) for family in range(self._means.families)]

    def letters(self, adjust: Adjustment | Literal["tukey"] = "tukey") -> pd.Series:
        """Letters that two means in one level of `by` share exactly when they do not differ significantly.

        Parameters
        ----------
        adjust : str
            The adjustment for multiplicity, as in `pairs`.

        Returns
        -------
        pandas.Series
            Each mean's letters, indexed as `table` is.

        Examples
        --------
        >>> from linmod import datasets, emmeans, lm
        >>> fit = lm("mpg ~ factor(cyl) + wt", datasets.load("mtcars"))
        >>> emmeans(fit, "cyl").letters().to_dict()
        {'4': 'a', '6': 'b', '8': 'b'}
        """
        families = (
            self._means.letters(i, pairs, self.level) for i, pairs in enumerate(self._differences(adjust))
        )
        return pd.Series(
            [letters for family in families for letters in family], self.table.index, name="letters"
        )

    def plot(self, *, letters: bool = False, ax: Axes | None = None) -> Figure:
        """Draw the means with their intervals; for several predictors, as an interaction plot.

        Parameters
        ----------
        letters : bool
            Whether to put all the means along x, each with its Tukey letters within its level of `by`.
        ax : matplotlib.axes.Axes, optional
            Where to draw; by default, on a new figure.

        Returns
        -------
        matplotlib.figure.Figure
            The figure that was drawn on.

        Examples
        --------
        >>> from linmod import datasets, emmeans, lm
        >>> fit = lm("mpg ~ factor(cyl) + wt", datasets.load("mtcars"))
        >>> figure = emmeans(fit, "cyl").plot(letters=True)
        """
        names, index = list(self.table.index.names), self.table.index
        cells = [[*map(level_label, cell if len(names) > 1 else [cell])] for cell in index]
        values = [self.table[name].to_numpy() for name in ("estimate", "lower", "upper")]
        ylabel = (
            self._response
            if self._back or not self._scale
            else f"{self._response} ({self._scale.name} scale)"
        )
        if letters or len(names) == 1:
            shown = list(self.letters()) if letters else None
            labels = [", ".join(cell) for cell in cells]
            return draw_means(labels, *values, letters=shown, xlabel=", ".join(names), ylabel=ylabel, ax=ax)
        width = len(index.unique(0))
        levels, traces = [cell[0] for cell in cells[:width]], [", ".join(cell[1:]) for cell in cells[::width]]
        estimate, lower, upper = (column.reshape(-1, width) for column in values)
        titles: dict[str, Any] = {"xlabel": names[0], "ylabel": ylabel, "legend_title": ", ".join(names[1:])}
        across = index.get_level_values(0)[:width]
        places = across.to_numpy(float) if across.dtype.kind in "iuf" else None
        return draw_interaction(levels, traces, estimate, lower, upper, places=places, ax=ax, **titles)

    def _notes(self) -> list[str]:
        """What the means and their contrasts both report."""
        names = ", ".join(self._means.averaged)
        notes = [f"Results are averaged over the levels of: {names} "] if names else []
        return notes + self._means.notes

    def _blocks(self) -> Iterator[Block]:
        ends = ("asymp.LCL", "asymp.UCL") if self._means.is_asymptotic else ("lower.CL", "upper.CL")
        shown = self.table.set_axis([self._estimate_name, "SE", "df", *ends], axis=1)
        axes = [*self._means.axes, *self._means.by_axes]
        numeric = [axis.name for axis in axes if axis.factor and axis.factor.label != axis.name]
        yield from means_grids(shown, len(self._means.by_axes), numeric)
        yield from ("", *self._notes())
        if self._means.offset_note:
            yield self._means.offset_note
        if self._scale and not self._back:
            yield _linear_note(self._scale.name)
        yield f"Confidence level used: {format_number(self.level)} "
        if self._back:
            yield f"Intervals are back-transformed from the {self._back.name} scale "


@lists_keywords
class Contrasts(Report):
    """Differences, ratios or other contrasts among marginal means.

    Attributes
    ----------
    table : pandas.DataFrame
        `estimate`, `std_error`, `df`, `lower`, `upper`, `statistic` and `p_value`, indexed like `A - B`
        and then by `by`. The intervals and p-values are adjusted.
    adjust : str
        The adjustment for multiplicity.
    """

    def __init__(
        self, parent: MarginalMeans, labels: list[str], families: list[Tests], sum_to_zero: bool = True
    ) -> None:
        self._parent, self._families = parent, [family.multiplicity for family in families]
        self.adjust, self._several = self._families[0].method, len(labels) > 1
        means, scale = parent._means, parent._back if sum_to_zero else None
        self._ratio = logarithm(scale.name, scale.log_base) if scale and scale.log_base else None
        estimate, std_error, statistic, p_value, margin = np.hstack([family[:5] for family in families])
        lower, upper = estimate - margin, estimate + margin
        if self._ratio:
            estimate, std_error, lower, upper = self._ratio.back(estimate, std_error, margin)
        levels = means.levels()
        groups = {
            axis.name: [value for value in levels[axis.name][:: means.size] for _ in labels]
            for axis in means.by_axes
        }
        df = means.df
        if isinstance(df, np.ndarray):
            df = np.hstack([family.df for family in self._families])
        df = np.where(np.isnan(estimate), np.nan, df)
        self.table: pd.DataFrame = labelling.matrix(
            np.column_stack([estimate, std_error, df, lower, upper, statistic, p_value]),
            _index({"contrast" + "." * ("contrast" in groups): labels * len(families), **groups}),
            ("estimate", "std_error", "df", "lower", "upper", "statistic", "p_value"),
        )

    def plot(self, *, ax: Axes | None = None) -> Figure:
        """Draw the simultaneous intervals. Ratios are shown as their logarithms.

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
        >>> from linmod import datasets, emmeans, lm
        >>> fit = lm("mpg ~ factor(cyl) + wt", datasets.load("mtcars"))
        >>> figure = emmeans(fit, "cyl").pairs().plot()
        """
        index, values = self.table.index, self.table[["estimate", "lower", "upper"]].to_numpy().T
        labels = [", ".join(map(level_label, row)) for row in index] if index.nlevels > 1 else list(index)
        xlabel, title = (
            "log ratio" if self._ratio else "difference",
            f"{100 * self._parent.level:g}% intervals",
        )
        return draw_differences(
            labels, *(np.log(values) if self._ratio else values), title=title, xlabel=xlabel, ax=ax
        )

    def _adjustment(self) -> str | None:
        sizes = {(family.means, family.tests) for family in self._families}
        means, tests = max(sizes)
        if self.adjust == "none" or not self._several or not tests:
            return None
        if self.adjust == "scheffe":
            return f"scheffe method with rank {means - 1}"
        if self.adjust == "tukey":
            family = f"comparing a family of {means} estimates" if len(sizes) == 1 else "varying family sizes"
        else:
            family = f"{tests} tests" if len(sizes) == 1 else "varying numbers of tests"
        return f"{self.adjust} method for {family}"

    def _blocks(self) -> Iterator[Block]:
        parent, odds = self._parent, self._ratio and self._ratio.name == "logit"
        name = "odds.ratio" if odds else "ratio" if self._ratio else "estimate"
        statistic = "z.ratio" if parent._means.is_asymptotic else "t.ratio"
        shown = self.table.drop(columns=["lower", "upper"]).set_axis(
            [name, "SE", "df", statistic, "p.value"], axis=1
        )
        if self._ratio:
            shown.insert(3, "null", 1.0)
        yield from means_grids(shown, len(parent._means.by_axes), ())
        notes = parent._notes()
        if (scale := parent._scale) and not scale.log_base:
            notes.append(f"Note: contrasts are still on the {scale.name} scale. ")
        elif scale and not self._ratio:
            notes.append(_linear_note("log odds ratio" if scale.name == "logit" else scale.name))
        if adjustment := self._adjustment():
            notes.append(f"P value adjustment: {adjustment} ")
        if self._ratio:
            notes.append(
                f"Tests are performed on the {'log odds ratio' if odds else self._ratio.name} scale "
            )
        yield from ("", *notes)


@lists_keywords
def emmeans(
    fit: Fit | HasMeans,
    term: str | Sequence[str],
    by: str | Sequence[str] | None = None,
    *,
    at: Mapping[str, Any] | None = None,
    weights: Weighting = "equal",
    type: Literal["link", "response"] = "link",
    offset: float | None = None,
    level: float = 0.95,
    vcov: CovarianceChoice | None = None,
    cluster: Clusters = None,
) -> MarginalMeans:
    """The model's mean for each level of `term`, averaged over the other factors' levels.

    A mean that the data do not determine is NaN.

    Parameters
    ----------
    fit : Fit or report
        The fitted model, or the result of `aov` or `ez_anova`.
    term : str or list of str
        A predictor, several (`"a:b"` or a list), `"1"` for none, or `"a | b"` for `by="b"`.
    by : str or list of str, optional
        Predictors whose levels make separate families for comparisons.
    at : dict, optional
        Values for covariates, as in `{"x": [1, 2]}`, or some of a factor's levels. Other covariates are
        held at their means.
    weights : {"equal", "proportional", "outer", "cells"}
        For the levels that are averaged over: equal, or their frequencies in the data, which are joint,
        each factor's own, or those within the level of `term`.
    type : {"link", "response"}
        `"response"` undoes the link, and a logarithm or square root of the response.
    offset : float, optional
        The model's whole offset; 0 gives rates per unit of exposure. By default the fit's `offset=` is
        held at its mean, and an `offset()` term is taken at its columns' means.
    level : float
        The confidence level.
    vcov : str or array, optional
        Another covariance than the fit's own, such as `"HC3"`, as in `Fit.vcov`.
    cluster : str, array or list, optional
        The clusters of a cluster-robust covariance, as in `Fit.vcov`.

    Returns
    -------
    MarginalMeans
        The means with their intervals, and methods that compare them.

    References
    ----------
    Searle, S. R., Speed, F. M. and Milliken, G. A. (1980). "Population marginal means in the linear
    model: an alternative to least squares means". *The American Statistician* 34, 216-221.

    Lenth, R. V. (2016). "Least-squares means: the R package lsmeans". *Journal of Statistical Software*
    69(1).

    Examples
    --------
    >>> from linmod import datasets, emmeans, lm
    >>> fit = lm("mpg ~ factor(cyl) + wt", datasets.load("mtcars"))
    >>> emmeans(fit, "cyl").table.round(2)
         estimate  std_error    df  lower  upper
    cyl
    4       23.68       1.04  28.0  21.54  25.81
    6       19.42       0.97  28.0  17.44  21.41
    8       17.61       0.90  28.0  15.76  19.46
    """
    model = means_model(fit, "emmeans")
    check_option("type", type, ("link", "response"))
    check_level(level)
    if type == "response":
        check_invertible(model)
    grid, families = _grid(model, term, by, at, weights, offset=offset)
    return MarginalMeans(model, Means(grid, families, vcov, cluster), level, type == "response")


@lists_keywords
def emtrends(
    fit: Fit | HasMeans,
    term: str | Sequence[str],
    var: str,
    *,
    by: str | Sequence[str] | None = None,
    at: Mapping[str, Any] | None = None,
    weights: Weighting = "equal",
    level: float = 0.95,
    vcov: CovarianceChoice | None = None,
    cluster: Clusters = None,
) -> MarginalMeans:
    """The slope of the linear predictor in a numeric predictor, for each level of `term`.

    Parameters
    ----------
    fit : Fit or report
        The fitted model, or the result of `aov` or `ez_anova`.
    term : str or list of str
        A predictor, several (`"a:b"` or a list), `"1"` for none, or `"a | b"` for `by="b"`.
    var : str
        The numeric column. A curve's slope is taken at its mean, or where `at` says.
    by : str or list of str, optional
        Predictors whose levels make separate families for comparisons.
    at : dict, optional
        Values for covariates, as in `{"x": [1, 2]}`, or some of a factor's levels. Other covariates are
        held at their means.
    weights : {"equal", "proportional", "outer", "cells"}
        For the levels that are averaged over: equal, or their frequencies in the data, which are joint,
        each factor's own, or those within the level of `term`.
    level : float
        The confidence level.
    vcov : str or array, optional
        Another covariance than the fit's own, such as `"HC3"`, as in `Fit.vcov`.
    cluster : str, array or list, optional
        The clusters of a cluster-robust covariance, as in `Fit.vcov`.

    Returns
    -------
    MarginalMeans
        The slopes with their intervals, and methods that compare them.

    References
    ----------
    Lenth, R. V. (2016). "Least-squares means: the R package lsmeans". *Journal of Statistical Software*
    69(1).

    Examples
    --------
    >>> from linmod import datasets, emtrends, lm
    >>> fit = lm("mpg ~ factor(cyl) * wt", datasets.load("mtcars"))
    >>> emtrends(fit, "cyl", "wt").table["estimate"].round(2).to_dict()
    {'4': -5.65, '6': -2.78, '8': -2.19}
    """
    model = means_model(fit, "emtrends")
    check_level(level)
    grid, families = _grid(model, term, by, at, weights, column_name(var, "var"))
    return MarginalMeans(model, Means(grid, families, vcov, cluster), level, trend=var)


def _grid(
    model: Model,
    term: Any,
    by: Any,
    at: Any,
    weights: str,
    trend: str | None = None,
    offset: float | None = None,
) -> tuple[ReferenceGrid, int]:
    """The grid of `term` and `by`, and how many predictors `by` names."""
    check_option("weights", weights, WEIGHTS)
    if (
        isinstance(term, str)
        and "|" in term
        and term not in (*model.spec.data_columns, *model.spec.variables)
    ):
        refuse_left_side(term)
        if by is not None:
            raise LinmodError(f"give by= or the part of {term!r} after '|', not both")
        term, by = (part.strip() for part in term.rsplit("|", 1))
    names, families = read_names(term, model.spec), read_names(by, model.spec)
    return ReferenceGrid(model, names + families, at, weights, trend, offset), len(families)
