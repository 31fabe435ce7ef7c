"""What the two estimators of mixed models share."""

from __future__ import annotations

from abc import abstractmethod

from linmod.design.observations import Observations
from linmod.errors import LinmodError
from linmod.estimators.mixed.model import WithoutEffects
from linmod.formula import Formula
from linmod.formula.nodes import Call
from linmod.model.abilities import Record
from linmod.model.parameters import Parameters

_HABITS = {
    "Error": "write aov's Error(a / b) as (1 | a / b)",
    "diag": "write diag(x | g) as (x || g)",
    "us": "write us(x | g) as (x | g)",
}


class MixedEstimator(Record):
    """An estimator whose formula has random terms."""

    reml = False
    df_method: str | None = None
    """Whose degrees of freedom its t tests have."""

    @property
    @abstractmethod
    def title(self) -> str:
        """The kind of model and its criterion, as the summary's first line gives them."""

    def check_formula(self, formula: Formula) -> None:
        """Refuse a formula without one."""
        if not formula.random:
            for node in formula.variables.values():
                if isinstance(node, Call) and node.function in _HABITS:
                    raise LinmodError(f"{self.name} has no {node.function}(); {_HABITS[node.function]}")
            raise LinmodError(
                f"{self.name} needs a random term in its formula, such as (1 | group); "
                f"without one, use {self.name.removesuffix('er')}"
            )

    def without_estimates(self, observations: Observations, nobs: int) -> WithoutEffects:
        return WithoutEffects(self, observations, Parameters.unknown(nobs, len(observations.spec.names)))
