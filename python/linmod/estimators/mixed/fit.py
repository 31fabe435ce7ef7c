"""The members that only a mixed model has."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pandas as pd

from linmod.errors import lists_keywords
from linmod.estimators.mixed import tables
from linmod.estimators.mixed.generalised import GlmerModel
from linmod.estimators.mixed.linear import LmerModel
from linmod.estimators.mixed.model import MixedModel
from linmod.model.fit import Fit

if TYPE_CHECKING:
    pass


@lists_keywords
class MixedFit(Fit):
    """A model with random effects. Its coefficients are the fixed effects."""

    model: MixedModel

    @property
    def variances(self) -> pd.DataFrame:
        """`group`, `term`, `term2` and `estimate`: a standard deviation or, with `term2`, a correlation."""
        return tables.variances(self.model)

    def ranef(self) -> pd.DataFrame:
        """The random effects."""
        return tables.random_effects(self.model)

    @property
    def sigma(self) -> float:
        """The residual standard deviation: for the Gamma relative to the mean, and 1 for counts."""
        return self.model.scale

    @property
    def singular(self) -> bool:
        """Whether a variance is zero, or effects are perfectly correlated. The summary names the term."""
        return bool(self.model.singular_terms)

    @property
    def converged(self) -> bool:
        """Whether the conditions for a maximum of the likelihood hold."""
        return self.model.converged

    @property
    def icc(self) -> float:
        """The intraclass correlation: the groups' share of the variance that the fixed effects leave."""
        return self.model.statistics["icc"]


class LmerFit(MixedFit, kind="lmer"):
    """A linear mixed model, as `lmer` returns it."""

    model: LmerModel


class GlmerFit(MixedFit, kind="glmer"):
    """A generalised linear mixed model, as `glmer` returns it."""

    model: GlmerModel

    @property
    def theta(self) -> float | None:
        """The negative binomial's theta, if it was estimated."""
        return self.model.statistics.get("theta")
