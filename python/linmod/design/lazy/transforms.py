"""What a formula's transforms learn from data in batches, equal to what all the rows at once would give."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from linmod.data.batches import Batch, Reader
from linmod.data.values import missing_in, type_of
from linmod.design.building import prepare
from linmod.design.variables import Evaluation, Options, read_option, weigh
from linmod.errors import LinmodError
from linmod.formula import Formula, Name, Node, names_in
from linmod.formula.evaluation.learned import Learned, Pending, remember
from linmod.formula.evaluation.running_statistics import Summary
from linmod.formula.evaluation.scope import Scope

# Types whose values are read as Python objects, which show what they are only when there are rows.
_OBJECTS = re.compile(r"object|time(32|64|$)|(large_|fixed_size_)?binary", re.IGNORECASE)


@dataclass(frozen=True)
class Plan:
    """How to evaluate a formula on any batch. It travels to workers, and holds no rows."""

    formula: Formula
    options: Options
    learned: Learned
    categories: Mapping[str, tuple[str, ...]]
    """The levels of each column whose batches declare different ones."""

    @property
    def nodes(self) -> list[Node]:
        """Every expression that a fit evaluates."""
        formula, options = self.formula, self.options
        nodes = [formula.response, *formula.all_variables.values(), *formula.all_offsets]
        nodes += (node for grouping in formula.groupings for node in grouping)
        return [
            node for node in (*nodes, options.weights, options.offset, options.subset) if node is not None
        ]

    def scope(
        self, batch: Batch, summaries: dict[str, Summary], env: Mapping[str, Any] | None = None
    ) -> Scope:
        """Where expressions are evaluated on one batch."""
        return Scope(batch.with_categories(self.categories), self.learned, env, summaries=summaries)

    def evaluation(self, batch: Batch) -> Evaluation:
        """The formula on one batch."""
        try:
            return Evaluation(self.formula, self.scope(batch, {}), self.options)
        except Pending:
            raise LinmodError(
                "a function from env= gives a factor here, whose levels cannot be learned in batches"
            ) from None

    def summarise(self, nodes: Sequence[Node], batch: Batch) -> dict[str, Summary]:
        """What one batch adds to the next thing that each of `nodes` has to learn."""
        summaries: dict[str, Summary] = {}
        self.unsettled(nodes, self.scope(batch, summaries))
        return summaries

    @property
    def weighing(self) -> list[Node]:
        """The expressions that say which rows have any weight."""
        nodes = (self.options.weights, self.formula.response if self.options.binomial else None)
        return [node for node in nodes if node is not None]

    def unsettled(self, nodes: Sequence[Node], scope: Scope) -> list[Node]:
        """Those of `nodes` that still have something to learn. All wait until the weights are known."""
        try:
            weigh(self.formula, scope, self.options)
        except Pending:
            return self.weighing
        waiting = []
        for node in nodes:
            try:
                if node is not self.options.weights:
                    scope.variable(node)
            except Pending:
                waiting.append(node)
        return waiting


def columns_of(nodes: Sequence[Node], empty: Batch) -> list[str]:
    """The columns that `nodes` read; at least one, so that there are rows to count."""
    known = empty.names()
    wanted = {name for node in nodes for name in names_in(node)}
    return [name for name in known if name in wanted] or known[:1]


def _merge_summaries(earlier: dict[str, Summary], later: dict[str, Summary]) -> dict[str, Summary]:
    return {label: summary.merge(later[label]) for label, summary in earlier.items()}


def _holds_objects(raw: Any) -> bool:
    return bool(_OBJECTS.match(str(raw.dtype if hasattr(raw, "dtype") else raw.type)))


def _types(names: Sequence[str], batch: Batch) -> dict[str, str]:
    columns = {name: batch.column(name) for name in names}
    return {
        name: type_of(found)
        for name, found in columns.items()
        if found is not None and not missing_in(found).all()
    }


def _merge_types(earlier: dict[str, str], later: dict[str, str]) -> dict[str, str]:
    """Python objects are text if they are in any batch, as they would be in one frame."""
    return later | earlier | {name: kind for name, kind in later.items() if kind == "text"}


def make_plan(
    formula: Formula,
    reader: Reader,
    options: Options,
    env: Mapping[str, Any] | None,
    categories: Mapping[str, tuple[str, ...]],
) -> Plan:
    """Learn what the formula's transforms need: one pass over their columns for each level of dependence."""
    empty = reader.empty()
    formula = prepare(formula, empty, options.na_action, env, None)
    learned = Learned()
    given = {}
    for what in ("weights", "offset", "subset"):
        if not isinstance(value := getattr(options, what), str | Node | None):
            raise LinmodError(
                f"{what}= must name a column or be an expression when the data is read in batches"
            )
        given[what] = read_option(value, Scope(empty, learned), what)
    plan = Plan(formula, options._replace(**given), learned, categories)
    # A column that only groups the rows is read in its own type, whatever that is.
    keys = [node for grouping in formula.groupings for node in grouping if isinstance(node, Name)]
    evaluated = [node for node in plan.nodes if node not in keys or node.label in formula.all_variables]
    evaluated += [node for node in keys if empty.raw(node.name) is None]
    if objects := [name for name in columns_of(evaluated, empty) if _holds_objects(empty.raw(name))]:
        learned.kinds |= reader.fold(objects, partial(_types, objects), _merge_types, "reading types") or {}
    # Evaluating on no rows finds mistakes before any reading, and copies what `env` gives into `learned`.
    while waiting := plan.unsettled(evaluated, plan.scope(empty, {}, env)):
        task = partial(plan.summarise, waiting)
        summaries = reader.fold(
            columns_of(waiting + plan.weighing, empty), task, _merge_summaries, "learning transforms"
        )
        if summaries is None:
            raise LinmodError("the data has no rows")
        for label, summary in summaries.items():
            try:
                remember(learned.state, label, summary.result())
            except LinmodError as error:
                raise LinmodError(f"in {label}: {error}") from None
    return plan
