"""What only some kinds of model can do. A function asks for the ability that it needs with `require`."""

from __future__ import annotations

import copy
import math
from abc import abstractmethod
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from linmod.design.observations import Observations
from linmod.errors import LinmodError, check_option
from linmod.model.covariance import Covariance, autocorrelated, batched, joint, lengths, resampled, sandwich
from linmod.model.covariance.bias_reduced import bias_reduced
from linmod.model.covariance.keys import ActiveRows
from linmod.model.covariance.sandwich import Sandwich
from linmod.model.parameters import Solution
from linmod.model.protocol import Estimator, Model, Request
from linmod.model.request import COVARIANCES

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence, Set

    import pandas as pd
    from typing_extensions import Self

    from linmod._native import Floats, Rows
    from linmod.design import ModelFrame
    from linmod.model.rows import FittedRows
    from linmod.report.first_stage import FirstStage

_Ability = TypeVar("_Ability")


class Likelihood(Model):
    """A likelihood, and a refit under fewer terms: for likelihood ratios, `aic`, `drop1` and `step`.

    `measure` includes `loglik`, `aic` and `bic`; `statistics.criteria` gives them.
    """

    lacking: ClassVar[str] = "a likelihood"
    ignores_origins = True
    is_maximised: ClassVar[bool] = True
    """False where the estimates solve other equations. Only Wald tests can then weigh the terms."""
    is_least_squares: ClassVar[bool] = False
    """Whether the deviance is a linear model's residual sum of squares, as tables then call it."""

    @property
    def n_parameters(self) -> int:
        """How many parameters AIC and BIC count."""
        return self.rank

    @property
    def deviance(self) -> float:
        """Minus twice the log-likelihood at unit dispersion, up to a constant that nested models share."""
        return -2 * self.statistics["loglik"]

    @property
    def null_deviance(self) -> float:
        """The deviance with no terms, where that is known without a fit."""
        return math.nan

    @property
    def dispersion(self) -> float:
        """What a change in deviance is measured against; NaN for a perfect fit."""
        return 1.0

    @property
    def estimates_dispersion(self) -> bool:
        """Whether `dispersion` comes from the residuals, which makes F the usual test."""
        return False

    @property
    def nuisance(self) -> dict[str, float]:
        """Estimates that the deviance depends on. Fits that each have their own compare by their `loglik`."""
        return {}

    @property
    def is_restricted(self) -> bool:
        """Whether the likelihood is REML's, which compares only fits with the same fixed effects."""
        return False

    def nested(self, observations: Observations) -> Likelihood:
        """The maximum likelihood under another design, with the `nuisance` held where it is."""
        return require(self.estimator.changed().fit(observations), Likelihood, "a nested fit")

    def with_all_rows(self) -> Likelihood:
        """The same model with the rows that it dropped, if they can be put back, to compare with another."""
        return self

    def at_maximum(self) -> Likelihood:
        """The model at its likelihood's maximum, which is itself unless the estimates were adjusted."""
        return self


class Factored(Model):
    """A triangular factor of the weighted design: for collinearity, leverage and influence."""

    lacking: ClassVar[str] = "a least-squares factor of its design"
    parameters: Solution

    @property
    @abstractmethod
    def test_df(self) -> float:
        """The degrees of freedom of a classical t test; infinite where the dispersion is known."""

    def classical_covariance(self) -> Covariance:
        solution = self.parameters
        return Covariance(solution.centred_root, self.scale, self.test_df, unit_errors=solution.unit_se)


class Sandwiches(Model):
    """Robust covariances. A kind derives from `Scores` or `JointScores`, which write these methods."""

    lacking: ClassVar[str] = "a score for each row"
    cluster_type: ClassVar[str] = "HC0"
    """The type that `cluster=` alone asks for."""

    def counted_parameters(self, clusters: Sequence[Rows]) -> int:
        """How many parameters HC1's factor counts, given each clustering's codes on the active rows."""
        return self.rank

    @abstractmethod
    def sandwich(self, wanted: Sandwich) -> Covariance:
        """HC0 to HC3, perhaps with clusters or lags."""

    @abstractmethod
    def score_totals(self, codes: Rows, count: int, scale: float) -> Floats:
        """The scores along a sandwich's basis, over `scale`, summed in each of `count` sets of rows."""

    @abstractmethod
    def along_basis(self, changes: Floats) -> Floats:
        """Rows of changes in the centred coefficients, as multiples of that basis."""

    @abstractmethod
    def bias_reduced(self, cluster: Any) -> Covariance:
        """CR2."""

    def robust_covariance(self, request: Request) -> Covariance:
        type = "classical" if request.type is None else request.type
        check_option("type", type, COVARIANCES)
        request.check()
        if type == "HAC":
            return autocorrelated.newey_west(self, request.lags, request.time, request.unit)
        if type == "DK":
            return autocorrelated.driscoll_kraay(self, request.lags, request.time)
        if type == "bootstrap":
            return resampled.bootstrap(self, request.cluster, request.draws, request.seed)
        if type == "CR2":
            return self.bias_reduced(request.cluster)
        return self.sandwich(Sandwich(self.cluster_type if type == "classical" else type, request.cluster))


