"""Factorial and repeated-measures ANOVA from long data, in the layout of R's ez package."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from linmod.design import Contrast, Key, Source, open_source
from linmod.design.frame import read_numbers
from linmod.errors import LinmodError, check_option, lists_keywords, warn
from linmod.inference.anova.cells import Codes, cell_means, number_cells, rounding_floor
from linmod.inference.anova.levene import levene
from linmod.inference.anova.sphericity import sphericity
from linmod.inference.anova.sums_of_squares import term_sums
from linmod.inference.anova.table import AnovaType, anova_type, f_test
from linmod.inference.arguments import column_name
from linmod.report.base import Block, Report
from linmod.report.tables import frame_grid

if TYPE_CHECKING:
    from linmod._native import Floats


MAX_FACTORS = 10
MAX_CELLS = 5_000
_COLUMNS = ["DFn", "DFd", "SSn", "SSd", "F", "p"]

Effect = tuple[int, ...]


@dataclass(repr=False, eq=False)
class EzAnova(Report):
    """The result of `ez_anova`.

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
    """

    table: pd.DataFrame
    levene: pd.DataFrame | None
    mauchly: pd.DataFrame | None
    sphericity: pd.DataFrame | None
    _row_numbers: dict[str, int]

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


class _Wide(NamedTuple):
    """One row for each subject: its scores by within-subject level, and its between-subject levels."""

    scores: Floats
    groups: list[Key]


def _parts(name: str, source: Source) -> list[str]:
    """The operands of a formula's operators in `name`, unless it is a column's own."""
    return [name] if source.raw(name) is not None else re.split(r"[+:/^]|\s-\s|%in%", name)


def _names(given: str | Sequence[str] | None, source: Source, role: str) -> list[str]:
    """Column names from a list, one name, or names joined as in `"a * b"`."""
    if isinstance(given, str) and source.raw(given) is None:
        names = [name.strip().strip("`") for name in re.findall(r"(?:`[^`]*`|[^*,])+", given)] or [given]
        if role == "observed":  # a set of factors, however they are joined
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


def _cell_name(names: Sequence[str], keys: Sequence[Key], cell: int) -> str:
    codes = np.unravel_index(cell, [len(key.levels) for key in keys])
    return ", ".join(
        f"{name} = {key.levels[code]}" for name, key, code in zip(names, keys, codes, strict=True)
    )


def _cross(keys: Sequence[Key], n: int) -> Codes:
    """Each row's place among all combinations of levels, the last factor varying fastest."""
    return reduce(lambda cell, key: cell * len(key.levels) + key.codes, keys, np.zeros(n, dtype=np.intp))


