"""Factorial and repeated-measures ANOVA from long data, in the layout of R's ez package."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linmod.design import Contrast, Source, open_source
from linmod.errors import LinmodError, check_option, lists_keywords, warn
from linmod.inference.anova.designs.cells import Codes, cell_means, number_cells, rounding_floor
from linmod.inference.anova.designs.ez_means import multivariate_model
from linmod.inference.anova.designs.levene import levene
from linmod.inference.anova.designs.means import MeansModel
from linmod.inference.anova.designs.sphericity import sphericity
from linmod.inference.anova.designs.wide import Roles, Wide, cell_name, cross, read_wide
from linmod.inference.anova.sums_of_squares import term_sums
from linmod.inference.anova.table import AnovaType, HasVariation, Variation, anova_type, f_test, term_index
from linmod.inference.arguments import HasMeans, column_name
from linmod.report.base import Block, Report
from linmod.report.layout import Grid, html_text
from linmod.report.numbers import format_numbers
from linmod.report.tables import frame_grid

if TYPE_CHECKING:
    from linmod._native import Floats


MAX_FACTORS = 10
_COLUMNS = ["DFn", "DFd", "SSn", "SSd", "F", "p"]

Effect = tuple[int, ...]


@dataclass(repr=False, eq=False)
class EzAnova(Report, HasMeans, HasVariation):
    """The result of `ez_anova`. It goes into `emmeans`, `tukey_hsd` and `effect_sizes`.

    Attributes
    ----------
    table : pandas.DataFrame
        A row for each effect.
    levene : pandas.DataFrame or None
        Levene's test, if all factors are between subjects.
    mauchly : pandas.DataFrame or None
        Mauchly's tests, if a within-subject factor has three or more levels.
    sphericity : pandas.DataFrame or None
        The Greenhouse-Geisser and Huynh-Feldt corrections, in that same case.
    dropped : pandas.Index
        The subjects that `drop_incomplete` left out.
    """

    table: pd.DataFrame
    levene: pd.DataFrame | None
    mauchly: pd.DataFrame | None
    sphericity: pd.DataFrame | None
    dropped: pd.Index
    _row_numbers: dict[str, int]
    _sums: Variation
    _subjects: tuple[Roles, Wide]

    def _variation(self) -> Variation:
        return self._sums

    def _means_model(self) -> MeansModel:
        return multivariate_model(*self._subjects)

    def _notes(self) -> list[str]:
        count = len(self.dropped)
        return [f"{count:,} incomplete subject{' was' if count == 1 else 's were'} left out."] * bool(count)

    def _repr_html_(self) -> str:
        parts = {
            f"ANOVA of {self._subjects[0].dv}": self.table,
            "Levene's test for homogeneity of variance": self.levene,
            "Mauchly's test for sphericity": self.mauchly,
            "Sphericity corrections": self.sphericity,
        }
        tables = [
            f'<p class="tex2jax_ignore mathjax_ignore"><b>{escape(title)}</b></p>\n{_rounded(part).html()}'
            for title, part in parts.items()
            if part is not None
        ]
        return "\n".join(["<div>", *tables, *map(html_text, ["* p < .05", *self._notes()]), "</div>"])

    def _blocks(self) -> Iterator[Block]:
        parts = {
            "ANOVA": self.table,
            "`Levene's Test for Homogeneity of Variance`": self.levene,
            "`Mauchly's Test for Sphericity`": self.mauchly,
            "`Sphericity Corrections`": self.sphericity,
        }
        for name, part in parts.items():
            if part is not None:
                rows = [1] if part is self.levene else [self._row_numbers[effect] for effect in part.index]
                shown = part.reset_index(drop=part is self.levene)
                grid = frame_grid(shown.set_axis(rows))
                # A long repeated-measures table is unreadable once it is split into panels.
                yield from (
                    f"${name}",
                    replace(grid, line_width=math.inf) if self.levene is None else grid,
                    "",
                )
        yield from self._notes()


def _rounded(part: pd.DataFrame) -> Grid:
    """A table as a paper shows it. The marks of p-values have no header."""
    columns = []
    for name, column in part.items():
        values = column.tolist()
        if column.dtype.kind != "f":
            columns.append(list(map(str, values)))
        elif name.startswith("SS"):
            columns.append(format_numbers(values, 4))
        else:
            least = 0.001 if name.startswith("p") else -math.inf
            columns.append(["" if math.isnan(x) else "<0.001" if x < least else f"{x:.3f}" for x in values])
    headers = ["" if name.endswith("<.05") else name for name in part.columns]
    return Grid(list(part.index) if part.index.name else [""], headers, columns)


def _parts(name: str, source: Source) -> list[str]:
    """The operands of a formula's operators in `name`, unless it is a column's own."""
    return [name] if source.raw(name) is not None else re.split(r"[+:/^]|\s-\s|%in%", name)


def _names(given: str | Sequence[str] | None, source: Source, role: str) -> list[str]:
    """Column names from a list, one name, or names joined as in `"a * b"`."""
    if isinstance(given, str) and source.raw(given) is None:
        names = [name.strip().strip("`") for name in re.findall(r"(?:`[^`]*`|[^*,])+", given)] or [given]
        if role in ("observed", "covariates"):  # a set of columns, however they are joined
            return [part.strip(" `") for name in names for part in _parts(name, source)]
        if any(len(_parts(name, source)) > 1 for name in names):
            raise LinmodError(
                f"{role}={given!r} asks for only some effects, but ez_anova crosses all its factors; "
                "join them with '*' or give a list, or use anova(lm(...)) for another model"
            )
        return names
    if given is None:
        return []
    listed = np.iterable(given) and not isinstance(given, str | pd.Series | pd.DataFrame)
    return [column_name(name, role) for name in (given if listed else [given])]


def _effects(factors: int) -> list[Effect]:
    """Every set of factors, the empty one first, in the order of R's `a * b * c`."""
    subsets = (itertools.combinations(range(factors), size) for size in range(factors + 1))
    return sorted(itertools.chain.from_iterable(subsets), key=lambda effect: (len(effect), effect[::-1]))


