import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from design_cases import MTCARS, R, close, lines
from pandas.testing import assert_frame_equal

import linmod
from linmod import LinmodError, LinmodWarning, RankWarning, anova, linear_hypothesis, lm

RIGHT = "wt + factor(cyl) * factor(am)"
FORMULA = f"cbind(mpg, hp, qsec) ~ {RIGHT}"
FIT = lm(FORMULA, MTCARS)
TESTS = {"Pillai": "pillai", "Wilks": "wilks", "Hotelling-Lawley": "hotelling_lawley", "Roy": "roy"}

rng = np.random.default_rng(0)
N = 700
DATA = pd.DataFrame(
    {"x": rng.normal(size=N), "t": 1.7e9 + rng.integers(1000, size=N), "o": rng.normal(size=N)}
)
DATA = DATA.assign(g=rng.choice(list("abcdef"), N), site=rng.choice(["n", "s"], N), w=rng.integers(0, 3, N))
DATA = DATA.assign(
    a=DATA.x + rng.normal(size=N),
    b=1e6 * DATA.x + 1e9 + rng.normal(size=N),
    c=rng.normal(size=N).astype("f4"),
    d=1e-170 * rng.normal(size=N),
    e=rng.integers(9, size=N),
).set_axis(2 * np.arange(N) + 1)
NAMES = list("cabde")
LEFT = f"cbind({', '.join(NAMES)})"


def test_coefficients_and_their_covariance_are_rs():
    weighted = lm(FORMULA, MTCARS, weights="gear", contrasts="sum")
    close(weighted.coef, R["several"]["coef"])
    close(FIT.vcov().iloc[[1, 9]], R["several"]["vcov"])
    close(FIT.confint(), R["several"]["confint"])
    assert FIT.coef.columns.tolist() == FIT.responses == ["mpg", "hp", "qsec"]
    assert FIT.vcov().index[8] == FIT.confint().index[8] == "hp:wt"
    close(FIT.residual_covariance, FIT.residuals().T @ FIT.residuals() / FIT.df_residual)


@pytest.mark.parametrize("test", TESTS)
def test_manova_is_rs(test):
    expected, columns = R["manova"][test], [TESTS[test], "statistic", "num_df", "den_df"]
    weighted, repeated = (
        lm(FORMULA, MTCARS, weights="gear"),
        lm(FORMULA, MTCARS.loc[MTCARS.index.repeat(MTCARS.gear)]),
    )
    close(anova(weighted).table[TESTS[test]], anova(repeated).table[TESTS[test]])
    close(anova(FIT, test=test).table[["df", *columns, "p_value"]], expected["one"], atol=1e-30)
    close(anova(FIT, type=2, test=test).table[columns], expected["two"])
    close(anova(FIT, type=3, test=test).table[columns], expected["three"])
    compared = anova(FIT.update(". ~ wt"), FIT.update(". ~ wt + factor(cyl)"), FIT, test=test).table
    close(compared[["df_residual", "df", "generalized_variance", *columns, "p_value"]], expected["compared"])
    last = linear_hypothesis(FIT, FIT.coef.index[-2:].tolist(), test=test)
    close(last.statistic, expected["two"][-1][1])


def test_manova_prints_as_rs():
    assert lines(anova(FIT)) == lines(R["printed"]["manova"])
    assert lines(anova(FIT, type=2)) == lines(R["printed"]["type_two"])


def test_manova_ignores_origins_units_and_aliased_columns():
    data = MTCARS.assign(mpg=MTCARS.mpg * 1e-150, hp=MTCARS.hp + 1e12, wt=MTCARS.wt * 1e3 + 1e9, z=MTCARS.am)
    with pytest.warns(RankWarning):
        aliased = lm(f"{FORMULA} + z", data)
    close(anova(aliased).table[1:], anova(FIT).table[1:], rtol=1e-7)
    close(anova(aliased, type=2).table.loc["wt"], anova(FIT, type=2).table.loc["wt"], rtol=1e-7)


