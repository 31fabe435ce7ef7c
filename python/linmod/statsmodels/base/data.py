"""A model's data, from arrays or from a formula, as a linmod frame with statsmodels' labels."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from linmod import _native
from linmod.data.arrays import library_of, read_named
from linmod.data.errors import AdvisedError
from linmod.data.frames import Columns
from linmod.data.frames.libraries import PandasSource
from linmod.data.masks import unmasked
from linmod.design import ModelFrame, Source, Spec, build, from_arrays, open_source
from linmod.design.frame import read_numbers
from linmod.design.observations import take
from linmod.errors import LinmodError, check_option, warn
from linmod.model import labelling
from linmod.statsmodels.formula import caller
from linmod.statsmodels.formula.coding import DesignInfo, recode, response_levels
from linmod.statsmodels.formula.dropped import warn_of_dropped_rows
from linmod.statsmodels.formula.translation import plain_column, translate, with_response
from linmod.statsmodels.unsupported import Guarded, NotSupportedError, differs, readvised

if TYPE_CHECKING:
    from linmod._native import Floats

PANDAS = (pd.Series, pd.DataFrame)
REMOVED = "remove_data() has dropped them"
_CLASS = "the class"
_WEIGHTS = ("weights", "freq_weights", "var_weights")


class Subset(NamedTuple):
    """The labels of all the data's rows, and the positions of those that `subset=` kept."""

    index: pd.Index
    positions: Any


class FormulaInput(NamedTuple):
    """What `from_formula` hands to a model in place of `endog`."""

    text: str
    data: Any
    scopes: caller.Scopes
    subset: Subset | None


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
    values = unmasked(values)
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


def read_vector(values: Any, name: str, length: int) -> Floats:
    """So many numbers, by position. A matrix is read down its columns."""
    if getattr(getattr(values, "dtype", None), "kind", "") == "c":
        raise NotSupportedError(f"complex numbers in {name}", "score and hessian give the derivatives")
    try:
        found = np.asarray(unmasked(values), dtype=float).ravel("F")
    except (TypeError, ValueError):
        raise LinmodError(f"{name} must be numbers") from None
    if len(found) != length:
        raise LinmodError(f"{name} has {len(found):,} values, but {length:,} are needed")
    return found


def read_matrix(values: Any, name: str, width: int) -> Floats:
    """Rows of so many numbers, by position. A vector is one row, or the one column."""
    try:
        found = np.asarray(unmasked(values), dtype=float)
    except (TypeError, ValueError):
        raise LinmodError(f"{name} must be a matrix of numbers") from None
    found = found.reshape((-1, 1) if width == 1 else (1, -1)) if found.ndim < 2 else found
    if found.shape[1:] != (width,):
        raise LinmodError(f"{name} has {found.shape[1]} columns, but the model has {width}")
    return found


def total_offset(extras: Mapping[str, Floats]) -> Any:
    """The offset plus the logarithm of the exposure; None if there is neither."""
    if "exposure" not in extras:
        return extras.get("offset")
    return np.log(extras["exposure"]) + extras.get("offset", 0.0)


def _options(extras: Mapping[str, Floats], missing: str, keep: Any) -> dict[str, Any]:
    """The design layer's arguments."""
    options: dict[str, Any] = {"na_action": "omit" if missing == "drop" else "fail"}
    if extras:
        options["offset"] = total_offset(extras)
        if weights := [extras[name] for name in _WEIGHTS if name in extras]:
            options["weights"] = product = weights[0] if len(weights) == 1 else weights[0] * weights[1]
            if missing == "drop" and (absent := np.isnan(product)).any():
                options["subset"] = ~absent
    if keep is not None:
        options["subset"] = keep & options.get("subset", True)
    return options


@lru_cache(maxsize=16)
def _constant_first(spec: Spec, position: int, value: float, labelled: bool) -> tuple[Spec, Floats]:
    """The design with its constant column replaced by a leading intercept, and the `basis` for that."""
    labels = [term.label for j, term in enumerate(spec.terms) if j != position]
    moved = spec.keep_terms(labels, intercept=True, recode=False)
    width = len(spec.terms)
    basis = np.eye(width)[:, [position, *range(position), *range(position + 1, width)]]
    basis[position, 0] = 1 / value
    return moved if labelled else moved.with_terms(moved.terms, default_names(width, 0)), basis


