"""Frames as users have them: every library and dtype, missing values, and data that has gone wrong."""

import datetime
import pickle
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from support import B, D

from linmod import LinmodError, LinmodWarning
from linmod.design import build, from_arrays, model_matrix, rebuild


def as_arrow(frame):
    return pytest.importorskip("pyarrow").Table.from_pandas(frame, preserve_index=False)


def as_polars(frame):
    return pytest.importorskip("polars").from_arrow(as_arrow(frame))


def in_chunks(frame):
    return pytest.importorskip("pyarrow").concat_tables([as_arrow(frame)[:3], as_arrow(frame)[3:]])


KINDS = {
    "pandas": lambda frame: frame,
    "nullable": lambda frame: frame.convert_dtypes(),
    "arrow dtypes": lambda frame: as_arrow(frame).to_pandas(types_mapper=pd.ArrowDtype),
    "objects": lambda frame: frame.astype(object),
    "repeated labels": lambda frame: frame.set_axis(["k"] * len(frame)),
    "multi-index": lambda frame: frame.set_index([frame.index // 2, frame.index % 2]),
    "polars": as_polars,
    "arrow": as_arrow,
    "chunked arrow": in_chunks,
    "dict of lists": lambda frame: {name: frame[name].tolist() for name in frame},
    "dict of series": dict,
    "records": lambda frame: frame.to_dict("records"),
}
kinds = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)


def column(values, formula="~ 0 + v"):
    return model_matrix(formula, {"v": values})


@kinds
@pytest.mark.parametrize("repeats", [1, 40])
def test_every_kind_of_frame_gives_the_same_matrix(kind, repeats):
    day = datetime.date(1970, 1, 3)
    data = pd.DataFrame(
        {
            "x": [0.5, np.nan, 2, 3, 4, 5, 6, 7.5] * repeats,
            "i": pd.array([1, 2, None, 4, 5, 6, 7, 8] * repeats, dtype="Int32"),
            "s": ["b", "a", "a", None, "a", "a", "a", "a"] * repeats,
            "c": pd.Categorical(["u", "u", "u", "u", None, "u", "u", "v"] * repeats),
            "l": pd.array([True, True, True, True, True, None, True, False] * repeats, dtype="boolean"),
            "t": pd.to_datetime([60, 0, 0, 0, 0, 0, None, 120] * repeats, unit="s"),
            "d": [day] * 8 * repeats,
            "unused": np.nan,
        }
    )
    frame = build("~ x + i + s + c + l + t + d", kind(data))
    assert frame.spec.names == ("(Intercept)", "x", "i", "sb", "cv", "lTRUE", "t", "d")
    assert frame.n_missing == 6 * repeats
    expected = [[1, 0.5, 1, 1, 0, 1, 60, 2], [1, 7.5, 8, 0, 1, 0, 120, 2]] * repeats
    np.testing.assert_array_equal(frame.table().matrix(), expected)


@pytest.mark.parametrize("dtype", ["f2", "f4", ">f8", "i1", "u2", "u4", "u8", "i8", "longdouble"])
def test_every_numeric_dtype_is_read(dtype):
    np.testing.assert_array_equal(
        column(np.array([1, 2, 100], dtype=dtype), "~ 0 + v + I(v^2)").T, [[1, 2, 100], [1, 4, 1e4]]
    )


def test_arithmetic_on_large_integers_does_not_overflow():
    assert column(np.array([4_000_000_000]), "~ 0 + I(v * v)").iloc[0, 0] == 1.6e19


def test_python_numbers_and_masked_values_are_numeric():
    assert column([Decimal("1.5"), 2, None, 0.25, pd.NA, Decimal("NaN")]).v.tolist() == [1.5, 2, 0.25]
    assert column(np.ma.array([1, 2, 3], mask=[0, 1, 0])).v.tolist() == [1, 3]


def test_identifiers_beyond_float64_stay_distinct():
    ids = pd.array([2**60, 2**60 + 1, None], dtype="Int64")
    assert list(column(ids, "~ 0 + factor(v)")) == [f"factor(v){2**60}", f"factor(v){2**60 + 1}"]


def test_text_is_in_code_point_order_and_categories_in_their_own():
    assert list(column(["b", "B", "é", "a", "10", "9"])) == ["v10", "v9", "vB", "va", "vb", "vé"]
    assert list(column(pd.Categorical(["a", "z"], ["z", "unused", "a"]))) == ["vz", "va"]
    assert list(column(pd.Categorical(list("abc"), ordered=True), "~ v")) == ["(Intercept)", "v.L", "v.Q"]
    assert list(column(np.array([0.1, 1e5, 2], dtype="f4"), "~ factor(v)"))[1:] == [
        "factor(v)2",
        "factor(v)100000",
    ]


@pytest.mark.parametrize("dtype", ["String", "Categorical"])
def test_a_rare_level_in_a_long_polars_column_is_found(dtype):
    pl = pytest.importorskip("polars")
    texts = ["z", "rare", None, *["m", "z"] * 10_000]
    pd.testing.assert_frame_equal(column(pl.Series(texts).cast(getattr(pl, dtype))), column(texts))


def test_a_polars_enum_keeps_its_order():
    pl = pytest.importorskip("polars")
    assert list(column(pl.Series(["a", "z", None], dtype=pl.Enum(["z", "m", "a"])))) == ["vz", "va"]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (["1,5", "2,25"], "commas"),
        (["1.2", "3.4", "n/a"], "'n/a'"),
        ([1.2, 3.4, "?"], "'\\?'"),
        (["12", "15", "-"], "'-'"),
        (["1.5", "2.5"], "stored as text"),
        ([f"${j}.50" for j in range(9)], "symbols"),
        ([*map(str, range(20)), "Total"], "'Total'"),
        ([f"2020-{month}-{day}" for month in (1, 2) for day in range(1, 21)], "dates as text"),
        (["a", "a ", "b"], "differ only in spaces"),
        (["caf\u00e9", "cafe\u0301"], "Unicode form"),
        (["yes", "\ufeffyes", "no"], "invisible"),
    ],
)
def test_text_that_is_plainly_something_else_is_refused_unless_insisted_on(values, cause):
    with pytest.raises(LinmodError, match=f"{cause}.*factor\\(v\\)"):
        column(values)
    assert column(values, "~ 0 + factor(v)").shape == (len(values), len(values))