def _orthonormal(k: int) -> Floats:
    """A constant column and k - 1 contrasts, of unit length."""
    basis = np.column_stack([np.ones(k), Contrast("helmert").matrix(k)])
    return basis / np.linalg.norm(basis, axis=0)


def _block(array: Floats, effect: Effect) -> Floats:
    """An effect's columns of an array whose axes after the first hold each factor's orthonormal basis."""
    part = [slice(1, None) if axis in effect else slice(1) for axis in range(array.ndim - 1)]
    return array[(slice(None), *part)].reshape(len(array), -1)


class _Between:
    """The between-subject design on its cells, each weighted by its subjects.

    Covariates are centred. What they vary by within the cells adds one row for each to the design.
    """

    def __init__(self, roles: Roles, wide: Wide, type: int) -> None:
        names, groups, (n, k) = roles.between, wide.groups, wide.covariates.shape
        self.type, effects = type, _effects(len(names))
        self.cell = number_cells([key.codes for key in groups], n)
        self.counts = np.bincount(self.cell)
        self.df_residual = n - len(self.counts) - k
        if self.df_residual < 1:
            cells = f" in each cell of {' and '.join(names)}" * bool(names)
            cause = (
                f"{n} subjects are too few for these covariates" if k else f"there is only one subject{cells}"
            )
            raise LinmodError(f"{cause}, which leaves no error term")
        if type == 3 and len(self.counts) < math.prod(len(key.levels) for key in groups):
            empty = np.append(np.bincount(cross(groups, n)), 0).argmin()
            raise LinmodError(
                f"type III sums of squares are not defined, as the cell "
                f"{cell_name(names, groups, int(empty))} is empty; use type=2"
            )
        member = np.empty(len(self.counts), dtype=np.intp)
        member[self.cell] = np.arange(n)
        design = np.sqrt(self.counts)
        for key in groups:
            design = np.einsum("c...,ck->c...k", design, _orthonormal(len(key.levels))[key.codes[member]])
        blocks = {
            tuple(names[i] for i in effect): np.vstack(
                [block := _block(design, effect), np.zeros((k, block.shape[1]))]
            )
            for effect in effects
        }
        self.axes = np.empty((n, 0))
        if k:
            own = wide.covariates - wide.covariates[0]
            own = (own - own.mean(axis=0)) / np.maximum(np.abs(own).max(axis=0), 1e-300)
            means = cell_means(own, self.cell, self.counts)
            self.axes, factor = np.linalg.qr(own - means[self.cell])
            if (lost := np.abs(factor.diagonal()) <= 1e-7 * np.linalg.norm(own, axis=0)).any():
                raise LinmodError(
                    f"the covariate {roles.covariates[lost.argmax()]} is constant, or the between-subject "
                    "factors and the other covariates determine it; leave it out"
                )
            columns = np.vstack([np.sqrt(self.counts)[:, None] * means, factor])
            own_blocks = {(name,): columns[:, [j]] for j, name in enumerate(roles.covariates)}
            blocks = dict([next(iter(blocks.items())), *own_blocks.items(), *blocks.items()])
        self.effects = list(blocks)
        """Each effect's columns of the data, in the order in which type I enters them."""
        ends = itertools.accumulate(block.shape[1] for block in blocks.values())
        self.columns = {
            frozenset(effect): list(range(end - block.shape[1], end))
            for (effect, block), end in zip(blocks.items(), ends, strict=True)
        }
        self.matrix = np.column_stack([*blocks.values(), np.empty(len(design) + k)])

    def reduce(self, values: Floats) -> tuple[Floats, Floats]:
        """Columns of subjects' values on the rows of the design, and their residuals."""
        means = cell_means(values, self.cell, self.counts)
        reduced, residuals = np.sqrt(self.counts)[:, None] * means, values - means[self.cell]
        if not self.axes.size:
            return reduced, residuals
        along = self.axes.T @ residuals
        return np.vstack([reduced, along]), residuals - self.axes @ along

    def sums(self, reduced: Floats) -> tuple[Floats, Floats]:
        """Each effect's sum of squares and df, added over the columns that `reduce` gave."""
        total = np.zeros((2, len(self.effects)))
        for column in reduced.T:
            self.matrix[:, -1] = column
            total += term_sums(self.matrix, self.columns, self.type)
        return total[0], total[1]


