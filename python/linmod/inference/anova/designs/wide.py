"""Long data as one row for each subject, with a score in every within-subject cell."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from linmod.design import Key, Source
from linmod.design.frame import read_numbers
from linmod.errors import LinmodError, warn
from linmod.inference.anova.designs.cells import Codes

if TYPE_CHECKING:
    from linmod._native import Floats

MAX_CELLS = 5_000


class Roles(NamedTuple):
    """The columns of an analysis, by what they are."""

    dv: str
    wid: str | None
    between: list[str]
    within: list[str]
    covariates: list[str]


class Wide(NamedTuple):
    """One row for each subject."""

    scores: Floats
    """With an axis for each within-subject factor."""
    groups: list[Key]
    covariates: Floats
    occasions: list[pd.Index]
    """The levels along those axes."""
    dropped: pd.Index
    """The subjects that were left out as incomplete."""


def _numbers(source: Source, name: str, role: str) -> Floats:
    if (column := source.column(name)) is None:
        raise source.unknown(name)
    values = read_numbers(column, f"{role} {name!r}")
    if np.isinf(values).any():
        raise LinmodError(f"{name} is infinite in {source.row_name(int(np.isinf(values).argmax()))}")
    return values


def cell_name(names: Sequence[str], keys: Sequence[Key], cell: int) -> str:
    """A place that `cross` gave, in words."""
    codes = np.unravel_index(cell, [len(key.levels) for key in keys])
    return ", ".join(
        f"{name} = {key.levels[code]}" for name, key, code in zip(names, keys, codes, strict=True)
    )


def cross(keys: Sequence[Key], n: int) -> Codes:
    """Each row's place among all combinations of levels, the last factor varying fastest."""
    cells = keys[0].codes.astype(np.intp) if keys else np.zeros(n, dtype=np.intp)
    for key in keys[1:]:
        cells *= len(key.levels)
        cells += key.codes
    return cells


def _complete(subject: Key, occasions: Sequence[Key], usable: Codes) -> Codes:
    """Which subjects have a usable row in every cell of the `occasions`."""
    cells, n = math.prod(len(key.levels) for key in occasions), len(subject.levels)
    if cells > MAX_CELLS:
        return np.ones(n, dtype=bool)  # which is refused for that reason
    place = (subject.codes.astype(np.intp) * cells + cross(occasions, len(usable)))[usable]
    return np.bincount(pd.unique(place) // cells, minlength=n) == cells


def read_wide(source: Source, roles: Roles, drop_incomplete: bool) -> Wide:
    """The subjects' scores. Several rows in one cell are averaged."""
    dv, wid, between, within, _ = roles
    y = _numbers(source, dv, "dv")
    measured = {name: _numbers(source, name, "the covariate") for name in roles.covariates}
    keys = {name: source.key(name, "between") for name in between}
    keys |= {name: source.key(name, "within") for name in within}
    subject = Key(np.arange(source.n), source.index) if wid is None else source.key(wid, "wid")
    keep = np.logical_and.reduce([key.codes >= 0 for key in (subject, *keys.values())])
    for values in (y, *measured.values()):
        keep &= ~np.isnan(values)
    if not keep.any():
        names = [dv, *filter(None, [wid]), *keys, *measured]
        raise LinmodError(f"no row has a value for each of {', '.join(names)}")
    dropped = subject.levels[:0]
    if drop_incomplete and within:
        complete = _complete(subject, [keys[name] for name in within], keep)
        if not complete.any():
            raise LinmodError(f"no subject of {wid} has a {dv} in every cell of {' and '.join(within)}")
        keep, dropped = keep & complete[subject.codes], subject.levels[~complete]

    def kept(key: Key, among: Codes) -> Key:
        if keep.all():
            return key
        present = np.bincount(key.codes[among & (key.codes >= 0)], minlength=len(key.levels)) > 0
        return Key((np.cumsum(present) - 1)[key.codes[keep]], key.levels[present])

    # With repeated measures a missing score must not hide a subject or an occasion.
    seen = np.ones_like(keep) if within and not drop_incomplete else keep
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
    occasion = cross(occasions, len(y))
    place = subject.codes.astype(np.intp) * cells + occasion
    counts = np.bincount(place) if n * cells <= len(y) else None
    if counts is None or len(counts) < n * cells or not counts.all():
        filled = np.unique(place)
        lacking = np.flatnonzero(np.bincount(filled // cells, minlength=n) < cells)
        first = np.setdiff1d(np.arange(cells), occasion[subject.codes == lacking[0]])[0]
        others = ", ".join(map(str, subject.levels[lacking[1:11]])) + ", ..." * (len(lacking) > 11)
        raise LinmodError(
            f"subject {subject.levels[lacking[0]]} of {wid} has no {' or '.join([dv, *measured])} for "
            + cell_name(within, occasions, first)
            + (f" (also incomplete: {others})" if others else "")
            + "; repeated measures need every subject in every cell, so fill the gaps, or leave "
            "those subjects out with drop_incomplete=True"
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
    covariates = np.empty((n, len(measured)))
    for j, (name, values) in enumerate(measured.items()):
        covariates[subject.codes, j] = values = values[keep]
        if (moved := covariates[subject.codes, j] != values).any():
            raise LinmodError(
                f"the covariate {name} varies within subject {subject.levels[subject.codes[moved.argmax()]]} "
                f"of {wid}, but it needs one value for each; aov and lmer take covariates that vary"
            )
    if len(y) > n * cells:
        warn(
            f"subject {subject.levels[counts.argmax() // cells]} of {wid} has several rows in one cell, so "
            "each cell's rows are averaged; if they differ by another factor, list it in within"
        )
    scores = (np.bincount(place, y) / counts).reshape(n, *shape)
    return Wide(scores, groups, covariates, [key.levels for key in occasions], dropped)
