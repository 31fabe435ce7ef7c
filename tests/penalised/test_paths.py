"""Paths as users meet them: factors, folds, groups, lazy data, plots, and what is refused."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from support import fixture

import linmod
from linmod import LinmodError, elastic_net, families, lasso, ridge
from linmod.data.batches import PolarsReader
from linmod.estimators.penalised import engine

DATA = pd.DataFrame(fixture("penalised")["data"])
FORMULA = "normal ~ a + b + g"


def test_a_penalised_factor_has_every_level_and_a_free_one_its_contrasts():
    def names(formula=FORMULA, data=DATA, **options):
        return lasso(formula, data, **options).path.columns[3:].tolist()

    ordered = DATA.assign(g=pd.Categorical(DATA.g, ordered=True))
    assert names() == names(data=ordered) == ["gp", "gq", "gr", "gs"]
    assert names(contrasts="treatment") == names(penalty_factor={"g": 0}) == ["gq", "gr", "gs"]
    assert len(names("normal ~ a + b + C(g, sum)")) == 3
    assert names("normal ~ a + b + I(a > 0)") == ["I(a > 0)TRUE"]
    freed = lasso(FORMULA, DATA).at(100).update(penalty_factor={"g": 0})
    assert_allclose(freed.coef.drop(["a", "b"]), linmod.lm("normal ~ g", DATA).coef)
    assert freed.update(". ~ . - g", lam=0).selected == ["a", "b"]


def test_penalty_factors_name_terms_however_they_are_written():
    free = {"b : a": 0, "poly(c,2)": 0}
    assert len(lasso("normal ~ a * b + poly(c, 2)", DATA, penalty_factor=free).at(1e6).selected) == 3


@pytest.mark.parametrize("term", ["g", "factor(g)", "g * a + factor(w)"])
def test_a_new_level_has_the_effect_zero(term, tmp_path):
    fit = ridge(f"count ~ b + {term} + offset(o)", DATA, "poisson").at(0.1)
    fit.save(tmp_path / "fit.json")
    new = pd.DataFrame({"a": 2.0, "b": 50.0, "o": 0.5, "g": ["new", None, "q", "new"], "w": [9, 1, 9, 2]})
    coef = fit.coef
    level = coef.iloc[0] + 50 * coef["b"] + 2 * coef.get("a", 0) + 0.5
    q = coef.filter(regex="q$").sum() + 2 * coef.get("gq:a", 0)
    for one in (fit, linmod.load(tmp_path / "fit.json")):
        expected = level + np.array([0, np.nan, q, coef.get("factor(w)2", 0)])
        assert_allclose(one.predict(new, type="link", unseen="mean"), expected)
    with pytest.raises(LinmodError, match="has not seen"):
        fit.predict(new)


def test_a_new_level_of_a_free_factor_has_no_mean():
    with pytest.raises(LinmodError, match="not penalised"):
        lasso(FORMULA, DATA, penalty_factor={"g": 0}).at(1).predict(DATA.assign(g="new"), unseen="mean")


def test_folds_by_count_column_or_array():
    by_name = lasso("normal ~ .", DATA[["normal", "a", "b", "fold"]], folds="fold")
    assert by_name.formula == "normal ~ a + b"
    for given in (DATA.fold[::-1], DATA.fold.to_numpy() * 7, [f"f{k}" for k in DATA.fold]):
        assert_frame_equal(lasso("normal ~ a + b", DATA, folds=given).cv, by_name.cv)
    one, again, other = (lasso(FORMULA, DATA, folds=5, seed=seed).cv for seed in (1, 1, 2))
    assert one.equals(again) and not one.equals(other)
    holed = pd.concat([DATA[:3].assign(a=np.nan), DATA])
    assert_frame_equal(lasso(FORMULA, holed, folds=5, seed=1).cv, one)


def test_leaving_one_out_without_a_penalty_is_press():
    fit = linmod.lm(FORMULA, DATA)
    press = np.mean((fit.residuals() / (1 - fit.influence()["hat"])) ** 2)
    assert ridge(FORMULA, DATA, lambdas=0, folds=len(DATA)).cv.deviance.iloc[0] == pytest.approx(press)


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_the_default_path_runs_from_no_fit_to_nearly_the_whole(l1_ratio, unit):
    table = elastic_net(FORMULA, DATA.assign(normal=DATA.normal * unit), l1_ratio=l1_ratio).table
    assert table.explained.iloc[0] < 0.01
    assert table.explained.iloc[-1] == pytest.approx(linmod.lm(FORMULA, DATA).r_squared, abs=1e-3)


def test_degenerate_models_have_defined_fits():
    assert_allclose(lasso(FORMULA, DATA.assign(normal=2.5), folds=3).best().coef, [2.5] + [0] * 6)
    assert_allclose(lasso("count ~ 1", DATA, "poisson").at(1).coef, np.log(DATA["count"].mean()))
    assert_allclose(ridge("normal ~ a + b", DATA[:1]).at(1).coef, [DATA.normal[0], 0, 0])
    ones = lasso("normal ~ 0 + one", DATA.assign(one=1.0), standardize=False).at(0.1)
    assert ones.coef["one"] == pytest.approx(DATA.normal.mean() - 0.1)


def test_separation_that_no_penalty_holds_is_named():
    data = DATA.assign(count=DATA["count"] * (DATA.g != "r"))
    assert lasso("count ~ a + g", data, "poisson", folds=4).best().converged
    with pytest.warns(linmod.SeparationWarning, match="gr"):
        lasso("count ~ a + g", data, "poisson", penalty_factor={"g": 0})


def test_each_group_has_its_own_path():
    data, options = DATA.assign(side=DATA.fold > 2), {"folds": 4, "weights": "w"}
    paths = lasso(FORMULA, data, by="side", **options)
    best = paths.best("1se")
    for key, part in data.groupby("side"):
        alone = lasso(FORMULA, part, **options)
        assert_allclose(paths.path.loc[key], alone.path, atol=1e-10)
        assert_allclose(paths.cv.loc[key], paths[key].cv)
        assert_allclose(paths[key].at(0.2).coef, alone.at(0.2).coef)
        assert best[key].lam == pytest.approx(alone.best("1se").lam)
        new = part.assign(g="new")
        assert_allclose(best.predict(new, unseen="mean"), alone.best("1se").predict(new, unseen="mean"))
    assert list(paths) == [False, True] and "by = side" in repr(paths)


def in_batches(data, library):
    if library == "dask":
        return pytest.importorskip("dask.dataframe").from_pandas(data, npartitions=3)
    if library == "polars":
        return pl.DataFrame(data.to_dict("list"), nan_to_null=True).lazy()
    table = pytest.importorskip("pyarrow").Table.from_pandas(data)
    return pytest.importorskip("pyarrow.dataset").dataset([table[:17], table[17:]])


@pytest.mark.parametrize(
    ("library", "family", "folds", "wide"),
    [
        ("dask", "gaussian", 5, False),
        ("dask", "poisson", "fold", True),
        ("polars", "gaussian", "fold", False),
        ("arrow", "poisson", 3, False),
        ("arrow", "gaussian", 3, True),
    ],
)
def test_lazy_data_gives_what_it_does_in_memory(library, family, folds, wide, monkeypatch):
    data = DATA.assign(a=DATA.a.where(DATA.index != 5), w=DATA.w - 1)
    options = {"family": family, "lambdas": [0.2, 0.05], "folds": folds, "weights": "w"}
    expected = lasso("count ~ a + g + offset(o)", data, **options)
    monkeypatch.setattr(engine, "MOST_GATHERED", 0)
    if wide:
        monkeypatch.setattr(engine, "_MOST_TALL", 0)
    path = lasso("count ~ a + g + offset(o)", in_batches(data, library), **options)
    assert_allclose(path.path, expected.path, atol=1e-9)
    assert_allclose(path.cv, expected.cv)
    fit = pickle.loads(pickle.dumps(path.at(0.1)))
    assert_allclose(fit.predict(DATA.drop(columns="fold")), expected.at(0.1).predict(DATA))


def test_a_bad_response_in_lazy_data_is_located():
    data = DATA.assign(count=DATA["count"].where(DATA.index != 40, -1))
    with pytest.raises(LinmodError, match="-1 in row 40"):
        lasso("count ~ a", in_batches(data, "arrow"), "poisson")


@pytest.mark.parametrize("folds", [10, "fold"])
def test_a_cross_validated_linear_path_reads_lazy_data_no_more_often_than_lm(folds, monkeypatch):
    passes, frames = [], PolarsReader.frames
    monkeypatch.setattr(PolarsReader, "frames", lambda *arguments: passes.append(1) or frames(*arguments))
    lazy = in_batches(pd.concat([DATA] * 500), "polars")
    lasso(FORMULA, lazy, folds=folds).best()
    ours = len(passes)
    linmod.lm(FORMULA, lazy)
    assert 0 < ours <= len(passes) - ours


def test_more_columns_than_lm_takes(tmp_path):
    rng = np.random.default_rng(0)
    level = np.arange(60_000) % 30_000
    data = pd.DataFrame({"y": rng.normal(size=60_000) + 50 * (level == 7), "g": pd.Categorical(level)})
    fit = lasso("y ~ g", data, lambdas=0.1).at(0.1)
    fit.save(tmp_path / "fit.json")
    assert linmod.load(tmp_path / "fit.json").selected == fit.selected == ["g7"]
    with pytest.raises(LinmodError, match="25,000"):
        linmod.lm("y ~ g", data)


def test_a_wide_frame_that_is_edited_later_is_noticed():
    values = np.random.default_rng(0).normal(size=(2000, 60))
    path = lasso("x0 ~ .", {f"x{j}": column for j, column in enumerate(values.T)}, lambdas=1)
    values[0, 1] += 1
    with pytest.raises(LinmodError, match="edited"):
        path.at(0.01)


def test_the_plot_shows_the_paths_and_the_curve():
    pytest.importorskip("matplotlib").use("Agg")
    path = lasso(FORMULA, DATA, folds=4)
    above, below = path.plot().axes
    assert_array_equal(above.lines[0].get_ydata(), path.path["a"])
    assert_array_equal(below.lines[0].get_ydata().astype(float), path.cv.deviance)
    assert [line.get_xdata()[0] for line in below.lines[-2:]] == [path.best().lam, path.best("1se").lam]
    for lambdas in (1e9, [1, 0]):
        assert len(lasso(FORMULA, DATA, lambdas=lambdas).plot().axes) == 1
    pytest.importorskip("matplotlib.pyplot").close("all")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lambdas": [1, -1]}, "lambda=-1 is not valid"),
        ({"lambdas": [np.nan]}, "not negative"),
        ({"lambdas": []}, "list of 1 to"),
        ({"lambdas": "all"}, "must be a number"),
        ({"l1_ratio": 1.5}, "from 0 to 1"),
        ({"folds": 1}, "from 2 to"),
        ({"folds": 2.5}, "whole number"),
        ({"folds": True}, "whole number"),
        ({"folds": 81}, "as many rows"),
        ({"folds": np.ones(80)}, "from 2 to"),
        ({"folds": [1, 2]}, "has 2 values"),
        ({"folds": DATA.fold.where(DATA.index != 3)}, "missing in row 3"),
        ({"folds": "binary", "family": "binomial"}, "one fold holds every row of a class"),
        ({"subset": "binary == 1", "family": "binomial"}, "no finite estimate"),
        ({"seed": -1}, "seed=-1"),
        ({"penalty_factor": {"z": 1}}, "not a term of the model"),
        ({"penalty_factor": {"a": -1}}, "not negative"),
        ({"penalty_factor": [1, 1]}, "must be a dict"),
        ({"standardize": "yes"}, "choose from"),
        ({"family": "negative_binomial"}, "cannot estimate theta"),
        ({"family": "binomial", "link": "cauchit"}, "convex"),
        ({"link": "log"}, "convex"),
        ({"family": families.Gamma("identity")}, "convex"),
        ({"family": "gamma"}, "is 0 in row"),
        ({"alpha": 1}, "l1_ratio"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(LinmodError, match=message):
        elastic_net("binary ~ a + g", DATA, **options)


def test_a_path_says_what_it_lacks():
    path = lasso(FORMULA, DATA)
    for call, message in [
        (path.best, "folds="),
        (lambda: path.cv, "folds="),
        (lambda: path.at(-1), "negative"),
    ]:
        with pytest.raises(LinmodError, match=message):
            call()
    with pytest.raises(AttributeError, match=r"path\.at\(0\.1\)\.predict"):
        path.predict(DATA)
    with pytest.raises(LinmodError, match="'min', '1se'"):
        lasso(FORMULA, DATA, folds=3).best("max")
