"""How a column is stored changes neither what it holds nor how it compares with a constant."""

import datetime
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from linmod import LinmodError, glm, lm, lm_fit, model_matrix
from linmod.design import Spec, build

Y = np.array([2.0, 3, 5, 4, 8, 7])
X = np.arange(6.0)
BIG = 2**60


def column(expression, data, **env):
    return model_matrix(f"~ I({expression})", data, env=env).iloc[:, 1].to_numpy()


def stored(values, library):
    if library in ("numpy", "swapped", "masked", "nullable"):
        swapped = values.astype(values.dtype.newbyteorder())
        kinds = {"numpy": values, "swapped": swapped, "masked": np.ma.array(values)}
        return {"x": pd.array(values) if library == "nullable" else kinds[library]}
    module = pytest.importorskip(library)
    return module.table({"x": values}) if library == "pyarrow" else module.DataFrame({"x": values})


LIBRARIES = ["numpy", "swapped", "masked", "nullable", "polars", "pyarrow"]
DOSES = {
    "x <= 0.2": [1, 1, 0, 0],
    "0.2 == x": [0, 1, 0, 0],
    "x >= 0.7": [0, 0, 0, 1],
    "x != limit": [1, 0, 1, 1],
    "x %in% c(0.1, 0.7)": [1, 0, 0, 1],
    "abs(-x) <= 0.2": [1, 1, 0, 0],
    "pmin(x, 0.3) == 0.3": [0, 0, 1, 1],
    "np.clip(x, 0.2, 0.3) == 0.2": [1, 1, 0, 0],
    "ifelse(x > 0.1, x, 0) == 0.3": [0, 0, 1, 0],
    "cut(x, c(0.1, 0.2, 0.3, 1), labels = FALSE, include.lowest = TRUE)": [1, 1, 2, 3],
    "as.numeric(factor(x, levels = doses))": [4, 3, 2, 1],
    "x < 1e300 & x > 1e-300 & x != 0.1": [0, 1, 1, 1],
}


@pytest.mark.parametrize(("library", "dtype"), [*((one, "f4") for one in LIBRARIES), ("numpy", "f2")])
def test_a_constant_is_compared_in_a_narrow_floats_own_type(library, dtype):
    values = np.array([0.1, 0.2, 0.3, 0.7], dtype)
    for expression, expected in DOSES.items():
        found = column(expression, stored(values, library), limit=0.2, doses=values[::-1])
        assert_array_equal(found, expected, expression)


IDS = {
    f"x == {BIG}": [1, 0, 0, 0],
    f"x > {BIG + 1}": [0, 0, 1, 1],
    f"{BIG + 1} != x": [1, 0, 1, 1],
    f"x %in% c({BIG + 1}, {BIG + 3})": [0, 1, 0, 1],
    f"x %in% {BIG + 1}:{BIG + 2}": [0, 1, 1, 0],
    "x == 2^60 + 2": [0, 0, 1, 0],
    "x == one": [0, 1, 0, 0],
    "x %in% some": [1, 0, 1, 0],
    "x == max(x)": [0, 0, 0, 1],
    "x - min(x)": [0, 1, 2, 3],
    "x %% 2 == 1": [0, 1, 0, 1],
    f"cut(x, c(0, {BIG}, {BIG + 2}, Inf), labels = FALSE)": [1, 2, 2, 3],
    f"as.numeric(factor(x, levels = {BIG + 3}:{BIG}))": [4, 3, 2, 1],
}


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("dtype", ["i8", "u8"])
def test_identifiers_are_compared_in_every_digit(library, dtype):
    data = stored((BIG + np.arange(4)).astype(dtype), library)
    for expression, expected in IDS.items():
        found = column(expression, data, one=np.int64(BIG + 1), some=[BIG, BIG + 2])
        assert_array_equal(found, expected, expression)