@pytest.mark.parametrize(
    ("right", "options"),
    [
        ("x", {}),
        ("0 + x + g", {"offset": "o"}),
        ("t * g + x", {"weights": "w", "subset": "o < 1"}),
        ("poly(x, 9, raw = TRUE) + site", {"weights": "w", "offset": "o"}),
        ("1", {}),
    ],
)
def test_each_response_has_its_own_fit(right, options):
    data = DATA.assign(a=DATA.a.mask(DATA.index == 7))
    fit, new = lm(f"{LEFT} ~ {right}", data, **options), DATA.head(3).assign(w=2)
    tidy, glance, intervals = fit.tidy(conf_int=True), fit.glance(), fit.predict(new, interval="prediction")
    for name in NAMES:
        alone = lm(f"{name} ~ {right}", data.drop(7), **options)
        size = {"rtol": 1e-7, "atol": 1e-6 * alone.sigma}
        assert_frame_equal(
            tidy[tidy.response == name].iloc[:, 1:].reset_index(drop=True),
            alone.tidy(True),
            rtol=1e-6,
            atol=0,
        )
        close(glance.set_index("response").loc[name], alone.glance().iloc[0], rtol=1e-8, atol=1e-200)
        close(fit.residuals("pearson")[name], alone.residuals("pearson"), **size)
        close(fit.fitted[name], alone.fitted, **size)
        close(intervals[name], alone.predict(new, interval="prediction"), **size)
        close(fit[name].with_vcov("HC1").se, alone.with_vcov("HC1").se, rtol=1e-6, atol=0)
    assert fit.fitted.index.equals(alone.fitted.index)


def test_one_responses_fit_goes_into_every_function():
    fit, alone = (
        lm("cbind(log(mpg), power = hp) ~ wt + factor(cyl)", MTCARS),
        lm("hp ~ wt + factor(cyl)", MTCARS),
    )
    assert fit.responses == ["log(mpg)", "power"]
    for use in (anova, linmod.drop1, linmod.tukey_hsd, lambda one: one.summary(), lambda one: one.check()):
        assert str(use(fit["power"])) == str(use(alone))
    assert str(alone.summary()) in str(fit.summary()) and len(fit.summary().table) == 8
    assert "back-transformed" in str(linmod.emmeans(fit["log(mpg)"], "cyl", type="response"))


@pytest.mark.parametrize(
    "use",
    [
        linmod.drop1,
        linmod.levene_test,
        linmod.box_cox,
        lambda fit: linmod.emmeans(fit, "cyl"),
        *(
            lambda fit, name=name: getattr(fit, name)()
            for name in ("check", "influence", "plot", "plot_fit", "simulate")
        ),
        lambda fit: fit.aic,
    ],
)
def test_what_is_for_one_response_says_so(use):
    with pytest.raises(LinmodError, match=r"for one response.*fit\['mpg'\]"):
        use(FIT)


@pytest.mark.parametrize("order", "CF")
def test_a_matrix_is_many_responses_and_threads_change_no_bit(order):
    x, y = rng.normal(size=20_000), np.asarray(rng.normal(size=(20_000, 70)), order=order)
    fits = []
    try:
        for threads in (1, 2):
            linmod.set_threads(threads)
            fits.append(lm("Y ~ x", {"Y": y, "x": x}))
    finally:
        linmod.set_threads(None)
    assert fits[0].tidy().equals(fits[1].tidy()) and fits[0].responses[-1] == "Y70"
    coef, rss, *_ = np.linalg.lstsq(np.column_stack([np.ones(len(x)), x]), y, rcond=None)
    close(fits[0].coef, coef)
    close(fits[0].deviance, rss, rtol=1e-13)
    y[5, 50] += 1
    with pytest.raises(LinmodError, match="edited"):
        fits[0].residuals()


def test_lazy_data_gives_the_same_fit():
    formula, frame = f"{LEFT} ~ x + g", pl.from_pandas(DATA)
    lazy, fit = lm(formula, frame.lazy(), weights="w"), lm(formula, frame, weights="w")
    assert_frame_equal(lazy.tidy(), fit.tidy(), rtol=1e-7, atol=0)
    close(anova(lazy).table, anova(fit).table, rtol=1e-6)
    close(lazy["a"].with_vcov("HC1").se, fit["a"].with_vcov("HC1").se)
    assert fit.predict(frame).columns == NAMES and fit.predict(frame, se=True).columns[:2] == [
        "c_fit",
        "c_se",
    ]