@pytest.mark.parametrize(
    "values",
    [["1", "2", "02134"], ["1", "2", "3+"], ["10%", "20%"], ["0.5", "low", "high"], ["AA", "Aa", "aa"]],
)
def test_text_codes_are_a_factor(values):
    assert list(column(values)) == ["v" + value for value in sorted(values)]


@pytest.mark.parametrize("twin", ["male", "Male."])
def test_words_that_differ_in_case_or_a_final_stop_are_warned_about(twin):
    with pytest.warns(LinmodWarning, match=f"'Male' and '{twin}'"):
        column(["Male", twin, "female"])


@pytest.mark.parametrize(("header", "cause"), [(" x", "spaces around it"), ("y;x", "wrong separator")])
def test_a_badly_read_header_is_explained(header, cause):
    with pytest.raises(LinmodError, match=cause):
        build("~ x", {header: [1, 2]})


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_datetimes_are_seconds_and_dates_are_days_and_each_converts_to_the_other(unit):
    times = pd.Series(pd.to_datetime(["1970-01-02", "1970-01-04"])).dt.as_unit(unit)
    dates = [datetime.date(1970, 1, 2), datetime.date(1970, 1, 4)]
    zoned = times.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    for fitted, expected in [(times, [86400, 259200]), (zoned, [86400, 259200]), (dates, [1, 3])]:
        spec = build("~ 0 + t", {"t": fitted}).spec
        for new in (times, zoned, dates, np.array(dates, dtype="datetime64[D]")):
            assert spec.encode({"t": new}).table().matrix()[:, 0].tolist() == expected
    assert column(times - times[0]).v.tolist() == [0, 172800]
    assert column(times, "~ I(v > '1970-01-03')").iloc[:, 1].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("formula", "options", "problem"),
    [
        ("y ~ I(1/z)", {}, r"I\(1/z\) is infinite in row 'd' \(position 3\), where z = 0"),
        ("y ~ log(z + 2)", {}, r"log\(z \+ 2\) is infinite in row 'e'"),
        ("y ~ sqrt(z)", {}, r"sqrt\(z\) is undefined in row 'b'"),
        ("z^0.5 ~ x", {}, "undefined in row 'b'"),
        ("y ~ I(log(z) > 0)", {}, "undefined in row 'b'"),
        ("y ~ qlogis(x / 7.5)", {}, "undefined in row 'h'"),
        ("y ~ scale(log(x - 1))", {}, "infinite in row 'a'"),
        ("y ~ x", {"offset": "log(z)"}, r"log\(z\) is undefined"),
        ("y ~ x", {"weights": "z"}, "-1 in row 'b'"),
        ("y ~ x", {"weights": [1, 1, np.nan, 1, 1, 1, 1, 1]}, "NaN.* in row 'c'"),
        ("y ~ x", {"weights": np.zeros(8)}, "every weight is 0"),
        ("y ~ x", {"weights": [1, 2]}, "2 values, but the data has 8"),
        ("y ~ x", {"weights": pd.Series(np.ones(8))}, "cannot be aligned"),
        ("y ~ x", {"subset": "x > 9"}, "subset keeps none"),
        ("y ~ x", {"subset": [0, 0, 1]}, "distinct"),
        ("y ~ x", {"subset": "x"}, "TRUE or FALSE"),
        ("y ~ x", {"na_action": "drop"}, "'omit', 'exclude', 'fail'"),
        ("y ~ I(x + NA)", {}, "no rows are left.* missing in 8"),
        ("y ~ cut(x, c(1, 4, 8))", {"na_action": "fail"}, "missing in row 'a'"),
        ("y ~ g", {"subset": "g == 'a'"}, "g has only one level"),
        ("g ~ x", {}, "response g must be numeric"),
        ("factor(z) ~ x", {"binomial": True}, r"factor\(z\) has 6"),
        ("cbind(x, y) ~ z", {}, "only a binomial"),
        ("cbind(x, z) ~ y", {"binomial": True}, "negative count in row 'b'"),
        ("y ~ g", {"contrasts": {"h": "sum"}}, "not a factor"),
        ("y ~ g", {"contrasts": "effect"}, "'helmert'"),
        ("y ~ g", {"contrasts": {"g": [1, 0, -1]}}, "one row for each of its 2 levels"),
    ],
)
def test_unusable_input_is_named(formula, options, problem):
    with pytest.raises(LinmodError, match=problem):
        build(formula, B.set_axis(list("abcdefgh")), **options)


