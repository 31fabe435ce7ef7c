"""A model's data, from arrays or from a formula, as a linmod frame with statsmodels' labels."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from linmod import _native
from linmod.design import ModelFrame, Source, Spec, build, from_arrays, open_source
from linmod.design.arrays import library_of, read_named
from linmod.design.data import Columns
from linmod.design.frame import read_numbers
from linmod.design.values import LOGICAL
from linmod.errors import LinmodError, check_option
from linmod.models import labelling
from linmod.models.observations import take
from linmod.statsmodels.formula import caller
from linmod.statsmodels.formula.coding import DesignInfo, recode
from linmod.statsmodels.formula.dropped import warn_of_dropped_rows
from linmod.statsmodels.formula.translation import translate
from linmod.statsmodels.unsupported import NotSupportedError, Partial, differs, reworded

if TYPE_CHECKING:
    from linmod._native import Floats

PANDAS = (pd.Series, pd.DataFrame)
_WEIGHTS = ("weights", "freq_weights", "var_weights")


class FormulaInput(NamedTuple):
    """What `from_formula` hands to a model in place of `endog`."""

    text: str
    data: Any
    scopes: caller.Scopes


def rows_of(index: pd.Index | None, n: int) -> Source:
    """Rows with or without labels, to match other arguments against."""
    return Source(None, n) if index is None else Columns({}, n, index)


def warn_if_reordered(values: Any, name: str, source: Source) -> None:
    """Say so if matching a Series by its labels pairs its values with other rows than their positions do."""
    if isinstance(values, PANDAS) and len(values) == source.n and not values.index.equals(source.index):
        differs(
            f"{name} has the data's labels in another order and is matched by them",
            "it is matched by position; pass .to_numpy() if that is meant",
        )


def read_extra(values: Any, name: str, source: Source) -> Floats:
    """Weights, an offset or an exposure for each row of `source`. A Series is matched by its labels."""
    if isinstance(values, str) and type(source) is Source:
        raise LinmodError(f"{name}={values!r} names a column, which needs a model from a formula")
    if not isinstance(values, str) and np.ndim(values) == 0:
        values = np.full(source.n, values)
    elif type(source) is Source and isinstance(values, PANDAS):
        values = values.to_numpy()
    numbers = read_numbers(read_named(source.aligned(values, name), name), name).copy()
    warn_if_reordered(values, name, source)
    if name != "offset" and (wrong := numbers <= 0 if name == "exposure" else numbers < 0).any():
        row = int(wrong.argmax())
        rule = "be positive" if name == "exposure" else "not be negative"
        raise LinmodError(f"{name} must {rule}, but is {numbers[row]:g} in {source.row_name(row)}")
    return numbers


def total_offset(extras: Mapping[str, Floats]) -> Any:
    """The offset plus the logarithm of the exposure; None if there is neither."""
    if "exposure" not in extras:
        return extras.get("offset")
    return np.log(extras["exposure"]) + extras.get("offset", 0.0)


def _options(extras: Mapping[str, Floats], missing: str) -> dict[str, Any]:
    """The design layer's arguments."""
    options: dict[str, Any] = {"na_action": "omit" if missing == "drop" else "fail"}
    if extras:
        options["offset"] = total_offset(extras)
        if weights := [extras[name] for name in _WEIGHTS if name in extras]:
            options["weights"] = product = weights[0] if len(weights) == 1 else weights[0] * weights[1]
            if missing == "drop" and (absent := np.isnan(product)).any():
                options["subset"] = ~absent
    return options


@lru_cache(maxsize=16)
def _constant_first(spec: Spec, position: int, value: float, labelled: bool) -> tuple[Spec, Floats]:
    """The design with its constant column replaced by a leading intercept, and the `basis` for that."""
    labels = [term.label for j, term in enumerate(spec.terms) if j != position]
    moved = spec.keep_terms(labels, intercept=True, recode=False)
    width = len(spec.terms)
    basis = np.eye(width)[:, [position, *range(position), *range(position + 1, width)]]
    basis[position, 0] = 1 / value
    return moved if labelled else moved.with_terms(moved.terms, _default_names(width, 0)), basis


