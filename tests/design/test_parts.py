"""A design's parts and grouping factors, under one mask of missing rows."""

import json
import operator
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from linmod import LinmodError
from linmod.design import Spec, build, rebuild
from linmod.design.lazy import observe
from linmod.design.observations import InMemory
from linmod.formula import parse, update

DATA = pd.DataFrame(
    {
        "y": np.arange(9.0),
        "x": [3, 1, 4, 1, 5, 9, 2, 6, 5],
        "z": [1, 2, np.nan, 4, 5, 6, 7, 8, 9],
        "a": [10, 2, 7, 2, 10, 2, 10, 5, 2],
        "b": ["q", "p", "p", "q", "p", None, "q", "p", "p"],
        "w": [1, 1, 1, 1, 1, 1, 1, 0, 1],
    }
)
FORMULA = parse("y ~ x").with_parts(["~ z + b + offset(2 * x)", "~ 1"], ["a:b", "a"])
LEVELS = [("2:p", "2:q", "10:p", "10:q"), ("2", "10")]
CODES = [3, 0, -1, 1, 2, -1, 3, -1, 0]
USED = [0, 1, 3, 4, 6, 7, 8]


def fitted():
    return build(FORMULA, DATA, weights="w")


def levels(spec):
    return [grouping.levels for grouping in spec.groupings]


def test_parts_and_groupings_share_the_rows():
    frame = fitted()
    assert frame.rows.tolist() == USED
    assert frame.spec.names == ("(Intercept)", "x")
    assert [grouping.label for grouping in frame.spec.groupings] == ["a:b", "a"]
    assert levels(frame.spec) == LEVELS
    assert frame.spec.groupings[0].index.tolist() == [(2, "p"), (2, "q"), (10, "p"), (10, "q")]
    assert frame.grouping_codes(0).tolist() == CODES
    assert frame.grouping_codes(0).dtype == np.int32
    assert np.flatnonzero(frame.unseen_rows(0)).tolist() == [2, 7]
    used, part = DATA.iloc[USED], frame.part(0)
    assert_array_equal(part.table().matrix(), np.column_stack([np.ones(7), used.z, used.b == "q"]))
    assert_array_equal(part.values("z"), used.z)
    assert_array_equal(part.offset, 2 * DATA.x)
    assert frame.offset is frame.part(1).offset is None


def test_unusable_grouping_variables_are_named():
    with pytest.raises(LinmodError, match="b is missing in row 5"):
        build(parse("y ~ x").with_parts([], ["b"]), DATA, na_action="fail")
    with pytest.raises(LinmodError, match=r"log\(a - 3\) is undefined in row 1"):
        build(parse("y ~ x").with_parts([], ["log(a - 3)"]), DATA)
    with pytest.raises(LinmodError, match="no column 'c'"):
        build(parse("y ~ x").with_parts([], ["c"]), DATA)


def test_they_survive_every_derived_design():
    frame = fitted()
    frames = [
        frame.with_spec(frame.spec.keep_terms([])),
        frame.with_spec(frame.spec.with_contrasts("sum")),
        rebuild(frame, update(FORMULA, ". ~ . - x")),
        rebuild(pickle.loads(pickle.dumps(frame)), "y ~ z"),
        pickle.loads(pickle.dumps(frame)),
        frame.spec.encode(DATA),
        Spec.from_dict(json.loads(json.dumps(frame.spec.to_dict()))).encode(DATA),
    ]
    for other in frames:
        assert levels(other.spec) == LEVELS
        assert len(other.spec.parsed.parts) == len(other.spec.parsed.groupings) == 2
        assert other.grouping_codes(0).tolist() == CODES
        assert_array_equal(other.part(0).table(np.array(USED)).matrix()[:, 1], DATA.z[USED])


