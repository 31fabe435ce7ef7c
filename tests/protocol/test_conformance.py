"""What holds for every kind of model, and what each ability adds or its lack refuses."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from known_errors import known_errors
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal
from scipy import stats

import linmod
from linmod import LinmodError, protocol
from linmod.model.abilities import RandomEffects

rng = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "x": rng.normal(size=240),
        "g": rng.choice(list("abc"), 240),
        "site": np.repeat(["north", "south"], 120),
        "unit": rng.integers(12, size=240),
        "w": rng.integers(1, 4, 240) * 1.0,
    },
    index=np.arange(240) * 2 + 1,
)
DATA["y"] = rng.poisson(np.exp(1 + 0.3 * DATA.x + 0.4 * (DATA.g == "b") + 0.5 * np.sin(DATA.unit)))
DATA["h"] = np.where(rng.random(240) < 0.9, DATA.g, rng.choice(list("abc"), 240))  # an instrument for g
DATA.loc[7, "x"] = np.nan
NEW = pd.DataFrame(
    {"x": [0.5, np.nan, -1], "g": ["b", "a", "c"], "site": "south", "unit": 3}, index=[5, 6, 9]
)

# How to fit each registered kind to DATA, with the coefficients (Intercept), x, gb and gc.
KINDS = {
    "lm": lambda data=DATA, **options: linmod.lm("y ~ x + g", data, **options),
    "glm": lambda data=DATA, **options: linmod.glm("y ~ x + g", data, "poisson", **options),
    "lmer": lambda data=DATA, **options: linmod.lmer("y ~ x + g + (1 | unit)", data, **options),
    "glmer": lambda data=DATA, **options: linmod.glmer("y ~ x + g + (1 | unit)", data, "poisson", **options),
    "rlm": lambda data=DATA, **options: linmod.rlm("y ~ x + g", data, **options),
    "rq": lambda data=DATA, **options: linmod.rq("y ~ x + g", data, 0.437, **options),
    "known_errors": lambda data=DATA, **options: known_errors("y ~ x + g", data, 2.0, **options),
}
# These have estimates and predictions, but no covariance.
WITHOUT_ERRORS = {
    "elastic_net": lambda data=DATA, **options: linmod.elastic_net(
        "y ~ x + g", data, "poisson", lambdas=0.01, contrasts="treatment", **options
    ).at(0.01)
}


@pytest.fixture(params=WITHOUT_ERRORS)
def estimate(request):
    return WITHOUT_ERRORS[request.param]


# The kinds with several linear predictors, whose coefficients and predictions have other shapes.
_CLASSES, _COUNTS = "pmin(pmax(y, 2), 4) ~ x + g", "I(y * (unit %% 3 > 0)) ~ x + g"
SEVERAL = {
    "multinom": lambda data=DATA, **options: linmod.multinom(_CLASSES, data, **options),
    "ordinal": lambda data=DATA, **options: linmod.ordinal(_CLASSES, data, **options),
    "zero_inflated": lambda data=DATA, **options: linmod.zero_inflated(_COUNTS, data, zero="~ x", **options),
    "hurdle": lambda data=DATA, **options: linmod.hurdle(_COUNTS, data, zero="~ x", **options),
}
# The kinds whose formula has a bar. They have the coefficients x, gb and gc, and effects for the units.
ABSORBING = {
    "lm with absorbed effects": lambda data=DATA, **options: linmod.lm("y ~ x + g | unit", data, **options),
    "glm with absorbed effects": lambda data=DATA, **options: linmod.glm(
        "y ~ x + g | unit", data, "poisson", **options
    ),
    "lm with instruments": lambda data=DATA, **options: linmod.lm("y ~ x | unit | g ~ h", data, **options),
}


@pytest.fixture(params=KINDS | ABSORBING)
def make(request):
    return (KINDS | ABSORBING)[request.param]


@pytest.fixture(params=KINDS | ABSORBING | SEVERAL)
def make_any(request):
    return (KINDS | ABSORBING | SEVERAL)[request.param]


def fixed_only(fit):
    """The keywords that leave any random effects out of a prediction."""
    return {"random": False} if isinstance(fit.model, RandomEffects) else {}


def with_intercept(fit, names):
    return ["(Intercept)"] * (not fit.model.absorbed_rank) + names


def test_every_registered_kind_is_here():
    assert [make().model.estimator.name for make in (KINDS | ABSORBING).values()] == [*KINDS, *ABSORBING]
    # The manual's example registers a kind too, if it has been run.
    own = {name for name, kind in protocol.KINDS.items() if kind.__module__.startswith("linmod.")}
    own -= {"mlm"}  # its members are tables, which test_several_responses.py checks
    own -= {"rqs"}  # it only holds a fit from rq for each quantile
    assert {*KINDS, *ABSORBING, *SEVERAL, *WITHOUT_ERRORS} == own | {"known_errors"}


def test_the_tables_agree_with_each_other(make):
    fit = make()
    tidy = fit.tidy(conf_int=True, method="wald").set_index("term")
    assert isinstance(fit, linmod.Fit) and fit.nobs == 239 == fit.glance().nobs[0]
    assert tidy.index.tolist() == with_intercept(fit, ["x", "gb", "gc"]) == fit.vcov().columns.tolist()
    assert_allclose(tidy[["estimate", "std_error"]].T, [fit.coef, fit.se])
    assert_allclose(np.diag(fit.vcov()), fit.se**2)
    assert_allclose(tidy[["lower", "upper"]], fit.confint(method="wald"))
    assert_allclose(fit.summary().table.p_value, tidy.p_value)
    assert all("gb" in text and fit.formula in text for text in (str(fit.summary()), repr(fit)))
    assert "gb" in fit.summary()._repr_html_()


@pytest.mark.parametrize("kind", SEVERAL)
def test_the_tables_and_predictions_of_several_predictors_agree(kind):
    fit = SEVERAL[kind]()
    tidy = fit.tidy(conf_int=True).set_index("term")
    assert isinstance(fit, linmod.Fit) and fit.model.estimator.name == kind and fit.nobs == 239
    assert_allclose(tidy[["estimate", "std_error"]].T, [fit.coef, np.sqrt(np.diag(fit.vcov()))])
    assert_allclose(tidy[["lower", "upper"]], fit.confint())
    assert_allclose(fit.summary().table.p_value, tidy.p_value)
    assert all("gb" in text and fit.formula in text for text in (str(fit.summary()), repr(fit)))
    assert "gb" in fit.summary()._repr_html_()
    assert linmod.linear_hypothesis(fit, tidy.index[-1]).p_value == pytest.approx(tidy.p_value.iloc[-1])
    assert fit.fitted.equals(fit.predict(DATA.dropna()))
    assert len(SEVERAL[kind](na_action="exclude").residuals()) == 240
    assert_allclose(fit.update(weights="w").coef, SEVERAL[kind](weights="w").coef)
    bounds = fit.predict(pl.from_pandas(NEW), interval="confidence")
    assert_allclose(bounds.to_numpy(), fit.predict(NEW, interval="confidence"))


def test_a_prediction_is_the_design_times_the_coefficients(make):
    fit = make()
    rows = np.array([[1, 0.5, 1, 0], [1, np.nan, 0, 0], [1, -1, 0, 1]])
    link = fit.predict(NEW, type="link", se=True, **fixed_only(fit))
    assert link.index.equals(NEW.index)
    if fit.model.absorbed_rank:  # tests/absorbed has their errors
        assert_allclose(link["fit"], rows @ [fit.absorbed().estimate[3], *fit.coef])
    else:
        assert_allclose(link["fit"], rows @ fit.coef)
        assert_allclose(link["se"] ** 2, np.diag(rows @ fit.vcov().to_numpy() @ rows.T))
    assert_series_equal(fit.fitted, fit.predict(DATA.dropna()))
    assert_allclose(fit.fitted + fit.residuals("response"), DATA.dropna().y, atol=1e-12)
    assert len(make(na_action="exclude").residuals()) == 240


def test_a_polars_frame_gets_a_polars_prediction(make):
    fit, new = make(), pl.from_pandas(NEW)
    assert_allclose(new.with_columns(p=fit.predict(new))["p"].to_numpy(), fit.predict(NEW))
    bounds = fit.predict(new, interval="confidence")
    assert isinstance(bounds, pl.DataFrame) and bounds["fit"].null_count() == 1
    assert_allclose(bounds.to_numpy(), fit.predict(NEW, interval="confidence"))
    assert isinstance(make(by="site").predict(new), pl.Series)


def test_hypotheses_and_means_follow_from_the_covariance(make):
    fit = make()
    assert linmod.linear_hypothesis(fit, "x").p_value == pytest.approx(fit.tidy().p_value.iloc[-3], rel=1e-6)
    joint, b = linmod.linear_hypothesis(fit, ["gb", "gc"], test="Chisq"), fit.coef[-2:]
    assert joint.statistic == pytest.approx(b @ np.linalg.solve(fit.vcov().iloc[-2:, -2:], b))
    pairs = linmod.emmeans(fit, "g").pairs(adjust="none").table
    assert_allclose(pairs.loc["a - b", ["estimate", "std_error"]], [-fit.coef["gb"], fit.se["gb"]])
    assert pairs.p_value["a - b"] == pytest.approx(fit.tidy().p_value.iloc[-2], rel=1e-6)
    assert_allclose(linmod.tukey_hsd(fit, "g").table.iloc[0, 0], fit.coef["gb"])
    assert linmod.anova(fit, type=2).table.df[:2].tolist() == [1, 2]


def test_effects_follow_from_the_predictions(make):
    fit, rows = make(), DATA.dropna()
    rise = fit.predict(rows.assign(x=rows.x + 1e-5)) - fit.predict(rows.assign(x=rows.x - 1e-5))
    change = fit.predict(rows.assign(g="b")) - fit.predict(rows.assign(g="a"))
    table = linmod.marginal_effects(fit).table
    assert_allclose(table.estimate[:2], [rise.mean() / 2e-5, change.mean()], rtol=1e-7)
    assert (table.std_error > 0).all()
    assert_allclose(linmod.delta_method(fit, "2 * x").table.std_error, 2 * fit.se["x"])


def test_each_group_is_the_fit_of_its_rows(make_any):
    fits = make_any(by="site", weights="w")
    for key, part in DATA.groupby("site"):
        alone = make_any(part, weights="w")
        for own in (fits[key], alone):
            assert_allclose(fits.coef.loc[key], own.coef, rtol=1e-6)
            assert_allclose(fits.vcov().loc[key], own.vcov(), rtol=1e-5)
            assert_allclose(fits.confint().loc[key], own.confint(), rtol=1e-5)
        assert_allclose(fits.residuals().loc[part.dropna().index], alone.residuals(), atol=1e-6)
        assert_allclose(fits.tidy().set_index("site").loc[key].p_value, alone.tidy().p_value, rtol=1e-4)
    options = {"interval": "confidence", "se": True}
    assert_frame_equal(fits.predict(NEW, **options), alone.predict(NEW, **options), rtol=1e-5)
    assert fits.glance().nobs.tolist() == [119, 120] and "by = site" in repr(fits)


def test_a_group_without_rows_changes_no_other(make):
    with pytest.warns(linmod.RankWarning, match="1 of 2 groups"):
        fits = make(DATA.assign(w=DATA.w * (DATA.site == "south")), by="site", weights="w")
    assert fits.coef.loc["north"].isna().all() and fits["north"].se.isna().all()
    assert_allclose(fits.coef.loc["south"], make(DATA[DATA.site == "south"], weights="w").coef, rtol=1e-6)
    with pytest.warns(linmod.RankWarning, match="site = 'north'"):
        assert fits.predict(NEW.assign(site="north")).isna().all()


@pytest.mark.parametrize("by", [None, "site"])
def test_a_saved_or_pickled_fit_reports_and_predicts_the_same(make_any, by, tmp_path):
    fit = make_any(by=by)
    fit.save(tmp_path / "model.json")
    for again in (linmod.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit))):
        assert type(again) is type(fit) and repr(again) == repr(fit)
        assert_frame_equal(again.tidy(), fit.tidy())
        assert_frame_equal(again.glance(), fit.glance())
        assert_allclose(again.predict(NEW), fit.predict(NEW), rtol=0)
        if fit.model.estimator.name not in ABSORBING:  # whose errors need the rows
            assert_frame_equal(again.predict(NEW, se=True), fit.predict(NEW, se=True))


@pytest.mark.parametrize("response", [None, "log2(y + 1)", "sqrt(y)", "scale(log(y + 1))", "I(2 / (y + 1))"])
def test_pickled_means_still_return_to_the_responses_scale(response):
    fit = linmod.lm(f"{response} ~ x + g", DATA) if response else KINDS["glm"]()
    means = linmod.emmeans(fit, "g", type="response")
    again = pickle.loads(pickle.dumps(means))
    assert repr(again) == repr(means) and repr(again.pairs()) == repr(means.pairs())


def test_a_pickle_of_many_groups_holds_each_row_a_few_times_at_most(make):
    data = pd.concat([DATA.dropna()] * 20, ignore_index=True).assign(part=lambda rows: rows.index // 60)
    fits = make(data, by="part").with_vcov(df=20)
    content = pickle.dumps(fits)
    assert len(content) < 5 * len(pickle.dumps(data))
    assert_series_equal(pickle.loads(content).residuals(), fits.residuals())


def test_update_is_a_fresh_fit(make):
    assert_allclose(make().update(weights="w").coef, make(weights="w").coef)
    smaller = make().update(". ~ . - g")
    assert smaller.coef.index.tolist() == with_intercept(smaller, ["x"])


def test_any_kind_takes_the_users_covariance(make_any):
    fit = make_any()
    doubled = fit.with_vcov(4 * fit.vcov())
    assert_allclose(doubled.se, 2 * fit.se)
    options = {"se": True, **fixed_only(fit)}
    if fit.model.absorbed_rank:  # the matrix says nothing of the effects
        with pytest.raises(LinmodError, match="only classical"):
            doubled.predict(NEW, **options)
    else:
        assert_allclose(doubled.predict(NEW, **options).se, 2 * fit.predict(NEW, **options).se)


def _ratio_tests(fit):
    return linmod.anova(fit, test="F" if isinstance(fit.model, protocol.LeastSquares) else "Chisq")


def _comparison(fit):
    if hasattr(fit, "first_stage"):  # without g it would have no instruments
        return linmod.anova(fit, fit.update(". ~ . + w"))
    return linmod.anova(fit.update(". ~ . - g"), fit)


def _step(fit):
    return linmod.step(fit, trace=False)


@pytest.mark.parametrize(
    ("ability", "call"),
    [
        (protocol.Likelihood, lambda fit: fit.aic),
        (protocol.Likelihood, linmod.aic),
        (protocol.Likelihood, linmod.drop1),
        (protocol.Likelihood, _step),
        (protocol.Likelihood, _ratio_tests),
        (protocol.Likelihood, _comparison),
        ((protocol.Factored, RandomEffects), linmod.vif),
        (protocol.Factored, linmod.condition_number),
        ((protocol.Scores, protocol.JointScores), lambda fit: fit.vcov("HC1")),
        ((protocol.Scores, protocol.JointScores), lambda fit: fit.with_vcov(cluster="unit")),
        ((protocol.Deviances, RandomEffects), lambda fit: fit.check()),
        ((protocol.Deviances, RandomEffects), lambda fit: fit.influence()),
        (protocol.LeastSquares, linmod.box_cox),
        (protocol.LeastSquares, linmod.breusch_pagan),
    ],
)
def test_a_function_works_with_its_ability_and_is_refused_without(make_any, ability, call):
    fit = make_any(DATA.assign(y=DATA.y + 1))
    if fit.model.compares_by_wald and call in (_ratio_tests, _comparison):
        if call is _comparison:
            assert "Wald" in str(call(fit))
        else:
            with pytest.raises(LinmodError, match="likelihood"):
                call(fit)
    elif isinstance(fit.model, ability) and (call is not _step or fit.model.is_maximised):
        assert call(fit) is not None
    else:
        with pytest.raises(
            LinmodError, match=rf"a fit from {fit.model.estimator.name} does not|linear models"
        ):
            call(fit)


def test_the_small_kind_has_z_tests_on_its_known_variance():
    fit, ordinary = KINDS["known_errors"](), KINDS["lm"]()
    assert_allclose(fit.coef, ordinary.coef)
    assert_allclose(fit.se, ordinary.se * 2 / ordinary.sigma)
    assert_allclose(fit.tidy().p_value, 2 * stats.norm.sf(abs(fit.coef / fit.se)))
    assert "Chisq" in str(linmod.linear_hypothesis(fit, "x")) and "z value" in str(fit.summary())


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("coefficients", "fit.coef"),
        ("params", "fit.coef"),
        ("resid", "fit.residuals()"),
        ("anova", "linmod.anova(fit)"),
    ],
)
def test_a_habit_from_elsewhere_is_answered_with_the_right_call(make_any, name, advice):
    for fit in (make_any(), make_any(by="site")):
        with pytest.raises(AttributeError) as caught:
            getattr(fit, name)
        assert advice in str(caught.value)


def test_only_documented_members_show(make_any):
    assert not {"announced", "sandwich", "solution", "observations", "rows", "refit", "findings"} & {
        *dir(make_any())
    }


def test_a_kind_without_errors_reports_predicts_and_updates(estimate):
    fit, rows = estimate(), np.array([[1, 0.5, 1, 0], [1, np.nan, 0, 0], [1, -1, 0, 1]])
    assert isinstance(fit, linmod.Fit) and fit.nobs == 239 == fit.glance().nobs[0]
    assert fit.tidy().to_dict("list") == {"term": ["(Intercept)", "x", "gb", "gc"], "estimate": [*fit.coef]}
    assert all("gb" in text for text in (str(fit.summary()), repr(fit), fit.summary()._repr_html_()))
    assert_allclose(fit.predict(NEW, type="link"), rows @ fit.coef)
    assert_allclose(fit.predict(pl.from_pandas(NEW)).to_numpy(), fit.predict(NEW))
    assert_allclose(fit.fitted + fit.residuals("response"), DATA.dropna().y, atol=1e-12)
    assert (fit.residuals("deviance") ** 2).sum() == pytest.approx(fit.deviance)
    assert len(estimate(na_action="exclude").residuals()) == 240
    test_update_is_a_fresh_fit(estimate)
    test_only_documented_members_show(estimate)
    test_a_habit_from_elsewhere_is_answered_with_the_right_call(estimate, "params", "fit.coef")


def test_a_kind_without_errors_fits_each_group(estimate):
    fits = estimate(by="site", weights="w")
    for key, part in DATA.groupby("site"):
        alone = estimate(part, weights="w")
        assert_allclose([fits.coef.loc[key], fits[key].coef], [alone.coef] * 2)
        assert_allclose(fits.residuals().loc[part.dropna().index], alone.residuals(), atol=1e-9)
    assert_series_equal(fits.predict(NEW), alone.predict(NEW))
    with pytest.warns(linmod.RankWarning, match="1 of 2 groups"):
        fits = estimate(DATA.assign(w=DATA.w * (DATA.site == "south")), by="site", weights="w")
    assert fits.coef.loc["north"].isna().all() and fits.reasons.index.tolist() == ["north"]
    assert_allclose(fits.coef.loc["south"], alone.coef)


@pytest.mark.parametrize("by", [None, "site"])
def test_a_kind_without_errors_saves_and_says_why_it_has_none(estimate, by, tmp_path):
    fit = estimate(by=by)
    fit.save(tmp_path / "model.json")
    for again in (linmod.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit))):
        assert type(again) is type(fit) and repr(again) == repr(fit)
        assert_frame_equal(again.tidy(), fit.tidy())
        assert_frame_equal(again.glance(), fit.glance())
        assert_series_equal(again.predict(NEW), fit.predict(NEW))
    calls = [lambda: fit.se, fit.vcov, fit.confint, lambda: fit.tidy(True), lambda: fit.with_vcov("HC1")]
    calls += [lambda: fit.predict(NEW, interval="confidence")]
    for call in calls + (
        [] if by else [lambda: linmod.linear_hypothesis(fit, "x"), lambda: linmod.anova(fit)]
    ):
        with pytest.raises(LinmodError, match="no standard errors"):
            call()
