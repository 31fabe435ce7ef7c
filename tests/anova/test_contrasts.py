"""Weighted marginal means, slopes and contrasts, on R's, car's and MASS's data sets."""

import re

import numpy as np
import pandas as pd
import pytest
from support import D, fixture

import linmod
from linmod import LinmodError, RankWarning, add1, emmeans, emtrends, glm, lm, step, tukey_hsd

R = fixture("contrasts")
FRAMES = {name: pd.DataFrame(columns) for name, columns in R["frames"].items()}
COLUMNS = {
    "std_error": "SE",
    "lower": "lower.CL|asymp.LCL",
    "upper": "upper.CL|asymp.UCL",
    "statistic": "[tz].ratio",
    "p_value": "p.value",
    "estimate": r"emmean|estimate|response|rate|ratio|.*\.trend",
}
MEANS = emmeans(lm("weight ~ feed", FRAMES["chickwts"]), "feed")


def fit(model):
    options = {**model, "data": FRAMES[model["data"]]}
    return (glm if "family" in model else lm)(**options)


@pytest.mark.parametrize("case", R["cases"], ids=lambda c: f"{c['model']} {c['options']} {c['contrast']}")
def test_numbers_and_text_equal_emmeans(case):
    result = getattr(linmod, case["call"])(fit(case["model"]), case["term"], **case["options"])
    if case["contrast"]:
        result = result.contrast(**case["contrast"])
    pairs = [
        (ours, name) for ours, names in COLUMNS.items() for name in case["table"] if re.fullmatch(names, name)
    ]
    assert len(pairs) == 4
    for ours, name in pairs:
        expected = np.array(case["table"][name], dtype=float)
        np.testing.assert_allclose(result.table[ours], expected, rtol=2e-6, err_msg=name)
    if case["text"]:
        # R gives its note on interactions as a message, apart from the table.
        assert re.sub(r"\nNOTE: .*", "", str(result)) == case["text"]


@pytest.mark.parametrize("case", R["dunnett"], ids=lambda case: case["term"])
def test_dunnett_equals_the_multivariate_t(case):
    table = emmeans(fit(case["model"]), case["term"]).contrast("trt.vs.ctrl").table
    np.testing.assert_allclose(table["p_value"], case["p_value"], atol=5e-6)


@pytest.mark.parametrize("sizes", [(5, 5), (2, 200, 300, 3), (400, 2, 3, 2, 2)])
def test_dunnett_intervals_end_where_the_tests_turn(sizes):
    from scipy.stats import multivariate_t

    group = np.repeat(np.arange(len(sizes)), sizes)
    data = {"g": group, "y": np.random.default_rng(0).normal(size=len(group))}
    table = emmeans(lm("y ~ factor(g)", data), "g", level=0.9).contrast("trt.vs.ctrl").table
    critical = ((table["upper"] - table["estimate"]) / table["std_error"]).to_numpy()
    covariance = np.diag(1 / np.array(sizes[1:])) + 1 / sizes[0]
    ends = critical * np.sqrt(covariance.diagonal())
    law = multivariate_t(shape=covariance, df=len(group) - len(sizes), seed=0)
    assert law.cdf(ends, lower_limit=-ends, maxpts=50_000) == pytest.approx(0.9, abs=3e-4)


def test_a_contrast_may_be_written_by_level():
    table = MEANS.contrast({"seeds": {"sunflower": -1, "linseed": 1}}).table
    assert table["estimate"].item() == pytest.approx(
        MEANS.pairs().table.loc["linseed - sunflower", "estimate"]
    )


def test_a_contrast_needs_only_its_own_cells():
    with pytest.warns(RankWarning):
        means = emmeans(lm("y ~ a * b", D.iloc[:-1]), "a:b")
    table = means.contrast("trt.vs.ctrl", ref=("q", "u")).table
    assert table.index[table["p_value"].isna()].tolist() == ["r v - q u"]


def test_a_slope_in_a_timestamp_loses_no_digits():
    near, far = (emtrends(lm("y ~ t * b", D.assign(t=D["x"] + origin)), "b", "t") for origin in (0, 1.7e9))
    np.testing.assert_allclose(far.table, near.table, rtol=1e-6)