class Scores(Sandwiches, Factored):
    """Each row's score, in `rows`, with the factor as the bread: for every sandwich covariance."""

    def _robust_covariance(self, request: Request) -> Covariance:
        if (near := self.nearby()) is None:
            return self.robust_covariance(request)
        return self._on_own_basis(near.model.robust_covariance(request))

    def _on_own_basis(self, covariance: Covariance) -> Covariance:
        """That of this fit about other origins. The rows' `z` are the same there, and so is the meat."""
        root = self.parameters.centred_root
        basis = root if covariance.basis.shape == root.shape else root[:, ~self.parameters.aliased]
        return replace(covariance, basis=basis, unit_errors=None)

    def _as_chosen(self, near: Self) -> Self:
        if self.request.is_classical:  # on other degrees of freedom; it need not have the sandwiches' basis
            return super()._as_chosen(near)
        other = copy.copy(near)
        vars(other).pop("statistics", None)
        other.chosen, other.request = self.chosen and near._on_own_basis(self.chosen), self.request
        return other

    def sandwich(self, wanted: Sandwich) -> Covariance:
        # A batch has the scores of the family's likelihood, which a kind with `rows` of its own may not.
        if self.observations.in_batches and self.__class__.rows is Model.rows:
            return batched.sandwich_in_batches(self, wanted)
        return sandwich.sandwich(self, wanted, self.robust_df)

    def score_totals(self, codes: Rows, count: int, scale: float) -> Floats:
        rows = self.rows()
        scores = rows.solved_scores(sandwich.is_firth(self.estimator)) / scale
        return sandwich.totals(self, rows.frame.table(rows.positions), scores, codes, count)

    def along_basis(self, changes: Floats) -> Floats:
        return changes @ self.parameters.centred_r[:-1, :-1].T

    def bias_reduced(self, cluster: Any) -> Covariance:
        return bias_reduced(self, cluster)


class JointScores(Sandwiches):
    """Each row's score for all the parameters, as with several linear predictors: for HC0, HC1 and the rest.

    The bread is the classical covariance, whose scale is 1. HC2, HC3 and CR2 need leverage, and are refused.
    """

    has_centres = False

    @abstractmethod
    def scorer(self) -> Callable[[ModelFrame], Floats]:
        """What gives a frame's `rows` their scores. It must pickle, and those rows have positive weights.

        They are the derivatives of each row's weighted log-likelihood along each column of the classical
        covariance's `basis`.
        """

    def under(self, request: Request) -> Self:
        # The nearby fit's covariance is a second one, from columns that the user may edit after this.
        if not request.is_classical:
            self.nearby_to_predict()
        other = super().under(request)
        other.nearby_to_predict()
        return other

    def sandwich(self, wanted: Sandwich) -> Covariance:
        return joint.joint_sandwich(self, wanted)

    def score_totals(self, codes: Rows, count: int, scale: float) -> Floats:
        width = self.classical_covariance().basis.shape[1]
        return joint.totals(self.scorer(), width, ActiveRows.of(self, "DK"), codes, count) / scale

    def along_basis(self, changes: Floats) -> Floats:
        basis = self.classical_covariance().basis
        units = np.where((sizes := lengths(basis)) > 0, sizes, 1)
        solved = np.linalg.lstsq(basis / units[:, None], (changes / units).T, rcond=1e-15)[0]
        return np.asarray(solved.T, dtype=np.float64)

    def bias_reduced(self, cluster: Any) -> Covariance:
        raise joint.refuse_leverage(self, "CR2")


class Deviances(Likelihood, Scores):
    """A mean and a variance function for each row: for `check`, the diagnostic plots, and score tests."""

    lacking: ClassVar[str] = "independent rows with a deviance each"

    @property
    def dispersion(self) -> float:
        return self.scale * self.scale or math.nan

    @property
    def estimates_dispersion(self) -> bool:
        return self.family.dispersion is None

    @property
    def test_df(self) -> float:
        return self.df_residual if self.estimates_dispersion else math.inf

    @property
    @abstractmethod
    def pearson(self) -> float:
        """The sum of the squared Pearson residuals."""

    @property
    def scaled_deviance(self) -> float:
        """The deviance over the dispersion."""
        return self.deviance / self.dispersion


class LeastSquares(Deviances):
    """A factor that includes the response, off which every smaller model is read: for sums of squares."""

    lacking: ClassVar[str] = "sums of squares"
    is_least_squares = True
    cluster_type = "HC1"

    @property
    def pearson(self) -> float:
        return self.deviance

    @property
    def scaled_deviance(self) -> float:
        return self.df_residual


class LevelEffects(NamedTuple):
    """One random effect, such as the slope in `(x | g)`, at each level of its grouping factor."""

    group: str
    term: str
    levels: pd.Index
    estimate: Floats
    """The conditional modes."""
    std_error: Floats
    """The conditional standard deviations."""
    sd: float
    """The standard deviation of the distribution that the effects are drawn from."""


