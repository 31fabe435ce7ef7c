"""Bases on matrices, beyond their knots and beyond the memory; and new rows that are not finite."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import D

import linmod
from linmod import LinmodError, LinmodWarning, glm, lm, model_matrix
from linmod.data import memory


def test_poly_of_a_matrix_is_rs():
    coef = lm("y ~ poly(cbind(x, e), 2)", D).coef
    assert [name.removeprefix("poly(cbind(x, e), 2)") for name in coef.index[1:]] == [
        "1.0",
        "2.0",
        "0.1",
        "1.1",
        "0.2",
    ]
    expected = [
        7.765840370715,
        8.331428354435,
        -1.718586112209,
        4.910800357881,
        -2.248597179610,
        3.780507964756,
    ]
    assert_allclose(coef, expected, rtol=1e-10)


def test_bs_warns_beyond_its_boundary_knots_in_a_loaded_model_too(tmp_path):
    cars = linmod.datasets.load("mtcars")
    fit = glm("carb ~ bs(wt, df = 5)", cars, "poisson")
    fit.save(tmp_path / "fit.json")
    for model in (fit, linmod.load(tmp_path / "fit.json")):
        with pytest.warns(LinmodWarning, match="beyond its boundary knots in row 1 and 1 more"):
            predicted = model.predict({"wt": [3, 8, 1]}, type="link")
        assert_allclose(predicted[1], -18.13129244842, rtol=1e-7)  # R's
        assert_allclose(model.predict(cars), fit.fitted)


@pytest.mark.parametrize(
    ("formula", "x", "label"),
    [
        ("y ~ log(x)", 0, r"log\(x\)"),
        ("y ~ x:a", np.inf, "x"),
        ("y ~ poly(x, 3)", -np.inf, r"poly\(x, 3\)"),
        ("y ~ bs(x)", np.inf, r"bs\(x\)"),
        ("y ~ e + offset(log(x))", 0, r"offset\(log\(x\)\)"),
    ],
)
def test_an_infinite_value_in_new_data_gives_nan_and_a_warning(formula, x, label):
    new = {"x": np.array([2.0, x]), "a": "q", "e": 1, "k": 0}
    for by in (None, "k"):
        fit = glm(formula, D.assign(k=0), "poisson", by=by)
        with pytest.warns(LinmodWarning, match=f"^{label} is infinite in row 1") as caught:
            predicted = fit.predict(new, interval="confidence")
        assert len(caught) == 1 and predicted.iloc[1].isna().all() and new["x"][1] == x
        assert_allclose(predicted[:1], fit.predict(new | {"x": 2}, interval="confidence"))


@pytest.mark.parametrize(
    "terms",
    ["bs(x, df = 1900)", "ns(x, 1900)", "poly(x, x, degree = 60, raw = TRUE)", "bs(x, 4) + ns(x, 1248)"],
)
def test_a_basis_too_large_for_memory_is_refused_before_it_is_made(terms, monkeypatch):
    monkeypatch.setattr(memory, "_container_limits", lambda: [10**9])
    with pytest.raises(
        LinmodError, match=r"100,000 x 1,\d+ needs 1.\d GB of memory, and the limit here is 1.0 GB"
    ):
        model_matrix(f"~ {terms}", {"x": np.arange(100_000.0)})


def test_the_limits_of_control_groups_are_read_in_both_versions(tmp_path):
    files = {
        "groups": "0::/pod/job\n5:cpu:/x\n4:memory:/unseen\n",
        "pod/job/memory.max": "max\n",
        "pod/memory.max": "3000\n",
        "memory/memory.limit_in_bytes": "2000\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert memory._container_limits(tmp_path / "groups", tmp_path) == [3000, 2000]


@pytest.mark.parametrize("basis", ["ns", "bs"])
@pytest.mark.parametrize("row", [0, 8191, 8192, 100_002])
def test_one_bad_value_under_a_spline_is_found_in_any_row(basis, row):
    x, formula = np.linspace(0, 1, 100_003), f"~ {basis}(x, df = 4)"
    x[row] = np.nan
    matrix = model_matrix(formula, {"x": x})
    assert_allclose(matrix, model_matrix(formula, {"x": np.delete(x, row)}), rtol=0, atol=0)
    x[row] = np.inf
    with pytest.raises(LinmodError, match=f"is infinite in row {row}"):
        model_matrix(formula, {"x": x})


@pytest.mark.parametrize("basis", ["ns", "bs"])
def test_a_column_under_a_spline_that_changes_between_passes_is_refused(basis, tmp_path):
    pl = pytest.importorskip("polars")
    x, path = np.linspace(0, 1, 50), tmp_path / "rows.csv"
    rows = pl.DataFrame({"x": x, "y": np.sin(9 * x)})
    rows.write_csv(path)
    fit = lm(f"y ~ {basis}(x, knots = 0.5)", pl.scan_csv(path))
    rows.with_columns(x=x**2).write_csv(path)
    with pytest.raises(LinmodError, match="not the same as when it was first read"):
        fit.with_vcov("HC1")
