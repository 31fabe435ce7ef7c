"""What every kind of model gives. Tests, intervals, predictions and tables are written once from it.

A kind is an `Estimator`, which fits observations, and the `Model` that it returns. Users hold a `Fit`, which
is a model behind its documented members. What only some kinds can do is in `abilities`.
"""

from __future__ import annotations

import copy
import math
from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from linmod.design import ModelFrame, Spec, new_rows
from linmod.design.observations import InMemory, Observations
from linmod.design.origins import Origins, measured_from
from linmod.errors import LinmodError, check_option
from linmod.families import Family, Gaussian
from linmod.model import labelling, problems, statistics
from linmod.model.covariance import SUPPLIED, Covariance
from linmod.model.covariance.supplied import supplied
from linmod.model.layers import above
from linmod.model.mean import LinearPredictor, MeanFunction
from linmod.model.parameters import Mask, Parameters
from linmod.model.prediction import PLAIN, ModelPredictions, Predictions, Target
from linmod.model.request import OWN, Request
from linmod.model.rows import FittedRows, fitted_rows
from linmod.report.summary import CoefficientSummary

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from typing_extensions import Self

    from linmod._native import Floats, Rows
    from linmod.formula import Formula

KINDS: dict[str, type[Estimator]] = {}
"""Every estimator that has been defined, by its `name`."""

_T = TypeVar("_T")


class Estimator(ABC):
    """A way to fit observations, with its settings. Defining a subclass with a `name` registers the kind."""

    name: ClassVar[str]
    """The fitting function's name, as calls, messages and saved files give it."""
    options: ClassVar[tuple[str, ...]] = ()
    """The keywords of `changed`, which `Fit.update` passes on."""
    family: Family = Gaussian()
    """The response's distribution, and the link from its mean to the linear predictor."""
    residual_type: ClassVar[str] = "response"
    """What `residuals()` gives by default."""
    reports_df: ClassVar[bool] = False
    """Whether each coefficient has degrees of freedom of its own, which `tidy` then shows."""
    outcomes: ClassVar[str | None] = None
    """Either "nominal" or "ordered", where the response is classes."""
    has_covariance: ClassVar[bool] = True
    """False where the estimates have no valid errors, so that tables, effects and means come without any."""
    shrinks_levels: ClassVar[bool] = False
    """Whether a factor's levels are drawn towards a mean, which a new level can then take."""
    scans_rows: ClassVar[bool] = False
    """Whether `fit` reads the columns only by the engine's passes, which can check them on the way."""

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            KINDS[cls.name] = cls

    @abstractmethod
    def fit(self, observations: Observations) -> Model:
        """The model of these rows. It does not warn: the caller does, from `Model.problems`."""

    def changed(self, **options: Any) -> Estimator:
        """The estimator for another fit, with any of its `options` changed."""
        return self

    def prepared(self, formula: Formula) -> Formula:
        """The user's formula as this kind fits it, with any parts that its settings hold."""
        return formula

    def parameter_names(self, spec: Spec) -> tuple[str, ...]:
        """Those of its models of this design."""
        return spec.names

    def for_design(self, spec: Spec) -> Estimator:
        """The estimator that fits this design: itself, unless the design calls for a relative."""
        return self if spec.parsed.sections is None else above("absorbing")(self, spec)

    @property
    def function(self) -> str:
        """The function that users call. A relative's `name` goes on from it, as "lm with instruments"
        does.
        """
        return self.name.partition(" ")[0]

    @property
    def arguments(self) -> list[str]:
        """Its settings as a call shows them, after the formula."""
        return []

    @property
    def kind(self) -> str:
        """What two fits must share for one to be nested in the other, as a message gives it."""
        return self.name

    def without_estimates(self, observations: Observations, nobs: int) -> Model:
        """What stands for the fit of a group that has none: NaN throughout."""
        return WithoutEstimates(
            self, observations, Parameters.unknown(nobs, len(self.parameter_names(observations.spec)))
        )


class CoefficientTests(NamedTuple):
    """What a table of coefficients is made from: for one model, or with a row for each group."""

    estimate: Floats
    std_error: Floats
    df: float | Floats
    bounds: Floats | None = None
    """Confidence intervals, along a last axis of two, if they were asked for."""
    df_vary: bool = False
    """Whether each coefficient has degrees of freedom of its own."""

    def columns(self, with_df: bool = False) -> dict[str, Floats]:
        """Those of `tidy`, after `term`."""
        statistic, p_value = statistics.wald_test(self.estimate, self.std_error, self.df)
        found = {"estimate": self.estimate, "std_error": self.std_error}
        found["statistic"] = statistic
        if with_df:
            found["df"] = np.broadcast_to(self.df, statistic.shape).astype(np.float64)
        found["p_value"] = p_value
        if self.bounds is not None:
            found |= {"lower": self.bounds[..., 0], "upper": self.bounds[..., 1]}
        return found

    @np.errstate(all="ignore")
    def wald_bounds(self, level: float) -> Floats:
        """The intervals that are symmetric about the estimates."""
        half = self.std_error * statistics.critical_value(level, self.df)
        return np.stack([self.estimate - half, self.estimate + half], axis=-1)


