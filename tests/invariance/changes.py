"""Ways to state a problem differently. Each takes the problem and a generator, and fits it anew."""

from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pytest

from linmod import get_threads, set_threads


class Restated(NamedTuple):
    fit: Any
    new: Any
    response_unit: float = 1.0
    moved: str | None = None
    """The predictor whose origin moved. Only its own slopes keep their meaning."""


def shift(problem, rng, origin):
    column = str(rng.choice(["t", "t", "x"]))
    data, new = (rows.assign(**{column: rows[column] + origin}) for rows in (problem.data, problem.new))
    return Restated(problem.fit(data), new, moved=column)


def _unit(rng):
    return rng.uniform(1, 10) * 10.0 ** rng.choice([-30, -9, -3, 3, 9, 30])


def predictor_units(problem, rng):
    units = {"t": _unit(rng), "x": _unit(rng)}
    data, new = (
        rows.assign(**{name: rows[name] * unit for name, unit in units.items()})
        for rows in (problem.data, problem.new)
    )
    return Restated(problem.fit(data), new)


def response_units(problem, rng):
    unit = _unit(rng)
    return Restated(problem.fit(problem.data.assign(y=problem.data["y"] * unit)), problem.new, unit)


def weight_units(problem, rng):
    return Restated(problem.fit(problem.data.assign(w=problem.data["w"] * _unit(rng))), problem.new)


def row_order(problem, rng):
    return Restated(problem.fit(problem.data.sample(frac=1, random_state=rng)), problem.new)


def zero_weights(problem, rng):
    """The added rows have wild values, would fill empty cells, and bring a level that sorts first."""
    added = problem.new.assign(w=0.0, y=rng.permutation(problem.new["y"]))
    added.loc[::7, "x"], added.loc[::9, "g"] = 1e18, "A"
    half = len(added) // 2
    data = pd.concat([added[:half], problem.data, added[half:]], ignore_index=True)
    return Restated(problem.fit(data), problem.new)


def storage(problem, rng):
    choices = {
        "y": ["float32", "Float64"],
        "x": ["float32", "Float32", ">f8"],
        "t": ["float32", "int8", "uint8", "int16", "int32", "int64", "uint64", "Int64"],
        "w": ["float32", "int8", "int64"],
        "g": ["category", "object", "string"],
    }
    if problem.kind.random:
        choices |= {"u": ["int8", "uint64", "float32", "Int64", "category", "string"], "v": choices["g"]}
    types = {name: str(rng.choice(options)) for name, options in choices.items()}
    return Restated(problem.fit(problem.data.astype(types)), problem.new.astype(types))


def float32_far_from_zero(problem, rng):
    data, new = (
        rows.assign(t=rows["t"] + 1e6).astype(dict.fromkeys("ytxw", "float32"))
        for rows in (problem.data, problem.new)
    )
    return Restated(problem.fit(data), new, moved="t")


def _arrays(frame):
    return {name: column.to_numpy() for name, column in frame.items()}


def library(problem, rng, module, maker):
    make = getattr(pytest.importorskip(module), maker)
    data, new = (
        make({name: values.tolist() for name, values in _arrays(rows).items()})
        for rows in (problem.data, problem.new)
    )
    return Restated(problem.fit(data), new)


def dictionary(problem, rng):
    return Restated(problem.fit(_arrays(problem.data)), _arrays(problem.new))


def partitions(problem, rng):
    """Uneven batches, some of them perhaps empty."""
    arrow, datasets = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.dataset")
    table = arrow.Table.from_pandas(problem.data, preserve_index=False)
    cuts = [0, *np.sort(rng.integers(len(table), size=rng.integers(1, 4))), len(table)]
    parts = [table[start:stop] for start, stop in pairwise(cuts)]
    return Restated(problem.fit(datasets.dataset(parts)), problem.new)


def one_group_of_several(problem, rng):
    """The other groups have other origins, units and responses. Their rows may be mixed among this one's."""
    data, others = problem.data, problem.data[:200]
    groups = [
        others.assign(key=0, t=others["t"] + 1.7e9, y=rng.permutation(others["y"])),
        data.assign(key=1),
        others.assign(key=2, x=others["x"] * 1e12),
    ]
    together = pd.concat(groups, ignore_index=True)
    if rng.random() < 0.5:
        together = together.sample(frac=1, random_state=rng)
    return Restated(problem.fit(together, by="key")[1], problem.new)


def level_labels(problem, rng):
    """Numbers become text and text becomes large numbers, each in another order."""
    labels = {
        "u": {j: f"id {k}" for j, k in enumerate(rng.permutation(12))},
        "v": dict(zip("abcde", rng.permutation(5) + 2**60, strict=True)),
    }
    data, new = (
        rows.assign(**{name: rows[name].map(own) for name, own in labels.items()})
        for rows in (problem.data, problem.new)
    )
    return Restated(problem.fit(data), new)


def threads(problem, rng):
    before = get_threads()
    set_threads(1 if before > 1 else 3)
    try:
        return Restated(problem.fit(), problem.new)
    finally:
        set_threads(before)


CHANGES = {
    "origin 2000": partial(shift, origin=2000),
    "origin 1.7e9": partial(shift, origin=1.7e9),
    "predictor units": predictor_units,
    "response units": response_units,
    "weight units": weight_units,
    "row order": row_order,
    "zero weights": zero_weights,
    "storage": storage,
    "float32 far from zero": float32_far_from_zero,
    "dictionary": dictionary,
    "polars": partial(library, module="polars", maker="DataFrame"),
    "arrow": partial(library, module="pyarrow", maker="table"),
    "partitions": partitions,
    "one group of several": one_group_of_several,
    "level labels": level_labels,
    "threads": threads,
}


def applies(change, kind):
    if change in ("response units", "weight units"):
        return kind.has_dispersion
    if change in ("level labels", "threads"):  # tests/engine has the other kinds' threads
        return bool(kind.random)
    return kind.reads_batches or change != "partitions"
