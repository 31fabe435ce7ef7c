"""Adding terms whose variables have missing values."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from linmod import LinmodWarning, add1, datasets, glm, lm, step

MTCARS = datasets.load("mtcars")
GAPS = MTCARS.assign(hp=MTCARS["hp"].mask(np.isin(np.arange(32), [1, 4, 8])))


@pytest.mark.parametrize("data", [GAPS, pl.DataFrame(GAPS.to_dict("list"), nan_to_null=True).lazy()])
def test_add1_compares_models_on_the_complete_rows(data):
    with pytest.warns(LinmodWarning, match="29 rows .* 32"):
        table = add1(lm("mpg ~ wt", data), "~ . + hp + qsec").table
    # R's add1
    np.testing.assert_allclose(table["rss"], [271.861053, 191.734430, 187.507350])
    np.testing.assert_allclose(table["aic"], [68.9018628, 60.7756469, 60.1291443])
    assert table.loc["hp", "statistic"] == pytest.approx(80.1266222 / (191.734430 / 26))


@pytest.mark.parametrize("family", ["poisson", "gamma"])
def test_add1_of_a_glm_allows_for_a_level_that_the_missing_rows_take_away(family):
    data = MTCARS.assign(hp=MTCARS["hp"].mask(MTCARS["gear"] == 5))
    with pytest.warns(LinmodWarning, match="27 rows"):
        table = add1(glm("carb ~ factor(gear)", data, family), "~ . + hp + wt").table
    expected = add1(glm("carb ~ factor(gear)", data.dropna(), family), "~ . + hp + wt").table
    pd.testing.assert_frame_equal(table, expected)


def test_step_searches_on_the_rows_that_are_complete_for_its_scope():
    with pytest.warns(LinmodWarning, match="29 rows"):
        chosen = step(lm("mpg ~ wt", GAPS), "~ . + hp + qsec", trace=False)
    pd.testing.assert_series_equal(chosen.coef, lm("mpg ~ wt + qsec", GAPS.dropna()).coef)