class _NoCovariance(Covariance):
    @property
    def note(self) -> str:
        return f"A fit from {self.label} has no standard errors, tests or intervals."


class Nearby(NamedTuple):
    """A second fit of a model, to variables that are measured from nearby origins.

    If `t` is a timestamp, the coefficient of `g` holds 1.7e9 times that of `t:g`, and is rounded as that is.
    What does not depend on the origin keeps its digits by coming from here.
    """

    origins: Origins
    model: Any
    stands_for: Covariance | None = None
    """The first fit's `chosen` covariance, of which the second has the counterpart."""


class Fitted(ABC):
    """What one model and a model for each group share, so that one `tidy` and `predict` serve both."""

    estimator: Estimator
    observations: Observations
    spec: Spec
    family: Family

    @property
    def names(self) -> tuple[str, ...]:
        """The parameters' names."""
        return self.estimator.parameter_names(self.spec)

    @property
    def has_covariance(self) -> bool:
        """Whether the estimates have errors."""
        return self.estimator.has_covariance

    @property
    def index(self) -> pd.Index:
        """Those names as pandas labels."""
        return labelling.coefficient_index(self.names)

    @property
    def call(self) -> str:
        """The call that made this, as R prints one."""
        name, arrays = self.estimator.function, self.spec.matrix_columns is not None
        shown = ["X", "y"] if arrays else [f"formula = {self.spec.formula}"]
        return f"{name}{'_fit' * arrays}({', '.join([*shown, *self._call_arguments()])})"

    def _call_arguments(self) -> list[str]:
        return [*self.estimator.arguments, *self.spec.call_arguments]

    def encode(self, newdata: Any, target: Target, defer: bool = False) -> ModelFrame:
        """New rows, with what the target needs of them. They have memberships only if those are to count."""
        unseen, offset, random, new_response, _ = target
        spec = self._ungrouped_spec if new_response and not random else self.spec
        rule = "raise" if unseen == "mean" and not self.estimator.shrinks_levels else unseen
        frame = spec.encode(
            newdata, unseen=rule, offset=offset, groupings=random or new_response, defer=defer
        )
        frame.unseen = unseen
        return frame

    def own_rows(self, frame: ModelFrame, target: Target) -> ModelFrame:
        """The same for the fit's own rows, where a level is new if all its rows have zero weight."""
        if frame.memberships:
            frame = copy.copy(frame)
            frame.unseen = "mean" if target.unseen == "mean" else "nan"
            frame.memberships = frame.memberships if target.random else ()
        return frame

    @cached_property
    def _ungrouped_spec(self) -> Spec:
        return replace(self.spec, parsed=replace(self.spec.parsed, groupings=()), groupings=())

    @abstractmethod
    def tests(
        self, request: Request = OWN, level: float | None = None, method: str | None = None
    ) -> CoefficientTests:
        """The coefficients under a covariance; with a `level`, their intervals too."""

    @abstractmethod
    def predictions(self, newdata: Any, target: Target = PLAIN) -> Predictions:
        """The linear predictor of each row of `newdata`, or of the fit's own rows if that is None."""

    @abstractmethod
    def residuals(self, type: str) -> tuple[Floats, pd.Index]:
        """The residuals of one of the types of `FittedRows`, with their rows' labels."""

    @abstractmethod
    def under(self, request: Request) -> Self:
        """The same estimates, with this covariance as their own."""