def test_bad_values_in_rows_that_are_left_out_do_not_matter():
    assert build("y ~ log(z)", B, subset="z > 0").rows.tolist() == [0, 2, 5, 7]
    assert build("y ~ log(z)", B.assign(y=B.y.where(B.z > 0)), weights="z").n_missing == 4
    assert build("y ~ ifelse(z > 0, log(z), 0)", B).rows is None
    assert build("y ~ . - junk", B.assign(junk=np.nan)).rows is None


@pytest.mark.parametrize("subset", ["x > 6", [6, 7], B.x > 6, (B.x > 6)[::-1], [0, 0, 0, 0, 0, 0, 1, 1]])
def test_subset_is_an_expression_positions_or_a_mask(subset):
    frame = build("y ~ x", B, subset=subset)
    assert (frame.rows.tolist(), frame.subset_rows.tolist(), frame.n_missing) == ([6, 7], [6, 7], 0)


def test_a_series_is_aligned_by_index():
    frame = build("y ~ x", B, weights=B.x[::-1], offset=B.z.sample(frac=1, random_state=0))
    assert (frame.weights.tolist(), frame.offset.tolist()) == (B.x.tolist(), B.z.tolist())
    assert frame.align(B.g[::-1], "cluster").tolist() == B.g.tolist()
    assert build("y ~ x", {"y": B.y, "x": B.x[::-1]}).values("x").tolist() == B.x.tolist()


def test_a_repeated_column_name_matters_only_if_it_is_used():
    data = pd.concat([B, B[["z"]]], axis=1)
    assert build("y ~ x", data).n == 8
    with pytest.raises(LinmodError, match="more than one column named 'z'"):
        build("y ~ z", data)


def test_columns_with_integer_labels_are_found():
    assert list(model_matrix("`0` ~ .", pd.DataFrame(np.eye(3)))) == ["(Intercept)", "`1`", "`2`"]


def test_binomial_responses():
    assert build("g ~ x", B, binomial=True).y.tolist() == [0, 1] * 4
    assert build("z > 0 ~ x", B, binomial=True).response_levels == ("FALSE", "TRUE")
    frame = build("cbind(s, f) ~ 1", {"s": [1, 0], "f": [3, 0]}, weights=[2, 5], binomial=True)
    assert (frame.y.tolist(), frame.trials.tolist(), frame.weights.tolist()) == ([0.25, 0], [4, 0], [8, 0])