def _starred(columns: dict[str, Any], index: pd.Index | None = None) -> pd.DataFrame:
    """A table in which each column of p-values is followed by its marks."""
    table = {}
    for name, values in columns.items():
        table[name] = values.astype(np.int64) if name.startswith("DF") else values
        if name.startswith("p"):
            table[f"{name}<.05"] = np.where(values < 0.05, "*", "")
    return pd.DataFrame(table, index)


def _strata(
    roles: Roles, wide: Wide, design: _Between, shapes: bool
) -> tuple[list[list[str]], Any, list[Floats], Floats]:
    """Each effect's factors, label and statistics, and the last stratum's residuals.

    The statistics are the df and sum of squares, those of the error, the number of contrasts, what
    `sphericity` gives if `shapes` are wanted, and F with its p-value.
    """
    scores, counts, within = wide.scores, design.counts, roles.within
    floor, grand_mean, cells = rounding_floor(scores), scores.mean(), scores[0].size
    contrasts = scores - grand_mean
    for k in scores.shape[1:]:
        contrasts = np.tensordot(contrasts, _orthonormal(k), axes=(1, 0))

    effects: list[list[str]] = []
    strata = []
    for effect in _effects(len(within)):
        values = _block(contrasts, effect)
        reduced, residuals = design.reduce(values)
        ss, df = design.sums(reduced)
        if not effect:  # only the intercept sees the mean that was taken out for accuracy
            reduced[: len(counts), 0] += np.sqrt(counts * cells) * grand_mean
            ss[0] = design.sums(reduced)[0][0]
        rss, d = float(np.square(residuals).sum()), values.shape[1]
        shape = (
            sphericity(residuals, design.df_residual, cells)
            if shapes and d > 1 and rss > floor
            else [math.nan] * 4
        )
        shared = np.tile([d * design.df_residual, rss * (rss > floor), d, *shape], (len(ss), 1))
        strata.append(np.column_stack([df, ss * (ss > floor), shared]))
        effects += [[*part, *(within[j] for j in effect)] for part in design.effects]

    columns = np.vstack(strata).T
    df, ss, df_error, rss = columns[:4]
    labels = np.array([":".join(effect) or "(Intercept)" for effect in effects], dtype=object)
    if not rss.all():
        warn(f"{roles.dv} has no error variance for {labels[rss.argmin()]}, so some F tests are not defined")
    tests = f_test(ss, df, np.where(rss > 0, rss / df_error, np.nan), df_error)
    return effects, labels, [*columns, *tests], residuals


