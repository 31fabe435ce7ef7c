"""Counts with more zeros than a Poisson distribution has."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linmod.design import ModelFrame
from linmod.design.observations import InMemory
from linmod.errors import LinmodError
from linmod.estimators.counts import distributions
from linmod.estimators.counts.estimator import ZeroInflatedEstimator
from linmod.statsmodels.base.data import ModelData, default_names, read_matrix, read_vector, warn_if_reordered
from linmod.statsmodels.base.joint import JointModel, JointResults
from linmod.statsmodels.base.members import Vector, labelled_or_array
from linmod.statsmodels.unsupported import choose, differs, missing_from, refuse

if TYPE_CHECKING:
    from linmod._native import Floats

__getattr__ = missing_from(__name__)

_WHICH = ("mean", "linear", "var", "mean-main", "prob-main", "mean-nonzero", "prob-zero", "prob")


def _with_zero_part(frame: ModelFrame, zero: ModelFrame | None) -> ModelFrame:
    """The counts' frame with that of the zero part, which has the same rows; by default, a constant."""
    spec = frame.spec.keep_terms([], intercept=True) if zero is None else zero.spec
    spec = replace(spec, offset_array=False)
    both = frame.with_spec(replace(frame.spec, parts=(spec,)))
    both.arrays, both.part_offsets = frame.arrays | (zero.arrays if zero else {}), (None,)
    return both


class ZeroInflatedPoissonResults(JointResults):
    """A fitted zero-inflated Poisson model."""

    model: ZeroInflatedPoisson

    def _index(self) -> pd.Index:
        return pd.Index(self._xnames)

    @cached_property
    def _root(self) -> Floats:
        differs(
            "these standard errors allow for the dependence between the two parts' estimates",
            "its Hessian leaves that out, which makes them too small",
        )
        return self._outward(self._fit.root)

    @cached_property
    def llr(self) -> np.float64:
        """The likelihood ratio against the model with only the two constants and the offset."""
        frame = self._data.design
        constant = _with_zero_part(frame.with_spec(frame.spec.keep_terms([], intercept=True)), None)
        return 2 * (self.llf - ZeroInflatedEstimator().fit(InMemory(constant)).maximum.loglik)

    def predict(
        self,
        exog: Any = None,
        transform: bool = True,
        exog_infl: Any = None,
        exposure: Any = None,
        offset: Any = None,
        which: str = "mean",
        y_values: Any = None,
        **kwargs: Any,
    ) -> Vector:
        """The model's `predict` at the estimates, of the fit's rows or of new ones."""
        refuse("predict", kwargs)
        return self._predict(
            exog,
            transform,
            exog_infl=exog_infl,
            exposure=exposure,
            offset=offset,
            which=which,
            y_values=y_values,
        )

    @labelled_or_array
    def fittedvalues(self) -> Vector:
        """The counts' linear predictor without the offset; `predict()` gives the means."""
        return self._by_row(self._data.predictor(self._params[self.model.k_inflate :]))

    @labelled_or_array
    def resid(self) -> Vector:
        """The count less its fitted mean."""
        return self._by_row(self.resid_response)

    @property
    def resid_response(self) -> Floats:
        """`resid` as an array."""
        return self._rows.y - self.predict()

    @property
    def resid_pearson(self) -> Floats:
        """The response residuals over their standard deviation."""
        return self.resid_response / np.sqrt(self.predict(which="var"))


