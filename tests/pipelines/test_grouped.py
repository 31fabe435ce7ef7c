"""Fits with by=: equal to R's on each group, and a degenerate group spoils no other."""

import datetime
import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal, assert_series_equal
from support import B, fixture

import linmod
from linmod import ConvergenceWarning, LinmodError, LinmodWarning, RankWarning, SeparationWarning, glm, lm

R = fixture("groups")
DATA = pd.DataFrame(R["data"])
KEYS = ["site", "year"]
MODELS = {
    "lm": lambda data, **by: lm("y ~ x + g", data, weights="w", **by),
    "poisson": lambda data, **by: glm("count ~ x + g + offset(log(e))", data, "poisson", **by),
    "binomial": lambda data, **by: glm("cbind(count, misses) ~ x + g", data, "binomial", **by),
    "gamma": lambda data, **by: glm("size ~ x + g", data, "gamma", link="log", **by),
    "negative_binomial": lambda data, **by: glm("count ~ x + g", data, "negative_binomial", **by),
}


def stacked(name, field):
    return np.concatenate([np.atleast_1d(group[field]) for group in R["fits"][name]])


def beside_b(bad):
    """B as the group "good", and `bad` as the group "bad"."""
    return pd.concat([B.assign(k="good"), bad.assign(k="bad")], ignore_index=True)


@pytest.mark.parametrize("name", MODELS)
def test_every_group_equals_r(name):
    fits = MODELS[name](DATA, by=KEYS)
    assert list(fits) == [(group["site"], group["year"]) for group in R["fits"][name]]
    tidy, glance = fits.tidy(conf_int=True), fits.glance()
    assert list(tidy.columns[:7]) == [*KEYS, "term", "estimate", "std_error", "statistic", "p_value"]
    assert_allclose(tidy.iloc[:, 3:7], stacked(name, "table"), rtol=2e-6)
    # R interpolates its profile with a spline.
    assert_allclose(tidy[["lower", "upper"]], stacked(name, "confint"), atol=1e-10 if name == "lm" else 1e-3)
    assert_allclose(fits.tidy(vcov="HC3").std_error, stacked(name, "hc3"), rtol=2e-6)
    for field in ("nobs", "df_residual", "deviance", "aic"):
        assert_allclose(glance[field], stacked(name, field), rtol=1e-7)
    assert list(glance.columns[:2]) == KEYS and glance.reason.isna().all() and fits.reasons.empty

    new = glance[KEYS].merge(pd.DataFrame(R["new"]), how="cross")
    link = fits.predict(new, type="link", se=True)
    assert_allclose(link, np.column_stack([stacked(name, "link"), stacked(name, "link_se")]), rtol=2e-6)
    if name == "lm":
        assert_allclose(
            fits.predict(new, interval="prediction", weights=1), stacked(name, "prediction"), rtol=1e-10
        )
    if name != "negative_binomial":
        assert_allclose(fits.tidy(cluster="firm").std_error, stacked(name, "clustered"), rtol=2e-6)


@pytest.mark.parametrize("name", MODELS)
def test_a_key_gives_the_full_fit_of_its_rows(name):
    fits = MODELS[name](DATA, by="site")
    options = {"conf_int": True, "level": 0.9, "exponentiate": True, "method": "wald"}
    tidy, glance = fits.tidy(**options).set_index("site"), fits.glance().set_index("site")
    for key, fit in fits.items():
        part = DATA[DATA.site == key]
        alone = MODELS[name](part)
        assert str(fit.summary()) == str(alone.summary())
        assert_frame_equal(fit.tidy(**options), tidy.loc[key].reset_index(drop=True), rtol=1e-13)
        assert_allclose(glance.loc[[key], fit.glance().columns].astype(float), fit.glance().astype(float))
        assert_series_equal(fit.coef, fits.coef.loc[key], check_exact=True, check_names=False)
        assert_series_equal(fit.se, fits.se.loc[key], check_names=False)
        assert_frame_equal(fit.influence(), alone.influence())
        assert_series_equal(fit.update(". ~ . + firm").coef, alone.update(". ~ . + firm").coef)
        assert_series_equal(fits.fitted.loc[alone.fitted.index], alone.fitted)
        assert_series_equal(fits.residuals().loc[alone.fitted.index], alone.residuals())
        assert_frame_equal(
            fits.predict(DATA, interval="confidence").loc[part.index],
            alone.predict(part, interval="confidence"),
        )


