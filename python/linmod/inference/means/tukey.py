"""Tukey's honest significant differences among the levels or cells of a term."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np
import pandas as pd

from linmod.errors import LinmodError, check_level, check_option, lists_keywords
from linmod.formula import quote_name
from linmod.inference.arguments import HasMeans, means_model
from linmod.inference.means.differences import Means
from linmod.inference.means.reference_grid import ReferenceGrid, read_names
from linmod.model import labelling
from linmod.model.fit import Fit
from linmod.model.protocol import Model
from linmod.plot.comparisons import draw_differences, draw_means
from linmod.report.base import Block, Report
from linmod.report.layout import Grid
from linmod.report.numbers import format_number, format_numbers, round_to

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from linmod.model.options import Clusters, CovarianceChoice


@lists_keywords
class TukeyHsd(Report):
    """The result of `tukey_hsd` for one term.

    Attributes
    ----------
    table : pandas.DataFrame
        `estimate`, `lower`, `upper` and `p_value` for each pair, indexed like `B-A`.
    term : str
        The term whose levels are compared.
    level : float
        The family-wise confidence level.
    """

    def __init__(self, model: Model, term: str, means: Means, level: float) -> None:
        self.term, self.level = term, level
        self._call, self._means = model.call, means
        link = model.family.link
        self._response = f"{model.spec.response}" + ("" if link == "identity" else f" ({link} scale)")
        self._differences = pairs = means.differences(0, "tukey", level)
        self._groups = groups = means.labels(":")
        labels = [
            f"{groups[j]}-{groups[i]}"
            for i, j in zip(*(members.tolist() for members in means.pairs), strict=True)
        ]
        estimate = 0.0 - pairs.estimate
        values = np.column_stack([estimate, estimate - pairs.margin, estimate + pairs.margin, pairs.p_value])
        self.table: pd.DataFrame = labelling.matrix(
            values, pd.Index(labels), ("estimate", "lower", "upper", "p_value")
        )

    @cached_property
    def letters(self) -> pd.Series:
        """Each group's letters: two groups share one exactly when they do not differ significantly."""
        letters = self._means.letters(0, self._differences, self.level)
        return pd.Series(letters, pd.Index(self._groups, name=self.term), name="letters")

    @cached_property
    def means(self) -> pd.DataFrame:
        """Each group's model-based mean, with its own (unadjusted) interval and its letters."""
        estimate, margin = self._means.estimate, self._means.margin(self.level)
        columns = {"estimate": estimate, "std_error": self._means.std_error}
        columns |= {
            "lower": estimate - margin,
            "upper": estimate + margin,
            "letters": self.letters.to_numpy(),
        }
        return pd.DataFrame(columns, self.letters.index)

    def plot(
        self, kind: Literal["differences", "means"] = "differences", *, ax: Axes | None = None
    ) -> Figure:
        """Draw the differences or the means.

        Parameters
        ----------
        kind : {"differences", "means"}
            The simultaneous intervals, or the groups' means with their intervals and letters.
        ax : matplotlib.axes.Axes, optional
            Where to draw; by default, on a new figure.

        Returns
        -------
        matplotlib.figure.Figure
            The figure that was drawn on.

        Examples
        --------
        >>> from linmod import datasets, lm, tukey_hsd
        >>> fit = lm("mpg ~ factor(cyl) + factor(am)", datasets.load("mtcars"))
        >>> figure = tukey_hsd(fit, "cyl").plot("means")
        """
        check_option("kind", kind, ("differences", "means"))
        table = self.table if kind == "differences" else self.means
        drawn = (list(table.index), table["estimate"], table["lower"], table["upper"])
        if kind == "means":
            return draw_means(
                *drawn, letters=list(self.letters), xlabel=self.term, ylabel=self._response, ax=ax
            )
        return draw_differences(
            *drawn, title=self._title, xlabel=f"Differences in mean levels of {self.term}", ax=ax
        )

    @property
    def _title(self) -> str:
        return f"{format_number(100 * self.level)}% family-wise confidence level"

    def _blocks(self) -> Iterator[Block]:
        yield f"  Tukey multiple comparisons of means\n    {self._title}\n\nFit: {self._call}\n"
        yield "$" + (self.term if self.term.startswith("`") else quote_name(self.term))
        *values, p_values = self.table.to_numpy().T.tolist()
        columns = [format_numbers(column) for column in (*values, [round_to(p, 7) for p in p_values])]
        yield Grid(list(self.table.index), ["diff", "lwr", "upr", "p adj"], columns)
        yield from self._means.notes
        yield ""