def _as_table(values: Any, name: str) -> Any:
    """`endog` or `exog`, with a Polars object turned into pandas' so that results carry its names."""
    if values is None and name == "exog":
        raise NotSupportedError("a model without exog")
    if isinstance(values, str) or not hasattr(values, "__len__"):
        raise LinmodError(
            f"{name} must be an array or a pandas object, not a {type(values).__name__}; "
            "for a formula, use from_formula"
        )
    if library_of(values) != "polars":
        return unmasked(values)
    if hasattr(values, "columns"):
        return pd.DataFrame({column.name: column.to_numpy() for column in values}, copy=False)
    return pd.Series(values.to_numpy(), name=values.name or None)


def _is_boolean(column: Any) -> bool:
    return getattr(getattr(column, "dtype", None), "kind", "") == "b"


def default_names(width: int, constant: int | None) -> list[str]:
    """Those of columns that have none."""
    names = [f"x{j + 1}" for j in range(width - (constant is not None))]
    return names if constant is None else [*names[:constant], "const", *names[constant:]]


class ModelData(Guarded):
    """The rows and labels of a model, as `model.data`."""

    _settable = ("xnames", "ynames")

    const_idx: int | None = None
    """The position of the constant column, if there is one."""
    basis: Floats | None = None
    """`exog @ basis` are the columns of `design`, whose intercept comes first; None if they are `exog`."""
    info: DesignInfo | None = None
    labelled = True
    """Whether results are pandas objects."""

    is_removed = False
    extras: dict[str, Floats]
    """The weights, offset and exposure that were given, on all the rows."""
    formula: str
    column_of: dict[str, str]
    """Those of the `extras` that were given as a column's name."""
    given: tuple[Any, Any]
    """`endog` and `exog`, for a model from arrays."""
    index: pd.Index | None = None
    _subset: Subset | None = None
    _has_classes = False
    classes: pd.Index
    """Those of a categorical response, whose `endog` is then each row's position among them."""
    _keep: Any = None
    _snapshot: pd.DataFrame | None = None
    """`frame` as it was when the formula was read."""
    _lent: Mapping[str, Floats] = MappingProxyType({})
    _columns: pd.Index | None = None
    """The names that `exog` had when it was given; the caller may add to it later."""

    def __init__(
        self, endog: Any, exog: Any, missing: str, binomial: bool, given: dict[str, Any], keep: Any = None
    ) -> None:
        """`keep` is a mask of the rows that the model's other parts can use."""
        if keep is not None:
            self._keep = keep
        if missing != "none" and missing != "drop":
            check_option("missing", missing, ("none", "drop", "raise"))
        try:
            if type(endog) is FormulaInput:
                self._read_formula(endog, missing, binomial, given)
            else:
                self._read_arrays(endog, exog, missing, binomial, given)
        except AdvisedError as error:
            raise readvised(error) from None
        if self._has_classes:
            self._number_classes()

    @cached_property
    def design(self) -> ModelFrame:
        """The rows, under the engine's design."""
        raise LinmodError(f"this needs the data's rows, but {REMOVED}")

    def remove(self) -> None:
        """Forget every row, and keep the names."""
        kept: tuple[str, ...] = ("xnames", "ynames", "width", "const_idx", "basis", "info", "labelled")
        kept += ("formula", "column_of") if self.info else ()
        kept += ("classes",) * self._has_classes
        own = {name: getattr(self, name) for name in kept}
        own |= {"extras": {name: np.empty(0) for name in self.extras}, "is_removed": True, "row_labels": None}
        self.__dict__.clear()
        self.__dict__.update(own)

    def _as_codes(self, values: Any, source: Source) -> Floats:
        """Each row's class, from 0; NaN where it is missing."""
        codes, self.__dict__["classes"] = source.key(values, "endog")
        return np.where(codes < 0, np.nan, codes)

    def _number_classes(self) -> None:
        """Leave out the classes that no row used has, and number the values of a computed response."""
        frame = self.design
        if "classes" not in self.__dict__:
            frame.y = self._as_codes(frame.y, Source(None, frame.n))
        present = np.bincount(self.used(frame.y).astype(np.intp), minlength=len(self.classes)) > 0
        if not present.all():
            frame.y = (present.cumsum() - 1.0)[np.nan_to_num(np.asarray(frame.y)).astype(np.intp)]
            self.__dict__["classes"] = self.classes[present]

    def drop_intercept(self) -> None:
        """Take it out of a formula's columns, whose factors keep their coding."""
        spec, info = self.design.spec, self.model_spec
        spec = spec.keep_terms([term.label for term in spec.terms], intercept=False, recode=False)
        terms = [
            one._replace(columns=slice(one.columns.start - 1, one.columns.stop - 1))
            for one in info.formula_terms
        ]
        info = DesignInfo(spec, tuple(terms[1:]), info.levels)
        self.__dict__.update(design=self.design.with_spec(spec), info=info, const_idx=None)

    def _read_formula(self, asked: FormulaInput, missing: str, binomial: bool, given: dict[str, Any]) -> None:
        if not isinstance(asked.text, str):
            raise NotSupportedError(f"a formula of type {type(asked.text).__name__}", "give it as text")
        own = self.__dict__
        own["column_of"] = {name: value for name, value in given.items() if isinstance(value, str)}
        own["formula"], own["frame"], own["_subset"] = asked.text, asked.data, asked.subset
        translation = translate(asked.text, binomial)
        source = open_source(asked.data, translation.formula.names, snapshot=True)
        if type(source) is PandasSource:
            self._snapshot = source.data
        env: dict[str, Any] = {}
        if translation.calls:
            env = caller.functions(asked.scopes, translation.calls)
            flags = (name for name in translation.operands if _is_boolean(source.raw(name)))
            translation = translate(asked.text, binomial, frozenset(env), frozenset(flags))
        formula = translation.formula
        env |= caller.variables(asked.scopes, formula.names, source)
        if self._has_classes and (column := plain_column(formula.response)) is not None:
            env[_CLASS] = self._as_codes(env.get(column, column), source)
            formula = with_response(formula, _CLASS)
        own["extras"] = {
            name: read_extra(self.in_subset(v), name, source) for name, v in given.items() if v is not None
        }
        options = _options(self.extras, missing, self._keep)
        frame = build(formula, source, env=env or None, binomial=binomial, **options)
        if frame.n_missing:
            warn_of_dropped_rows(frame, translation.names)
        own["design"], own["info"] = recode(frame, translation.names)
        own["const_idx"], own["ynames"] = 0 if formula.intercept else None, translation.response
        if binomial and frame.response_levels:
            self._model_first_level(response_levels(frame))

    def _model_first_level(self, levels: Sequence[str]) -> None:
        """patsy makes a column of each level, which a binomial model reads as successes and failures."""
        assert self.design.y is not None
        self.design.y = 1 - self.design.y
        warn(
            f"as in statsmodels, the model is of the chance that {self.ynames} is {levels[0]}, not "
            f"{levels[1]}; a response of 0 and 1 gives the chance of 1"
        )
        self.ynames = [f"{self.ynames}[{level}]" for level in levels]

    def in_subset(self, values: Any) -> Any:
        """A Series on all the data's rows, cut to those that `subset=` kept; anything else as it is."""
        subset = self._subset
        if subset is None or not isinstance(values, PANDAS) or len(values) != len(subset.index):
            return values
        if values.index.equals(subset.index):
            return values.iloc[subset.positions]
        matched = values.index.is_unique and subset.index.isin(values.index).all()
        return values.loc[subset.index[subset.positions].unique()] if matched else values

    def _read_arrays(
        self, endog: Any, exog: Any, missing: str, binomial: bool, given: dict[str, Any]
    ) -> None:
        own = self.__dict__
        own["given"], own["labelled"], own["extras"] = (endog, exog), False, {}
        if type(endog) is not np.ndarray or type(exog) is not np.ndarray:
            coded = getattr(exog, "design_info", None) if isinstance(exog, np.ndarray) else None
            own["given"] = endog, exog = _as_table(endog, "endog"), _as_table(exog, "exog")
            if coded is not None:  # a matrix from patsy
                own["_columns"] = pd.Index(coded.column_names)
            elif isinstance(exog, pd.DataFrame):
                own["_columns"] = exog.columns
            elif isinstance(exog, pd.Series) and exog.name is not None:
                own["_columns"] = pd.Index([exog.name])
            if isinstance(endog, pd.DataFrame) and endog.shape[1] == 1:
                endog = endog.iloc[:, 0]
            dtype = getattr(endog, "dtype", None)
            if (
                isinstance(dtype, pd.CategoricalDtype)
                and not self._has_classes
                and dtype.categories.dtype.kind in "fiub"
            ):
                endog = endog.astype(float)
            if indexes := [values.index for values in (exog, endog) if isinstance(values, PANDAS)]:
                own["index"], own["labelled"] = indexes[0], True
                if not indexes[0].equals(indexes[-1]):
                    raise LinmodError("endog and exog have different indexes; select the same rows from both")
        if not binomial and getattr(endog, "ndim", 1) == 2 and endog.shape[1] > 1:
            raise NotSupportedError(f"an endog of {endog.shape[1]} columns", "fit one response at a time")
        if self._has_classes:
            endog = (
                np.asarray(endog).reshape(len(endog))
                if np.ndim(endog) == 2
                else getattr(endog, "values", endog)
            )
            endog = self._as_codes(endog, Source(None, len(endog)))
        for name, value in given.items():
            if value is not None:
                self.extras[name] = read_extra(value, name, rows_of(self.index, len(exog)))
        own["design"] = frame = from_arrays(
            exog, endog, binomial=binomial, **_options(self.extras, missing, self._keep)
        )
        if frame.spec.intercept:
            own["const_idx"] = 0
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
                spec, basis = _constant_first(frame.spec, j, float(value), named)
                self.__dict__.update(design=frame.with_spec(spec), basis=basis, const_idx=j)
                return

    def __getstate__(self) -> dict[str, Any]:
        """Nothing of the caller's frame but what `design` keeps, which is the columns that the model used."""
        return {
            name: value
            for name, value in self.__dict__.items()
            if name not in ("frame", "_snapshot", "_subset", "_lent")
        }

    @cached_property
    def frame(self) -> Any:
        """The data of a formula; after pickling, only the columns that the model used."""
        if self.info is None:
            raise AttributeError("frame")
        source = self.design.source
        return pd.DataFrame({name: source.raw(name) for name in source.names()}, source.index)

    def as_read(self, table: Any) -> Callable[[], pd.DataFrame] | None:
        """What gives the caller's frame again as the model read it, if that needs no further copy."""
        if (snapshot := self._snapshot) is not None and table is self.frame:
            return lambda: snapshot
        if self.info is not None or table is not self.given[1] or type(table) is not pd.DataFrame:
            return None
        source, names = self.design.source, self.design.used_columns[: self.width]
        index, columns = self.index, self._columns
        return lambda: pd.DataFrame({name: source.raw(name) for name in names}, index).set_axis(
            columns, axis=1
        )

    @property
    def model_spec(self) -> DesignInfo:
        """The names of a formula's columns and terms."""
        if self.info is None:
            raise LinmodError("only a model from a formula has terms")
        return self.info

    design_info = model_spec

    @cached_property
    def width(self) -> int:
        """The number of columns."""
        return len(self.design.spec.names)

    @cached_property
    def xnames(self) -> list[Any]:
        """The columns' names. Results follow any edit to this list."""
        if self.info is not None:
            return self.info.column_names
        return default_names(self.width, self.const_idx) if self._columns is None else list(self._columns)

    @cached_property
    def k_constant(self) -> int:
        """1 if the columns hold a constant, or add up to one as a full set of indicators does; else 0."""
        if self.const_idx is not None:
            return 1
        frame = self.design
        frame.verify()
        residual = _native.lm(frame.table(frame.rows, np.ones(frame.n), None, None))[1]["residual_norm"]
        return int(residual < 1e-10 * np.sqrt(frame.n))

    def read_params(self, params: Any, more: int = 0) -> Floats:
        """A caller's value for each column's coefficient, and for some `more` parameters."""
        return read_vector(params, "params", self.width + more)

    def predictor(self, params: Floats, exog: Any = None) -> Floats:
        """`exog @ params`. The model's own rows need no matrix."""
        if exog is None:
            self.design.verify()
            inward: Any = params if self.basis is None else np.linalg.solve(self.basis, params)
            return self.design.table().multiply(np.zeros(self.width + 1), inward[:, None].copy())[:, 0]
        return read_matrix(exog, "exog", self.width) @ params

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
        """The columns' names as an Index, which follows any edit of `xnames`."""
        if "xnames" not in self.__dict__:
            if self.info is not None:
                return labelling.coefficient_index(self.info.spec.names)
            if self._columns is not None and self._columns.name is None:
                return self._columns.view()
        names = self.xnames
        is_text = type(names) is list and all(type(name) is str for name in names)
        return labelling.coefficient_index(tuple(names)) if is_text else pd.Index(names)

    @cached_property
    def row_labels(self) -> pd.Index | None:
        """The labels of the rows used; None for arrays."""
        return self.used(self.index if self.info is None else self.design.index)

    @property
    def missing_row_idx(self) -> list[int]:
        """The positions of the rows that were dropped."""
        everything = np.arange(self.design.n)
        return np.setdiff1d(everything, self.used(everything)).tolist()

    @property
    def usable(self) -> Any:
        """A mask of the rows used."""
        mask = np.zeros(self.design.n, dtype=bool)
        mask[slice(None) if self.design.rows is None else self.design.rows] = True
        return mask

    def used(self, values: Any) -> Any:
        """`values` without the rows that were dropped."""
        return take(values, self.design.rows)

    def by_row(self, values: Floats) -> Any:
        """A copy of `values`, as a Series if the input had labels."""
        return values.copy() if self.row_labels is None else labelling.series(values.copy(), self.row_labels)

    def values(self, name: str) -> Floats:
        """A new array of "endog", "exog", some weights or "offset" on the rows used; "exposure" is logged."""
        design = self.design
        if name == "endog":
            design.verify()
            return np.array(self.used(design.y))
        if name == "exog":
            design.verify()
            matrix = design.table().matrix()
            return matrix if self.basis is None else matrix @ np.linalg.inv(self.basis)
        values = self.used(self.extras[name] if name in self.extras else np.ones(design.n))
        return np.log(values) if name == "exposure" else values.copy()

    def lend(self, name: str) -> Floats | Any:
        """`values` for the caller, who gets the same array every time. No fit reads it."""
        if self.is_removed:
            return None
        lent = self.__dict__.setdefault("_lent", {})
        if name not in lent:
            lent[name] = self.values(name)
        return lent[name]

    def edited(self) -> list[str]:
        """Which of those arrays the caller has changed."""
        lent = self._lent.items()
        return [
            name for name, values in lent if not np.array_equal(values, self.values(name), equal_nan=True)
        ]

    def refuse_edits(self) -> None:
        """In statsmodels an edit to such an array changes the next fit, so it must not pass unnoticed."""
        if edited := self.edited():
            raise NotSupportedError(f"fitting after an edit to model.{edited[0]}", "make a new model from it")

    @property
    def endog(self) -> Floats:
        """The response; for successes and failures, the share of successes."""
        return self.lend("endog")

    @property
    def exog(self) -> Floats:
        """The model matrix, which is built only when it is asked for."""
        return self.lend("exog")

    @cached_property
    def orig_endog(self) -> Any:
        """The response as it was given, without the rows that were dropped."""
        if self.info is None:
            return self._given_rows(self.given[0])
        endog, trials = self.values("endog"), self.used(self.design.trials)
        if not isinstance(self.ynames, list):
            return pd.DataFrame({self.ynames: endog}, self.row_labels)
        counts = np.column_stack([endog, 1 - endog]) * (1 if trials is None else trials[:, None])
        return pd.DataFrame(counts, self.row_labels, self.ynames)

    @cached_property
    def orig_exog(self) -> Any:
        """The model matrix as it was given, without the rows that were dropped."""
        if self.info is None:
            return self._given_rows(self.given[1])
        return pd.DataFrame(self.values("exog"), self.row_labels, self.column_index())

    def _given_rows(self, values: Any) -> Any:
        if self.design.rows is None:
            return values
        return self.used(values.iloc if isinstance(values, PANDAS) else np.asarray(values))


class ClassData(ModelData):
    """Those of a model whose response is one of several classes."""

    _has_classes = True

    def values(self, name: str) -> Any:
        """With `endog` as whole numbers, which scripts use as positions."""
        values = super().values(name)
        return values.astype(np.int64) if name == "endog" else values
