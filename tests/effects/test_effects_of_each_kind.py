"""Effects and means of the other kinds of model, against what tests/r/effects_kinds.R recorded."""

import numpy as np
import pandas as pd
import pytest
from support import fixture

import linmod

R = fixture("effects_kinds")
D = pd.DataFrame(R["data"])
D["grade"] = pd.Categorical(D["grade"], ordered=True)


def fit(model):
    options = dict(model)
    return getattr(linmod, options.pop("call"))(data=D, **options)


def name_of(case):
    return " ".join(map(str, [*case["model"].values(), case.get("call", ""), case["options"]]))


@pytest.mark.parametrize("case", R["effects"], ids=name_of)
def test_effects_equal_marginaleffects(case):
    ours = linmod.marginal_effects(fit(case["model"]), **case["options"]).table
    theirs = pd.DataFrame(case["table"]).rename(columns={"group": "outcome"})
    keys = [name for name in ours.columns[: ours.columns.get_loc("estimate")] if name in theirs]
    ours, theirs = (
        table.astype(dict.fromkeys(keys, str)).set_index(keys).sort_index() for table in (ours, theirs)
    )
    assert list(ours.index) == list(theirs.index)
    # R's optimisers and Hessians, and marginaleffects' derivatives, are all numerical.
    np.testing.assert_allclose(ours["estimate"], theirs["estimate"], rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(ours["std_error"], theirs["std.error"], rtol=1e-4)


@pytest.mark.parametrize("case", R["means"], ids=name_of)
def test_means_and_their_differences_equal_emmeans(case):
    means = getattr(linmod, case["call"])(fit(case["model"]), case["term"], **case["options"])
    for ours, theirs in ((means.table, case["means"]), (means.pairs().table, case["pairs"])):
        np.testing.assert_allclose(ours["estimate"], theirs["estimate"], rtol=1e-5, atol=1e-6)
        np.testing.assert_allclose(ours["std_error"], theirs["std_error"], rtol=1e-4)


def test_type_response_gives_an_ordinal_models_probabilities():
    model = linmod.ordinal("grade ~ x + h", D)
    means = linmod.emmeans(model, "grade | h", at={"x": 1}, type="response").table
    np.testing.assert_allclose(means["estimate"], model.predict({"x": 1, "h": ["u", "v"]}).to_numpy().ravel())


def test_rows_in_blocks_give_the_effects_of_rows_at_once(monkeypatch):
    model = linmod.multinom("grade ~ x * h + z", D, weights="firm - 1")
    whole = [linmod.marginal_effects(model, by=by).table for by in (None, "g")]
    monkeypatch.setattr("linmod.inference.effects.averages._AT_ONCE", 1)
    for by, expected in zip((None, "g"), whole, strict=True):
        pd.testing.assert_frame_equal(linmod.marginal_effects(model, by=by).table, expected, rtol=1e-8)


def test_a_quantiles_effect_is_its_coefficient():
    model = linmod.rq("y ~ x + g", D, 0.31)
    table = linmod.marginal_effects(model).table
    np.testing.assert_allclose(table[["estimate", "std_error"]].T, [model.coef[1:], model.se[1:]])
