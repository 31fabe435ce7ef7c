"""Adjustments of p-values for multiple tests, under statsmodels' names."""

from __future__ import annotations

from typing import TYPE_CHECKING

from linmod.inference.distributions.multiplicity import adjust_p_values
from linmod.statsmodels.unsupported import choose

if TYPE_CHECKING:
    from linmod._native import Floats

_METHODS = {
    **dict.fromkeys(["bonferroni", "bonf", "b"], "bonferroni"),
    **dict.fromkeys(["sidak", "s"], "sidak"),
    **dict.fromkeys(["holm", "h"], "holm"),
    **dict.fromkeys(["holm-sidak", "hs"], "holm-sidak"),
    **dict.fromkeys(["simes-hochberg", "sh"], "hochberg"),
    "fdr_bh": "BH",
    "fdr_by": "BY",
}


def adjusted(p_values: Floats, method: str) -> Floats:
    """`p_values`, as one family."""
    choose("method", method, _METHODS)
    return adjust_p_values(p_values, _METHODS[method])