@pytest.mark.parametrize("name", MODELS)
def test_a_single_group_is_the_plain_fit(name):
    glance, alone = MODELS[name](DATA.assign(k=1), by="k").glance(), MODELS[name](DATA).glance()
    assert_allclose(glance[alone.columns].astype(float), alone.astype(float), rtol=1e-13)


@pytest.mark.filterwarnings("ignore::linmod.LinmodWarning")
@pytest.mark.parametrize("family", [None, "poisson", "negative_binomial"])
@pytest.mark.parametrize("na_action", ["omit", "exclude"])
def test_residuals_and_robust_errors_are_each_groups_own_among_awkward_rows(family, na_action):
    random, n = np.random.default_rng(3), 400
    data = pd.DataFrame({"x": random.normal(1e6, 1, n), "y": random.negative_binomial(2, 0.3, n)})
    data = data.assign(g=random.choice(list("abc"), n), w=random.integers(4, size=n), k=np.arange(n) % 8)
    data.loc[::11, "x"] = data.loc[data.k == 0, "x"] = np.nan
    data.loc[data.k == 1, "y"] = 3  # a perfect fit
    data.loc[(data.k == 2) & (data.g == "c"), "w"] = 0  # rows that the fit does not determine
    data.loc[(data.k == 3) & (data.g == "c"), "g"] = "b"
    data.loc[3, ["g", "w"]] = "c", 1  # leverage 1
    options = {"weights": "w", "by": "k", "na_action": na_action}
    fits = glm("y ~ x + g", data, family, **options) if family else lm("y ~ x + g", data, **options)
    own = [fits[key] for key in range(1, 8)]
    for type in ("response", "pearson", "deviance", "working"):
        found, expected = fits.residuals(type), pd.concat(fit.residuals(type) for fit in own)
        assert_series_equal(found.loc[expected.index], expected, check_exact=True)
        assert found.drop(expected.index).isna().all()
    for type in ("HC0", "HC1", "HC2", "HC3"):
        expected = [np.full(4, np.nan), *(fit.tidy(vcov=type).std_error for fit in own)]
        assert_allclose(fits.tidy(vcov=type).std_error, np.concatenate(expected), rtol=1e-9, atol=1e-12)


def test_it_is_a_mapping():
    fits = lm("y ~ x", DATA, by=["year"])
    assert len(fits) == 2 and list(fits.keys()) == [2020, 2021] and fits.by == ["year"]
    assert 2020 in fits and 1999 not in fits and fits.get(1999) is None
    assert fits[(2020,)].nobs == fits[2020].nobs == 79
    with pytest.raises(KeyError, match="no group 1999 by year; there are 2020, 2021"):
        fits[1999]
    assert "by = year" in repr(fits) and "Coefficients of 2 groups" in repr(fits)


def test_array_options_and_subset_follow_their_rows():
    weights, offset = DATA.w.to_numpy() - 1.0, DATA.e.to_numpy()
    options = {"weights": weights, "offset": offset, "env": {"v": DATA.misses.to_numpy()}}
    fits = lm("y ~ x + v", DATA, by="site", subset="year == 2020", **options)
    alone = lm("y ~ x + v", DATA, subset="year == 2020 & site == 'north'", **options)
    assert_allclose(fits.coef.loc["north"], alone.coef)
    assert fits.glance().nobs[0] == alone.nobs
    assert_allclose(fits["north"].update(". ~ . + g").coef, alone.update(". ~ . + g").coef)
    assert list(lm("y ~ x", DATA, by=KEYS, subset="site == 'north' | year == 2021")) == [
        ("north", 2020),
        ("north", 2021),
        ("south", 2021),
    ]


def test_a_row_with_a_missing_key_is_in_no_group():
    data = DATA.assign(site=DATA.site.where(DATA.index >= 10))
    fits = lm("y ~ e", data, by=KEYS, na_action="exclude")
    assert fits.glance().nobs.sum() == len(data) - 10
    assert_array_equal(fits.fitted.isna(), data.site.isna())
    assert_series_equal(fits.predict(data), fits.fitted)
    with pytest.raises(LinmodError, match="site is missing in row 0"):
        lm("y ~ e", data, by=KEYS, na_action="fail")


