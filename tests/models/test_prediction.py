"""What a prediction reads from new rows, and what it warns of, through each door."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from support import ROOT, D

from linmod import LinmodError, SeparationWarning, datasets, glm, lm, load

WEIGHTED = D.assign(w=1000 * D.e, k=1)
# R's predict(fit, D[1, ], interval = "prediction", weights = 1000)
BOUNDS = [[-7.058858, 11.27331]]


def reloaded(fit, folder):
    fit.save(folder / "model.json")
    return load(folder / "model.json")


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize(
    "make",
    [
        lambda: lm("y ~ x", WEIGHTED, weights="w"),
        lambda: lm("y ~ x", WEIGHTED, weights="size * e", env={"size": 1000}),
        lambda: lm("y ~ x", WEIGHTED, weights="w / mean(w)"),
        lambda: lm("y ~ x", WEIGHTED, weights="w", by="k"),
        lambda: lm("y ~ x", pl.from_pandas(WEIGHTED).lazy(), weights="w"),
        lambda: glm("y ~ x", WEIGHTED, weights="w"),
    ],
)
def test_a_prediction_interval_reads_the_fits_weights_from_the_new_rows(make, saved, tmp_path):
    fit = reloaded(make(), tmp_path) if saved else make()
    assert_allclose(fit.predict(WEIGHTED[:1], interval="prediction")[["lower", "upper"]], BOUNDS, rtol=1e-6)
    bare = WEIGHTED[:1][["x", "k"]]
    assert fit.predict(bare, interval="confidence").notna().all(axis=None)
    with pytest.raises(LinmodError, match="pass weights="):
        fit.predict(bare, interval="prediction")


@pytest.mark.parametrize("weights", [1000, "w", "1000 * e", [1000.0]])
def test_weights_that_were_an_array_must_be_given_again(weights):
    fit = lm("y ~ x", D, weights=WEIGHTED.w)
    with pytest.raises(LinmodError, match="pass weights="):
        fit.predict(WEIGHTED[:1], interval="prediction")
    found = fit.predict(WEIGHTED[:1], interval="prediction", weights=weights)
    assert_allclose(found[["lower", "upper"]], BOUNDS, rtol=1e-6)


def test_a_weighted_model_of_version_1_asks_for_the_weights_that_its_file_does_not_name():
    with pytest.raises(LinmodError, match="pass weights="):
        load(ROOT / "tests/fixtures/saved/lm.json").predict({"x": [1], "g": ["a"]}, interval="prediction")


def test_names_that_only_the_weights_read_stay_out_of_a_file(tmp_path):
    lm("y ~ x", D, weights="1 + (a %in% chosen)", env={"chosen": ["q", "secret"]}).save(
        tmp_path / "model.json"
    )
    assert "secret" not in (tmp_path / "model.json").read_text()


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize("by", [None, "k"])
def test_a_row_that_rests_on_a_separated_coefficient_is_warned_of(by, saved, tmp_path):
    with pytest.warns(SeparationWarning):
        fit = glm("y ~ g", {"y": [0, 1, 1, 1, 1], "g": list("aaabb"), "k": [1] * 5}, "binomial", by=by)
    fit = reloaded(fit, tmp_path) if saved else fit
    assert_allclose(fit.predict({"g": ["a", None], "k": [1, 1]}), [2 / 3, np.nan])
    with pytest.warns(SeparationWarning, match="row 1 rests on a coefficient"):
        assert_allclose(fit.predict({"g": ["a", "b"], "k": [1, 1]}), [2 / 3, 1], atol=1e-6)


def test_the_call_shows_the_weights_offset_and_subset():
    cars = datasets.load("mtcars")
    options = {"weights": "hp", "subset": "gear > 3", "offset": "log(qsec)"}
    for fit in (lm("mpg ~ wt", cars, **options), glm("mpg ~ wt", cars, "gamma", link="log", **options)):
        for text in (str(fit.summary()), repr(fit), repr(lm("mpg ~ wt", cars, by="am", **options))):
            assert all(f"{name} = {value}" in text for name, value in options.items())


def test_influence_leaves_out_rows_of_zero_weight_and_keeps_incomplete_ones():
    data = D.assign(w=[0, *[1] * 9], x=[1, np.nan, *range(3, 11)])
    table = lm("y ~ x", data, weights="w", na_action="exclude", subset="y != 11").influence()
    pd.testing.assert_frame_equal(table, lm("y ~ x", data[1:9], na_action="exclude").influence())
    assert table.index.tolist() == list(range(1, 9)) and table.hat.isna().tolist() == [True] + [False] * 7
