"""A frozen design: new rows, derived designs, contrasts, `env`, and saving."""

import json

import numpy as np
import pandas as pd
import pytest
from support import B, D

from linmod import LinmodError, LinmodWarning
from linmod.design import Spec, Term, build, model_matrix
from linmod.design.new_rows import check_finite


def encode(spec, data, **options):
    return spec.encode(data, **options).table().matrix()


@pytest.mark.parametrize(
    "term",
    [
        "I(x - mean(x))",
        "I(x / sd(x) + max(x) + median(x))",
        "I(scale(log(x))^2)",
        "center(x) + standardize(z)",
        "cut(x, 3)",
        "poly(x, 3)",
        "ns(x, 3) + bs(z, 4)",
        "as.numeric(factor(z))",
        "factor(g, labels = c('one', 'two'))",
        "relevel(g, 'b')",
        "interaction(g, z > 0)",
        "I(x - middle(x))",
    ],
)
def test_each_row_alone_is_encoded_as_it_was_in_the_fit(term):
    frame = build(f"y ~ {term}", B, env={"middle": np.mean})
    rows = [encode(frame.spec, record)[0] for record in B.to_dict("records")]
    np.testing.assert_array_equal(rows, frame.table().matrix())


def test_a_missing_value_keeps_its_row():
    spec = build("y ~ x + g", B).spec
    new = pd.DataFrame({"x": [1, np.nan, 3], "g": ["a", "b", None]}, index=[7, 7, 2])
    assert np.isnan(encode(spec, new)).any(axis=1).tolist() == [False, True, True]
    assert spec.encode(new).index.equals(new.index)
    assert np.isnan(encode(spec, {"x": None, "g": np.nan})).any()


def test_levels_are_matched_by_label():
    spec = build("y ~ 0 + a + factor(e)", D).spec
    new = {"a": pd.Categorical(["r", "p"], ["unused", "r", "q", "p"]), "e": [5.0, 1.0]}
    assert encode(spec, new).tolist() == [[0, 0, 1, 0, 0, 1], [1, 0, 0, 0, 0, 0]]


@pytest.mark.parametrize("term", ["a", "relevel(a, 'q')", "interaction(a, b)", "as.numeric(factor(a))"])
def test_an_unseen_level_is_named_or_nan(term):
    spec, new = build(f"y ~ {term}", D).spec, {"a": ["p", "new"], "b": "u"}
    with pytest.raises(LinmodError, match="level 'new"):
        spec.encode(new)
    assert np.isnan(encode(spec, new, unseen="nan")).any(axis=1).tolist() == [False, True]


def test_new_data_must_have_each_column_in_its_type():
    spec = build("y ~ x + T", B.assign(T=B.z)).spec
    with pytest.raises(LinmodError, match="no column 'T'"):
        spec.encode({"x": 1})
    with pytest.raises(LinmodError, match=r"'x' holds text.*held numbers"):
        spec.encode({"x": "1", "T": 1})


def test_a_factor_given_as_text_later_keeps_its_order():
    data = D.assign(o=pd.Categorical(D.a, list("rqp"), ordered=True))
    spec = build("y ~ 0 + as.numeric(o) + as.numeric(o > 'q')", data).spec
    assert encode(spec, {"o": ["p", "r"]}).tolist() == [[3, 1], [1, 0]]


def test_an_undefined_value_in_new_data_is_nan_with_a_warning():
    with pytest.warns(LinmodWarning, match=r"log\(x\) is undefined in row 1"):
        assert np.isnan(encode(build("y ~ log(x)", B).spec, {"x": [1, -1]})[:, 1]).tolist() == [False, True]


def test_offsets_are_read_from_new_data_unless_they_were_an_array():
    new = {"x": 1, "e": 10}
    assert build("y ~ offset(2 * e)", D, offset="e").spec.encode(new).offset.tolist() == [30]
    spec = build("y ~ x + offset(e)", D, offset=D.e.to_numpy()).spec
    assert spec.encode(new, offset=[1]).offset.tolist() == [11]
    with pytest.raises(LinmodError, match="pass offset="):
        spec.encode(new)


def test_env_supplies_constants_and_functions_and_columns_come_first():
    env = {"k": 2, "x": 100, "ends": np.array([0, 4, np.inf]), "twice": lambda v, by: v * by, "w": B.z[::-1]}
    matrix = model_matrix("~ 0 + I(x^k) + twice(x, by = k) + w + cut(x, ends, labels = FALSE)", B, env=env)
    np.testing.assert_array_equal(matrix.T, [B.x**2, B.x * 2, B.z, [1] * 4 + [2] * 4])


def test_a_function_from_env_cannot_edit_the_data():
    data = {"x": np.arange(3.0)}
    model_matrix("~ f(x)", data, env={"f": lambda x: np.add(x, 1, out=x)})
    assert data["x"].tolist() == [0, 1, 2]