def test_identifiers_keep_every_digit_beside_nulls_in_labels_and_in_a_saved_design():
    top = 2**64 - 1
    data = {"x": [top, top - 1, None, top - 2], "z": [top, top, top, top - 2]}
    assert_array_equal(column("x == z", data), [1, 0, 1])
    formula = f"~ I(x == {top}) + I(x == {top - 1}) + I(x == min(x)) + I(x < last)"
    spec = Spec.from_dict(json.loads(json.dumps(build(formula, data, env={"last": top}).spec.to_dict())))
    expected = [[1, 0, 1, 0, 1], [1, 0, 0, 1, 1]]
    assert_array_equal(spec.encode({"x": [top - 1, top - 2]}).table().matrix(), expected)


def test_a_subset_of_lazy_data_is_compared_in_the_columns_own_type():
    pl = pytest.importorskip("polars")
    data = pl.LazyFrame({"y": Y, "dose": np.tile(np.float32([0.1, 0.2, 0.3]), 2), "id": BIG + np.arange(6)})
    assert lm("y ~ 1", data, subset="dose <= 0.2").nobs == 4
    assert lm("y ~ 1", data, subset=f"id > {BIG} & id < max(id)").nobs == 4


@pytest.mark.parametrize("dtype", ["f8", "f4", ">f8", "i8", "u2", "O", "M8[D]", "m8[s]"])
@pytest.mark.parametrize("shape", [(6,), (6, 1)])
def test_masked_values_are_missing_in_any_shape_and_type(dtype, shape):
    x = np.ma.array(np.array([0, 1, 99, 3, 4, 5]).astype(dtype), mask=X == 2).reshape(shape)
    expected = np.polyfit(X[X != 2], Y[X != 2], 1)[::-1]
    assert_allclose(lm("y ~ x", {"y": Y, "x": x}).coef, expected)
    assert len(lm("y ~ 1", {"y": [*Y, *-Y], "x": np.ma.concatenate([x, x])}, by="x")) == 5


def test_a_masked_matrix_has_missing_values():
    x = np.ma.array(np.column_stack([X, X**2]), mask=np.column_stack([X < 0, X == 2]))
    assert lm("y ~ x", {"y": Y, "x": x}).nobs == 5
    with pytest.raises(LinmodError, match="missing in row 2"):
        lm_fit(x, Y)
    with pytest.raises(LinmodError, match="missing in row 2"):
        lm_fit(X, x[:, 1:])


@pytest.mark.parametrize(
    ("dtype", "unit"),
    [(">M8[ms]", 1e-3), ("M8[10ms]", 1e-2), (">m8[5us]", 5e-6), ("M8[2D]", 2), ("m8[1000ps]", 1e-9)],
)
def test_times_are_read_in_any_byte_order_and_multiple_of_a_unit(dtype, unit):
    t = np.arange(6).astype(dtype)
    assert_allclose(model_matrix("~ t", {"t": t}).t, X * unit)
    assert len(lm("y ~ 1", {"y": [*Y, *-Y], "t": np.arange(12).__mod__(6).astype(dtype)}, by="t")) == 6


@pytest.mark.parametrize("wrap", [np.asarray, pd.Series, lambda x: pd.arrays.BooleanArray(x, X < 0)])
def test_any_byte_but_zero_is_true(wrap):
    flag = wrap(np.uint8([0, 0, 255, 1, 2, 255]).view(bool))
    data = {"y": Y, "flag": flag}
    assert_allclose(lm("y ~ flag", data).coef, [2.5, 3.5])
    assert_allclose(lm("y ~ 1", data, subset=flag).coef, [6])
    assert_allclose(lm("y ~ 1", data, by="flag").coef.iloc[:, 0], [2.5, 6])


@pytest.mark.parametrize("dtype", [">i8", ">i2", ">u8", ">f8", ">f4", ">U7"])
def test_big_endian_keys_group_like_native_ones(dtype):
    key = np.array([1, 1, 300, 300, 30000, 30000]).astype(dtype)
    fits = lm("y ~ 1", {"y": Y, "key": key}, by="key")
    assert_allclose(fits.predict({"key": key[::2]}), [2.5, 4.5, 7.5])