@kinds
def test_group_keys_are_sorted_and_left_out_of_the_dot(kind):
    data = pd.DataFrame(
        {"y": [1.0, 2, np.nan, 4], "x": [1, 2, 3, 4], "k": ["z", None, "m", "a"], "j": [7, 7, 3, 3]}
    )
    frame = build("y ~ .", kind(data), by=["k", "j"])
    assert (frame.spec.formula, frame.rows.tolist()) == ("y ~ x", [0, 3])
    assert [(key.codes.tolist(), key.levels.tolist()) for key in frame.keys.values()] == [
        ([2, -1, 1, 0], ["a", "m", "z"]),
        ([1, 1, 0, 0], [3, 7]),
    ]


@pytest.mark.parametrize(
    "keys", [[3, 1, 3, 4], [127, -128, 127, 0], [2**63 - 1, 2**63 - 3, 2**63 - 1, 2**63 - 2]]
)
def test_integer_keys_keep_their_values_and_type(keys):
    keys = np.array(keys * 40, dtype=np.int8 if max(keys) < 128 else np.int64)
    codes, levels = build("y ~ 1", {"y": keys * 0.0, "k": keys}, by=["k"]).keys["k"]
    assert (levels.dtype, levels.tolist(), levels[codes].tolist()) == (
        keys.dtype,
        sorted(set(keys)),
        keys.tolist(),
    )


@pytest.mark.skipif(sys.platform != "linux", reason="needs an address-space limit")
def test_an_identifier_as_a_factor_is_refused_with_the_memory_it_needs():
    script = """
import resource, numpy as np, linmod.design
resource.setrlimit(resource.RLIMIT_AS, (4 * 10**9, 4 * 10**9))
for n in (50_000, 15_000):
    try:
        linmod.design.build("y ~ id", {"y": np.ones(n), "id": [f"u{j}" for j in range(n)]})
    except linmod.LinmodError as error:
        print(error)
"""
    first, second = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert "id has 50,000 levels" in first and "GB" in first
    assert "id has 15,000 levels" in second and "4.0 GB is available" in second


def large():
    x = np.arange(60_000.0)
    return pd.DataFrame({"y": x + 1, "x": x, "f": x.astype("f4"), "g": pd.Categorical(x % 3), "z": x + 2})


def test_large_columns_are_not_copied():
    data = large()
    frame = build("y ~ x + f + g", data)
    for held, given in zip(
        [frame.y, *frame.numerics, *frame.codes], [data.y, data.x, data.f, data.g.array.codes], strict=True
    ):
        assert np.shares_memory(held, np.asarray(given))
    matrix = np.column_stack([data.x, data.z])
    assert all(np.shares_memory(held, matrix) for held in from_arrays(matrix, data.y).numerics)


@pytest.mark.parametrize("rows", [10, 60_000])
@pytest.mark.parametrize("edited", ["x", "z"])
@pytest.mark.parametrize("as_dict", [False, True])
def test_a_later_edit_changes_nothing_or_is_noticed(rows, edited, as_dict):
    data = large()[:rows].copy()
    if as_dict:
        data = {name: np.array(data[name]) for name in data}
    frame = build("y ~ x + log(z)", data)
    before = frame.table().matrix()
    if as_dict:
        data[edited][3] = 99.0
    else:
        data.loc[3, edited] = 99.0
    try:
        again = rebuild(frame, "y ~ x + log(z)")
    except LinmodError as error:
        assert "edited in place" in str(error) and rows > 10
    else:
        np.testing.assert_array_equal(frame.table().matrix(), before)
        np.testing.assert_array_equal(again.table().matrix(), before)


def test_a_tiny_frame_is_isolated_from_edits():
    data = B.copy()
    frame = build("y ~ x", data)
    data.iloc[0] = [9.0, 9.0, 9.0, "b"]
    data.columns = ["y", "x", "g", "z"]
    np.testing.assert_array_equal(
        rebuild(frame, "y ~ x + z + g").table().matrix(), model_matrix("y ~ x + z + g", B)
    )
    assert (frame.y[0], frame.values("x")[0]) == (1.2, 1)


def test_pickling_carries_only_the_columns_used():
    frame = build(
        "y ~ log(x) + a", D.assign(secret="confidential"), weights="e", env={"unused": "confidential"}
    )
    saved = pickle.dumps(frame)
    assert b"confidential" not in saved
    loaded = pickle.loads(saved)
    np.testing.assert_array_equal(loaded.table().matrix(), frame.table().matrix())
    assert rebuild(loaded, "y ~ x").weights.tolist() == D.e.tolist()
    with pytest.raises(LinmodError, match="pickled"):
        rebuild(loaded, "y ~ b")