@pytest.mark.parametrize("function", [lambda x: x - x.mean(), np.cumsum, lambda x: x > np.median(x)])
def test_a_function_that_mixes_rows_fits_but_does_not_predict(function):
    spec = build("y ~ f(x)", B, env={"f": function}).spec
    with pytest.raises(LinmodError, match="depends on the other rows"):
        spec.encode(B[:2])


def test_a_loaded_design_keeps_constants_and_asks_for_functions():
    env = {"f": np.sqrt, "ends": [0, 4, np.inf]}
    frame = build("y ~ f(x) + cut(x, ends) + I(z * 0.12345678901234567)", B, env=env)
    saved = json.loads(json.dumps(frame.spec.to_dict(), allow_nan=False))
    np.testing.assert_array_equal(encode(Spec.from_dict(saved, {"f": np.sqrt}), B), frame.table().matrix())
    with pytest.raises(LinmodError, match="'f' came from env"):
        Spec.from_dict(saved).encode(B)


def damaged(value):
    """`value` with each of its parts in turn removed or replaced."""
    yield from (None, "?", -1, [], {}, [[]])
    keys = list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else []
    for key in keys:
        copy = value.copy()
        del copy[key]
        yield copy
        for part in damaged(value[key]):
            copy = value.copy()
            copy[key] = part
            yield copy


def test_a_damaged_design_loads_whole_or_gives_a_linmod_error():
    spec = build("y ~ poly(x, 2) * a + relevel(b, 'v') + ns(e, 2)", D, contrasts={"a": [1, 0, -1]}).spec
    refused = 0
    for saved in damaged(spec.to_dict()):
        try:
            loaded = Spec.from_dict(saved)
            assert encode(loaded, D).shape == (10, len(loaded.names))
        except LinmodError:
            refused += 1
    assert refused > 500


def test_fewer_terms_are_recoded_as_r_would_or_kept_as_they_were():
    frame = build("y ~ a * x + offset(e)", D)
    smaller = frame.spec.keep_terms(["a", "a:x"])
    assert smaller.formula == "y ~ a + a:x + offset(e)"
    np.testing.assert_array_equal(frame.with_spec(smaller).table().matrix(), model_matrix("y ~ a/x", D))
    assert frame.spec.keep_terms(["a:x"], intercept=False, recode=False).names == ("aq:x", "ar:x")


def test_terms_can_be_ordered_coded_and_named_by_other_rules():
    spec = build("y ~ x + b", D).spec.with_terms([Term("b:x", ("b", "x"), (True, False))], "1UV")
    assert (spec.names, spec.structure[2]) == (("1", "U", "V"), (("b", 1), ("x", 0)))
    assert encode(spec, {"b": ["u", "v"], "x": 5}).tolist() == [[1, 5, 0], [1, 0, 5]]


@pytest.mark.parametrize(
    ("term", "contrasts", "suffixes", "rows"),
    [
        ("C(a, Treatment('q'))", None, ["p", "r"], [[1, 0], [0, 0], [0, 1]]),
        ("C(a, Treatment(reference=-1))", None, ["p", "q"], [[1, 0], [0, 1], [0, 0]]),
        ("C(a, base = 2)", None, ["p", "r"], [[1, 0], [0, 0], [0, 1]]),
        ("C(a, Sum)", None, ["1", "2"], [[1, 0], [0, 1], [-1, -1]]),
        ("C(Q('a'), Helmert)", None, ["1", "2"], [[-1, -1], [1, -1], [0, 2]]),
        ("C(a, levels=['r', 'q', 'p'])", None, ["q", "p"], [[0, 1], [1, 0], [0, 0]]),
        ("factor(a)", {"a": "contr.sum"}, ["1", "2"], [[1, 0], [0, 1], [-1, -1]]),
        ("a", {"a": [1, 0, -1]}, ["1"], [[1], [0], [-1]]),
        ("a", {"a": pd.DataFrame({"up": [1, 0, -1]}, index=list("rqp"))}, ["up"], [[-1], [0], [1]]),
    ],
)
def test_contrasts(term, contrasts, suffixes, rows):
    matrix = model_matrix(f"~ {term}", {"a": list("pqr")}, contrasts=contrasts).iloc[:, 1:]
    assert [name.removeprefix(build(f"~ {term}", D).spec.terms[0].label) for name in matrix] == suffixes
    assert matrix.to_numpy().tolist() == rows


def test_contrasts_can_be_changed_after_the_fit():
    frame = build("y ~ a * b", D)
    changed = frame.with_spec(frame.spec.with_contrasts("sum"))
    np.testing.assert_array_equal(changed.table().matrix(), model_matrix("y ~ a * b", D, contrasts="sum"))


def test_model_matrix_has_the_datas_index_and_rs_attributes():
    matrix = model_matrix("b ~ a + x", D.assign(x=D.x.where(D.x != 2)).set_axis(range(10, 20)))
    assert matrix.index.tolist() == [10, *range(12, 20)]
    assert matrix.attrs == {"assign": [0, 1, 1, 2], "contrasts": {"a": "contr.treatment"}}


