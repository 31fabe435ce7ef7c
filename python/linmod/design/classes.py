"""A response that is one of several classes, or a count for each."""

from __future__ import annotations

import numpy as np

from linmod.data.arrays import library_of
from linmod.data.frames import Source
from linmod.data.values import Column, Factor, Matrix, as_factor, recode
from linmod.design.frame import ModelFrame, read_numbers
from linmod.errors import LinmodError
from linmod.formula import Name, Node


def _is_enum(node: Node, source: Source) -> bool:
    """Whether this is a column of Polars' ordered type."""
    raw = source.raw(node.name) if isinstance(node, Name) else None
    return raw is not None and library_of(raw) == "polars" and type(raw.dtype).__name__ == "Enum"


def as_classes(node: Node, value: Column, source: Source, outcomes: str) -> Column:
    """The response as a factor, or as it is if it is counts. `outcomes` is "nominal" or "ordered"."""
    if isinstance(value, Matrix):
        if outcomes == "ordered":
            raise LinmodError(
                f"the response {node.label} has several columns, and ordinal takes one; give a row for each "
                "class, with its count in weights="
            )
        return value
    if isinstance(value, np.ndarray) and np.isinf(value).any():
        raise LinmodError(f"{node.label} is infinite in {source.row_name(int(np.isinf(value).argmax()))}")
    if not isinstance(value, Factor):
        return as_factor(value)
    has_order = value.ordered or value.origin in ("logical", "integer", "sorted number")
    if outcomes == "ordered" and not (has_order or _is_enum(node, source)):
        raise LinmodError(
            f"the classes of {node.label} have no order; give it in the formula, as in "
            f"ordered({node.label}, levels=c('low', 'medium', 'high')), or make the column "
            "pd.Categorical(values, categories, ordered=True) or a Polars Enum. For classes without an "
            "order, use multinom"
        )
    return value


def set_classes(frame: ModelFrame, value: Column) -> None:
    """Make `y` each row's class, from 0; or else `responses` the classes' shares of the row's `trials`."""
    if isinstance(value, Factor):
        classes = frame.spec.outcomes
        frame.y = np.append(np.arange(len(classes)), np.nan).take(recode(value, classes).codes)
        return
    assert isinstance(value, Matrix)
    counts = [read_numbers(column, "the response") for column in value.columns]
    with np.errstate(invalid="ignore"):
        frame.trials = trials = np.sum(counts, axis=0)
        frame.responses = tuple(count / np.where(trials == 0, 1.0, trials) for count in counts)
        frame.y, frame.weights = (
            frame.responses[0],
            trials if frame.weights is None else frame.weights * trials,
        )
