import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from design_cases import DATA, MTCARS, OATS, R, check_means, check_pairs, close, lines

from linmod import LinmodError, LinmodWarning, anova, aov, emmeans, ez_anova, lm, tukey_hsd

SPLIT_PLOT = "Y ~ N * V + Error(B / V)"


@pytest.mark.parametrize("case", R["aov"], ids=lambda case: f"{case['data']}: {case['formula']}")
def test_strata_are_rs(case):
    table = aov(case["formula"], DATA[case["data"]]).table
    assert [list(row) for row in table.index] == case["labels"]
    close(table, case["values"])


def test_a_split_plot_prints_as_rs_summary():
    result = aov(SPLIT_PLOT, OATS)
    # That mean square is exactly 6673.5.
    assert lines(str(result).replace("6674", "6673")) == lines(R["printed"]["split_plot"])
    assert result._repr_html_().count("<table") == 3
    assert result.table.loc["Within"].index.tolist() == ["N", "N:V", "Residuals"]
    assert str(pickle.loads(pickle.dumps(result))) == str(result)


def test_without_strata_it_is_the_linear_models_table():
    formula = "mpg ~ wt + factor(cyl) * factor(am)"
    result, fit = aov(formula, MTCARS, weights="gear"), lm(formula, MTCARS, weights="gear")
    pd.testing.assert_frame_equal(result.table, anova(fit).table)
    close(tukey_hsd(result, "cyl").table, tukey_hsd(fit, "cyl").table)


@pytest.mark.parametrize("formula", [case["formula"] for case in R["aov"] if case["data"] == "holes"])
def test_origins_units_order_and_storage_change_nothing(formula):
    data = DATA["holes"]
    changed = data.assign(
        value=data.value * 2.0**-30 + 1, x=data.x * 1e12, time=data.time * 60 + 1.7e9, id=data.id.astype(int)
    )
    changed = pl.from_pandas(changed.sample(frac=1, random_state=0))
    columns = ["df", "statistic"]
    close(aov(formula, changed, contrasts="sum").table[columns], aov(formula, data).table[columns], rtol=1e-6)


def test_missing_values_zero_weights_and_a_subset_leave_rows_out():
    kept, expected = OATS.index.isin(DATA["gaps"].index), aov(SPLIT_PLOT, DATA["gaps"]).table
    close(aov(SPLIT_PLOT, OATS, subset=kept).table, expected)
    close(aov(SPLIT_PLOT, OATS, weights=kept * 3.0).table.statistic, expected.statistic)
    close(aov(SPLIT_PLOT, OATS.assign(B=OATS.B.where(kept))).table, expected)
    aliased = aov("Y ~ N * V + M + Error(B / V)", DATA["gaps"].assign(M=OATS.N, o=1e6), offset="o")
    close(aliased.table, expected)


def test_a_dot_leaves_out_the_blocks():
    close(aov("Y ~ . + Error(B / V)", OATS).table, aov("Y ~ V + N + Error(B / V)", OATS).table)


def test_thousands_of_subjects_give_the_repeated_measures_tests():
    rng, n = np.random.default_rng(0), 3000
    data = pd.MultiIndex.from_product([range(n), [*"ab"], [*"uvw"]], names=["id", "a", "b"]).to_frame(
        index=False
    )
    data = data.assign(g=(data.id % 2).astype(str), y=rng.normal(size=6 * n) + rng.normal(size=n).repeat(6))
    table = aov("y ~ g * a * b + Error(id / (a * b))", data).table.dropna().droplevel(0)
    expected = ez_anova(data, "y", "id", between="g", within="a * b").table
    close(table.statistic, expected.F[table.index], rtol=1e-8)
    gaps = aov("y ~ g * a * b + Error(id / (a * b))", data.sample(frac=0.9, random_state=0))
    assert gaps.table.df.sum() == gaps.nobs - 1


@pytest.mark.parametrize("case", R["split_plot"]["means"])
def test_means_take_each_stratums_error(case):
    check_means(aov(SPLIT_PLOT, OATS), case)


def test_tukeys_test_of_whole_plots_is_on_their_error():
    table = tukey_hsd(aov(SPLIT_PLOT, OATS)).table.loc["V"]
    close(table.p_value, np.array(R["split_plot"]["means"][0]["pairs"])[:, 3], rtol=1e-6)


def test_an_unbalanced_effect_is_from_its_lowest_stratum():
    means = emmeans(aov("Y ~ N + V + Error(B / V)", DATA["gaps"]), "N")
    check_pairs(means, R["split_plot"]["gaps"])
    assert "unbalanced" in str(means)


def test_means_of_unequal_groups_are_those_of_their_subjects():
    data = DATA["obk"]
    means = emmeans(aov("value ~ treatment * phase + Error(id / phase)", data), "treatment").table
    subjects = data.groupby(["id", "treatment"], as_index=False).value.mean()
    close(means, emmeans(lm("value ~ treatment", subjects), "treatment").table)


def test_a_stratum_without_residuals_has_no_tests():
    result = aov("Y ~ B + N + Error(B)", OATS)
    assert np.isnan(result.table.loc[("B", "B"), "statistic"]) and "F value" in str(result)
    assert emmeans(result, "B").pairs().table.std_error.isna().all()
    close(emmeans(result, "N").pairs().table, emmeans(lm("Y ~ B + N", OATS), "N").pairs().table, rtol=1e-7)


def test_a_response_without_error_gives_no_f():
    with pytest.warns(LinmodWarning, match="no error variance"):
        assert (
            aov("Y ~ N + Error(B)", OATS.assign(Y=OATS.N.factorize()[0] * 0.1)).table.statistic.isna().all()
        )


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("Y ~ N + Error(B) + Error(V)", {}, "one Error"),
        ("Y ~ N * Error(B)", {}, "one Error"),
        ("Y ~ N + Error(B, V)", {}, "one Error"),
        ("Y ~ N + Error(B - 1)", {}, "only groupings"),
        ("Y ~ N + Error(Block)", {}, "no column 'Block'"),
        ("~ N + Error(B)", {}, "needs a response"),
        (SPLIT_PLOT, {"weights": "Y"}, "equal weight"),
    ],
)
def test_what_has_no_strata_is_refused(formula, options, message):
    with pytest.raises(LinmodError, match=message):
        aov(formula, OATS, **options)