def test_keys_with_many_levels_make_only_the_combinations_present():
    data = pd.DataFrame({"a": np.repeat(np.arange(300.0), 3), "y": np.arange(900.0)})
    data = data.assign(b=-data.a, a=data.a.where(data.index > 0))
    fits = lm("y ~ 1", data, by=["a", "b"])
    assert len(fits) == 300 and fits[7, -7].coef.iloc[0] == 22 and fits[0, 0].nobs == 2
    assert_allclose(fits.predict({"a": [7, 7], "b": [-7, -8]}, unseen="nan"), [22, np.nan])


def test_transforms_are_learned_once_from_all_rows():
    data = DATA.dropna()
    by_hand = lm("y ~ z", data.assign(z=(data.x - data.x.mean()) / data.x.std()), by="site")
    assert_allclose(lm("y ~ scale(x)", data, by="site").coef, by_hand.coef)
    assert list(lm("y ~ .", data[["y", "x", "site"]], by="site").coef.columns) == ["(Intercept)", "x"]


@pytest.mark.parametrize(
    ("bad", "formula", "category", "reason", "absent"),
    [
        (B.assign(x=3.0), "y ~ x", RankWarning, "x is constant", ["x"]),
        (B.assign(y=np.nan), "y ~ x", RankWarning, "no usable rows", ["(Intercept)", "x"]),
        (B.head(2), "y ~ x", RankWarning, "no residual degrees of freedom", []),
        (B.head(2), "y ~ x + z", RankWarning, "2 rows for 3 coefficients", ["(Intercept)", "x", "z"]),
        (B.assign(z=2 * B.x), "y ~ x + z", RankWarning, "z depends on 'x'", ["x", "z"]),
        (B.assign(g="a"), "y ~ x + g", RankWarning, "g lacks the level 'b'", ["gb"]),
        (B.assign(g="b"), "y ~ x + g", RankWarning, "g lacks the level 'a'", ["ga"]),
        (B.assign(y=1.0), "y ~ x", LinmodWarning, "the response y is constant", []),
    ],
)
def test_a_degenerate_group_has_a_reason_and_spoils_no_other(bad, formula, category, reason, absent):
    with pytest.warns(category, match=f"1 of 2 groups: .k = 'bad'.*{reason}") as caught:
        fits = lm(formula, beside_b(bad), by="k")
    assert len(caught) == 1 and list(fits.reasons.index) == ["bad"] and reason in fits.glance().reason[0]
    tidy = fits.tidy(conf_int=True)
    assert list(tidy.term[tidy.estimate.isna()]) == absent
    whole = B.assign(g=pd.Categorical(B.g, ["b", "a"])) if absent == ["ga"] else B
    for key, expected in (("good", lm(formula, whole)), ("bad", fits["bad"])):
        rows = tidy[tidy.k == key].drop(columns="k").reset_index(drop=True)
        assert_frame_equal(rows, expected.tidy(conf_int=True), rtol=1e-12)
    assert "Coefficients" in str(fits["bad"].summary())


def test_a_name_means_the_same_contrast_where_the_reference_level_is_absent():
    data = DATA[(DATA.site == "north") | (DATA.g != "a")]
    with pytest.warns(RankWarning, match="lacks the level 'a'"):
        fits = lm("y ~ x + relevel(g, 'a')", data, by="site")
    alone = lm("y ~ x + g", data[data.site == "south"])
    assert_allclose(fits.coef.loc["south"], [np.nan, alone.coef["x"], np.nan, np.nan])
    new = pd.DataFrame({"site": "south", "x": 1.0, "g": ["b", "c", "a"]})
    with pytest.warns(RankWarning, match="row 2 is NaN.*lacks the level 'a'"):
        predicted = fits.predict(new, interval="confidence")
    assert_allclose(predicted[:2], alone.predict(new[:2], interval="confidence"))
    assert predicted.iloc[2].isna().all()