def test_text_that_differs_only_after_a_nul_is_not_merged():
    key, y = ["a\0b", "a\0c"] * 100, np.arange(200.0)
    for dtype in (object, "string[python]"):
        data = pd.DataFrame({"y": y, "key": pd.Series(key, dtype=dtype)})
        assert_allclose(lm("y ~ 1", data, by="key").coef.iloc[:, 0], [99, 100])
        assert_allclose(lm("y ~ factor(key)", data).coef, [99, 1])


def test_arrow_chunks_with_different_categories_have_their_sorted_union():
    pa = pytest.importorskip("pyarrow")
    data = pd.DataFrame({"g": np.repeat([f"g{j:03}" for j in range(150)], 2), "y": np.sin(np.arange(300))})
    halves = [part.astype({"g": "category"}) for part in (data[150:], data[:150])]
    table = pa.concat_tables([pa.Table.from_pandas(half, preserve_index=False) for half in halves])
    means = data.groupby("g").y.mean()
    for frame in (table, table.to_pandas(types_mapper=pd.ArrowDtype)):
        assert_allclose(lm("y ~ 0 + g", frame).coef, means)
        assert_allclose(lm("y ~ 1", frame, by="g").coef.iloc[:, 0], means)
    ordered = [
        pa.DictionaryArray.from_arrays([0, 1, 0], one, ordered=True) for one in (["a", "b"], ["b", "a"])
    ]
    with pytest.raises(LinmodError, match="ordered categories whose levels differ"):
        lm("y ~ g", pa.table({"y": Y, "g": pa.chunked_array(ordered)}))


def test_nan_in_an_arrow_backed_key_is_missing():
    pa = pytest.importorskip("pyarrow")
    key = pa.array([1.0, 1, 2, 2, np.nan, np.nan])
    coded = key.dictionary_encode()
    for values in (key, pd.arrays.ArrowExtensionArray(key), coded, pd.arrays.ArrowExtensionArray(coded)):
        assert_allclose(lm("y ~ 1", {"y": Y, "key": values}, by="key").coef.iloc[:, 0], [2.5, 4.5])


@pytest.mark.parametrize("name", ["^x$", "*", "^.*$"])
def test_a_polars_columns_name_is_never_a_pattern(name):
    pl = pytest.importorskip("polars")
    y, bits = np.arange(200.0), [0, 1] * 99 + [0, None]
    text = [None if bit is None else "ab"[bit] for bit in bits]
    kinds = [(bits, pl.Int64), (bits, pl.Int128), (text, pl.String), (text, pl.Categorical)]
    for values, dtype in [*kinds, (text, pl.Enum(["a", "b"]))]:
        data = pl.DataFrame({"y": y, "x": y, name: pl.Series(values, dtype=dtype)})
        fit = lm(f"y ~ `{name}`", data)
        assert_allclose(fit.coef, [99, 0], atol=1e-10)
        assert_allclose(pickle.loads(pickle.dumps(fit)).update().coef, [99, 0], atol=1e-10)
        assert_allclose([one.coef.iloc[0] for one in lm("y ~ 1", data, by=name).values()], [99, 99])
        assert lm(f"y ~ `{name}`", data.with_columns(k=1), by="k")[1].update().nobs == 199


def test_a_longer_series_is_not_matched_to_an_index_that_only_counts_rows():
    whole = pd.DataFrame(
        {"y": [*Y, 9, 6], "x": np.arange(8.0), "e": np.arange(1.0, 9), "k": [0] * 4 + [1] * 4}
    )
    kept = whole[whole.x != 1]
    part = kept.reset_index(drop=True)
    fit = glm("y ~ x", part, "poisson", offset=part.e)
    for call in (
        lambda: lm("y ~ x", part, weights=whole.e),
        lambda: lm("y ~ x", part, offset=whole.e),
        lambda: lm("y ~ x", part, subset=whole.e > 2),
        lambda: lm("y ~ v", part, env={"v": whole.e}),
        lambda: lm_fit(part[["x"]], whole.y),
        lambda: fit.tidy(cluster=whole.k),
        lambda: fit.predict(part, offset=whole.e),
        lambda: fit.model.spec.read_weights(part, whole.e),
    ):
        with pytest.raises(LinmodError, match="has 8 labels, while the data's just counts its 7 rows"):
            call()
    assert_array_equal(build("y ~ x", kept, weights=whole.e).weights, kept.e)
    first = lm("y ~ x", whole, by="k")[0]  # its labels are 0 to 3, but are known to be the whole frame's
    for one in (first, pickle.loads(pickle.dumps(first))):
        assert_array_equal(one.model.observations.frame("clusters").align(whole.e, "cluster"), [1, 2, 3, 4])


