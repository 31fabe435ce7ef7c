"""Response distributions and links for `glm`. Their mathematics is in the engine; this is what names them."""

from __future__ import annotations

import copy
import math
import numbers
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, TypeAlias

import numpy as np

from linmod import _native
from linmod.errors import LinmodError, check_option, described

if TYPE_CHECKING:
    from linmod._native import Floats, Model

__all__ = [
    "Binomial",
    "Exponential",
    "Family",
    "Gamma",
    "Gaussian",
    "InverseGaussian",
    "NegativeBinomial",
    "Poisson",
    "QuasiBinomial",
    "QuasiPoisson",
    "Tweedie",
]

LinkName: TypeAlias = Literal[
    "identity", "log", "inverse", "1/mu^2", "sqrt", "logit", "probit", "cloglog", "cauchit"
]
Link: TypeAlias = LinkName | float
FamilyName: TypeAlias = Literal[
    "gaussian",
    "binomial",
    "poisson",
    "gamma",
    "inverse_gaussian",
    "exponential",
    "quasibinomial",
    "quasipoisson",
    "negative_binomial",
    "Gamma",
    "inverse.gaussian",
    "negative.binomial",
]

_POWERS = {1.0: "identity", 0.0: "log", -1.0: "inverse", -2.0: "1/mu^2", 0.5: "sqrt"}
_SIGMOID = ("logit", "probit", "cloglog", "cauchit")
_CANONICAL = {
    "gaussian": "identity",
    "binomial": "logit",
    "poisson": "log",
    "gamma": "inverse",
    "inverse_gaussian": "1/mu^2",
}


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


class GlmOptions(NamedTuple):
    """How the engine is to fit a GLM."""

    model: Model
    estimate_theta: bool
    known_dispersion: bool
    firth: bool
    start: list[float] | None
    max_iter: int


class Family:
    """A distribution with its link: the base of the families that `glm` takes.

    Parameters
    ----------
    link : str or float, optional
        A name, or a number for that power of the mean (0 is the logarithm).

    References
    ----------
    McCullagh and Nelder (1989). Generalized Linear Models, 2nd edition. Chapman and Hall.
    """

    name: ClassVar[str]
    """As `glm(family=...)` spells it."""
    _engine: ClassVar[str]
    _r_name: ClassVar[str] = ""
    _links: ClassVar[tuple[str, ...]] = tuple(_POWERS.values())
    _default_link: ClassVar[str] = "log"
    _parameter = 0.0
    requirement: str
    """What the response must be."""
    dispersion: float | None = None
    """Its fixed value, or None where it is estimated from the Pearson residuals."""
    has_likelihood = True
    extra_parameters = 0
    """How many parameters besides the coefficients count towards AIC."""

    def __init__(self, link: Link | None = None) -> None:
        self.link = self._checked(self._default_link if link is None else link)

    def _checked(self, link: Any) -> Link:
        if not isinstance(link, str) and _is_number(link):
            link = _POWERS.get(link, float(link))
        if isinstance(link, str) or not _is_number(link) or self.is_binomial:
            check_option(f"the {self.name} family's link", link, self._links)
        return link

    def with_link(self, link: Link) -> Family:
        """The same distribution under another link.

        Parameters
        ----------
        link : str or float
            One that the family takes.

        Returns
        -------
        Family
            A new object.

        Examples
        --------
        >>> from linmod.families import Binomial
        >>> Binomial().with_link("probit")
        Binomial(link='probit')
        """
        other = copy.copy(self)
        other.link = self._checked(link)
        return other

    @property
    def is_binomial(self) -> bool:
        """Whether the response is a share of successes."""
        return self._engine == "binomial"

    @property
    def is_normal(self) -> bool:
        """Whether the errors are normal and the link is the identity, as in least squares."""
        return self._engine == "gaussian" and self.link == "identity"

    @property
    def is_canonical(self) -> bool:
        """Whether the link is the one under which the observed information is the expected."""
        return self.link == _CANONICAL.get(self._engine)

    @property
    def estimates_theta(self) -> bool:
        """Whether this is a negative binomial whose theta is to be estimated."""
        return False

    @property
    def r_name(self) -> str:
        """As R's summary prints it."""
        return self._r_name or self.name

    @property
    def arguments(self) -> dict[str, Any]:
        """The keywords that make this family again."""
        return {"link": self.link}

    @property
    def model(self) -> Model:
        """The engine's description."""
        link = self.link
        return (self._engine, self._parameter, *((link, 0.0) if isinstance(link, str) else ("power", link)))

    def engine_options(self, firth: bool, start: list[float] | None, max_iter: int) -> GlmOptions:
        """How the engine is to fit it."""
        return GlmOptions(
            self.model, self.estimates_theta, self.dispersion is not None, firth, start, max_iter
        )

    def evaluate(self, quantity: str, eta: Any, y: Floats | None = None) -> Floats:
        """A function of the linear predictor, row by row.

        Parameters
        ----------
        quantity : str
            The `"mean"`, its `"slope"` or its `"variance"`. With `y`, for unit weight: the `"deviance"`,
            or the `"score"` or the `"fisher"` or `"observed"` information of the linear predictor.
        eta : array
            The linear predictors.
        y : array of float64, optional
            The responses.

        Returns
        -------
        numpy.ndarray
            A value for each row.

        Examples
        --------
        >>> from linmod.families import Binomial
        >>> Binomial().evaluate("variance", [0]).tolist()
        [0.25]
        """
        return _native.glm_rows(self.model, quantity, np.ascontiguousarray(eta, dtype=np.float64), y)

    def apply_link(self, mean: Any) -> Floats:
        """The link function.

        Parameters
        ----------
        mean : array
            The means.

        Returns
        -------
        numpy.ndarray
            The linear predictor of each.

        Examples
        --------
        >>> from linmod.families import Binomial
        >>> Binomial().apply_link([0.75]).round(4).tolist()
        [1.0986]
        """
        return _native.apply_link(self.model, np.ascontiguousarray(mean, dtype=np.float64))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Family) and (self.name, self.arguments) == (other.name, other.arguments)

    def __hash__(self) -> int:
        return hash((self.name, *self.arguments.values()))

    def __repr__(self) -> str:
        given = ", ".join(f"{name}={value!r}" for name, value in self.arguments.items() if value is not None)
        return f"{type(self).__name__}({given})"