def _read(source: Source, dv: str, wid: str | None, between: list[str], within: list[str]) -> _Wide:
    if (column := source.column(dv)) is None:
        raise source.unknown(dv)
    y = read_numbers(column, f"dv {dv!r}")
    if np.isinf(y).any():
        raise LinmodError(f"{dv} is infinite in {source.row_name(int(np.isinf(y).argmax()))}")
    keys = {name: source.key(name, "between") for name in between}
    keys |= {name: source.key(name, "within") for name in within}
    subject = Key(np.arange(source.n), source.index) if wid is None else source.key(wid, "wid")
    keep = np.logical_and.reduce([~np.isnan(y), *(key.codes >= 0 for key in (subject, *keys.values()))])
    if not keep.any():
        raise LinmodError(f"no row has a value for each of {', '.join([dv, *filter(None, [wid]), *keys])}")

    def kept(key: Key, among: Codes) -> Key:
        if keep.all():
            return key
        present = np.bincount(key.codes[among & (key.codes >= 0)], minlength=len(key.levels)) > 0
        return Key((np.cumsum(present) - 1)[key.codes[keep]], key.levels[present])

    # With repeated measures a missing score must not hide a subject or an occasion.
    seen = np.ones_like(keep) if within else keep
    y, subject = y[keep], kept(subject, seen)
    keys = {name: kept(key, seen) for name, key in keys.items()}
    for name, key in keys.items():
        if len(key.levels) < 2:
            raise LinmodError(f"the factor {name} has only one level, {key.levels[0]}; it needs two or more")
    for side in (between, within):
        if (cells := math.prod(len(keys[name].levels) for name in side)) > MAX_CELLS:
            raise LinmodError(
                f"the levels of {' and '.join(side)} make {cells:,} cells, and the limit is {MAX_CELLS:,}; "
                "every between and within column is taken as a factor"
            )

    occasions = [keys[name] for name in within]
    shape = [len(key.levels) for key in occasions]
    n, cells = len(subject.levels), math.prod(shape)
    occasion = _cross(occasions, len(y))
    place = subject.codes.astype(np.intp) * cells + occasion
    counts = np.bincount(place) if n * cells <= len(y) else None
    if counts is None or len(counts) < n * cells or not counts.all():
        filled = np.unique(place)
        lacking = np.flatnonzero(np.bincount(filled // cells, minlength=n) < cells)
        first = np.setdiff1d(np.arange(cells), occasion[subject.codes == lacking[0]])[0]
        others = ", ".join(map(str, subject.levels[lacking[1:11]])) + ", ..." * (len(lacking) > 11)
        raise LinmodError(
            f"subject {subject.levels[lacking[0]]} of {wid} has no {dv} for "
            + _cell_name(within, occasions, first)
            + (f" (also incomplete: {others})" if others else "")
            + "; repeated measures need every subject in every cell, so fill the gaps or drop the subjects"
        )

    groups = []
    for name in between:
        codes = np.empty(n, dtype=np.intp)
        codes[subject.codes] = keys[name].codes
        if (moved := codes[subject.codes] != keys[name].codes).any():
            raise LinmodError(
                f"subject {subject.levels[subject.codes[moved.argmax()]]} of {wid} is in more than one "
                f"level of the between-subject factor {name}; give each subject its own id, or list {name} "
                "in within"
            )
        groups.append(Key(codes, keys[name].levels))
    if len(y) > n * cells:
        warn(
            f"subject {subject.levels[counts.argmax() // cells]} of {wid} has several rows in one cell, so "
            "each cell's rows are averaged; if they differ by another factor, list it in within"
        )
    return _Wide((np.bincount(place, y) / counts).reshape(n, *shape), groups)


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
    """The between-subject design on its cells, each weighted by its subjects."""

    def __init__(self, names: list[str], groups: list[Key], n: int, type: int) -> None:
        self.type, self.effects = type, _effects(len(names))
        self.cell = number_cells([key.codes for key in groups], n)
        self.counts = np.bincount(self.cell)
        self.df_residual = n - len(self.counts)
        if not self.df_residual:
            raise LinmodError(
                f"there is only one subject{' in each cell of ' + ' and '.join(names) if names else ''}, "
                "which leaves no error term"
            )
        if type == 3 and len(self.counts) < math.prod(len(key.levels) for key in groups):
            empty = np.append(np.bincount(_cross(groups, n)), 0).argmin()
            raise LinmodError(
                f"type III sums of squares are not defined, as the cell "
                f"{_cell_name(names, groups, int(empty))} is empty; use type=2"
            )
        member = np.empty(len(self.counts), dtype=np.intp)
        member[self.cell] = np.arange(n)
        design = np.sqrt(self.counts)
        for key in groups:
            design = np.einsum("c...,ck->c...k", design, _orthonormal(len(key.levels))[key.codes[member]])
        blocks = [_block(design, effect) for effect in self.effects]
        ends = itertools.accumulate(block.shape[1] for block in blocks)
        self.columns = {
            frozenset(effect): list(range(end - block.shape[1], end))
            for effect, block, end in zip(self.effects, blocks, ends, strict=True)
        }
        self.matrix = np.column_stack([*blocks, np.empty(len(design))])

    def sums(self, means: Floats) -> tuple[Floats, Floats]:
        """Each effect's sum of squares and df, added over the columns of cell means."""
        total = np.zeros((2, len(self.effects)))
        for column in means.T:
            self.matrix[:, -1] = np.sqrt(self.counts) * column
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


@lists_keywords
def ez_anova(
    data: Any,
    dv: str,
    wid: str | None = None,
    *,
    between: str | Sequence[str] | None = None,
    within: str | Sequence[str] | None = None,
    observed: str | Sequence[str] | None = None,
    type: AnovaType = 2,
    detailed: bool = False,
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
    observed : str or list of str, optional
        The factors that were measured rather than manipulated, for generalised eta squared (`ges`).
    type : {1, 2, 3}
        The type of the sums of squares, as in `anova`.
    detailed : bool
        Whether to add the sums of squares and the intercept's row.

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
    >>> result = ez_anova(datasets.load("mtcars"), "mpg", between="vs * am")
    >>> result.table["F"].round(2).to_dict()
    {'vs': 30.48, 'am': 22.9, 'vs:am': 1.33}
    """
    from scipy.special import fdtrc

    number = anova_type(type)
    check_option("detailed", detailed, (False, True))
    dv, wid = column_name(dv, "dv"), None if wid is None else column_name(wid, "wid")
    source = open_source(data, [dv])
    between, within = _names(between, source, "between"), _names(within, source, "within")
    observed = _names(observed, source, "observed")
    _check_roles(dv, wid, between, within, observed)
    scores, groups = _read(source, dv, wid, between, within)
    design = _Between(between, groups, len(scores), number)

    floor, grand_mean, cells = rounding_floor(scores), scores.mean(), scores[0].size
    contrasts = scores - grand_mean
    for k in scores.shape[1:]:
        contrasts = np.tensordot(contrasts, _orthonormal(k), axes=(1, 0))

    effects: list[list[str]] = []
    strata = []
    for effect in _effects(len(within)):
        values = _block(contrasts, effect)
        means = cell_means(values, design.cell, design.counts)
        residuals = values - means[design.cell]
        ss, df = design.sums(means)
        if not effect:  # only the intercept sees the mean that was taken out for accuracy
            ss[0] = design.sums(means + grand_mean * math.sqrt(cells))[0][0]
        rss, d = float(np.square(residuals).sum()), values.shape[1]
        shape = sphericity(residuals, design.df_residual, cells) if d > 1 and rss > floor else [math.nan] * 4
        shared = np.tile([d * design.df_residual, rss * (rss > floor), d, *shape], (len(ss), 1))
        strata.append(np.column_stack([df, ss * (ss > floor), shared]))
        effects += [[between[i] for i in part] + [within[j] for j in effect] for part in design.effects]

    df, ss, df_error, rss, width, w, p_mauchly, gg, hf = np.vstack(strata).T
    labels = np.array([":".join(effect) or "(Intercept)" for effect in effects], dtype=object)
    if not rss.all():
        warn(f"{dv} has no error variance for {labels[rss.argmin()]}, so some F tests are not defined")
    statistic, p = f_test(ss, df, np.where(rss > 0, rss / df_error, np.nan), df_error)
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
    result = EzAnova(
        table(columns, order[0 if detailed and has_intercept else 1 :]), None, None, None, numbers
    )
    if not within:
        result.levene = _starred(dict(zip(_COLUMNS, np.array([levene(scores, design.cell)]).T, strict=True)))
    elif len(rows := np.flatnonzero(width > 1)):
        p_gg, p_hf = (
            fdtrc(df * epsilon, df_error * epsilon, statistic) for epsilon in (gg, np.minimum(hf, 1))
        )
        result.mauchly = table({"W": w, "p": p_mauchly}, rows)
        result.sphericity = table({"GGe": gg, "p[GG]": p_gg, "HFe": hf, "p[HF]": p_hf}, rows)
    return result


def _check_roles(
    dv: str, wid: str | None, between: list[str], within: list[str], observed: list[str]
) -> None:
    factors = between + within
    if not 0 < len(factors) <= MAX_FACTORS:
        raise LinmodError(f"between and within must name from 1 to {MAX_FACTORS} factors, not {len(factors)}")
    if within and wid is None:
        raise LinmodError("within-subject factors need wid, the column that names each row's subject")
    roles = [dv, wid, *factors]
    if repeated := [name for name in roles if roles.count(name) > 1]:
        raise LinmodError(
            f"the column {repeated[0]!r} is given more than once among dv, wid, between and within"
        )
    for name in observed:
        check_option("observed", name, factors)