class Model(Fitted):
    """One fitted model. A kind supplies `classical_covariance` and `measure`, and overrides what differs."""

    chosen: Covariance | None = None
    """The covariance that `with_vcov` put in place of the classical one."""
    request = OWN
    """What `with_vcov` asked for, which a refit asks for again."""
    remark: str | None = None
    """For one group of several, what is wrong with it."""
    converged = True
    absorbed_rank = 0
    """How many effects it estimates that have no coefficient, and that `rank` leaves out."""
    tests_terms_by_wald: ClassVar[bool] = False
    """Whether `anova` of one fit gives Wald tests by default, even though the model has a likelihood."""
    compares_by_wald: ClassVar[bool] = False
    """Whether nested fits are compared by Wald tests alone, since no ratio of their losses is chi-squared."""
    emmeans_mode: ClassVar[str | None] = None
    """Which of the `mean_functions` marginal means are of by default, where that is not the first."""
    ignores_origins: ClassVar[bool] = False
    """Whether a fit to other columns with the same span is the same fit, as it is not under a penalty."""
    has_centres: ClassVar[bool] = True
    """Whether its `parameters` are also on centred columns, so that only products lose digits far from 0."""
    known_nearby: Nearby | Literal[False] | None = None
    """What `nearby` has found: False if there is no such fit, and None before it has looked."""

    def __init__(self, estimator: Estimator, observations: Observations, parameters: Parameters) -> None:
        self.estimator, self.observations, self.parameters = estimator, observations, parameters
        self.spec, self.family = observations.spec, estimator.family

    # What a kind supplies.

    @abstractmethod
    def classical_covariance(self) -> Covariance:
        """The covariance that the model's own assumptions give."""

    @abstractmethod
    def measure(self) -> dict[str, Any]:
        """The columns of `glance`, by name."""

    # What a kind may replace.

    @property
    def scale(self) -> float:
        """The root of the dispersion: for normal errors, their standard deviation. NaN if there is none."""
        return math.nan

    @property
    def is_perfect(self) -> bool:
        """Whether the residuals are zero but for rounding."""
        return False

    def problems(self) -> list[problems.Problem]:
        """What is wrong with the fit, for its warnings and the notes under its summary."""
        parameters = self.parameters
        return problems.degenerate(self.spec, parameters.null_space, parameters.nobs, False, False)

    def robust_covariance(self, request: Request) -> Covariance:
        """Any covariance but the classical one and the user's."""
        raise LinmodError(
            "a robust covariance needs each row's score, "
            f"which a fit from {self.estimator.name} does not have"
        )

    @property
    def robust_df(self) -> float:
        """The degrees of freedom of tests under another covariance than the classical, without clusters."""
        return self.classical_covariance().df

    def tests_jointly_by_f(self, covariance: Covariance) -> bool:
        """Whether a Wald test of several restrictions is by F, rather than chi-squared, by default."""
        return math.isfinite(covariance.df)

    def bounds(
        self, tests: CoefficientTests, covariance: Covariance, level: float, method: str | None
    ) -> Floats:
        """The coefficients' confidence intervals."""
        check_option("method", method, (None, "wald"))
        return tests.wald_bounds(level)

    def predict_rows(self, frame: ModelFrame, with_errors: bool = False) -> Predictions:
        """The linear predictor of the frame's `rows`. `with_errors` is the `Target`'s, and only a hint."""
        return ModelPredictions(self, frame, with_errors)

    def mean_functions(self) -> dict[str, MeanFunction]:
        """What effects and marginal means can be of, by the name that `mode=` takes; the response's first."""
        return {"response": MeanFunction.of_link(LinearPredictor(self.parameters.centre), self.family)}

    @property
    def dropped_rows(self) -> Rows | None:
        """The places among the frame's `rows` of any that the fit left out, and that its own `rows` lack."""
        return None

    def rows(self, need: str = "this") -> FittedRows:
        """Row-by-row quantities as plain arrays. `need` names their use, in case the rows are not at hand."""
        frame = self.observations.frame(need)
        return fitted_rows(frame, self.observations.active, self.parameters, self.is_perfect, self.family)

    def reading(self, work: Callable[[Self], _T]) -> _T:
        """`work(self)`, which reads the rows. Long columns are checked for edits as they are first read."""
        if (watched := self.observations.watched()) is None:
            return work(self)
        with watched as frame:
            own = copy.copy(self)
            own.observations = InMemory(frame)
            return work(own)

    def predictor_draws(self, rows: FittedRows, conditional: bool) -> Callable[[np.random.Generator], Floats]:
        """What gives each simulation the linear predictor of the rows of positive weight."""
        predictor = rows.active(rows.predictor)
        return lambda rng: predictor

    @property
    def whole_formula(self) -> str:
        """The formula with any part that another argument gave, to tell fits apart."""
        return self.spec.formula

    def term_loadings(self) -> list[Floats]:
        """Where the parameters are not the design's coefficients: those as functions of the parameters.

        There is a matrix for each linear predictor that has the design's terms, with a row for each column.
        """
        return []

    def own_anova(self, others: Sequence[Model]) -> Any:
        """The table of `anova`, where for this model and these `others` it tests no terms; or else None."""
        return None

    def designs(self) -> dict[str, Spec]:
        """Each linear predictor's design, by what its coefficients' names start with, such as `zero_`."""
        return {"": self.spec}

    def table_rows(self) -> dict[str, float | int | bool | str]:
        """What `model_table` shows of this kind under the coefficients, by each row's label.

        An `int` is a count. True shows as "Yes", and then as "No" for the fits that lack the row.
        """
        return {}

    def summary(self, covariance: Covariance) -> CoefficientSummary:
        """The printed report."""
        return CoefficientSummary(**self.summary_fields(covariance), statistics=self.statistics)

    # What follows.

    @property
    def nobs(self) -> int:
        return self.parameters.nobs

    @property
    def rank(self) -> int:
        return self.parameters.rank

    @property
    def df_residual(self) -> int:
        return self.parameters.nobs - self.parameters.rank - self.absorbed_rank

    @cached_property
    def statistics(self) -> dict[str, Any]:
        """`measure`, as Python numbers."""
        return {name: np.asarray(value).item() for name, value in self.measure().items()}

    def covariance(self, request: Request = OWN) -> Covariance:
        """The covariance that is asked for."""
        if request is OWN or request.is_default:
            return self.chosen or self.classical_covariance()
        if not isinstance(request.type, str | None):
            if request.cluster is not None:
                raise LinmodError("cluster= goes with the name of a covariance, not with a matrix")
            found = supplied(request.type, self.names, self.parameters, self.robust_df)
        elif request.is_classical:
            found = self.classical_covariance()
        else:
            found = self._robust_covariance(request)
        return found if request.df is None else found.with_df(request.df)

    def _robust_covariance(self, request: Request) -> Covariance:
        return self.robust_covariance(request)

    def covariance_if_any(self, request: Request) -> Covariance:
        """The same; but for a kind that has none of its own, one under which every error is NaN."""
        if self.has_covariance or not request.is_default:
            return self.covariance(request)
        return _NoCovariance(np.zeros((len(self.names), 1)), math.nan, math.nan, self.estimator.name)

    def under(self, request: Request) -> Self:
        covariance, other = self.covariance(request), copy.copy(self)
        other.__dict__.pop("statistics", None)
        other.chosen = None if covariance.is_classical else covariance
        other.request = OWN if covariance.is_classical else request.without_labels(self.observations)
        return other

    def without_covariance(self) -> Self:
        """The same estimates with NaN for their errors, as when a group refuses the others' covariance."""
        other = copy.copy(self)
        other.__dict__.pop("statistics", None)
        other.chosen = Covariance(self.classical_covariance().basis, math.nan, label="undefined")
        return other

    def join_group(self, hidden: Mask, remark: str | None) -> None:
        """Make this one group of several, which shows the `hidden` coefficients as NaN."""
        self.parameters.hidden, self.remark = hidden, remark

    def refit(self, observations: Observations, **options: Any) -> Self:
        """The same kind of fit to other observations, under the same choice of covariance."""
        if self.chosen is not None and not isinstance(self.request.type, str | None):
            raise LinmodError("a covariance matrix belongs to one fit; refit first, and then call with_vcov")
        model: Any = self.estimator.changed(**options).for_design(observations.spec).fit(observations)
        return model if self.chosen is None else model.under(self.request)

    def nearby(self) -> Nearby | None:
        """The same fit about nearby origins, if it needs one and can have one. It is made once."""
        if (near := self.known_nearby) is None:
            near = self.fit_nearby() or False
            if not self.observations.is_share:  # or else every group would hold copies of whole columns
                self.known_nearby = near
        return near or None

    def fit_nearby(self) -> Nearby | None:
        """What `nearby` keeps."""
        if self.has_centres and not self.spec.products:
            return None
        parameters = self.parameters
        if not (self.ignores_origins and self.converged and parameters.is_known):
            return None
        try:
            if not (origins := self.observations.nearby_origins(alone=not self.has_centres)):
                return None
            model = self.estimator.changed().fit(self.observations.measured_from(origins))
        except Exception:  # the data was edited, or its library can no longer read it: this fit must do
            return None
        model.known_nearby = False
        # A column may depend on others only to within the rounding of its distant values.
        same = model.converged and np.array_equal(model.parameters.aliased, parameters.aliased)
        return Nearby(origins, model) if same else None

    def keep_nearby(self, near: Nearby) -> None:
        """Take the nearby fit that a file held."""
        self.known_nearby = near

    def nearby_as_chosen(self) -> Nearby | None:
        """`nearby`, under this fit's choice of covariance. The user's matrix has no counterpart there."""
        chosen = self.chosen
        if (chosen is not None and chosen.label == SUPPLIED) or (near := self.nearby()) is None:
            return None
        if near.stands_for is not chosen:
            try:
                near = Nearby(near.origins, self._as_chosen(near.model), chosen)
            except LinmodError:  # as when the data has been edited since
                return None
            self.known_nearby = self.known_nearby and near
        return near

    def _as_chosen(self, near: Self) -> Self:
        if self.chosen is None:
            return near.under(Request("classical"))
        return near.without_covariance() if math.isnan(self.chosen.scale) else near.under(self.request)

    def nearby_to_predict(self) -> Nearby | None:
        """`nearby_as_chosen` for predictions and files, which neither read lazy data nor refit each group."""
        if self.known_nearby is False or self.observations.in_batches or self.observations.is_share:
            return None
        return self.nearby_as_chosen()

    @np.errstate(all="ignore")
    def std_error(self, covariance: Covariance) -> Floats:
        """The coefficients' standard errors; NaN where there is no finite estimate."""
        if covariance.unit_errors is None:
            errors = covariance.errors(self.parameters.directions(covariance.basis))
            return errors if covariance.basis.size else self.parameters.masked(errors, errors=True)
        return self.parameters.masked(covariance.unit_errors * covariance.scale, errors=True)

    def vcov(self, covariance: Covariance) -> Floats:
        """The coefficients' covariance matrix."""
        matrix = covariance.matrix(self.parameters.directions(covariance.basis))
        lacking: Mask = self.parameters.without_error
        matrix[lacking] = matrix[:, lacking] = np.nan
        return matrix

    def _tests(self, covariance: Covariance) -> CoefficientTests:
        df = covariance.coefficient_df(self.parameters)
        return CoefficientTests(
            self.parameters.shown, self.std_error(covariance), df, None, covariance.df_vary
        )

    def tests(
        self, request: Request = OWN, level: float | None = None, method: str | None = None
    ) -> CoefficientTests:
        covariance = self.covariance(request)
        tests = self._tests(covariance)
        return (
            tests if level is None else tests._replace(bounds=self.bounds(tests, covariance, level, method))
        )

    def predictions(self, newdata: Any, target: Target = PLAIN) -> Predictions:
        near = self.nearby_to_predict()
        model: Model = self if near is None else near.model
        if newdata is None:
            return model.own_predictions(target)
        frame = self.encode(newdata, target, defer=True)
        if near is not None:
            frame = measured_from(near.origins, frame)
        found = model.predict_rows(frame, target.with_errors)
        new_rows.check_finite(frame, found.eta)  # unless `predict_rows` has
        return found

    def own_predictions(self, target: Target) -> Predictions:
        """Those of the fit's own rows."""

        def predicted(own: Model) -> Predictions:
            frame = own.own_rows(own.observations.frame("predict without newdata"), target)
            return own.predict_rows(frame, target.with_errors)

        return self.reading(predicted)

    def residuals(self, type: str) -> tuple[Floats, pd.Index]:
        def labelled(model: Model) -> tuple[Floats, pd.Index]:
            rows = model.rows("residuals")
            return rows.label(rows.residuals(type))

        near = self.nearby_to_predict()
        model: Model = self if near is None else near.model
        return model.reading(labelled)

    def warn(self) -> None:
        """Warn of the fit's `problems`."""
        for problem in self.problems():
            problem.warn()

    def summary_fields(self, covariance: Covariance) -> dict[str, Any]:
        """What every summary shows: the call, the coefficient table and the closing notes."""
        notes = [f"Warning: {problem.text}" for problem in self.problems() if problem.noted]
        if (hidden := self.parameters.hidden) is not None and hidden.any():
            notes = [f"Some estimates of this group are left out: {self.remark}."]
        tests = self._tests(covariance)
        return {
            "call": self.call,
            "names": self.names,
            "statistic_name": "z" if statistics.is_normal(tests.df) else "t",
            "notes": notes + [covariance.note] * bool(covariance.note),
            "df_residual": self.df_residual,
            "dropped": self.observations.n_missing,
            "coefficient_df": tests.df if tests.df_vary and not self.estimator.reports_df else None,
            **tests.columns(),
        }


class WithoutEstimates(Model):
    """What stands for the model of a group that has none."""

    converged = False

    def classical_covariance(self) -> Covariance:
        return Covariance(np.zeros((len(self.names), 0)), math.nan)

    def measure(self) -> dict[str, Any]:
        return {"nobs": self.nobs}

    def problems(self) -> list[problems.Problem]:
        return []