def with_a_rare_first_level():
    """Only group 0 has a, and only groups 0 and 1 have b, while all three have c and d."""
    g = [*"abcd" * 2, *"bcd" * 2, *"cd" * 3]
    return pd.DataFrame({"k": [0] * 8 + [1] * 6 + [2] * 6, "g": g, "y": np.sin(np.arange(20)), "one": 1})


@pytest.mark.filterwarnings("ignore::linmod.RankWarning")
@pytest.mark.parametrize("by", ["k", ["one", "k"]])
@pytest.mark.parametrize("dtype", [object, "category"])
@pytest.mark.parametrize("term", ["g", "factor(g)", "C(g)"])
def test_the_reference_is_the_first_of_the_levels_that_most_groups_have(by, dtype, term):
    data = with_a_rare_first_level()
    coef = lm(f"y ~ {term}", data.astype({"g": dtype}), by=by).coef
    means = data.pivot_table("y", "k", "g")
    assert list(coef) == ["(Intercept)", *(term + level for level in "abd")]
    assert_allclose(coef, np.column_stack([means.c, means[["a", "b", "d"]].sub(means.c, axis=0)]))


@pytest.mark.filterwarnings("ignore::linmod.RankWarning")
def test_rows_of_zero_weight_do_not_give_a_group_a_level():
    data = with_a_rare_first_level()
    weights = ((data.k != 2) | (data.g != "c")) * 1.0
    assert list(lm("y ~ g", data, by="k", weights=weights).coef)[1:] == ["ga", "gb", "gc"]


@pytest.mark.filterwarnings("ignore::linmod.RankWarning")
@pytest.mark.parametrize(
    "term", ["relevel(g, 'b')", "C(g, Treatment('b'))", "factor(g, c('b', 'a', 'c', 'd'))", "arranged"]
)
def test_a_reference_that_the_user_chose_stays(term):
    data = with_a_rare_first_level().assign(arranged=lambda d: pd.Categorical(d.g, list("bacd")))
    assert [name[-1] for name in lm(f"y ~ {term}", data, by="k").coef][1:] == ["a", "c", "d"]


def test_a_dependence_that_every_group_has_hides_nothing():
    with pytest.warns(RankWarning, match="2 of 2 groups"):
        fits = lm("y ~ g + h", DATA.assign(h=DATA.g == "c"), by="site")
    assert_allclose(fits.coef.iloc[:, :3], lm("y ~ g", DATA, by="site").coef)


def test_a_group_with_further_dependences_leaves_the_shared_one_harmless():
    cars = linmod.datasets.load("mtcars")
    with pytest.warns(RankWarning):
        fits = lm("mpg ~ wt + I(1000 * wt)", cars, by="carb")  # groups 6 and 8 have one row
    assert_allclose(fits.coef.wt[[1, 2, 4]], [-7.808346, -5.924284, -3.096328], rtol=1e-6)


@pytest.mark.parametrize(
    ("formula", "contrasts"), [("y ~ f", "sum"), ("y ~ ordered(f)", None), ("y ~ 0 + x + z", None)]
)
def test_unlike_dependences_among_the_same_columns_are_not_taken_for_shared(formula, contrasts):
    data = B.assign(k=list("AAAABBBB"), f=list("aabbbbcc"), z=B.x * np.repeat([2, -5], 4))
    with pytest.warns(RankWarning, match="would not mean the same"):
        fits = lm(formula, data, by="k", contrasts=contrasts)
    assert fits.coef.isna().all(axis=None)
    assert_allclose(fits.fitted[:4], lm(formula.replace(" + z", ""), data[:4]).fitted)


def test_each_category_is_warned_of_once():
    parts = {"fine": [0, 1, 0, 0, 1, 1, 0, 1], "apart": [0] * 4 + [1] * 4, "empty": [np.nan] * 8}
    data = pd.concat(B.assign(y=y, k=f"{key}{j}") for key, y in parts.items() for j in range(5))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fits = glm("y ~ x", data, "binomial", by="k")
    assert [one.category for one in caught] == [SeparationWarning, RankWarning]
    assert "5 of 15 groups" in str(caught[0].message) and caught[0].filename == __file__
    assert list(fits.coef.dropna(how="all").index) == [f"fine{j}" for j in range(5)]
    assert_array_equal(fits.tidy(conf_int=True).lower.isna(), fits.tidy().estimate.isna())
    assert fits["apart0"].coef.isna().all() and "separation" in str(fits["apart0"].summary())
    with pytest.raises(LinmodError, match="this group has no fit: there are no usable rows"):
        fits["empty0"].residuals()
    with pytest.warns(RankWarning, match="no usable rows"):
        assert glm("y ~ x", data, "binomial", by="k", firth=True).coef.loc["apart0"].notna().all()


