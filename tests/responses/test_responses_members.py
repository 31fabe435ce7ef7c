"""What the models with several predictors give besides their estimates, and what they refuse."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import linmod
from linmod import LinmodError, anova, glm, hurdle, multinom, ordinal, zero_inflated


def make_data(n, seed=4):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {"x": rng.normal(size=n), "z": rng.normal(size=n), "g": rng.choice(list("abcdef"), n)}
    )
    data["id"], data["w"] = rng.integers(25, size=n), rng.integers(3, size=n)
    data["k"] = np.searchsorted([-1, 0.7], data.x + (data.g == "b") + rng.logistic(size=n))
    data["y"] = rng.poisson(rng.gamma(3, np.exp(1.5 + data.x / 3) / 3)) * (rng.logistic(size=n) > data.x - 1)
    return data.assign(text=np.array(["low", "mid", "high"])[data.k], binary=data.k > 0)


DATA = make_data(600)
KINDS = {
    "multinom": lambda terms, data=DATA, **options: multinom(f"k ~ {terms}", data, **options),
    "ordinal": lambda terms, data=DATA, **options: ordinal(f"k ~ {terms}", data, "probit", **options),
    "zero_inflated": lambda terms, data=DATA, **options: zero_inflated(
        f"y ~ {terms} | x", data, "negbin", **options
    ),
    "hurdle": lambda terms, data=DATA, **options: hurdle(f"y ~ {terms} | x", data, "negbin", **options),
}


@pytest.fixture(params=KINDS)
def make(request):
    return KINDS[request.param]


def test_two_classes_are_a_logistic_regression_under_every_covariance():
    plain = glm("binary ~ x + z", DATA, "binomial", weights="w")
    fit, ordered = (kind("binary ~ x + z", DATA, weights="w") for kind in (multinom, ordinal))
    assert_allclose([fit.coef, ordered.coef * np.r_[-1, 1, 1]], [plain.coef] * 2, rtol=1e-8)
    assert_allclose(ordered.confint()[1:], plain.confint()[1:], rtol=1e-6)
    for options in [{"type": "HC1"}, {"cluster": "id"}, {"type": "HAC"}, {"type": "bootstrap", "draws": 20}]:
        for own in (fit, ordered):
            assert_allclose(own.with_vcov(**options).se, plain.with_vcov(**options).se, rtol=1e-6)
    assert_allclose(fit.residuals("deviance"), plain.residuals().abs())
    found = fit.predict(DATA[:5], interval="confidence", se=True).xs("TRUE", axis=1, level=1)
    assert_allclose(found, plain.predict(DATA[:5], interval="confidence", se=True))


def test_the_baseline_changes_only_the_coefficients():
    fit, other = multinom("text ~ x", DATA), multinom("text ~ x", DATA, baseline="mid")
    assert (fit.baseline, other.baseline) == ("high", "mid") and "baseline = 'mid'" in repr(other)
    assert other.coef.index.tolist() == ["high:(Intercept)", "high:x", "low:(Intercept)", "low:x"]
    assert other.coef["low:x"] == pytest.approx(fit.coef["low:x"] - fit.coef["mid:x"])
    assert_frame_equal(other.predict(se=True), fit.predict(se=True))
    assert_allclose(fit.update(baseline="mid").coef, other.coef)
    assert multinom("k ~ x", DATA, baseline=2.0).baseline == "2"
    assert_array_equal(fit.predict(type="class"), fit.fitted.idxmax(axis=1))
    assert fit.predict(pl.DataFrame({"x": [9.0, None]}), "class").to_list() == ["high", None]


def test_the_order_comes_from_numbers_an_ordered_type_or_the_formula():
    expected, levels = ordinal("k ~ x", DATA).coef, ["low", "mid", "high"]
    enum = pl.from_pandas(DATA).with_columns(pl.col("text").cast(pl.Enum(levels)))
    fits = [
        ordinal("text ~ x", DATA.assign(text=pd.Categorical(DATA.text, ["none", *levels], ordered=True))),
        ordinal("ordered(text, levels=c('low', 'mid', 'high')) ~ x - 1", DATA),
        ordinal("text ~ x", enum),
        ordinal("text ~ x", enum.lazy()),
    ]
    for fit in fits:
        assert fit.coef.index.tolist() == ["low|mid", "mid|high", "x"]
        assert_allclose(fit.coef, expected)
    assert ordinal("I(k * 6 - 1) ~ x", DATA).classes == ["-1", "5", "11"]
    assert_allclose(fits[0].predict(type="cumulative"), fits[0].fitted.cumsum(axis=1).iloc[:, :2])


def test_terms_are_tested_and_chosen_by_refitting(make):
    fit, smaller = make("x + z + g"), make("x + g")
    ratio = 2 * (fit.loglik - smaller.loglik)
    assert anova(smaller, fit).table.statistic[2] == pytest.approx(ratio)
    assert linmod.add1(smaller, "z").table.statistic["z"] == pytest.approx(ratio)
    for table in (linmod.drop1(fit).table, anova(fit, type=2).table, anova(fit, type=3).table):
        assert table.statistic["z"] == pytest.approx(ratio) and table.df["z"] == fit.rank - smaller.rank
    assert linmod.drop1(fit).table.aic["z"] == pytest.approx(smaller.aic)
    assert anova(fit).table.deviance.sum() == pytest.approx(2 * (fit.loglik - make("1").loglik))
    chosen = linmod.step(fit, trace=False)
    assert type(chosen) is type(fit) and chosen.aic <= min(fit.aic, smaller.aic) + 1e-9
    with pytest.raises(LinmodError, match="not nested"):
        anova(make("z"), smaller)


def test_wald_tests_of_terms_are_of_all_their_coefficients(make):
    fit = make("x * g").with_vcov("HC0")
    names = [name for name in fit.coef.index if "x:g" in name]
    expected = linmod.linear_hypothesis(fit, np.eye(len(fit.coef))[fit.coef.index.isin(names)]).statistic
    for type in (1, 2, 3):
        assert anova(fit, type=type).table.statistic["x:g"] == pytest.approx(expected)
    summed = make("x * g", contrasts="sum").with_vcov("HC0")
    slopes = np.eye(len(fit.coef))[summed.coef.index.str.fullmatch(r"(\d:|count_)?x")]
    assert anova(fit, type=3).table.statistic["x"] == pytest.approx(
        linmod.linear_hypothesis(summed, slopes).statistic
    )


@pytest.mark.parametrize("kind", [zero_inflated, hurdle])
def test_zero_parts_are_updated_and_compared(kind):
    small = kind("y ~ x", DATA, zero="~ x")
    large = small.update(zero="~ . + g")
    assert_allclose(large.coef, kind("y ~ x | x + g", DATA).coef)
    table = anova(small, large)
    assert table.table.df[2] == 5 and "y ~ x | x + g" in str(table)
    with pytest.raises(LinmodError, match="not nested"):
        anova(kind("y ~ x | z", DATA), large)
    assert linmod.aic(small, glm("y ~ x", DATA, "poisson")).df.tolist() == [4, 2]


def test_marginal_effects_are_differences_of_the_predictions(make):
    fit = make("x + g")
    above, below = (
        np.asarray(fit.predict(DATA.assign(x=DATA.x + step))).mean(axis=0) for step in (1e-5, -1e-5)
    )
    assert_allclose(linmod.marginal_effects(fit, "x").table.estimate, (above - below) / 2e-5, rtol=1e-6)


def test_simulated_responses_have_the_predicted_probabilities(make):
    fit = make("x")
    draws = fit.simulate(40, seed=1)
    assert_frame_equal(draws.iloc[:, :2], fit.simulate(2, seed=1))
    expected = fit.predict(type="prob").mean()[:6]
    seen = [(draws.to_numpy().astype(float) == int(outcome)).mean() for outcome in expected.index]
    assert_allclose(seen, expected, atol=0.012)  # four standard errors


def test_counts_of_classes_are_simulated_with_their_totals():
    fit = multinom("cbind(w, k, y) ~ x", DATA)
    assert fit.nobs == (DATA.w + DATA.k + DATA.y > 0).sum()
    assert_array_equal(fit.simulate(2, seed=0)["sim_2"].sum(axis=1), DATA.w + DATA.k + DATA.y)


@pytest.mark.parametrize("library", ["polars", "dask"])
def test_lazy_data_gives_the_fit_in_memory(make, library):
    data = DATA.sort_values("y", ignore_index=True)  # so that a batch has only zeros
    lazy = pl.from_pandas(data).lazy()
    if library == "dask":
        lazy = pytest.importorskip("dask.dataframe").from_pandas(
            pd.concat([data] * 6, ignore_index=True).sort_values("y"), npartitions=4, sort=False
        )
        data = lazy.compute()
    fit, expected = make("x + g", lazy, weights="w"), make("x + g", data, weights="w")
    assert_frame_equal(fit.tidy(cluster="id"), expected.tidy(cluster="id"), rtol=1e-6)
    assert_frame_equal(fit.glance(), expected.glance())
    assert_frame_equal(fit.predict(DATA[:3], se=True), expected.predict(DATA[:3], se=True))


def test_counts_of_classes_are_read_lazily_and_by_group():
    formula = "cbind(w, k, y) ~ x"
    assert_allclose(multinom(formula, pl.from_pandas(DATA).lazy()).coef, multinom(formula, DATA).coef)
    assert_allclose(
        multinom(formula, DATA, by="g").coef.loc["b"], multinom(formula, DATA[DATA.g == "b"]).coef
    )


def test_any_number_of_threads_gives_the_same_bits(make):
    data, before, found = make_data(30_000), linmod.get_threads(), []
    try:
        for threads in (1, 3):
            linmod.set_threads(threads)
            found.append(make("x * g", data).tidy())
    finally:
        linmod.set_threads(before)
    assert_frame_equal(*found, check_exact=True)


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_saved_earlier_still_loads(kind):
    fit, saved = (
        KINDS[kind]("x + g"),
        linmod.load(Path(__file__).parents[1] / f"fixtures/saved/responses/{kind}.json"),
    )
    assert_frame_equal(saved.tidy(), fit.tidy(), rtol=1e-6)
    assert_frame_equal(
        saved.predict(DATA[:3], "prob", se=True), fit.predict(DATA[:3], "prob", se=True), rtol=1e-6
    )
    assert "Call" in str(saved.summary())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (partial(glm, "text ~ x", DATA, "binomial"), "use multinom for classes, or ordinal"),
        (partial(glm, "ordered(k) ~ x", DATA, "binomial"), "use ordinal"),
        (partial(linmod.lm, "text ~ x", DATA), "use multinom"),
        (partial(ordinal, "text ~ x", DATA), r"no order.*ordered\(text, levels="),
        (partial(ordinal, "factor(text) ~ x", DATA), "no order"),
        (partial(ordinal, "cbind(k, y) ~ x", DATA), "weights="),
        (partial(ordinal, "k ~ x", DATA, "log"), "'logit', 'probit', 'cloglog'"),
        (partial(ordinal, "x ~ z", DATA), "600 distinct values"),
        (partial(multinom, "k ~ x", DATA, subset="k == 1"), "only one class"),
        (partial(multinom, "k ~ x", DATA, baseline=7), "it has '0', '1', '2'"),
        (partial(multinom, "k ~ x", DATA, offset="z"), "no offset"),
        (partial(multinom, "cbind(k, y, z) ~ x", DATA), "negative count"),
        (partial(multinom, "~ x", DATA), "needs a response"),
        (partial(zero_inflated, "z ~ x", DATA), "must be counts"),
        (partial(hurdle, "I(0 * y) ~ x", DATA), "is 0 in every row"),
        (partial(hurdle, "y ~ x", DATA, "gamma"), "'poisson', 'negative_binomial'"),
        (partial(hurdle, "y ~ x", DATA, linmod.families.NegativeBinomial(2)), "no link or theta"),
        (partial(hurdle, "y ~ x | z", DATA, zero="~ g"), "given twice"),
        (partial(hurdle, "y ~ x", DATA, zero="y ~ g"), "one-sided"),
        (lambda: hurdle("y ~ x", DATA).predict(type="class"), "'response', 'count', 'zero', 'prob'"),
        (lambda: hurdle("y ~ x", DATA).predict(type="prob", at=[0.5]), "whole numbers"),
        (lambda: multinom("k ~ x", DATA).predict(interval="prediction"), "type='prob'"),
        (lambda: multinom("k ~ x", DATA).with_vcov("HC3"), "leverage"),
        (lambda: ordinal("binary ~ x", DATA).proportional_odds(), "three classes"),
    ],
)
def test_a_refusal_names_its_cause(call, message):
    with pytest.raises(LinmodError, match=message):
        call()


def test_check_names_the_models_for_excess_zeros():
    assert "zero_inflated, hurdle" in " ".join(str(glm("y ~ x", DATA, "poisson").check()).split())


def test_a_group_without_a_fit_predicts_nan_and_says_why():
    data = DATA.assign(k=DATA.k * (DATA.g != "a"))
    with pytest.warns(linmod.ConvergenceWarning, match="only one class"):
        fits = multinom("k ~ x", data, by="g")
    assert fits.fitted.isna().all(axis=1).equals(data.g == "a")
    with pytest.raises(LinmodError, match="this group has no fit"):
        fits["a"].predict(data)