@lists_keywords
class TukeyHsdByTerm(Report):
    """The result of `tukey_hsd` for several terms, each a family of its own; `result["a"]` is one.

    Attributes
    ----------
    table : pandas.DataFrame
        The rows of every term's table, indexed by term and pair.
    """

    def __init__(self, parts: Sequence[TukeyHsd]) -> None:
        self._parts = {part.term: part for part in parts}
        self.table: pd.DataFrame = pd.concat(
            {part.term: part.table for part in parts}, names=["term", "contrast"]
        )

    def __getitem__(self, term: str) -> TukeyHsd:
        check_option("term", term, self._parts)
        return self._parts[term]

    def __iter__(self) -> Iterator[str]:
        return iter(self._parts)

    def plot(self, *, ax: Axes | None = None) -> Figure:
        """Draw the intervals of all terms, one under the other.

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
        >>> from linmod import datasets, lm, tukey_hsd
        >>> fit = lm("mpg ~ factor(cyl) + factor(am)", datasets.load("mtcars"))
        >>> figure = tukey_hsd(fit).plot()
        """
        labels = [f"{term}: {pair}" for term, pair in self.table.index]
        values = self.table[["estimate", "lower", "upper"]].to_numpy().T
        title = next(iter(self._parts.values()))._title
        return draw_differences(labels, *values, title=title, xlabel="Differences in mean levels", ax=ax)

    def _blocks(self) -> Iterator[Block]:
        for i, part in enumerate(self._parts.values()):
            yield from list(part._blocks())[i > 0 :]


@overload
def tukey_hsd(
    fit: Fit | HasMeans,
    term: str,
    *,
    at: Mapping[str, Any] | None = ...,
    offset: float | None = ...,
    level: float = ...,
    vcov: CovarianceChoice | None = ...,
    cluster: Clusters = ...,
) -> TukeyHsd: ...
@overload
def tukey_hsd(
    fit: Fit | HasMeans,
    term: Sequence[str] | None = ...,
    *,
    at: Mapping[str, Any] | None = ...,
    offset: float | None = ...,
    level: float = ...,
    vcov: CovarianceChoice | None = ...,
    cluster: Clusters = ...,
) -> TukeyHsd | TukeyHsdByTerm: ...
@lists_keywords
def tukey_hsd(
    fit: Fit | HasMeans,
    term: str | Sequence[str] | None = None,
    *,
    at: Mapping[str, Any] | None = None,
    offset: float | None = None,
    level: float = 0.95,
    vcov: CovarianceChoice | None = None,
    cluster: Clusters = None,
) -> TukeyHsd | TukeyHsdByTerm:
    """Compare all pairs of a factor's levels, with a family-wise error rate.

    The means are the model's, as in `emmeans`, and on the link scale for a GLM. In a one-way or balanced
    design the result is that of R's `TukeyHSD`.

    Parameters
    ----------
    fit : Fit or report
        The fitted model, or the result of `aov` or `ez_anova`.
    term : str or list of str, optional
        A factor, `"a:b"` for the cells of an interaction, or a list for a family each. By default, every
        term that is made of factors.
    at : dict, optional
        Values for covariates, as in `{"x": [1, 2]}`, or some of a factor's levels. Other covariates are
        held at their means.
    offset : float, optional
        The model's whole offset; 0 gives rates per unit of exposure. By default the fit's `offset=` is
        held at its mean, and an `offset()` term is taken at its columns' means.
    level : float
        The family-wise confidence level.
    vcov : str or array, optional
        Another covariance than the fit's own, such as `"HC3"`, as in `Fit.vcov`.
    cluster : str, array or list, optional
        The clusters of a cluster-robust covariance, as in `Fit.vcov`.

    Returns
    -------
    TukeyHsd or TukeyHsdByTerm
        The first for one term, and the second for several.

    References
    ----------
    Tukey, J. W. (1949). "Comparing individual means in the analysis of variance". *Biometrics* 5,
    99-114.

    Kramer, C. Y. (1956). "Extension of multiple range tests to group means with unequal numbers of
    replications". *Biometrics* 12, 307-310.

    Examples
    --------
    >>> from linmod import datasets, lm, tukey_hsd
    >>> fit = lm("mpg ~ factor(cyl) + factor(am)", datasets.load("mtcars"))
    >>> tukey_hsd(fit, "cyl").table.round(3)
         estimate   lower  upper  p_value
    6-4    -6.156  -9.956 -2.356    0.001
    8-4   -10.068 -13.661 -6.475    0.000
    8-6    -3.911  -7.549 -0.274    0.033
    """
    model = means_model(fit, "tukey_hsd")
    check_level(level)
    spec = model.spec
    if term is None:
        terms = [t.variables for t in spec.terms if all(spec.variables[v].levels for v in t.variables)]
        if not terms:
            raise LinmodError(f"{model.spec.formula} has no term made of factors; name the term to compare")
    else:
        listed = term if isinstance(term, list | tuple) and term else [term]
        terms = [tuple(read_names(each, spec, crossed=True)) for each in listed]
    parts = []
    for names in terms:
        grid = ReferenceGrid(model, names, at, offset=offset)
        if len(grid.shown) > len(names):
            raise LinmodError(
                "this model has a mean for each outcome; emmeans(...).pairs() compares within each"
            )
        for axis in grid.shown:
            if len(axis.values) < 2 and not axis.factor:
                raise LinmodError(
                    f"{axis.name} is numeric, and tukey_hsd compares the levels of a factor; "
                    f"write factor({quote_name(axis.name)}) in the formula"
                )
        parts.append(TukeyHsd(model, ":".join(names), Means(grid, 0, vcov, cluster), level))
    return parts[0] if len(parts) == 1 else TukeyHsdByTerm(parts)
