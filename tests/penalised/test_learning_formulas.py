"""What a formula learns from its rows, it learns in each fold without those that are held out."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import linmod
from linmod import elastic_net, lasso
from linmod.data.batches import PolarsReader

_rng = np.random.default_rng(0)
DATA = pd.DataFrame(
    {"x": _rng.lognormal(size=90), "g": _rng.choice(list("abc"), 90), "fold": np.arange(90) % 3}
)
DATA = DATA.assign(y=_rng.poisson(2 + np.sqrt(DATA.x)), w=_rng.choice([0, 1, 2.5], 90), o=_rng.random(90) / 9)
DATA.loc[[0, 3], "g"], DATA.loc[7, "x"] = "only in one fold", np.nan
LAMBDAS = [0.3, 0.05, 0.01]


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize(
    "term", ["scale(x)", "poly(x, 2)", "ns(x, df = 3)", "I(x > median(x))", "I(x - mean(x)):w"]
)
def test_cross_validation_is_a_refit_without_each_fold(term, family):
    formula, options = (
        f"y ~ {term} + g + offset(o)",
        {"lambdas": LAMBDAS, "standardize": False, "weights": "w"},
    )
    data = DATA.dropna() if "poly" in term or "(x)" in term else DATA
    total = np.zeros(3)
    for _, held in data.dropna().groupby("fold"):
        others = elastic_net(formula, data.drop(held.index), family, **options)
        for k, fit in enumerate(map(others.at, LAMBDAS)):
            eta = fit.predict(held, type="link", unseen="mean").to_numpy()
            total[k] += held.w @ fit.family.evaluate("deviance", eta, held.y.to_numpy(float))
    path = elastic_net(formula, data, family, folds="fold", **options)
    assert_allclose(path.cv.deviance, total / data.dropna().w.sum(), rtol=1e-8)
    assert_allclose(path.path, elastic_net(formula, data, family, **options).path)


@pytest.mark.parametrize(
    ("family", "link"), [("poisson", "identity"), ("binomial", "log"), ("binomial", "identity")]
)
def test_a_scale_that_standardising_undoes_changes_no_score(family, link):
    data = DATA.dropna().assign(x=lambda data: np.log(data.x))
    data["y"] = (data.x + data.o * 9 > 0.5) * (1 if family == "binomial" else data.y)
    plain, scaled = (lasso(f"y ~ {x}", data, family, LAMBDAS, "fold", link=link) for x in ("x", "scale(x)"))
    assert_allclose(scaled.cv.deviance, plain.cv.deviance, rtol=1e-6)


def test_so_it_does_for_several_classes():
    from linmod.sklearn import GLMClassifier

    data = DATA.dropna()
    classes = np.digitize(np.log(data.x) + 15 * data.o, [0.3, 1.3])
    plain, scaled = (
        GLMClassifier(f"~ {x} + w", alpha="cv", cv=3).fit(data, classes) for x in ("x", "scale(x)")
    )
    assert scaled.alpha_ == pytest.approx(plain.alpha_)


@pytest.mark.parametrize("library", ["polars", "arrow", "dask"])
@pytest.mark.parametrize("folds", [4, "fold"])
def test_lazy_data_agrees_and_is_read_no_more_often_than_by_lm(library, folds, monkeypatch):
    data, formula, passes, frames = DATA.dropna(), "y ~ poly(x, 2) + g", [], PolarsReader.frames
    if library == "dask":
        lazy = pytest.importorskip("dask.dataframe").from_pandas(data, npartitions=3)
    elif library == "arrow":
        lazy = pytest.importorskip("pyarrow.dataset").dataset(pytest.importorskip("pyarrow").table(data))
    else:
        lazy = pl.DataFrame(data.to_dict("list")).lazy()
    monkeypatch.setattr(PolarsReader, "frames", lambda *arguments: passes.append(1) or frames(*arguments))
    assert_allclose(
        lasso(formula, lazy, lambdas=LAMBDAS, folds=folds).cv,
        lasso(formula, data, lambdas=LAMBDAS, folds=folds).cv,
    )
    if ours := len(passes):
        linmod.lm(formula, lazy)
        assert ours + 1 <= len(passes) - ours  # with the one that collects the columns
