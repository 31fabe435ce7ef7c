"""What a built-in function may ask of the evaluation: to learn from the rows, and to recall levels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from linmod.data.errors import UnseenLevelError
from linmod.data.memory import check_memory
from linmod.data.text import listing
from linmod.data.values import (
    Array,
    Factor,
    Value,
    present_levels,
    recode,
)
from linmod.errors import LinmodError
from linmod.formula.evaluation import operators
from linmod.formula.evaluation.learned import Pending, remember
from linmod.formula.evaluation.running_statistics import Levels, Summary
from linmod.formula.nodes import Node

if TYPE_CHECKING:
    from linmod.formula.evaluation.scope import Scope


class Context:
    """One call being evaluated, as a built-in function sees it."""

    def __init__(self, scope: Scope, node: Node) -> None:
        self.scope, self.node, self.step = scope, node, 0
        self.apply, self.weighted = scope.apply, scope.weighted

    def learn(self, summarise: Callable[[], Summary]) -> list[Any]:
        """The next thing that this call learns from the rows of the fit, however they are batched."""

        def result() -> list[Any]:
            if self.scope.summaries is None:
                return summarise().result()
            self.scope.summaries[self.scope.prefix + self.node.label] = summarise()
            raise Pending

        return self._recall(result)

    def learn_whole(self, compute: Callable[[], list[Any]]) -> list[Any]:
        """As `learn`, for what needs every row at once."""
        if self.scope.summaries is not None:
            raise LinmodError(
                "it depends on quantiles or on all rows at once, which cannot be exact on data read in "
                "batches; give the values as numbers (for a spline, as knots=)"
            )
        return self._recall(compute)

    def _recall(self, compute: Callable[[], list[Any]]) -> list[Any]:
        state, label = self.scope.learned.state, self.scope.prefix + self.node.label
        if self.step == len(state.get(label, ())):
            if self.scope.frozen:
                raise LinmodError("the model does not hold what this learned from the data")
            remember(state, label, compute())
        self.step += 1
        return state[label][self.step - 1]

    def reserve(self, columns: int) -> None:
        """Refuse a basis of this many columns if it cannot fit in memory beside the earlier ones."""
        scope = self.scope
        what = "with the earlier ones, a basis" if scope.expanded else "a basis"
        scope.expanded += columns
        check_memory(scope.source.n, scope.expanded, what, "use fewer columns, or fewer rows at a time")

    def constant_column(self, value: Value) -> Array:
        """A number, repeated for each row."""
        return np.full(self.scope.source.n, operators.number(value, "a constant"))

    def fitted_levels(self, factor: Factor) -> tuple[Factor, int]:
        """`factor` on the levels that it had in the fit and then any new ones, and how many are old."""
        known = self.learn(lambda: Levels.of(factor))
        return recode(factor, dict.fromkeys([*known, *factor.levels])), len(known)

    def level_numbers(self, factor: Factor) -> Array:
        """Each row's position among the levels that have any weight in the fit; the others come after."""

        def summarise() -> Levels:
            rows = self.weighted(factor)
            return Levels.of(
                rows if rows is factor or rows.origin == "category" else replace(rows, trim=True)
            )

        known = tuple(self.learn(summarise))
        if not self.scope.frozen:
            return recode(factor, dict.fromkeys([*known, *factor.levels])).codes
        if self.scope.unseen == "raise":
            check_seen(factor, known, "it")
        return recode(factor, known).codes

    def restrict(self, factor: Factor, levels: Sequence[str]) -> Factor:
        """`factor` on the levels given. Any other value is missing in the fit, and unseen in new data."""
        if self.scope.frozen and self.scope.unseen == "raise" and not set(levels).issuperset(factor.levels):
            self.scope.restricted.append((factor, tuple(levels)))
        return recode(factor, levels)

    def known_levels(self, factor: Factor) -> Factor:
        """`factor` on just the levels that it had in the fit."""
        factor, count = self.fitted_levels(factor)
        known = factor.levels[:count]
        if count < len(factor.levels) and self.scope.unseen == "raise":
            check_seen(factor, known, "it")
        return recode(factor, known)


def check_seen(factor: Factor, known: tuple[str, ...], label: str) -> None:
    """Refuse rows whose level is not among `known`."""
    seen = set(known)
    if new := [level for level in present_levels(factor) if level not in seen]:
        raise UnseenLevelError(
            f"{label} has the level{'s' * (len(new) > 1)} {listing(new)}, which the fit has not seen "
            f"(it has {listing(known)})",
            "; unseen='nan' predicts NaN for such rows",
        )
