"""Marginal effects, the delta method and contrasts of means, against what tests/r/effects.R recorded."""

import re

import numpy as np
import pandas as pd
import pytest
from support import fixture

import linmod

R = fixture("effects")
FRAMES = {name: pd.DataFrame(columns) for name, columns in R["frames"].items()}


def fit(model):
    options = dict(model)
    name = options["data"]
    options["data"] = FRAMES[name] if name in FRAMES else linmod.datasets.load(name)
    return getattr(linmod, options.pop("call"))(**options)


def name_of(case):
    return f"{case['model']['formula']} {case.get('options', '')} {case.get('contrast', '')}"


@pytest.mark.parametrize("case", R["effects"], ids=name_of)
def test_effects_equal_marginaleffects(case):
    ours, theirs = (
        linmod.marginal_effects(fit(case["model"]), **case["options"]).table,
        pd.DataFrame(case["table"]),
    )
    keys = list(ours.columns[: ours.columns.get_loc("estimate")])
    if "contrast" not in theirs:
        keys.remove("contrast")
    else:
        theirs["contrast"] = theirs["contrast"].str.replace(r"mean\((.*?)\)", r"\1", regex=True)

    def keyed(table):
        return table.set_index(table[keys].astype(str).agg("|".join, axis=1).str.upper()).sort_index()

    ours, theirs = keyed(ours), keyed(theirs)
    assert list(ours.index) == list(theirs.index)
    # lme4 and marginaleffects both take their derivatives by differences.
    tolerance = 1e-4 if "|" in case["model"]["formula"] else 2e-6
    np.testing.assert_allclose(ours["estimate"], theirs["estimate"], rtol=tolerance)
    np.testing.assert_allclose(ours["std_error"], theirs["std.error"], rtol=10 * tolerance)


@pytest.mark.parametrize("case", R["deltas"], ids=lambda case: case["expression"])
def test_delta_method_equals_cars(case):
    row = linmod.delta_method(fit(case["model"]), case["expression"]).table.iloc[0]
    np.testing.assert_allclose(
        row[["estimate", "std_error"]], [case["estimate"], case["std_error"]], rtol=1e-6
    )


COLUMNS = {
    "estimate": "estimate|response|ratio|odds.ratio",
    "std_error": "SE",
    "lower": "lower.CL|asymp.LCL",
    "upper": "upper.CL|asymp.UCL",
    "p_value": "p.value",
}


@pytest.mark.parametrize("case", R["means"], ids=name_of)
def test_contrasts_equal_emmeans(case):
    result = linmod.emmeans(fit(case["model"]), case["term"], **case["options"])
    if case["contrast"]:
        result = result.contrast(**case["contrast"])
    for ours in result.table.columns.intersection(list(COLUMNS)):
        (name,) = (name for name in case["table"] if re.fullmatch(COLUMNS[ours], name))
        np.testing.assert_allclose(
            result.table[ours], np.array(case["table"][name], float), rtol=1e-6, atol=1e-9
        )
    assert re.sub(r"\nNOTE: .*", "", str(result)) == case["text"]


@pytest.mark.parametrize(("alternative", "end"), [("greater", "lower"), ("less", "upper")])
def test_one_sided_dunnett_equals_the_multivariate_t(alternative, end):
    means = linmod.emmeans(linmod.lm("weight ~ feed", R["dunnett"]["data"]), "feed")
    table = means.contrast("trt.vs.ctrl", ref="meatmeal", alternative=alternative).table
    np.testing.assert_allclose(table["p_value"], R["dunnett"][alternative], atol=2e-5)
    reach = abs(table[end] - table["estimate"]) / table["std_error"]
    np.testing.assert_allclose(reach, R["dunnett"]["critical"], atol=2e-4)
