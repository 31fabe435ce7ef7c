"""The behaviour of ANOVA tables, comparisons and selection where R is wrong, silent or of no help."""

import pickle
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy
from support import B, D

from linmod import (
    LinmodError,
    LinmodWarning,
    RankWarning,
    SeparationWarning,
    aic,
    anova,
    bic,
    datasets,
    drop1,
    ez_anova,
    glm,
    lm,
    lm_fit,
    step,
)

MTCARS = datasets.load("mtcars")
NIST = Path(scipy.__file__).parent / "stats" / "tests" / "data" / "nist_anova"


def test_type_one_follows_the_written_order():
    table = anova(lm("y ~ x + a", D)).table
    assert list(table.columns) == ["df", "sum_sq", "mean_sq", "statistic", "p_value"]
    assert table["sum_sq"].iloc[:2].round(3).to_dict() == {"x": 131.103, "a": 2.741}
    assert round(table.loc["x", "p_value"], 6) == 0.001598


def test_an_empty_cell_costs_a_df_and_rules_out_type_three():
    with pytest.warns(RankWarning):
        fit = lm("y ~ a * b", D.iloc[:-1])
    assert anova(fit).table.loc["a:b", ["df", "sum_sq"]].tolist() == pytest.approx([1, 0.9])
    with pytest.raises(LinmodError, match="a = r, b = v is empty"):
        anova(fit, type=3)


@pytest.mark.parametrize("contrasts", [None, "sum", "helmert", "poly", "sas", "diff"])
@pytest.mark.parametrize("intercept", ["", "0 + "])
def test_type_three_is_the_same_under_any_contrasts(contrasts, intercept):
    fit = lm(f"mpg ~ {intercept}factor(vs) * factor(am)", MTCARS, contrasts=contrasts)
    statistics = anova(fit, type="III").table["statistic"]
    expected = [31.73370, 23.54002, 1.32829][bool(intercept) :]
    assert statistics.iloc[-1 - len(expected) : -1].tolist() == pytest.approx(expected, abs=5e-6)


def test_type_three_without_margins_is_that_of_the_sum_coded_model():
    formula = "mpg ~ wt:hp + wt:factor(am)"
    with pytest.warns(LinmodWarning, match="depends on its contrasts"):
        ours = anova(lm(formula, MTCARS), type=3).table
    coded = anova(lm(formula, MTCARS, contrasts="sum"), type=3).table
    pd.testing.assert_frame_equal(ours, coded, rtol=1e-10)


@pytest.mark.parametrize("type", [1, 2, 3])
@pytest.mark.parametrize("x", [B["x"] + 1.7e9, B["x"] * 1e-170, B["x"] * 1e170])
def test_tables_ignore_a_predictors_origin_and_units(type, x):
    moved, plain = (anova(lm("y ~ z + x + g", data), type=type).table for data in (B.assign(x=x), B))
    pd.testing.assert_frame_equal(moved.iloc[-4:], plain.iloc[-4:], rtol=1e-9)


def test_a_timestamp_keeps_its_df_beside_aliased_columns():
    with pytest.warns(RankWarning):
        fit = lm("y ~ t + z + I(2 * z)", B.assign(t=B["x"] + 1.7e12))
    assert anova(fit, type=2).table["df"].tolist() == [1, 0, 0, 5]


def test_zero_weights_are_absent_rows():
    weighted, fewer = lm("y ~ x + g", B, weights=[1] * 6 + [0] * 2), lm("y ~ x + g", B.iloc[:6])
    for table in (anova, drop1, lambda fit: anova(fit.update(". ~ poly(x, 1)"), fit)):
        pd.testing.assert_frame_equal(table(weighted).table, table(fewer).table, rtol=1e-9)


@pytest.mark.parametrize("type", [1, 2, 3])
def test_a_perfect_fit_has_no_tests_and_no_rounding_noise(type):
    with pytest.warns(LinmodWarning):
        fit = lm("I(0.1 * x + 0.3) ~ x + z", B)
    table = anova(fit, type=type).table
    assert table.loc[["z", "Residuals"], "sum_sq"].tolist() == [0, 0]
    assert table["p_value"].isna().all()


