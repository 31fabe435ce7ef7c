import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import D

from linmod import (
    LinmodError,
    LinmodWarning,
    RankWarning,
    SeparationWarning,
    datasets,
    emmeans,
    emtrends,
    glm,
    lm,
    load,
    tukey_hsd,
)

MTCARS = datasets.load("mtcars")
CELLS = lm("mpg ~ factor(cyl) * factor(am)", MTCARS)


def test_tukey_is_model_based_whatever_the_order_of_terms():
    first, last = (lm(f"mpg ~ {terms}", MTCARS) for terms in ("factor(cyl) + wt", "wt + factor(cyl)"))
    table = tukey_hsd(first, "cyl").table
    pd.testing.assert_frame_equal(table, tukey_hsd(last, "factor(cyl)").table, rtol=1e-10)
    assert table.loc["6-4", "estimate"] == pytest.approx(first.coef["factor(cyl)6"])
    pairs = emmeans(first, "cyl").pairs(reverse=True).table
    assert list(pairs.index) == ["cyl6 - cyl4", "cyl8 - cyl4", "cyl8 - cyl6"]
    np.testing.assert_allclose(pairs[table.columns], table, rtol=1e-12)


def test_letters_agree_with_the_tests_among_many_unequal_groups():
    rng = np.random.default_rng(2)
    group = np.repeat(np.arange(45), rng.integers(2, 40, 45))
    result = tukey_hsd(lm("y ~ factor(g)", {"g": group, "y": rng.normal(np.sin(group), 1)}))
    letters = result.letters
    shared = [bool(set(letters[b]) & set(letters[a])) for b, a in result.table.index.str.split("-")]
    assert shared == (result.table["p_value"] >= 0.05).tolist()


def test_an_empty_cell_has_no_mean_letter_or_place_in_the_family():
    with pytest.warns(RankWarning):
        result = tukey_hsd(lm("y ~ a * b", D.iloc[:-1]), "a:b")
    filled = tukey_hsd(lm("y ~ cell", D.iloc[:-1].assign(cell=D["a"] + ":" + D["b"])))
    assert result.letters["r:v"] == "" and np.isnan(result.means.loc["r:v", "estimate"])
    np.testing.assert_allclose(sorted(result.table["p_value"].dropna()), sorted(filled.table["p_value"]))


def test_nested_factors_are_averaged_over_the_levels_that_exist():
    data = D.assign(plot=D["a"] + D["b"]).iloc[:-1]
    with pytest.warns(RankWarning):
        fit = lm("y ~ a / plot", data)
    cells = data.groupby(["a", "plot"])["y"].mean()
    np.testing.assert_allclose(emmeans(fit, "a").table["estimate"], cells.groupby("a").mean())
    np.testing.assert_allclose(emmeans(fit, "plot").table["estimate"], cells)


def test_separation_spoils_only_the_group_it_concerns():
    with pytest.warns(SeparationWarning):
        fit = glm("y ~ g", {"y": [0, 0, 2, 4, 5, 7], "g": list("aabbcc")}, "poisson")
    with pytest.warns(SeparationWarning):
        means = emmeans(fit, "g", type="response")
    np.testing.assert_allclose(means.table["estimate"], [0, 3, 6], atol=1e-6)
    assert means.table["std_error"].isna().tolist() == [True, False, False]
    assert means.pairs().table["p_value"].isna().tolist() == [True, True, False]


@pytest.mark.parametrize(
    "terms",
    [
        "a * ns(x, 2)",
        "ordered(a) + log(x) + offset(e)",
        "a + I(x * (a == 'p')) + x",
        "interaction(a, b) + x",
        "a + b + day",
        "0 + a + x:flag",
    ],
)
def test_means_are_averages_of_predictions(terms):
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(D["e"] * 10, "D")
    data = D.assign(day=days, flag=D["b"] == "u")
    fit = lm(f"y ~ {terms}", data)
    grid = data[["a"]].drop_duplicates().merge(data[["b", "flag"]].drop_duplicates(), "cross")
    predicted = fit.predict(grid.assign(x=5.5, e=D["e"].mean(), day=days.mean()))
    np.testing.assert_allclose(emmeans(fit, "a").table["estimate"], predicted.groupby(grid["a"]).mean())


def test_many_crossed_factors_need_no_full_grid():
    rng = np.random.default_rng(0)
    data = {f"f{i}": rng.choice(list("abcd"), 400) for i in range(30)} | {"y": rng.normal(size=400)}
    fit = lm("y ~ .", data, contrasts="sum")
    assert emmeans(fit, "f0").table.loc["a", "estimate"] == pytest.approx(fit.coef.iloc[:2].sum())


