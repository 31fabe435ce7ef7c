"""The ability of a model that has several responses on one design."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from linmod.model.abilities import LeastSquares, SeveralFits
from linmod.model.parameters import Solution
from linmod.model.protocol import Model

if TYPE_CHECKING:
    from collections.abc import Iterator

    from linmod._native import Floats


class ResidualProducts(NamedTuple):
    """The residuals' weighted sums of squares and products, in a form that no units can overflow."""

    norms: Floats
    correlation: Floats
    """Zero in the row and column of a response that is fitted perfectly."""


class SeveralResponses(SeveralFits):
    """Least squares of each of `spec.responses`: for MANOVA. `parameters` are the first response's."""

    lacking: ClassVar[str] = "several responses"
    parameters: Solution

    @property
    @abstractmethod
    def effects(self) -> Floats:
        """Each response's column of `Solution.r`, above the diagonal."""

    @abstractmethod
    def member(self, response: int) -> LeastSquares:
        """The model of one response."""

    def each_fit(self) -> Iterator[tuple[str, Model]]:
        return ((name, self.member(k)) for k, name in enumerate(self.spec.responses))

    @abstractmethod
    def combinations(self, functions: Floats) -> Floats:
        """`functions @ coef`, with a column for each response."""

    @abstractmethod
    def residual_products(self) -> ResidualProducts:
        """It takes a pass over the rows, the first time."""