def test_arrays_are_used_as_given():
    X = np.column_stack([np.ones(8), B.x, B.z])
    spec = from_arrays(X, B.y).spec
    assert (spec.intercept, spec.names, spec.assign) == (True, ("(Intercept)", "x1", "x2"), (0, 1, 2))
    np.testing.assert_array_equal(spec.encode(X[:2]).table().matrix(), X[:2])
    spec = from_arrays(B[["x", "z"]], B.y).spec
    assert (spec.intercept, spec.names) == (False, ("x", "z"))
    np.testing.assert_array_equal(spec.encode(B[["z", "y", "x"]]).table().matrix(), X[:, 1:])
    with pytest.raises(LinmodError, match="lacks the fit's column 'x'"):
        spec.encode(B[["z", "y"]])
    unnamed = from_arrays(X[:, 1:], B.y).spec
    np.testing.assert_array_equal(
        unnamed.encode(pd.DataFrame(X[:, 1:], columns=["x2", "x1"])).table().matrix(), X[:, 1:]
    )
    X[5, 2] = np.nan
    with pytest.raises(LinmodError, match="x2 is missing in row 5"):
        from_arrays(X, B.y)


def test_a_few_amounts_of_money_are_not_a_factor():
    data = D.assign(x=["$900", "$2500"] * 5)
    with pytest.raises(LinmodError, match=r"x holds numbers written with symbols.*factor\(x\)"):
        build("y ~ x", data)
    assert build("y ~ factor(x)", data).spec.names[1] == "factor(x)$900"


@pytest.mark.parametrize("short", ["x", "y"])
def test_series_of_unequal_lengths_in_a_dict_are_not_cut_to_the_shorter(short):
    with pytest.raises(LinmodError, match="values, but the data has"):
        build("y ~ x", {"y": D.y, "x": D.x} | {short: D[short][:6]})


@pytest.mark.parametrize("convert", [as_arrow, as_polars, lambda frame: frame.to_dict("list")])
def test_a_reordered_series_is_not_matched_to_data_that_has_no_index(convert):
    shuffled = D.sort_values("y")
    with pytest.raises(LinmodError, match="the data has no index of its own"):
        build("y ~ x", convert(shuffled), weights=shuffled.e)
    assert build("y ~ x", convert(D), weights=D.e).weights.tolist() == D.e.tolist()


@pytest.mark.parametrize(
    "weights",
    [D.set_index(["x", "a", "b"]).e, pd.Series([1, 2], pd.IntervalIndex.from_tuples([(0, 6), (4, 20)]))],
)
def test_an_index_of_another_structure_cannot_be_aligned(weights):
    with pytest.raises(LinmodError, match="cannot be aligned"):
        build("y ~ x", D.set_index(["a", "x"], drop=False), weights=weights)


def test_a_column_that_is_in_the_index_is_pointed_to():
    with pytest.raises(LinmodError, match="no column 'x'; it is in the index"):
        build("y ~ x", D.set_index("x"))


def test_new_data_may_hold_numbers_as_categories_or_numpy_scalars():
    spec = build("y ~ factor(e) + a", D, offset=D.x).spec
    expected = [[1, 1, 0, 0, 1, 0]]
    for new in ({"e": pd.Categorical([2.0]), "a": "q"}, {"e": np.array(2), "a": np.array("q")}):
        frame = spec.encode(new, offset=np.int64(3))
        assert (frame.table().matrix().tolist(), frame.offset.tolist()) == (expected, [3])
    with pytest.raises(LinmodError, match="holds categories"):
        spec.encode({"e": pd.Categorical(["two"]), "a": "q"}, offset=3)


def test_a_value_outside_the_given_levels_is_unseen_in_new_data():
    spec, new = build("y ~ factor(a, levels = c('r', 'q', 'p'))", D).spec, {"a": ["z", "p", None]}
    with pytest.raises(LinmodError, match="has the level 'z', which the fit has not seen"):
        spec.encode(new)
    assert spec.encode(new, unseen="nan").codes[0].tolist() == [-1, 2, -1]
    lumped = build("y ~ addNA(factor(a, levels = c('q', 'p')))", D).spec
    assert lumped.encode(new).codes[0].tolist() == [2, 1, 2]


def test_editing_env_after_the_fit_does_not_reach_a_refit():
    env = {"w": np.arange(10.0), "k": 2, "f": np.sqrt}
    frame = build("y ~ f(w) + I(x^k)", D, env=env)
    env["w"][0] = 9
    env |= {"k": 3, "f": np.exp}
    np.testing.assert_array_equal(rebuild(frame, frame.spec.parsed).table().matrix(), frame.table().matrix())