def test_a_group_that_does_not_converge_has_no_estimates_or_predictions():
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        fits = glm("count ~ x", DATA, "poisson", by="site", max_iter=1, start=[-3, 0])
    assert fits.coef.isna().all(axis=None) and not fits.glance().converged.any()
    assert fits["north"].confint().isna().all(axis=None)
    assert fits["north"].predict(DATA).isna().all() and fits["north"].predict(se=True).isna().all(axis=None)
    assert fits["north"].update(max_iter=25).converged
    with pytest.warns(RankWarning, match="did not converge"):
        assert fits.predict(DATA.head(3), se=True).isna().all(axis=None)


def test_a_group_that_refuses_robust_errors_spoils_no_other():
    fits = lm("y ~ x", beside_b(B.assign(g="a")), by="k")
    with pytest.warns(LinmodWarning, match="1 of 2 groups.*cluster has only one group"):
        tidy = fits.tidy(cluster="g")
    assert_allclose(tidy.std_error, [np.nan, np.nan, *lm("y ~ x", B).tidy(cluster="g").std_error])


def test_a_row_of_leverage_one_is_named_with_its_group():
    fits = lm("y ~ x", beside_b(B.assign(x=[0] * 7 + [1])), by="k")
    with pytest.warns(LinmodWarning, match="1 of 2 groups.*'bad'.*HC3 is undefined because row 15"):
        tidy = fits.tidy(vcov="HC3")
    assert_allclose(tidy.std_error, [np.nan, np.nan, *lm("y ~ x", B).tidy(vcov="HC3").std_error])


@pytest.mark.parametrize(
    "call",
    [
        lambda fits: fits.tidy(vcov="HC3"),
        lambda fits: fits["bad"].vcov("HC3"),
        lambda fits: fits.predict({"x": [0], "z": [5], "k": ["bad"]}),
    ],
)
def test_a_warning_points_at_the_callers_line(call):
    with pytest.warns(RankWarning):
        fits = lm("y ~ x + z", beside_b(B.assign(x=[0] * 7 + [1], z=0)), by="k")
    with pytest.warns(LinmodWarning) as caught:
        call(fits)
    assert [one.filename for one in caught] == [__file__]


def test_an_unseen_key_follows_unseen():
    fits = lm("y ~ x", DATA, by=KEYS)
    new = pd.DataFrame({"site": ["north", "west", None], "year": 2020.0, "x": 1.0}, index=[7, 8, 9])
    with pytest.raises(LinmodError, match=r"not seen the group site = 'west', year = 2020.* \(row 8"):
        fits.predict(new)
    expected = pd.Series([fits["north", 2020].coef.sum(), np.nan, np.nan], new.index)
    assert_series_equal(fits.predict(new, unseen="nan"), expected)
    assert fits.predict(new.head(0), se=True).shape == (0, 2)


def test_a_missing_or_unseen_level_is_nan_in_its_row_alone():
    fits = lm("y ~ x + g", DATA.astype({"x": "float32"}), by=KEYS)
    new = pd.DataFrame({"site": "south", "year": 2021, "x": 1.0, "g": ["b", None, "z"]})
    expected = fits["south", 2021].predict(new, se=True, unseen="nan")
    assert_frame_equal(fits.predict(new, se=True, unseen="nan"), expected, check_exact=True)
    assert list(expected.fit.isna()) == [False, True, True]


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas, lambda data: data.to_dict("list")])
def test_keys_match_by_value_across_libraries(convert):
    day = [datetime.date(year, 1, 1) for year in DATA.year]
    data = DATA.assign(day=day, site=pd.Categorical(DATA.site, ["south", "north", "unused"]))
    expected = lm("y ~ x", DATA, by=KEYS).predict(DATA)
    fits = lm("y ~ x", convert(data), by=["site", "day"])
    assert_allclose(fits.predict(DATA.assign(day=pd.to_datetime(day))), expected)
    assert_allclose(lm("y ~ x", data, by=["site", "day"]).predict(convert(data)), expected)
    key = ("north", datetime.date(2020, 1, 1))
    assert fits[key].update(". ~ . + g").rank == 4


