import numpy as np
import pandas as pd
import pytest
from support import D

from linmod import LinmodError, RankWarning, SeparationWarning, datasets, emmeans, glm, lm, load, tukey_hsd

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
        (lambda: emmeans(lm("1 / y ~ a", D), "a", type="response"), "not 1/y"),
    ],
)
def test_bad_requests_are_explained(call, message):
    with pytest.raises(LinmodError, match=message):
        call()