def test_likelihood_ratios_hold_under_separation_and_firth():
    data = {"y": [0, 1, 0, 1, 1, 1, 1, 1], "g": list("aaaabbbb")}
    with pytest.warns(SeparationWarning):
        separated = glm("y ~ g", data, "binomial")
    expected = -2 * (6 * np.log(0.75) + 2 * np.log(0.25) - 4 * np.log(0.5))
    for fit in (separated, glm("y ~ g", data, "binomial", firth=True)):
        for table in (anova(fit).table, anova(fit, type=2).table, drop1(fit).table):
            assert table.loc["g", "statistic"] == pytest.approx(expected, rel=1e-7)
    assert np.isnan(anova(separated, type=2, test="Wald").table.loc["g", "p_value"])


def exact_f(groups, y):
    """The one-way F statistic of float64 values, in rational arithmetic."""
    cells = [[Fraction(value) for value in y[groups == group]] for group in np.unique(groups)]
    means = sum(sum(cell) ** 2 / len(cell) for cell in cells)
    between = means - sum(map(sum, cells)) ** 2 / len(y)
    within = sum(value * value for cell in cells for value in cell) - means
    return float(between / (len(cells) - 1) / (within / (len(y) - len(cells))))


@pytest.mark.parametrize("name", ["SiRstv", "AtmWtAg", *(f"SmLs0{i}" for i in range(1, 10))])
def test_nist_sets_reach_the_digits_that_float64_input_allows(name):
    if not (path := NIST / f"{name}.dat").exists():
        pytest.skip("this SciPy was installed without its test data")
    groups, y = np.loadtxt(path, skiprows=60).T
    certified = float(next(line for line in path.read_text().splitlines() if "Between" in line).split()[-1])
    allowed = 10 * max(abs(exact_f(groups, y) / certified - 1), 1e-15)
    data = {"g": groups, "y": y}
    found = [anova(lm("y ~ factor(g)", data), type=type).table["statistic"].iloc[-2] for type in (1, 2, 3)]
    found.append(ez_anova(data, dv="y", between="g").table["F"].item())
    np.testing.assert_allclose(found, certified, rtol=allowed)


@pytest.mark.parametrize("compare", [anova, aic, bic])
@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (("y ~ x", D), ("y ~ x + a", D.iloc[1:]), "different rows"),
        (("y ~ x", D.iloc[:-1]), ("y ~ x + a", D.iloc[1:]), "different rows"),
        (
            ("e ~ x", D.assign(e=[1, 1, *D["e"][2:]]).drop(0)),
            ("e ~ x + a", D.assign(e=[1, 1, *D["e"][2:]]).drop(1)),
            "different rows",
        ),
        (("y ~ x", D), ("log(y) ~ x + a", D), "different responses"),
        (("y ~ x", D), ("y ~ x + a", D.assign(y=D["y"] * 2)), "values of y"),
    ],
)
def test_fits_to_other_data_are_not_compared(compare, first, second, message):
    with pytest.raises(LinmodError, match=message):
        compare(lm(*first), lm(*second))


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (lm("y ~ x", D), lm("y ~ a + b", D), "not nested"),
        (lm("y ~ x", D), lm("y ~ e", D), "not nested"),
        (lm("y ~ x", D), lm("y ~ 0 + x + e + I(x^2)", D), "not nested"),
        (lm("y ~ x + offset(e)", D), lm("y ~ x + a", D), "not nested"),
        (lm("y ~ x", D.assign(x=D["e"])), lm("y ~ x + a", D), "not nested"),
        (lm("y ~ x", D), lm("y ~ x + a", D, weights="e"), "different weights"),
        (glm("y ~ x", D, "poisson"), glm("y ~ x + a", D, "gamma"), "different kinds"),
    ],
)
def test_models_that_are_not_nested_are_not_tested(first, second, message):
    with pytest.raises(LinmodError, match=message):
        anova(first, second)


@pytest.mark.parametrize(
    ("small", "large"),
    [("x", "poly(x, 3)"), ("I(x + e)", "x + e"), ("offset(x)", "x"), ("I(a == 'p')", "0 + a"), ("0", "x")],
)
@pytest.mark.parametrize("rows", [D, D.iloc[::-1], D.set_axis(range(10, 20))])
def test_nesting_is_judged_by_what_the_models_span(small, large, rows):
    first, second = lm(f"y ~ {small}", D), lm(f"y ~ {large}", rows)
    assert anova(first, second).table.loc[2, "sum_sq"] == pytest.approx(first.rss - second.rss)


def test_criteria_are_named_by_keyword_or_formula():
    data = datasets.load("Puromycin")
    table = aic(lm("rate ~ conc", data), a6=lm("rate ~ log(conc) * state", data))
    assert table.round(4).to_dict("index") == {
        "rate ~ conc": {"df": 3, "AIC": 223.7834},
        "a6": {"df": 5, "AIC": 172.7171},
    }
    assert bic(fit := lm("rate ~ conc", data), fit)["BIC"].tolist() == [fit.bic] * 2