def test_tukey_of_every_term_prints_as_rs():
    model = lm("breaks ~ wool * tension", FRAMES["warpbreaks"])
    result = tukey_hsd(model)
    ours, theirs = (
        re.sub(r"Fit: .*|NOTE: .*\n|(?<=0\.\d{5})\d\d$", "", t, flags=re.M) for t in (str(result), R["tukey"])
    )
    assert ours == theirs
    assert list(result) == ["wool", "tension", "wool:tension"]
    pd.testing.assert_frame_equal(result["tension"].table, tukey_hsd(model, "tension").table)
    assert tukey_hsd(model, ["wool", "tension"]).table.index.equals(result.table.index[:4])


def test_an_offset_stays_out_of_a_scopes_interactions():
    model = glm(
        "Claims ~ factor(District) + Group + Age + offset(log(Holders))", FRAMES["Insurance"], "poisson"
    )
    np.testing.assert_allclose(add1(model, "~ .^2").table["deviance"], R["step"]["added"])
    assert step(model, "~ .^2", k=1, trace=False).deviance == pytest.approx(R["step"]["deviance"])
    assert model.update(". ~ . * Holders").formula.count("offset(log(Holders))") == 1


def test_negative_binomial_studentised_residuals_equal_rs():
    table = glm("Days ~ Eth * Age + Sex", FRAMES["quine"], "negative_binomial").influence()
    np.testing.assert_allclose(table["student_resid"], R["rstudent"], rtol=1e-6)


def test_a_numeric_predictor_is_plotted_to_scale():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    figure = emmeans(lm("y ~ x * b", D), "x | b", at={"x": [10, 1, 2]}).plot()
    np.testing.assert_allclose(
        np.mean([line.get_xdata() for line in figure.axes[0].lines], axis=0), [1, 2, 10]
    )
    pyplot.close(figure)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MEANS.contrast("control"), "'trt.vs.ctrl'"),
        (lambda: MEANS.contrast("trt.vs.ctrl", ref="maize"), "no mean for 'maize'"),
        (lambda: MEANS.contrast("poly", ref="linseed"), "ref="),
        (lambda: MEANS.contrast("consec", adjust="dunnett"), "'holm'"),
        (lambda: MEANS.contrast("eff", adjust="tukey"), "'holm'"),
        (lambda: MEANS.contrast({"short": [1, -1]}), "'short' needs"),
        (lambda: MEANS.contrast({"text": {"casein": "one"}}), "'text' needs"),
        (lambda: emmeans(lm("y ~ a", D), "a", weights="n"), "'proportional'"),
        (lambda: emmeans(lm("y ~ a", D), "pairwise ~ a"), r"\.pairs\(\)"),
        (lambda: emtrends(lm("y ~ a + b", D), "a", "b"), "b is not one"),
    ],
)
def test_bad_requests_are_explained(call, message):
    with pytest.raises(LinmodError, match=message):
        call()


def cylinders():
    return emmeans(lm("mpg ~ factor(cyl) + wt", linmod.datasets.load("mtcars")), "~ cyl")


@pytest.mark.parametrize(
    ("name", "same"),
    [
        ("pairwise", lambda means: means.pairs()),
        ("tukey", lambda means: means.pairs()),
        ("revpairwise", lambda means: means.pairs(reverse=True)),
        ("dunnett", lambda means: means.contrast("trt.vs.ctrl")),
        ("trt.vs.ctrl1", lambda means: means.contrast("trt.vs.ctrl", ref=4)),
        ("trt.vs.ctrlk", lambda means: means.contrast("trt.vs.ctrl", ref=8)),
    ],
)
def test_rs_other_names_for_contrasts_work(name, same):
    assert str(cylinders().contrast(name)) == str(same(cylinders()))


@pytest.mark.filterwarnings("error")
def test_a_slope_warns_only_beyond_a_splines_boundary():
    cars = linmod.datasets.load("mtcars")
    fit = lm("mpg ~ bs(wt, df=4) + factor(cyl)", cars)
    assert emtrends(fit, "cyl", "wt", at={"wt": cars.wt.max()}).table.notna().all(axis=None)
    with pytest.warns(linmod.LinmodWarning, match="beyond its boundary knots"):
        emtrends(fit, "cyl", "wt", at={"wt": 6})


def test_tukey_notes_an_interaction_that_it_averages_over():
    fit = lm("mpg ~ factor(cyl) * factor(am)", linmod.datasets.load("mtcars"))
    assert "involvement in interactions" in str(tukey_hsd(fit, "cyl"))
    assert "involvement in interactions" not in str(tukey_hsd(fit, "cyl:am"))