class Gaussian(Family):
    """Normal errors of constant variance.

    Parameters
    ----------
    link : str or float, default "identity"
        `"identity"`, `"log"`, `"inverse"`, `"1/mu^2"`, `"sqrt"`, or a number for that power of the mean.

    References
    ----------
    McCullagh and Nelder (1989). Generalized Linear Models, 2nd edition. Chapman and Hall.

    Examples
    --------
    >>> from linmod import datasets, families, glm
    >>> glm("mpg ~ wt", datasets.load("mtcars"), families.Gaussian("log")).converged
    True
    """

    name = _engine = "gaussian"
    _default_link = "identity"
    requirement = "finite"
    extra_parameters = 1


class Binomial(Family):
    """Successes out of trials.

    Parameters
    ----------
    link : str, default "logit"
        `"logit"`, `"probit"`, `"cloglog"`, `"cauchit"`, `"log"` or `"identity"`.

    References
    ----------
    McCullagh and Nelder (1989). Generalized Linear Models, 2nd edition. Chapman and Hall.

    Examples
    --------
    >>> from linmod import datasets, families, glm
    >>> glm("am ~ wt", datasets.load("mtcars"), families.Binomial("probit")).converged
    True
    """

    name = _engine = "binomial"
    _links = (*_SIGMOID, "log", "identity")
    _default_link = "logit"
    requirement = (
        "between 0 and 1 (for counts out of trials, write cbind(successes, failures); for more than two "
        "classes, use multinom, or ordinal if they have an order)"
    )
    dispersion: float | None = 1.0


class QuasiBinomial(Binomial):
    """The binomial's mean and variance, with an estimated dispersion and no likelihood.

    Parameters
    ----------
    link : str, default "logit"
        `"logit"`, `"probit"`, `"cloglog"`, `"cauchit"`, `"log"` or `"identity"`.

    References
    ----------
    Wedderburn (1974). Quasi-likelihood functions, generalized linear models, and the Gauss-Newton method.
    Biometrika 61, 439-447.

    Examples
    --------
    >>> from linmod import datasets, families, glm
    >>> glm("am ~ wt", datasets.load("mtcars"), families.QuasiBinomial()).converged
    True
    """

    name = "quasibinomial"
    dispersion = None
    has_likelihood = False


