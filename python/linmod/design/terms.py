"""Variables and terms with everything about them settled, and R's rule for how each factor is coded."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from math import prod

from linmod.data.contrasts import Contrast
from linmod.data.memory import memory_limit
from linmod.data.values import Floats
from linmod.errors import LinmodError
from linmod.formula import Node

MAX_COLUMNS = 25_000
# A fit holds about five p x p matrices of float64.
BYTES_PER_SQUARE = 40
# A penalised fit holds none.
MAX_PENALISED_COLUMNS = 1_000_000


@dataclass(frozen=True, eq=False)
class Variable:
    """One variable of a model, such as `x`, `poly(x, 2)` or `factor(g)`."""

    label: str
    node: Node
    columns: tuple[str, ...]
    """The columns of the data that it reads."""
    levels: tuple[str, ...] = ()
    """A factor's levels, as text; empty for a numeric variable."""
    contrast: Contrast | None = None
    """None for a numeric variable."""
    ordered: bool = False
    logical: bool = False
    basis: tuple[str, ...] = ("",)
    """What each column of a numeric variable adds to the label."""

    @property
    def kind(self) -> str:
        """Either "numeric" or "factor"."""
        return "numeric" if self.contrast is None else "factor"

    @property
    def width(self) -> int:
        """Its number of columns; a factor's under its contrast."""
        return len(self.basis) if self.contrast is None else self.contrast.width(len(self.levels))

    @cached_property
    def positions(self) -> dict[str, int]:
        """Each level's code."""
        return {level: code for code, level in enumerate(self.levels)}

    @cached_property
    def contrast_matrix(self) -> Floats:
        """A factor's levels x columns matrix."""
        if self.contrast is None:
            raise LinmodError(f"{self.label} is not a factor")
        return self.contrast.matrix(len(self.levels))

    def suffixes(self, full: bool) -> tuple[str, ...]:
        """What each column adds to the label, under one indicator for each level if `full`."""
        if self.contrast is None:
            return self.basis
        return self.levels if full else self.contrast.suffixes(self.levels)


@dataclass(frozen=True)
class Term:
    """A product of variables. The first one varies fastest among its columns."""

    label: str
    variables: tuple[str, ...]
    full: tuple[bool, ...]
    """For each variable, whether it is a factor with one indicator for each level rather than contrasts."""

    def width(self, variables: Mapping[str, Variable]) -> int:
        """Its number of columns."""
        if self.full == (False,):
            return variables[self.variables[0]].width
        return prod(
            len(variables[label].levels) if full else variables[label].width
            for label, full in zip(self.variables, self.full, strict=True)
        )

    def with_every_level(self, factors: Set[str]) -> Term:
        """The same term with an indicator for each level of these factors, so that none is a reference."""
        full = (full or label in factors for label, full in zip(self.variables, self.full, strict=True))
        return Term(self.label, self.variables, tuple(full))


def code_terms(
    terms: Sequence[Sequence[str]], variables: Mapping[str, Variable], intercept: bool
) -> tuple[Term, ...]:
    """R's coding: a factor takes contrasts where the rest of its term lies within an earlier term.

    With no intercept, the first factor of all takes indicators in its place.
    """
    earlier: dict[str, set[int]] = {}
    coded = []
    if not any(variable.contrast for variable in variables.values()):
        return tuple(Term(":".join(term), tuple(term), (False,) * len(term)) for term in terms)
    for position, term in enumerate(terms):
        full = []
        for label in term:
            if variables[label].contrast is None:
                full.append(False)
                continue
            holders = sorted((earlier.get(other, set()) for other in term if other != label), key=len)
            full.append(not intercept or (bool(holders) and not set.intersection(*holders)))
            intercept = True
        for label in term:
            earlier.setdefault(label, set()).add(position)
        coded.append(Term(":".join(term), tuple(term), tuple(full)))
    return tuple(coded)


def check_width(terms: Sequence[Term], variables: Mapping[str, Variable], penalised: bool = False) -> None:
    """Refuse a design too wide to fit, before anything of that size is made."""
    widths = [term.width(variables) for term in terms]
    p = sum(widths)
    if penalised:
        if p > MAX_PENALISED_COLUMNS:
            raise LinmodError(
                f"a penalised model may have {MAX_PENALISED_COLUMNS:,} columns, but this has more; "
                f"its widest term is {terms[widths.index(max(widths))].label}"
            )
        return
    needed = BYTES_PER_SQUARE * p * p
    if p <= 1000 or (p <= MAX_COLUMNS and needed <= memory_limit()):
        return
    widest = terms[widths.index(max(widths))]
    factors = [variables[label] for label in widest.variables if variables[label].levels]
    cause = " and ".join(f"{factor.label} has {len(factor.levels):,} levels" for factor in factors[:5])
    limit = (
        f"the limit is {MAX_COLUMNS:,} columns"
        if p > MAX_COLUMNS
        else f"{memory_limit() / 1e9:.1f} GB is available"
    )
    size = (
        f"{p:,} columns and need about {needed // 10**8 / 10:,.1f} GB"
        if p < 10**12
        else "over 10^12 columns and need exabytes"
    )
    raise LinmodError(
        f"the model would have {size} of memory ({limit})"
        + (f": {cause}. {_advice(widest, variables)}" if cause else "")
    )


def _advice(term: Term, variables: Mapping[str, Variable]) -> str:
    """How to absorb a term that is too wide."""
    used = [variables[label] for label in term.variables]
    factors = "^".join(one.columns[0] if len(one.columns) == 1 else one.label for one in used if one.levels)
    slopes = "*".join(one.label for one in used if not one.levels)
    return (
        "lm and glm can absorb any number of levels after a bar, as in y ~ x | "
        f"{factors}{f'[{slopes}]' * bool(slopes)}; "
        "and a column of numbers should not be a factor"
    )