class Simpler(NamedTuple):
    """A fit with one random term, or one random slope, left out."""

    label: str
    fewer: int
    """How many fewer parameters it has."""
    criterion: float
    """Minus twice the fit's own kind of log-likelihood."""
    converged: bool


class RandomEffects(Likelihood):
    """Effects that are drawn for the levels of grouping factors: for `check`, `influence` and the plots.

    Its `rows` are given the effects' modes, and their leverage counts the modes' part too.
    """

    lacking: ClassVar[str] = "random effects"

    @abstractmethod
    def level_effects(self) -> list[LevelEffects]:
        """Each random effect, in the order of reports."""

    @abstractmethod
    def group_counts(self) -> dict[str, int]:
        """Each grouping factor's number of levels, the largest first."""

    @abstractmethod
    def singularities(self) -> list[str]:
        """In words, each variance that is 0 and each correlation that is perfect."""

    @abstractmethod
    def fixed_directions(self, rows: FittedRows) -> tuple[Floats, Floats]:
        """A root of the fixed effects' covariance at unit dispersion, and the rows in that basis.

        Each row is less what its levels' modes take up of it.
        """

    @property
    @abstractmethod
    def scaled_deviance(self) -> float:
        """The rows' deviance and the effects' penalty together, over the dispersion."""

    @abstractmethod
    def criterion_without_groups(self) -> float:
        """What the `deviance` would be with the fixed effects alone."""

    @abstractmethod
    def simpler_models(self) -> Iterator[Simpler]:
        """The fits that test the random terms."""

    @abstractmethod
    def variance_labels(self) -> Set[Any]:
        """What each variance and covariance is of: sets of grouping variables and of effects' names."""

    @abstractmethod
    def covariance_products(self, values: Floats) -> Floats:
        """A row for each of them: the derivative of the rows' covariance by it, times `values`."""


class SeveralFits(Model):
    """Fits of one design that each stand alone, as of several responses: for a column each in a table."""

    lacking: ClassVar[str] = "several fits"
    ignores_origins = True

    @abstractmethod
    def each_fit(self) -> Iterator[tuple[str, Model]]:
        """Each one's name and model."""


class AbsorbedEffects(Model):
    """Effects for the levels of factors that have no columns: for `absorbed`, and comparisons of fits."""

    lacking: ClassVar[str] = "absorbed factors, which follow a bar as in y ~ x | firm"

    @abstractmethod
    def level_table(self) -> pd.DataFrame:
        """What `Fit.absorbed` gives."""

    @abstractmethod
    def spans(self, values: Floats) -> bool:
        """Whether its columns and effects together can fit these values of the active rows exactly."""

    @abstractmethod
    def projection(self, rows: FittedRows) -> Callable[[Floats], Floats]:
        """What fits values of the active rows by the effects alone, under the working weights."""


class Instruments(Model):
    """Columns that are replaced by their projections on instruments."""

    lacking: ClassVar[str] = "instruments, as in y ~ x | price ~ cost"
    ignores_origins = True
    first_stage: FirstStage


class Record(Estimator):
    """An estimator whose models can be saved. A record holds JSON values, and no row of data."""

    lacking: ClassVar[str] = "a saved form"

    def settings(self) -> dict[str, Any]:
        """The keywords that make this estimator again, or whatever else `from_settings` needs."""
        return {}

    @classmethod
    def from_settings(cls, settings: dict[str, Any]) -> Record:
        """The estimator that `settings` described."""
        return cls(**settings)

    @abstractmethod
    def write(self, model: Any) -> dict[str, Any]:
        """What `read` needs to make one of its models again."""

    @abstractmethod
    def read(self, record: dict[str, Any], observations: Observations, nobs: int) -> Model:
        """The model that `write` described. A bad record raises `ValueError`, `TypeError` or `KeyError`."""


def one_response_only(model: Model, use: str) -> LinmodError:
    """The refusal of a model that has several responses."""
    names = model.spec.responses
    return LinmodError(
        f"{use} is for one response, and this fit has {len(names):,}; fit[{names[0]!r}] is the first's fit"
    )


def require(subject: Model | Estimator, ability: Callable[..., _Ability], use: str) -> _Ability:
    """`subject`, if it has the `ability` that `use` needs."""
    kind: Any = ability
    if not isinstance(subject, kind):
        if isinstance(subject, Model) and not subject.parameters.is_known:
            raise LinmodError(f"{use} needs estimates, but {subject.observations.why_absent}")
        if isinstance(subject, Model) and subject.spec.responses:
            raise one_response_only(subject, use)
        if isinstance(subject, SeveralFits):
            raise LinmodError(f"{use} takes one fit, and this holds several; fit[key] is one of them")
        name = subject.name if isinstance(subject, Estimator) else subject.estimator.name
        raise LinmodError(f"{use} needs a model that has {kind.lacking}, and a fit from {name} does not")
    return subject
