"""The types of the options that fitting functions and fits share, for editors and type checkers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Protocol, TypeAlias, TypedDict


class Array(Protocol):
    """An array, Series or frame of any library.

    Naming pandas' classes would admit anything, a misspelt option too, where pandas has no stubs.
    """

    @property
    def shape(self) -> tuple[int, ...]: ...


class PolarsFrame(Protocol):
    """A Polars frame, known by its members: its class would match any frame where Polars is absent."""

    @property
    def width(self) -> int: ...

    def with_columns(self, *expressions: Any, **named: Any) -> object: ...


CovarianceChoice: TypeAlias = (
    Literal["classical", "HC0", "HC1", "HC2", "HC3", "CR2", "HAC", "DK", "bootstrap"]
    | Array
    | Sequence[Sequence[float]]
)
Clusters: TypeAlias = Any
"""A column's name, an array of any library, or a list of those."""
Contrasts: TypeAlias = (
    Literal[
        "treatment",
        "sum",
        "helmert",
        "poly",
        "sas",
        "diff",
        "contr.treatment",
        "contr.sum",
        "contr.helmert",
        "contr.poly",
        "contr.SAS",
        "contr.sdif",
    ]
    | Mapping[str, Any]
)
Keys: TypeAlias = str | Sequence[str]
Interval: TypeAlias = Literal["confidence", "prediction"]
IntervalMethod: TypeAlias = Literal["profile", "wald"]
NaAction: TypeAlias = Literal["omit", "exclude", "fail"]
ResidualType: TypeAlias = Literal["response", "pearson", "deviance", "working"]
Scale: TypeAlias = Literal["response", "link"]
Unseen: TypeAlias = Literal["raise", "nan"]
UnseenGroup: TypeAlias = Literal["raise", "nan", "mean"]


class FormulaOptions(TypedDict, total=False):
    """The keywords of every function that fits a formula, `by` aside."""

    weights: Any
    offset: Any
    subset: Any
    contrasts: Contrasts | None
    na_action: NaAction
    env: Mapping[str, Any] | None


class PredictOptions(TypedDict, total=False):
    """The keywords of `predict` that do not decide its result's type."""

    level: float
    unseen: UnseenGroup
    random: bool
    offset: Any
    weights: Any