def test_a_key_named_as_an_output_column_is_kept_beside_it():
    tidy = lm("y ~ x", DATA.rename(columns={"year": "term"}), by="term").tidy()
    assert list(tidy.by_term) == [2020, 2020, 2021, 2021] and list(tidy.term[:2]) == ["(Intercept)", "x"]


@pytest.mark.parametrize("shares", [[0.25] * 4, [0.7, 0.1, 0.1, 0.1]])
@pytest.mark.parametrize("dtype", ["float64", "float32", "int16"])
def test_a_groups_fit_does_not_depend_on_where_its_rows_lie(shares, dtype):
    random = np.random.default_rng(2)
    data = pd.DataFrame((100 * random.normal(size=(3001, 9))).astype(dtype), columns=list("abcdefghy"))
    data = data.assign(w=random.uniform(1, 2, len(data)), k=random.choice(4, len(data), p=shares))
    formula = "y ~ a + b + c + d + e + f + g + offset(h)"
    shuffled, ordered = (
        lm(formula, rows, weights="w", by="k") for rows in (data, data.sort_values("k", kind="stable"))
    )
    assert_frame_equal(shuffled.tidy(), ordered.tidy(), check_exact=True)
    assert_series_equal(shuffled.fitted, ordered.fitted.sort_index(), check_exact=True)
    for key, rows in data.groupby("k"):
        assert_array_equal(shuffled.coef.loc[key], lm(formula, rows, weights="w").coef)


def test_results_do_not_depend_on_threads_and_an_edit_is_noticed():
    random = np.random.default_rng(1)
    data = {"x": random.normal(size=60_000), "y": random.normal(size=60_000), "k": np.arange(60_000) % 500}
    fits = lm("y ~ x", data, by="k")
    linmod.set_threads(1)
    try:
        assert_frame_equal(lm("y ~ x", data, by="k").tidy(), fits.tidy(), check_exact=True)
    finally:
        linmod.set_threads(None)
    before = fits.tidy()
    data["x"][3] += 1
    assert_frame_equal(fits.tidy(), before)
    with pytest.raises(LinmodError, match="edited in place"):
        fits[3]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lm("y ~ x", DATA, by="sight"), "no column 'sight'; did you mean 'site'"),
        (lambda: lm("y ~ x", DATA, by=[]), "by must be a column's name"),
        (lambda: lm("y ~ x", DATA, by=DATA.site), "by must be a column's name"),
        (lambda: lm("y ~ x", DATA, by=["site", "site"]), "twice"),
        (lambda: lm("~ x", DATA, by="site"), "needs a response"),
        (lambda: lm("y ~ x", pl.from_pandas(DATA).lazy(), by="site"), "by="),
        (lambda: glm("y ~ x", beside_b(B.assign(y=-1.0)), "poisson", by="k"), "-1 in row 8"),
        (lambda: lm("y ~ x", DATA, by="site").predict({"x": [1]}), "no column 'site'"),
        (lambda: lm("y ~ x", DATA, by="site").tidy(vcov="HC9"), "choose from"),
        (lambda: lm("y ~ x", DATA, by="site").tidy(cluster=[]), "cluster is empty"),
        (lambda: lm("y ~ x", DATA, by="site")["north"].vcov(cluster=[]), "cluster is empty"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(LinmodError, match=message):
        call()


TOKYO = pd.to_datetime(["2020-01-01", "2020-01-02"]).tz_localize("Asia/Tokyo")


@pytest.mark.parametrize(
    ("keys", "new"),
    [
        ([1, 2], "2"),
        (["1", "2"], 2.0),
        (np.float32([0.1, 0.2]), 0.2),
        (pd.cut([1, 2], [0, 1, 2]), pd.Interval(1, 2)),
        (TOKYO, TOKYO[1].tz_convert("UTC")),
    ],
)
def test_a_key_stored_in_another_type_is_not_taken_for_unseen(keys, new):
    fits = lm("y ~ x", B.assign(k=pd.Index(keys).repeat(4)), by="k")
    assert_allclose(fits.predict({"x": 1, "k": new}, unseen="nan"), lm("y ~ x", B[4:]).predict({"x": 1}))


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table])
def test_keys_keep_their_time_zone_and_integers_stay_whole_beside_nulls(convert):
    data = B.assign(t=TOKYO.repeat(4), k=pd.array([1, 1, 1, None, 2, 2, 2, 2]))
    fits = lm("y ~ x", convert(data), by=["t", "k"])
    assert repr(list(fits)) == repr([(TOKYO[0], 1), (TOKYO[1], 2)])
    assert_allclose(fits.predict(data).dropna(), fits.fitted)