def test_step_keeps_the_rows_that_it_started_with(capsys):
    data = MTCARS.assign(drat=MTCARS["drat"].mask(np.arange(32) < 3))
    chosen = step(lm("mpg ~ wt + qsec + drat", data), k=np.log(29), trace=False)
    assert (chosen.formula, chosen.nobs, capsys.readouterr().out) == ("mpg ~ wt + qsec", 29, "")
    np.testing.assert_allclose(chosen.predict(MTCARS[["wt", "qsec"]])[3:], chosen.fitted)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(chosen)).coef, chosen.coef)


def test_step_can_choose_among_more_terms_than_rows():
    rng = np.random.default_rng(3)
    data = pd.DataFrame(rng.normal(size=(30, 50))).add_prefix("x")
    data["y"] = 5 * data["x45"] + rng.normal(size=30)
    chosen = step(lm("y ~ 1", data), list(data.columns[:-1]), k=25, trace=False)
    assert chosen.formula == "y ~ x45"


def test_fits_on_arrays_have_a_term_for_each_column():
    fit = lm_fit(np.column_stack([np.ones(8), B["x"], B["z"]]), B["y"].to_numpy())
    np.testing.assert_allclose(anova(fit, type=2).table, anova(lm("y ~ x + z", B), type=2).table)
    np.testing.assert_allclose(step(fit, k=9, trace=False).coef, lm("y ~ x", B).coef)


def test_type_three_says_which_terms_are_tested_at_zero():
    assert "Note: a is tested at x = 0" in str(anova(lm("y ~ x * a", D), type=3))
    assert "Note: a is tested at x = 0" in str(anova(glm("y ~ x * a", D, "poisson"), type=3, vcov="HC0"))
    assert "Note" not in str(anova(lm("y ~ x + a", D), type=3)) + str(anova(lm("y ~ x * a", D), type=2))


def test_names_are_escaped_in_html():
    html = anova(lm("y ~ `<b>`", B.rename(columns={"x": "<b>"})))._repr_html_()
    assert "&lt;b&gt;" in html and "<b>" not in html


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: anova(fit, type=4), "choose from 1, 2, 3"),
        (lambda fit: anova(fit, test="t"), "choose from"),
        (lambda fit: anova(fit, 2), "one fit from lm"),
        (lambda fit: anova(fit, fit, type=2), "one fit"),
        (lambda fit: anova(fit, fit, vcov="HC3"), "terms of one fit"),
        (lambda fit: drop1(fit, "~ e"), "'e', which the model lacks"),
        (lambda fit: step(fit, direction="up"), "backward"),
        (lambda fit: step(fit, direction="forward"), "needs a scope"),
        (lambda fit: step(fit, {"top": "~ e"}), "upper"),
        (lambda fit: step(fit, k=-1), "penalty"),
        (lambda fit: step(glm("y ~ x", D, "quasipoisson")), "quasipoisson"),
    ],
)
def test_bad_requests_say_what_is_valid(call, message):
    with pytest.raises(LinmodError, match=message):
        call(lm("y ~ x + a", D))


@pytest.mark.parametrize("unit", [1e-170, 1e170])
@pytest.mark.parametrize("call", [anova, drop1])
def test_sums_of_squares_beyond_float64_are_refused(call, unit):
    with pytest.raises(LinmodError, match="rescale"):
        call(lm("y ~ x + a", D.assign(y=D["y"] * unit)))


def test_binomial_fits_with_other_trials_are_not_compared():
    fits = [glm(f"cbind({k} * y, {k} * e) ~ x", D, "binomial") for k in (1, 2)]
    with pytest.raises(LinmodError, match="numbers of trials"):
        aic(*fits)


def test_robust_tests_of_a_perfect_fit_are_undefined():
    with pytest.warns(LinmodWarning, match="perfect"):
        fit = lm("I(2 * x) ~ x + a", D)
    assert anova(fit, type=2, vcov="HC3").table["p_value"].isna().all()


@pytest.mark.filterwarnings("ignore::linmod.SeparationWarning")
def test_wald_tables_under_complete_separation_are_nan_with_no_other_warning():
    fit = glm("am ~ wt + factor(gear)", datasets.load("mtcars"), "binomial")
    assert anova(fit, vcov="HC0").table.p_value.isna().all()