def test_dates_are_read_from_python_objects_beside_missing_ones():
    days = [datetime.date(1970, 1, 3), None, datetime.date(1970, 1, 9)]
    assert model_matrix("~ d", {"d": days}).d.tolist() == [2, 8]


NEIGHBOURS = np.array([BIG, BIG + 1, BIG + 2] * 2)


@pytest.mark.parametrize("library", ["numpy", "nullable", "polars", "pyarrow"])
@pytest.mark.parametrize("dtype", ["i8", "u8"])
@pytest.mark.parametrize(
    ("expression", "exact"),
    [
        ("x + 1", lambda x: x + 1),
        ("1000 + x - 1", lambda x: x + 999),
        ("x + (x > min(x))", lambda x: x + (x > BIG)),
        ("x * 3", lambda x: x * 3),
        ("x * 8 + x * 8 + 1", lambda x: x * 16 + 1),
        ("x %/% 2", lambda x: x // 2),
        ("-x", lambda x: -x),
        ("abs(-x)", lambda x: x),
        ("as.integer(x)", lambda x: x),
        ("as.numeric(as.character(x))", lambda x: x),
        ("floor(ceiling(trunc(round(x))))", lambda x: x),
        ("round(x + 8, -1)", lambda x: round(x + 8, -1)),
        ("np.add(x, 1)", lambda x: x + 1),
        ("ifelse(x == min(x), 0, x)", lambda x: 0 if x == BIG else x),
        ("ifelse(x == min(x), 2^60 + 7, 2^60 + 8)", lambda x: BIG + 7 + (x > BIG)),
        ("pmin(x, 2^60 + 1)", lambda x: min(x, BIG + 1)),
        ("pmax(x, 0, median(x))", lambda x: max(x, BIG + 1)),
        ("np.clip(x, 2^60 + 1, None)", lambda x: max(x, BIG + 1)),
    ],
)
def test_functions_of_identifiers_keep_every_digit(library, dtype, expression, exact):
    data, expected = stored(NEIGHBOURS.astype(dtype), library), [exact(x) for x in NEIGHBOURS.tolist()]
    assert_array_equal(column(f"({expression}) == {expected[1]}", data), [x == expected[1] for x in expected])
    names = model_matrix(f"~ 0 + factor({expression})", data).columns
    assert [int(name.rpartition(")")[2]) for name in names] == sorted(set(expected))
    assert_array_equal(column(expression, data), [float(x) for x in expected])


def test_identifiers_stay_apart_beside_missing_values_and_when_made_of_small_numbers():
    data = {
        "x": pd.array([BIG, BIG + 1, None, BIG + 2]),
        "k": np.arange(4, dtype="i4"),
        "z": [1, 1, 1, np.nan],
    }
    assert_array_equal(column(f"x + z == {BIG + 1}", data), [1, 0])
    assert_array_equal(column(f"ifelse(k == 0, NA, x) == {BIG + 1}", data), [1, 0])
    assert_array_equal(column(f"ifelse(k == 2, 0, x) == {BIG + 1}", data), [0, 1, 0, 0])
    assert model_matrix("~ factor((k > 9) + 2^60 + k)", data).shape == (4, 4)
    assert model_matrix("~ factor((k * 0 + 12) * 10^15 + k)", data).shape == (4, 4)


def test_a_lazy_subset_adds_to_identifiers_exactly():
    data = pytest.importorskip("polars").LazyFrame({"y": Y, "x": NEIGHBOURS})
    assert lm("y ~ 1", data, subset=f"abs(x) + 1 == {BIG + 1}").coef.iloc[0] == pytest.approx(3)
