"""A fit's variances and random effects, in the formula's own columns."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, compress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from linmod.model.abilities import LevelEffects
from linmod.model.covariance import lengths

if TYPE_CHECKING:
    from linmod._native import Floats
    from linmod.estimators.mixed.model import MixedModel


class Spread(NamedTuple):
    """The estimated distribution of one block's effects."""

    block: int
    """Its place in the fit's `roots`."""
    group: str
    names: list[str]
    sd: Floats
    correlations: Floats
    """NaN where a variance is zero."""


def spreads(model: MixedModel) -> Iterator[Spread]:
    """Each block's, in the order of reports."""
    spec, effects, terms = model.spec, model.effects, model.effects.terms
    for number in terms.shown:
        position, _, block = terms.blocks[number]
        root = block.to_effects @ effects.roots[number]
        sizes = lengths(root)
        with np.errstate(all="ignore"):
            units = root / sizes[:, None]
        correlations = np.clip(units @ units.T, -1, 1)
        if not root[:, 1:].any():
            correlations = np.round(correlations)
        names = [spec.parts[block.part].names[j] for j in block.columns]
        group = spec.groupings[terms.groupings[position].place].label
        yield Spread(number, group, names, sizes * effects.unit, correlations)


def residual_sd(model: MixedModel) -> float | None:
    """None where the family fixes the dispersion."""
    return model.scale if model.family.name in ("gaussian", "gamma") else None


def variances(model: MixedModel) -> pd.DataFrame:
    """`MixedFit.variances`."""
    return spread_table(spreads(model), residual_sd(model))


def spread_table(found: Iterable[Spread], sigma: float | None) -> pd.DataFrame:
    """A row for each standard deviation and correlation."""
    rows: list[tuple[Any, ...]] = []
    for _, group, names, sd, correlations in found:
        rows += ((group, name, np.nan, value) for name, value in zip(names, sd, strict=True))
        pairs = combinations(range(len(names)), 2)
        rows += ((group, names[i], names[j], correlations[i, j]) for i, j in pairs)
    if sigma is not None:
        rows.append(("Residual", np.nan, np.nan, sigma))
    *labels, estimates = zip(*rows, strict=True)
    columns = zip(("group", "term", "term2"), labels, strict=True)
    return pd.DataFrame({name: pd.Series(own, dtype=str) for name, own in columns} | {"estimate": estimates})


def table_rows(model: MixedModel) -> dict[str, float | int | bool | str]:
    """The standard deviations and correlations, and then each grouping factor's number of levels."""
    rows: dict[str, float | int | bool | str] = {}
    for _, group, names, sd, correlations in spreads(model):
        rows |= {f"SD: {name} | {group}": float(value) for name, value in zip(names, sd, strict=True)}
        for i, j in combinations(range(len(names)), 2):
            rows[f"Cor: {names[i]}, {names[j]} | {group}"] = float(correlations[i, j])
    if (sigma := residual_sd(model)) is not None:
        rows["SD: Residual"] = sigma
    return rows | {f"Groups: {group}": int(count) for group, count in model.group_counts().items()}


def singularities(model: MixedModel) -> list[str]:
    """What is on its boundary, in each block that has something there."""
    if not model.singular_terms:
        return []
    effects, found = model.effects, []
    for number, _, names, sd, correlations in spreads(model):
        if (rank := int(effects.roots[number].any(axis=0).sum())) == len(names):
            continue
        if zero := list(compress(names, sd == 0)):
            cause = f"the variance is 0 for {', '.join(zero)}"
        elif len(names) == 2:
            cause = f"the correlation of {names[0]} and {names[1]} is {correlations[0, 1]:g}"
        elif rank == 1:
            cause = "every correlation is 1 or -1"
        else:
            cause = (
                f"the {len(names)} effects vary in only {rank} directions, so some combination is constant"
            )
        found.append(f"in {model.spec.parsed.random[effects.terms.blocks[number][2].part].label}, {cause}")
    return found


def level_effects(model: MixedModel) -> list[LevelEffects]:
    """Each effect's modes, with their errors."""
    effects, terms, found = model.effects, model.effects.terms, []
    for number, group, names, sd, _ in spreads(model):
        position, span, block = terms.blocks[number]
        grouping, turn = terms.groupings[position], block.to_effects
        sizes = lengths(turn)[:, None]  # taken out, so that the squares cannot overflow
        units, conditional = turn / sizes, effects.conditional[position][span, span]
        squares = (units[:, :, None] * units[:, None, :]).reshape(len(units), -1)
        errors = squares @ conditional.reshape(-1, grouping.levels)
        np.sqrt(np.maximum(errors, 0, out=errors), out=errors)
        errors *= sizes * effects.unit
        levels = pd.Index(model.spec.groupings[grouping.place].levels)
        levels = levels if grouping.present is None else levels[grouping.present]
        columns = zip(names, turn @ effects.modes[position][span], errors, sd.tolist(), strict=True)
        found += [LevelEffects(group, name, levels, *numbers) for name, *numbers in columns]
    return found


def random_effects(found: Sequence[LevelEffects]) -> pd.DataFrame:
    """`MixedFit.ranef`."""
    groups, terms, levels, estimates, errors, _ = zip(*found, strict=True)
    counts = [len(own) for own in levels]
    columns = {
        "group": pd.Index(groups).repeat(counts),
        "level": levels[0].append(list(levels[1:])),
        "term": pd.Index(terms).repeat(counts),
        "estimate": np.concatenate(estimates),
        "std_error": np.concatenate(errors),
    }
    return pd.DataFrame(columns, copy=False)
