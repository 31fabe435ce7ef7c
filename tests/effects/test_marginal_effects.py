"""Marginal effects against closed forms and differences of predictions, and their refusals."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import expit

import linmod
from linmod import LinmodError, LinmodWarning, RankWarning, SeparationWarning, glm, lm, marginal_effects

rng = np.random.default_rng(3)
N = 120
D = pd.DataFrame(
    {
        "x": rng.normal(5, 1, N),
        "z": rng.uniform(1, 3, N),
        "k": rng.integers(0, 6, N),
        "g": rng.choice(list("abc"), N),
        "h": rng.random(N) < 0.5,
        "w": rng.integers(0, 4, N),
    }
)
D["y"] = np.sin(D.x) + D.z * (D.g == "b") + rng.normal(size=N)
D["b"] = 1 * (rng.random(N) < expit(D.y - D.y.mean()))
D["c"] = rng.poisson(D.z * np.exp(D.x / 5))
NUMBERS = ["estimate", "std_error"]


def numbers(*arguments, **options):
    return marginal_effects(*arguments, **options).table[NUMBERS].to_numpy()


def close(ours, expected, rtol=1e-9):
    np.testing.assert_allclose(ours, expected, rtol=rtol)


def test_a_linear_models_effects_are_its_coefficients_with_their_tests():
    for fit in (lm("y ~ x + g + h", D), lm("y ~ x + g + h", D).with_vcov("CR2", "k")):
        ours, tidy = marginal_effects(fit).table, fit.tidy(conf_int=True)[1:]
        assert list(ours.columns) == ["term", "contrast", *tidy.columns[1:]]
        assert ours["contrast"].tolist() == ["dY/dX", "b - a", "c - a", "TRUE - FALSE"]
        close(ours.iloc[:, 2:], tidy.iloc[:, 1:])


@pytest.mark.parametrize(
    "terms",
    [
        "ns(x, 4) * g",
        "bs(x, df = 5, Boundary.knots = c(0, 10)) + z",
        "poly(x, z, degree = 2)",
        "poly(x, 3, raw = TRUE)",
        "poly(x, 2):ns(log(x), 2)",
        "I(x^z) + I(z / x) + I(2^-x)",
        "log(x, 3) + np.arctan(x) + np.power(x, 3)",
        "ifelse(z > 2, sqrt(x), x^2) + abs(x - 5) + pmin(x, z + 3)",
        "x + I(x > 5) + floor(x) + cut(x, c(0, 4, 6, 10)):x",
        "I((x - mean(x)) / sd(x)) + I(x %% 2) + cbind(sin(x), cos(x))",
        "own(x) + I(x * outside)",
        "z + offset(log(x)) + x:h",
    ],
)
def test_a_slope_is_the_derivative_of_the_average_prediction(terms):
    env = {"own": lambda x: np.tanh(x - 5), "outside": 2.0}
    fit, step = glm(f"c ~ {terms}", D, "poisson", env=env), 1e-6
    rise = fit.predict(D.assign(x=D.x + step)) - fit.predict(D.assign(x=D.x - step))
    close(numbers(fit, "x")[0, 0], rise.mean() / (2 * step), 1e-6)


@pytest.mark.parametrize("terms", ["x * g + z", "ns(x, 3) + z", "poly(x, 2) * h", "scale(x) * z"])
@pytest.mark.parametrize(("origin", "unit"), [(1.7e9, 1e3), (0, 1e-9), (0, 1e12)])
def test_slopes_do_not_depend_on_origin_or_units(terms, origin, unit):
    moved = glm(f"b ~ {terms}", D.assign(x=origin + unit * D.x), "binomial")
    close(numbers(moved, "x") * unit, numbers(glm(f"b ~ {terms}", D, "binomial"), "x"), 1e-6)


def test_raw_powers_of_years_lose_no_more_digits_than_the_fit():
    expected = numbers(lm("y ~ poly(x, 2)", D))
    for terms in ("x + I(x^2)", "poly(x, 2, raw = TRUE)"):
        close(numbers(lm(f"y ~ {terms}", D.assign(x=D.x + 2000))), expected, 1e-7)


def test_a_difference_keeps_its_digits_beside_a_distant_response():
    whole = D.assign(y=D.y.round(0))
    close(numbers(lm("I(y + 1e12) ~ x * g", whole)), numbers(lm("y ~ x * g", whole)))


def test_a_logarithm_over_many_powers_of_ten():
    wide = D.assign(x=10 ** (4 * (D.x - 5)))
    fit = lm("y ~ log(x)", wide)
    close(numbers(fit)[0], np.array([fit.coef.iloc[1], fit.se.iloc[1]]) * (1 / wide.x).mean())


def test_a_jump_at_a_rows_own_value_is_no_slope():
    for jump in ("floor(k / 2)", "as.numeric(k >= 2)", "step(k)"):
        fit = lm(f"y ~ k + {jump}", D, env={"step": lambda k: 1.0 * (k >= 2)})
        close(numbers(fit)[0], [fit.coef["k"], fit.se["k"]])
    with pytest.warns(LinmodWarning, match="acts only in steps"):
        assert numbers(lm("y ~ floor(x)", D))[0, 0] == 0


def test_a_column_that_is_cut_has_the_contrasts_of_its_factor():
    fit = lm("y ~ cut(x, 3) + factor(k > 2)", D)
    table = marginal_effects(fit).table
    assert table["term"].tolist() == ["cut(x, 3)", "cut(x, 3)", "factor(k > 2)"]
    close(table["estimate"], fit.coef[1:])
    close(numbers(fit, "x")[:, 0], fit.coef[1:3])
    close(numbers(fit, {"k": (0, 5)})[0, 0], fit.coef.iloc[3])


@pytest.mark.parametrize(
    ("terms", "name", "low", "high"),
    [
        ("factor(k) + k:x", "k", 0, 1),
        ("I(g == 'b') * x", "g", "a", "b"),
        ("g + I(x * (g == 'b'))", "g", "a", "b"),
        ("interaction(g, h) + x", "h", False, True),
    ],
)
def test_every_term_that_reads_a_factor_moves_with_it(terms, name, low, high):
    fit = glm(f"b ~ {terms}", D, "binomial")
    change = fit.predict(D.assign(**{name: high})) - fit.predict(D.assign(**{name: low}))
    close(numbers(fit, name)[0, 0], change.mean())


def test_times_have_slopes_by_the_second_and_dates_by_the_day():
    start, seconds = pd.Timestamp("2024-01-01"), (D.x * 1e6).round()
    expected = glm("b ~ ns(t, 2) * h", D.assign(t=seconds), "binomial")
    fit = glm("b ~ ns(t, 2) * h", D.assign(t=start + pd.to_timedelta(seconds, "s")), "binomial")
    close(numbers(fit), numbers(expected), 1e-6)
    close(numbers(fit, at={"t": start + pd.Timedelta(5e6, "s")}), numbers(expected, at={"t": 5e6}), 1e-6)
    dated = D.assign(t=(start + pd.to_timedelta(D.k, "D")).dt.date)
    close(numbers(lm("y ~ t", dated)), numbers(lm("y ~ k", D)))


def test_weights_and_trials_count_as_repeated_rows():
    repeated = D.loc[D.index.repeat(D.w)]
    for options in ({}, {"by": "g"}, {"scale": "ratio"}):
        expected = numbers(glm("b ~ x * g", repeated, "binomial"), **options)
        close(numbers(glm("b ~ x * g", D, "binomial", weights="w"), **options), expected, 1e-7)
        close(numbers(glm("cbind(b * w, (1 - b) * w) ~ x * g", D, "binomial"), **options), expected, 1e-7)


def test_rows_that_the_fit_left_out_are_left_out():
    untidy = D.assign(z=D.z.mask(D.k == 1), x=D.x.mask(D.k == 2, -1), g=D.g.mask(D.k == 2, "other"))
    formula, options = "b ~ log(x) * g + z", {"by": "h", "at": {"z": [1, 2]}}
    fit = glm(formula, untidy, "binomial", subset="k != 2", na_action="exclude")
    close(numbers(fit, **options), numbers(glm(formula, D[~D.k.isin([1, 2])], "binomial"), **options), 1e-7)
    fit = glm(formula, D, "binomial")
    by = marginal_effects(glm(formula, D.assign(q=D.g.mask(D.g == "c")), "binomial"), "z", "q").table
    close(by[NUMBERS], numbers(fit, "z", "g")[:2])


def test_storage_and_order_do_not_matter():
    formula, options = "b ~ ns(k, 2) * g + h", {"by": ["h", "g"]}
    expected = numbers(glm(formula, D, "binomial"), **options)
    columns = pl.DataFrame(D.to_dict("list"))
    stored = D.astype({"k": "float32", "g": "category"}), D.convert_dtypes(), D[::-1]
    for data in (*stored, columns, columns.to_arrow()):
        close(numbers(glm(formula, data, "binomial"), **options), expected, 1e-6)


def test_an_offset_of_any_form_is_each_rows_own():
    fit = glm("c ~ x + offset(log(z))", D, "poisson")
    expected = numbers(fit)
    close(expected[0, 0], fit.coef["x"] * D.c.mean(), 1e-7)
    for offset in ("log(z)", np.log(D.z)):
        close(numbers(glm("c ~ x", D, "poisson", offset=offset)), expected)
    close(numbers(glm("c ~ x", D, "poisson", offset=offset), newdata=D, offset=offset), expected)
    close(numbers(fit, at={"z": 1})[0, 0], fit.coef["x"] * fit.predict(D.assign(z=1)).mean())


def test_a_rate_ratio_is_the_exponential_of_its_coefficient():
    fit = glm("c ~ x + g", D, "poisson")
    table, tidy = marginal_effects(fit, scale="ratio").table, fit.tidy(True, exponentiate=True, method="wald")
    assert table["contrast"].tolist() == ["+1", "b / a", "c / a"]
    shared = ["estimate", "statistic", "p_value", "lower", "upper"]
    close(table[shared], tidy[shared][1:])


def test_a_fit_without_rows_takes_newdata(tmp_path):
    fit = glm("b ~ ns(x, 3) * g", D.assign(x=D.x + 1e6), "binomial")
    fit.save(tmp_path / "fit.json")
    loaded = linmod.load(tmp_path / "fit.json")
    with pytest.raises(LinmodError, match="without newdata needs the data's rows"):
        marginal_effects(loaded)
    close(numbers(loaded, newdata=D.assign(x=D.x + 1e6)), numbers(fit))
    at = {"x": 1e6 + 5, "g": "b"}
    close(numbers(loaded, newdata={"x": [1e6 + 5, None], "g": ["b", "a"]}), numbers(fit, at=at), 1e-6)


def test_a_fit_on_a_matrix_has_its_columns_names():
    x = np.column_stack([np.ones(N), D.x, D.z])
    table = marginal_effects(linmod.glm_fit(x, D.b.to_numpy(), "binomial")).table
    assert table["term"].tolist() == ["x1", "x2"]
    close(table[NUMBERS], numbers(glm("b ~ x + z", D, "binomial")))


def test_what_aliasing_leaves_open_is_nan():
    data = D.assign(twice=2e-9 * D.x, x=1e-9 * D.x)
    with pytest.warns(RankWarning):
        fit = glm("b ~ x + twice + z + g", data, "binomial")
    with pytest.warns(RankWarning, match="effects of 'x', 'twice' are NaN"):
        found = numbers(fit)
    assert np.isnan(found[:2]).all()
    close(found[2:], numbers(glm("b ~ x + z + g", D, "binomial"))[1:], 1e-7)
    with pytest.warns(RankWarning):
        fit = lm("y ~ g * h", D[(D.g != "c") | D.h])
    with pytest.warns(RankWarning, match="'g'"):
        assert np.isnan(numbers(fit, "g", "h")[:, 0]).tolist() == [False, False, True, False]


def test_what_rests_on_separation_has_no_error():
    with pytest.warns(SeparationWarning):
        fit = glm("b ~ x + g", D.assign(b=D.b * (D.g != "c")), "binomial")
    with pytest.warns(SeparationWarning, match="effects of 'g'"):
        found = numbers(fit)
    assert np.isnan(found[:, 1]).tolist() == [False, False, True]
    close(found[0], numbers(glm("b ~ x + g", D[D.g != "c"], "binomial"))[0] * (D.g != "c").mean(), 1e-5)


def separated_by_a_slope(origin):
    """Level c has counts only at the last time, so its mean is 0 before that and infinite after it."""
    data = D.assign(t=D.k + origin, c=D.c * ((D.g != "c") | (D.k == 5)))
    with pytest.warns(SeparationWarning):
        return glm("c ~ g * t + x + h", data, "poisson"), data


@pytest.mark.parametrize("origin", [0, 2000, 1.7e9])
def test_an_effect_on_an_infinite_mean_has_no_error(origin):
    fit, data = separated_by_a_slope(origin)
    with pytest.warns(SeparationWarning, match="effects of 'x', 'h'"):
        found = numbers(fit, ["x", "h"], at={"t": [origin + 3, origin + 6]})
    assert np.isnan(found[:, 1]).tolist() == [False, True] * 2
    finite = glm("c ~ g + I(k * (g == 'a')) + I(k * (g == 'b')) + x + h", data[fit.fitted > 1e-6], "poisson")
    expected = numbers(finite, ["x", "h"], newdata=data[data.g != "c"].assign(k=3))
    close(found[::2], expected * (data.g != "c").mean(), 1e-5)


@pytest.mark.parametrize("origin", [0, 2000, 1.7e9])
def test_the_logarithm_of_a_mean_of_zero_has_a_slope_but_no_difference_with_an_error(origin):
    fit, _ = separated_by_a_slope(origin)
    with pytest.warns(SeparationWarning, match="effects of 'h' rest"):
        found = numbers(fit, ["x", "h"], slope="eydx")
    close(found, [[fit.coef["x"], fit.se["x"]], [fit.coef["hTRUE"], np.nan]], 1e-5)


def test_a_zero_that_is_surely_an_extra_one_may_have_an_infinite_mean():
    level = D[:8].assign(g="d", k=[0, 1, 1, 2, 2, 3, 4, 5], c=[0, 0, 0, 0, 0, 0, 9, 0])
    with pytest.warns(SeparationWarning):
        fit = linmod.zero_inflated("c ~ g / k + x", pd.concat([D.assign(c=D.c * D.h), level]))
    assert fit.fitted.max() > 1e9
    with pytest.warns(SeparationWarning, match="effects of 'x'"):
        assert np.isnan(numbers(fit, "x")[0, 1])


def test_a_run_of_separated_rows_keeps_the_errors_of_several_outcomes(monkeypatch):
    monkeypatch.setattr("linmod.inference.effects.averages._AT_ONCE", 1)
    data = pd.concat([D.assign(k=D.k % 3), D.assign(k=0, g="d"), D.assign(k=0, g="d")], ignore_index=True)
    with pytest.warns(SeparationWarning):
        fit = linmod.multinom("k ~ x + g", data)
    close(numbers(fit, "x"), numbers(linmod.multinom("k ~ x + g", data[:N]), "x") / 3, 1e-6)


def test_the_covariance_of_effects_tests_an_interaction():
    fit = lm("y ~ x * h", D)
    covariance = marginal_effects(fit, "x", "h").vcov()
    close(np.sqrt([-1, 1] @ covariance @ [-1, 1]), fit.se["x:hTRUE"])


def test_it_prints_its_labels_and_keeps_them_text():
    report = marginal_effects(lm("y ~ x + g", D.assign(g="<" + D.g, term=D.k % 2)), by="term")
    assert list(report.table.columns[:4]) == ["term", "contrast", "term_", "estimate"]
    assert "<b - <a" in str(report)
    assert "&lt;b - &lt;a" in report._repr_html_()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variables": "xx"}, "no predictor 'xx'"),
        ({"variables": []}, "no predictor to find"),
        ({"variables": {"x": ([1], [2, 3])}}, "two single values"),
        ({"offset": 0}, "that of newdata"),
        ({"variables": {"x": "sd"}}, "a number to add"),
        ({"variables": {"g": 1}}, "'pairwise'"),
        ({"variables": {"g": ("a", "q")}}, "no level 'q'"),
        ({"variables": {"x": (1, "a")}}, "held numbers"),
        ({"variables": {"x": "slope"}, "scale": "ratio"}, "a number to add"),
        ({"at": {"x": -1}}, r"log\(x\) is undefined at the values"),
        ({"at": {"x": np.nan}}, "not a value"),
        ({"at": {"x": []}}, "a value or a list"),
        ({"at": {"x": range(20_000)}}, "limit is 10,000"),
        ({"at": "mean"}, "must be a dict"),
        ({"by": "nowhere"}, "no column 'nowhere'"),
        ({"by": D.g}, "names of columns, not <a Series>"),
        ({"scale": "odds"}, "'difference', 'ratio'"),
        ({"mode": "zero"}, "choose from 'response'"),
        ({"weights": -D.z}, "not negative"),
        ({"weights": 0 * D.z}, "no complete row"),
        ({"random": False}, "random=False is not valid"),
        ({"wts": "w"}, "it takes fit, variables"),
    ],
)
def test_bad_requests_are_explained(options, message):
    with pytest.raises(LinmodError, match=message):
        marginal_effects(glm("b ~ log(x) + g", D, "binomial"), **options)


def test_a_penalised_fit_has_effects_and_means_without_errors():
    fit = linmod.lasso("b ~ x * h + g", D, "binomial").at(0.005)
    report, means = marginal_effects(fit, "g"), linmod.emmeans(fit, "g", at={"x": 5, "h": True})
    close(report.table["estimate"][0], (fit.predict(D.assign(g="b")) - fit.predict(D.assign(g="a"))).mean())
    close(means.table["estimate"], fit.predict({"x": 5, "h": True, "g": list("abc")}, "link"))
    for result in (
        report,
        means,
        means.pairs(),
        means.contrast("dunnett"),
        linmod.delta_method(fit, "2 * x"),
    ):
        assert result.table["estimate"].notna().all()
        assert result.table[["std_error", "lower", "upper"]].isna().all(axis=None)
        assert "has no standard errors" in str(result)
    with pytest.raises(LinmodError, match="no standard errors"):
        marginal_effects(fit, vcov="HC3")
