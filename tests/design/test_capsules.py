"""Data that offers only the Arrow PyCapsule interface."""

import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from linmod import LinmodError, lm, lm_fit

pa = pytest.importorskip("pyarrow")
RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {"y": RNG.normal(size=40), "x": RNG.normal(size=40), "g": list("abcd") * 10, "w": RNG.uniform(1, 2, 40)}
).assign(firm=np.arange(40) // 4)


class Stream:
    """Rows that can be read once."""

    def __init__(self, frame):
        self.tables = [pa.Table.from_pandas(frame, preserve_index=False)]

    def __arrow_c_stream__(self, requested_schema=None):
        return self.tables.pop().__arrow_c_stream__(requested_schema)


class OneArray:
    def __init__(self, frame):
        batch = pa.RecordBatch.from_pandas(frame, preserve_index=False)
        self.array = batch.column(0) if batch.num_columns == 1 else batch

    def __arrow_c_array__(self, requested_schema=None):
        return self.array.__arrow_c_array__(requested_schema)


def relation(frame):
    return pytest.importorskip("duckdb").connect().from_arrow(pa.Table.from_pandas(frame))


def reader(frame):
    return pa.Table.from_pandas(frame).to_reader(7)


@pytest.mark.parametrize("wrap", [Stream, OneArray, relation, reader])
def test_it_serves_wherever_a_frame_or_an_array_does(wrap):
    expected = lm("y ~ x + g", DATA, weights="w", offset="x")
    fit = lm("y ~ x + g", wrap(DATA), weights="w", offset="x")
    request = {"interval": "prediction"}
    assert_allclose(fit.predict(wrap(DATA), **request), expected.predict(DATA, **request))
    assert_allclose(fit.update(". ~ . + w").coef, expected.update(". ~ . + w").coef)
    fit = lm("y ~ x + g", DATA, weights=wrap(DATA[["w"]]), offset=wrap(DATA[["x"]]))
    assert_allclose(fit.vcov(cluster=wrap(DATA[["firm"]])), expected.vcov(cluster="firm"))
    assert_allclose(fit.predict(DATA, offset=wrap(DATA[["x"]])), expected.fitted)
    grouped = lm("y ~ x", wrap(DATA), by="g")
    assert_allclose(grouped.predict(wrap(DATA)), lm("y ~ x * g", DATA).fitted)
    assert_allclose(lm("y ~ x", {"y": DATA.y, "x": wrap(DATA[["x"]])}).coef, lm("y ~ x", DATA).coef)
    matrix = lm_fit(wrap(DATA[["x", "w"]]), wrap(DATA[["y"]]))
    assert_allclose(matrix.predict(wrap(DATA[["w", "x"]])), lm("y ~ 0 + x + w", DATA).fitted)


def test_refusals_name_the_cause(monkeypatch):
    with pytest.raises(LinmodError, match="weights must be one column, not 2"):
        lm("y ~ x", DATA, weights=Stream(DATA[["x", "w"]]))
    with pytest.raises(LinmodError, match=r"the data \(a OneArray\) cannot be read"):
        lm("y ~ 1", OneArray(DATA[["y"]]))
    stream = Stream(DATA)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(ImportError, match="needs pyarrow"):
        lm("y ~ x", stream)