def test_a_robust_covariance_is_each_responses_own():
    robust = FIT.with_vcov(cluster="carb")
    alone = lm(f"hp ~ {RIGHT}", MTCARS).with_vcov(cluster="carb")
    close(robust.se.hp, alone.se)
    close(robust.confint()[7:14], alone.confint())
    close(robust.vcov().iloc[7:14, 7:14], alone.vcov(), atol=1e-9)
    close(FIT.tidy(cluster="carb").p_value, robust.update().tidy().p_value)
    with pytest.raises(LinmodError, match="classical covariance"):
        anova(robust)


def test_update_moves_between_one_response_and_several():
    assert_frame_equal(lm(f"mpg ~ {RIGHT}", MTCARS).update("cbind(., hp, qsec) ~ .").coef, FIT.coef)
    assert type(FIT.update("mpg ~ .")) is linmod.LinearFit
    assert lm("mpg ~ wt", MTCARS[["mpg", "wt", "hp"]]).update("cbind(mpg, hp) ~ .").coef.shape == (2, 2)


def test_each_group_is_the_fit_of_its_rows():
    formula, data = "cbind(a, c) ~ x + g", DATA.assign(site=DATA.site.mask(DATA.w == 0, "z"))
    with pytest.warns(RankWarning, match="1 of 3 groups"):
        fits = lm(formula, data, by="site", weights="w")
    alone = lm(formula, data[data.site == "s"], weights="w")
    assert fits.coef.loc["z"].isna().all(axis=None) and fits["z"].coef.isna().all(axis=None)
    close(fits.coef.loc["s"].T, alone.coef)
    close(fits.with_vcov(cluster="e").se.loc["s"].T, alone.with_vcov(cluster="e").se)
    close(fits.confint().loc["s"], alone.confint())
    close(anova(fits["s"]).table, anova(alone).table)
    for table in ("tidy", "glance"):
        rows = getattr(fits, table)().query("site == 's'").drop(columns=["site", "reason"], errors="ignore")
        assert_frame_equal(rows.reset_index(drop=True), getattr(alone, table)(), check_dtype=False)
    own = alone.fitted.index
    close(fits.residuals().loc[own], alone.residuals())
    close(fits.predict(data.loc[own], se=True), alone.predict(se=True))
    assert "\nlm(formula = cbind(a, c)" in repr(fits) and fits.vcov().index.names == [
        "site",
        "response",
        "term",
    ]


@pytest.mark.parametrize("by", [None, "site"])
@pytest.mark.parametrize("covariance", ["classical", "HC3"])
def test_a_saved_or_pickled_fit_reports_and_predicts_the_same(by, covariance, tmp_path):
    fit = lm("cbind(a, c) ~ x + g", DATA, by=by).with_vcov(covariance)
    fit.save(tmp_path / "model.json")
    for again in (linmod.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit))):
        assert type(again) is type(fit) and repr(again) == repr(fit)
        for use in (lambda one: one.tidy(), lambda one: one.vcov(), lambda one: one.predict(DATA, se=True)):
            assert_frame_equal(use(again), use(fit))
        one, other = (each if by is None else each["n"] for each in (again, fit))
        assert str(one.summary()) == str(other.summary())
        assert str(anova(one.with_vcov())) == str(anova(other.with_vcov()))


def test_responses_that_manova_cannot_take_are_named():
    with pytest.warns(LinmodWarning, match=r"the fit of 'I\(0.1 \* wt\)' is perfect"):
        fit = lm("cbind(mpg, I(0.1 * wt)) ~ wt", MTCARS)
    assert not fit.residuals().iloc[:, 1].any() and fit.tidy().p_value[2:].isna().all()
    with pytest.raises(LinmodError, match=r"determine I\(0.1 \* wt\) exactly"):
        anova(fit)
    with pytest.raises(LinmodError, match="exactly"):
        anova(lm("cbind(mpg, hp, I(mpg + hp)) ~ wt", MTCARS))
    with pytest.raises(LinmodError, match="there are 2 for 3"):
        anova(lm("cbind(mpg, hp, qsec) ~ wt", MTCARS[:4]))
    with pytest.raises(LinmodError, match="more than once"):
        lm("cbind(mpg, mpg) ~ wt", MTCARS)
    with pytest.raises(LinmodError, match="'Pillai', 'Wilks'"):
        anova(FIT, test="F")


