"""`lm`, and the members that only its result has."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from linmod.errors import lists_keywords
from linmod.estimators.linear.estimator import LinearEstimator
from linmod.estimators.linear.model import LinearModel
from linmod.fitting import fit_formula, fit_matrix
from linmod.model.fit import Fit

_ESTIMATOR = LinearEstimator()


class LinearFit(Fit, kind="lm"):
    """A linear model, as `lm` and `lm_fit` return it."""

    model: LinearModel

    @property
    def sigma(self) -> float:
        """The residual standard error."""
        return self.model.scale

    @property
    def rss(self) -> float:
        """The residual sum of squares."""
        return self.model.deviance

    @property
    def ess(self) -> float:
        """The explained sum of squares: about the mean, or about zero if there is no intercept."""
        return self.model.explained

    @property
    def tss(self) -> float:
        """The total sum of squares, `ess + rss`."""
        return self.model.null_deviance

    @property
    def r_squared(self) -> float:
        """The share of `tss` that the model explains."""
        return self.model.statistics["r_squared"]

    @property
    def adj_r_squared(self) -> float:
        """R squared, adjusted for the number of coefficients."""
        return self.model.statistics["adj_r_squared"]

    @property
    def f_statistic(self) -> float:
        """The F statistic for every coefficient but the intercept."""
        return self.model.statistics["statistic"]

    @property
    def f_p_value(self) -> float:
        """The p-value of `f_statistic`."""
        return self.model.statistics["p_value"]


@lists_keywords
def lm(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    offset: Any = None,
    subset: Any = None,
    contrasts: Any = None,
    na_action: str = "omit",
    by: str | Sequence[str] | None = None,
    env: Mapping[str, Any] | None = None,
) -> Any:
    """Fit a linear model by least squares, as R's `lm`; the result is a `LinearFit`.

    `data` is a pandas or Polars frame, an Arrow table or a dict of arrays; or, beyond memory, a Polars
    LazyFrame, a PyArrow dataset or a Dask frame. `weights`, `offset` and `subset` are each a column's name or
    an array. `contrasts` is a name such as `"sum"`, or a dict from factors to names or matrices. `na_action`
    is `"omit"`, `"exclude"` (row-wise results keep a NaN for each dropped row) or `"fail"`. `by` names key
    columns, to fit each group on its own and return a `GroupedFit`. `env` holds the other names that the
    formula may use.
    """
    return fit_formula(
        _ESTIMATOR,
        formula,
        data,
        by,
        weights=weights,
        offset=offset,
        subset=subset,
        contrasts=contrasts,
        na_action=na_action,
        env=env,
    )


@lists_keywords
def lm_fit(
    X: Any, y: Any, *, weights: Any = None, offset: Any = None, names: Sequence[str] | None = None
) -> Any:
    """`lm` on a model matrix that is used as given; a first column of ones is the intercept."""
    return fit_matrix(_ESTIMATOR, X, y, weights=weights, offset=offset, names=names)