class Poisson(Family):
    """Counts whose variance is their mean.

    Parameters
    ----------
    link : str or float, default "log"
        `"identity"`, `"log"`, `"inverse"`, `"1/mu^2"`, `"sqrt"`, or a number for that power of the mean.

    References
    ----------
    McCullagh and Nelder (1989). Generalized Linear Models, 2nd edition. Chapman and Hall.

    Examples
    --------
    >>> from linmod import datasets, families, glm
    >>> glm("carb ~ wt", datasets.load("mtcars"), families.Poisson("sqrt")).converged
    True
    """

    name = _engine = "poisson"
    requirement = "0 or more"
    dispersion: float | None = 1.0


class QuasiPoisson(Poisson):
    """The Poisson's mean and variance, with an estimated dispersion and no likelihood.

    Parameters
    ----------
    link : str or float, default "log"
        `"identity"`, `"log"`, `"inverse"`, `"1/mu^2"`, `"sqrt"`, or a number for that power of the mean.

    References
    ----------
    Wedderburn (1974). Quasi-likelihood functions, generalized linear models, and the Gauss-Newton method.
    Biometrika 61, 439-447.

    Examples
    --------
    >>> from linmod import datasets, families, glm
    >>> glm("carb ~ wt", datasets.load("mtcars"), families.QuasiPoisson()).converged
    True
    """

    name = "quasipoisson"
    dispersion = None
    has_likelihood = False


class Gamma(Family):
    """Positive values with a constant coefficient of variation.

    Parameters
    ----------
    link : str or float, default "inverse"
        `"identity"`, `"log"`, `"inverse"`, `"1/mu^2"`, `"sqrt"`, or a number for that power of the mean.

    References
    ----------
    McCullagh and Nelder (1989). Generalized Linear Models, 2nd edition. Chapman and Hall.

    Examples
    --------
    >>> from linmod import datasets, families, glm
    >>> glm("mpg ~ wt", datasets.load("mtcars"), families.Gamma("log")).converged
    True
    """

    name = _engine = "gamma"
    _r_name = "Gamma"
    _default_link = "inverse"
    requirement = "greater than 0"
    extra_parameters = 1


class Exponential(Gamma):
    """The Gamma family with its dispersion fixed at 1.

    Parameters
    ----------
    link : str or float, default "inverse"
        `"identity"`, `"log"`, `"inverse"`, `"1/mu^2"`, `"sqrt"`, or a number for that power of the mean.

    References
    ----------
    McCullagh and Nelder (1989). Generalized Linear Models, 2nd edition. Chapman and Hall.

    Examples
    --------
    >>> from linmod import datasets, families, glm
    >>> glm("mpg ~ wt", datasets.load("mtcars"), families.Exponential("log")).converged
    True
    """

    name = "exponential"
    dispersion = 1.0
    extra_parameters = 0


class InverseGaussian(Family):
    """Positive values whose variance grows as the mean cubed.

    Parameters
    ----------
    link : str or float, default "1/mu^2"
        `"identity"`, `"log"`, `"inverse"`, `"1/mu^2"`, `"sqrt"`, or a number for that power of the mean.

    References
    ----------
    McCullagh and Nelder (1989). Generalized Linear Models, 2nd edition. Chapman and Hall.

    Examples
    --------
    >>> from linmod import datasets, families, glm
    >>> glm("mpg ~ wt", datasets.load("mtcars"), families.InverseGaussian("log")).converged
    True
    """

    name = _engine = "inverse_gaussian"
    _r_name = "inverse.gaussian"
    _default_link = "1/mu^2"
    requirement = "greater than 0"
    extra_parameters = 1