def test_by_at_and_their_spellings():
    table = emmeans(CELLS, "cyl", by="am").table
    assert list(table.columns) == ["estimate", "std_error", "df", "lower", "upper"]
    assert table.loc[("8", "1"), "estimate"] == pytest.approx(15.4)
    for term in ("~ cyl | am", "cyl * am", ["factor(cyl)", "am"]):
        pd.testing.assert_frame_equal(emmeans(CELLS, term).table, table)
    np.testing.assert_allclose(emmeans(CELLS, "cyl", at={"am": 1}).table, table.xs("1", level="am"))
    assert emmeans(CELLS, "1").table["estimate"].item() == pytest.approx(table["estimate"].mean())


def test_a_loaded_model_needs_only_its_covariates_values(tmp_path):
    fit = lm("mpg ~ factor(cyl) * wt", MTCARS)
    fit.save(tmp_path / "fit.json")
    loaded = load(tmp_path / "fit.json")
    table = tukey_hsd(loaded, at={"wt": MTCARS["wt"].mean()}).table
    pd.testing.assert_frame_equal(table, tukey_hsd(fit).table, rtol=1e-12)
    with pytest.raises(LinmodError, match="at="):
        tukey_hsd(loaded)


def test_predictors_may_have_any_name():
    data = D.rename(columns={"a": "my a", "b": "contrast"})
    pairs = emmeans(lm("y ~ `my a` * contrast", data), "my a", by="contrast").pairs()
    np.testing.assert_array_equal(pairs.table, emmeans(lm("y ~ a * b", D), "a", by="b").pairs().table)
    assert str(pairs).startswith("contrast = u:")


def test_robust_errors_carry_over_to_differences():
    fit = lm("mpg ~ factor(am) + wt", MTCARS)
    error = emmeans(fit, "am", vcov="HC3").pairs().table["std_error"].item()
    assert error == pytest.approx(fit.vcov("HC3").iloc[1, 1] ** 0.5)


def test_plots_draw_the_tables_numbers():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    tukey, means = tukey_hsd(CELLS, "cyl:am"), emmeans(CELLS, "cyl", by="am")
    drawn = tukey.plot().axes[0].collections[0].get_segments()
    np.testing.assert_allclose([segment[:, 0] for segment in drawn], tukey.table[["lower", "upper"]])
    assert [text.get_text() for text in tukey.plot("means").axes[0].texts] == tukey.letters.tolist()
    traces = [line.get_ydata() for line in means.plot().axes[0].lines]
    np.testing.assert_allclose(np.ravel(traces), means.table["estimate"])
    assert [text.get_text() for text in means.plot(letters=True).axes[0].texts] == means.letters().tolist()
    assert len(means.pairs().plot().axes[0].get_yticks()) == 6
    assert len(tukey_hsd(CELLS).plot().axes[0].get_yticks()) == 3 + 1 + 15
    pyplot.close("all")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tukey_hsd(lm("mpg ~ cyl", MTCARS), "cyl"), r"write factor\(cyl\)"),
        (lambda: tukey_hsd(lm("mpg ~ wt", MTCARS)), "name the term"),
        (lambda: tukey_hsd(CELLS, "cyl", level=95), "between 0 and 1"),
        (lambda: emmeans(CELLS, "cyll"), "did you mean 'cyl'"),
        (lambda: emmeans(CELLS, "cyl", by="cyl"), "more than once"),
        (lambda: emmeans(CELLS, "cyl", at={"am": 2}), "no level '2'"),
        (lambda: emmeans(CELLS, "cyl").pairs("dunn"), "holm"),
        (lambda: emmeans(lm("y ~ a + x", D), "a", at={"x": "high"}), "finite numbers"),
        (lambda: emmeans(lm("y ~ a + x", D), "x").pairs(), "only one mean"),
        (lambda: emmeans(lm("exp(y) ~ a", D), "a", type="response"), "not exp"),
    ],
)
def test_bad_requests_are_explained(call, message):
    with pytest.raises(LinmodError, match=message):
        call()


def separated_means():
    with pytest.warns(SeparationWarning):
        fit = glm("cbind(s, f) ~ g", {"g": list("abc"), "s": [0, 5, 12], "f": [20, 15, 8]}, "binomial")
    with pytest.warns(SeparationWarning):
        return emmeans(fit, "g")


def test_a_separated_mean_counts_in_the_family_and_the_letters():
    means, z = separated_means(), np.log(4.5) / np.sqrt(1 / 5 + 1 / 15 + 1 / 12 + 1 / 8)
    single = 2 * stats.norm.sf(z)
    expected = {
        "tukey": stats.studentized_range.sf(z * 2**0.5, 3, np.inf),
        "scheffe": stats.chi2.sf(z * z, 2),
    }
    expected |= {"holm": 3 * single, "fdr": 3 * single, "BY": 5.5 * single, "sidak": 1 - (1 - single) ** 3}
    for adjust, p_value in expected.items():
        np.testing.assert_allclose(means.pairs(adjust).table["p_value"], [np.nan, np.nan, p_value], rtol=1e-6)
    assert "a family of 3 estimates" in str(means.pairs())
    assert means.letters().tolist() == ["a", "a", "a"]
    assert means.letters("none").tolist() == ["ab", "a", "b"]
    # The separated contrast is independent of the other, so Dunnett's adjustment is Sidak's.
    dunnett = means.contrast("trt.vs.ctrl", ref="b").table["p_value"]
    np.testing.assert_allclose(dunnett, [np.nan, 1 - (1 - single) ** 2], rtol=1e-5)


