"""`lm`, and the members that only its result has."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, overload

from linmod.errors import lists_keywords
from linmod.estimators.linear.estimator import LinearEstimator
from linmod.estimators.linear.model import LinearModel
from linmod.fitting import fit_formula, fit_matrix
from linmod.formula import parse
from linmod.grouped import GroupedFit
from linmod.model.fit import Fit
from linmod.model.options import Clusters, Contrasts, CovarianceChoice, FormulaOptions, Keys, NaAction

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from linmod.estimators.linear.summary import LmSummary
    from linmod.model.on_matrix import OnMatrix

_ESTIMATOR = LinearEstimator()


class LinearFit(Fit, kind="lm"):
    """A linear model, as `lm` and `lm_fit` return it.

    Examples
    --------
    >>> from linmod import datasets, lm
    >>> fit = lm("mpg ~ wt", datasets.load("mtcars"))
    >>> round(fit.r_squared, 4)
    0.7528
    """

    model: LinearModel

    if TYPE_CHECKING:

        def summary(self, vcov: CovarianceChoice | None = None, cluster: Clusters = None) -> LmSummary: ...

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


if TYPE_CHECKING:

    class LinearFitOnMatrix(OnMatrix, LinearFit):
        """A `LinearFit` whose members are arrays."""


@overload
def lm(formula: str, data: Any, *, by: None = None, **options: Unpack[FormulaOptions]) -> LinearFit: ...
@overload
def lm(formula: str, data: Any, *, by: Keys, **options: Unpack[FormulaOptions]) -> GroupedFit[LinearFit]: ...
@lists_keywords
def lm(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    offset: Any = None,
    subset: Any = None,
    contrasts: Contrasts | None = None,
    na_action: NaAction = "omit",
    by: Keys | None = None,
    env: Mapping[str, Any] | None = None,
) -> LinearFit | GroupedFit[LinearFit]:
    """Fit a linear model by least squares, as R's `lm` does.

    The coefficients minimise `sum(weights * (y - offset - X @ coef) ** 2)`. Several responses, as in
    `"cbind(a, b) ~ x"`, are fitted in one pass, and give a `MultiResponseFit`.

    Parameters
    ----------
    formula : str
        In R's notation, such as `"y ~ x + log(z) * group"`. Factors after a bar are absorbed, as in
        `"y ~ x | firm + year"`, and a last part such as `| price ~ cost` gives two-stage least squares.
    data : data frame or dict
        A pandas or Polars frame, an Arrow table or stream, or a dict of arrays. Beyond memory: a Polars
        LazyFrame, a PyArrow dataset or a Dask frame.
    weights : str or array, optional
        Precisions, as a column's name or an array. A row of zero weight counts for nothing.
    offset : str or array, optional
        Added to the linear predictor.
    subset : str or array, optional
        The rows to use, as a condition such as `"age > 18"` or a mask.
    contrasts : str or dict, optional
        A coding such as `"sum"` for every factor, or a dict from factors to codings or matrices.
    na_action : {"omit", "exclude", "fail"}, default "omit"
        Whether a row with a missing value is dropped, dropped but kept as NaN in row-wise results, or an
        error.
    by : str or list of str, optional
        Key columns, to fit each group on its own.
    env : dict, optional
        Other values and functions that the formula may use.

    Returns
    -------
    LinearFit or GroupedFit
        The fit or, with `by`, one for each group.

    Notes
    -----
    A float32 column that is the rounded total of others is aliased with them, which its copy in float64 would
    not be. A coefficient or standard error that float64 cannot hold is an error that names it. A perfect fit
    has residuals of exactly 0, and NaN for its tests.

    A Series of weights, offsets or rows to keep is aligned by index. Beside data that has no index, a Series
    must have the index 0, 1, 2, ... Where the data's own index is just that, a longer Series is an error,
    since after `reset_index` equal labels need not be the same row. The same holds for clusters, arrays from
    `env`, and new data.

    References
    ----------
    Chambers and Hastie (1992). Statistical Models in S. Wadsworth and Brooks/Cole.

    Examples
    --------
    >>> from linmod import datasets, lm
    >>> fit = lm("mpg ~ wt", datasets.load("mtcars"))
    >>> fit.coef.round(3).to_dict()
    {'(Intercept)': 37.285, 'wt': -5.344}
    """
    return fit_formula(
        _ESTIMATOR,
        parse(formula, sections=True),
        data,
        by,
        weights=weights,
        offset=offset,
        subset=subset,
        contrasts=contrasts,
        na_action=na_action,
        env=env,
        several=True,
    )


@lists_keywords
def lm_fit(
    X: Any, y: Any, *, weights: Any = None, offset: Any = None, names: Sequence[str] | None = None
) -> LinearFitOnMatrix:
    """Fit a linear model to a model matrix, as R's `lm.fit` does.

    Parameters
    ----------
    X : matrix
        The model matrix, used as given. A first column of ones is the intercept.
    y : array
        The response.
    weights, offset : array, optional
        As for `lm`.
    names : list of str, optional
        The coefficients' names.

    Returns
    -------
    LinearFit
        It gives NumPy arrays in place of Series and matrices.

    References
    ----------
    Chambers and Hastie (1992). Statistical Models in S. Wadsworth and Brooks/Cole.

    Examples
    --------
    >>> import numpy as np
    >>> from linmod import lm_fit
    >>> X = np.array([[1.0, 0], [1, 1], [1, 2]])
    >>> lm_fit(X, [1, 2, 6]).coef.round(3).tolist()
    [0.5, 2.5]
    """
    return fit_matrix(_ESTIMATOR, X, y, weights=weights, offset=offset, names=names)
