"""Families under statsmodels' names, with its conventions for the likelihood.

A log-likelihood is the saturated model's less the deviance over twice the scale, so only the first is here.
"""

from __future__ import annotations

import numbers
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from linmod import families
from linmod.data.masks import unmasked
from linmod.errors import LinmodError, described, warn
from linmod.statsmodels.base.members import Numbers
from linmod.statsmodels.genmod.families import links
from linmod.statsmodels.genmod.families.tweedie import log_series
from linmod.statsmodels.tools.sm_exceptions import ValueWarning
from linmod.statsmodels.unsupported import Guarded, NotSupportedError, NotUnderstoodError, missing_from

if TYPE_CHECKING:
    from scipy.stats.distributions import rv_frozen

    from linmod._native import Floats

__getattr__ = missing_from(__name__)


def _paired(*vectors: Any) -> tuple[Floats, ...]:
    try:
        return tuple(np.broadcast_arrays(*(np.asarray(unmasked(v), dtype=float).ravel() for v in vectors)))
    except (TypeError, ValueError):
        raise LinmodError("endog, mu and the weights must be as many numbers as each other") from None


class Family(Guarded):
    """A distribution and its `link`. One that it cannot take is refused whatever `check_link` says."""

    _default_link: ClassVar[type[links.Link]] = links.Log
    _kind: ClassVar[type[families.Family]]
    _arguments: ClassVar[tuple[str, ...]] = ("link",)
    """Those that are attributes too, from which the switch copies one of statsmodels' own."""
    link: links.Link
    var_power = 0.0

    def __init__(self, link: Any = None, check_link: bool = True) -> None:
        link = self._default_link if link is None else link
        self.__dict__["link"] = link() if isinstance(link, type) and issubclass(link, links.Link) else link
        if not isinstance(self.link, links.Link):
            raise NotSupportedError(
                f"the link {described(link)}", "use one from linmod.statsmodels' families.links"
            )
        try:
            self._engine = self._make(self.link.name)
        except LinmodError as error:
            raise NotUnderstoodError(str(error)) from None

    def _make(self, link: families.Link) -> families.Family:
        return self._kind(link)

    def fitted(self, lin_pred: Any) -> Numbers:
        """The mean at each linear predictor."""
        return self.link.inverse(lin_pred)

    def predict(self, mu: Any) -> Numbers:
        """The linear predictor of each mean."""
        return self.link(mu)

    def variance(self, mu: Any) -> Numbers:
        """The variance function."""
        identity = self._engine.with_link("identity")
        return identity.evaluate("variance", np.ravel(mu)).reshape(np.shape(mu))[()]

    def deviance(
        self, endog: Any, mu: Any, var_weights: Any = 1.0, freq_weights: Any = 1.0, scale: float = 1.0
    ) -> np.float64:
        """The deviance of these means, such as predictions of held-out rows. Rows are paired by position."""
        y, mean, precision, frequency = _paired(endog, mu, var_weights, freq_weights)
        return np.sum(self._deviances(y, mean) * precision * frequency) / scale

    def _deviances(self, y: Floats, mean: Floats) -> Floats:
        return self._engine.with_link("identity").evaluate("deviance", mean, y.copy())

    def resid_dev(self, endog: Any, mu: Any, var_weights: Any = 1.0, scale: float = 1.0) -> Floats:
        """The signed root of each row's deviance."""
        y, mean, precision = _paired(endog, mu, var_weights)
        return np.copysign(np.sqrt(np.maximum(self._deviances(y, mean) * precision / scale, 0)), y - mean)

    def loglike_obs(self, endog: Any, mu: Any, var_weights: Any = 1.0, scale: float = 1.0) -> Floats:
        """Each row's log-likelihood."""
        y, mean, precision = _paired(endog, mu, var_weights)
        return self._loglik(y, self._deviances(y, mean), precision, scale, 1.0)

    def loglike(
        self, endog: Any, mu: Any, var_weights: Any = 1.0, freq_weights: Any = 1.0, scale: float = 1.0
    ) -> np.float64:
        """The log-likelihood of these means."""
        y, mean, precision, frequency = _paired(endog, mu, var_weights, freq_weights)
        return np.sum(self.loglike_obs(y, mean, precision, scale) * frequency)

    def _loglik(self, y: Floats, deviances: Floats, weights: Any, scale: float, trials: Any) -> Floats:
        precision = weights / (1.0 if self._engine.is_binomial else scale)
        return self._saturated(y, precision, trials) - deviances * precision * trials / 2

    def get_distribution(
        self, mu: Any, scale: float = 1.0, var_weights: Any = 1.0, n_trials: Any = 1
    ) -> rv_frozen:
        """The distribution of a response with each mean, as a frozen one of `scipy.stats`."""
        from scipy import stats

        return self._distribution(stats, mu, scale / var_weights, n_trials)

    def _distribution(self, stats: Any, mu: Any, dispersion: Any, trials: Any) -> rv_frozen:
        raise NotSupportedError(f"{type(self).__name__}.get_distribution")

    def _saturated(self, y: Floats, precision: Floats, trials: Any) -> Floats:
        """Each row's log-likelihood at a mean of `y`; `precision` is its variance weight over the scale."""
        raise NotImplementedError

    def _anscombe(self, mu: Floats) -> Floats:
        """The integral of the variance to the power -1/3; here, for a variance of `mu**var_power`."""
        power = 1 - self.var_power / 3
        return mu**power / power if power else np.log(mu)


