"""Estimated marginal means and slopes, and contrasts among them, as R's emmeans."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from linmod.data.text import listing
from linmod.data.values import level_label
from linmod.errors import LinmodError, check_option, lists_keywords
from linmod.inference.arguments import Alternative, read_alternative
from linmod.inference.distributions.multiplicity import ADJUSTMENTS, Adjustment
from linmod.inference.means.contrast_sets import ALL_PAIRS, NamedSet, check_size, contrast_set
from linmod.inference.means.differences import Means, Tests
from linmod.inference.means.reference_grid import (
    Axis,
)
from linmod.inference.means.scales import logarithm, scale_of
from linmod.model import labelling
from linmod.model.protocol import Model
from linmod.plot.comparisons import draw_curves, draw_differences, draw_interaction, draw_means
from linmod.report.base import Block, Report
from linmod.report.means import means_grids
from linmod.report.numbers import format_number

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from linmod._native import Floats


# From this many values of a numeric predictor on, its means are drawn as a curve.
_CURVE_FROM = 5
_MODE_HEADERS: dict[str | None, str] = {"prob": "prob", "cum.prob": "cumprob", "mean.class": "mean.class"}
_WITH_CONTROL = ("trt.vs.ctrl", "trt.vs.ctrl1", "trt.vs.ctrlk", "dunnett")
_SIDES = {"two-sided": 0, "less": -1, "greater": 1}


def _read_side(alternative: str, adjust: str) -> tuple[int, str]:
    """The tests' side and adjustment. As in emmeans, Sidak's stands in for one that has no one-sided form."""
    side = _SIDES[read_alternative(alternative)]
    return side, "sidak" if side and adjust in ("tukey", "scheffe") else adjust


def _spelled(axis: Axis) -> list[str]:
    """A predictor's values in a contrast's label, where numbers follow its name."""
    texts = list(map(level_label, axis.levels))
    return [axis.name + text for text in texts] if all(map(_is_number, texts)) else texts


def _bracketed(name: str) -> str:
    return f"({name})" if re.search(r"[-+*/]", name) else name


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
        self.level, self._means, self._scale = level, means, None if trend or means.mode else scale_of(model)
        self._estimate_name = f"{trend}.trend" if trend else _MODE_HEADERS.get(means.mode, "emmean")
        self._response = self._estimate_name if trend else str(model.spec.response)
        if means.mode not in (None, "response"):
            self._response += f" ({means.mode})"
        self._back = self._scale if back else None
        estimate, std_error, margin = means.estimate, means.std_error, means.margin(level)
        lower, upper = estimate - margin, estimate + margin
        if self._back:
            estimate, std_error, lower, upper = self._back.back(estimate, std_error, lower, upper)
            counts = model.family.name.endswith("poisson")
            self._estimate_name = "prob" if model.family.is_binomial else "rate" if counts else "response"
        df = np.where(np.isnan(estimate), np.nan, means.df)
        self.table: pd.DataFrame = labelling.matrix(
            np.column_stack([estimate, std_error, df, lower, upper]),
            _index(means.levels() or {"1": ["overall"]}),
            ("estimate", "std_error", "df", "lower", "upper"),
        )

    def pairs(
        self,
        adjust: Adjustment | Literal["tukey"] = "tukey",
        *,
        reverse: bool = False,
        alternative: Alternative = "two-sided",
    ) -> Contrasts:
        """Every mean less every later one, within each level of `by`.

        Parameters
        ----------
        adjust : str
            The adjustment for multiplicity: `"tukey"`, `"holm"`, `"bonferroni"`, `"fdr"` (or `"BH"`),
            `"BY"`, `"hochberg"`, `"sidak"`, `"scheffe"` or `"none"`.
        reverse : bool
            Whether to take each later mean less each earlier one.
        alternative : {"two-sided", "less", "greater"}
            What each test looks for; a one-sided interval has one end. Sidak's adjustment then takes the
            place of Tukey's and Scheffe's.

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
        check_option("adjust", adjust, ("tukey", *ADJUSTMENTS))
        means, (side, chosen) = self._means, _read_side(alternative, adjust)
        families = [means.differences(k, chosen, self.level, side, reverse) for k in range(means.families)]
        (first, second), names = means.pairs, self._names()
        if reverse:
            order = np.lexsort((first, second))
            first, second = second[order], first[order]
            families = [family.reordered(order) for family in families]
        sign = "/" if self._back and self._back.log_base else "-"
        labels = [
            f"{names[i]} {sign} {names[j]}" for i, j in zip(first.tolist(), second.tolist(), strict=True)
        ]
        return Contrasts(self, {"contrast": labels}, families)

    def contrast(
        self,
        method: NamedSet | Mapping[str, Any] = "eff",
        *,
        ref: object = None,
        adjust: Adjustment | Literal["tukey", "dunnett"] | None = None,
        interaction: bool | NamedSet | Sequence[NamedSet | Mapping[str, Any]] = False,
        alternative: Alternative = "two-sided",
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
        interaction : bool, str or list, default False
            Contrasts of contrasts, such as differences of differences: a method for all the predictors, a
            list with one for each, or True for `method`. A `ref` then has a level for each. By default they
            are not adjusted.
        alternative : {"two-sided", "less", "greater"}
            As in `pairs`.

        Returns
        -------
        Contrasts
            The estimates, with adjusted intervals and p-values.

        Notes
        -----
        Dunnett's adjustment is exact for independent means, and for any two contrasts. Otherwise, as with a
        covariate, it replaces their correlations by the nearest of that form (Hsu's approximation).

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
        means = self._means
        methods: Any = method if isinstance(interaction, bool) else interaction
        methods = (
            list(methods) if isinstance(interaction, list | tuple) else [methods] * max(len(means.axes), 1)
        )
        if ref is not None and not any(isinstance(one, str) and one in _WITH_CONTROL for one in methods):
            raise LinmodError("ref= names the control of method='trt.vs.ctrl'")
        if interaction is False and isinstance(method, str) and method in ALL_PAIRS:
            chosen: Any = "tukey" if adjust is None else adjust
            return self.pairs(chosen, reverse=method == "revpairwise", alternative=alternative)
        means.check_several()
        if interaction is False:
            labels, matrix, usual = contrast_set(method, ref, means.labels(" "), self._names())
            columns = {"contrast": self._as_ratios(labels, method)}
        else:
            (columns, matrix), usual = self._interactions(methods, ref), "none"
        chosen = usual if adjust is None else adjust
        check_option("adjust", chosen, ("dunnett",) * (usual == "dunnett") + ADJUSTMENTS)
        side, chosen = _read_side(alternative, chosen)
        families = [means.contrasts(k, matrix, chosen, self.level, side) for k in range(means.families)]
        return Contrasts(
            self, columns, families, np.abs(matrix.sum(axis=1)).max() < 1e-9 * np.abs(matrix).max()
        )

    def _as_ratios(self, labels: list[str], method: Any) -> list[str]:
        if self._back and self._back.log_base and isinstance(method, str):
            return [label.replace(" - ", " / ") for label in labels]
        return labels

    def _interactions(self, methods: Sequence[Any], ref: Any) -> tuple[dict[str, list[str]], Floats]:
        """The products of each predictor's own contrasts, the first varying fastest, with their labels."""
        axes = self._means.axes
        refs = ref if isinstance(ref, list | tuple) else [ref] * len(axes)
        if not len(methods) == len(refs) == len(axes):
            raise LinmodError(
                f"give one method, and any ref, for each of {listing(one.name for one in axes)}"
            )
        sets = {}
        for axis, method, control in zip(axes, methods, refs, strict=True):
            if len(axis.values) < 2:
                raise LinmodError(f"{axis.name} has only one value to compare; give it several in at=")
            levels = list(map(level_label, axis.levels))
            labels, matrix, _ = contrast_set(method, control, levels, list(map(_bracketed, levels)))
            name = f"{axis.name}_{method if isinstance(method, str) else 'custom'}"
            sets[name] = self._as_ratios(labels, method), matrix
        shape = [len(labels) for labels, _ in sets.values()]
        check_size(math.prod(shape), self._means.size)
        places = np.unravel_index(np.arange(math.prod(shape)), shape, "F")
        columns = {name: [sets[name][0][i] for i in own] for name, own in zip(sets, places, strict=True)}
        return columns, reduce(
            lambda a, b: np.kron(a, b).astype(float), [matrix for _, matrix in reversed(sets.values())]
        )

    def _names(self) -> list[str]:
        """The means of a family, as a contrast's label spells them."""
        cells = itertools.product(*map(_spelled, reversed(self._means.axes)))
        return [_bracketed(" ".join(reversed(cell))) for cell in cells]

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
        check_option("adjust", adjust, ("tukey", *ADJUSTMENTS))
        means, level = self._means, self.level
        families = (
            means.letters(k, means.differences(k, adjust, level), level) for k in range(means.families)
        )
        return pd.Series(
            [letters for family in families for letters in family], self.table.index, name="letters"
        )

    def plot(self, *, letters: bool = False, ax: Axes | None = None) -> Figure:
        """Draw the means with their intervals; for several predictors, as an interaction plot.

        Over five or more values of a numeric predictor, they are a curve with a band.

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
        axes = [*self._means.axes, *self._means.by_axes]
        grids = [k for k, axis in enumerate(axes) if not axis.factor and axis.values.dtype.kind in "iufM"]
        along = max(grids, key=lambda k: len(axes[k].values), default=None)
        if not letters and along is not None and len(axes[along].values) >= _CURVE_FROM:
            shape, x = [len(axis.values) for axis in axes], axes[along].values
            rows = np.moveaxis(np.arange(len(index)).reshape(shape, order="F"), along, -1).reshape(-1, len(x))
            others = [k for k in range(len(axes)) if k != along]
            traces = [", ".join(cells[first][k] for k in others) for first in rows[:, 0]]
            legend = ", ".join(names[k] for k in others)
            curves = (column[rows] for column in values)
            return draw_curves(
                x, traces, *curves, xlabel=names[along], ylabel=ylabel, legend_title=legend, ax=ax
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

    def _ends(self) -> tuple[str, str]:
        return ("asymp.LCL", "asymp.UCL") if self._means.is_asymptotic else ("lower.CL", "upper.CL")

    def _blocks(self) -> Iterator[Block]:
        shown = self.table.set_axis([self._estimate_name, "SE", "df", *self._ends()], axis=1)
        axes = [*self._means.axes, *self._means.by_axes]
        numeric = [axis.name for axis in axes if axis.factor and axis.factor.label != axis.name]
        yield from means_grids(shown, len(self._means.by_axes), numeric)
        yield from ("", *self._notes())
        if self._means.offset_note:
            yield self._means.offset_note
        if self._scale and not self._back:
            yield _linear_note(self._scale.name)
        if self._means.mode == "latent":
            yield _linear_note("latent")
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
        (an interaction, by each predictor's contrast) and then by `by`. The intervals and p-values
        are adjusted.
    adjust : str
        The adjustment for multiplicity.
    """

    def __init__(
        self,
        parent: MarginalMeans,
        labels: Mapping[str, list[str]],
        families: list[Tests],
        sum_to_zero: bool = True,
    ) -> None:
        self._parent, self._families = parent, [family.multiplicity for family in families]
        count = len(families[0].estimate)
        self.adjust, self._side, self._several = self._families[0].method, self._families[0].side, count > 1
        means, scale = parent._means, parent._back if sum_to_zero else None
        self._ratio = logarithm(scale.name, scale.log_base) if scale and scale.log_base else None
        estimate, std_error, statistic, p_value, margin = np.hstack([family[:5] for family in families])
        endless = np.where(np.isnan(margin), np.nan, np.inf)
        lower = estimate - (endless if self._side < 0 else margin)
        upper = estimate + (endless if self._side > 0 else margin)
        if self._ratio:
            estimate, std_error, lower, upper = self._ratio.back(estimate, std_error, lower, upper)
        levels = means.levels()
        groups = {
            axis.name: [value for value in levels[axis.name][:: means.size] for _ in range(count)]
            for axis in means.by_axes
        }
        df = means.df
        if isinstance(df, np.ndarray):
            df = np.hstack([family.df for family in self._families])
        df = np.where(np.isnan(estimate), np.nan, df)
        self.table: pd.DataFrame = labelling.matrix(
            np.column_stack([estimate, std_error, df, lower, upper, statistic, p_value]),
            _index(
                {name + "." * (name in groups): one * len(families) for name, one in labels.items()} | groups
            ),
            ("estimate", "std_error", "df", "lower", "upper", "statistic", "p_value"),
        )

    def plot(self, *, ax: Axes | None = None) -> Figure:
        """Draw the simultaneous intervals. Ratios are on a logarithmic axis.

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
        xlabel = "odds ratio" if self._is_odds else "ratio" if self._ratio else "difference"
        title = f"{100 * self._parent.level:g}% intervals"
        return draw_differences(labels, *values, title=title, xlabel=xlabel, ratios=bool(self._ratio), ax=ax)

    @property
    def _is_odds(self) -> bool:
        return self._ratio is not None and self._ratio.name == "logit"

    def _adjustment(self, method: str, counted: str) -> str | None:
        sizes = {(family.means, family.tests) for family in self._families}
        means, tests = max(sizes)
        if method == "none" or not self._several or not tests:
            return None
        if method == "scheffe":
            return f"scheffe method with rank {means - 1}"
        if method == "tukey":
            family = f"comparing a family of {means} estimates" if len(sizes) == 1 else "varying family sizes"
        else:
            family = f"{tests} {counted}" if len(sizes) == 1 else f"varying numbers of {counted}"
        return f"{method} method for {family}"

    def _blocks(self) -> Iterator[Block]:
        parent, odds = self._parent, self._is_odds
        name = "odds.ratio" if odds else "ratio" if self._ratio else "estimate"
        statistic = "z.ratio" if parent._means.is_asymptotic else "t.ratio"
        shown = self.table.set_axis([name, "SE", "df", *parent._ends(), statistic, "p.value"], axis=1)
        if self._ratio:
            shown.insert(5, "null", 1.0)
        yield from means_grids(shown, len(parent._means.by_axes), ())
        notes = parent._notes()
        if (scale := parent._scale) and not scale.log_base:
            notes.append(f"Note: contrasts are still on the {scale.name} scale. ")
        elif scale and not self._ratio:
            notes.append(_linear_note("log odds ratio" if scale.name == "logit" else scale.name))
        notes.append(f"Confidence level used: {format_number(parent.level)} ")
        stepwise = self.adjust in ("holm", "hochberg", "fdr", "BH", "BY")
        if adjustment := self._adjustment("bonferroni" if stepwise else self.adjust, "estimates"):
            notes.append(f"Conf-level adjustment: {adjustment} ")
        tested_on = "log odds ratio" if odds else self._ratio and self._ratio.name
        if tested_on:
            notes.append(f"Intervals are back-transformed from the {tested_on} scale ")
        if adjustment := self._adjustment(self.adjust, "tests"):
            notes.append(f"P value adjustment: {adjustment} ")
        if self._side:
            notes.append(f"P values are {'right' if self._side > 0 else 'left'}-tailed ")
        if tested_on:
            notes.append(f"Tests are performed on the {tested_on} scale ")
        yield from ("", *notes)
