"""Formulas with bars, what a fit with them goes into, and what is refused."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal
from sklearn.model_selection import KFold, cross_val_score

import linmod
from linmod import LinmodError, RankWarning, glm, lm
from linmod.sklearn import GLMRegressor, LinearModel

rng = np.random.default_rng(0)
DATA = pd.DataFrame(rng.normal(size=(300, 4)), columns=["x", "z", "v", "t"], index=np.arange(300) * 3).assign(
    a=rng.integers(20, size=300),
    b=rng.choice(list("klmn"), 300),
    g=rng.choice(list("pqr"), 300),
    site=np.repeat(["n", "s"], 150),
)
DATA["e"] = DATA.z + DATA.v + rng.normal(size=300)
DATA["y"] = rng.poisson(np.exp(1 + DATA.x / 3 + DATA.e / 5 + np.sin(DATA.a) / 2))
DATA.loc[[0, 600], "a"] = [98, 99]
DATA.loc[9, "x"] = np.nan
MAKE = {
    "lm": lambda data=DATA, **options: lm("y ~ x + g | a + b[t]", data, **options),
    "glm": lambda data=DATA, **options: glm("y ~ x + g | a + b", data, "poisson", **options),
    "two stages": lambda data=DATA, **options: lm("y ~ x | a^site | e ~ z + v", data, **options),
}


@pytest.fixture(params=MAKE)
def make(request):
    return MAKE[request.param]


@pytest.mark.parametrize(
    ("change", "formula"),
    [
        (". ~ . + g", "y ~ x + g | a + b | e ~ z"),
        (". ~ . - x", "y ~ 1 | a + b | e ~ z"),
        (". ~ . - e", "y ~ x | a + b"),
        (". ~ t", "y ~ t | a + b | e ~ z"),
        (". ~ . | . - b + g[t]", "y ~ x | a + g[t] | e ~ z"),
        (". ~ . | 0", "y ~ x | e ~ z"),
        (". ~ . - e | 0", "y ~ x"),
        (". ~ . | . ~ . + v", "y ~ x | a + b | e ~ z + v"),
    ],
)
def test_update_changes_only_the_sections_that_it_names(change, formula):
    fit = lm("y ~ x | a + b | e ~ z", DATA).update(change)
    assert fit.formula == formula
    assert_series_equal(fit.se, lm(formula, DATA).se)


def test_a_plain_fit_can_be_given_factors_and_a_dot_leaves_them_out():
    assert_series_equal(
        glm("y ~ x", DATA, "poisson").update(". ~ . | a").se, glm("y ~ x | a", DATA, "poisson").se
    )
    assert lm("y ~ . | a | e ~ z", DATA[list("yxaez")]).formula == "y ~ x | a | e ~ z"
    assert_series_equal(lm("y ~ 0 + g | factor(a):b", DATA).coef, lm("y ~ g | (a^b)", DATA).coef)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x | a | b", "too many bars"),
        ("y ~ x | e ~ z | a", "instruments come last"),
        ("y ~ x | a * b", "cannot be absorbed"),
        ("y ~ x | a[]", "cannot be absorbed"),
        ("y ~ x | a[b[t]]", "cannot be absorbed"),
        ("y ~ x | .", "only before the first bar"),
        ("y ~ x[1] | a", "expected an operator"),
        ("y ~ x + (1 | b) | a", "random terms cannot"),
        ("y ~ x + e | e ~ z", "e is instrumented"),
        ("y ~ x | e ~ e + z", "e is instrumented"),
        ("y ~ x | e ~ y", "other than the response"),
        ("y ~ x | e ~ x", "too few instruments"),
        ("y ~ x | 1 ~ z", "must follow the terms"),
        ("y ~ x | t", "no rows are left: every row is alone"),
        ("y ~ x | nowhere", "nowhere"),
        ("cbind(y, e) ~ x | a", "one response"),
        ("y ~ x | " + " + ".join(f"f{k}" for k in range(51)), "50 factors"),
    ],
)
def test_a_bad_formula_is_refused_by_its_cause(formula, message):
    with pytest.raises(LinmodError, match=message):
        lm(formula, DATA)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: linmod.lmer("y ~ x | a", DATA), "goes in parentheses"),
        (lambda: linmod.rlm("y ~ x | a", DATA), "only lm and glm"),
        (lambda: linmod.rlm("y ~ x", DATA).update(". ~ . | a"), "only lm and glm"),
        (lambda: linmod.model_matrix("~ x | a", DATA), "only lm and glm"),
        (lambda: glm("y ~ x | e ~ z", DATA, "poisson"), "instruments are for lm"),
        (lambda: glm("y ~ x | a", DATA, "poisson", firth=True), "firth=True needs"),
        (lambda: glm("y ~ x | a", DATA, "poisson", max_iter=2), "did not converge in 2"),
        (lambda: glm("I(y - 1) ~ x | a", DATA, "poisson"), "is -1 in row"),
        (lambda: glm("I(x > 0) ~ x | a", DATA, "binomial"), "through separation"),
        (lambda: lm("y ~ x | a", pl.from_pandas(DATA).lazy()), "needs the data's rows"),
        (lambda: lm("y ~ x | a", DATA).with_vcov("HC1").predict(DATA, se=True), "only classical"),
        (
            lambda: linmod.anova(*(glm(f"y ~ x | {k}", DATA, "poisson") for k in ("b", "a + b"))),
            "drop the rows",
        ),
        (lambda: linmod.anova(*(lm(f"y ~ x | {k} | e ~ z", DATA) for k in ("b", "g + b"))), "same absorbed"),
        (lambda: linmod.anova(lm("y ~ z | e ~ v", DATA), lm("y ~ t + g | e ~ z", DATA)), "not nested"),
        (lambda: lm("y ~ x | a", DATA).predict(DATA.assign(a=-1)), "a has the level '-1'"),
        (lambda: lm("y ~ x | a", DATA).predict(DATA, unseen="mean"), "unseen"),
        (lambda: lm("y ~ x", DATA).absorbed(), "absorbed"),
        (lambda: lm("y ~ x | e ~ z", DATA).absorbed(), "no absorbed factors"),
        (lambda: lm("y ~ x | e ~ z", DATA).aic, "likelihood"),
        (lambda: lm("y ~ factor(k)", {"y": np.zeros(60_000), "k": np.arange(60_000)}), r"y ~ x \| k"),
    ],
)
def test_what_does_not_hold_is_refused_with_the_reason(call, message):
    with pytest.raises(LinmodError, match=message):
        call()


@pytest.mark.parametrize("factors", ["0", "a[t]"])
def test_new_rows_need_no_instruments(factors):
    for by in (None, "site"):
        fit = lm(f"y ~ x | {factors} | e ~ z", DATA, by=by)
        assert_series_equal(fit.predict(DATA.drop(columns="z")), fit.predict(DATA))


def test_only_a_fit_with_instruments_has_a_first_stage():
    with pytest.raises(AttributeError, match="use instruments"):
        _ = lm("y ~ x | a", DATA).first_stage


def test_instruments_that_are_unrelated_identify_nothing():
    data = {"y": [1, 3, 2, 5, 4, 4, 7, 1], "e": [1, 1, 2, 2] * 2, "z": [0, 1] * 4}
    with pytest.raises(LinmodError, match="do not identify 'e'"):
        lm("y ~ 1 | e ~ z", data)


def test_terms_are_tested_as_with_dummies():
    data = DATA[DATA.a < 90]
    fit, dummies = lm("y ~ x * g + t | a + b", data), lm("y ~ factor(a) + b + x * g + t", data)
    terms = ["x", "g", "t", "x:g"]
    for type in (1, 2, 3):
        assert_allclose(
            *(linmod.anova(one, type=type).table.p_value[terms] for one in (fit, dummies)), rtol=1e-8
        )
    assert_allclose(*(linmod.linear_hypothesis(one, ["gq = gr", "t"]).p_value for one in (fit, dummies)))
    assert_allclose(*(linmod.drop1(one).table.p_value[["t", "x:g"]] for one in (fit, dummies)))
    smaller = lm("y ~ x | a", data), lm("y ~ x + factor(a)", data), lm("y ~ x", data)
    assert_allclose(
        linmod.anova(smaller[2], smaller[0], fit).table.p_value,
        linmod.anova(smaller[2], smaller[1], dummies).table.p_value,
    )
    with pytest.raises(LinmodError, match="not nested"):
        linmod.anova(lm("y ~ x | b", data), lm("y ~ x + t | a", data))
    within = data.dropna()[["x", "e", "z"]] - data.dropna().groupby("a")[["x", "e", "z"]].transform("mean")
    assert_allclose(linmod.vif(lm("y ~ x + e + z | a", data)).vif, np.diag(np.linalg.inv(within.corr())))


@pytest.mark.parametrize("family", [None, "poisson", "quasipoisson", "negative_binomial"])
def test_selection_and_comparisons_are_those_with_dummies(family):
    data, found = DATA[DATA.a < 90].dropna(), []
    data = data.assign(y=data.y * (1 + (data.v > 0)), t=data.t.to_numpy()[::-1])
    test = {"poisson": "Chisq", "negative_binomial": "Chisq"}.get(family, "F")
    for one, both in (("| a", "| a + b"), ("+ factor(a)", "+ factor(a) + b")):
        small, fit = (
            glm(f"y ~ x + t {own}", data, family) if family else lm(f"y ~ x + t {own}", data)
            for own in (one, both)
        )
        tables = [
            linmod.drop1(fit, ["x", "t"], test=test, k=5),
            linmod.add1(fit, ["g", "e"], test=test),
            linmod.anova(small, fit),
            linmod.anova(fit, small),
        ]
        found.append([table.table for table in tables])
    for pair in zip(*found, strict=True):
        assert_frame_equal(*pair, rtol=1e-6)
    if family is None:
        assert linmod.step(lm("y ~ x + t + e | a", data), k=5, trace=False).formula == "y ~ x + e | a"


def test_a_comparison_counts_the_singletons_that_only_one_fit_dropped():
    found, expected = (
        linmod.anova(*(lm(f"y ~ x {own}", DATA) for own in factors)).table
        for factors in (["", "| b", "| a + b"], ["", "+ b", "+ b + factor(a)"])
    )
    assert_frame_equal(found, expected)


@pytest.mark.parametrize("factors", ["0", "a"])
@pytest.mark.parametrize("cluster", [None, "a"])
def test_fits_with_instruments_are_compared_by_wald_tests(factors, cluster):
    small, fit = (lm(f"y ~ {terms} | {factors} | e ~ z + v", DATA) for terms in ("x", "x + g"))
    expected = linmod.linear_hypothesis(fit, ["gq", "gr"], cluster=cluster).p_value
    assert linmod.anova(small, fit, cluster=cluster).table.p_value[2] == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize(
    ("factors", "dummies"),
    [("a", "factor(a)"), ("a + b[t] + site", "factor(a) + b * t + site"), ("b[[t]]", "b:t")],
)
@pytest.mark.parametrize("kind", ["lm", "glm", "two stages"])
def test_predictions_have_the_errors_of_the_model_with_dummies(kind, factors, dummies):
    data = DATA.assign(y=DATA.y + 1, w=np.arange(1, 301) % 7)
    new, found = data.assign(t=data.t + 1, b=data.b.to_numpy()[::-1])[:30], []
    for own in (f"| {factors}", f"+ {dummies}"):
        formula = f"y ~ x + g + offset(v / 9) {own}" + " | e ~ z" * (kind == "two stages")
        fit = (
            glm(formula, data, "quasipoisson", weights="w")
            if kind == "glm"
            else lm(formula, data, weights="w")
        )
        found.append(fit.predict(new, se=True, interval="confidence"))
    assert_frame_equal(*found, rtol=1e-7)


def test_no_residual_degrees_of_freedom_leave_no_robust_errors():
    with pytest.warns(RankWarning, match="no residual degrees"):
        fit = lm("y ~ x | a", {"y": [1, 2, 4], "x": [1, 2, 3], "a": [1, 1, 2]})
    assert fit.with_vcov("HC1").se.isna().all()


def test_two_periods_test_the_instruments_as_their_differences_do():
    data = DATA.fillna(0).assign(unit=np.arange(300) // 2)
    differences = data[list("yxezv")].diff()[1::2]
    found, expected = (
        lm(formula, own).with_vcov("HC1").first_stage.tests
        for formula, own in (("y ~ x | unit | e ~ z + v", data), ("y ~ 0 + x | e ~ z + v", differences))
    )
    assert_frame_equal(found, expected)


@pytest.mark.parametrize("term", ["I(e^2)", "g:e"])
def test_a_function_of_an_instrumented_column_is_not_silently_exogenous(term):
    with pytest.warns(linmod.LinmodWarning, match="is taken as exogenous, though e is instrumented"):
        lm(f"y ~ g + {term} | a | e ~ z + v", DATA)
    lm("y ~ g | a | e + e:g ~ (z + v):g", DATA)


@pytest.mark.filterwarnings("ignore::linmod.SeparationWarning")
def test_a_separated_term_has_the_likelihood_ratio_of_the_model_with_dummies():
    data = DATA.assign(k=(DATA.y == 0) & (DATA.t > 0))
    found, expected = (
        linmod.drop1(glm(f"y ~ x + k {own}", data, "poisson"), ["x", "k"]).table[["df", "statistic"]]
        for own in ("| a", "+ factor(a)")
    )
    assert_frame_equal(found, expected)


def test_the_bootstrap_tends_to_the_sandwich(make):
    fit = make()
    assert_allclose(fit.with_vcov("bootstrap", "a", draws=200).se, fit.with_vcov("HC0", "a").se, rtol=0.25)


def test_each_group_is_the_fit_of_its_rows(make):
    fits = make(by="site")
    for key, part in DATA.groupby("site"):
        alone = make(part)
        assert_allclose(fits.coef.loc[key], alone.coef)
        assert_allclose(fits.with_vcov(cluster="b").se.loc[key], alone.with_vcov(cluster="b").se)
        assert_allclose(fits.residuals()[alone.fitted.index], alone.residuals(), atol=1e-9)
        assert_allclose(fits.predict(part), alone.predict(part))
        assert_frame_equal(fits[key].absorbed(), alone.absorbed())


@pytest.mark.parametrize("vcov", ["classical", "CR2"])
@pytest.mark.parametrize("by", [None, "site"])
def test_a_saved_or_pickled_fit_is_whole(make, by, vcov, tmp_path):
    fit = make(by=by).with_vcov(vcov, None if vcov == "classical" else "a")
    fit.save(tmp_path / "model.json")
    for again in (linmod.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit))):
        assert_frame_equal(again.tidy(conf_int=True), fit.tidy(conf_int=True))
        assert_frame_equal(again.glance(), fit.glance())
        assert_series_equal(again.predict(DATA), fit.predict(DATA))
        one, other = (own if by is None else own["s"] for own in (again, fit))
        assert str(one.summary()) == str(other.summary())
        assert_frame_equal(one.absorbed(), other.absorbed())


def test_predictions_do_not_need_the_data_to_stay_as_it_was():
    data = {name: np.tile(DATA[name].fillna(0).to_numpy(float), 400) for name in "yxat"}
    data["a"][5] = 77
    new = pd.DataFrame(data)[:20].copy()
    fit, expected = lm("y ~ x | a[t]", data), lm("y ~ x | a[t]", data).predict(new)
    for values in data.values():
        values[:] = 0
    assert_series_equal(fit.predict(new), expected)


def test_a_level_that_was_fitted_perfectly_has_no_prediction():
    fit = glm("y ~ x | a", DATA.assign(y=DATA.y * (DATA.a != 3)), "poisson")
    assert f"{(DATA.a == 3).sum()} observations dropped in perfectly" in str(fit.summary())
    with pytest.warns(RankWarning, match="row 0 is NaN"):
        assert fit.predict({"x": [0, 0, np.nan, 0], "a": [3, 4, 4, -1]}, unseen="nan").isna().tolist() == [
            1,
            0,
            1,
            1,
        ]


def test_any_type_of_key_gives_the_same_fit():
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(DATA.a, "D")
    for key in (
        DATA.a.astype(str),
        DATA.a.astype("category"),
        DATA.a / 4,
        days,
        DATA.a.astype("Int64"),
        DATA.a + 2**62,
    ):
        data = DATA.assign(a=key)
        assert_allclose(lm("y ~ x | a + b", data).predict(data), lm("y ~ x | a + b", DATA).predict(DATA))


def test_scikit_learn_takes_the_formula():
    data = DATA[DATA.a < 90].dropna()
    for estimator in (LinearModel, lambda formula: GLMRegressor(formula, family="poisson")):
        scores = [
            cross_val_score(estimator(formula), data, data.y, cv=KFold(3))
            for formula in ("~ x | a + b", "~ x + factor(a) + b")
        ]
        assert_allclose(*scores)