def test_one_formula_on_other_data_gets_that_datas_design():
    assert build("y ~ a", D).spec.names == ("(Intercept)", "aq", "ar")
    assert build("y ~ a", D[:7]).spec.names == ("(Intercept)", "aq")
    assert build("y ~ a", D.assign(a=D.x)).spec.names == ("(Intercept)", "a")
    assert build("y ~ a", D.assign(a=pd.Categorical(D.a, ordered=True))).spec.names[1] == "a.L"


def test_named_weights_are_read_from_new_data_with_what_the_fit_learned():
    data = {"y": [1.0, 3, 2, 5], "x": [1.0, 2, 3, 4], "w": [1.0, 2, 4, 9]}
    spec = build("y ~ x", data, weights="w / mean(w)").spec
    new = {"x": [1, 2], "w": [8, None], "v": [3, 5]}
    loaded = Spec.from_dict(json.loads(json.dumps(spec.to_dict())))
    for one in (spec, spec.keep_terms([]), loaded):
        np.testing.assert_array_equal(one.read_weights(new, None), [2, np.nan])
    assert spec.read_weights(new, "2 * v").tolist() == [6, 10]
    assert spec.read_weights(new, 3).tolist() == [3, 3]
    assert build("y ~ x", data).spec.read_weights(new, None) is None
    with pytest.raises(LinmodError, match="cannot be negative"):
        spec.read_weights(new, [1, -1])
    with pytest.raises(LinmodError, match=r"no column 'w'.*pass weights="):
        spec.read_weights({"x": 1}, None)
    with pytest.raises(LinmodError, match=r"were an array.*pass weights="):
        build("y ~ x", data, weights=data["w"]).spec.read_weights(new, None)


def test_the_call_shows_subset_weights_and_offset_but_names_are_not_saved():
    data = {"y": [1.0, 3, 2, 5], "e": [1.0, 2, 3, 4], "who": ["Ann", "Bo", "Cy", "Di"]}
    spec = build("y ~ 1", data, offset="log(e)", weights="e", subset="who!='Ann'").spec
    assert spec.call_arguments == ['subset = who != "Ann"', "weights = e", "offset = log(e)"]
    assert "Ann" not in json.dumps(spec.to_dict())
    assert Spec.from_dict(spec.to_dict()).call_arguments[0] == "subset = <not saved>"
    plain = build("y ~ 1", data, subset="e>1").spec
    assert Spec.from_dict(plain.to_dict()).call_arguments == ["subset = e > 1"]
    arrays = build("y ~ 1", data, offset=data["e"], weights=data["e"], subset=[0, 1]).spec
    assert arrays.call_arguments == ["subset = <array>", "weights = <array>", "offset = <array>"]
    assert build("y ~ 1", data).spec.call_arguments == []


@pytest.mark.parametrize(
    ("typed", "label", "column"),
    [
        ("I(k == 9007199254740993)", "I(k == 9007199254740992)", [1, 1, 0]),
        ("I(f > 0.2)", "I(f > 0.2)", [0, 1, 1]),
    ],
)
def test_the_oldest_saved_designs_keep_their_names_and_their_rounding(typed, label, column):
    data = {"k": 2**53 + np.array([0, 1, 2]), "f": np.float32([0.1, 0.2, 0.3])}
    factor = {"levels": ["FALSE", "TRUE"], "ordered": False, "logical": True, "contrast": "treatment"}
    saved = {
        "formula": f"y ~ {typed}",
        "intercept": True,
        "variables": [{"label": label, "reference": 0, **factor}],
        "terms": [{"label": label, "variables": [label], "full": [False]}],
        "columns": {"y": "number", typed[2]: "number"},
        "state": {},
        "constants": {},
        "functions": [],
        "entangled": [],
        "offset_column": None,
        "offset_array": False,
        "names": None,
        "matrix_columns": None,
    }
    loaded = Spec.from_dict(saved)
    for spec in (loaded, Spec.from_dict(loaded.to_dict())):
        assert spec.names == ("(Intercept)", f"{label}TRUE")
        assert spec.encode(data).table().matrix()[:, 1].tolist() == column


@pytest.mark.parametrize("coefficient", [2.0, 0.0, np.nan])
def test_a_deferred_check_finds_infinite_values_that_the_predictor_hides(coefficient):
    spec = build("y ~ x + x:z", {"y": [1.0, 2], "x": [1.0, 2], "z": [3.0, 5]}).spec
    x, z, predictor = np.ones((3, 20_000))
    x[[3, 4]], z[7] = (np.inf, np.nan), -np.inf
    predictor[3] = np.inf if coefficient == 2 else 1
    frame = spec.encode({"x": x, "z": z}, defer=True)
    with pytest.warns(LinmodWarning) as caught:
        check_finite(frame, predictor, np.array([1, coefficient, 1]))
    assert [str(one.message)[:22] for one in caught] == ["x is infinite in row 3", "z is infinite in row 7"]
    assert np.flatnonzero(np.isnan(predictor)).tolist() == [3, 4, 7]
