"""Where dropping the rows with missing values gives another model than patsy's."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pandas as pd

from linmod.design import ModelFrame
from linmod.formula.nodes import Call, Name, Node, walk
from linmod.statsmodels.formula.translation import is_comparison
from linmod.statsmodels.unsupported import differs


def _compares(node: Node | None) -> bool:
    return node is not None and any(map(is_comparison, walk(node)))


def warn_of_dropped_rows(frame: ModelFrame, names: Mapping[str, str]) -> None:
    """patsy keeps a row whose missing value is only compared, and a level whose rows are all dropped."""
    spec = frame.spec
    compared = [label for label, variable in spec.variables.items() if _compares(variable.node)]
    if compared or _compares(spec.parsed.response):
        others = frame.lacking(spec.variables.keys() - compared)
        for values in (None if _compares(spec.parsed.response) else frame.y, frame.weights, frame.offset):
            if values is not None:
                others |= np.isnan(values)
        others[frame.rows] = True
        if count := int((~others).sum()):
            differs(
                f"{count:,} rows are dropped because the formula compares a value that they lack",
                "a missing value is unequal to everything, and neither less nor greater",
            )
    for label, variable in spec.variables.items():
        node = variable.node
        node = node.arguments[0][1] if isinstance(node, Call) and node.function == "C" else node
        column = frame.source.raw(node.name) if variable.levels and isinstance(node, Name) else None
        if column is None or isinstance(column, pd.Categorical):  # unused categories have their own warning
            continue
        if (uncoded := frame.lacking([label])).any() and pd.notna(np.asarray(column)[uncoded]).any():
            differs(
                f"levels of {names.get(label, label)} whose rows are all dropped are left out",
                "they make the design singular",
            )