@pytest.mark.parametrize("first", [7, 2**60, 2**70])
@pytest.mark.parametrize(
    "store",
    [
        lambda ids: pl.Series(ids, dtype=pl.Int128),
        lambda ids: pl.Series([*map(Decimal, ids)], dtype=pl.Decimal(38, 0)),
        lambda ids: pa.array([*map(Decimal, ids)], pa.decimal128(38, 0)),
        lambda ids: [*map(Decimal, ids)],
    ],
)
def test_long_identifiers_stay_apart(store, first):
    data = {"y": [1.0, 2, 3, 4], "k": store([first, first, first + 1, first + 1])}
    fits = lm("y ~ 1", data, by="k")
    assert list(fits) == [first, first + 1]
    assert_allclose(fits.coef, [[1.5], [3.5]])
    assert_allclose(lm("y ~ factor(k)", data).coef, [1.5, 2])
    assert_allclose(lm("y ~ 0 + k", data).coef, (10 * first + 7) / (2 * first**2 + 2 * (first + 1) ** 2))


def test_a_list_of_keys_that_no_integer_type_holds_stays_exact():
    keys = [-1, 2**63 + 1, 2**63 + 2]
    assert list(lm("y ~ 1", {"y": range(6), "k": keys * 2}, by="k")) == keys


def test_a_key_may_be_of_half_precision():
    assert list(lm("y ~ x", B.assign(k=np.repeat([0.5, 2], 4).astype("f2")), by="k")) == [0.5, 2]


@pytest.mark.parametrize("model", MODELS)
def test_intervals_equal_each_groups_own_on_a_first_and_a_later_call(model):
    fits = MODELS[model](DATA, by=KEYS)
    options = {"interval": "confidence", "se": True, "level": 0.9}
    own = pd.concat(fits[key].predict(rows, **options) for key, rows in DATA.groupby(KEYS))
    for _ in range(2):
        assert_frame_equal(fits.predict(DATA, **options).loc[own.index], own, rtol=1e-12)


def test_a_float32_key_is_found_by_the_number_that_was_stored():
    data = pd.DataFrame({"y": [1.0, 2, 4, 8], "dose": np.float32([0.1, 0.1, 0.2, 0.2]), "arm": "a"})
    fits = linmod.lm("y ~ 1", data, by="dose")
    assert fits[0.2].coef.iloc[0] == 6 and 0.2 in fits and 0.3 not in fits
    assert linmod.lm("y ~ 1", data, by=["arm", "dose"])["a", 0.1].coef.iloc[0] == 1.5


@pytest.mark.parametrize("cluster", [None, "c"])
def test_a_long_table_under_one_byte_keys_has_each_groups_own_rows(cluster):
    rng, groups, names = np.random.default_rng(5), 121, [f"x{j}" for j in range(18)]
    data = pd.DataFrame(rng.normal(size=(60 * groups, 19)), columns=["y", *names])
    data["key"] = pd.Categorical(rng.permutation(len(data)) % groups)
    data["c"] = rng.integers(400, size=len(data))
    formula = "y ~ " + " + ".join(names)
    assert data["key"].cat.codes.dtype == np.int8
    found = lm(formula, data, by="key").tidy(cluster=cluster)
    each = [lm(formula, own).tidy(cluster=cluster) for _, own in data.groupby("key", observed=True)]
    assert found["key"].tolist() == np.repeat(range(groups), 19).tolist()
    assert_frame_equal(found.drop(columns="key"), pd.concat(each, ignore_index=True), rtol=1e-9)
