"""The engine's numbering of integers and text, against Python's own sorting."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import linmod
from linmod import _native
from linmod.data.arrays import read_array
from linmod.data.keys import read_key

N = 140_000
WORDS = ["", "a", "a\0", "a\0b", "é", "z", "\U0001f600", "\uffff", "x" * 12, "x" * 13, "x" * 15, "x" * 16]
WORDS += ["x" * 15 + "\0", "x" * 40 + "b", "x" * 40 + "a", "x" * 8 + "y", None]
WORDS += [f"{prefix}{k}" for k in range(700) for prefix in ("L", "a long common prefix ")]
TEXTS = np.array(WORDS, dtype=object)[np.random.default_rng(0).integers(len(WORDS), size=N)]
TEXTS[0] = "z"


@pytest.fixture(params=[1, 3])
def threads(request):
    linmod.set_threads(request.param)
    yield
    linmod.set_threads(None)


@pytest.mark.parametrize(
    "values",
    [
        np.arange(N) % 1000 - 7,
        (np.arange(N) * 7919 % 50_001 * 3).astype(np.int32)[::-1],
        np.random.default_rng(0).integers(-(2**63), 2**63 - 1, 30_000).repeat(5),
        np.array([2**63 - 1, -(2**63), 2**53, 2**53 + 1]),
        np.array([127, -128, 0] * 50, np.int8),
        np.array([], np.int64),
    ],
)
def test_integers_are_numbered_in_order(values, threads):
    key, (levels, codes) = read_key(values, "key"), np.unique(values, return_inverse=True)
    assert np.array_equal(key.codes, codes) and np.array_equal(key.levels, levels)
    assert key.levels.dtype == values.dtype


def chunks(kind):
    whole = pa.array(["before", None, *TEXTS], kind)
    return pa.chunked_array([whole[2:5], whole[5:5], whole[5:70_003], whole[70_003:]])


@pytest.mark.parametrize(
    "make",
    [
        lambda: TEXTS,
        lambda: pa.array(TEXTS),
        lambda: chunks(pa.string()),
        lambda: chunks(pa.large_string()),
        lambda: chunks(pa.string_view()),
        lambda: pd.array(TEXTS, "string[pyarrow]"),
        lambda: pl.concat([pl.Series(["before", *TEXTS[:99]]), pl.Series(list(TEXTS[99:]))])[1:],
    ],
)
def test_text_is_numbered_by_code_point(make, threads):
    values, levels = make(), sorted(set(TEXTS) - {None})
    places = {level: code for code, level in enumerate(levels)}
    for found in (read_array(values), read_key(values, "key")):
        assert list(found.levels) == levels
        assert found.codes.tolist() == [places.get(text, -1) for text in TEXTS]


def test_text_that_is_all_missing_has_no_level():
    for values in (pa.array([None] * 300, pa.string()), pl.Series([None] * 300, dtype=pl.String)):
        found = read_array(values)
        assert found.levels == () and (found.codes == -1).all()


@pytest.mark.parametrize("shape", ["normal", "skewed", "tied", "constant", "huge", "one"])
def test_order_statistics_are_those_of_a_sort(shape, threads):
    z = np.random.default_rng(1).normal(size=N)
    shapes = {
        "skewed": np.exp(9 * z),
        "tied": z.round() + 1e9,
        "constant": 0 * z,
        "huge": z * 3e307,
        "one": z[:1],
    }
    values = shapes.get(shape, z)
    places = np.linspace(0, len(values) - 1, 23).astype(int)[::-1]
    assert _native.order_statistics(values, places.tolist()) == np.sort(values)[places].tolist()


@pytest.mark.parametrize("n", [0, 1, 8, 128, 2500])
def test_inversions_are_counted(n):
    ranks = np.random.default_rng(n).integers(2 * n + 1, size=n)
    assert _native.inversions(ranks, 2 * n) == np.triu(ranks[:, None] > ranks).sum()
