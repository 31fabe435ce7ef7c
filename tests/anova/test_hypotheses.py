import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import B, D

from linmod import LinmodError, RankWarning, SeparationWarning, anova, glm, linear_hypothesis, lm
from linmod.inference.hypothesis_parser import parse_hypotheses

NAMES = ["(Intercept)", "x", "x2", "I(x - 1)", "age18-25", "age18", "ga b:x", "poly(z, 2)1", "вес"]
FIT = lm("y ~ x + a", D)


@pytest.mark.parametrize(
    ("text", "weights", "target"),
    [
        ("x = x2", {"x": 1, "x2": -1}, 0),
        ("2*x - x2/4 = 1 + 2", {"x": 2, "x2": -0.25}, 3),
        ("-1e-2 x == (Intercept)", {"x": -0.01, "(Intercept)": -1}, 0),
        ("(x + x2) / 2 = I(x-1)", {"x": 0.5, "x2": 0.5, "I(x - 1)": -1}, 0),
        ("age18-25 - age18 - 25", {"age18-25": 1, "age18": -1}, 25),
        ("ga b:x + poly(z,2)1 = 3вес", {"ga b:x": 1, "poly(z, 2)1": 1, "вес": -3}, 0),
    ],
)
def test_equations_are_read_with_any_names(text, weights, target):
    matrix, rhs = parse_hypotheses([text], NAMES)
    assert {name: w for name, w in zip(NAMES, matrix[0], strict=True) if w} == weights
    assert rhs.tolist() == [target]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from([*NAMES, *"+-*/=(), 0q", "1e308", "2"]), max_size=8).map("".join))
def test_any_text_gives_finite_restrictions_or_an_error(text):
    try:
        matrix, rhs = parse_hypotheses([text], NAMES)
    except LinmodError:
        return
    assert np.isfinite(matrix).all() and np.isfinite(rhs).all() and matrix.any(axis=1).all()


@pytest.mark.parametrize(
    "hypothesis",
    [
        "aq = ar = 0",
        "aq, ar",
        ["aq", "ar", "aq = ar"],
        np.eye(4)[2:],
        pd.DataFrame({"ar": [1, 1], "aq": [1, -1]}),
    ],
)
def test_every_spelling_of_a_terms_hypothesis_is_its_f_test(hypothesis):
    test, expected = linear_hypothesis(FIT, hypothesis), anova(FIT).table.loc["a"]
    assert (test.statistic, test.p_value) == pytest.approx((expected["statistic"], expected["p_value"]))
    assert test.df == (2, 6)


def test_one_clustered_restriction_is_the_square_of_its_t():
    test = linear_hypothesis(FIT, "x", cluster="e")
    assert test.statistic == pytest.approx(FIT.tidy(cluster="e")["statistic"][1] ** 2)


def test_a_distant_origin_does_not_blur_a_joint_test():
    moved = lm("y ~ t", B.assign(t=B["x"] + 1.7e9))
    test = linear_hypothesis(moved, ["(Intercept) + 1.7e9 t = 0", "t = 1"])
    assert test.statistic == pytest.approx(linear_hypothesis(lm("y ~ x", B), np.eye(2), [0, 1]).statistic)


def test_an_aliased_fit_tests_only_what_is_estimable():
    with pytest.warns(RankWarning):
        fit = lm("y ~ x + I(2 * x)", D)
    assert linear_hypothesis(fit, "x + 2 I(2 * x)").statistic == pytest.approx(fit.f_statistic)
    with pytest.raises(LinmodError, match="cannot be tested"):
        linear_hypothesis(fit, "x")


@pytest.mark.parametrize(
    ("hypothesis", "message"),
    [
        ("aqq = 0", "did you mean 'aq'"),
        ("aq * ar", "not linear"),
        ("1 = 1", "no coefficient"),
        ("aq =", "missing"),
        ("(" * 1000 + "x", "nested"),
        (["x = 1", "2 x = 3"], "contradicts"),
        ([1, 0], "4 columns"),
        ([], "4 columns"),
    ],
)
def test_bad_hypotheses_are_explained(hypothesis, message):
    with pytest.raises(LinmodError, match=message):
        linear_hypothesis(FIT, hypothesis)


def test_a_hypothesis_on_an_infinite_estimate_is_undefined():
    with pytest.warns(SeparationWarning):
        fit = glm("I(x > 5) ~ x", D, "binomial")
    assert np.isnan(linear_hypothesis(fit, "x = 0").p_value)