RATES = (D.groupby("a")["y"].sum() / D.groupby("a")["e"].sum()).to_numpy()


@pytest.mark.parametrize("offset", ["log(e)", np.log(D["e"])], ids=["expression", "array"])
def test_an_offset_argument_is_held_at_its_own_mean(offset):
    means = emmeans(glm("y ~ a", D, "poisson", offset=offset), "a", type="response")
    np.testing.assert_allclose(means.table["estimate"], RATES * stats.gmean(D["e"]))
    assert "Offset used: 0.8541" in str(means)


def test_an_offset_term_is_taken_at_its_columns_mean_beside_the_argument():
    fit = glm("y ~ a + offset(log(x))", D, "poisson", offset="log(e)")
    shift = emmeans(fit, "a").table["estimate"] - emmeans(fit, "a", offset=0).table["estimate"]
    np.testing.assert_allclose(shift, np.log(5.5) + np.log(D["e"]).mean())


@pytest.mark.parametrize(
    ("formula", "offset"), [("y ~ a + offset(log(e))", None), ("y ~ a", "log(e)"), ("y ~ a", np.log(D["e"]))]
)
def test_the_offset_can_be_set_and_then_needs_no_rows(formula, offset, tmp_path):
    glm(formula, D, "poisson", offset=offset).save(tmp_path / "fit.json")
    fit = load(tmp_path / "fit.json")
    means = emmeans(fit, "a", type="response", offset=np.log(100))
    np.testing.assert_allclose(means.table["estimate"], 100 * RATES)
    np.testing.assert_allclose(tukey_hsd(fit, "a", offset=0).means["estimate"], np.log(RATES))
    with pytest.raises(LinmodError, match="= avoids"):
        emmeans(fit, "a")


def test_at_can_give_the_column_of_an_offset_argument():
    fit = glm("y ~ a", D, "poisson", offset="log(e)")
    np.testing.assert_allclose(emmeans(fit, "a", at={"e": 1}, type="response").table["estimate"], RATES)
    for options, message in [({"offset": 0, "at": {"e": 1}}, "not both"), ({"offset": "e"}, "finite number")]:
        with pytest.raises(LinmodError, match=message):
            emmeans(fit, "a", **options)
    with pytest.raises(LinmodError, match="no offset"):
        emmeans(CELLS, "cyl", offset=0)


@pytest.mark.parametrize(
    ("terms", "term", "noted"),
    [
        ("factor(vs) * factor(am)", "vs", True),
        ("factor(vs) * wt", "vs", True),
        ("factor(vs) * factor(am)", "vs | am", False),
        ("factor(vs) * factor(am)", "vs:am", False),
        ("factor(vs) * wt + factor(am)", "am", False),
    ],
)
def test_means_note_an_interaction_that_they_hide(terms, term, noted):
    means = emmeans(lm(f"mpg ~ {terms}", MTCARS), term)
    assert ["interactions" in str(report) for report in (means, means.pairs())] == [noted, noted]


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_clustered_means_have_one_degree_of_freedom_less_than_the_clusters(family):
    fit = glm("carb ~ factor(am) * wt", MTCARS.assign(site=np.arange(32) % 6), family)
    slopes, own = emtrends(fit, "am", "wt", cluster="site"), fit.tidy(cluster="site").iloc[3]
    for report in (emmeans(fit, "am", cluster="site"), slopes, slopes.pairs(), slopes.contrast()):
        assert (report.table["df"] == 5).all() and "6 clusters" in str(report)
    assert slopes.pairs().table["p_value"].item() == pytest.approx(2 * stats.t.sf(abs(own["statistic"]), 5))
    assert "6 clusters" in str(tukey_hsd(fit, "am", cluster="site"))


def test_robust_differences_keep_their_digits_beside_a_huge_variance():
    noise = np.random.default_rng(0).normal(size=(3, 100)) * [[1], [1], [1e8]]
    fit = lm("y ~ g", {"y": noise.ravel(), "g": np.repeat(list("abc"), 100)})
    error = emmeans(fit, "g", vcov="HC0").pairs().table["std_error"].iloc[0]
    assert error == pytest.approx(np.sqrt(noise[:2].var(axis=1).sum() / 100), rel=1e-6)


def test_a_difference_with_no_variance_has_no_test():
    fit = lm("y ~ a", D)
    with pytest.warns(LinmodWarning, match="are 0 under this covariance"):
        table = emmeans(fit, "a", cluster="a").pairs().table
    assert (table["std_error"] == 0).all() and table["p_value"].isna().all()


def test_tukey_does_not_take_a_sum_of_terms_for_their_cells():
    with pytest.raises(LinmodError, match="not one term"):
        tukey_hsd(CELLS, "cyl + am")
