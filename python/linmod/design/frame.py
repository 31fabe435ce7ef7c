"""A design together with the rows it is applied to: borrowed columns, ready for the engine."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linmod import _native
from linmod.data.arrays import library_of
from linmod.data.frames import Columns, Pinned, SomeRows, Source, gather
from linmod.data.keys import Key, as_numpy
from linmod.data.text import listing
from linmod.data.values import Array, Column, Floats, as_numbers, take
from linmod.design.groupings import Membership
from linmod.errors import LinmodError, described
from linmod.formula import Name, Node, names_in

if TYPE_CHECKING:
    from linmod.design.spec import Spec
    from linmod.design.variables import Options

_OWN: Any = object()
_BY_ROW = ("y", "weights", "offset", "trials")
_EDITABLE = (np.ndarray, list, pd.api.extensions.ExtensionArray)


@dataclass
class Unscanned:
    """A response and plain columns, of which only the response is known to be finite."""

    columns: list[Array]
    response_digest: int
    tables: list[_native.Table] = field(default_factory=list)
    """Those that were made of them. The first to have been read whole knows the rest of the digest."""

    def digest(self) -> int | None:
        """That of all the columns; None if some value is not finite."""
        for table in self.tables:
            if table.digest is not None:
                return (self.response_digest + table.digest) % 2**64
        scan = _native.scan(len(self.columns[0]), self.columns, (), ())
        return scan.digest if scan.rows is None and scan.infinite is None else None


class ModelFrame:
    """The variables of `spec` on the `n` rows of a source. Every array has all `n` rows."""

    rows: Array | None = None
    """The positions used, zero weights included; None when that is all of them."""
    subset_rows: Array | None = None
    """The positions that `subset` kept; None when there was none."""
    n_missing = 0
    na_action = "omit"
    y: Floats | None = None
    responses: tuple[Array, ...] = ()
    """Where there are several, all of them. The design says which one `y` is."""
    weights: Floats | None = None
    """The user's weights, times `trials` if there are any."""
    offset: Floats | None = None
    trials: Floats | None = None
    """Successes plus failures, where the response was a `cbind` of the two."""
    response_levels: tuple[str, ...] | None = None
    """The failure and the success of a two-level response."""
    keys: dict[str, Key] | None = None
    part_offsets: tuple[Floats | None, ...] = ()
    memberships: tuple[Membership, ...] = ()
    """One for each of the design's grouping factors."""
    unchecked = False
    """Whether these are new rows that may still hold infinite values."""
    unseen = "raise"
    """Of new rows, what was asked for a level that the fit has not seen."""
    new_levels: Mapping[str, Array] | None = None
    """Under a penalised design and `unseen="mean"`: by factor, which rows have a level that is new to it."""
    is_share = False
    """Whether these are only some of the rows that the design was learned from."""
    options: Options
    env: Mapping[str, Any] | None = None
    used_columns: tuple[str, ...] = ()
    borrowed: tuple[list[Array], list[Array], list[int], Array | None, int] | None = None
    """Where the user's buffers are held rather than copies: what was scanned, and its digest."""
    unscanned: Unscanned | None = None
    """If given, the frame is good only for one fit, and then for `finish_scan`."""
    _checked_in_pass: list[Array] | None = None
    """`numerics` itself, where a pass over those can do the work of `verify`."""

    def __init__(self, spec: Spec, source: Source, arrays: dict[str, Sequence[Array]]) -> None:
        self.source, self.n, self.arrays = source, source.n, arrays
        self._arrange(spec)

    def _arrange(self, spec: Spec) -> None:
        self.spec = spec
        self.numerics: list[Array] = []
        self.codes: list[Array] = []
        for label, variable in spec.variables.items():
            (self.numerics if variable.contrast is None else self.codes).extend(self.arrays[label])

    def replace_arrays(self, arrays: dict[str, Sequence[Array]]) -> None:
        """Hold these values of the variables instead."""
        self.arrays = arrays
        self._arrange(self.spec)

    @property
    def index(self) -> pd.Index:
        """The labels of all `n` rows."""
        return self.source.index

    @property
    def arguments(self) -> dict[str, Any]:
        """The keywords that make `build` repeat this frame on `source`."""
        return {**self.options._asdict(), "env": self.env}

    def row_name(self, position: int) -> str:
        """A row as a message names it."""
        return self.source.row_name(position)

    def lacking(self, labels: Iterable[str]) -> Array:
        """Which of all the rows have no value for one of these variables."""
        mask = np.zeros(self.n, dtype=bool)
        for label in labels:
            for array in self.arrays[label]:
                mask |= np.isnan(array) if self.spec.all_variables[label].contrast is None else array < 0
        return mask

    def table(
        self, rows: Any = _OWN, response: Any = _OWN, weights: Any = _OWN, offset: Any = _OWN
    ) -> _native.Table:
        """The engine's view of this frame, with any of these in place of its own."""
        columns = (
            self.numerics,
            self.codes,
            self.rows if rows is _OWN else rows,
            self.y if response is _OWN else response,
            self.weights if weights is _OWN else weights,
            self.offset if offset is _OWN else offset,
        )
        if self.unscanned is None or self._checked_in_pass is not self.numerics:
            return _native.Table(self.spec.layout, self.n, *columns)
        return self._checking_table(self.unscanned, columns)

    def fitting_table(self, rows: Array | None) -> _native.Table:
        """The engine's view of `rows`, which must have positive weights, with all that a fit reads."""
        columns = (self.numerics, self.codes, rows, self.y, self.weights, self.offset, self.trials)
        if self.unscanned is None:
            return _native.Table(self.spec.layout, self.n, *columns)
        return self._checking_table(self.unscanned, columns)

    def _checking_table(self, unscanned: Unscanned, columns: Any) -> _native.Table:
        table = _native.Table(self.spec.layout, self.n, *columns, unscanned=True)  # type: ignore[misc]
        unscanned.tables.append(table)
        return table

    def finish_scan(self) -> bool:
        """Whether an `unscanned` frame's values are all finite. Its fit has usually found that out."""
        unscanned, self.unscanned = self.unscanned, None
        assert unscanned is not None
        if (digest := unscanned.digest()) is None:
            return False
        self.borrowed, self._checked_in_pass = (unscanned.columns, [], [], None, digest), self.numerics
        return True

    @property
    def verifies_in_pass(self) -> bool:
        """Whether this frame can be `watched`."""
        return self._checked_in_pass is self.numerics and self.borrowed is not None

    @contextmanager
    def watched(self) -> Iterator[ModelFrame]:
        """A copy that is verified on leaving, by the checksum that its first pass over the rows took."""
        assert self.borrowed is not None
        frame, columns, digest = self.with_spec(self.spec), self.borrowed[0], self.borrowed[-1]
        unscanned = Unscanned(columns, _native.scan(self.n, columns[:1], (), ()).digest)
        frame.borrowed, frame.unscanned, frame._checked_in_pass = None, unscanned, frame.numerics
        try:
            yield frame
        finally:
            frame.borrowed, frame.unscanned = self.borrowed, None
            if unscanned.digest() != digest:
                self.verify()

    def hold(self, used: tuple[str, ...]) -> None:
        """Note the columns that were read, and copy those of them whose editing `verify` would not notice."""
        self.used_columns = used
        source = self.source
        if source.isolated:
            return
        watched = set() if self.borrowed is None else set(map(_address, self.borrowed[0] + self.borrowed[1]))
        copies = {}
        for name in used:
            raw = source.raw(name)
            buffer = raw.codes if isinstance(raw, pd.Categorical) else raw
            editable = isinstance(raw, _EDITABLE)
            if editable and not (watched and isinstance(buffer, np.ndarray) and _address(buffer) in watched):
                copies[name] = raw.copy()
        if copies:
            self.source = Pinned(source, copies)

    def verify(self) -> None:
        """Refuse to go on if data that is only borrowed has been edited since the frame was built."""
        if self.borrowed is not None:
            numerics, codes, levels, keep, digest = self.borrowed
            try:
                intact = _native.scan(self.n, numerics, codes, levels, keep).digest == digest
            except MemoryError:
                raise
            except ValueError:  # a code is now out of range
                intact = False
            if not intact:
                raise LinmodError(
                    "the data was edited in place after the fit, which borrows large arrays rather than "
                    "copying them; fit again, or fit on a copy of the data"
                )

    def values(self, label: str) -> Array:
        """A variable on the rows used: a factor's codes, or float64 numbers (n x width if it is a matrix)."""
        if label not in self.spec.variables:
            raise LinmodError(
                f"the model has no variable {described(label)}; it has {listing(self.spec.variables)}"
            )
        columns = [array if self.rows is None else array[self.rows] for array in self.arrays[label]]
        if self.spec.variables[label].contrast is not None:
            return columns[0]
        return (columns[0] if len(columns) == 1 else np.column_stack(columns)).astype(np.float64, copy=False)

    def with_spec(self, spec: Spec) -> ModelFrame:
        """The same rows and columns under a design derived from this frame's."""
        frame = object.__new__(ModelFrame)
        frame.__dict__.update(self.__dict__)
        frame._arrange(spec)
        if spec.response_column != self.spec.response_column and self.responses:
            frame.y = self.responses[spec.response_column].astype(np.float64, copy=False)
        return frame

    def on_rows(self, rows: Array) -> ModelFrame:
        """The same columns with only these rows in use. It does not notice an edit of the data."""
        frame = self.with_spec(self.spec)
        frame.rows, frame.borrowed, frame.is_share = rows, None, True
        return frame

    def part(self, k: int) -> ModelFrame:
        """The same rows, response and weights under one of the design's parts, with that part's offset."""
        self._check_whole(self.part_offsets, self.spec.parts)
        frame = self.with_spec(self.spec.parts[k])
        frame.offset, frame.part_offsets, frame.memberships = self.part_offsets[k], (), ()
        return frame

    def grouping_codes(self, k: int) -> Array:
        """Each of all `n` rows' level of a grouping factor, as int32; -1 where it is missing or unseen."""
        self._check_whole(self.memberships, self.spec.groupings)
        return self.memberships[k].codes

    def unseen_rows(self, k: int) -> Array:
        """A mask of the rows whose level of a grouping factor is not missing, but is new to the fit."""
        self._check_whole(self.memberships, self.spec.groupings)
        return self.memberships[k].unseen()

    def check_seen(self, k: int, advice: str = "; unseen='nan' predicts NaN for such rows") -> None:
        """Refuse any such row."""
        if len(rows := np.flatnonzero(self.unseen_rows(k))):
            raise self.spec.groupings[k].unseen_error(
                self.memberships[k], self.source.row_names(rows), advice, len(self.spec.groupings[k])
            )

    def _check_whole(self, held: Sequence[Any], wanted: Sequence[Any]) -> None:
        if len(held) != len(wanted):
            raise LinmodError("these rows were read without the design's parts and grouping factors")

    def values_of(self, rows: Array) -> ModelFrame:
        """A frame of copies of some rows' values, which cannot be built again."""
        arrays: dict[str, Sequence[Array]] = {
            label: [array[rows] for array in held] for label, held in self.arrays.items()
        }
        frame = ModelFrame(self.spec, SomeRows(self.source, rows), arrays)
        frame.na_action, frame.response_levels, frame.is_share = self.na_action, self.response_levels, True
        for name in _BY_ROW:
            setattr(frame, name, take(getattr(self, name), rows))
        frame.responses = tuple(column[rows] for column in self.responses)
        frame.part_offsets = tuple(take(offset, rows) for offset in self.part_offsets)
        frame.memberships = tuple(membership.take(rows) for membership in self.memberships)
        return frame

    def take(self, rows: Array, used: Array | None = None) -> ModelFrame:
        """A frame of copies of some rows, so that nothing done with it costs more than they do.

        `used` are those of them that have no missing value, if that is not all. Both are in increasing order.
        """
        frame = self.values_of(rows)
        if used is not None and len(used) < len(rows):
            frame.rows, frame.n_missing = np.searchsorted(rows, used), len(rows) - len(used)
        weights, offset = take(self.options.weights, rows), take(self.options.offset, rows)
        frame.options = self.options._replace(weights=weights, offset=offset, subset=None, by=None)
        frame.env = {
            name: gather(self.source.aligned(value, name), rows)
            if name in self.used_columns and self.source.raw(name) is None
            else value
            for name, value in (self.env or {}).items()
        }
        frame.hold(self.used_columns)
        return frame

    @classmethod
    def stack(cls, frames: Sequence[ModelFrame]) -> ModelFrame:
        """The rows of several frames of one design, all of them usable, with no source."""

        def joined(arrays: Iterable[Any]) -> Any:
            first, *others = arrays
            return None if first is None else np.concatenate([first, *others])

        def each_joined(rows: Iterable[Sequence[Any]]) -> tuple[Any, ...]:
            return tuple(map(joined, zip(*rows, strict=True)))

        first = frames[0]
        arrays: dict[str, Sequence[Array]] = {
            label: each_joined(frame.arrays[label] for frame in frames) for label in first.arrays
        }
        whole = cls(first.spec, Source(None, sum(frame.n for frame in frames)), arrays)
        for name in _BY_ROW:
            setattr(whole, name, joined(getattr(frame, name) for frame in frames))
        whole.responses = each_joined(frame.responses for frame in frames)
        whole.part_offsets = each_joined(frame.part_offsets for frame in frames)
        codes = each_joined([one.codes for one in frame.memberships] for frame in frames)
        whole.memberships = tuple(Membership(one, ()) for one in codes)
        return whole

    def column(self, name: str) -> Array:
        """A column of the data, whether or not the model uses it. Dates stay dates."""
        if (raw := self.source.raw(name)) is None:
            raise self.source.unknown(name)
        return as_numpy(raw, f"the column {name!r}")

    def align(self, values: Any, what: str) -> Array:
        """A column's name, an array or a Series (matched by index) as an array of all `n` rows."""
        return as_numpy(self.source.aligned(values, what), what)

    def groups(self, values: Any, what: str) -> Key:
        """As `align`, but as codes into the distinct values."""
        return self.source.key(values, what)

    def _needed_columns(self) -> list[str]:
        """Those that were read, less any that only a term since dropped has read."""
        if self.spec.matrix_columns is not None:
            return list(self.used_columns)
        options = self.options
        nodes = [one for one in (options.weights, options.offset, options.subset) if isinstance(one, Node)]
        needed = {*self.spec.parsed.names, *(options.by or ())}.union(*map(names_in, nodes))
        return [name for name in self.used_columns if name in needed]

    def __getstate__(self) -> dict[str, Any]:
        """Only the columns that are used, each once, and only these rows of them."""
        self.verify()
        raw = {name: self.source.raw(name) for name in self._needed_columns()}
        grouped = {
            node.label for nodes in self.spec.parsed.groupings for node in nodes
        }  # they keep their type
        for label, variable in self.spec.all_variables.items():
            node = variable.node
            if (
                isinstance(node, Name)
                and self.spec.learned.kinds.get(node.name) == "number"
                and label not in grouped
            ):
                raw[node.name] = self.arrays[label][0]
        columns = {name: _own_rows(values) for name, values in raw.items() if values is not None}
        index = self.index.remove_unused_levels() if isinstance(self.index, pd.MultiIndex) else self.index
        source = Columns(columns, self.n, index, isolated=True)
        source.reduced, source.labelled, source.numbered = True, self.source.labelled, self.source.numbered
        learned, env = self.spec.learned, self.env or {}
        names = (*learned.constants, *learned.functions, *(name for name in raw if name not in columns))
        env = {name: env[name] for name in names if name in env}
        arrays = {label: self.arrays[label] for label in self.spec.all_variables}
        return {**self.__dict__, "source": source, "arrays": arrays, "env": env, "borrowed": None}

    def __copy__(self) -> ModelFrame:
        return self.with_spec(self.spec)


def _own_rows(values: Any) -> Any:
    """A slice of an Arrow array would be pickled with all the rows that it was cut from."""
    if library_of(values) != "pyarrow":
        return values
    import pyarrow as pa

    if pa.types.is_string_view(values.type):
        values = values.cast(pa.large_string())
    return values.take(np.arange(len(values)))


def _address(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


def read_numbers(column: Column, what: str) -> Floats:
    """A column that must be numeric, as float64."""
    if type(column) is np.ndarray:
        return column.astype(np.float64, copy=False)
    try:
        return as_numbers(column)
    except LinmodError as error:
        raise LinmodError(f"in {what}: {error}") from None
