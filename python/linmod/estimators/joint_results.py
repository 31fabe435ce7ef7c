"""Predictions, residuals and simulations of the kinds with several linear predictors, alone or by group."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal, cast

import numpy as np
import pandas as pd

from linmod import _native
from linmod.data.arrays import library_of
from linmod.data.frames import open_source
from linmod.data.memory import check_memory
from linmod.design import ModelFrame
from linmod.design.observations import take
from linmod.design.origins import measured_from
from linmod.errors import LinmodError, check_level, check_option, lists_keywords
from linmod.estimators.joint import JointModel, Quantity, times
from linmod.grouped.model import GroupedModel
from linmod.model import labelling, simulation, statistics
from linmod.model.fit import Fit
from linmod.model.layers import above
from linmod.model.options import Unseen
from linmod.model.prediction import NO_ROWS, Target, warn_separated, warn_undetermined
from linmod.model.protocol import Fitted
from linmod.model.results import Results
from linmod.model.rows import label_rows

if TYPE_CHECKING:
    import polars as pl

    from linmod._native import Floats, Rows

# The most values in the arrays of one block of rows.
_BLOCK_VALUES = 1 << 20
# Only a limit gives a probability or a slope as small as this.
_NEGLIGIBLE = 1e-9


class _Members:
    """Some rows, and the model that each belongs to."""

    def __init__(self, model: Fitted, newdata: Any, target: Target, need: str) -> None:
        self.model, self.groups = model, None
        if not isinstance(model, GroupedModel):
            if not isinstance(model, JointModel):  # it stands for a group that has no fit
                raise LinmodError(f"{need} needs estimates, but {model.observations.why_absent}")
            self.frame = model.observations.frame(need) if newdata is None else model.encode(newdata, target)
            if (near := model.nearby_to_predict()) is not None:
                self.frame = measured_from(near.origins, self.frame)
            self.models: dict[int, JointModel] = {0: model if near is None else near.model}
            return
        if newdata is None:
            rows = model.rows(need)
            self.frame, self.groups = rows.frame, rows.used
        else:
            source = open_source(newdata, (*model.spec.all_columns, *model.grouping.keys))
            self.frame = model.encode(source, target)
            self.groups = _native.Groups(model.grouping.match(source, target.unseen), len(model.grouping))
        self.models = {k: cast(JointModel, model.members.shared(k)) for k in model.estimates.fitted.tolist()}
        if not self.models:
            raise LinmodError(f"{need} needs estimates, but no group has any that are reliable")

    def blocks(self, values_per_row: int) -> Iterator[tuple[int, Rows, ModelFrame]]:
        """Each model's number, with a few of its rows at a time, and the frame on those."""
        frame, step = self.frame, max(_BLOCK_VALUES // (values_per_row or 1), 1)
        for number in self.models:
            rows = take(np.arange(frame.n), frame.rows) if self.groups is None else self.groups.rows(number)
            for start in range(0, len(rows), step):
                yield number, (block := rows[start : start + step]), frame.on_rows(block)

    def warn_without_fit(self) -> None:
        """Say which rows are of groups that have no estimates."""
        if isinstance(model := self.model, GroupedModel) and self.groups is not None:
            failed = [group for group in model.estimates.failed if len(self.groups.rows(group))]
            if failed:
                why = f"[{model.grouping.describe(failed[0])}] {model.reasons.get(failed[0])}"
                rows = np.concatenate([self.groups.rows(group) for group in failed])
                warn_undetermined(self.frame, rows, f"its group's fit does not determine it: {why}")


class _Block:
    """A quantity on a few rows. Its arrays have a row for each outcome."""

    def __init__(self, model: JointModel, quantity: Quantity, frame: ModelFrame, with_slopes: bool) -> None:
        self.model, self.quantity, self.frame, found = model, quantity, frame, model.maximum
        eta, unknown = model.eta_and_unknown(frame, quantity.predictors)
        if quantity.evaluate is None:
            self.means, self.slopes = eta, np.eye(len(eta))[:, :, None]
        elif quantity.means and not (with_slopes or found.divergent.size or found.null_space.size):
            self.means = quantity.means(eta)
        else:
            self.means, self.slopes = quantity.evaluate(eta)
        self.separated = self.undetermined = np.zeros(self.means.shape, dtype=bool)
        infinite: Any = np.zeros(eta.shape, dtype=bool)
        if found.divergent.size:
            # An outcome with a finite limit keeps its error, as the other classes do where one is absent.
            moved = self._moved(found.divergent)
            infinite, unit = (np.abs(moved) > 1).any(axis=2), self.unit()
            self.separated = (np.abs(self._along(moved)).max(axis=2) > unit) | (
                (unit < _NEGLIGIBLE) & infinite.any(axis=0)
            )
        if unknown is not None:
            # A predictor does not count where another one's limit leaves it no effect.
            idle = (np.abs(self.slopes) < _NEGLIGIBLE).all(axis=0) & ~infinite & infinite.any(axis=0)
            self.undetermined = np.broadcast_to((unknown & ~idle).any(axis=0), self.means.shape)
            self.means = np.where(self.undetermined, np.nan, self.means)

    def _moved(self, directions: Floats) -> Floats:
        return np.stack([times(predictor, self.frame, directions) for predictor in self.quantity.predictors])

    def _along(self, moved: Floats) -> Floats:
        """The outcomes' derivatives along some directions, from the predictors'."""
        return (self.slopes.transpose(2, 0, 1) @ moved.transpose(1, 0, 2)).transpose(1, 0, 2)

    def unit(self) -> Floats:
        """The change in each outcome for a change of one on the scale of its link."""
        means, link = self.means, self.quantity.link
        return (
            np.ones_like(means) if link == "identity" else means * (1 - means) if link == "logit" else means
        )

    def errors(self) -> Floats:
        """By the delta method, under the fit's own covariance. They allow for any shape, where that can."""
        covariance, root = self.model.covariance(), self.model.root
        if not np.array_equal(covariance.basis, root[: len(covariance.basis)]):
            root = np.pad(covariance.basis, ((0, len(root) - len(covariance.basis)), (0, 0)))
        directions = self._along(self._moved(root))
        errors = covariance.errors(directions.reshape(self.means.size, root.shape[1])).reshape(
            self.means.shape
        )
        return np.where(self.separated | np.isnan(self.means), np.nan, errors)

    def bounds(self, errors: Floats, level: float) -> list[Floats]:
        """The interval that is symmetric on the scale of the link."""
        means, link = self.means, self.quantity.link
        half = errors * statistics.critical_value(level, self.model.covariance().df)
        if link == "identity":
            return [means - half, means + half]
        ratio = np.exp(np.where(self.unit() > 0, half / self.unit(), half * 0))
        if link == "log":
            return [means / ratio, means * ratio]
        return [means / (means + (1 - means) * ratio), means / (means + (1 - means) / ratio)]


@np.errstate(all="ignore")
def _predict(
    members: _Members, type: str, at: Any, level: float | None, se: bool, warns: bool
) -> tuple[Floats, list[str], tuple[str, ...]]:
    """Values by row, statistic and outcome; the statistics' names; and the outcomes'."""
    quantities = {number: model.quantity(type, at) for number, model in members.models.items()}
    # Groups may differ in their largest count, and then all are asked for the most.
    widest = max(quantities.values(), key=lambda quantity: len(quantity.outcomes))
    for number in [k for k, quantity in quantities.items() if quantity.outcomes != widest.outcomes]:
        quantities[number] = members.models[number].quantity(type, range(len(widest.outcomes)))
    names = ["fit", *["lower", "upper"] * (level is not None), *["se"] * se]
    frame, outcomes, k = members.frame, len(widest.outcomes) or 1, len(widest.predictors)
    check_memory(
        frame.n, len(names) * outcomes, "this prediction", "predict fewer rows or outcomes at a time"
    )
    values = np.full((frame.n, len(names), outcomes), np.nan)
    size = max(len(model.maximum.coef) for model in members.models.values()) if len(names) > 1 else k + 4
    undetermined, separated = [NO_ROWS], [NO_ROWS]
    for number, rows, own in members.blocks((outcomes + k) * size):
        block = _Block(members.models[number], quantities[number], own, len(names) > 1)
        found = [block.means]
        if len(names) > 1:
            errors = block.errors()
            found += ([] if level is None else block.bounds(errors, level)) + [errors] * se
        values[rows] = np.stack(found).transpose(2, 0, 1)
        undetermined.append(rows[block.undetermined.any(axis=0)])
        separated.append(rows[(block.separated & ~np.isnan(block.means)).any(axis=0)])
    if warns:
        members.warn_without_fit()
        if len(rows := np.concatenate(undetermined)):
            warn_undetermined(frame, np.sort(rows))
        warn_separated(frame, np.sort(np.concatenate(separated)))
    return values, names, widest.outcomes


def _labelled(values: Floats, index: pd.Index, names: list[str], outcomes: tuple[str, ...]) -> Any:
    if not outcomes and len(names) == 1:
        return labelling.series(values[:, 0], index)
    if outcomes and len(names) > 1:
        return pd.DataFrame(values, index, pd.MultiIndex.from_product([names, outcomes]), copy=False)
    return labelling.matrix(values, index, outcomes or tuple(names))


def _for_polars(values: Floats, names: list[str], outcomes: tuple[str, ...]) -> Any:
    if not outcomes and len(names) == 1:
        return labelling.for_polars(values[:, 0], None)
    if outcomes and len(names) > 1:
        return labelling.for_polars(
            values, tuple(f"{name}_{outcome}" for name in names for outcome in outcomes)
        )
    return labelling.for_polars(values, outcomes or tuple(names))


def _as_classes(codes: Any, model: Fitted) -> pd.Categorical:
    return pd.Categorical.from_codes(codes, list(model.spec.outcomes), model.estimator.outcomes == "ordered")


@lists_keywords
class JointResults(Results):
    """The members that differ where a row has several linear predictors."""

    def predict(  # type: ignore[override]
        self,
        newdata: Any = None,
        type: str = "response",
        interval: Literal["confidence"] | None = None,
        se: bool = False,
        level: float = 0.95,
        unseen: Unseen = "raise",
        *,
        offset: Any = None,
        at: Any = None,
    ) -> pd.Series | pd.DataFrame | pl.Series | pl.DataFrame:
        """The prediction for each row; NaN in a row with a missing value.

        Parameters
        ----------
        newdata : data frame or dict, optional
            The predictors, and a grouped fit's keys. By default, the rows of the fit.
        type : str, default "response"
            For `multinom` and `ordinal`, `"response"` or `"prob"` is each class's probability, `"class"` the
            likeliest class, and `"link"` the linear predictors; `ordinal` also has `"cumulative"`.

            For `zero_inflated` and `hurdle`, `"response"` is the mean, `"count"` the count part's mean and
            `"link"` its logarithm, `"prob0"` the probability of a zero, and `"prob"` that of each count. As
            in R's pscl, `"zero"` is the probability of an extra zero or, for `hurdle`, the mean's ratio to
            the count part's.

            For all, `"terms"` is each term's part of each linear predictor, as for `lm`.
        interval : {"confidence"}, optional
            An interval, which is symmetric in a probability's log odds and in a mean's logarithm.
        se : bool, default False
            Whether to add the standard error, by the delta method.
        level : float, default 0.95
            The intervals' confidence level.
        unseen : {"raise", "nan"}, default "raise"
            What an unknown level or group gives.
        offset : str or array, optional
            The new rows' offset, if the fit's was an array.
        at : sequence of int, optional
            The counts whose probabilities are wanted. By default, from 0 to the largest in the data.

        Returns
        -------
        Series or DataFrame
            A Series, or a column for each class or count. `interval` and `se` give `fit`, `lower`, `upper`
            and `se`, with any classes under each, so that `result["lower"]` is a frame. A Polars frame
            gets Polars', with names such as `lower_a`.

        Examples
        --------
        >>> from linmod import datasets, multinom
        >>> fit = multinom("gear ~ mpg", datasets.load("mtcars"))
        >>> fit.predict({"mpg": [20]}).round(2)
              3     4     5
        0  0.39  0.39  0.23
        """
        model = self.model
        if interval == "prediction":
            raise LinmodError(
                "a prediction interval needs normal errors; interval='confidence' gives one for the mean, "
                "and type='prob' each outcome's probability"
            )
        check_option("interval", interval, (None, "confidence"))
        check_option("unseen", unseen, ("raise", "nan"))
        check_option("se", se, (False, True))
        check_level(level)
        if type == "terms":
            return above("predict_terms")(model, newdata, interval, se, level, unseen)
        if newdata is None and offset is not None:
            raise LinmodError("offset= describes new rows, so it needs newdata")
        members = _Members(
            model, newdata, Target(unseen, offset), "predict" + " without newdata" * (newdata is None)
        )
        check_option("type", type, (*next(iter(members.models.values())).types, "terms"))
        if type == "class" and (interval or se):
            raise LinmodError("a class has no error or interval; type='prob' gives its probability's")
        if at is not None and (type != "prob" or model.spec.outcomes):
            raise LinmodError("at= lists counts, so it goes with type='prob' of zero_inflated or hurdle")
        values, names, outcomes = _predict(
            members,
            "prob" if type == "class" else type,
            at,
            level if interval else None,
            se,
            newdata is not None,
        )
        frame, values = members.frame, values.reshape(len(values), len(names) * values.shape[2])
        index, polars = None, newdata is not None and library_of(newdata) == "polars"
        if newdata is None:
            values, index = label_rows(frame, take(values, frame.rows), frame.rows)
        if type == "class":
            codes = np.where(np.isnan(values[:, 0]), -1, values.argmax(axis=1))
            if polars:
                import polars as pl

                return pl.Series("fit", [*outcomes, None], pl.Enum(outcomes)).gather(codes)
            return pd.Series(_as_classes(codes, model), frame.index if index is None else index)
        if polars:
            return _for_polars(values, names, outcomes)
        return _labelled(values, frame.index if index is None else index, names, outcomes)

    @np.errstate(all="ignore")
    def residuals(  # type: ignore[override]
        self, type: Literal["response", "pearson", "deviance"] | None = None
    ) -> pd.Series | pd.DataFrame:
        """The residual of each row that was used.

        Parameters
        ----------
        type : {"response", "pearson", "deviance"}, optional
            By default `"response"` for classes and `"pearson"` for counts, as in R. Only classes have
            deviance residuals, which have no sign.

        Returns
        -------
        Series or DataFrame
            On the data's index. The response and Pearson residuals of classes have a column for each.

        Examples
        --------
        >>> from linmod import datasets, multinom
        >>> multinom("gear ~ mpg", datasets.load("mtcars")).residuals().shape
        (32, 3)
        """
        model, outcomes = self.model, self.model.spec.outcomes
        chosen = model.estimator.residual_type if type is None else type
        if chosen == "partial":
            return above("partial_residuals")(model)
        check_option("type", chosen, ("response", "pearson", "deviance")[: 3 if outcomes else 2])
        members, outcomes = (
            _Members(model, None, Target(), "residuals"),
            () if chosen == "deviance" else outcomes,
        )
        frame = members.frame
        values = np.full((frame.n, len(outcomes) or 1), np.nan)
        for number, rows, own in members.blocks(8 + len(model.spec.outcomes) ** 2):
            values[rows] = members.models[number].row_residuals(own, chosen).reshape(len(rows), -1)
        return _labelled(*label_rows(frame, take(values, frame.rows), frame.rows), ["fit"], outcomes)


@lists_keywords
class JointFit(JointResults, Fit):
    """One fit of such a kind."""

    model: JointModel

    @property
    def converged(self) -> bool:
        """Whether the iteration reached the likelihood's maximum or, under separation, its limit."""
        return self.model.converged

    @property
    def iterations(self) -> int:
        """The number of Newton steps taken on the whole data."""
        return self.model.maximum.iterations if self.model.parameters.is_known else 0

    @property
    def separated(self) -> list[str]:
        """The coefficients that have no finite estimate."""
        return [self.model.names[j] for j in np.flatnonzero(self.model.parameters.separated)]

    def simulate(  # type: ignore[override]
        self, draws: int = 1, seed: int | np.random.Generator | None = None
    ) -> pd.DataFrame:
        """A new response for each of the fit's own rows, from the distribution that it estimated.

        Parameters
        ----------
        draws : int, default 1
            How many responses to draw for each row.
        seed : int or numpy.random.Generator, optional
            The same number gives the same draws, and asking for more leaves the first ones as they were.

        Returns
        -------
        pandas.DataFrame
            `sim_1`, `sim_2` and so on, on the data's index. Where the response was several columns of counts,
            each has those under it.

        Examples
        --------
        >>> from linmod import datasets, multinom
        >>> multinom("gear ~ mpg", datasets.load("mtcars")).simulate(2, seed=1).columns.tolist()
        ['sim_1', 'sim_2']
        """
        model, draws, entropy = self.model, simulation.check_draws(draws), simulation.entropy(seed)
        frame, outcomes = model.observations.frame("simulate"), model.spec.outcomes
        width = len(frame.responses) or 1
        check_memory(frame.n * 3, draws * width, "a simulation", "ask for fewer draws at a time")
        draw, names = model.sampler(frame), [f"sim_{number + 1}" for number in range(draws)]
        streams = (np.random.SeedSequence(entropy, spawn_key=(number,)) for number in range(draws))
        drawn = np.column_stack([draw(np.random.default_rng(stream)) for stream in streams]).astype(
            np.float64
        )
        values, index = label_rows(frame, drawn, frame.rows)
        if frame.responses or not outcomes:
            return pd.DataFrame(
                values, index, pd.MultiIndex.from_product([names, outcomes]) if outcomes else names
            )
        codes = np.nan_to_num(values, nan=-1).astype(np.int64).T
        return pd.DataFrame(
            {name: _as_classes(own, model) for name, own in zip(names, codes, strict=True)}, index
        )