class NegativeBinomial(Family):
    """Counts with variance `mu + mu^2 / theta`.

    Parameters
    ----------
    theta : float, optional
        By default it is estimated, as by `MASS::glm.nb`.
    link : str or float, default "log"
        `"identity"`, `"log"`, `"inverse"`, `"1/mu^2"`, `"sqrt"`, or a number for that power of the mean.
    dispersion : float, optional
        By default 1 where `theta` is estimated. Where `theta` is given, the dispersion is estimated, as in
        R's `glm(family = negative.binomial(theta))`.

    References
    ----------
    Venables and Ripley (2002). Modern Applied Statistics with S, 4th edition. Springer.

    Examples
    --------
    >>> from linmod import datasets, families, glm
    >>> glm("hp ~ wt", datasets.load("mtcars"), families.NegativeBinomial()).converged
    True
    """

    name = _engine = "negative_binomial"
    requirement = "0 or more"

    def __init__(
        self, theta: float | None = None, link: Link | None = None, *, dispersion: float | None = None
    ) -> None:
        super().__init__(link)
        for name, value in (("theta", theta), ("dispersion", dispersion)):
            if value is not None and not (_is_number(value) and value > 0):
                raise LinmodError(f"{name}={described(value)} is not valid; give a positive number")
        self.theta = None if theta is None else float(theta)
        self.dispersion = float(dispersion) if dispersion else 1.0 if theta is None else None
        self.extra_parameters = int(theta is None)
        self._parameter = self.theta or 1.0

    @property
    def estimates_theta(self) -> bool:
        return self.theta is None

    @property
    def r_name(self) -> str:
        return f"Negative Binomial({round(self._parameter, 4):.15g})"

    @property
    def arguments(self) -> dict[str, Any]:
        return {"theta": self.theta, "link": self.link, "dispersion": self.dispersion}


class Tweedie(Family):
    """Variance proportional to `mu^power`. As with `statmod::tweedie`, there is no AIC.

    Parameters
    ----------
    power : float
        0, or from 1 up. Between 1 and 2, the response is positive amounts and exact zeros.
    link : str or float, default "log"
        `"identity"`, `"log"`, `"inverse"`, `"1/mu^2"`, `"sqrt"`, or a number for that power of the mean.

    References
    ----------
    Jørgensen (1987). Exponential dispersion models. Journal of the Royal Statistical Society B 49, 127-162.

    Examples
    --------
    >>> from linmod import datasets, families, glm
    >>> glm("hp ~ wt", datasets.load("mtcars"), families.Tweedie(1.5)).converged
    True
    """

    name = _engine = "tweedie"
    _r_name = "Tweedie"
    has_likelihood = False

    def __init__(self, power: float, link: Link | None = None) -> None:
        super().__init__(link)
        if not (_is_number(power) and (power == 0 or power >= 1)):
            raise LinmodError(f"power={described(power)} is not valid; give 0, or a number from 1 up")
        self.power = self._parameter = float(power)
        self.requirement = "0 or more" if power < 2 else "greater than 0"

    @property
    def arguments(self) -> dict[str, Any]:
        return {"power": self.power, "link": self.link}


FamilyChoice: TypeAlias = FamilyName | Family | type[Family]
BY_NAME: dict[str, type[Family]] = {
    family.name: family
    for family in (
        *(Gaussian, Binomial, Poisson, Gamma, InverseGaussian, Exponential),
        *(QuasiBinomial, QuasiPoisson, NegativeBinomial, Tweedie),
    )
}
_R_SPELLINGS = {
    "Gamma": "gamma",
    "inverse.gaussian": "inverse_gaussian",
    "negative.binomial": "negative_binomial",
}


def check_order(function: str, data: Any) -> None:
    """Refuse R's order of the arguments, in which the family comes before the data."""
    if isinstance(data, Family | str) or (isinstance(data, type) and issubclass(data, Family)):
        raise LinmodError(
            f'the data comes before the family: write {function}(formula, data, "binomial"), '
            "or name the arguments"
        )


def resolve(family: Any, link: Link | None = None) -> Family:
    """The family that `glm`'s `family=` and `link=` ask for."""
    if isinstance(family, Family):
        return family if link is None else family.with_link(link)
    if isinstance(family, str):
        family = BY_NAME.get(_R_SPELLINGS.get(family, family), family)
    if isinstance(family, str) and family in ("multinomial", "ordinal"):
        raise LinmodError("for more than two classes, use multinom, or ordinal if they have an order")
    if family is Tweedie:
        raise LinmodError("the Tweedie family needs its power: pass family=linmod.families.Tweedie(1.5)")
    if not (isinstance(family, type) and family in BY_NAME.values()):
        check_option("family", family, [name for name in BY_NAME if name != "tweedie"])
    return family(link=link)
