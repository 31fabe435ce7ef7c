"""The records of many groups at once, with the text that writing them one by one would give.

Nearly every group's record is like the others but for its numbers. One group's own record is the pattern, and
the rest are columns of numbers under its fields' names. Any group that differs is left to its own model.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from linmod import _native
from linmod.grouped.model import GroupedModel
from linmod.grouped.vectorised import Vectorised, VectorisedModel
from linmod.model.protocol import Model
from linmod.saving import values

# Fewer groups are as quick one by one.
FEW = 8
_Fields = dict[str, Any]


def _columns(model: VectorisedModel) -> tuple[_Fields, Any]:
    """An array with a row for each group, under the name of each field that varies; and the usable groups."""
    found, rows = model.estimates, model.rows("save")
    plain = np.ones(len(found), dtype=bool)
    plain[[*model.reasons, *found.failed, *found.null_spaces, *found.divergent]] = False
    triangles = model.estimator.triangles(rows, np.arange(len(found)))
    i, j = np.triu_indices(len(model.names))
    own, usable = model.estimator.write_all(model, triangles)
    columns = {
        "nobs": found.nobs,
        "n_missing": rows.every.sizes() - rows.used.sizes(),
        **{name: getattr(found, name) for name in ("coef", "centre", "centred_coef")},
        "unit_se": model.stack.unit_se,
        "r": triangles["centred_r"][:, i, j],
        "r_inverse": triangles["centred_root"][:, i, j],
        **own,
    }
    for column in columns.values():
        plain &= np.isfinite(column).reshape(len(plain), -1).all(axis=1)
    return columns, np.flatnonzero(plain & usable)


def _marked(record: _Fields, names: Any) -> _Fields:
    """`record` with "@name" for each of these fields, at any depth."""
    return {
        name: f"@{name}" if name in names else _marked(value, names) if type(value) is dict else value
        for name, value in record.items()
    }


def _texts(column: Any) -> list[str]:
    if column.dtype.kind != "f":
        return [str(value).lower() for value in column.tolist()]
    return _native.json_rows(np.ascontiguousarray(column).reshape(len(column), -1))


def write(model: VectorisedModel, record: Callable[[int], _Fields]) -> values.Text:
    """The list of each group's `record`."""
    columns, plain = _columns(model)
    texts = [""] * len(model.grouping)
    if len(plain):
        pieces = re.split(r'"@(\w+)"', values.text(_marked(record(int(plain[0])), columns)))
        names = pieces[1::2]
        pieces[1::2] = ["[%s]" if columns[name].ndim > 1 else "%s" for name in names]
        pattern, filling = (
            "".join(pieces),
            zip(*(_texts(columns[name][plain]) for name in names), strict=True),
        )
        for group, own in zip(plain.tolist(), filling, strict=True):
            texts[group] = pattern % own
    return values.Text(
        f"[{','.join(text or values.text(record(group)) for group, text in enumerate(texts))}]"
    )


class Records(Sequence[Any]):
    """The groups' records as text. Each is parsed only when it is wanted."""

    def __init__(self, text: bytes, ends: list[int], alike: list[int], numbers: Any) -> None:
        self._text, self._ends = text, ends
        self.alike = alike
        """The groups of the largest set whose records differ only in their floats and counts."""
        self.numbers = numbers.reshape(len(alike), -1)
        """A row of those for each of them, in the order of the text."""

    @classmethod
    def of(cls, text: bytes) -> Records | None:
        """Those of a list as `write` gives it, unless they are few."""
        found = _native.json_alike(text)
        return cls(text, *found) if found and len(found[1]) >= FEW else None

    def __len__(self) -> int:
        return len(self._ends)

    def __getitem__(self, group: Any) -> Any:
        return json.loads(self._text[self._ends[group - 1] + 1 if group else 1 : self._ends[group]])


class _Unlike(Exception):
    """The record has numbers that are not columns."""


def _fields(record: Any, numbers: Any, found: _Fields, name: str = "") -> Any:
    """Put the columns of `numbers` in `found` under the names that `record` gives them; return any others."""
    if type(record) is dict:
        for field, value in record.items():
            numbers = _fields(value, numbers, found, field)
        return numbers
    if type(record) is bool:
        found[name] = np.full(len(numbers), record)
    if type(record) not in (list, float, int):
        return numbers
    entries = record if type(record) is list else [record]
    own, others = numbers[:, : len(entries)], numbers[:, len(entries) :]
    if own[0].tolist() != entries or (type(record) is list and set(map(type, record)) - {float}):
        raise _Unlike
    found[name] = own if type(record) is list else own[:, 0].astype(type(record))
    return others


def _is_plain(record: _Fields) -> bool:
    """Whether a group has no fault, and its summary has no list of rows."""
    estimates = record["estimates"]
    if record["reason"] is not None or record["covariance"] is not None or type(estimates) is not dict:
        return False
    return type(shown := estimates.get("residuals")) is not dict or shown["rows"] is None


def read(
    estimator: Vectorised, records: Records, member: Callable[[_Fields], Model]
) -> tuple[list[int], _Fields]:
    """The groups whose records are as sound as the first of them, and their numbers; perhaps none."""
    plain, columns = records.alike, _Fields()
    try:
        if not _is_plain(record := records[plain[0]]) or _fields(record, records.numbers, columns).size:
            return [], {}
    except _Unlike:
        return [], {}
    first = member(record)
    has_totals = all(name in columns or math.isnan(total) for name, total in estimator.totals(first).items())
    is_flat = all(columns[name].ndim == 1 for name in estimator.totals(first) if name in columns)
    sound = has_totals and is_flat and first.converged and columns["nobs"].min() >= max(first.rank, 1)
    return (plain, columns) if sound else ([], {})


def fill(model: GroupedModel, plain: list[int], columns: _Fields) -> None:
    """Give these groups their own numbers, where they have those of the first of them."""
    for name in ("nobs", "coef", "centre", "centred_coef"):
        getattr(model.estimates, name)[plain] = columns[name]
    if not isinstance(model, VectorisedModel):  # some other group has a covariance of its own
        return
    for name, array in {"unit_se": model.stack.unit_se, **model.stack.totals}.items():
        if name in columns:
            array[plain] = columns[name]
