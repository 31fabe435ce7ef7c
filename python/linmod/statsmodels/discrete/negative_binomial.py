"""Negative binomial regression, with its dispersion estimated."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linmod import families
from linmod.design.observations import InMemory
from linmod.estimators.glm import GlmEstimator, overdispersion
from linmod.model import labelling
from linmod.model.covariance import Covariance
from linmod.statsmodels.base.covariance import robust_of_scores
from linmod.statsmodels.base.members import Matrix
from linmod.statsmodels.discrete.base import CountModel, CountResults
from linmod.statsmodels.genmod.families import family
from linmod.statsmodels.stats.outliers_influence import MLEInfluence
from linmod.statsmodels.unsupported import NotSupportedError, choose

if TYPE_CHECKING:
    from linmod._native import Floats


class NegativeBinomialResults(CountResults):
    """A fitted negative binomial model. Its last parameter is `alpha`."""

    _own_errors = True

    def _index(self) -> pd.Index:
        return labelling.coefficient_index(tuple(self._xnames))

    @property
    def _estimates(self) -> Floats:
        return np.append(super()._estimates, 1 / self._fit.outcome.theta)

    @cached_property
    def _root(self) -> Floats:
        root = np.eye(self._data.width + 1)
        root[:-1, :-1] = self._outward(self._fit.parameters.root)
        return root

    @cached_property
    def _separated(self) -> Any:
        return np.append(self._divergent, math.isnan(self._fit.outcome.theta_se))

    @cached_property
    def _classical(self) -> Covariance:
        root = self._fit.parameters.centred_root
        basis = np.column_stack([root, np.zeros(len(root))])
        return Covariance(basis, half=overdispersion.joint_root(self._fit))

    @cached_property
    def _covariance(self) -> Covariance:
        return self._classical

    def _robust(self, cov_type: str, options: Mapping[str, Any]) -> Covariance:
        rows, joint = self._rows, self._classical
        assert joint.half is not None
        scores = rows.table.multiply(self._fit.parameters.centre, joint.basis) * rows.scores[:, None]
        scores[:, -1] = overdispersion.alpha_scores(rows.y, rows.fitted, self._estimates[-1])
        found = robust_of_scores(scores @ joint.half, self._data, cov_type, options)
        assert found.half is not None
        return replace(found, basis=joint.basis, half=joint.half @ found.half)

    @property
    def normalized_cov_params(self) -> Matrix:
        """The classical covariance."""
        return self._by_columns(self._matrix(self._classical))

    @property
    def _sizes(self) -> tuple[float, float]:
        return self._fit.rank + 1, self.nobs

    @cached_property
    def llf(self) -> np.float64:
        """The log-likelihood."""
        return np.float64(self._fit.outcome.loglik)

    @cached_property
    def llr(self) -> np.float64:
        """The likelihood ratio against the model with only a constant, the offset and its own alpha."""
        constant = self._data.design.with_spec(self._fit.spec.keep_terms([], intercept=True))
        return 2 * (
            self.llf - GlmEstimator(families.NegativeBinomial()).fit(InMemory(constant)).outcome.loglik
        )

    @property
    def lnalpha(self) -> np.float64:
        """The logarithm of alpha."""
        return np.log(self._params[-1])

    @property
    def lnalpha_std_err(self) -> np.float64:
        """Its standard error."""
        return self._bse[-1] / self._params[-1]

    def get_influence(self) -> MLEInfluence:
        """Measures of influence, which would have to allow for alpha."""
        raise NotSupportedError("get_influence with an estimated alpha", "use GLM with that alpha")


class NegativeBinomial(CountModel[NegativeBinomialResults]):
    """Counts of variance `mu + alpha * mu**2`. With `loglike_method="geometric"`, alpha is 1."""

    loglike_method: str

    def __init__(
        self,
        endog: Any,
        exog: Any,
        loglike_method: str = "nb2",
        offset: Any = None,
        exposure: Any = None,
        missing: str = "none",
        check_rank: bool = True,
        **kwargs: Any,
    ) -> None:
        choose("loglike_method", loglike_method, ("nb2", "geometric"))
        self._read(endog, exog, missing, check_rank, {"offset": offset, "exposure": exposure}, kwargs)
        own, free = self.__dict__, loglike_method == "nb2"
        own["loglike_method"], own["_more"] = loglike_method, int(free)
        own["_results"] = NegativeBinomialResults if free else CountResults

    @property
    def k_extra(self) -> int:
        """How many parameters follow the coefficients."""
        return self._more

    @property
    def exog_names(self) -> list[Any]:
        """The parameters' names."""
        return [*self.data.xnames, "alpha"] if self._more else self.data.xnames

    @property
    def _fitted_family(self) -> families.Family:
        return families.NegativeBinomial(None if self._more else 1.0, dispersion=1)

    def _at(self, params: Any) -> tuple[family.Family, Floats]:
        params = self._read_params(params)
        return family.NegativeBinomial(alpha=params[-1] if self._more else 1.0), params[: self.data.width]

    def _rows_at(self, params: Any) -> tuple[Floats, Floats, float]:
        return self.data.values("endog"), self.predict(params), self._read_params(params)[-1]

    def score_obs(self, params: Any) -> Floats:
        """The gradient of each row's log-likelihood."""
        scores = super().score_obs(params)
        return (
            np.column_stack([scores, overdispersion.alpha_scores(*self._rows_at(params))])
            if self._more
            else scores
        )

    def hessian(self, params: Any) -> Floats:
        """The second derivatives of the log-likelihood."""
        if not self._more:
            return super().hessian(params)
        rows = self._rows_at(params)
        cross = self._times_rows(overdispersion.mixed_derivatives(*rows)).sum(axis=0)
        last = np.append(cross, overdispersion.alpha_curvatures(*rows).sum())
        return np.vstack([np.column_stack([super().hessian(params), cross]), last])


class NegativeBinomialP(NegativeBinomial):
    """Counts of variance `mu + alpha * mu**p`, for a `p` of 2."""

    def __init__(
        self,
        endog: Any,
        exog: Any,
        p: float = 2,
        offset: Any = None,
        exposure: Any = None,
        missing: str = "none",
        check_rank: bool = True,
        **kwargs: Any,
    ) -> None:
        if p != 2:
            raise NotSupportedError("NegativeBinomialP with a p other than 2")
        super().__init__(endog, exog, "nb2", offset, exposure, missing, check_rank, **kwargs)