def test_a_robust_covariance_between_responses_is_sandwichs(tmp_path):
    fit = lm("cbind(mpg, hp) ~ wt + qsec", MTCARS)
    close(fit.vcov("HC3"), R["several"]["hc3"])
    close(fit.vcov("HC0", "carb"), R["several"]["clustered"])
    fit.with_vcov("HC0", "carb").save(tmp_path / "fit.json")
    close((loaded := linmod.load(tmp_path / "fit.json")).vcov(), R["several"]["clustered"])
    close(loaded.with_vcov().vcov(), fit.vcov())
    close(fit.with_vcov(df=5).vcov(), fit.vcov())
    group = lm("cbind(mpg, hp) ~ wt", MTCARS, by="am").with_vcov("HC3")[1]
    close(group.vcov(), lm("cbind(mpg, hp) ~ wt", MTCARS.query("am == 1")).vcov("HC3"))


@pytest.mark.parametrize(
    "options",
    [
        {"type": "HC1"},
        {"type": "HC2"},
        {"cluster": "id"},
        {"cluster": ["id", "day"]},
        {"type": "HC3", "cluster": "id"},
        {"type": "CR2", "cluster": "id"},
        {"type": "HAC", "lags": 3},
        {"type": "HAC", "time": "day", "unit": "id"},
        {"type": "DK", "time": "day"},
        {"type": "bootstrap", "draws": 10, "cluster": "id"},
    ],
    ids=str,
)
def test_the_covariance_between_responses_gives_that_of_their_sum(options):
    data = DATA.assign(id=np.arange(N) % 25, day=np.arange(N) // 25, x=DATA.x.mask(DATA.x > 2))
    data = data.assign(u=data.a + data.id % 3 + data.day % 4, v=1e3 * (data.c + data.a + data.id % 2))
    right = "x + I(2 * x) + site + offset(o)"
    with pytest.warns(RankWarning):
        fit = lm(f"cbind(u, v) ~ {right}", data, weights="w")
        total = lm(f"I(u + v - o) ~ {right}", data, weights="w")
    blocks = fit.with_vcov(**options).vcov().to_numpy().reshape(2, 4, 2, 4)
    close(blocks.sum(axis=(0, 2)), total.with_vcov(**options).vcov(), rtol=1e-8)


def test_lazy_data_has_no_robust_covariance_between_responses():
    fit = lm("cbind(a, c) ~ x", pl.DataFrame({name: DATA[name].to_numpy() for name in "acx"}).lazy())
    with pytest.warns(LinmodWarning, match="between two responses needs the data's rows"):
        matrix = fit.vcov("HC1").to_numpy()
    assert np.isnan(matrix[:2, 2:]).all()
    close(matrix[:2, :2], lm("a ~ x", DATA).vcov("HC1"))


def test_partial_residuals_are_each_responses():
    assert_frame_equal(FIT.residuals("partial")["hp"], lm(f"hp ~ {RIGHT}", MTCARS).residuals("partial"))


def test_a_large_matrix_stored_by_rows_is_checked_for_gaps_and_edits():
    draw = np.random.default_rng(2)
    x, y = draw.normal(size=3000), draw.normal(size=(3000, 100))
    fit = lm("Y ~ x", {"Y": y, "x": x})
    close(fit.coef, np.polyfit(x, y, 1)[::-1])
    y[7, 60] = np.nan
    with pytest.raises(LinmodError, match="edited in place"):
        fit.residuals()
    close(lm("Y ~ x", {"Y": y, "x": x}).coef, np.polyfit(np.delete(x, 7), np.delete(y, 7, 0), 1)[::-1])
    y[7, 60] = np.inf
    with pytest.raises(LinmodError, match="infinite in row 7"):
        lm("Y ~ x", {"Y": y, "x": x})
