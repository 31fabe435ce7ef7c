"""Mistaken arguments get a message that names the right call, and shows no data."""

import re

import pandas as pd
import pytest

import linmod
from linmod import LinmodError, emmeans

CARS = linmod.datasets.load("mtcars")
FIT = linmod.lm("mpg ~ factor(cyl) + factor(am) + wt", CARS)
PRIVATE = pd.Series([f"private{i}" for i in range(32)])


@pytest.mark.parametrize(
    ("term", "call"),
    [
        ("pairwise ~ cyl", "emmeans(fit, 'cyl').pairs()"),
        ("pairwise ~ cyl | am", "emmeans(fit, 'cyl | am').pairs()"),
        ("trt.vs.ctrl ~ cyl", "emmeans(fit, 'cyl').contrast('trt.vs.ctrl')"),
        ("mpg ~ cyl", "emmeans(fit, 'cyl')"),
    ],
)
def test_a_left_side_is_answered_with_the_call(term, call):
    with pytest.raises(LinmodError, match=re.escape(call) + "$"):
        emmeans(FIT, term)


@pytest.mark.parametrize("data", [PRIVATE, PRIVATE.to_frame()], ids=["series", "frame"])
@pytest.mark.parametrize(
    "call",
    [
        lambda x: emmeans(FIT, x),
        lambda x: emmeans(FIT, "cyl", by=x),
        lambda x: emmeans(FIT, "cyl", at={"wt": x}),
        lambda x: emmeans(FIT, "cyl").contrast(x),
        lambda x: emmeans(FIT, "cyl").contrast("trt.vs.ctrl", ref=x),
        lambda x: emmeans(FIT, "cyl").pairs(x),
        lambda x: linmod.emtrends(FIT, "cyl", x),
        lambda x: linmod.tukey_hsd(FIT, x),
        lambda x: linmod.anova(FIT, x),
        lambda x: linmod.anova(FIT, test=x),
        lambda x: linmod.drop1(FIT, x),
        lambda x: linmod.drop1(FIT, test=x),
        lambda x: linmod.linear_hypothesis(FIT, "wt", x),
        lambda x: linmod.ez_anova(CARS, x, between="am"),
        lambda x: linmod.ez_anova(CARS, "mpg", x, between="am"),
        lambda x: linmod.ez_anova(CARS, "mpg", between=x),
        lambda x: linmod.levene_test(x, "mpg ~ am"),
        lambda x: linmod.durbin_watson(FIT, x),
        lambda x: linmod.cor_test(CARS.mpg, CARS.wt, x),
        lambda x: linmod.plot_pairs(CARS, x),
        lambda x: FIT.plot_fit(x),
        lambda x: FIT.plot(x),
        lambda x: FIT.plot(labels=x),
    ],
)
def test_data_in_the_wrong_place_is_not_printed(call, data):
    with pytest.raises(LinmodError) as raised:
        call(data)
    assert "private" not in str(raised.value)