def within_tests(roles: Roles, wide: Wide) -> tuple[list[str], Floats]:
    """With no between-subject factor: the effects, and for each a row of F, its two df and its p-value."""
    _check_roles(roles, [])
    effects, labels, strata, _ = _strata(roles, wide, _Between(roles, wide, 2), shapes=False)
    order = np.argsort([len(effect) for effect in effects], kind="stable")[1:]
    return labels[order].tolist(), np.column_stack([strata[j] for j in (-2, 0, 2, -1)])[order]


@lists_keywords
def ez_anova(
    data: Any,
    dv: str,
    wid: str | None = None,
    *,
    between: str | Sequence[str] | None = None,
    within: str | Sequence[str] | None = None,
    covariates: str | Sequence[str] | None = None,
    observed: str | Sequence[str] | None = None,
    type: AnovaType = 2,
    detailed: bool = False,
    drop_incomplete: bool = False,
) -> EzAnova:
    """ANOVA on fully crossed between- and within-subject factors, as ez's `ezANOVA`.

    Parameters
    ----------
    data : DataFrame or dict
        One row for each score.
    dv : str
        The column of scores.
    wid : str, optional
        The column that names the subject. Leave it out if each row is one subject.
    between, within : str or list of str, optional
        The columns that vary between subjects and within them, as a list or as `"a * b"`. All are taken
        as factors.
    covariates : str or list of str, optional
        Numeric columns with one value for each subject. As in afex, each has an effect of its own and
        interacts with the within-subject factors. They are centred at their means.
    observed : str or list of str, optional
        The factors and covariates that were measured rather than manipulated, for generalised eta squared
        (`ges`).
    type : {1, 2, 3}
        The type of the sums of squares, as in `anova`. They differ where the groups' sizes do, which
        brings a warning, as in ez.
    detailed : bool
        Whether to add the sums of squares and the intercept's row.
    drop_incomplete : bool
        Whether to leave out a subject who lacks a within-subject cell, which is otherwise an error.

    Returns
    -------
    EzAnova
        The effects, with the tests of equal variance or sphericity that apply.

    References
    ----------
    Greenhouse, S. W. and Geisser, S. (1959). "On methods in the analysis of profile data".
    *Psychometrika* 24, 95-112.

    Olejnik, S. and Algina, J. (2003). "Generalized eta and omega squared statistics: measures of effect
    size for some common research designs". *Psychological Methods* 8, 434-447.

    Examples
    --------
    >>> from linmod import datasets, ez_anova
    >>> result = ez_anova(datasets.load("oats"), "Y", "B", within="N * V")
    >>> result.table["F"].round(2).to_dict()
    {'N': 55.98, 'V': 1.49, 'N:V': 0.26}
    """
    from scipy.special import fdtrc

    number = anova_type(type)
    check_option("detailed", detailed, (False, True))
    check_option("drop_incomplete", drop_incomplete, (False, True))
    dv, wid = column_name(dv, "dv"), None if wid is None else column_name(wid, "wid")
    source = open_source(data, [dv])
    between, within = _names(between, source, "between"), _names(within, source, "within")
    observed = _names(observed, source, "observed")
    roles = Roles(dv, wid, between, within, _names(covariates, source, "covariates"))
    _check_roles(roles, observed)
    wide = read_wide(source, roles, drop_incomplete)
    scores, design = wide.scores, _Between(roles, wide, number)
    counts = design.counts
    if np.ptp(counts) or len(counts) < math.prod(len(key.levels) for key in wide.groups):
        fewest = counts.min() if np.ptp(counts) else 0
        warn(
            f"the data is unbalanced (unequal N per group: from {fewest:,} to {counts.max():,}), so make "
            f"sure that type={number} gives the sums of squares that you mean"
        )

    effects, labels, strata, residuals = _strata(roles, wide, design, shapes=True)
    df, ss, df_error, rss, width, w, p_mauchly, gg, hf, statistic, p = strata
    # Olejnik and Algina (2003): an effect against all error, and all variance due to observed factors.
    measured = ss * np.array([not set(observed).isdisjoint(effect) for effect in effects])
    total = ss - measured + measured.sum() + rss[:: len(design.effects)].sum()
    columns = dict(zip(_COLUMNS, (df, df_error, ss, rss, statistic, p), strict=True))
    columns["ges"] = ss / np.where(total > 0, total, np.nan)
    if not detailed:
        del columns["SSn"], columns["SSd"]

    def table(columns: dict[str, Floats], rows: Codes) -> pd.DataFrame:
        return _starred({name: v[rows] for name, v in columns.items()}, pd.Index(labels[rows], name="Effect"))

    has_intercept = number == 3 or (number == 2 and bool(within))
    order = np.argsort([len(effect) for effect in effects], kind="stable")
    numbers = {label: i + has_intercept for i, label in enumerate(labels)}
    tested, errors = order[1:], rss[:: len(design.effects)]
    variance = errors[0] / design.df_residual
    if within:  # the subjects' error counts for every effect
        rest = errors[0] + variance + rss * (np.arange(len(rss)) >= len(design.effects))
    else:
        rest = (len(scores) - df) * variance
    sums = Variation(
        term_index(labels[tested]),
        ss[tested],
        df[tested],
        np.where(rss > 0, rss, np.nan)[tested],
        df_error[tested],
        ss[1:].sum() + errors.sum(),
        variance,
        rest[tested],
    )
    shown = table(columns, order if detailed and has_intercept else tested)
    result = EzAnova(shown, None, None, None, wide.dropped, numbers, sums, (roles, wide))
    if not within:
        result.levene = _starred(
            dict(
                zip(
                    _COLUMNS,
                    np.array([levene(scores if not roles.covariates else residuals[:, 0], design.cell)]).T,
                    strict=True,
                )
            )
        )
    elif len(rows := np.flatnonzero(width > 1)):
        p_gg, p_hf = (
            fdtrc(df * epsilon, df_error * epsilon, statistic) for epsilon in (gg, np.minimum(hf, 1))
        )
        result.mauchly = table({"W": w, "p": p_mauchly}, rows)
        result.sphericity = table({"GGe": gg, "p[GG]": p_gg, "HFe": hf, "p[HF]": p_hf}, rows)
    return result


def _check_roles(roles: Roles, observed: list[str]) -> None:
    dv, wid, between, within, covariates = roles
    factors = between + within
    if not 0 < len(factors) <= MAX_FACTORS:
        raise LinmodError(f"between and within must name from 1 to {MAX_FACTORS} factors, not {len(factors)}")
    if within and wid is None:
        raise LinmodError("within-subject factors need wid, the column that names each row's subject")
    given = [dv, wid, *factors, *covariates]
    if repeated := [name for name in given if given.count(name) > 1]:
        raise LinmodError(
            f"the column {repeated[0]!r} is given more than once among dv, wid, the factors and covariates"
        )
    for name in observed:
        check_option("observed", name, factors + covariates)
