"""A mixed model's random effects, standardised and drawn."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from linmod.data.values import level_label
from linmod.errors import LinmodError, check_level, check_option
from linmod.model import statistics
from linmod.model.abilities import LevelEffects, RandomEffects, require
from linmod.model.protocol import Model
from linmod.plot.caterpillar import Caterpillar, draw_caterpillars
from linmod.plot.panels import MAX_PANELS

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from linmod._native import Floats


@np.errstate(all="ignore")
def standardised(effect: LevelEffects) -> Floats:
    """Each mode over its own standard deviation; NaN for a level of which the data say nothing.

    The effects' variance is that of their modes, plus what the data leave unknown.
    """
    known = 1 - np.square(effect.std_error / effect.sd)
    return effect.estimate / effect.sd / np.sqrt(np.where(known > 1e-8, known, np.nan))


def plot_ranef(given: Model, group: str | None, *, level: float, ax: Any) -> Figure:
    """The figure of `MixedFit.plot_ranef`."""
    check_level(level)
    model = require(given, RandomEffects, "plot_ranef")
    check_option("group", group, (None, *model.group_counts()))
    effects = [effect for effect in model.level_effects() if group in (None, effect.group)]
    if len(effects) > MAX_PANELS:
        raise LinmodError(
            f"there are {len(effects)} random effects, and a figure holds {MAX_PANELS}; choose a group="
        )
    width = float(statistics.critical_value(level, np.inf))
    panels = [
        Caterpillar(one.group, one.term, one.levels, one.estimate, width * one.std_error) for one in effects
    ]
    return draw_caterpillars(panels, level_label, ax=ax)
