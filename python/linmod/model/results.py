"""The members that a fit and a grouped fit share."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np
import pandas as pd

from linmod.data.arrays import library_of
from linmod.design.observations import take
from linmod.errors import check_level, check_option, lists_keywords
from linmod.families import Family
from linmod.model import labelling, prediction, statistics
from linmod.model.habits import unknown_member
from linmod.model.layers import above
from linmod.model.options import (
    Clusters,
    CovarianceChoice,
    Interval,
    IntervalMethod,
    PolarsFrame,
    PredictOptions,
    ResidualType,
    Scale,
    UnseenGroup,
)
from linmod.model.protocol import Fitted, Request
from linmod.model.rows import RESIDUAL_TYPES, label_rows

if TYPE_CHECKING:
    import polars as pl
    from typing_extensions import Self, Unpack

    from linmod._native import Floats
    from linmod.model.on_matrix import OnMatrix


@lists_keywords
class Results:
    """What a fitting function returns, with or without `by=`."""

    def __init__(self, model: Fitted) -> None:
        self.model = model

    if not TYPE_CHECKING:  # or type checkers would accept any name

        def __getattr__(self, name: str) -> Any:
            raise unknown_member(self, name)

    @property
    def formula(self) -> str:
        """The formula as R prints it, with `.` expanded."""
        return self.model.spec.formula

    @property
    def family(self) -> Family:
        """The response's distribution and link."""
        return self.model.family

    def with_vcov(
        self,
        type: CovarianceChoice = "classical",
        cluster: Clusters = None,
        *,
        df: float | None = None,
        lags: int | None = None,
        time: Any = None,
        unit: Any = None,
        draws: int | None = None,
        seed: int | None = None,
    ) -> Self:
        """The same fit under another covariance, which all its tests, intervals and means then use.

        Parameters
        ----------
        type : {"classical", "HC0", "HC1", "HC2", "HC3", "CR2", "HAC", "DK", "bootstrap"} or matrix, optional
            The HC types allow each row a variance of its own. CR2 is for few or unequal clusters, and gives
            each test its own degrees of freedom. HAC is Newey and West's, for errors correlated over time;
            DK is Driscoll and Kraay's, which also lets a panel's units be correlated. The bootstrap refits
            the model to resampled rows or clusters. A matrix is the coefficients' covariance itself; its
            labels, if it has any, say which row is which.
        cluster : str, array or list of those, optional
            A column's name or each row's cluster; a list clusters in several ways. Unless `type` names
            another, a linear model takes HC1 and a GLM HC0. Lazy data, which is read once more, takes only
            names, and only those two types with them.
        df : float, optional
            The degrees of freedom of tests; `math.inf` gives z tests. By default they are one less than the
            fewest clusters or, without clusters, `df_residual` for a linear model and infinite for a GLM.
            DK has one less than the periods.
        lags : int, optional
            For HAC and DK, how many periods apart errors may be correlated. By default, the fourth root of
            the number of periods, rounded down.
        time : str or array, optional
            For HAC and DK, each row's period, as a number or a date. Without it, HAC takes the rows used as
            consecutive periods.
        unit : str or array, optional
            For HAC in a panel, the series that each row belongs to.
        draws : int, optional
            How many resamples the bootstrap fits; 999 by default.
        seed : int, optional
            What chooses them; 0 by default, so that the same call gives the same errors.

        Returns
        -------
        Fit or GroupedFit
            A new fit of the same class. This one is unchanged.

        Notes
        -----
        Comparisons of deviances, such as `drop1` and `anova` of two fits, assume the classical covariance and
        refuse another. `check`, `influence`, `vif` and the tests of residuals describe the model itself, so
        their numbers do not change. The fit keeps no label of a cluster, time or unit. Those given as arrays
        belong to the old rows, so `update(data=...)` refuses them. Give `df` with a clustered covariance that
        is a bare array, which cannot say how many clusters it had.

        **HC0 to HC3** are those of R's `sandwich::vcovHC`, and with up to 8 clusterings, of `vcovCL`.

        - With G clusters, a joint test of G or more restrictions is NaN, with a warning.
        - An error is 0 where the rows or clusters that determine it are fitted exactly, as for `y ~ g`
          clustered by `g`. Its test is NaN, with a warning.
        - Several clusterings can give a matrix that is not positive semi-definite, most often when one has
          few clusters or is also a predictor. Along its negative eigenvectors, the sum of the one-way
          covariances is then used, with a warning; setting the eigenvalues to 0, as R's `fix = TRUE` does,
          can leave an error near 0. The eigenvectors are those relative to the classical covariance, so the
          result does not depend on origins, units, reference levels or the order of terms. The repair never
          lowers an error.

        **CR2** is Bell and McCaffrey's, as in R's `estimatr::lm_robust`. A joint test is the approximate
        Hotelling test of Pustejovsky and Tipton (2018). The model may have a dummy for each cluster.

        - It takes one clustering, and rows in memory. Without `cluster`, each row is a cluster.
        - The correction is exact for independent errors of equal variance, whatever a linear model's weights,
          as in estimatr. For other families it is that of least squares on the rows times the roots of their
          working weights.
        - With more than 20 coefficients, each test or predicted row's interval takes a pass over the
          clusters, and `save` needs one `df` for all tests.

        **HAC and DK** have Bartlett's weights `1 - distance / (lags + 1)` and no prewhitening, and need rows
        in memory.

        - In DK or a single series, more lags than the data spans give a warning, as the errors then shrink
          towards 0.
        - With `time`, the rows' order does not matter, and a period that is absent or dropped is a gap. HAC
          refuses two rows with the same unit and time.
        - One period is the longest step that divides all the distances between times: in months for dates on
          the same day or the last day of their months, and otherwise in days. For fractions and times of day
          it is the shortest distance, which must divide the others. Numbers such as 202012 or 20201231 are
          not read as dates, and give a warning.
        - With `lags=0`, HAC is HC1 for `lm` and HC0 for `glm`, and DK is `cluster` by period. The same
          small-sample factors apply at every lag: for `lm`, `n / (n - p)` in HAC and `(n - 1) / (n - p)` in
          DK; and in any DK, `T / (T - 1)` for T periods.

        **The bootstrap** takes the covariance of the refits' estimates, and tests and intervals are Wald's
        from that. It takes one clustering, and rows in memory.

        - Rows are drawn by position, and clusters in the sorted order of their labels, so the errors are the
          same on any number of threads.
        - A row keeps its weight and offset, so a binomial row is drawn with all its trials. Bases such as
          `poly` stay as fitted.
        - A resample that loses a coefficient, is separated or does not converge is left out. A warning and
          the summary count them, and half or more is an error, as with a dummy for each cluster.

        References
        ----------
        Pustejovsky and Tipton (2018). Small-sample methods for cluster-robust variance estimation and
        hypothesis testing in fixed effects models. Journal of Business and Economic Statistics 36, 672-683.

        Newey and West (1987). A simple, positive semi-definite, heteroskedasticity and autocorrelation
        consistent covariance matrix. Econometrica 55, 703-708.

        Driscoll and Kraay (1998). Consistent covariance matrix estimation with spatially dependent panel
        data. Review of Economics and Statistics 80, 549-560.

        MacKinnon and White (1985). Some heteroskedasticity-consistent covariance matrix estimators with
        improved finite sample properties. Journal of Econometrics 29, 305-325.

        Zeileis, Köll and Graham (2020). Various versatile variances: an object-oriented implementation of
        clustered covariances in R. Journal of Statistical Software 95(1).

        Examples
        --------
        >>> from linmod import datasets, lm
        >>> fit = lm("mpg ~ wt", datasets.load("mtcars"))
        >>> fit.with_vcov("HC3").se.round(3).tolist()
        [2.427, 0.738]
        """
        request = Request("classical" if type is None else type, cluster, df, lags, time, unit, draws, seed)
        request.check()
        return self.__class__(self.model.under(request))

    def _in_front_of(self, columns: dict[str, Any], repeats: int) -> dict[str, Any]:
        """A table's columns, after any that say which group each run of `repeats` rows is about."""
        return columns

    def _by_row(self, values: Floats, index: pd.Index) -> Any:
        return labelling.series(values, index) if self.model.spec.matrix_columns is None else values

    def tidy(
        self,
        conf_int: bool = False,
        level: float = 0.95,
        exponentiate: bool = False,
        *,
        method: IntervalMethod | None = None,
        vcov: CovarianceChoice | None = None,
        cluster: Clusters = None,
    ) -> pd.DataFrame:
        """The table of coefficients and their Wald tests.

        Parameters
        ----------
        conf_int : bool, default False
            Whether to add `lower` and `upper`, as `confint` finds them.
        level : float, default 0.95
            The intervals' confidence level.
        exponentiate : bool, default False
            Whether to give the estimates and bounds as odds or rate ratios. Errors stay on the link scale.
        method : {"profile", "wald"}, optional
            A GLM's intervals are from the profile likelihood, unless this is `"wald"`, the covariance is
            robust or the fit is Firth's. For least squares the two are the same.
        vcov : str or matrix, optional
            A covariance in place of the fit's own: `type` in `with_vcov`.
        cluster : str, array or list of those, optional
            Each row's cluster, as in `with_vcov`.

        Returns
        -------
        pandas.DataFrame
            A row for each coefficient: `term`, `estimate`, `std_error`, `statistic` and `p_value`. A grouped
            fit's keys come first. Where each coefficient has its own degrees of freedom, they are in `df`.

        Examples
        --------
        >>> from linmod import datasets, lm
        >>> fit = lm("mpg ~ wt", datasets.load("mtcars"))
        >>> fit.tidy().round(3)
                  term  estimate  std_error  statistic  p_value
        0  (Intercept)    37.285      1.878     19.858      0.0
        1           wt    -5.344      0.559     -9.559      0.0
        """
        check_level(level)
        check_option("method", method, (None, "profile", "wald"))
        model = self.model
        if not (model.has_covariance or conf_int) and vcov is None and cluster is None:
            columns = {"estimate": np.array(self.coef)}  # type: ignore[attr-defined]
        else:
            tests = model.tests(Request(vcov, cluster), level if conf_int else None, method)
            columns = tests.columns(model.estimator.reports_df or tests.df_vary)
        terms = model.index.array
        if exponentiate:
            columns = statistics.exponentiated(columns)
        if columns["estimate"].ndim == 1:
            return labelling.frame({"term": terms.copy(), **columns})
        long = {name: values.ravel() for name, values in columns.items()}
        long = {"term": labelling.tiled(model.index, len(columns["estimate"])), **long}
        return labelling.frame(self._in_front_of(long, len(terms)))

    @property
    def fitted(self) -> pd.Series:
        """The fitted means, on the data's index."""
        self.model.observations.check_in_memory("fitted")
        return self.predict()

    @overload
    def residuals(self, type: ResidualType | None = None) -> pd.Series: ...
    @overload
    def residuals(self, type: Literal["partial"]) -> pd.DataFrame: ...
    def residuals(self, type: ResidualType | Literal["partial"] | None = None) -> pd.Series | pd.DataFrame:
        """The residual of each row that was used.

        Parameters
        ----------
        type : {"response", "pearson", "deviance", "working", "partial"}, optional
            By default `"response"` for a linear model and `"deviance"` for a GLM, as in R. A partial
            residual is the working one plus a term of `predict(type="terms")`.

        Returns
        -------
        pandas.Series
            On the data's index. A fit on a matrix gives an array. Partial residuals are a DataFrame, with a
            column for each term.

        References
        ----------
        McCullagh and Nelder (1989). Generalized Linear Models, 2nd edition. Chapman and Hall.

        Examples
        --------
        >>> from linmod import datasets, lm
        >>> fit = lm("mpg ~ wt", datasets.load("mtcars"))
        >>> fit.residuals().head(2).round(3).to_dict()
        {'Mazda RX4': -2.283, 'Mazda RX4 Wag': -0.92}
        """
        chosen = self.model.estimator.residual_type if type is None else type
        check_option("type", chosen, (*RESIDUAL_TYPES, "partial"))
        if chosen == "partial":
            return above("partial_residuals")(self.model)
        return self._by_row(*self.model.residuals(chosen))

    @overload
    def predict(
        self,
        newdata: PolarsFrame,
        type: Scale = ...,
        interval: None = None,
        se: Literal[False] = False,
        **options: Unpack[PredictOptions],
    ) -> pl.Series: ...
    @overload
    def predict(
        self,
        newdata: PolarsFrame,
        type: Scale = ...,
        *,
        interval: Interval,
        se: bool = ...,
        **options: Unpack[PredictOptions],
    ) -> pl.DataFrame: ...
    @overload
    def predict(
        self,
        newdata: PolarsFrame,
        type: Scale = ...,
        *,
        interval: Interval | None = ...,
        se: Literal[True],
        **options: Unpack[PredictOptions],
    ) -> pl.DataFrame: ...
    @overload
    def predict(
        self,
        newdata: PolarsFrame,
        type: Scale = ...,
        interval: Interval | None = ...,
        se: bool = ...,
        level: float = ...,
        unseen: UnseenGroup = ...,
        *,
        random: bool = ...,
        offset: Any = ...,
        weights: Any = ...,
    ) -> pl.Series | pl.DataFrame: ...
    @overload
    def predict(  # type: ignore[misc]
        self: OnMatrix,
        newdata: Any = None,
        type: Scale = ...,
        interval: None = None,
        se: Literal[False] = False,
        **options: Unpack[PredictOptions],
    ) -> Floats: ...
    @overload
    def predict(
        self,
        newdata: Any = None,
        type: Scale = ...,
        interval: None = None,
        se: Literal[False] = False,
        **options: Unpack[PredictOptions],
    ) -> pd.Series: ...
    @overload
    def predict(
        self,
        newdata: Any = None,
        type: Scale = ...,
        *,
        interval: Interval,
        se: bool = ...,
        **options: Unpack[PredictOptions],
    ) -> pd.DataFrame: ...
    @overload
    def predict(
        self,
        newdata: Any = None,
        type: Scale = ...,
        *,
        interval: Interval | None = ...,
        se: Literal[True],
        **options: Unpack[PredictOptions],
    ) -> pd.DataFrame: ...
    @overload
    def predict(
        self,
        newdata: Any = None,
        type: Scale = ...,
        interval: Interval | None = ...,
        se: bool = ...,
        level: float = ...,
        unseen: UnseenGroup = ...,
        *,
        random: bool = ...,
        offset: Any = ...,
        weights: Any = ...,
    ) -> pd.Series | pd.DataFrame: ...
    @overload
    def predict(
        self,
        newdata: PolarsFrame,
        type: Literal["terms"],
        interval: Literal["confidence"] | None = ...,
        se: bool = ...,
        **options: Unpack[PredictOptions],
    ) -> pl.DataFrame: ...
    @overload
    def predict(
        self,
        newdata: Any,
        type: Literal["terms"],
        interval: Literal["confidence"] | None = ...,
        se: bool = ...,
        **options: Unpack[PredictOptions],
    ) -> pd.DataFrame: ...
    @overload
    def predict(
        self,
        newdata: Any = None,
        *,
        type: Literal["terms"],
        interval: Literal["confidence"] | None = ...,
        se: bool = ...,
        **options: Unpack[PredictOptions],
    ) -> pd.DataFrame: ...
    def predict(
        self,
        newdata: Any = None,
        type: Scale | Literal["terms"] = "response",
        interval: Interval | None = None,
        se: bool = False,
        level: float = 0.95,
        unseen: UnseenGroup = "raise",
        *,
        random: bool = True,
        offset: Any = None,
        weights: Any = None,
    ) -> pd.Series | pd.DataFrame | pl.Series | pl.DataFrame | Floats:
        """The prediction for each row; NaN in a row with a missing value.

        Parameters
        ----------
        newdata : data frame, dict or matrix, optional
            The predictors, and a grouped fit's keys. By default, the rows of the fit.
        type : {"response", "link", "terms"}, default "response"
            The mean, the linear predictor, or each term's part of that.
        interval : {"confidence", "prediction"}, optional
            An interval for the mean, or for a new response. The second needs normal errors and the identity
            link.
        se : bool, default False
            Whether to add the standard error of the prediction.
        level : float, default 0.95
            The intervals' confidence level.
        unseen : {"raise", "nan", "mean"}, default "raise"
            What an unknown level or group gives. `"mean"` is for a mixed model: a new level of a grouping
            factor has the effect 0, and its variance widens the errors and intervals. A penalised fit also
            takes it, for a new level of a penalised factor.
        random : bool, default True
            Whether a mixed model adds its random effects. Without them, the grouping factors are not read.
        offset, weights : str or array, optional
            The new rows' offset and, for a prediction interval, their weights. One that the fit named is
            read from `newdata`; one that was an array must be given.

        Returns
        -------
        Series or DataFrame
            A Series or, with `interval` or `se`, a frame of `fit`, then `lower` and `upper`, then `se`. They
            are Polars' for a Polars frame, and otherwise pandas'. A fit on a matrix gives an array in place
            of a pandas Series. Terms are a frame with a column for each, and then any `lower_<term>`,
            `upper_<term>` and `se_<term>`; pandas' `.attrs["constant"]` is what their sum leaves out.

        Notes
        -----
        A GLM's interval is symmetric on the link scale, so it stays within the mean's range. Polars' results
        have null for NaN.

        New data needs the predictors' columns, or may be a dict of scalars for one row. Levels are matched by
        label, and dates and datetimes convert to each other in UTC.

        - An infinite or undefined predictor or offset, such as `log(0)`, gives NaN, with a warning. So does a
          row that is not estimable.
        - A value beyond the boundary knots of `bs` is extrapolated, with a warning.
        - A value outside the `levels` given to `factor` is an unknown level.
        - A prediction that rests on a separated coefficient is a limit or arbitrary. It has no standard error
          or interval, and on new data it comes with a `SeparationWarning`.

        Examples
        --------
        >>> from linmod import datasets, lm
        >>> fit = lm("mpg ~ wt", datasets.load("mtcars"))
        >>> fit.predict({"wt": [3]}, interval="prediction").round(2)
             fit  lower  upper
        0  21.25  14.93  27.57
        """
        model = self.model
        prediction.check_request(model.family, newdata, type, interval, level, offset, weights)
        has_mean = model.spec.parsed.random or model.estimator.shrinks_levels
        check_option("unseen", unseen, ("raise", "nan", "mean") if has_mean else ("raise", "nan"))
        if random is not True:
            check_option("random", random, (True, False) if model.spec.parsed.random else (True,))
        if type == "terms":
            return above("predict_terms")(model, newdata, interval, se, level, unseen)
        with_errors = interval is not None or bool(se)
        target = prediction.Target(unseen, offset, random, interval == "prediction", with_errors)
        found = model.predictions(newdata, target)
        frame, family, names = found.frame, model.family, None
        if newdata is None:
            weights = take(frame.weights, frame.rows)
        else:
            found.warn()
            if interval == "prediction" or weights is not None:
                weights = frame.spec.read_weights(frame.source, weights)
        if not with_errors:
            values = prediction.on_scale(family, found.eta, type)
        else:
            values, names = prediction.with_uncertainty(family, found, type, interval, level, weights, se)
        if newdata is None:
            values, index = label_rows(frame, values, frame.rows)
        elif newdata.__class__ is not pd.DataFrame and library_of(newdata) == "polars":
            return labelling.for_polars(values, names)
        else:
            index = frame.index
        return self._by_row(values, index) if names is None else labelling.matrix(values, index, names)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, without its data, to a JSON file that `linmod.load` reads.

        Parameters
        ----------
        path : str or path
            The file, which is replaced whole or not at all.

        Examples
        --------
        >>> from linmod import datasets, lm
        >>> fit = lm("mpg ~ wt", datasets.load("mtcars"))
        >>> fit.save("economy.json")
        """
        above("save")(self, path)