def _as_table(values: Any, name: str) -> Any:
    """`endog` or `exog`, with a Polars object turned into pandas' so that results carry its names."""
    if isinstance(values, str) or not hasattr(values, "__len__"):
        raise LinmodError(
            f"{name} must be an array or a pandas object, not a {type(values).__name__}; "
            "for a formula, use from_formula"
        )
    if library_of(values) != "polars":
        return values
    if hasattr(values, "columns"):
        return pd.DataFrame({column.name: column.to_numpy() for column in values}, copy=False)
    return pd.Series(values.to_numpy(), name=values.name or None)


def _is_boolean(column: Any) -> bool:
    return getattr(getattr(column, "dtype", None), "kind", "") == "b"


def _default_names(width: int, constant: int | None) -> list[str]:
    names = [f"x{j + 1}" for j in range(width - (constant is not None))]
    return names if constant is None else [*names[:constant], "const", *names[constant:]]


class ModelData(Partial):
    """The rows and labels of a model, as `model.data`."""

    const_idx: int | None = None
    """The position of the constant column, if there is one."""
    basis: Floats | None = None
    """`exog @ basis` are the columns of `design`, whose intercept comes first; None if they are `exog`."""
    info: DesignInfo | None = None
    labelled = True
    """Whether results are pandas objects."""

    design: ModelFrame
    extras: dict[str, Floats]
    """The weights, offset and exposure that were given, on all the rows."""

    def __init__(self, endog: Any, exog: Any, missing: str, binomial: bool, given: dict[str, Any]) -> None:
        if missing != "none" and missing != "drop":
            check_option("missing", missing, ("none", "drop", "raise"))
        try:
            if type(endog) is FormulaInput:
                self._read_formula(endog, missing, binomial, given)
            else:
                self._read_arrays(endog, exog, missing, binomial, given)
        except LinmodError as error:
            if type(error) is LinmodError:
                error.args = (reworded(str(error)),)
            raise

    def _read_formula(self, asked: FormulaInput, missing: str, binomial: bool, given: dict[str, Any]) -> None:
        if not isinstance(asked.text, str):
            raise NotSupportedError(f"a formula of type {type(asked.text).__name__}", "give it as text")
        self.formula, self.frame = asked.text, asked.data
        self.column_of = {name: value for name, value in given.items() if isinstance(value, str)}
        translation = translate(asked.text, binomial)
        source = open_source(asked.data, translation.formula.names, snapshot=True)
        env: dict[str, Any] = {}
        if translation.calls:
            env = caller.functions(asked.scopes, translation.calls)
            flags = (name for name in translation.operands if _is_boolean(source.raw(name)))
            translation = translate(asked.text, binomial, frozenset(env), frozenset(flags))
        formula = translation.formula
        env |= caller.variables(asked.scopes, formula.names, source)
        self.extras = {name: read_extra(v, name, source) for name, v in given.items() if v is not None}
        options = _options(self.extras, missing)
        frame = build(formula, source, env=env or None, binomial=binomial, **options)
        if frame.n_missing:
            warn_of_dropped_rows(frame, translation.names)
        self.design, self.info = recode(frame, translation.names)
        self.const_idx = 0 if formula.intercept else None
        self.ynames = translation.response
        if binomial and frame.response_levels:
            failure, success = (False, True) if frame.response_levels == LOGICAL else frame.response_levels
            differs(
                f"the model is of the chance that {self.ynames} is {success}",
                f"it is of {failure}; 0 and 1 mean the same in both",
            )

    def _read_arrays(
        self, endog: Any, exog: Any, missing: str, binomial: bool, given: dict[str, Any]
    ) -> None:
        self.given, self.index, self.labelled = (endog, exog), None, False
        if type(endog) is not np.ndarray or type(exog) is not np.ndarray:
            self.given = endog, exog = _as_table(endog, "endog"), _as_table(exog, "exog")
            if isinstance(endog, pd.DataFrame) and endog.shape[1] == 1:
                endog = endog.iloc[:, 0]
            dtype = getattr(endog, "dtype", None)
            if isinstance(dtype, pd.CategoricalDtype) and dtype.categories.dtype.kind in "fiub":
                endog = endog.astype(float)
            if indexes := [values.index for values in (exog, endog) if isinstance(values, PANDAS)]:
                self.index, self.labelled = indexes[0], True
                if not indexes[0].equals(indexes[-1]):
                    raise LinmodError("endog and exog have different indexes; select the same rows from both")
        self.extras = {}
        for name, value in given.items():
            if value is not None:
                self.extras[name] = read_extra(value, name, rows_of(self.index, len(exog)))
        self.design = frame = from_arrays(exog, endog, binomial=binomial, **_options(self.extras, missing))
        if frame.spec.intercept:
            self.const_idx = 0
        else:
            self._move_constant(isinstance(exog, PANDAS))

    def _move_constant(self, named: bool) -> None:
        """The engine centres the columns on an intercept in front, so a constant elsewhere goes there."""
        frame = self.design
        first, last = (0, -1) if frame.rows is None else frame.rows[[0, -1]]
        for j, column in enumerate(frame.numerics):
            if not (value := column.item(first)) or value != column.item(last):
                continue
            values = take(column, frame.rows)
            if _native.is_all_ones(values) if value == 1 else (values == value).all():
                spec, self.basis = _constant_first(frame.spec, j, float(value), named)
                self.design, self.const_idx = frame.with_spec(spec), j
                return

    @property
    def model_spec(self) -> DesignInfo:
        """The names of a formula's columns and terms."""
        if self.info is None:
            raise LinmodError("only a model from a formula has terms")
        return self.info

    design_info = model_spec

    @property
    def width(self) -> int:
        """The number of columns."""
        return len(self.design.spec.names)

    @cached_property
    def xnames(self) -> list[Any]:
        """The columns' names. Results follow any edit to this list."""
        if self.info is not None:
            return self.info.column_names
        exog = self.given[1]
        if isinstance(exog, pd.DataFrame):
            return list(exog.columns)
        if isinstance(exog, pd.Series) and exog.name is not None:
            return [exog.name]
        return _default_names(self.width, self.const_idx)

    @property
    def param_names(self) -> list[Any]:
        """The same as `xnames`."""
        return self.xnames

    @cached_property
    def ynames(self) -> Any:
        """The response's name, or the names of the successes and failures."""
        endog = self.given[0]
        if isinstance(endog, pd.DataFrame):
            return list(endog.columns) if endog.shape[1] > 1 else endog.columns[0]
        if self.design.trials is not None:
            return ["y1", "y2"]
        return "y" if getattr(endog, "name", None) is None else endog.name

    def column_index(self) -> pd.Index:
        """The columns' names as an Index, made afresh only if `xnames` could have been edited."""
        if "xnames" not in self.__dict__:
            if self.info is not None:
                return labelling.coefficient_index(self.info.spec)
            if isinstance(self.given[1], pd.DataFrame) and self.given[1].columns.name is None:
                return self.given[1].columns.view()
        return pd.Index(self.xnames)

    @cached_property
    def row_labels(self) -> pd.Index | None:
        """The labels of the rows used; None for arrays."""
        return self.used(self.index if self.info is None else self.design.index)

    @property
    def missing_row_idx(self) -> list[int]:
        """The positions of the rows that were dropped."""
        everything = np.arange(self.design.n)
        return np.setdiff1d(everything, self.used(everything)).tolist()

    def used(self, values: Any) -> Any:
        """`values` without the rows that were dropped."""
        return take(values, self.design.rows)

    def by_row(self, values: Floats) -> Any:
        """A copy of `values`, as a Series if the input had labels."""
        return values.copy() if self.row_labels is None else labelling.series(values.copy(), self.row_labels)

    @cached_property
    def endog(self) -> Floats:
        """The response; for successes and failures, the share of successes."""
        self.design.verify()
        return np.array(self.used(self.design.y))

    @cached_property
    def exog(self) -> Floats:
        """The model matrix, which is built only when it is asked for."""
        self.design.verify()
        matrix = self.design.table().matrix()
        return matrix if self.basis is None else matrix @ np.linalg.inv(self.basis)

    @cached_property
    def orig_endog(self) -> Any:
        """The response as it was given, without the rows that were dropped."""
        if self.info is None:
            return self._given_rows(self.given[0])
        if (trials := self.used(self.design.trials)) is None:
            return pd.DataFrame({self.ynames: self.endog}, self.row_labels)
        counts = np.column_stack([self.endog, 1 - self.endog]) * trials[:, None]
        return pd.DataFrame(counts, self.row_labels, self.ynames)

    @cached_property
    def orig_exog(self) -> Any:
        """The model matrix as it was given, without the rows that were dropped."""
        if self.info is None:
            return self._given_rows(self.given[1])
        return pd.DataFrame(self.exog, self.row_labels, self.column_index())

    def _given_rows(self, values: Any) -> Any:
        if self.design.rows is None:
            return values
        return self.used(values.iloc if isinstance(values, PANDAS) else np.asarray(values))
