"""What the two estimators of mixed models share."""

from __future__ import annotations

from linmod.errors import LinmodError
from linmod.formula import Formula
from linmod.model.protocol import Estimator


class MixedEstimator(Estimator):
    """An estimator whose formula has random terms."""

    def check_formula(self, formula: Formula) -> None:
        """Refuse a formula without one."""
        if not formula.random:
            raise LinmodError(
                f"{self.name} needs a random term in its formula, such as (1 | group); "
                f"without one, use {self.name.removesuffix('er')}"
            )
