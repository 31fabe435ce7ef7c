"""A fit's variances and random effects, in the formula's own columns."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from linmod.estimators.mixed.model import MixedModel
from linmod.model.covariance import lengths

if TYPE_CHECKING:
    from linmod._native import Floats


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


def variances(model: MixedModel) -> pd.DataFrame:
    """`MixedFit.variances`."""
    rows: list[tuple[Any, ...]] = []
    for _, group, names, sd, correlations in spreads(model):
        rows += ((group, name, None, value) for name, value in zip(names, sd, strict=True))
        pairs = zip(*np.triu_indices(len(names), 1), strict=True)
        rows += ((group, names[i], names[j], correlations[i, j]) for i, j in pairs)
    if model.family.dispersion is None:
        rows.append(("Residual", None, None, model.scale))
    return pd.DataFrame(rows, columns=["group", "term", "term2", "estimate"])


def random_effects(model: MixedModel) -> pd.DataFrame:
    """`MixedFit.ranef`."""
    effects, terms = model.effects, model.effects.terms
    conditional = effects.products.conditional(effects.roots)
    labels, levels, estimates, errors = [], [], [], []
    for number, group, names, _, _ in spreads(model):
        position, span, block = terms.blocks[number]
        grouping, turn = terms.groupings[position], block.to_effects
        sizes = lengths(turn)[:, None]  # taken out, so that the squares cannot overflow
        spread = np.einsum("ai,ijl,aj->al", turn / sizes, conditional[position][span, span], turn / sizes)
        estimates.append((turn @ effects.modes[position][span]).ravel())
        errors.append((np.sqrt(np.maximum(spread, 0)) * (sizes * effects.unit)).ravel())
        own = pd.Index(model.spec.groupings[grouping.place].levels)
        levels += [own if grouping.present is None else own[grouping.present]] * len(names)
        labels += [(group, name) for name in names]
    places = np.repeat(np.arange(len(levels)), [len(own) for own in levels])
    groups, names = (pd.Index(column).take(places) for column in zip(*labels, strict=True))
    columns = {"group": groups, "level": levels[0].append(levels[1:]), "term": names}
    return pd.DataFrame(
        columns | {"estimate": np.concatenate(estimates), "std_error": np.concatenate(errors)}, copy=False
    )