def _normal_peak(variance: Floats) -> Floats:
    return -np.log(2 * np.pi * variance) / 2


class Gaussian(Family):
    """Normal errors; the identity link by default."""

    _default_link, _kind = links.Identity, families.Gaussian

    def _saturated(self, y: Floats, precision: Floats, trials: Any) -> Floats:
        return _normal_peak(1 / precision)

    def _distribution(self, stats: Any, mu: Any, dispersion: Any, trials: Any) -> rv_frozen:
        return stats.norm(loc=mu, scale=np.sqrt(dispersion))


class Binomial(Family):
    """Shares of successes, or successes and failures in two columns; the logit link by default."""

    _default_link, _kind = links.Logit, families.Binomial

    def _saturated(self, y: Floats, precision: Floats, trials: Any) -> Floats:
        from scipy.special import gammaln, xlogy

        wins, losses = trials * y, trials * (1 - y)
        ways = gammaln(trials + 1) - gammaln(wins + 1) - gammaln(losses + 1)
        return precision * (ways + xlogy(wins, y) + xlogy(losses, 1 - y))

    def _anscombe(self, mu: Floats) -> Floats:
        from scipy.special import beta, betainc

        return betainc(2 / 3, 2 / 3, mu) * beta(2 / 3, 2 / 3)

    def _distribution(self, stats: Any, mu: Any, dispersion: Any, trials: Any) -> rv_frozen:
        return stats.binom(n=trials, p=mu)


class Poisson(Family):
    """Counts; the log link by default."""

    _kind = families.Poisson
    var_power = 1.0

    def _saturated(self, y: Floats, precision: Floats, trials: Any) -> Floats:
        from scipy.special import gammaln, xlogy

        return precision * (xlogy(y, y) - y - gammaln(y + 1))

    def _distribution(self, stats: Any, mu: Any, dispersion: Any, trials: Any) -> rv_frozen:
        return stats.poisson(mu)


class Gamma(Family):
    """Positive values; the inverse link by default."""

    _default_link, _kind = links.InversePower, families.Gamma
    var_power = 2.0

    def _saturated(self, y: Floats, precision: Floats, trials: Any) -> Floats:
        from scipy.special import gammaln

        return precision * (np.log(precision) - 1) - gammaln(precision) - np.log(y)

    def _distribution(self, stats: Any, mu: Any, dispersion: Any, trials: Any) -> rv_frozen:
        return stats.gamma(1 / dispersion, scale=mu * dispersion)