class ZeroInflatedPoisson(JointModel[ZeroInflatedPoissonResults]):
    """A count is zero with a chance whose log odds are linear in `exog_infl`, and otherwise Poisson.

    `exog_infl` is a constant by default. Its coefficients come first among the parameters.
    """

    _results, _estimator, _loss = (
        ZeroInflatedPoissonResults,
        ZeroInflatedEstimator(),
        distributions.loss("inflated", False),
    )
    _zero: ModelData | None = None

    def __init__(
        self,
        endog: Any,
        exog: Any,
        exog_infl: Any = None,
        offset: Any = None,
        exposure: Any = None,
        inflation: str = "logit",
        missing: str = "none",
        **kwargs: Any,
    ) -> None:
        self._hasconst = kwargs.pop("hasconst", None)
        refuse("ZeroInflatedPoisson", kwargs | {"inflation": inflation}, inflation="logit")
        given = {"offset": offset, "exposure": exposure}
        data = ModelData(endog, exog, missing, False, given)
        self._zero_names, zero = ["const"], None
        if exog_infl is not None:
            exog_infl = data.in_subset(exog_infl)
            if len(exog_infl) != data.design.n:
                raise LinmodError(
                    f"exog_infl has {len(exog_infl):,} rows, but the data has {data.design.n:,}"
                )
            if isinstance(exog_infl, pd.Series | pd.DataFrame) and data.labelled:
                warn_if_reordered(exog_infl, "exog_infl", data.design.source)
                index = data.design.index
                exog_infl = exog_infl if exog_infl.index.equals(index) else exog_infl.reindex(index)
            named = pd.DataFrame(exog_infl, copy=False)
            labels = [f"inflate {j}" for j in range(named.shape[1])]
            self._zero = ModelData(
                np.zeros(len(named)),
                named.set_axis(labels, axis=1).reset_index(drop=True),
                missing,
                False,
                {},
            )
            if not data.used(self._zero.usable).all():
                data = ModelData(endog, exog, missing, False, given, self._zero.usable)
            is_named = isinstance(exog_infl, pd.DataFrame)
            self._zero_names = (
                list(named.columns) if is_named else default_names(len(labels), self._zero.const_idx)
            )
            zero = self._zero.design
        self.__dict__["data"], self._before = data, len(self._zero_names)
        self._frame = _with_zero_part(data.design, zero)
        self._basis = np.roll(np.eye(self._before + data.width), self._before, axis=0)
        if data.basis is not None:
            self._basis[self._before :, : data.width] = data.basis
        if self._zero is not None and self._zero.basis is not None:
            self._basis[: self._before, data.width :] = self._zero.basis

    @property
    def k_inflate(self) -> int:
        """The number of columns in the zero part."""
        return self._before

    @property
    def exog_names(self) -> list[Any]:
        """The parameters' names."""
        return [*(f"inflate_{name}" for name in self._zero_names), *self.data.xnames]

    @property
    def exog_infl(self) -> Floats:
        """The zero part's columns on the rows used."""
        self.data.design.verify()
        matrix = self._frame.part(0).table().matrix()
        return matrix @ np.linalg.inv(self._basis[: self._before, self.data.width :])

    def _remove_data(self) -> None:
        super()._remove_data()
        if self._zero is not None:
            self._zero.remove()

    def loglikeobs(self, params: Any) -> Floats:
        """Each row's log-likelihood."""
        from scipy.special import gammaln

        return super().loglikeobs(params) - gammaln(self.data.values("endog") + 1)

    def predict(
        self,
        params: Any,
        exog: Any = None,
        exog_infl: Any = None,
        exposure: Any = None,
        offset: Any = None,
        which: str = "mean",
        y_values: Any = None,
    ) -> Floats:
        """Each row's "mean", "var", "prob-zero", "mean-nonzero", or with "prob" its chances of `y_values`.

        Of the Poisson part, "prob-main" is its chance, "mean-main" its mean, and "linear" the log of that.
        """
        choose("which", which, _WHICH)
        zero, count = np.split(read_vector(params, "params", len(self._basis)), [self._before])
        if (
            exog_infl is None
            and exog is not None
            and self._zero is not None
            and (self._before, self._zero.const_idx) != (1, 0)
        ):
            raise LinmodError("the zero part has predictors, so new rows need exog_infl=")
        if exog_infl is None:
            exog_infl = self.exog_infl if exog is None else 1 / self._basis[0, self.data.width]
        linear = self._eta(count, exog, offset, exposure)
        odds = read_matrix(exog_infl, "exog_infl", self._before) @ zero
        if len(odds) not in (1, len(linear)):
            raise LinmodError(f"exog_infl has {len(odds):,} rows, but {len(linear):,} are predicted")
        eta = np.array(np.broadcast_arrays(linear, odds))
        if which in ("linear", "mean-main"):
            return linear if which == "linear" else np.exp(linear)
        if which == "prob-main":
            return distributions.expit(-eta[1])
        if which == "prob":
            if "exposure" in self.data.extras:
                differs(
                    "these probabilities include the exposure", "they leave it out, though the mean has it"
                )
            most = int(self.data.values("endog").max()) if y_values is None else 0
            counts = range(most + 1) if y_values is None else np.ravel(y_values)
            return distributions.probabilities(False, list(counts), eta)[0].T
        mean, variance = distributions.moments(False, eta)
        if which in ("mean", "var"):
            return mean if which == "mean" else variance
        none = distributions.probabilities(False, [0], eta)[0][0]
        return none if which == "prob-zero" else mean / (1 - none)