def test_new_levels_are_marked_and_the_columns_are_optional():
    spec = fitted().spec
    frame = spec.encode({"x": 1, "z": 1, "a": [10.0, 3, np.nan], "b": "p"})
    assert frame.grouping_codes(0).tolist() == [2, -1, -1]
    assert frame.unseen_rows(0).tolist() == [False, True, False]
    with pytest.raises(LinmodError, match="a:b has the level '3:p' in row 1, which is not among the 4"):
        frame.check_seen(0)
    frame = spec.encode({"x": [5]}, groupings=False)
    assert frame.table().matrix().tolist() == [[1, 5]]
    with pytest.raises(LinmodError, match="without the design's parts"):
        frame.part(0)


def test_a_frame_of_some_rows_keeps_their_codes():
    frame = build(FORMULA, DATA, weights="w", by=["x"])
    some = frame.take(np.array([1, 2, 4]), np.array([1, 4]))
    assert some.grouping_codes(0).tolist() == [0, -1, 2]
    assert some.part(0).values("z").tolist() == [2, 5]
    assert some.part(0).offset.tolist() == [2, 8, 10]
    assert some.n_missing == 1


ORDER = np.array([2, 0, 1, 2, 0, 1])
DAYS = pd.date_range("2024-01-01", periods=3)
KEYS = {
    "wide integers": 2**60 + np.arange(3),
    "floats": np.array([0.1, 0.25, 11]),
    "float32": np.float32([0.1, 0.25, 11]),
    "text": np.array(["B", "a", "b"], dtype=object),
    "categories": pd.Categorical(["z", "k", "m"], ["z", "unused", "k", "m"]),
    "dates": DAYS.date,
    "datetimes": DAYS,
    "zoned": DAYS.tz_localize("Asia/Tokyo"),
}


@pytest.mark.parametrize("kind", KEYS)
@pytest.mark.parametrize("grouping", ["g", "factor(g)"])
def test_keys_of_any_type_keep_their_order_in_any_library(kind, grouping):
    pl, dd = pytest.importorskip("polars"), pytest.importorskip("dask.dataframe")
    data = pd.DataFrame({"y": np.arange(6.0), "g": KEYS[kind][ORDER]})
    formula = parse("y ~ 1").with_parts([], [grouping])
    spec = build(formula, data).spec
    lazy = observe(formula, dd.from_pandas(data, npartitions=6)).spec
    for design in (spec, Spec.from_dict(spec.to_dict()), lazy):
        assert levels(design) == levels(spec)
        for rows in (data, pl.from_pandas(data)):
            assert_array_equal(design.encode(rows).grouping_codes(0), ORDER)


def test_there_is_no_limit_on_levels():
    g = np.random.default_rng(0).permutation(60_000) // 2
    frame = build(parse("y ~ 1").with_parts([], ["g"]), {"y": g * 1.0, "g": 3 * g})
    assert_array_equal(frame.grouping_codes(0), g)


def totals(frame, rows):
    rows = slice(None) if rows is None else rows
    return np.bincount(frame.grouping_codes(0)[rows], frame.part(0).offset[rows], minlength=4)


def test_a_task_runs_on_every_batch():
    pl, dd = pytest.importorskip("polars"), pytest.importorskip("dask.dataframe")
    lazy = [pl.from_pandas(DATA).lazy(), *(dd.from_pandas(DATA, npartitions=k) for k in (2, 9))]
    for observations in (InMemory(fitted()), *(observe(FORMULA, rows, weights="w") for rows in lazy)):
        assert levels(observations.spec) == LEVELS
        assert observations.n_missing == 2
        assert_allclose(observations.fold(totals, operator.add), [12, 2, 10, 10])
    assert levels(observations.rebuild(update(FORMULA, ". ~ 1")).spec) == LEVELS


def test_a_grouping_column_that_changes_between_passes_is_refused(tmp_path):
    pl = pytest.importorskip("polars")
    DATA.to_parquet(path := tmp_path / "rows.parquet")
    observations = observe(FORMULA, pl.scan_parquet(path), weights="w")
    DATA.assign(a=DATA.a.replace({2: 10, 10: 2})).to_parquet(path)
    with pytest.raises(LinmodError, match="not the same as when it was first read"):
        observations.fold(totals, operator.add)