class InverseGaussian(Family):
    """Positive values with a long tail; the inverse squared link by default."""

    _default_link, _kind = links.InverseSquared, families.InverseGaussian
    var_power = 3.0

    def _saturated(self, y: Floats, precision: Floats, trials: Any) -> Floats:
        return _normal_peak(y**3 / precision)

    def _distribution(self, stats: Any, mu: Any, dispersion: Any, trials: Any) -> rv_frozen:
        return stats.invgauss(mu * dispersion, scale=1 / dispersion)


class NegativeBinomial(Family):
    """Counts of variance `mu + alpha * mu**2`, for a given `alpha`; the log link by default."""

    _arguments = ("link", "alpha")
    alpha: float

    def __init__(self, link: Any = None, alpha: float | None = None, check_link: bool = True) -> None:
        if alpha is None:
            warn(
                "Negative binomial dispersion is not estimated by GLM, which takes alpha as 1; give alpha=, "
                "or estimate it with sm.NegativeBinomial",
                ValueWarning,
            )
        if alpha is not None and not (isinstance(alpha, numbers.Real) and alpha > 0):
            raise LinmodError(f"alpha={described(alpha)} is not valid; give a positive number")
        self.__dict__["alpha"] = 1.0 if alpha is None else float(alpha)
        super().__init__(link, check_link)

    def _make(self, link: families.Link) -> families.Family:
        return families.NegativeBinomial(1 / self.alpha, link, dispersion=1)

    def _saturated(self, y: Floats, precision: Floats, trials: Any) -> Floats:
        from scipy.special import gammaln, xlogy

        theta = 1 / self.alpha
        ways = gammaln(y + theta) - gammaln(theta) - gammaln(y + 1)
        return precision * (ways + xlogy(y, y / (y + theta)) - theta * np.log1p(y / theta))

    def _anscombe(self, mu: Floats) -> Floats:
        from scipy.special import hyp2f1

        return 1.5 * mu ** (2 / 3) * hyp2f1(2 / 3, 1 / 3, 5 / 3, -self.alpha * mu)

    def _distribution(self, stats: Any, mu: Any, dispersion: Any, trials: Any) -> rv_frozen:
        return stats.nbinom(1 / self.alpha, 1 / (1 + self.alpha * mu))


class Tweedie(Family):
    """Variance proportional to `mu**var_power`; the log link by default.

    The likelihood is known for powers from 1 to 2, and NaN for others. `eql` takes the extended
    quasi-likelihood in its place.
    """

    _arguments = ("link", "var_power", "eql")
    eql: bool

    def __init__(
        self, link: Any = None, var_power: float = 1.0, eql: bool = False, check_link: bool = True
    ) -> None:
        self.__dict__.update(var_power=var_power, eql=eql)
        super().__init__(link, check_link)

    def _make(self, link: families.Link) -> families.Family:
        return families.Tweedie(self.var_power, link)

    def _saturated(self, y: Floats, precision: Floats, trials: Any) -> Floats:
        p = self.var_power
        if p in (1, 2):
            return (Poisson() if p == 1 else Gamma())._saturated(y, precision, trials)
        if self.eql:
            if p and not y.all():
                warn(
                    "the extended quasi-likelihood is infinite where the response is 0, so llf, aic and bic "
                    "mean nothing; eql=False gives the exact likelihood"
                )
            with np.errstate(divide="ignore"):
                return _normal_peak(y**p / precision)
        if not 1 < p < 2:
            return np.full_like(y, np.nan)
        # A Poisson number of gamma amounts, whose density is a series.
        positive, shape, peak = y > 0, (2 - p) / (p - 1), np.zeros_like(y)
        y, precision = y[positive], precision[positive]
        log_z = shape * np.log(y / (p - 1)) + (1 + shape) * np.log(precision) - np.log(2 - p)
        exponent = precision * y ** (2 - p) / ((1 - p) * (2 - p))
        peak[positive] = log_series(shape, log_z) - np.log(y) + exponent
        return peak
