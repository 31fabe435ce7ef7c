# mypy: disable-error-code="override, empty-body"
"""For type checkers only: the members that are arrays in a fit on a matrix.

A kind with such a function names its result `class MatrixFit(OnMatrix, TheKindsFit)`, under `TYPE_CHECKING`.
As a subtype, that goes wherever the kind's own class does.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, overload

if TYPE_CHECKING:
    import pandas as pd

    from linmod._native import Floats
    from linmod.model.fit import Fit
    from linmod.model.options import Clusters, CovarianceChoice, IntervalMethod, ResidualType

    class OnMatrix(Fit):
        @property
        def coef(self) -> Floats: ...

        @property
        def se(self) -> Floats: ...

        @property
        def fitted(self) -> Floats: ...

        @overload
        def residuals(self, type: ResidualType | None = None) -> Floats: ...
        @overload
        def residuals(self, type: Literal["partial"]) -> pd.DataFrame: ...
        def residuals(self, type: str | None = None) -> Floats | pd.DataFrame: ...

        def vcov(self, type: CovarianceChoice | None = None, cluster: Clusters = None) -> Floats: ...

        def confint(
            self,
            level: float = 0.95,
            method: IntervalMethod | None = None,
            *,
            vcov: CovarianceChoice | None = None,
            cluster: Clusters = None,
        ) -> Floats: ...
